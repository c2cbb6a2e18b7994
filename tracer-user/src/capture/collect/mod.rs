//! Drains the kernel's slots into the [`Aggregator`], and frees the ones that are no longer used.

mod aggregator;
mod extrapolation;
mod forecast;
mod identity;
mod languages;
mod lookups;
mod naming;
mod run_queue;
mod scripts;
mod skips;
mod slot_table;
mod targets;
#[cfg(test)]
mod tests;
mod users;

use std::{collections::BTreeSet, ops::Range, time::Duration};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use strum::VariantArray;
use tracer_ebpf::{
    control::LossCause,
    event::{Exit, TargetEvent},
    slot::{ProcessKey, SlotHandle, SlotIndex, ThreadKey},
};

use self::{
    aggregator::{Aggregator, Slowdown},
    extrapolation::{Coverage, DrainPeriod},
    identity::MetadataCache,
    skips::SkipTracker,
    slot_table::{ActiveSlot, SlotTable},
    targets::TargetTracker,
};
pub use self::{languages::Languages, users::Users};
use super::{
    probes::maps::{Event, Maps, SEQUENCE_IDLE_TIMEOUT, SlotReader, SlowestQuery},
    stacks::Sample,
};
use crate::recording::{
    Approximation, Calibration, Causes, Contributor, Detail, Loss, SlowQuery, Usage,
};

const SLOT_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const SLOT_IDLE_TIMEOUT_WHEN_SHORT: Duration = Duration::from_secs(3);
const MOUNT_CLEANUP_PERIOD: Duration = Duration::from_secs(30);

/// The minimum time between drains. A slot is reused one drain after its release, and any program that
/// was writing to it must have finished by then.
pub const GRACE: Duration = Duration::from_millis(10);

/// Times are on the monotonic clock.
#[derive(Default)]
pub struct Collector {
    pub aggregator: Aggregator,
    pub calibration: Calibration,
    pub skips: SkipTracker,
    pub coverage: Coverage,
    /// What to add to the monotonic clock to get Unix time.
    pub clock_offset: Duration,
    metadata: MetadataCache,
    sources: naming::Sources,
    slots: SlotTable,
    targets: TargetTracker,
    /// Programs that had ended at the last drain. Their slots are freed in the next.
    ended: HashMap<ProcessKey, Exit>,
    /// The latest `Exit::process_ended_ns`, or 0.
    last_exit_ns: u64,
    /// The approximations that the loader counts itself.
    approximate: Causes<Approximation>,
    recording_started_at: Duration,
    /// The time of the last drain, and of the one that ended the last interval.
    drained_at: Duration,
    interval_ended_at: Duration,
    flushed_at: Duration,
    mounts_cleaned_at: Duration,
}

/// The threads and programs that have ended since the last drain.
#[derive(Default)]
struct Exits {
    threads: HashSet<ThreadKey>,
    processes: HashMap<ProcessKey, Exit>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    Routine,
    /// No calls are counted any more, so every slot is released.
    Final,
}

impl Collector {
    pub fn new(calibration: Calibration, now: Duration) -> Self {
        Self { calibration, recording_started_at: now, drained_at: now, ..Self::default() }
    }

    /// When the slots that have no measured query are expected to be used next.
    pub fn get_requested_windows(&self, now: Duration) -> impl Iterator<Item = Range<Duration>> {
        let windows = self.slots.iter().filter_map(|slot| slot.requested_window.clone());
        windows.filter(move |window| window.end > now)
    }

    pub fn drain(&mut self, maps: &mut Maps, now: Duration, samples: Vec<Sample>) -> Result<()> {
        self.run_drain(Drain::Routine, maps, now, samples)
    }

    /// Ends every read sequence and takes every count. No calls may be counted any more.
    pub fn finish(&mut self, maps: &mut Maps, now: Duration) -> Result<()> {
        self.run_drain(Drain::Final, maps, now, Vec::new())?;
        self.run_drain(Drain::Final, maps, now, Vec::new())
    }

    /// Ends the current interval at the last drain, which was `elapsed` after `started_unix_ns`.
    pub fn end_interval(&mut self, started_unix_ns: u64, elapsed: Duration) {
        self.interval_ended_at = self.drained_at;
        self.aggregator.end_interval(started_unix_ns, elapsed);
    }

    /// Discards the rows so far.
    pub fn rotate_recording(&mut self, now: Duration) {
        self.recording_started_at = now;
        let live: HashSet<_> = self.slots.iter().map(|slot| slot.key.process).collect();
        self.aggregator.rotate_recording(|process| live.contains(&process));
    }

    /// What the programs and the drains have lost, and have counted less exactly.
    pub fn get_losses(&self, maps: &Maps) -> (Causes<Loss>, Causes<Approximation>) {
        let (mut lost, mut approximate) = (Causes::default(), self.approximate.clone());
        for &cause in LossCause::VARIANTS {
            let count = maps.losses(cause);
            match cause {
                LossCause::NoThreadState => lost.add(Loss::NoThreadState, count),
                LossCause::UnpairedEntry => lost.add(Loss::UnpairedEntry, count),
                LossCause::UnresolvedPath => lost.add(Loss::UnresolvedPath, count),
                LossCause::PartialPass => approximate.add(Approximation::PartialPass, count),
                LossCause::UntalliedCall => approximate.add(Approximation::UntalliedCall, count),
                LossCause::LateStall => approximate.add(Approximation::LateStall, count),
                LossCause::DroppedSample => approximate.add(Approximation::DroppedSample, count),
                LossCause::NoBucket => approximate.add(Approximation::MissingFromHistogram, count),
                LossCause::UnseenRing => approximate.add(Approximation::UnseenRing, count),
                LossCause::DroppedEvent => approximate.add(Approximation::DroppedEvent, count),
            }
        }
        approximate.add(Approximation::MissingFromHistogram, self.skips.discarded_query_count);
        approximate.add(Approximation::SpilledCall, self.aggregator.overflow_calls());
        lost.add(Loss::SkippedProgram, self.skips.skipped_run_count);
        (lost, approximate)
    }

    /// `None` if no process has exited, or if an exit event may have been dropped.
    pub fn get_last_exit_time(&self, maps: &Maps) -> Option<Duration> {
        (self.last_exit_ns != 0 && maps.losses(LossCause::DroppedEvent) == 0)
            .then(|| Duration::from_nanos(self.last_exit_ns))
    }

    pub fn has_exits_to_fold(&self) -> bool {
        !self.ended.is_empty()
    }

    /// Must follow a drain.
    pub fn record_reads_in_flight(&mut self, maps: &Maps, now: Duration) {
        let since = self.skips.last_skip_at;
        self.targets.record_reads_in_flight(&mut self.aggregator, (maps, &self.slots), since, now);
    }

    fn run_drain(
        &mut self,
        drain: Drain,
        maps: &mut Maps,
        now: Duration,
        samples: Vec<Sample>,
    ) -> Result<()> {
        // In this order, the table has the slot of each target event and exit.
        let (exits, target_events) = self.read_events(maps, now)?;
        self.add_new_slots(maps, now)?;
        self.record_samples(samples);
        self.record_targets(maps, target_events, now);
        let busy_handles = self.flush_idle_sequences(maps, drain, now)?;
        let timeout =
            if maps.are_slots_short() { SLOT_IDLE_TIMEOUT_WHEN_SHORT } else { SLOT_IDLE_TIMEOUT };

        let overflow = maps.slot(SlotIndex::OVERFLOW.0 as usize);
        if overflow.has_news() {
            self.aggregator.overflow(self.skips.take_usage(overflow, true));
        }
        let (period, mut freed) = (self.coverage.take_period(now), Vec::new());
        let mut slots = std::mem::take(&mut self.slots);
        for (index, cell) in slots.0.iter_mut().enumerate() {
            let Some(active) = cell else { continue };
            let process_exit = exits.processes.get(&active.key.process);
            let has_exited = process_exit.is_some() || exits.threads.contains(&active.key.thread);
            let lifetime = match process_exit {
                _ if active.is_released => Duration::ZERO,
                Some(exit) => {
                    Duration::from_nanos(exit.process_ended_ns).saturating_sub(self.drained_at)
                }
                // A thread's exit has no timestamp.
                None if has_exited => now.saturating_sub(self.drained_at) / 2,
                None => Duration::MAX,
            };
            self.drain_slot(maps.slot(index), active, (&period, lifetime), now);
            let is_idle = now.saturating_sub(active.active_at) > timeout
                && busy_handles.as_ref().is_some_and(|handles| !handles.contains(&active.handle));
            if active.is_released {
                freed.push(index as u32);
                *cell = None;
            } else if has_exited || is_idle || drain == Drain::Final {
                active.is_released = true;
                maps.slot(index).begin_release();
            }
        }
        self.slots = slots;
        maps.free_slots(&freed)?;
        maps.update_wakeup_threshold();
        maps.set_drain_time(now);
        self.drained_at = now;
        for exit in std::mem::replace(&mut self.ended, exits.processes).values() {
            self.aggregator.end_process(exit);
        }
        Ok(())
    }

    fn drain_slot(
        &mut self,
        slot: SlotReader,
        active: &mut ActiveSlot,
        (period, lifetime): (&DrainPeriod, Duration),
        now: Duration,
    ) {
        let seen =
            slot.has_news().then(|| self.skips.take_usage(slot, active.key.source.is_file()));
        let unseen = active.model.estimate(seen.as_ref(), period, lifetime);
        if let Some(usage) = seen {
            active.active_at = now;
            active.update_request(slot, &usage, now);
            let (last, probe_ns) = (slot.thread_time(), self.calibration.probe_ns(&usage) as u64);
            let first = std::mem::replace(&mut active.thread_time, last);
            if let Some(tid) = active.get_tid() {
                let slowdown = Slowdown { first, last, probe_ns, query_ns: usage.cpu_ns() };
                self.aggregator.note_slowdown(active.key.process, tid, slowdown);
            }
            let slowest =
                slot.take_slowest().and_then(|query| self.describe_slowest(query, active));
            if let Some(detail) = self.record_usage(active, usage, slot.take_carried_time()) {
                slowest.into_iter().for_each(|query| detail.slowest.note(query));
                detail.gauges.raise(slot.take_cost_factors());
            }
        }
        if let Some((usage, length)) = unseen.filter(|(usage, _)| usage.estimated_calls != 0) {
            let lead = length.saturating_sub(now.saturating_sub(self.drained_at));
            let carried_ns = (usage.cpu_ns() as f64 * lead.div_duration_f64(length)) as u64;
            self.record_usage(active, usage, (carried_ns, lead.as_nanos() as u64));
        }
    }

    /// `carried_ns` of the CPU time belongs to the `lead_ns` before the last drain.
    fn record_usage(
        &mut self,
        active: &ActiveSlot,
        usage: Usage,
        (carried_ns, lead_ns): (u64, u64),
    ) -> Option<&mut Detail> {
        self.approximate.add(Approximation::UntimedCall, usage.untimed_calls);
        self.approximate.add(Approximation::EstimatedCall, usage.estimated_calls);
        let (queries, cpu_ns) = (usage.queries, usage.cpu_ns());
        let lag_ns = self.drained_at.saturating_sub(self.interval_ended_at).as_nanos() as u64;
        let earlier_parts = self.aggregator.split_over_intervals(carried_ns, lead_ns, lag_ns);
        let entry = self.aggregator.record(active.key.process, &active.source, usage)?;
        entry.move_cpu_time_back(&earlier_parts);
        if let Some((name, id)) = active.thread.clone() {
            entry.detail.threads.add(Contributor { name, id, queries, cpu_ns, stall: None });
        }
        Some(&mut entry.detail)
    }

    fn describe_slowest(&self, query: SlowestQuery, active: &ActiveSlot) -> Option<SlowQuery> {
        let target = self.targets.find_slowest(active.handle, query.target);
        (!self.skips.has_skipped_calls()).then(|| SlowQuery {
            latency_ns: query.latency_ns,
            cpu_wait_ns: Some(query.cpu_wait_ns),
            ended_unix_ns: (query.span.end + self.clock_offset).as_nanos() as u64,
            started: Some(query.span.start),
            thread: active.thread.as_ref().map(|(name, _)| name.clone()),
            tid: active.get_tid(),
            target: target.map(|it| it.name.clone()),
            target_pid: target.and_then(|it| it.id),
            stall_ns: target.and_then(|it| Some(it.stall?.longest_ns)),
        })
    }

    fn read_events(&mut self, maps: &mut Maps, now: Duration) -> Result<(Exits, Vec<TargetEvent>)> {
        let (mut exits, mut target_events) = (Exits::default(), Vec::new());
        maps.take_events(|event| match event {
            Event::Exit(exit) => {
                self.last_exit_ns = self.last_exit_ns.max(exit.process_ended_ns);
                exits.threads.extend((exit.thread != ThreadKey::ANY).then_some(exit.thread));
                exits
                    .processes
                    .extend((exit.process_ended_ns != 0).then_some((exit.process, *exit)));
            }
            Event::Process(info) => {
                let metadata = self.metadata.describe_process(info, self.recording_started_at);
                self.aggregator.set_metadata(info.process, metadata);
            }
            Event::CommandLine(line) => self.metadata.learn_script(line),
            Event::Cgroup(cgroup) => self.metadata.learn_cgroup(cgroup, now),
            Event::TargetCounters(event) => target_events.push(*event),
        })?;
        Ok((exits, target_events))
    }

    fn add_new_slots(&mut self, maps: &mut Maps, now: Duration) -> Result<()> {
        self.slots.0.resize_with(maps.map_used_slots()?, || None);
        for (index, cell) in self.slots.0.iter_mut().enumerate().filter(|(_, cell)| cell.is_none())
        {
            if let Some((handle, metadata)) = maps.slot(index).get_allocation() {
                self.aggregator.add_process(metadata.key.process, &metadata.owner, handle);
                *cell = Some(ActiveSlot::new(handle, &metadata, self.sources.get(&metadata), now));
            }
        }
        Ok(())
    }

    fn record_samples(&mut self, samples: Vec<Sample>) {
        if samples.is_empty() {
            return;
        }
        let sources: HashMap<_, _> =
            self.slots.iter().map(|slot| (slot.key.source, &slot.source)).collect();
        for sample in samples {
            let source = sources.get(&sample.slot.source);
            let is_recorded =
                source.is_some_and(|source| self.aggregator.add_sample(source, sample));
            self.approximate.add(Approximation::DroppedSample, (!is_recorded).into());
        }
    }

    fn record_targets(&mut self, maps: &Maps, events: Vec<TargetEvent>, now: Duration) {
        let context = (maps, &self.metadata, &self.skips);
        for (handle, target, contributor) in self.targets.convert_events(events, context, now) {
            if let Some(slot) = self.slots.find(handle)
                && let Some(entry) = self.aggregator.entry(slot.key.process, &slot.source)
            {
                entry.detail.targets.add(contributor);
                entry.note_target(target, now);
            }
        }
    }

    /// Records the read sequences that no call will end. Every few seconds it also expires old state, and
    /// returns the handles that have a read in flight. Scanning the open files is a large part of a drain.
    fn flush_idle_sequences(
        &mut self,
        maps: &mut Maps,
        drain: Drain,
        now: Duration,
    ) -> Result<Option<BTreeSet<SlotHandle>>> {
        let is_due = now.saturating_sub(self.flushed_at) > SEQUENCE_IDLE_TIMEOUT / 2;
        if is_due || drain == Drain::Final || self.slots.iter().any(|slot| slot.is_released) {
            let is_released = |index| self.slots.get(index).is_some_and(|slot| slot.is_released);
            maps.flush_idle_sequences(now, |index| drain == Drain::Final || is_released(index))?;
        }
        if now.saturating_sub(self.mounts_cleaned_at) > MOUNT_CLEANUP_PERIOD {
            self.mounts_cleaned_at = now;
            maps.forget_old_mounts()?;
        }
        Ok(is_due.then(|| {
            self.flushed_at = now;
            self.metadata.forget_old(now);
            self.aggregator.forget_old_targets(now);
            maps.reads_in_flight(now).map(|read| read.handle).collect()
        }))
    }
}
