//! The loader's record of the slots that are in use.

use std::{ops::Range, time::Duration};

use tracer_ebpf::slot::{SlotHandle, SlotIndex, SlotKey, SlotMetadata, ThreadKey, ThreadTime};

use super::{aggregator::SourceKey, extrapolation::SlotModel, forecast};
use crate::{
    capture::probes::maps::SlotReader,
    recording::{Name, Usage},
};

/// How many sampling windows are requested for a slot that has no measured query.
const MAX_WINDOW_REQUESTS: u8 = 8;

pub struct ActiveSlot {
    pub handle: SlotHandle,
    pub key: SlotKey,
    pub source: SourceKey,
    /// The thread's name and id, unless the slot is shared.
    pub thread: Option<(Name, Option<u32>)>,
    pub active_at: Duration,
    /// Whether it is to be freed at the next drain.
    pub is_released: bool,
    /// As at the last drain.
    pub thread_time: ThreadTime,
    pub model: SlotModel,
    remaining_requests: u8,
    /// When the sampled hooks should be attached for it.
    pub requested_window: Option<Range<Duration>>,
}

impl ActiveSlot {
    pub fn new(
        handle: SlotHandle,
        metadata: &SlotMetadata,
        source: SourceKey,
        now: Duration,
    ) -> Self {
        let SlotMetadata { key, owner, .. } = *metadata;
        let tid = u32::try_from(owner.tid).ok().filter(|&tid| tid != 0);
        Self {
            handle,
            key,
            source,
            thread: (key.thread != ThreadKey::ANY)
                .then(|| (Name::from_c_bytes(&owner.thread_comm), tid)),
            active_at: now,
            is_released: false,
            thread_time: owner.thread_time,
            model: SlotModel::new(Duration::from_nanos(owner.started_ns)),
            remaining_requests: MAX_WINDOW_REQUESTS,
            requested_window: None,
        }
    }

    pub fn get_tid(&self) -> Option<u32> {
        self.thread.as_ref()?.1
    }

    /// Requests a window around the next query, until one has been measured whole.
    pub fn update_request(&mut self, slot: SlotReader, usage: &Usage, now: Duration) {
        self.remaining_requests = if usage.kernel_bytes.is_empty() {
            self.remaining_requests.saturating_sub(1)
        } else {
            0
        };
        self.requested_window = (self.remaining_requests != 0)
            .then(|| {
                let latency = Duration::from_nanos(usage.latency_ns.median().unwrap_or(0));
                forecast::predict_next_query(slot.get_burst_times(), now, latency)
            })
            .flatten();
    }
}

/// Indexed like the kernel's array.
#[derive(Default)]
pub struct SlotTable(pub Vec<Option<ActiveSlot>>);

impl SlotTable {
    pub fn iter(&self) -> impl Iterator<Item = &ActiveSlot> {
        self.0.iter().flatten()
    }

    pub fn get(&self, index: SlotIndex) -> Option<&ActiveSlot> {
        self.0.get(index.0 as usize)?.as_ref()
    }

    /// `None` if `handle` is stale.
    pub fn find(&self, handle: SlotHandle) -> Option<&ActiveSlot> {
        self.get(handle.index()).filter(|slot| slot.handle == handle)
    }
}
