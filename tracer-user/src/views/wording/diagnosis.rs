//! A process's cost, patterns and remedies in words.

use super::{
    phrases::format_cores,
    units,
    units::{count, counted, percent, time},
};
use crate::{
    analysis::{
        diagnosis::Diagnosis,
        findings::{Finding, Reason},
        patterns::{Pattern, Population, Scan},
        remedies::{Checked, Program, Remedy},
    },
    os::wall_clock,
    recording::{Peak, Recording, Row, source},
};

/// Why a process is reported, with its whole bill and its peak.
pub fn reasons(recording: &Recording, finding: &Finding, diagnosis: &Diagnosis) -> String {
    let in_all = diagnosis.process_cores.map(|all| format!(", of {} in all", percent(all)));
    let cost =
        format!("{} of a core in queries{}", format_cores(finding), in_all.unwrap_or_default());
    let peak =
        finding.peak.filter(|_| recording.duration_ns >= 2 * Peak::SHORTEST_NS).map(|peak| {
            let at = wall_clock::time_within(&recording.span(), peak.started_unix_ns);
            format!("peak {} at {at}", percent(peak.cores()))
        });
    let phrase = |reason: &Reason| match *reason {
        Reason::ShareOfCore(_) | Reason::Burst => None,
        Reason::QueriesPerSecond(rate) => {
            Some(format!("{} queries a second", units::rounded(rate)))
        }
        Reason::SlowQuery { source, latency_ns, off_cpu } => {
            let waiting = if off_cpu > 0.5 { ", mostly waiting" } else { "" };
            Some(format!("one query of {source} took {}{waiting}", time(latency_ns)))
        }
        Reason::Unanswered { source, age_ns } => {
            Some(format!("a read of {source} has not returned in {}", time(age_ns)))
        }
    };
    let parts = [cost].into_iter().chain(peak).chain(finding.reasons.iter().filter_map(phrase));
    parts.collect::<Vec<_>>().join("; ")
}

pub fn pattern(recording: &Recording, pattern: &Pattern) -> String {
    match *pattern {
        Pattern::Scan(ref it) => scan(recording, it),
        Pattern::Burst { row, queries } => {
            let mean = if row.usage.bursts > 1 { " on average" } else { "" };
            let every = row.usage.steady_period_ns().map(|ns| format!(", every {}", time(ns)));
            format!(
                "It asks for {} {} times in a burst{mean}{}",
                row.source,
                count(queries),
                every.unwrap_or_default()
            )
        }
        Pattern::TinyReads(Row { source, usage, .. }) => format!(
            "It reads {source} {} at a time: {} reads a query",
            units::bytes(usage.bytes_read as f64 / usage.calls.read as f64),
            count(usage.calls.read / usage.queries.max(1))
        ),
        Pattern::AlwaysFails(row) => {
            format!("All {} for {} failed", counted(row.usage.errors, "call"), row.source)
        }
    }
}

fn scan(recording: &Recording, scan: &Scan) -> String {
    const FILES_NAMED: usize = 3;
    let what = format!(
        "{} of each of {} {}",
        counted(scan.files, "file"),
        count(scan.breadth),
        scan.of.plural()
    );
    let what = scan
        .threads
        .map_or(what.clone(), |threads| format!("{what} or their {} threads", count(threads)));
    let when = match (scan.period_ns, scan.rounds) {
        (Some(period_ns), _) => format!("Every {} it reads {what}", time(period_ns)),
        (None, 1) => format!("It read {what}"),
        (None, rounds) => format!("It read {what}, {} times", count(rounds)),
    };
    let cores = |row: &&Row| recording.cores(row);
    let name = |row: &&Row| {
        let source = row.source.to_string();
        // A thread's file has the same name as its process's.
        let of_thread = source.find("<tid>/").filter(|_| scan.of == Population::Processes);
        let start =
            of_thread.or(source.rfind(">/").map(|at| at + 2)).filter(|_| source.starts_with('/'));
        let leaf = &source[start.unwrap_or(0)..];
        let repeats =
            Some(scan.repeats(row)).filter(|&it| it >= 1.5 && !source::has_inner_id(&row.source));
        let repeats = repeats.map(|repeats| format!(" ×{repeats:.0}")).unwrap_or_default();
        format!("{leaf}{repeats} {}", percent(cores(row)))
    };
    let named: Vec<_> = scan.rows.iter().take(FILES_NAMED).map(name).collect();
    let more = if scan.rows.len() > FILES_NAMED { ", …" } else { "" };
    format!(
        "{when}: {} of a core ({}{more})",
        percent(scan.rows.iter().map(cores).sum()),
        named.join(", ")
    )
}

/// How often a row's answer stays as it was, if that is known and is most of the time.
pub fn sameness(recording: &Recording, row: &Row) -> Option<String> {
    let usage = &row.usage;
    let shown = |share: f64| match share {
        0.99..1.0 => format!("{:.1}%", (share * 1000.0).floor() / 10.0),
        _ => percent(share),
    };
    if let Some(share) = row.same_share() {
        let compared = count(usage.compared_answers);
        return (share >= 0.5).then(|| {
            format!(
                "{} gave the same answer as the one before, of {compared} compared",
                shown(share)
            )
        });
    }
    let askers =
        row.detail.gauges.targets.unwrap_or(1).max(row.detail.threads.iter().count() as u64);
    let ticks = (recording.active_ns(row) / source::TICK_NS + 1).saturating_mul(askers);
    let share = 1.0 - ticks as f64 / usage.queries as f64;
    (source::moves_by_ticks(&row.source) && share >= 0.5).then(|| {
        format!(
            "Its times move every 10 ms, so at least {} of the queries saw no change",
            shown(share)
        )
    })
}

pub fn remedy(remedy: &Remedy) -> String {
    let saving = remedy.cores_freed.map_or("not priced".into(), |cores| {
        let freed = format!("{} of a core", percent(cores));
        match remedy.times_cheaper {
            Some(gain) => format!("about {} cheaper, frees {freed}", units::factor(gain)),
            None => format!("frees about {freed}"),
        }
    });
    let doubt =
        if remedy.is_slowed_by_hooks { " (uncertain: priced under another tracer)" } else { "" };
    let caveat = remedy.caveat.map(|caveat| format!(" Caveat: {caveat}."));
    let program = remedy.program.map(|Program { name, versions, checked }| {
        let untried =
            if *checked == Checked::FromDocs { "; from its docs, not tested" } else { "" };
        format!(" ({name}: {versions}{untried})")
    });
    format!(
        "{}: {saving}{doubt}.{}{}",
        remedy.advice,
        caveat.unwrap_or_default(),
        program.unwrap_or_default()
    )
}
