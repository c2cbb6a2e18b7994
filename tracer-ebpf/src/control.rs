//! The state that the loader and the programs exchange while they run.

use strum::VariantArray;
use zerocopy::FromBytes;

use crate::{atomic_cell::AtomicCell, slot::PerOperation};

/// Something that the programs could not do exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[repr(u8)]
pub enum LossCause {
    /// The kernel gave no memory for a thread's state, so one call went unseen.
    NoThreadState,
    /// A call's entry was seen, and its exit was not.
    UnpairedEntry,
    /// A failed open or a readlink inside a watched filesystem had a path that cannot be followed.
    UnresolvedPath,
    /// A query was counted, but some of its calls are missing from its latency.
    PartialPass,
    /// A call or a stall is missing from the tally of whom it was about.
    UntalliedCall,
    /// A long read could stall its target before the lock hooks were on.
    LateStall,
    DroppedSample,
    /// The loader was not told of an exit, a program or a cgroup.
    DroppedEvent,
    /// A thread used io_uring, which the syscall tracepoints cannot see into.
    UnseenRing,
    /// The pool had no bucket group for a value, which is then missing from its histogram.
    NoBucket,
}

/// Fields that every call reads come first, away from those that are written often.
#[derive(FromBytes)]
#[repr(C, align(64))]
pub struct Control {
    /// 1 while the calls of the processes in scope are counted, and otherwise 0.
    pub is_counting: AtomicCell<u32>,
    /// The thread of tracer whose calls go to the calibration slot; 0 if there is none.
    pub calibrating_tid: AtomicCell<u32>,
    /// Odd while the allocator hooks are attached. It changes whenever they do.
    pub memory_epoch: AtomicCell<u32>,
    /// The same for the general hooks: those on open, close, stat, access and readlink.
    pub general_epoch: AtomicCell<u32>,
    /// 1 if the timing of non-blocking calls in a hot loop may be sampled.
    pub samples_timing: AtomicCell<u32>,
    /// 1 if the loader is to be woken as ordinary calls accumulate, to check their budget.
    pub has_budget: AtomicCell<u32>,
    /// What to subtract from a measured latency, in two's complement, to get an untraced caller's.
    pub bias_ns: PerOperation<AtomicCell<u64>>,
    /// What to subtract for each run of an allocator hook.
    pub allocation_bias_ns: AtomicCell<u64>,
    /// The calibration's latencies of an open and of a close, for slots that have measured none.
    pub default_open_ns: AtomicCell<u64>,
    pub default_close_ns: AtomicCell<u64>,
    /// The address of the kernel's `single_start`, which the self-test reveals; 0 until then.
    pub single_start: AtomicCell<u64>,
    /// When counting last began. A `started_ns` before this is stale.
    pub counting_since_ns: AtomicCell<u64>,
    /// When the loader last drained the slots.
    pub drained_ns: AtomicCell<u64>,
    pub cgroup_scope: CgroupScope,
    pub locks: Locks,
    pub probe: FeatureProbe,
    pub counters: Counters,
    /// The arguments of a [`crate::maintenance::MaintenanceTask`] that takes a list.
    pub batch: [AtomicCell<u32>; 256],
    /// Indexed by CPU number, modulo the length.
    pub cpus: [CpuCounters; 256],
}

/// A run of a program that adds to no slot, and so is a cost to a bystander.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum BystanderRun {
    /// A specific hook, or the tracepoint of an unrelated syscall.
    Other,
    /// A general hook that dismissed the call at its entry.
    GeneralEntry,
    /// A general hook that dismissed the call at its return.
    GeneralReturn,
    Allocation,
}

/// Programs do not migrate, so these need no atomic addition. A preempted one can lose a count.
#[derive(FromBytes)]
#[repr(C, align(64))]
pub struct CpuCounters {
    pub runs: [AtomicCell<u64>; BystanderRun::VARIANTS.len()],
    /// The time spent resolving paths that proved to be ordinary.
    pub path_walk_ns: AtomicCell<u64>,
}

/// The cgroup of `--cgroup`, identified by its path, so that the scope survives its removal and re-creation.
#[derive(FromBytes)]
#[repr(C)]
pub struct CgroupScope {
    /// The id of the cgroup at the root of the mount.
    pub root_id: AtomicCell<u64>,
    /// The number of path components below that root.
    pub depth: AtomicCell<u64>,
    /// [`crate::mix`] over the bytes of those components, from the leaf up, each with a trailing NUL.
    pub path_hash: AtomicCell<u64>,
}

/// The hooks that time waits for an address-space lock.
#[derive(FromBytes)]
#[repr(C)]
pub struct Locks {
    /// A bit for each of [`crate::target::LOCKING_FILES`] that takes the lock on this kernel.
    pub files: AtomicCell<u64>,
    /// 0 while the hooks are off.
    pub hooked_since_ns: AtomicCell<u64>,
    /// Set by a read that could cause a stall, and cleared by the loader.
    pub are_requested: AtomicCell<u64>,
}

/// An experiment on the kernel, which one of tracer's threads makes at the start.
#[derive(FromBytes)]
#[repr(C)]
pub struct FeatureProbe {
    /// That thread's id; 0 between experiments.
    pub thread: AtomicCell<u64>,
    /// For how long a program is to wait for being preempted.
    pub spin_ns: AtomicCell<u64>,
    /// How often the program saw what it was looking for.
    pub outcome: AtomicCell<u64>,
}

#[derive(FromBytes)]
#[repr(C, align(64))]
pub struct Counters {
    /// Numbers threads and handles.
    pub serial: AtomicCell<u64>,
    /// How many slots were ever handed out, not counting reuse.
    pub slots_touched: AtomicCell<u64>,
    pub slots_in_use: AtomicCell<u64>,
    /// The same two for the pool of bucket groups.
    pub bucket_groups_touched: AtomicCell<u64>,
    pub bucket_groups_in_use: AtomicCell<u64>,
    /// With more slots in use than this, an event wakes the loader.
    pub wake_above: AtomicCell<u64>,
    /// Since the loader last took the target counters out.
    pub target_counters_created: AtomicCell<u64>,
    /// Open files that are waiting for a place in the table.
    pub evicted_files: AtomicCell<u64>,
    /// Allocations in traced calls, counted only while tracer calibrates.
    pub allocations: AtomicCell<u64>,
    pub allocated_bytes: AtomicCell<u64>,
    pub losses: [AtomicCell<u64>; LossCause::VARIANTS.len()],
}
