//! The map that keeps a [`Thread`] with each task.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE},
    helpers::generated::bpf_task_storage_get,
    macros::btf_map,
};

use super::thread::Thread;
use crate::kernel::task::Task;

/// aya has no task storage map, so this spells out the BTF definition of one.
#[repr(C)]
pub struct ThreadStorage {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
    key: *const i32,
    value: *const Thread,
}

// SAFETY: the pointers only carry types, and are never read.
unsafe impl Sync for ThreadStorage {}

#[btf_map]
static THREADS: ThreadStorage = ThreadStorage {
    r#type: ptr::null(),
    map_flags: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
};

/// The current task, and exclusive access to its [`Thread`].
pub struct Caller {
    pub task: Task,
    /// The cookie of the hooked function; 0 on a tracepoint.
    pub hook: u8,
    _private: (),
}

impl Caller {
    /// # Safety
    ///
    /// No reference to the task's [`Thread`] may be live, and no other `Caller` may be used while this
    /// one is. Only a task's own programs access its state, so one `Caller` for each run is enough.
    #[inline(always)]
    pub unsafe fn new(hook: u8) -> Self {
        Self { task: Task::current(), hook, _private: () }
    }

    /// # Safety
    ///
    /// As for [`Self::new`].
    #[inline(always)]
    pub unsafe fn for_task(task: Task, hook: u8) -> Self {
        Self { task, hook, _private: () }
    }

    #[inline(always)]
    pub fn get_state(&mut self) -> Option<&mut Thread> {
        self.look_up_state(0)
    }

    #[inline(always)]
    pub fn get_or_create_state(&mut self) -> Option<&mut Thread> {
        const CREATE: u64 = 1;
        self.look_up_state(CREATE)
    }

    /// The state if it `is_valid`, and otherwise the state after `repair`, if that returns true.
    /// `repair` is told whether there was a state.
    #[inline(always)]
    pub fn get_or_repair_state(
        &mut self,
        is_valid: impl FnOnce(&Thread) -> bool,
        repair: impl FnOnce(bool) -> bool,
    ) -> Option<&mut Thread> {
        match self.get_state().map(|thread| (is_valid(thread), ptr::from_mut(thread))) {
            // SAFETY: the pointer was just made from a borrow of `self`, which the result extends.
            Some((true, thread)) => Some(unsafe { &mut *thread }),
            state => repair(state.is_some()).then(|| self.get_state())?,
        }
    }

    #[inline(always)]
    fn look_up_state(&mut self, flags: u64) -> Option<&mut Thread> {
        let map = ptr::from_ref(&THREADS).cast_mut().cast();
        // SAFETY: zeros are a `Thread`, and the result borrows `self`, so it is the only reference.
        unsafe {
            bpf_task_storage_get(map, self.task.as_ptr(), ptr::null_mut(), flags)
                .cast::<Thread>()
                .as_mut()
        }
    }
}
