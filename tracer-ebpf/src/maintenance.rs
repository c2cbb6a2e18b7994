//! The loader's changes to hash maps and queues, which a program makes for it.
//!
//! While a task is inside one of the map syscalls, the kernel skips every kprobe and perf program on
//! that CPU, even after the task has been preempted. A program's own map operations have no such effect.

/// The first argument of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum MaintenanceTask {
    /// Takes the number of slot indices in `Control::batch`, and frees those slots, which must be empty.
    FreeSlots,
    /// Sends some target counters as events and removes them. Gives 1 if more may be left.
    SendTargetCounters,
    /// Takes a time, and records the evicted read sequences that have been idle since then or whose slot is ending.
    FlushEvictedFiles,
    ForgetOldMounts,
    /// The same for empty bucket groups that are in no histogram.
    FreeBucketGroups,
    /// Takes a read sequence and its bytes, and adds them to the histograms.
    RecordSequence,
}
