//! Adds a timed call that has ended to its slot.

use tracer_ebpf::{
    control::LossCause,
    slot::{KernelBytes, Operation, SlotHandle, SlotIndex, SlowestQuery, ThreadActivity},
    target::{Kind, TargetId},
};

use super::{
    activity, cost_factors, estimates, histograms, read_sequences,
    read_sequences::{Cost, Progress},
    stacks, stalls, targets,
};
use crate::{
    kernel::{config::config, file::File, helpers::global_function, task::Task},
    state::{
        maps,
        thread::{CallInFlight, FileCall, Membership, Role, Thread},
    },
};

/// Which calls a return hook can end. The compiler drops the code for the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Any,
    Path,
    /// A read, a write or a getdents.
    Transfer,
    CallOrClose,
}

#[inline(always)]
pub fn record_call(task: Task, thread: &mut Thread, exit: Exit) -> Option<()> {
    const EINVAL: i64 = 22;
    let (call, control) = (&thread.call, maps::control());
    let [started_ns, ended_ns] = call.span_ns;
    // A call can outlast its handle, and the slot may have been reallocated.
    let owned = maps::slot(call.handle.index())
        .filter(|slot| slot.handle.get() & !SlotHandle::ENDING == call.handle.0);
    let index = if owned.is_some() { call.handle.index() } else { SlotIndex::OVERFLOW };
    let slot = owned.or_else(|| maps::slot(SlotIndex::OVERFLOW))?;
    let counters = slot.operations.get(call.operation_index())?;
    if exit == Exit::Any && call.kind == FileCall::Splice && call.result == -EINVAL {
        read_sequences::cancel_read(File(call.file));
        return None;
    }

    let mut cost = compute_cost(thread);
    let mut cpu_ns = cost.latency_ns;
    let was_interrupted = task.context_switches() != call.context_switches;
    if was_interrupted {
        if started_ns < control.counting_since_ns.get() || has_outlived_hooks(call) {
            drop_call(thread);
            return None;
        }
        let off_cpu_ns = task.off_cpu_clock().wrapping_sub(call.off_cpu_clock) as i64;
        let off_cpu_ns = (off_cpu_ns.max(0) as u64).min(cost.latency_ns);
        slot.totals.off_cpu_ns.add(off_cpu_ns);
        slot.interrupted.calls.add(1);
        slot.interrupted.time_ns.add(cost.latency_ns);
        cpu_ns -= off_cpu_ns;
        cost.cpu_wait_ns = task.get_cpu_wait_ns(call.wait_counter, off_cpu_ns);
    }
    if ended_ns.wrapping_sub(slot.activity.bursts.last_call_ns.get()) > ThreadActivity::STEP_NS {
        activity::update_activity(index.0, started_ns, ended_ns, cpu_ns);
    }

    let operation = match exit {
        Exit::Transfer => Operation::Read,
        Exit::CallOrClose if call.operation != Operation::Close => Operation::Call,
        Exit::CallOrClose => Operation::Close,
        Exit::Any | Exit::Path => call.operation,
    };
    let is_open_or_close = matches!(operation, Operation::Open | Operation::Close);
    let mut target_ns = if call.target.id == TargetId::NONE { 0 } else { cpu_ns | 1 };
    // The name of a locked process is needed before a read of it hangs.
    if is_open_or_close
        && thread.close_sampler.is_hot
        && call.target.id.kind() != Kind::LockedProcess
    {
        estimates::defer_target_time(slot, core::mem::take(&mut target_ns));
    }
    let is_slowest = !is_open_or_close && cost.latency_ns > slot.cost_factors.slowest_call_ns.get();
    let is_stack_due = config!(samples_stacks) != 0 && stacks::is_due(slot, cpu_ns);
    if target_ns != 0 || is_slowest || is_stack_due {
        record_call_details(thread, index.0, cost.latency_ns, target_ns);
    }
    if is_open_or_close || thread.call.is_non_blocking {
        estimates::record_timed_call(thread, index.0, if was_interrupted { 0 } else { cpu_ns });
    }

    let call = &thread.call;
    if call.result < 0 {
        slot.totals.errors.add(1);
    } else if matches!(call.operation, Operation::Read | Operation::Getdents | Operation::Readlink)
        && call.kind != FileCall::Peek
    {
        slot.totals.bytes_read.add(call.result as u64);
    }
    let progress = match operation {
        Operation::Call | Operation::Readlink | Operation::Stat => Progress::ending(cost),
        Operation::Open => {
            if call.result >= 0 {
                read_sequences::record_open(&mut thread.call, cost);
            }
            Progress::NONE
        }
        Operation::Close => read_sequences::end_close(call, cost),
        Operation::Read | Operation::Getdents | Operation::Write => {
            if call.role.starts_query() {
                slot.totals.queries.add(1);
                thread.call.sequence_started_ns = started_ns;
            }
            match thread.call.role {
                Role::Whole => Progress::ending(cost),
                Role::Empty => {
                    read_sequences::cancel_read(File(thread.call.file));
                    Progress::NONE
                }
                Role::StartsSequence | Role::ContinuesSequence => {
                    read_sequences::end_read(thread, slot, index, cost)
                }
            }
        }
    };
    record_slowest(&slot.slowest, progress, &thread.call);
    if progress.ended_ns != 0 {
        if !operation.is_whole_query() {
            slot.latency_ns.sum.add(progress.ended_ns);
        }
        histograms::count(slot, index, progress.ended_ns, progress.bytes);
    }
    counters.time_ns.add(cost.latency_ns);
    // Last, because the loader skips a slot with no new calls.
    counters.calls.add(1);
    Some(())
}

global_function! {
    /// Records the call's target, the factors in its cost, and its stack. `target_ns` is 0 to skip the first.
    fn record_call_details(thread: &mut Thread, index: u32, latency_ns: u64, target_ns: u64) {
        let Some(slot) = maps::slot(SlotIndex(index)) else { return 0 };
        if index < SlotIndex::RESERVED_COUNT {
            return slot.cost_factors.slowest_call_ns.swap(u64::MAX);
        }
        let call = &thread.call;
        let is_query_call = !matches!(call.operation, Operation::Open | Operation::Close);
        if target_ns != 0 {
            let query_count = (is_query_call && call.role.starts_query()).into();
            targets::add_to_target(call, query_count, target_ns + estimates::take_target_time(slot));
        }
        if is_query_call && latency_ns > slot.cost_factors.slowest_call_ns.get() {
            cost_factors::read_cost_factors(thread, index, latency_ns);
        }
        if config!(samples_stacks) != 0 && stacks::is_due(slot, 0) {
            stacks::sample_user_stack(thread, index);
        }
        0
    }
}

#[inline(always)]
fn record_slowest(slowest: &SlowestQuery, progress: Progress, call: &CallInFlight) {
    let Progress { so_far_ns: latency_ns, cpu_wait_ns, .. } = progress;
    if latency_ns >= SlowestQuery::FASTEST_NS
        && latency_ns + slowest.cpu_wait_ns.get() >= slowest.latency_ns.get() + cpu_wait_ns
    {
        let is_whole = call.operation.is_whole_query();
        slowest.started_ns.set(if is_whole { call.span_ns[0] } else { call.sequence_started_ns });
        slowest.ended_ns.set(call.span_ns[1]);
        slowest.target.set(call.target.id.0);
        slowest.cpu_wait_ns.set(cpu_wait_ns);
        slowest.latency_ns.set(latency_ns);
    }
}

/// What the call would have cost untraced.
#[inline(always)]
fn compute_cost(thread: &Thread) -> Cost {
    let (call, control) = (&thread.call, maps::control());
    let [started_ns, ended_ns] = call.span_ns;
    let bias_ns = if thread.membership == Membership::Tracer {
        // The calibration measures the bias, so its own calls are not corrected.
        control.counters.allocations.add(call.allocations.events);
        control.counters.allocated_bytes.add(call.allocations.bytes);
        0
    } else {
        let bias_ns = control.bias_ns.get(call.operation_index()).map_or(0, |bias| bias.get());
        bias_ns.wrapping_add(call.allocations.events * control.allocation_bias_ns.get())
    };
    let latency_ns = ((ended_ns - started_ns).wrapping_sub(bias_ns) as i64).max(1) as u64;
    let is_measured = call.memory_epoch & 1 == 1 && call.memory_epoch == control.memory_epoch.get();
    let bytes =
        if is_measured { KernelBytes(call.allocations.bytes) } else { KernelBytes::UNKNOWN };
    Cost { started_ns, latency_ns, cpu_wait_ns: 0, bytes }
}

/// Whether the general hook that started `call` has been detached since.
#[inline(always)]
fn has_outlived_hooks(call: &CallInFlight) -> bool {
    call.operation.is_general() && call.general_epoch != maps::control().general_epoch.get()
}

global_function! {
    /// Discards a call whose return was not seen, so that it does not appear to hang.
    pub fn drop_call(thread: &mut Thread) {
        let call = &mut thread.call;
        call.started_ns = 0;
        if !has_outlived_hooks(call) {
            maps::count(LossCause::UnpairedEntry);
        }
        match call.operation {
            Operation::Read | Operation::Getdents => read_sequences::cancel_read(File(call.file)),
            Operation::Close => histograms::record(call.sequence, KernelBytes::UNKNOWN),
            _ => {}
        }
        if !call.locked_memory.is_null() {
            stalls::end_locking_read(thread);
        }
        0
    }
}
