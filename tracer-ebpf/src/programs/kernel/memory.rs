//! Pointers into the kernel and into the caller.

use core::{mem::MaybeUninit, ptr};

use aya_ebpf::helpers::generated::{
    bpf_probe_read_kernel, bpf_probe_read_kernel_str, bpf_probe_read_user, bpf_probe_read_user_str,
};
use tracer_ebpf::direct_read::PROBE_READ_KERNEL;
use zerocopy::FromBytes;

/// A kernel address of which the verifier knows nothing. A read that faults gives zeros.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub fn of<T>(value: &T) -> Self {
        Self(ptr::from_ref(value) as u64)
    }

    /// The verifier forbids arithmetic on most pointers, and allows it on the result.
    #[inline(always)]
    pub fn erase_type<T>(pointer: *const T) -> Self {
        let mut address = pointer as u64;
        // SAFETY: the instruction changes nothing on a little-endian machine.
        unsafe {
            core::arch::asm!("{0} = le64 {0}", inout(reg) address, options(pure, nomem, nostack))
        };
        Self(address)
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    #[inline(always)]
    pub fn plus(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    /// A number below `2^bits`.
    #[inline(always)]
    pub fn hash(self, bits: u32) -> u32 {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as u32
    }

    /// The struct that has this one as its member at `offset`.
    #[inline(always)]
    pub fn container(self, offset: u32) -> Self {
        Self(self.0.wrapping_sub(offset.into()))
    }

    #[inline(always)]
    pub fn read<T: FromBytes + Copy>(self, offset: u32) -> T {
        const { assert!(matches!(size_of::<T>(), 1 | 2 | 4 | 8)) };
        let mut on_stack = 0u64;
        let in_register: u64;
        // SAFETY: the instructions are `direct_read::by_helper`, which writes at most that word. Any
        // bytes are a `T`, and the machine is little-endian.
        unsafe {
            core::arch::asm!(
                "r3 = r3", "r2 = {size}", "call {helper}", "r0 = 0",
                size = const size_of::<T>(), helper = const PROBE_READ_KERNEL,
                inout("r1") &raw mut on_stack => _, inout("r3") self.plus(offset).0 => _,
                out("r0") in_register, out("r2") _, out("r4") _, out("r5") _,
            );
            core::mem::transmute_copy(&(on_stack | in_register))
        }
    }

    /// For what is larger than a word.
    #[inline(always)]
    pub fn read_struct<T: FromBytes + Copy>(self) -> T {
        let mut value = T::new_zeroed();
        self.copy_to(&mut value);
        value
    }

    #[inline(always)]
    pub fn copy_to<T: FromBytes + Copy>(self, to: &mut T) {
        // SAFETY: the helper writes the size of `T`.
        unsafe {
            bpf_probe_read_kernel(ptr::from_mut(to).cast(), size_of::<T>() as u32, self.0 as _)
        };
    }

    /// Follows the pointer at `offset`.
    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        self.read(offset)
    }
}

/// A pointer whose type the verifier knows, so that a read is a plain load.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct BtfPointer(*const u8);

impl BtfPointer {
    /// # Safety
    ///
    /// `pointer` must come from the kernel with a BTF type. The verifier then checks every load through
    /// it, and a load that faults gives zeros.
    #[inline(always)]
    pub unsafe fn new(pointer: u64) -> Self {
        Self(pointer as *const u8)
    }

    #[inline(always)]
    pub fn as_raw(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn read<T: FromBytes + Copy>(self, offset: u32) -> T {
        // SAFETY: see `new`. The memory is outside every Rust allocation, which a volatile read allows.
        unsafe { self.0.wrapping_add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.read::<u64>(offset) as *const u8)
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address::erase_type(self.0)
    }
}

/// Either kind of kernel pointer.
pub trait Pointer: Copy {
    fn read<T: FromBytes + Copy>(self, offset: u32) -> T;
    fn follow(self, offset: u32) -> Self;
    fn address(self) -> Address;
}

macro_rules! pointer {
    ($kind:ty, $address:expr) => {
        impl Pointer for $kind {
            #[inline(always)]
            fn read<T: FromBytes + Copy>(self, offset: u32) -> T {
                self.read(offset)
            }

            #[inline(always)]
            fn follow(self, offset: u32) -> Self {
                self.follow(offset)
            }

            #[inline(always)]
            fn address(self) -> Address {
                $address(self)
            }
        }
    };
}

pointer!(Address, core::convert::identity);
pointer!(BtfPointer, BtfPointer::address);

/// An address in the calling process.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct UserAddress(pub u64);

impl UserAddress {
    #[inline(always)]
    pub fn read<T: FromBytes + Copy>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the whole value, with zeros if it faults.
        unsafe {
            bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, self.0 as _);
            value.assume_init()
        }
    }
}

/// An address in the caller or in the kernel, which has the upper half on both architectures.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct EitherAddress(pub u64);

impl EitherAddress {
    #[inline(always)]
    fn is_in_kernel(self) -> bool {
        self.0 >> 56 == 0xff
    }

    /// `None` if the caller's page is not present.
    #[inline(always)]
    pub fn read_first_word(self) -> Option<u64> {
        if self.is_in_kernel() {
            return Some(Address(self.0).read(0));
        }
        let mut word = 0u64;
        // SAFETY: the helper writes 8 bytes.
        let status = unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, self.0 as _) };
        (status == 0).then_some(word)
    }

    /// Gives the length with the NUL, or an error below zero.
    #[inline(always)]
    pub fn copy_text_to<const WORDS: usize>(self, to: &mut [u64; WORDS], most: usize) -> i64 {
        let (most, to, from) = (most.min(8 * WORDS) as u32, to.as_mut_ptr().cast(), self.0 as _);
        // SAFETY: neither helper writes more than `to` holds.
        unsafe {
            if self.is_in_kernel() {
                bpf_probe_read_kernel_str(to, most, from)
            } else {
                bpf_probe_read_user_str(to, most, from)
            }
        }
    }
}
