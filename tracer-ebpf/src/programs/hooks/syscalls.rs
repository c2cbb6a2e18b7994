//! The `tracepoint` engine: two hooks that run on every syscall of the host.

use aya_ebpf::{
    EbpfContext,
    macros::{btf_tracepoint, tracepoint},
    programs::{BtfTracePointContext, TracePointContext},
};
use tracer_ebpf::{calls::Syscall, control::BystanderRun, hook::Tracepoint};

use super::{
    arguments::{Arguments, Listed, position},
    decode,
};
use crate::{
    account::{accounting::Exit, calls, calls::Entry},
    kernel::{config::config, memory::BtfPointer, registers, registers::Registers, task::Task},
    state::{bystanders, storage::Caller},
};

#[btf_tracepoint]
fn sys_enter(context: BtfTracePointContext) -> i32 {
    let arguments = Listed(context.as_ptr());
    let number = arguments.number(position!(Tracepoint::SysEnter, Number));
    handle_entry(arguments.pointer(position!(Tracepoint::SysEnter, Registers)), number);
    0
}

#[btf_tracepoint]
fn sys_exit(context: BtfTracePointContext) -> i32 {
    let arguments = Listed(context.as_ptr());
    let result = arguments.number(position!(Tracepoint::SysExit, Number)) as i64;
    handle_exit(arguments.pointer(position!(Tracepoint::SysExit, Registers)), result);
    0
}

// These two are attached through perf. They do not read its record, whose layout differs between kernels.
#[tracepoint]
fn sys_enter_by_perf(_: TracePointContext) -> u32 {
    let saved = Task::current().saved_registers();
    handle_entry(saved, saved.read::<u32>(config!(abi.number)).into());
    0
}

#[tracepoint]
fn sys_exit_by_perf(_: TracePointContext) -> u32 {
    let saved = Task::current().saved_registers();
    handle_exit(saved, saved.read::<u64>(config!(abi.result)) as i64);
    0
}

#[inline(always)]
fn handle_entry(saved: BtfPointer, number: u64) {
    use Syscall::*;
    let Some((task, is_compat, syscall)) = registers::meaning_of(number) else {
        return bystanders::count_run(BystanderRun::Other);
    };
    // SAFETY: this is the only one in the program.
    let caller = &mut unsafe { Caller::for_task(task, 0) };
    if decode::begin_syscall(caller, syscall, Registers { saved, is_compat }) == Entry::Ignored {
        match syscall {
            Stat | StatAt | Statx | Access | AccessAt | Readlink | ReadlinkAt => {
                bystanders::count_run(BystanderRun::GeneralEntry)
            }
            _ => bystanders::count_run(BystanderRun::Other),
        }
    }
}

#[inline(always)]
fn handle_exit(saved: BtfPointer, result: i64) {
    let number: u32 = saved.read(config!(abi.number));
    if let Some((task, is_compat, _)) = registers::meaning_of(number.into())
        // SAFETY: this is the only one in the program.
        && let Some(thread) = calls::find_in_flight(&mut unsafe { Caller::for_task(task, 0) })
    {
        // arm64 keeps only the low half of a 32-bit caller's result.
        let result = if is_compat { (result as i32).into() } else { result };
        calls::end_call(task, thread, Exit::Any, |_| result);
    }
}
