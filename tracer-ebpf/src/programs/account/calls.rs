//! Times a call. A hook of any engine reports when it begins and when it ends.

use tracer_ebpf::{
    allocation::Allocations,
    control::BystanderRun,
    slot::{Operation, SlotHandle},
    source::{SourceId, Verb},
    target::{Kind, TargetId},
};

use super::{
    accounting, accounting::Exit, estimates, open_files, read_sequences, slot_allocator, stalls,
};
use crate::{
    classify::{name, ordinary_paths::PathStart, path},
    kernel::{
        file::File,
        helpers::{global_function, now_ns},
        memory::{Address, EitherAddress},
        task::Task,
    },
    state::{
        bystanders, maps, scope,
        storage::Caller,
        thread::{CallInFlight, FileCall, Role, Target, Thread},
    },
};

/// What an entry hook did with a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// The call is ordinary, or out of scope.
    Ignored,
    /// It is recorded already, with an estimated latency.
    Untimed,
    /// Its return must be seen.
    Timed,
}

impl Entry {
    /// Decodes the result of a global function.
    #[inline(always)]
    pub fn from_code(code: u64) -> Self {
        match code {
            0 => Self::Ignored,
            1 => Self::Untimed,
            _ => Self::Timed,
        }
    }
}

/// Where a read starts, and how many bytes it requests.
#[derive(Clone, Copy)]
pub struct Extent {
    pub position: u64,
    pub length: u64,
}

impl Extent {
    /// The file's own position. preadv2 uses the same value.
    pub const CURRENT: u64 = u64::MAX;
}

#[inline(always)]
pub fn are_general_hooks_on() -> bool {
    maps::control().general_epoch.get() & 1 == 1
}

/// A call that is a whole query, such as getrusage.
#[inline(always)]
pub fn begin_call(
    caller: &mut Caller,
    (source, target): (SourceId, Target),
    operation: Operation,
    can_block: bool,
) -> Entry {
    let task = caller.task;
    let Some(thread) = scope::find_counted(caller) else { return Entry::Ignored };
    reset_call_state(thread);
    slot_allocator::assign_call(thread, source);
    thread.call.is_non_blocking = !can_block && target.id == TargetId::NONE;
    if thread.call.is_non_blocking && estimates::try_count_untimed_call(thread) {
        return Entry::Untimed;
    }
    thread.call.target = target;
    start_clock(task, thread, operation)
}

/// An open, a readlink or a stat, whose source is known only at its end.
#[inline(always)]
pub fn begin_path_call(
    caller: &mut Caller,
    operation: Operation,
    directory: i32,
    path: EitherAddress,
) -> Entry {
    let task = caller.task;
    // An open is judged by the file that it returns, so that symbolic links are followed.
    if !are_general_hooks_on()
        || operation != Operation::Open
            && is_known_ordinary(directory as u32, path.0, (operation == Operation::Stat).into())
                != 0
    {
        return Entry::Ignored;
    }
    let Some(thread) = scope::find_counted(caller) else { return Entry::Ignored };
    reset_call_state(thread);
    (thread.call.directory, thread.call.path) = (directory as u64, path);
    start_clock(task, thread, operation)
}

global_function! {
    fn is_known_ordinary(directory: u32, path: u64, is_stat: u32) {
        let (task, Some(first_word)) = (Task::current(), EitherAddress(path).read_first_word()) else {
            return 0;
        };
        // The C library implements fstat as a stat of the empty path.
        let is_fstat = is_stat != 0 && first_word as u8 == 0;
        let find_start = || PathStart::find(task, directory as i32, first_word);
        (is_fstat || find_start().is_none_or(|start| start.is_known_ordinary(task))).into()
    }
}

/// A read or a getdents of a file that may be watched.
#[inline(always)]
pub fn begin_read(caller: &mut Caller, file: File, kind: FileCall, extent: Extent) -> Entry {
    let Some(thread) = scope::find_counted(caller) else { return Entry::Ignored };
    let call = &thread.call;
    // Such as `seq_read_iter` inside `proc_reg_read_iter`.
    let is_nested = call.started_ns != 0
        && call.file == file.0
        && call.hook != thread.current_hook
        && !call.operation.is_general();
    if is_nested {
        return Entry::Ignored;
    }
    reset_call_state(thread);
    let call = &mut thread.call;
    (call.kind, call.file, call.length) = (kind, file.0, extent.length);
    call.position =
        if extent.position == Extent::CURRENT { file.position() } else { extent.position };
    Entry::from_code(prepare_read(thread))
}

global_function! {
    fn prepare_read(thread: &mut Thread) {
        classify_read(Task::current(), thread) as u64
    }
}

#[inline(always)]
fn classify_read(task: Task, thread: &mut Thread) -> Entry {
    let file = File(thread.call.file);
    // With no hook on opens, the entry may be that of an earlier file at the same address.
    let may_be_new = thread.call.position == 0 && !are_general_hooks_on();
    let resumed = if may_be_new { None } else { read_sequences::resume(thread, file) };
    let (entry, is_known) = match resumed {
        Some(entry) => (Some(entry), true),
        None => {
            let is_known = read_sequences::claim(thread, file);
            if thread.call.handle == SlotHandle::NONE {
                if assign_unwatched(thread, file.0.0) == 0 || thread.call.kind != FileCall::Read {
                    return Entry::Ignored;
                }
                return start_clock(task, thread, Operation::Read);
            }
            (open_files::find(file, &mut thread.call.way), is_known)
        }
    };
    thread.call.role = read_sequences::get_role(entry, &thread.call, is_known);
    match (thread.call.role, entry) {
        (Role::StartsSequence, _) if may_be_new => {
            _ = estimates::infer_open(thread, is_known.into())
        }
        (Role::ContinuesSequence, Some(entry))
            if estimates::try_count_final_read(thread, entry) =>
        {
            return Entry::Untimed;
        }
        _ => {}
    }
    if thread.call.target.id.kind() == Kind::LockedProcess {
        stalls::begin_locking_read(thread);
    }
    let is_listing = thread.call.kind == FileCall::Getdents;
    start_clock(task, thread, if is_listing { Operation::Getdents } else { Operation::Read });
    if let Some(entry) = entry {
        entry.busy_since_ns.set(thread.call.started_ns);
    }
    Entry::Timed
}

/// A close of a file that may be watched.
#[inline(always)]
pub fn begin_close(caller: &mut Caller, file: File) -> Entry {
    match are_general_hooks_on().then(|| scope::find_counted(caller)).flatten() {
        Some(thread) => Entry::from_code(prepare_close(thread, file.0.0)),
        None => Entry::Ignored,
    }
}

global_function! {
    fn prepare_close(thread: &mut Thread, file: u64) {
        let file = File(Address(file));
        reset_call_state(thread);
        let mut entry = read_sequences::resume(thread, file);
        if entry.is_none() {
            read_sequences::claim(thread, file);
            if thread.call.handle == SlotHandle::NONE {
                file.classify_unwatched();
                return Entry::Ignored as u64;
            }
            entry = open_files::find(file, &mut thread.call.way);
        }
        read_sequences::begin_close(thread, entry);
        if estimates::try_count_untimed_close(thread) {
            return Entry::Untimed as u64;
        }
        start_clock(Task::current(), thread, Operation::Close) as u64
    }
}

/// A call on a file that is a whole query, with a [`Verb`] of its own.
#[inline(always)]
pub fn begin_file_query(caller: &mut Caller, file: File, verb: Verb) -> Entry {
    let Some(thread) = scope::find_counted(caller) else { return Entry::Ignored };
    thread.name.verb = verb as u16;
    Entry::from_code(prepare_file_query(thread, file.0.0))
}

global_function! {
    fn prepare_file_query(thread: &mut Thread, file: u64) {
        let file = File(Address(file));
        reset_call_state(thread);
        slot_allocator::assign_file(thread, file.dentry().0.0);
        if thread.call.handle == SlotHandle::NONE {
            file.classify_unwatched();
            return Entry::Ignored as u64;
        }
        if thread.call.target.id.kind() == Kind::LockedProcess {
            stalls::begin_locking_read(thread);
        }
        let is_write = thread.name.verb == Verb::Write as u16;
        start_clock(Task::current(), thread, if is_write { Operation::Write } else { Operation::Call }) as u64
    }
}

global_function! {
    /// Handles a file that is not watched. If it is a perf event, sets the call's handle and returns 1.
    fn assign_unwatched(thread: &mut Thread, file: u64) {
        let file = File(Address(file));
        let is_perf_event = file.classify_unwatched();
        if is_perf_event {
            slot_allocator::assign_call(thread, file.perf_source(Task::current()));
            thread.call.target = Target::NONE;
        }
        is_perf_event.into()
    }
}

#[inline(always)]
pub fn reset_call_state(thread: &mut Thread) {
    if thread.call.started_ns != 0 {
        accounting::drop_call(thread);
    }
    (thread.call.role, thread.call.kind, thread.call.is_non_blocking) =
        (Role::Whole, FileCall::Read, false);
}

#[inline(always)]
pub fn start_clock(task: Task, thread: &mut Thread, operation: Operation) -> Entry {
    let (call, control) = (&mut thread.call, maps::control());
    (call.operation, call.hook) = (operation, thread.current_hook);
    (call.memory_epoch, call.general_epoch) =
        (control.memory_epoch.get(), control.general_epoch.get());
    call.allocations = Allocations::default();
    call.context_switches = task.context_switches();
    call.off_cpu_clock = task.off_cpu_clock();
    call.wait_counter = task.get_wait_counter();
    call.started_ns = now_ns();
    Entry::Timed
}

/// The state of a thread that is in a timed call.
#[inline(always)]
pub fn find_in_flight(caller: &mut Caller) -> Option<&mut Thread> {
    caller.get_state().filter(|thread| thread.call.started_ns != 0)
}

/// Ends the call that [`find_in_flight`] found.
#[inline(always)]
pub fn end_call(
    task: Task,
    thread: &mut Thread,
    exit: Exit,
    get_result: impl FnOnce(&CallInFlight) -> i64,
) {
    let call = &mut thread.call;
    let (started_ns, result) = (core::mem::take(&mut call.started_ns), get_result(call));
    let has_path = matches!(exit, Exit::Any | Exit::Path) && call.operation.has_path();
    let is_opened = has_path && call.operation == Operation::Open && result >= 0;
    if is_opened {
        match task.file(result as u32).filter(|file| !file.is_known_ordinary()) {
            Some(file) => call.file = file.0,
            None => return bystanders::count_run(BystanderRun::GeneralReturn),
        }
    }
    (call.span_ns, call.result) = ([started_ns, now_ns()], result);
    if exit != Exit::Path && !call.locked_memory.is_null() {
        stalls::end_locking_read(thread);
    }
    if !scope::is_counted(thread) {
        return;
    }
    if has_path {
        if is_opened {
            let file = File(thread.call.file);
            read_sequences::claim(thread, file);
            if thread.call.handle == SlotHandle::NONE {
                file.classify_unwatched();
            }
        } else {
            assign_path(thread);
        }
        if thread.call.handle == SlotHandle::NONE {
            return bystanders::count_run(BystanderRun::GeneralReturn);
        }
    }
    accounting::record_call(task, thread, exit);
}

global_function! {
    /// Sets the handle of a call that leaves no file: to [`SlotHandle::NONE`] if its path is ordinary.
    fn assign_path(thread: &mut Thread) {
        let CallInFlight { operation, directory, path, .. } = thread.call;
        let is_stat = operation == Operation::Stat;
        thread.call.handle = SlotHandle::NONE;
        thread.name.verb = if is_stat { Verb::Stat } else { Verb::Read } as u16;
        let is_cached = operation == Operation::Open && is_known_ordinary(directory as u32, path.0, 0) != 0;
        if is_cached || path::walk_path(thread) == 0 {
            bystanders::add_path_walk_time(now_ns().wrapping_sub(thread.call.span_ns[1]));
            return 0;
        }
        thread.call.handle = slot_allocator::acquire(thread, name::source_id(thread));
        let id = thread.walk.target.id;
        let is_numbered = is_stat && id.kind() == Kind::Numbered;
        thread.call.target = Target { id: if is_numbered { id } else { TargetId::NONE }, ..Target::NONE };
        1
    }
}
