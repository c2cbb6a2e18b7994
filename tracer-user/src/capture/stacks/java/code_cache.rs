//! Finds the piece of generated code that has an address, and the calls that were inlined there.

use super::{stream::Stream, structs::Structs};
use crate::capture::stacks::memory::Memory;

pub struct CodeCache<'a, M> {
    pub memory: &'a M,
    pub structs: &'a Structs,
    pub jdk: u64,
}

/// A `Method`, and the index of the bytecode that it is at.
pub type Scope = (u64, Option<u64>);

/// The position of an address in a code heap. It is constant for the life of the JVM.
#[derive(Clone, Copy)]
pub struct Segment {
    heap_start: u64,
    segment_map: u64,
    size_shift: u64,
    index: u64,
}

impl<M: Memory> CodeCache<'_, M> {
    pub fn get(&self, object: u64, field: &str) -> Option<u64> {
        self.structs.get(self.memory, object, field)
    }

    pub fn find_segment(&self, address: u64) -> Option<Segment> {
        const MOST_HEAPS: u64 = 8;
        let heaps = self.get(0, "CodeCache::_heaps")?;
        let (count, list) = (
            self.get(heaps, "GrowableArrayBase::_len")?,
            self.get(heaps, "GrowableArray<int>::_data")?,
        );
        let bound = |heap, space, end| self.get(self.structs.address(heap, space)?, end);
        let (heap, start) = (0..count.min(MOST_HEAPS)).find_map(|index| {
            let heap = self.memory.word(list, 8 * index)?;
            let [start, end] = ["VirtualSpace::_low", "VirtualSpace::_high"]
                .map(|end| bound(heap, "CodeHeap::_memory", end));
            (start?..end?).contains(&address).then_some((heap, start?))
        })?;
        let (map, shift) = (
            bound(heap, "CodeHeap::_segmap", "VirtualSpace::_low")?,
            self.get(heap, "CodeHeap::_log2_segment_size")? % 64,
        );
        let index = (address - start) >> shift;
        Some(Segment { heap_start: start, segment_map: map, size_shift: shift, index })
    }

    /// Returns the address of the `CodeBlob` that now occupies `segment`.
    pub fn find_blob(&self, segment: Segment) -> Option<u64> {
        const MAX_HOPS: usize = 4096;
        const FREE: u64 = 0xff;
        let Segment { heap_start, segment_map, size_shift, mut index } = segment;
        // Each segment's byte says how far back to look for the start of its block.
        for _ in 0..MAX_HOPS {
            match self.memory.number(segment_map.checked_add(index)?, 1)? {
                FREE => return None,
                0 => return self.structs.end(heap_start + (index << size_shift), "HeapBlock"),
                back => index = index.checked_sub(back)?,
            }
        }
        None
    }

    /// Those of a compiled method at a return address, innermost first.
    pub fn scopes(&self, blob: u64, address: u64) -> Option<Vec<Scope>> {
        const DEEPEST: usize = 64;
        let at = |base: u64, field| base.checked_add(self.get(blob, field)?);
        let code = self
            .get(blob, "CodeBlob::_code_begin")
            .or_else(|| at(blob, "CodeBlob::_code_offset"))?;
        // JDK 23 moved the descriptions out of the blob, and JDK 25 the metadata too.
        let (places, data) = match self.get(blob, "nmethod::_immutable_data") {
            Some(base) => (
                at(base, "nmethod::_scopes_pcs_offset")?..at(base, "nmethod::_scopes_data_offset")?,
                at(base, "nmethod::_scopes_data_offset")?,
            ),
            None => (
                at(blob, "nmethod::_scopes_pcs_offset")?
                    ..at(blob, "nmethod::_dependencies_offset")?,
                self.get(blob, "CompiledMethod::_scopes_data_begin")?,
            ),
        };
        let metadata = match self.get(blob, "CodeBlob::_mutable_data") {
            Some(base) => at(base, "CodeBlob::_relocation_size")?,
            None if self.jdk >= 23 => {
                at(at(blob, "CodeBlob::_data_offset")?, "nmethod::_metadata_offset")?
            }
            None => at(blob, "nmethod::_metadata_offset")?,
        };
        let places = self.memory.bytes(places.start, places.end.checked_sub(places.start)?)?;
        let field = |place: &[u8], name| self.structs.get(&(0, place), 0, name);
        let mut places =
            places.chunks(self.structs.end(0, "PcDesc").filter(|&size| size != 0)? as usize);
        let place =
            places.find(|place| field(place, "PcDesc::_pc_offset") == address.checked_sub(code))?;

        let (mut offset, mut scopes) = (field(place, "PcDesc::_scope_decode_offset")?, Vec::new());
        while offset != 0 && scopes.len() < DEEPEST {
            let bytes = self.memory.bytes(data.checked_add(offset)?, 15)?;
            let mut stream = Stream::new(&bytes, self.jdk);
            offset = stream.unsigned()?;
            // Both are counted from 1.
            let (method, index) =
                (stream.unsigned()?.checked_sub(1)?, stream.unsigned()?.checked_sub(1));
            scopes.push((self.memory.word(metadata, 8 * method)?, index));
        }
        Some(scopes).filter(|scopes| !scopes.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::stacks::{java::structs::tests::describe, memory::Made};

    #[test]
    fn an_address_has_its_inlined_calls_unless_the_memory_is_damaged() {
        let mut made = Made::default();
        let data = made.put(&[0, 0, 1, 5, 1, 2, 9]);
        let start = made.put(&[]);
        let block =
            made.put_words(&[0, start + 192, data, 40 << 32 | 32, 48, 4 << 32 | 7, 0, 111, 222]);
        let map = made.put(&[0xff, 0, 1, 2]);
        let heap = made.put_words(&[start, start + 256, map, 0, 6]);
        let list = made.put_words(&[heap]);
        let heaps = made.put_words(&[1, list]);
        let pointer = made.put_words(&[heaps]);
        let exported = describe(
            &mut made,
            &[
                ("CodeCache::_heaps", "*", pointer),
                ("GrowableArrayBase::_len", "int", 0),
                ("GrowableArray<int>::_data", "*", 8),
                ("CodeHeap::_memory", "", 0),
                ("CodeHeap::_segmap", "", 16),
                ("CodeHeap::_log2_segment_size", "int", 32),
                ("VirtualSpace::_low", "*", 0),
                ("VirtualSpace::_high", "*", 8),
                ("HeapBlock", "", 8),
                ("CodeBlob::_code_begin", "*", 0),
                ("CompiledMethod::_scopes_data_begin", "*", 8),
                ("nmethod::_scopes_pcs_offset", "int", 16),
                ("nmethod::_dependencies_offset", "int", 20),
                ("nmethod::_metadata_offset", "int", 24),
                ("PcDesc", "", 8),
                ("PcDesc::_pc_offset", "int", 0),
                ("PcDesc::_scope_decode_offset", "int", 4),
            ],
        );
        let read = |bytes: &[u8]| {
            let memory = (0, bytes);
            let cache = CodeCache {
                memory: &memory,
                structs: &Structs::read(&memory, &exported)?,
                jdk: 17,
            };
            cache.scopes(
                cache
                    .find_blob(cache.find_segment(start + 199)?)
                    .filter(|&blob| blob == block + 8)?,
                start + 199,
            )
        };
        assert_eq!(read(&made.0), Some(vec![(222, Some(8)), (111, Some(4))]));
        crate::os::fuzz::check_bytes(&made.0, |bytes| read(bytes).is_some());
    }
}
