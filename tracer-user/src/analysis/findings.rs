//! Picks out of a recording what a reader should see first.

use std::{cmp::Reverse, ops::Range, time::Duration};

use foldhash::HashMap;
use tracer_ebpf::calls::SourceKind;

use crate::recording::{
    Host, Name, Peak, Recording, Row, SlowQuery, Usage, Who, over_time, source,
};

pub const REPORTED_FROM_CORES: f64 = 0.01;
pub const REPORTED_FROM_PEAK: f64 = 0.1;
pub const REPORTED_FROM_RATE: f64 = 1000.0;
pub const REPORTED_FROM_LATENCY: Duration = Duration::from_millis(25);
/// A shorter run is judged as if it had been this long, or any single `cat` would be reported.
pub const SHORTEST_JUDGED_NS: u64 = 1_000_000_000;

/// Why a process is reported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason<'a> {
    ShareOfCore(f64),
    QueriesPerSecond(f64),
    /// Its peak, though it is cheap on average.
    Burst,
    /// `off_cpu` is the share of its row's time that was not spent on a CPU.
    SlowQuery {
        source: &'a Name,
        latency_ns: u64,
        off_cpu: f64,
    },
    Unanswered {
        source: &'a Name,
        age_ns: u64,
    },
}

/// A process that hammers /proc or the CPU clocks.
pub struct Finding<'a> {
    pub who: &'a Who,
    pub reasons: Vec<Reason<'a>>,
    /// Those that it is reported for come first, and then the most expensive.
    pub rows: Vec<&'a Row>,
    pub cpu_ns: u64,
    pub cores: f64,
    /// `None` if the time of day is not known.
    pub peak: Option<Peak>,
}

pub struct Analysis<'a> {
    /// Most expensive first, as are the rest.
    pub findings: Vec<Finding<'a>>,
    /// Each way of asking for CPU time that was seen, over all processes.
    pub methods: Vec<(&'a Name, Usage)>,
    /// The rows of the processes that are not reported.
    pub rest: Vec<&'a Row>,
}

impl<'a> Analysis<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        let (findings, mut by_cost) = (of(recording), recording.rows_by_cost());
        let mut methods: HashMap<&Name, Usage> = HashMap::default();
        for &row in &by_cost {
            if source::kind(&row.source) == SourceKind::CpuTime && row.usage.queries != 0 {
                methods.entry(&row.source).or_default().add(&row.usage);
            }
        }
        let mut methods: Vec<_> = methods.into_iter().collect();
        methods.sort_by_key(|(name, usage)| (Reverse(usage.latency_ns.median()), *name));

        let reported: foldhash::HashSet<_> = findings.iter().map(|finding| finding.who).collect();
        by_cost.retain(|row| !reported.contains(&row.who));
        Self { findings, methods, rest: by_cost }
    }
}

/// The processes that are reported, the most expensive first.
pub fn of(recording: &Recording) -> Vec<Finding<'_>> {
    let mut processes: HashMap<&Who, Vec<&Row>> = HashMap::default();
    recording
        .rows_by_cost()
        .into_iter()
        .for_each(|row| processes.entry(&row.who).or_default().push(row));
    let has_clock = |host: &Host| host.runs.iter().all(|run| run.version_1_merge.is_none());
    let intervals: Vec<_> = recording
        .hosts
        .iter()
        .map(|host| if has_clock(host) { host.intervals() } else { Vec::new() })
        .collect();
    let intervals_of = |who| intervals.get(recording.host_of(who)).map_or(&[][..], Vec::as_slice);
    let mut findings: Vec<_> = processes
        .into_iter()
        .filter_map(|(who, rows)| judge(recording, intervals_of(who), who, rows))
        .collect();
    findings.sort_by(|a, b| b.cores.total_cmp(&a.cores).then_with(|| a.who.cmp(b.who)));
    findings
}

fn judge<'a>(
    recording: &Recording,
    intervals: &[Range<u64>],
    who: &'a Who,
    rows: Vec<&'a Row>,
) -> Option<Finding<'a>> {
    let cpu_ns = rows.iter().fold(0, |total: u64, row| total.saturating_add(row.usage.cpu_ns()));
    let brevity =
        recording.observed_ns(who).min(SHORTEST_JUDGED_NS) as f64 / SHORTEST_JUDGED_NS as f64;
    let cores: f64 = rows.iter().map(|row| recording.cores(row)).sum();
    let rate: f64 = rows.iter().map(|row| recording.rate(row)).sum();
    let slowest = |of: fn(&Row) -> Option<u64>| {
        let timed = rows.iter().filter_map(|&row| Some((of(row)?, row)));
        let is_slow = |&(ns, row): &(u64, &Row)| {
            Duration::from_nanos(ns) >= REPORTED_FROM_LATENCY
                && source::kind(&row.source) != SourceKind::Waits
        };
        timed.filter(is_slow).max_by_key(|&(ns, _)| ns)
    };
    let peak = std::cell::LazyCell::new(|| over_time::peak(intervals, &rows));
    let is_costly = cores * brevity >= REPORTED_FROM_CORES;
    // Most processes have not used enough in all, and finding a peak takes a while.
    let has_burst = || {
        cores * recording.observed_ns(who) as f64 >= REPORTED_FROM_PEAK * Peak::SHORTEST_NS as f64
            && peak.is_some_and(|peak| peak.cores() >= REPORTED_FROM_PEAK)
    };
    let reasons: Vec<_> = [
        is_costly.then_some(Reason::ShareOfCore(cores)),
        (!is_costly && has_burst()).then_some(Reason::Burst),
        (rate * brevity >= REPORTED_FROM_RATE).then_some(Reason::QueriesPerSecond(rate)),
        slowest(get_max_own_latency_ns).map(|(latency_ns, row)| Reason::SlowQuery {
            source: &row.source,
            latency_ns,
            off_cpu: row.usage.off_cpu_share(),
        }),
        slowest(|row| row.detail.in_flight.iter().map(|read| read.age_ns).max())
            .map(|(age_ns, row)| Reason::Unanswered { source: &row.source, age_ns }),
    ]
    .into_iter()
    .flatten()
    .collect();
    if reasons.is_empty() {
        return None;
    }
    let peak = *peak;
    let mut finding = Finding { who, reasons, rows, cpu_ns, cores, peak };
    // A query that only waited costs little, and must not drop out of sight for that.
    let mut rows = finding.rows.clone();
    let is_costly = matches!(
        finding.reasons[0],
        Reason::ShareOfCore(_) | Reason::Burst | Reason::QueriesPerSecond(_)
    );
    rows.sort_by_key(|row| (!finding.is_due_to(row), !is_costly && !finding.is_slow(row)));
    finding.rows = rows;
    Some(finding)
}

/// The longest latency of a query in `row`, less its wait for a CPU where that is recorded.
fn get_max_own_latency_ns(row: &Row) -> Option<u64> {
    let slowest = row.detail.slowest.iter().find(|query| query.cpu_wait_ns.is_some());
    slowest.map(SlowQuery::get_own_latency_ns).or(row.usage.latency_ns.max())
}

impl<'a> Finding<'a> {
    /// Its slowest queries, the slowest first.
    pub fn slowest(&self) -> Vec<(&'a Row, &'a SlowQuery)> {
        let rows = self.rows.iter().filter(|row| source::kind(&row.source) != SourceKind::Waits);
        let mut queries: Vec<_> = rows
            .flat_map(|&row| row.detail.slowest.iter().map(move |query| (row, query)))
            .collect();
        queries.sort_by_key(|(_, query)| Reverse(query.get_own_latency_ns()));
        queries
    }

    /// Whether `row` is a large part of why the process is reported.
    pub fn is_due_to(&self, row: &Row) -> bool {
        std::ptr::eq(row, self.rows[0])
            || row.usage.cpu_ns() >= self.cpu_ns / 10
            || self.is_slow(row)
    }

    /// Whether the process is reported for a slow query in `row`.
    pub fn is_slow(&self, row: &Row) -> bool {
        self.reasons.iter().any(|reason| match *reason {
            Reason::SlowQuery { source, .. } | Reason::Unanswered { source, .. } => {
                *source == row.source
            }
            Reason::ShareOfCore(_) | Reason::Burst | Reason::QueriesPerSecond(_) => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{Run, merge::merge, sample};

    fn reasons(duration_ns: u64, rows: &[(&str, u64, u64)]) -> Vec<String> {
        let rows = rows
            .iter()
            .map(|&(source, queries, ns)| sample::row("app", source, queries, ns))
            .collect();
        let recording = Recording::of_run(Run { duration_ns, ..sample::run() }, rows);
        let kind = |reason: &Reason| {
            format!("{reason:?}").chars().take_while(char::is_ascii_alphabetic).collect()
        };
        of(&recording).iter().flat_map(|finding| &finding.reasons).map(kind).collect()
    }

    #[test]
    fn each_threshold_is_reached_at_its_value_and_not_below() {
        for (reason, queries, ns) in [
            ("ShareOfCore", 100, 200_000),
            ("QueriesPerSecond", 2000, 9),
            ("SlowQuery", 1, 25_000_000),
        ] {
            let length_ns = if queries == 1 { 9_000_000_000 } else { 2_000_000_000 };
            assert_eq!(reasons(length_ns, &[("times", queries, ns)]), [reason]);
            assert!(reasons(length_ns, &[("times", (queries - 1).max(1), ns - 1)]).is_empty());
        }
    }

    #[test]
    fn one_busy_second_in_an_hour_is_reported_with_its_time() {
        let burst = |queries| sample::over_seconds(3600, (0..queries).map(|_| (1800, 1_000_000)));
        let recording = burst(100);
        let [Finding { reasons, peak: Some(peak), .. }] = &of(&recording)[..] else { panic!() };
        assert_eq!((&reasons[..], peak.cores()), (&[Reason::Burst][..], 0.1));
        assert_eq!(peak.started_unix_ns, recording.span().start + 1800 * sample::SECOND);
        assert!(of(&burst(99)).is_empty());
    }

    #[test]
    fn a_process_is_judged_by_all_its_sources_together() {
        assert_eq!(
            reasons(2_000_000_000, &[("times", 1000, 9), ("/proc/stat", 1000, 9)]),
            ["QueriesPerSecond"]
        );
    }

    #[test]
    fn a_short_run_is_judged_as_a_second_and_waiting_for_the_log_is_not_slow() {
        assert!(reasons(1_000_000, &[("/proc/stat", 5, 100_000)]).is_empty());
        assert!(reasons(9_000_000_000, &[("/proc/kmsg", 1, 30_000_000)]).is_empty());
    }

    #[test]
    fn each_row_is_in_a_finding_or_in_the_rest_and_only_cpu_clocks_are_methods() {
        let recording = sample::busy();
        let Analysis { findings, methods, rest } = Analysis::of(&recording);
        let sizes: Vec<_> = findings.iter().map(|it| (it.who.comm.raw(), it.rows.len())).collect();
        assert_eq!((sizes, rest.len()), (vec![("java", 2), ("exporter", 1)], 1));
        let methods: Vec<_> = methods.iter().map(|(name, _)| name.raw()).collect();
        assert_eq!(methods, ["/proc/<pid>/task/<tid>/stat", "getrusage(self)"]);
    }

    #[test]
    fn hosts_that_were_watched_for_different_times_are_ranked_by_their_shares() {
        let on = |host: &str, seconds: u32, latency_ns| {
            let mut recording =
                sample::over_seconds(seconds, (0..seconds).map(|at| (at, latency_ns)));
            recording.hosts[0].name = host.into();
            recording
        };
        let merged =
            merge(vec![on("long", 600, 20_000_000), on("brief", 10, 900_000_000)]).unwrap();
        assert_eq!(of(&merged).iter().map(|it| it.cores).collect::<Vec<_>>(), [0.9, 0.02]);
        assert_eq!(merged.cores(merged.rows_by_cost()[0]), 0.9);
    }
}
