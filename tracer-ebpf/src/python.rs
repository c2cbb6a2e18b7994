//! How the kernel side finds a thread's Python frames. It sends addresses and hashes, which the loader names.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::{atomic_cell::AtomicCell, slot::ProcessKey};

/// The loader keeps this many. A process that loses its place to another gets it back at its next sample.
pub const INTERPRETERS: usize = 512;

#[inline(always)]
pub const fn place_of(process: ProcessKey) -> usize {
    (process.0 >> 32) as usize % INTERPRETERS
}

/// Offsets in CPython's structs. A mark or a C frame that a version lacks is [`crate::layout::ABSENT`].
#[derive(Clone, Copy, Debug, FromBytes)]
#[repr(C)]
pub struct Offsets {
    pub thread_next: u32,
    pub thread_id: u32,
    pub thread_c_frame: u32,
    /// The innermost frame is in one of these two.
    pub thread_frame: u32,
    pub c_frame_frame: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// The byte that tells where the C code entered the interpreter.
    pub frame_mark: u32,
    pub code_name: u32,
    pub code_lines: u32,
    pub code_file: u32,
    pub code_first_line: u32,
    /// Where the characters of a compact string start.
    pub ascii_data: u32,
    pub unicode_data: u32,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Interpreter {
    /// The [`ProcessKey`], which is set last.
    pub process: AtomicCell<u64>,
    /// The address of the pointer to its first thread.
    pub threads: AtomicCell<u64>,
    pub offsets: core::cell::UnsafeCell<Offsets>,
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Frame {
    pub address: u64,
    pub code: u64,
    /// See [`extend_fingerprint`].
    pub fingerprint: u64,
    pub instruction: u64,
    pub mark: u64,
}

/// Offsets that all supported versions share.
pub const OBJECT_LENGTH: u32 = 16;
pub const STRING_STATE: u32 = 32;
pub const BYTES_DATA: u32 = 32;

/// The last [`MAX_SUFFIX_BYTES`] of a string or a line table, padded with zeros.
pub type Suffix = [u64; 8];
pub const MAX_SUFFIX_BYTES: u64 = size_of::<Suffix>() as u64 - 1;

impl Offsets {
    /// Returns the offset and the byte count of the characters of a compact string with `state` and `length`.
    #[inline(always)]
    pub fn locate_characters(&self, state: u64, length: u64) -> (u32, u64) {
        const IS_ASCII: u64 = 1 << 6;
        const MAX_LENGTH: u64 = 1024;
        let offset = if state & IS_ASCII != 0 { self.ascii_data } else { self.unicode_data };
        (offset, length.min(MAX_LENGTH) * get_character_size(state))
    }
}

#[inline(always)]
pub const fn get_character_size(state: u64) -> u64 {
    state >> 2 & 7
}

/// A code object's fingerprint is its first line, extended with its name, its file and its line table. It covers
/// their contents, because CPython allocates a later code object and its parts at the same addresses.
#[inline(always)]
pub fn extend_fingerprint(fingerprint: u64, byte_count: u64, suffix: &Suffix) -> u64 {
    crate::hash_words(crate::hash_pair(fingerprint, byte_count), suffix)
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Frames {
    /// The thread's innermost C frame, in the versions that have those.
    pub c_frame: u64,
    /// A flag: the loader had said where the process keeps them.
    pub is_introduced: u64,
    pub count: u64,
    /// Innermost first.
    pub frames: [Frame; 128],
    /// A buffer for the eBPF program, whose stack is too small.
    pub scratch: Suffix,
}
