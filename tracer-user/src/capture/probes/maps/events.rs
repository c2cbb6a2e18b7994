//! What the kernel side sends, and the maintenance that the loader asks of it.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    rc::Rc,
};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use tracer_ebpf::{
    event::{
        self, CgroupPath, CommandLine, Exit, KernelStack, ProcessInfo, Tagged, TargetEvent,
        UserStack,
    },
    maintenance::MaintenanceTask,
};
use zerocopy::FromBytes;

use crate::capture::probes::sys;

pub enum Event<'a> {
    Exit(&'a Exit),
    CommandLine(&'a CommandLine),
    Process(&'a ProcessInfo),
    Cgroup(&'a CgroupPath),
    TargetCounters(&'a TargetEvent),
}

pub enum Sampled<'a> {
    User(&'a UserStack),
    Kernel(&'a KernelStack),
}

/// A ring buffer's item as an event of kind `T`, if it is one.
fn event_in<T: event::Event>(item: &[u8]) -> Option<&T> {
    let tagged = Tagged::<T>::ref_from_bytes(item).ok()?;
    (tagged.tag == T::TAG).then_some(&tagged.event)
}

/// The running programs, for which a unit test stands in.
pub(super) trait KernelSide {
    fn take_events(&mut self, each: &mut dyn FnMut(Event));

    /// Gives the task's result.
    fn run_maintenance(&self, task: MaintenanceTask, arguments: [u64; 2]) -> Result<u32>;
}

pub(super) struct Running {
    pub events: RingBuf<MapData>,
    pub maintenance: Rc<OwnedFd>,
}

impl KernelSide for Running {
    fn take_events(&mut self, each: &mut dyn FnMut(Event)) {
        while let Some(item) = self.events.next() {
            let event = (event_in(&item).map(Event::Exit))
                .or_else(|| event_in(&item).map(Event::CommandLine))
                .or_else(|| event_in(&item).map(Event::Process))
                .or_else(|| event_in(&item).map(Event::Cgroup))
                .or_else(|| event_in(&item).map(Event::TargetCounters));
            event.map(&mut *each);
        }
    }

    fn run_maintenance(&self, task: MaintenanceTask, arguments: [u64; 2]) -> Result<u32> {
        sys::run(self.maintenance.as_fd(), &[task as u64, arguments[0], arguments[1]])
            .context("cannot tidy the kernel's maps")
    }
}

/// A ring buffer that is readable while it holds something.
pub struct Ring(pub(super) RingBuf<MapData>);

impl Ring {
    pub fn take_samples(&mut self, mut each: impl FnMut(Sampled)) {
        while let Some(item) = self.0.next() {
            let sample = event_in(&item).map(Sampled::User);
            sample.or_else(|| event_in(&item).map(Sampled::Kernel)).map(&mut each);
        }
    }

    pub fn clear(&mut self) {
        while self.0.next().is_some() {}
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
