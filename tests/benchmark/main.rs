//! Measures tracer beside its peers, and prints each figure beside its target: `cargo xtask bench`.

mod footprint;
mod gate;
mod history;
mod operations;
mod programs;
mod recordings;
mod stacks;
mod verdict;
mod watchers;
mod workloads;

use anyhow::Result;
use tracer_tests::rig::{self, Rig};

type Section = (&'static str, fn(&Rig) -> Result<()>);

const ON_HOST: &[Section] = &[
    // First, since a child's peak memory counts what its parent had when it began.
    ("start", footprint::start_to_exit),
    ("operations", operations::per_operation),
    ("threads", operations::two_threads),
    ("stacks", stacks::per_query),
    ("go", stacks::large_go_binary),
    ("history", history::day),
    ("steady", footprint::steady_state),
    ("live", footprint::live_view),
    ("redis", programs::redis),
    ("page", recordings::page),
    ("exports", recordings::exports),
    ("shapes", recordings::other_shapes),
    ("scrape", recordings::scrape),
    ("gate", gate::error_rates),
    ("java", programs::java),
];
const IN_GUEST: &[Section] =
    &[("operations", operations::per_operation), ("start", footprint::start_to_exit)];

/// Arguments name the sections to run; none means all.
fn main() -> Result<()> {
    let selected_names: Vec<String> = std::env::args().skip(1).collect();
    let engine = rig::default_engine()?;
    let start_section = |name: &str| {
        let is_selected = selected_names.is_empty() || selected_names.iter().any(|it| it == name);
        is_selected.then(|| println!("\n== {name}, {engine} engine")).is_some()
    };
    for (name, section) in if rig::is_guest() { IN_GUEST } else { ON_HOST } {
        if start_section(name) {
            section(&Rig::new(engine)?)?;
        }
    }
    for workload in workloads::WORKLOADS.iter().filter(|workload| start_section(workload.name)) {
        workload.compare(&Rig::new(engine)?)?;
    }
    verdict::all_met()
}
