//! Names what a kernel lacks, once it has refused something.

use aya::{
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
};

/// The helpers that came last, each with the release that brought it.
const HELPERS: [(BpfHelper, &str, &str); 5] = [
    (BpfHelper::BPF_FUNC_task_storage_get, "bpf_task_storage_get", "5.12"),
    (BpfHelper::BPF_FUNC_for_each_map_elem, "bpf_for_each_map_elem", "5.13"),
    (BpfHelper::BPF_FUNC_task_pt_regs, "bpf_task_pt_regs", "5.15"),
    (BpfHelper::BPF_FUNC_loop, "bpf_loop", "5.17"),
    (BpfHelper::BPF_FUNC_map_lookup_percpu_elem, "bpf_map_lookup_percpu_elem", "5.19"),
];

/// The root cause of `error`, if it is a missing feature; otherwise `error`.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let lacks =
        |helper| matches!(is_helper_supported(ProgramType::RawTracePoint, helper), Ok(false));
    let cause = if let Some((_, name, since)) = HELPERS.iter().find(|(helper, ..)| lacks(*helper)) {
        format!(
            "this kernel lacks the BPF helper {name}, which came in Linux {since}: tracer needs Linux 6.1 or later"
        )
    } else if lacks(BpfHelper::BPF_FUNC_probe_read_kernel) {
        "kernel lockdown forbids BPF programs to read kernel memory: boot with lockdown=integrity \
         in place of lockdown=confidentiality"
            .into()
    } else {
        return error;
    };
    log::debug!("{error:#}");
    anyhow::anyhow!(cause)
}
