//! Selects hooks that this kernel does not skip, and attaches and detaches them.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    hook::Tracepoint::{self, *},
};

use super::{
    Settings, feature_probes,
    feature_probes::Kind,
    hook_set::HookSet,
    maps::{Maps, Ring},
    other_tracers,
    programs::{CallHooks, Programs},
    self_test,
};
use crate::{
    os::host::monotonic,
    recording::{Attachment, Engine, MemoryMode},
};

/// In order of preference.
fn get_candidates(engine: Option<Engine>) -> &'static [Attachment] {
    use Attachment::*;
    match engine {
        None => &[Kprobe, Fentry, TpBtf, PerfTracepoint],
        Some(Engine::Fentry) => &[Fentry, Kprobe],
        Some(Engine::Kprobe) => &[Kprobe],
        Some(Engine::Tracepoint) => &[TpBtf, PerfTracepoint],
    }
}

/// How often the kernel has skipped programs since the last check.
#[derive(Clone, Copy, Default)]
pub struct Skips {
    /// Those on calls and on processes.
    pub of_calls: u64,
    /// Whether allocations or lock waits may have been missed.
    pub of_samples: bool,
}

pub struct Hooks {
    programs: Programs,
    attachment: Attachment,
    /// The candidates that have not been tried.
    fallbacks: Vec<Attachment>,
    /// Why `fentry` was tried and is not in use.
    pub fallback_reason: Option<String>,
    /// Whether this kernel offers only hooks that it can skip.
    pub can_be_skipped: bool,
    calls: CallHooks,
    lifecycle: HookSet,
    allocator: HookSet,
    locks: HookSet,
    /// The totals at the last check.
    skipped_calls: u64,
    skipped_samples: u64,
    /// After a tracepoint is detached, attaching to any waits for a grace period. So these stay until the rest are attached.
    feature_probes: Vec<HookSet>,
    _stack_timers: HookSet,
    _announcement: other_tracers::Announcement,
}

impl Hooks {
    pub fn attach(
        mut programs: Programs,
        stack_timers: HookSet,
        maps: &Maps,
        wakeups: &mut Ring,
        settings: &Settings,
    ) -> Result<Self> {
        let has_locks =
            [ContentionBegin, ContentionEnd, MmapLock].iter().all(|&it| programs.kernel.has(it));
        let lock_probe = has_locks.then(|| feature_probes::locking_files(&mut programs, maps));
        let (locking_files, lock_probe) = lock_probe.transpose()?.unwrap_or_default();
        maps.control().locks.files.set(locking_files);
        let mut hooks = Self {
            programs,
            attachment: Attachment::TpBtf,
            fallbacks: get_candidates(settings.engine).to_vec(),
            fallback_reason: None,
            can_be_skipped: false,
            calls: CallHooks::default(),
            lifecycle: HookSet::default(),
            allocator: HookSet::default(),
            locks: HookSet::default(),
            skipped_calls: 0,
            skipped_samples: 0,
            feature_probes: vec![lock_probe],
            _stack_timers: stack_timers,
            _announcement: other_tracers::Announcement::publish(),
        };
        let last_resort = hooks.fallbacks.iter().copied().find(|&it| it == Attachment::TpBtf);
        let skips_tp_btf = hooks.select_call_hooks(maps, wakeups, last_resort)?;
        if !skips_tp_btf || hooks.attach_tracepoints(settings, locking_files, true).is_err() {
            hooks.attach_tracepoints(settings, locking_files, false)?;
            hooks.can_be_skipped |= skips_tp_btf;
        }
        if settings.will_give_up_privileges {
            let fallbacks = std::mem::take(&mut hooks.fallbacks).into_iter();
            hooks.fallbacks = fallbacks.filter(|&it| hooks.load_call_hooks(it).is_ok()).collect();
        }
        hooks.programs.release_object();
        Ok(hooks)
    }

    /// Attaches the hooks on processes, and loads those on allocators and locks.
    fn attach_tracepoints(
        &mut self,
        settings: &Settings,
        locking_files: u64,
        uses_kprobes: bool,
    ) -> Result<()> {
        let mut load = |is_needed: bool, kprobe: &str, tracepoints: &[Tracepoint]| {
            let is_used = |&it: &Tracepoint| {
                self.programs.kernel.has(it) && (it != NewTask || settings.scope.command.is_some())
            };
            let tracepoints: Vec<_> = tracepoints.iter().copied().filter(is_used).collect();
            match (is_needed, uses_kprobes) {
                (false, _) => Ok(HookSet::default()),
                (true, false) => self.programs.load_tp_btf(&tracepoints),
                (true, true) => self.programs.load_tracepoint_kprobe(kprobe, &tracepoints),
            }
        };
        let allocators = [Kmalloc, KmallocNode, CacheAlloc, CacheAllocNode, PageAlloc];
        self.lifecycle =
            load(true, "lifecycle_by_kprobe", &[Exit, Exec, NewTask])?.into_attached()?;
        self.allocator =
            load(settings.memory != MemoryMode::Off, "allocator_by_kprobe", &allocators)?;
        self.locks =
            load(locking_files != 0, "locks_by_kprobe", &[ContentionEnd, ContentionBegin])?;
        Ok(())
    }

    fn load_call_hooks(&mut self, attachment: Attachment) -> Result<CallHooks> {
        let specific = match attachment {
            Attachment::Fentry | Attachment::Kprobe => {
                return self.programs.load_function_hooks(attachment.engine());
            }
            Attachment::TpBtf => self.programs.load_tp_btf(&[SysExit, SysEnter])?,
            _ => self.programs.load_perf_tracepoints()?,
        };
        Ok(CallHooks { specific, general: HookSet::default() })
    }

    fn attach_call_hooks(&mut self, maps: &Maps, attachment: Attachment) -> Result<()> {
        let CallHooks { specific, general } = self.load_call_hooks(attachment)?;
        let calls =
            CallHooks { specific: specific.into_attached()?, general: general.into_attached()? };
        set_epoch(&maps.control().general_epoch, true);
        self_test::run(maps)?;
        (self.calls, self.attachment) = (calls, attachment);
        Ok(())
    }

    /// Attaches the first of the fallbacks that is safe and passes the self-test, or else `last_resort`.
    /// Returns whether the kernel can skip tp_btf programs.
    fn select_call_hooks(
        &mut self,
        maps: &Maps,
        wakeups: &mut Ring,
        last_resort: Option<Attachment>,
    ) -> Result<bool> {
        let (skips_tp_btf, probe) =
            feature_probes::can_be_preempted(&mut self.programs, maps, wakeups, Kind::Tracepoint)?;
        self.feature_probes.push(probe);
        let mut errors = Vec::new();
        while !self.fallbacks.is_empty() {
            let attachment = self.fallbacks.remove(0);
            let Err(error) = self.try_call_hooks(maps, wakeups, attachment, skips_tp_btf) else {
                // The kernel skips kprobes and perf programs under one condition, which no fallback avoids.
                if !matches!(attachment, Attachment::Fentry | Attachment::TpBtf) {
                    self.fallbacks.clear();
                }
                return Ok(skips_tp_btf);
            };
            let error = format!("{error:#}");
            log::debug!("{attachment}: {error}");
            match attachment {
                Attachment::Fentry => self.fallback_reason = Some(error.clone()),
                // The error of the most basic kind is the root cause, which the others repeat.
                Attachment::TpBtf => errors.clear(),
                Attachment::PerfTracepoint => continue,
                _ => {}
            }
            errors.push(error);
        }
        errors.dedup();
        // Counts that declare their losses are better than none.
        let last_resort = last_resort.filter(|&it| skips_tp_btf || it == Attachment::Fentry);
        self.attach_call_hooks(maps, last_resort.ok_or_else(|| anyhow!(errors.join("; ")))?)?;
        self.can_be_skipped = true;
        Ok(skips_tp_btf)
    }

    fn try_call_hooks(
        &mut self,
        maps: &Maps,
        wakeups: &mut Ring,
        attachment: Attachment,
        skips_tp_btf: bool,
    ) -> Result<()> {
        let is_skipped = match attachment {
            // A kernel that preempts tp_btf programs preempts fentry programs too.
            Attachment::Fentry => {
                skips_tp_btf
                    || feature_probes::can_be_preempted(
                        &mut self.programs,
                        maps,
                        wakeups,
                        Kind::Fentry,
                    )?
                    .0
            }
            Attachment::TpBtf => skips_tp_btf,
            _ => false,
        };
        ensure!(
            !is_skipped,
            "this kernel preempts {attachment} programs, and would skip them on a busy CPU"
        );
        self.attach_call_hooks(maps, attachment)
    }

    pub fn has_fallback(&self) -> bool {
        !self.fallbacks.is_empty()
    }

    /// Replaces the hooks on calls, which the kernel has begun to skip. No calls may be counted meanwhile.
    pub fn fall_back(&mut self, maps: &Maps, wakeups: &mut Ring) -> Result<()> {
        let previous = self.attachment;
        self.calls = CallHooks::default();
        self.select_call_hooks(maps, wakeups, Some(previous))?;
        if previous == Attachment::Fentry && self.attachment != previous {
            self.fallback_reason = Some("the kernel began to skip its programs".into());
        }
        self.detach_feature_probes();
        self.programs.release_object();
        Ok(())
    }

    pub fn detach_feature_probes(&mut self) {
        self.feature_probes.clear();
    }

    pub fn attachment(&self) -> Attachment {
        self.attachment
    }

    pub fn has_general_hooks(&self) -> bool {
        !self.calls.general.is_empty()
    }

    pub fn can_measure_memory(&self) -> bool {
        !self.allocator.is_empty()
    }

    pub fn disable_memory(&mut self, maps: &Maps) -> Result<()> {
        self.set_allocator_hooks(maps, false).map(|()| self.allocator = HookSet::default())
    }

    pub fn set_allocator_hooks(&mut self, maps: &Maps, is_on: bool) -> Result<()> {
        switch(&mut self.allocator, is_on, || {
            set_epoch(&maps.control().memory_epoch, is_on);
            Ok(())
        })
    }

    /// Returns when the programs began or ceased to count their calls.
    pub fn set_general_hooks(&mut self, maps: &Maps, is_on: bool) -> Result<Duration> {
        let mut switched_at = monotonic()?;
        switch(&mut self.calls.general, is_on, || {
            set_epoch(&maps.control().general_epoch, is_on);
            monotonic().map(|now| switched_at = now)
        })?;
        Ok(switched_at)
    }

    pub fn set_lock_hooks(&mut self, maps: &Maps, is_on: bool) -> Result<()> {
        switch(&mut self.locks, is_on, || {
            let since_ns = if is_on { monotonic()?.as_nanos() as u64 } else { 0 };
            maps.control().locks.hooked_since_ns.set(since_ns);
            Ok(())
        })
    }

    pub fn take_skips(&mut self) -> Result<Skips> {
        let calls = HookSet::count_skipped_runs(&[
            &self.calls.specific,
            &self.calls.general,
            &self.lifecycle,
        ])?;
        // Where they are safe, these are skipped only in an interrupt, whose work is not counted anyway.
        let samples = if self.can_be_skipped {
            HookSet::count_skipped_runs(&[&self.allocator, &self.locks])?
        } else {
            0
        };
        Ok(Skips {
            of_calls: calls.saturating_sub(std::mem::replace(&mut self.skipped_calls, calls)),
            of_samples: samples > std::mem::replace(&mut self.skipped_samples, samples),
        })
    }
}

/// `publish` tells the programs. It runs while all of `hooks` are attached.
fn switch(hooks: &mut HookSet, is_on: bool, publish: impl FnOnce() -> Result<()>) -> Result<()> {
    if !hooks.is_empty() && hooks.is_attached() != is_on {
        hooks.set_attached(true)?;
        publish()?;
        hooks.set_attached(is_on)?;
    }
    Ok(())
}

/// Advances `epoch`, unless it is odd exactly if `is_on`.
pub(super) fn set_epoch(epoch: &AtomicCell<u32>, is_on: bool) {
    epoch.add((epoch.get() ^ u32::from(is_on)) & 1);
}
