//! Joins the cuts of one run into a recording of a bounded size, with no count lost.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::{
    About, Approximation, Name, OTHER, Origin, Processes, Recording, Row, Run, Who,
    detail::MOST_STACKS, group, intervals, merge,
};

#[derive(Clone, Copy)]
pub struct Limits {
    /// Past this, the cheapest processes are added up by name, and then the cheapest rows as "other".
    pub rows: usize,
    /// Past either of these, intervals are joined.
    pub intervals: usize,
    pub slices: usize,
}

pub struct Joiner {
    limits: Limits,
    run: Option<Run>,
    rows: HashMap<(Who, Name, About), Row>,
    /// Who each of the rows' own stands for. Those have only what never changes: see [`lasting`].
    owners: HashMap<Who, Who>,
}

/// A group changes in size, and a process can change its name.
fn lasting(who: &Who) -> Who {
    if who.processes.many().is_some() || who.is_by_name() {
        Who { instance: 0, processes: Processes::Counted(0), ..who.clone() }
    } else if who.instance != 0 {
        Who { pid: who.pid, instance: who.instance, ..Who::default() }
    } else {
        who.clone()
    }
}

impl Joiner {
    pub fn new(limits: Limits) -> Self {
        Self { limits, run: None, rows: HashMap::default(), owners: HashMap::default() }
    }

    /// `cut` must begin where the last one ended.
    pub fn add(&mut self, cut: Recording) {
        let mut run = cut.summary();
        let earlier = self.run.take();
        let offset = earlier.as_ref().map_or(0, |run| run.interval_ends_ns.len() as u32);
        if let Some(earlier) = earlier {
            let ends = run.interval_ends_ns.iter().map(|end| earlier.duration_ns + end);
            run.interval_ends_ns = earlier.interval_ends_ns.iter().copied().chain(ends).collect();
            (run.started_unix_ns, run.duration_ns) =
                (earlier.started_unix_ns, earlier.duration_ns + run.duration_ns);
            run.is_excerpt |= earlier.is_excerpt;
            run.lost = [&earlier.lost, &run.lost].into_iter().sum();
            run.approximate = [&earlier.approximate, &run.approximate].into_iter().sum();
            run.own_cost =
                run.own_cost.zip(earlier.own_cost).map(|(cost, it)| cost.add_earlier(it));
        }
        self.run = Some(run);
        self.rows.values_mut().for_each(|row| row.detail.in_flight.clear());
        let mut rows = cut.rows;
        rows.iter_mut().for_each(|row| row.timeline.renumber(|interval| interval + offset));
        self.absorb(rows);
        if self.rows.len() > 2 * self.limits.rows {
            self.limit_rows();
        }
        self.limit_intervals();
        self.limit_stacks();
    }

    fn absorb(&mut self, rows: Vec<Row>) {
        let mut seen = HashSet::default();
        for mut row in rows {
            let key = lasting(&row.who);
            let who = std::mem::replace(&mut row.who, key.clone());
            if seen.insert(who.clone()) {
                let is_group = key.processes == Processes::Counted(0);
                let owner = self.owners.entry(key).or_insert_with_key(Who::clone);
                match is_group {
                    // Those may live on, and be in every cut.
                    true if who.is_by_name() => {
                        owner.processes = owner.processes.max(who.processes)
                    }
                    true => owner.processes = owner.processes.plus(who.processes),
                    false => *owner = who,
                }
            }
            merge::absorb(&mut self.rows, row);
        }
    }

    fn take_rows(&mut self) -> Vec<Row> {
        let owners = std::mem::take(&mut self.owners);
        let finish = |mut row: Row| {
            row.who = owners[&row.who].clone();
            row.detail.condense();
            row
        };
        self.rows.drain().map(|(_, row)| finish(row)).collect()
    }

    /// Joins equal stacks, and then drops the lightest.
    fn limit_stacks(&mut self) {
        let count = |row: &Row| row.detail.user_stacks.len() + row.detail.kernel_stacks.len();
        self.rows
            .values_mut()
            .filter(|row| count(row) != 0)
            .for_each(|row| row.detail.put_in_order());
        let stacks: usize = self.rows.values().map(count).sum();
        if stacks <= MOST_STACKS {
            return;
        }
        for Row { detail, .. } in self.rows.values_mut() {
            for list in [&mut detail.user_stacks, &mut detail.kernel_stacks] {
                list.truncate((list.len() * MOST_STACKS).div_ceil(stacks));
            }
        }
        let dropped = stacks - self.rows.values().map(count).sum::<usize>();
        self.run
            .iter_mut()
            .for_each(|run| run.approximate.add(Approximation::DroppedSample, dropped as u64));
    }

    fn limit_rows(&mut self) {
        let most = self.limits.rows;
        // A query that only waited costs little, and must not drop out of sight for that.
        let weight = |row: &Row| Reverse(row.usage.time_ns.total());
        let mut rows = self.take_rows();
        rows.sort_by_key(weight);
        let kept: HashSet<_> = rows.iter().take(most / 4).map(|row| row.who.clone()).collect();
        let by_name = |who: &Who| match kept.contains(who) {
            true => who.clone(),
            false => {
                let origin = Origin { inner_pid: None, ..who.origin.clone() };
                Who { comm: who.comm.clone(), origin, ..Who::default() }
            }
        };
        let (earlier, new) = rows.into_iter().partition(|row| row.who.is_by_name());
        self.absorb(earlier);
        self.absorb(group::regroup(Recording { rows: new, ..Recording::default() }, by_name).rows);
        let mut rows = self.take_rows();
        rows.sort_by_key(weight);
        let first_without_room = rows.len().min(most - 1);
        rows.extract_if(first_without_room.., |row| row.is_pause()).for_each(drop);
        for row in &mut rows[first_without_room..] {
            (row.who, row.source, row.about) = (Who::unknown(), OTHER.into(), About::Host);
            row.usage.process_cpu_ns = None;
        }
        self.absorb(rows);
    }

    fn limit_intervals(&mut self) {
        const FEWEST: usize = 3;
        let Some(Run { started_unix_ns, interval_ends_ns: ends, .. }) = &mut self.run else {
            return;
        };
        let Limits { intervals: most, slices, .. } = self.limits;
        while ends.len() > FEWEST
            && (ends.len() > most
                || self.rows.values().map(|row| row.timeline.slices().len()).sum::<usize>()
                    > slices)
        {
            let mut processes = HashMap::<&Who, Vec<_>>::default();
            for ((who, ..), row) in &mut self.rows {
                processes.entry(who).or_default().push(&mut row.timeline);
            }
            intervals::join_old(*started_unix_ns, ends, processes.into_values());
        }
    }

    pub fn finish(mut self) -> Recording {
        if self.rows.len() > self.limits.rows {
            self.limit_rows();
        }
        let rows = self.take_rows();
        Recording::of_run(self.run.unwrap_or_default(), rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{Frame, Stack, sample};

    fn joined(rows: usize, cuts: u32, change: impl Fn(u32, &mut Row)) -> Recording {
        let mut joiner = Joiner::new(Limits { rows, intervals: 16, slices: 500 });
        for at in 0..cuts {
            let mut cut = sample::busy();
            cut.rows.iter_mut().for_each(|row| change(at, row));
            joiner.add(cut);
        }
        joiner.finish()
    }

    #[test]
    fn cuts_follow_each_other_and_their_losses_and_their_crowds_add_up() {
        let whole = joined(100, 2, |_, row| row.who.processes = Processes::Counted(12));
        let intervals: Vec<_> =
            whole.rows[0].timeline.slices().iter().map(|slice| slice.interval).collect();
        assert_eq!(
            (intervals, whole.duration_ns, whole.lost().total()),
            (vec![1, 3], 4_000_000_000, 4)
        );
        assert_eq!((whole.rows.len(), whole.rows[0].who.processes), (4, Processes::Counted(24)));
    }

    #[test]
    fn endless_new_processes_and_names_stay_within_the_limits_and_are_all_counted() {
        let new_pids: fn(u32, &mut Row) = |at, row| row.who.pid = Some(at);
        let new_names: fn(u32, &mut Row) = |at, row| row.who.comm = at.to_string().into();
        for (change, has_other) in [(new_pids, false), (new_names, true)] {
            let whole = joined(40, 300, change);
            assert!(whole.rows.len() <= 40 && whole.interval_ends_ns.len() <= 16);
            assert_eq!(whole.rows.iter().any(|row| row.source.raw() == OTHER), has_other);
            let slices = whole.rows.iter().flat_map(|row| row.timeline.slices());
            assert_eq!(slices.map(|slice| slice.queries).sum::<u64>(), 300 * 100_054);
        }
    }

    #[test]
    fn a_process_that_changes_its_name_is_one_and_has_the_last() {
        let whole =
            joined(100, 3, |at, row| (row.who.instance, row.who.comm) = (9, at.to_string().into()));
        assert_eq!(whole.rows.len(), 4);
        assert!(whole.rows.iter().all(|row| row.who.comm.raw() == "2"));
    }

    #[test]
    fn workers_that_live_on_are_not_counted_again_in_each_cut() {
        let mut joiner = Joiner::new(Limits { rows: 8, intervals: 16, slices: 500 });
        let worker = |pid: u32| {
            let mut row = sample::row("nginx", "times", 1, 1000 + u64::from(pid));
            (row.who.pid, row.who.instance) = (Some(pid), pid.into());
            row
        };
        (0..30).for_each(|_| {
            joiner.add(Recording::of_run(sample::run(), (1..=40).map(worker).collect()))
        });
        let whole = joiner.finish();
        let sizes: Vec<_> = whole.rows.iter().filter_map(|row| row.who.processes.many()).collect();
        std::assert_matches!(sizes[..], [38..=40]);
        assert_eq!(whole.rows.iter().map(|row| row.usage.queries).sum::<u64>(), 1200);
    }

    #[test]
    fn equal_stacks_are_joined_as_they_come_and_too_many_are_counted_as_dropped() {
        let mut joiner = Joiner::new(Limits { rows: 100, intervals: 16, slices: 500 });
        (0..50).for_each(|_| joiner.add(sample::busy()));
        assert_eq!(joiner.rows.values().map(|row| row.detail.user_stacks.len()).sum::<usize>(), 2);
        let mut cut = sample::busy();
        let stack = |at: usize| Stack { weight: 1, frames: vec![Frame::unnamed(&at.to_string())] };
        cut.rows[0].detail.user_stacks = (0..MOST_STACKS + 100).map(stack).collect();
        joiner.add(cut);
        assert_eq!(joiner.finish().approximate().of(Approximation::DroppedSample), 102);
    }
}
