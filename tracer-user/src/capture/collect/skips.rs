//! Discards the figures that skipped programs may have corrupted.

use std::time::Duration;

use strum::VariantArray;
use tracer_ebpf::slot::Operation;

use crate::{
    capture::probes::{Skips, maps::SlotReader},
    recording::Usage,
};

#[derive(Default)]
pub struct SkipTracker {
    /// Those before this drain and before the previous one, since a read sequence can span the two.
    recent: [Skips; 2],
    pub skipped_run_count: u64,
    /// The queries that have been left out of the histograms.
    pub discarded_query_count: u64,
    /// A read that began before this may have ended unseen.
    pub last_skip_at: Duration,
}

impl SkipTracker {
    /// Must precede each drain.
    pub fn record(&mut self, skips: Skips, now: Duration) {
        self.recent = [skips, self.recent[0]];
        self.skipped_run_count += skips.of_calls;
        if skips.of_calls != 0 {
            self.last_skip_at = now;
        }
    }

    pub fn clear_recent(&mut self) {
        self.recent = Default::default();
    }

    pub fn has_skipped_calls(&self) -> bool {
        self.recent.iter().any(|skips| skips.of_calls != 0)
    }

    pub fn has_skipped_any(&self) -> bool {
        self.has_skipped_calls() || self.recent.iter().any(|skips| skips.of_samples)
    }

    /// Takes the counts of `slot`. A skipped exit and entry join two calls into one, which is then among
    /// the interrupted calls. A skipped call shortens its query.
    pub fn take_usage(&mut self, slot: SlotReader, is_file: bool) -> Usage {
        let (mut usage, (interrupted_count, interrupted_ns)) =
            (slot.take(), slot.take_interrupted());
        if self.has_skipped_calls() {
            if interrupted_count != 0 || is_file {
                self.discarded_query_count += usage.latency_ns.count();
                (usage.latency_ns, usage.kernel_bytes) = Default::default();
            }
            let kept_share =
                1.0 - (interrupted_ns as f64 / usage.time_ns.total().max(1) as f64).min(1.0);
            for &operation in Operation::VARIANTS {
                usage.time_ns[operation] = (usage.time_ns[operation] as f64 * kept_share) as u64;
            }
            usage.off_cpu_ns = 0;
        } else if self.has_skipped_any() {
            usage.kernel_bytes = Default::default();
        }
        usage
    }
}
