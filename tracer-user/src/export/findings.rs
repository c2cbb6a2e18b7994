//! The findings as JSON, for `--json`. `docs/usage.md` describes it.

use serde_json::{Value, json};

use crate::{
    analysis::{
        diagnosis::Diagnosis, findings, findings::Finding, patterns::Pattern, pools,
        remedies::Remedy,
    },
    os::wall_clock,
    recording::{Recording, Row, SlowQuery},
};

/// One line.
pub fn json(recording: &Recording) -> String {
    let recording = &*pools::gather(recording);
    let findings: Vec<_> =
        findings::of(recording).iter().map(|it| finding(recording, it)).collect();
    let report = json!({
        "started": wall_clock::rfc_3339(recording.span().start),
        "started_unix_ns": recording.span().start,
        "duration_ns": recording.duration_ns,
        "is_excerpt": recording.runs().any(|run| run.is_excerpt),
        "lost": recording.lost().total(),
        "tracer_cores": recording.estimate_own_cores().map(|own| json!({
            "process": own.process,
            "traced_calls": own.traced_calls,
            "other_calls": own.other_calls,
            "total": own.sum(),
        })),
        "findings": findings,
    });
    format!("{report}\n")
}

fn finding(recording: &Recording, finding: &Finding) -> Value {
    let (who, diagnosis) = (finding.who, Diagnosis::of(recording, &finding.rows));
    let row = |row: &&Row| {
        json!({
            "source": row.source,
            "target": row.about,
            "queries": row.usage.queries,
            "cores": recording.cores(row),
            "same_answers": row.same_share(),
            "has_estimated_queries": row.usage.has_estimated_queries(),
            "has_estimated_times": row.usage.has_estimated_times(),
        })
    };
    let slow_query = |(row, query): (&Row, &SlowQuery)| {
        let mut query = json!(query);
        query["source"] = json!(row.source);
        query
    };
    let peak = finding.peak.map(|peak| {
        json!({
            "cores": peak.cores(),
            "started": wall_clock::rfc_3339(peak.started_unix_ns),
            "started_unix_ns": peak.started_unix_ns,
        })
    });
    json!({
        "comm": who.comm,
        "pid": who.pid,
        "processes": who.processes,
        "host": who.host,
        "origin": who.origin,
        "cores": finding.cores,
        "process_cores": diagnosis.process_cores,
        "peak": peak,
        "slowest": finding.slowest().into_iter().map(slow_query).collect::<Value>(),
        "patterns": diagnosis.patterns.iter().map(pattern).collect::<Value>(),
        "remedies": diagnosis.remedies.iter().map(remedy).collect::<Value>(),
        "rows": finding.rows.iter().map(row).collect::<Value>(),
    })
}

fn pattern(pattern: &Pattern) -> Value {
    match pattern {
        Pattern::Scan(scan) => json!({
            "kind": "scan",
            "of": scan.of.plural(),
            "breadth": scan.breadth,
            "files": scan.files,
            "threads": scan.threads,
            "rounds": scan.rounds,
            "period_ns": scan.period_ns,
        }),
        Pattern::Burst { row, queries } => {
            json!({"kind": "burst", "source": row.source, "queries": queries})
        }
        Pattern::TinyReads(row) => json!({"kind": "tiny_reads", "source": row.source}),
        Pattern::AlwaysFails(row) => json!({"kind": "always_fails", "source": row.source}),
    }
}

fn remedy(remedy: &Remedy) -> Value {
    json!({
        "kind": remedy.kind,
        "advice": remedy.advice,
        "caveat": remedy.caveat,
        "program": remedy.program,
        "times_cheaper": remedy.times_cheaper,
        "cores_freed": remedy.cores_freed,
    })
}
