//! Copies the dynamic linker's list of libraries, found as a debugger finds it: through `DT_DEBUG`.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_ebpf::{
    hash_words,
    shared_objects::{ElfPrefix, Scratch, SharedObject, SharedObjects},
};

use crate::kernel::{
    config::offset,
    helpers::{opaque, repeat},
    memory::{Address, UserAddress},
    task::Task,
};

/// Of the auxiliary vector, the program headers and the dynamic section.
const MAX_TABLE_ENTRIES: u32 = 512;
/// Offsets in `struct r_debug` and `struct link_map`, which `<link.h>` declares.
const R_MAP: u64 = 8;
const L_ADDR: u64 = 0;
const L_LD: u64 = 16;
const L_NEXT: u64 = 24;

#[inline(always)]
fn read_word(address: u64, offset: u64) -> u64 {
    UserAddress(address.wrapping_add(offset)).read()
}

#[inline(always)]
pub fn copy_shared_objects(list: &mut SharedObjects, task: Task) {
    list.count = 0;
    find_program_headers(&mut list.scratch, task);
    find_dynamic_section(&mut list.scratch);
    find_debug_entry(&mut list.scratch);
    // A failed read gives 0, so a static executable has an empty list.
    let executable = read_word(read_word(list.scratch.cursor, 8), R_MAP);
    list.scratch.cursor = read_word(executable, L_NEXT);
    repeat(list.objects.len() as u32, || {
        let (link, index) = (list.scratch.cursor, opaque(&list.count));
        let Some(object) = list.objects.get_mut(index as usize).filter(|_| link != 0) else {
            return Break(());
        };
        object.bias = read_word(link, L_ADDR);
        object.dynamic_section = read_word(link, L_LD);
        let (prefix, size) = (&mut list.scratch.prefix, size_of::<ElfPrefix>() as u32);
        // SAFETY: the helper writes `size` bytes, which is the size of `prefix`.
        let status =
            unsafe { bpf_probe_read_user(prefix.as_mut_ptr().cast(), size, object.bias as _) };
        object.prefix_hash =
            if status == 0 { hash_words(0, prefix) } else { SharedObject::UNKNOWN_HASH };
        list.count += 1;
        list.scratch.cursor = read_word(link, L_NEXT);
        Continue(())
    });
}

#[inline(always)]
fn find_program_headers(scratch: &mut Scratch, task: Task) {
    const AT_NULL: u64 = 0;
    const AT_PHDR: u64 = 3;
    const AT_PHNUM: u64 = 5;
    (scratch.program_headers, scratch.program_header_count) = (0, 0);
    scratch.cursor = task.any().memory().plus(offset!(memory_auxiliary_vector)).0;
    repeat(MAX_TABLE_ENTRIES, || {
        let entry = Address(scratch.cursor);
        let value: u64 = entry.read(8);
        match entry.read::<u64>(0) {
            AT_NULL => return Break(()),
            AT_PHDR => scratch.program_headers = value,
            AT_PHNUM => scratch.program_header_count = value,
            _ => {}
        }
        scratch.cursor += 16;
        Continue(())
    });
}

#[inline(always)]
fn find_dynamic_section(scratch: &mut Scratch) {
    const PT_DYNAMIC: u32 = 2;
    const PT_PHDR: u32 = 6;
    const P_VADDR: u64 = 16;
    const HEADER_SIZE: u64 = 56;
    (scratch.cursor, scratch.bias, scratch.dynamic_section) = (scratch.program_headers, 0, 0);
    repeat((scratch.program_header_count as u32).min(MAX_TABLE_ENTRIES), || {
        let address = read_word(scratch.cursor, P_VADDR);
        match UserAddress(scratch.cursor).read::<u32>() {
            PT_PHDR => scratch.bias = scratch.program_headers.wrapping_sub(address),
            PT_DYNAMIC => scratch.dynamic_section = address,
            _ => {}
        }
        scratch.cursor += HEADER_SIZE;
        Continue(())
    });
}

/// Sets `scratch.cursor` to the `DT_DEBUG` entry, or to 0 if there is none.
#[inline(always)]
fn find_debug_entry(scratch: &mut Scratch) {
    const DT_NULL: u64 = 0;
    const DT_DEBUG: u64 = 21;
    scratch.cursor = scratch.dynamic_section.wrapping_add(scratch.bias);
    repeat(MAX_TABLE_ENTRIES, || {
        if matches!(read_word(scratch.cursor, 0), DT_NULL | DT_DEBUG) {
            return Break(());
        }
        scratch.cursor += 16;
        Continue(())
    });
    if read_word(scratch.cursor, 0) != DT_DEBUG {
        scratch.cursor = 0;
    }
}
