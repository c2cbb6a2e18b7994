//! The loader's side of the pool of bucket groups: it reads them, and takes unused ones back when few are left.

use anyhow::Result;
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    bucket::BUCKETS_PER_GROUP,
    histogram::{BucketGroup, Histogram, NO_GROUP},
    maintenance::MaintenanceTask,
    slot::Slot,
};

use super::{Mapped, Maps};
use crate::recording::Distribution;

pub struct Pool {
    groups: Mapped<BucketGroup>,
    /// Those that the last drain took out: the slot, which of its [`group_indices`], and the group's index. A program
    /// may have been about to add to one.
    leaving: Vec<(usize, usize, u32)>,
}

fn group_indices(slot: &Slot) -> impl Iterator<Item = &AtomicCell<u32>> {
    slot.latency_ns.group_indices.iter().chain(&slot.kernel_bytes.group_indices)
}

fn is_empty(group: &BucketGroup) -> bool {
    group.0.iter().all(|bucket| bucket.get() == 0)
}

impl Pool {
    pub fn new(groups: Mapped<BucketGroup>) -> Self {
        Self { groups, leaving: Vec::new() }
    }

    /// `histogram` is one of `slot`'s. `more_sum` is what the kernel side has left out of its sum.
    pub fn take<const GROUP_COUNT: usize>(
        &self,
        slot: &Slot,
        histogram: &Histogram<GROUP_COUNT>,
        more_sum: u64,
    ) -> Distribution {
        let (sum, max) = (histogram.sum.take() + more_sum, histogram.max.take());
        let reach = |(number, group_index): (usize, &AtomicCell<u32>)| {
            let group = self
                .groups
                .get(Some(group_index.get()).filter(|&group_index| group_index != NO_GROUP)?
                    as usize);
            if group.is_none() {
                // It was first used after this drain began.
                slot.has_leftovers.set(1);
            }
            Some((number * BUCKETS_PER_GROUP..).zip(&group?.0))
        };
        let buckets = histogram.group_indices.iter().enumerate().filter_map(reach).flatten();
        Distribution::from_counts(
            buckets.map(|(index, bucket)| (index, bucket.take().into())),
            sum,
            max,
        )
    }
}

impl Maps {
    pub(super) fn map_bucket_groups(&mut self) -> Result<()> {
        let touched = self.control().counters.bucket_groups_touched.get();
        self.pool.groups.extend_to(touched as usize + 1)
    }

    /// Must come once in each drain, before any counts are taken.
    pub(super) fn reclaim_bucket_groups(&mut self) -> Result<()> {
        self.map_bucket_groups()?;
        let counters = &self.control[0].counters;
        let Pool { groups, leaving } = &mut self.pool;
        let mut freed = Vec::new();
        for (index, position, group_index) in std::mem::take(leaving) {
            let (old, current) =
                (&groups[group_index as usize], group_indices(&self.slots[index]).nth(position));
            let Some(current) = current.filter(|_| !is_empty(old)) else {
                freed.push(group_index);
                continue;
            };
            if !current.replace_if(NO_GROUP, group_index) {
                if let Some(new) = groups.get(current.get() as usize) {
                    new.0.iter().zip(&old.0).for_each(|(new, old)| _ = new.add(old.take()));
                }
                leaving.push((index, position, group_index));
            }
            self.slots[index].has_leftovers.set(1);
        }
        if (counters.bucket_groups_in_use.get() as usize)
            .saturating_sub(leaving.len() + freed.len())
            > groups.capacity() / 2
        {
            for (index, slot) in self.slots.iter().enumerate() {
                for (position, group_index) in group_indices(slot)
                    .enumerate()
                    .filter(|(_, group_index)| group_index.get() != NO_GROUP)
                {
                    if groups.get(group_index.get() as usize).is_some_and(is_empty) {
                        leaving.push((index, position, group_index.swap(NO_GROUP)));
                    }
                }
            }
        }
        self.run_in_batches(MaintenanceTask::FreeBucketGroups, &freed)
    }
}
