//! Tells ordinary files and perf events by what they are, never by the path that opened them.

use tracer_ebpf::{
    atomic_cell::AtomicCell,
    calls::Call,
    source::{About, Filesystem, SourceId, word},
};

use crate::kernel::{
    config::offset,
    file::{Dentry, File},
    helpers::global_function,
    memory::Address,
    task::{AnyTask, Task},
};

pub const SOCKFS_MAGIC: u32 = 0x534f_434b;
const ANON_INODE_MAGIC: u32 = 0x0904_1934;
/// resctrl shares its file operations with sysfs and cgroupfs.
const RESCTRL_MAGIC: u32 = 0x0765_5821;
/// `O_PATH` files of every filesystem share their operations too.
const FMODE_PATH: u32 = 0x4000;

const ORDINARY_BITS: u32 = 11;

/// File operations that no watched file uses. Most reads on a host end here. A cell is never rewritten,
/// so every CPU can keep all of them in its cache.
static ORDINARY: [[AtomicCell<u64>; 2]; 1 << ORDINARY_BITS] =
    [const { [AtomicCell::new(0), AtomicCell::new(0)] }; 1 << ORDINARY_BITS];

#[inline(always)]
fn cells_of(operations: u64) -> &'static [AtomicCell<u64>; 2] {
    &ORDINARY[Address(operations).hash(ORDINARY_BITS) as usize]
}

#[inline(always)]
fn are_ordinary(operations: u64) -> bool {
    let [first, second] = cells_of(operations);
    first.get() == operations || second.get() == operations
}

/// The file operations of sockets; 0 until one has been seen.
static SOCKETS: AtomicCell<u64> = AtomicCell::new(0);

/// What a write goes to.
pub enum Sink {
    Socket,
    Ordinary,
    Unknown,
}

impl Dentry {
    /// One that is open by its descriptor, or pinned.
    #[inline(always)]
    pub fn is_bpf_iterator(self) -> bool {
        const BPF_FS_MAGIC: u32 = 0xcafe_4a11;
        const BPF_LINK_TYPE_ITER: u32 = 4;
        match self.magic() {
            ANON_INODE_MAGIC => self.name().read::<u64>(0) == word(b"bpf_iter"),
            BPF_FS_MAGIC => {
                self.inode().follow(offset!(inode_private)).read::<u32>(offset!(iterator_link_type))
                    == BPF_LINK_TYPE_ITER
            }
            _ => false,
        }
    }
}

global_function! {
    fn classify_unwatched(file: u64) {
        File(Address(file)).learn_kind().into()
    }
}

impl File {
    /// Most writes on a host end here, after one read of the kernel's memory.
    #[inline(always)]
    pub fn sink(self) -> Sink {
        let operations = self.0.read::<u64>(offset!(file_operations));
        if operations == SOCKETS.get() {
            Sink::Socket
        } else if are_ordinary(operations) {
            Sink::Ordinary
        } else if self.dentry().magic() == SOCKFS_MAGIC {
            self.classify_unwatched();
            Sink::Socket
        } else {
            Sink::Unknown
        }
    }

    /// A quick test that may miss an ordinary file, and never takes a watched one for ordinary.
    #[inline(always)]
    pub fn is_known_ordinary(self) -> bool {
        are_ordinary(self.0.read(offset!(file_operations)))
    }

    /// For a file that is not watched: says whether it is a perf event, or else learns that files
    /// like it are ordinary.
    #[inline(always)]
    pub fn classify_unwatched(self) -> bool {
        classify_unwatched(self.0.0) != 0
    }

    #[inline(always)]
    fn learn_kind(self) -> bool {
        let dentry = self.dentry();
        let operations = self.0.read(offset!(file_operations));
        let magic = dentry.magic();
        if magic == ANON_INODE_MAGIC && dentry.name().read::<u64>(0) == word(b"[perf_event]") {
            return true;
        }
        // Another thread may have closed the file, and its memory been reused, between the reads.
        let is_settled =
            magic != 0 && Filesystem::of_magic(magic).is_none() && self.dentry().0 == dentry.0;
        let is_shared = magic == RESCTRL_MAGIC
            || dentry.is_bpf_iterator()
            || self.0.read::<u32>(offset!(file_mode)) & FMODE_PATH != 0;
        if is_settled && !is_shared {
            if magic == SOCKFS_MAGIC && SOCKETS.get() == 0 {
                SOCKETS.swap(operations);
            }
            let [first, second] = cells_of(operations);
            if first.get() == 0 {
                first.set(operations);
            } else if first.get() != operations && second.get() == 0 {
                second.set(operations);
            }
        }
        false
    }

    /// The source of a perf event.
    #[inline(always)]
    pub fn perf_source(self, caller: Task) -> SourceId {
        let counted = self.private_data().follow(offset!(perf_event_task));
        let about = if counted.is_null() {
            About::Host
        } else if AnyTask(counted).tgid() == caller.tgid() {
            About::Caller
        } else {
            About::Other
        };
        SourceId::call(Call::PerfEvent, about)
    }
}
