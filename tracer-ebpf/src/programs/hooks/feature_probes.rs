//! The kernel side of the experiments that tracer makes on its own threads.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::{
    macros::{btf_tracepoint, fentry},
    programs::{BtfTracePointContext, FEntryContext},
};
use tracer_ebpf::control::FeatureProbe;

use crate::{
    kernel::{
        helpers::{now_ns, repeat},
        task::Task,
    },
    state::{events, maps},
};

#[inline(always)]
fn get_callers_probe() -> Option<&'static FeatureProbe> {
    let probe = &maps::control().probe;
    let thread = u64::from(Task::current().any().thread_id().visible());
    (thread != 0 && thread == probe.thread.get()).then_some(probe)
}

/// Wakes a rival thread on this CPU, and waits. The outcome counts the waits that kept the CPU.
#[inline(always)]
fn invite_preemption() -> Option<()> {
    const MAX_TURNS: u32 = 1 << 23;
    let probe = get_callers_probe()?;
    let spin_ns = Some(probe.spin_ns.take()).filter(|&ns| ns != 0)?;
    let switches = Task::current().context_switches();
    events::wake_loader();
    let deadline_ns = now_ns() + spin_ns;
    let has_kept_cpu = || Task::current().context_switches() == switches;
    repeat(MAX_TURNS, || {
        if now_ns() < deadline_ns && has_kept_cpu() { Continue(()) } else { Break(()) }
    });
    probe.outcome.add(has_kept_cpu().into());
    Some(())
}

#[btf_tracepoint]
fn sched_process_wait(_: BtfTracePointContext) -> i32 {
    invite_preemption();
    0
}

#[fentry]
fn try_fentry(_: FEntryContext) -> i32 {
    invite_preemption();
    0
}

/// The outcome counts how often the thread takes an address-space lock.
#[btf_tracepoint]
fn mmap_lock_start_locking(_: BtfTracePointContext) -> i32 {
    if let Some(probe) = get_callers_probe() {
        probe.outcome.add(1);
    }
    0
}
