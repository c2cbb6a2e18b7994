//! Estimates the stats, readlinks and failed opens that are made while the general hooks are detached.
//!
//! A slot is taken to continue at its rate in the last random window. Windows start at random times, so
//! that is unbiased, also for a periodic program. Times are on the monotonic clock.

use std::{ops::Range, time::Duration};

use crate::recording::Usage;

/// When the general hooks have been attached, since the last drain.
#[derive(Default)]
pub struct Coverage {
    /// `None` while they are attached.
    detached_since: Option<Duration>,
    gap: Duration,
    /// When they were last detached.
    last_detached_at: Duration,
    is_in_window: bool,
    ended_window: Option<Range<Duration>>,
    /// The start of the gap before the current or ended window.
    previous_gap_start: Duration,
}

/// What one drain covers.
pub struct DrainPeriod {
    /// For how long the general hooks were detached.
    gap: Duration,
    /// Whether the calls that it saw are from a random window.
    is_in_window: bool,
    ended_window: Option<Range<Duration>>,
    previous_gap_start: Duration,
}

impl Coverage {
    pub fn set_attached(&mut self, is_attached: bool, now: Duration) {
        match self.detached_since {
            Some(since) if is_attached => {
                self.gap += now.saturating_sub(since);
                self.detached_since = None;
            }
            None if !is_attached => (self.detached_since, self.last_detached_at) = (Some(now), now),
            _ => {}
        }
    }

    /// The calls since the last drain must all be from the window. Must precede [`Self::set_attached`].
    pub fn begin_window(&mut self, now: Duration) {
        self.previous_gap_start =
            if self.detached_since.is_some() { self.last_detached_at } else { now };
        self.is_in_window = true;
    }

    pub fn end_window(&mut self, window: Range<Duration>) {
        self.ended_window = Some(window);
    }

    pub(super) fn take_period(&mut self, now: Duration) -> DrainPeriod {
        let open_gap = self
            .detached_since
            .as_mut()
            .map(|since| now.saturating_sub(std::mem::replace(since, now)));
        let (is_in_window, ended_window) = (self.is_in_window, self.ended_window.take());
        self.is_in_window &= ended_window.is_none();
        let gap = std::mem::take(&mut self.gap) + open_gap.unwrap_or_default();
        DrainPeriod { gap, is_in_window, ended_window, previous_gap_start: self.previous_gap_start }
    }
}

pub struct SlotModel {
    process_started_at: Duration,
    /// Whether the slot has had only calls that the general hooks see. The programs infer the opens of others.
    is_general: bool,
    is_new: bool,
    /// Its calls in the current window.
    sample: Option<Box<Usage>>,
    /// Its calls in the last window, and the length of that.
    last_sample: Option<(Box<Usage>, Duration)>,
}

impl SlotModel {
    pub fn new(process_started_at: Duration) -> Self {
        Self { process_started_at, is_general: true, is_new: true, sample: None, last_sample: None }
    }

    /// The calls that the slot is estimated to have made unseen in `period`, and over how long. It was seen to
    /// make `seen`, and its thread lived for at most `lifetime` of the period.
    pub(super) fn estimate(
        &mut self,
        seen: Option<&Usage>,
        period: &DrainPeriod,
        lifetime: Duration,
    ) -> Option<(Usage, Duration)> {
        if let Some(usage @ Usage { calls, .. }) = seen {
            self.is_general &= calls.read + calls.getdents + calls.write + calls.call == 0;
            if period.is_in_window && self.is_general {
                self.sample.get_or_insert_default().add(usage);
            }
        }
        let mut gap = period.gap.min(lifetime);
        if let Some(window) = &period.ended_window {
            let length = window.end.saturating_sub(window.start.max(self.process_started_at));
            self.last_sample = self.sample.take().map(|sample| (sample, length));
            // A process's exit cuts its last gap short, so the gap in which it started is filled in.
            if self.is_new && self.process_started_at > period.previous_gap_start {
                gap = window.start.saturating_sub(self.process_started_at);
            }
        }
        self.is_new &= period.is_in_window && period.ended_window.is_none();
        let (sample, length) =
            self.last_sample.as_ref().filter(|_| self.is_general && !gap.is_zero())?;
        let factor = gap.div_duration_f64((*length).max(MIN_SAMPLE_LENGTH));
        Some((sample.extrapolate(factor, fastrand::f64()), gap))
    }
}

/// A process's first moments are not typical of it, so they are not taken for a high rate.
const MIN_SAMPLE_LENGTH: Duration = Duration::from_millis(20);

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    /// The seen and estimated queries of a process that makes one stat every `period_ms` in `life_ms`.
    fn count_stats(period_ms: u64, life_ms: Range<u64>) -> u64 {
        let (mut coverage, mut model) = (Coverage::default(), None);
        let (mut total, mut start_ms) = (0, 0);
        while start_ms < life_ms.end {
            let (window, next_ms) =
                (start_ms..start_ms + 100, start_ms + fastrand::u64(1000..4000));
            coverage.begin_window(ms(window.start));
            coverage.set_attached(true, ms(window.start));
            let mut seen = Usage::default();
            for _ in window.clone().filter(|at| life_ms.contains(at) && at % period_ms == 0) {
                (seen.queries, seen.calls.stat) = (seen.queries + 1, seen.calls.stat + 1);
                seen.latency_ns.record(700, 1);
                model.get_or_insert(SlotModel::new(ms(life_ms.start)));
            }
            coverage.set_attached(false, ms(window.end));
            coverage.end_window(ms(window.start)..ms(window.end));
            total += seen.queries;
            for (seen, now_ms) in [(Some(&seen), window.end), (None, next_ms)] {
                let (period, lifetime) =
                    (coverage.take_period(ms(now_ms)), life_ms.end.saturating_sub(window.end));
                if let Some((usage, _)) =
                    model.as_mut().and_then(|it| it.estimate(seen, &period, ms(lifetime)))
                {
                    assert_eq!(
                        [usage.latency_ns.count(), usage.estimated_queries],
                        [usage.queries; 2]
                    );
                    total += usage.queries;
                }
            }
            start_ms = next_ms;
        }
        total
    }

    #[test]
    fn a_steady_poller_is_counted_from_its_start_to_its_exit() {
        fastrand::seed(23);
        for _ in 0..50 {
            assert!(count_stats(10, 600..20_600).abs_diff(2000) <= 20);
        }
    }

    #[test]
    fn a_period_longer_than_a_window_does_not_alias() {
        fastrand::seed(23);
        for period_ms in [500, 1000, 2000] {
            let count = count_stats(period_ms, 0..20_000 * period_ms);
            assert!(count.abs_diff(20_000) <= 2000, "{period_ms} ms: {count}");
        }
    }
}
