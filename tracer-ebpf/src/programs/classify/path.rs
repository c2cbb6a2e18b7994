//! Classifies a stat, a failed open or a readlink, which leave only a path. The path is followed from its
//! real starting directory through the caller's real mounts, so its spelling proves nothing.

use core::ops::{
    ControlFlow,
    ControlFlow::{Break, Continue},
};

use tracer_ebpf::{
    control::LossCause,
    mix,
    path::{Process, Stage, get_first_prefix, get_name_prefix},
    slot::Operation,
    source::{About, FileName, Filesystem, word},
    target::{Kind, TargetId},
};

use super::{mounts, name, ordinary_paths, ordinary_paths::PathStart};
use crate::{
    kernel::{
        config::{config, offset},
        file::Dentry,
        helpers::{global_function, opaque, repeat},
        memory::Address,
        task::Task,
    },
    state::{maps, thread::Thread},
};

global_function! {
    /// Fills in the caller's `name` and `walk` for the path of its call. Gives 0 if that leads to no watched file.
    pub fn walk_path(thread: &mut Thread) {
        leads_to_watched_file(thread).into()
    }
}

#[inline(always)]
fn leads_to_watched_file(thread: &mut Thread) -> bool {
    if find_anchor(thread).is_none() || name::walk_dentries(thread, thread.walk.anchor.0) == 0 {
        return false;
    }
    hash_tail(thread);
    if thread.walk.stage == Stage::Lost {
        maps::count(LossCause::UnresolvedPath);
    }
    !matches!(thread.walk.stage, Stage::Left | Stage::Lost)
}

/// Finds the last mount that the path enters, or else its starting directory, and the tail after it.
#[inline(always)]
fn find_anchor(thread: &mut Thread) -> Option<()> {
    let task = Task::current();
    let copied = thread.call.path.copy_text_to(&mut thread.name.text, FileName::LONGEST_PATH);
    if copied <= 0 || (copied == 1 && thread.call.operation == Operation::Stat) {
        return None;
    }
    thread.name.tail_start = 0;
    thread.name.tail_end = copied as u16 - 1;
    thread.name.names_start = copied as u16 / 8 + 1;

    let start = PathStart::find(task, thread.call.directory as i32, thread.name.text[0])?;
    // Before the index is consulted, so that a concurrent mount invalidates the entry.
    let key = start.get_key(task);
    let walk = &mut thread.walk;
    (walk.anchor, walk.mount) = (start.dentry, start.mount.container(offset!(mount_vfsmount)));
    let mount = opaque(&walk.mount);
    mounts::select_namespace(walk, task, thread.call.span_ns[1]);
    if !walk.is_indexed {
        maps::count(LossCause::UnresolvedPath);
        return None;
    }
    walk.hash = mounts::place_of(walk, mount, Dentry(walk.anchor));
    let is_at_root = walk.top_prefix == 0;
    let top_prefix =
        if is_at_root { get_first_prefix(thread.name.text[0]) } else { Some(walk.top_prefix) };
    if top_prefix.is_some_and(|prefix| !mounts::has_mount_below(walk, prefix)) {
        ordinary_paths::insert(key, top_prefix.filter(|_| is_at_root));
        return None;
    }

    for_each_component(thread, |thread, component| {
        let prefix = get_name_prefix(thread.walk.component[0]);
        if thread.walk.hash == 0 && !mounts::has_mount_below(&thread.walk, prefix) {
            return Break(());
        }
        thread.walk.hash = mounts::descend(thread.walk.hash, component);
        if let Some(root) = mounts::mounted_at(&thread.walk, thread.walk.hash) {
            thread.walk.anchor = root.0;
            thread.name.tail_start = thread.walk.at as u16;
        }
        Continue(())
    });
    Some(())
}

/// Adds the tail to the anchor's hash, leaving out what would give each process a source of its own.
#[inline(always)]
fn hash_tail(thread: &mut Thread) {
    let Thread { walk, name, .. } = thread;
    let is_proc = Filesystem::of_magic(name.magic) == Some(Filesystem::Proc);
    walk.stage = if walk.about != About::Host {
        Stage::InProcess
    } else if is_proc && walk.top.is_null() {
        Stage::AtProcRoot
    } else {
        Stage::Elsewhere
    };
    walk.hash_without_last = walk.hash;
    if walk.top.is_null() {
        walk.leaf = 0;
    }
    for_each_component(thread, |thread, component| {
        let walk = &mut thread.walk;
        let first = walk.component[0];
        let is_id = walk.stage.is_id(walk.leaf, first);
        if let Some(process) = walk.stage.entered_process(first) {
            let is_caller =
                process == Process::Caller || walk.number == callers_pid_in(Dentry(walk.anchor));
            walk.about = if is_caller { About::Caller } else { About::Other };
            if !is_caller {
                let is_visible = namespace_of(Dentry(walk.anchor))
                    .read::<u32>(offset!(pid_namespace_inum))
                    == config!(pid_namespace);
                walk.target.id =
                    TargetId::new(Kind::Numbered, if is_visible { walk.number.into() } else { 0 });
            }
        }
        walk.last_name = component;
        name::read_spelling(thread);
        let Thread { walk, name, .. } = thread;
        let (_, component) = name::folded(walk, name.magic, walk.leaf, first);
        (walk.leaf, walk.stage) = (first, walk.stage.after(first));
        let is_cgroup = Filesystem::of_magic(name.magic) == Some(Filesystem::Cgroup);
        let before = if is_cgroup { walk.hash_without_last } else { walk.hash };
        // The rotation keeps a tail from hashing like dentries, which come in the opposite order.
        walk.hash = mix(before.rotate_left(1), if is_id { name::WILDCARD } else { component });
        Continue(())
    });
}

#[inline(always)]
fn namespace_of(procfs: Dentry) -> Address {
    procfs
        .0
        .follow(offset!(dentry_superblock))
        .follow(offset!(superblock_info))
        .follow(offset!(proc_info_namespace))
}

/// The caller's PID in the namespace that a procfs shows; 0 if it has none.
#[inline(always)]
fn callers_pid_in(procfs: Dentry) -> u32 {
    let level = namespace_of(procfs).read(offset!(pid_namespace_level));
    let pid = Task::current().any().process_id();
    if level <= pid.level() { pid.number_at(level) } else { 0 }
}

/// Calls `visit` with the hash of each component of the tail, other than `.`. `walk.component` holds
/// its name, `walk.number` its value as a decimal, and `walk.at` where it ends.
#[inline(always)]
fn for_each_component(thread: &mut Thread, visit: impl Fn(&mut Thread, u64) -> ControlFlow<()>) {
    thread.walk.at = thread.name.tail_start.into();
    thread.walk.component_start = thread.walk.at;
    thread.walk.number = 0;
    repeat(FileName::LONGEST_PATH as u32, || -> ControlFlow<()> {
        let byte = byte_at(&thread.name, thread.walk.at);
        if byte == b'/' || byte == 0 {
            let Thread { walk, name, .. } = thread;
            let start = Address::of(&name.text).plus(walk.component_start & 0xff);
            let length = walk.at - walk.component_start;
            if length != 0 {
                let hash = name::load(&mut walk.component, start, length.into());
                if walk.component[0] != word(b".") {
                    walk.length = length;
                    visit(thread, hash)?;
                }
            }
            thread.walk.component_start = thread.walk.at + 1;
            thread.walk.number = 0;
        } else {
            let digit = byte.wrapping_sub(b'0').into();
            thread.walk.number = thread.walk.number.wrapping_mul(10).wrapping_add(digit);
        }
        let is_last = byte_at(&thread.name, opaque(&thread.walk.at)) == 0;
        thread.walk.at += 1;
        if is_last { Break(()) } else { Continue(()) }
    });
}

#[inline(always)]
fn byte_at(name: &FileName, at: u32) -> u8 {
    let at = at as usize % FileName::LONGEST_PATH;
    (name.text[at / 8] >> (at % 8 * 8)) as u8
}
