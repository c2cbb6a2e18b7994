//! How much more a thread would have asked if the probes had not slowed it down.
//!
//! A thread that never sleeps would use the probes' time for more of the same work. One that waits for
//! a timer would only sleep longer. Between the two, the probes' time counts by how busy the thread is.

use tracer_ebpf::slot::ThreadTime;

/// The calibration is not so exact that a larger share could be trusted.
const LARGEST_PROBE_SHARE: f64 = 0.9;

#[derive(Clone, Copy)]
pub struct Slowdown {
    /// The thread's time at its first call and at its last.
    pub first: ThreadTime,
    pub last: ThreadTime,
    /// What its calls took in between, and what the probes added to that.
    pub query_ns: u64,
    pub probe_ns: u64,
}

impl Slowdown {
    /// Takes in another slot of the thread, or a later stretch.
    pub fn add(&mut self, other: Self) {
        let total = |time: &ThreadTime| time.running_ns + time.waiting_ns;
        self.first = std::cmp::min_by_key(self.first, other.first, total);
        self.last = std::cmp::max_by_key(self.last, other.last, total);
        self.query_ns += other.query_ns;
        self.probe_ns += other.probe_ns;
    }

    fn times(&self) -> (f64, f64) {
        let since = |first: u64, last: u64| last.saturating_sub(first) as f64;
        (
            since(self.first.running_ns, self.last.running_ns),
            since(self.first.waiting_ns, self.last.waiting_ns),
        )
    }

    /// Its running time outside the calls, over that inside them.
    pub fn other_work(&self) -> f64 {
        (self.times().0 / self.query_ns.max(1) as f64 - 1.0).max(0.0)
    }

    /// Its wait for a CPU over its running time, if it did little else in a recording this long.
    pub fn starvation(&self, duration_ns: u64) -> Option<f64> {
        let (running, waiting) = self.times();
        (running + waiting >= 0.8 * duration_ns as f64).then(|| waiting / running.max(1.0))
    }

    /// Its untraced rate over its traced one, in a recording this long.
    pub fn factor(&self, duration_ns: u64) -> f64 {
        let (running, waiting) = self.times();
        let busy = ((running + waiting) / duration_ns.max(1) as f64).min(1.0);
        // The calibration can be a little high, and the probes cannot have had the calls' own time.
        let probe_ns = (self.probe_ns as f64).min(running - self.query_ns as f64).max(0.0);
        let probe_share = (probe_ns / running.max(1.0)).min(LARGEST_PROBE_SHARE);
        1.0 / (1.0 - busy * busy * probe_share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_is_always_busy_would_ask_much_more() {
        let factor = |running_ns, waiting_ns, probe_ns| {
            let last = ThreadTime { running_ns, waiting_ns };
            Slowdown { first: ThreadTime::default(), last, query_ns: running_ns / 4, probe_ns }
                .factor(1000)
        };
        assert_eq!(factor(1000, 0, 500), 2.0, "a tight loop");
        assert_eq!(factor(100, 900, 50), 2.0, "one of ten tight loops on a CPU");
        assert_eq!(factor(1000, 0, 800), 4.0, "never more than a whole core");
        assert!(factor(100, 0, 50) < 1.01, "a poller, or a short burst");
    }
}
