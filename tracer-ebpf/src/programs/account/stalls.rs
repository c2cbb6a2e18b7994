//! Times how long a process waits for its own address-space lock behind a reader of its /proc files.

use aya_ebpf::{btf_maps::HashMap, helpers::bpf_get_current_pid_tgid, macros::btf_map};
use tracer_ebpf::{
    atomic_cell::AtomicCell, control::LossCause, slot::SlotHandle, target::TargetId,
};

use super::targets;
use crate::{
    kernel::{
        helpers::{global_function, now_ns},
        memory::Address,
        task::Task,
    },
    state::{
        events, maps,
        thread::{Target, Thread},
    },
};

/// A shorter read that the hooks came too late for cannot have caused a stall worth a word.
const NOTABLE_READ_NS: u64 = 1_000_000;

const READER_BITS: u32 = 8;

/// The latest read in flight of each address space, by a hash of its address.
static READERS: [Reader; 1 << READER_BITS] = [const { Reader::new() }; 1 << READER_BITS];

/// By thread id.
#[btf_map]
static WAITERS: HashMap<u64, Waiter, 4096> = HashMap::new();

#[repr(C, align(64))]
struct Reader {
    /// The `struct mm_struct` being read; 0 if none is.
    memory: AtomicCell<u64>,
    task: AtomicCell<u64>,
    handle: AtomicCell<u64>,
    target_id: AtomicCell<u64>,
    target_address: AtomicCell<u64>,
    /// The same as `memory`, if the read began before the hooks were on. It stays after the read.
    early_memory: AtomicCell<u64>,
    /// When that read ended; all ones while it lasts.
    ended_ns: AtomicCell<u64>,
}

impl Reader {
    const fn new() -> Self {
        Self {
            memory: AtomicCell::new(0),
            task: AtomicCell::new(0),
            handle: AtomicCell::new(0),
            target_id: AtomicCell::new(0),
            target_address: AtomicCell::new(0),
            early_memory: AtomicCell::new(0),
            ended_ns: AtomicCell::new(0),
        }
    }

    #[inline(always)]
    fn of(memory: Address) -> &'static Self {
        &READERS[memory.hash(READER_BITS) as usize]
    }

    #[inline(always)]
    fn waiter(&self, since_ns: u64) -> Waiter {
        let (id, address) = (TargetId(self.target_id.get()), Address(self.target_address.get()));
        Waiter { since_ns, handle: SlotHandle(self.handle.get()), target: Target { id, address } }
    }
}

/// A thread that is waiting for its own lock. It has no handle unless it is behind a reader.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Waiter {
    since_ns: u64,
    handle: SlotHandle,
    target: Target,
}

global_function! {
    /// Notes that the caller's read may hold its target's lock, and asks for the hooks if they are off.
    pub fn begin_locking_read(thread: &mut Thread) {
        let (call, caller, locks) = (&mut thread.call, Task::current(), &maps::control().locks);
        let Some(target) = call.target.task() else { return 0 };
        let is_alone = target.tgid() == caller.tgid() && target.threads() == 1;
        let memory = target.memory();
        if is_alone || memory.is_null() {
            return 0;
        }
        let is_early = locks.hooked_since_ns.get() == 0;
        call.locked_memory = memory;
        let reader = Reader::of(memory);
        reader.task.set(caller.any().0.0);
        reader.handle.set(call.handle.0);
        reader.target_id.set(call.target.id.0);
        reader.target_address.set(call.target.address.0);
        reader.ended_ns.set(u64::MAX);
        reader.early_memory.set(if is_early { memory.0 } else { 0 });
        reader.memory.swap(memory.0);
        if locks.are_requested.get() == 0 && locks.are_requested.swap(1) == 0 && is_early {
            events::wake_loader();
        }
        0
    }
}

global_function! {
    pub fn end_locking_read(thread: &mut Thread) {
        let memory = core::mem::replace(&mut thread.call.locked_memory, Address::NULL);
        let reader = Reader::of(memory);
        if reader.task.get() != Task::current().any().0.0 {
            return 0;
        }
        let [started_ns, ended_ns] = thread.call.span_ns;
        reader.memory.set(0);
        reader.ended_ns.set(ended_ns);
        if reader.early_memory.get() == memory.0 && ended_ns - started_ns >= NOTABLE_READ_NS {
            maps::count(LossCause::LateStall);
        }
        0
    }
}

#[inline(always)]
pub fn begin_wait(memory: Address) -> Option<()> {
    let reader = Reader::of(memory);
    let mut waiter = reader.waiter(now_ns());
    if reader.memory.get() != memory.0 || reader.task.get() == Task::current().any().0.0 {
        if reader.early_memory.get() != memory.0 {
            return None;
        }
        // Without an entry, this wait would be taken for one that began before the hooks were on.
        waiter.handle = SlotHandle::NONE;
    }
    if WAITERS.insert(&bpf_get_current_pid_tgid(), &waiter, 0).is_err() {
        maps::count(LossCause::UntalliedCall);
    }
    Some(())
}

#[inline(always)]
pub fn end_wait(memory: Address) -> Option<()> {
    let (thread, reader) = (bpf_get_current_pid_tgid(), Reader::of(memory));
    let hooked_since_ns = maps::control().locks.hooked_since_ns.get();
    // SAFETY: only this thread changes its own entry.
    let noted = unsafe { WAITERS.get(&thread) }.copied();
    if noted.is_some() {
        let _ = WAITERS.remove(&thread);
    }
    // An entry can be left from when the hooks were last on. They may also be only half attached.
    let waiter = match noted.filter(|waiter| waiter.since_ns >= hooked_since_ns) {
        _ if hooked_since_ns == 0 => return None,
        Some(waiter) => waiter,
        // The wait began before the hooks were on, behind a read that they came on during.
        None if reader.early_memory.get() == memory.0
            && reader.ended_ns.get() > hooked_since_ns
            && reader.task.get() != Task::current().any().0.0 =>
        {
            reader.waiter(hooked_since_ns)
        }
        None => return None,
    };
    if waiter.handle == SlotHandle::NONE {
        return None;
    }
    let counters = targets::get_counters(waiter.handle, waiter.target)?;
    let stalled_ns = now_ns() - waiter.since_ns;
    counters.stalled_ns.add(stalled_ns);
    counters.longest_stall_ns.raise(stalled_ns);
    Some(())
}
