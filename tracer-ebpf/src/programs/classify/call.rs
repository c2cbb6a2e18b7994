//! Says whom a call is about.

use tracer_ebpf::{
    calls::Call,
    source::{About, SourceId},
    target::{Kind, TargetId},
};

use crate::{kernel::task::Task, state::thread::Target};

impl Target {
    /// The source and target of a call that names a task by its id in the caller's namespace, or by 0.
    #[inline(always)]
    pub fn of_call(caller: Task, call: Call, id: u32) -> (SourceId, Self) {
        if id == 0 || caller.is_named_by(id) {
            return (SourceId::call(call, About::Caller), Self::NONE);
        }
        let visible_id = if caller.any().thread_id().is_innermost_tracers() { id } else { 0 };
        (
            SourceId::call(call, About::Other),
            Self { id: TargetId::new(Kind::Numbered, visible_id.into()), ..Self::NONE },
        )
    }
}
