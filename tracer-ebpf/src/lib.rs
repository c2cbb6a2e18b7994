//! What the kernel programs and the loader both use: the layout of every map, and the pure logic
//! that must agree on the two sides. The programs themselves are in `programs/`.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(target_arch = "bpf", expect(internal_features, reason = "BPF atomics are intrinsics"))]

pub mod allocation;
pub mod atomic_cell;
pub mod bucket;
pub mod burst;
pub mod calls;
pub mod config;
pub mod control;
pub mod direct_read;
pub mod estimates;
pub mod event;
pub mod fold;
pub mod histogram;
pub mod hook;
pub mod layout;
pub mod maintenance;
pub mod open_file;
pub mod path;
pub mod python;
pub mod shared_objects;
pub mod slot;
pub mod source;
pub mod target;

/// A hash of two values. Mixing them directly would confuse pairs that differ in the same bits.
#[inline(always)]
pub const fn hash_pair(first: u64, second: u64) -> u64 {
    mix(mix(0, first), second)
}

/// Folds `words` into the running hash `seed`.
#[inline(always)]
pub fn hash_words<const COUNT: usize>(seed: u64, words: &[u64; COUNT]) -> u64 {
    words.iter().fold(seed, |hash, &word| mix(hash, word))
}

/// Folds `value` into a running 64-bit hash.
#[inline(always)]
pub const fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}
