//! A Java method's names and lines, from HotSpot's metadata.

use super::{stream::Stream, structs::Structs};
use crate::{
    capture::stacks::memory::Memory,
    recording::{Frame, Name},
};

#[derive(PartialEq)]
pub struct Method {
    /// Its `ConstMethod`, which changes when its class is redefined.
    pub constant_part: u64,
    /// With no line.
    frame: Frame,
    pub bytecodes: std::ops::Range<u64>,
    lines: Vec<u8>,
}

impl Method {
    pub fn read(memory: &impl Memory, structs: &Structs, address: u64) -> Option<Self> {
        const HAS_LINES: u64 = 1;
        const LIBRARIES: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];
        let get = |object, field| structs.get(memory, object, field);
        let symbol = |symbol| {
            let bytes = memory.bytes(
                structs.address(symbol, "Symbol::_body[0]|Symbol::_body")?,
                get(symbol, "Symbol::_length")? & 0xffff,
            )?;
            String::from_utf8(bytes).ok()
        };
        let constant_part = get(address, "Method::_constMethod")?;
        let pool = get(constant_part, "ConstMethod::_constants")?;
        let constant = |index: u64| {
            symbol(memory.word(structs.end(pool, "ConstantPool")?, 8 * (index & 0xffff))?)
                .filter(|_| index != 0)
        };
        let class = symbol(get(get(pool, "ConstantPool::_pool_holder")?, "Klass::_name")?)?
            .replace('/', ".");
        let start = structs.end(constant_part, "ConstMethod")?;
        let end = start.checked_add(get(constant_part, "ConstMethod::_code_size")?)?;
        let has_lines =
            get(constant_part, "ConstMethod::_flags._flags|ConstMethod::_flags")? & HAS_LINES != 0;
        let size = get(constant_part, "ConstMethod::_constMethod_size")?
            .checked_mul(8)?
            .saturating_sub(end - constant_part);
        Some(Self {
            constant_part,
            frame: Frame {
                function: format!(
                    "{class}.{}",
                    constant(get(constant_part, "ConstMethod::_name_index")?)?
                )
                .into(),
                module: Frame::JAVA.into(),
                file: get(pool, "ConstantPool::_source_file_name_index")
                    .and_then(constant)
                    .map(Name::from),
                line: None,
                is_library: LIBRARIES.iter().any(|package| class.starts_with(package)),
            },
            bytecodes: start..end,
            lines: if has_lines { memory.bytes(end, size)? } else { Vec::new() },
        })
    }

    /// `index` is that of a bytecode.
    pub fn frame(&self, jdk: u64, index: Option<u64>) -> Frame {
        Frame {
            line: index.and_then(|index| Stream::new(&self.lines, jdk).line(index)),
            ..self.frame.clone()
        }
    }

    pub fn bytes_kept(&self) -> usize {
        self.lines.len() + 256
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::stacks::{java::structs::tests::describe, memory::Made};

    #[test]
    fn a_method_is_named_unless_its_memory_is_damaged() {
        let mut made = Made::default();
        let exported = describe(
            &mut made,
            &[
                ("Method::_constMethod", "*", 0),
                ("ConstMethod::_constants", "*", 0),
                ("ConstMethod::_name_index", "u2", 8),
                ("ConstMethod::_code_size", "u2", 10),
                ("ConstMethod::_flags", "u2", 12),
                ("ConstMethod::_constMethod_size", "u2", 14),
                ("ConstMethod", "", 16),
                ("ConstantPool::_pool_holder", "*", 0),
                ("ConstantPool", "", 8),
                ("Klass::_name", "*", 0),
                ("Symbol::_length", "u2", 0),
                ("Symbol::_body", "", 2),
            ],
        );
        let [class, name] = [&b"\x07\0org/App"[..], b"\x04\0poll"].map(|symbol| made.put(symbol));
        let class = made.put_words(&[class]);
        let pool = made.put_words(&[class, 0, name]);
        let constant_part = made.put_words(&[pool, 0x0004_0001_0008_0001, 0, 0x2105]);
        let address = made.put_words(&[constant_part]);
        let read = |bytes: &[u8]| {
            let memory = (0, bytes);
            Some(
                Method::read(&memory, &Structs::read(&memory, &exported)?, address)?
                    .frame(17, Some(4)),
            )
        };
        let frame = read(&made.0).unwrap();
        assert_eq!(
            (frame.function.raw(), frame.line, frame.is_library),
            ("org.App.poll", Some(6), false)
        );
        crate::os::fuzz::check_bytes(&made.0, |bytes| read(bytes).is_some());
    }
}
