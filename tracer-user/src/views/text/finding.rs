//! One finding of the report, at several lengths.

use crate::{
    analysis::{diagnosis::Diagnosis, findings::Finding},
    recording::{
        Recording, Row,
        columns::{ABOUT, CORES, MAX, MEMORY, P50, P99, QUERIES, SOURCE},
    },
    views::{
        layout::{Align, Page, Table},
        wording::{
            context::{self, Weight},
            diagnosis, phrases,
            units::{counted, percent},
        },
    },
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Length {
    Shortest,
    Short,
    Long,
    Complete,
}

const INDENT: usize = 5;
/// A query that is faster than this is listed only in a complete finding.
const NOTABLY_SLOW_NS: u64 = 10_000_000;

impl Length {
    /// How many rows, patterns, slow queries and remedies it has room for, and which sentences.
    fn room(self) -> ([usize; 4], Weight) {
        match self {
            Self::Shortest => ([1, 1, 0, 1], Weight::Essential),
            Self::Short => ([2, 1, 0, 2], Weight::Useful),
            Self::Long => ([4, usize::MAX, 3, usize::MAX], Weight::Minor),
            Self::Complete => ([usize::MAX; 4], Weight::Minor),
        }
    }
}

pub fn write(
    page: &mut Page,
    recording: &Recording,
    rank: usize,
    (finding, diagnosis): &(&Finding, Diagnosis),
    length: Length,
) {
    let ([most_rows, patterns, slow_queries, remedies], lightest) = length.room();
    let is_shortest = length == Length::Shortest;
    let aside = if is_shortest { Page::one_line } else { Page::paragraph };
    // The parent of many short-lived processes is the one to look for.
    let who = if is_shortest && finding.who.pid.is_some() {
        phrases::process_alone
    } else {
        phrases::process_in_full
    };
    let (who, why) = (who(finding.who), diagnosis::reasons(recording, finding, diagnosis));
    page.blank();
    page.paragraph(2, &format!("{rank}. {who}: {why}"));
    context::identity(finding.who).into_iter().for_each(|identity| aside(page, INDENT, &identity));
    diagnosis
        .patterns
        .iter()
        .take(patterns)
        .for_each(|it| aside(page, INDENT, &diagnosis::pattern(recording, it)));

    // A scan's first row stands for the rest.
    let is_telling = |row: &Row| {
        length == Length::Complete
            || std::ptr::eq(row, finding.rows[0])
            || finding.is_slow(row)
            || !diagnosis.is_in_scan(row) && row.usage.cpu_ns() >= finding.cpu_ns / 100
    };
    let rows: Vec<_> = finding.rows.iter().copied().filter(|row| is_telling(row)).collect();
    let (shown, rest) = rows.split_at(rows.len().min(most_rows));
    let said = std::cell::RefCell::new(Vec::new());
    let notes = |row: &Row| {
        let breakdown = (Weight::Minor, phrases::breakdown(&row.usage));
        let mut notes = Vec::new();
        if finding.is_due_to(row) || length == Length::Complete {
            notes.extend([breakdown].into_iter().chain(context::explain(recording, row)));
        }
        notes.retain(|note| {
            note.0 <= lightest && (length == Length::Complete || !said.borrow().contains(note))
        });
        said.borrow_mut().extend(notes.iter().filter(|_| length != Length::Complete).cloned());
        notes.into_iter().map(|(_, sentence)| sentence).collect()
    };
    if is_shortest {
        let row = finding.rows[0];
        let figures = diagnosis.patterns.is_empty().then(|| phrases::source_and_latency(row));
        figures
            .into_iter()
            .chain(notes(row))
            .for_each(|sentence: String| aside(page, INDENT, &sentence));
    } else {
        let columns = [
            SOURCE,
            ABOUT,
            QUERIES.column(),
            CORES,
            P50.column(),
            P99.column(),
            MAX.column(),
            MEMORY.column(),
        ];
        Table::of_rows(recording, &columns, shown, notes).write(page, INDENT);
        write_remainder(page, INDENT, recording, rest);
    }

    let mut slowest = finding.slowest();
    slowest.retain(|(_, query)| {
        query.get_own_latency_ns() >= NOTABLY_SLOW_NS || length == Length::Complete
    });
    slowest.truncate(slow_queries.min(20));
    if !slowest.is_empty() {
        use Align::{Name, Number, Word};
        let titles =
            context::SLOW_QUERY_TITLES.map(|title| if title == "when" { "slowest" } else { title });
        let mut table =
            Table::new(titles.into_iter().zip([Word, Name, Name, Name, Number, Number]));
        slowest.iter().for_each(|(row, query)| {
            table.row(context::slow_query(recording, row, query), Vec::new())
        });
        table.write(page, INDENT);
    }
    for remedy in diagnosis.remedies.iter().take(remedies) {
        page.paragraph(INDENT, &format!("→ {}", diagnosis::remedy(remedy)));
    }
}

pub fn write_remainder(page: &mut Page, indent: usize, recording: &Recording, rows: &[&Row]) {
    if !rows.is_empty() {
        let cores = percent(rows.iter().map(|row| recording.cores(row)).sum());
        page.paragraph(
            indent,
            &format!("and {}, with {cores} of a core", counted(rows.len() as u64, "more row")),
        );
    }
}
