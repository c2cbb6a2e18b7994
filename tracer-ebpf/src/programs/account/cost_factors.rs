//! Measures what makes a slot's calls expensive.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::{
    btf_maps::PerCpuArray, helpers::generated::bpf_map_lookup_percpu_elem, macros::btf_map,
};
use tracer_ebpf::{
    slot::{Operation, SlotIndex},
    target::TargetId,
};

use crate::{
    kernel::{
        config::{config, offset},
        file::File,
        helpers::{global_function, repeat},
        memory::Address,
        task::{AnyTask, Task},
    },
    state::{maps, thread::Thread},
};

/// Only the addresses of its values are used, to find each CPU's part of the kernel's variables.
#[btf_map]
static PER_CPU: PerCpuArray<u64, 1> = PerCpuArray::new();

global_function! {
    /// Measures the process that the caller's call was about, or else the caller's own.
    pub fn read_cost_factors(thread: &mut Thread, slot: u32, latency_ns: u64) {
        measure(thread, SlotIndex(slot), latency_ns).is_some().into()
    }
}

#[inline(always)]
fn measure(thread: &mut Thread, slot: SlotIndex, latency_ns: u64) -> Option<()> {
    let factors = &maps::slot(slot)?.cost_factors;
    factors.slowest_call_ns.set(latency_ns);
    if thread.call.operation == Operation::Read {
        let seq_file = File(thread.call.file).get_seq_file();
        factors.file_buffer_bytes.set(seq_file.map_or(0, |it| it.read(offset!(seq_file_size))));
        factors.caller_buffer_bytes.set(thread.call.length);
    }
    let target = thread.call.target;
    let task = if target.id == TargetId::NONE { Task::current().any() } else { target.task()? };
    factors.threads.set(task.threads().into());
    let namespace = task.0.follow(offset!(task_nsproxy)).follow(offset!(nsproxy_mounts));
    factors.mounts.set(namespace.read::<u32>(offset!(mounts_count)).into());
    // Adding up the CPUs' parts takes a while, so the caller's own is measured once in a drain.
    if target.id != TargetId::NONE || factors.resident_pages.get() == 0 {
        factors.resident_pages.set(resident_pages(thread, task.memory().0));
    }
    if thread.call.operation == Operation::Getdents {
        factors.descriptors.set(count_descriptors(thread, task));
    }
    Some(())
}

#[inline(always)]
fn count_descriptors(thread: &mut Thread, task: AnyTask) -> u64 {
    const MAX_WORDS: u32 = 1 << 16;
    let table = task.0.follow(offset!(task_files)).follow(offset!(files_table));
    let walk = &mut thread.walk;
    (walk.cursor, walk.at, walk.total) =
        (table.follow(offset!(table_open)), table.read::<u32>(offset!(table_size)) / 64, 0);
    repeat(MAX_WORDS, || {
        if walk.at == 0 {
            return Break(());
        }
        walk.at -= 1;
        walk.total += u64::from(walk.cursor.read::<u64>(walk.at * 8).count_ones());
        Continue(())
    });
    walk.total
}

global_function! {
    fn resident_pages(thread: &mut Thread, memory: u64) {
        if memory == 0 {
            return 0;
        }
        let walk = &mut thread.walk;
        // File, anonymous and shared pages; the third counter is swap.
        let first = Address(memory).plus(config!(first_page_counter));
        let counter = |kind: u32| first.plus(kind * config!(page_counter_stride));
        let total = |kind| counter(kind).read::<u64>(0);
        (walk.total, walk.at) = (total(0).wrapping_add(total(1)).wrapping_add(total(3)), 0);
        if config!(page_counter_cpus) != 0 {
            // A CPU's copy of any per-CPU variable is at the same distance from that variable's pointer.
            let map = core::ptr::from_ref(&PER_CPU);
            let own_pointer = Address::erase_type(map).follow(offset!(per_cpu_array_values));
            let parts = |kind| {
                let counter = counter(kind).container(offset!(counter_total));
                counter.follow(offset!(counter_parts)).0.wrapping_sub(own_pointer.0)
            };
            (walk.component[0], walk.component[1], walk.component[2]) = (parts(0), parts(1), parts(3));
            repeat(config!(page_counter_cpus), || {
                let map = core::ptr::from_ref(&PER_CPU).cast_mut().cast();
                // SAFETY: the map is a per-CPU array, and the key is a number.
                let own_copy = unsafe { bpf_map_lookup_percpu_elem(map, [0u32].as_ptr().cast(), walk.at) };
                if !own_copy.is_null() {
                    let own_copy = Address::erase_type(own_copy).0;
                    for distance in &walk.component[..3] {
                        let part = Address(own_copy.wrapping_add(*distance)).read::<u32>(0);
                        walk.total = walk.total.wrapping_add(i64::from(part as i32) as u64);
                    }
                }
                walk.at += 1;
                Continue(())
            });
        }
        (walk.total as i64).max(0) as u64
    }
}
