//! One period of tracing: starts the probes, drains them on time, and produces a recording.

mod budget;
mod scheduler;
mod switching;

use std::{thread, time::Duration};

use anyhow::{Result, anyhow};
use aya_log::EbpfLogger;
use tokio::time::{Instant, sleep_until};

use self::{budget::Budget, scheduler::Scheduler};
use super::{
    collect::{self, Collector, Languages, Users},
    probes::{
        Calibrator, Hooks, Loaded, Probes, Settings,
        maps::{Maps, Ring},
        other_tracers,
    },
    stacks::{Sampler, Symbols},
};
use crate::{
    methods::{Method, prices},
    os::{host, host::monotonic, own_process, readable::Readable},
    recording::{
        Approximation, Filter, Machine, MemoryMode, OwnCost, Recording, Row, Run, SamplingMode,
        Timeline,
    },
};

const MAX_DRAIN_PERIOD: Duration = Duration::from_secs(1);
/// A host is often busiest while its services start, so the first renewal comes early.
const FIRST_RECALIBRATION: Duration = Duration::from_secs(10);

pub struct Session {
    hooks: Hooks,
    maps: Maps,
    collector: Collector,
    sampler: Option<Sampler>,
    symbols: Symbols,
    debuginfod_urls: Vec<String>,
    users: Users,
    languages: Languages,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// Readable when the kernel side wants a drain soon.
    urgent: Readable,
    /// Readable when it wants the lock hooks, or a check of the budget.
    woken: Readable,
    wakeups: Ring,
    locks_requested_at: Option<Duration>,
    calibrator: Calibrator,
    next_calibration: Instant,
    /// All that is known from the start.
    template: Run,
    filter: Filter,
    /// Has the losses and the cost that earlier recordings have taken.
    rotated: Run,
    started: Instant,
    /// Where the aggregator's time line begins: the start, or the last rotation.
    origin: Instant,
    interval: Duration,
    interval_ends: Instant,
    drained: Instant,
    next_drain: Instant,
    scheduler: Scheduler,
    budget: Budget,
    may_sample: bool,
    /// When the open window's general hooks began to count, and the CPU time that opening it took.
    window_opened_at: Duration,
    switch_cost: Duration,
}

impl Session {
    /// Calls are counted from the moment this returns.
    pub fn start(settings: &Settings, interval: Duration) -> Result<Self> {
        // On a thread of its own, whose perf event ends with it.
        let pricing = thread::spawn(|| (other_tracers::find(), prices::measure(&Method::PRICED)));
        let loaded = Loaded::new(settings)?;
        let (other_hooks, prices) =
            pricing.join().map_err(|_| anyhow!("the calibration panicked"))?;
        let Probes {
            hooks,
            maps,
            notifiers,
            calibration,
            calibrator,
            without_memory,
            without_kernel_stacks,
            samples,
            logger,
        } = loaded.attach()?;
        // Loading took tens of megabytes.
        own_process::give_back_memory();
        let urgent = Readable::watch(&notifiers.urgent)?;
        let woken = Readable::watch(&notifiers.wakeups)?;
        let (locking, lockless): (Vec<_>, Vec<_>) =
            maps.locking_files().partition(|&(_, locks)| locks);
        let memory = if hooks.can_measure_memory() { settings.memory } else { MemoryMode::Off };
        let collector = Collector::new(calibration.clone().unwrap_or_default(), monotonic()?);
        maps.forget_losses();
        let sampler = samples.map(Sampler::start).transpose()?;
        let mut machine = Machine::current()?;
        machine.name = settings.host_name.as_ref().map_or(machine.name, Into::into);
        let template = Run {
            calibration,
            other_hooks: Some(other_hooks),
            own_cost: Some(OwnCost { starting_ns: own_process::cpu_ns()?, ..OwnCost::default() }),
            machine,
            scope: settings.filter.narrowed(&settings.scope.to_string()).into(),
            left_running: settings.scope.command.as_ref().map(|_| 0),
            samples_stacks: settings.samples_stacks,
            memory,
            measures_stalls: !locking.is_empty(),
            lockless_files: lockless.into_iter().map(|(name, _)| name.into()).collect(),
            without_memory: without_memory.map(Into::into),
            without_kernel_stacks: without_kernel_stacks.map(Into::into),
            prices,
            started_unix_ns: host::unix_ns()?,
            ..Run::default()
        };
        let started = Instant::now();
        let mut session = Self {
            hooks,
            maps,
            collector,
            sampler,
            symbols: Symbols::default(),
            debuginfod_urls: settings.debuginfod_urls.clone(),
            users: Users::default(),
            languages: Languages::default(),
            logger,
            urgent,
            woken,
            wakeups: notifiers.wakeups,
            locks_requested_at: None,
            calibrator,
            next_calibration: started + FIRST_RECALIBRATION,
            template,
            filter: settings.filter.clone(),
            rotated: Run::default(),
            started,
            origin: started,
            interval,
            interval_ends: started + interval,
            drained: started,
            next_drain: started + MAX_DRAIN_PERIOD,
            scheduler: Scheduler::new(memory, monotonic()?),
            budget: Budget::default(),
            may_sample: settings.sampling == SamplingMode::Auto
                && settings.memory != MemoryMode::Always,
            window_opened_at: Duration::ZERO,
            switch_cost: Duration::ZERO,
        };
        session.start_counting().map(|()| session)
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    /// Keeps the session going until the current interval has ended. It is safe to cancel.
    pub async fn next_interval(&mut self) -> Result<()> {
        loop {
            let drain_at =
                self.next_drain.min(self.interval_ends).max(self.drained + collect::GRACE);
            let (now, instant) = (monotonic()?, Instant::now());
            let switch_at =
                self.scheduler.get_next_switch_time().map(|at| instant + at.saturating_sub(now));
            tokio::select! {
                ready = self.urgent.signalled(), if self.next_drain > self.drained + collect::GRACE => {
                    ready?;
                    self.next_drain = self.drained;
                }
                ready = self.woken.signalled() => {
                    ready?;
                    self.wakeups.clear();
                    self.switch_lock_hooks()?;
                    self.check_budget()?;
                }
                () = sleep_until(switch_at.unwrap_or(drain_at)), if switch_at.is_some() => {
                    self.switch_window()?;
                    self.renew_calibration()?;
                }
                () = sleep_until(drain_at) => {
                    let was_due = self.drained >= self.interval_ends;
                    self.drain()?;
                    // Processes fold one drain after their exit, and the views should not show them apart.
                    if was_due || (self.drained >= self.interval_ends && !self.collector.has_exits_to_fold()) {
                        self.collector.end_interval(self.template.started_unix_ns, self.drained - self.origin);
                        // After a stop, the intervals that were missed become one.
                        while self.interval_ends <= self.drained {
                            self.interval_ends += self.interval;
                        }
                        return Ok(());
                    }
                }
            }
        }
    }

    fn drain(&mut self) -> Result<()> {
        let now = monotonic()?;
        self.collect(now)?;
        if self.collector.skips.has_skipped_calls() && self.hooks.has_fallback() {
            self.fall_back()?;
        }
        self.drained = Instant::now();
        self.next_drain = self.drained + MAX_DRAIN_PERIOD;
        self.scheduler.request(self.collector.get_requested_windows(now));
        self.switch_lock_hooks()?;
        self.check_budget()?;
        self.renew_calibration()?;
        self.logger.as_mut().map(EbpfLogger::flush);
        Ok(())
    }

    fn collect(&mut self, now: Duration) -> Result<()> {
        let samples = self.sampler.as_ref().map(Sampler::take).unwrap_or_default();
        self.collector.skips.record(self.hooks.take_skips()?, now);
        let unix_now = Duration::from_nanos(self.template.started_unix_ns) + self.origin.elapsed();
        self.collector.clock_offset = unix_now.saturating_sub(monotonic()?);
        self.collector.drain(&mut self.maps, now, samples)
    }

    /// The recording up to the end of the last interval, with only an [outline](Timeline::outline) of
    /// the earlier ones.
    pub fn snapshot(&mut self) -> Result<Recording> {
        self.get_recording_so_far(Timeline::outline)
    }

    fn get_recording_so_far(&mut self, copy: fn(&Timeline) -> Timeline) -> Result<Recording> {
        self.update_own_cost()?;
        self.collector.record_reads_in_flight(&self.maps, monotonic()?);
        self.recording(copy, Duration::from_millis(20))
    }

    /// The recording since the last rotation, which the session then forgets.
    pub fn rotate_recording(&mut self) -> Result<Recording> {
        let recording = self.get_recording_so_far(Timeline::clone)?;
        self.collector.rotate_recording(monotonic()?);
        self.origin += Duration::from_nanos(recording.duration_ns);
        // The wall clock may have been set since the start.
        self.template.started_unix_ns =
            host::unix_ns()?.saturating_sub(self.origin.elapsed().as_nanos() as u64);
        self.rotated.lost = [&self.rotated.lost, &recording.lost()].into_iter().sum();
        self.rotated.approximate =
            [&self.rotated.approximate, &recording.approximate()].into_iter().sum();
        self.rotated.own_cost = self.template.own_cost;
        Ok(recording)
    }

    /// How long it is from the last rotation to the end of the last interval.
    pub fn get_recorded_duration(&self) -> Duration {
        Duration::from_nanos(
            self.collector.aggregator.interval_ends_ns().last().copied().unwrap_or(0),
        )
    }

    fn update_own_cost(&mut self) -> Result<()> {
        if let Some(cost) = &mut self.template.own_cost {
            cost.tracing_ns = own_process::cpu_ns()? - cost.starting_ns;
            self.budget.update(self.maps.get_cpu_counters(), &self.calibrator, monotonic()?);
            cost.bystander_ns = Some(self.budget.total_cost.as_nanos() as u64);
        }
        Ok(())
    }

    /// `timeout` is for the names of users and languages.
    fn recording(
        &mut self,
        copy: fn(&Timeline) -> Timeline,
        timeout: Duration,
    ) -> Result<Recording> {
        self.collector.aggregator.read_process_clocks();
        let (mut run, aggregator) = (self.template.clone(), &self.collector.aggregator);
        run.interval_ends_ns = aggregator.interval_ends_ns().to_vec();
        run.duration_ns = run.interval_ends_ns.last().copied().unwrap_or_default();
        (run.engine, run.attachment) =
            (self.hooks.attachment().engine(), Some(self.hooks.attachment()));
        run.fallback_reason = self.hooks.fallback_reason.as_ref().map(Into::into);
        run.can_be_skipped = self.hooks.can_be_skipped;
        run.memory_measured_share = self
            .scheduler
            .get_memory_time(monotonic()?)
            .div_duration_f64(self.started.elapsed())
            .min(1.0);
        let (lost, approximate) = self.collector.get_losses(&self.maps);
        (run.lost, run.approximate) =
            (lost.since(&self.rotated.lost), approximate.since(&self.rotated.approximate));
        if let Some((cost, earlier)) = run.own_cost.as_mut().zip(self.rotated.own_cost) {
            cost.tracing_ns -= earlier.tracing_ns;
            cost.bystander_ns =
                cost.bystander_ns.zip(earlier.bystander_ns).map(|(total, earlier)| total - earlier);
        }
        let typical_bytes =
            run.calibration.as_ref().and_then(|calibration| calibration.kernel_bytes);
        let mut rows = aggregator.rows(&mut self.symbols, copy, typical_bytes);
        let get_probe_ns = |rows: &[Row]| -> f64 {
            rows.iter().map(|row| self.collector.calibration.probe_ns(&row.usage)).sum()
        };
        let unfiltered_ns = get_probe_ns(&rows);
        self.filter.keep(&mut rows);
        // The processes that the filter leaves out are bystanders too.
        if let Some(OwnCost { bystander_ns: Some(ns), .. }) = &mut run.own_cost {
            *ns += (unfiltered_ns - get_probe_ns(&rows)) as u64;
        }
        self.users.name(&mut rows, timeout);
        self.languages.name(&mut rows, timeout);
        Ok(Recording::of_run(run, rows))
    }

    /// Stops counting. The hooks stay until the session is dropped, which is slow for `fentry`.
    pub fn finish(&mut self) -> Result<Recording> {
        self.finish_recording(false)
    }

    /// For a scope with no process left but the command's. If those have exited too, the recording
    /// ends at the last exit, which is long ago if tracer was stopped.
    pub fn finish_at_last_exit(&mut self) -> Result<Recording> {
        self.finish_recording(true)
    }

    fn finish_recording(&mut self, ends_at_last_exit: bool) -> Result<Recording> {
        self.maps.count_nobody();
        let (elapsed, stopped_at) = (self.origin.elapsed(), monotonic()?);
        self.update_own_cost()?;
        if let Some(threads) = &mut self.template.left_running {
            *threads = self.maps.followed_threads()?;
        }
        // Lets a program that has just passed the check finish its call.
        thread::sleep(Duration::from_millis(1));
        self.sampler.as_mut().map(Sampler::stop).transpose()?;
        self.collect(stopped_at)?;
        self.collector.record_reads_in_flight(&self.maps, stopped_at);
        self.collector.finish(&mut self.maps, stopped_at)?;
        let is_scope_empty = ends_at_last_exit && self.template.left_running.unwrap_or(0) == 0;
        let elapsed = (self.collector.get_last_exit_time(&self.maps).filter(|_| is_scope_empty))
            .and_then(|exited_at| elapsed.checked_sub(stopped_at.saturating_sub(exited_at)))
            .unwrap_or(elapsed);
        self.collector.aggregator.reopen_intervals_after(elapsed);
        self.collector.end_interval(self.template.started_unix_ns, elapsed);
        self.logger.as_mut().map(EbpfLogger::flush);
        // Not sooner, since a download would hold collection up.
        self.symbols.use_debuginfod(&self.debuginfod_urls);
        let mut recording = self.recording(Timeline::clone, Duration::from_secs(2))?;
        if self.origin != self.started {
            // A query may be counted in one recording and timed in the next.
            return Ok(recording);
        }
        // A bucket wraps if tracer is stopped for as long as 2³² queries take.
        let missing = recording
            .rows
            .iter()
            .map(|row| row.usage.queries.saturating_sub(row.usage.latency_ns.count()));
        let missing: u64 = missing.sum();
        for Run { approximate, .. } in recording.runs_mut() {
            let known = approximate.of(Approximation::MissingFromHistogram);
            approximate.add(Approximation::MissingFromHistogram, missing.saturating_sub(known));
        }
        Ok(recording)
    }
}
