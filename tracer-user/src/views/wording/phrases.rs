//! The sentences that every view of a recording shares.

use super::{
    units,
    units::{count, counted, mark_estimate, percent, time},
};
use crate::{
    analysis::findings::{
        Finding, REPORTED_FROM_CORES, REPORTED_FROM_LATENCY, REPORTED_FROM_PEAK,
        REPORTED_FROM_RATE, SHORTEST_JUDGED_NS,
    },
    methods::Method,
    os::wall_clock,
    recording::{Bench, MethodResult, Price, Processes, Recording, Row, Run, Usage, Who},
};

pub fn headline(recording: &Recording) -> String {
    let Run { machine, scope, .. } = recording.summary();
    let kernels = recording.runs().map(|run| format!("Linux {}", run.machine.kernel));
    let cpus = recording.runs().map(|run| counted(run.machine.cpus.into(), "CPU"));
    let engines = recording.runs().map(|run| format!(", {} engine", run.engine));
    format!(
        "{}, {} of {scope} on {} ({}, {}){}",
        wall_clock::date_and_time(recording.span().start),
        units::length(recording.duration_ns),
        machine.name,
        shared(kernels, "several kernels").unwrap_or(format!("Linux {}", machine.kernel)),
        shared(cpus, "several sizes").unwrap_or(counted(machine.cpus.into(), "CPU")),
        shared(engines, ", several engines").unwrap_or_default(),
    )
}

/// What all of `facts` say, or `otherwise` if they differ.
fn shared(mut facts: impl Iterator<Item = String>, otherwise: &str) -> Option<String> {
    let first = facts.next()?;
    Some(if facts.all(|fact| fact == first) { first } else { otherwise.into() })
}

/// Tells a benchmark from the others, if the recording has several.
pub fn bench_title(recording: &Recording, bench: &Bench) -> Option<String> {
    recording.benches().nth(1)?;
    let number = recording.benches().position(|other| std::ptr::eq(other, bench))? + 1;
    Some(format!("Benchmark #{number}, on {} (Linux {})", bench.machine.name, bench.machine.kernel))
}

/// A process in a few characters.
pub fn process(who: &Who) -> String {
    match (who.pid, who.processes.many()) {
        (Some(pid), _) => format!("{} {pid}", who.comm),
        (None, Some(many)) => format!("{} ×{}", who.comm, count(many)),
        (None, _) => who.comm.to_string(),
    }
}

fn pid(pid: Option<u32>) -> String {
    pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
}

pub fn process_alone(who: &Who) -> String {
    let own = match who.processes {
        Processes::Counted(many @ 2..) => format!(" ({} processes)", count(many)),
        Processes::Unknown => " (all that found no room)".to_owned(),
        Processes::Counted(_) => pid(who.pid),
    };
    format!("{}{own}", who.comm)
}

/// A process, with its parent.
pub fn process_in_full(who: &Who) -> String {
    let parent =
        who.parent_comm.as_ref().map(|comm| format!(", started by {comm}{}", pid(who.parent_pid)));
    process_alone(who) + &parent.unwrap_or_default()
}

/// A row's main figures, for the views that have no table for them.
pub fn figures(recording: &Recording, row: &Row) -> String {
    let label_time = |text| mark_estimate(text, row.usage.has_estimated_times());
    let (usage, latency) = (&row.usage, &row.usage.latency_ns);
    format!(
        "{}, {} of a core; p50 {}, p99 {}, max {}; kernel memory {}",
        mark_estimate(counted(usage.queries, "query"), usage.has_estimated_queries()),
        label_time(percent(recording.cores(row))),
        label_time(time(latency.median())),
        label_time(time(latency.quantile(0.99))),
        label_time(time(latency.max())),
        units::memory(usage.memory()),
    )
}

pub fn source_and_latency(Row { source, usage, .. }: &Row) -> String {
    let (median, max) = (time(usage.latency_ns.median()), time(usage.latency_ns.max()));
    format!("{} of {source}: p50 {median}, max {max}", counted(usage.queries, "query"))
}

/// How many times a latency is that of a fast path.
pub fn ratio(latency_ns: Option<f64>, fast_path: &Price) -> String {
    let ratio =
        latency_ns.zip(fast_path.p50_ns.filter(|&ns| ns > 0.0)).map(|(ns, fast_ns)| ns / fast_ns);
    ratio.map_or(units::UNKNOWN.into(), units::factor)
}

pub fn fast_path(price: &Price) -> String {
    format!(
        "{}{}",
        price.name,
        if price.name.raw() == Method::Vdso.name() { " (wall time)" } else { "" }
    )
}

/// A benchmarked method's name, with the marks that the notes explain.
pub fn method(method: &MethodResult) -> String {
    let batched = if method.batch > Some(1) { " *" } else { "" };
    format!("{}{batched}{}", method.name, if method.is_slowed_by_hooks { " !" } else { "" })
}

pub fn nobody_reported(recording: &Recording) -> String {
    if recording.rows.is_empty() {
        return "No query was seen. If you expected some, check the scope and the names in the first line.".into();
    }
    let is_short = recording.duration_ns < SHORTEST_JUDGED_NS;
    format!(
        "No process reached {} of a core, {} in one second, {} queries a second, or {} ms in one query{}.",
        percent(REPORTED_FROM_CORES).replace(".0", ""),
        percent(REPORTED_FROM_PEAK),
        count(REPORTED_FROM_RATE as u64),
        REPORTED_FROM_LATENCY.as_millis(),
        if is_short { ", if this short run is counted as a whole second" } else { "" }
    )
}

/// Where a row's time went, and what its figures rest on.
pub fn breakdown(usage: &Usage) -> String {
    let total_ns = usage.time_ns.total().max(1) as f64;
    let share = |ns: u64| percent(ns as f64 / total_ns);
    let used = usage.time_ns.named().into_iter().filter(|&(_, ns)| ns != 0);
    let split: Vec<_> = used.map(|(operation, ns)| format!("{operation} {}", share(ns))).collect();
    let mut calls = counted(usage.calls.total(), "call");
    if split.len() > 1 {
        calls += &format!(" ({})", split.join(", "));
    }
    let parts = [
        Some(calls),
        (usage.errors != 0).then(|| counted(usage.errors, "error")),
        (usage.bytes_read != 0).then(|| {
            let each = |total: u64| total as f64 / usage.queries.max(1) as f64;
            let reads = usage
                .calls
                .read
                .saturating_add(usage.calls.getdents)
                .saturating_add(usage.calls.readlink);
            let reads = Some(each(reads))
                .filter(|&reads| reads > 2.5)
                .map(|reads| format!(" in {} reads", units::rounded(reads.round())));
            format!("{} a query{}", units::bytes(each(usage.bytes_read)), reads.unwrap_or_default())
        }),
        (usage.off_cpu_share() >= 0.1).then(|| {
            format!(
                "{} on CPU and {} blocked or preempted",
                time(usage.cpu_ns()),
                time(usage.off_cpu_ns)
            )
        }),
        (!usage.kernel_bytes.is_empty())
            .then(|| format!("memory sampled in {}", counted(usage.kernel_bytes.count(), "query"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn stacks_hint(recording: &Recording) -> Option<&'static str> {
    let has_stacks = recording.runs().any(|run| run.samples_stacks)
        || recording.rows.iter().any(|row| !row.detail.user_stacks.is_empty());
    (!has_stacks).then_some("`tracer run --stacks` would show the code that asks.")
}

/// The share of a core that a finding's queries take.
pub fn format_cores(finding: &Finding) -> String {
    let is_estimate = finding.rows.iter().any(|row| row.usage.has_estimated_times());
    mark_estimate(percent(finding.cores), is_estimate)
}
