//! What the programs send to the loader: new processes, exits and samples. Nothing is sent per query.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::{
    python,
    shared_objects::SharedObjects,
    slot::{Comm, ProcessKey, SlotKey, ThreadKey},
    target::{CgroupKey, TargetCounters, TargetKey},
};

/// What a ring buffer holds.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Tagged<T> {
    /// [`Event::TAG`]
    pub tag: u64,
    pub event: T,
}

pub trait Event: FromBytes + Immutable + KnownLayout {
    const TAG: u64;
}

macro_rules! events {
    ($($event:ident),+) => {
        enum Tag {
            $($event),+
        }

        $(impl Event for $event {
            const TAG: u64 = Tag::$event as u64;
        })+
    };
}

events!(Exit, CommandLine, ProcessInfo, CgroupPath, TargetEvent, UserStack, KernelStack);

/// A tally that has been taken out of its map.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TargetEvent {
    pub key: TargetKey,
    pub counters: TargetCounters<u64>,
}

/// A thread has exited, or has replaced its program.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Exit {
    pub process: ProcessKey,
    pub thread: ThreadKey,
    /// When the program ended, on the monotonic clock; 0 if other threads live on.
    pub process_ended_ns: u64,
    /// The CPU time of the process by then.
    pub process_cpu_ns: u64,
    /// The last name of the process; empty after an exec, which has replaced it.
    pub comm: Comm,
}

/// A path as names that each end in a NUL, from the leaf up.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReversedPath {
    pub length: u32,
    /// Whether the names reach the root.
    pub is_whole: u32,
    pub text: [u8; Self::ROOM + Self::LONGEST_NAME],
}

impl ReversedPath {
    /// A name may start anywhere in this many bytes.
    pub const ROOM: usize = 384;
    pub const LONGEST_NAME: usize = 256;
}

/// A program has made its first query.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ProcessInfo {
    pub process: ProcessKey,
    pub cgroup: CgroupKey,
    pub uid: u32,
    /// Its PID in its own namespace.
    pub inner_pid: u32,
    /// The CPU time of the process so far, and when it started.
    pub cpu_ns: u64,
    pub started_ns: u64,
    /// Its effective capabilities; none if it is in a user namespace.
    pub capabilities: u64,
    /// 0 if it has no filter.
    pub seccomp_mode: u64,
    pub executable: ReversedPath,
}

/// An interpreter's arguments. It comes just before its [`ProcessInfo`].
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CommandLine {
    pub process: ProcessKey,
    pub length: u64,
    /// The first piece of each, with a NUL.
    pub text: [u8; Self::ROOM + Self::PIECE],
}

impl CommandLine {
    /// A piece may start anywhere in this many bytes.
    pub const ROOM: usize = 3840;
    pub const PIECE: usize = 256;
}

/// The path of a cgroup that has come up. It is sent again every minute or so while it keeps coming
/// up, so that the loader can forget the others.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CgroupPath {
    pub cgroup: CgroupKey,
    pub path: ReversedPath,
}

/// The caller's registers and stack at the end of a call.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct UserStack {
    pub slot: SlotKey,
    /// The CPU time of the slot's calls since its last sample.
    pub weight_ns: u64,
    /// On the monotonic clock.
    pub time_ns: u64,
    pub pid: u32,
    pub inner_pid: u32,
    pub instruction: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub link: u64,
    pub python: python::Frames,
    pub libraries: SharedObjects,
    /// The stack is copied in aligned blocks, from the one that holds the stack pointer.
    pub blocks: u64,
    pub stack: [[u8; Self::BLOCK]; Self::BLOCKS],
}

impl UserStack {
    pub const BLOCK: usize = 4096;
    pub const BLOCKS: usize = 16;
}

/// Where the kernel was when a timer interrupted a call.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct KernelStack {
    pub slot: SlotKey,
    /// Innermost first, and zeros after the last.
    pub addresses: [u64; 48],
}
