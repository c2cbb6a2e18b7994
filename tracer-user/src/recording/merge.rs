//! Makes one recording of several, from one host or many, with no count lost.
//!
//! A merge keeps every run apart, and works the rest out from them. So the result does not depend on
//! the order of the recordings, or on which of them had been merged before.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    mem::take,
    ops::Range,
};

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;

use super::{About, Host, Name, Recording, Row, Run, Slice, Who, layout::lay_out};

/// A host and its rows, whose timelines count the intervals of its runs in the order listed.
#[derive(Default)]
pub(super) struct Part {
    pub host: Host,
    pub rows: Vec<Row>,
}

/// Runs of one host follow each other in time, and hosts lie side by side. A process keeps its row
/// across runs, and its share of a core is over the time for which its host was watched.
pub fn merge(mut recordings: Vec<Recording>) -> Result<Recording> {
    if recordings.len() < 2 {
        return Ok(recordings.pop().unwrap_or_default());
    }
    assemble(recordings.into_iter().flat_map(split))
}

pub(super) fn split(recording: Recording) -> Vec<Part> {
    let mut parts: Vec<_> =
        recording.hosts.into_iter().map(|host| Part { host, rows: Vec::new() }).collect();
    for mut row in recording.rows {
        let (name, _) = (row.who.host.take(), row.who.observed_ns.take());
        row.timeline = row.own_timeline.take().unwrap_or(row.timeline);
        let index =
            name.and_then(|name| parts.binary_search_by(|part| part.host.name.cmp(&name)).ok());
        if let Some(part) = parts.get_mut(index.unwrap_or(0)) {
            part.rows.push(row);
        }
    }
    parts
}

pub(super) fn assemble(parts: impl IntoIterator<Item = Part>) -> Result<Recording> {
    let mut by_name: BTreeMap<Name, Vec<Part>> = BTreeMap::new();
    for part in parts {
        by_name.entry(part.host.name.clone()).or_default().push(part);
    }
    let parts: Vec<_> = by_name.into_iter().map(|(name, parts)| join(name, parts)).collect();
    let layouts: Vec<_> =
        parts.iter().map(|part| lay_out(&part.host.runs, &part.rows)).collect::<Result<_>>()?;
    let longest = layouts.iter().max_by_key(|layout| (layout.ends_ns.last(), layout.observed_ns));
    let benches = parts.iter().flat_map(|part| &part.host.benches);
    let mut merged = Recording {
        duration_ns: match layouts.iter().map(|layout| layout.observed_ns).max() {
            Some(traced_ns @ 1..) => traced_ns,
            _ => benches.map(|bench| bench.duration_ns).max().unwrap_or(0),
        },
        interval_ends_ns: longest.map(|layout| layout.ends_ns.clone()).unwrap_or_default(),
        overlaps: layouts.iter().map(|layout| layout.overlaps).fold(0, u32::saturating_add),
        ..Recording::default()
    };
    let (has_many_hosts, ends) = (parts.len() > 1, &merged.interval_ends_ns);
    for (Part { host, rows }, layout) in parts.into_iter().zip(&layouts) {
        let place =
            |own_end: &u64| ends.partition_point(|end| end < own_end).min(ends.len() - 1) as u32;
        let is_in_step = ends.starts_with(&layout.own_ends_ns);
        let numbers: Vec<_> = layout.own_ends_ns.iter().map(place).collect();
        for mut row in rows {
            if !is_in_step {
                row.own_timeline = Some(row.timeline.clone());
                row.timeline.renumber(|own| numbers[own as usize]);
            }
            if has_many_hosts {
                (row.who.host, row.who.observed_ns) =
                    (Some(host.name.clone()), Some(layout.observed_ns));
            }
            merged.rows.push(row);
        }
        merged.hosts.push(host);
    }
    merged.sort_rows();
    Ok(merged)
}

/// A run, and the location of its slices in the input.
struct SourceRun {
    run: Run,
    part_index: usize,
    /// The indices of its intervals in the timelines of that part.
    intervals: Range<usize>,
}

impl SourceRun {
    /// Serializes the run and its slices. Earlier merges do not change the result.
    fn serialize_content(&self, parts: &[Part]) -> (String, Vec<String>) {
        let mut slices = Vec::new();
        for row in &parts[self.part_index].rows {
            for slice in row.timeline.slices() {
                if self.intervals.contains(&(slice.interval as usize)) {
                    let interval = slice.interval - self.intervals.start as u32;
                    let slice = Slice { interval, ..slice.clone() };
                    slices.push(serialize(&(&row.who, &row.source, row.about, slice)));
                }
            }
        }
        slices.sort_unstable();
        (serialize(&self.run), slices)
    }
}

fn serialize(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map in a recording has string keys")
}

/// Sorts by `get_time`, and breaks ties by `get_content`, which is too slow to call on every item.
fn sort_canonically<T, Content: Ord>(
    items: &mut [T],
    get_time: impl Fn(&T) -> (u64, u64),
    get_content: impl Fn(&T) -> Content,
) {
    items.sort_by_key(&get_time);
    for tied in items.chunk_by_mut(|a, b| get_time(a) == get_time(b)).filter(|it| it.len() > 1) {
        tied.sort_by_cached_key(&get_content);
    }
}

/// Makes one part of all those of a host, with its runs in the order of their starts.
fn join(name: Name, mut parts: Vec<Part>) -> Part {
    let mut host = Host { name, ..Host::default() };
    let mut runs = Vec::new();
    // For each part, the new index of each of its intervals.
    let mut new_indices = Vec::new();
    for (part_index, part) in parts.iter_mut().enumerate() {
        let mut interval_count = 0;
        for run in part.host.runs.drain(..) {
            let intervals = interval_count..interval_count + run.interval_ends_ns.len();
            interval_count = intervals.end;
            runs.push(SourceRun { run, part_index, intervals });
        }
        new_indices.push(vec![0; interval_count]);
        host.benches.append(&mut part.host.benches);
    }
    sort_canonically(
        &mut runs,
        |source| (source.run.started_unix_ns, source.run.duration_ns),
        |source| source.serialize_content(&parts),
    );
    sort_canonically(&mut host.benches, |it| (it.started_unix_ns, it.duration_ns), serialize);
    let mut next_index = 0;
    for SourceRun { run, part_index, intervals } in runs {
        for new_index in &mut new_indices[part_index][intervals] {
            *new_index = next_index;
            next_index += 1;
        }
        host.runs.push(run);
    }
    let mut rows: HashMap<_, Row> = HashMap::default();
    for (part, new_indices) in parts.into_iter().zip(new_indices) {
        rows.reserve(part.rows.len());
        for mut row in part.rows {
            row.timeline.renumber(|old| new_indices[old as usize]);
            match rows.entry((row.who.clone(), row.source.clone(), row.about)) {
                Entry::Occupied(entry) => merge_row(entry.into_mut(), row),
                Entry::Vacant(entry) => _ = entry.insert(row),
            }
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.iter_mut().for_each(|row| row.detail.put_in_order());
    Part { host, rows }
}

/// [`Row::absorb`] alone evicts threads and targets, and which ones depends on the input order.
fn merge_row(total: &mut Row, mut row: Row) {
    total.detail.threads.merge_unbounded(take(&mut row.detail.threads));
    total.detail.targets.merge_unbounded(take(&mut row.detail.targets));
    total.absorb(row);
}

/// Adds `row` to the one of the same process and source, about the same, if there is one.
pub fn absorb(rows: &mut HashMap<(Who, Name, About), Row>, row: Row) {
    match rows.entry((row.who.clone(), row.source.clone(), row.about)) {
        Entry::Occupied(earlier) => earlier.into_mut().absorb(row),
        Entry::Vacant(place) => _ = place.insert(row),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{Contributor, Loss, MemoryMode, Usage, sample};

    fn on(host: &str, starts_later_s: u64) -> Recording {
        changed(host, |run| run.started_unix_ns += starts_later_s * 1_000_000_000)
    }

    fn changed(host: &str, change: impl FnOnce(&mut Run)) -> Recording {
        let mut busy = sample::busy();
        let mut run = busy.hosts[0].runs.remove(0);
        run.machine.name = host.into();
        change(&mut run);
        Recording::of_run(run, busy.rows)
    }

    #[test]
    fn a_process_keeps_its_row_and_its_share_across_runs() {
        let merged = merge(vec![on("a", 60), on("a", 0)]).unwrap();
        assert_eq!((merged.rows.len(), merged.duration_ns), (4, 4_000_000_000));
        assert_eq!(merged.cores(&merged.rows[0]), 0.25);
    }

    #[test]
    fn recordings_made_at_once_leave_every_share_as_it_was() {
        let mut of_others = on("a", 0);
        of_others.rows.iter_mut().for_each(|row| row.who.instance += 1);
        for (second, overlaps) in [(on("a", 1), 1), (of_others, 0)] {
            let merged = merge(vec![on("a", 0), second]).unwrap();
            assert_eq!((merged.cores(&merged.rows[0]), merged.overlaps), (0.25, overlaps));
        }
    }

    #[test]
    fn a_long_recording_overlaps_each_short_one_inside_it() {
        let long = changed("a", |run| run.duration_ns = 100_000_000_000);
        assert_eq!(merge(vec![long, on("a", 10), on("a", 50)]).unwrap().overlaps, 2);
    }

    #[test]
    fn two_scopes_that_saw_one_process_at_once_are_refused() {
        let narrow = |later_s: u64| {
            changed("a", |run| {
                (run.scope, run.started_unix_ns) =
                    ("pid 104".into(), run.started_unix_ns + later_s * 1_000_000_000)
            })
        };
        assert!(
            merge(vec![on("a", 0), narrow(1)])
                .unwrap_err()
                .to_string()
                .contains("at the same time")
        );
        assert!(merge(vec![on("a", 0), narrow(2)]).is_ok());
    }

    #[test]
    fn only_runs_of_one_command_are_repeats() {
        let of = |scope: &str| {
            Recording::of_run(Run { scope: scope.into(), ..sample::run() }, Vec::new())
        };
        let twice = merge(vec![of("a"), of("a")]).unwrap();
        assert_eq!(merge(vec![twice.clone(), of("a")]).unwrap().repeats(), Some(3));
        assert_eq!(merge(vec![twice, of("b")]).unwrap().repeats(), None);
    }

    #[test]
    fn a_host_that_was_watched_briefly_keeps_its_shares() {
        let merged = merge(vec![on("a", 0), on("a", 60), on("b", 600)]).unwrap();
        let java = merged.rows.iter().filter(|row| row.usage.queries >= 100_000);
        assert_eq!(java.map(|row| merged.cores(row)).collect::<Vec<_>>(), [0.25, 0.25]);
    }

    #[test]
    fn each_host_keeps_its_own_facts() {
        let blind =
            changed("b", |run| (run.measures_stalls, run.memory) = (false, MemoryMode::Off));
        let merged = merge(vec![
            merge(vec![on("a", 0), blind]).unwrap(),
            merge(vec![on("c", 0), on("d", 0)]).unwrap(),
        ])
        .unwrap();
        assert_eq!(merged.summary().machine.name.raw(), "4 hosts");
        for row in &merged.rows {
            let is_blind = row.who.host == Some("b".into());
            assert_eq!(merged.runs_of(&row.who)[0].measures_stalls, !is_blind);
        }
    }

    /// A run of any of three hosts, at any time, with its own intervals and some of the same processes.
    fn arbitrary(random: &mut fastrand::Rng) -> Recording {
        let mut recording = changed(["a", "b", "c"][random.usize(..3)], |run| {
            // Coarse times make ties in start and duration common.
            let resolution_ns = [1, 3_000_000_000][random.usize(..2)];
            run.started_unix_ns += random.u64(..6_000_000_000) / resolution_ns * resolution_ns;
            run.interval_ends_ns = (0..random.usize(2..5))
                .map(|_| random.u64(1..3_000_000_000).next_multiple_of(resolution_ns))
                .collect();
            if random.bool() {
                run.memory_measured_share = random.f64();
            }
            run.interval_ends_ns.sort_unstable();
            run.duration_ns = *run.interval_ends_ns.last().unwrap();
        });
        let instance = random.u64(..3);
        for row in &mut recording.rows {
            row.who.instance = instance;
            for _ in 0..random.usize(..12) {
                let (id, cpu_ns) = (Some(random.u32(..40)), random.u64(..9));
                row.detail.threads.add(Contributor { id, cpu_ns, ..Contributor::default() });
            }
        }
        recording
    }

    #[test]
    fn a_merge_keeps_every_thread_and_target() {
        let create_part = |index: u32| {
            let mut part = on("a", 60 * u64::from(index));
            let detail = &mut part.rows[0].detail;
            (detail.threads, detail.targets) = Default::default();
            for id in 16 * index..16 * (index + 1) {
                let contributor = Contributor { id: Some(id), ..Contributor::default() };
                detail.threads.add(contributor.clone());
                detail.targets.add(contributor);
            }
            part
        };
        let merged = merge((0..100).map(create_part).collect()).unwrap();
        let detail = &merged.rows[0].detail;
        assert_eq!([detail.threads.iter().count(), detail.targets.iter().count()], [1600; 2]);
    }

    fn saved_and_opened(recording: &Recording) -> Recording {
        let mut saved = Vec::new();
        recording.write_json(&mut saved).unwrap();
        Recording::from_json(str::from_utf8(&saved).unwrap()).unwrap()
    }

    #[test]
    fn order_and_grouping_never_change_a_merge_and_no_count_is_lost() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let mut parts: Vec<_> =
                (0..random.usize(2..7)).map(|_| arbitrary(&mut random)).collect();
            let expected: Usage =
                parts.iter().flat_map(|part| &part.rows).map(|row| &row.usage).sum();
            let at_once = merge(parts.clone()).unwrap();
            assert_eq!(at_once.rows.iter().map(|row| &row.usage).sum::<Usage>(), expected);
            let slices = at_once.rows.iter().flat_map(|row| row.timeline.slices());
            assert_eq!(slices.map(|slice| slice.queries).sum::<u64>(), expected.queries);
            assert_eq!(at_once.lost().of(Loss::UnpairedEntry), 2 * parts.len() as u64);

            while parts.len() > 1 {
                random.shuffle(&mut parts);
                let group = parts.split_off(random.usize(..parts.len() - 1));
                parts.push(saved_and_opened(&merge(group).unwrap()));
            }
            assert_eq!(parts, [at_once]);
        }
    }
}
