//! The library behind the `tracer` command. Its interface is the command line and the recording
//! format; these modules may change with any release.
//!
//! Each module uses only those on the lines below its own, which `cargo xtask lint` checks.
//!
//! ```text
//! commands        the command line, signals and the console
//! serve, bench
//! views           the report, the live view and the page
//! export          files and metrics for other programs
//! capture         loads the probes, and sweeps their counts into a recording
//! analysis        findings, remedies and comparisons
//! methods         the ways to ask for CPU time, and timing them
//! recording       the data that every output is made from
//! os              the host, the user and tracer's own process
//! ```

pub mod analysis;
pub mod bench;
pub mod capture;
pub mod commands;
pub mod export;
pub mod methods;
pub mod os;
pub mod recording;
pub mod serve;
pub mod views;
