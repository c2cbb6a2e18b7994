//! Forwards to the command the signals that only tracer received.
//!
//! The command shares tracer's process group, so the terminal, job control and pipelines work as
//! they do without tracer, and a signal to the group reaches it directly.

use std::{
    collections::{HashMap, VecDeque},
    os::fd::OwnedFd,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Result;
use nix::sys::signal::Signal;
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, getpgid, getpgrp, pidfd_open, pidfd_send_signal},
};
use tokio::{
    io::Interest,
    net::UnixStream,
    time::{Instant, sleep_until},
};

use super::{
    signal_monitor::SignalMonitor,
    signals::{FORWARDED_SIGNALS, SignalListener},
};

/// A signal to tracer within this time of the same signal to its group is a duplicate. sudo relays
/// a copy after the group's, and timeout(1) and systemd send one before it.
pub const DUPLICATE_WINDOW: Duration = Duration::from_millis(250);

/// Has its own thread, since the main thread blocks while it writes the report or detaches probes.
pub struct SignalForwarder(mpsc::Sender<Target>);

impl SignalForwarder {
    /// Signals are queued from now until [`Self::set_target`].
    pub fn start(monitor: &SignalMonitor) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (signals, reports) = {
            let _context = runtime.enter();
            let socket = monitor.clone_socket()?;
            (SignalListener::new(&FORWARDED_SIGNALS)?, UnixStream::from_std(socket)?)
        };
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().name("signals".into()).spawn(move || {
            if let Ok(target) = receiver.recv() {
                runtime.block_on(forward_signals(signals, reports, target));
            }
        })?;
        Ok(Self(sender))
    }

    /// `pid` must be a child that has not been reaped.
    pub fn set_target(self, pid: Pid) -> Result<()> {
        Ok(self.0.send(Target { pid, pidfd: pidfd_open(pid, PidfdFlags::empty())? })?)
    }
}

struct Target {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Target {
    fn send_signal(&self, signal: Signal) {
        let result = rustix::process::Signal::from_named_raw(signal as i32)
            .ok_or(Errno::INVAL)
            .and_then(|signal| pidfd_send_signal(&self.pidfd, signal));
        match result {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => log::warn!("cannot forward {signal} to process {}: {error}", self.pid),
        }
    }
}

async fn forward_signals(mut signals: SignalListener, reports: UnixStream, target: Target) {
    let mut queue = VecDeque::<(Signal, Instant)>::new();
    let mut group_signal_times = HashMap::<Signal, Instant>::new();
    loop {
        let deadline = queue.front().map(|&(_, received_at)| received_at + DUPLICATE_WINDOW);
        tokio::select! {
            biased;
            Some(signal) = read_report(&reports) => {
                group_signal_times.insert(signal, Instant::now());
                queue.retain(|&(queued, _)| queued != signal);
                // A command that has called setpgid or setsid did not receive it.
                if getpgid(Some(target.pid)) != Ok(getpgrp()) {
                    target.send_signal(signal);
                }
            }
            signal = signals.next() => {
                if group_signal_times.get(&signal).is_none_or(|at| at.elapsed() > DUPLICATE_WINDOW) {
                    queue.push_back((signal, Instant::now()));
                }
            }
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                queue.pop_front().into_iter().for_each(|(signal, _)| target.send_signal(signal));
            }
        }
    }
}

/// Returns `None` if the monitor has exited.
async fn read_report(socket: &UnixStream) -> Option<Signal> {
    let mut number = [0];
    let read_byte = || socket.try_read(&mut number);
    let length = socket.async_io(Interest::READABLE, read_byte).await.ok()?;
    Signal::try_from(i32::from(*number[..length].first()?)).ok()
}
