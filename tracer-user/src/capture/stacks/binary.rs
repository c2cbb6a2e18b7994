//! What unwinding needs of an executable or a library.

use std::{
    cell::{Cell, RefCell},
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use foldhash::HashMap;
use framehop::{ExplicitModuleSectionInfo, Module};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache};
use tracer_ebpf::{
    hash_words,
    shared_objects::{ElfPrefix, SharedObject},
};
use zerocopy::{FromZeros, IntoBytes};

use super::{
    go,
    images::{Elf, Image, Mapping},
    memory::Memory,
};
use crate::recording::Frame;

/// Of the tables that are read, for all files together.
const MOST_BYTES: u64 = 512 << 20;
/// The variables that lead to an interpreter's frames start with these.
const RUNTIME_SYMBOLS: [&str; 4] =
    ["_PyRuntime", "Py_Version", "PyExc_EncodingWarning", "gHotSpotVM"];

pub type Bytes = Arc<[u8]>;

pub struct Binary {
    pub image: Arc<Image>,
    sections: ExplicitModuleSectionInfo<Bytes>,
    segments: Vec<Segment>,
    /// `None` if the file's [`ElfPrefix`] is not at its load bias.
    prefix_hash: Option<u64>,
    /// The addresses of its [`RUNTIME_SYMBOLS`].
    pub symbols: HashMap<String, u64>,
    pub go: Option<go::Program>,
    go_frames: RefCell<HashMap<u64, Option<Vec<Frame>>>>,
}

struct Segment {
    offsets: Range<u64>,
    address: u64,
    is_code: bool,
}

/// A file, by the addresses that its program has.
struct Contents<'a>(&'a File, &'a [Segment]);

impl Memory for Contents<'_> {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let offset = |it: &Segment| {
            it.offsets
                .start
                .checked_add(address.checked_sub(it.address)?)
                .filter(|at| it.offsets.contains(at))
        };
        self.0.fill(self.1.iter().find_map(offset)?, buffer)
    }
}

impl Binary {
    pub fn read(file: File, mapping: &Mapping, bytes_kept: &Cell<u64>) -> Option<Self> {
        let contents = ReadCache::new(&file);
        let elf = object::File::parse(&contents).ok()?;
        let section = |name: &str| elf.section_by_name(name);
        let addresses =
            |name| section(name).map(|it| it.address()..it.address().saturating_add(it.size()));
        let read = |name: &str| {
            let (offset, size) = section(name)?
                .file_range()
                .filter(|(_, size)| *size <= MOST_BYTES - bytes_kept.get())?;
            bytes_kept.update(|kept| kept + size);
            let mut bytes = vec![0; size as usize];
            file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
        };
        let sections = ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: read(".eh_frame").map(Bytes::from),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: read(".eh_frame_hdr").map(Bytes::from),
            ..ExplicitModuleSectionInfo::default()
        };
        let segments: Vec<_> = elf
            .segments()
            .map(|it| {
                let (offset, size) = it.file_range();
                Segment {
                    offsets: offset..offset.saturating_add(size),
                    address: it.address(),
                    is_code: it.permissions().executable(),
                }
            })
            .collect();
        // Reading each name apart is slow, and few files have any of these.
        let has_symbols = read(".dynstr").is_some_and(|names| {
            names
                .split(|&byte| byte == 0)
                .any(|name| RUNTIME_SYMBOLS.iter().any(|it| name.starts_with(it.as_bytes())))
        });
        let defined = elf.dynamic_symbols().filter(|it| {
            has_symbols && it.is_definition() && it.kind() == object::SymbolKind::Data
        });
        let symbols = defined
            .filter_map(|it| Some((it.name().ok()?.to_owned(), it.address())))
            .filter(|(name, _)| RUNTIME_SYMBOLS.iter().any(|it| name.starts_with(it)))
            .collect();
        let go = go::Program::find(&elf, read, &Contents(&file, &segments));
        let build_id = elf.build_id().ok().flatten().filter(|id| id.len() <= 64).map(Vec::from);
        drop(elf);
        let mut prefix = ElfPrefix::new_zeroed();
        let prefix_hash = Contents(&file, &segments)
            .fill(0, prefix.as_mut_bytes())
            .map(|()| hash_words(0, &prefix));
        let image = Image::File(Elf {
            name: mapping.name(),
            version: Elf::version_of(&file),
            file,
            is_library: mapping.is_system_library(),
            build_id,
        });
        Some(Self {
            image: Arc::new(image),
            sections,
            segments,
            prefix_hash,
            symbols,
            go,
            go_frames: RefCell::default(),
        })
    }

    pub fn is_overwritten(&self) -> bool {
        matches!(&*self.image, Image::File(elf) if elf.is_overwritten())
    }

    /// Whether `object` can be this file, loaded at `bias`.
    pub fn matches_object(&self, object: &SharedObject, bias: u64) -> bool {
        object.bias == bias
            && (object.prefix_hash == SharedObject::UNKNOWN_HASH
                || self.prefix_hash.is_none_or(|hash| hash == object.prefix_hash))
    }

    /// What to add to the file's addresses, to get those of the process that has `mapping`.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        let mapped_end = mapping.offset + (mapping.addresses.end - mapping.addresses.start);
        let is_mapped = |it: &&Segment| {
            it.is_code && it.offsets.start < mapped_end && mapping.offset < it.offsets.end
        };
        let segment = self.segments.iter().find(is_mapped)?;
        Some(
            mapping
                .addresses
                .start
                .wrapping_sub(mapping.offset)
                .wrapping_add(segment.offsets.start)
                .wrapping_sub(segment.address),
        )
    }

    pub fn module(&self, mapping: &Mapping, bias: u64) -> Module<Bytes> {
        Module::new(String::new(), mapping.addresses.clone(), bias, self.sections.clone())
    }

    /// Innermost first; `None` if `address` is not in Go's code.
    pub fn go_frames(&self, address: u64) -> Option<Vec<Frame>> {
        let (Some(go), Image::File(Elf { name, file, .. })) = (&self.go, &*self.image) else {
            return None;
        };
        let find = || go.frames(&Contents(file, &self.segments), name, address);
        self.go_frames.borrow_mut().entry(address).or_insert_with(find).clone()
    }
}
