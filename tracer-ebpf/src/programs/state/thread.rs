//! The state kept for each thread in scope. The kernel frees it with the task, so nothing leaks.

use strum::VariantArray;
use tracer_ebpf::{
    allocation::Allocations,
    estimates::TimingSampler,
    fold::Fold,
    mix,
    open_file::ReadSequence,
    path::Stage,
    slot::{KernelBytes, Operation, ProcessKey, SlotHandle, ThreadKey},
    source::{About, Component, FileName},
    target::{Kind, TargetId},
};

use crate::kernel::{
    helpers::opaque,
    memory::{Address, EitherAddress},
    task::{AnyTask, Pid},
};

#[repr(C)]
pub struct Thread {
    pub membership: Membership,
    /// The exec count for which the rest holds.
    pub exec_id: u64,
    pub call: CallInFlight,
    pub process: ProcessKey,
    /// [`ThreadKey::ANY`] until the first query.
    pub key: ThreadKey,
    /// Its id in tracer's PID namespace.
    pub visible_tid: u32,
    pub has_used_ring: bool,
    /// The cookie of the hook that is running.
    pub current_hook: u8,
    /// For calls that need no file, for closes, and for reads at the end of a file.
    pub call_sampler: TimingSampler,
    pub close_sampler: TimingSampler,
    pub final_read_sampler: TimingSampler,
    /// Each set has its most recently added entry first.
    pub slot_cache: [[CachedSlot; 2]; SLOT_CACHE_SETS],
    pub walk: Walk,
    /// The name of the file last classified.
    pub name: FileName,
    /// For the caller's own data, which must not get into anything that the loader reads.
    pub scratch: [u64; 32],
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Membership {
    /// In scope only while in the cgroup, which a task can leave at any time. Fresh state has this.
    WhileInCgroup,
    Lasting,
    Tracer,
}

/// The process or cgroup that a call asks about.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Target {
    pub id: TargetId,
    /// Its `struct pid`, `struct kernfs_node` or dentry, which an open file keeps alive.
    pub address: Address,
}

impl Target {
    pub const NONE: Self = Self { id: TargetId::NONE, address: Address::NULL };

    #[inline(always)]
    pub fn of_process(kind: Kind, pid: Pid) -> Self {
        Self {
            id: TargetId::new(kind, mix(pid.0.0, u64::from(pid.number_at(0)).rotate_right(22))),
            address: pid.0,
        }
    }

    #[inline(always)]
    pub fn task(self) -> Option<AnyTask> {
        matches!(self.id.kind(), Kind::Process | Kind::LockedProcess)
            .then(|| Pid(self.address).task())?
    }
}

pub const SLOT_CACHE_SETS: usize = 8;

/// `tag` is a call's source id, or a hash that identifies a file or a kind of file.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CachedSlot {
    pub tag: u64,
    pub handle: SlotHandle,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum FileCall {
    Read,
    /// A read function other than `seq_read_iter`, which it may call.
    OuterRead,
    /// The caller will try again with `read` if the file refuses this kind of call.
    Splice,
    /// A receive that leaves the message for the next.
    Peek,
    Getdents,
}

/// How a read relates to the read sequence over its file.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    /// A query by itself.
    Whole,
    StartsSequence,
    ContinuesSequence,
    /// It asks for no bytes, so it is no part of any query.
    Empty,
}

impl Role {
    #[inline(always)]
    pub fn starts_query(self) -> bool {
        matches!(self, Self::Whole | Self::StartsSequence)
    }
}

#[repr(C)]
pub struct CallInFlight {
    /// 0 when there is none.
    pub started_ns: u64,
    pub operation: Operation,
    pub role: Role,
    pub kind: FileCall,
    /// The cookie of the hook that started it.
    pub hook: u8,
    /// Whether it cannot block, so that its latency may stand for untimed calls.
    pub is_non_blocking: bool,
    pub memory_epoch: u32,
    pub general_epoch: u32,
    pub handle: SlotHandle,
    pub target: Target,
    /// The inode number of the file last opened.
    pub inode: u64,
    /// The address space whose lock a read may hold, or null.
    pub locked_memory: Address,
    pub context_switches: u64,
    pub off_cpu_clock: u64,
    /// The value of [`crate::kernel::task::Task::get_wait_counter`] at the start.
    pub wait_counter: u64,
    pub allocations: Allocations,
    /// The file being read.
    pub file: Address,
    /// Where in its set the entry of the last file was.
    pub way: u32,
    /// Where a read starts, and how many bytes it asks for.
    pub position: u64,
    pub length: u64,
    /// The `struct dir_context` of a getdents.
    pub listing: Address,
    /// The read sequence that a close ends.
    pub sequence: ReadSequence,
    pub sequence_bytes: KernelBytes,
    pub sequence_cpu_wait_ns: u64,
    /// The arguments of a call on a path.
    pub path: EitherAddress,
    pub directory: u64,
    /// Once it has ended: its result, and when it began and ended.
    pub result: i64,
    pub span_ns: [u64; 2],
    /// When the read began that started the thread's latest read sequence.
    pub sequence_started_ns: u64,
}

impl CallInFlight {
    /// The operation as a number whose range the verifier knows too. Older ones lose track of a comparison.
    #[inline(always)]
    pub fn operation_index(&self) -> usize {
        usize::from(opaque(&(self.operation as u8))) % Operation::VARIANTS.len().next_power_of_two()
    }
}

/// The variables of the loops over dentries, mounts and paths: see [`crate::kernel::helpers::repeat`].
#[repr(C)]
pub struct Walk {
    pub component: Component,
    pub dentry: Address,
    pub mount: Address,
    /// The dentry just below the filesystem's root, and the first word of its name.
    pub top: Address,
    pub top_word: u64,
    /// The first word of the leaf's name.
    pub leaf: u64,
    pub hash: u64,
    pub hash_without_last: u64,
    /// The hashes of the last name, and of that without its digits.
    pub last_name: u64,
    pub last_stem: u64,
    /// The prefix of the first component of the path that was last hashed; 0 for the root.
    pub top_prefix: u64,
    /// The weight of the next component in a path's polynomial hash.
    pub multiplier: u64,
    /// The running total of a count.
    pub total: u64,
    pub remaining_bytes: u64,
    /// The mount being indexed.
    pub cursor: Address,
    /// The deepest dentry of a watched filesystem that a path is known to pass through.
    pub anchor: Address,
    pub namespace: u64,
    /// How often its mounts have changed, and the [`crate::kernel::helpers::current_minute`].
    pub mount_events: u64,
    pub minute: u64,
    pub target: Target,
    pub at: u32,
    pub component_start: u32,
    pub number: u32,
    /// That of the name in `component`.
    pub length: u32,
    pub stage: Stage,
    pub about: About,
    /// What the last name's spelling says of it, and what named the target so far.
    pub spelling: Fold,
    pub target_fold: Fold,
    /// Whether the children of the mount being indexed have been visited.
    pub is_leaving: bool,
    /// Whether the index has every mount of the namespace.
    pub is_indexed: bool,
    /// Whether the file is in a `net` directory, whose inode numbers all processes share.
    pub is_in_net: bool,
}
