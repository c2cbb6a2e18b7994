//! Each signal reaches the traced command exactly once, and job control works.

use std::{fs, os::unix::process::CommandExt, process::Stdio};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{
        Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
        kill, killpg,
    },
    unistd::{Pid, getpgid},
};

use crate::{
    Test,
    rig::{self, Rig, Terminal, succeed, wait_until, wait_until_stopped},
};

pub const TESTS: &[Test] = crate::tests![
    signals_arrive_once_on_a_terminal,
    signals_arrive_once_under_sudo_with_a_pty,
    signals_arrive_once_under_sudo_without_a_pty,
    signals_arrive_once_without_a_terminal,
    signals_arrive_once_in_another_process_group,
    the_signal_monitor_is_not_found_as_tracer_and_exits_with_it,
];

/// The file that `log_signals.c` writes.
struct EventLog<'a> {
    rig: &'a Rig,
    tracer_pid: Pid,
    expected: String,
}

impl<'a> EventLog<'a> {
    fn open(rig: &'a Rig) -> Result<Self> {
        wait_until(|| {
            let expected = fs::read_to_string(rig.path("events"))?;
            Ok(Self { rig, tracer_pid: Pid::from_raw(expected.trim().parse()?), expected })
        })
    }

    fn assert_next_line(&mut self, line: &str) -> Result<()> {
        self.expected += &format!("{line}\n");
        let actual = wait_until(|| {
            let actual = fs::read_to_string(self.rig.path("events"))?;
            ensure!(actual.len() >= self.expected.len(), "no {line:?} at the end of {actual:?}");
            Ok(actual)
        })?;
        assert_eq!(actual, self.expected);
        Ok(())
    }

    /// tracer forwards in order, so a duplicate of `signal` would precede the SIGUSR2 sent here.
    fn assert_received_once(&mut self, signal: Signal) -> Result<()> {
        self.assert_next_line(&format!("{:02}", signal as i32))?;
        kill(self.tracer_pid, SIGUSR2)?;
        self.assert_next_line(&format!("{:02}", SIGUSR2 as i32))
    }

    fn check_kill_delivery(&mut self) -> Result<()> {
        let signals = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1];
        for signal in signals {
            killpg(getpgid(Some(self.tracer_pid))?, signal)?;
            self.assert_received_once(signal)?;
        }
        for signal in signals {
            kill(self.tracer_pid, signal)?;
            self.assert_received_once(signal)?;
        }
        Ok(())
    }
}

fn compile_command(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.copy_program("log_signals.c")?;
    succeed(rig.command("gcc").args(["-o", "log_signals", "log_signals.c"])).map(drop)
}

fn check_on_terminal(rig: &Rig, sudo_option: Option<&str>) -> Result<()> {
    compile_command(rig)?;
    let mut shell = "env PS1=prompt: HISTFILE= bash --norc -i".to_owned();
    if let Some(option) = sudo_option {
        fs::write(rig.path("sudoers"), format!("Defaults {option}, !fqdn\nroot ALL=(ALL) ALL\n"))?;
        shell =
            format!("unshare --mount sh -c 'mount --bind sudoers /etc/sudoers && exec {shell}'");
    }
    let terminal = Terminal::running(rig, &shell)?;
    terminal.until(|screen| screen.contains("prompt:"))?;
    let send_keys = |keys: &[&str]| terminal.tmux(&[&["send-keys"], keys].concat());
    let launcher = sudo_option.map_or("", |_| "sudo");
    send_keys(&[&format!("{launcher} ./tracer run --output out.json -- ./log_signals"), "Enter"])?;
    let mut log = EventLog::open(rig)?;
    send_keys(&["first", "Enter"])?;
    log.assert_next_line("first")?;

    terminal.after(&["C-z"], "Stopped")?;
    wait_until_stopped(log.tracer_pid.as_raw() as u32)?;
    send_keys(&["fg", "Enter"])?;
    // Only a running tracer forwards this, so the job is in the foreground again.
    kill(log.tracer_pid, SIGUSR1)?;
    log.assert_received_once(SIGUSR1)?;
    send_keys(&["second", "Enter"])?;
    log.assert_next_line("second")?;

    for (key, signal) in [("C-c", SIGINT), ("C-c", SIGINT), ("C-\\", SIGQUIT)] {
        send_keys(&[key])?;
        log.assert_received_once(signal)?;
    }
    log.check_kill_delivery()?;
    send_keys(&["C-d"])?;
    terminal.until(|screen| screen.trim_end().ends_with("prompt:"))?;
    terminal.after(&["echo status=$?", "Enter"], "status=0")?;
    rig.json("out.json").map(drop)
}

fn signals_arrive_once_on_a_terminal(rig: &Rig) -> Result<()> {
    check_on_terminal(rig, None)
}

fn signals_arrive_once_under_sudo_with_a_pty(rig: &Rig) -> Result<()> {
    check_on_terminal(rig, Some("use_pty"))
}

fn signals_arrive_once_under_sudo_without_a_pty(rig: &Rig) -> Result<()> {
    check_on_terminal(rig, Some("!use_pty"))
}

fn check_without_terminal(rig: &Rig, arguments: &str) -> Result<()> {
    compile_command(rig)?;
    let mut tracing = rig.start(rig.run(arguments).process_group(0).stdin(Stdio::piped()))?;
    EventLog::open(rig)?.check_kill_delivery()?;
    drop(tracing.process.0.stdin.take());
    tracing.end().map(drop)
}

fn signals_arrive_once_without_a_terminal(rig: &Rig) -> Result<()> {
    check_without_terminal(rig, "-- ./log_signals")
}

fn signals_arrive_once_in_another_process_group(rig: &Rig) -> Result<()> {
    check_without_terminal(rig, "-- ./log_signals setpgid")
}

fn the_signal_monitor_is_not_found_as_tracer_and_exits_with_it(rig: &Rig) -> Result<()> {
    let mut tracing = rig.start(rig.run("-- ./workload wait").stdin(Stdio::piped()))?;
    tracing.process.await_pause()?;
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", tracing.process.pid()))?;
    let directory = format!("/proc/{}", children.split(' ').next().context("no child")?);
    assert_eq!(fs::read_to_string(format!("{directory}/comm"))?, "signal-monitor\n");
    wait_until(|| fs::read_link(format!("{directory}/exe")).err().context("exe is readable"))?;
    tracing.process.signal(Signal::SIGKILL)?;
    wait_until(|| {
        // The main thread stays until init reaps it.
        let thread_count = fs::read_dir(format!("{directory}/task")).map_or(0, Iterator::count);
        ensure!(thread_count <= 1, "the monitor has {thread_count} threads");
        Ok(())
    })
}
