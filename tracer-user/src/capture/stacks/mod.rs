//! Turns the kernel side's samples into stacks. A thread unwinds each as it comes, while its process
//! is still there; native names are looked up later, from files held open. Stack bytes stay in memory.

mod binary;
mod debug_info;
mod debuginfod;
mod go;
mod images;
mod java;
mod memory;
mod perf_map;
mod process;
mod python;
mod redaction;
mod registers;
mod symbols;
mod unwind;

use std::{
    os::fd::AsFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
    thread::JoinHandle,
};

use anyhow::{Result, anyhow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracer_ebpf::slot::SlotKey;

pub use self::symbols::{KERNEL, Symbols};
use self::{
    images::{Address, Image, Location},
    unwind::Unwinder,
};
use super::probes::maps::{Interpreters, Ring, Sampled};

/// Innermost first.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RawStack {
    User(Vec<Location>),
    /// From before the kernel side knew where the process keeps its Python frames, so it lacks those.
    Early(Vec<Location>),
    Kernel(Vec<Location>),
}

pub struct Sample {
    pub slot: SlotKey,
    /// `None` if the process had gone before its mappings could be read.
    pub stack: Option<RawStack>,
    pub weight: u64,
}

pub struct Sampler {
    samples: mpsc::Receiver<Sample>,
    /// Closing the pipe asks the thread to stop.
    running: Option<(std::io::PipeWriter, JoinHandle<()>)>,
}

impl Sampler {
    pub fn start((ring, interpreters): (Ring, Interpreters)) -> Result<Self> {
        let (sender, samples) = mpsc::channel();
        let (stop_signal, stopper) = std::io::pipe()?;
        let thread = std::thread::Builder::new()
            .name("unwinder".into())
            .spawn(move || read(ring, Unwinder::new(interpreters), &stop_signal, &sender))?;
        Ok(Self { samples, running: Some((stopper, thread)) })
    }

    pub fn take(&self) -> Vec<Sample> {
        self.samples.try_iter().collect()
    }

    /// Waits for the samples that are still in the kernel.
    pub fn stop(&mut self) -> Result<()> {
        let Some((stopper, thread)) = self.running.take() else { return Ok(()) };
        drop(stopper);
        thread.join().map_err(|_| anyhow!("the unwinder panicked"))
    }
}

/// Reads the clock of `UserStack::time_ns`. On failure, the result is later than every sample.
fn read_clock_ns() -> u64 {
    crate::os::host::monotonic().map_or(u64::MAX, |now| now.as_nanos() as u64)
}

fn read(
    mut ring: Ring,
    mut unwinder: Unwinder,
    stop_signal: &std::io::PipeReader,
    sender: &mpsc::Sender<Sample>,
) {
    let kernel = Arc::new(Image::Kernel);
    let mut is_last_round = false;
    while !is_last_round {
        let mut awaited = [ring.as_fd(), stop_signal.as_fd()]
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        is_last_round =
            poll(&mut awaited, PollTimeout::NONE).is_ok() && awaited[1].any() == Some(true);
        ring.take_samples(|sampled| {
            let sample = match sampled {
                Sampled::User(user) => {
                    // Anyone's programs go through the unwinder, and one must not cost the recording.
                    let stack =
                        catch_unwind(AssertUnwindSafe(|| unwinder.unwind(user))).ok().flatten();
                    Sample { slot: user.slot, stack, weight: user.weight_ns }
                }
                Sampled::Kernel(sample) => {
                    let addresses = sample.addresses.iter().take_while(|&&address| address != 0);
                    let stack = addresses
                        .map(|&address| {
                            Location::Code(Address { image: Arc::clone(&kernel), address })
                        })
                        .collect();
                    Sample { slot: sample.slot, stack: Some(RawStack::Kernel(stack)), weight: 1 }
                }
            };
            is_last_round |= sender.send(sample).is_err();
        });
    }
}
