//! Finds out how the kernel behaves, by experiments on tracer's own threads.

use std::{
    fs::File,
    os::{fd::AsFd, unix::fs::FileExt},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sched::{CpuSet, sched_getcpu, sched_setaffinity},
    sys::wait::{WaitPidFlag, waitpid},
    time::ClockId,
    unistd::{Pid, getpgid, gettid},
};
use tracer_ebpf::{control::FeatureProbe, hook::Tracepoint, target::LOCKING_FILES};

use super::{
    functions,
    hook_set::HookSet,
    maps::{Maps, Ring},
    programs::Programs,
};

/// The kinds of program that a kernel may run with preemption on.
#[derive(Clone, Copy)]
pub enum Kind {
    Fentry,
    Tracepoint,
}

/// Whether a task can be preempted inside a program. While one is, the kernel skips that program for
/// every other task on its CPU. It also gives the hooks that showed it.
pub fn can_be_preempted(
    programs: &mut Programs,
    maps: &Maps,
    wakeups: &mut Ring,
    kind: Kind,
) -> Result<(bool, HookSet)> {
    let (hooks, enter): (_, fn()) = match kind {
        Kind::Fentry => {
            (programs.load_fentry("try_fentry", functions::FEATURE_PROBE)?, || _ = getpgid(None))
        }
        // A process is never its own child.
        Kind::Tracepoint => (programs.load_tp_btf(&[Tracepoint::Wait])?, || {
            _ = waitpid(Pid::this(), Some(WaitPidFlag::WNOHANG))
        }),
    };
    let hooks = hooks.into_attached()?;
    wakeups.clear();
    let (probe, wakeups) = (&maps.control().probe, wakeups.as_fd());
    let mut cpus = CpuSet::new();
    cpus.set(sched_getcpu()?)?;
    let pin = move || sched_setaffinity(Pid::from_raw(0), &cpus).context("cannot pin a thread");
    let (finished, finish) = std::io::pipe()?;
    let (ready, is_real_time) = mpsc::channel();
    let rival = move || -> Result<()> {
        pin()?;
        ready.send(become_real_time())?;
        let mut awaited = [wakeups, std::os::fd::AsFd::as_fd(&finished)]
            .map(|it| PollFd::new(it, PollFlags::POLLIN));
        let _ = poll(&mut awaited, PollTimeout::NONE);
        Ok(())
    };
    let spinner = move || -> Result<bool> {
        let _until_return = finish;
        pin()?;
        // An ordinary rival may have to wait for the end of a time slice, and a lazy kernel for a tick more.
        let tick = Duration::from(ClockId::CLOCK_MONOTONIC_COARSE.res()?);
        let timeout = match is_real_time.recv()? {
            true => Duration::from_micros(500),
            false => Duration::from_millis(3) + 2 * tick,
        };
        let kept_cpu = outcome_of(probe, || {
            probe.spin_ns.set(timeout.as_nanos() as u64);
            enter();
        });
        // A run that was skipped proves the same.
        probe.spin_ns.set(0);
        Ok(kept_cpu == 0)
    };
    let is_preempted = thread::scope(|scope| {
        let (rival, spinner) = (scope.spawn(rival), scope.spawn(spinner));
        let panicked = |_| anyhow!("the test of preemption panicked");
        rival.join().map_err(panicked)?.and(spinner.join().map_err(panicked)?)
    })?;
    Ok((is_preempted, hooks))
}

/// A real-time thread preempts at once. It takes CAP_SYS_NICE.
fn become_real_time() -> bool {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the pointer is valid.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const lowest) == 0 }
}

fn outcome_of(probe: &FeatureProbe, experiment: impl FnOnce()) -> u64 {
    probe.thread.set(gettid().as_raw() as u64);
    probe.outcome.set(0);
    experiment();
    let outcome = probe.outcome.get();
    probe.thread.set(0);
    outcome
}

/// A bit for each of [`LOCKING_FILES`] that this kernel reads under the address-space lock, and
/// the hook that showed it.
pub fn locking_files(programs: &mut Programs, maps: &Maps) -> Result<(u64, HookSet)> {
    let hooks = programs.load_tp_btf(&[Tracepoint::MmapLock])?.into_attached()?;
    let takes_lock = |name: &str| {
        let is_written = name == "clear_refs";
        let Ok(file) =
            File::options().read(!is_written).write(is_written).open(format!("/proc/self/{name}"))
        else {
            return false;
        };
        let mut buffer = [1; 8];
        let position = if name == "mem" { buffer.as_ptr() as u64 } else { 0 };
        // A page fault in one read could take the lock too.
        (0..2).all(|_| {
            outcome_of(&maps.control().probe, || {
                // 2 touches only tracer's own anonymous pages.
                _ = if is_written {
                    file.write_at(b"2", 0)
                } else {
                    file.read_at(&mut buffer, position)
                }
            }) != 0
        })
    };
    Ok((
        LOCKING_FILES.iter().zip(0..).map(|(name, bit)| u64::from(takes_lock(name)) << bit).sum(),
        hooks,
    ))
}
