//! The tracepoints' names, and where the running kernel passes their arguments.

use anyhow::{Result, ensure};
use strum::VariantArray;
use tracer_ebpf::hook::{Argument, LAST_POSITION, NOT_PASSED, Positions, Tracepoint};

use super::btf::Selection;

/// It is also the name of the tracepoint's tp_btf program.
pub fn name(tracepoint: Tracepoint) -> &'static str {
    match tracepoint {
        Tracepoint::SysEnter => "sys_enter",
        Tracepoint::SysExit => "sys_exit",
        Tracepoint::NewTask => "task_newtask",
        Tracepoint::Exec => "sched_process_exec",
        Tracepoint::Exit => "sched_process_exit",
        Tracepoint::Kmalloc => "kmalloc",
        Tracepoint::KmallocNode => "kmalloc_node",
        Tracepoint::CacheAlloc => "kmem_cache_alloc",
        Tracepoint::CacheAllocNode => "kmem_cache_alloc_node",
        Tracepoint::PageAlloc => "mm_page_alloc",
        Tracepoint::ContentionBegin => "contention_begin",
        Tracepoint::ContentionEnd => "contention_end",
        Tracepoint::MmapLock => "mmap_lock_start_locking",
        Tracepoint::Wait => "sched_process_wait",
    }
}

/// The typedef that gives its prototype.
pub fn type_name(tracepoint: Tracepoint) -> String {
    format!("btf_trace_{}", name(tracepoint))
}

/// A prototype has no names, so an argument is known as the nth of some type.
fn signature(argument: Argument) -> (&'static str, usize) {
    match argument {
        Argument::Registers => ("pt_regs *", 0),
        Argument::Number => ("long", 0),
        Argument::Task => ("task_struct *", 0),
        Argument::OldPid => ("pid_t", 0),
        Argument::Address => ("void *", 0),
        Argument::RequestedBytes => ("size_t", 0),
        Argument::AllocatedBytes => ("size_t", 1),
        Argument::Cache => ("kmem_cache *", 0),
        Argument::AllocationFlags => ("gfp_t", 0),
        Argument::Page => ("page *", 0),
        Argument::PageOrder => ("unsigned int", 0),
    }
}

fn needs(tracepoint: Tracepoint, has: impl Fn(Argument) -> bool) -> &'static [Argument] {
    use Argument::*;
    use Tracepoint::*;
    match tracepoint {
        SysEnter | SysExit => &[Registers, Number],
        NewTask => &[Task],
        Exec => &[OldPid],
        Exit | MmapLock | Wait => &[],
        Kmalloc | KmallocNode | CacheAlloc | CacheAllocNode if has(AllocatedBytes) => {
            &[Address, RequestedBytes, AllocatedBytes, AllocationFlags]
        }
        Kmalloc | KmallocNode | CacheAlloc | CacheAllocNode => &[Address, Cache, AllocationFlags],
        PageAlloc => &[Page, PageOrder, AllocationFlags],
        ContentionBegin | ContentionEnd => &[Address],
    }
}

/// `None` if the kernel has no such tracepoint.
pub fn positions(types: &Selection, tracepoint: Tracepoint) -> Result<Option<Positions>> {
    let Some(parameters) = types.parameters(&type_name(tracepoint)) else { return Ok(None) };
    let mut positions = [NOT_PASSED; _];
    for &argument in Argument::VARIANTS {
        let (kind, nth) = signature(argument);
        // The first parameter is the probe's own data.
        let passed = parameters.iter().skip(1).zip(0..=LAST_POSITION);
        if let Some((_, position)) = passed.filter(|(found, _)| *found == kind).nth(nth) {
            positions[argument as usize] = position;
        }
    }
    let has = |argument| positions[argument as usize] != NOT_PASSED;
    for &argument in needs(tracepoint, has) {
        let (name, (kind, _)) = (name(tracepoint), signature(argument));
        ensure!(has(argument), "this kernel's tracepoint {name} lacks an argument of type {kind}");
    }
    Ok(Some(positions))
}

#[cfg(test)]
mod tests {
    use super::{Argument::*, *};
    use crate::capture::probes::btf::{KernelTypes, made_up};

    fn of_kmalloc(parameters: &str) -> Result<Option<[u8; 5]>> {
        let btf = made_up::prototype("btf_trace_kmalloc", &format!("void *, {parameters}"));
        let found = positions(
            &KernelTypes::parse(&btf)?.select(&["btf_trace_kmalloc"]),
            Tracepoint::Kmalloc,
        )?;
        let wanted = [Address, RequestedBytes, AllocatedBytes, Cache, AllocationFlags];
        Ok(found.map(|positions| wanted.map(|argument| positions[argument as usize])))
    }

    #[test]
    fn arguments_are_found_wherever_a_kernel_passes_them() {
        for (parameters, expected) in [
            ("unsigned long, const void *, size_t, size_t, gfp_t, int", [1, 2, 3, NOT_PASSED, 4]),
            // RHEL 9.
            ("unsigned long, const void *, kmem_cache *, size_t, size_t, gfp_t", [1, 3, 4, 2, 5]),
            (
                "unsigned long, const void *, kmem_cache *, gfp_t, int",
                [1, NOT_PASSED, NOT_PASSED, 2, 3],
            ),
        ] {
            assert_eq!(of_kmalloc(parameters).unwrap(), Some(expected), "{parameters}");
        }
    }

    #[test]
    fn a_prototype_that_lacks_an_argument_is_refused_by_name() {
        for parameters in [
            "const void *, size_t, size_t, int",
            "int, int, int, const void *, size_t, size_t, gfp_t",
        ] {
            let error = of_kmalloc(parameters).unwrap_err().to_string();
            assert_eq!(error, "this kernel's tracepoint kmalloc lacks an argument of type gfp_t");
        }
    }

    #[test]
    fn a_missing_tracepoint_is_no_error() {
        let btf = made_up::prototype("btf_trace_kmalloc", "void *");
        let types = KernelTypes::parse(&btf).unwrap();
        assert_eq!(
            positions(
                &types.select(&[type_name(Tracepoint::KmallocNode)]),
                Tracepoint::KmallocNode
            )
            .unwrap(),
            None
        );
    }
}
