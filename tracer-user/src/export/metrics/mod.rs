//! Rows added up under a bounded set of labels, for Prometheus and OTLP.

mod exponential;
mod families;
pub mod otlp;
pub mod prometheus;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;

use crate::recording::{Approximation, Causes, Loss, Name, OTHER, OwnCost, Recording, Usage};

/// A file has no Prometheus server to protect, but must stay a size that one can take.
const MOST_SERIES_IN_FILE: usize = 1000;
/// A newcomer takes the place of the cheapest series only if it is this many times more expensive...
const EVICTION_FACTOR: u64 = 10;
/// ...and costs at least this share of a core.
const EVICTION_CORES: f64 = 0.001;

/// Escaped already, since two names that look the same must be one series.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels {
    /// Empty except in a merge of several hosts.
    pub host: Name,
    pub program: Name,
    /// Empty outside a container.
    pub container: Name,
    pub source: Name,
}

impl Labels {
    fn other() -> Self {
        Self { program: OTHER.into(), source: OTHER.into(), ..Self::default() }
    }

    /// Where a program's sources go that have no series of their own.
    fn overflow(&self) -> Self {
        Self { source: OTHER.into(), ..self.clone() }
    }

    /// The Prometheus Operator adds a `container` of its own.
    fn pairs(&self) -> Vec<(&'static str, String)> {
        let all = [
            ("host", &self.host),
            ("program", &self.program),
            ("container_id", &self.container),
            ("source", &self.source),
        ];
        all.into_iter()
            .filter(|(_, value)| !value.raw().is_empty())
            .map(|(name, value)| (name, value.to_string()))
            .collect()
    }
}

/// Every figure only ever grows.
#[derive(Clone, Debug, Default)]
pub struct Series {
    pub usage: Usage,
    /// `Usage::cpu_ns` is a difference, which a sweep in the middle of a call could make fall.
    pub cpu_ns: u64,
    /// `None` unless stalls were measured.
    pub stalled_ns: Option<u64>,
    pub started_unix_ns: u64,
    active_unix_ns: u64,
    /// Its cost in the last recording in which it was active.
    latest_cpu_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pub series: BTreeMap<Labels, Arc<Series>>,
    pub host: Name,
    pub started_unix_ns: u64,
    pub updated_unix_ns: u64,
    pub lost: Causes<Loss>,
    pub approximate: Causes<Approximation>,
    pub own_cost: Option<OwnCost>,
    pub probe_cost_ns: Option<u64>,
    /// `None` unless they are being pushed.
    pub failed_pushes: Option<u64>,
    most_series: usize,
    expire_after: Duration,
}

impl Metrics {
    pub fn new(most_series: usize, expire_after: Duration) -> Self {
        Self { most_series, expire_after, ..Self::default() }
    }

    pub fn of(recording: &Recording) -> Self {
        let mut metrics = Self::new(MOST_SERIES_IN_FILE, Duration::MAX);
        metrics.add(recording);
        metrics
    }

    /// Adds a recording, or the next cut of one.
    pub fn add(&mut self, recording: &Recording) {
        let run = recording.summary();
        let now = run.ended_unix_ns();
        if self.started_unix_ns == 0 {
            (self.started_unix_ns, self.host) = (run.started_unix_ns, run.machine.name);
        }
        self.updated_unix_ns = now;
        self.lost = [&self.lost, &run.lost].into_iter().sum();
        self.approximate = [&self.approximate, &run.approximate].into_iter().sum();
        let earlier = self.own_cost;
        self.own_cost = run.own_cost.map(|cost| earlier.map_or(cost, |it| cost.add_earlier(it)));
        let bystander_ns = run.own_cost.and_then(|cost| cost.bystander_ns).unwrap_or(0);
        self.probe_cost_ns = recording
            .sum_probe_ns()
            .map(|ns| ns + bystander_ns as f64)
            .filter(|_| run.calibration.is_some())
            .map(|ns| (ns as u64).saturating_add(self.probe_cost_ns.unwrap_or(0)));
        let other = Labels::other();
        let is_fresh = |series: &Series| {
            Duration::from_nanos(now.saturating_sub(series.active_unix_ns)) <= self.expire_after
        };

        let mut arrivals: Vec<_> = by_labels(recording).into_iter().collect();
        arrivals.sort_unstable_by(|(a, a_series), (b, b_series)| {
            (Reverse(a_series.cpu_ns), a).cmp(&(Reverse(b_series.cpu_ns), b))
        });
        let (known, new): (Vec<_>, Vec<_>) =
            arrivals.into_iter().partition(|(labels, _)| self.series.contains_key(labels));
        let mut series = std::mem::take(&mut self.series);
        let add = |series: &mut BTreeMap<Labels, Arc<Series>>, labels, arrival: Series| {
            let fresh =
                || Arc::new(Series { started_unix_ns: run.started_unix_ns, ..Series::default() });
            Arc::make_mut(series.entry(labels).or_insert_with(fresh)).add(&arrival, now);
        };
        known.into_iter().for_each(|(labels, arrival)| add(&mut series, labels, arrival));
        series.retain(|labels, series| is_fresh(series) || *labels == other);
        let mut held: HashMap<Labels, usize> = HashMap::default();
        series.keys().for_each(|labels| *held.entry(labels.overflow()).or_default() += 1);
        let mut may_evict = true;
        for (labels, arrival) in new {
            let free = self
                .most_series
                .saturating_sub(series.len() - usize::from(series.contains_key(&other)));
            let overflow = labels.overflow();
            let held = held.entry(overflow.clone()).or_default();
            let is_notable = recording.share(arrival.cpu_ns) >= EVICTION_CORES;
            // Arrivals come most expensive first, so once one fails to take a place, the rest would too.
            let mut takes_a_place = || {
                may_evict = may_evict && evict(&mut series, arrival.cpu_ns);
                may_evict
            };
            // A program may hold only as many as it leaves free, so there is room for the next.
            let labels = match () {
                () if (*held == 0 && free != 0)
                    || *held + 1 < free
                    || (is_notable && (free > 1 || takes_a_place())) =>
                {
                    labels
                }
                () if free != 0 || series.contains_key(&overflow) => overflow,
                () => other.clone(),
            };
            *held += usize::from(!series.contains_key(&labels));
            add(&mut series, labels, arrival);
        }
        self.series = series;
    }
}

/// Without this, trivial series that came first would keep a later culprit under "other" for ever.
fn evict(series: &mut BTreeMap<Labels, Arc<Series>>, newcomer_cpu_ns: u64) -> bool {
    let cheapest = series
        .iter()
        .filter(|(labels, _)| labels.source.raw() != OTHER)
        .min_by_key(|(_, series)| series.latest_cpu_ns);
    let outclassed =
        cheapest.filter(|(_, series)| series.latest_cpu_ns < newcomer_cpu_ns / EVICTION_FACTOR);
    outclassed
        .map(|(labels, _)| labels.clone())
        .is_some_and(|labels| series.remove(&labels).is_some())
}

fn by_labels(recording: &Recording) -> HashMap<Labels, Series> {
    let mut all: HashMap<Labels, Series> = HashMap::default();
    for row in recording.exported_rows().iter().filter(|row| !row.is_pause()) {
        let container = row.who.origin.short_container().unwrap_or_default();
        let series = all
            .entry(Labels {
                host: row.who.host.as_ref().map(Name::escaped).unwrap_or_default(),
                program: row.who.comm.escaped(),
                container: container.escaped(),
                source: row.source.escaped(),
            })
            .or_default();
        series.usage.add(&row.usage);
        series.cpu_ns = series.usage.cpu_ns();
        for stall in row.detail.targets.iter().filter_map(|target| target.stall) {
            series.stalled_ns = Some(stall.total_ns.saturating_add(series.stalled_ns.unwrap_or(0)));
        }
    }
    all
}

impl Series {
    fn add(&mut self, arrival: &Self, now: u64) {
        self.usage.add(&arrival.usage);
        self.cpu_ns = self.cpu_ns.saturating_add(arrival.cpu_ns);
        self.stalled_ns = arrival
            .stalled_ns
            .map(|ns| ns.saturating_add(self.stalled_ns.unwrap_or(0)))
            .or(self.stalled_ns);
        (self.active_unix_ns, self.latest_cpu_ns) = (now, arrival.cpu_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::sample;

    fn at(minute: u64, rows: &[(&str, u64)]) -> Recording {
        let mut recording = sample::recording();
        recording.hosts[0].runs[0].started_unix_ns += minute * 60_000_000_000;
        recording.rows =
            rows.iter().map(|&(comm, queries)| sample::row(comm, "times", queries, 1000)).collect();
        recording
    }

    fn queries(metrics: &Metrics) -> Vec<(&str, u64)> {
        metrics
            .series
            .iter()
            .map(|(labels, series)| (labels.program.raw(), series.usage.queries))
            .collect()
    }

    #[test]
    fn a_program_with_many_sources_keeps_its_overflow_and_leaves_room() {
        let (mut metrics, mut many) = (Metrics::new(100, Duration::MAX), at(0, &[]));
        many.rows =
            (0..1000).map(|at| sample::row("reader", &format!("/sys/{at}"), 1, 1000)).collect();
        metrics.add(&many);
        metrics.add(&at(1, &[("later", 1)]));
        let total = |program| {
            queries(&metrics).iter().filter(|it| it.0 == program).map(|it| it.1).sum::<u64>()
        };
        assert_eq!((total("reader"), total("later"), metrics.series.len()), (1000, 1, 52));
    }

    #[test]
    fn series_are_bounded_make_way_for_a_culprit_and_expire() {
        let mut metrics = Metrics::new(2, Duration::from_secs(600));
        metrics.add(&at(0, &[("a", 30), ("b", 20), ("c", 10)]));
        metrics.add(&at(1, &[("a", 30), ("d", 40)]));
        assert_eq!(queries(&metrics), [("a", 60), ("b", 20), ("other", 50)]);
        metrics.add(&at(2, &[("culprit", 900_000)]));
        assert_eq!(queries(&metrics), [("a", 60), ("culprit", 900_000), ("other", 50)]);
        metrics.add(&at(12, &[]));
        assert_eq!(queries(&metrics), [("culprit", 900_000), ("other", 50)]);
    }
}
