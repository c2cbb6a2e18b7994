//! What the hooks cost the calls that are not queries, and whether that is within the budget.

use std::time::Duration;

use strum::VariantArray;
use tracer_ebpf::control::{BystanderRun, CpuCounters};

use crate::capture::probes::Calibrator;

/// The share of each CPU that the general hooks may cost ordinary files.
pub const BUDGET_SHARE: f64 = 0.01;
/// What they may cost beyond that in a burst.
const BURST_ALLOWANCE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
struct CpuState {
    runs: [u64; BystanderRun::VARIANTS.len()],
    path_walk_ns: u64,
    /// The level of a leaky bucket, which drains at [`BUDGET_SHARE`].
    excess: Duration,
    window_cost: Duration,
}

#[derive(Default)]
pub struct Budget {
    cpus: Vec<CpuState>,
    updated_at: Duration,
    /// Of all hooks on all CPUs.
    pub total_cost: Duration,
}

impl Budget {
    /// Discards the runs so far.
    pub fn reset(&mut self, counters: &[CpuCounters], calibrator: &Calibrator, now: Duration) {
        let total_cost = self.total_cost;
        self.update(counters, calibrator, now);
        self.cpus.iter_mut().for_each(|cpu| cpu.excess = Duration::ZERO);
        self.total_cost = total_cost;
    }

    pub fn update(&mut self, counters: &[CpuCounters], calibrator: &Calibrator, now: Duration) {
        let allowance =
            now.saturating_sub(std::mem::replace(&mut self.updated_at, now)).mul_f64(BUDGET_SHARE);
        self.cpus.resize(counters.len(), CpuState::default());
        for (cpu, counters) in self.cpus.iter_mut().zip(counters) {
            // A lost update can make a counter go back.
            let advance =
                |last: &mut u64, total: u64| total.saturating_sub(std::mem::replace(last, total));
            let mut take_cost = |run: BystanderRun| {
                let count = advance(&mut cpu.runs[run as usize], counters.runs[run as usize].get());
                Duration::from_nanos(count * calibrator.get_run_cost_ns(run))
            };
            let (other, allocation) =
                (take_cost(BystanderRun::Other), take_cost(BystanderRun::Allocation));
            let general = take_cost(BystanderRun::GeneralEntry)
                + take_cost(BystanderRun::GeneralReturn)
                + Duration::from_nanos(advance(&mut cpu.path_walk_ns, counters.path_walk_ns.get()));
            cpu.excess = (cpu.excess + general).saturating_sub(allowance).min(2 * BURST_ALLOWANCE);
            cpu.window_cost += general + allocation;
            self.total_cost += general + allocation + other;
        }
    }

    pub fn is_exceeded(&self) -> bool {
        self.cpus.iter().any(|cpu| cpu.excess > BURST_ALLOWANCE)
    }

    /// What the general and the allocator hooks have cost the busiest CPU since the last call.
    pub fn take_window_cost(&mut self) -> Duration {
        self.cpus
            .iter_mut()
            .map(|cpu| std::mem::take(&mut cpu.window_cost))
            .max()
            .unwrap_or_default()
    }
}
