//! What the tracer process itself takes.

use std::{
    fs,
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{time::clock_getcpuclockid, unistd::Pid};
use tracer_tests::rig::{self, Cgroup, Rig, Terminal, number};

use crate::verdict::{at_most, untargeted};

pub fn start_to_exit(rig: &Rig) -> Result<()> {
    let mut runs = Vec::new();
    // The first run after a boot shares its CPU with the rest of that.
    for _ in 0..if rig::is_guest() { 3 } else { 11 } {
        let start = Instant::now();
        let mut command = rig.tracer(&format!("run --engine {} -- true", rig.engine));
        let peak_kilobytes =
            rig::Process(command.stderr(Stdio::null()).spawn()?).peak_kilobytes()?;
        runs.push((start.elapsed(), peak_kilobytes));
        sleep(Duration::from_millis(200));
    }
    runs.sort_unstable();
    let (elapsed, peak_kilobytes) = runs[runs.len() / 2];
    at_most(
        "tracer run -- true",
        elapsed.as_secs_f64(),
        if rig::is_guest() { 2.0 } else { 0.15 },
        "s",
    );
    at_most("its peak resident memory", peak_kilobytes as f64 * 1.024e-3, 55.0, "MB");
    Ok(())
}

/// Twenty sources, so each process that asks them all makes twenty rows.
pub const TWENTY_SOURCES: &str = "clock:3 clock:2 clock:-3 clock:-4 clock:-7 clock:-8 getrusage:0 getrusage:1 getrusage:-1 \
    times once:/proc/uptime once:/proc/loadavg once:/proc/version once:/proc/self/stat once:/proc/self/statm \
    once:/proc/self/comm once:/proc/self/io once:/proc/self/wchan once:/proc/self/schedstat once:/proc/thread-self/stat";

pub fn steady_state(rig: &Rig) -> Result<()> {
    // The first is long enough for old intervals to merge.
    for (rows, seconds) in [(1000, 40), (10_000, 10)] {
        let steps = format!(
            "-- ./workload {}*forks {}*repeat {TWENTY_SOURCES} sleep:500",
            rows / 20,
            2 * seconds + 8
        );
        let tracing = rig.start(&mut rig.run(&steps))?;
        sleep(Duration::from_secs(3));
        let (before, start) = (tracing.process.cpu_time()?, Instant::now());
        sleep(Duration::from_secs(seconds));
        let percent =
            100.0 * (tracing.process.cpu_time()? - before).div_duration_f64(start.elapsed());
        let resident = tracing.process.status_kilobytes("VmRSS")? as f64 * 1.024e-3;
        let maps = map_bytes(&tracing.process)? as f64 / f64::from(1 << 20);
        let traced = tracing.end()?;
        ensure!(traced.rows().iter().map(|row| number(row, "/processes")).sum::<u64>() >= rows);
        if rows == 1000 {
            at_most("1,000 active rows, share of a core", percent, 0.2, "%");
            at_most("1,000 active rows, resident", resident, 25.0, "MB");
            at_most("kernel memory of the maps", maps, 32.0, "MiB");
        } else {
            untargeted("10,000 active rows, share of a core", percent, "%");
            untargeted("10,000 active rows, resident", resident, "MB");
        }
    }
    Ok(())
}

pub fn live_view(rig: &Rig) -> Result<()> {
    const LENGTH: Duration = Duration::from_secs(10);
    for (rows, title) in [(1000, "1,000"), (10_000, "10,000")] {
        let cgroup = Cgroup::new()?;
        let mut load =
            rig.paused(&format!("wait {}*forks 44*repeat {TWENTY_SOURCES} sleep:500", rows / 20))?;
        cgroup.admit(&load)?;
        let terminal = Terminal::running(
            rig,
            &format!("sh -c 'echo $$ > pid; exec ./tracer run --cgroup {cgroup}'"),
        )?;
        terminal.until(|screen| screen.contains("0 lines"))?;
        load.resume()?;
        sleep(LENGTH);
        let clock = clock_getcpuclockid(Pid::from_raw(
            fs::read_to_string(rig.path("pid"))?.trim().parse()?,
        ))?;
        let before = clock.now()?;
        sleep(LENGTH);
        let percent = 100.0 * Duration::from(clock.now()? - before).div_duration_f64(LENGTH);
        let what = format!("{title} active rows, share of a core");
        if rows == 1000 {
            at_most(&what, percent, 0.2, "%")
        } else {
            untargeted(&what, percent, "%")
        }
        ensure!(load.0.wait()?.success());
    }
    Ok(())
}

fn map_bytes(tracer: &rig::Process) -> Result<u64> {
    let sizes = tracer
        .descriptor_infos()?
        .into_iter()
        .filter_map(|info| rig::labelled(&info, "map_id").zip(rig::labelled(&info, "memlock")));
    Ok(sizes.collect::<std::collections::BTreeMap<_, _>>().values().sum())
}
