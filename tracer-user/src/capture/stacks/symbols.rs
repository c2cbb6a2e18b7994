//! Gives locations their functions and lines.

use std::{
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use blazesym::{
    MaybeDefault,
    symbolize::{
        CodeInfo, Input, Symbolizer,
        source::{Elf, Kernel, Source},
    },
};
use foldhash::HashMap;

use super::{
    debug_info::Allowance,
    debuginfod::Debuginfod,
    images::{Address, Image, Location},
    perf_map::Functions,
    redaction::redact_frame,
};
use crate::{os::foreign_files, recording::Frame};

/// The module of the kernel's frames.
pub const KERNEL: &str = "[kernel]";

#[derive(Default)]
pub struct Symbols {
    symbolizer: Symbolizer,
    known: HashMap<Address, Vec<Frame>>,
    debuginfod: Option<Debuginfod>,
    allowance: Allowance,
    /// Both by the address of their image. The first says whether its DWARF may be read.
    has_debug_info: HashMap<usize, bool>,
    perf_maps: HashMap<usize, Functions>,
}

impl Symbols {
    /// Makes the next look-ups notice what compilers have added to their perf maps.
    pub fn refresh(&mut self) {
        self.perf_maps.values_mut().for_each(Functions::refresh);
    }

    /// From now on, asks these servers for the debug information that a file lacks.
    pub fn use_debuginfod(&mut self, urls: &[String]) {
        if !urls.is_empty() {
            self.known.clear();
            self.debuginfod = Some(Debuginfod::new(urls));
        }
    }

    /// Innermost first, with inlined functions as frames of their own. Every recorded frame is redacted here.
    pub fn frames(&mut self, stack: &[Location]) -> Vec<Frame> {
        let mut frames = Vec::new();
        for location in stack {
            match location {
                Location::Named(frame) => frames.push(frame.clone()),
                Location::Code(Address { image, address })
                    if let Image::Generated(map) = &**image =>
                {
                    let functions = self.perf_maps.entry(Arc::as_ptr(image) as usize).or_default();
                    // The entry was written after the sample, whose time is no longer known.
                    let frame = functions.find_frame(map, *address, 0);
                    frames.push(frame.unwrap_or_else(|| Frame::unnamed(Frame::GENERATED)));
                }
                Location::Code(address) => {
                    let look_up = || {
                        let verdict =
                            self.has_debug_info.entry(Arc::as_ptr(&address.image) as usize);
                        let is_admitted = || matches!(&*address.image, Image::File(elf) if self.allowance.admits(&elf.file));
                        let has_debug_info = *verdict.or_insert_with(is_admitted);
                        look_up(&self.symbolizer, self.debuginfod.as_mut(), has_debug_info, address)
                    };
                    frames.extend_from_slice(
                        self.known.entry(address.clone()).or_insert_with(look_up),
                    );
                }
            }
        }
        frames.into_iter().map(redact_frame).collect()
    }
}

fn look_up(
    symbolizer: &Symbolizer,
    debuginfod: Option<&mut Debuginfod>,
    has_debug_info: bool,
    &Address { ref image, address }: &Address,
) -> Vec<Frame> {
    // Anyone's programs go through the library, and one must not cost the recording.
    let find = |source, input| {
        let found = catch_unwind(AssertUnwindSafe(|| symbolizer.symbolize_single(&source, input)));
        found.ok()?.ok()?.into_sym()
    };
    let in_file = |file: &File, debug_syms| {
        find(
            Source::Elf(Elf { debug_syms, ..Elf::new(foreign_files::path_of(file)) }),
            Input::VirtOffset(address),
        )
    };
    let (module, is_library, found) = match &**image {
        Image::File(elf) => {
            let own = (!elf.is_overwritten()).then(|| in_file(&elf.file, has_debug_info)).flatten();
            let lacks_lines = own.as_ref().is_none_or(|symbol| symbol.code_info.is_none());
            let fetched =
                debuginfod.filter(|_| lacks_lines).and_then(|it| it.file(elf.build_id.as_ref()?));
            (elf.name.clone(), elf.is_library, fetched.and_then(|file| in_file(file, true)).or(own))
        }
        Image::Kernel => {
            let source =
                Source::Kernel(Kernel { vmlinux: MaybeDefault::None, ..Kernel::default() });
            (KERNEL.into(), false, find(source, Input::AbsAddr(address)))
        }
        Image::Unreadable(name) => (name.clone(), false, None),
        Image::Generated(_) => (Frame::GENERATED.into(), false, None),
    };
    let frame = |function: &str, code: Option<&CodeInfo>| Frame {
        function: function.into(),
        module: module.clone(),
        file: code.map(|code| code.file.to_string_lossy().into()),
        line: code.and_then(|code| code.line),
        is_library,
    };
    let Some(symbol) = found else {
        // A kernel address would give away the kernel's layout.
        let offset = matches!(**image, Image::File(_)).then(|| format!("+{address:#x}"));
        return vec![frame(&format!("{}{}", module.raw(), offset.unwrap_or_default()), None)];
    };
    let inlined =
        symbol.inlined.iter().rev().map(|inlined| frame(&inlined.name, inlined.code_info.as_ref()));
    inlined.chain([frame(&symbol.name, symbol.code_info.as_deref())]).collect()
}
