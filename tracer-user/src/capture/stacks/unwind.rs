//! Keeps each sampled process's map of its code up to date, and unwinds its samples with it.

use std::{
    cell::Cell,
    collections::hash_map::Entry,
    fs::File,
    ops::Range,
    os::unix::fs::MetadataExt,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tracer_ebpf::{event::UserStack, slot::ProcessKey};

use super::{
    RawStack,
    binary::Binary,
    images,
    images::{Image, Mapping, PerfMap},
    process::{Cache, Code, Process, WalkEnd},
};
use crate::capture::probes::maps::Interpreters;

/// Each holds a descriptor for the rest of the run.
const MOST_IMAGES: usize = 400;
const MOST_PROCESSES: usize = 256;
const MOST_COMPILERS: usize = 50_000;
/// Reading a process's mappings takes its address-space lock, so it is done sparingly: the least time
/// between two reads is in this range, and short only while the process is new and still loading code.
const BETWEEN_READS: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(250);
/// Covers replaced code that the dynamic linker does not list.
const MAPPINGS_LAST: Duration = Duration::from_secs(2);

pub struct Unwinder {
    interpreters: Interpreters,
    processes: HashMap<ProcessKey, Known>,
    /// By device and inode.
    files: HashMap<(String, u64), Rc<Binary>>,
    generated: HashMap<ProcessKey, Arc<Image>>,
    /// Where those may write perf maps, by device and inode.
    directories: HashMap<(u64, u64), Arc<File>>,
    descriptors: usize,
    bytes_kept: Cell<u64>,
    cache: Cache,
}

struct Known {
    process: Process,
    first_read_at: Instant,
    read_at: Instant,
}

impl Unwinder {
    pub fn new(interpreters: Interpreters) -> Self {
        let (processes, files, generated, directories, bytes_kept, cache) = Default::default();
        Self {
            interpreters,
            processes,
            files,
            generated,
            directories,
            descriptors: 0,
            bytes_kept,
            cache,
        }
    }

    pub fn unwind(&mut self, sample: &UserStack) -> Option<RawStack> {
        let (key, now) = (sample.slot.process, Instant::now());
        let fresh = || Known { process: Process::default(), first_read_at: now, read_at: now };
        let mut known = self.processes.remove(&key).unwrap_or_else(fresh);
        let (mut stack, end) = known.process.walk(sample, &mut self.cache);
        let pause =
            (known.first_read_at.elapsed() / 8).clamp(BETWEEN_READS.start, BETWEEN_READS.end);
        let refresh_interval = match end {
            WalkEnd::Complete => MAPPINGS_LAST,
            // A library may have been loaded since the last read.
            WalkEnd::UnknownCode => pause,
            WalkEnd::StaleMapping => BETWEEN_READS.start,
        };
        if (stack.is_empty() || known.read_at.elapsed() > refresh_interval)
            && self.read_code(sample, &mut known.process).is_some()
        {
            known.read_at = Instant::now();
            let (new_stack, new_end) = known.process.walk(sample, &mut self.cache);
            // If a library was unloaded after the sample, only the previous mappings describe it.
            if end != WalkEnd::Complete || new_end == WalkEnd::Complete {
                stack = new_stack;
            }
        }
        if sample.python.count == 0 {
            known.process.runtimes.introduce(key, &self.interpreters);
        }
        let is_early = sample.python.is_introduced == 0 && known.process.runtimes.has_python();
        if self.processes.len() >= MOST_PROCESSES {
            self.processes.clear();
        }
        self.processes.insert(key, known);
        (!stack.is_empty())
            .then(|| if is_early { RawStack::Early(stack) } else { RawStack::User(stack) })
    }

    fn read_code(&mut self, sample: &UserStack, process: &mut Process) -> Option<()> {
        let mappings = images::executable_mappings(sample.pid)?;
        // Otherwise the process has gone, or has become another program.
        mappings.iter().find(|mapping| mapping.addresses.contains(&sample.instruction))?;
        (process.unwinder, process.code) = Default::default();
        for mapping in mappings {
            let binary =
                (!mapping.is_generated()).then(|| self.binary(&mapping, sample.pid)).flatten();
            let (binary, bias) = binary
                .and_then(|binary| Some((Rc::clone(&binary), binary.bias(&mapping)?)))
                .unzip();
            if let Some((binary, bias)) = binary.as_ref().zip(bias) {
                process.unwinder.add_module(binary.module(&mapping, bias));
                process.runtimes.look_in(binary, bias, sample.pid);
                // The other libraries can take a while, and the process goes on asking.
                process.runtimes.introduce(sample.slot.process, &self.interpreters);
            }
            let image = match &binary {
                Some(binary) => Some(Arc::clone(&binary.image)),
                None => mapping.is_generated().then(|| self.generated_code(sample)).flatten(),
            };
            let image = image.unwrap_or_else(|| Arc::new(Image::Unreadable(mapping.name())));
            process.code.push(Code {
                addresses: mapping.addresses,
                bias: bias.unwrap_or(0),
                image,
                binary,
            });
        }
        Some(())
    }

    fn generated_code(&mut self, sample: &UserStack) -> Option<Arc<Image>> {
        let key = sample.slot.process;
        if !self.generated.contains_key(&key) && self.generated.len() < MOST_COMPILERS {
            let share = |directory: File| {
                let found = directory.metadata().ok()?;
                match self.directories.entry((found.dev(), found.ino())) {
                    Entry::Occupied(known) => Some(Arc::clone(known.get())),
                    Entry::Vacant(place) => (self.descriptors < MOST_IMAGES).then(|| {
                        self.descriptors += 1;
                        Arc::clone(place.insert(Arc::new(directory)))
                    }),
                }
            };
            let map = PerfMap::of(sample.pid, sample.inner_pid, share)?;
            self.generated.insert(key, Arc::new(Image::Generated(map)));
        }
        self.generated.get(&key).cloned()
    }

    fn binary(&mut self, mapping: &Mapping, pid: u32) -> Option<Rc<Binary>> {
        let key = (mapping.device.clone(), mapping.inode);
        if self.files.get(&key).is_some_and(|known| known.is_overwritten()) {
            self.files.remove(&key);
        }
        if !self.files.contains_key(&key) && mapping.inode != 0 && self.descriptors < MOST_IMAGES {
            let binary = Binary::read(mapping.open(pid)?, mapping, &self.bytes_kept)?;
            self.files.insert(key.clone(), Rc::new(binary));
            self.descriptors += 1;
        }
        self.files.get(&key).cloned()
    }
}
