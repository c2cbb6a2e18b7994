//! A slot's histograms. Most use a few powers of two, so each takes its [`BucketGroup`]s from a pool that all share.

use zerocopy::FromBytes;

use crate::{atomic_cell::AtomicCell, bucket::BUCKETS_PER_GROUP};

/// The buckets of one power of two, which fill a cache line.
#[derive(FromBytes)]
#[repr(C, align(64))]
pub struct BucketGroup(pub [AtomicCell<u32>; BUCKETS_PER_GROUP]);

/// No bucket group is at this index in the pool.
pub const NO_GROUP: u32 = 0;

/// Seven for each slot, and enough for some that use all of theirs.
pub const fn pool_size(slots: u32) -> u32 {
    7 * slots + 4096
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Histogram<const BUCKET_GROUPS: usize> {
    pub sum: AtomicCell<u64>,
    pub max: AtomicCell<u64>,
    /// The bucket group of the last value, less one. The next is usually in the same.
    pub likely_shift: AtomicCell<u32>,
    /// Where each bucket group is in the pool. The loader takes back those that are unused, when few are left.
    pub group_indices: [AtomicCell<u32>; BUCKET_GROUPS],
}

impl<const BUCKET_GROUPS: usize> Histogram<BUCKET_GROUPS> {
    /// The index and the bucket of `value`, if it is in the likely bucket group. This takes a tenth of the
    /// instructions of [`crate::bucket::index`].
    #[inline(always)]
    pub fn guess(&self, value: u64) -> Option<(u32, usize)> {
        let shift = self.likely_shift.get() as usize % 64;
        let bucket = (value >> shift).wrapping_sub(BUCKETS_PER_GROUP as u64) as usize;
        let group_index =
            self.group_indices.get(shift + 1).filter(|_| bucket < BUCKETS_PER_GROUP)?.get();
        (group_index != NO_GROUP).then_some((group_index, bucket))
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::bucket;

    #[test]
    fn a_guess_is_right_in_the_likely_octave_and_is_not_made_in_any_other() {
        let histogram = Histogram::<33>::new_zeroed();
        histogram
            .group_indices
            .iter()
            .zip(100..)
            .for_each(|(group_index, number)| group_index.set(number));
        for shift in 0..32 {
            histogram.likely_shift.set(shift);
            for index in 0..bucket::count_for_bits(40) {
                let (group, within) = (index / BUCKETS_PER_GROUP, index % BUCKETS_PER_GROUP);
                let expected = (group as u32 == shift + 1).then_some((100 + group as u32, within));
                for value in [bucket::lowest(index), bucket::lowest(index + 1) - 1] {
                    assert_eq!(histogram.guess(value), expected);
                }
            }
        }
    }
}
