//! Decides whether the current task is at or below the path of `--cgroup`.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::helpers::generated::bpf_get_current_cgroup_id;
use tracer_ebpf::{atomic_cell::AtomicCell, mix};

use super::maps;
use crate::kernel::{
    config::offset,
    helpers::{global_function, opaque, repeat},
    memory::Address,
    task::Task,
};

/// `PATH_MAX`, which also bounds the depth of a cgroup that has a path.
const MAX_PATH_BYTES: u32 = 4096;

/// `id << 1 | is_in_scope`, indexed by the low bits of the cgroup id. No entry goes stale: an id is
/// never reused, and cgroup v2 has no rename.
static CACHE: [AtomicCell<u64>; 4096] = [const { AtomicCell::new(0) }; _];

#[inline(always)]
pub fn is_in_cgroup() -> bool {
    // SAFETY: the helper takes no arguments.
    let id = unsafe { bpf_get_current_cgroup_id() };
    let mut entry = CACHE[id as usize % CACHE.len()].get();
    if entry >> 1 != id {
        entry = match_cgroup_path();
        CACHE[id as usize % CACHE.len()].set(entry);
    }
    entry & 1 == 1
}

global_function! {
    /// Returns the cache entry of the current task's cgroup.
    fn match_cgroup_path() {
        let scope = &maps::control().cgroup_scope;
        let get_parent = |node: Address| node.follow(offset!(node_parent));
        let get_id = |node: Address| node.read::<u64>(offset!(node_id));
        let cgroups = Task::current().any().0.follow(offset!(task_cgroups));
        let leaf = cgroups.follow(offset!(css_set_unified)).follow(offset!(cgroup_node));

        // `candidate` trails `root` by the scope's depth, so it ends at the ancestor of that depth.
        let (mut root, mut candidate, mut lag) = (leaf, leaf, scope.depth.get());
        repeat(MAX_PATH_BYTES, || {
            if root.is_null() || get_id(root) == scope.root_id.get() {
                return Break(());
            }
            root = get_parent(root);
            match opaque(&lag) {
                0 => candidate = get_parent(candidate),
                _ => lag -= 1,
            }
            Continue(())
        });

        let (mut cursor, mut hash) = (candidate.follow(offset!(node_name)), 0);
        repeat(MAX_PATH_BYTES, || {
            if candidate == root {
                return Break(());
            }
            let byte: u8 = cursor.read(0);
            (hash, cursor) = (mix(hash, byte.into()), cursor.plus(1));
            if byte == 0 {
                candidate = get_parent(candidate);
                cursor = candidate.follow(offset!(node_name));
            }
            Continue(())
        });
        get_id(leaf) << 1 | u64::from(!root.is_null() && opaque(&hash) == scope.path_hash.get())
    }
}
