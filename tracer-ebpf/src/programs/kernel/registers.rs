//! A syscall's number and arguments, for 64-bit and 32-bit callers.

use tracer_ebpf::{
    calls::Syscall,
    config::{Meanings, SYSCALL_NUMBERS},
};

use super::{
    config::{SYSCALLS, config},
    helpers::kept_in_branch,
    memory::{BtfPointer, UserAddress},
    task::Task,
};

/// The caller's `struct pt_regs`.
#[derive(Clone, Copy)]
pub struct Registers {
    pub saved: BtfPointer,
    pub is_compat: bool,
}

impl Registers {
    #[inline(always)]
    pub fn argument<const N: usize>(self) -> u64 {
        // A load that two branches shared would have a variable offset, and Linux 7.3 then verifies
        // the program three times.
        if self.is_compat {
            kept_in_branch(self.saved.read::<u32>(config!(abi.compat_arguments[N])).into())
        } else {
            kept_in_branch(self.saved.read(config!(abi.native_arguments[N])))
        }
    }

    /// The offset of a pread, which a 32-bit caller splits over two registers.
    #[inline(always)]
    pub fn read_position(self) -> u64 {
        let high = if self.is_compat { self.argument::<4>() << 32 } else { 0 };
        self.argument::<3>() | high
    }

    /// The caller's word number `index` at `address`.
    #[inline(always)]
    pub fn word_at(self, address: u64, index: u64) -> u64 {
        match self.is_compat {
            true => UserAddress(address + 4 * index).read::<u32>().into(),
            false => UserAddress(address + 8 * index).read(),
        }
    }

    /// The length of a readv's first buffer that is not empty. Only the first two are looked at.
    #[inline(always)]
    pub fn vector_length(self) -> u64 {
        let (vector, count) = (self.argument::<1>(), self.argument::<2>() as u32);
        match (count, self.word_at(vector, 1)) {
            (0, _) => 0,
            (2, 0) => self.word_at(vector, 3),
            (3.., 0) => 1,
            (_, first) => first,
        }
    }
}

/// The calling task, whether the call is a 32-bit one, and what `number` means to it, if anything.
#[inline(always)]
pub fn meaning_of(number: u64) -> Option<(Task, bool, Syscall)> {
    if number >= SYSCALL_NUMBERS as u64 {
        return None;
    }
    // SAFETY: the index is in range, and the loader has filled the table in.
    let meanings =
        unsafe { SYSCALLS.as_ptr().cast::<Meanings>().add(number as usize).read_volatile() };
    if meanings.native as u8 | meanings.compat as u8 == Syscall::Unrelated as u8 {
        return None;
    }
    let task = Task::current();
    let is_compat = task.is_compat_call();
    let syscall = if is_compat { meanings.compat } else { meanings.native };
    (syscall != Syscall::Unrelated).then_some((task, is_compat, syscall))
}
