//! Where each version of CPython keeps what leads to its frames, on 64-bit machines.

use tracer_ebpf::{layout::ABSENT, python::Offsets};

use crate::capture::stacks::memory::Memory;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The 10 of 3.10.
    pub minor: u64,
    pub offsets: Offsets,
    pub runtime_main_interpreter: u64,
    pub interpreter_threads: u64,
    pub code_instructions: u64,
}

const OF_3_10: Layout = Layout {
    minor: 10,
    offsets: Offsets {
        thread_next: 8,
        thread_id: 176,
        thread_c_frame: 48,
        thread_frame: 24,
        c_frame_frame: ABSENT,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 96,
        frame_mark: ABSENT,
        code_name: 112,
        code_lines: 120,
        code_file: 104,
        code_first_line: 40,
        ascii_data: 48,
        unicode_data: 72,
    },
    runtime_main_interpreter: 40,
    interpreter_threads: 8,
    code_instructions: 0,
};

const OF_3_11: Layout = Layout {
    minor: 11,
    offsets: Offsets {
        thread_next: 8,
        thread_id: 152,
        thread_c_frame: 56,
        thread_frame: ABSENT,
        c_frame_frame: 8,
        frame_previous: 48,
        frame_code: 32,
        frame_instruction: 56,
        frame_mark: 68,
        code_name: 128,
        code_lines: 136,
        code_file: 112,
        code_first_line: 72,
        ..OF_3_10.offsets
    },
    runtime_main_interpreter: 48,
    interpreter_threads: 16,
    code_instructions: 184,
};

const OF_3_12: Layout = Layout {
    minor: 12,
    offsets: Offsets {
        thread_id: 136,
        c_frame_frame: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_mark: 70,
        code_first_line: 68,
        ascii_data: 40,
        unicode_data: 56,
        ..OF_3_11.offsets
    },
    interpreter_threads: 72,
    code_instructions: 192,
    ..OF_3_11
};

impl Layout {
    /// `runtime` is the address of `_PyRuntime`.
    pub fn of(minor: u64, memory: &impl Memory, runtime: u64) -> Option<Self> {
        // Where `_Py_DebugOffsets`, at the start of the runtime, lists each offset.
        let (thread, frame, code) = match minor {
            10 => return Some(OF_3_10),
            11 => return Some(OF_3_11),
            12 => return Some(OF_3_12),
            13 => (168, 232, [280, 296, 304, 312, 344]),
            14 => (192, 256, [320, 336, 344, 352, 384]),
            _ => return None,
        };
        // The objects of a build without the global lock have other headers.
        let is_free_threaded = memory.word(runtime, 16)? != 0;
        memory.bytes(runtime, 8).filter(|cookie| cookie == b"xdebugpy" && !is_free_threaded)?;
        let listed = |at| u32::try_from(memory.word(runtime, at)?).ok();
        let [file, name, lines, first_line, instructions] = code.map(listed);
        Some(Self {
            minor,
            offsets: Offsets {
                thread_next: listed(thread)?,
                thread_id: listed(thread + 24)?,
                thread_c_frame: ABSENT,
                thread_frame: listed(thread + 16)?,
                c_frame_frame: ABSENT,
                frame_previous: listed(frame)?,
                frame_code: listed(frame + 8)?,
                frame_instruction: listed(frame + 16)?,
                frame_mark: listed(frame + 32)?,
                code_name: name?,
                code_lines: lines?,
                code_file: file?,
                code_first_line: first_line?,
                ..OF_3_12.offsets
            },
            // It follows the head of the list of interpreters.
            runtime_main_interpreter: u64::from(listed(40)?) + 8,
            interpreter_threads: listed(72)?.into(),
            code_instructions: instructions?.into(),
        })
    }

    /// The offset of a C frame's pointer to the one before it, before 3.12.
    pub fn c_frame_previous(&self) -> u64 {
        if self.minor == 10 { 8 } else { 16 }
    }
}
