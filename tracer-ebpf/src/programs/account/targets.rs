//! Counts a slot's calls by target.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::{btf_maps::HashMap, macros::btf_map};
use tracer_ebpf::{
    control::LossCause,
    event::TargetEvent,
    slot::SlotHandle,
    target::{Kind, TargetCounters, TargetId, TargetKey},
};

use super::identity;
use crate::{
    kernel::{file::Dentry, helpers::global_function, memory::Address},
    state::{
        events,
        events::EVENTS,
        maps,
        thread::{CallInFlight, Target},
    },
};

/// A quarter of the map.
const DRAIN_THRESHOLD: u64 = 4096;

#[btf_map]
static TARGET_COUNTERS: HashMap<TargetKey, TargetCounters, 16384> = HashMap::new();

global_function! {
    /// Creates the counters of a target, with its name, unless they exist.
    fn create_target_counters(handle: u64, id: u64, address: u64) {
        let target = Target { id: TargetId(id), address: Address(address) };
        let mut counters = <TargetCounters>::default();
        if let Some(task) = target.task() {
            counters.pid = task.process_id().visible().into();
            task.leader().copy_comm(&mut counters.comm);
        } else if target.id.kind() == Kind::Cgroup {
            identity::announce_cgroup(address);
        } else if target.id.kind() == Kind::Instance {
            Dentry(target.address).name().copy_to(&mut counters.comm);
        }
        let _ = TARGET_COUNTERS.insert(&TargetKey { handle: SlotHandle(handle), target: target.id }, &counters, maps::IF_ABSENT);
        let opened = maps::control().counters.target_counters_created.add(1);
        if opened % DRAIN_THRESHOLD == DRAIN_THRESHOLD - 1 {
            events::request_drain();
        }
        0
    }
}

#[inline(always)]
pub fn get_counters(handle: SlotHandle, target: Target) -> Option<&'static TargetCounters> {
    let key = TargetKey { handle, target: target.id };
    // SAFETY: the map is preallocated, and the counters are atomic.
    let existing = || unsafe { TARGET_COUNTERS.get(&key) };
    let counters = existing().or_else(|| {
        create_target_counters(handle.0, target.id.0, target.address.0);
        existing()
    });
    if counters.is_none() {
        maps::count(LossCause::UntalliedCall);
    }
    counters
}

#[inline(always)]
pub fn add_to_target(call: &CallInFlight, query_count: u64, cpu_ns: u64) {
    if let Some(counters) = get_counters(call.handle, call.target) {
        if query_count != 0 {
            counters.queries.add(query_count);
        }
        counters.cpu_ns.add(cpu_ns);
    }
}

/// Stops while the ring still has room for what the hooks send, and says whether it had to.
#[inline(always)]
pub fn send_target_counters() -> bool {
    maps::for_each(&TARGET_COUNTERS, |key: &TargetKey, live: &TargetCounters| {
        if events::events_are_piling_up() {
            return Break(());
        }
        let fill = |event: &mut TargetEvent| {
            event.key = *key;
            (event.counters.pid, event.counters.comm) = (live.pid, live.comm);
            // First, so that as little as possible is added after the figures have been read.
            let _ = TARGET_COUNTERS.remove(key);
            event.counters.queries = live.queries.get();
            event.counters.cpu_ns = live.cpu_ns.get();
            event.counters.stalled_ns = live.stalled_ns.get();
            event.counters.longest_stall_ns = live.longest_stall_ns.get();
        };
        if events::send(&EVENTS, events::NO_WAKEUP, fill) { Continue(()) } else { Break(()) }
    });
    events::events_are_piling_up()
}
