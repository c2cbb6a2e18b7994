//! Hooks on the slab and page allocators, which add to the bytes of the call in flight.

use tracer_ebpf::{
    allocation,
    allocation::{Allocations, Object},
    control::BystanderRun,
    hook::{NOT_PASSED, Tracepoint},
};

use super::{
    arguments::{Arguments, position},
    tracepoints::tracepoint_programs,
};
use crate::{
    kernel::{
        config::{config, offset},
        memory::Pointer,
    },
    state::{bystanders, storage::Caller},
};

tracepoint_programs! {
    allocator_by_kprobe;
    kmalloc: Kmalloc => on_object,
    kmalloc_node: KmallocNode => on_object,
    kmem_cache_alloc: CacheAlloc => on_object,
    kmem_cache_alloc_node: CacheAllocNode => on_object,
    mm_page_alloc: PageAlloc => on_pages,
}

#[inline(always)]
fn get_allocations(caller: &mut Caller, flags: u32) -> Option<&mut Allocations> {
    bystanders::count_run(BystanderRun::Allocation);
    allocation::is_by_task(flags).then(|| Some(&mut caller.get_state()?.call.allocations))?
}

#[inline(always)]
fn on_object(caller: &mut Caller, hook: Tracepoint, arguments: impl Arguments) -> Option<()> {
    let flags = arguments.number(position!(hook, AllocationFlags)) as u32;
    let allocations = get_allocations(caller, flags)?;
    let (requested_bytes, allocated_bytes) = if position!(hook, AllocatedBytes) == NOT_PASSED {
        (0, arguments.pointer(position!(hook, Cache)).read::<u32>(offset!(cache_size)).into())
    } else {
        (
            arguments.number(position!(hook, RequestedBytes)),
            arguments.number(position!(hook, AllocatedBytes)),
        )
    };
    let address = arguments.opaque_pointer(position!(hook, Address)).0;
    let object = Object { address, requested_bytes, allocated_bytes, flags };
    allocations.add_object(object, config!(page_size).into());
    Some(())
}

#[inline(always)]
fn on_pages(caller: &mut Caller, hook: Tracepoint, arguments: impl Arguments) -> Option<()> {
    let flags = arguments.number(position!(hook, AllocationFlags)) as u32;
    let allocations = get_allocations(caller, flags)?;
    let bytes = if arguments.pointer(position!(hook, Page)).address().is_null() {
        0
    } else {
        u64::from(config!(page_size)) << (arguments.number(position!(hook, PageOrder)) & 31)
    };
    allocations.add_pages(bytes, flags);
    Some(())
}
