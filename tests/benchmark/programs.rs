//! What a tracer adds to real programs.

use std::{os::unix::process::CommandExt, process::Stdio, time::Instant};

use anyhow::Result;
use tracer_tests::rig::{self, Process, Rig, succeed};

use crate::{
    verdict::untargeted,
    watchers::{Watcher, over_rounds, show_added},
};

fn compare(title: &str, measure: impl Fn(Watcher) -> Result<f64>) -> Result<()> {
    let added =
        show_added(&[title], &over_rounds(Watcher::ALL, |watcher| Ok(vec![measure(watcher)?]))?);
    untargeted(
        "over bpftrace",
        added[Watcher::Tracer as usize][0] / added[Watcher::Bpftrace as usize][0],
        "×",
    );
    Ok(())
}

/// A bystander: the server's CPU time for each request, in the lower quartile of the batches. It shares
/// a CPU with its client, since the cost of waking another varies by more than any tracer adds.
pub fn redis(rig: &Rig) -> Result<()> {
    const REQUESTS: u32 = 10_000;
    const BATCHES: usize = 21;
    let cpu = (std::thread::available_parallelism()?.get() - 1).to_string();
    compare("ns/request", |watcher| {
        let port = rig::free_port()?.to_string();
        // The server's package is only this link and a service, which installing would start.
        let mut server = rig.command("redis-check-rdb");
        server.arg0("redis-server");
        server.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).stdout(Stdio::null());
        watcher.during(rig, Process(server.spawn()?), 0, |server| {
            succeed(rig.command("taskset").args(["-apc", &cpu, &server.pid().to_string()]))?;
            let load =
                format!("-c {cpu} redis-benchmark -h 127.0.0.1 -p {port} -t set -q -n {REQUESTS}");
            let batch = |_| {
                let before = server.cpu_time()?;
                succeed(rig.command("taskset").args(load.split(' ')))?;
                Ok((server.cpu_time()? - before) / REQUESTS)
            };
            let mut costs = (0..BATCHES).map(batch).collect::<Result<Vec<_>>>()?;
            Ok(costs.select_nth_unstable(BATCHES / 4).1.as_nanos() as f64)
        })
    })
}

/// The JVM's start is included, and is under 2% of the time.
pub fn java(rig: &Rig) -> Result<()> {
    const QUERIES: u32 = 300_000;
    rig.compile_user_time()?;
    compare("ns/query", |watcher| {
        watcher.during(
            rig,
            rig.paused(&format!("wait exec:java UserTime 1 {QUERIES}"))?,
            (4 * QUERIES).into(),
            |java| {
                let start = Instant::now();
                java.run_to_end().map(|()| (start.elapsed() / QUERIES).as_nanos() as f64)
            },
        )
    })
}
