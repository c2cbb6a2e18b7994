//! Steps that miss the probes' caches, as real programs do. Each repetition handles the next file.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use nix::unistd::{ForkResult, Pid, fork, pause};

use crate::action::{Action, action, read_all};

const TREE_FILE_COUNT: usize = 1000;

/// A failing `lstat`, an `lstat`, and a whole read of a file in `directory`, as a build does.
pub fn prepare_tree(directory: &Path) -> Result<Action> {
    fs::create_dir_all(directory)?;
    let get_paths = |index| {
        (directory.join(format!("missing{index}.h")), directory.join(format!("file{index}.c")))
    };
    let paths: Vec<_> = (0..TREE_FILE_COUNT).map(get_paths).collect();
    for (_, source) in paths.iter().filter(|(_, source)| !source.exists()) {
        fs::write(source, [b' '; 64])?;
    }
    let mut index = 0;
    Ok(action(move |buffer| {
        index = (index + 1) % paths.len();
        let (missing, source) = &paths[index];
        ensure!(missing.symlink_metadata().is_err(), "{} exists", missing.display());
        source.symlink_metadata()?;
        Ok(read_all(&File::open(source)?, buffer)?)
    }))
}

/// Forks a process that sleeps until its parent exits.
pub fn spawn_idle_child() -> Result<Pid> {
    // SAFETY: the child makes only async-signal-safe calls.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
            loop {
                pause();
            }
        }
    }
}

/// Reads `stat`, `status` and `statm` of `process_count` children, as `ps` and exporters do.
pub fn prepare_child_scan(process_count: usize) -> Result<Action> {
    let mut paths = Vec::new();
    for _ in 0..process_count {
        let pid = spawn_idle_child()?;
        paths.extend(["stat", "status", "statm"].map(|name| format!("/proc/{pid}/{name}")));
    }
    let mut index = 0;
    Ok(action(move |buffer| {
        index = (index + 1) % paths.len();
        read_all(&File::open(&paths[index])?, buffer)
    }))
}

/// Runs `command`, a program and its arguments separated by `+`, and discards its output.
pub fn prepare_command(command: String) -> Action {
    action(move |_| {
        let mut words = command.split('+');
        let program = words.next().unwrap_or_default();
        let status = Command::new(program).args(words).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "{command}: {status}");
        Ok(())
    })
}
