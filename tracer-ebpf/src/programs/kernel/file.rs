//! What the programs read from `struct file` and `struct dentry`.

use tracer_ebpf::source::Filesystem;

use super::{config::offset, memory::Address};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct File(pub Address);

impl File {
    #[inline(always)]
    pub fn dentry(self) -> Dentry {
        Dentry(self.0.follow(offset!(file_path) + offset!(path_dentry)))
    }

    #[inline(always)]
    pub fn position(self) -> u64 {
        self.0.read(offset!(file_position))
    }

    #[inline(always)]
    pub fn private_data(self) -> Address {
        self.0.follow(offset!(file_private))
    }

    /// Its `struct seq_file`, if it is read through one.
    #[inline(always)]
    pub fn get_seq_file(self) -> Option<Address> {
        Some(self.private_data()).filter(|it| it.follow(offset!(seq_file_file)) == self.0)
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Dentry(pub Address);

impl Dentry {
    #[inline(always)]
    pub fn magic(self) -> u32 {
        self.0.follow(offset!(dentry_superblock)).read(offset!(superblock_magic))
    }

    #[inline(always)]
    pub fn is_watched(self) -> bool {
        Filesystem::of_magic(self.magic()).is_some()
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(offset!(dentry_parent)))
    }

    #[inline(always)]
    pub fn name(self) -> Address {
        self.0.follow(offset!(dentry_name))
    }

    #[inline(always)]
    pub fn name_length(self) -> u32 {
        self.0.read(offset!(dentry_name_length))
    }

    #[inline(always)]
    pub fn inode(self) -> Address {
        self.0.follow(offset!(dentry_inode))
    }

    /// For a dentry of procfs: the `struct pid` of the task that it belongs to, or null.
    #[inline(always)]
    pub fn get_proc_pid(self) -> Address {
        self.inode().container(offset!(proc_inode_inode)).follow(offset!(proc_inode_pid))
    }
}
