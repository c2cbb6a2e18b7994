//! The live view, and the report on a terminal, in tmux.

use std::{fs, os::unix::fs::OpenOptionsExt};

use anyhow::Result;
use nix::{
    sys::{
        signal::{Signal, kill},
        termios::{FlowArg, tcflow},
    },
    unistd::Pid,
};

use crate::{
    Test,
    rig::{self, Process, Rig, Terminal},
};

pub const TESTS: &[Test] = crate::tests![
    the_live_view_has_tops_habits,
    the_live_view_is_plain_if_asked_and_restores_the_terminal,
    a_terminal_that_goes_away_loses_no_recording,
    a_stalled_terminal_does_not_stop_collection,
];

/// A terminal that shows a busy process, whose PID `command` has as `<pid>`.
fn showing_busy<'a>(rig: &'a Rig, command: &str) -> Result<(Process, Terminal<'a>)> {
    let steps = "wait name:busy 100000*repeat 20*cat:/proc/thread-self/stat 3*times sleep:10";
    let mut busy = rig.paused(steps)?;
    let terminal = Terminal::running(rig, &command.replace("<pid>", &busy.pid().to_string()))?;
    busy.resume()?;
    terminal.until(|screen| screen.contains("+ busy"))?;
    Ok((busy, terminal))
}

fn the_live_view_has_tops_habits(rig: &Rig) -> Result<()> {
    let (_busy, terminal) =
        showing_busy(rig, "NO_COLOR= ./tracer run --interval 100ms --pid <pid>")?;
    let folded = terminal.until(|screen| screen.contains("user-only"))?;
    assert!(folded.contains("1 line by process") && !folded.contains("    times"), "{folded}");
    let screen = terminal.after(&["Enter"], "    times")?;
    assert!(screen.find("    /proc") < screen.find("    times"));
    rig::wait_until(|| terminal.has_colour()?.then_some(()).ok_or(anyhow::anyhow!("no colour")))?;
    let reversed = terminal.after(&["r"], "core▲")?;
    assert!(reversed.find("    /proc") > reversed.find("    times"));
    terminal.after(&["r", ">"], "CPU▼")?;
    assert!(!terminal.after(&["/", "stat", "Enter"], "filter \"stat\"")?.contains("    times"));
    let opened = terminal.after(&["Down", "Enter"], "Latency")?;
    assert!(["Rate", "user-only"].iter().all(|part| opened.contains(part)), "{opened}");
    terminal.after(&["Enter", "g"], "by program")?;
    let paused = terminal.after(&["Space"], "PAUSED")?;
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert_eq!(terminal.until(|_| true)?, paused);
    terminal.after(&["Space", "?"], "reverse the order")?;
    terminal.tmux(&["resize-window", "-x", "130", "-y", "30"])?;
    terminal.after(&["x"], "memory       queries")?;
    terminal.tmux(&["send-keys", "q"])?;
    terminal.is_restored()?;
    let left = terminal.until(|_| true)?;
    let report = left.split_once("ended with").unwrap_or_default().0;
    assert!(report.lines().rev().take(3).any(|line| line.contains("first remedy")), "{report}");
    assert!(report.lines().any(|line| line.trim_end().chars().count() > 100), "{report}");
    Ok(())
}

fn the_live_view_is_plain_if_asked_and_restores_the_terminal(rig: &Rig) -> Result<()> {
    let command =
        "NO_COLOR=1 sh -c 'echo $$ > pid; exec ./tracer run --interval 100ms --pid <pid>'";
    let (_busy, terminal) = showing_busy(rig, command)?;
    terminal.after(&["Enter", "Down", "Enter"], "Latency")?;
    assert!(!terminal.has_colour()?);
    kill(Pid::from_raw(fs::read_to_string(rig.path("pid"))?.trim().parse()?), Signal::SIGTERM)?;
    terminal.is_restored()
}

fn a_terminal_that_goes_away_loses_no_recording(rig: &Rig) -> Result<()> {
    let mut workload = rig.paused("wait 6*times wait")?;
    let terminal = Terminal::running(
        rig,
        &format!("./tracer run --output out.json --pid {}", workload.pid()),
    )?;
    terminal.until(|screen| screen.contains("0 lines"))?;
    workload.run_to_next_pause()?;
    drop(terminal);
    assert_eq!(rig::wait_until(|| rig.json("out.json"))?["rows"][0]["queries"], 6);
    Ok(())
}

fn a_stalled_terminal_does_not_stop_collection(rig: &Rig) -> Result<()> {
    let command = "./tracer run --interval 100ms --duration 3s --output out.json --pid <pid>";
    let (_busy, terminal) = showing_busy(rig, command)?;
    let device = terminal.tmux(&["display", "-p", "#{pane_tty}"])?;
    let device =
        fs::File::options().write(true).custom_flags(libc::O_NOCTTY).open(device.trim())?;
    tcflow(&device, FlowArg::TCOOFF)?;
    let recording = rig::wait_until(|| rig.json("out.json"))?;
    assert!(recording["interval_ends_ns"].as_array().is_some_and(|ends| ends.len() > 20));
    tcflow(&device, FlowArg::TCOON)?;
    terminal.is_restored()
}
