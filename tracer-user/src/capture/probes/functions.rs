//! The kernel functions that the `fentry` and `kprobe` engines hook.

use std::{path::Path, sync::LazyLock};

use anyhow::{Result, ensure};
use strum::VariantArray;
use tracer_ebpf::{
    calls::Syscall,
    hook::{self, FunctionSignature},
};

use crate::recording::Engine;

/// The test of preemption hooks this, which nothing else does.
pub const FEATURE_PROBE: &str =
    if cfg!(target_arch = "aarch64") { "__arm64_sys_getpgid" } else { "__x64_sys_getpgid" };

pub struct Function {
    pub name: String,
    pub kind: hook::Function,
    need: Need,
    /// `None` if both engines hook it.
    only_engine: Option<Engine>,
}

/// When a function must exist. One that is needed and missing makes the engine unusable.
#[derive(Clone, Copy)]
enum Need {
    Always,
    /// When this file does, which only it reads.
    ForFile(&'static str),
    /// When the kernel has this function.
    Beside(&'static str),
    /// It can be configured out with no other trace.
    Never,
}

/// Those that `engine` hooks on this kernel. Fails if the kernel lacks one that it needs.
pub fn find_present(
    engine: Engine,
    has_function: impl Fn(&str) -> bool,
) -> Result<Vec<&'static Function>> {
    let hooked = all().filter(|function| function.only_engine.is_none_or(|only| only == engine));
    let (present, missing): (Vec<_>, Vec<_>) = hooked.partition(|it| has_function(&it.name));
    for function in missing {
        let is_needed = match function.need {
            Need::Always => true,
            Need::ForFile(path) => Path::new(path).exists(),
            Need::Beside(other) => has_function(other),
            Need::Never => false,
        };
        ensure!(!is_needed, "this kernel has no function {} to hook", function.name);
    }
    Ok(present)
}

type Inner = (&'static str, FunctionSignature, Need);

const fn reader(name: &'static str, file: &'static str) -> Inner {
    (name, FunctionSignature::Read, Need::ForFile(file))
}

#[rustfmt::skip]
const INNER: &[Inner] = &[
    ("seq_read_iter", FunctionSignature::SeqRead, Need::Always),
    ("do_sys_openat2", FunctionSignature::Open, Need::Always),
    ("do_readlinkat", FunctionSignature::Readlink, Need::Always),
    ("proc_reg_read", FunctionSignature::Read, Need::Always),
    ("proc_reg_read_iter", FunctionSignature::ReadIter, Need::Always),
    ("kernfs_fop_read_iter", FunctionSignature::ReadIter, Need::Always),
    ("proc_sys_read", FunctionSignature::ReadIter, Need::ForFile("/proc/sys/kernel/ostype")),
    ("perf_read", FunctionSignature::PerfRead, Need::Always),
    ("taskstats_user_cmd", FunctionSignature::Taskstats, Need::Beside("taskstats_exit")),
    ("vfs_statx", FunctionSignature::Stat, Need::Always),
    ("do_faccessat", FunctionSignature::Access, Need::Always),
    ("netlink_rcv_skb", FunctionSignature::NetlinkRequest, Need::Always),
    ("netlink_recvmsg", FunctionSignature::NetlinkReceive, Need::Always),
    ("bpf_seq_read", FunctionSignature::Read, Need::Always),
    ("procfs_procmap_ioctl", FunctionSignature::MapQuery, Need::Never),
    ("kernfs_fop_write_iter", FunctionSignature::WriteIter, Need::Always),
    ("proc_sys_write", FunctionSignature::WriteIter, Need::Beside("proc_sys_read")),
    ("proc_reg_write", FunctionSignature::Write, Need::Always),
    ("clear_refs_write", FunctionSignature::Write, Need::Beside("pagemap_read")),
    ("oom_score_adj_write", FunctionSignature::Write, Need::Always),
    ("mem_write", FunctionSignature::Write, Need::Always),
    reader("proc_pid_cmdline_read", "/proc/self/cmdline"),
    reader("environ_read", "/proc/self/environ"),
    reader("auxv_read", "/proc/self/auxv"),
    reader("mem_read", "/proc/self/mem"),
    reader("pagemap_read", "/proc/self/pagemap"),
    reader("oom_score_adj_read", "/proc/self/oom_score_adj"),
    reader("oom_adj_read", "/proc/self/oom_adj"),
    reader("proc_pid_attr_read", "/proc/self/attr/current"),
    reader("proc_loginuid_read", "/proc/self/loginuid"),
    reader("proc_sessionid_read", "/proc/self/sessionid"),
    reader("proc_coredump_filter_read", "/proc/self/coredump_filter"),
    reader("proc_fault_inject_read", "/proc/self/make-it-fail"),
    reader("proc_fail_nth_read", "/proc/self/fail-nth"),
];

/// Each fentry hook slows the start and a kprobe does not, so only the `kprobe` engine hooks these.
#[rustfmt::skip]
const KPROBE_ONLY: [(FunctionSignature, &str); 3] = [
    // The files that a process sets once.
    (FunctionSignature::Write, "comm_write oom_adj_write proc_pid_attr_write proc_loginuid_write proc_coredump_filter_write \
        proc_uid_map_write proc_gid_map_write proc_projid_map_write proc_setgroups_write sched_write \
        sched_autogroup_write timens_offsets_write timerslack_ns_write"),
    // Some have been renamed. The self-test shows that no kind of directory is missed.
    (FunctionSignature::Getdents, "proc_root_readdir proc_tgid_base_readdir proc_tid_base_readdir proc_task_readdir \
        proc_readfd proc_fd_iterate proc_readfdinfo proc_fdinfo_iterate proc_map_files_readdir proc_ns_dir_readdir \
        proc_tgid_net_readdir proc_attr_dir_readdir proc_apparmor_attr_dir_iterate proc_smack_attr_dir_iterate \
        proc_sys_readdir kernfs_fop_readdir"),
    (FunctionSignature::InnerGetdents, "proc_readdir"),
];

/// Every directory passes through it. The `fentry` engine hooks it in place of the filesystems' own functions.
const FENTRY_ONLY: Inner = ("iterate_dir", FunctionSignature::Getdents, Need::Always);

/// The prefixes of the syscall wrappers for 64-bit and 32-bit callers, and a function that only a
/// kernel with the latter has.
const WRAPPERS: [&str; 3] = if cfg!(target_arch = "aarch64") {
    ["__arm64_", "__arm64_", "do_el0_svc_compat"]
} else {
    ["__x64_", "__ia32_", "__ia32_sys_read"]
};

fn wrappers(syscall: Syscall) -> impl Iterator<Item = Function> {
    let [native, compat, sign_of_compat] = WRAPPERS;
    syscall.entries().iter().flat_map(move |entry| {
        // Calls with a 32-bit time can be configured out, and Linux 6.1 has none past number 450.
        let is_new = entry.native() > Some(450);
        let for_compat = if is_new || entry.function.ends_with("32") {
            Need::Never
        } else {
            Need::Beside(sign_of_compat)
        };
        let has_own_compat =
            entry.compat().is_some() && (native != compat || entry.native().is_none());
        let wrappers = [
            entry.native().map(|_| (native, if is_new { Need::Never } else { Need::Always })),
            has_own_compat.then_some((compat, for_compat)),
        ];
        wrappers.into_iter().flatten().map(move |(prefix, need)| Function {
            name: format!("{prefix}{}", entry.function),
            kind: hook::Function::Wrapper(syscall),
            need,
            only_engine: None,
        })
    })
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    static ALL: LazyLock<Vec<Function>> = LazyLock::new(|| {
        let make_inner = |(name, signature, need): Inner, only_engine| Function {
            name: name.into(),
            kind: hook::Function::Inner(signature),
            need,
            only_engine,
        };
        let kprobe_only = KPROBE_ONLY.iter().flat_map(|&(signature, names)| {
            names.split_whitespace().map(move |name| (name, signature, Need::Never))
        });
        let inner = (INNER.iter().map(|&inner| make_inner(inner, None)))
            .chain(kprobe_only.map(|inner| make_inner(inner, Some(Engine::Kprobe))))
            .chain([make_inner(FENTRY_ONLY, Some(Engine::Fentry))]);
        let wrapped =
            Syscall::VARIANTS.iter().copied().filter(|syscall| syscall.is_hooked_at_wrapper());
        inner.chain(wrapped.flat_map(wrappers)).collect()
    });
    ALL.iter()
}

/// Every name that the table mentions.
pub fn names() -> impl Iterator<Item = String> {
    let names = all().flat_map(|function| match function.need {
        Need::Beside(other) => [&function.name, other],
        _ => [&*function.name; 2],
    });
    names.chain([FEATURE_PROBE]).map(String::from)
}

/// A file for each function that reads only that.
pub fn witness_files() -> impl Iterator<Item = &'static str> {
    all().filter_map(|function| match function.need {
        Need::ForFile(path) => Some(path),
        _ => None,
    })
}
