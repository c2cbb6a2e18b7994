//! The command that `tracer run -- COMMAND` starts.

use std::{
    ffi::OsString,
    io::ErrorKind,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::{
    console::say,
    signal_forwarder::{DUPLICATE_WINDOW, SignalForwarder},
    signal_monitor::SignalMonitor,
};
use crate::os::invoker::Invoker;

/// A command that has not been started.
pub struct Prepared {
    command: Command,
    monitor: SignalMonitor,
}

impl Prepared {
    pub fn new(words: &[OsString]) -> Result<Option<Self>> {
        let Some((program, arguments)) = words.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        command.args(arguments);
        if let Some(invoker) = Invoker::from_environment()? {
            invoker.lend_identity(&mut command)?;
        }
        let monitor = SignalMonitor::spawn()?;
        monitor.discard_reports_before(&mut command)?;
        Ok(Some(Self { command, monitor }))
    }

    /// Leaves standard output to tracer.
    pub fn print_to_standard_error(&mut self) {
        self.command.stdout(std::io::stderr());
    }

    /// Arguments may hold secrets, so only this is recorded.
    pub fn name(&self) -> String {
        let program = Path::new(self.command.get_program());
        program.file_name().unwrap_or(program.as_os_str()).to_string_lossy().into_owned()
    }

    pub fn start_signal_forwarder(&self) -> Result<SignalForwarder> {
        SignalForwarder::start(&self.monitor)
    }

    /// On failure, says why and gives the status that a shell would.
    pub fn start(self, forwarder: SignalForwarder) -> Result<Child, ExitCode> {
        let program = Path::new(self.command.get_program()).display().to_string();
        let process = tokio::process::Command::from(self.command).spawn().map_err(|error| {
            say(&format!("cannot run {program}: {error}"));
            ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        })?;
        let pid = process.id().and_then(|pid| Pid::from_raw(pid as i32)).context("it has no PID");
        if let Err(error) = pid.and_then(|pid| forwarder.set_target(pid)) {
            say(&format!("cannot forward signals to {program}: {error:#}"));
        }
        Ok(Child { process, _monitor: self.monitor })
    }
}

pub struct Child {
    process: tokio::process::Child,
    _monitor: SignalMonitor,
}

impl Child {
    pub async fn exit_code(&mut self) -> Result<ExitCode> {
        let status = self.process.wait().await.context("cannot wait for the command")?;
        Ok(ExitCode::from(
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        ))
    }

    pub fn is_running(&self) -> bool {
        self.process.id().is_some()
    }

    /// Waits briefly after a stop signal, so that the recording includes a prompt exit.
    pub async fn wait_after_signal(&mut self) {
        const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
        let _ = tokio::time::timeout(DUPLICATE_WINDOW + EXIT_TIMEOUT, self.process.wait()).await;
    }
}
