//! Hooks on fork, exec and exit, which every engine uses: they follow the command's descendants, and
//! tell the loader which slots it can take back. Running one twice does no harm.

use aya_log_ebpf::debug;
use tracer_ebpf::{control::LossCause, event::Exit, hook::Tracepoint, slot::ThreadKey};

use super::{
    arguments::{Arguments, position},
    tracepoints::tracepoint_programs,
};
use crate::{
    account::process_time,
    kernel::{
        config::{config, offset},
        helpers::now_ns,
        memory::Pointer,
    },
    state::{
        events,
        events::EVENTS,
        maps, scope,
        scope::{SCOPE_PIDS, follow, is_followed},
        storage::Caller,
    },
};

tracepoint_programs! {
    lifecycle_by_kprobe;
    task_newtask: NewTask => on_new_task,
    sched_process_exec: Exec => on_exec,
    sched_process_exit: Exit => on_exit,
}

/// Unlike `sched_process_fork`, this fires for io_uring's workers too.
#[inline(always)]
fn on_new_task(caller: &mut Caller, hook: Tracepoint, arguments: impl Arguments) {
    let child = arguments.pointer(position!(hook, Task)).read(offset!(task_pid));
    follow(child, is_followed(caller.task.tid()));
}

#[inline(always)]
fn on_exec(caller: &mut Caller, hook: Tracepoint, arguments: impl Arguments) {
    let task = caller.task;
    // A thread that is not the first takes over the first one's id.
    let old_tid = arguments.number(position!(hook, OldPid)) as u32;
    if old_tid != task.tid() && is_followed(old_tid) {
        follow(task.tid(), true);
        follow(old_tid, false);
    }
    announce_end(caller, Ending::Exec);
    // The command is tracer's only child.
    if config!(scope_command) != 0
        && task.any().parent().process_id().visible() == config!(tracer_pid)
    {
        debug!(&(), "following process {}", task.tgid());
        follow(task.tid(), true);
    }
}

#[inline(always)]
fn on_exit(caller: &mut Caller, _: Tracepoint, _: impl Arguments) {
    let task = caller.task;
    let ending = if task.is_last_thread() { Ending::Process } else { Ending::Thread };
    announce_end(caller, ending);
    follow(task.tid(), false);
    if ending == Ending::Process && config!(scope_pids) != 0 {
        // The PID may be reused. Most processes are not in the map.
        let _ = SCOPE_PIDS.remove(&task.visible_pid());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Thread,
    Process,
    Exec,
}

#[inline(always)]
fn announce_end(caller: &mut Caller, ending: Ending) -> Option<()> {
    let task = caller.task;
    let thread = match caller.get_state() {
        Some(thread) => core::mem::replace(&mut thread.key, ThreadKey::ANY),
        // Other threads of the process may have had slots.
        None => scope::membership(task).map(|_| ThreadKey::ANY)?,
    };
    if thread == ThreadKey::ANY && ending == Ending::Thread {
        return None;
    }
    let fill = |exit: &mut Exit| {
        exit.process = task.any().process_key((ending == Ending::Exec).into());
        exit.thread = thread;
        exit.process_ended_ns = if ending == Ending::Thread { 0 } else { now_ns() };
        exit.process_cpu_ns =
            if ending == Ending::Thread { 0 } else { process_time::process_cpu_ns() };
        exit.comm = [0; 16];
        if ending != Ending::Exec {
            task.any().leader().copy_comm(&mut exit.comm);
        }
    };
    if !events::send(&EVENTS, events::wakeup(), fill) {
        maps::count(LossCause::DroppedEvent);
    }
    Some(())
}
