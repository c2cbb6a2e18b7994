//! `serve` with a day of history.

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use tracer::{
    recording::Recording,
    serve::{History, Store},
};
use tracer_tests::rig::{self, Rig};

use crate::{
    footprint::TWENTY_SOURCES,
    verdict::{at_most, untargeted},
};

const DAY: Duration = Duration::from_secs(86_400);

/// Saves a day that is one real recording of 1,000 rows again and again, stretched so as to save time.
fn save_a_day(rig: &Rig) -> Result<()> {
    rig.trace("", &format!("50*forks 22*repeat {TWENTY_SOURCES} sleep:500"))?;
    let real = Recording::open(&rig.path("out.json"))?;
    ensure!(real.rows.len() >= 1000, "the processes have folded");
    let (mut history, mut age) = (History::default(), DAY);
    let now = SystemTime::UNIX_EPOCH.elapsed()?;
    while !age.is_zero() {
        let length = Duration::from_secs(if age.as_secs() > 7200 { 1200 } else { 30 });
        let mut run = real.summary();
        (run.started_unix_ns, run.duration_ns) =
            ((now - age).as_nanos() as u64, length.as_nanos() as u64);
        let count = run.interval_ends_ns.len() as u64;
        run.interval_ends_ns = (1..=count).map(|end| run.duration_ns * end / count).collect();
        history.add(Recording::of_run(run, real.rows.clone()));
        history.tidy(DAY)?;
        age -= length;
    }
    Store::open(&rig.path("state"))?.update(&history)?;
    Ok(())
}

pub fn day(rig: &Rig) -> Result<()> {
    save_a_day(rig)?;
    let idle = rig.paused("wait")?;
    let (server, port) =
        rig.serve(&format!("--pid {} --interval 5s --state-dir state", idle.pid()))?;
    rig::wait_until(|| rig::fetch(port, "/recording.json?since=1h&until=59m"))?;
    let megabytes = |label| anyhow::Ok(server.process.status_kilobytes(label)? as f64 * 1.024e-3);
    at_most("1,000 rows for a day, resident", megabytes("VmRSS")?, 100.0, "MB");
    for path in ["/", "/?since=24h", "/recording.json"] {
        let start = Instant::now();
        ensure!(rig::fetch(port, path)?.contains("/proc/loadavg"));
        untargeted(&format!("GET {path}"), start.elapsed().as_secs_f64(), "s");
    }
    at_most("the most resident, with those", megabytes("VmHWM")?, 100.0, "MB");
    let sizes = fs::read_dir(rig.path("state"))?.map(|entry| Ok(entry?.metadata()?.len()));
    at_most("on disk", sizes.sum::<Result<u64>>()? as f64 / 1e6, 200.0, "MB");
    Ok(())
}
