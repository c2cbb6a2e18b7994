//! Lays a host's runs out in time.
//!
//! Gaps between runs are closed up. Runs made at once stay so, unless they share a process, whose share
//! of a core would then count twice. Those can follow each other only if they have one scope: the shares
//! of what only one of them covers would fall.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::{Processes, Row, Run};

#[derive(Default)]
pub struct Layout {
    /// When each interval of each run ends, with the runs in order.
    pub own_ends_ns: Vec<u64>,
    /// The ends of the host's intervals, of which no two overlap.
    pub ends_ns: Vec<u64>,
    pub observed_ns: u64,
    /// How many runs saw a process over a time that an earlier one saw too.
    pub overlaps: u32,
}

/// `rows` are the host's, and their timelines count the intervals of all `runs` in order.
pub fn lay_out(runs: &[Run], rows: &[Row]) -> Result<Layout> {
    let is_seen_twice = seen_twice(runs, rows)?;
    let (mut layout, mut watched_until) = (Layout::default(), 0u64);
    for (run, is_seen_twice) in runs.iter().zip(is_seen_twice) {
        let shared_ns =
            if is_seen_twice { 0 } else { watched_until.saturating_sub(run.started_unix_ns) };
        watched_until = watched_until.max(run.ended_unix_ns());
        let offset_ns = layout.observed_ns.saturating_sub(shared_ns);
        layout.observed_ns = layout.observed_ns.max(offset_ns.saturating_add(run.duration_ns));

        let covered_ns = layout.ends_ns.last().copied();
        let ends = run.interval_ends_ns.iter().map(|end| offset_ns.saturating_add(*end));
        layout.ends_ns.extend(ends.clone().filter(|&end| Some(end) > covered_ns));
        layout.own_ends_ns.extend(ends);
        let earlier = run.version_1_merge.map_or(0, |merge| merge.overlaps);
        layout.overlaps =
            layout.overlaps.saturating_add(earlier).saturating_add(is_seen_twice.into());
    }
    Ok(layout)
}

/// For each run, whether an earlier one that had not ended at its start saw one of its processes.
fn seen_twice(runs: &[Run], rows: &[Row]) -> Result<Vec<bool>> {
    let mut verdicts = vec![false; runs.len()];
    if runs.windows(2).all(|pair| pair[0].ended_unix_ns() <= pair[1].started_unix_ns) {
        return Ok(verdicts);
    }
    let run_of_interval: Vec<usize> = runs
        .iter()
        .enumerate()
        .flat_map(|(index, run)| run.interval_ends_ns.iter().map(move |_| index))
        .collect();
    let mut seen = Vec::new();
    for row in rows.iter().filter(|row| row.who.processes != Processes::Unknown) {
        let slices = row.timeline.slices().iter();
        seen.extend(slices.filter_map(|it| {
            Some((*run_of_interval.get(it.interval as usize)?, row.who.instance, &row.who.comm))
        }));
    }
    seen.sort_unstable();
    seen.dedup_by_key(|&mut (run, instance, _)| (run, instance));
    // For each process, the run that ends last of those that have seen it so far.
    let mut latest: HashMap<u64, &Run> = HashMap::default();
    for (index, instance, comm) in seen {
        let run = &runs[index];
        let earlier = latest.entry(instance).or_insert(run);
        if !std::ptr::eq(*earlier, run) && earlier.ended_unix_ns() > run.started_unix_ns {
            ensure!(
                earlier.scope == run.scope,
                "the recordings of {} and of {} both saw {} at the same time, which would count twice: leave one out",
                earlier.scope.raw(),
                run.scope.raw(),
                comm.raw()
            );
            verdicts[index] = true;
        }
        if earlier.ended_unix_ns() < run.ended_unix_ns() {
            *earlier = run;
        }
    }
    Ok(verdicts)
}
