//! Finds the slot for a thread and a source: from the thread's cache, then from the map of
//! all handles, then from the free slots.

use aya_ebpf::{
    btf_maps::{HashMap, Queue},
    macros::btf_map,
};
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    calls::Call,
    control::Counters,
    hash_pair,
    slot::{ProcessKey, SlotHandle, SlotIndex, SlotKey, SlotMetadata, ThreadKey},
    source::{About, FileName, SourceId, is_random_access, word},
    target::TargetId,
};

use super::identity;
use crate::{
    classify::{name, process_file::ProcessFile},
    kernel::{
        config::{config, offset},
        file::Dentry,
        helpers::{global_function, opaque},
        memory::Address,
        task::Task,
    },
    state::{
        maps,
        maps::SIZED_BY_LOADER,
        thread::{CachedSlot, Membership, SLOT_CACHE_SETS, Target, Thread},
    },
};

#[btf_map]
static SLOT_HANDLES: HashMap<SlotKey, SlotHandle, SIZED_BY_LOADER> = HashMap::new();

#[btf_map]
static FREE_SLOTS: Queue<SlotIndex, SIZED_BY_LOADER> = Queue::new();

const PROCESS_HASH_BITS: u32 = 12;

/// How many slots each process holds. Two that have the same hash share one allowance.
static SLOT_COUNTS: [AtomicCell<u64>; 1 << PROCESS_HASH_BITS] =
    [const { AtomicCell::new(0) }; 1 << PROCESS_HASH_BITS];

#[inline(always)]
fn get_slot_count(process: ProcessKey) -> &'static AtomicCell<u64> {
    &SLOT_COUNTS[Address(process.0).hash(PROCESS_HASH_BITS) as usize]
}

#[inline(always)]
pub fn is_current(handle: SlotHandle) -> bool {
    handle != SlotHandle::NONE
        && maps::slot(handle.index()).is_some_and(|slot| slot.handle.get() == handle.0)
}

/// The thread's cache entry for `tag`, if that is current.
#[inline(always)]
fn find_cached(thread: &Thread, tag: u64) -> Option<&CachedSlot> {
    let [first, second] = &thread.slot_cache[get_set_index(tag)];
    Some(if first.tag == tag { first } else { second })
        .filter(|cached| cached.tag == tag && is_current(cached.handle))
}

#[inline(always)]
fn get_set_index(tag: u64) -> usize {
    (tag >> 2) as usize % SLOT_CACHE_SETS
}

global_function! {
    /// Sets the call's handle to that of `source`, and caches it and the call's target under `tag`.
    fn assign_source(thread: &mut Thread, source: u64, tag: u64) {
        thread.call.handle = acquire(thread, SourceId::from_bits(source));
        let [first, second] = &mut thread.slot_cache[opaque(&get_set_index(tag)) % SLOT_CACHE_SETS];
        if first.tag != tag {
            *second = *first;
        }
        *first = CachedSlot { tag, handle: thread.call.handle, target: thread.call.target };
        0
    }
}

/// Sets the handle of a call that needs no file.
#[inline(always)]
pub fn assign_call(thread: &mut Thread, source: SourceId) {
    match find_cached(thread, source.bits()) {
        Some(cached) => thread.call.handle = cached.handle,
        None => _ = assign_source(thread, source.bits(), source.bits()),
    }
}

global_function! {
    /// Sets the call's handle and target for a dentry, and the verb in the thread's `name`. The handle is
    /// [`SlotHandle::NONE`] if the file is not watched.
    pub fn assign_file(thread: &mut Thread, dentry: u64) {
        let (dentry, verb) = (Dentry(Address(dentry)), u64::from(thread.name.verb));
        let process_file = ProcessFile::classify(dentry);
        thread.call.inode = dentry.inode().read(offset!(inode_number));
        // A dentry's memory is reused, but not with the same inode number.
        let tag = process_file.map_or_else(|| hash_pair(dentry.0.0, thread.call.inode), |it| it.kind_hash);
        let tag = tag ^ verb << 32;
        if let Some(&CachedSlot { handle, target, .. }) = find_cached(thread, tag) {
            thread.call.handle = handle;
            thread.call.target = match process_file {
                Some(file) if target.id != TargetId::NONE => Target::of_process(target.id.kind(), file.process),
                _ => target,
            };
            return 0;
        }
        (thread.name.tail_end, thread.name.names_start) = (0, 0);
        if name::walk_dentries(thread, dentry.0.0) != 0 {
            thread.call.target = thread.walk.target;
            // Inode numbers in `net` are shared, so the tag would also fit another process's file.
            assign_source(thread, name::source_id(thread).bits(), if thread.walk.is_in_net { 0 } else { tag });
        } else if dentry.is_bpf_iterator() {
            thread.call.target = Target::NONE;
            assign_source(thread, SourceId::call(Call::BpfIterator, About::Host).bits(), tag);
        } else {
            thread.call.handle = SlotHandle::NONE;
        }
        0
    }
}

/// For a file, the caller's `name` must hold its name. The overflow slot's handle is never current, so a
/// thread that gets it tries again at its next call.
#[inline(always)]
pub fn acquire(thread: &mut Thread, source: SourceId) -> SlotHandle {
    SlotHandle(acquire_slot(thread, source.bits()))
}

global_function! {
    fn acquire_slot(thread: &mut Thread, source: u64) {
        try_acquire(thread, SourceId::from_bits(source)).unwrap_or(SlotHandle::OVERFLOW).0
    }
}

#[inline(always)]
fn try_acquire(thread: &mut Thread, source: SourceId) -> Option<SlotHandle> {
    let counters = &maps::control().counters;
    let is_first_query = thread.key == ThreadKey::ANY;
    if is_first_query {
        thread.key = ThreadKey(counters.serial.add(1) + 1);
    }
    if thread.membership == Membership::Tracer {
        return Some(SlotHandle::CALIBRATION);
    }
    if is_first_query {
        identity::announce_program(thread);
    }
    let mut key = SlotKey { process: thread.process, thread: thread.key, source };
    if let Some(handle) = find_handle(&key) {
        return Some(handle);
    }
    // A process may hold only as many slots as it leaves free, so there is always capacity for another.
    let (active, slots, slot_count) =
        (counters.slots_in_use.get(), u64::from(config!(slots)), get_slot_count(key.process));
    let free_count = (slots - slots / 16).saturating_sub(active);
    // Threads share nothing while slots are plentiful, so that they never contend for a cache line.
    if active > slots / 2 || 2 * slot_count.get() > free_count {
        key.thread = ThreadKey::ANY;
        if let Some(handle) = find_handle(&key) {
            return Some(handle);
        }
        if slot_count.get() != 0 && slot_count.get() + 1 >= free_count {
            key.source = SourceId::call(Call::Overflow, About::Host);
            if let Some(handle) = find_handle(&key) {
                return Some(handle);
            }
        }
    }
    let index = allocate_index(counters)?;
    let slot = maps::slot(index)?;
    // SAFETY: nobody else has this slot, and the loader reads its metadata only once it has a handle.
    write_metadata(unsafe { &mut *slot.metadata.get() }, &key, &thread.name);
    let is_table = key.source.is_file() && is_random_access(thread.walk.leaf);
    slot.is_random_access.set(is_table.into());
    slot.is_private
        .set((is_table || !key.source.is_file() || thread.walk.leaf == word(b"environ")).into());
    let handle = SlotHandle::new(index, counters.serial.add(1) + 1);
    counters.slots_in_use.add(1);
    slot_count.add(1);
    // If this fails or is overwritten, the source gets a second slot, and the loader adds the two.
    let _ = SLOT_HANDLES.insert(&key, &handle, 0);
    slot.handle.swap(handle.0);
    Some(handle)
}

#[inline(always)]
fn find_handle(key: &SlotKey) -> Option<SlotHandle> {
    // SAFETY: the map is preallocated, and a value from a reused entry fails the check below.
    let handle = *unsafe { SLOT_HANDLES.get(key) }?;
    is_current(handle).then_some(handle)
}

/// Makes a slot free, once its handle has ended and the loader has emptied it.
#[inline(always)]
pub fn free(index: SlotIndex) -> Option<()> {
    let key = maps::slot(index)?.key();
    get_slot_count(key.process).add(1u64.wrapping_neg());
    // The source may have a newer slot by now.
    if find_handle(&key).is_none() {
        let _ = SLOT_HANDLES.remove(&key);
    }
    FREE_SLOTS.push(&index, 0).ok()
}

/// Reuses slots first, so that the loader maps as few pages as it can.
#[inline(always)]
fn allocate_index(counters: &Counters) -> Option<SlotIndex> {
    if let Ok(Some(index)) = FREE_SLOTS.pop() {
        return Some(index);
    }
    let index = counters.slots_touched.add(1) + u64::from(SlotIndex::RESERVED_COUNT);
    (index <= config!(slots).into()).then_some(SlotIndex(index as u32))
}

#[inline(always)]
fn write_metadata(metadata: &mut SlotMetadata, key: &SlotKey, name: &FileName) {
    let process = Task::current().any().leader();
    let parent = process.parent().leader();
    metadata.key = *key;
    let owner = &mut metadata.owner;
    owner.started_ns = process.started_ns();
    owner.pid = process.thread_id().visible();
    process.copy_comm(&mut owner.comm);
    owner.tid = Task::current().any().thread_id().visible().into();
    Task::current().any().copy_comm(&mut owner.thread_comm);
    owner.thread_time = Task::current().thread_time();
    owner.parent = parent.process_key(0);
    owner.parent_pid = parent.thread_id().visible();
    parent.copy_comm(&mut owner.parent_comm);
    if key.source.is_file() {
        // One call costs the verifier less than an inline copy.
        Address::of(name).copy_to(&mut metadata.file);
    }
}
