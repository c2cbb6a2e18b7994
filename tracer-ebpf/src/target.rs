//! Whom a query is about: the process in `/proc/<pid>/…` or behind a foreign clock, or the cgroup.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::{
    atomic_cell::AtomicCell,
    slot::{Comm, SlotHandle},
    source::word,
};

/// A cgroup of either version: a hash of its node's address and number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct CgroupKey(pub u64);

/// A [`Kind`] in the low three bits, and a hash or a PID in the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct TargetId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    None,
    /// A process, by its `struct pid`.
    Process,
    /// The same, asked through a file that holds its address-space lock.
    LockedProcess,
    /// A process known only by its PID in tracer's namespace.
    Numbered,
    Cgroup,
    /// What a folded name stands for, such as an interface, by its dentry.
    Instance,
}

impl TargetId {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub const fn new(kind: Kind, value: u64) -> Self {
        Self(value << 3 | kind as u64)
    }

    #[inline(always)]
    pub const fn kind(self) -> Kind {
        match self.0 & 7 {
            1 => Kind::Process,
            2 => Kind::LockedProcess,
            3 => Kind::Numbered,
            4 => Kind::Cgroup,
            5 => Kind::Instance,
            _ => Kind::None,
        }
    }

    #[inline(always)]
    pub const fn value(self) -> u64 {
        self.0 >> 3
    }

    #[inline(always)]
    pub const fn cgroup(self) -> CgroupKey {
        CgroupKey(self.value())
    }
}

/// The files of a process whose reads or writes take its `mmap_lock` on some kernels.
pub const LOCKING_FILES: [&str; 9] = [
    "maps",
    "smaps",
    "smaps_rollup",
    "numa_maps",
    "pagemap",
    "cmdline",
    "environ",
    "mem",
    "clear_refs",
];

/// The bit of a file among [`LOCKING_FILES`], given its name's first 8 bytes; 0 for any other.
#[inline(always)]
pub const fn locking_file_bit(first_word: u64) -> u64 {
    const fn bit<const INDEX: usize>(first_word: u64) -> u64 {
        ((first_word == const { word(LOCKING_FILES[INDEX].as_bytes()) }) as u64) << INDEX
    }
    (bit::<0>(first_word) | bit::<1>(first_word) | bit::<2>(first_word) | bit::<3>(first_word))
        | (bit::<4>(first_word)
            | bit::<5>(first_word)
            | bit::<6>(first_word)
            | bit::<7>(first_word)
            | bit::<8>(first_word))
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TargetKey {
    pub handle: SlotHandle,
    pub target: TargetId,
}

/// One slot's calls about one target. The loader removes it at each drain.
#[derive(Clone, Copy, Default, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TargetCounters<T = AtomicCell<u64>> {
    pub queries: T,
    pub cpu_ns: T,
    /// How long the target's threads waited for its address-space lock behind those calls.
    pub stalled_ns: T,
    pub longest_stall_ns: T,
    /// Of a process: its PID in tracer's namespace and its name, where known.
    pub pid: u64,
    pub comm: Comm,
}
