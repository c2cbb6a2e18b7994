//! A host as it was during one run. Its kernel or its CPUs may differ in the next.

use anyhow::Result;
use nix::{
    sys::utsname::uname,
    unistd::{SysconfVar, sysconf},
};
use serde::{Deserialize, Serialize};

use super::Name;
use crate::os;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub name: Name,
    pub kernel: Name,
    pub architecture: Name,
    pub cpus: u32,
    pub clocksource: Option<Name>,
}

impl Machine {
    pub fn current() -> Result<Self> {
        let system = uname()?;
        Ok(Self {
            name: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            architecture: system.machine().to_string_lossy().into(),
            cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1).try_into()?,
            clocksource: os::host::clocksource().map(Into::into),
        })
    }
}
