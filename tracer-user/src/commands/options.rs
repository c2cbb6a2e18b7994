//! Options that several subcommands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser, value_parser};

use super::{deliver::Printing, outputs::Outputs};
use crate::{
    capture::{
        probes,
        probes::{
            Settings,
            scope::{Cgroup, Process, Scope},
        },
    },
    recording::{Engine, Filter, MemoryMode, SamplingMode, group::Grouping},
};

#[derive(Args)]
pub struct TraceOptions {
    /// Trace this process, with all its threads; may be repeated
    #[arg(short, long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Vec<u32>,
    /// Trace this cgroup and all below it: a cgroup v2 directory, or the path that a report prints
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    #[command(flatten)]
    names: NameOptions,
    /// How to hook into the kernel
    #[arg(long, value_enum, default_value_t)]
    engine: EngineChoice,
    /// When to measure the kernel memory of queries
    #[arg(long, value_enum, default_value_t)]
    memory: MemoryMode,
    /// What may be sampled, and so become an estimate, to keep the overhead low
    #[arg(long, value_enum, default_value_t)]
    sampling: SamplingMode,
    /// How many pairs of a thread and a source can be active at once; each takes 2 KB of kernel memory
    #[arg(long, value_name = "N", default_value_t = probes::DEFAULT_SLOTS.get(), value_parser = value_parser!(u16).range(1..))]
    slots: u16,
    /// What to call this host, where its own name will not do, as in a container
    #[arg(long, value_name = "NAME")]
    host_name: Option<String>,
}

#[derive(Args)]
pub struct NameOptions {
    /// Only processes of this name, in which * stands for any text; may be repeated
    #[arg(long, value_name = "GLOB")]
    comm: Vec<String>,
    /// Only processes in this systemd unit or slice; may be repeated
    #[arg(long, value_name = "NAME")]
    unit: Vec<String>,
    /// Only processes in the container whose id starts with this; may be repeated
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    container: Vec<String>,
    /// Only this source, as a report names it, such as '/proc/<pid>/smaps*'; may be repeated
    #[arg(long, value_name = "GLOB")]
    source: Vec<String>,
}

impl NameOptions {
    pub fn filter(&self) -> Filter {
        let globs = |patterns: &[String]| patterns.iter().cloned().map(Into::into).collect();
        Filter {
            pids: Vec::new(),
            comms: globs(&self.comm),
            units: globs(&self.unit),
            containers: self.container.clone(),
            sources: globs(&self.source),
        }
    }
}

#[derive(Args)]
pub struct PrintOptions {
    /// What each row stands for
    #[arg(long, value_enum, default_value_t)]
    by: Grouping,
    /// Report everything, however long that is
    #[arg(long)]
    all: bool,
    /// Print the findings as JSON; `run` prints a line for each interval
    #[arg(long)]
    json: bool,
}

impl PrintOptions {
    pub fn printing(&self) -> Printing {
        Printing {
            grouping: self.by,
            as_json: self.json,
            is_complete: self.all,
            ends_with_table: false,
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum EngineChoice {
    /// The cheapest that counts exactly on this kernel
    #[default]
    Auto,
    /// Hooks on the kernel's own functions, which tax no other reads or syscalls; kprobe where the kernel would skip them
    Fentry,
    /// Slower hooks on the same functions, which preemption does not affect
    Kprobe,
    /// Hooks on every syscall
    Tracepoint,
}

impl TraceOptions {
    /// `command` names the program that tracer will start, if any.
    pub fn settings(&self, command: Option<String>) -> Result<Settings> {
        let scope = Scope {
            processes: self.pid.iter().map(|&pid| Process::open(pid)).collect::<Result<_>>()?,
            cgroup: self.cgroup.as_deref().map(Cgroup::open).transpose()?,
            command,
        };
        let engine = match self.engine {
            EngineChoice::Auto => None,
            EngineChoice::Fentry => Some(Engine::Fentry),
            EngineChoice::Kprobe => Some(Engine::Kprobe),
            EngineChoice::Tracepoint => Some(Engine::Tracepoint),
        };
        Ok(Settings {
            filter: self.names.filter(),
            host_name: self.host_name.clone(),
            slots: self.slots.try_into()?,
            sampling: self.sampling,
            ..Settings::new(scope, engine, self.memory)
        })
    }
}

#[derive(Args)]
pub struct OutputOptions {
    /// Also write this file, in the format of its extension: .json, .html, .txt, .md, .hlog, .csv, .prom, .pb.gz, .svg, .folded, .reversed.svg or .reversed.folded; may be repeated
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Also push the histograms to this OTLP/HTTP endpoint or, with no URL, to OTEL_EXPORTER_OTLP_ENDPOINT or else http://localhost:4318
    #[arg(long, value_name = "URL")]
    otlp: Option<Option<String>>,
}

impl OutputOptions {
    /// Refuses to put a part of a recording in place of the whole.
    pub fn spare(&self, inputs: &[PathBuf]) -> Result<()> {
        let inputs: Vec<_> = inputs.iter().flat_map(std::fs::canonicalize).collect();
        let is_input = |path: &&PathBuf| path.canonicalize().is_ok_and(|it| inputs.contains(&it));
        match self.output.iter().find(is_input) {
            Some(path) => bail!(
                "cannot write {}: a part of it would replace the whole; give another name",
                path.display()
            ),
            None => Ok(()),
        }
    }

    pub fn open(&self) -> Result<Outputs> {
        Outputs::open(&self.output, self.otlp.as_ref().map(Option::as_deref))
    }
}

/// Reads `10s`, `1.5m` or `250ms`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    const SHORTEST: Duration = Duration::from_millis(10);
    const LONGEST: Duration = Duration::from_secs(366 * 86_400);
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    ensure!((SHORTEST..=LONGEST).contains(&duration), "give a time from 10ms to a year");
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_duration_never_panics() {
        crate::os::fuzz::check("1e1", |text| duration(text).is_ok());
        crate::os::fuzz::check("1m 30s", |text| duration(text).is_ok());
    }
}
