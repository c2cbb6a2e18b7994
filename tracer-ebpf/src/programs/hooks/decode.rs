//! Decodes a syscall's registers, for 64-bit and 32-bit callers, and starts the call's accounting.

use tracer_ebpf::{
    calls::{Call, PROCMAP_QUERY, Syscall},
    control::LossCause,
    slot::Operation,
    source::{About, SourceId, Verb},
};

use crate::{
    account::{
        calls,
        calls::{Entry, Extent},
        dumps,
    },
    classify::{file::Sink, netlink::Netlink, ordinary_paths::AT_FDCWD, taskstats::Request},
    kernel::{
        memory::{EitherAddress, UserAddress},
        registers::Registers,
        task::Task,
    },
    state::{
        maps, scope,
        storage::Caller,
        thread::{FileCall, Target},
    },
};

#[inline(always)]
pub fn begin_syscall(caller: &mut Caller, syscall: Syscall, registers: Registers) -> Entry {
    try_begin_syscall(caller, syscall, registers).unwrap_or(Entry::Ignored)
}

#[inline(always)]
fn try_begin_syscall(caller: &mut Caller, syscall: Syscall, registers: Registers) -> Option<Entry> {
    use Syscall::*;
    let (task, first) = (caller.task, || registers.argument::<0>());
    let without_target = |call, about| (SourceId::call(call, about), Target::NONE);
    let mut can_block = false;
    let query = match syscall {
        Unrelated => return None,
        Read | ReadVector | ReadAt | ReadVectorAt | ReadAtPadded | Sendfile | Splice | Getdents => {
            return begin_read(caller, syscall, registers);
        }
        Close => {
            let file = task.file(first() as u32).filter(|file| !file.is_known_ordinary())?;
            return Some(calls::begin_close(caller, file));
        }
        Open | OpenAt | Readlink | ReadlinkAt | Stat | StatAt | Statx | Access | AccessAt => {
            return Some(begin_path_call(caller, syscall, registers));
        }
        Write | WriteVector | Sendto | Sendmsg => {
            let file = task.file(first() as u32)?;
            match if matches!(syscall, Sendto | Sendmsg) { Sink::Socket } else { file.sink() } {
                Sink::Socket => {}
                Sink::Ordinary => return None,
                Sink::Unknown => return Some(calls::begin_file_query(caller, file, Verb::Write)),
            }
            let (socket, message) = (Netlink::of(file)?, find_message(syscall, registers));
            if !socket.is_generic() {
                return Some(dumps::begin_request(caller, socket, UserAddress(message + 4).read()));
            }
            can_block = true;
            UserAddress(message).read::<Request>().source(task)?
        }
        Recvfrom | Recvmsg => {
            let flags = if syscall == Recvmsg {
                registers.argument::<2>()
            } else {
                registers.argument::<3>()
            };
            return Some(dumps::begin_receive(caller, task.file(first() as u32)?, flags as u32));
        }
        Ioctl => {
            let is_map_query = registers.argument::<1>() as u32 == PROCMAP_QUERY;
            let file = is_map_query.then(|| task.file(first() as u32))??;
            return Some(calls::begin_file_query(caller, file, Verb::MapQuery));
        }
        UseRing => {
            if !core::mem::replace(&mut scope::find_counted(caller)?.has_used_ring, true) {
                maps::count(LossCause::UnseenRing);
            }
            return None;
        }
        ClockGettime => decode_clock(task, first() as i32)?,
        WallClock => without_target(Call::WallClock, About::Host),
        Getrusage => without_target(Call::of_rusage(first() as i32)?, About::Caller),
        Times => without_target(Call::Times, About::Caller),
        Sysinfo => without_target(Call::Sysinfo, About::Host),
        GetAffinity => Target::of_call(task, Call::GetAffinity, first() as u32),
        Statmount | Listmount => {
            can_block = true;
            without_target(
                if syscall == Statmount { Call::Statmount } else { Call::Listmount },
                About::Host,
            )
        }
    };
    Some(calls::begin_call(caller, query, Operation::Call, can_block))
}

#[inline(always)]
fn begin_path_call(caller: &mut Caller, syscall: Syscall, registers: Registers) -> Entry {
    use Syscall::*;
    let (first, second) = (registers.argument::<0>(), registers.argument::<1>());
    let has_directory = matches!(syscall, OpenAt | ReadlinkAt | StatAt | Statx | AccessAt);
    let (directory, path) = if has_directory { (first as i32, second) } else { (AT_FDCWD, first) };
    let operation = match syscall {
        Open | OpenAt => Operation::Open,
        Readlink | ReadlinkAt => Operation::Readlink,
        _ => Operation::Stat,
    };
    calls::begin_path_call(caller, operation, directory, EitherAddress(path))
}

#[inline(always)]
fn begin_read(caller: &mut Caller, syscall: Syscall, registers: Registers) -> Option<Entry> {
    let descriptor = if syscall == Syscall::Sendfile {
        registers.argument::<1>()
    } else {
        registers.argument::<0>()
    };
    let file = caller.task.file(descriptor as u32)?;
    if matches!(syscall, Syscall::Read | Syscall::ReadVector)
        && dumps::begin_receive(caller, file, 0) == Entry::Timed
    {
        return Some(Entry::Timed);
    }
    if file.is_known_ordinary() {
        return None;
    }
    let (call, position) = match syscall {
        Syscall::ReadAt | Syscall::ReadVectorAt => (FileCall::Read, registers.read_position()),
        Syscall::ReadAtPadded => {
            (FileCall::Read, registers.argument::<4>() | registers.argument::<5>() << 32)
        }
        Syscall::Sendfile => (FileCall::Splice, position_at(registers.argument::<2>())),
        Syscall::Splice => (FileCall::Splice, position_at(registers.argument::<1>())),
        Syscall::Getdents => (FileCall::Getdents, Extent::CURRENT),
        _ => (FileCall::Read, Extent::CURRENT),
    };
    let length = match syscall {
        Syscall::ReadVector | Syscall::ReadVectorAt => registers.vector_length(),
        Syscall::Sendfile => registers.argument::<3>(),
        Syscall::Splice => registers.argument::<4>(),
        _ => registers.argument::<2>(),
    };
    Some(calls::begin_read(caller, file, call, Extent { position, length }))
}

/// sendfile and splice take a pointer to an offset, which a 32-bit sendfile keeps in 32 bits.
#[inline(always)]
fn position_at(pointer: u64) -> u64 {
    if pointer == 0 { Extent::CURRENT } else { UserAddress(pointer).read::<u32>().into() }
}

#[inline(always)]
fn decode_clock(task: Task, id: i32) -> Option<(SourceId, Target)> {
    let (clock, pid) = Call::of_clock(id)?;
    let is_wall = clock == Call::WallClock;
    Some(if is_wall {
        (SourceId::call(clock, About::Host), Target::NONE)
    } else {
        Target::of_call(task, clock, pid)
    })
}

/// The address of the data that a send or a write transmits.
#[inline(always)]
fn find_message(syscall: Syscall, registers: Registers) -> u64 {
    let mut message = registers.argument::<1>();
    // `msg_iov` is the third word of a msghdr, and `iov_base` the first of an iovec.
    if syscall == Syscall::Sendmsg {
        message = registers.word_at(message, 2);
    }
    if matches!(syscall, Syscall::Sendmsg | Syscall::WriteVector) {
        message = registers.word_at(message, 0);
    }
    message
}
