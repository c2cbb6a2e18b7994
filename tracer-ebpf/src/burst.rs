//! Groups calls into bursts: runs of calls with no long pause.

use zerocopy::FromBytes;

use crate::atomic_cell::AtomicCell;

/// Times are on the monotonic clock, and 0 where unknown.
#[derive(FromBytes)]
#[repr(C)]
pub struct BurstState {
    pub last_call_ns: AtomicCell<u64>,
    /// The start of the latest burst.
    pub started_ns: AtomicCell<u64>,
    /// From the start of the previous burst to that.
    pub period_ns: AtomicCell<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum BurstEvent {
    /// With the period, if that is within an eighth of the previous one.
    Started {
        steady_period_ns: Option<u64>,
    },
    Extended {
        added_ns: u64,
    },
}

impl BurstState {
    #[expect(clippy::declare_interior_mutable_const, reason = "it initializes statics")]
    pub const EMPTY: Self = Self {
        last_call_ns: AtomicCell::new(0),
        started_ns: AtomicCell::new(0),
        period_ns: AtomicCell::new(0),
    };

    #[inline(always)]
    pub fn copy_from(&self, other: &Self) {
        self.last_call_ns.set(other.last_call_ns.get());
        self.started_ns.set(other.started_ns.get());
        self.period_ns.set(other.period_ns.get());
    }

    /// A call that starts over `pause_ns` after the previous one's end starts a burst.
    #[inline(always)]
    pub fn record_call(&self, started_ns: u64, ended_ns: u64, pause_ns: u64) -> BurstEvent {
        let (last_call_ns, burst_ns) = (self.last_call_ns.get(), self.started_ns.get());
        self.last_call_ns.set(ended_ns);
        if started_ns <= last_call_ns + pause_ns {
            return BurstEvent::Extended { added_ns: ended_ns.saturating_sub(last_call_ns) };
        }
        let period_ns = if burst_ns == 0 { 0 } else { started_ns.wrapping_sub(burst_ns) };
        let is_steady = period_ns.abs_diff(self.period_ns.get()) < period_ns / 8;
        self.period_ns.set(period_ns);
        self.started_ns.set(started_ns);
        BurstEvent::Started { steady_period_ns: is_steady.then_some(period_ns) }
    }
}

#[cfg(test)]
mod tests {
    use super::{BurstEvent::*, *};

    #[test]
    fn the_third_burst_is_the_first_with_a_steady_period() {
        let state = BurstState::EMPTY;
        let events = [1000, 1020, 2000, 3050].map(|at_ns| state.record_call(at_ns, at_ns + 5, 50));
        let started = |steady_period_ns| Started { steady_period_ns };
        assert_eq!(
            events,
            [started(None), Extended { added_ns: 20 }, started(None), started(Some(1050))]
        );
    }
}
