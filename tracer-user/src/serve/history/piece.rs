//! One stretch of the history: a recording of one run, which is kept compressed once it is old.

use std::{
    io::{BufWriter, Read},
    ops::Range,
    sync::OnceLock,
};

use anyhow::Result;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::recording::Recording;

/// No piece that tracer writes is near this.
pub const LARGEST_BYTES: u64 = 64 << 20;

/// No restart is this quick.
const SLACK_NS: u64 = 20_000_000;

/// Which stretch a piece has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Goes up at each restart, and when the clock is set. Times alone could then be taken for one another.
    pub run: u64,
    /// In Unix nanoseconds.
    pub span: Range<u64>,
}

impl Place {
    /// That of what was recorded over `span`, next after this.
    pub fn next(&self, span: Range<u64>) -> Self {
        let is_same_run = span.start.abs_diff(self.span.end) < SLACK_NS;
        Self { run: self.run.saturating_add((!is_same_run).into()), span }
    }

    /// Whether `other` is one of the parts that it was joined from.
    pub fn covers(&self, other: &Self) -> bool {
        self != other
            && self.run == other.run
            && self.span.start <= other.span.start
            && other.span.end <= self.span.end
    }

    /// The parts of `self.span` that none of the segments in `available` contains.
    pub fn find_gaps<'a>(&self, available: impl Iterator<Item = &'a Self>) -> Vec<Range<u64>> {
        let overlaps = |other: &&Self| self.covers(other) || other.covers(self);
        let mut spans: Vec<_> = available.filter(overlaps).map(|it| it.span.clone()).collect();
        if spans.is_empty() {
            return vec![self.span.clone()];
        }
        spans.sort_by_key(|span| span.start);
        spans.push(self.span.end..self.span.end);
        let (mut gaps, mut covered_until) = (Vec::new(), self.span.start);
        for span in spans {
            if span.start.saturating_sub(covered_until) >= SLACK_NS {
                gaps.push(covered_until..span.start);
            }
            covered_until = covered_until.max(span.end);
        }
        gaps
    }
}

pub struct Piece {
    pub place: Place,
    /// Only the newest have it.
    cut: Option<Recording>,
    packed: OnceLock<Vec<u8>>,
}

fn pack(recording: &Recording) -> Vec<u8> {
    let mut out =
        BufWriter::with_capacity(1 << 16, GzEncoder::new(Vec::new(), Compression::new(2)));
    let packed =
        recording.write_json(&mut out).ok().and_then(|()| out.into_inner().ok()?.finish().ok());
    let mut packed = packed.expect("memory takes every write");
    packed.shrink_to_fit();
    packed
}

impl Piece {
    pub fn of_cut(place: Place, cut: Recording) -> Self {
        Self { place, cut: Some(cut), packed: OnceLock::new() }
    }

    pub fn compressed(place: Place, recording: &Recording) -> Self {
        Self::of_bytes(place, pack(recording))
    }

    pub fn of_bytes(place: Place, packed: Vec<u8>) -> Self {
        Self { place, cut: None, packed: packed.into() }
    }

    pub fn span(&self) -> &Range<u64> {
        &self.place.span
    }

    /// A recording's JSON, in gzip.
    pub fn bytes(&self) -> &[u8] {
        self.packed.get_or_init(|| self.cut.as_ref().map(pack).unwrap_or_default())
    }

    /// How many rows it keeps uncompressed.
    pub fn loose_rows(&self) -> usize {
        self.cut.as_ref().map_or(0, |cut| cut.rows.len())
    }

    pub fn packed_bytes(&self) -> usize {
        self.packed.get().map_or(0, Vec::len)
    }

    pub fn open(&self) -> Result<Recording> {
        if let Some(cut) = &self.cut {
            return Ok(cut.clone());
        }
        let mut text = String::new();
        GzDecoder::new(self.bytes()).take(LARGEST_BYTES).read_to_string(&mut text)?;
        Recording::from_json(&text)
    }

    /// Whether nothing lies between `earlier` and it.
    pub fn continues(&self, earlier: &Self) -> bool {
        earlier.place.next(self.span().clone()) == self.place && self.place.run == earlier.place.run
    }
}
