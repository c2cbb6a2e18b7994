//! Which names in a path stand for one of the many things of a kind that a host has. The programs
//! leave those out of a source's hash, and the loader puts a placeholder in its name.

use crate::source::{Component, Filesystem, word};

/// A later one names a row's target in preference to an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Fold {
    None,
    /// Only the digits go, as in `cpu<n>` or `temp<n>_input`.
    Number,
    Device,
    Interface,
}

const ONES: u64 = 0x0101_0101_0101_0101;

/// The low bit of each byte that is a digit.
#[inline(always)]
const fn digits_in(word: u64) -> u64 {
    let value = word ^ (ONES * b'0' as u64);
    (!((value & (ONES * 0x7f)) + ONES * (0x80 - 10)) & !value) >> 7 & ONES
}

/// `word` with zeros for its digits.
#[inline(always)]
pub const fn without_digits(word: u64) -> u64 {
    word & !(digits_in(word) * 0xff)
}

#[inline(always)]
pub const fn starts_with(first_word: u64, prefix: &[u8]) -> bool {
    (first_word ^ word(prefix)) << (64 - 8 * prefix.len()) == 0
}

/// What a name in sysfs says by itself.
#[inline(always)]
pub fn by_spelling(name: &Component, length: u32) -> Fold {
    // A bit for each byte.
    let gather = |bytes: u64| bytes.wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let digits = name.iter().rev().fold(0, |bits, &word| bits << 8 | gather(digits_in(word)));
    let (starts, after_ends) = (digits & !(digits << 1), !digits & digits << 1);
    let is_last = after_ends >> (length & 63) == 1;
    let first = name[0];
    if starts_with(first, b"upper_") || starts_with(first, b"lower_") {
        Fold::Interface
    } else if digits == 0 {
        Fold::None
    } else if starts & (starts - 1) != 0
        || (digits & 1 == 1 && !is_last)
        || (is_last
            && (starts_with(first, b"sd")
                || starts_with(first, b"vd")
                || starts_with(first, b"xvd")))
    {
        // An address on a bus, or a partition.
        Fold::Device
    } else if is_last
        || (after_ends < 1 << 8 && (first >> (8 * after_ends.trailing_zeros())) as u8 == b'_')
    {
        Fold::Number
    } else {
        Fold::None
    }
}

/// The last word on a name, given its directory's and what [`by_spelling`] said. Names are their first 8 bytes.
#[inline(always)]
pub const fn in_directory(
    filesystem: Filesystem,
    directory: u64,
    name: u64,
    spelling: Fold,
) -> Fold {
    macro_rules! is_in {
        ($($known:literal),+) => { $(directory == const { word($known) })||+ };
    }
    match filesystem {
        Filesystem::Sys if is_in!(b"net", b"brif") => Fold::Interface,
        Filesystem::Sys if is_in!(b"block", b"slaves", b"holders", b"ext4") => Fold::Device,
        // The digits in `ext4` or `ipv6` count nothing.
        Filesystem::Sys if is_in!(b"fs", b"module", b"vulnerabilities") => Fold::None,
        Filesystem::Sys => spelling,
        Filesystem::Proc if name == word(b"all") || name == word(b"default") => Fold::None,
        Filesystem::Proc if is_in!(b"conf", b"neigh", b"dev_snmp6", b"vlan", b"bonding") => {
            Fold::Interface
        }
        Filesystem::Proc if is_in!(b"ext4", b"jbd2") => Fold::Device,
        Filesystem::Proc if is_in!(b"irq") && (name as u8).is_ascii_digit() => Fold::Number,
        Filesystem::Proc | Filesystem::Cgroup => Fold::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ten_digits_are_digits() {
        for byte in 0..=u8::MAX {
            let around = |byte| u64::from_le_bytes([0xff, b'/', b':', byte, 0xff, 0, 0x7f, 0xb0]);
            assert_eq!(
                without_digits(around(byte)),
                around(if byte.is_ascii_digit() { 0 } else { byte })
            );
        }
    }
}
