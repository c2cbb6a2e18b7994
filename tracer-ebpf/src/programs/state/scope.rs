//! Decides whose calls are counted. A thread outside the scope gets no state.

use aya_ebpf::{
    btf_maps::{Array, HashMap},
    macros::btf_map,
};
use tracer_ebpf::{atomic_cell::AtomicCell, control::LossCause, slot::ThreadKey};

use super::{
    cgroup_scope::is_in_cgroup,
    maps,
    maps::{MAPPED, SIZED_BY_LOADER},
    storage::Caller,
    thread::{Membership, Thread},
};
use crate::kernel::{config::config, helpers::global_function, task::Task};

#[btf_map]
pub static SCOPE_PIDS: HashMap<u32, u8, SIZED_BY_LOADER> = HashMap::new();

/// A bit for each thread id, which is set for the command's threads and its descendants'.
#[btf_map]
static FOLLOWED: Array<AtomicCell<u64>, SIZED_BY_LOADER, MAPPED> = Array::new();

/// The state of the calling thread, if its calls are being counted.
#[inline(always)]
pub fn find_counted(caller: &mut Caller) -> Option<&mut Thread> {
    let Caller { task, hook, .. } = *caller;
    let thread = caller.get_or_repair_state(
        |thread| thread.exec_id == task.exec_id(),
        |has_state| register_caller(has_state.into()) != 0,
    )?;
    thread.current_hook = hook;
    let is_away = config!(scope_cgroup) != 0
        && thread.membership == Membership::WhileInCgroup
        && !is_in_cgroup();
    (!is_away && is_counted(thread)).then_some(thread)
}

#[inline(always)]
pub fn is_counted(thread: &Thread) -> bool {
    let control = maps::control();
    match thread.membership {
        Membership::Tracer => control.calibrating_tid.get() == thread.visible_tid,
        _ => control.is_counting.get() != 0,
    }
}

/// Why the current task is in scope.
#[inline(always)]
pub fn membership(task: Task) -> Option<Membership> {
    let pid = task.visible_pid();
    if pid == config!(tracer_pid) {
        Some(Membership::Tracer)
    } else if config!(scope_host) != 0
        || is_followed(task.tid())
        || (config!(scope_pids) != 0 && SCOPE_PIDS.get_ptr(&pid).is_some())
    {
        Some(Membership::Lasting)
    } else {
        (config!(scope_cgroup) != 0 && is_in_cgroup()).then_some(Membership::WhileInCgroup)
    }
}

/// The word of [`FOLLOWED`] that has a thread's bit, and that bit.
#[inline(always)]
fn followed_bit(tid: u32) -> Option<(&'static AtomicCell<u64>, u64)> {
    (config!(scope_command) != 0).then(|| Some((FOLLOWED.get(tid / 64)?, 1 << (tid % 64))))?
}

/// Whether a thread is the command's, or a descendant's.
#[inline(always)]
pub fn is_followed(tid: u32) -> bool {
    followed_bit(tid).is_some_and(|(word, bit)| word.get() & bit != 0)
}

#[inline(always)]
pub fn follow(tid: u32, is_followed: bool) {
    match followed_bit(tid) {
        Some((word, bit)) if is_followed => word.set_bits(bit),
        Some((word, bit)) if word.get() & bit != 0 => word.clear_bits(bit),
        _ => {}
    }
}

global_function! {
    /// Creates the state of a thread in scope, or renews it after an exec. Gives 0 if it has none.
    fn register_caller(has_state: u32) {
        // SAFETY: `find_counted` holds no reference to the state during this call.
        register(&mut unsafe { Caller::new(0) }, has_state != 0).is_some().into()
    }
}

#[inline(always)]
fn register(caller: &mut Caller, has_state: bool) -> Option<()> {
    let (task, membership) = (caller.task, membership(caller.task));
    if membership.is_none() && !has_state {
        return None;
    }
    let Some(thread) = caller.get_or_create_state() else {
        maps::count(LossCause::NoThreadState);
        return None;
    };
    thread.membership = membership.unwrap_or(thread.membership);
    thread.visible_tid = task.any().thread_id().visible();
    thread.exec_id = task.exec_id();
    thread.process = task.any().process_key(0);
    thread.key = ThreadKey::ANY;
    for cached in thread.slot_cache.as_flattened_mut() {
        cached.tag = 0;
    }
    Some(())
}
