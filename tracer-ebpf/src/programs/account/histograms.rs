//! Adds finished queries to their slot's histograms.

use aya_ebpf::{
    btf_maps::{Array, Queue},
    macros::btf_map,
};
use tracer_ebpf::{
    bucket::{self, BUCKETS_PER_GROUP},
    control::LossCause,
    histogram::{BucketGroup, Histogram, NO_GROUP, pool_size},
    open_file::ReadSequence,
    slot::{KernelBytes, Slot, SlotIndex},
};

use crate::{
    kernel::{
        config::config,
        helpers::{global_function, opaque},
    },
    state::{
        events, maps,
        maps::{MAPPED, SIZED_BY_LOADER},
    },
};

/// The loader is called each time that this many more have been taken, so that it can take some back.
const DRAIN_THRESHOLD: u64 = 8192;

#[btf_map]
static BUCKET_GROUPS: Array<BucketGroup, SIZED_BY_LOADER, MAPPED> = Array::new();

#[btf_map]
static FREE_BUCKET_GROUPS: Queue<u32, SIZED_BY_LOADER> = Queue::new();

/// For a read sequence that no call of its own slot ends.
#[inline(always)]
pub fn record(sequence: ReadSequence, bytes: KernelBytes) {
    if sequence != ReadSequence::NONE {
        record_sequence(sequence.0, bytes.0);
    }
}

global_function! {
    fn record_sequence(sequence: u64, bytes: u64) {
        let (index, latency_ns) = (ReadSequence(sequence).slot(), ReadSequence(sequence).latency_ns());
        let Some(slot) = maps::slot(index) else { return 0 };
        count(slot, index, latency_ns, KernelBytes(bytes));
        // Last, because the loader takes a sum of zero to mean that nothing is new.
        slot.latency_ns.sum.add(latency_ns)
    }
}

/// Does all but add to the sum of the latencies.
#[inline(always)]
pub fn count(slot: &Slot, index: SlotIndex, latency_ns: u64, bytes: KernelBytes) {
    if let Some(bytes) = bytes.known() {
        count_bytes(index.0, bytes);
    }
    let guessed = slot
        .latency_ns
        .guess(latency_ns)
        .and_then(|(group_index, bucket)| Some((BUCKET_GROUPS.get(group_index)?, bucket)));
    match guessed {
        Some((group, bucket)) if latency_ns <= slot.latency_ns.max.get() => {
            _ = group.0[opaque(&bucket) % BUCKETS_PER_GROUP].add(1)
        }
        _ => _ = count_latency(index.0, latency_ns, 1),
    }
}

global_function! {
    pub fn count_latency(index: u32, latency_ns: u64, count: u32) {
        maps::slot(SlotIndex(index)).map(|slot| add(&slot.latency_ns, latency_ns, count)).is_some().into()
    }
}

global_function! {
    fn count_bytes(index: u32, bytes: u64) {
        let Some(slot) = maps::slot(SlotIndex(index)) else { return 0 };
        add(&slot.kernel_bytes, bytes, 1);
        slot.kernel_bytes.sum.add(bytes)
    }
}

/// Values past the range land in the last bucket; the sum and the maximum stay exact.
#[inline(always)]
fn add<const COUNT: usize>(histogram: &Histogram<COUNT>, value: u64, count: u32) {
    histogram.max.raise(value);
    let index = bucket::index(value).min(COUNT * BUCKETS_PER_GROUP - 1);
    let Some(group_index) = histogram.group_indices.get(opaque(&(index / BUCKETS_PER_GROUP)))
    else {
        return;
    };
    if group_index.get() == NO_GROUP {
        let fresh = allocate_bucket_group() as u32;
        // Threads can share a slot.
        if fresh != NO_GROUP && !group_index.replace_if(NO_GROUP, fresh) {
            free_bucket_group(fresh);
        }
    }
    histogram.likely_shift.set(((index / BUCKETS_PER_GROUP) as u32).wrapping_sub(1));
    match Some(group_index.get())
        .filter(|&group_index| group_index != NO_GROUP)
        .and_then(|group_index| BUCKET_GROUPS.get(group_index))
    {
        Some(group) => _ = group.0[index % BUCKETS_PER_GROUP].add(count),
        None => maps::count_many(LossCause::NoBucket, count.into()),
    }
}

global_function! {
    /// Reuses bucket groups first, so that the loader maps as few pages as it can.
    fn allocate_bucket_group() {
        let counters = &maps::control().counters;
        let group_index = match FREE_BUCKET_GROUPS.pop() {
            Ok(Some(group_index)) => group_index.into(),
            _ => counters.bucket_groups_touched.add(1) + 1,
        };
        if group_index >= pool_size(config!(slots)).into() {
            return NO_GROUP.into();
        }
        if counters.bucket_groups_in_use.add(1) % DRAIN_THRESHOLD == DRAIN_THRESHOLD - 1 {
            events::request_drain();
        }
        group_index
    }
}

/// It must be empty, and in no histogram.
#[inline(always)]
pub fn free_bucket_group(group_index: u32) {
    if FREE_BUCKET_GROUPS.push(&group_index, 0).is_ok() {
        maps::control().counters.bucket_groups_in_use.add(1u64.wrapping_neg());
    }
}
