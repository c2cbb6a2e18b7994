//! All access to the kernel's maps.

mod bucket_groups;
mod events;
#[cfg(test)]
pub mod fake;
mod interpreters;
mod mapped;
mod open_files;
mod slots;

use std::{
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Map, RingBuf},
};
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    control::{Control, CpuCounters, LossCause},
    maintenance::MaintenanceTask,
    open_file::OpenFileSet,
    slot::{Operation, Slot, SlotHandle, SlotIndex},
    target::LOCKING_FILES,
};

use self::{
    bucket_groups::Pool,
    events::{KernelSide, Running},
    mapped::Mapped,
};
pub use self::{
    events::{Event, Ring, Sampled},
    interpreters::Interpreters,
    open_files::SEQUENCE_IDLE_TIMEOUT,
    slots::{BurstTimes, SlotReader, SlowestQuery},
};

pub struct Maps {
    control: Mapped<Control>,
    slots: Mapped<Slot>,
    pool: Pool,
    open_files: Mapped<OpenFileSet>,
    followed: Mapped<AtomicCell<u64>>,
    kernel_side: Box<dyn KernelSide>,
}

/// How the programs wake the loader.
pub struct Notifiers {
    /// Readable when it wants a drain soon.
    pub urgent: OwnedFd,
    /// Readable when it wants the lock hooks, when the budget is to be checked, and during a feature probe.
    pub wakeups: Ring,
}

fn take(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name).with_context(|| format!("no map {name}"))
}

pub(super) fn take_samples(ebpf: &mut Ebpf) -> Result<(Ring, Interpreters)> {
    let interpreters = Interpreters(Mapped::new(take(ebpf, "PYTHONS")?, usize::MAX)?);
    Ok((Ring(take(ebpf, "SAMPLES")?.try_into()?), interpreters))
}

impl Maps {
    /// `maintenance` is the program that does [`MaintenanceTask`]s.
    pub(super) fn take_from(mut ebpf: Ebpf, maintenance: Rc<OwnedFd>) -> Result<(Self, Notifiers)> {
        const FIRST_SLOTS: usize = 64;
        let ebpf = &mut ebpf;
        let events = RingBuf::try_from(take(ebpf, "EVENTS")?)?;
        let urgent = events.as_fd().try_clone_to_owned()?;
        let maps = Self {
            control: Mapped::new(take(ebpf, "CONTROL")?, 1)?,
            slots: Mapped::new(take(ebpf, "SLOTS")?, FIRST_SLOTS)?,
            pool: Pool::new(Mapped::new(take(ebpf, "BUCKET_GROUPS")?, FIRST_SLOTS)?),
            open_files: Mapped::new(take(ebpf, "OPEN_FILES")?, usize::MAX)?,
            followed: Mapped::new(take(ebpf, "FOLLOWED")?, 1)?,
            kernel_side: Box::new(Running { events, maintenance }),
        };
        maps.get_calibration_slot().handle.set(SlotHandle::CALIBRATION.0);
        Ok((maps, Notifiers { urgent, wakeups: Ring(take(ebpf, "WAKEUPS")?.try_into()?) }))
    }

    pub(super) fn control(&self) -> &Control {
        &self.control[0]
    }

    pub fn count_the_scope(&self, now: Duration) {
        self.control().counting_since_ns.set(now.as_nanos() as u64);
        self.control().is_counting.set(1);
    }

    pub fn count_nobody(&self) {
        self.control().is_counting.set(0);
    }

    /// How often the kernel side has met `cause`.
    pub fn losses(&self, cause: LossCause) -> u64 {
        self.control().counters.losses[cause as usize].get()
    }

    pub fn forget_losses(&self) {
        self.control().counters.losses.iter().for_each(|losses| losses.set(0));
    }

    /// Gives each event that is waiting to `each`. The target counters come as events too, a ringful at a time.
    pub fn take_events(&mut self, mut each: impl FnMut(Event)) -> Result<()> {
        /// Enough for a full map. A busy host makes new target counters for ever.
        const MAX_ROUNDS: usize = 16;
        self.kernel_side.take_events(&mut each);
        let mut has_target_counters = self.control().counters.target_counters_created.take() != 0;
        for _ in 0..MAX_ROUNDS {
            if has_target_counters {
                has_target_counters = self
                    .kernel_side
                    .run_maintenance(MaintenanceTask::SendTargetCounters, [0, 0])?
                    != 0;
                self.kernel_side.take_events(&mut each);
            }
        }
        self.control().counters.target_counters_created.add(has_target_counters.into());
        Ok(())
    }

    pub fn forget_old_mounts(&self) -> Result<()> {
        self.kernel_side.run_maintenance(MaintenanceTask::ForgetOldMounts, [0, 0]).map(drop)
    }

    /// How many threads of the command and its descendants are alive.
    pub fn followed_threads(&mut self) -> Result<u64> {
        self.followed.extend_to(usize::MAX / 2)?;
        Ok(self.followed.iter().map(|word| u64::from(word.get().count_ones())).sum())
    }

    /// The files that can stall their target, each with whether its stalls are timed on this kernel.
    pub fn locking_files(&self) -> impl Iterator<Item = (&'static str, bool)> + use<> {
        let bits = self.control().locks.files.get();
        LOCKING_FILES.into_iter().zip(0..).map(move |(name, bit)| (name, bits >> bit & 1 == 1))
    }

    /// Whether a read that could stall its target has begun since [`Self::take_call_for_lock_hooks`].
    pub fn has_call_for_lock_hooks(&self) -> bool {
        self.control().locks.are_requested.get() != 0
    }

    pub fn take_call_for_lock_hooks(&self) -> bool {
        self.control().locks.are_requested.take() != 0
    }

    /// Counts the current thread's calls in the calibration slot during `work`.
    pub(super) fn tracing_self<T>(&self, work: impl FnOnce() -> T) -> T {
        self.control().calibrating_tid.set(nix::unistd::gettid().as_raw() as u32);
        let outcome = work();
        self.control().calibrating_tid.set(0);
        outcome
    }

    /// What the allocator hooks count for one of tracer's own calls, once caches are warm.
    pub(super) fn bytes_allocated_by(&self, mut call: impl FnMut()) -> u64 {
        let bytes = &self.control().counters.allocated_bytes;
        let mut counts = self.tracing_self(|| {
            [(); 5].map(|()| {
                bytes.take();
                call();
                bytes.take()
            })
        });
        *counts.select_nth_unstable(2).1
    }

    fn get_calibration_slot(&self) -> &Slot {
        &self.slots[SlotIndex::CALIBRATION.0 as usize]
    }

    /// Takes the count and the total time of tracer's own calls of one kind.
    pub(super) fn take_own(&self, operation: Operation) -> (u64, u64) {
        let counters = &self.get_calibration_slot().operations[operation as usize];
        (counters.calls.take(), counters.time_ns.take())
    }

    /// Runs a task that takes a list, on all of `items`.
    fn run_in_batches(&self, task: MaintenanceTask, items: &[u32]) -> Result<()> {
        let batch = &self.control().batch;
        items.chunks(batch.len()).try_for_each(|chunk| {
            batch.iter().zip(chunk).for_each(|(cell, &item)| cell.set(item));
            self.kernel_side.run_maintenance(task, [chunk.len() as u64, 0]).map(drop)
        })
    }

    /// The running totals of the hooks' runs for bystanders.
    pub fn get_cpu_counters(&self) -> &[CpuCounters] {
        &self.control().cpus
    }

    pub fn enable_timing_samples(&self) {
        self.control().samples_timing.set(1);
    }

    /// Whether to wake the loader as the general hooks run for ordinary files.
    pub fn set_budget_checks(&self, is_enabled: bool) {
        self.control().has_budget.set(is_enabled.into());
    }

    pub fn set_drain_time(&self, now: Duration) {
        self.control().drained_ns.set(now.as_nanos() as u64);
    }
}
