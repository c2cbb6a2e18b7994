//! Checks for the capabilities that loading needs, so that their lack is not a bare EPERM.

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability::*};

pub fn check() -> Result<()> {
    let held = caps::read(None, CapSet::Effective).context("cannot read tracer's capabilities")?;
    let missing: Vec<_> = [CAP_BPF, CAP_PERFMON]
        .iter()
        .filter(|needed| !held.contains(needed))
        .map(ToString::to_string)
        .collect();
    ensure!(
        missing.is_empty() || held.contains(&CAP_SYS_ADMIN),
        "tracing needs {}: run tracer with sudo",
        missing.join(" and ")
    );
    Ok(())
}

/// Attached programs and open maps need no capability, and nor does attaching a loaded program.
pub fn give_up_all() -> Result<()> {
    // Emptying the bounding set takes a capability itself. Without it, no_new_privs has the same effect.
    if caps::has_cap(None, CapSet::Effective, CAP_SETPCAP)? {
        caps::clear(None, CapSet::Bounding)?;
    }
    nix::sys::prctl::set_no_new_privs()?;
    [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted]
        .into_iter()
        .try_for_each(|set| caps::clear(None, set))
        .context("cannot give up capabilities")
}
