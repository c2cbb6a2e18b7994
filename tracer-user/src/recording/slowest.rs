//! A row's slowest queries, one by one.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlowQuery {
    pub latency_ns: u64,
    /// The part of `latency_ns` spent waiting for a CPU; `None` in older recordings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_wait_ns: Option<u64>,
    pub ended_unix_ns: u64,
    /// On the monotonic clock, to know it again at the next sweep.
    #[serde(skip)]
    pub started: Option<Duration>,
    /// `None` if threads shared a slot.
    pub thread: Option<Name>,
    pub tid: Option<u32>,
    /// The process, cgroup or device that it was about.
    #[serde(rename = "subject")]
    pub target: Option<Name>,
    #[serde(rename = "subject_pid")]
    pub target_pid: Option<u32>,
    /// The longest that a thread of the target waited behind this thread, in that second.
    pub stall_ns: Option<u64>,
}

/// In descending order of [`SlowQuery::get_own_latency_ns`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slowest(Vec<SlowQuery>);

impl SlowQuery {
    /// The latency without the wait for a CPU, which says nothing about the query.
    pub fn get_own_latency_ns(&self) -> u64 {
        self.latency_ns.saturating_sub(self.cpu_wait_ns.unwrap_or(0))
    }

    pub fn started_unix_ns(&self) -> u64 {
        self.ended_unix_ns.saturating_sub(self.latency_ns)
    }
}

impl Slowest {
    const MOST: usize = 8;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &SlowQuery> {
        self.0.iter()
    }

    /// Adds a query, in place of what an earlier sweep saw of it while it was going on.
    pub fn note(&mut self, mut query: SlowQuery) {
        let is_its_start = |earlier: &mut SlowQuery| {
            (earlier.tid, earlier.started) == (query.tid, query.started)
                && earlier.latency_ns <= query.latency_ns
        };
        let stall_ns =
            self.0.extract_if(.., is_its_start).filter_map(|earlier| earlier.stall_ns).max();
        query.stall_ns = query.stall_ns.max(stall_ns);
        self.absorb(Self(vec![query]));
    }

    pub fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
        self.0.sort_by(|a, b| (b.get_own_latency_ns(), b).cmp(&(a.get_own_latency_ns(), a)));
        self.0.truncate(Self::MOST);
    }

    pub(super) fn keep_within(&mut self, span: &Range<u64>) {
        self.0.retain(|query| span.contains(&query.ended_unix_ns));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_are_kept_and_one_that_two_sweeps_saw_is_kept_once() {
        let query = |started_ns, latency_ns| SlowQuery {
            latency_ns,
            started: Some(Duration::from_nanos(started_ns)),
            ..SlowQuery::default()
        };
        let mut slowest = Slowest::default();
        (1..100).for_each(|at| slowest.note(query(1000 * at, at)));
        slowest.note(SlowQuery { stall_ns: Some(7), ..query(500_000, 400) });
        slowest.note(query(500_000, 405));
        slowest.note(query(500_001, 5));
        let kept: Vec<_> = slowest.iter().map(|it| (it.latency_ns, it.stall_ns)).collect();
        assert_eq!((&kept[..2], kept.len()), (&[(405, Some(7)), (99, None)][..], Slowest::MOST));
    }
}
