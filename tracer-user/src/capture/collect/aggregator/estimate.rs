//! Estimates the kernel memory of a row none of whose queries was measured.

use crate::recording::{Gauges, Name, OTHER, TypicalBytes, Usage};

/// For all of the row's queries together. It leaves out what the kernel takes for names that are not cached.
pub fn kernel_bytes(
    source: &Name,
    usage: &Usage,
    gauges: Gauges,
    typical: TypicalBytes,
    page_bytes: u64,
) -> Option<u64> {
    let (source, calls) = (source.raw(), usage.calls);
    // What these allocate depends on what is written or asked for.
    if calls.write != 0
        || ["bpf_iter", "statmount", "listmount", "sched_getaffinity", OTHER].contains(&source)
    {
        return None;
    }
    let callers_buffer = gauges.caller_buffer_bytes.unwrap_or(0);
    let each_read = match source.rsplit('/').next()? {
        _ if source.starts_with("/proc/sys/") => {
            (callers_buffer + 1).checked_next_power_of_two()?
        }
        // The kernel copies these through a page.
        "cmdline" | "environ" | "mem" | "pagemap" if source.starts_with("/proc/<pid>/") => {
            page_bytes
        }
        _ => 0,
    };
    let each_call = if source == "taskstats" { typical.taskstats? } else { 0 };
    // The allocator rounds up, and /proc/stat asks for an odd size.
    let files_buffer = gauges.file_buffer_bytes.map_or(Some(0), u64::checked_next_power_of_two)?;
    let each_open = typical.open + files_buffer;
    // An open that fails, or that no read follows, is no part of a query.
    let opens = calls.open.min(usage.queries);
    let parts = [
        (opens, each_open),
        (calls.read, each_read),
        (calls.readlink, typical.readlink),
        (calls.stat, typical.readlink),
        (calls.call, each_call),
    ];
    parts
        .into_iter()
        .try_fold(0u64, |total, (count, bytes)| total.checked_add(count.checked_mul(bytes)?))
}
