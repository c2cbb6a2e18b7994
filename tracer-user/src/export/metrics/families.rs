//! Each metric, once, for both Prometheus and OTLP.

use super::{Metrics, Series};
use crate::recording::{Distribution, Name};

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    /// What is counted, in braces.
    Count(&'static str),
}

pub type LabelPairs = Vec<(&'static str, String)>;

pub struct Point<T> {
    pub labels: LabelPairs,
    pub started_unix_ns: u64,
    /// In nanoseconds, if the unit is seconds.
    pub value: T,
}

pub enum Points<'a> {
    Histogram(Vec<Point<&'a Distribution>>),
    Counter(Vec<Point<u64>>),
    Gauge(u64),
}

pub struct Family<'a> {
    /// As OTLP has it.
    pub name: &'static str,
    pub unit: Unit,
    pub help: &'static str,
    pub points: Points<'a>,
}

impl Family<'_> {
    /// By OpenTelemetry's standard translation, so that a query works on data that came either way.
    /// The encoder adds a counter's `_total`.
    pub fn prometheus_name(&self) -> String {
        self.name.replace('.', "_")
            + match self.unit {
                Unit::Seconds => "_seconds",
                Unit::Bytes => "_bytes",
                Unit::Count(_) => "",
            }
    }

    /// What to divide a value by.
    pub fn scale(&self) -> f64 {
        if matches!(self.unit, Unit::Seconds) { 1e9 } else { 1.0 }
    }
}

fn of_series<'a, T>(
    metrics: &'a Metrics,
    value: impl Fn(&'a Series) -> Option<T>,
) -> Vec<Point<T>> {
    let points = metrics.series.iter().filter_map(|(labels, series)| {
        Some(Point {
            value: value(series)?,
            labels: labels.pairs(),
            started_unix_ns: series.started_unix_ns,
        })
    });
    points.collect()
}

/// One with nothing measured is left out, since it would read as zero.
pub fn of(metrics: &Metrics) -> impl Iterator<Item = Family<'_>> {
    use Unit::*;
    let histogram = |of: fn(&Series) -> &Distribution| {
        Points::Histogram(of_series(metrics, |series| {
            Some(of(series)).filter(|values| !values.is_empty())
        }))
    };
    let counter = |value: fn(&Series) -> Option<u64>| Points::Counter(of_series(metrics, value));
    let point = |labels, value| Point { labels, started_unix_ns: metrics.started_unix_ns, value };
    let by_cause = |causes: std::collections::BTreeMap<Name, u64>| {
        Points::Counter(
            causes
                .into_iter()
                .map(|(cause, count)| point(vec![("cause", cause.to_string())], count))
                .collect(),
        )
    };
    let own = |value: Option<u64>| {
        Points::Counter(value.map(|value| point(Vec::new(), value)).into_iter().collect())
    };
    #[rustfmt::skip]
    let all = [
        ("tracer.query.duration", Seconds, "Latency of a query.", histogram(|it| &it.usage.latency_ns)),
        ("tracer.query.kernel", Bytes, "Kernel memory allocated by a query, of those that were sampled.", histogram(|it| &it.usage.kernel_bytes)),
        ("tracer.queries", Count("{query}"), "Queries begun.", counter(|it| Some(it.usage.queries))),
        ("tracer.estimated_queries", Count("{query}"), "The queries that are estimated by sampling.", counter(|it| Some(it.usage.estimated_queries).filter(|&count| count != 0))),
        ("tracer.estimated_calls", Count("{call}"), "The calls whose time is estimated by sampling.", counter(|it| Some(it.usage.untimed_calls.saturating_add(it.usage.estimated_calls)).filter(|&count| count != 0))),
        ("tracer.query.cpu", Seconds, "CPU time spent in the calls, without waiting.", counter(|it| Some(it.cpu_ns))),
        ("tracer.query.errors", Count("{error}"), "Calls that failed.", counter(|it| Some(it.usage.errors))),
        ("tracer.query.read", Bytes, "Bytes read.", counter(|it| Some(it.usage.bytes_read))),
        ("tracer.target.stall", Seconds, "Time that targets waited for their address-space lock behind the reads.", counter(|it| it.stalled_ns)),
        ("tracer.lost", Count("{call}"), "Calls and probe runs that were lost.", by_cause(metrics.lost.by_name())),
        ("tracer.approximate", Count("{event}"), "Things that were counted less exactly than usual.", by_cause(metrics.approximate.by_name())),
        ("tracer.cpu", Seconds, "CPU time of the tracer process.", own(metrics.own_cost.map(|it| it.starting_ns.saturating_add(it.tracing_ns)))),
        ("tracer.probe.estimated_cpu", Seconds, "An estimate of what the probes added to the calls of all processes.", own(metrics.probe_cost_ns)),
        ("tracer.otlp.failed_pushes", Count("{push}"), "Pushes that were given up or rejected.", own(metrics.failed_pushes)),
        ("tracer.series", Count("{series}"), "Sets of labels in use.", Points::Gauge(metrics.series.len() as u64)),
    ];
    all.into_iter().map(|(name, unit, help, points)| Family { name, unit, help, points }).filter(
        |family| match &family.points {
            Points::Histogram(points) => !points.is_empty(),
            Points::Counter(points) => !points.is_empty(),
            Points::Gauge(_) => true,
        },
    )
}
