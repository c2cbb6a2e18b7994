//! The dynamic linker's list of libraries at the time of a sample. `/proc/<pid>/maps` is read later, when
//! another library may occupy the same addresses.

use zerocopy::{FromBytes, Immutable, KnownLayout};

/// The start of an ELF file: its program headers and its build ID, or else its dynamic symbols.
pub type ElfPrefix = [u64; 128];

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SharedObject {
    /// `link_map.l_addr`, the address of the ELF header.
    pub bias: u64,
    /// `link_map.l_ld`, the address of the dynamic section, which follows the code.
    pub dynamic_section: u64,
    /// The hash of its [`ElfPrefix`], or [`Self::UNKNOWN_HASH`].
    pub prefix_hash: u64,
}

impl SharedObject {
    /// The page was not resident, as in a child process that inherited the library.
    pub const UNKNOWN_HASH: u64 = 0;
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SharedObjects {
    pub count: u64,
    /// In load order, without the executable.
    pub objects: [SharedObject; 512],
    pub scratch: Scratch,
}

/// Loop state of the eBPF program, kept off its stack so that the verifier checks each loop body once.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Scratch {
    pub cursor: u64,
    pub program_headers: u64,
    pub program_header_count: u64,
    pub bias: u64,
    pub dynamic_section: u64,
    pub prefix: ElfPrefix,
}
