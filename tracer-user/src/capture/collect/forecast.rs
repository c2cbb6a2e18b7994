//! Predicts a slot's next query, so that the allocator hooks can be on for it.

use std::{ops::Range, time::Duration};

use tracer_ebpf::slot::ThreadActivity;

use crate::capture::probes::maps::BurstTimes;

const PAUSE: Duration = Duration::from_nanos(ThreadActivity::PAUSE_NS);
const LONGEST_QUERY: Duration = Duration::from_millis(100);

/// A stretch of time that should hold a whole query; `None` if none is expected.
pub fn predict_next_query(
    times: BurstTimes,
    now: Duration,
    latency: Duration,
) -> Option<Range<Duration>> {
    let margin_for_query = 2 * latency.min(LONGEST_QUERY);
    if now.saturating_sub(times.last_call) < PAUSE + latency {
        return Some(now..now + 2 * PAUSE + margin_for_query);
    }
    let period = times.period?;
    let (due, margin) = (times.burst + period, (period / 50).clamp(PAUSE, 10 * PAUSE));
    Some(due.saturating_sub(margin).max(now)..due + margin + margin_for_query)
        .filter(|window| window.end > now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poller_is_expected_after_its_period_and_a_loop_at_once() {
        let ms = Duration::from_millis;
        let poller = BurstTimes { last_call: ms(2501), burst: ms(2500), period: Some(ms(1000)) };
        assert_eq!(predict_next_query(poller, ms(3000), ms(1)), Some(ms(3480)..ms(3522)));
        assert_eq!(predict_next_query(poller, ms(4000), ms(1)), None, "it has stopped");
        let busy = BurstTimes { last_call: ms(2999), burst: ms(1000), period: None };
        assert_eq!(predict_next_query(busy, ms(3000), ms(1)), Some(ms(3000)..ms(3022)));
        assert_eq!(predict_next_query(busy, ms(4000), ms(1)), None, "it has no period");
    }
}
