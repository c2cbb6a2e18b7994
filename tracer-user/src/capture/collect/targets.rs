//! Names the targets of queries: those in the counters, of the slowest queries, and of reads in flight.

use std::{collections::BTreeMap, time::Duration};

use foldhash::{HashMap, HashSet};
use tracer_ebpf::{
    event::TargetEvent,
    slot::SlotHandle,
    target::{Kind, TargetCounters, TargetId},
};

use super::{
    aggregator::Aggregator, identity::MetadataCache, run_queue, skips::SkipTracker,
    slot_table::SlotTable,
};
use crate::{
    capture::probes::maps::Maps,
    recording::{Contributor, InFlight, Name, Stall},
};

/// A read that has been in flight for less than this is not reported.
const MIN_IN_FLIGHT_AGE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct TargetTracker {
    /// The name and the PID of each target that had a read in flight at the last drain.
    in_flight: HashMap<TargetId, (Name, Option<u32>)>,
    /// The target of each slot's slowest query, from this drain's counters.
    slowest: BTreeMap<(SlotHandle, u64), Contributor>,
}

impl TargetTracker {
    /// Converts one drain's `events`, and remembers the targets that will be looked up.
    pub fn convert_events(
        &mut self,
        events: Vec<TargetEvent>,
        (maps, metadata, skips): (&Maps, &MetadataCache, &SkipTracker),
        now: Duration,
    ) -> Vec<(SlotHandle, TargetId, Contributor)> {
        self.slowest.clear();
        if events.is_empty() {
            return Vec::new();
        }
        // A read's open is counted before the read is known to hang, so the name is kept from here.
        let in_flight: HashSet<_> = maps.reads_in_flight(now).map(|read| read.target).collect();
        self.in_flight.retain(|target, _| in_flight.contains(target));
        let convert = |TargetEvent { key, counters }| {
            let mut contributor = make_contributor(key.target, &counters, metadata);
            if skips.has_skipped_any() {
                contributor.stall = None;
            }
            if skips.has_skipped_calls() {
                contributor.cpu_ns = 0;
            }
            if in_flight.contains(&key.target) {
                self.in_flight.insert(key.target, (contributor.name.clone(), contributor.id));
            }
            if maps.slot(key.handle.index().0 as usize).slowest_target() == Some(key.target) {
                self.slowest.insert((key.handle, key.target.0), contributor.clone());
            }
            (key.handle, key.target, contributor)
        };
        events.into_iter().map(convert).collect()
    }

    pub fn find_slowest(&self, handle: SlotHandle, target: TargetId) -> Option<&Contributor> {
        self.slowest.get(&(handle, target.0))
    }

    /// Replaces the aggregator's list of reads that have not returned. Those from before `since` are left out.
    pub fn record_reads_in_flight(
        &self,
        aggregator: &mut Aggregator,
        (maps, slots): (&Maps, &SlotTable),
        since: Duration,
        now: Duration,
    ) {
        aggregator.forget_reads_in_flight();
        let ages = MIN_IN_FLIGHT_AGE..now.saturating_sub(since);
        for read in maps.reads_in_flight(now).filter(|read| ages.contains(&read.age)) {
            let thread_time = maps.slot(read.handle.index().0 as usize).thread_time();
            let (target, pid) = self.in_flight.get(&read.target).cloned().unzip();
            if let Some(slot) = slots.find(read.handle)
                && !slot.get_tid().is_some_and(|tid| run_queue::is_starved(tid, thread_time))
                && let Some(entry) = aggregator.entry(slot.key.process, &slot.source)
            {
                let age_ns = read.age.as_nanos() as u64;
                entry.detail.in_flight.push(InFlight { age_ns, target, target_pid: pid.flatten() });
            }
        }
    }
}

fn make_contributor(
    target: TargetId,
    counters: &TargetCounters<u64>,
    metadata: &MetadataCache,
) -> Contributor {
    let (name, id) = match target.kind() {
        Kind::Cgroup => (metadata.cgroup(target.cgroup()).cloned(), 0),
        Kind::Numbered => {
            let comm = std::fs::read(format!("/proc/{}/comm", target.value())).ok();
            (comm.map(|comm| Name::from_c_bytes(comm.trim_ascii_end())), target.value())
        }
        _ => ((counters.comm[0] != 0).then(|| Name::from_c_bytes(&counters.comm)), counters.pid),
    };
    let stall = Stall { total_ns: counters.stalled_ns, longest_ns: counters.longest_stall_ns };
    Contributor {
        name: name.unwrap_or_else(|| "(unknown)".into()),
        id: u32::try_from(id).ok().filter(|&id| id != 0),
        queries: counters.queries,
        cpu_ns: counters.cpu_ns,
        stall: (target.kind() == Kind::LockedProcess).then_some(stall),
    }
}
