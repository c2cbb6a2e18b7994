//! Says which source a call asks.

pub mod call;
pub mod file;
pub mod mounts;
pub mod name;
pub mod netlink;
pub mod ordinary_paths;
pub mod path;
pub mod process_file;
pub mod taskstats;
