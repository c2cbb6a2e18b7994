//! Remembers where a path cannot lead to a watched filesystem, so that most stats are dismissed at
//! their entry with no walk.

use tracer_ebpf::{atomic_cell::AtomicCell, hash_pair, mix, path::get_first_prefix};

use crate::kernel::{config::offset, memory::Address, task::Task};

pub const AT_FDCWD: i32 = -100;

const CACHE_BITS: u32 = 12;

/// Keys from [`PathStart::get_key`], direct-mapped.
static CACHE: [AtomicCell<u64>; 1 << CACHE_BITS] = [const { AtomicCell::new(0) }; _];

/// The directory at which the lookup of a path starts.
#[derive(Clone, Copy)]
pub struct PathStart {
    /// Its `struct vfsmount` and its dentry.
    pub mount: Address,
    pub dentry: Address,
    /// The prefix of the path's first component, if that is a name.
    pub first_prefix: Option<u64>,
}

impl PathStart {
    /// `first_word` is the path's first 8 bytes. `None` if `directory` is needed and is not open.
    #[inline(always)]
    pub fn find(task: Task, directory: i32, first_word: u64) -> Option<Self> {
        let path = if first_word as u8 == b'/' {
            task.any().0.follow(offset!(task_fs)).plus(offset!(fs_root))
        } else if directory == AT_FDCWD {
            task.any().0.follow(offset!(task_fs)).plus(offset!(fs_pwd))
        } else {
            task.file(directory as u32)?.0.plus(offset!(file_path))
        };
        Some(Self {
            mount: path.follow(offset!(path_mount)),
            dentry: path.follow(offset!(path_dentry)),
            first_prefix: get_first_prefix(first_word),
        })
    }

    /// It changes with every mount and unmount in the task's namespace.
    #[inline(always)]
    pub fn get_key(self, task: Task) -> u64 {
        let namespace = task.any().0.follow(offset!(task_nsproxy)).follow(offset!(nsproxy_mounts));
        let id: u64 = namespace.read(offset!(mounts_id));
        let version = id.rotate_left(32) ^ namespace.read::<u64>(offset!(mounts_event));
        mix(hash_pair(self.mount.0, self.dentry.0), version)
    }

    /// Whether all paths from here are known to be ordinary, or all that have this first component.
    #[inline(always)]
    pub fn is_known_ordinary(self, task: Task) -> bool {
        let (key, is_cached) = (self.get_key(task), |key| get_cell(key).get() == key);
        is_cached(key) || self.first_prefix.is_some_and(|prefix| is_cached(mix(key, prefix)))
    }
}

#[inline(always)]
fn get_cell(key: u64) -> &'static AtomicCell<u64> {
    &CACHE[(key >> (64 - CACHE_BITS)) as usize]
}

/// Records that the paths from the directory of `key` are ordinary: all, or those that start with `prefix`.
#[inline(always)]
pub fn insert(key: u64, prefix: Option<u64>) {
    let key = prefix.map_or(key, |prefix| mix(key, prefix));
    get_cell(key).set(key);
}
