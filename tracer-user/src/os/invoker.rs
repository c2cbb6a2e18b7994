//! The user who ran `sudo tracer`: the command runs as them, and the outputs are theirs.

use std::{env, ffi::CString, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};

#[derive(Clone, Copy)]
pub struct Invoker {
    pub uid: Uid,
    pub gid: Gid,
}

impl Invoker {
    /// `None` unless tracer is root on behalf of somebody else.
    pub fn from_environment() -> Result<Option<Self>> {
        let id = |name| -> Result<Option<u32>> {
            let parse = |value: std::ffi::OsString| value.to_string_lossy().parse();
            env::var_os(name)
                .map(parse)
                .transpose()
                .with_context(|| format!("{name} is not a number"))
        };
        let Some(uid @ 1..) = id("SUDO_UID")?.filter(|_| Uid::effective().is_root()) else {
            return Ok(None);
        };
        let gid = id("SUDO_GID")?.context("SUDO_UID is set, and SUDO_GID is not")?;
        Ok(Some(Self { uid: uid.into(), gid: gid.into() }))
    }

    /// Makes `command` run with the user's ids, groups and home.
    pub fn lend_identity(self, command: &mut Command) -> Result<()> {
        let mut groups = vec![self.gid];
        if let Some(user) = User::from_uid(self.uid)? {
            groups = getgrouplist(&CString::new(user.name.as_str())?, self.gid)?;
            command.env("HOME", user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }
        let become_user = move || {
            setgroups(&groups)?;
            setgid(self.gid)?;
            Ok(setuid(self.uid)?)
        };
        // SAFETY: the closure only makes syscalls, which is safe between fork and exec.
        unsafe { command.pre_exec(become_user) };
        Ok(())
    }
}
