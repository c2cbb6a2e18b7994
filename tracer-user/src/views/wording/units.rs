//! Numbers as people read them. Unknown is a dash.

use crate::recording::{Estimate, Memory};

pub const UNKNOWN: &str = "-";

/// Three significant digits, with the first unit that keeps the number under 1000.
fn scaled(value: f64, units: &[&str]) -> String {
    let mut value = value;
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let is_whole = unit == 0 && value.fract() == 0.0;
    let decimals = if is_whole || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}{}", units[unit])
}

pub fn nanoseconds(ns: f64) -> String {
    scaled(ns, &[" ns", " µs", " ms", " s"])
}

/// The length of a recording.
pub fn length(ns: u64) -> String {
    match ns.saturating_add(500_000_000) / 1_000_000_000 {
        ..120 => time(ns),
        seconds @ ..7200 => format!("{} min {} s", seconds / 60, seconds % 60).replace(" 0 s", ""),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60).replace(" 0 min", ""),
    }
}

pub fn time(ns: impl Into<Option<u64>>) -> String {
    ns.into().map_or(UNKNOWN.into(), |ns| nanoseconds(ns as f64))
}

pub fn bytes(bytes: impl Into<Option<f64>>) -> String {
    bytes
        .into()
        .map_or(UNKNOWN.into(), |bytes| scaled(bytes.round(), &[" B", " KB", " MB", " GB", " TB"]))
}

/// An estimate has a tilde.
pub fn memory(memory: Option<Memory>) -> String {
    let text = bytes(memory.map(|memory| memory.bytes));
    mark_estimate(text, memory.is_some_and(|memory| memory.is_estimate))
}

/// A round figure for an axis: `10 µs` and not `10.0 µs`.
pub fn without_zeros(figure: &str) -> String {
    figure.replace(".00 ", " ").replace(".0 ", " ")
}

pub fn rounded(value: f64) -> String {
    scaled(value, &["", "k", "M", "G", "T"])
}

/// Whole, unless it is below ten.
pub fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".into(),
        ..9.95 => two_digits(per_second),
        _ => rounded(per_second.round()),
    }
}

/// For an estimate, which supports no more.
fn two_digits(value: f64) -> String {
    if value < 1e-3 {
        return "<0.001".into();
    }
    let place = value.log10().floor() as i32 - 1;
    let rounded = (value / 10f64.powi(place)).round() * 10f64.powi(place);
    if place >= 0 { count(rounded as u64) } else { format!("{rounded:.0$}", -place as usize) }
}

pub fn factor(ratio: f64) -> String {
    format!("{} ×", two_digits(ratio))
}

/// A time and its margin, to the margin's first digit and to three digits at most.
pub fn estimate(estimate: Option<Estimate>) -> String {
    let Some(Estimate { value, margin }) = estimate else { return UNKNOWN.into() };
    let (scale, unit) = [(1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|(scale, _)| value >= *scale)
        .unwrap_or((1.0, "ns"));
    let (value, margin) = (value / scale, margin / scale);
    let magnitude = |number: f64| number.max(1e-3).log10().floor() as i32;
    let place = magnitude(margin).clamp(magnitude(value) - 2, magnitude(value));
    let (step, decimals) = (10f64.powi(place), (-place).max(0) as usize);
    let margin = (margin / step).ceil().max(1.0) * step;
    format!("{:.decimals$} ± {margin:.decimals$} {unit}", (value / step).round() * step)
}

/// Every digit, in threes.
pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

/// `count(value)`, with a noun that takes an s in the plural.
pub fn counted(value: u64, singular: &str) -> String {
    let noun = match (value, singular) {
        (1, _) => singular.to_owned(),
        (_, "query") => "queries".to_owned(),
        (_, "process") => "processes".to_owned(),
        _ => format!("{singular}s"),
    };
    format!("{} {noun}", count(value))
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        ..0.01 => "<0.01%".into(),
        percent @ ..1.0 => format!("{percent:.2}%"),
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

/// Puts `~` before the `text` of an estimate.
pub fn mark_estimate(text: String, is_estimate: bool) -> String {
    if is_estimate { format!("~{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_up_moves_to_the_next_unit() {
        assert_eq!(
            [999, 1000, 9_996, 999_600].map(time),
            ["999 ns", "1.00 µs", "10.0 µs", "1.00 ms"]
        );
    }

    #[test]
    fn a_small_share_is_not_shown_as_zero() {
        assert_eq!(
            [0.0, 1e-7, 0.0042, 0.042, 1.42].map(percent),
            ["0%", "<0.01%", "0.42%", "4.2%", "142%"]
        );
    }

    #[test]
    fn an_estimate_has_no_more_digits_than_its_margin_supports() {
        let shown = [(9432.1, 270.0), (12.3456, 0.004), (873.0, 42.0)]
            .map(|(value, margin)| estimate(Some(Estimate { value, margin })));
        assert_eq!(shown, ["9.4 ± 0.3 µs", "12.3 ± 0.1 ns", "870 ± 50 ns"]);
        assert_eq!([26.4, 0.314, 1234.0, 1.0].map(two_digits), ["26", "0.31", "1,200", "1.0"]);
    }

    #[test]
    fn counts_keep_every_digit() {
        assert_eq!([0, 999, 1_004_567].map(count), ["0", "999", "1,004,567"]);
    }
}
