//! What every method becomes once it is set up.

use std::hint::black_box;

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, sysconf};

/// A method that is ready to be asked, on the thread that prepared it.
pub trait Query {
    /// Asks `times` times, and returns the last answer in nanoseconds.
    fn ask(&mut self, times: u32) -> Result<u64>;
}

impl<F: FnMut() -> Result<u64>> Query for F {
    fn ask(&mut self, times: u32) -> Result<u64> {
        (0..times).try_fold(0, |_, _| self().map(black_box))
    }
}

pub type Prepared = Result<Box<dyn Query>>;

pub fn query(ask: impl FnMut() -> Result<u64> + 'static) -> Box<dyn Query> {
    Box::new(ask)
}

/// The unit in which `times` and the stat files count.
pub fn tick_ns() -> Result<u64> {
    Ok(1_000_000_000 / sysconf(SysconfVar::CLK_TCK)?.context("no clock tick")? as u64)
}
