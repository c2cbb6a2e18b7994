//! Times calls, and adds them to their slots.

pub mod accounting;
pub mod activity;
pub mod calls;
pub mod content_hash;
pub mod cost_factors;
pub mod dumps;
pub mod estimates;
pub mod evicted_files;
pub mod histograms;
pub mod identity;
pub mod interpreters;
pub mod link_map;
pub mod open_files;
pub mod process_time;
pub mod python_frames;
pub mod read_sequences;
pub mod slot_allocator;
pub mod stacks;
pub mod stalls;
pub mod targets;
