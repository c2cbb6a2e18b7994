//! Times queries on one thread, allowing for the timer's own cost.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::query::Query;

/// Samples are in picoseconds, because a batch's mean has a fraction.
pub const PER_NS: f64 = 1000.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Timer {
    pub cost_ns: f64,
    pub resolution_ns: u64,
}

impl Timer {
    pub fn measure() -> Self {
        let empty = |_| Instant::now().elapsed().as_nanos() as u64;
        let mut spans: Vec<u64> = (0..1000).map(empty).collect();
        spans.sort_unstable();
        // A mean sees between the timer's steps, and leaving out the ends leaves out interrupts.
        let middle = &spans[spans.len() / 10..spans.len() * 9 / 10];
        let cost_ns = middle.iter().sum::<u64>() as f64 / middle.len() as f64;

        let spin = |turns: u32| {
            let start = Instant::now();
            (0..turns).for_each(|turn| _ = black_box(turn));
            start.elapsed().as_nanos() as u64
        };
        let mut spans: Vec<u64> = (0..300).map(spin).chain([0]).collect();
        spans.sort_unstable();
        // Rounding to whole nanoseconds makes one span of a coarse counter look like two.
        spans.dedup_by(|later, earlier| *later - *earlier <= 1);
        let step = spans.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(0);
        Self { cost_ns, resolution_ns: if step <= 2 { 1 } else { step } }
    }

    /// How many queries to time together, for the timer to be a small part of each sample.
    pub fn batch_for(self, query: &mut dyn Query) -> Result<u32> {
        const TRIAL: u32 = 4;
        let mut cost_ns = f64::MAX;
        for _ in 0..3 {
            cost_ns = cost_ns.min(self.sample(query, TRIAL)?.max(1.0));
        }
        let noise_ns = self.cost_ns.max(self.resolution_ns as f64);
        Ok(if cost_ns >= 4.0 * noise_ns {
            1
        } else {
            ((32.0 * noise_ns / cost_ns) as u32).next_power_of_two().min(1024)
        })
    }

    /// Nanoseconds a query, over one batch.
    pub fn sample(self, query: &mut dyn Query, batch: u32) -> Result<f64> {
        let start = Instant::now();
        query.ask(batch)?;
        Ok((start.elapsed().as_nanos() as f64 - self.cost_ns).max(0.0) / f64::from(batch))
    }

    /// Adds samples for about `duration`, after warming up for a tenth of that.
    pub fn fill(
        self,
        samples: &mut Histogram<u64>,
        query: &mut dyn Query,
        batch: u32,
        duration: Duration,
    ) -> Result<()> {
        const FEWEST: u32 = 8;
        let start = Instant::now();
        while query.ask(batch).map(|_| start.elapsed() < duration / 10)? {}
        loop {
            for _ in 0..FEWEST {
                samples.record((self.sample(query, batch)? * PER_NS) as u64)?;
            }
            if start.elapsed() >= duration {
                return Ok(());
            }
        }
    }
}

/// The smallest step in the time that `query` gives; `None` if it never moved.
pub fn resolution_ns(query: &mut dyn Query) -> Result<Option<u64>> {
    const LONGEST: Duration = Duration::from_millis(60);
    const BACK_TO_BACK: u32 = 200;
    let start = Instant::now();
    let mut last = query.ask(1)?;
    let mut steps = Vec::new();
    let mut asked = 0;
    while start.elapsed() < LONGEST && (asked < BACK_TO_BACK || steps.len() < 3) {
        asked += 1;
        if asked > BACK_TO_BACK {
            // A clock of user ticks moves only if a tick finds the thread in user mode.
            (0..50_000).for_each(|turn| _ = black_box(turn));
        }
        let now = query.ask(1)?;
        steps.extend(now.checked_sub(last).filter(|&step| step != 0));
        last = now;
    }
    Ok(steps.into_iter().min())
}
