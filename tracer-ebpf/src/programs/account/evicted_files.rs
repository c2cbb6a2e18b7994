//! Keeps the read sequences of open files that have lost their entry in the table, until they are used again.

use core::ops::ControlFlow::Continue;

use aya_ebpf::{btf_maps::HashMap, macros::btf_map};
use tracer_ebpf::{
    control::LossCause,
    open_file::{OpenFile, ReadSequence},
    slot::{KernelBytes, SlotHandle},
};

use super::{histograms, open_files, slot_allocator};
use crate::{
    kernel::{file::File, helpers::global_function, memory::Address},
    state::{maps, maps::ON_DEMAND},
};

/// By the address of the `struct file`. It takes memory only for the entries that it has.
#[btf_map]
static EVICTED_FILES: HashMap<u64, EvictedFile, { 1 << 16 }, ON_DEMAND> = HashMap::new();

/// What an [`OpenFile`] knows that cannot be found out again.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EvictedFile {
    dentry: u64,
    process: u64,
    handle: SlotHandle,
    open_ns: u64,
    cpu_wait_ns: u64,
    sequence: ReadSequence,
    kernel_bytes: KernelBytes,
    used_ns: u64,
    read_from: u64,
    read_to: u64,
}

#[inline(always)]
fn count_evicted(change: i64) {
    maps::control().counters.evicted_files.add(change as u64);
}

#[inline(always)]
pub fn is_empty() -> bool {
    maps::control().counters.evicted_files.get() == 0
}

global_function! {
    /// Moves the read sequence of `file` out of its entry.
    pub fn evict(file: u64, used_ns: u64) {
        let Some(entry) = open_files::entry(File(Address(file))) else { return 0 };
        let evicted = EvictedFile {
            dentry: entry.dentry.get(),
            process: entry.process.get(),
            handle: SlotHandle(entry.handle.get()),
            open_ns: entry.open_ns.take(),
            cpu_wait_ns: entry.get_cpu_wait_ns(),
            kernel_bytes: KernelBytes(entry.kernel_bytes.get()),
            sequence: ReadSequence(entry.sequence.take()),
            used_ns,
            read_from: entry.read_from.get(),
            read_to: entry.read_to.get(),
        };
        if EVICTED_FILES.insert(&file, &evicted, maps::IF_ABSENT).is_ok() {
            count_evicted(1);
        } else {
            histograms::record(evicted.sequence, KernelBytes::UNKNOWN);
            maps::count(LossCause::PartialPass);
        }
        0
    }
}

/// Whoever removes a evicted file is the only one to record its read sequence.
#[inline(always)]
fn take(file: u64) -> Option<EvictedFile> {
    // SAFETY: the value is copied at once, and is used only if it was still in the map afterwards.
    let evicted = *unsafe { EVICTED_FILES.get(&file) }?;
    EVICTED_FILES.remove(&file).ok()?;
    count_evicted(-1);
    Some(evicted)
}

global_function! {
    /// Moves the read sequence of `file` into its fresh entry. Gives 0 if it had none evicted.
    pub fn restore_sequence(file: u64) {
        let Some(evicted) = take(file) else { return 0 };
        let is_same = |entry: &&OpenFile| {
            entry.dentry.get() == evicted.dentry && entry.process.get() == evicted.process
        };
        let Some(entry) = open_files::entry(File(Address(file))).filter(is_same) else {
            histograms::record(evicted.sequence, evicted.kernel_bytes);
            return 0;
        };
        entry.open_ns.set(evicted.open_ns);
        entry.set_cpu_wait_ns(evicted.cpu_wait_ns);
        entry.kernel_bytes.set(evicted.kernel_bytes.0);
        entry.read_from.set(evicted.read_from);
        entry.read_to.set(evicted.read_to);
        entry.sequence.set(evicted.sequence.0);
        1
    }
}

/// Records the read sequences that have been idle since `idle_since_ns`, and drops the files whose slot is ending.
#[inline(always)]
pub fn flush_idle(idle_since_ns: u64) {
    maps::for_each(&EVICTED_FILES, |&file: &u64, evicted: &EvictedFile| {
        let is_idle = evicted.sequence != ReadSequence::NONE && evicted.used_ns < idle_since_ns;
        if (is_idle || !slot_allocator::is_current(evicted.handle))
            && let Some(evicted) = take(file)
        {
            histograms::record(evicted.sequence, evicted.kernel_bytes);
        }
        Continue(())
    });
}
