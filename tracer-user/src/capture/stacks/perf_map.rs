//! Names generated code from the `/tmp/perf-PID.map` that its compiler writes.
//!
//! A compiler reuses the addresses of collected functions, and the entries have no timestamps. So an entry
//! that overlaps an earlier one names only the samples taken after the entry was read.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

use super::{images::PerfMap, read_clock_ns, redaction::split_scheme};
use crate::recording::{Frame, Name};

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Functions {
    /// Disjoint address ranges.
    by_start: BTreeMap<u64, Entry>,
    parsed_bytes: u64,
    is_fresh: bool,
}

#[derive(Clone)]
struct Entry {
    end: u64,
    /// `None` for the remainder of a function that was partly overwritten.
    name: Option<Name>,
    /// An earlier sample may belong to the previous function at these addresses. 0 if there was none.
    valid_from_ns: u64,
}

impl Functions {
    /// Makes the next lookup read the entries that the compiler has appended.
    pub fn refresh(&mut self) {
        self.is_fresh = false;
    }

    /// Returns the frame for a sample at `sample_ns`, or `None` if no entry covers `address` yet.
    pub fn find_frame(&mut self, map: &PerfMap, address: u64, sample_ns: u64) -> Option<Frame> {
        if !std::mem::replace(&mut self.is_fresh, true)
            && let Some(file) = map.open()
        {
            self.read_new_entries(&file);
        }
        self.get_frame(address, sample_ns)
    }

    fn get_frame(&self, address: u64, sample_ns: u64) -> Option<Frame> {
        let (_, entry) =
            self.by_start.range(..=address).next_back().filter(|(_, entry)| address < entry.end)?;
        let unnamed = Frame::unnamed(Frame::GENERATED);
        Some(match entry.name.clone().filter(|_| entry.valid_from_ns <= sample_ns) {
            Some(function) => {
                parse_javascript(function.raw()).unwrap_or(Frame { function, ..unnamed })
            }
            None => unnamed,
        })
    }

    fn read_new_entries(&mut self, mut file: &File) -> Option<()> {
        let size = file.metadata().ok()?.len().min(MAX_FILE_BYTES);
        // Every entry within `size` was written before this time.
        let now_ns = read_clock_ns();
        if size < self.parsed_bytes {
            (self.by_start, self.parsed_bytes) = Default::default();
        }
        file.seek(SeekFrom::Start(self.parsed_bytes)).ok()?;
        let mut reader = BufReader::new(file.take(size - self.parsed_bytes));
        let mut line = Vec::new();
        // A line without a newline is still being written.
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.parsed_bytes += line.len() as u64;
            if let Some((addresses, name)) = parse_line(String::from_utf8_lossy(&line).trim_end()) {
                self.insert_entry(addresses, name, now_ns);
            }
            line.clear();
        }
        Some(())
    }

    fn insert_entry(&mut self, Range { start, end }: Range<u64>, name: Name, now_ns: u64) {
        let name = Some(name);
        if self.by_start.get(&start).is_some_and(|entry| entry.end == end && entry.name == name) {
            return;
        }
        let mut valid_from_ns = 0;
        while let Some((&old_start, old)) =
            self.by_start.range(..end).next_back().filter(|(_, old)| old.end > start)
        {
            let remainders = [old_start..start, end..old.end];
            self.by_start.remove(&old_start);
            for remainder in remainders.into_iter().filter(|range| !range.is_empty()) {
                let entry = Entry { end: remainder.end, name: None, valid_from_ns: 0 };
                self.by_start.insert(remainder.start, entry);
            }
            valid_from_ns = now_ns;
        }
        self.by_start.insert(start, Entry { end, name, valid_from_ns });
    }
}

/// `START SIZE NAME`, as in the kernel's `tools/perf/Documentation/jit-interface.txt`.
fn parse_line(line: &str) -> Option<(Range<u64>, Name)> {
    let mut fields = line.splitn(3, ' ');
    // The JVM writes a prefix that the format does not have.
    let mut parse_number = || u64::from_str_radix(fields.next()?.trim_prefix("0x"), 16).ok();
    let (start, size) = (parse_number()?, parse_number().filter(|&size| size != 0)?);
    Some((start..start.checked_add(size)?, fields.next()?.into()))
}

/// V8 writes `JS:*name /app.js:3:9`, with the position where the function starts. The mark before the name is
/// the compiler's tier, which would make several functions of one.
fn parse_javascript(entry: &str) -> Option<Frame> {
    const TAGS: [&str; 5] = ["JS", "Eval", "Script", "Function", "LazyCompile"];
    const TIERS: [char; 5] = ['~', '^', '+', '*', '\''];
    let (_, marked) = entry.split_once(':').filter(|(tag, _)| TAGS.contains(tag))?;
    // An `o` marks on-stack replacement.
    let marked = marked.strip_prefix('o').filter(|it| it.starts_with(TIERS)).unwrap_or(marked);
    let text = marked.trim_start_matches(TIERS);
    // The position is missing if V8 truncated the entry, or if the file name has a newline.
    let (text, line) = split_position(text).map_or((text, None), |(text, line)| (text, Some(line)));
    let (name, file) = split_function_and_file(text);
    let function = match (name, line) {
        ("", Some(line)) => format!("<anonymous:{line}>").into(),
        ("", None) => "<anonymous>".into(),
        _ => name.into(),
    };
    Some(Frame {
        function,
        module: Frame::GENERATED.into(),
        // Code from `eval` has no file.
        file: (!file.is_empty()).then(|| file.into()),
        line,
        is_library: file.starts_with("node:") || file.contains("/node_modules/"),
    })
}

/// Splits `TEXT:LINE:COLUMN` into the text and the line.
fn split_position(text: &str) -> Option<(&str, u32)> {
    let (text, line) = text.rsplit_once(':')?.0.rsplit_once(':')?;
    Some((text, line.parse().ok()?))
}

/// Both may contain spaces. Ambiguous text goes to the file, which redaction checks more strictly.
fn split_function_and_file(text: &str) -> (&str, &str) {
    let is_word_character = |it: char| it.is_alphanumeric() || "_$#. ".contains(it);
    let splits = || text.match_indices(' ').map(|(index, _)| (&text[..index], &text[index + 1..]));
    splits()
        .take_while(|(name, _)| name.chars().all(is_word_character) && !name.starts_with(' '))
        .find(|(_, file)| file.starts_with('/') || split_scheme(file).is_some())
        .or_else(|| splits().find(|(name, _)| !["get", "set"].contains(name)))
        .or_else(|| splits().next())
        .unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::{super::redaction::redact_frame, *};

    #[test]
    fn perf_map_lines_are_read_with_or_without_a_prefix() {
        assert_eq!(
            parse_line("0x7f00 0x10 void A.b(int, int)"),
            Some((0x7f00..0x7f10, "void A.b(int, int)".into()))
        );
        assert_eq!(parse_line("7f00 10 JS:~f"), Some((0x7f00..0x7f10, "JS:~f".into())));
        assert_eq!(parse_line("ffffffffffffffff 10 overflows"), None);
    }

    #[test]
    fn a_javascript_function_has_one_name_in_every_tier() {
        for (entry, function, file, is_library) in [
            ("JS:~once /srv/my app/a.js:3:19", "once", "/srv/my app/a.js", false),
            ("JS:+'once file:///a.mjs:3:19", "once", "/a.mjs", false),
            ("JS:o* /a.js:3:1", "<anonymous:3>", "/a.js", false),
            ("LazyCompile:*get size node:os:3:14", "get size", "node:os", true),
            ("JS:^poll /node_modules/b/c.js:3:1", "poll", "/node_modules/b/c.js", true),
            ("JS:~get size [eval]:3:1", "get size", "[eval]", false),
            ("Script:~ data:text/javascript,a /b.js:3:1", "<anonymous:3>", "<inline>", false),
            ("JS:~poll let key = 1 /2:3:1", "poll", "<inline>", false),
        ] {
            let frame = redact_frame(parse_javascript(entry).unwrap());
            assert_eq!(
                (frame.function.raw(), frame.file, frame.line, frame.is_library),
                (function, Some(file.into()), Some(3), is_library)
            );
        }
        assert_eq!(parse_javascript("void A.b(int, int)"), None);
        crate::os::fuzz::check("JS:o*é /a.js:3:1", |entry| parse_javascript(entry).is_some());
    }

    #[test]
    fn truncated_entry_keeps_only_its_function() {
        let frame = redact_frame(parse_javascript("JS:~poll const key = 'a").unwrap());
        assert_eq!((frame.function.raw(), frame.file), ("poll", Some("<inline>".into())));
    }

    #[test]
    fn a_damaged_line_never_panics() {
        crate::os::fuzz::check("ffffffffffff7f00 10 void A.b()", |line| parse_line(line).is_some());
    }

    #[test]
    fn overlapping_entry_names_only_later_samples() {
        let (mut file, mut functions) = (tempfile::tempfile().unwrap(), Functions::default());
        let mut append = |text: &str| {
            file.seek(SeekFrom::End(0)).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            let before_ns = read_clock_ns() - 1;
            functions.read_new_entries(&file).unwrap();
            [before_ns, read_clock_ns()].map(|sample_ns| {
                [0x100, 0x140, 0x200].map(|address| {
                    let frame = functions.get_frame(address, sample_ns).unwrap();
                    if frame.is_named() { frame.function.to_string() } else { String::new() }
                })
            })
        };
        assert_eq!(append("100 80 old\n200 10 other\n140 10 ne"), [["old", "old", "other"]; 2]);
        assert_eq!(append("w\n200 10 other\n"), [["", "", "other"], ["", "new", "other"]]);
    }
}
