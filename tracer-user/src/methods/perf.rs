//! Counting perf events of the calling thread.

use std::io;

use anyhow::{Context, Result, anyhow};
use perf_event::{
    Builder, Counter,
    events::{Hardware, Software},
};

pub const DENIED: &str = "perf events are denied: see the kernel.perf_event_paranoid sysctl";

pub fn task_clock() -> Result<Counter> {
    let mut event = Builder::new().kind(Software::TASK_CLOCK);
    event.enabled(true);
    event.build().context(DENIED)
}

/// Instructions, cycles and cache misses, in the kernel too, where most of them are.
pub fn hardware() -> Result<[Counter; 3]> {
    let open = |kind| {
        let mut event = Builder::new().kind(kind);
        // A counter that had to share the hardware would count only part of the time.
        event.enabled(true).include_kernel().include_hv().pinned(true);
        event.build().map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => anyhow!("counting in the kernel needs privileges"),
            _ => anyhow!("this machine has none"),
        })
    };
    Ok([open(Hardware::INSTRUCTIONS)?, open(Hardware::CPU_CYCLES)?, open(Hardware::CACHE_MISSES)?])
}
