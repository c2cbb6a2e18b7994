//! The places in the kernel that the programs hook, as both sides name them.

use strum::{IntoStaticStr, VariantArray};

use crate::calls::Syscall;

/// Kernel functions that take the same arguments and mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[repr(u8)]
pub enum FunctionSignature {
    /// `(int directory, const char __user *path, ...)`
    Open,
    /// The same arguments.
    Readlink,
    /// `(struct file *, char __user *, size_t, loff_t *position)`
    Read,
    /// `(struct kiocb *, struct iov_iter *)`
    ReadIter,
    /// The same arguments. It may be called by a function of either shape above.
    SeqRead,
    /// `(struct file *, ...)`
    PerfRead,
    /// `(struct file *, struct dir_context *)`
    Getdents,
    /// The same arguments. It may be called by a function of that signature.
    InnerGetdents,
    /// `(struct sk_buff *, struct genl_info *)`
    Taskstats,
    /// `(int directory, struct filename *, int flags, struct kstat *, ...)`
    Stat,
    /// As [`Self::Open`].
    Access,
    /// `(struct file *, ...)`
    Write,
    /// `(struct kiocb *, ...)`
    WriteIter,
    /// `(struct file *, unsigned int command, ...)`
    MapQuery,
    /// `(struct sk_buff *, ...)`
    NetlinkRequest,
    /// `(struct socket *, struct msghdr *, size_t, int flags)`
    NetlinkReceive,
}

/// A hooked function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Inner(FunctionSignature),
    /// A syscall's own wrapper, which takes the caller's registers.
    Wrapper(Syscall),
}

impl Function {
    /// What a kprobe on it has as its cookie.
    #[inline(always)]
    pub const fn cookie(self) -> u8 {
        match self {
            Self::Inner(signature) => signature as u8,
            Self::Wrapper(syscall) => FunctionSignature::VARIANTS.len() as u8 + syscall as u8,
        }
    }

    /// Whether every file passes through it, and not only queries.
    #[inline(always)]
    pub const fn is_general(self) -> bool {
        use FunctionSignature::*;
        matches!(self, Self::Inner(Open | Readlink | Stat | Access) | Self::Wrapper(Syscall::Close))
    }

    /// What follows `enter_` and `exit_` in the names of its fentry programs.
    pub fn program_suffix(self) -> (&'static str, &'static str) {
        match self {
            Self::Inner(signature) => ("", signature.into()),
            Self::Wrapper(syscall) => ("sys_", syscall.into()),
        }
    }
}

/// A kprobe on a tracepoint has this as its cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[repr(u8)]
pub enum Tracepoint {
    SysEnter,
    SysExit,
    NewTask,
    Exec,
    Exit,
    Kmalloc,
    KmallocNode,
    CacheAlloc,
    CacheAllocNode,
    PageAlloc,
    ContentionBegin,
    ContentionEnd,
    /// These two are for experiments.
    MmapLock,
    Wait,
}

/// What a program wants from a tracepoint. Kernels differ in where they pass it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[repr(u8)]
pub enum Argument {
    Registers,
    /// A syscall's number or its result.
    Number,
    Task,
    OldPid,
    /// An allocated object or a lock.
    Address,
    RequestedBytes,
    AllocatedBytes,
    Cache,
    AllocationFlags,
    Page,
    PageOrder,
}

/// Where one tracepoint passes each [`Argument`], counted from 0.
pub type Positions = [u8; Argument::VARIANTS.len().next_multiple_of(4)];

pub const NOT_PASSED: u8 = u8::MAX;

/// The programs can read no argument past this one.
pub const LAST_POSITION: u8 = 5;
