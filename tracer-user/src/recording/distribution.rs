//! A sparse histogram with the kernel side's buckets, and an exact count, sum and maximum.

use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};
use tracer_ebpf::bucket;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Stored")]
pub struct Distribution {
    sum: u64,
    max: u64,
    /// In order, and none empty.
    buckets: Vec<Bucket>,
}

/// A bucket's index and its count, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket(u64);

impl Bucket {
    const COUNT_BITS: u32 = 54;
    const MOST: u64 = (1 << Self::COUNT_BITS) - 1;

    fn new(index: usize, count: u64) -> Self {
        Self((index as u64) << Self::COUNT_BITS | count.min(Self::MOST))
    }

    fn index(self) -> usize {
        (self.0 >> Self::COUNT_BITS) as usize
    }

    pub fn count(self) -> u64 {
        self.0 & Self::MOST
    }

    pub fn lowest(self) -> u64 {
        bucket::lowest(self.index())
    }

    /// The lowest value of the next.
    pub fn end(self) -> u64 {
        bucket::lowest(self.index() + 1)
    }

    pub fn midpoint(self) -> u64 {
        bucket::midpoint(self.index())
    }
}

impl Distribution {
    /// From the count of each bucket, in order.
    pub fn from_counts(counts: impl IntoIterator<Item = (usize, u64)>, sum: u64, max: u64) -> Self {
        let occupied = counts.into_iter().filter(|&(_, count)| count != 0);
        let buckets: Vec<_> = occupied.map(|(index, count)| Bucket::new(index, count)).collect();
        // A query that ends during a collection may leave its maximum to the next one.
        Self { sum, max: max.max(buckets.last().map_or(0, |last| last.lowest())), buckets }
    }

    pub fn record(&mut self, value: u64, times: u64) {
        self.add_bucket(Bucket::new(bucket::index(value), times));
        self.sum = self.sum.saturating_add(value.saturating_mul(times));
        self.max = self.max.max(value);
    }

    pub fn add(&mut self, other: &Self) {
        if self.buckets.is_empty() {
            self.buckets.clone_from(&other.buckets);
        } else {
            other.buckets.iter().for_each(|&bucket| self.add_bucket(bucket));
        }
        self.sum = self.sum.saturating_add(other.sum);
        self.max = self.max.max(other.max);
    }

    /// The same shape with `scale(self.count())` values. `scale` must not decrease.
    pub(super) fn resample(&self, scale: impl Fn(u64) -> u64) -> Self {
        let (mut resampled, mut count_below) = (Self::default(), 0);
        for (value, count) in self.values() {
            let scaled_count = scale(count_below + count) - scale(count_below);
            if scaled_count != 0 {
                resampled.record(value, scaled_count);
            }
            count_below += count;
        }
        resampled
    }

    fn add_bucket(&mut self, new: Bucket) {
        match self.buckets.binary_search_by_key(&new.index(), |bucket| bucket.index()) {
            Ok(at) => {
                self.buckets[at] = Bucket::new(new.index(), self.buckets[at].count() + new.count())
            }
            Err(at) => self.buckets.insert(at, new),
        }
    }

    pub fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    /// Each bucket's count, with the value that stands for it.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.buckets.iter().map(|bucket| (bucket.midpoint().min(self.max), bucket.count()))
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|bucket| bucket.count()).sum()
    }

    pub fn sum(&self) -> u64 {
        self.sum
    }

    pub fn max(&self) -> Option<u64> {
        (!self.is_empty()).then_some(self.max)
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.is_empty()).then(|| self.sum as f64 / self.count() as f64)
    }

    /// The smallest value that at least `fraction` of all are at or below, within 3.125%.
    pub fn quantile(&self, fraction: f64) -> Option<u64> {
        let count = self.count();
        let rank = ((fraction * count as f64).ceil() as u64).max(1);
        if rank >= count {
            return self.max();
        }
        let mut below = 0;
        self.values().find_map(|(value, count)| {
            below += count;
            (below >= rank).then_some(value)
        })
    }

    pub fn median(&self) -> Option<u64> {
        self.quantile(0.5)
    }
}

impl FromIterator<u64> for Distribution {
    fn from_iter<I: IntoIterator<Item = u64>>(values: I) -> Self {
        let mut distribution = Self::default();
        values.into_iter().for_each(|value| distribution.record(value, 1));
        distribution
    }
}

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Column<'a>(&'a [Bucket], fn(Bucket) -> u64);
        impl Serialize for Column<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.0.iter().copied().map(self.1))
            }
        }
        let mut fields = serializer.serialize_struct("Distribution", 7)?;
        fields.serialize_field("count", &self.count())?;
        fields.serialize_field("sum", &self.sum)?;
        fields.serialize_field("p50", &self.median())?;
        fields.serialize_field("p99", &self.quantile(0.99))?;
        fields.serialize_field("max", &self.max())?;
        fields.serialize_field("buckets", &Column(&self.buckets, Bucket::lowest))?;
        fields.serialize_field("counts", &Column(&self.buckets, Bucket::count))?;
        fields.end()
    }
}

/// The saved fields that are not derived from the others.
#[derive(Deserialize)]
struct Stored {
    count: u64,
    sum: u64,
    max: Option<u64>,
    buckets: Vec<u64>,
    counts: Vec<u64>,
}

impl TryFrom<Stored> for Distribution {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let is_edge = |&lowest: &u64| bucket::lowest(bucket::index(lowest)) == lowest;
        if !stored.buckets.iter().all(is_edge) || !stored.buckets.is_sorted_by(|a, b| a < b) {
            return Err("a histogram's buckets are not tracer's, in order");
        }
        let counts = stored
            .buckets
            .iter()
            .map(|&lowest| bucket::index(lowest))
            .zip(stored.counts.iter().copied());
        let distribution = Self::from_counts(counts, stored.sum, stored.max.unwrap_or(0));
        if stored.buckets.len() != stored.counts.len() || distribution.count() != stored.count {
            return Err("a histogram's counts do not add up to its count");
        }
        Ok(distribution)
    }
}

/// Unknown is never written as 0.
pub(super) mod null_if_empty {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Distribution;

    pub fn serialize<S: Serializer>(
        value: &Distribution,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        (*value != Distribution::default()).then_some(value).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Distribution, D::Error> {
        Ok(Option::deserialize(deserializer)?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(random: &mut fastrand::Rng) -> Vec<u64> {
        (0..random.usize(1..300)).map(|_| random.u64(..1 << 36) >> random.u32(..36)).collect()
    }

    #[test]
    fn quantiles_are_within_one_part_in_32() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let mut values = samples(&mut random);
            let distribution: Distribution = values.iter().copied().collect();
            values.sort_unstable();
            let fraction = random.f64();
            let exact = values[((fraction * values.len() as f64).ceil() as usize).max(1) - 1];
            assert!(distribution.quantile(fraction).unwrap().abs_diff(exact) <= exact / 32);
            assert_eq!(distribution.max(), values.last().copied());
            assert_eq!(distribution.sum(), values.iter().sum::<u64>());
        }
    }

    #[test]
    fn adding_equals_recording_both_and_survives_a_round_trip() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let (first, second) = (samples(&mut random), samples(&mut random));
            let mut added: Distribution = first.iter().copied().collect();
            added.add(&second.iter().copied().collect());
            assert_eq!(added, first.into_iter().chain(second).collect());
            assert_eq!(
                added,
                serde_json::from_str(&serde_json::to_string(&added).unwrap()).unwrap()
            );
        }
    }

    #[test]
    fn an_empty_distribution_has_unknown_percentiles() {
        let saved = serde_json::to_value(Distribution::default()).unwrap();
        assert!(saved["p50"].is_null() && saved["max"].is_null());
    }
}
