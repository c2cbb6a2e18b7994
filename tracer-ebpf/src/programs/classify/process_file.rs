//! Recognises `/proc/<pid>/NAME` and `/proc/<pid>/task/<tid>/NAME` with no walk of their names. A scan
//! meets each such dentry once, so its source must be cached by its kind.

use tracer_ebpf::{hash_pair, source::Filesystem};

use crate::kernel::{
    file::Dentry,
    task::{Pid, Task},
};

#[derive(Clone, Copy)]
pub struct ProcessFile {
    /// Equal for files of one source.
    pub kind_hash: u64,
    pub process: Pid,
}

impl ProcessFile {
    #[inline(always)]
    pub fn classify(dentry: Dentry) -> Option<Self> {
        let parent = dentry.parent();
        let is_in_task = parent.name().read::<u8>(0).is_ascii_digit()
            && Filesystem::of_magic(dentry.magic()) == Some(Filesystem::Proc);
        // Files in /proc/irq/<n> have no pid.
        let mut process =
            Pid(is_in_task.then(|| dentry.get_proc_pid()).filter(|it| !it.is_null())?);
        // From /proc/<pid>, the second step up stays at the root.
        let grandparent = parent.parent();
        let top = grandparent.parent();
        let is_of_thread = top.0 != grandparent.0;
        if is_of_thread {
            process = Pid(top.get_proc_pid());
        }
        // The first 8 bytes and the length tell all the names in these directories apart.
        let length = dentry.name_length();
        let first_word = dentry.name().read::<u64>(0) << (64 - 8 * length.clamp(1, 8));
        let flags =
            u32::from(is_of_thread) << 1 | u32::from(process.is_process_of(Task::current()));
        Some(Self { kind_hash: hash_pair(first_word, (length << 2 | flags).into()), process })
    }
}
