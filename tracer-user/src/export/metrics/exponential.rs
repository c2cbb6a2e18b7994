//! The exponential buckets that Prometheus's native histograms and OTLP's share.

use crate::recording::Distribution;

/// 2⁴ buckets to each power of two, each 4.4% wider than the last.
pub const SCALE: i32 = 4;

pub struct Exponential {
    pub zeros: u64,
    /// In order. Bucket `i` holds `(base^(i-1), base^i]`, as in Prometheus; OTLP's index is one less.
    pub buckets: Vec<(i32, u64)>,
}

impl Exponential {
    /// Each of tracer's buckets goes whole to the one that holds its midpoint, divided by `unit`.
    pub fn of(distribution: &Distribution, unit: f64) -> Self {
        let mut exponential = Self { zeros: 0, buckets: Vec::new() };
        // Not clamped to the maximum, which changes: a count must never move between buckets.
        for bucket in distribution.buckets() {
            let index =
                ((bucket.midpoint() as f64 / unit).log2() * f64::from(1 << SCALE)).ceil() as i32;
            match exponential.buckets.last_mut() {
                _ if bucket.midpoint() == 0 => exponential.zeros += bucket.count(),
                Some((last, count)) if *last == index => *count += bucket.count(),
                _ => exponential.buckets.push((index, bucket.count())),
            }
        }
        exponential
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_is_within_8_percent_of_both_edges_of_its_bucket() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..10_000 {
            let value = (random.u64(..1 << 36) >> random.u32(..36)).max(1);
            let [(index, 1)] = Exponential::of(&[value].into_iter().collect(), 1e9).buckets[..]
            else {
                panic!("not one bucket")
            };
            for edge in [index - 1, index].map(|index| 1e9 * (f64::from(index) / 16.0).exp2()) {
                assert!(
                    (edge / value as f64 - 1.0).abs() < 0.08,
                    "{value} in a bucket with edge {edge}"
                );
            }
        }
    }
}
