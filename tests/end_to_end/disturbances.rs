//! A busy host and stray signals change no result.

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    Test,
    rig::{self, Cgroup, Process, Rig, number, stdout, wait_until},
};

pub const TESTS: &[Test] = crate::tests![
    signals_during_loading_do_not_change_the_hooks,
    serve_renews_its_calibration_and_counts_none_of_its_calls,
];

/// These depend on the scheduler, so they run where the clock counts instructions.
pub const COUNTED: &[Test] = crate::tests![
    waiting_for_a_cpu_does_not_make_a_finding,
    a_long_query_is_split_over_its_intervals,
];

fn signals_during_loading_do_not_change_the_hooks(rig: &Rig) -> Result<()> {
    let expected = rig.trace("", "times")?.json["attachment"].take();
    let mut tracer = Process(rig.run("-- ./workload times").spawn()?);
    for _ in 0..300 {
        tracer.signal(Signal::SIGSTOP)?;
        tracer.signal(Signal::SIGCONT)?;
        thread::sleep(Duration::from_millis(1));
    }
    ensure!(tracer.0.wait()?.success() && expected.is_string());
    assert_eq!(rig.json("out.json")?["attachment"], expected);
    Ok(())
}

fn serve_renews_its_calibration_and_counts_none_of_its_calls(rig: &Rig) -> Result<()> {
    let cgroup = Cgroup::new()?;
    let (_server, port) = rig.serve(&format!("--cgroup {cgroup}"))?;
    let fetch_recording = || -> Result<Value> {
        Ok(serde_json::from_str(&rig::fetch(port, "/recording.json?since=1s")?)?)
    };
    let first = wait_until(fetch_recording)?;
    let renewed = wait_until(|| {
        let recording = fetch_recording()?;
        ensure!(recording["calibration"] != first["calibration"]);
        Ok(recording)
    })?;
    for recording in [first, renewed] {
        for operation in ["call", "open", "read", "close"] {
            assert!(number(&recording, &format!("/calibration/probe_cost_ns/{operation}")) > 0);
        }
        assert_eq!(recording["rows"], serde_json::json!([]));
    }
    Ok(())
}

fn waiting_for_a_cpu_does_not_make_a_finding(rig: &Rig) -> Result<()> {
    // Each read takes a few milliseconds of CPU time, and is preempted by 30 busy threads.
    let mut rivals = rig.paused("wait 30*threads spin:400")?;
    let mut reader =
        rig.paused("name:innocent resident:300 wait 4*cat:/proc/self/smaps_rollup wait")?;
    let tracing = rig.start(&mut rig.run(&format!("--pid {}", reader.pid())))?;
    rivals.resume()?;
    reader.run_to_next_pause()?;
    // The share of a core is then under its threshold.
    thread::sleep(Duration::from_secs(20));
    let traced = tracing.stop(Signal::SIGINT)?;
    let row = traced.row("/proc/<pid>/smaps_rollup")?;
    assert!(number(row, "/latency_ns/max") > 25_000_000, "no read was preempted: {row}");
    let report: Value = serde_json::from_str(&stdout(&mut rig.tracer("report --json out.json"))?)?;
    assert_eq!(report["findings"], serde_json::json!([]));
    Ok(())
}

fn a_long_query_is_split_over_its_intervals(rig: &Rig) -> Result<()> {
    let traced = rig.trace("--interval 20ms", "resident:1200 30*cat:/proc/self/smaps_rollup")?;
    let row = traced.row("/proc/<pid>/smaps_rollup")?;
    assert!(number(row, "/latency_ns/p50") > 10_000_000, "{row}");
    let slices = row["timeline"].as_array().context("no timeline")?;
    let get_end_ns = |index: u64| number(&traced.json, &format!("/interval_ends_ns/{index}"));
    for slice in slices {
        let index = number(slice, "/interval");
        let length_ns = get_end_ns(index) - index.checked_sub(1).map_or(0, get_end_ns);
        assert!(number(slice, "/cpu_ns") <= length_ns * 105 / 100, "{slice} in {length_ns} ns");
    }
    let total_ns: u64 = slices.iter().map(|slice| number(slice, "/cpu_ns")).sum();
    let call_ns: u64 =
        ["open", "read", "close"].iter().map(|it| number(&row["time_ns"], &format!("/{it}"))).sum();
    assert_eq!(total_ns, call_ns - number(row, "/off_cpu_ns"));
    Ok(())
}
