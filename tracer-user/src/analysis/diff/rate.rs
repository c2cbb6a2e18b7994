//! How often a program asks, from a window of time that cuts its period at both ends.

use std::collections::BTreeMap;

use crate::recording::Recording;

/// What a window says about a rate. All but `burst` are relative to the plain count over the time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// The error that the place of the window's ends can cause.
    edge_error: f64,
    bursts: Option<Bursts>,
}

/// Equal bursts at equal gaps, with idle intervals between them.
#[derive(Clone, Copy, Debug)]
struct Bursts {
    queries: f64,
    /// The shortest and the longest period that fit, in nanoseconds.
    period: [f64; 2],
}

/// Bursts whose sizes are within this share of each other are equal.
const SIZE_TOLERANCE: f64 = 0.05;

impl Window {
    /// `counts` has the queries of each interval that had any.
    pub fn of(recording: &Recording, counts: &BTreeMap<u32, u64>) -> Self {
        let total = counts.values().map(|&count| count as f64).sum::<f64>().max(1.0);
        // The last interval is cut short.
        let whole = recording.interval_ends_ns.len().saturating_sub(1).max(1);
        let length = |index: u32| {
            recording.interval(index).end.saturating_sub(recording.interval(index).start).max(1)
                as f64
        };
        let mean_length = recording.interval(whole as u32 - 1).end as f64 / whole as f64;
        let evened = counts
            .range(..whole as u32)
            .map(|(&index, &count)| count as f64 * mean_length / length(index));
        let least = if evened.clone().count() < whole {
            0.0
        } else {
            evened.clone().fold(f64::MAX, f64::min)
        };
        // For a steady period this is one burst. Random arrivals need the square root.
        let spread =
            (evened.fold(least, f64::max) - least).max(1.0) * (whole as f64 / 10.0).sqrt().max(1.0);
        Self { edge_error: spread / total, bursts: Bursts::find(recording, counts) }
    }

    /// The rate after over the rate before, given that of the plain counts, and its relative error.
    pub fn compare(before: Self, after: Self, plain_ratio: f64) -> (f64, f64) {
        let Some((old, new)) = before.bursts.zip(after.bursts) else {
            return (
                plain_ratio,
                before.edge_error.max(after.edge_error * plain_ratio) / plain_ratio.min(1.0),
            );
        };
        // The period is taken to have changed only by as much as it must have.
        let speed_up =
            (old.period[0] / new.period[1]).max(1.0) * (old.period[1] / new.period[0]).min(1.0);
        let middle = |bursts: Bursts| (bursts.period[0] + bursts.period[1]) / 2.0;
        let likely = middle(old) / middle(new);
        let speed_up = if speed_up != 1.0 && likely.is_normal() { likely } else { speed_up };
        (new.queries / old.queries * speed_up, SIZE_TOLERANCE)
    }
}

impl Bursts {
    fn find(recording: &Recording, counts: &BTreeMap<u32, u64>) -> Option<Self> {
        // A burst may fall on the border of two intervals, and a trickle may run beside the bursts.
        let trickle = counts.values().max()? / 50;
        let mut bursts: Vec<(u32, u32, f64)> = Vec::new();
        for (&index, &count) in counts.iter().filter(|&(_, &count)| count > trickle) {
            match bursts.last_mut() {
                Some((_, last, queries)) if *last + 1 == index => {
                    (*last, *queries) = (index, *queries + count as f64)
                }
                _ => bursts.push((index, index, count as f64)),
            }
        }
        let intervals = recording.interval_ends_ns.len() as u32;
        let is_cut = |&&(first, last, _): &&(u32, u32, f64)| first == 0 || last + 1 >= intervals;
        let queries = bursts.iter().map(|burst| burst.2).fold(0.0, f64::max);
        let is_even = bursts
            .iter()
            .all(|burst| is_cut(&burst) || burst.2 >= queries * (1.0 - SIZE_TOLERANCE));
        let active: u32 = bursts.iter().map(|(first, last, _)| last - first + 1).sum();
        let in_bursts = bursts.iter().map(|burst| burst.2).sum::<f64>()
            / counts.values().map(|&count| count as f64).sum::<f64>();
        if !is_even
            || in_bursts < 1.0 - SIZE_TOLERANCE
            || 3 * active > 2 * intervals
            || bursts.iter().all(|burst| is_cut(&burst))
        {
            return None;
        }
        // Every burst must fit one period: that bounds it from both sides.
        let span = |&(first, last, _): &(u32, u32, f64)| {
            [recording.interval(first).start as f64, recording.interval(last).end as f64]
        };
        let (first, last) = (span(bursts.first()?), span(bursts.last()?));
        let mut period =
            [first[0].max(recording.interval(intervals - 1).end as f64 - last[1]), f64::INFINITY];
        for (later, gaps) in bursts.iter().map(span).skip(1).zip(1..) {
            period = [
                period[0].max((later[0] - first[1]) / f64::from(gaps)),
                period[1].min((later[1] - first[0]) / f64::from(gaps)),
            ];
        }
        (period[0] <= period[1]).then_some(Self { queries, period })
    }
}
