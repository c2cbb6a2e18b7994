//! The instructions with which the programs read a word of the kernel's memory, and what the loader
//! puts in their place where the kernel has `bpf_rdonly_cast`.
//!
//! Each takes the address in r3, and a zeroed word of the stack in r1. Each leaves the value in either
//! that word or r0, and 0 in the other. The first calls a helper. The verifier turns the second into a
//! plain load, which gives 0 if it faults.

pub type Instruction = [u8; 8];

const fn instruction(opcode: u8, to: u8, from: u8, immediate: u32) -> Instruction {
    let [a, b, c, d] = immediate.to_le_bytes();
    [opcode, from << 4 | to, 0, 0, a, b, c, d]
}

// From the kernel's `Documentation/bpf/standardization/instruction-set.rst`.
const MOVE: u8 = 0xbf;
const SET: u8 = 0xb7;
const CALL: u8 = 0x85;
const OF_KERNEL_FUNCTION: u8 = 2;
pub const PROBE_READ_KERNEL: u32 = 113;

/// Each size in bytes, and the opcode that loads it.
pub const LOADS: [(u32, u8); 4] = [(1, 0x71), (2, 0x69), (4, 0x61), (8, 0x79)];

/// No compiler would write this: the first instruction does nothing, and the last drops the result.
pub const fn by_helper(size: u32) -> [Instruction; 4] {
    [
        instruction(MOVE, 3, 3, 0),
        instruction(SET, 2, 0, size),
        instruction(CALL, 0, 0, PROBE_READ_KERNEL),
        instruction(SET, 0, 0, 0),
    ]
}

/// The ids are in the kernel's BTF: of that function, and of any struct that begins with a 64-bit number.
pub const fn by_cast(load: u8, function_id: u32, struct_id: u32) -> [Instruction; 4] {
    [
        instruction(MOVE, 1, 3, 0),
        instruction(SET, 2, 0, struct_id),
        instruction(CALL, 0, OF_KERNEL_FUNCTION, function_id),
        instruction(load, 0, 0, 0),
    ]
}

/// Copies the current task's address from r1 to r0.
pub const TASK_AS_IT_IS: [Instruction; 3] =
    [instruction(MOVE, 1, 1, 0), instruction(SET, 2, 0, 0), instruction(MOVE, 0, 1, 0)];

/// The same, and the verifier trusts the copy no longer. For each pointer that is loaded through a
/// trusted one, it searches all the kernel's types four times.
pub const fn task_by_cast(function_id: u32, task_struct_id: u32) -> [Instruction; 3] {
    [
        instruction(MOVE, 1, 1, 0),
        instruction(SET, 2, 0, task_struct_id),
        instruction(CALL, 0, OF_KERNEL_FUNCTION, function_id),
    ]
}

/// Takes a kprobe's context in r1, and gives 0: the program runs at a function's entry.
pub const IS_NEVER_RETURN: [Instruction; 3] =
    [instruction(MOVE, 1, 1, 0), instruction(SET, 2, 0, 1), instruction(SET, 0, 0, 0)];

/// The same for a kprobe.session program. `function_id` is that of `bpf_session_is_return`.
pub const fn call_is_return(function_id: u32) -> [Instruction; 3] {
    [IS_NEVER_RETURN[0], IS_NEVER_RETURN[1], instruction(CALL, 0, OF_KERNEL_FUNCTION, function_id)]
}
