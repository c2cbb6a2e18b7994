//! What the loader fixes before loading. The verifier sees these as constants, and removes the
//! paths that they rule out.

use strum::VariantArray;
use zerocopy::{Immutable, IntoBytes};

use crate::{
    calls::Syscall,
    hook::{Positions, Tracepoint},
    layout::Layout,
};

/// No syscall of interest has a number this high.
pub const SYSCALL_NUMBERS: usize = 512;

/// The meaning of one number to 64-bit and to 32-bit callers.
#[derive(Clone, Copy, Immutable, IntoBytes)]
#[repr(C, align(2))]
pub struct Meanings {
    pub native: Syscall,
    pub compat: Syscall,
}

pub type SyscallTable = [Meanings; SYSCALL_NUMBERS];

/// Where an architecture keeps a syscall's state. Offsets are into `struct pt_regs`.
#[derive(Clone, Copy, Immutable, IntoBytes)]
#[repr(C)]
pub struct Abi {
    pub number: u32,
    pub result: u32,
    pub native_arguments: [u32; 6],
    pub compat_arguments: [u32; 6],
    pub instruction: u32,
    pub stack_pointer: u32,
    pub frame_pointer: u32,
    /// The link register, where there is one.
    pub link: u32,
    /// The word of `struct task_struct`, and its bit, that mark a 32-bit call.
    pub compat_word: u32,
    pub compat_bit: u32,
    /// A flag, which says where a kprobe finds a function's arguments.
    pub is_arm64: u32,
}

/// No thread has an id this high: `PID_MAX_LIMIT` in `include/linux/threads.h`.
pub const PID_LIMIT: u32 = 1 << 22;

/// The inode number of the initial PID namespace, from `include/linux/proc_ns.h`.
pub const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;

#[derive(Clone, Copy, Immutable, IntoBytes)]
#[repr(C)]
pub struct Config {
    pub layout: Layout,
    pub abi: Abi,
    pub arguments: [Positions; Tracepoint::VARIANTS.len()],
    /// The inode number of tracer's PID namespace, and tracer's PID in it.
    pub pid_namespace: u32,
    pub tracer_pid: u32,
    /// Flags. The scope is the union of those that are not zero.
    pub scope_host: u32,
    pub scope_pids: u32,
    pub scope_cgroup: u32,
    pub scope_command: u32,
    pub samples_stacks: u32,
    pub slots: u32,
    /// Where `struct mm_struct` keeps its counts of resident pages.
    pub first_page_counter: u32,
    pub page_counter_stride: u32,
    /// How many CPUs have a part of each of those counts; 0 if the counts have no such parts.
    pub page_counter_cpus: u32,
    pub page_size: u32,
    /// The generic netlink family of taskstats; 0 if the kernel has none.
    pub taskstats_family: u32,
}
