//! For a sample of queries, compares a hash of the answer with that of the last one from the same
//! file. The loader gets only the counts.

use core::{
    ops::ControlFlow::{Break, Continue},
    ptr,
};

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    calls::Syscall,
    mix,
    slot::{Slot, SlotHandle, SlotIndex, ThreadActivity},
};

use crate::{
    kernel::{
        config::config,
        helpers::{global_function, opaque, repeat},
        registers,
        registers::Registers,
        task::Task,
    },
    state::{
        maps,
        thread::{Membership, Role, Thread},
    },
};

const FILE_BITS: u32 = 12;

/// The unit of a hash's cost: one read, or each kilobyte of one. A slot may spend one a millisecond.
const UNIT_BYTES: u64 = 1024;
const HASH_BUDGET: u64 = 16;
/// A longer answer is not compared.
const MAX_UNITS: u64 = 384;

const BLOCK: u64 = 256;

/// By the low bits of an [`tracer_ebpf::open_file::OpenFile`]'s identity.
static SAMPLED: [Sampled; 1 << FILE_BITS] = [const { Sampled::new() }; 1 << FILE_BITS];

/// A file whose next answer will be compared.
#[repr(C, align(64))]
struct Sampled {
    /// 0 if there is none.
    identity: AtomicCell<u32>,
    units: AtomicCell<u32>,
    /// Of the last whole answer; 0 if there is none.
    previous_hash: AtomicCell<u64>,
    /// The `struct file` whose answer is being read, or 0, and its hash so far.
    reader: AtomicCell<u64>,
    hash: AtomicCell<u64>,
}

impl Sampled {
    const fn new() -> Self {
        Self {
            identity: AtomicCell::new(0),
            units: AtomicCell::new(0),
            previous_hash: AtomicCell::new(0),
            reader: AtomicCell::new(0),
            hash: AtomicCell::new(0),
        }
    }

    #[inline(always)]
    fn of(identity: u32) -> &'static Self {
        &SAMPLED[identity as usize % SAMPLED.len()]
    }
}

#[inline(always)]
pub fn refund_budget(slot: &Slot, elapsed_ns: u64) {
    slot.hash_budget_used
        .set(slot.hash_budget_used.get().saturating_sub(elapsed_ns / ThreadActivity::STEP_NS));
}

#[inline(always)]
pub fn after_read(thread: &mut Thread, slot: &Slot, identity: u32) {
    if Sampled::of(identity).identity.get() == identity
        || (slot.hash_budget_used.get() < HASH_BUDGET && thread.call.role == Role::StartsSequence)
    {
        hash_read(thread, identity);
    }
}

#[inline(always)]
pub fn before_close(thread: &Thread, identity: u32, file: u64) {
    if Sampled::of(identity).reader.get() == file {
        compare_hashes(thread.call.handle.index().0, identity);
    }
}

global_function! {
    /// The answer that was being read is whole.
    fn compare_hashes(index: u32, identity: u32) {
        let Some(slot) = maps::slot(SlotIndex(index)) else { return 0 };
        let sampled = Sampled::of(identity);
        let (earlier, hash) = (sampled.previous_hash.get(), sampled.hash.get() | 1);
        sampled.reader.set(0);
        sampled.previous_hash.set(hash);
        if earlier != 0 && sampled.identity.get() == identity {
            slot.totals.compared_answers.add(1);
            slot.totals.same_answers.add((earlier == hash).into());
            // The next answer will not be seen, so this one will not be the last.
            if slot.hash_budget_used.get() >= HASH_BUDGET {
                sampled.identity.set(0);
            }
        }
        0
    }
}

global_function! {
    fn hash_read(thread: &mut Thread, identity: u32) {
        let Some(slot) = maps::slot(thread.call.handle.index()) else { return 0 };
        // Nothing says which files the calls in the overflow slot read.
        let is_private = slot.is_private.get() != 0 || thread.call.handle == SlotHandle::OVERFLOW;
        if is_private || thread.membership == Membership::Tracer {
            slot.hash_budget_used.set(u64::MAX);
            return 0;
        }
        let (sampled, file) = (Sampled::of(identity), thread.call.file.0);
        if thread.call.role == Role::StartsSequence {
            if sampled.reader.get() == file {
                compare_hashes(thread.call.handle.index().0, identity);
            }
            // Another reader's answer came between, and is not whole yet.
            if sampled.identity.get() != identity || sampled.reader.get() != 0 {
                if slot.hash_budget_used.get() >= HASH_BUDGET {
                    return 0;
                }
                sampled.previous_hash.set(0);
            }
            sampled.identity.set(identity);
            sampled.reader.set(file);
            sampled.hash.set(0);
            sampled.units.set(0);
        }
        if sampled.reader.get() == file && add_bytes(thread, slot, sampled).is_none() {
            sampled.identity.set(0);
            sampled.reader.set(0);
        }
        0
    }
}

/// Every engine can find the caller's buffer in the registers with which it entered the kernel.
#[inline(always)]
fn add_bytes(thread: &mut Thread, slot: &Slot, sampled: &Sampled) -> Option<()> {
    let length = u64::try_from(thread.call.result).ok()?;
    let units = length.div_ceil(UNIT_BYTES);
    slot.hash_budget_used.add(units.min(MAX_UNITS));
    sampled.units.set(sampled.units.get() + units as u32);
    let saved = Task::current().saved_registers();
    let (_, is_compat, syscall) =
        registers::meaning_of(saved.read::<u32>(config!(abi.number)).into())?;
    if u64::from(sampled.units.get()) > MAX_UNITS
        || !matches!(syscall, Syscall::Read | Syscall::ReadAt | Syscall::ReadAtPadded)
    {
        return None;
    }
    let Thread { walk, scratch, .. } = thread;
    (walk.cursor.0, walk.remaining_bytes, walk.hash) =
        (Registers { saved, is_compat }.argument::<1>(), length, sampled.hash.get());
    repeat((MAX_UNITS * UNIT_BYTES / BLOCK) as u32, || {
        let left = opaque(&walk.remaining_bytes);
        if left == 0 {
            return Break(());
        }
        // SAFETY: it is a reference. Volatile keeps this from becoming a loop over bytes.
        scratch.iter_mut().for_each(|word| unsafe { ptr::write_volatile(word, 0) });
        let bytes = (opaque(&(left.min(BLOCK) - 1)) & (BLOCK - 1)) + 1;
        // SAFETY: the scratch space holds a block.
        if unsafe {
            bpf_probe_read_user(scratch.as_mut_ptr().cast(), bytes as u32, walk.cursor.0 as _)
        } != 0
        {
            return Break(());
        }
        walk.hash = scratch.iter().fold(walk.hash, |hash, word| mix(hash, opaque(word)));
        walk.cursor.0 += bytes;
        walk.remaining_bytes -= bytes;
        Continue(())
    });
    sampled.hash.set(walk.hash);
    (walk.remaining_bytes == 0).then_some(())
}
