//! Walks from a dentry to its filesystem's root, to copy the names and to hash their canonical form.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use tracer_ebpf::{
    fold,
    fold::Fold,
    mix,
    source::{About, Component, FileName, Filesystem, SourceId, lists_ids, word},
    target::{Kind, TargetId, locking_file_bit},
};

use crate::{
    kernel::{
        cgroup::Cgroup,
        config::offset,
        file::Dentry,
        helpers::{global_function, opaque, repeat},
        memory::Address,
        task::{Pid, Task},
    },
    state::{
        maps,
        thread::{Target, Thread, Walk},
    },
};

/// Stands for a PID, a descriptor or a cgroup in a hash.
pub const WILDCARD: u64 = 1;

const MAX_DEPTH: u32 = 64;

/// Copies a name of `length` bytes, and returns its hash.
#[inline(never)]
pub fn load(component: &mut Component, name: Address, length: u64) -> u64 {
    const LONGEST: u64 = size_of::<Component>() as u64 - 1;
    for word in component.iter_mut() {
        // SAFETY: it is a reference. Volatile keeps this from becoming a loop over bytes.
        unsafe { core::ptr::write_volatile(word, 0) };
    }
    let kept = opaque(&length.min(LONGEST)) & LONGEST;
    // SAFETY: at most `LONGEST` bytes are written.
    unsafe { bpf_probe_read_kernel(component.as_mut_ptr().cast(), kept as u32, name.0 as _) };
    component.iter().fold(length, |hash, &word| mix(hash, word))
}

global_function! {
    /// Fills in the caller's `name`, `walk.hash`, `.about` and `.target`. Gives 0 if `dentry` is not watched.
    pub fn walk_dentries(thread: &mut Thread, dentry: u64) {
        of_dentry(thread, Dentry(Address(dentry))).into()
    }
}

#[inline(always)]
fn of_dentry(thread: &mut Thread, dentry: Dentry) -> bool {
    const TYPE_BITS: u16 = 0o170_000;
    const DIRECTORY: u16 = 0o040_000;
    let magic = dentry.magic();
    let Some(filesystem) = Filesystem::of_magic(magic) else { return false };
    let is_directory = dentry.inode().read::<u16>(offset!(inode_mode)) & TYPE_BITS == DIRECTORY;
    thread.name.magic = magic;
    thread.name.is_directory = is_directory.into();
    thread.name.is_whole = 0;
    thread.name.names_end = thread.name.names_start;
    thread.walk.dentry = dentry.0;
    thread.walk.top = Address::NULL;
    thread.walk.top_word = 0;
    thread.walk.is_in_net = false;
    thread.walk.target_fold = Fold::None;
    thread.walk.hash = magic.into();
    thread.walk.target = Target::NONE;
    if filesystem == Filesystem::Cgroup {
        let directory = if is_directory { dentry } else { dentry.parent() };
        let cgroup = Cgroup(directory.inode().follow(offset!(inode_private)));
        thread.walk.target =
            Target { id: TargetId::new(Kind::Cgroup, cgroup.key().0), address: cgroup.0 };
    }
    thread.walk.about = About::Host;

    // A cgroup's place is not part of its files' names.
    let depth = if filesystem == Filesystem::Cgroup { u32::from(!is_directory) } else { MAX_DEPTH };
    repeat(depth, || climb(thread));

    let walk = &mut thread.walk;
    if Filesystem::of_magic(opaque(&thread.name.magic)) == Some(Filesystem::Proc)
        && (walk.top_word as u8).is_ascii_digit()
    {
        walk.hash = mix(walk.hash_without_last, WILDCARD);
        let pid = Pid(Dentry(walk.top).get_proc_pid());
        let is_caller = pid.is_process_of(Task::current());
        walk.about = if is_caller { About::Caller } else { About::Other };
        let locking_files = maps::control().locks.files.get();
        let takes_lock = locking_file_bit(walk.leaf) & locking_files != 0;
        let kind = if takes_lock { Kind::LockedProcess } else { Kind::Process };
        // A process's reads of itself are tallied only for the stalls of its other threads.
        walk.target =
            if !is_caller || takes_lock { Target::of_process(kind, pid) } else { Target::NONE };
    }
    true
}

#[inline(always)]
fn climb(thread: &mut Thread) -> core::ops::ControlFlow<()> {
    let Thread { walk, name, .. } = thread;
    let dentry = Dentry(walk.dentry);
    let parent = dentry.parent();
    let at = usize::from(name.names_end);
    if parent.0 == dentry.0 {
        name.is_whole = (at < FileName::WORDS).into();
        return Break(());
    }
    let length = dentry.name_length();
    let hash = load(&mut walk.component, dentry.name(), length.into());
    let at = usize::from(opaque(&name.names_end));
    if at < FileName::WORDS {
        for (to, from) in name.text[at..at + 8].iter_mut().zip(&walk.component) {
            *to = opaque(from);
        }
        name.names_end += (length.min(63) / 8 + 1) as u16;
    }
    if !walk.top.is_null()
        && Filesystem::of_magic(name.magic) == Some(Filesystem::Proc)
        && lists_ids(walk.component[0])
    {
        walk.hash = mix(walk.hash_without_last, WILDCARD);
    }
    if walk.top.is_null() {
        walk.leaf = walk.component[0];
    } else {
        fold_child(thread);
    }
    let walk = &mut thread.walk;
    walk.is_in_net |= walk.component[0] == word(b"net");
    walk.hash_without_last = walk.hash;
    walk.hash = mix(walk.hash, hash);
    walk.top = dentry.0;
    walk.top_word = walk.component[0];
    (walk.last_name, walk.length) = (hash, length);
    walk.dentry = parent.0;
    read_spelling(thread);
    Continue(())
}

global_function! {
    /// Works out what the name in the caller's `walk.component` says by itself.
    pub fn read_spelling(thread: &mut Thread) {
        let Thread { walk, name, .. } = thread;
        walk.spelling = Fold::None;
        if Filesystem::of_magic(name.magic) == Some(Filesystem::Sys) {
            walk.spelling = fold::by_spelling(&walk.component, walk.length);
        }
        walk.last_stem = walk.component.iter().fold(0, |hash, &word| mix(hash, fold::without_digits(word)));
        0
    }
}

/// What stands for the last name in a source's hash, given its first word and its directory's.
#[inline(always)]
pub fn folded(walk: &Walk, magic: u32, directory: u64, name: u64) -> (Fold, u64) {
    let fold = Filesystem::of_magic(magic)
        .map_or(Fold::None, |it| fold::in_directory(it, directory, name, walk.spelling));
    let hash = match fold {
        Fold::None => walk.last_name,
        Fold::Number => walk.last_stem,
        Fold::Device | Fold::Interface => fold as u64,
    };
    (fold, hash)
}

global_function! {
    /// Folds the last name of the caller's walk, now that its directory's is in `walk.component`.
    fn fold_child(thread: &mut Thread) {
        let Thread { walk, name, .. } = thread;
        let (fold, hash) = folded(walk, name.magic, walk.component[0], walk.top_word);
        if fold == Fold::None {
            return 0;
        }
        walk.hash = mix(walk.hash_without_last, hash);
        // The innermost device names the target, or else the outermost number.
        if fold > walk.target_fold || (fold == Fold::Number && walk.target_fold == Fold::Number) {
            walk.target_fold = fold;
            walk.target = Target { id: TargetId::new(Kind::Instance, walk.last_name), address: walk.top };
        }
        0
    }
}

/// The source that the last walk found.
#[inline(always)]
pub fn source_id(thread: &Thread) -> SourceId {
    SourceId::file(mix(thread.walk.hash, thread.name.verb.into()), thread.walk.about)
}
