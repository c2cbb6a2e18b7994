//! Takes the counts out of the slots while the kernel side keeps adding to them.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use strum::VariantArray;
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    burst::BurstState,
    maintenance::MaintenanceTask,
    slot::{Operation, Slot, SlotHandle, SlotIndex, SlotMetadata, ThreadTime},
    target::TargetId,
};

use super::{Maps, Pool};
use crate::recording::{Gauges, Usage};

impl Maps {
    /// Maps every slot and bucket group that has been handed out, and gives the number of slots.
    pub fn map_used_slots(&mut self) -> Result<usize> {
        let touched = self.control().counters.slots_touched.get() as usize
            + SlotIndex::RESERVED_COUNT as usize;
        self.slots.extend_to(touched)?;
        self.reclaim_bucket_groups()?;
        Ok(touched.min(self.slots.len()))
    }

    pub fn slot(&self, index: usize) -> SlotReader<'_> {
        SlotReader(&self.slots[index], &self.pool)
    }

    pub fn are_slots_short(&self) -> bool {
        self.control().counters.slots_in_use.get() as usize > (self.slots.capacity() - 1) / 2
    }

    /// Asks for a drain when a quarter of the free slots are gone. With a fixed threshold, every exit on a large host would cause one.
    pub fn update_wakeup_threshold(&self) {
        let counters = &self.control().counters;
        let active = counters.slots_in_use.get();
        counters.wake_above.set(active + (self.slots.capacity() as u64).saturating_sub(active) / 4);
    }

    /// Frees slots that have been drained since their release began.
    pub fn free_slots(&self, indices: &[u32]) -> Result<()> {
        for &index in indices {
            let reader @ SlotReader(slot, _) = self.slot(index as usize);
            reader.take_cost_factors();
            reader.take_slowest();
            slot.estimates.reset();
            let empty = BurstState::EMPTY;
            slot.activity.bursts.copy_from(&empty);
            [&slot.hash_budget_used, &slot.unsampled_ns, &slot.sample_gap_ns]
                .iter()
                .for_each(|it| it.set(0));
            slot.handle.set(SlotHandle::NONE.0);
        }
        self.control().counters.slots_in_use.add((indices.len() as u64).wrapping_neg());
        self.run_in_batches(MaintenanceTask::FreeSlots, indices)
    }
}

/// When a slot's thread asks, on the monotonic clock.
#[derive(Clone, Copy)]
pub struct BurstTimes {
    pub last_call: Duration,
    pub burst: Duration,
    /// From the start of the previous burst to that of the latest.
    pub period: Option<Duration>,
}

pub struct SlowestQuery {
    pub latency_ns: u64,
    pub cpu_wait_ns: u64,
    /// On the monotonic clock.
    pub span: Range<Duration>,
    pub target: TargetId,
}

#[derive(Clone, Copy)]
pub struct SlotReader<'a>(&'a Slot, &'a Pool);

impl SlotReader<'_> {
    /// `None` if the slot is free or reserved.
    pub fn get_allocation(self) -> Option<(SlotHandle, SlotMetadata)> {
        let handle = SlotHandle(self.0.handle.get());
        // SAFETY: the kernel side writes the metadata before its handle, and not again while that lasts.
        (![SlotHandle::NONE, SlotHandle::CALIBRATION].contains(&handle))
            .then(|| (handle, unsafe { self.0.metadata.get().read_volatile() }))
    }

    /// No new call is recorded to the slot after this.
    pub fn begin_release(self) {
        self.0.handle.set_bits(SlotHandle::ENDING);
    }

    /// The kernel side changes one of these last, so a slot that fails this has nothing new.
    pub fn has_news(self) -> bool {
        self.0.operations.iter().any(|counters| counters.calls.get() != 0)
            || self.0.latency_ns.sum.get() != 0
            || self.0.has_leftovers.get() != 0
            || self.0.estimates.pending_calls.get() != 0
    }

    /// Each counter is swapped with zero, so nothing is lost or counted twice.
    pub fn take(self) -> Usage {
        let (slot, mut usage) = (self.0, Usage::default());
        for &operation in Operation::VARIANTS {
            let counters = &slot.operations[operation as usize];
            usage.calls[operation] = counters.calls.take();
            usage.time_ns[operation] = counters.time_ns.take();
        }
        let whole = Operation::VARIANTS.iter().filter(|operation| operation.is_whole_query());
        let (whole_queries, whole_ns) = whole
            .fold((0, 0), |(queries, ns), &it| (queries + usage.calls[it], ns + usage.time_ns[it]));
        slot.has_leftovers.take();
        usage.latency_ns = self.1.take(slot, &slot.latency_ns, whole_ns);
        usage.kernel_bytes = self.1.take(slot, &slot.kernel_bytes, 0);
        macro_rules! take_totals {
            ($($(#[$doc:meta])* $total:ident,)+) => {
                $(usage.$total = slot.totals.$total.take();)+
            };
        }
        tracer_ebpf::with_totals!(take_totals);
        let untimed_count = slot.estimates.pending_calls.take().into();
        if untimed_count != 0 {
            let latency_ns = u64::from(slot.estimates.last_call_ns.get()).max(1);
            usage.latency_ns.record(latency_ns, untimed_count);
            usage.time_ns.call += latency_ns * untimed_count;
            usage.calls.call += untimed_count;
            usage.untimed_calls += untimed_count;
        }
        usage.queries += whole_queries + untimed_count;
        usage
    }

    /// Takes the count and the time of the calls during which the thread left its CPU.
    pub fn take_interrupted(self) -> (u64, u64) {
        (self.0.interrupted.calls.take(), self.0.interrupted.time_ns.take())
    }

    pub fn thread_time(self) -> ThreadTime {
        let time = &self.0.activity.thread_time;
        ThreadTime { running_ns: time.running_ns.get(), waiting_ns: time.waiting_ns.get() }
    }

    pub fn get_burst_times(self) -> BurstTimes {
        let BurstState { last_call_ns, started_ns, period_ns } = &self.0.activity.bursts;
        let [last_call, burst, period] =
            [last_call_ns, started_ns, period_ns].map(|ns| Duration::from_nanos(ns.get()));
        BurstTimes { last_call, burst, period: Some(period).filter(|period| !period.is_zero()) }
    }

    pub fn slowest_target(self) -> Option<TargetId> {
        (self.0.slowest.latency_ns.get() != 0).then(|| TargetId(self.0.slowest.target.get()))
    }

    pub fn take_slowest(self) -> Option<SlowestQuery> {
        let (slowest, time) =
            (&self.0.slowest, |ns: &AtomicCell<u64>| Duration::from_nanos(ns.get()));
        let (span, target) =
            (time(&slowest.started_ns)..time(&slowest.ended_ns), TargetId(slowest.target.get()));
        let (cpu_wait_ns, latency_ns) = (slowest.cpu_wait_ns.take(), slowest.latency_ns.take());
        // A slower one may have come in between.
        (latency_ns != 0 && time(&slowest.started_ns) == span.start).then_some(SlowestQuery {
            latency_ns,
            cpu_wait_ns,
            span,
            target,
        })
    }

    /// Takes the CPU time that belongs before the last drain, and how long before that it began.
    pub fn take_carried_time(self) -> (u64, u64) {
        (self.0.carried.cpu_ns.take(), self.0.carried.lead_ns.get())
    }

    /// Also asks the kernel side to measure them afresh.
    pub fn take_cost_factors(self) -> Gauges {
        let (gauges, known) = (&self.0.cost_factors, |gauge: &AtomicCell<u64>| {
            Some(gauge.take()).filter(|&value| value != 0)
        });
        gauges.slowest_call_ns.take();
        Gauges {
            threads: known(&gauges.threads),
            resident_bytes: known(&gauges.resident_pages)
                .map(|pages| pages.saturating_mul(crate::os::host::page_bytes().into())),
            descriptors: known(&gauges.descriptors),
            mounts: known(&gauges.mounts),
            file_buffer_bytes: known(&gauges.file_buffer_bytes),
            caller_buffer_bytes: known(&gauges.caller_buffer_bytes),
            targets: None,
        }
    }
}
