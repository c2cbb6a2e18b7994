//! The long tests: `cargo xtask stress`.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    Test,
    exports::sample,
    rig::{self, Cgroup, Rig},
};

pub const TESTS: &[Test] =
    crate::tests![a_hundred_thousand_processes, ten_thousand_threads, serve_stays_flat_under_churn];

/// Traces `steps`, and gives the peak of tracer's resident memory in MB too.
fn measured(rig: &Rig, steps: &str) -> Result<(rig::Traced, u64)> {
    let cgroup = Cgroup::new()?;
    let mut workload = rig.paused(&format!("wait {steps}"))?;
    cgroup.admit(&workload)?;
    let tracing = rig.start(&mut rig.run(&format!("--cgroup {cgroup}")))?;
    workload.run_to_end()?;
    let peak = tracing.process.status_kilobytes("VmHWM")? / 1000;
    let traced = tracing.stop(nix::sys::signal::Signal::SIGINT)?;
    println!(
        "{peak} MB, {} rows, {} queries under other, lost {}",
        traced.rows().len(),
        traced.sum_rows("other", "/queries"),
        traced.json["lost"]
    );
    Ok((traced, peak))
}

fn a_hundred_thousand_processes(rig: &Rig) -> Result<()> {
    let (traced, peak) =
        measured(rig, "2*forks 50000*children times cat:/proc/self/stat cat:/proc/uptime")?;
    assert!(peak < 100 && traced.rows().len() < 50);
    traced.balances(300_000, &["times", "/proc/<pid>/stat", "/proc/uptime"])
}

fn ten_thousand_threads(rig: &Rig) -> Result<()> {
    let (traced, peak) =
        measured(rig, "10000*threads 10*clock:3 10*cat:/proc/thread-self/stat 10*getrusage:1")?;
    assert!(peak < 100 && traced.rows_of("other").is_empty());
    traced.balances(
        300_000,
        &["clock_gettime(thread)", "/proc/<pid>/task/<tid>/stat", "getrusage(thread)"],
    )
}

fn serve_stays_flat_under_churn(rig: &Rig) -> Result<()> {
    const LENGTH: Duration = Duration::from_secs(20 * 60);
    let cgroup = Cgroup::new()?;
    // Every process has a new name, so every set of labels is new.
    let mut churn = rig.paused("wait 1000000*children name:p<tid> times cat:/proc/self/stat cat:/proc/<parent>/statm sleep:10")?;
    cgroup.admit(&churn)?;
    let (server, port) =
        rig.serve(&format!("--cgroup {cgroup} --interval 5s --expire-after 1m --keep 5m"))?;
    churn.resume()?;
    let (start, mut readings) = (Instant::now(), Vec::new());
    while start.elapsed() < LENGTH {
        std::thread::sleep(Duration::from_secs(15));
        // Between requests, no connection is open.
        readings.push((
            server.process.status_kilobytes("RssAnon")?,
            server.process.descriptor_infos()?.len() as u64,
        ));
        assert!(
            sample(&rig::fetch(port, "/metrics")?, "tracer_series", "")
                .is_some_and(|series| series <= 501.0)
        );
        rig::fetch(port, "/")?;
    }
    let quarters: Vec<_> = readings.chunks(readings.len().div_ceil(4)).collect();
    let medians = |of: fn(&(u64, u64)) -> u64| -> Vec<u64> {
        let median = |quarter: &&[_]| {
            *quarter.iter().map(of).collect::<Vec<_>>().select_nth_unstable(quarter.len() / 2).1
        };
        quarters.iter().map(median).collect()
    };
    let (kilobytes, descriptors) = (medians(|reading| reading.0), medians(|reading| reading.1));
    println!("by quarter: {kilobytes:?} KB of heap, {descriptors:?} descriptors");
    assert!(
        kilobytes[3] <= kilobytes[1] * 11 / 10
            && kilobytes[3] < 100_000
            && descriptors[3] <= descriptors[1]
    );
    Ok(())
}
