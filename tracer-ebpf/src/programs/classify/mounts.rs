//! Indexes where the watched filesystems are mounted, for calls that leave no file to look at.
//!
//! A place is a polynomial hash of a path's components, so it can be built from either end.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::{btf_maps::HashMap, macros::btf_map};
use aya_log_ebpf::debug;
use tracer_ebpf::{hash_pair, path::get_name_prefix};

use super::name;
use crate::{
    kernel::{
        config::offset,
        file::Dentry,
        helpers::{current_minute, minute_of, repeat},
        memory::Address,
        task::Task,
    },
    state::{maps, thread::Walk},
};

const BASE: u64 = 0x0000_0100_0000_01b3;
/// The default of the `fs.mount-max` sysctl; each mount is visited at most twice.
const MAX_MOUNTS: u32 = 100_000;
const MAX_DEPTH: u32 = 256;
/// The place under which a namespace is marked as indexed.
const INDEXED: u64 = 1;

/// By a hash of the namespace and the place. An LRU map would drop entries without a word, long
/// before it is full if there are many CPUs.
#[btf_map]
static MOUNTS: HashMap<u64, Mount, 24_576> = HashMap::new();

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Mount {
    root: Address,
    /// The entry holds only while its namespace's count of changes is this.
    events: u64,
    /// When it was last indexed.
    minute: u64,
}

/// The place of `component` inside `directory`.
#[inline(always)]
pub fn descend(directory: u64, component: u64) -> u64 {
    directory.wrapping_mul(BASE).wrapping_add(component)
}

/// The root dentry of the mount at `place`, if that is watched or covers part of a watched one.
#[inline(always)]
pub fn mounted_at(walk: &Walk, place: u64) -> Option<Dentry> {
    look_up(walk, place).map(|mount| Dentry(mount.root))
}

/// Whether an indexed mount is at or below an entry of the root whose name has this prefix.
#[inline(always)]
pub fn has_mount_below(walk: &Walk, top_prefix: u64) -> bool {
    look_up(walk, !top_prefix).is_some()
}

#[inline(always)]
fn look_up(walk: &Walk, place: u64) -> Option<Mount> {
    // SAFETY: the value is copied at once, and its dentry is only ever read through a helper.
    let mount = *unsafe { MOUNTS.get(&(walk.namespace ^ place)) }?;
    (mount.events == walk.mount_events).then_some(mount)
}

/// The place of a dentry under a `struct mount`.
#[inline(never)]
pub fn place_of(walk: &mut Walk, mount: Address, dentry: Dentry) -> u64 {
    (walk.mount, walk.dentry, walk.hash, walk.multiplier, walk.top_prefix) =
        (mount, dentry.0, 0, 1, 0);
    repeat(MAX_DEPTH, || {
        climb(walk, |walk, dentry| {
            let hash = name::load(&mut walk.component, dentry.name(), dentry.name_length().into());
            walk.hash = walk.hash.wrapping_add(hash.wrapping_mul(walk.multiplier));
            walk.top_prefix = get_name_prefix(walk.component[0]);
            walk.multiplier = walk.multiplier.wrapping_mul(BASE);
        })
    });
    walk.hash
}

/// One step from `walk.dentry` under `walk.mount` towards the namespace's root. `visit` gets each
/// dentry whose name is part of the path.
#[inline(always)]
pub fn climb(walk: &mut Walk, visit: impl FnOnce(&mut Walk, Dentry)) -> core::ops::ControlFlow<()> {
    let (mount, dentry) = (walk.mount, Dentry(walk.dentry));
    if dentry.0 == mount.follow(offset!(mount_root)) {
        walk.dentry = mount.follow(offset!(mount_point));
        walk.mount = mount.follow(offset!(mount_parent));
        return if walk.mount == mount { Break(()) } else { Continue(()) };
    }
    walk.dentry = dentry.parent().0;
    let is_top = walk.dentry == dentry.0;
    visit(walk, dentry);
    if is_top { Break(()) } else { Continue(()) }
}

/// Selects the caller's mount namespace, and indexes it if it has changed.
#[inline(always)]
pub fn select_namespace(walk: &mut Walk, task: Task, now_ns: u64) {
    let namespace = task.any().0.follow(offset!(task_nsproxy)).follow(offset!(nsproxy_mounts));
    walk.cursor = namespace.follow(offset!(mounts_root));
    walk.namespace = hash_pair(namespace.0, namespace.read(offset!(mounts_id)));
    (walk.mount_events, walk.minute) = (namespace.read(offset!(mounts_event)), minute_of(now_ns));
    // The index is made afresh in each minute in which it is used, so that the others can be dropped.
    if let Some(mark) = look_up(walk, INDEXED).filter(|mark| mark.minute == walk.minute) {
        walk.is_indexed = !mark.root.is_null();
        return;
    }
    debug!(&(), "indexing the mounts of process {}", task.tgid());
    (walk.is_leaving, walk.is_indexed) = (false, true);
    repeat(2 * MAX_MOUNTS, || visit(walk));
    // An index that lacks mounts is marked too: trying again at each call would be slow.
    remember(walk, INDEXED, Dentry(Address(walk.is_indexed.into())));
}

#[inline(always)]
pub fn forget_old() {
    let minute = current_minute();
    maps::for_each(&MOUNTS, |key: &u64, mount: &Mount| {
        if mount.minute + 1 < minute {
            let _ = MOUNTS.remove(key);
        }
        Continue(())
    });
}

/// One step of a depth-first walk, in which a mount comes after the ones that it covers.
#[inline(always)]
fn visit(walk: &mut Walk) -> core::ops::ControlFlow<()> {
    let mount = walk.cursor;
    let parent = mount.follow(offset!(mount_parent));
    let (list_owner, next) = if !walk.is_leaving {
        let root = Dentry(mount.follow(offset!(mount_root)));
        if root.is_watched() || Dentry(parent.follow(offset!(mount_root))).is_watched() {
            let place = place_of(walk, mount, root);
            remember(walk, place, root);
            remember(walk, !walk.top_prefix, root);
        }
        (walk.cursor, walk.cursor.follow(offset!(mount_children)))
    } else if parent == mount || parent.is_null() {
        return Break(());
    } else {
        (parent, mount.follow(offset!(mount_sibling)))
    };
    (walk.cursor, walk.is_leaving) = if next == list_owner.plus(offset!(mount_children)) {
        (list_owner, true)
    } else {
        (next.container(offset!(mount_sibling)), false)
    };
    Continue(())
}

#[inline(always)]
fn remember(walk: &mut Walk, place: u64, root: Dentry) {
    let mount = Mount { root: root.0, events: walk.mount_events, minute: walk.minute };
    if MOUNTS.insert(&(walk.namespace ^ place), &mount, 0).is_err() {
        walk.is_indexed = false;
    }
}
