//! A row's usage over time.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{Distribution, Usage, distribution::null_if_empty, usage::increase};

/// A row's usage in one interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    /// An index into the recording's intervals.
    pub interval: u32,
    pub queries: u64,
    pub cpu_ns: u64,
    pub latency_ns: Distribution,
    #[serde(with = "null_if_empty")]
    pub kernel_bytes: Distribution,
    /// The row's part of its process's busiest, of the shorter intervals that this one was joined from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Box<Peak>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peak {
    pub started_unix_ns: u64,
    pub duration_ns: u64,
    pub cpu_ns: u64,
}

impl Peak {
    /// A shorter stretch counts as this long, or any single query would be a peak at a full core.
    pub const SHORTEST_NS: u64 = 900_000_000;

    pub fn cores(&self) -> f64 {
        self.cpu_ns as f64 / self.duration_ns.max(Self::SHORTEST_NS) as f64
    }

    /// Two of the same interval add up. Otherwise the higher stays.
    pub(super) fn meet(&mut self, other: Self) {
        if other.started_unix_ns == self.started_unix_ns {
            increase(&mut self.cpu_ns, other.cpu_ns);
        } else if other.cores() > self.cores() {
            *self = other;
        }
    }
}

impl Slice {
    pub fn new(interval: u32, usage: Usage) -> Self {
        let (queries, cpu_ns) = (usage.queries, usage.cpu_ns());
        Self {
            interval,
            queries,
            cpu_ns,
            latency_ns: usage.latency_ns,
            kernel_bytes: usage.kernel_bytes,
            peak: None,
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        increase(&mut self.queries, other.queries);
        increase(&mut self.cpu_ns, other.cpu_ns);
        self.latency_ns.add(&other.latency_ns);
        self.kernel_bytes.add(&other.kernel_bytes);
        match (&mut self.peak, &other.peak) {
            (Some(ours), Some(theirs)) => ours.meet(**theirs),
            (ours @ None, theirs) => ours.clone_from(theirs),
            (Some(_), None) => {}
        }
    }
}

/// The intervals in which a row was active, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline(Vec<Slice>);

impl Timeline {
    pub fn slices(&self) -> &[Slice] {
        &self.0
    }

    pub fn add(&mut self, slice: Slice) {
        // A search would touch old slices, each a cache miss, and a new one nearly always goes last.
        let place = match self.0.last() {
            Some(last) if last.interval >= slice.interval => {
                self.0.binary_search_by_key(&slice.interval, |slice| slice.interval)
            }
            _ => Err(self.0.len()),
        };
        match place {
            Ok(at) => self.0[at].add(&slice),
            Err(at) => {
                // Slices are most of a long run's memory, and doubling would leave a third unused.
                if self.0.len() == self.0.capacity() {
                    self.0.reserve_exact(1 + self.0.len().min(3) + self.0.len() / 8);
                }
                self.0.insert(at, slice);
            }
        }
    }

    /// Moves up to `cpu_ns` from the last slice to that of `interval`.
    pub fn move_cpu_time(&mut self, interval: u32, cpu_ns: u64) {
        let Some(last) = self.0.last_mut() else { return };
        let cpu_ns = cpu_ns.min(last.cpu_ns);
        last.cpu_ns -= cpu_ns;
        self.add(Slice { interval, cpu_ns, ..Slice::default() });
    }

    /// A copy in which only the last slice has its histograms, which is far cheaper to make.
    pub fn outline(&self) -> Self {
        let Some((last, earlier)) = self.0.split_last() else { return Self::default() };
        let bare = |&Slice { interval, queries, cpu_ns, ref peak, .. }| Slice {
            interval,
            queries,
            cpu_ns,
            peak: peak.clone(),
            ..Slice::default()
        };
        Self(earlier.iter().map(bare).chain([last.clone()]).collect())
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|slice| self.add(slice));
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.0.retain(|slice| is_kept(slice.interval));
    }

    /// Moves each slice to a new interval, adding those that meet.
    pub fn renumber(&mut self, new: impl Fn(u32) -> u32) {
        self.0.iter_mut().for_each(|slice| slice.interval = new(slice.interval));
        self.0.sort_by_key(|slice| slice.interval);
        self.0.dedup_by(|next, kept| {
            (next.interval == kept.interval).then(|| kept.add(next)).is_some()
        });
    }
}

/// Prepares the rows of one process for a join: all keep their part of the same peak, so that the parts
/// still add up. `span_of` gives the time of each interval that is to be joined, and `new` its next number.
pub(super) fn note_peaks(
    timelines: &mut [&mut Timeline],
    span_of: impl Fn(u32) -> Option<Range<u64>>,
    new: impl Fn(u32) -> u32,
) {
    let peak_of = |slice: &Slice| {
        let Range { start, end } = span_of(slice.interval)?;
        let whole = Peak { started_unix_ns: start, duration_ns: end - start, cpu_ns: slice.cpu_ns };
        Some(slice.peak.as_deref().copied().unwrap_or(whole))
    };
    let mut sums = BTreeMap::<(u32, u64), Peak>::new();
    for slice in timelines.iter().flat_map(|timeline| &timeline.0) {
        let Some(peak) = peak_of(slice) else { continue };
        let sum = sums.entry((new(slice.interval), peak.started_unix_ns));
        sum.and_modify(|sum| sum.meet(peak)).or_insert(peak);
    }
    let mut busiest = BTreeMap::<u32, Peak>::new();
    for ((interval, _), sum) in sums {
        busiest.entry(interval).and_modify(|busiest| busiest.meet(sum)).or_insert(sum);
    }
    for slice in timelines.iter_mut().flat_map(|timeline| &mut timeline.0) {
        let Some(own) = peak_of(slice) else { continue };
        let busiest = busiest[&new(slice.interval)];
        let cpu_ns = if own.started_unix_ns == busiest.started_unix_ns { own.cpu_ns } else { 0 };
        slice.peak = Some(Box::new(Peak { cpu_ns, ..busiest }));
    }
}
