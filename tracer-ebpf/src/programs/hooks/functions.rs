//! Hooks on the kernel's own functions, so that other reads, writes and syscalls run no program. The
//! `fentry` engine has a pair of programs for each [`Function`], and the `kprobe` engine shares its programs.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext, helpers::generated::bpf_get_func_ret, macros::kretprobe, programs::RetProbeContext,
};
use tracer_ebpf::{
    calls::{PROCMAP_QUERY, Syscall},
    control::BystanderRun,
    hook::{Function, FunctionSignature},
    slot::Operation,
    source::Verb,
};

use super::{
    arguments::{Arguments, InRegisters, Listed},
    decode,
};
use crate::{
    account::{
        accounting::Exit,
        calls,
        calls::{Entry, Extent},
        dumps,
    },
    classify::{netlink::Netlink, taskstats::Request},
    kernel::{
        config::offset,
        file::File,
        helpers::global_function,
        memory::{Address, EitherAddress, Pointer},
        registers::Registers,
        task::Task,
    },
    state::{
        bystanders,
        storage::Caller,
        thread::{CallInFlight, FileCall, Target, Thread},
    },
};

#[inline(always)]
fn handle_entry(function: Function, arguments: impl Arguments) -> Entry {
    // SAFETY: this is the only one in the program's run.
    let caller = &mut unsafe { Caller::new(function.cookie()) };
    let entry = match function {
        Function::Inner(signature) => begin_function(caller, signature, arguments),
        Function::Wrapper(syscall) => {
            let (saved, is_compat) = (arguments.saved_registers(0), caller.task.is_compat_call());
            decode::begin_syscall(caller, syscall, Registers { saved, is_compat })
        }
    };
    match entry {
        Entry::Ignored if function.is_general() => {
            bystanders::count_run(BystanderRun::GeneralEntry)
        }
        Entry::Ignored => bystanders::count_run(BystanderRun::Other),
        Entry::Untimed | Entry::Timed => {}
    }
    entry
}

#[inline(always)]
fn begin_function(
    caller: &mut Caller,
    signature: FunctionSignature,
    arguments: impl Arguments,
) -> Entry {
    use FunctionSignature::*;
    let (task, first) = (caller.task, || arguments.pointer(0).address());
    match signature {
        Open | Readlink | Access | Stat => {
            let (directory, path) = (arguments.number(0) as i32, arguments.pointer(1).address());
            let (operation, path) = match signature {
                Open => (Operation::Open, path),
                Readlink => (Operation::Readlink, path),
                Access => (Operation::Stat, path),
                _ => (Operation::Stat, path.follow(offset!(filename_text))),
            };
            calls::begin_path_call(caller, operation, directory, EitherAddress(path.0))
        }
        Write => calls::begin_file_query(caller, File(first()), Verb::Write),
        WriteIter => {
            calls::begin_file_query(caller, File(first().follow(offset!(kiocb_file))), Verb::Write)
        }
        MapQuery if arguments.number(1) as u32 != PROCMAP_QUERY => Entry::Ignored,
        MapQuery => calls::begin_file_query(caller, File(first()), Verb::MapQuery),
        NetlinkRequest => {
            let kind = first().follow(offset!(buffer_data)).read(4);
            dumps::begin_request(caller, Netlink::sender_of(first()), kind)
        }
        NetlinkReceive => {
            let file = File(first().follow(offset!(socket_file)));
            dumps::begin_receive(caller, file, arguments.number(3) as u32)
        }
        Read => {
            let position = arguments.pointer(3).address().read(0);
            let extent = Extent { position, length: arguments.number(2) };
            calls::begin_read(caller, File(first()), FileCall::OuterRead, extent)
        }
        ReadIter | SeqRead => {
            let request = arguments.pointer(0);
            let extent = Extent {
                position: request.read(offset!(kiocb_position)),
                length: arguments.pointer(1).read(offset!(iterator_length)),
            };
            let kind = if signature == SeqRead { FileCall::Read } else { FileCall::OuterRead };
            calls::begin_read(
                caller,
                File(request.follow(offset!(kiocb_file)).address()),
                kind,
                extent,
            )
        }
        PerfRead => {
            let source = File(first()).perf_source(task);
            calls::begin_call(caller, (source, Target::NONE), Operation::Read, true)
        }
        Getdents | InnerGetdents if File(first()).is_known_ordinary() => Entry::Ignored,
        Getdents | InnerGetdents => {
            let listing = arguments.pointer(1).address();
            let extent = Extent { position: Extent::CURRENT, length: get_free_bytes(listing) };
            let entry = calls::begin_read(caller, File(first()), FileCall::Getdents, extent);
            if let Some(thread) = caller.get_state().filter(|_| entry == Entry::Timed) {
                thread.call.listing = listing;
            }
            entry
        }
        Taskstats => {
            let header = arguments.pointer(1).follow(offset!(genl_info_header));
            let query = header.address().read_struct::<Request>().source(task);
            query.map_or(Entry::Ignored, |query| {
                calls::begin_call(caller, query, Operation::Call, true)
            })
        }
    }
}

/// The space left in the caller's buffer. Every getdents keeps it at the same offset from the context.
#[inline(always)]
fn get_free_bytes(listing: Address) -> u64 {
    listing.read::<u32>(offset!(getdents_room)).into()
}

/// The result that the caller gets, given the return register of the function that has `cookie`.
#[inline(always)]
fn decode_result(cookie: u8, call: &CallInFlight, register: i64) -> i64 {
    use FunctionSignature::*;
    let is = |signature| cookie == Function::Inner(signature).cookie();
    // Many of these return an `int`, and none returns more than fits in one.
    let result = i64::from(register as i32);
    if cookie >= Function::Wrapper(Syscall::Unrelated).cookie() {
        register
    } else if is(Getdents) || is(InnerGetdents) {
        // As in the syscall, entries that were written take precedence over a later error.
        match call.length.wrapping_sub(get_free_bytes(call.listing)) {
            0 => result.min(0),
            written_bytes => written_bytes as i64,
        }
    } else if is(Taskstats) || is(NetlinkRequest) {
        // An error goes into the reply, and the send succeeds.
        0
    } else {
        result
    }
}

#[inline(always)]
fn handle_fexit(function: Function, context: *mut c_void) -> Option<()> {
    use FunctionSignature::*;
    // SAFETY: this is the only one in the program.
    let caller = &mut unsafe { Caller::new(function.cookie()) };
    let task = caller.task;
    let thread = calls::find_in_flight(caller).filter(|it| it.call.hook == function.cookie())?;
    let exit = match function {
        Function::Inner(Open | Readlink | Access | Stat) => Exit::Path,
        Function::Inner(Taskstats | MapQuery) | Function::Wrapper(_) => Exit::CallOrClose,
        Function::Inner(_) => Exit::Transfer,
    };
    calls::end_call(task, thread, exit, |call| {
        let mut register = 0;
        // SAFETY: the pointer is valid.
        unsafe { bpf_get_func_ret(context, &raw mut register) };
        decode_result(function.cookie(), call, register as i64)
    });
    Some(())
}

/// The names are those that [`Function::program_suffix`] gives the loader.
macro_rules! fentry_programs {
    ($function:expr, $($suffix:expr),+) => {
        const _: () = {
            #[unsafe(export_name = concat!("enter_", $($suffix),+))]
            #[unsafe(link_section = "fentry")]
            extern "C" fn on_entry(context: *mut c_void) -> i32 {
                handle_entry($function, Listed(context));
                0
            }

            #[unsafe(export_name = concat!("exit_", $($suffix),+))]
            #[unsafe(link_section = "fexit")]
            extern "C" fn on_exit(context: *mut c_void) -> i32 {
                handle_fexit($function, context);
                0
            }
        };
    };
}

macro_rules! inner_programs {
    ($($signature:ident),+) => {
        $(fentry_programs!(Function::Inner(FunctionSignature::$signature), stringify!($signature));)+

        #[inline(always)]
        fn find_signature(cookie: u8) -> Option<FunctionSignature> {
            // This fails to compile if a signature is missing from the list.
            let _ = |signature| match signature {
                $(FunctionSignature::$signature)|+ => (),
            };
            $(if cookie == Function::Inner(FunctionSignature::$signature).cookie() {
                return Some(FunctionSignature::$signature);
            })+
            None
        }
    };
}

inner_programs!(
    Open,
    Readlink,
    Read,
    ReadIter,
    SeqRead,
    PerfRead,
    Getdents,
    InnerGetdents,
    Taskstats,
    Stat,
    Access,
    Write,
    WriteIter,
    MapQuery,
    NetlinkRequest,
    NetlinkReceive
);

macro_rules! wrapper_programs {
    ($($(#[$doc:meta])* $syscall:ident($hook_point:ident): $($function:literal $numbers:expr),+;)+) => {
        $(wrapper_programs!($hook_point $syscall);)+

        #[inline(always)]
        fn find_function(cookie: u8) -> Option<Function> {
            $(if Syscall::$syscall.is_hooked_at_wrapper() && cookie == Function::Wrapper(Syscall::$syscall).cookie() {
                return Some(Function::Wrapper(Syscall::$syscall));
            })+
            find_signature(cookie).map(Function::Inner)
        }
    };
    (wrapper $syscall:ident) => {
        fentry_programs!(Function::Wrapper(Syscall::$syscall), "sys_", stringify!($syscall));
    };
    (deeper $syscall:ident) => {};
}

tracer_ebpf::with_syscalls!(wrapper_programs);

/// As a kprobe.session program it also runs at the return, unless its result at the entry is 1.
/// aya's `#[kprobe]` would discard that result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "kprobe")]
extern "C" fn enter_by_kprobe(context: *mut c_void) -> u32 {
    let arguments = InRegisters::<0>(context);
    if arguments.is_session_return() {
        // SAFETY: this is the only one in the program's run.
        if let Some(thread) = calls::find_in_flight(&mut unsafe { Caller::new(0) }) {
            end_kprobe_call(thread, arguments.result());
        }
        return 0;
    }
    let cookie = arguments.get_cached_cookie();
    // Each of the busiest functions gets a copy of the code in which its kind is a constant.
    macro_rules! try_dispatch {
        ($($function:expr),+) => {$(if cookie == $function.cookie() {
            return (handle_entry($function, arguments) != Entry::Timed).into();
        })+};
    }
    try_dispatch!(
        Function::Wrapper(Syscall::ClockGettime),
        Function::Wrapper(Syscall::Getrusage),
        Function::Inner(FunctionSignature::SeqRead),
        Function::Wrapper(Syscall::Close),
        Function::Inner(FunctionSignature::Stat),
        Function::Inner(FunctionSignature::Open)
    );
    match find_function(cookie) {
        Some(function) => (handle_entry(function, arguments) != Entry::Timed).into(),
        None => 1,
    }
}

/// For kernels without kprobe.session.
#[kretprobe]
fn exit_by_kprobe(context: RetProbeContext) -> u32 {
    let registers = InRegisters::<0>(context.as_ptr());
    // SAFETY: this is the only one in the program.
    if let Some(thread) = calls::find_in_flight(&mut unsafe { Caller::new(0) })
        && thread.call.hook == registers.get_cached_cookie()
    {
        end_kprobe_call(thread, registers.result());
    }
    0
}

global_function! {
    fn end_kprobe_call(thread: &mut Thread, register: i64) {
        calls::end_call(Task::current(), thread, Exit::Any, |call| decode_result(call.hook, call, register));
        0
    }
}
