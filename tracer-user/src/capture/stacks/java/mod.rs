//! Names and unwinds Java's frames by reading HotSpot's own tables from outside. The JVM is not touched.

mod code_cache;
mod gc_epoch;
mod method;
mod stream;
mod structs;

use std::rc::Rc;

use foldhash::HashMap;

use self::{
    code_cache::{CodeCache, Segment},
    gc_epoch::GcEpoch,
    method::Method,
    structs::Structs,
};
use super::{
    memory::Memory,
    read_clock_ns,
    registers::{ADDRESS_BITS, Registers},
};
use crate::recording::Frame;

/// Of the names and tables of one process. Past this, they are read afresh.
const MOST_BYTES: usize = 8 << 20;

pub struct Jvm {
    structs: Structs,
    jdk: u64,
    /// These two outlive the process, for its last samples.
    call_sites: HashMap<u64, CachedCallSite>,
    methods: HashMap<u64, CachedMethod>,
    bytes_kept: usize,
    gc_epoch: GcEpoch,
    /// The time of the sample that is being unwound.
    sample_ns: u64,
}

/// What is at a return address.
enum CallSite {
    Interpreter,
    /// A stub has no frames.
    Code {
        frames: Vec<Frame>,
        frame_bytes: u64,
    },
}

/// Distinguishes a `CodeBlob` from a later one at the same address.
#[derive(Clone, Copy, PartialEq)]
struct BlobIdentity {
    address: u64,
    name: u64,
    /// `None` for a stub.
    compile_id: Option<u64>,
}

struct CachedCallSite {
    call_site: Rc<CallSite>,
    segment: Segment,
    blob: BlobIdentity,
    /// An earlier sample may belong to the previous code at this address. 0 if there was none.
    valid_from_ns: u64,
}

struct CachedMethod {
    method: Method,
    /// The GC count at which the method was last known to be loaded.
    validated_gc_count: Option<u64>,
    /// Another method has had this address.
    is_address_reused: bool,
}

impl Jvm {
    /// `exported` gives the value of a variable of `libjvm.so`.
    pub fn find(memory: &impl Memory, exported: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let structs = Structs::read(memory, exported)?;
        let jdk = structs
            .get(memory, 0, "Abstract_VM_Version::_vm_major_version")
            .filter(|&jdk| jdk >= 17)?;
        Some(Self {
            structs,
            jdk,
            call_sites: HashMap::default(),
            gc_epoch: GcEpoch::default(),
            sample_ns: 0,
            methods: HashMap::default(),
            bytes_kept: 0,
        })
    }

    /// Must precede the calls of [`Self::step`] for the sample at `sample_ns`.
    pub fn begin_sample(&mut self, memory: &impl Memory, sample_ns: u64) {
        self.sample_ns = sample_ns;
        self.update_gc_epoch(memory);
    }

    fn update_gc_epoch(&mut self, memory: &impl Memory) {
        let heap = self.structs.get(memory, 0, "Universe::_collectedHeap");
        let count = heap
            .and_then(|heap| self.structs.get(memory, heap, "CollectedHeap::_total_collections"));
        self.gc_epoch.update(count, read_clock_ns());
    }

    /// The frames at `registers`, innermost first, and the caller's registers. `None` if the code is not the JVM's.
    pub fn step(
        &mut self,
        memory: &impl Memory,
        stack: &impl Memory,
        registers: Registers,
    ) -> Option<(Vec<Frame>, Option<Registers>)> {
        if self.bytes_kept > MOST_BYTES {
            (self.call_sites, self.methods, self.bytes_kept) = Default::default();
        }
        let local = |slot: u64| stack.word(registers.frame_pointer.checked_sub(8 * slot)?, 0);
        // Every frame ends with the saved frame pointer and the return address.
        let caller = |link: u64, stack_pointer: Option<u64>| {
            let (frame_pointer, instruction) =
                (stack.word(link, 0)?, stack.word(link, 8)? & ADDRESS_BITS);
            Some(Registers {
                instruction,
                stack_pointer: stack_pointer.unwrap_or(link + 16),
                frame_pointer,
                ..Registers::default()
            })
        };
        Some(match &*self.resolve_call_site(memory, registers.instruction)? {
            CallSite::Interpreter => {
                let jdk = self.jdk;
                let frame = self.resolve_method(memory, local(3)?).map(|method| {
                    // The slot of the bytecode pointer depends on the architecture and the version.
                    let pointer = [8, 9]
                        .into_iter()
                        .filter_map(local)
                        .find(|it| method.bytecodes.contains(it));
                    method.frame(jdk, pointer.map(|pointer| pointer - method.bytecodes.start))
                });
                (
                    vec![frame.unwrap_or_else(|| Frame::unnamed(Frame::JAVA))],
                    caller(registers.frame_pointer, local(1)),
                )
            }
            CallSite::Code { frames, frame_bytes: 0 } => {
                (frames.clone(), caller(registers.frame_pointer, None))
            }
            CallSite::Code { frames, frame_bytes } => (
                frames.clone(),
                caller(registers.stack_pointer.checked_add(*frame_bytes)?.checked_sub(16)?, None),
            ),
        })
    }

    fn resolve_call_site(&mut self, memory: &impl Memory, address: u64) -> Option<Rc<CallSite>> {
        let cache = CodeCache { memory, structs: &self.structs, jdk: self.jdk };
        let cached = self.call_sites.get(&address);
        let segment = cached.map(|it| it.segment).or_else(|| cache.find_segment(address))?;
        let read_identity = |is_compiled: bool| {
            let address = cache.find_blob(segment)?;
            let compile_id =
                is_compiled.then(|| cache.get(address, "nmethod::_compile_id")).flatten();
            Some(BlobIdentity { address, name: cache.get(address, "CodeBlob::_name")?, compile_id })
        };
        // The JVM frees compiled code and reuses its space. The interpreter is permanent.
        if let Some(cached) = cached
            && (matches!(*cached.call_site, CallSite::Interpreter)
                || read_identity(cached.blob.compile_id.is_some())
                    .is_none_or(|it| it == cached.blob))
        {
            return (cached.valid_from_ns <= self.sample_ns).then(|| Rc::clone(&cached.call_site));
        }
        let kind = memory.text(read_identity(false)?.name)?;
        let is_compiled = kind.ends_with("nmethod");
        let blob = read_identity(is_compiled)?;
        let valid_from_ns = cached.map_or(0, |_| read_clock_ns());
        let frame_bytes =
            8 * (cache.get(blob.address, "CodeBlob::_frame_size")? as i32).max(0) as u64;
        let call_site = Rc::new(if kind == "Interpreter" {
            CallSite::Interpreter
        } else if is_compiled {
            let outermost = cache.get(blob.address, "nmethod::_method|CompiledMethod::_method")?;
            let scopes = cache
                .scopes(blob.address, address)
                .filter(|it| it.last().is_some_and(|it| it.0 == outermost));
            // The method cache may predate this compilation.
            let read_frame = |(method, index)| {
                Method::read(memory, &self.structs, method)
                    .map_or_else(|| Frame::unnamed(Frame::JAVA), |it| it.frame(self.jdk, index))
            };
            let frames =
                scopes.unwrap_or(vec![(outermost, None)]).into_iter().map(read_frame).collect();
            CallSite::Code { frames, frame_bytes }
        } else {
            CallSite::Code { frames: Vec::new(), frame_bytes }
        });
        self.bytes_kept += 512;
        let cached =
            CachedCallSite { call_site: Rc::clone(&call_site), segment, blob, valid_from_ns };
        self.call_sites.insert(address, cached);
        (valid_from_ns <= self.sample_ns).then_some(call_site)
    }

    /// Returns `None` if the `Method` at `address` may not be the one that was sampled.
    fn resolve_method(&mut self, memory: &impl Memory, address: u64) -> Option<&Method> {
        let gc_count = self.gc_epoch.get_stable_count(self.sample_ns);
        let constant_part = self.structs.get(memory, address, "Method::_constMethod");
        let is_current = self.methods.get(&address).is_some_and(|cached| {
            gc_count.is_some()
                && cached.validated_gc_count == gc_count
                && constant_part == Some(cached.method.constant_part)
        });
        if !is_current {
            self.reload_method(memory, address);
        }
        let cached = self.methods.get(&address)?;
        (cached.validated_gc_count.is_some() || !cached.is_address_reused).then_some(&cached.method)
    }

    /// Keeps the cached method if the read fails, as it does after the process has exited.
    fn reload_method(&mut self, memory: &impl Memory, address: u64) {
        let method = Method::read(memory, &self.structs, address);
        // A collection may have started during the read.
        self.update_gc_epoch(memory);
        let validated_gc_count =
            method.as_ref().and(self.gc_epoch.get_stable_count(self.sample_ns));
        let cached = self.methods.get_mut(&address);
        let is_address_reused = cached.is_some();
        match (cached, method) {
            (Some(cached), method) if method.as_ref().is_none_or(|it| *it == cached.method) => {
                cached.validated_gc_count = validated_gc_count;
            }
            (_, Some(method)) => {
                self.bytes_kept += method.bytes_kept();
                self.methods.insert(
                    address,
                    CachedMethod { method, validated_gc_count, is_address_reused },
                );
            }
            (_, None) => {}
        }
    }
}
