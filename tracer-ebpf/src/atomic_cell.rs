//! An integer in memory that programs on every CPU and the loader change at the same time.

use core::cell::UnsafeCell;

use zerocopy::FromBytes;

/// The BPF target's `core::sync::atomic` has no read-modify-write operations, hence this type.
#[repr(transparent)]
#[derive(Default, FromBytes)]
pub struct AtomicCell<T>(UnsafeCell<T>);

// SAFETY: every access is a single aligned load or store, or an atomic instruction.
unsafe impl<T: Send> Sync for AtomicCell<T> {}

impl<T> AtomicCell<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }
}

macro_rules! operations {
    ($integer:ty, $atomic:ident) => {
        #[cfg(not(target_arch = "bpf"))]
        const _: () = {
            use core::sync::atomic::{Ordering::*, $atomic};

            impl AtomicCell<$integer> {
                #[inline]
                fn atomic(&self) -> &$atomic {
                    // SAFETY: the cell is aligned, and is only ever accessed atomically.
                    unsafe { $atomic::from_ptr(self.0.get()) }
                }

                #[inline]
                pub fn get(&self) -> $integer {
                    self.atomic().load(Acquire)
                }

                #[inline]
                pub fn set(&self, value: $integer) {
                    self.atomic().store(value, Release);
                }

                /// Returns the previous value.
                #[inline]
                pub fn add(&self, value: $integer) -> $integer {
                    self.atomic().fetch_add(value, AcqRel)
                }

                #[inline]
                pub fn swap(&self, value: $integer) -> $integer {
                    self.atomic().swap(value, AcqRel)
                }

                #[inline]
                pub fn set_bits(&self, bits: $integer) {
                    self.atomic().fetch_or(bits, AcqRel);
                }

                #[inline]
                pub fn clear_bits(&self, bits: $integer) {
                    self.atomic().fetch_and(!bits, AcqRel);
                }

                /// Stores `new` if the value is `expected`, and says whether it was.
                #[inline]
                pub fn replace_if(&self, expected: $integer, new: $integer) -> bool {
                    self.atomic().compare_exchange(expected, new, AcqRel, Acquire).is_ok()
                }
            }
        };

        #[cfg(target_arch = "bpf")]
        const _: () = {
            use core::intrinsics::{
                AtomicOrdering::SeqCst, atomic_and, atomic_cxchg, atomic_or, atomic_xadd,
                atomic_xchg,
            };

            impl AtomicCell<$integer> {
                #[inline(always)]
                pub fn get(&self) -> $integer {
                    // SAFETY: an aligned load is atomic.
                    unsafe { self.0.get().read_volatile() }
                }

                #[inline(always)]
                pub fn set(&self, value: $integer) {
                    // SAFETY: an aligned store is atomic.
                    unsafe { self.0.get().write_volatile(value) }
                }

                #[inline(always)]
                pub fn add(&self, value: $integer) -> $integer {
                    // SAFETY: the cell is valid and aligned.
                    unsafe { atomic_xadd::<_, _, { SeqCst }>(self.0.get(), value) }
                }

                #[inline(always)]
                pub fn swap(&self, value: $integer) -> $integer {
                    // SAFETY: the cell is valid and aligned.
                    unsafe { atomic_xchg::<_, { SeqCst }>(self.0.get(), value) }
                }

                #[inline(always)]
                pub fn set_bits(&self, bits: $integer) {
                    // SAFETY: the cell is valid and aligned.
                    unsafe { atomic_or::<_, _, { SeqCst }>(self.0.get(), bits) };
                }

                #[inline(always)]
                pub fn clear_bits(&self, bits: $integer) {
                    // SAFETY: the cell is valid and aligned.
                    unsafe { atomic_and::<_, _, { SeqCst }>(self.0.get(), !bits) };
                }

                #[inline(always)]
                pub fn replace_if(&self, expected: $integer, new: $integer) -> bool {
                    // SAFETY: the cell is valid and aligned.
                    unsafe {
                        atomic_cxchg::<_, { SeqCst }, { SeqCst }>(self.0.get(), expected, new).1
                    }
                }
            }
        };

        impl AtomicCell<$integer> {
            /// Returns the value and leaves zero. A zero is only read, so its cache line stays put.
            #[inline(always)]
            pub fn take(&self) -> $integer {
                if self.get() == 0 { 0 } else { self.swap(0) }
            }
        }
    };
}

operations!(u32, AtomicU32);
operations!(u64, AtomicU64);

impl AtomicCell<u64> {
    /// Raises the value to at least `floor`.
    #[inline(always)]
    pub fn raise(&self, floor: u64) {
        // The verifier requires a bound. An attempt fails only if another writer stored a smaller value.
        const MAX_ATTEMPTS: u32 = if cfg!(target_arch = "bpf") { 16 } else { u32::MAX };
        for _ in 0..MAX_ATTEMPTS {
            let current = self.get();
            if current >= floor || self.replace_if(current, floor) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_raises_never_lower_the_value() {
        let (maximum, next_value) = (AtomicCell::new(0u64), AtomicCell::new(1u64));
        let raise_repeatedly = || {
            for _ in 0..200_000 {
                let value = next_value.add(1);
                maximum.raise(value);
                assert!(maximum.get() >= value);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(raise_repeatedly)));
        assert_eq!(maximum.get(), 800_000);
    }
}
