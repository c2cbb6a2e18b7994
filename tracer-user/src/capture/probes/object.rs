//! The programs' object, with the cheapest reads of kernel memory that this kernel allows.

use tracer_ebpf::direct_read::{
    IS_NEVER_RETURN, Instruction, LOADS, TASK_AS_IT_IS, by_cast, by_helper, call_is_return,
    task_by_cast,
};
use zerocopy::IntoBytes;

use super::{btf::KernelTypes, sys};

static BUILT: &[u8] = include_bytes!("../../../tracer.bpf.o");

pub const CAST_FUNCTION: &str = "bpf_rdonly_cast";
pub const SESSION_FUNCTION: &str = "bpf_session_is_return";

/// What [`by_cast`] needs.
#[derive(Clone, Copy)]
pub struct Cast {
    function_id: u32,
    struct_id: u32,
    task_struct_id: u32,
}

impl Cast {
    /// Linux has had it since 6.2, but refuses it without its JIT compiler.
    pub fn find(types: &KernelTypes, function_id: Option<u32>) -> Option<Self> {
        const SET_R3_TO_0: Instruction = [0xb7, 3, 0, 0, 0, 0, 0, 0];
        const EXIT: Instruction = [0x95, 0, 0, 0, 0, 0, 0, 0];
        let cast = Self {
            function_id: function_id?,
            struct_id: types.struct_id("timespec64")?,
            task_struct_id: types.struct_id("task_struct")?,
        };
        let probe = [&[SET_R3_TO_0][..], &cast.read(LOADS[0].1), &[EXIT]].concat();
        sys::verify(&probe)
            .inspect_err(|error| log::debug!("no {CAST_FUNCTION}: {error}"))
            .ok()
            .map(|()| cast)
    }

    fn read(self, load: u8) -> [Instruction; 4] {
        by_cast(load, self.function_id, self.struct_id)
    }
}

/// In words, since an ELF parser wants it aligned.
pub struct Object(Vec<u64>);

impl Object {
    /// `session_function_id` is that of [`SESSION_FUNCTION`].
    pub fn new(cast: Option<Cast>, session_function_id: Option<u32>) -> Self {
        let mut words = vec![0u64; BUILT.len().div_ceil(size_of::<u64>())];
        words.as_mut_bytes()[..BUILT.len()].copy_from_slice(BUILT);
        let (instructions, _) = words.as_mut_bytes().as_chunks_mut();
        let mut replace = |old: &[Instruction], new: &[Instruction]| {
            for at in 0..instructions.len() {
                if instructions[at] == old[0] && instructions[at..].starts_with(old) {
                    instructions[at..][..new.len()].copy_from_slice(new);
                }
            }
        };
        if let Some(cast) = cast {
            LOADS.into_iter().for_each(|(size, load)| replace(&by_helper(size), &cast.read(load)));
            replace(&TASK_AS_IT_IS, &task_by_cast(cast.function_id, cast.task_struct_id));
        }
        if let Some(id) = session_function_id {
            replace(&IS_NEVER_RETURN, &call_is_return(id));
        }
        Self(words)
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_read_is_replaced_or_none_is() {
        let count = |object: &Object, wanted: &[u8]| {
            object.bytes().windows(wanted.len()).filter(|it| *it == wanted).count()
        };
        let cast = Cast { function_id: 77_777, struct_id: 88_888, task_struct_id: 99_999 };
        let (plain, direct) = (Object::new(None, None), Object::new(Some(cast), None));
        // The compiler also writes the first instruction alone.
        let reads = |object| -> usize {
            LOADS.iter().map(|&(size, _)| count(object, by_helper(size)[..2].as_flattened())).sum()
        };
        assert!(plain.bytes().starts_with(BUILT) && reads(&plain) > 100);
        let tasks = count(&plain, TASK_AS_IT_IS.as_flattened());
        assert!(tasks > 10 && count(&direct, TASK_AS_IT_IS.as_flattened()) == 0);
        assert_eq!((reads(&direct), count(&direct, &cast.read(0)[2])), (0, reads(&plain) + tasks));
    }
}
