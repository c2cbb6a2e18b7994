//! Programs that do nothing. What they cost is the floor under any tracer: see `cargo xtask bench`.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{btf_tracepoint, fentry, fexit},
    programs::{BtfTracePointContext, FEntryContext, FExitContext},
};

#[path = "../programs/kernel/boilerplate.rs"]
mod boilerplate;

#[btf_tracepoint]
fn tracepoint(_: BtfTracePointContext) -> i32 {
    0
}

#[fentry]
fn enter(_: FEntryContext) -> i32 {
    0
}

#[fexit]
fn exit(_: FExitContext) -> i32 {
    0
}
