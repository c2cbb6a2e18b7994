//! Finds a file in the table of open files.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use tracer_ebpf::open_file::{OpenFile, OpenFileSet, SET_BITS, WAYS};

use crate::{
    kernel::{
        file::File,
        helpers::{global_function, opaque},
        memory::Address,
    },
    state::maps::MAPPED,
};

#[btf_map]
static OPEN_FILES: Array<OpenFileSet, { 1 << SET_BITS }, MAPPED> = Array::new();

#[inline(always)]
fn get_set(file: File) -> Option<&'static OpenFileSet> {
    OPEN_FILES.get(file.0.hash(SET_BITS))
}

global_function! {
    fn search_set(file: u64) {
        get_set(File(Address(file))).map_or(0, |set| set.way_of(file) as u64)
    }
}

global_function! {
    fn least_recently_used(file: u64) {
        get_set(File(Address(file))).map_or(0, |set| set.least_recently_used() as u64)
    }
}

/// The entry that `file` has, if any. `way` is where to look first, and becomes where it was: the
/// other ways are on cache lines that other threads write to.
#[inline(always)]
pub fn find(file: File, way: &mut u32) -> Option<&'static OpenFile> {
    let set = get_set(file)?;
    if set.0[*way as usize % WAYS].file.get() != file.0.0 {
        *way = search_set(file.0.0) as u32;
    }
    Some(&set.0[opaque(way) as usize % WAYS]).filter(|entry| entry.file.get() == file.0.0)
}

#[inline(always)]
pub fn entry(file: File) -> Option<&'static OpenFile> {
    get_set(file)?.0.get(search_set(file.0.0) as usize).filter(|entry| entry.file.get() == file.0.0)
}

/// The same as [`find`], or else the entry that should give way to `file`.
#[inline(always)]
pub fn find_or_select_victim(file: File, way: &mut u32) -> Option<&'static OpenFile> {
    if find(file, way).is_none() {
        *way = least_recently_used(file.0.0) as u32;
    }
    Some(&get_set(file)?.0[opaque(way) as usize % WAYS])
}
