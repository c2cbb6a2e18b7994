//! Tells the loader, once, what it could not find out after a process or a cgroup has gone.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::{
    btf_maps::LruHashMap, helpers::generated::bpf_probe_read_kernel_str, macros::btf_map,
};
use tracer_ebpf::{
    control::LossCause,
    event::{CgroupPath, Event, ProcessInfo, ReversedPath},
    layout::ABSENT,
    mix,
};

use super::{interpreters, process_time};
use crate::{
    classify::mounts,
    kernel::{
        cgroup::Cgroup,
        config::offset,
        file::Dentry,
        helpers::{current_minute, global_function, opaque, repeat},
        memory::Address,
        task::Task,
    },
    state::{events, events::EVENTS, maps, thread::Thread},
};

const MAX_DEPTH: u32 = 64;

/// The keys of the programs and cgroups that the loader has been told of.
#[btf_map]
static ANNOUNCED: LruHashMap<u64, u8, 8192> = LruHashMap::new();

/// Sends an event that `fill` completes, unless one with this `key` has been sent.
#[inline(always)]
fn announce_once<T: Event + 'static>(key: u64, fill: impl FnOnce(&mut T)) {
    if ANNOUNCED.get_ptr(&key).is_some() {
        return;
    }
    if !events::send(&EVENTS, events::wakeup(), fill) {
        return maps::count(LossCause::DroppedEvent);
    }
    // An LRU map makes room, and at worst the event is sent again.
    let _ = ANNOUNCED.insert(&key, &0, 0);
}

#[inline(always)]
fn append(path: &mut ReversedPath, name: Address) {
    let at = opaque(&path.length) as usize;
    if at < ReversedPath::ROOM {
        let to = path.text[at..].as_mut_ptr().cast();
        // SAFETY: the text has room for one name after any start.
        let copied = unsafe {
            bpf_probe_read_kernel_str(to, ReversedPath::LONGEST_NAME as u32, name.0 as _)
        };
        path.length += copied.max(0) as u32;
    }
}

global_function! {
    pub fn announce_cgroup(node: u64) {
        let (key, mut cursor) = (Cgroup(Address(node)).key(), Address(node));
        announce_once(mix(key.0, current_minute()), |event: &mut CgroupPath| {
            event.cgroup = key;
            let path = &mut event.path;
            (path.length, path.is_whole) = (0, 0);
            repeat(MAX_DEPTH, || {
                let node = opaque(&cursor);
                cursor = node.follow(offset!(node_parent));
                if cursor.is_null() {
                    path.is_whole = ((path.length as usize) < ReversedPath::ROOM).into();
                    return Break(());
                }
                append(path, node.follow(offset!(node_name)));
                Continue(())
            });
        });
        0
    }
}

#[inline(always)]
pub fn announce_program(thread: &mut Thread) {
    let task = Task::current();
    let cgroup = Cgroup::of(task);
    announce_cgroup(cgroup.0.0);
    let executable =
        task.any().memory().follow(offset!(memory_executable)).plus(offset!(file_path));
    // Linux 6.1 takes no key from a global function's argument, so this is a copy on the stack.
    let key = thread.process.0;
    if ANNOUNCED.get_ptr(&key).is_none() {
        interpreters::announce_arguments(thread, executable.follow(offset!(path_dentry)).0);
    }
    announce_once(thread.process.0, |event: &mut ProcessInfo| {
        event.process = thread.process;
        event.cgroup = cgroup.key();
        let credentials = task.any().0.follow(offset!(task_credentials));
        event.uid = credentials.read(offset!(credentials_uid));
        let namespace = credentials.follow(offset!(credentials_namespace));
        let is_nested = namespace.read::<u32>(offset!(user_namespace_level)) != 0;
        event.capabilities =
            if is_nested { 0 } else { credentials.read(offset!(credentials_capabilities)) };
        let mode = offset!(task_seccomp_mode);
        event.seccomp_mode = if mode == ABSENT { 0 } else { task.any().0.read::<u32>(mode).into() };
        event.cpu_ns = process_time::process_cpu_ns();
        event.started_ns = task.any().leader().started_ns();
        event.inner_pid = task.any().process_id().innermost();
        let (path, walk) = (&mut event.executable, &mut thread.walk);
        (path.length, path.is_whole) = (0, 1);
        walk.mount = executable.follow(offset!(path_mount)).container(offset!(mount_vfsmount));
        walk.dentry = executable.follow(offset!(path_dentry));
        repeat(MAX_DEPTH, || {
            mounts::climb(walk, |_, dentry: Dentry| {
                path.is_whole = ((path.length as usize) < ReversedPath::ROOM).into();
                append(path, dentry.name());
            })
        });
    });
}
