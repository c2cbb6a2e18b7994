//! `tracer bench`

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::{
    console::{self, Stream},
    deliver::deliver,
    options,
    options::OutputOptions,
};
use crate::{
    bench,
    bench::{
        Plan,
        worker::{Job, Load},
    },
    methods::Method,
};

#[derive(Args)]
pub struct Arguments {
    /// How many threads ask at once; a list is a sweep
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1", value_parser = value_parser!(u32).range(1..=256))]
    threads: Vec<u32>,
    /// How many more threads sit idle in the process; a list is a sweep
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "0", value_parser = value_parser!(u32).range(..=2000))]
    idle_threads: Vec<u32>,
    /// Only the methods whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    method: Vec<String>,
    /// How long to spend timing, in all
    #[arg(short, long, value_name = "TIME", default_value = "8s", value_parser = options::duration)]
    duration: Duration,
    #[command(flatten)]
    output: OutputOptions,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let outputs = arguments.output.open()?;
    for wanted in &arguments.method {
        let is_known = Method::BENCHED.iter().any(|method| method.name().contains(wanted));
        ensure!(is_known, "no method's name contains \"{wanted}\": `tracer bench` lists them all");
    }
    let is_wanted = |name: &str| {
        arguments.method.is_empty() || arguments.method.iter().any(|wanted| name.contains(wanted))
    };
    let mut loads = Vec::new();
    for &threads in &arguments.threads {
        for load in
            arguments.idle_threads.iter().map(|&idle_threads| Load { threads, idle_threads })
        {
            if !loads.contains(&load) {
                loads.push(load);
            }
        }
    }
    let methods =
        Method::BENCHED.iter().copied().filter(|method| is_wanted(method.name())).collect();
    let plan = Plan { methods, loads, duration: arguments.duration };
    let recording = bench::run(&plan, &mut |done| {
        console::show_status(&format!("timing: {:.0}%", 100.0 * done))
    });
    console::show_status("");
    let recording = recording?;
    deliver(&recording, &outputs, Default::default(), Stream::Output)?;
    Ok(ExitCode::SUCCESS)
}

pub fn work(job: &str) -> Result<ExitCode> {
    Stream::Output.show(&serde_json::from_str::<Job>(job)?.perform()?)?;
    Ok(ExitCode::SUCCESS)
}
