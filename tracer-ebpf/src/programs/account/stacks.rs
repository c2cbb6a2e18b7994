//! Samples stacks, for `--stacks`: the caller's in proportion to cost, and the kernel's on a timer.

use core::{
    ffi::c_void,
    ops::ControlFlow::{Break, Continue},
};

use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_probe_read_user};
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    control::LossCause,
    event::{KernelStack, UserStack},
    slot::{Slot, SlotIndex},
};

use super::{link_map, python_frames, slot_allocator};
use crate::{
    kernel::{
        config::config,
        helpers::{get_random, global_function, now_ns, opaque, repeat},
        task::Task,
    },
    state::{
        events,
        events::SAMPLES,
        maps,
        thread::{Membership, Thread, Walk},
    },
};

/// A slot's first call is sampled. The cost between samples then doubles, up to about this.
const WIDEST_GAP_NS: u64 = 4_000_000;
/// At most 32 samples in each window of 134 ms, and half of those only for a full gap's cost.
const WINDOW_BITS: u32 = 27;
const SAMPLES_IN_WINDOW: u64 = 32;

static WINDOW: AtomicCell<u64> = AtomicCell::new(0);
static TAKEN: AtomicCell<u64> = AtomicCell::new(0);

/// Adds a call's cost to its slot's, and says whether that is enough for a sample. Threads that share
/// the slot may lose an addition, which only puts the sample off.
#[inline(always)]
pub fn is_due(slot: &Slot, cpu_ns: u64) -> bool {
    let weight_ns = slot.unsampled_ns.get() + cpu_ns;
    slot.unsampled_ns.set(weight_ns);
    weight_ns >= slot.sample_gap_ns.get()
}

global_function! {
    pub fn sample_user_stack(thread: &mut Thread, slot: u32) {
        maps::slot(SlotIndex(slot)).and_then(|slot| sample(&mut thread.walk, slot)).is_some().into()
    }
}

#[inline(always)]
fn is_within_rate(weight_ns: u64) -> bool {
    let window = now_ns() >> WINDOW_BITS;
    if WINDOW.get() != window {
        WINDOW.set(window);
        TAKEN.set(0);
    }
    let allowed =
        if weight_ns >= WIDEST_GAP_NS / 2 { SAMPLES_IN_WINDOW } else { SAMPLES_IN_WINDOW / 2 };
    TAKEN.get() < allowed && TAKEN.add(1) < allowed
}

#[inline(always)]
fn sample(walk: &mut Walk, slot: &Slot) -> Option<()> {
    let (weight_ns, task) = (slot.unsampled_ns.get(), Task::current());
    if task.is_compat_call() {
        return None;
    }
    let is_allowed = is_within_rate(weight_ns);
    // A slot that has no sample yet tries again at its next call, and so goes before the others.
    if !is_allowed && slot.sample_gap_ns.get() == 0 {
        return None;
    }
    // A random gap cannot fall into step with the caller's loop.
    let random = u64::from(get_random());
    let gap_ns = (2 * weight_ns).min(WIDEST_GAP_NS);
    let gap_ns = gap_ns / 2 + ((gap_ns * random) >> 32);
    if !is_allowed {
        // The cost goes to a later sample, which must not be simply the first call of the next window.
        slot.sample_gap_ns.set(weight_ns + gap_ns);
        return None;
    }
    slot.sample_gap_ns.set(gap_ns);
    // The loader must read the process's mappings before it exits.
    if !events::send(&SAMPLES, events::WAKEUP, |sample| copy_user_stack(sample, walk, slot, task)) {
        maps::count(LossCause::DroppedSample);
    }
    Some(())
}

#[inline(always)]
fn copy_user_stack(sample: &mut UserStack, walk: &mut Walk, slot: &Slot, task: Task) {
    let registers = task.saved_registers();
    sample.slot = slot.key();
    sample.weight_ns = slot.unsampled_ns.swap(0);
    sample.time_ns = now_ns();
    sample.pid = task.visible_pid();
    sample.inner_pid = task.any().process_id().innermost();
    sample.instruction = registers.read(config!(abi.instruction));
    sample.stack_pointer = registers.read(config!(abi.stack_pointer));
    sample.frame_pointer = registers.read(config!(abi.frame_pointer));
    sample.link = registers.read(config!(abi.link));
    python_frames::copy(&mut sample.python, walk, sample.slot.process, task);
    link_map::copy_shared_objects(&mut sample.libraries, task);
    sample.blocks = 0;
    repeat(UserStack::BLOCKS as u32, || {
        const BLOCK: u64 = UserStack::BLOCK as u64;
        let index = opaque(&sample.blocks);
        let Some(block) = sample.stack.get_mut(index as usize) else { return Break(()) };
        let from = (sample.stack_pointer / BLOCK + index) * BLOCK;
        // SAFETY: the helper writes one block.
        if unsafe { bpf_probe_read_user(block.as_mut_ptr().cast(), BLOCK as u32, from as _) } != 0 {
            return Break(());
        }
        sample.blocks += 1;
        Continue(())
    });
}

#[inline(always)]
pub fn sample_kernel_stack(thread: &Thread, context: *mut c_void) {
    let call = &thread.call;
    // The source of a call on a path is not known until it ends.
    if call.started_ns == 0
        || call.operation.has_path()
        || thread.membership == Membership::Tracer
        || !slot_allocator::is_current(call.handle)
    {
        return;
    }
    let Some(slot) = maps::slot(call.handle.index()) else { return };
    let fill = |sample: &mut KernelStack| {
        sample.slot = slot.key();
        let (addresses, bytes) = (sample.addresses.as_mut_ptr(), size_of_val(&sample.addresses));
        // SAFETY: the helper fills or zeroes all the addresses.
        unsafe { bpf_get_stack(context, addresses.cast(), bytes as u32, 0) };
    };
    if !events::send(&SAMPLES, 0, fill) {
        maps::count(LossCause::DroppedSample);
    }
}
