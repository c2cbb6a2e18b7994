//! What `serve` remembers: its cuts, joined into longer and coarser pieces as they age.

mod piece;
pub mod store;

use std::{ops::Range, sync::Arc, time::Duration};

use anyhow::Result;

pub use self::piece::Piece;
use self::piece::Place;
use crate::{
    os::wall_clock::{self, Moment, Window},
    recording::{Joiner, Limits, Loss, Recording, merge::merge},
};

const MINUTE: u64 = 60_000_000_000;
/// The pieces that begin in one such stretch of the clock are joined, once it is this far in the past.
const TIERS: [(u64, u64); 4] = [
    (MINUTE, MINUTE / 4),
    (10 * MINUTE, 5 * MINUTE),
    (60 * MINUTE, 60 * MINUTE),
    (1440 * MINUTE, 1440 * MINUTE),
];
const OF_PIECE: Limits = Limits { rows: 1500, intervals: 64, slices: 6000 };
const OF_WINDOW: Limits = Limits { rows: 3000, intervals: 400, slices: 24_000 };
/// Past this, the cuts are joined sooner.
const MOST_LOOSE_ROWS: usize = 10_000;
/// Past either of these, the oldest pieces go.
const MOST_BYTES: usize = 40 << 20;
const MOST_PIECES: usize = 10_000;

#[derive(Clone, Default)]
pub struct History {
    /// The oldest first.
    pieces: Vec<Arc<Piece>>,
    /// The times of the pieces that were damaged.
    holes: Vec<Range<u64>>,
}

/// `pieces` must each continue the last.
fn join(pieces: &[Arc<Piece>], limits: Limits, span: &Range<u64>) -> Result<Recording> {
    let mut joiner = Joiner::new(limits);
    for piece in pieces {
        let (whole, is_inside) =
            (piece.open()?, span.start <= piece.span().start && piece.span().end <= span.end);
        let part = if is_inside { Some(whole) } else { whole.excerpt(span)? };
        part.into_iter().for_each(|part| joiner.add(part));
    }
    Ok(joiner.finish())
}

impl History {
    pub fn pieces(&self) -> &[Arc<Piece>] {
        &self.pieces
    }

    pub fn span(&self) -> Range<u64> {
        let start = self
            .pieces
            .iter()
            .map(|piece| piece.span())
            .chain(&self.holes)
            .map(|span| span.start)
            .min();
        start.unwrap_or(0)..self.pieces.last().map_or(0, |piece| piece.span().end)
    }

    pub fn add(&mut self, cut: Recording) {
        let place = match self.pieces.last() {
            Some(last) => last.place.next(cut.span()),
            None => Place { run: 1, span: cut.span() },
        };
        self.pieces.extend((cut.duration_ns != 0).then(|| Arc::new(Piece::of_cut(place, cut))));
    }

    /// Joins the pieces that are due, and drops those that are older than `keep` or that do not fit.
    pub fn tidy(&mut self, keep: Duration) -> Result<()> {
        let (now, keep_ns) = (self.span().end, keep.as_nanos() as u64);
        self.pieces.retain(|piece| piece.span().end > now.saturating_sub(keep_ns));
        self.holes.retain(|hole| hole.end > now.saturating_sub(keep_ns));
        // A piece goes only when all of it is too old, so it must be short beside that.
        for (length, age) in TIERS.into_iter().filter(|&(length, _)| length <= keep_ns / 4) {
            let stretch = |piece: &Piece| piece.span().start / length;
            self.join_each(|a, b| {
                stretch(a) == stretch(b) && (stretch(a) + 1) * length + age <= now
            })?;
        }
        if self.pieces.iter().map(|piece| piece.loose_rows()).sum::<usize>() > MOST_LOOSE_ROWS {
            self.join_each(|a, b| a.loose_rows() != 0 && b.loose_rows() != 0)?;
        }
        let (mut bytes, newest_first) = (0, self.pieces.iter().rev().take(MOST_PIECES));
        let fits = |piece: &&Arc<Piece>| {
            bytes += piece.packed_bytes();
            bytes <= MOST_BYTES
        };
        let too_many =
            self.pieces.len().saturating_sub(newest_first.take_while(fits).count().max(1));
        if let Some(last) = self.pieces.drain(..too_many).next_back() {
            log::warn!(
                "the history is full: it now begins at {}",
                wall_clock::date_and_time(last.span().end)
            );
        }
        Ok(())
    }

    fn join_each(&mut self, belong_together: impl Fn(&Piece, &Piece) -> bool) -> Result<()> {
        let joined = |group: &[Arc<Piece>]| match group {
            [alone] => Ok(Arc::clone(alone)),
            _ => {
                // The wall clock may have been adjusted a little between any two.
                let span = group[0].span().start..group[group.len() - 1].span().end;
                let place = Place { run: group[0].place.run, span };
                Ok(Arc::new(Piece::compressed(place, &join(group, OF_PIECE, &(0..u64::MAX))?)))
            }
        };
        let groups = self.pieces.chunk_by(|a, b| b.continues(a) && belong_together(a, b));
        self.pieces = groups.map(joined).collect::<Result<_>>()?;
        Ok(())
    }

    /// The last `length` of it, from the start of a piece if that makes it at most half as long again. A
    /// piece that is cut has estimates.
    pub fn last(&self, length: Duration) -> Window {
        let (now, ns) = (self.span().end, length.as_nanos() as u64);
        let first = self.pieces.iter().find(|piece| piece.span().contains(&now.saturating_sub(ns)));
        let whole_ns = first
            .map(|piece| now.saturating_sub(piece.span().start))
            .filter(|&it| it <= ns + ns / 2);
        Window {
            since: Some(Moment::BeforeEnd(whole_ns.map_or(length, Duration::from_nanos))),
            until: None,
        }
    }

    /// How many pieces were damaged.
    pub fn holes(&self) -> u64 {
        self.holes.len() as u64
    }

    /// Whether a damaged piece had some of a window.
    pub fn has_hole_in(&self, window: Window) -> bool {
        let Ok(Range { start, end }) = window.resolve(&self.span()) else { return false };
        self.holes.iter().any(|hole| hole.start.max(start) < hole.end.min(end))
    }

    /// The intervals that overlap a window; `None` if there are none.
    pub fn window(&self, window: Window) -> Result<Option<Recording>> {
        let Range { start, end } = window.resolve(&self.span())?;
        // The clock may have been set back since some were recorded.
        let span = start..end.min(self.span().end);
        // Neighbours can overlap by a little.
        let overlaps = |other: &Range<u64>| {
            other.end.min(span.end).saturating_sub(other.start.max(span.start)) > 100_000
        };
        let pieces: Vec<_> =
            self.pieces.iter().filter(|piece| overlaps(piece.span())).cloned().collect();
        let runs: Vec<_> = pieces.chunk_by(|a, b| b.continues(a)).collect();
        let share =
            |most: usize, run: &[Arc<Piece>]| (most * run.len() / pieces.len()).max(most / 20);
        let of_run = |run: &&[Arc<Piece>]| {
            let Limits { rows, intervals, slices } = OF_WINDOW;
            let limits = Limits {
                rows: share(rows, run),
                intervals: share(intervals, run),
                slices: share(slices, run),
            };
            join(run, limits, &span)
        };
        let mut recordings = runs.iter().map(of_run).collect::<Result<Vec<_>>>()?;
        recordings.retain(|recording| recording.duration_ns != 0);
        if let Some(run) = recordings.first_mut().and_then(|first| first.runs_mut().next()) {
            run.lost.add(
                Loss::DamagedHistory,
                self.holes.iter().filter(|hole| overlaps(hole)).count() as u64,
            );
        }
        (!recordings.is_empty()).then(|| Ok(merge(recordings)?.without_pauses())).transpose()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::{
        analysis::findings,
        recording::sample::{self, SECOND},
    };

    pub const DAY: Duration = Duration::from_secs(86_400);

    /// Half a minute with one query, from `start` seconds after the sample's own start.
    pub fn cut(start: u64, latency_ns: u64) -> Recording {
        let mut cut = sample::over_seconds(30, [(7, latency_ns)].into_iter());
        cut.hosts[0].runs[0].started_unix_ns += start * SECOND;
        cut
    }

    fn ago(seconds: u64) -> Option<Moment> {
        Some(Moment::BeforeEnd(Duration::from_secs(seconds)))
    }

    #[test]
    fn a_day_has_few_pieces_every_query_and_the_second_of_a_burst() {
        let mut history = History::default();
        for start in (0..27 * 3600).step_by(30) {
            history.add(cut(start, if start == 5 * 3600 { SECOND } else { 1000 }));
            history.tidy(DAY).unwrap();
            assert!(history.pieces.len() < 70);
        }
        let day = history.window(Window::default()).unwrap().unwrap();
        assert!((24 * 3600..=25 * 3600).contains(&(day.duration_ns / SECOND)));
        assert_eq!(day.rows[0].usage.queries, day.duration_ns / SECOND / 30);
        let peak = findings::of(&day)[0].peak.unwrap();
        assert_eq!(
            (peak.cores(), peak.started_unix_ns),
            (1.0, sample::run().started_unix_ns + (5 * 3600 + 7) * SECOND)
        );

        let part = history.window(Window { since: ago(90), until: ago(30) }).unwrap().unwrap();
        assert_eq!((part.duration_ns, part.rows[0].usage.queries), (60 * SECOND, 2));
        assert_eq!(history.window(Window { since: None, until: ago(26 * 3600) }).unwrap(), None);
    }

    #[test]
    fn the_present_is_the_last_cut_even_if_the_clock_was_set_back_and_has_whole_pieces() {
        let mut history = History::default();
        [7200, 0, 30, 60].into_iter().for_each(|start| history.add(cut(start, 1000)));
        let last = history.window(history.last(Duration::from_secs(50))).unwrap().unwrap();
        assert_eq!((last.span().end, last.duration_ns), (cut(60, 1).span().end, 60 * SECOND));
        assert!(!last.summary().is_excerpt);
    }

    #[test]
    fn the_time_for_which_it_was_down_is_not_counted() {
        let mut history = History::default();
        for start in [0, 30, 61, 91, 4000] {
            history.add(cut(start, 1000));
            history.tidy(DAY).unwrap();
        }
        let all = history.window(Window::default()).unwrap().unwrap();
        assert_eq!(
            (all.runs().count(), all.duration_ns, all.rows[0].usage.queries),
            (3, 150 * SECOND, 5)
        );
    }
}
