//! The state behind the figures that are estimated to keep the probes' overhead low.

use zerocopy::FromBytes;

use crate::atomic_cell::AtomicCell;

/// What a slot's measured calls say about those that are not timed or not seen.
#[derive(FromBytes)]
#[repr(C)]
pub struct Estimates {
    pub open: RunningMean,
    pub close: RunningMean,
    /// Of the read at the end of a file that has one record.
    pub final_read: RunningMean,
    /// Untimed calls that need no file, and are not yet in the other counters.
    pub pending_calls: AtomicCell<u32>,
    /// The latency that each of those is given: the last timed call's. 0 if that was not typical.
    pub last_call_ns: AtomicCell<u32>,
    /// CPU time that is to be added to the slot's next target, which saves a lookup.
    pub deferred_target_ns: AtomicCell<u32>,
    /// A flag: the last query whose open could have been seen had none.
    pub keeps_file_open: AtomicCell<u32>,
}

impl Estimates {
    pub fn reset(&self) {
        let cells = [&self.last_call_ns, &self.deferred_target_ns, &self.keeps_file_open];
        let counts = [&self.open, &self.close, &self.final_read].map(|mean| &mean.count);
        cells.iter().chain(&counts).for_each(|cell| cell.set(0));
    }
}

/// The mean CPU time of about the last [`Self::MAX_COUNT`] calls. Threads that share a slot may lose a sample.
#[derive(FromBytes)]
#[repr(C)]
pub struct RunningMean {
    /// In sixteenths of a nanosecond.
    scaled_mean: AtomicCell<u32>,
    count: AtomicCell<u32>,
}

impl RunningMean {
    const MAX_COUNT: u32 = 64;
    const SCALE_BITS: u32 = 4;
    const MAX_NS: u64 = 1 << 20;

    #[inline(always)]
    pub fn get_ns(&self) -> Option<u64> {
        (self.count.get() != 0)
            .then(|| u64::from(self.scaled_mean.get() >> Self::SCALE_BITS).max(1))
    }

    /// The first sample, whose caches are cold, is replaced by the second. An outlier counts as three
    /// times the mean, since the mean may stand for thousands of calls.
    #[inline(always)]
    pub fn add(&self, cpu_ns: u64) {
        let (count, mean) = (self.count.get(), self.scaled_mean.get());
        let sample = (cpu_ns.min(Self::MAX_NS) as u32) << Self::SCALE_BITS;
        self.scaled_mean.set(if count < 2 {
            sample
        } else {
            (mean * (count - 1) + sample.min(3 * mean + 256)) / count
        });
        self.count.set((count + 1).min(Self::MAX_COUNT));
    }
}

/// Decides which of a thread's calls of one kind are timed. The zeroed value times every call.
#[derive(Default)]
#[repr(C)]
pub struct TimingSampler {
    block_started_ns: u64,
    /// The calls since `block_started_ns`, including those that are yet to be skipped.
    block_call_count: u32,
    skip_count: u32,
    /// Whether the last block of calls came at 10,000 a second or more.
    pub is_hot: bool,
}

impl TimingSampler {
    const BLOCK_SIZE: u32 = 64;
    const MAX_HOT_PERIOD_NS: u64 = 100_000;
    /// One call in half this many is timed, on average.
    const MAX_SKIP_COUNT: u32 = 64;

    /// Whether the next call is to be left untimed.
    #[inline(always)]
    pub fn try_skip(&mut self) -> bool {
        let is_skipped = self.skip_count != 0;
        self.skip_count -= u32::from(is_skipped);
        is_skipped
    }

    /// The number of calls to skip is random, so that it cannot alias with the caller's loop.
    #[inline(always)]
    pub fn record_timed_call(&mut self, now_ns: u64, get_random: impl FnOnce() -> u32) {
        self.block_call_count += 1;
        if self.block_call_count >= Self::BLOCK_SIZE {
            let limit_ns = u64::from(self.block_call_count) * Self::MAX_HOT_PERIOD_NS;
            self.is_hot = now_ns.wrapping_sub(self.block_started_ns) < limit_ns;
            (self.block_started_ns, self.block_call_count) = (now_ns, 0);
        }
        if self.is_hot && self.skip_count == 0 {
            self.skip_count = get_random() % Self::MAX_SKIP_COUNT;
            self.block_call_count += self.skip_count;
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    fn count_timed_calls(sampler: &mut TimingSampler, start_ns: u64, period_ns: u64) -> usize {
        let is_timed = |&index: &u64| {
            let is_timed = !sampler.try_skip();
            if is_timed {
                let get_random = || (crate::mix(1, index) >> 32) as u32;
                sampler.record_timed_call(start_ns + index * period_ns, get_random);
            }
            is_timed
        };
        (0..100_000).filter(is_timed).count()
    }

    #[test]
    fn timing_is_sampled_only_above_10_000_calls_a_second() {
        let mut sampler = TimingSampler::default();
        assert_eq!(count_timed_calls(&mut sampler, 1 << 40, 101_000), 100_000);
        assert!((2900..3400).contains(&count_timed_calls(&mut sampler, 1 << 41, 99_000)));
        assert!(
            count_timed_calls(&mut sampler, 1 << 42, 101_000) > 99_800,
            "the loop has slowed down"
        );
    }

    #[test]
    fn a_running_mean_ignores_the_first_sample_and_limits_an_outlier() {
        let mean = RunningMean::new_zeroed();
        assert_eq!(mean.get_ns(), None);
        [90_000, 1000, 1200, 800].into_iter().for_each(|ns| mean.add(ns));
        assert_eq!(mean.get_ns(), Some(1000));
        (0..200).for_each(|_| mean.add(1000));
        mean.add(u64::MAX);
        assert_eq!(mean.get_ns(), Some(1031));
    }
}
