//! Finds the offsets of struct members in the kernel's BTF. aya keeps members private, and `btf-rs`
//! is under the LGPL, which the licence check refuses in a static binary.
//!
//! The format is in the kernel's `Documentation/bpf/btf.rst`.

use std::ffi::CStr;

use anyhow::{Context, Result, bail, ensure};
use foldhash::{HashMap, HashSet};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const POINTER: u32 = 2;
const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const QUALIFIERS: [u32; 4] = [9, 10, 11, 18];
const MODIFIERS: [u32; 5] = [8, 9, 10, 11, 18];
const HEADER_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;
/// Deeper nesting than this is a cycle.
const MAX_DEPTH: u32 = 16;

pub struct KernelTypes<'a> {
    strings: &'a [u8],
    /// Each type's record, from id 1.
    types: Vec<Type<'a>>,
    structs: HashMap<&'a [u8], u32>,
}

#[derive(Clone, Copy)]
struct Type<'a>(&'a [u8]);

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl Type<'_> {
    fn word(self, index: usize) -> u32 {
        word(self.0, index).unwrap_or_default()
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x7f
    }

    fn size_or_target(self) -> u32 {
        self.word(2)
    }

    fn record_bytes(self) -> Result<usize> {
        let entries = self.word(1) as usize & 0xff_ffff;
        Ok(HEADER_BYTES
            + match self.kind() {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 4,
                3 => 12,
                6 | 13 => 8 * entries,
                STRUCT | UNION | 15 | 19 => 12 * entries,
                kind => bail!("it has a type of unknown kind {kind}"),
            })
    }
}

impl<'a> KernelTypes<'a> {
    pub fn parse(btf: &'a [u8]) -> Result<Self> {
        ensure!(btf.starts_with(&MAGIC.to_ne_bytes()), "it is not BTF");
        let section = |field| {
            let start = word(btf, 1)? as usize + word(btf, field)? as usize;
            btf.get(start..)?.get(..word(btf, field + 1)? as usize)
        };
        let (mut rest, strings) = section(2).zip(section(4)).context("it is cut short")?;
        let mut parsed = Self { strings, types: Vec::new(), structs: HashMap::default() };
        while !rest.is_empty() {
            let record;
            (record, rest) =
                rest.split_at_checked(Type(rest).record_bytes()?).context("it is cut short")?;
            let record = Type(record);
            parsed.types.push(record);
            if record.kind() == STRUCT {
                parsed
                    .structs
                    .entry(parsed.name(record.word(0)))
                    .or_insert(parsed.types.len() as u32);
            }
        }
        Ok(parsed)
    }

    pub fn struct_id(&self, name: &str) -> Option<u32> {
        self.structs.get(name.as_bytes()).copied()
    }

    /// The offset of `struct.member.member`, or the size of `struct`.
    pub fn lookup(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.').peekable();
        let outer = self.by_id(self.struct_id(names.next()?)?)?;
        if names.peek().is_none() {
            return Some(outer.size_or_target());
        }
        let found = names.try_fold((0u32, Some(outer)), |(offset, container), name| {
            let (inner, member) = self.member(container?, name, MAX_DEPTH)?;
            Some((offset.checked_add(inner)?, member))
        });
        found.map(|(offset, _)| offset)
    }

    /// Picks out the functions and typedefs of these names, which takes a read sequence over all types.
    pub fn select(&'a self, names: &[impl AsRef<str>]) -> Selection<'a> {
        let wanted: HashSet<_> = names.iter().map(|name| name.as_ref().as_bytes()).collect();
        let named =
            (1..).zip(&self.types).filter(|(_, it)| matches!(it.kind(), TYPEDEF | FUNCTION));
        let named = named.map(|(id, &it)| (id, self.name(it.word(0)), it));
        Selection {
            types: self,
            found: named.filter(|(_, name, _)| wanted.contains(name)).collect(),
        }
    }

    pub fn name_of(&self, id: u32) -> Option<String> {
        Some(String::from_utf8_lossy(self.name(self.by_id(id)?.word(0))).into_owned())
    }

    fn by_id(&self, id: u32) -> Option<Type<'a>> {
        self.types.get(id.checked_sub(1)? as usize).copied()
    }

    /// A type as C spells it, without qualifiers or the word `struct`.
    fn spelling(&self, id: u32, depth: u32) -> Option<String> {
        let Some(record) = self.by_id(id) else { return Some("void".into()) };
        let target = || self.spelling(record.size_or_target(), depth.checked_sub(1)?);
        match record.kind() {
            POINTER => Some(target()? + " *"),
            kind if QUALIFIERS.contains(&kind) => target(),
            // GCC says "long int" where Clang says "long".
            _ => Some(self.name_of(id)?.replace("long int", "long")),
        }
    }

    fn name(&self, offset: u32) -> &'a [u8] {
        let name =
            self.strings.get(offset as usize..).and_then(|at| CStr::from_bytes_until_nul(at).ok());
        name.map_or(&[], CStr::to_bytes)
    }

    fn without_modifiers(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_DEPTH {
            let record = self.by_id(id)?;
            if !MODIFIERS.contains(&record.kind()) {
                return Some(record);
            }
            id = record.size_or_target();
        }
        None
    }

    /// A member's offset and type, looking inside anonymous members too.
    fn member(
        &self,
        container: Type<'a>,
        name: &str,
        depth: u32,
    ) -> Option<(u32, Option<Type<'a>>)> {
        if !matches!(container.kind(), STRUCT | UNION) {
            return None;
        }
        let (members, _) = container.0[HEADER_BYTES..].as_chunks::<MEMBER_BYTES>();
        members.iter().map(|it| Type(it)).find_map(|member| {
            let offset = (member.word(2) & 0xff_ffff) / 8;
            let member_type = self.without_modifiers(member.word(1));
            match self.name(member.word(0)) {
                b"" => {
                    let (inner, found) = self.member(member_type?, name, depth.checked_sub(1)?)?;
                    Some((offset + inner, found))
                }
                found => (found == name.as_bytes()).then_some((offset, member_type)),
            }
        })
    }
}

/// Some of the kernel's functions and typedefs.
pub struct Selection<'a> {
    types: &'a KernelTypes<'a>,
    /// By id.
    found: Vec<(usize, &'a [u8], Type<'a>)>,
}

impl Selection<'_> {
    fn get(&self, name: &str) -> Option<Type<'_>> {
        self.found.iter().find(|(_, found, _)| *found == name.as_bytes()).map(|&(.., it)| it)
    }

    pub fn id(&self, name: &str) -> Option<u32> {
        self.found.iter().find(|(_, found, _)| *found == name.as_bytes()).map(|&(id, ..)| id as u32)
    }

    /// The [spelling](KernelTypes::spelling) of each parameter, for a typedef of a function pointer.
    pub fn parameters(&self, typedef: &str) -> Option<Vec<String>> {
        let pointer = self.types.by_id(self.get(typedef)?.size_or_target())?;
        let prototype =
            self.types.by_id(pointer.size_or_target()).filter(|it| it.kind() == PROTOTYPE)?;
        let (parameters, _) = prototype.0[HEADER_BYTES..].as_chunks::<8>();
        parameters
            .iter()
            .map(|parameter| self.types.spelling(word(parameter, 1)?, MAX_DEPTH))
            .collect()
    }
}

#[cfg(test)]
fn assemble(types: &[u32], strings: &[u8]) -> Vec<u8> {
    let bytes = size_of_val(types) as u32;
    let header = [u32::from(MAGIC) | 1 << 16, 24, 0, bytes, bytes, strings.len() as u32];
    let words: Vec<u8> = header.iter().chain(types).flat_map(|word| word.to_ne_bytes()).collect();
    [&words, strings].concat()
}

#[cfg(test)]
pub mod made_up {
    use super::*;

    /// BTF for `typedef void (*NAME)(PARAMETERS)`.
    pub fn prototype(name: &str, parameters: &str) -> Vec<u8> {
        let (mut types, mut strings) = (Vec::<Vec<u32>>::new(), vec![0]);
        let mut add = |name: &str, rest: &[u32]| {
            types.push([&[strings.len() as u32], rest].concat());
            strings.extend(name.bytes().chain([0]));
            types.len() as u32
        };
        let mut listed = Vec::new();
        for parameter in parameters.split(", ") {
            let base = parameter.trim_start_matches("const ").trim_end_matches(" *");
            let mut id = if base == "void" { 0 } else { add(base, &[TYPEDEF << 24, 0]) };
            if parameter.starts_with("const ") {
                id = add("", &[10 << 24, id]);
            }
            if parameter.ends_with('*') {
                id = add("", &[POINTER << 24, id]);
            }
            listed.extend([0, id]);
        }
        let header = [PROTOTYPE << 24 | (listed.len() as u32 / 2), 0];
        let prototype = add("", &[&header[..], &listed].concat());
        let pointer = add("", &[POINTER << 24, prototype]);
        add(name, &[TYPEDEF << 24, pointer]);
        assemble(&types.concat(), &strings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int first; const union { int inner; }; }`
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0first\0inner\0";
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[0, UNION << 24 | 1, 4, 13, 1, 0],
            &[0, 10 << 24, 2],
            &[1, STRUCT << 24 | 2, 8, 7, 1, 0, 0, 3, 32],
        ];
        assemble(&types.concat(), strings)
    }

    #[test]
    fn members_are_found_through_anonymous_unions() {
        let btf = sample();
        let types = KernelTypes::parse(&btf).unwrap();
        let found =
            ["outer", "outer.first", "outer.inner", "outer.last"].map(|path| types.lookup(path));
        assert_eq!(found, [Some(8), Some(0), Some(4), None]);
    }

    #[test]
    fn damaged_btf_is_refused_or_read_and_never_panics() {
        let is_read = |btf: Vec<u8>| {
            KernelTypes::parse(&btf)
                .map(|types| {
                    let selection = types.select(&["hook"]);
                    (
                        types.lookup("outer.inner.inner"),
                        selection.parameters("hook"),
                        selection.id("hook"),
                    )
                })
                .is_ok()
        };
        for btf in [sample(), made_up::prototype("hook", "const void *, size_t")] {
            let verdicts: Vec<_> = crate::os::fuzz::copies_of(&btf).map(is_read).collect();
            assert!(verdicts.contains(&true) && verdicts.contains(&false));
        }
    }
}
