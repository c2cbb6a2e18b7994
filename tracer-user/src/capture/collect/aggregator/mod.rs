//! The rows of a recording as they grow: one account for each program, with short-lived ones folded
//! together, and everything bounded.

mod estimate;
mod process_groups;
mod process_stats;
mod process_time;
mod slowdown;

use std::time::Duration;

use foldhash::HashMap;
use tracer_ebpf::{
    event::Exit,
    slot::{Owner, ProcessKey, SlotHandle},
};

use self::{process_groups::ProcessGroups, process_stats::ProcessStats};
pub use self::{
    process_stats::{Entry, SourceKey},
    slowdown::Slowdown,
};
use super::identity::ProcessMetadata;
use crate::{
    capture::stacks::{Sample, Symbols},
    recording::{
        About, MOST_STACKS, Name, OTHER, Row, Timeline, TypicalBytes, Usage, Who, intervals,
    },
};

const SHORT_LIFE: Duration = Duration::from_secs(10);
/// Past this many rows, a program's new sources go to "other". Its number of rows is also at most the
/// number that are left, so that there is room for the next program.
const MAX_ROWS: usize = 100_000;
/// Past either of these, old intervals merge.
const MAX_INTERVALS: usize = 1024;
const MAX_SLICES: usize = 16_000;

#[derive(Default)]
pub struct Aggregator {
    processes: HashMap<ProcessKey, ProcessStats>,
    groups: ProcessGroups,
    /// Programs that have been heard of before their first slot was seen.
    pending_metadata: HashMap<ProcessKey, ProcessMetadata>,
    stacks: usize,
    other: Entry,
    rows: usize,
    /// Calls that went to a source "other".
    overflow_calls: u64,
    interval_ends_ns: Vec<u64>,
}

impl Aggregator {
    pub fn add_process(&mut self, process: ProcessKey, owner: &Owner, handle: SlotHandle) {
        if let Some(stats) = self.processes.get_mut(&process).filter(|it| it.named_by < handle) {
            stats.rename(Name::from_c_bytes(&owner.comm));
            stats.named_by = handle;
        }
        if self.processes.len() >= MAX_ROWS {
            return;
        }
        self.processes.entry(process).or_insert_with(|| {
            ProcessStats::new(
                process,
                owner,
                handle,
                self.pending_metadata.remove(&process).unwrap_or_default(),
            )
        });
    }

    pub fn set_metadata(&mut self, process: ProcessKey, process_metadata: ProcessMetadata) {
        match self.processes.get_mut(&process) {
            Some(stats) => stats.set_metadata(process_metadata),
            None if self.pending_metadata.len() < MAX_ROWS => {
                _ = self.pending_metadata.insert(process, process_metadata)
            }
            None => {}
        }
    }

    /// `source` if the process has a row for it or may have one, and else "other".
    fn source_with_room(&self, process: ProcessKey, source: &SourceKey) -> Option<SourceKey> {
        let entries = &self.processes.get(&process)?.entries;
        let has_room = self.rows + entries.len() < MAX_ROWS || entries.contains_key(source);
        Some(if has_room { source.clone() } else { (OTHER.into(), About::Host) })
    }

    /// The entry of a row, which is made if it is new.
    pub fn entry(&mut self, process: ProcessKey, source: &SourceKey) -> Option<&mut Entry> {
        self.entry_with_room(process, self.source_with_room(process, source)?)
    }

    /// `source` must come from [`Self::source_with_room`].
    fn entry_with_room(&mut self, process: ProcessKey, source: SourceKey) -> Option<&mut Entry> {
        Some(self.processes.get_mut(&process)?.entries.entry(source).or_insert_with(|| {
            self.rows += 1;
            Entry::default()
        }))
    }

    /// Returns the row's entry, unless the process has no account.
    pub fn record(
        &mut self,
        process: ProcessKey,
        source: &SourceKey,
        usage: Usage,
    ) -> Option<&mut Entry> {
        let Some(source) = self.source_with_room(process, source) else {
            self.overflow(usage);
            return None;
        };
        self.overflow_calls += if source.0.raw() == OTHER { usage.calls.total() } else { 0 };
        let interval = self.interval_ends_ns.len() as u32;
        let entry = self.entry_with_room(process, source)?;
        entry.add(interval, usage);
        Some(entry)
    }

    /// Distributes `cpu_ns` evenly over the `length_ns` that end `lag_ns` after the last interval's end.
    /// Returns the index and the part of each interval that has ended.
    pub fn split_over_intervals(
        &self,
        cpu_ns: u64,
        length_ns: u64,
        lag_ns: u64,
    ) -> Vec<(u32, u64)> {
        let ends = &self.interval_ends_ns;
        let Some(&last_end_ns) = ends.last().filter(|_| cpu_ns != 0) else { return Vec::new() };
        let started_ns = (last_end_ns + lag_ns).saturating_sub(length_ns);
        let get_part = |index: usize| {
            let start_ns =
                index.checked_sub(1).map_or(0, |previous| ends[previous]).max(started_ns);
            let share = (ends[index] - start_ns) as f64 / length_ns as f64;
            (index as u32, (cpu_ns as f64 * share) as u64)
        };
        (ends.partition_point(|&end_ns| end_ns <= started_ns)..ends.len()).map(get_part).collect()
    }

    /// Says whether the sample found a place.
    pub fn add_sample(&mut self, source: &SourceKey, sample: Sample) -> bool {
        let has_room = self.stacks < MOST_STACKS;
        let Some((stack, entry)) = sample.stack.zip(self.entry(sample.slot.process, source)) else {
            return false;
        };
        let is_new = !entry.samples.contains_key(&stack);
        if has_room || !is_new {
            *entry.samples.entry(stack).or_default() += sample.weight;
            self.stacks += usize::from(is_new);
        }
        has_room || !is_new
    }

    pub fn note_slowdown(&mut self, process: ProcessKey, tid: u32, slowdown: Slowdown) {
        if let Some(stats) = self.processes.get_mut(&process) {
            stats.note_slowdown(tid, slowdown);
        }
    }

    pub fn forget_reads_in_flight(&mut self) {
        self.entries_mut().for_each(|entry| entry.detail.in_flight.clear());
    }

    pub fn forget_old_targets(&mut self, now: Duration) {
        self.entries_mut().for_each(|entry| entry.forget_old_targets(now));
    }

    /// Brings the CPU time of each process that has asked up to date.
    pub fn read_process_clocks(&mut self) {
        let has_asked = |it: &ProcessStats| it.has_asked_before || !it.entries.is_empty();
        for stats in self.processes.values_mut().filter(|it| !it.has_ended && has_asked(it)) {
            stats.who.pid.into_iter().for_each(|pid| stats.time.read_clock(pid));
        }
    }

    /// Records what belongs to no account.
    pub fn overflow(&mut self, usage: Usage) {
        self.overflow_calls += usage.calls.total();
        self.other.add(self.interval_ends_ns.len() as u32, usage);
    }

    pub fn overflow_calls(&self) -> u64 {
        self.overflow_calls
    }

    /// Folds the account of a program that has ended, if there are many like it.
    pub fn end_process(&mut self, exit: &Exit) {
        let Exit { process, process_ended_ns: ended_ns, process_cpu_ns, comm, .. } = *exit;
        self.pending_metadata.remove(&process);
        let Some(stats) = self.processes.get_mut(&process) else { return };
        stats.has_ended = true;
        stats.time.note(process_cpu_ns);
        if comm[0] != 0 {
            stats.rename(Name::from_c_bytes(&comm));
        }
        if stats.entries.is_empty() {
            self.processes.remove(&process);
        } else if Duration::from_nanos(ended_ns.saturating_sub(stats.started_ns)) <= SHORT_LIFE {
            self.rows -= self.groups.admit(process, &mut self.processes);
        }
    }

    fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        let processes = self.processes.values_mut().chain(self.groups.folded.values_mut());
        processes.flat_map(|stats| stats.entries.values_mut()).chain([&mut self.other])
    }

    /// Merges the intervals that end at or after `elapsed` into the current one.
    pub fn reopen_intervals_after(&mut self, elapsed: Duration) {
        let index = self.interval_ends_ns.partition_point(|&end| end < elapsed.as_nanos() as u64);
        if index < self.interval_ends_ns.len() {
            self.interval_ends_ns.truncate(index);
            self.entries_mut().for_each(|it| it.timeline.renumber(|old| old.min(index as u32)));
        }
    }

    /// Ends the current interval, `elapsed` after the start.
    pub fn end_interval(&mut self, started_unix_ns: u64, elapsed: Duration) {
        self.interval_ends_ns.push(elapsed.as_nanos() as u64);
        let (slices, stacks) = self.entries_mut().fold((0, 0), |(slices, stacks), entry| {
            (slices + entry.timeline.slices().len(), stacks + entry.samples.len())
        });
        // Processes that fold have most of their stacks in common.
        self.stacks = stacks;
        // Each row needs one slice whatever is merged.
        if self.interval_ends_ns.len() > MAX_INTERVALS || slices > MAX_SLICES + 2 * self.rows {
            let mut ends = std::mem::take(&mut self.interval_ends_ns);
            let processes = self.processes.values_mut().chain(self.groups.folded.values_mut());
            let processes =
                processes.map(|it| it.entries.values_mut().map(|it| &mut it.timeline).collect());
            let other = vec![&mut self.other.timeline];
            intervals::join_old(started_unix_ns, &mut ends, processes.chain([other]));
            self.interval_ends_ns = ends;
        }
    }

    /// Forgets every row and interval, and every program that has ended or that `has_slots` no more.
    pub fn rotate_recording(&mut self, has_slots: impl Fn(ProcessKey) -> bool) {
        // The kernel side introduces a program only once, so one that lives on keeps its origin.
        for (process, stats) in
            self.processes.extract_if(|&process, stats| stats.has_ended || !has_slots(process))
        {
            if !stats.has_ended && self.pending_metadata.len() < MAX_ROWS {
                self.pending_metadata.insert(
                    process,
                    ProcessMetadata {
                        origin: stats.who.origin,
                        script: stats.script,
                        earlier_cpu_ns: None,
                    },
                );
            }
        }
        self.processes.values_mut().for_each(ProcessStats::clear);
        (self.groups, self.other, self.interval_ends_ns) = Default::default();
        (self.rows, self.stacks) = (0, 0);
    }

    pub fn interval_ends_ns(&self) -> &[u64] {
        &self.interval_ends_ns
    }

    /// `copy` gives each row its time line.
    pub fn rows(
        &self,
        symbols: &mut Symbols,
        copy: fn(&Timeline) -> Timeline,
        typical: Option<TypicalBytes>,
    ) -> Vec<Row> {
        symbols.refresh();
        let duration_ns = self.interval_ends_ns.last().copied().unwrap_or_default();
        let page_bytes = crate::os::host::page_bytes().into();
        let mut rows = Vec::with_capacity(self.rows + 1);
        for stats in self.processes.values().chain(self.groups.folded.values()) {
            let pause_ns = stats.time.spent_ns.filter(|_| stats.entries.is_empty());
            rows.extend(pause_ns.map(|ns| Row::pause(stats.who.clone(), ns)));
            let query_ns: u64 = stats.entries.values().map(|entry| entry.usage.cpu_ns()).sum();
            for (source, entry) in &stats.entries {
                let mut row = entry.row(&stats.who, source, symbols, copy);
                row.usage.displaced_ns = stats.displaced_ns(entry, duration_ns);
                row.usage.callers = Some(stats.callers(entry, duration_ns));
                let share = entry.usage.cpu_ns() as f64 / query_ns.max(1) as f64;
                row.usage.process_cpu_ns = stats.time.spent_ns.map(|ns| (ns as f64 * share) as u64);
                let is_unmeasured = row.usage.queries != 0 && row.usage.kernel_bytes.is_empty();
                row.usage.estimated_kernel_bytes =
                    typical.filter(|_| is_unmeasured).and_then(|typical| {
                        estimate::kernel_bytes(
                            &row.source,
                            &row.usage,
                            row.detail.gauges,
                            typical,
                            page_bytes,
                        )
                    });
                rows.push(row);
            }
        }
        if self.other.usage != Usage::default() {
            rows.push(self.other.row(&Who::unknown(), &(OTHER.into(), About::Host), symbols, copy));
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    fn one_query() -> Usage {
        Usage { queries: 1, latency_ns: [1000].into_iter().collect(), ..Usage::default() }
    }

    fn start(aggregator: &mut Aggregator, pid: u32, parent: u32) -> ProcessKey {
        let mut owner = Owner::new_zeroed();
        (owner.pid, owner.parent_pid, owner.parent) = (pid, parent, ProcessKey(parent.into()));
        let process = ProcessKey(pid.into());
        aggregator.add_process(process, &owner, SlotHandle::OVERFLOW);
        aggregator.record(process, &("/proc/stat".into(), About::Host), one_query());
        process
    }

    fn end(aggregator: &mut Aggregator, process: ProcessKey) {
        aggregator.end_process(&Exit { process, process_ended_ns: 1, ..Exit::new_zeroed() });
    }

    fn summary(aggregator: &Aggregator) -> Vec<(Option<u32>, Option<u32>, u64)> {
        let mut rows: Vec<_> = aggregator
            .rows(&mut Symbols::default(), Timeline::clone, None)
            .iter()
            .map(|row| (row.who.pid, row.who.parent_pid, row.usage.queries))
            .collect();
        rows.sort_unstable();
        rows
    }

    #[test]
    fn many_children_of_one_parent_fold_and_a_few_do_not() {
        let mut aggregator = Aggregator::default();
        for (pid, parent) in [(7, 2), (8, 2)].into_iter().chain((100..1100).map(|pid| (pid, 1))) {
            let process = start(&mut aggregator, pid, parent);
            end(&mut aggregator, process);
        }
        assert_eq!(
            summary(&aggregator),
            [(None, Some(1), 1000), (Some(7), Some(2), 1), (Some(8), Some(2), 1)]
        );
    }

    #[test]
    fn children_of_many_parents_of_one_name_fold() {
        let mut aggregator = Aggregator::default();
        for pid in 1..=1000 {
            let process = start(&mut aggregator, pid, pid + 5000);
            end(&mut aggregator, process);
        }
        assert_eq!(summary(&aggregator), [(None, None, 1000)]);
    }

    #[test]
    fn a_day_of_intervals_is_bounded_and_keeps_every_query() {
        const DAY: u64 = 86_400;
        let mut aggregator = Aggregator::default();
        for second in 1..=DAY {
            start(&mut aggregator, 7, 1);
            aggregator.end_interval(0, Duration::from_secs(second));
        }
        let (ends, rows) = (
            aggregator.interval_ends_ns(),
            aggregator.rows(&mut Symbols::default(), Timeline::clone, None),
        );
        assert!(ends.len() <= MAX_INTERVALS);
        let mut begun = 0;
        for (slice, end) in rows[0].timeline.slices().iter().zip(ends) {
            assert_eq!(slice.queries, (end - begun) / 1_000_000_000);
            assert!(slice.queries < DAY / 100, "one interval has swallowed {} s", slice.queries);
            begun = *end;
        }
        assert_eq!(begun, DAY * 1_000_000_000);
    }

    #[test]
    fn a_program_with_too_many_sources_keeps_its_overflow_and_leaves_room() {
        let mut aggregator = Aggregator::default();
        let hog = start(&mut aggregator, 7, 1);
        (0..MAX_ROWS).for_each(|at| {
            _ = aggregator.record(hog, &(at.to_string().into(), About::Host), one_query())
        });
        start(&mut aggregator, 8, 1);
        let rows = aggregator.rows(&mut Symbols::default(), Timeline::clone, None);
        let of = |pid, source| {
            rows.iter()
                .find(|row| row.who.pid == Some(pid) && row.source.raw() == source)
                .map(|row| row.usage.queries)
        };
        assert_eq!((of(7, OTHER), of(8, "/proc/stat")), (Some(MAX_ROWS as u64 / 2 + 1), Some(1)));
    }

    #[test]
    fn a_long_call_is_split_over_the_intervals_that_it_spans() {
        let mut aggregator = Aggregator::default();
        (1..=3).for_each(|index| aggregator.end_interval(0, Duration::from_nanos(1000 * index)));
        assert_eq!(aggregator.split_over_intervals(750, 1500, 0), [(1, 250), (2, 500)]);
        assert_eq!(aggregator.split_over_intervals(1000, 1000, 600), [(2, 400)]);
        assert_eq!(aggregator.split_over_intervals(1000, 1000, 1000), []);
    }

    #[test]
    fn rows_past_the_limit_go_to_other() {
        let mut aggregator = Aggregator::default();
        (1..=MAX_ROWS as u32 + 5).for_each(|pid| _ = start(&mut aggregator, pid, 1));
        assert_eq!(summary(&aggregator)[0], (None, None, 5));
    }

    #[test]
    fn each_cut_has_the_cpu_time_of_its_own_stretch_or_none() {
        let mut aggregator = Aggregator::default();
        let process = start(&mut aggregator, 7, 1);
        let cut = |aggregator: &mut Aggregator, reading_ns| {
            aggregator.processes.get_mut(&process).unwrap().time.note(reading_ns);
            let rows = aggregator.rows(&mut Symbols::default(), Timeline::clone, None);
            aggregator.rotate_recording(|_| true);
            rows.iter().map(|row| (row.is_pause(), row.usage.process_cpu_ns)).collect::<Vec<_>>()
        };
        assert_eq!(
            cut(&mut aggregator, 500),
            [(false, None)],
            "nothing is known of its clock before"
        );
        assert_eq!(cut(&mut aggregator, 600), [(true, Some(100))]);
        aggregator.set_metadata(
            process,
            ProcessMetadata { earlier_cpu_ns: Some(0), ..ProcessMetadata::default() },
        );
        let mut usage = one_query();
        usage.time_ns.call = 10;
        aggregator.record(process, &("times".into(), About::Host), usage);
        assert_eq!(cut(&mut aggregator, 630), [(false, Some(30))]);
    }
}
