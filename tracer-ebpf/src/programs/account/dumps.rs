//! Joins a netlink request and the receives of its answer into one query, as a read sequence over the socket.

use tracer_ebpf::{
    atomic_cell::AtomicCell,
    slot::Operation,
    source::{About, SourceId},
};

use super::{calls, calls::Entry, open_files, read_sequences, slot_allocator};
use crate::{
    classify::netlink::Netlink,
    kernel::{file::File, helpers::global_function, memory::Address, task::Task},
    state::{
        scope,
        storage::Caller,
        thread::{FileCall, Role, Target, Thread},
    },
};

const MARK_BITS: u32 = 12;

/// By a hash of a file's address: whether a request was ever sent on one. Most receives end here.
static MARKS: [AtomicCell<u32>; 1 << MARK_BITS] = [const { AtomicCell::new(0) }; 1 << MARK_BITS];

#[inline(always)]
fn may_have_request(file: File) -> bool {
    MARKS[file.0.hash(MARK_BITS) as usize].get() != 0
}

/// `kind` is the type of the message that is being sent on `socket`.
#[inline(always)]
pub fn begin_request(caller: &mut Caller, socket: Netlink, kind: u16) -> Entry {
    let Some(thread) = scope::find_counted(caller) else { return Entry::Ignored };
    Entry::from_code(prepare_request(thread, socket.0.0, kind.into()))
}

global_function! {
    fn prepare_request(thread: &mut Thread, socket: u64, kind: u32) {
        let socket = Netlink(Address(socket));
        let file = socket.file();
        let Some(call) = socket.source(kind as u16).filter(|_| !file.0.is_null()) else {
            // The next receives answer this message, and not the last query.
            open_files::entry(file).inspect(|entry| entry.request.set(0));
            return Entry::Ignored as u64;
        };
        let source = SourceId::call(call, About::Host);
        assign_socket(thread, source, file, Role::StartsSequence);
        if !may_have_request(file) {
            MARKS[file.0.hash(MARK_BITS) as usize].set(1);
        }
        read_sequences::take_entry(thread, file.0.0, file.dentry().0.0);
        if let Some(entry) = open_files::entry(file) {
            // No call on a file may resume this entry.
            entry.thread.set(0);
            entry.request.set(source.bits() as u32);
        }
        calls::start_clock(Task::current(), thread, Operation::Write) as u64
    }
}

/// Ignores any receive that is not of the response to a request.
#[inline(always)]
pub fn begin_receive(caller: &mut Caller, file: File, flags: u32) -> Entry {
    match may_have_request(file).then(|| scope::find_counted(caller)).flatten() {
        Some(thread) => Entry::from_code(prepare_receive(thread, file.0.0, flags)),
        None => Entry::Ignored,
    }
}

global_function! {
    fn prepare_receive(thread: &mut Thread, file: u64, flags: u32) {
        const MSG_PEEK: u32 = 2;
        let file = File(Address(file));
        let source = open_files::entry(file).map_or(0, |entry| entry.request.get());
        if source == 0 || !Netlink::of(file).is_some_and(Netlink::has_answer_waiting) {
            return Entry::Ignored as u64;
        }
        assign_socket(thread, SourceId::from_bits(source.into()), file, Role::ContinuesSequence);
        if flags & MSG_PEEK != 0 {
            thread.call.kind = FileCall::Peek;
        }
        calls::start_clock(Task::current(), thread, Operation::Read) as u64
    }
}

#[inline(always)]
fn assign_socket(thread: &mut Thread, source: SourceId, file: File, role: Role) {
    calls::reset_call_state(thread);
    slot_allocator::assign_call(thread, source);
    let call = &mut thread.call;
    (call.file, call.role, call.position, call.target) = (file.0, role, 0, Target::NONE);
}
