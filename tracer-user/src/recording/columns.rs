//! The columns of a row. The report, the live view, the page, `diff` and CSV each pick from these.

use super::{Distribution, Memory, Name, Recording, Row, Usage, Who};
use crate::os::wall_clock;

/// What is in a cell. `None` is unknown.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Process(&'a Who),
    Name(Option<Name>),
    /// One of a few words.
    Word(String),
    /// A number that names something, such as a PID.
    Id(Option<u64>),
    Count(Option<u64>),
    Nanoseconds(Option<u64>),
    /// A share of a core.
    Cores(f64),
    PerSecond(f64),
    Bytes(Option<u64>),
    Memory(Option<Memory>),
    Buckets(&'a Distribution),
    /// A number that sampling has made an estimate.
    Estimate(Box<Self>),
}

impl Value<'_> {
    pub fn mark_estimate(self, is_estimate: bool) -> Self {
        if is_estimate { Self::Estimate(Box::new(self)) } else { self }
    }
}

fn format_flag(is_set: bool) -> Value<'static> {
    Value::Word(is_set.to_string())
}

/// A time from `usage`, which is an estimate if its calls were sampled.
fn label_time(usage: &Usage, ns: Option<u64>) -> Value<'static> {
    Value::Nanoseconds(ns).mark_estimate(ns.is_some() && usage.has_estimated_times())
}

fn label_cores(row: &Row, cores: f64) -> Value<'static> {
    Value::Cores(cores).mark_estimate(row.usage.has_estimated_times())
}

#[derive(Clone, Copy)]
pub struct Column {
    /// For people.
    pub title: &'static str,
    /// For programs. It must not change.
    pub name: &'static str,
    reader: Reader,
}

#[derive(Clone, Copy)]
enum Reader {
    Row(for<'a> fn(&Recording, &'a Row) -> Value<'a>),
    Usage(fn(&Usage) -> Value<'_>),
}

impl Column {
    pub fn value<'a>(&self, recording: &Recording, row: &'a Row) -> Value<'a> {
        match self.reader {
            Reader::Row(read) => read(recording, row),
            Reader::Usage(read) => read(&row.usage),
        }
    }
}

/// A column that also holds for the sum of several rows.
#[derive(Clone, Copy)]
pub struct Figure {
    pub title: &'static str,
    name: &'static str,
    pub value: fn(&Usage) -> Value<'_>,
}

impl Figure {
    pub const fn column(self) -> Column {
        Column { title: self.title, name: self.name, reader: Reader::Usage(self.value) }
    }
}

const fn column(
    title: &'static str,
    name: &'static str,
    read: for<'a> fn(&Recording, &'a Row) -> Value<'a>,
) -> Column {
    Column { title, name, reader: Reader::Row(read) }
}

const fn figure(title: &'static str, name: &'static str, value: fn(&Usage) -> Value<'_>) -> Figure {
    Figure { title, name, value }
}

fn name(name: &Option<Name>) -> Value<'static> {
    Value::Name(name.clone())
}

fn sum(values: &Distribution) -> Option<u64> {
    (!values.is_empty()).then(|| values.sum())
}

pub const PROCESS: Column = column("process", "process", |_, row| Value::Process(&row.who));
pub const HOST: Column = column("host", "host", |_, row| name(&row.who.host));
pub const CONTAINER: Column =
    column("container", "short_container", |_, row| Value::Name(row.who.origin.short_container()));
pub const SOURCE: Column =
    column("source", "source", |_, row| Value::Name(Some(row.source.clone())));
pub const ABOUT: Column = column("about", "target", |_, row| Value::Word(row.about.to_string()));
pub const CORES: Column =
    column("core", "cores", |recording, row| label_cores(row, recording.cores(row)));
pub const CORES_NOW: Column = column("now", "cores_now", |recording, row| {
    label_cores(row, recording.now(row, |slice| slice.cpu_ns))
});
pub const CORES_LATELY: Column = column("core", "cores_lately", |recording, row| {
    label_cores(row, recording.lately(row, |slice| slice.cpu_ns))
});
pub const RATE_LATELY: Column = column("per s", "rate_lately", |recording, row| {
    Value::PerSecond(1e9 * recording.lately(row, |slice| slice.queries))
        .mark_estimate(row.usage.has_estimated_queries())
});

pub const QUERIES: Figure = figure("queries", "queries", |it| {
    Value::Count(Some(it.queries)).mark_estimate(it.has_estimated_queries())
});
pub const ERRORS: Figure = figure("errors", "errors", |it| {
    Value::Count(Some(it.errors)).mark_estimate(it.has_estimated_queries())
});
pub const CPU: Figure = figure("CPU", "cpu_ns", |it| label_time(it, Some(it.cpu_ns())));
pub const P50: Figure =
    figure("p50", "latency_ns_p50", |it| label_time(it, it.latency_ns.median()));
pub const P99: Figure =
    figure("p99", "latency_ns_p99", |it| label_time(it, it.latency_ns.quantile(0.99)));
pub const MAX: Figure = figure("max", "latency_ns_max", |it| label_time(it, it.latency_ns.max()));
pub const MEMORY: Figure = figure("memory", "memory", |it| Value::Memory(it.memory()));
pub const SAMPLED: Figure =
    figure("sampled", "kernel_bytes_count", |it| Value::Count(Some(it.kernel_bytes.count())));

/// The counts of calls, which a benchmark's rows do not have.
pub const OF_CALLS: [Figure; 4] = [
    figure("calls", "calls", |it| Value::Count(Some(it.calls.total()))),
    ERRORS,
    figure("read", "bytes_read", |it| Value::Bytes(Some(it.bytes_read))),
    figure("off CPU", "off_cpu_ns", |it| Value::Nanoseconds(Some(it.off_cpu_ns))),
];

/// The columns of a CSV file. A new one goes last, since readers may count them.
#[rustfmt::skip]
pub const EXPORTED: &[Column] = &[
    column("pid", "pid", |_, row| Value::Id(row.who.pid.map(u64::from))),
    column("program", "comm", |_, row| Value::Name(Some(row.who.comm.clone()))),
    column("processes", "processes", |_, row| Value::Count(row.who.processes.count())),
    HOST,
    column("user", "user", |_, row| name(&row.who.origin.user)),
    column("executable", "executable", |_, row| name(&row.who.origin.executable)),
    column("cgroup", "cgroup", |_, row| name(&row.who.origin.cgroup)),
    column("container", "container", |_, row| name(&row.who.origin.container)),
    SOURCE,
    ABOUT,
    QUERIES.column(),
    CPU.column(),
    OF_CALLS[0].column(),
    OF_CALLS[1].column(),
    OF_CALLS[2].column(),
    OF_CALLS[3].column(),
    figure("timed", "latency_ns_count", |it| Value::Count(Some(it.latency_ns.count()))).column(),
    figure("total", "latency_ns_sum", |it| Value::Nanoseconds(sum(&it.latency_ns))).column(),
    P50.column(),
    P99.column(),
    MAX.column(),
    figure("latencies", "latency_ns_buckets", |it| Value::Buckets(&it.latency_ns)).column(),
    SAMPLED.column(),
    figure("total memory", "kernel_bytes_sum", |it| Value::Bytes(sum(&it.kernel_bytes))).column(),
    figure("memory p50", "kernel_bytes_p50", |it| Value::Bytes(it.kernel_bytes.median())).column(),
    figure("memory p99", "kernel_bytes_p99", |it| Value::Bytes(it.kernel_bytes.quantile(0.99))).column(),
    figure("memory max", "kernel_bytes_max", |it| Value::Bytes(it.kernel_bytes.max())).column(),
    figure("memories", "kernel_bytes_buckets", |it| Value::Buckets(&it.kernel_bytes)).column(),
    figure("estimated memory", "estimated_kernel_bytes", |it| Value::Bytes(it.estimated_kernel_bytes)).column(),
    figure("displaced", "displaced_ns", |it| Value::Nanoseconds(Some(it.displaced_ns))).column(),
    column("started", "started", |recording, _| Value::Word(wall_clock::rfc_3339(recording.span().start))),
    column("length", "duration_ns", |recording, row| Value::Nanoseconds(Some(recording.observed_ns(&row.who)))),
    figure("queries estimated", "has_estimated_queries", |it| format_flag(it.has_estimated_queries())).column(),
    figure("times estimated", "has_estimated_times", |it| format_flag(it.has_estimated_times())).column(),
];

/// `columns`, after that of the host if the recording has several.
pub fn with_host(recording: &Recording, columns: &[Column]) -> Vec<Column> {
    (recording.hosts.len() > 1).then_some(HOST).into_iter().chain(columns.iter().copied()).collect()
}
