//! Makes the programs for a group of tracepoints.
//!
//! Each tracepoint gets a tp_btf program. Where the kernel may skip those, the group's one kprobe
//! program is used, on `__traceiter_NAME`: a tracepoint with two or more probes calls that function.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};

/// Attached twice, this makes a tracepoint call its kprobe. Skipping it does no harm.
#[raw_tracepoint]
fn do_nothing(_: RawTracePointContext) -> i32 {
    0
}

macro_rules! tracepoint_programs {
    ($kprobe:ident; $($name:ident: $tracepoint:ident => $handler:ident,)+) => {
        $(
            #[aya_ebpf::macros::btf_tracepoint]
            fn $name(context: aya_ebpf::programs::BtfTracePointContext) -> i32 {
                let arguments = $crate::hooks::arguments::Listed(aya_ebpf::EbpfContext::as_ptr(&context));
                // SAFETY: this is the only one in the program.
                let caller = &mut unsafe { $crate::state::storage::Caller::new(0) };
                $handler(caller, tracer_ebpf::hook::Tracepoint::$tracepoint, arguments);
                0
            }
        )+

        #[aya_ebpf::macros::kprobe]
        fn $kprobe(context: aya_ebpf::programs::ProbeContext) -> u32 {
            // The function's first argument is the probe's own data.
            let arguments = $crate::hooks::arguments::InRegisters::<1>(aya_ebpf::EbpfContext::as_ptr(&context));
            let cookie = arguments.cookie();
            // SAFETY: this is the only one in the program.
            let caller = &mut unsafe { $crate::state::storage::Caller::new(0) };
            $(if cookie == tracer_ebpf::hook::Tracepoint::$tracepoint as u8 {
                $handler(caller, tracer_ebpf::hook::Tracepoint::$tracepoint, arguments);
                return 0;
            })+
            0
        }
    };
}

pub(crate) use tracepoint_programs;
