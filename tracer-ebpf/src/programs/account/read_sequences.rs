//! Joins the open, the reads and the close of one read sequence over a file into one query.

use tracer_ebpf::{
    control::LossCause,
    hash_pair,
    open_file::{OpenFile, ReadSequence},
    slot::{KernelBytes, Slot, SlotHandle, SlotIndex, ThreadKey},
    source::Verb,
    target::TargetId,
};

use super::{content_hash, evicted_files, histograms, open_files, slot_allocator};
use crate::{
    kernel::{
        file::{Dentry, File},
        helpers::global_function,
        memory::Address,
    },
    state::{
        maps,
        thread::{CallInFlight, FileCall, Role, Target, Thread},
    },
};

/// The entry of `file`, if `thread` was the last to use it. Sets the call's handle to the entry's.
#[inline(always)]
pub fn resume(thread: &mut Thread, file: File) -> Option<&'static OpenFile> {
    let entry = open_files::find(file, &mut thread.call.way)?;
    let handle = SlotHandle(entry.handle.get());
    thread.call.handle = handle;
    thread.call.target = Target {
        id: TargetId(entry.target_id.get()),
        address: Address(entry.target_address.get()),
    };
    // A thread that takes the entry clears this first, so the handle just read is this thread's.
    let is_ours = entry.thread.get() == thread.key.0 && thread.key != ThreadKey::ANY;
    (is_ours && entry.dentry.get() == file.dentry().0.0 && slot_allocator::is_current(handle))
        .then_some(entry)
}

/// Gives `file` an entry for `thread`, and sets the call's handle: to none if the file is not watched.
/// Says whether the process was using the entry already.
#[inline(always)]
pub fn claim(thread: &mut Thread, file: File) -> bool {
    claim_entry(thread, file.0.0) != 0
}

global_function! {
    fn claim_entry(thread: &mut Thread, file: u64) {
        let dentry = File(Address(file)).dentry();
        thread.name.verb = Verb::Read as u16;
        slot_allocator::assign_file(thread, dentry.0.0);
        if thread.call.handle == SlotHandle::NONE { 0 } else { take_entry(thread, file, dentry.0.0) }
    }
}

global_function! {
    /// The same for a call that has its handle.
    pub fn take_entry(thread: &mut Thread, file: u64, dentry: u64) {
        try_take(thread, File(Address(file)), Dentry(Address(dentry))).into()
    }
}

#[inline(always)]
fn try_take(thread: &mut Thread, file: File, dentry: Dentry) -> bool {
    let Some(entry) = open_files::find_or_select_victim(file, &mut thread.call.way) else {
        return false;
    };
    let mut is_same = entry.file.get() == file.0.0
        && entry.dentry.get() == dentry.0.0
        && entry.process.get() == thread.process.0;
    entry.thread.set(0);
    if !is_same {
        // Shields the entry from another CPU that is looking for the least recently used.
        let used_ns = entry.used_ns.get();
        entry.used_ns.set(u64::MAX >> 1);
        let is_unfinished = used_ns != 0 && entry.open_ns.get() | entry.sequence.get() != 0;
        if is_unfinished && entry.file.get() != file.0.0 {
            evicted_files::evict(entry.file.get(), used_ns);
        }
        finish(entry);
        entry.file.set(file.0.0);
        entry.dentry.set(dentry.0.0);
        entry.process.set(thread.process.0);
        entry.open_ns.set(0);
        entry.busy_since_ns.set(0);
        entry.empty_read_count.set(0);
        is_same = !evicted_files::is_empty() && evicted_files::restore_sequence(file.0.0) != 0;
    }
    entry.request.set(0);
    let identity = hash_pair(thread.process.0 ^ thread.call.target.id.0, thread.call.inode);
    entry.identity.set((identity >> 32) as u32 | 1 << 31);
    entry.handle.set(thread.call.handle.0);
    entry.target_id.set(thread.call.target.id.0);
    entry.target_address.set(thread.call.target.address.0);
    entry.thread.set(thread.key.0);
    is_same
}

/// Records the entry's read sequence, if it has one.
#[inline(always)]
fn finish(entry: &OpenFile) {
    let bytes = KernelBytes(entry.kernel_bytes.get());
    histograms::record(ReadSequence(entry.sequence.take()), bytes);
}

/// What one call cost.
#[derive(Clone, Copy)]
pub struct Cost {
    pub started_ns: u64,
    pub latency_ns: u64,
    /// The part of `latency_ns` spent on a run queue.
    pub cpu_wait_ns: u64,
    pub bytes: KernelBytes,
}

/// What a call did for its query.
#[derive(Clone, Copy)]
pub struct Progress {
    /// The latency of the call's own query so far.
    pub so_far_ns: u64,
    /// The part of `so_far_ns` spent on a run queue.
    pub cpu_wait_ns: u64,
    /// That of a query that it ended, or else 0, and its bytes.
    pub ended_ns: u64,
    pub bytes: KernelBytes,
}

impl Progress {
    pub const NONE: Self =
        Self { so_far_ns: 0, cpu_wait_ns: 0, ended_ns: 0, bytes: KernelBytes::UNKNOWN };

    #[inline(always)]
    pub const fn ending(Cost { latency_ns, cpu_wait_ns, bytes, .. }: Cost) -> Self {
        Self { so_far_ns: latency_ns, cpu_wait_ns, ended_ns: latency_ns, bytes }
    }
}

#[inline(always)]
pub fn record_open(call: &mut CallInFlight, cost: Cost) {
    let Some(entry) = open_files::find(File(call.file), &mut call.way) else { return };
    // The last file at this address may have gone without a close: by exit, exec or close_range.
    finish(entry);
    entry.open_ns.set(cost.latency_ns);
    entry.set_cpu_wait_ns(cost.cpu_wait_ns);
    entry.kernel_bytes.set(cost.bytes.0);
    entry.used_ns.set(cost.started_ns);
}

/// Decides what a read is to its read sequence. `is_known` is what [`claim`] says.
#[inline(always)]
pub fn get_role(entry: Option<&OpenFile>, call: &CallInFlight, is_known: bool) -> Role {
    let is_listing = call.kind == FileCall::Getdents;
    if call.length == 0 && !is_listing {
        return Role::Empty;
    }
    let Some(entry) = entry else { return Role::Whole };
    let is_random_access = || {
        !is_listing
            && maps::slot(call.handle.index()).is_some_and(|slot| slot.is_random_access.get() != 0)
    };
    if call.position == 0 || entry.open_ns.get() != 0 || is_random_access() {
        return Role::StartsSequence;
    }
    if !is_known {
        maps::count(LossCause::PartialPass);
        return Role::StartsSequence;
    }
    // A directory's positions are not counts of bytes.
    if !entry.is_exhausted() && (is_listing || entry.is_continued_at(call.position)) {
        Role::ContinuesSequence
    } else {
        Role::StartsSequence
    }
}

#[inline(always)]
pub fn end_read(thread: &mut Thread, slot: &Slot, index: SlotIndex, cost: Cost) -> Progress {
    let (file, role) = (File(thread.call.file), thread.call.role);
    let Some(entry) = open_files::find(file, &mut thread.call.way) else {
        // The entry went to another file during the read.
        maps::count(LossCause::PartialPass);
        let latency_ns = if role == Role::StartsSequence { cost.latency_ns } else { 0 };
        return Progress::ending(Cost { latency_ns, bytes: KernelBytes::UNKNOWN, ..cost });
    };
    entry.used_ns.set(cost.started_ns);
    entry.busy_since_ns.set(0);
    content_hash::after_read(thread, slot, entry.identity.get());
    entry.record_read(thread.call.position, thread.call.result);
    let earlier_bytes = KernelBytes(entry.kernel_bytes.get());
    let earlier_ns = if role == Role::StartsSequence {
        let open_ns = entry.open_ns.take();
        if thread.call.general_epoch & 1 == 1 {
            slot.estimates.keeps_file_open.set((open_ns == 0).into());
        }
        open_ns
    } else {
        // The loader closes a read sequence that has been idle for long, and then there is none to continue.
        let earlier_ns = ReadSequence(entry.sequence.take()).latency_ns();
        if earlier_ns == 0 {
            return Progress::NONE;
        }
        earlier_ns
    };
    entry
        .kernel_bytes
        .set(if earlier_ns == 0 { cost.bytes } else { earlier_bytes.plus(cost.bytes) }.0);
    let so_far_ns = earlier_ns + cost.latency_ns;
    let cpu_wait_ns = entry.get_cpu_wait_ns().min(earlier_ns) + cost.cpu_wait_ns;
    entry.set_cpu_wait_ns(cpu_wait_ns);
    let mut displaced = ReadSequence(entry.sequence.swap(ReadSequence::new(index, so_far_ns).0));
    if displaced.slot() != index {
        histograms::record(displaced, earlier_bytes);
        displaced = ReadSequence::NONE;
    }
    Progress { so_far_ns, cpu_wait_ns, ended_ns: displaced.latency_ns(), bytes: earlier_bytes }
}

/// Moves the read sequence into the call: once the file is freed, another may get its address and its entry.
#[inline(always)]
pub fn begin_close(thread: &mut Thread, entry: Option<&OpenFile>) {
    thread.call.sequence = ReadSequence::NONE;
    if let Some(entry) = entry {
        thread.call.sequence_bytes = KernelBytes(entry.kernel_bytes.get());
        thread.call.sequence_cpu_wait_ns = entry.get_cpu_wait_ns();
        thread.call.sequence = ReadSequence(entry.sequence.take());
        entry.used_ns.set(0);
        content_hash::before_close(thread, entry.identity.get(), entry.file.get());
    }
}

#[inline(always)]
pub fn end_close(call: &CallInFlight, cost: Cost) -> Progress {
    if call.sequence == ReadSequence::NONE {
        return Progress::NONE;
    }
    Progress::ending(Cost {
        latency_ns: call.sequence.latency_ns() + cost.latency_ns,
        cpu_wait_ns: call.sequence_cpu_wait_ns + cost.cpu_wait_ns,
        bytes: call.sequence_bytes.plus(cost.bytes),
        ..cost
    })
}

/// Undoes the start of a read for a call that read nothing, or whose end was not seen.
#[inline(always)]
pub fn cancel_read(file: File) {
    if let Some(entry) = open_files::entry(file) {
        entry.busy_since_ns.set(0);
    }
}
