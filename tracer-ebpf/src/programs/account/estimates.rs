//! Records the calls that are not timed, in a hot loop, or not seen, while the general hooks are detached.

use tracer_ebpf::{
    open_file::{OpenFile, ReadSequence},
    slot::{KernelBytes, Operation, Slot, SlotIndex},
    target::TargetId,
};

use super::{histograms, read_sequences, read_sequences::Cost, stacks};
use crate::{
    kernel::{
        config::{config, offset},
        file::File,
        helpers::{get_random, global_function, now_ns},
    },
    state::{
        maps,
        thread::{CallInFlight, FileCall, Membership, Thread},
    },
};

#[inline(always)]
fn get_slot(call: &CallInFlight) -> Option<&'static Slot> {
    maps::slot(call.handle.index())
}

/// Counts a call that needs no file, if it is not in the sample. This is one addition.
#[inline(always)]
pub fn try_count_untimed_call(thread: &mut Thread) -> bool {
    let slot = get_slot(&thread.call).filter(|slot| slot.estimates.last_call_ns.get() != 0);
    let slot = slot.filter(|_| thread.call_sampler.try_skip());
    slot.map(|slot| slot.estimates.pending_calls.add(1)).is_some()
}

/// Records a close with the slot's mean latency, if it is not in the sample.
#[inline(always)]
pub fn try_count_untimed_close(thread: &mut Thread) -> bool {
    let call = &thread.call;
    let Some(slot) = get_slot(call) else { return false };
    let Some(close_ns) = slot.estimates.close.get_ns().filter(|_| thread.close_sampler.try_skip())
    else {
        return false;
    };
    if call.sequence != ReadSequence::NONE {
        histograms::record(call.sequence.extend(close_ns), call.sequence_bytes);
    }
    slot.totals.untimed_calls.add(1);
    add_call(slot, call, Operation::Close, close_ns);
    true
}

/// The same for the read that finds the end of a file with a single record.
#[inline(always)]
pub fn try_count_final_read(thread: &mut Thread, entry: &OpenFile) -> bool {
    thread.call.is_non_blocking = thread.call.kind == FileCall::Read && is_at_end(thread);
    let call = &thread.call;
    let Some(slot) = get_slot(call).filter(|_| call.is_non_blocking) else { return false };
    let read_ns = slot.estimates.final_read.get_ns();
    let Some(read_ns) = read_ns.filter(|_| thread.final_read_sampler.try_skip()) else {
        return false;
    };
    entry.record_read(call.position, 0);
    let sequence = ReadSequence(entry.sequence.get());
    if sequence != ReadSequence::NONE {
        entry.sequence.replace_if(sequence.0, sequence.extend(read_ns).0);
    }
    slot.totals.untimed_calls.add(1);
    add_call(slot, call, Operation::Read, read_ns);
    true
}

/// Whether the read will return 0 without consulting its source: `single_start` returns no record
/// after index 0.
#[inline(always)]
fn is_at_end(thread: &Thread) -> bool {
    let Some(seq_file) = File(thread.call.file).get_seq_file() else { return false };
    let start = seq_file.follow(offset!(seq_file_operations)).read(offset!(seq_operations_start));
    let single_start = &maps::control().single_start;
    if thread.membership == Membership::Tracer && single_start.get() == 0 {
        single_start.set(start);
    }
    start == single_start.get()
        && seq_file.read::<u64>(offset!(seq_file_count)) == 0
        && seq_file.read::<u64>(offset!(seq_file_index)) != 0
        && seq_file.read::<u64>(offset!(seq_file_position)) == thread.call.position
}

#[inline(always)]
fn add_call(slot: &Slot, call: &CallInFlight, operation: Operation, latency_ns: u64) {
    if call.target.id != TargetId::NONE {
        defer_target_time(slot, latency_ns);
    }
    if config!(samples_stacks) != 0 {
        stacks::is_due(slot, latency_ns);
    }
    slot.operations[operation as usize].time_ns.add(latency_ns);
    slot.operations[operation as usize].calls.add(1);
}

#[inline(always)]
pub fn defer_target_time(slot: &Slot, cpu_ns: u64) {
    let deferred = &slot.estimates.deferred_target_ns;
    deferred.set(deferred.get().saturating_add(cpu_ns as u32));
}

#[inline(always)]
pub fn take_target_time(slot: &Slot) -> u64 {
    let deferred_ns = slot.estimates.deferred_target_ns.get();
    slot.estimates.deferred_target_ns.set(0);
    deferred_ns.into()
}

global_function! {
    /// Takes a timed open, close or non-blocking call as a sample. `cpu_ns` is 0 if it left its CPU.
    pub fn record_timed_call(thread: &mut Thread, index: u32, cpu_ns: u64) {
        let Some(slot @ Slot { estimates, .. }) = maps::slot(SlotIndex(index)) else { return 0 };
        let cpu_ns = if thread.call.result < 0 { 0 } else { cpu_ns };
        let (mean, sampler) = match thread.call.operation {
            Operation::Open => (Some(&estimates.open), None),
            Operation::Close => (Some(&estimates.close), Some(&mut thread.close_sampler)),
            Operation::Read => (Some(&estimates.final_read), Some(&mut thread.final_read_sampler)),
            _ => (None, Some(&mut thread.call_sampler)),
        };
        if let Some(sampler) = sampler
            && maps::control().samples_timing.get() != 0
            && thread.membership != Membership::Tracer
        {
            sampler.record_timed_call(thread.call.span_ns[1], get_random);
        }
        match mean {
            Some(mean) if cpu_ns != 0 => mean.add(cpu_ns),
            Some(_) => {}
            None => {
                flush_pending_calls(slot, SlotIndex(index));
                estimates.last_call_ns.set(cpu_ns as u32);
            }
        }
        0
    }
}

/// Each untimed call gets the latency of the timed one before it, which preserves the distribution.
#[inline(always)]
fn flush_pending_calls(slot: &Slot, index: SlotIndex) {
    let call_count = slot.estimates.pending_calls.take();
    if call_count != 0 {
        let latency_ns = u64::from(slot.estimates.last_call_ns.get()).max(1);
        let total_ns = latency_ns * u64::from(call_count);
        histograms::count_latency(index.0, latency_ns, call_count);
        if config!(samples_stacks) != 0 {
            stacks::is_due(slot, total_ns);
        }
        slot.totals.untimed_calls.add(call_count.into());
        slot.operations[Operation::Call as usize].time_ns.add(total_ns);
        slot.operations[Operation::Call as usize].calls.add(call_count.into());
    }
}

global_function! {
    /// If the read that starts a query is the first on its file, adds an open and a close to the query.
    /// `is_known` is what [`read_sequences::claim`] returned.
    pub fn infer_open(thread: &mut Thread, is_known: u32) {
        let call = &mut thread.call;
        let Some(slot @ Slot { estimates, .. }) = get_slot(call) else { return 0 };
        // A seq_file gets a buffer of whole pages at its first read. A few get one of another size at open.
        let size = File(call.file).get_seq_file().map(|it| it.read::<u64>(offset!(seq_file_size)));
        let is_new = match size {
            Some(0) => true,
            Some(size) if size & u64::from(config!(page_size) - 1) == 0 => false,
            _ => is_known == 0 || estimates.keeps_file_open.get() == 0,
        };
        if !is_new {
            return 0;
        }
        let control = maps::control();
        let open_ns = estimates.open.get_ns().unwrap_or_else(|| control.default_open_ns.get());
        let close_ns = estimates.close.get_ns().unwrap_or_else(|| control.default_close_ns.get());
        let (latency_ns, bytes) = (open_ns + close_ns, KernelBytes::UNKNOWN);
        read_sequences::record_open(call, Cost { started_ns: now_ns(), latency_ns, cpu_wait_ns: 0, bytes });
        slot.totals.estimated_calls.add(2);
        add_call(slot, call, Operation::Open, open_ns);
        add_call(slot, call, Operation::Close, close_ns);
        1
    }
}
