//! All that is known of one stretch of tracing, apart from its rows.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{
    Approximation, Attachment, ByOperation, Causes, Engine, Loss, Machine, Move, Name, OtherHooks,
    Usage,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub engine: Engine,
    /// Why `fentry` was tried and not used.
    pub fallback_reason: Option<Name>,
    /// The kind of hook that the engine used last.
    pub attachment: Option<Attachment>,
    /// Whether the kernel had only hooks that it skips when tasks are preempted.
    #[serde(default)]
    pub can_be_skipped: bool,
    #[serde(default)]
    pub moves: Vec<Move>,
    /// `None` if they were not looked for.
    pub other_hooks: Option<OtherHooks>,
    pub started_unix_ns: u64,
    pub duration_ns: u64,
    #[serde(rename = "host")]
    pub machine: Machine,
    /// What was traced, in words.
    pub scope: Name,
    /// Whether it covers a command from its start to its successful exit, and nothing else.
    pub covers_whole_command: bool,
    /// How many of the command's threads and descendants were running still, when the run ended.
    pub left_running: Option<u64>,
    /// Whether it was cut out of a longer run, so that the figures with no time axis are scaled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_excerpt: bool,
    #[serde(default)]
    pub samples_stacks: bool,
    pub memory: MemoryMode,
    /// For what share of the time the allocator hooks were on.
    pub memory_measured_share: f64,
    /// Whether the kernel shows when a process waits for its address-space lock.
    pub measures_stalls: bool,
    /// The files that this kernel reads without that lock, so that their stalls are not shown.
    #[serde(default)]
    pub lockless_files: Vec<Name>,
    /// Why these were asked for and are missing.
    pub without_memory: Option<Name>,
    pub without_kernel_stacks: Option<Name>,
    pub calibration: Option<Calibration>,
    pub own_cost: Option<OwnCost>,
    pub prices: Vec<Price>,
    pub lost: Causes<Loss>,
    pub approximate: Causes<Approximation>,
    /// When each interval ended, from the start. One begins where the last ended.
    pub interval_ends_ns: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version_1_merge: Option<OldMerge>,
}

/// Version 1 merged runs beyond telling apart, and kept only these counts of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldMerge {
    pub runs: u32,
    pub overlaps: u32,
    pub repeats: Option<u32>,
}

impl Run {
    pub fn ended_unix_ns(&self) -> u64 {
        self.started_unix_ns.saturating_add(self.duration_ns)
    }

    /// The calibration of a method, if it is available.
    pub fn price(&self, method: &str) -> Option<&Price> {
        self.prices.iter().find(|price| price.available && price.name.raw() == method)
    }

    pub fn measures_stalls_of(&self, file: &str) -> bool {
        self.measures_stalls && self.lockless_files.iter().all(|it| it.raw() != file)
    }

    pub fn has_other_hooks(&self) -> bool {
        self.other_hooks.as_ref().is_some_and(OtherHooks::are_present)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum MemoryMode {
    /// For the first half second, then at most 5% of the time
    #[default]
    Sampled,
    /// For every query; this taxes every allocation on the host, and turns sampling off
    Always,
    /// Never
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum SamplingMode {
    /// Opens, closes and stats under heavy file activity, and the timing of non-blocking calls in a hot loop
    #[default]
    Auto,
    /// Nothing; every open, close and stat on the host is then slower
    Off,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// What was taken off each call's measured latency, to give an untraced caller's.
    pub bias_ns: ByOperation<i64>,
    /// What was taken off for each run of an allocator hook.
    pub allocation_bias_ns: u64,
    /// What the probes added to each traced call.
    pub probe_cost_ns: ByOperation<i64>,
    /// What they added further, at the least, to a query whose memory was measured.
    pub measuring_cost_ns: Option<u64>,
    /// What they added to a call that was counted and not timed.
    #[serde(default)]
    pub untimed_cost_ns: u64,
    /// Only in recordings in which some functions had kprobes beside the others' fentry hooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kprobes: Option<KprobeExtra>,
    /// What they added to a syscall that has nothing to do with tracer.
    pub bystander_cost_ns: i64,
    /// `None` if memory was not measured.
    pub kernel_bytes: Option<TypicalBytes>,
}

/// How much more each is for a kprobe than for a fentry hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KprobeExtra {
    pub bias_ns: i64,
    pub cost_ns: i64,
}

impl Calibration {
    /// An estimate of what the probes added to these calls.
    pub fn probe_ns(&self, usage: &Usage) -> f64 {
        let costs = usage.calls.named().into_iter().zip(self.probe_cost_ns.named());
        let of_calls: f64 =
            costs.map(|((_, calls), (_, ns))| calls as f64 * ns.max(0) as f64).sum();
        let untimed_share = usage.untimed_calls.saturating_add(usage.estimated_calls) as f64
            / usage.calls.total().max(1) as f64;
        let of_kprobes =
            usage.kprobe_calls as f64 * self.kprobes.map_or(0, |it| it.cost_ns.max(0)) as f64;
        of_calls * (1.0 - untimed_share).max(0.0)
            + usage.untimed_calls as f64 * self.untimed_cost_ns as f64
            + of_kprobes
            + usage.kernel_bytes.count() as f64 * self.measuring_cost_ns.unwrap_or(0) as f64
    }
}

/// What one call of each kind allocates, for the rows that have no measured query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypicalBytes {
    pub open: u64,
    pub readlink: u64,
    pub taskstats: Option<u64>,
}

/// The CPU time that tracer costs, apart from its probes on the calls in the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnCost {
    /// That of the tracer process.
    pub starting_ns: u64,
    pub tracing_ns: u64,
    /// An estimate of what the hooks added to all other calls on the host.
    pub bystander_ns: Option<u64>,
}

impl OwnCost {
    /// Adds the cost of the period before this one, of the same process.
    pub fn add_earlier(self, earlier: Self) -> Self {
        let bystander_ns =
            self.bystander_ns.zip(earlier.bystander_ns).map(|(a, b)| a.saturating_add(b));
        Self {
            tracing_ns: self.tracing_ns.saturating_add(earlier.tracing_ns),
            bystander_ns,
            ..self
        }
    }
}

/// A method's cost by a quick calibration, which prices the remedies of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub name: Name,
    /// Whether it works on this host, which for `vdso` means without a syscall.
    pub available: bool,
    /// Of batches of queries; `None` if it could not be timed.
    pub p50_ns: Option<f64>,
    pub note: Option<Name>,
}
