//! A row's or a process's figures along the time axis.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{Host, Peak, Recording, Row, Slice, Timeline, intervals};

/// An average covers at least this long.
const AVERAGED_NS: u64 = 10_000_000_000;

impl Host {
    /// The intervals of all its runs, in Unix nanoseconds.
    pub fn intervals(&self) -> Vec<Range<u64>> {
        let runs = self.runs.iter();
        runs.flat_map(|run| intervals::on_the_clock(run.started_unix_ns, &run.interval_ends_ns))
            .collect()
    }
}

impl Row {
    /// By the intervals of [`Host::intervals`].
    pub fn timeline_on_its_host(&self) -> &Timeline {
        self.own_timeline.as_ref().unwrap_or(&self.timeline)
    }
}

impl Recording {
    /// From the start of its first run or benchmark to the end of its last, in Unix nanoseconds.
    pub fn span(&self) -> Range<u64> {
        let runs = self.runs().map(|run| (run.started_unix_ns, run.duration_ns));
        let parts = runs.chain(self.benches().map(|it| (it.started_unix_ns, it.duration_ns)));
        let end = parts.clone().map(|(start, length)| start.saturating_add(length)).max();
        parts.map(|(start, _)| start).min().unwrap_or(0)..end.unwrap_or(0)
    }

    /// When an interval began and ended. A benchmark has none, and counts as one.
    pub fn interval(&self, index: u32) -> Range<u64> {
        let end = |index: u32| self.interval_ends_ns.get(index as usize).copied();
        index.checked_sub(1).and_then(end).unwrap_or(0)..end(index).unwrap_or(self.duration_ns)
    }

    /// A figure of a row in an interval, untraced, for each nanosecond of it.
    pub fn density(&self, row: &Row, slice: &Slice, of: fn(&Slice) -> u64) -> f64 {
        let Range { start, end } = self.interval(slice.interval);
        row.usage.untraced(of(slice)) / end.saturating_sub(start).max(1) as f64
    }

    /// The [`Self::density`] of a figure of the row in the last interval.
    pub fn now(&self, row: &Row, of: fn(&Slice) -> u64) -> f64 {
        self.latest(row).map_or(0.0, |slice| self.density(row, slice, of))
    }

    /// The same over the last ten seconds. For a poller it is over whole periods, so that it holds still.
    pub fn lately(&self, row: &Row, of: fn(&Slice) -> u64) -> f64 {
        const PERIODS: usize = 3;
        let (slices, now) =
            (row.timeline.slices(), self.interval_ends_ns.last().copied().unwrap_or(0));
        let start_of = |at: usize| self.interval(slices[at].interval).start;
        let mean = |slices: &[Slice], ns: u64| {
            slices.iter().map(|slice| row.usage.untraced(of(slice))).sum::<f64>() / ns.max(1) as f64
        };
        let follows_pause =
            |&at: &usize| at == 0 || slices[at - 1].interval + 1 != slices[at].interval;
        let mut bursts = (0..slices.len()).rev().filter(follows_pause);
        let Some(last) = bursts.next() else { return 0.0 };
        let since = |at: usize| start_of(last).saturating_sub(start_of(at));
        let mut earliest = None;
        for (periods, at) in (1..).zip(bursts) {
            earliest = Some((periods, at));
            if periods >= PERIODS && since(at) >= AVERAGED_NS {
                break;
            }
        }
        match earliest {
            // The next poll is not overdue.
            Some((periods, first))
                if now.saturating_sub(start_of(last)) <= since(first) / periods as u64 * 3 / 2 =>
            {
                mean(&slices[first..last], since(first))
            }
            _ => {
                let from = now.saturating_sub(AVERAGED_NS).max(start_of(0));
                let recent = slices.partition_point(|it| self.interval(it.interval).end <= from);
                let from = if recent < slices.len() { from.min(start_of(recent)) } else { from };
                mean(&slices[recent..], now.saturating_sub(from))
            }
        }
    }

    /// The row's usage in the last interval, if it had any.
    pub fn latest<'a>(&self, row: &'a Row) -> Option<&'a Slice> {
        row.timeline
            .slices()
            .last()
            .filter(|slice| slice.interval as usize + 1 == self.interval_ends_ns.len())
    }

    /// The [`Self::density`] of a figure of the row in each interval.
    pub fn over_time(&self, row: &Row, of: fn(&Slice) -> u64) -> Vec<f64> {
        let mut figures = vec![0.0; self.interval_ends_ns.len()];
        for slice in row.timeline.slices() {
            if let Some(figure) = figures.get_mut(slice.interval as usize) {
                *figure = self.density(row, slice, of);
            }
        }
        figures
    }

    /// The length of the intervals in which a row had calls.
    pub fn active_ns(&self, row: &Row) -> u64 {
        let intervals = row.timeline.slices().iter().map(|slice| self.interval(slice.interval));
        intervals
            .fold(0, |total, Range { start, end }| total.saturating_add(end.saturating_sub(start)))
    }
}

/// The busiest second of one host's `rows` together, untraced, or their busiest interval if those are longer.
pub fn peak(intervals: &[Range<u64>], rows: &[&Row]) -> Option<Peak> {
    let (mut cpu_ns, mut kept) = (BTreeMap::<usize, f64>::new(), BTreeMap::<u64, Peak>::new());
    for row in rows {
        for slice in row.timeline_on_its_host().slices() {
            *cpu_ns.entry(slice.interval as usize).or_default() += row.usage.untraced(slice.cpu_ns);
            if let Some(peak) = &slice.peak {
                let peak = Peak { cpu_ns: row.usage.untraced(peak.cpu_ns) as u64, ..**peak };
                kept.entry(peak.started_unix_ns).and_modify(|it| it.meet(peak)).or_insert(peak);
            }
        }
    }
    let starting_at = |&first: &usize| {
        let mut peak =
            Peak { started_unix_ns: intervals.get(first)?.start, duration_ns: 0, cpu_ns: 0 };
        let mut next = first;
        while let Some(span) = intervals.get(next).filter(|_| peak.duration_ns < Peak::SHORTEST_NS)
        {
            (peak.duration_ns, next) =
                (peak.duration_ns.saturating_add(span.end - span.start), next + 1);
        }
        peak.cpu_ns = cpu_ns.range(first..next).map(|(_, ns)| ns).sum::<f64>() as u64;
        Some(peak)
    };
    let peaks = cpu_ns.keys().filter_map(starting_at).chain(kept.into_values());
    // A query that began before the recording, or before a segment of history, is charged after that.
    let thread_count = count_threads(rows).unwrap_or(u64::MAX);
    let limit = |peak: Peak| {
        let max_ns = peak.duration_ns.max(Peak::SHORTEST_NS).saturating_mul(thread_count);
        Peak { cpu_ns: peak.cpu_ns.min(max_ns), ..peak }
    };
    peaks.max_by(|a, b| a.cores().total_cmp(&b.cores())).map(limit)
}

/// The number of threads that made the calls of `rows`; `None` unless every one is listed.
fn count_threads(rows: &[&Row]) -> Option<u64> {
    let mut tids = BTreeSet::new();
    for row in rows {
        let mut unlisted_ns = row.usage.cpu_ns();
        for thread in row.detail.threads.iter() {
            tids.insert(thread.id?);
            unlisted_ns = unlisted_ns.saturating_sub(thread.cpu_ns);
        }
        if unlisted_ns > row.usage.cpu_ns() / 100 {
            return None;
        }
    }
    Some(tids.len() as u64).filter(|&count| count != 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{
        Contributor,
        sample::{self, SECOND},
    };

    #[test]
    fn a_pollers_average_holds_still_and_falls_when_it_stops() {
        for period in [1, 3, 15] {
            let lately = |seconds: u32| {
                let polls = (0..seconds.min(100)).step_by(period).map(|at| (at, 30_000_000));
                let recording = sample::over_seconds(seconds, polls);
                recording.lately(&recording.rows[0], |slice| slice.cpu_ns)
            };
            for seconds in 2 * period as u32..100 {
                assert!(
                    (lately(seconds) * period as f64 - 0.03).abs() < 1e-9,
                    "{period} {seconds}"
                );
            }
            assert_eq!(lately(130), 0.0);
        }
    }

    #[test]
    fn a_burst_keeps_its_height_and_its_time_when_intervals_are_joined() {
        let load = (0..1000).map(|at| (at, if at == 333 { SECOND } else { 1000 }));
        let mut recording = sample::over_seconds(1000, load);
        for _ in 0..20 {
            let found = peak(&recording.hosts[0].intervals(), &[&recording.rows[0]]).unwrap();
            assert_eq!(
                (found.cores(), found.started_unix_ns - recording.span().start),
                (1.0, 333 * SECOND)
            );
            let run = &mut recording.hosts[0].runs[0];
            let timeline = [vec![&mut recording.rows[0].timeline]].into_iter();
            intervals::join_old(run.started_unix_ns, &mut run.interval_ends_ns, timeline);
        }
        assert!(recording.rows[0].timeline.slices().len() < 6);
    }

    #[test]
    fn a_peak_is_at_most_one_core_for_each_thread() {
        let get_peak_cores = |tids: &[u32]| {
            let mut recording = sample::over_seconds(10, [(0, 3 * SECOND / 2)].into_iter());
            let threads = &mut recording.rows[0].detail.threads;
            for &tid in tids {
                threads.add(Contributor {
                    id: Some(tid),
                    cpu_ns: 2 * SECOND,
                    ..Default::default()
                });
            }
            peak(&recording.hosts[0].intervals(), &[&recording.rows[0]]).unwrap().cores()
        };
        assert_eq!([&[7][..], &[7, 8], &[]].map(get_peak_cores), [1.0, 1.5, 1.5]);
    }

    #[test]
    fn a_storm_over_many_rows_or_many_short_intervals_keeps_its_height() {
        let height = |mut recording: Recording| {
            for _ in 0..20 {
                let run = &mut recording.hosts[0].runs[0];
                let timelines = recording.rows.iter_mut().map(|row| &mut row.timeline).collect();
                intervals::join_old(
                    run.started_unix_ns,
                    &mut run.interval_ends_ns,
                    [timelines].into_iter(),
                );
            }
            assert!(recording.hosts[0].intervals().len() < 6);
            let rows: Vec<_> = recording.rows.iter().collect();
            peak(&recording.hosts[0].intervals(), &rows).unwrap().cores()
        };
        // Each row has its own busiest second.
        let of_row = |row: u32| {
            let load = (0..4).map(|at| (333 + at, if at == row { 4 } else { 2 } * SECOND / 10));
            sample::over_seconds(1000, load)
        };
        let rows = (0..4).flat_map(|row| of_row(row).rows).collect();
        assert_eq!(height(Recording { rows, ..of_row(0) }), 1.0);

        let mut tenths = sample::over_seconds(1000, (330..360).map(|at| (at, SECOND / 10)));
        tenths.hosts[0].runs[0].interval_ends_ns.iter_mut().for_each(|end| *end /= 10);
        assert_eq!(height(tenths), 1.0);
    }
}
