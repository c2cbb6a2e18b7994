//! Decides whether HotSpot's metadata, which is read after a sample, still describes that sample.

/// Tracks the JVM's count of garbage collections. Classes are unloaded only by a collection.
#[derive(Default)]
pub struct GcEpoch {
    count: Option<u64>,
    /// When `count` was first observed.
    observed_ns: u64,
}

impl GcEpoch {
    pub fn update(&mut self, count: Option<u64>, now_ns: u64) {
        if count != self.count {
            *self = Self { count, observed_ns: now_ns };
        }
    }

    /// Returns the count if no collection has started since `sample_ns`.
    pub fn get_stable_count(&self, sample_ns: u64) -> Option<u64> {
        self.count.filter(|&count| count == 0 || self.observed_ns <= sample_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_is_stable_only_for_samples_after_its_first_observation() {
        let mut epoch = GcEpoch::default();
        let mut observe = |count, now_ns| {
            epoch.update(count, now_ns);
            [5, 25].map(|sample_ns| epoch.get_stable_count(sample_ns))
        };
        assert_eq!(observe(Some(0), 10), [Some(0), Some(0)]);
        assert_eq!(observe(Some(1), 20), [None, Some(1)]);
        assert_eq!(observe(Some(1), 30), [None, Some(1)]);
        assert_eq!(observe(None, 40), [None, None]);
    }
}
