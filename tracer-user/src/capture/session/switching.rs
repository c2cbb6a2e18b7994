//! Attaches and detaches hooks during a session: in windows, for stalls, and when the kernel skips them.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use tracer_ebpf::target::Kind;

use super::{Session, scheduler::WindowKind};
use crate::{
    os::{host::monotonic, own_process},
    recording::Move,
};

/// Nothing is sampled in this first part of a run.
const EXACT_PERIOD: Duration = Duration::from_secs(2);
/// The lock hooks stay attached for this long after the last read that could cause a stall.
const LOCK_HOOKS_LINGER: Duration = Duration::from_secs(5);
const RECALIBRATION_PERIOD: Duration = Duration::from_secs(60);

impl Session {
    /// Attaches the hooks that the scheduler's state calls for, and starts to count the scope's calls.
    pub(super) fn start_counting(&mut self) -> Result<()> {
        let window = self.scheduler.get_open_window().map(|window| window.kind);
        self.set_sampled_hooks(window)?;
        self.hooks.take_skips()?;
        self.budget.reset(self.maps.get_cpu_counters(), &self.calibrator, monotonic()?);
        self.maps.count_the_scope(monotonic()?);
        Ok(())
    }

    /// Returns when the general hooks' state changed, or else the present.
    fn set_sampled_hooks(&mut self, window: Option<WindowKind>) -> Result<Duration> {
        let measures_memory = window.is_some_and(|kind| self.scheduler.measures_memory(kind));
        let is_general_on = window.is_some() || !self.scheduler.is_over_budget();
        // A query's memory includes its open's, so the allocator hooks go on last and off first.
        if !measures_memory {
            self.hooks.set_allocator_hooks(&self.maps, false)?;
        }
        let switched_at = self.hooks.set_general_hooks(&self.maps, is_general_on)?;
        self.collector
            .coverage
            .set_attached(is_general_on || !self.hooks.has_general_hooks(), switched_at);
        self.hooks.set_allocator_hooks(&self.maps, measures_memory)?;
        Ok(switched_at)
    }

    /// Starts the sampling of hot loops and of the general hooks, when that is allowed and needed.
    pub(super) fn check_budget(&mut self) -> Result<()> {
        self.budget.update(self.maps.get_cpu_counters(), &self.calibrator, monotonic()?);
        if !self.may_sample || self.started.elapsed() < EXACT_PERIOD {
            return Ok(());
        }
        self.maps.enable_timing_samples();
        let has_budget = self.hooks.has_general_hooks() && !self.scheduler.is_over_budget();
        let is_exceeded = has_budget && self.budget.is_exceeded();
        self.maps.set_budget_checks(has_budget && !is_exceeded);
        if is_exceeded {
            log::debug!("ordinary file activity is over the budget");
            if self.scheduler.get_open_window().is_some() {
                self.close_window()?;
            }
            self.scheduler.exceed_budget(monotonic()?);
        }
        Ok(())
    }

    pub(super) fn switch_window(&mut self) -> Result<()> {
        if self.scheduler.get_open_window().is_some() {
            self.close_window()
        } else {
            self.open_window()
        }
    }

    fn open_window(&mut self) -> Result<()> {
        let (window, cpu_ns) = (self.scheduler.get_next_window(), own_process::cpu_ns()?);
        if self.scheduler.is_over_budget() && window.kind == WindowKind::Random {
            // The sample must have no earlier calls.
            std::thread::sleep((self.drained + crate::capture::collect::GRACE) - Instant::now());
            self.collect(monotonic()?)?;
            self.drained = Instant::now();
            self.collector.coverage.begin_window(monotonic()?);
        }
        let started_at = monotonic()?;
        self.budget.update(self.maps.get_cpu_counters(), &self.calibrator, started_at);
        self.budget.take_window_cost();
        self.window_opened_at = self.set_sampled_hooks(Some(window.kind))?;
        self.scheduler.open_window(window, started_at..monotonic()?);
        self.switch_cost = Duration::from_nanos(own_process::cpu_ns()? - cpu_ns);
        Ok(())
    }

    fn close_window(&mut self) -> Result<()> {
        let kind = self.scheduler.get_open_window().map(|window| window.kind);
        let is_sample = self.scheduler.is_over_budget() && kind == Some(WindowKind::Random);
        let cpu_ns = own_process::cpu_ns()?;
        self.budget.update(self.maps.get_cpu_counters(), &self.calibrator, monotonic()?);
        let hook_cost = self.budget.take_window_cost();
        self.scheduler.check_recovery(hook_cost);
        let closed_at = self.set_sampled_hooks(None)?;
        if is_sample {
            self.collector.coverage.end_window(self.window_opened_at..closed_at);
            self.next_drain = self.drained;
            self.budget.reset(self.maps.get_cpu_counters(), &self.calibrator, monotonic()?);
        }
        let switch_cost = self.switch_cost + Duration::from_nanos(own_process::cpu_ns()? - cpu_ns);
        log::debug!("a window's hooks cost {hook_cost:?}, and switching them {switch_cost:?}");
        self.scheduler.close_window(monotonic()?, hook_cost + switch_cost);
        Ok(())
    }

    /// The lock hooks run on every contended lock of the host, so they are attached only while they are needed.
    pub(super) fn switch_lock_hooks(&mut self) -> Result<()> {
        let (now, maps) = (monotonic()?, &self.maps);
        let is_idle = |since| {
            now - since > LOCK_HOOKS_LINGER
                && maps.reads_in_flight(now).all(|read| read.target.kind() != Kind::LockedProcess)
        };
        if self.locks_requested_at.is_some_and(is_idle) && !maps.has_call_for_lock_hooks() {
            self.locks_requested_at = None;
            self.hooks.set_lock_hooks(maps, false)?;
        }
        // After that, since a read that began while they were still attached has not woken the loader.
        if maps.take_call_for_lock_hooks() {
            self.locks_requested_at = Some(now);
        }
        self.hooks.set_lock_hooks(maps, self.locks_requested_at.is_some())
    }

    /// Renews the calibration if that is due. It needs the general hooks, so under sampling it waits for a
    /// window. A rejected measurement leaves the previous one in place.
    pub(super) fn renew_calibration(&mut self) -> Result<()> {
        let has_general_hooks =
            !self.scheduler.is_over_budget() || self.scheduler.get_open_window().is_some();
        if has_general_hooks && Instant::now() >= self.next_calibration {
            self.next_calibration = Instant::now() + RECALIBRATION_PERIOD;
            if self.calibrator.renew(&mut self.collector.calibration, &self.maps)? {
                self.template.calibration = Some(self.collector.calibration.clone());
            }
        }
        Ok(())
    }

    /// The preemption mode can change while the kernel runs. Every engine uses the same slots, so only the
    /// hooks are replaced.
    pub(super) fn fall_back(&mut self) -> Result<()> {
        self.maps.count_nobody();
        let (from, stopped) = (self.hooks.attachment(), Instant::now());
        self.collector.skips.record(self.hooks.take_skips()?, monotonic()?);
        self.hooks.fall_back(&self.maps, &mut self.wakeups)?;
        self.template.calibration = self.calibrator.calibrate(&mut self.hooks, &self.maps)?;
        self.collector.calibration = self.template.calibration.clone().unwrap_or_default();
        self.collector.drain(&mut self.maps, monotonic()?, Vec::new())?;
        self.collector.skips.clear_recent();
        own_process::give_back_memory();
        self.start_counting()?;
        let to = self.hooks.attachment();
        let [at_ns, gap_ns] =
            [stopped - self.started, stopped.elapsed()].map(|time| time.as_nanos() as u64);
        self.template.moves.push(Move { from, to, at_ns, gap_ns });
        log::warn!("the kernel began to skip {from} programs; now using {to}");
        Ok(())
    }
}
