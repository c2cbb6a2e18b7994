//! Shares work out among the cores.

use std::{num::NonZero, thread};

use anyhow::{Result, anyhow};

/// Gives each core a run of `items`, and returns the results in order. The threads are new, so they
/// have the caller's signal mask and capabilities, which a pool's would not.
pub fn map_runs<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&[T]) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| {
        let runs = items.chunks(items.len().div_ceil(cores).max(1));
        let workers: Vec<_> = runs.map(|run| scope.spawn(|| work(run))).collect();
        let finish = |worker: thread::ScopedJoinHandle<_>| {
            worker.join().map_err(|_| anyhow!("a thread panicked"))?
        };
        workers.into_iter().map(finish).collect()
    })
}
