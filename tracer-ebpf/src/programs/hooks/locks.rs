//! Hooks on contended locks, which time the stalls of targets.

use tracer_ebpf::hook::Tracepoint;

use super::{
    arguments::{Arguments, position},
    tracepoints::tracepoint_programs,
};
use crate::{
    account::stalls,
    kernel::{
        config::offset,
        memory::{Address, Pointer},
        task::Task,
    },
    state::storage::Caller,
};

tracepoint_programs! {
    locks_by_kprobe;
    contention_begin: ContentionBegin => on_wait,
    contention_end: ContentionEnd => on_wait_ended,
}

/// The current task's address space, if the contended lock is its `mmap_lock`.
#[inline(always)]
fn own_memory(hook: Tracepoint, arguments: impl Arguments) -> Option<Address> {
    let memory = Task::current().follow(offset!(task_memory)).address();
    let lock = arguments.pointer(position!(hook, Address)).address();
    (lock == memory.plus(offset!(memory_lock))).then_some(memory)
}

#[inline(always)]
fn on_wait(_: &mut Caller, hook: Tracepoint, arguments: impl Arguments) -> Option<()> {
    stalls::begin_wait(own_memory(hook, arguments)?)
}

#[inline(always)]
fn on_wait_ended(_: &mut Caller, hook: Tracepoint, arguments: impl Arguments) -> Option<()> {
    stalls::end_wait(own_memory(hook, arguments)?)
}
