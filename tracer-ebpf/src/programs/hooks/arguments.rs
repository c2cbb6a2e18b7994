//! A hook's arguments, whichever way the kernel hands them to the program.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_get_func_ip};
use tracer_ebpf::atomic_cell::AtomicCell;

use crate::kernel::{
    config::config,
    memory::{Address, BtfPointer, Pointer},
    task::Task,
};

/// The verifier allows only a constant offset into a context. Given plain loads, the compiler would
/// turn a choice between offsets into arithmetic.
#[inline(always)]
fn word_at<const OFFSET: usize>(context: *mut c_void) -> u64 {
    let word;
    // SAFETY: the verifier checks the offset.
    unsafe {
        core::arch::asm!(
            "{} = *(u64 *)({} + {})",
            out(reg) word, in(reg) context, const OFFSET,
            options(readonly, nostack),
        )
    };
    word
}

/// The word of `context` at the offset that `index` picks from the list; 0 past its end.
macro_rules! pick {
    ($context:expr, $index:expr, $($position:literal => $offset:literal),+) => {
        match $index {
            $($position => word_at::<$offset>($context),)+
            _ => 0,
        }
    };
}

#[inline(always)]
fn nth_word(context: *mut c_void, index: u8) -> u64 {
    pick!(context, index, 0 => 0, 1 => 8, 2 => 16, 3 => 24, 4 => 32, 5 => 40)
}

pub trait Arguments: Copy {
    type Pointer: Pointer;

    /// Of an argument narrower than a word, the upper bits are junk.
    fn number(self, index: u8) -> u64;

    fn pointer(self, index: u8) -> Self::Pointer;

    /// A `const void *`.
    fn opaque_pointer(self, index: u8) -> Address;

    /// An argument that points to the registers of the current syscall's caller.
    fn saved_registers(self, index: u8) -> BtfPointer;
}

/// The context of a fentry, tp_btf or raw tracepoint program: an array of the arguments.
#[derive(Clone, Copy)]
pub struct Listed(pub *mut c_void);

impl Arguments for Listed {
    type Pointer = BtfPointer;

    #[inline(always)]
    fn number(self, index: u8) -> u64 {
        nth_word(self.0, index)
    }

    #[inline(always)]
    fn pointer(self, index: u8) -> BtfPointer {
        // SAFETY: the verifier gives each argument its type from the hook's prototype.
        unsafe { BtfPointer::new(self.number(index)) }
    }

    /// Older verifiers refuse a plain load of such an argument.
    #[inline(always)]
    fn opaque_pointer(self, index: u8) -> Address {
        Address::erase_type(self.0).follow(8 * u32::from(index))
    }

    #[inline(always)]
    fn saved_registers(self, index: u8) -> BtfPointer {
        self.pointer(index)
    }
}

/// The context of a kprobe: a `struct pt_regs`, less the first `SKIPPED` arguments.
#[derive(Clone, Copy)]
pub struct InRegisters<const SKIPPED: u8 = 0>(pub *mut c_void);

impl<const SKIPPED: u8> InRegisters<SKIPPED> {
    /// What the loader gave for the function that was hit.
    #[inline(always)]
    pub fn cookie(self) -> u8 {
        // SAFETY: it is the program's context.
        unsafe { bpf_get_attach_cookie(self.0) as u8 }
    }

    /// The same from a cache, since the helper searches all of a link's functions.
    #[inline(always)]
    pub fn get_cached_cookie(self) -> u8 {
        /// A function's address without its top byte, which is all ones, and then its cookie.
        static CACHE: [AtomicCell<u64>; 1 << 10] = [const { AtomicCell::new(0) }; _];
        // SAFETY: it is the program's context.
        let address = Address(unsafe { bpf_get_func_ip(self.0) });
        let (cell, tag) = (&CACHE[address.hash(10) as usize], address.0 << 8);
        let mut entry = cell.get();
        if entry ^ tag > 0xff {
            entry = tag | u64::from(self.cookie());
            cell.set(entry);
        }
        entry as u8
    }

    /// Whether a kprobe.session program runs at the function's return.
    #[inline(always)]
    pub fn is_session_return(self) -> bool {
        let result: u64;
        // SAFETY: these are `direct_read::IS_NEVER_RETURN`, or the call that the loader puts there.
        unsafe {
            core::arch::asm!(
                "r1 = r1", "r2 = 1", "r0 = 0",
                inout("r1") self.0 => _, out("r0") result,
                out("r2") _, out("r3") _, out("r4") _, out("r5") _,
                options(readonly, nostack),
            );
        }
        result as u8 != 0
    }

    #[inline(always)]
    pub fn result(self) -> i64 {
        (if config!(abi.is_arm64) != 0 { word_at::<0>(self.0) } else { word_at::<80>(self.0) })
            as i64
    }
}

impl<const SKIPPED: u8> Arguments for InRegisters<SKIPPED> {
    type Pointer = Address;

    #[inline(always)]
    fn number(self, index: u8) -> u64 {
        let index = index.wrapping_add(SKIPPED);
        if config!(abi.is_arm64) != 0 {
            return nth_word(self.0, index);
        }
        // di, si, dx, cx, r8 and r9, from arch/x86/include/uapi/asm/ptrace.h.
        pick!(self.0, index, 0 => 112, 1 => 104, 2 => 96, 3 => 88, 4 => 72, 5 => 64)
    }

    #[inline(always)]
    fn pointer(self, index: u8) -> Address {
        Address(self.number(index))
    }

    #[inline(always)]
    fn opaque_pointer(self, index: u8) -> Address {
        self.pointer(index)
    }

    /// The task gives the same pointer with its type, which makes each read cheaper.
    #[inline(always)]
    fn saved_registers(self, _: u8) -> BtfPointer {
        Task::current().saved_registers()
    }
}

/// Where a tracepoint passes an [`tracer_ebpf::hook::Argument`] on this kernel.
macro_rules! position {
    ($tracepoint:expr, $argument:ident) => {
        $crate::kernel::config::config!(
            arguments[$tracepoint as usize][tracer_ebpf::hook::Argument::$argument as usize]
        )
    };
}

pub(crate) use position;
