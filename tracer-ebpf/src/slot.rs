//! A slot holds the counters of one thread and one source, and says whose they are. The kernel
//! side adds to it; the loader maps it and takes the counts out.

use core::cell::UnsafeCell;

use strum::VariantArray;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::{
    atomic_cell::AtomicCell,
    bucket::{BUCKETS_PER_GROUP, count_for_bits},
    burst::BurstState,
    estimates::Estimates,
    histogram::Histogram,
    source::{FileName, SourceId},
};

/// What a call does to its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[repr(u8)]
pub enum Operation {
    /// A call that needs no file, such as getrusage.
    Call,
    Open,
    Read,
    Close,
    Getdents,
    Readlink,
    /// A stat or an access.
    Stat,
    /// A write, or the send of a netlink request.
    Write,
}

impl Operation {
    /// Whether its source is known only at its end.
    #[inline(always)]
    pub const fn has_path(self) -> bool {
        matches!(self, Self::Open | Self::Readlink | Self::Stat)
    }

    /// Whether the function engines see it through a general hook, which every file passes.
    #[inline(always)]
    pub const fn is_general(self) -> bool {
        self.has_path() || matches!(self, Self::Close)
    }

    /// Whether each such call is a query. The loader then counts it as one, which saves the kernel side two additions.
    #[inline(always)]
    pub const fn is_whole_query(self) -> bool {
        matches!(self, Self::Call | Self::Readlink | Self::Stat)
    }
}

/// One value for each [`Operation`].
pub type PerOperation<T> = [T; Operation::VARIANTS.len()];

/// A slot's position in the array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct SlotIndex(pub u32);

impl SlotIndex {
    /// Takes the calls that find no slot free.
    pub const OVERFLOW: Self = Self(0);
    /// Takes tracer's own calls, of every source.
    pub const CALIBRATION: Self = Self(1);
    /// The number of slots that are never allocated: the two above.
    pub const RESERVED_COUNT: u32 = 2;
}

/// One tenancy of a slot. It goes stale when the loader takes the slot back. Newer is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct SlotHandle(pub u64);

impl SlotHandle {
    pub const NONE: Self = Self(0);
    pub const OVERFLOW: Self = Self::new(SlotIndex::OVERFLOW, 1);
    pub const CALIBRATION: Self = Self::new(SlotIndex::CALIBRATION, 1);

    /// Set by the loader on a slot that it is about to take back: calls in flight may still be
    /// recorded to it, and no new one starts.
    pub const ENDING: u64 = 1 << 63;

    /// `serial` must not be zero.
    #[inline(always)]
    pub const fn new(index: SlotIndex, serial: u64) -> Self {
        Self(serial << 16 | index.0 as u64)
    }

    #[inline(always)]
    pub const fn index(self) -> SlotIndex {
        SlotIndex(self.0 as u16 as u32)
    }
}

/// A program in a process: a hash of the PID, the start time and the number of execs, so that
/// neither PID reuse nor exec repeats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct ProcessKey(pub u64);

/// A thread, numbered at its first query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct ThreadKey(pub u64);

impl ThreadKey {
    /// Stands for all threads of a process, which share slots when those run short.
    pub const ANY: Self = Self(0);
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SlotKey {
    pub process: ProcessKey,
    pub thread: ThreadKey,
    pub source: SourceId,
}

pub type Comm = [u8; 16];

/// Who took a slot. Ids are as tracer's PID namespace sees them, and 0 where it does not.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Owner {
    /// When the process started, on the monotonic clock.
    pub started_ns: u64,
    pub parent: ProcessKey,
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u64,
    pub thread_time: ThreadTime,
    pub thread_comm: Comm,
    pub comm: Comm,
    pub parent_comm: Comm,
}

/// Written once, before the slot's handle is published.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SlotMetadata {
    pub key: SlotKey,
    pub owner: Owner,
    pub file: FileName,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct CallCounters {
    pub calls: AtomicCell<u64>,
    pub time_ns: AtomicCell<u64>,
}

/// Gives a row's plain totals to the macro `$then`. One that is listed here is drained, added up and
/// saved under its name with no more code.
#[macro_export]
macro_rules! with_totals {
    ($then:ident) => {
        $then! {
            queries,
            errors,
            bytes_read,
            /// The part of the calls' time for which the caller was blocked or preempted.
            off_cpu_ns,
            /// Sampled queries whose answer was compared with the last one from the same file, and
            /// those of them for which it was the same.
            compared_answers,
            same_answers,
            /// Runs of the process's calls that follow a [`ThreadActivity::LONG_PAUSE_NS`].
            bursts,
            /// From the first call of each to its last.
            in_bursts_ns,
            /// The gaps between the starts of bursts that were like the gap before, and their sum.
            periods,
            period_ns,
            /// Those of the calling threads, from each one's first call to its last.
            context_switches,
            /// Calls in a hot loop that were counted, and given the latency of similar ones.
            untimed_calls,
            /// Calls that were inferred or extrapolated while the general hooks were detached, and the
            /// queries that those are by themselves.
            estimated_calls,
            estimated_queries,
        }
    };
}

macro_rules! totals {
    ($($(#[$doc:meta])* $total:ident,)+) => {
        #[derive(FromBytes)]
        #[repr(C)]
        pub struct Totals {
            $($(#[$doc])* pub $total: AtomicCell<u64>,)+
        }
    };
}

with_totals!(totals);

/// When the slot's thread asks, and how busy it is. It is brought up to date at most once a millisecond.
#[derive(FromBytes)]
#[repr(C)]
pub struct ThreadActivity {
    pub bursts: BurstState,
    pub thread_time: ThreadTime<AtomicCell<u64>>,
}

impl ThreadActivity {
    pub const STEP_NS: u64 = 1_000_000;
    /// A pause this long ends a burst.
    pub const PAUSE_NS: u64 = 10_000_000;
    /// The same for a whole process, which may be preempted in the middle of a scan.
    pub const LONG_PAUSE_NS: u64 = 50_000_000;
}

/// A thread's time since it started, as the scheduler counts it.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ThreadTime<T = u64> {
    pub running_ns: T,
    /// Ready to run, and without a CPU.
    pub waiting_ns: T,
}

/// What drives a source's cost, as it stood in the process asked about at the slot's slowest call.
#[derive(FromBytes)]
#[repr(C)]
pub struct CostFactors {
    /// The latency of that call. The loader zeroes it at each drain, to have them measured afresh.
    pub slowest_call_ns: AtomicCell<u64>,
    /// Each is 0 if it is not known.
    pub threads: AtomicCell<u64>,
    pub resident_pages: AtomicCell<u64>,
    pub descriptors: AtomicCell<u64>,
    pub mounts: AtomicCell<u64>,
    /// The buffer that the open file keeps, and the caller's own.
    pub file_buffer_bytes: AtomicCell<u64>,
    pub caller_buffer_bytes: AtomicCell<u64>,
}

/// The slot's slowest query since the last drain, as at the end of its latest call.
#[derive(FromBytes)]
#[repr(C)]
pub struct SlowestQuery {
    pub latency_ns: AtomicCell<u64>,
    /// The part of that spent on a run queue. Queries are ranked without it.
    pub cpu_wait_ns: AtomicCell<u64>,
    pub started_ns: AtomicCell<u64>,
    pub ended_ns: AtomicCell<u64>,
    pub target: AtomicCell<u64>,
}

impl SlowestQuery {
    /// A faster one is of no interest by itself.
    pub const FASTEST_NS: u64 = 100_000;
}

/// The CPU time that calls used before the last drain, though they ended after it.
#[derive(FromBytes)]
#[repr(C)]
pub struct CarriedTime {
    pub cpu_ns: AtomicCell<u64>,
    /// How long before that drain the call began.
    pub lead_ns: AtomicCell<u64>,
}

#[derive(FromBytes)]
#[repr(C, align(64))]
pub struct Slot {
    /// The current [`SlotHandle`].
    pub handle: AtomicCell<u64>,
    pub totals: Totals,
    pub operations: PerOperation<CallCounters>,
    /// The calls during which the thread left its CPU. A skipped program can spoil the times of no others.
    pub interrupted: CallCounters,
    /// A flag: the file is a table, in which each read is a query.
    pub is_random_access: AtomicCell<u32>,
    /// A flag: the file's contents must not be looked at.
    pub is_private: AtomicCell<u32>,
    /// A flag of the loader's: it has left counts behind.
    pub has_leftovers: AtomicCell<u32>,
    /// The thread's count when its [`ThreadActivity`] was last brought up to date.
    pub context_switches: AtomicCell<u32>,
    /// The units spent on content hashes. One is refunded each millisecond.
    pub hash_budget_used: AtomicCell<u64>,
    pub activity: ThreadActivity,
    pub cost_factors: CostFactors,
    pub slowest: SlowestQuery,
    pub carried: CarriedTime,
    pub estimates: Estimates,
    /// The CPU time since the last sample of the caller's stack, and how much is enough for the next.
    pub unsampled_ns: AtomicCell<u64>,
    pub sample_gap_ns: AtomicCell<u64>,
    /// Up to 68 s.
    pub latency_ns: Histogram<{ count_for_bits(36) / BUCKETS_PER_GROUP }>,
    /// Up to 256 MiB.
    pub kernel_bytes: Histogram<{ count_for_bits(28) / BUCKETS_PER_GROUP }>,
    pub metadata: UnsafeCell<SlotMetadata>,
}

/// Kernel bytes that a query allocated, if the allocator hooks were on for all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct KernelBytes(pub u64);

impl KernelBytes {
    /// A flag in the top bit survives addition, so the sum with an unknown is unknown.
    pub const UNKNOWN: Self = Self(1 << 63);

    #[inline(always)]
    pub const fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0) | (self.0 | other.0) & Self::UNKNOWN.0)
    }

    #[inline(always)]
    pub const fn known(self) -> Option<u64> {
        if self.0 & Self::UNKNOWN.0 == 0 { Some(self.0) } else { None }
    }
}

impl Slot {
    #[inline(always)]
    pub fn key(&self) -> SlotKey {
        // SAFETY: a label does not change until its slot is free.
        unsafe { (*self.metadata.get()).key }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_unknown_if_any_part_is() {
        let unknown = KernelBytes::UNKNOWN;
        assert_eq!(KernelBytes(8).plus(KernelBytes(32)).known(), Some(40));
        assert_eq!(KernelBytes(8).plus(unknown).known(), None);
        assert_eq!(unknown.plus(unknown).known(), None);
    }
}
