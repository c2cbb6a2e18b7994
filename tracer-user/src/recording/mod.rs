//! The plain data that every output is made from. `docs/recording.md` describes its JSON form.

/// Shows a plain enum by the name that it has in JSON.
macro_rules! display_as_saved {
    ($($kind:ty),+) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}

mod bench;
pub mod columns;
mod detail;
mod distribution;
mod excerpt;
mod file;
mod filter;
pub mod group;
mod hooks;
mod host;
pub mod intervals;
mod joiner;
mod layout;
mod losses;
mod machine;
pub mod merge;
mod name;
pub mod over_time;
mod own_cores;
mod pauses;
mod row;
mod run;
#[cfg(test)]
pub mod sample;
mod saved;
mod slowest;
pub mod source;
mod timeline;
mod usage;

use std::{borrow::Cow, cmp::Reverse};

pub use self::{
    bench::{Bench, BenchConditions, Estimate, MethodResult},
    detail::{
        Contributor, Contributors, Detail, Frame, Gauges, InFlight, Language, MOST_STACKS, Stack,
        Stall,
    },
    distribution::{Bucket, Distribution},
    filter::Filter,
    hooks::{Attachment, Engine, Move, OtherHooks},
    host::Host,
    joiner::{Joiner, Limits},
    losses::{Approximation, Cause, Causes, Loss},
    machine::Machine,
    name::Name,
    row::{About, OTHER, Origin, Processes, Row, Who},
    run::{
        Calibration, KprobeExtra, MemoryMode, OldMerge, OwnCost, Price, Run, SamplingMode,
        TypicalBytes,
    },
    slowest::{SlowQuery, Slowest},
    timeline::{Peak, Slice, Timeline},
    usage::{ByOperation, Callers, Memory, Usage},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    /// In the order of their names.
    pub hosts: Vec<Host>,
    pub rows: Vec<Row>,
    /// These follow from the hosts. The time is that of the host that was watched longest.
    pub duration_ns: u64,
    pub interval_ends_ns: Vec<u64>,
    /// How many runs saw a process over a time that another saw too.
    pub overlaps: u32,
}

impl Recording {
    pub fn of_run(run: Run, rows: Vec<Row>) -> Self {
        let (duration_ns, interval_ends_ns) = (run.duration_ns, run.interval_ends_ns.clone());
        let overlaps = run.version_1_merge.map_or(0, |merge| merge.overlaps);
        let host = Host { name: run.machine.name.clone(), runs: vec![run], benches: Vec::new() };
        let mut recording =
            Self { hosts: vec![host], rows, duration_ns, interval_ends_ns, overlaps };
        recording.sort_rows();
        recording
    }

    pub fn of_bench(bench: Bench) -> Self {
        let duration_ns = bench.duration_ns;
        let host =
            Host { name: bench.machine.name.clone(), runs: Vec::new(), benches: vec![bench] };
        Self { hosts: vec![host], duration_ns, ..Self::default() }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> + Clone {
        self.hosts.iter().flat_map(|host| &host.runs)
    }

    pub fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        self.hosts.iter_mut().flat_map(|host| &mut host.runs)
    }

    pub fn benches(&self) -> impl Iterator<Item = &Bench> + Clone {
        self.hosts.iter().flat_map(|host| &host.benches)
    }

    pub fn earliest_run(&self) -> Option<&Run> {
        self.runs().min_by_key(|run| run.started_unix_ns)
    }

    /// The place in `hosts` of a process's host.
    pub fn host_of(&self, who: &Who) -> usize {
        let found = |name| self.hosts.binary_search_by(|host| host.name.cmp(name)).ok();
        who.host.as_ref().and_then(found).unwrap_or(0)
    }

    /// The runs of a process's host, the earliest first.
    pub fn runs_of(&self, who: &Who) -> &[Run] {
        self.hosts.get(self.host_of(who)).map_or(&[], |host| &host.runs)
    }

    /// How many recordings it was made of.
    pub fn parts(&self) -> u32 {
        let runs = self.runs().map(|run| run.version_1_merge.map_or(1, |merge| merge.runs));
        runs.fold(self.benches().count() as u32, u32::saturating_add)
    }

    /// How many runs it adds up, if all had one scope.
    pub fn repeats(&self) -> Option<u32> {
        let scope = &self.runs().next()?.scope;
        self.runs().try_fold(0u32, |total, run| {
            let repeats = run.version_1_merge.map_or(Some(1), |merge| merge.repeats)?;
            (run.scope == *scope).then_some(total.saturating_add(repeats))
        })
    }

    pub fn covers_whole_command(&self) -> bool {
        self.runs().next().is_some() && self.runs().all(|run| run.covers_whole_command)
    }

    pub fn lost(&self) -> Causes<Loss> {
        self.runs().map(|run| &run.lost).sum()
    }

    pub fn approximate(&self) -> Causes<Approximation> {
        self.runs().map(|run| &run.approximate).sum()
    }

    /// One run that stands for the whole recording, for headlines and for readers that know no hosts.
    /// What cannot be added up is the earliest run's.
    pub fn summary(&self) -> Run {
        let earliest_bench = self.benches().min_by_key(|bench| bench.started_unix_ns);
        let of_bench = |bench: &Bench| Run {
            started_unix_ns: bench.started_unix_ns,
            machine: bench.machine.clone(),
            scope: "tracer bench".into(),
            memory: MemoryMode::Off,
            other_hooks: bench.other_hooks.clone(),
            ..Run::default()
        };
        let mut summary =
            self.earliest_run().cloned().or(earliest_bench.map(of_bench)).unwrap_or_default();
        (summary.duration_ns, summary.version_1_merge) = (self.duration_ns, None);
        summary.interval_ends_ns.clone_from(&self.interval_ends_ns);
        if self.hosts.len() > 1 {
            summary.machine.name = format!("{} hosts", self.hosts.len()).into();
        }
        if self.parts() > 1 && self.runs().next().is_some() {
            if self.runs().any(|run| run.scope != summary.scope) {
                summary.scope = "several scopes".into();
            }
            summary.covers_whole_command = self.covers_whole_command();
            summary.is_excerpt = self.runs().any(|run| run.is_excerpt);
            summary.measures_stalls = self.runs().all(|run| run.measures_stalls);
            summary.left_running = self
                .runs()
                .try_fold(0u64, |total, run| Some(total.saturating_add(run.left_running?)));
            (summary.lost, summary.approximate, summary.own_cost) =
                (self.lost(), self.approximate(), None);
        }
        summary
    }

    /// Puts the rows in the order in which they are saved: by total latency, largest first.
    pub fn sort_rows(&mut self) {
        self.rows.sort_unstable_by(|a, b| {
            let size = |row: &Row| (row.usage.latency_ns.sum(), row.usage.time_ns.total());
            size(b)
                .cmp(&size(a))
                .then_with(|| (&a.source, a.about, &a.who).cmp(&(&b.source, b.about, &b.who)))
        });
    }

    /// The largest share of a core first.
    pub fn rows_by_cost(&self) -> Vec<&Row> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        // The bits of positive numbers are in the same order as they are.
        rows.sort_by_cached_key(|row| Reverse(self.cores(row).to_bits()));
        rows
    }

    /// An estimate of what the probes added to a row's calls, from its host's calibration.
    pub fn probe_ns(&self, row: &Row) -> Option<f64> {
        Some(self.runs_of(&row.who).first()?.calibration.as_ref()?.probe_ns(&row.usage))
    }

    /// The sum of [`Self::probe_ns`] over all rows.
    pub fn sum_probe_ns(&self) -> Option<f64> {
        self.rows.iter().map(|row| self.probe_ns(row)).sum()
    }

    /// Returns `None` unless the recording has exactly one run.
    pub fn get_only_run(&self) -> Option<&Run> {
        self.earliest_run().filter(|_| self.runs().count() == 1)
    }

    /// `ns` as a share of the recording's length.
    pub fn share(&self, ns: u64) -> f64 {
        ns as f64 / self.duration_ns.max(1) as f64
    }

    /// For how long a process's host was watched.
    pub fn observed_ns(&self, who: &Who) -> u64 {
        who.observed_ns.unwrap_or(self.duration_ns).max(1)
    }

    /// The share of one core that a row's process would spend in its calls, untraced.
    pub fn cores(&self, row: &Row) -> f64 {
        row.usage.untraced(row.usage.cpu_ns()) / self.observed_ns(&row.who) as f64
    }

    /// The share of a core that the process of `rows` would use in all, untraced.
    pub fn process_cores(&self, rows: &[&Row]) -> Option<f64> {
        let of_row = |row: &&Row| {
            let probe_ns = self.probe_ns(row).unwrap_or(0.0) as u64;
            let ns = row.usage.process_cpu_ns?.saturating_sub(probe_ns).max(row.usage.cpu_ns());
            Some(row.usage.untraced(ns) / self.observed_ns(&row.who) as f64)
        };
        rows.iter().map(of_row).sum()
    }

    /// The queries that it would make in a second, untraced.
    pub fn rate(&self, row: &Row) -> f64 {
        1e9 * row.usage.untraced(row.usage.queries) / self.observed_ns(&row.who) as f64
    }

    /// The benchmarked methods. Those of several benchmarks have `#1`, `#2` and so on after their names.
    pub fn numbered_methods(&self) -> Vec<(&Bench, MethodResult)> {
        let are_many = self.benches().nth(1).is_some();
        let mut methods = Vec::new();
        for (bench, number) in self.benches().zip(1..) {
            let name = |name: &Name| {
                if are_many { format!("{} #{number}", name.raw()).into() } else { name.clone() }
            };
            methods.extend(
                bench
                    .methods
                    .iter()
                    .map(|it| (bench, MethodResult { name: name(&it.name), ..it.clone() })),
            );
        }
        methods
    }

    /// The rows, and a row for each benchmarked method, for the formats that know only rows.
    pub fn exported_rows(&self) -> Cow<'_, [Row]> {
        let methods = self.numbered_methods();
        if methods.is_empty() {
            return Cow::Borrowed(&self.rows);
        }
        let as_row = |(bench, method): &(&Bench, MethodResult)| {
            let mut row = method.as_row();
            row.who.host = (self.hosts.len() > 1).then(|| bench.machine.name.clone());
            method.available.then_some(row)
        };
        self.rows.iter().cloned().chain(methods.iter().filter_map(as_row)).collect()
    }
}
