//! Sends the loader the starts of an interpreter's arguments, among which it finds the script's name.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use tracer_ebpf::{control::LossCause, event::CommandLine, fold::starts_with};

use crate::{
    kernel::{
        config::offset,
        file::Dentry,
        helpers::{global_function, opaque, repeat},
        memory::Address,
        task::Task,
    },
    state::{events, events::EVENTS, maps, thread::Thread},
};

/// Whether a program may be one that `collect/scripts` knows, by the first 8 bytes of its name.
#[inline(always)]
fn may_be_interpreter(name: u64) -> bool {
    macro_rules! starts_with_any {
        ($($prefix:literal),+) => { $(starts_with(name, $prefix))||+ };
    }
    starts_with_any!(
        b"python", b"pypy", b"node", b"ruby", b"perl", b"php", b"java\0", b"sh\0", b"bash\0",
        b"dash\0", b"zsh", b"ksh"
    )
}

global_function! {
    /// `executable` is the dentry of the caller's program.
    pub fn announce_arguments(thread: &mut Thread, executable: u64) {
        if !may_be_interpreter(Dentry(Address(executable)).name().read(0)) {
            return 0;
        }
        if !events::send(&EVENTS, events::NO_WAKEUP, |event| copy(thread, event)) {
            maps::count(LossCause::DroppedEvent);
        }
        0
    }
}

#[inline(always)]
fn copy(thread: &mut Thread, event: &mut CommandLine) {
    /// With the size of a piece, this allows for a class path of 128 KiB, the longest that an argument can be.
    const MAX_PIECES: u32 = 1024;
    let (memory, walk) = (Task::current().any().memory(), &mut thread.walk);
    (event.process, event.length) = (thread.process, 0);
    (walk.cursor, walk.top) =
        (memory.follow(offset!(memory_arguments)), memory.follow(offset!(memory_arguments_end)));
    walk.is_leaving = false;
    repeat(MAX_PIECES, || {
        let at = opaque(&event.length) as usize;
        if at >= CommandLine::ROOM || walk.cursor.0 >= walk.top.0 {
            return Break(());
        }
        // SAFETY: the text has room for one piece after any start.
        let copied = unsafe {
            bpf_probe_read_user_str(
                event.text[at..].as_mut_ptr().cast(),
                CommandLine::PIECE as u32,
                walk.cursor.0 as _,
            )
        };
        if copied <= 0 {
            return Break(());
        }
        // Only the first piece of an argument is kept.
        event.length += if walk.is_leaving { 0 } else { copied as u64 };
        walk.is_leaving = copied == CommandLine::PIECE as i64;
        walk.cursor.0 += copied as u64 - u64::from(walk.is_leaving);
        Continue(())
    });
}
