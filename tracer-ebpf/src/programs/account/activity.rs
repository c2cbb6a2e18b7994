//! Notes when a thread and its process ask. This runs at most once a millisecond for each slot.

use tracer_ebpf::{
    atomic_cell::AtomicCell,
    burst::{BurstEvent, BurstState},
    hash_pair,
    slot::{Slot, SlotIndex, ThreadActivity, ThreadKey},
};

use super::content_hash;
use crate::{
    kernel::{helpers::global_function, memory::Address, task::Task},
    state::maps,
};

const PROCESS_BURST_BITS: u32 = 12;

/// By a hash of a process and a source, since a scan can move between threads.
static PROCESS_BURSTS: [ProcessBursts; 1 << PROCESS_BURST_BITS] =
    [const { ProcessBursts { key: AtomicCell::new(0), state: BurstState::EMPTY } }; _];

#[repr(C, align(64))]
struct ProcessBursts {
    key: AtomicCell<u64>,
    state: BurstState,
}

global_function! {
    pub fn update_activity(index: u32, started_ns: u64, ended_ns: u64, cpu_ns: u64) {
        let Some(slot @ Slot { activity, .. }) = maps::slot(SlotIndex(index)) else { return 0 };
        let previous_update_ns = activity.bursts.last_call_ns.get();
        count_process_burst(slot, started_ns, ended_ns);
        activity.bursts.record_call(started_ns, ended_ns, ThreadActivity::PAUSE_NS);
        record_carried_time(slot, started_ns, ended_ns, cpu_ns);
        let switches = Task::current().context_switches() as u32;
        if previous_update_ns != 0 && slot.key().thread != ThreadKey::ANY {
            slot.totals.context_switches.add(switches.wrapping_sub(slot.context_switches.get()).into());
        }
        slot.context_switches.set(switches);
        let time = Task::current().thread_time();
        activity.thread_time.running_ns.set(time.running_ns);
        activity.thread_time.waiting_ns.set(time.waiting_ns);
        content_hash::refund_budget(slot, ended_ns.wrapping_sub(previous_update_ns));
        0
    }
}

/// Splits the CPU time of a call that spans a drain, on the assumption that it was used evenly.
#[inline(always)]
fn record_carried_time(slot: &Slot, started_ns: u64, ended_ns: u64, cpu_ns: u64) {
    let lead_ns = maps::control().drained_ns.get().min(ended_ns).saturating_sub(started_ns);
    if lead_ns != 0 {
        let share_in_1024ths = (lead_ns << 10) / ended_ns.wrapping_sub(started_ns).max(1);
        slot.carried.lead_ns.set(lead_ns);
        slot.carried.cpu_ns.add((cpu_ns * share_in_1024ths) >> 10);
    }
}

#[inline(always)]
fn count_process_burst(slot: &Slot, started_ns: u64, ended_ns: u64) {
    let key = hash_pair(slot.key().process.0, slot.key().source.bits());
    let bursts = &PROCESS_BURSTS[Address(key).hash(PROCESS_BURST_BITS) as usize];
    if bursts.key.get() != key {
        // After a hash collision, the thread's own state is the best substitute.
        bursts.key.set(key);
        bursts.state.copy_from(&slot.activity.bursts);
    }
    match bursts.state.record_call(started_ns, ended_ns, ThreadActivity::LONG_PAUSE_NS) {
        BurstEvent::Started { steady_period_ns } => {
            slot.totals.bursts.add(1);
            if let Some(period_ns) = steady_period_ns {
                slot.totals.periods.add(1);
                slot.totals.period_ns.add(period_ns);
            }
        }
        BurstEvent::Extended { added_ns } => _ = slot.totals.in_bursts_ns.add(added_ns),
    }
}
