//! Walks one process's copied stack, through native code, Go, Java and Python.

use std::{fs::File, ops::Range, rc::Rc, sync::Arc};

use framehop::{CacheNative, UnwinderNative};
use tracer_ebpf::{event::UserStack, slot::ProcessKey};

use super::{
    binary::{Binary, Bytes},
    images::{Address, Image, Location},
    java::Jvm,
    memory::Memory,
    perf_map::Functions,
    python::Python,
    registers::Registers,
};
use crate::{capture::probes::maps::Interpreters, recording::Frame};

const DEEPEST: usize = 256;
/// The frame of a library that was replaced before its mapping could be read.
const UNLOADED: &str = "[unloaded code]";

pub type Cache = CacheNative;

#[derive(Default)]
pub struct Process {
    pub unwinder: UnwinderNative<Bytes>,
    pub code: Vec<Code>,
    pub runtimes: Runtimes,
    perf_map: Functions,
}

/// Why a stack walk ended.
#[derive(Clone, Copy, PartialEq)]
pub enum WalkEnd {
    Complete,
    /// An address is in no known mapping.
    UnknownCode,
    /// A known mapping is not the library that the process had at the time of the sample.
    StaleMapping,
}

/// One mapping.
pub struct Code {
    pub addresses: Range<u64>,
    /// An address less this is one in the image.
    pub bias: u64,
    pub image: Arc<Image>,
    pub binary: Option<Rc<Binary>>,
}

impl Code {
    /// Whether another library was loaded at `address` at the time of `sample`.
    fn is_stale(&self, sample: &UserStack, address: u64) -> bool {
        let objects = sample.libraries.objects.iter().take(sample.libraries.count as usize);
        let loaded = objects
            .filter(|object| {
                object.bias != 0 && (object.bias..object.dynamic_section).contains(&address)
            })
            .max_by_key(|object| object.bias);
        loaded
            .zip(self.binary.as_ref())
            .is_some_and(|(object, binary)| !binary.matches_object(object, self.bias))
    }
}

/// The interpreters in a process, and its memory, which is opened only if it has one.
#[derive(Default)]
pub struct Runtimes {
    memory: Option<File>,
    python: Option<Python>,
    jvm: Option<Jvm>,
}

impl Runtimes {
    /// Looks in a file that the process has mapped with this bias.
    pub fn look_in(&mut self, binary: &Binary, bias: u64, pid: u32) -> Option<()> {
        let address = |name: &str| Some(binary.symbols.get(name)?.wrapping_add(bias));
        if self.memory.is_none() && !binary.symbols.is_empty() {
            self.memory = File::open(format!("/proc/{pid}/mem")).ok();
        }
        let memory = self.memory.as_ref()?;
        if self.python.is_none() {
            self.python = Python::find(memory, address);
        }
        if self.jvm.is_none() {
            self.jvm = Jvm::find(memory, |name| memory.word(address(name)?, 0));
        }
        Some(())
    }

    pub fn has_python(&self) -> bool {
        self.python.is_some()
    }

    /// Has the kernel side copy this process's Python frames from now on.
    pub fn introduce(&self, process: ProcessKey, interpreters: &Interpreters) -> Option<()> {
        let (threads, offsets) = self.python.as_ref()?.threads(self.memory.as_ref()?)?;
        interpreters.set_metadata(process, threads, offsets);
        Some(())
    }
}

impl Process {
    pub fn walk(&mut self, sample: &UserStack, cache: &mut Cache) -> (Vec<Location>, WalkEnd) {
        let copied = sample.stack.get(..sample.blocks as usize).unwrap_or_default().as_flattened();
        let stack = (sample.stack_pointer & !(UserStack::BLOCK as u64 - 1), copied);
        self.perf_map.refresh();
        let Runtimes { memory, python, jvm } = &mut self.runtimes;
        if let Some((jvm, memory)) = jvm.as_mut().zip(memory.as_ref()) {
            jvm.begin_sample(memory, sample.time_ns);
        }
        let calls = python
            .as_mut()
            .zip(memory.as_ref())
            .map(|(python, memory)| python.calls(memory, &stack, &sample.python));
        let mut calls = calls.unwrap_or_default().into_iter().peekable();

        let (mut locations, mut registers, mut end) =
            (Vec::new(), Registers::of(sample), WalkEnd::Complete);
        for _ in 0..DEEPEST {
            if self.is_stale(sample, registers) {
                locations.push(Location::Named(Frame::unnamed(UNLOADED)));
                end = WalkEnd::StaleMapping;
                break;
            }
            let Some((here, caller)) = self.step(&stack, sample.time_ns, registers, cache) else {
                end = WalkEnd::UnknownCode;
                break;
            };
            let caller = caller
                .filter(|it| it.instruction != 0 && it.stack_pointer >= registers.stack_pointer);
            // Python's frames take the place of the call of the interpreter that runs them.
            let before = locations.len();
            while let Some(call) =
                calls.next_if(|call| caller.is_some_and(|it| call.place < it.stack_pointer))
            {
                locations.extend(call.frames.into_iter().map(Location::Named));
            }
            if locations.len() == before {
                locations.extend(here);
            }
            let Some(caller) = caller else { break };
            registers = caller;
        }
        // The copy of the stack may have ended before these.
        locations.extend(calls.flat_map(|call| call.frames).map(Location::Named));
        (locations, end)
    }

    fn find_code(code: &[Code], address: u64) -> Option<&Code> {
        code.iter().find(|code| code.addresses.contains(&address))
    }

    fn is_stale(&self, sample: &UserStack, registers: Registers) -> bool {
        registers.place().map(|it| it.address_for_lookup()).is_some_and(|address| {
            Self::find_code(&self.code, address).is_some_and(|code| code.is_stale(sample, address))
        })
    }

    /// What is at `registers`, and its caller's. `None` if the code is unknown.
    fn step(
        &mut self,
        stack: &impl Memory,
        sample_ns: u64,
        registers: Registers,
        cache: &mut Cache,
    ) -> Option<(Vec<Location>, Option<Registers>)> {
        let named = |frames: Vec<_>| frames.into_iter().map(Location::Named).collect();
        let place = registers.place()?;
        let code = Self::find_code(&self.code, place.address_for_lookup());
        if let Runtimes { memory: Some(memory), jvm: Some(jvm), .. } = &mut self.runtimes
            && code.is_none_or(|code| code.binary.is_none())
            && let Some((frames, caller)) = jvm.step(memory, stack, registers)
        {
            return Some((named(frames), caller));
        }
        let Code { bias, image, binary, .. } = code?;
        let address = place.address_for_lookup().wrapping_sub(*bias);
        if let Some(binary) = binary
            && let Some((go, frames)) = binary.go.as_ref().zip(binary.go_frames(address))
        {
            return Some((named(frames), go.caller(stack, address, registers)));
        }
        let mut unwound = registers.for_framehop();
        let returns_to = self
            .unwinder
            .unwind_frame(place, &mut unwound, cache, &mut |at| stack.word(at, 0).ok_or(()));
        let caller =
            returns_to.ok().flatten().map(|place| Registers::after_framehop(place, unwound));
        // Generated code is named now, because its addresses may be reused.
        let frame = match &**image {
            Image::Generated(map) => self.perf_map.find_frame(map, address, sample_ns),
            _ => None,
        };
        let unresolved = || Location::Code(Address { image: Arc::clone(image), address });
        Some((vec![frame.map_or_else(unresolved, Location::Named)], caller))
    }
}
