//! The loader's side of the table of open files: passes that no call will end, and reads in flight.

use std::time::Duration;

use anyhow::Result;
use tracer_ebpf::{
    maintenance::MaintenanceTask,
    open_file::{OpenFile, ReadSequence},
    slot::{SlotHandle, SlotIndex},
    target::TargetId,
};

use super::Maps;

/// A read sequence whose file has been left alone for this long is taken to be over.
pub const SEQUENCE_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ReadInFlight {
    pub handle: SlotHandle,
    pub target: TargetId,
    pub age: Duration,
}

impl Maps {
    fn open_files(&self) -> impl Iterator<Item = &OpenFile> {
        self.open_files.iter().flat_map(|set| &set.0)
    }

    pub fn reads_in_flight(&self, now: Duration) -> impl Iterator<Item = ReadInFlight> {
        self.open_files().filter_map(move |entry| {
            let since_ns = Some(entry.busy_since_ns.get()).filter(|&since| since != 0)?;
            let age = now.saturating_sub(Duration::from_nanos(since_ns));
            Some(ReadInFlight {
                handle: SlotHandle(entry.handle.get()),
                target: TargetId(entry.target_id.get()),
                age,
            })
        })
    }

    /// Records the read sequences that are idle, and all those of a slot that `is_leaving`.
    pub fn flush_idle_sequences(
        &mut self,
        now: Duration,
        is_leaving: impl Fn(SlotIndex) -> bool,
    ) -> Result<()> {
        if self.control().counters.evicted_files.get() != 0 {
            let idle_since_ns = now.saturating_sub(SEQUENCE_IDLE_TIMEOUT).as_nanos() as u64;
            self.kernel_side
                .run_maintenance(MaintenanceTask::FlushEvictedFiles, [idle_since_ns, 0])?;
        }
        for entry in self.open_files() {
            let sequence = ReadSequence(entry.sequence.get());
            if sequence == ReadSequence::NONE {
                continue;
            }
            let is_idle = entry.busy_since_ns.get() == 0
                && now.saturating_sub(Duration::from_nanos(entry.used_ns.get()))
                    > SEQUENCE_IDLE_TIMEOUT;
            let bytes = entry.kernel_bytes.get();
            if (is_idle || is_leaving(sequence.slot()))
                && entry.sequence.replace_if(sequence.0, ReadSequence::NONE.0)
            {
                self.kernel_side
                    .run_maintenance(MaintenanceTask::RecordSequence, [sequence.0, bytes])?;
            }
        }
        // A leaving slot is read for the last time in this drain, and its read sequence may be in a new bucket group.
        self.map_bucket_groups()
    }
}
