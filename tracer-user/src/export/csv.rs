//! One line for each row, with its histograms in full.

use std::io::Write;

use anyhow::Result;

use crate::recording::{
    Name, Recording,
    columns::{Column, EXPORTED, OF_CALLS, Value},
};

/// A spreadsheet would run a cell that starts like a formula, and shows one after a quote as text.
fn text(name: &Name) -> String {
    // Where the separator is a semicolon, what follows one starts a cell too.
    let is_formula = |cell: &str| {
        cell.trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let as_text = |cell: &str| if is_formula(cell) { format!("'{cell}") } else { cell.to_owned() };
    name.to_string().split(';').map(as_text).collect::<Vec<_>>().join(";")
}

/// Unknown is an empty cell.
fn cell(value: Value) -> Option<String> {
    Some(match value {
        Value::Process(who) => text(&who.comm),
        Value::Name(name) => text(&name?),
        Value::Word(word) => word,
        Value::Id(whole)
        | Value::Count(whole)
        | Value::Nanoseconds(whole)
        | Value::Bytes(whole) => whole?.to_string(),
        Value::Cores(number) | Value::PerSecond(number) => number.to_string(),
        Value::Memory(memory) => memory?.bytes.to_string(),
        // The last two columns label it, so that the cell stays a number.
        Value::Estimate(value) => cell(*value)?,
        Value::Buckets(values) => {
            let buckets = values
                .buckets()
                .iter()
                .map(|bucket| format!("{}x{}", bucket.lowest(), bucket.count()));
            buckets.collect::<Vec<_>>().join(" ")
        }
    })
}

pub fn write(recording: &Recording, out: &mut impl Write) -> Result<()> {
    let mut table = csv::Writer::from_writer(out);
    table.write_record(EXPORTED.iter().map(|column| column.name))?;
    let counts_calls =
        |column: &Column| OF_CALLS.iter().any(|figure| figure.column().name == column.name);
    for (index, row) in recording.exported_rows().iter().enumerate() {
        let is_benchmarked = index >= recording.rows.len();
        let value = |column: &Column| {
            (!is_benchmarked || !counts_calls(column)).then(|| column.value(recording, row))
        };
        table.write_record(
            EXPORTED.iter().map(|column| value(column).and_then(cell).unwrap_or_default()),
        )?;
    }
    Ok(table.flush()?)
}

#[cfg(test)]
mod tests {
    use crate::recording::sample;

    #[test]
    fn every_row_is_a_line_with_no_formula_and_unknowns_left_empty() {
        let mut text = Vec::new();
        super::write(&sample::busy(), &mut text).unwrap();
        insta::assert_snapshot!(String::from_utf8(text).unwrap());
    }
}
