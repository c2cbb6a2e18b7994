//! What `tracer bench` measures.

use serde::{Deserialize, Serialize};

use super::{
    About, ByOperation, Distribution, Machine, Name, OtherHooks, Processes, Row, Slice, Usage, Who,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bench {
    pub started_unix_ns: u64,
    pub duration_ns: u64,
    #[serde(rename = "host")]
    pub machine: Machine,
    pub other_hooks: Option<OtherHooks>,
    #[serde(rename = "bench")]
    pub conditions: BenchConditions,
    /// Those of one load are together.
    pub methods: Vec<MethodResult>,
}

impl Bench {
    /// The methods, in a run for each load.
    pub fn by_load(&self) -> impl Iterator<Item = &[MethodResult]> {
        self.methods.chunk_by(|a, b| (a.threads, a.idle_threads) == (b.threads, b.idle_threads))
    }
}

/// A mean over several processes, with half the width of its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub margin: f64,
}

/// One method under one load. Figures are `None` where they were not measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MethodResult {
    pub name: Name,
    /// How many threads were asking at once.
    pub threads: u32,
    pub idle_threads: u32,
    pub available: bool,
    /// Why it is not available, or what else to know.
    pub note: Option<Name>,
    /// Which time it gives, and whose.
    pub measures: Name,
    /// How many queries were timed together. Above 1, the percentiles are of batches and hide tails.
    pub batch: Option<u32>,
    /// Whether another tracer's hooks are in its times.
    #[serde(default)]
    pub is_slowed_by_hooks: bool,
    pub p50_ns: Option<f64>,
    pub p50_margin_ns: Option<f64>,
    pub p99_ns: Option<f64>,
    pub p99_margin_ns: Option<f64>,
    pub mean_ns: Option<f64>,
    pub mean_margin_ns: Option<f64>,
    /// Its median over that of the fastest method under the same load.
    pub ratio: Option<f64>,
    /// The smallest step seen in the time that it gives.
    pub resolution_ns: Option<u64>,
    pub latency_ns: Distribution,
    /// Under the probes, in a pass of its own.
    pub kernel_bytes: Option<Distribution>,
    pub kernel_bytes_per_query: Option<f64>,
    pub syscalls_per_query: Option<f64>,
    pub instructions_per_query: Option<f64>,
    pub cycles_per_query: Option<f64>,
    pub cache_misses_per_query: Option<f64>,
}

impl MethodResult {
    /// Its samples as the queries of a program that is named for the load.
    pub fn as_row(&self) -> Row {
        let (latency_ns, kernel_bytes) =
            (self.latency_ns.clone(), self.kernel_bytes.clone().unwrap_or_default());
        let time_ns = ByOperation { call: latency_ns.sum(), ..ByOperation::default() };
        let usage = Usage {
            queries: latency_ns.count(),
            time_ns,
            latency_ns,
            kernel_bytes,
            ..Usage::default()
        };
        let who = Who {
            comm: format!("bench-{}+{}", self.threads, self.idle_threads).into(),
            processes: Processes::Unknown,
            ..Who::default()
        };
        let mut row = Row {
            who,
            source: self.name.clone(),
            about: About::Caller,
            usage: usage.clone(),
            ..Row::default()
        };
        row.timeline.add(Slice::new(0, usage));
        row
    }

    /// Its load in words.
    pub fn load(&self) -> String {
        let threads = if self.threads == 1 { "thread" } else { "threads" };
        let idle = (self.idle_threads != 0).then(|| format!(" and {} idle", self.idle_threads));
        format!("{} {threads} asking{}", self.threads, idle.unwrap_or_default())
    }

    pub fn p50(&self) -> Option<Estimate> {
        Some(Estimate { value: self.p50_ns?, margin: self.p50_margin_ns? })
    }

    pub fn p99(&self) -> Option<Estimate> {
        Some(Estimate { value: self.p99_ns?, margin: self.p99_margin_ns? })
    }

    pub fn mean(&self) -> Option<Estimate> {
        Some(Estimate { value: self.mean_ns?, margin: self.mean_margin_ns? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BenchConditions {
    /// How many fresh processes ran each method.
    pub processes: u32,
    /// What reading the timer costs, which is taken off every sample, and its smallest step.
    pub timer_cost_ns: f64,
    pub timer_resolution_ns: u64,
    /// Why there are no figures from the probes, or from hardware counters.
    pub without_probes: Option<Name>,
    pub without_counters: Option<Name>,
}
