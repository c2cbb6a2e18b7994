//! The columns that the live view shows, and how lines sort by them.

use std::cmp::Reverse;

use crate::{
    recording::{Recording, Row, columns::*},
    views::wording::cells::{self, Sort},
};

pub struct Placed {
    pub column: Column,
    /// `None` for the name, which takes what the figures leave.
    pub width: Option<u16>,
    /// The narrowest terminal on which it is shown.
    pub from_width: u16,
}

const fn placed(column: Column, width: u16, from_width: u16) -> Placed {
    Placed { column, width: Some(width), from_width }
}

pub const DEFAULT_SORT: usize = 2;

pub const COLUMNS: &[Placed] = &[
    Placed { column: PROCESS, width: None, from_width: 0 },
    placed(RATE_LATELY, 6, 50),
    placed(CORES_LATELY, 6, 0),
    placed(CPU.column(), 7, 60),
    placed(P50.column(), 7, 70),
    placed(MAX.column(), 7, 90),
    placed(MEMORY.column(), 8, 100),
    placed(QUERIES.column(), 13, 120),
];

/// Gives `read` a column's value for some rows of one process together.
pub fn read<T>(
    column: &Column,
    recording: &Recording,
    rows: &[&Row],
    read: impl Fn(&Value) -> T,
) -> T {
    let number = |row: &&Row| match cells::sort(&column.value(recording, row)) {
        Sort::Number(Some(number)) => number,
        _ => 0.0,
    };
    let has_estimate =
        || rows.iter().any(|row| matches!(column.value(recording, row), Value::Estimate(_)));
    let sum = || rows.iter().map(number).sum();
    let first = column.value(recording, rows[0]);
    match if let Value::Estimate(value) = &first { value } else { &first } {
        Value::Process(_) => read(&first),
        _ if rows.len() == 1 => read(&first),
        Value::Cores(_) => read(&Value::Cores(sum()).mark_estimate(has_estimate())),
        Value::PerSecond(_) => read(&Value::PerSecond(sum()).mark_estimate(has_estimate())),
        _ => {
            let all = Row { usage: rows.iter().map(|row| &row.usage).sum(), ..Row::default() };
            read(&column.value(recording, &all))
        }
    }
}

/// Names sort upwards, figures downwards, and ties by cost.
pub fn order(column: &Column, recording: &Recording, rows: &[&Row]) -> impl Ord + use<> {
    let (text, figure) = read(column, recording, rows, |value| match cells::sort(value) {
        Sort::Text => (Some((cells::text(value), rows[0].source.clone())), None),
        // The bits of a number that is not negative sort as it does.
        Sort::Number(figure) => (None, figure.map(|figure| figure.abs().to_bits())),
    });
    (
        text,
        Reverse(figure),
        Reverse(rows.iter().map(|row| row.usage.cpu_ns()).sum::<u64>()),
        rows[0].who.instance,
    )
}
