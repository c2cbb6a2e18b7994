//! Follows a path inside procfs a name at a time, for calls that leave no file to look at.

use crate::source::{lists_ids, word};

/// How far a path has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Stage {
    /// In a watched filesystem, and in no process's directory.
    Elsewhere,
    AtProcRoot,
    InProcess,
    InDescriptors,
    /// At `root`, `cwd` or a descriptor: whatever follows is in another filesystem.
    AtMagicLink,
    Left,
    /// After a `..`, which cannot be followed.
    Lost,
}

/// Whose directory a name leads into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Caller,
    /// The name is its PID.
    Numbered,
}

/// The first 7 bytes of a name, given its first 8.
#[inline(always)]
pub const fn get_name_prefix(first_word: u64) -> u64 {
    first_word << 8 >> 8
}

/// The [prefix](get_name_prefix) of a path's first component, given the path's first 8 bytes. `None` if
/// that component is empty or `.`.
#[inline(always)]
pub const fn get_first_prefix(first_word: u64) -> Option<u64> {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let text = if first_word as u8 == b'/' { first_word >> 8 } else { get_name_prefix(first_word) };
    // The lowest set bit marks the first NUL or slash. The top byte is always a NUL.
    let without_slashes = text ^ (ONES * b'/' as u64);
    let ends = (text.wrapping_sub(ONES) & !text
        | without_slashes.wrapping_sub(ONES) & !without_slashes)
        >> 7
        & ONES;
    let prefix = text & ends.wrapping_sub(1) & !ends;
    if prefix == 0 || prefix == word(b".") { None } else { Some(prefix) }
}

#[inline(always)]
const fn is_number(name: u64) -> bool {
    (name as u8).is_ascii_digit()
}

// A name is given as its first 8 bytes.
impl Stage {
    #[inline(always)]
    pub const fn entered_process(self, name: u64) -> Option<Process> {
        match self {
            Self::AtProcRoot if is_number(name) => Some(Process::Numbered),
            Self::AtProcRoot if name == word(b"self") || name == word(b"thread-self") => {
                Some(Process::Caller)
            }
            _ => None,
        }
    }

    /// Whether `name`, in the directory `parent`, is an id, which must not give a source of its own.
    #[inline(always)]
    pub const fn is_id(self, parent: u64, name: u64) -> bool {
        match self {
            Self::Elsewhere => false,
            // The ranges in `map_files` can start with a letter.
            Self::InProcess => is_number(name) || lists_ids(parent),
            _ => is_number(name),
        }
    }

    #[inline(always)]
    pub const fn after(self, name: u64) -> Self {
        match self {
            Self::AtMagicLink | Self::Left => Self::Left,
            Self::Lost => Self::Lost,
            _ if name == word(b"..") => Self::Lost,
            Self::AtProcRoot if self.entered_process(name).is_some() => Self::InProcess,
            Self::AtProcRoot | Self::Elsewhere => Self::Elsewhere,
            Self::InProcess if name == word(b"root") || name == word(b"cwd") => Self::AtMagicLink,
            Self::InProcess if name == word(b"fd") => Self::InDescriptors,
            Self::InProcess => Self::InProcess,
            Self::InDescriptors => Self::AtMagicLink,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Process::*, Stage::*, *};

    /// Where a path below /proc ends, whose directory it enters, and its names with `*` for each id.
    fn follow(path: &str) -> (Stage, Option<Process>, String) {
        let (mut stage, mut process, mut parent, mut names) = (AtProcRoot, None, 0, Vec::new());
        for text in path.split('/') {
            let name = word(text.as_bytes());
            names.push(if stage.is_id(parent, name) { "*" } else { text });
            process = process.or(stage.entered_process(name));
            (stage, parent) = (stage.after(name), name);
        }
        (stage, process, names.join("/"))
    }

    #[test]
    fn ids_are_found_only_inside_a_process() {
        for (path, stage, process, names) in [
            ("12/task/13/stat", InProcess, Some(Numbered), "*/task/*/stat"),
            ("thread-self/map_files/ff00-ff10", InProcess, Some(Caller), "thread-self/map_files/*"),
            ("self/fd/7", AtMagicLink, Some(Caller), "self/fd/*"),
            ("irq/24/self", Elsewhere, None, "irq/24/self"),
        ] {
            assert_eq!(follow(path), (stage, process, names.into()));
        }
    }

    #[test]
    fn the_first_prefix_ends_at_a_slash_a_nul_or_7_bytes() {
        for (path, expected) in [
            ("/proc/1/stat", Some("proc")),
            ("src/a.c", Some("src")),
            ("a\0/b.c", Some("a")),
            ("/workspace/a", Some("workspa")),
            ("workspace/a", Some("workspa")),
            ("../a", Some("..")),
            ("./proc", None),
            ("//proc", None),
            ("/", None),
        ] {
            let expected = expected.map(|prefix| word(prefix.as_bytes()));
            assert_eq!(get_first_prefix(word(path.as_bytes())), expected, "{path}");
        }
    }

    #[test]
    fn a_magic_link_leads_out_and_two_dots_cannot_be_followed() {
        let ends = ["1/root", "1/root/proc/stat", "self/cwd/..", "1/fd/3/x", "1/../stat", "../x"];
        assert_eq!(ends.map(|path| follow(path).0), [AtMagicLink, Left, Left, Left, Lost, Lost]);
    }
}
