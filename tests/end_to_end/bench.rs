//! `tracer bench` measures what it can, and says why it cannot measure the rest.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    Test,
    rig::{Rig, number, stdout},
};

pub const OF_KERNELS: &[Test] = crate::tests![with_privileges_the_probes_count_too];
pub const TESTS: &[Test] =
    crate::tests![without_privileges_it_still_sweeps, times_under_another_tracer_are_marked];

fn method<'a>(saved: &'a Value, name: &str) -> Result<&'a Value> {
    let mut methods = saved["methods"].as_array().into_iter().flatten();
    methods.find(|method| method["name"] == name).with_context(|| format!("no {name}"))
}

fn with_privileges_the_probes_count_too(rig: &Rig) -> Result<()> {
    let report = stdout(&mut rig.tracer("bench --duration 200ms --output out.json"))?;
    let saved = rig.json("out.json")?;
    for method in saved["methods"].as_array().context("no methods")? {
        assert!(method["available"] == true && method["p50_margin_ns"].is_number(), "{method}");
    }
    let reopened = method(&saved, "/proc/<pid>/task/<tid>/stat")?;
    assert!(
        reopened["syscalls_per_query"] == 3.0 && number(reopened, "/kernel_bytes/p50") > 4096,
        "{reopened}"
    );
    assert_eq!(reopened["resolution_ns"].as_u64().map(|step| step % 10_000_000), Some(0));
    assert_eq!(method(&saved, "/proc/<pid>/task/<tid>/stat kept open")?["kernel_bytes"]["p50"], 0);
    assert_eq!(method(&saved, "clock_gettime(thread,user) by id")?["syscalls_per_query"], 1.0);
    let vdso = method(&saved, "vdso")?;
    let stays_out = vdso["note"].as_str().is_some_and(|note| note.starts_with("stays out"));
    assert_eq!(vdso["syscalls_per_query"] == 0.0, stays_out, "{vdso}");
    assert!(report.lines().all(|line| line.chars().count() <= 100), "{report}");
    assert_eq!(stdout(&mut rig.tracer("report out.json"))?, report);
    Ok(())
}

fn without_privileges_it_still_sweeps(rig: &Rig) -> Result<()> {
    let options =
        "--threads 1,2 --idle-threads 0,20 --method times --method taskstats --duration 100ms";
    let report = stdout(&mut rig.as_nobody(&format!("bench {options} --output out.json")))?;
    let saved = rig.json("out.json")?;
    let times = saved["methods"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|method| method["name"] == "times");
    let loads: Vec<_> =
        times.map(|method| (number(method, "/threads"), number(method, "/idle_threads"))).collect();
    assert_eq!(loads, [(1, 0), (1, 20), (2, 0), (2, 20)]);
    assert!(method(&saved, "times")?["syscalls_per_query"].is_null());
    assert!(report.contains("taskstats is not available: it needs CAP_NET_ADMIN"), "{report}");
    Ok(())
}

fn times_under_another_tracer_are_marked(rig: &Rig) -> Result<()> {
    const BENCH: &str = "bench --method times --method perf-mmap --duration 50ms";
    let marks = |mut bench: std::process::Command| -> Result<_> {
        let report = stdout(&mut bench)?;
        Ok(["times !", "perf-mmap * !", "another tracer has hooks"]
            .map(|mark| report.contains(mark)))
    };
    assert_eq!(marks(rig.tracer(BENCH))?, [false; 3]);
    let idle = rig.paused("wait")?;
    let _server = rig.serve(&format!("--pid {}", idle.pid()))?;
    assert_eq!([marks(rig.tracer(BENCH))?, marks(rig.as_nobody(BENCH))?], [[true, false, true]; 2]);
    let phrases =
        ["another tracer has hooks on", "sys_enter", "uncertain: priced under another tracer"];
    rig.trace("", "20000*cat:/proc/thread-self/stat")?.says(&phrases)
}
