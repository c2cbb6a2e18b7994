//! Log-linear buckets: exact below 32, then 16 to each power of two. A bucket's midpoint is within
//! 1/32 (3.125%) of every value in it.

const SUB_BITS: u32 = 4;
pub const BUCKETS_PER_GROUP: usize = 1 << SUB_BITS;

/// How many buckets hold every value below `2^bits`.
pub const fn count_for_bits(bits: usize) -> usize {
    (bits + 1 - SUB_BITS as usize) * BUCKETS_PER_GROUP
}

/// Hides from the compiler that this is a comparison, for which it would write a branch.
#[inline(always)]
fn top_bit(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    {
        let mut value = value;
        // SAFETY: it only shifts a register.
        unsafe { core::arch::asm!("{0} >>= 63", inout(reg) value, options(pure, nomem, nostack)) };
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        value >> 63
    }
}

/// The bucket of `value`.
#[inline(always)]
pub fn index(value: u64) -> usize {
    // BPF cannot count leading zeros, and each branch would double the verifier's work.
    #[inline(always)]
    fn step((rest, shift): (u64, u64), bits: u64) -> (u64, u64) {
        let largest_kept = (1u64 << (SUB_BITS as u64 + bits)) - 1;
        let by = top_bit(largest_kept.wrapping_sub(rest)) * bits;
        (rest >> by, shift + by)
    }
    let start = (value & (u64::MAX >> 1), 0);
    let (rest, shift) = step(step(step(step(step(step(start, 32), 16), 8), 4), 2), 1);
    ((shift << SUB_BITS) + rest) as usize
}

/// The smallest value in bucket `index`.
pub const fn lowest(index: usize) -> u64 {
    if index < 2 * BUCKETS_PER_GROUP {
        return index as u64;
    }
    ((BUCKETS_PER_GROUP + index % BUCKETS_PER_GROUP) as u64) << (index / BUCKETS_PER_GROUP - 1)
}

/// The value that stands for all of bucket `index`.
pub const fn midpoint(index: usize) -> u64 {
    lowest(index) + (lowest(index + 1) - lowest(index)) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_the_range_without_gaps() {
        for bucket in 0..count_for_bits(63) {
            assert_eq!(index(lowest(bucket)), bucket);
            assert_eq!(index(lowest(bucket + 1) - 1), bucket);
        }
    }

    #[test]
    fn a_midpoint_is_within_one_part_in_32_of_both_edges() {
        for bucket in 0..count_for_bits(63) {
            for edge in [lowest(bucket), lowest(bucket + 1) - 1] {
                assert!(midpoint(bucket).abs_diff(edge) <= edge / 32, "bucket {bucket}");
            }
        }
    }
}
