//! A process in one line: its cost, its pattern and its first remedy, in a few words each.

use super::{
    phrases, units,
    units::{UNKNOWN, count, percent, time},
};
use crate::{
    analysis::{
        diagnosis::Diagnosis,
        findings::{Finding, Reason},
        patterns::Pattern,
        remedies::Remedy,
    },
    os::wall_clock,
    recording::{Name, Recording, Row},
};

pub const TITLES: [&str; 5] = ["process", "in queries", "in all", "pattern", "first remedy"];

/// A cell for each of [`TITLES`].
pub fn cells(recording: &Recording, finding: &Finding, diagnosis: &Diagnosis) -> [String; 5] {
    let host = finding.who.host.as_ref().map(|host| format!(" on {host}"));
    [
        phrases::process(finding.who) + &host.unwrap_or_default(),
        phrases::format_cores(finding),
        diagnosis.process_cores.map_or(UNKNOWN.into(), percent),
        pattern(recording, finding, diagnosis),
        diagnosis.remedies.first().map_or(UNKNOWN.into(), remedy),
    ]
}

/// The culprits for which the table has no room.
pub fn more(findings: &[Finding]) -> Option<String> {
    let cores = percent(findings.iter().map(|finding| finding.cores).sum());
    (!findings.is_empty())
        .then(|| format!("and {} more, with {cores} of a core", count(findings.len() as u64)))
}

/// Without the directories that most sources share. "stat" alone would be taken for the call.
fn file(source: &Name) -> String {
    let source = source.to_string();
    let after = |part: &str| Some(source.rfind(part)? + part.len());
    let start = match source.ends_with("/stat") {
        true => source.rfind('<'),
        false => after("id>/").or(after("/proc/")),
    };
    source[start.filter(|_| source.starts_with('/')).unwrap_or(0)..].to_owned()
}

fn pattern(recording: &Recording, finding: &Finding, diagnosis: &Diagnosis) -> String {
    match (finding.reasons[0], finding.peak) {
        (Reason::Burst, Some(peak)) => {
            let at = wall_clock::time_within(&recording.span(), peak.started_unix_ns);
            format!("{} at {at}", percent(peak.cores()))
        }
        (Reason::SlowQuery { source, latency_ns, .. }, _) => {
            format!("{} for {}", time(latency_ns), file(source))
        }
        (Reason::Unanswered { source, .. }, _) => format!("hangs in {}", file(source)),
        _ => habit(recording, finding.rows[0], diagnosis),
    }
}

/// `row` is the process's most expensive.
fn habit(recording: &Recording, row: &Row, diagnosis: &Diagnosis) -> String {
    match diagnosis.patterns.first().filter(|it| it.cpu_ns() >= row.usage.cpu_ns()) {
        Some(Pattern::Scan(scan)) => format!("scans {} {}", count(scan.breadth), scan.of.plural()),
        Some(Pattern::Burst { row, .. }) => format!("bursts of {}", file(&row.source)),
        Some(Pattern::TinyReads(row)) => format!("tiny reads of {}", file(&row.source)),
        Some(Pattern::AlwaysFails(row)) => format!("fails on {}", file(&row.source)),
        None => format!("{}, {}/s", file(&row.source), units::rate(recording.rate(row))),
    }
}

/// What to do. A long one loses the words before that, such as "For total time".
fn remedy(remedy: &Remedy) -> String {
    const SHORT: usize = 36;
    let advice = &*remedy.advice;
    let is_conditional =
        advice.len() > SHORT && (advice.starts_with("For ") || advice.starts_with("To "));
    let action = advice.split_once(", ").filter(|_| is_conditional).map_or(advice, |it| it.1);
    let action = action.replacen("Cache the answer of ", "Cache ", 1).replacen(
        "Start it with",
        "Start with",
        1,
    );
    let mut letters = action.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
