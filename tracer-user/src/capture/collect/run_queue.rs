//! Tells a read that only waits for a CPU from one that is slow or hung.

use std::fs;

use tracer_ebpf::slot::ThreadTime;

/// With less CPU time than this, a read is not slow by its own work.
const MAX_STARVED_CPU_NS: u64 = 25_000_000;

/// Whether thread `tid` is runnable, and has hardly run since its times were `earlier`.
pub fn is_starved(tid: u32, earlier: ThreadTime) -> bool {
    let read_field = |file: &str| {
        let text = fs::read_to_string(format!("/proc/{tid}/task/{tid}/{file}")).ok()?;
        // In `stat`, the state follows the name, which is in parentheses.
        Some(text.rsplit(')').next()?.split_whitespace().next()?.to_owned())
    };
    let running_ns = read_field("schedstat").and_then(|field| field.parse::<u64>().ok());
    read_field("stat").is_some_and(|state| state == "R")
        && running_ns.is_some_and(|ns| ns.saturating_sub(earlier.running_ns) < MAX_STARVED_CPU_NS)
}
