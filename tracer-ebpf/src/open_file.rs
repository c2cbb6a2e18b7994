//! The table that joins the calls of one read sequence over a file. It is keyed by the kernel's
//! `struct file`, because a read sequence may move between threads and descriptors.

use zerocopy::FromBytes;

use crate::{atomic_cell::AtomicCell, slot::SlotIndex};

pub const WAYS: usize = 4;
pub const SET_BITS: u32 = 12;

/// A read sequence that has begun and is not yet in a histogram: its slot and its latency so far. It is one
/// word, so that whoever swaps it out, kernel or loader, is the only one to record it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct ReadSequence(pub u64);

impl ReadSequence {
    pub const NONE: Self = Self(0);

    /// `latency_ns` must not be zero. 48 bits hold 78 hours.
    #[inline(always)]
    pub const fn new(slot: SlotIndex, latency_ns: u64) -> Self {
        Self(latency_ns << 16 | slot.0 as u64)
    }

    #[inline(always)]
    pub const fn extend(self, latency_ns: u64) -> Self {
        Self(self.0 + (latency_ns << 16))
    }

    #[inline(always)]
    pub const fn slot(self) -> SlotIndex {
        SlotIndex(self.0 as u16 as u32)
    }

    #[inline(always)]
    pub const fn latency_ns(self) -> u64 {
        self.0 >> 16
    }
}

#[derive(FromBytes)]
#[repr(C, align(64))]
pub struct OpenFile {
    /// The address of the `struct file`.
    pub file: AtomicCell<u64>,
    /// The address of its dentry, which tells a reused `struct file` from the same one.
    pub dentry: AtomicCell<u64>,
    /// The process and the thread that used it last, and that thread's handle for it.
    pub process: AtomicCell<u64>,
    pub thread: AtomicCell<u64>,
    pub handle: AtomicCell<u64>,
    /// The latency of an open that no read has followed yet.
    pub open_ns: AtomicCell<u64>,
    /// The [`ReadSequence`] under way.
    pub sequence: AtomicCell<u64>,
    /// The kernel bytes of that open or pass.
    pub kernel_bytes: AtomicCell<u64>,
    /// When the last call on it began; 0 once it is closed.
    pub used_ns: AtomicCell<u64>,
    /// When the read in flight began; 0 if there is none.
    pub busy_since_ns: AtomicCell<u64>,
    /// Whom the file is about.
    pub target_id: AtomicCell<u64>,
    pub target_address: AtomicCell<u64>,
    /// Where the last read began and ended.
    pub read_from: AtomicCell<u64>,
    pub read_to: AtomicCell<u64>,
    /// How many reads in a row have given nothing.
    pub empty_read_count: AtomicCell<u32>,
    /// Stands for the file in its process, across opens.
    pub identity: AtomicCell<u32>,
    /// For a netlink socket: the source of its last request; 0 if that read no state.
    pub request: AtomicCell<u32>,
    /// The part of that open or pass spent on a run queue, in units of 1,024 ns.
    cpu_wait: AtomicCell<u32>,
}

impl OpenFile {
    #[inline(always)]
    pub fn get_cpu_wait_ns(&self) -> u64 {
        u64::from(self.cpu_wait.get()) << 10
    }

    #[inline(always)]
    pub fn set_cpu_wait_ns(&self, ns: u64) {
        self.cpu_wait.set((ns >> 10) as u32);
    }

    #[inline(always)]
    pub fn record_read(&self, position: u64, result: i64) {
        self.read_from.set(position);
        self.read_to.set(position.wrapping_add(result.max(0) as u64));
        let is_empty = result <= 0 && position != 0;
        self.empty_read_count.set(if is_empty { self.empty_read_count.get() + 1 } else { 0 });
    }

    /// Whether a read at `position`, which is not 0, goes on from the last one.
    #[inline(always)]
    pub fn is_continued_at(&self, position: u64) -> bool {
        // A shell reads a block, seeks back to the end of the first line, and reads again.
        let (from, to) = (self.read_from.get(), self.read_to.get());
        position == to || (from < position && position < to)
    }

    /// Libraries read once or twice more to be sure of the end. After that the program is polling.
    #[inline(always)]
    pub fn is_exhausted(&self) -> bool {
        self.empty_read_count.get() >= 3
    }
}

#[derive(FromBytes)]
#[repr(C)]
pub struct OpenFileSet(pub [OpenFile; WAYS]);

// These pick a way by arithmetic: a branch for each would multiply the verifier's work by four.
impl OpenFileSet {
    /// Any way, if none has the file.
    #[inline(always)]
    pub fn way_of(&self, file: u64) -> usize {
        let mut way = 0;
        for (index, entry) in self.0.iter().enumerate().skip(1) {
            let difference = entry.file.get() ^ file;
            let differs = ((difference | difference.wrapping_neg()) as i64 >> 63) as usize;
            way = way & differs | index & !differs;
        }
        way
    }

    #[inline(always)]
    pub fn least_recently_used(&self) -> usize {
        let (mut way, mut oldest) = (0, self.0[0].used_ns.get());
        for (index, entry) in self.0.iter().enumerate().skip(1) {
            let used = entry.used_ns.get();
            let is_older = (used.wrapping_sub(oldest) as i64 >> 63) as u64;
            oldest = oldest & !is_older | used & is_older;
            way = way & !is_older | index as u64 & is_older;
        }
        way as usize
    }
}
