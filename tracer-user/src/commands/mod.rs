//! The command line: one module for each subcommand.

mod bench;
mod child;
mod console;
mod deliver;
mod diff;
mod doctor;
mod generate;
mod options;
pub mod outputs;
mod report;
mod run;
mod serve;
mod signal_forwarder;
mod signal_monitor;
mod signals;
mod watcher;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::console::say;

/// Shows what CPU-time queries and /proc reads cost on a live Linux host, and who pays
#[derive(Parser)]
#[command(name = "tracer", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show what the loader and the kernel programs are doing
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Trace the host, some processes, a cgroup or a command (needs root)
    Run(run::Arguments),
    /// Time every way of asking for CPU time, the fast paths included
    Bench(bench::Arguments),
    #[command(hide = true)]
    BenchWorker { job: String },
    #[command(hide = true)]
    SignalMonitor,
    /// Show, merge or export saved recordings
    Report(report::Arguments),
    /// Compare two recordings: did the fix work?
    Diff(diff::Arguments),
    /// Trace continuously, and serve Prometheus metrics (needs root)
    Serve(serve::Arguments),
    /// List what this host supports
    Doctor,
    /// Print the manual page, or completions for a shell
    Generate { document: generate::Document },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    crate::os::own_process::use_built_in_name_services();
    console::start_logging(cli.verbose);
    let outcome = match cli.command {
        Command::Run(arguments) => block_on(run::run(arguments)),
        Command::Bench(arguments) => block_on(bench::run(arguments)),
        Command::BenchWorker { job } => bench::work(&job),
        Command::SignalMonitor => signal_monitor::run(),
        Command::Report(arguments) => report::run(&arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Serve(arguments) => block_on(serve::run(arguments)),
        Command::Generate { document } => generate::run(document),
        Command::Doctor => doctor::run(),
    };
    outcome.unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn block_on(task: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(task)
}
