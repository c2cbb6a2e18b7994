//! The timer that samples the kernel's stack, for `--stacks`.

use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};

use crate::{account::stacks, state::storage::Caller};

#[perf_event]
fn sample_kernel_stack(context: PerfEventContext) -> i32 {
    // SAFETY: this is the only one in the program.
    if let Some(thread) = unsafe { Caller::new(0) }.get_state() {
        stacks::sample_kernel_stack(thread, context.as_ptr());
    }
    0
}
