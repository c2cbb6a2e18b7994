//! What the programs keep between calls.

pub mod bystanders;
mod cgroup_scope;
pub mod events;
pub mod maps;
pub mod scope;
pub mod storage;
pub mod thread;
