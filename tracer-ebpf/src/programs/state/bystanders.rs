//! Counts the program runs that record nothing, from which the loader computes the hooks' cost.

use aya_ebpf::helpers::generated::bpf_get_smp_processor_id;
use tracer_ebpf::control::{BystanderRun, CpuCounters};

use super::{events, maps};

/// The loader checks the budget after this many runs of a general hook on one CPU.
const BUDGET_CHECK_PERIOD: u64 = 4096;

#[inline(always)]
fn get_cpu_counters() -> &'static CpuCounters {
    let cpus = &maps::control().cpus;
    // SAFETY: the helper takes no arguments.
    &cpus[unsafe { bpf_get_smp_processor_id() } as usize % cpus.len()]
}

#[inline(always)]
pub fn count_run(run: BystanderRun) {
    let counter = &get_cpu_counters().runs[run as usize];
    let count = counter.get() + 1;
    counter.set(count);
    if matches!(run, BystanderRun::GeneralEntry | BystanderRun::GeneralReturn)
        && count.is_multiple_of(BUDGET_CHECK_PERIOD)
        && maps::control().has_budget.get() != 0
    {
        events::wake_loader();
    }
}

#[inline(always)]
pub fn add_path_walk_time(elapsed_ns: u64) {
    let total = &get_cpu_counters().path_walk_ns;
    total.set(total.get() + elapsed_ns);
}
