//! Copies the addresses of a Python thread's frames, as they are during its query.

use core::ops::ControlFlow::{Break, Continue};

use aya_ebpf::{btf_maps::Array, helpers::generated::bpf_probe_read_user, macros::btf_map};
use tracer_ebpf::{
    layout::ABSENT,
    python::{
        BYTES_DATA, Frames, INTERPRETERS, Interpreter, MAX_SUFFIX_BYTES, OBJECT_LENGTH, Offsets,
        STRING_STATE, Suffix, extend_fingerprint, place_of,
    },
    slot::ProcessKey,
};

use crate::{
    kernel::{
        config::offset,
        helpers::{opaque, repeat},
        memory::UserAddress,
        task::Task,
    },
    state::{maps::MAPPED, thread::Walk},
};

const MAX_THREADS: u32 = 4096;

#[btf_map]
static PYTHONS: Array<Interpreter, INTERPRETERS, MAPPED> = Array::new();

#[inline(always)]
fn word(object: u64, offset: u32) -> u64 {
    UserAddress(object.wrapping_add(offset.into())).read()
}

#[inline(always)]
fn hash_suffix(fingerprint: &mut u64, start: u64, byte_count: u64, buffer: &mut Suffix) {
    // The mask gives the verifier an upper bound.
    let size = opaque(&byte_count.min(MAX_SUFFIX_BYTES)) & MAX_SUFFIX_BYTES;
    let source = start.wrapping_add(byte_count - size);
    *buffer = Suffix::default();
    // SAFETY: `size` is less than the size of `buffer`.
    unsafe { bpf_probe_read_user(buffer.as_mut_ptr().cast(), size as u32, source as _) };
    *fingerprint = extend_fingerprint(*fingerprint, byte_count, buffer);
}

#[inline(always)]
fn hash_string(fingerprint: &mut u64, string: u64, offsets: &Offsets, buffer: &mut Suffix) {
    let (offset, byte_count) =
        offsets.locate_characters(word(string, STRING_STATE), word(string, OBJECT_LENGTH));
    hash_suffix(fingerprint, string.wrapping_add(offset.into()), byte_count, buffer);
}

#[inline(always)]
pub fn copy(frames: &mut Frames, walk: &mut Walk, process: ProcessKey, task: Task) -> Option<()> {
    (frames.count, frames.c_frame, frames.is_introduced) = (0, 0, 0);
    let python =
        PYTHONS.get(place_of(process) as u32).filter(|it| it.process.get() == process.0)?;
    frames.is_introduced = 1;
    // SAFETY: they are numbers. If the loader is changing them, it will reject what they lead to.
    let offsets = unsafe { &*python.offsets.get() };

    // A `pthread_t` is the thread pointer on x86-64, and lies just below it on arm64.
    let thread_pointer: u64 = task.any().0.read(offset!(task_thread_pointer));
    walk.cursor.0 = word(python.threads.get(), 0);
    repeat(MAX_THREADS, || {
        if walk.cursor.is_null()
            || thread_pointer.wrapping_sub(word(walk.cursor.0, offsets.thread_id)) < 4096
        {
            return Break(());
        }
        walk.cursor.0 = word(walk.cursor.0, offsets.thread_next);
        Continue(())
    });
    let thread = Some(walk.cursor.0)
        .filter(|&it| thread_pointer.wrapping_sub(word(it, offsets.thread_id)) < 4096)?;
    if offsets.thread_c_frame != ABSENT {
        frames.c_frame = word(thread, offsets.thread_c_frame);
    }
    walk.cursor.0 = match offsets.thread_frame {
        ABSENT => word(frames.c_frame, offsets.c_frame_frame),
        offset => word(thread, offset),
    };
    repeat(frames.frames.len() as u32, || {
        let (address, index) = (walk.cursor.0, opaque(&frames.count));
        let Some(frame) = frames.frames.get_mut(index as usize).filter(|_| address != 0) else {
            return Break(());
        };
        // From 3.14 the low bits are tags.
        frame.code = word(address, offsets.frame_code) & !7;
        frame.address = address;
        frame.instruction = word(address, offsets.frame_instruction);
        frame.mark =
            UserAddress(address.wrapping_add(offsets.frame_mark.into())).read::<u8>().into();
        let (code, fingerprint, buffer) = (frame.code, &mut frame.fingerprint, &mut frames.scratch);
        *fingerprint = (word(code, offsets.code_first_line) as u32).into();
        hash_string(fingerprint, word(code, offsets.code_name), offsets, buffer);
        hash_string(fingerprint, word(code, offsets.code_file), offsets, buffer);
        let lines = word(code, offsets.code_lines);
        let start = lines.wrapping_add(BYTES_DATA.into());
        hash_suffix(fingerprint, start, word(lines, OBJECT_LENGTH), buffer);
        frames.count += 1;
        walk.cursor.0 = word(address, offsets.frame_previous);
        Continue(())
    });
    Some(())
}
