//! Maps in plain memory, and the kernel side's part played by hand, for the tests of the drain.

use std::{
    rc::Rc,
    sync::mpsc::{self, Receiver, Sender},
};

use anyhow::Result;
use tracer_ebpf::{
    bucket::{self, BUCKETS_PER_GROUP},
    calls::Call,
    control::Control,
    event::Exit,
    histogram::{BucketGroup, NO_GROUP},
    maintenance::MaintenanceTask,
    open_file::ReadSequence,
    slot::{Operation, ProcessKey, Slot, SlotHandle, SlotIndex, SlotKey, SlotMetadata, ThreadKey},
    source::{About, SourceId},
};
use zerocopy::FromZeros;

use super::{Event, KernelSide, Mapped, Maps, Pool, mapped::Mappable};

struct Played {
    exits: Receiver<Exit>,
    memory: Rc<Memory>,
}

impl KernelSide for Played {
    fn take_events(&mut self, each: &mut dyn FnMut(Event)) {
        self.exits.try_iter().for_each(|exit| each(Event::Exit(&exit)));
    }

    fn run_maintenance(&self, task: MaintenanceTask, [argument, _]: [u64; 2]) -> Result<u32> {
        if matches!(task, MaintenanceTask::RecordSequence) {
            let (index, latency_ns) =
                (ReadSequence(argument).slot().0 as usize, ReadSequence(argument).latency_ns());
            self.memory.count(index, latency_ns);
            self.memory.slots[index].latency_ns.sum.add(latency_ns);
        }
        Ok(0)
    }
}

/// One array, as the kernel side sees it and as the loader does at first.
fn array<T: Mappable>(capacity: usize) -> (Mapped<T>, Mapped<T>) {
    let file = tempfile::tempfile().unwrap();
    file.set_len((capacity * size_of::<T>()) as u64).unwrap();
    let view = |length| Mapped::of(Box::new(file.try_clone().unwrap()), capacity, length).unwrap();
    (view(capacity), view(1))
}

struct Memory {
    control: Mapped<Control>,
    slots: Mapped<Slot>,
    groups: Mapped<BucketGroup>,
}

impl Memory {
    fn count(&self, index: usize, latency_ns: u64) {
        let (bucket, counters) = (bucket::index(latency_ns), &self.control[0].counters);
        let histogram = &self.slots[index].latency_ns;
        let place = &histogram.group_indices[bucket / BUCKETS_PER_GROUP];
        if place.get() == NO_GROUP {
            place.set(counters.bucket_groups_touched.add(1) as u32 + 1);
            counters.bucket_groups_in_use.add(1);
        }
        self.groups[place.get() as usize].0[bucket % BUCKETS_PER_GROUP].add(1);
        histogram.max.raise(latency_ns);
    }
}

pub struct Kernel {
    pub maps: Maps,
    memory: Rc<Memory>,
    exits: Sender<Exit>,
}

impl Kernel {
    pub fn with_slots(slots: usize) -> Self {
        let (exits, received) = mpsc::channel();
        let (control, slots, groups) = (array(1), array(slots), array(16));
        let memory = Rc::new(Memory { control: control.0, slots: slots.0, groups: groups.0 });
        let maps = Maps {
            control: control.1,
            slots: slots.1,
            pool: Pool::new(groups.1),
            open_files: array(1).1,
            followed: array(1).1,
            kernel_side: Box::new(Played { exits: received, memory: Rc::clone(&memory) }),
        };
        Self { maps, memory, exits }
    }

    /// Gives a slot to the one thread of a process, for its calls of `times`.
    pub fn handle(&self, index: u32, pid: u32) {
        let (slot, counters) = (&self.memory.slots[index as usize], &self.maps.control().counters);
        let mut metadata = SlotMetadata::new_zeroed();
        let source = SourceId::call(Call::Times, About::Caller);
        metadata.key =
            SlotKey { process: ProcessKey(pid.into()), thread: ThreadKey(pid.into()), source };
        (metadata.owner.pid, metadata.owner.tid) = (pid, pid.into());
        // SAFETY: a test has one thread.
        unsafe { slot.metadata.get().write(metadata) };
        slot.handle.set(SlotHandle::new(SlotIndex(index), counters.serial.add(1) + 2).0);
        counters.slots_touched.raise((index + 1 - SlotIndex::RESERVED_COUNT).into());
        counters.slots_in_use.add(1);
    }

    pub fn is_free(&self, index: usize) -> bool {
        self.memory.slots[index].handle.get() == SlotHandle::NONE.0
    }

    pub fn count_bucket_groups(&self, index: usize) -> usize {
        self.memory.slots[index]
            .latency_ns
            .group_indices
            .iter()
            .filter(|place| place.get() != NO_GROUP)
            .count()
    }

    /// Adds to the first bucket of a place in the pool, as a program that looked it up earlier would.
    pub fn add_late(&self, place: usize) {
        self.memory.groups[place].0[0].add(1);
    }

    pub fn query(&self, index: usize, latency_ns: u64, is_interrupted: bool) {
        let slot = &self.memory.slots[index];
        self.memory.count(index, latency_ns);
        let target_events = [&slot.operations[Operation::Call as usize], &slot.interrupted];
        for counters in &target_events[..=usize::from(is_interrupted)] {
            counters.time_ns.add(latency_ns);
            counters.calls.add(1);
        }
    }

    /// A read of a file that is then never closed.
    pub fn leave_sequence_open(&self, index: u32, latency_ns: u64) {
        let slot = &self.memory.slots[index as usize];
        slot.totals.queries.add(1);
        slot.operations[Operation::Read as usize].calls.add(1);
        self.maps.open_files[0].0[0]
            .sequence
            .set(ReadSequence::new(SlotIndex(index), latency_ns).0);
    }

    pub fn exit(&self, pid: u32) {
        let (process, thread) = (ProcessKey(pid.into()), ThreadKey(pid.into()));
        self.exits
            .send(Exit { process, thread, process_ended_ns: 1, ..Exit::new_zeroed() })
            .unwrap();
    }
}
