//! A process that a test has started.

use std::{
    fs,
    io::{Read, Write},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{labelled, text, wait_until};

pub fn wait_until_stopped(pid: u32) -> Result<()> {
    wait_for_state(pid, 'T')
}

fn wait_for_state(pid: u32, state: char) -> Result<()> {
    wait_until(|| {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        ensure!(status.contains(&format!("State:\t{state}")), "expected state {state}: {status}");
        Ok(())
    })
}

pub fn wait_until_zombie(pid: u32) -> Result<()> {
    wait_for_state(pid, 'Z')
}

/// A child that is killed if the test fails first.
pub struct Process(pub Child);

impl Process {
    pub fn paused(command: &mut Command) -> Result<Self> {
        let mut process = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        process.await_pause()?;
        Ok(process)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid() as i32), signal)?)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(Pid::from_raw(self.pid() as i32))?.now()?.into())
    }

    /// The text of each file in its `fdinfo`.
    pub fn descriptor_infos(&self) -> Result<Vec<String>> {
        let files = fs::read_dir(format!("/proc/{}/fdinfo", self.pid()))?.flatten();
        Ok(files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect())
    }

    /// Waits until it is in the read of a `stuck` step.
    pub fn await_fault(&self) -> Result<()> {
        self.await_wait_in("userfault")
    }

    /// Waits until it sleeps in a kernel function whose name has `part`.
    pub fn await_wait_in(&self, part: &str) -> Result<()> {
        wait_until(|| {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid()))?.flatten();
            let mut waits = threads.flat_map(|it| fs::read_to_string(it.path().join("wchan")));
            ensure!(waits.any(|wait| wait.contains(part)));
            Ok(())
        })
    }

    pub fn status_kilobytes(&self, label: &str) -> Result<u64> {
        labelled(&fs::read_to_string(format!("/proc/{}/status", self.pid()))?, label)
            .context("no such line")
    }

    /// Waits for it to succeed, and gives the most memory that it had resident.
    pub fn peak_kilobytes(self) -> Result<u64> {
        let pid = self.pid() as libc::c_long;
        // SAFETY: zeros are valid for both structs. The child is left for `drop` to reap.
        let (status, usage) = unsafe {
            let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
            libc::syscall(
                libc::SYS_waitid,
                libc::P_PID,
                pid,
                &raw mut info,
                libc::WEXITED | libc::WNOWAIT,
                &raw mut usage,
            );
            (info.si_status(), usage)
        };
        ensure!(status == 0, "it failed");
        Ok(usage.ru_maxrss as u64)
    }

    /// The next line that it prints.
    pub fn line(&mut self) -> Result<String> {
        let stdout = self.0.stdout.as_mut().context("no stdout")?;
        let mut line = Vec::new();
        let mut byte = [0];
        while stdout
            .read_exact(&mut byte)
            .map(|()| byte != *b"\n")
            .context("the process has ended")?
        {
            line.extend(byte);
        }
        Ok(text(&line))
    }

    pub fn await_pause(&mut self) -> Result<()> {
        let line = self.line()?;
        ensure!(line == "ready", "the workload said {line:?}");
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        Ok(self.0.stdin.as_mut().context("no stdin")?.write_all(b"\n")?)
    }

    pub fn run_to_next_pause(&mut self) -> Result<()> {
        self.resume().and_then(|()| self.await_pause())
    }

    pub fn run_to_end(&mut self) -> Result<()> {
        self.resume()?;
        ensure!(self.0.wait()?.success(), "the workload failed");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
