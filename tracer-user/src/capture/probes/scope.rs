//! Which processes to trace, checked before anything is loaded.

use std::{
    fmt,
    fs::{self, File},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};
use tracer_ebpf::{control::Control, mix};

/// The union of its parts, or the whole host if it has none.
#[derive(Default)]
pub struct Scope {
    pub processes: Vec<Process>,
    pub cgroup: Option<Cgroup>,
    /// The name of the command that tracer will start.
    pub command: Option<String>,
}

pub struct Process {
    pub pid: u32,
    /// Readable once the process has exited.
    pub pidfd: OwnedFd,
}

pub struct Cgroup {
    /// As the user gave it.
    pub path: PathBuf,
    /// The id of the cgroup at the root of the mount, and the path below that.
    root_id: u64,
    relative_path: PathBuf,
}

impl Scope {
    pub fn is_host(&self) -> bool {
        self.processes.is_empty() && self.cgroup.is_none() && self.command.is_none()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pids = self.processes.iter().map(|process| format!("pid {}", process.pid));
        let cgroup = self.cgroup.iter().map(|cgroup| format!("cgroup {}", cgroup.path.display()));
        let parts: Vec<_> = self.command.iter().cloned().chain(pids).chain(cgroup).collect();
        f.write_str(&if parts.is_empty() { "the whole host".into() } else { parts.join(", ") })
    }
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let known = Pid::from_raw(pid.try_into()?).context("no process has PID 0")?;
        match pidfd_open(known, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Self { pid, pidfd }),
            Err(Errno::SRCH) => {
                bail!("no process has PID {pid}: find the right one with `pgrep NAME`")
            }
            Err(Errno::INVAL | Errno::NOENT) => {
                bail!("{pid} is not a process: for a thread, give the Tgid in /proc/{pid}/status")
            }
            Err(error) => Err(error).with_context(|| format!("cannot open process {pid}")),
        }
    }
}

impl Cgroup {
    /// `path` is a directory, or a cgroup's own path, as a report prints it.
    pub fn open(path: &Path) -> Result<Self> {
        let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let mount = mounts.lines().find_map(|line| line.split_once(' ')?.1.split_once(" cgroup2 "));
        let in_mount =
            mount.map(|(mount, _)| Path::new(mount).join(path.strip_prefix("/").unwrap_or(path)));
        let directory = resolve_directory(path)
            .or_else(|error| in_mount.and_then(|it| resolve_directory(&it).ok()).ok_or(error))?;
        let device = fs::metadata(&directory)?.dev();
        let is_in_mount = |ancestor: &&Path| ancestor.metadata().is_ok_and(|it| it.dev() == device);
        let root = directory.ancestors().take_while(is_in_mount).last().unwrap_or(&directory);
        // A cgroup's inode number is its id.
        let (root_id, relative_path) =
            (root.metadata()?.ino(), directory.strip_prefix(root)?.into());
        Ok(Self { path: path.to_owned(), root_id, relative_path })
    }

    pub(super) fn configure(&self, control: &Control) {
        let (scope, names) = (&control.cgroup_scope, self.relative_path.iter().rev());
        let bytes = names.clone().flat_map(|name| name.as_bytes().iter().chain(&[0]));
        scope.root_id.set(self.root_id);
        scope.depth.set(names.count() as u64);
        scope.path_hash.set(bytes.fold(0, |hash, &byte| mix(hash, byte.into())));
    }
}

/// The canonical path of a cgroup v2 directory.
fn resolve_directory(path: &Path) -> Result<PathBuf> {
    let directory =
        File::open(path).with_context(|| format!("cannot open cgroup {}", path.display()))?;
    ensure!(
        fstatfs(&directory)?.filesystem_type() == CGROUP2_SUPER_MAGIC
            && directory.metadata()?.is_dir(),
        "{} is not a cgroup v2 directory: give one below the mount that `findmnt -t cgroup2` shows",
        path.display()
    );
    Ok(path.canonicalize()?)
}
