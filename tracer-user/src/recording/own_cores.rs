//! What tracer itself cost during a recording, in shares of a core.

use super::Recording;

/// `None` is unknown: the host was too noisy to calibrate, or an older release made the recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OwnCores {
    /// The tracer process, after its start. This one is measured, and the others are estimates.
    pub process: f64,
    /// What the probes added to the calls in the rows.
    pub traced_calls: Option<f64>,
    /// What the hooks added to all other calls on the host.
    pub other_calls: Option<f64>,
}

impl OwnCores {
    pub fn sum(&self) -> Option<f64> {
        Some(self.process + self.traced_calls? + self.other_calls?)
    }
}

impl Recording {
    /// Returns `None` for an excerpt or a merge of several runs.
    pub fn estimate_own_cores(&self) -> Option<OwnCores> {
        let run = self.get_only_run()?;
        let cost = run.own_cost?;
        let probe_ns = self.sum_probe_ns().filter(|_| run.calibration.is_some());
        Some(OwnCores {
            process: self.share(cost.tracing_ns),
            traced_calls: probe_ns.map(|ns| self.share(ns as u64)),
            other_calls: cost.bystander_ns.map(|ns| self.share(ns)),
        })
    }
}
