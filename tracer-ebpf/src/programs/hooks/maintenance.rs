//! Does the loader's tasks on the maps: see [`tracer_ebpf::maintenance`].

use core::{ffi::c_void, ops::ControlFlow::Continue};

use tracer_ebpf::{
    maintenance::MaintenanceTask,
    open_file::ReadSequence,
    slot::{KernelBytes, SlotIndex},
};

use super::arguments::{Arguments, Listed};
use crate::{
    account::{evicted_files, histograms, slot_allocator, targets},
    classify::mounts,
    kernel::helpers::repeat_indexed,
    state::maps,
};

// aya's macro would throw the result away.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn maintenance(context: *mut c_void) -> i32 {
    let arguments = Listed(context);
    let (task, argument) = (arguments.number(0), arguments.number(1));
    if task == MaintenanceTask::SendTargetCounters as u64 {
        return targets::send_target_counters().into();
    } else if task == MaintenanceTask::FreeSlots as u64 {
        for_each_in_batch(argument, |index| _ = slot_allocator::free(SlotIndex(index)));
    } else if task == MaintenanceTask::FlushEvictedFiles as u64 {
        evicted_files::flush_idle(argument);
    } else if task == MaintenanceTask::ForgetOldMounts as u64 {
        mounts::forget_old();
    } else if task == MaintenanceTask::FreeBucketGroups as u64 {
        for_each_in_batch(argument, histograms::free_bucket_group);
    } else if task == MaintenanceTask::RecordSequence as u64 {
        histograms::record(ReadSequence(argument), KernelBytes(arguments.number(2)));
    }
    0
}

#[inline(always)]
fn for_each_in_batch(count: u64, visit: impl Fn(u32)) {
    repeat_indexed(count as u32, |index| {
        let batch = &maps::control().batch;
        visit(batch[index as usize % batch.len()].get());
        Continue(())
    });
}
