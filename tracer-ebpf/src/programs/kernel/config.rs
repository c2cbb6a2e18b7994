//! The constants that the loader fills in.

use core::mem::MaybeUninit;

use tracer_ebpf::config::{Config, SyscallTable};

#[unsafe(no_mangle)]
pub static CONFIG: MaybeUninit<Config> = MaybeUninit::zeroed();

#[unsafe(no_mangle)]
pub static SYSCALLS: MaybeUninit<SyscallTable> = MaybeUninit::zeroed();

/// Reads a field of [`Config`].
macro_rules! config {
    ($($field:tt)+) => {{
        let config = $crate::kernel::config::CONFIG.as_ptr();
        // SAFETY: the loader has filled it in. The read is volatile because the compiler sees zeros.
        unsafe { (&raw const (*config).$($field)+).read_volatile() }
    }};
}

/// Reads a field of the kernel's [`tracer_ebpf::layout::Layout`].
macro_rules! offset {
    ($field:ident) => {
        $crate::kernel::config::config!(layout.$field)
    };
}

pub(crate) use config;
pub(crate) use offset;
