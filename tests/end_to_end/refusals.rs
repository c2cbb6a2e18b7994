//! A kernel that cannot be traced gets one line, which says what it lacks.

use anyhow::Result;

use crate::{
    Test,
    rig::{self, Rig, refuses, succeed},
};

pub const OF_AN_OLD_KERNEL: &[Test] = crate::tests![a_missing_helper_is_named];
pub const OF_LOCKDOWN: &[Test] = crate::tests![lockdown_is_named];

fn a_missing_helper_is_named(rig: &Rig) -> Result<()> {
    let phrases =
        ["tracer: this kernel lacks the BPF helper bpf_task_storage_get", "Linux 6.1 or later"];
    refuses(&mut rig.tracer("run -- true"), &phrases)
}

fn lockdown_is_named(rig: &Rig) -> Result<()> {
    rig::only_in_guest()?;
    succeed(rig.command("mount").args(["-t", "securityfs", "none", "/sys/kernel/security"]))?;
    std::fs::write("/sys/kernel/security/lockdown", "confidentiality")?;
    refuses(&mut rig.tracer("run -- true"), &["tracer: kernel lockdown forbids"])
}
