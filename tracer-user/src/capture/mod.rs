//! From the kernel to a recording: a `session` attaches the `probes`, and `collect`s their counts.

mod collect;
pub mod probes;
pub mod session;
mod stacks;
