//! A helper process that reports the signals sent to tracer's process group.
//!
//! `kill(pid)` and `kill(-pgid)` give the receiver the same `siginfo_t`. Only another member of the
//! group can distinguish them, since it receives the second and not the first.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{self, Child, Command, ExitCode, Stdio},
    thread,
};

use anyhow::{Context, Result};
use nix::sys::{
    prctl,
    signal::SigSet,
    socket::{MsgFlags, recv},
};

use super::signals::FORWARDED_SIGNALS;

pub struct SignalMonitor {
    process: Child,
    /// Carries one byte per signal: its number.
    socket: UnixStream,
}

impl SignalMonitor {
    /// Must precede `Session::start`: the probes trace every child of tracer that calls exec.
    pub fn spawn() -> Result<Self> {
        let spawn_process = || -> io::Result<Self> {
            let (socket, child_socket) = UnixStream::pair()?;
            let process = Command::new("/proc/self/exe")
                .arg0("signal-monitor")
                .arg("signal-monitor")
                .stdin(OwnedFd::from(child_socket))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
            let mut monitor = Self { process, socket };
            monitor.socket.read_exact(&mut [0])?;
            monitor.socket.set_nonblocking(true)?;
            Ok(monitor)
        };
        spawn_process().context("cannot start /proc/self/exe as the signal monitor")
    }

    pub fn clone_socket(&self) -> io::Result<UnixStream> {
        self.socket.try_clone()
    }

    /// Discards the reports of signals that precede the exec of `command`, which cannot receive them.
    pub fn discard_reports_before(&self, command: &mut Command) -> io::Result<()> {
        let socket = self.clone_socket()?;
        let discard_reports = move || {
            let _ = recv(socket.as_raw_fd(), &mut [0; 64], MsgFlags::MSG_DONTWAIT);
            Ok(())
        };
        // SAFETY: the closure makes one syscall, which is safe between fork and exec.
        unsafe { command.pre_exec(discard_reports) };
        Ok(())
    }
}

impl Drop for SignalMonitor {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The helper's entry point. Its standard input is the socket, and it exits when tracer closes that.
pub fn run() -> Result<ExitCode> {
    SigSet::all().thread_block()?;
    prctl::set_name(c"signal-monitor")?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.write_all(&[0])?;
    thread::Builder::new().spawn(move || {
        let signals = SigSet::from_iter(FORWARDED_SIGNALS);
        while signals.wait().is_ok_and(|signal| socket.write_all(&[signal as u8]).is_ok()) {}
    })?;
    thread::Builder::new().spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(0)
    })?;
    // Without its main thread a process has no /proc/PID/exe. Otherwise `kill $(pidof tracer)` could
    // match the helper too, and be mistaken for a signal to the group.
    // SAFETY: it ends only this thread, from whose stack the other threads borrow nothing.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
    unreachable!("the exit syscall does not return")
}
