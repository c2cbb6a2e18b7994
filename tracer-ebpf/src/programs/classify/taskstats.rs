//! Recognises a taskstats request among the messages that a process sends.

use tracer_ebpf::{calls::Call, source::SourceId};
use zerocopy::FromBytes;

use crate::{
    kernel::{config::config, task::Task},
    state::thread::Target,
};

/// A netlink header, a generic netlink header and one 32-bit attribute.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Request {
    length: u32,
    family: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
    command: u8,
    version_and_reserved: [u8; 3],
    attribute_length: u16,
    attribute: u16,
    id: u32,
}

impl Request {
    /// The source, if this asks for the statistics of a thread or a process.
    #[inline(always)]
    pub fn source(&self, caller: Task) -> Option<(SourceId, Target)> {
        // From include/uapi/linux/taskstats.h.
        const GET: u8 = 1;
        const BY_PID: u16 = 1;
        const BY_TGID: u16 = 2;
        if u32::from(self.family) != config!(taskstats_family)
            || self.command != GET
            || !matches!(self.attribute, BY_PID | BY_TGID)
        {
            return None;
        }
        Some(Target::of_call(caller, Call::Taskstats, self.id))
    }
}
