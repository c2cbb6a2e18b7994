//! Names the Python frames whose addresses the kernel side has copied.

mod code;
mod layout;
mod lines;

use std::path::Path;

use foldhash::HashMap;
use tracer_ebpf::python::{Frames, Offsets};

use self::{code::Code, layout::Layout};
use super::memory::Memory;
use crate::recording::Frame;

/// Of the names and tables of one process. Past this, they are read afresh.
const MOST_BYTES: usize = 2 << 20;

pub struct Python {
    layout: Layout,
    runtime: u64,
    /// By address and fingerprint.
    known: HashMap<(u64, u64), Code>,
    bytes_kept: usize,
}

/// The frames that one call of the interpreter's loop is running, innermost first.
pub struct Call {
    pub frames: Vec<Frame>,
    /// An address in that call's part of the stack.
    pub place: u64,
}

impl Python {
    /// `symbol` gives the address of one of the interpreter's variables.
    pub fn find(memory: &impl Memory, symbol: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        const RELEASE_CANDIDATE: u64 = 0xc0;
        let runtime = symbol("_PyRuntime")?;
        let minor = match symbol("Py_Version") {
            // Earlier builds of a version have other layouts.
            Some(address) => {
                memory
                    .word(address, 0)
                    .filter(|it| it >> 24 == 3 && it & 0xff >= RELEASE_CANDIDATE)?
                    >> 16
                    & 0xff
            }
            // That came with 3.11, and this with 3.10.
            None => symbol("PyExc_EncodingWarning").map(|_| 10)?,
        };
        Some(Self {
            layout: Layout::of(minor, memory, runtime)?,
            runtime,
            known: HashMap::default(),
            bytes_kept: 0,
        })
    }

    /// What the kernel side needs; `None` until the interpreter has started.
    pub fn threads(&self, memory: &impl Memory) -> Option<(u64, Offsets)> {
        let interpreter = memory
            .word(self.runtime, self.layout.runtime_main_interpreter)
            .filter(|&it| it != 0)?;
        Some((interpreter.checked_add(self.layout.interpreter_threads)?, self.layout.offsets))
    }

    /// Innermost first.
    pub fn calls(
        &mut self,
        memory: &impl Memory,
        stack: &impl Memory,
        sampled: &Frames,
    ) -> Vec<Call> {
        /// From 3.12, such an owner marks a frame that the loop keeps on the C stack, and that runs no code.
        const OWNED_BY_C: u64 = 3;
        let (mut calls, mut frames, mut c_frame) = (Vec::new(), Vec::new(), sampled.c_frame);
        for frame in sampled.frames.iter().take(sampled.count as usize) {
            if self.layout.minor >= 12 && frame.mark >= OWNED_BY_C {
                calls.push(Call { frames: std::mem::take(&mut frames), place: frame.address });
                continue;
            }
            // From 3.13, a call of a class goes through a frame of the interpreter's own.
            let is_shim =
                |frame: &Frame| frame.file.as_ref().is_some_and(|it| it.raw() == "__init__");
            frames.extend(Some(self.name(memory, frame)).filter(|frame| !is_shim(frame)));
            if self.layout.minor == 10 || (self.layout.minor == 11 && frame.mark != 0) {
                calls.push(Call { frames: std::mem::take(&mut frames), place: c_frame });
                c_frame = stack.word(c_frame, self.layout.c_frame_previous()).unwrap_or(u64::MAX);
            }
        }
        calls.extend((!frames.is_empty()).then_some(Call { frames, place: u64::MAX }));
        adopt_application(&mut calls);
        calls
    }

    fn name(&mut self, memory: &impl Memory, frame: &tracer_ebpf::python::Frame) -> Frame {
        let key = (frame.code, frame.fingerprint);
        if !self.known.contains_key(&key)
            && let Some(code) = Code::read(memory, &self.layout, key.0, key.1)
        {
            self.bytes_kept += code.bytes_kept();
            if self.bytes_kept > MOST_BYTES {
                (self.known, self.bytes_kept) = Default::default();
            }
            self.known.insert(key, code);
        }
        let code = self.known.get(&key);
        code.map_or_else(
            || Frame::unnamed(Frame::PYTHON),
            |code| code.frame(&self.layout, frame.code, frame.instruction),
        )
    }
}

/// If the user's only code is a launcher, the installed package that it starts is the user's.
fn adopt_application(calls: &mut [Call]) {
    let is_in = |frame: &Frame, directory| {
        frame.file.as_ref().is_some_and(|file| file.raw().contains(directory))
    };
    let outermost_first = || calls.iter().flat_map(|call| &call.frames).rev();
    let is_own = |frame: &Frame| frame.is_named() && !frame.is_library;
    let is_launcher = |frame: &Frame| {
        let path = Path::new(frame.file.as_ref().map_or("", |file| file.raw()));
        frame.function.raw() == "<module>"
            && path.extension().is_none_or(|it| it != "py")
            && path.parent().is_some_and(|it| it.ends_with("bin"))
    };
    if !outermost_first().filter(|frame| is_own(frame)).all(is_launcher) {
        return;
    }
    let package = outermost_first()
        .find(|frame| is_in(frame, "-packages/"))
        .and_then(|it| it.function.raw().split('.').next());
    let Some(prefix) = package.map(|package| format!("{package}.")) else { return };
    calls
        .iter_mut()
        .flat_map(|call| &mut call.frames)
        .filter(|it| it.function.raw().starts_with(&prefix))
        .for_each(|it| it.is_library = false);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_the_users_only_if_a_launcher_starts_it() {
        let is_adopted = |script: &str| {
            let frame = |function: &str, file: &str, is_library| Frame {
                function: function.into(),
                file: Some(file.into()),
                is_library,
                ..Frame::unnamed(Frame::PYTHON)
            };
            let inner = frame("glances.main", "/v/site-packages/glances/__init__.py", true);
            let mut calls =
                [Call { frames: vec![inner, frame("<module>", script, false)], place: 0 }];
            adopt_application(&mut calls);
            !calls[0].frames[0].is_library
        };
        assert!(is_adopted("/usr/local/bin/glances") && is_adopted("bin/glances"));
        assert!(!is_adopted("/usr/local/bin/watch.py") && !is_adopted("/home/robin/watch"));
    }
}
