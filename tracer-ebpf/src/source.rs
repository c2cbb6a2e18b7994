//! How the kernel side identifies and names what a program asked.

use strum::VariantArray;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::calls::Call;

/// Whom a source is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum About {
    Host,
    Caller,
    Other,
}

impl About {
    #[inline(always)]
    const fn of_bits(bits: u64) -> Self {
        match bits & 3 {
            1 => Self::Caller,
            2 => Self::Other,
            _ => Self::Host,
        }
    }
}

impl Call {
    /// Decodes a `clockid_t` into the clock and the process that it names, 0 being the caller's.
    /// Alarm and descriptor clocks are neither CPU time nor served by the vDSO.
    #[inline(always)]
    pub const fn of_clock(id: i32) -> Option<(Self, u32)> {
        let pid = !(id >> 3) as u32;
        match id {
            2 => Some((Self::ProcessClock, 0)),
            3 => Some((Self::ThreadClock, 0)),
            0 | 1 | 4..=7 | 11 => Some((Self::WallClock, 0)),
            0.. => None,
            // A thread clock works only inside the caller's own process.
            _ => match id & 7 {
                0 => Some((Self::ProcessProfClock, pid)),
                1 => Some((Self::ProcessUserClock, pid)),
                2 => Some((Self::ProcessClock, pid)),
                4 => Some((Self::ThreadProfClock, 0)),
                5 => Some((Self::ThreadUserClock, 0)),
                6 => Some((Self::ThreadClock, 0)),
                _ => None,
            },
        }
    }

    /// Decodes the `who` of getrusage.
    #[inline(always)]
    pub const fn of_rusage(who: i32) -> Option<Self> {
        match who {
            0 => Some(Self::RusageSelf),
            1 => Some(Self::RusageThread),
            -1 => Some(Self::RusageChildren),
            _ => None,
        }
    }
}

/// A source and its target in one word: a call's number, or the hash of a file's canonical name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct SourceId(u64);

impl SourceId {
    const FILE: u64 = 1 << 63;

    #[inline(always)]
    pub const fn call(call: Call, about: About) -> Self {
        Self((call as u64 + 1) << 2 | about as u64)
    }

    #[inline(always)]
    pub const fn file(name_hash: u64, about: About) -> Self {
        Self(Self::FILE | name_hash << 2 | about as u64)
    }

    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub const fn is_file(self) -> bool {
        self.0 & Self::FILE != 0
    }

    pub fn as_call(self) -> Option<Call> {
        Call::VARIANTS.iter().copied().find(|&call| Self::call(call, self.about()) == self)
    }

    pub const fn about(self) -> About {
        About::of_bits(self.0)
    }
}

/// A filesystem whose files are sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    Proc,
    Sys,
    Cgroup,
}

impl Filesystem {
    /// By superblock magic, from `include/uapi/linux/magic.h`.
    #[inline(always)]
    pub const fn of_magic(magic: u32) -> Option<Self> {
        match magic {
            0x9fa0 => Some(Self::Proc),
            0x6265_6572 => Some(Self::Sys),
            0x0027_e0eb | 0x6367_7270 => Some(Self::Cgroup),
            _ => None,
        }
    }
}

/// What a source does to its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[repr(u16)]
pub enum Verb {
    Read,
    Stat,
    Write,
    MapQuery,
}

/// One name in a path, cut to 63 bytes and padded with NULs.
pub type Component = [u64; 8];

/// The raw material of a file source's name. The loader makes it canonical.
///
/// `text` holds a path, if the call failed or had no descriptor, and then the names of dentries
/// from the leaf up to the filesystem's root, each padded with NULs to whole words.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FileName {
    pub magic: u32,
    /// The bytes of the path that lie below the first dentry.
    pub tail_start: u16,
    pub tail_end: u16,
    /// The words that hold dentry names.
    pub names_start: u16,
    pub names_end: u16,
    /// Whether the first dentry is a directory.
    pub is_directory: u8,
    /// Whether the names reach the root, or did not fit.
    pub is_whole: u8,
    /// The [`Verb`].
    pub verb: u16,
    pub text: [u64; Self::WORDS + 8],
}

impl FileName {
    /// A name may start in any of these words, and run on into the spare ones.
    pub const WORDS: usize = 48;
    pub const LONGEST_PATH: usize = 256;
}

/// Whether a procfs directory's entries are numbers or addresses, given its name's first 8 bytes.
#[inline(always)]
pub const fn lists_ids(first_word: u64) -> bool {
    first_word == word(b"task")
        || first_word == word(b"fd")
        || first_word == word(b"fdinfo")
        || first_word == word(b"map_files")
}

/// Whether a file is a table that programs look things up in, given its name's first 8 bytes.
#[inline(always)]
pub const fn is_random_access(first_word: u64) -> bool {
    first_word == word(b"pagemap")
        || first_word == word(b"mem")
        || first_word == word(b"kpagecount")
        || first_word == word(b"kpageflags")
        || first_word == word(b"kpagecgroup")
        || first_word == word(b"kcore")
        || first_word == word(b"bitmap")
        || first_word == word(b"config")
}

/// The first 8 bytes of `name`, as they lie in a [`Component`].
#[inline(always)]
pub const fn word(name: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    let mut at = 0;
    while at < name.len() && at < bytes.len() {
        bytes[at] = name[at];
        at += 1;
    }
    u64::from_ne_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pid_encoded_clocks_are_decoded() {
        let id = |pid: i32, low_bits: i32| !pid << 3 | low_bits;
        assert_eq!(Call::of_clock(-3), Some((Call::ThreadUserClock, 0)));
        assert_eq!(Call::of_clock(-8), Some((Call::ProcessProfClock, 0)));
        assert_eq!(Call::of_clock(id(4242, 2)), Some((Call::ProcessClock, 4242)));
        assert_eq!(Call::of_clock(id(4242, 6)), Some((Call::ThreadClock, 0)));
        assert_eq!(Call::of_clock(id(5, 3)), None, "a descriptor clock");
        assert_eq!(Call::of_clock(8), None, "an alarm clock");
    }

    #[test]
    fn a_source_id_gives_back_its_call_and_target() {
        for &call in Call::VARIANTS {
            let id = SourceId::call(call, About::Other);
            assert_eq!((id.as_call(), id.about()), (Some(call), About::Other));
        }
        assert_eq!(SourceId::file(1, About::Host).as_call(), None);
    }
}
