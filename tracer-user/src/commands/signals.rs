//! Catches and blocks signals.

use std::{future::poll_fn, task::Poll};

use anyhow::Result;
use nix::sys::signal::{
    SigSet, SigmaskHow,
    Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ},
};
use tokio::signal::unix::{self, SignalKind};

/// These make tracer stop and report.
pub const STOP_SIGNALS: [Signal; 4] = [SIGINT, SIGTERM, SIGQUIT, SIGHUP];
pub const FORWARDED_SIGNALS: [Signal; 6] = [SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2];

/// Each listener receives every signal that it was created for.
pub struct SignalListener(Vec<(Signal, unix::Signal)>);

impl SignalListener {
    pub fn new(signals: &[Signal]) -> Result<Self> {
        let mut streams = Vec::new();
        for &signal in signals {
            // Under nohup, SIGHUP must stay ignored.
            if signal != SIGHUP || !is_ignored(libc::SIGHUP) {
                streams.push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
            }
        }
        Ok(Self(streams))
    }

    /// The signal that has come already, if one has.
    pub async fn pending(&mut self) -> Option<Signal> {
        tokio::select! {
            biased;
            signal = self.next() => Some(signal),
            // This lets the runtime look for signals once.
            () = tokio::task::yield_now() => None,
        }
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            streams
                .find_map(|(signal, stream)| {
                    stream.poll_recv(context).is_ready().then_some(*signal)
                })
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Until it is dropped, signals that would end tracer wait: on this thread, and on those it starts.
pub struct Held {
    earlier: Option<SigSet>,
}

impl Held {
    pub fn begin() -> Self {
        let signals = SIGHUP | SIGINT | SIGQUIT | SIGTERM | SIGXFSZ;
        Self { earlier: signals.thread_swap_mask(SigmaskHow::SIG_BLOCK).ok() }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = self.earlier.map(|earlier| earlier.thread_set_mask());
    }
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and a null new action only asks for the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
