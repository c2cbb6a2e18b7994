//! A BPF array in tracer's own address space, which is read and changed without syscalls.

use std::{
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use memmap2::{MmapOptions, MmapRaw};
use tracer_ebpf::{
    atomic_cell::AtomicCell, control::Control, histogram::BucketGroup, open_file::OpenFileSet,
    python::Interpreter, slot::Slot,
};
use zerocopy::FromBytes;

/// # Safety
///
/// Every field must allow for change through a shared reference.
pub unsafe trait Mappable: FromBytes {}
// SAFETY: each field of these is in an `UnsafeCell`.
unsafe impl Mappable for Control {}
// SAFETY: as above.
unsafe impl Mappable for OpenFileSet {}
// SAFETY: as above.
unsafe impl Mappable for Slot {}
// SAFETY: as above.
unsafe impl Mappable for BucketGroup {}
// SAFETY: as above.
unsafe impl Mappable for Interpreter {}
// SAFETY: as above.
unsafe impl Mappable for AtomicCell<u64> {}

/// The programs that are loaded later name the map by this very descriptor, so a copy would not do.
struct Array(MapData);

impl AsFd for Array {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd().as_fd()
    }
}

pub struct Mapped<T> {
    array: Box<dyn AsFd + Send>,
    memory: MmapRaw,
    capacity: usize,
    elements: PhantomData<T>,
}

impl<T: Mappable> Mapped<T> {
    /// Maps the first `length` elements. Every mapped page counts as resident.
    pub fn new(map: Map, length: usize) -> Result<Self> {
        let Map::Array(map) = map else { bail!("a mapped BPF map is not an array") };
        let capacity = map.info()?.max_entries() as usize;
        Self::of(Box::new(Array(map)), capacity, length)
    }

    pub fn of(array: Box<dyn AsFd + Send>, capacity: usize, length: usize) -> Result<Self> {
        Ok(Self {
            memory: Self::map(array.as_fd(), length.min(capacity))?,
            array,
            capacity,
            elements: PhantomData,
        })
    }

    fn map(array: BorrowedFd, length: usize) -> Result<MmapRaw> {
        MmapOptions::new()
            .len(length * size_of::<T>())
            .map_raw(&array)
            .context("cannot map a BPF array")
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Maps at least `length` elements, or all that there are.
    pub fn extend_to(&mut self, length: usize) -> Result<()> {
        if length.min(self.capacity) > self.len() {
            self.memory = Self::map(self.array.as_fd(), (length + length / 4).min(self.capacity))?;
        }
        Ok(())
    }
}

impl<T: Mappable> std::ops::Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and holds `Mappable`s.
        unsafe {
            std::slice::from_raw_parts(
                self.memory.as_ptr().cast(),
                self.memory.len() / size_of::<T>(),
            )
        }
    }
}
