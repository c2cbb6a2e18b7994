//! Where a test can run.

use std::{fmt, fs};

use anyhow::Result;
use aya::{Btf, programs::ProgramType, sys::is_program_supported};
use aya_obj::btf::BtfKind;

use super::Rig;

/// Why a test cannot run here. It is reported as ignored, never as passed.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

pub fn skip_unless(condition: bool, reason: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Skip(reason.to_owned()).into()) }
}

pub fn is_guest() -> bool {
    std::env::var_os("TRACER_TEST_GUEST").is_some()
}

/// For tests that trace the whole machine or change its settings.
pub fn only_in_guest() -> Result<()> {
    skip_unless(is_guest(), "runs only in a guest")
}

/// For tests of programs that the guests lack.
pub fn only_on_host() -> Result<()> {
    skip_unless(!is_guest(), "runs only on the host")
}

/// The engine that `auto` should choose. A guest is told; elsewhere it follows from the kernel's features.
pub fn default_engine() -> Result<&'static str> {
    if let Ok(engine) = std::env::var("TRACER_TEST_DEFAULT_ENGINE") {
        return Ok(engine.leak());
    }
    let has_kprobe_multi =
        Btf::from_sys_fs()?.id_by_type_name_kind("bpf_kprobe_multi_link", BtfKind::Struct).is_ok();
    // The active mode is in parentheses. Without the file, the mode is taken to be voluntary.
    let modes = fs::read_to_string("/sys/kernel/debug/sched/preempt").unwrap_or_default();
    let is_preemptive = modes.contains("(full)") || modes.contains("(lazy)");
    let has_fentry = is_program_supported(ProgramType::Tracing).unwrap_or(false);
    Ok(match (has_kprobe_multi, has_fentry && !is_preemptive) {
        (true, _) => "kprobe",
        (false, true) => "fentry",
        (false, false) => "tracepoint",
    })
}

/// A rig for `fentry` or `kprobe`, whichever this kernel is to use.
pub fn function_rig() -> Result<Rig> {
    let engine = default_engine()?;
    skip_unless(engine != "tracepoint", "this kernel has no function hooks that tracer can use")?;
    Rig::new(engine)
}
