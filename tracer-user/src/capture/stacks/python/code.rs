//! Reads the names and the lines of a code object. Its constants are never read.

use tracer_ebpf::python::{
    BYTES_DATA, MAX_SUFFIX_BYTES, OBJECT_LENGTH, STRING_STATE, Suffix, extend_fingerprint,
    get_character_size,
};
use zerocopy::IntoBytes;

use super::{layout::Layout, lines};
use crate::{
    capture::stacks::memory::Memory,
    recording::{Frame, Name},
};

pub struct Code {
    /// With no line.
    frame: Frame,
    first_line: i64,
    lines: Vec<u8>,
}

impl Code {
    /// `None` unless the object is still the one with the `expected` fingerprint.
    pub fn read(
        memory: &impl Memory,
        layout: &Layout,
        address: u64,
        expected: u64,
    ) -> Option<Self> {
        let part = |offset: u32| memory.word(address, offset.into());
        let offsets = &layout.offsets;
        let (name, file, lines) =
            (part(offsets.code_name)?, part(offsets.code_file)?, part(offsets.code_lines)?);
        let has_expected_types =
            [(address, "code"), (name, "str"), (file, "str"), (lines, "bytes")]
                .iter()
                .all(|&(it, kind)| is_a(memory, it, kind));
        if !has_expected_types {
            return None;
        }
        let (name, name_bytes) = read_string(memory, layout, name)?;
        let (file, file_bytes) = read_string(memory, layout, file)?;
        let first_line = part(offsets.code_first_line)? as u32;
        let lines = memory.bytes(
            lines.checked_add(BYTES_DATA.into())?,
            memory.word(lines, OBJECT_LENGTH.into())?,
        )?;
        if compute_fingerprint(first_line, [&name_bytes, &file_bytes, &lines]) != expected {
            return None;
        }
        let module = library_module(&file);
        Some(Self {
            frame: Frame {
                function: module
                    .as_ref()
                    .map_or(name.clone(), |module| format!("{module}.{name}"))
                    .into(),
                module: Frame::PYTHON.into(),
                file: Some(Name::from(file)),
                line: None,
                is_library: module.is_some(),
            },
            first_line: first_line.into(),
            lines,
        })
    }

    /// `instruction` is as a frame of the code at `address` has it.
    pub fn frame(&self, layout: &Layout, address: u64, instruction: u64) -> Frame {
        let line = match layout.minor {
            10 => lines::in_pairs(&self.lines, 2 * u64::from(instruction as u32)),
            _ => lines::in_locations(
                &self.lines,
                instruction.wrapping_sub(address).wrapping_sub(layout.code_instructions),
            ),
        };
        Frame {
            line: line.and_then(|line| (self.first_line + line).try_into().ok()),
            ..self.frame.clone()
        }
    }

    pub fn bytes_kept(&self) -> usize {
        self.lines.len() + 384
    }
}

fn is_a(memory: &impl Memory, object: u64, kind: &str) -> bool {
    let name = || memory.text(memory.word(memory.word(object, 8)?, 24)?);
    name().is_some_and(|name| name == kind)
}

/// `parts` are the bytes of the name, the file and the line table.
fn compute_fingerprint(first_line: u32, parts: [&[u8]; 3]) -> u64 {
    parts.iter().fold(first_line.into(), |fingerprint, bytes| {
        let (mut suffix, size) = (Suffix::default(), bytes.len().min(MAX_SUFFIX_BYTES as usize));
        suffix.as_mut_bytes()[..size].copy_from_slice(&bytes[bytes.len() - size..]);
        extend_fingerprint(fingerprint, bytes.len() as u64, &suffix)
    })
}

/// Returns the text of a string object, and the bytes that encode it.
fn read_string(memory: &impl Memory, layout: &Layout, object: u64) -> Option<(String, Vec<u8>)> {
    const IS_COMPACT: u64 = 1 << 5;
    let state = memory.word(object, STRING_STATE.into()).filter(|state| state & IS_COMPACT != 0)?;
    let width = Some(get_character_size(state)).filter(|width| [1, 2, 4].contains(width))?;
    let length = memory.word(object, OBJECT_LENGTH.into())?;
    let (offset, byte_count) = layout.offsets.locate_characters(state, length);
    let bytes = memory.bytes(object.checked_add(offset.into())?, byte_count)?;
    let character = |unit: &[u8]| char::from_u32((0, unit).number(0, unit.len())? as u32);
    let units = bytes.chunks(width as usize);
    let text = units.map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
    Some((text, bytes))
}

/// The name of the module, if the file is in the standard library or in an installed package.
fn library_module(file: &str) -> Option<String> {
    if let Some(frozen) = file.strip_prefix("<frozen ") {
        return Some(frozen.trim_end_matches('>').into());
    }
    let installed = file.rsplit_once("-packages/").map(|(_, path)| path);
    let standard = || {
        ["/lib/python3.", "/lib64/python3."]
            .iter()
            .find_map(|it| Some(file.rsplit_once(it)?.1.split_once('/')?.1))
    };
    Some(installed.or_else(standard)?.trim_suffix(".py").trim_suffix("/__init__").replace('/', "."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::stacks::memory::Made;

    #[test]
    fn only_files_of_libraries_have_a_module() {
        let files = [
            "/v/lib/python3.12/site-packages/psutil/__init__.py",
            "/usr/lib/python3.11/os.py",
            "<frozen runpy>",
            "/srv/app.py",
        ];
        assert_eq!(
            files.map(|file| library_module(file).unwrap_or_default()),
            ["psutil", "os", "runpy", ""]
        );
    }

    #[test]
    fn a_code_object_is_named_unless_it_is_damaged_or_is_another() {
        let mut made = Made::default();
        let [code, text, bytes] = ["code", "str", "bytes"].map(|name| {
            let name = made.put(name.as_bytes());
            made.put_words(&[0, 0, 0, name])
        });
        let file = made.put_words(&[1, text, 4, 0, 0x64, u64::from_le_bytes(*b"a.py\0\0\0\0")]);
        let name = made.put_words(&[1, text, 2, 0, 0x28, 0, 0, 0x03c0_0066]);
        let lines = made.put_words(&[1, bytes, 3, 0, 0x04e8]);
        let mut words = [0; 18];
        (words[1], words[8], words[14], words[16], words[17]) = (code, 40 << 32, file, name, lines);
        let address = made.put_words(&words);
        let read = |bytes: &[u8], expected| {
            let layout = Layout::of(12, &(0, bytes), 0)?;
            Some(Code::read(&(0, bytes), &layout, address, expected)?.frame(
                &layout,
                address,
                address + 192,
            ))
        };
        let expected = compute_fingerprint(40, [b"f\0\xc0\x03", b"a.py", b"\xe8\x04\0"]);
        let frame = read(&made.0, expected).unwrap();
        assert_eq!(
            (frame.function.raw(), frame.file, frame.line),
            ("fπ", Some("a.py".into()), Some(42))
        );
        assert!(read(&made.0, expected + 1).is_none());
        let mut reallocated = made.0.clone();
        reallocated[file as usize + 40] = b'b';
        assert!(read(&reallocated, expected).is_none());
        crate::os::fuzz::check_bytes(&made.0, |bytes| read(bytes, expected).is_some());
    }
}
