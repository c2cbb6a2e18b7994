//! Tells the kernel side where each Python process keeps its frames.

use tracer_ebpf::{
    python::{Interpreter, Offsets, place_of},
    slot::ProcessKey,
};

use super::mapped::Mapped;

pub struct Interpreters(pub(super) Mapped<Interpreter>);

impl Interpreters {
    /// `threads` is the address of the pointer to the interpreter's first thread.
    pub fn set_metadata(&self, process: ProcessKey, threads: u64, offsets: Offsets) {
        let place = &self.0[place_of(process)];
        if place.process.get() != process.0 {
            place.process.set(0);
            place.threads.set(threads);
            // SAFETY: only one thread has `self`, and the kernel side only reads.
            unsafe { place.offsets.get().write_volatile(offsets) };
            place.process.set(process.0);
        }
    }
}
