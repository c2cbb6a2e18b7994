//! Sampling keeps counts exact and estimates within their bounds, and labels the estimates.

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use tracer::recording::{Recording, Usage};

use crate::{
    Test,
    rig::{self, Cgroup, Rig, Traced, number},
};

pub const TESTS: &[Test] = crate::tests![hot_loop_has_exact_counts_and_labelled_times];
/// These compare times, so they need a clock that counts instructions.
pub const COUNTED: &[Test] = crate::tests![
    poller_beside_heavy_file_work_is_within_bounds,
    sampled_hot_loop_is_within_bounds
];

const STAT: &str = "/proc/<pid>/stat";
const CLOCK: &str = "clock_gettime(thread)";
const STAT_CALL: &str = "stat(/proc/<pid>/statm)";

fn get_usage(traced: &Traced, source: &str) -> Result<Usage> {
    let recording = Recording::from_json(&traced.json.to_string())?;
    Ok(recording.rows.iter().filter(|row| row.source.raw() == source).map(|row| &row.usage).sum())
}

fn check_ratio(name: &str, estimate: f64, expected: f64, tolerance: f64) -> Result<()> {
    println!("{name}: {estimate:.0}, expected {expected:.0}");
    ensure!(
        (estimate / expected - 1.0).abs() <= tolerance,
        "{name}: {estimate}, expected {expected}"
    );
    Ok(())
}

/// Checks the CPU time of a query, p50 and p99.
fn check_times(sampled: &Usage, unsampled: &Usage) -> Result<()> {
    let get_times = |usage: &Usage| {
        let get_quantile = |rank| usage.latency_ns.quantile(rank).map_or(f64::NAN, |ns| ns as f64);
        [usage.cpu_ns() as f64 / usage.queries as f64, get_quantile(0.5), get_quantile(0.99)]
    };
    let pairs = get_times(sampled).into_iter().zip(get_times(unsampled));
    ["CPU time", "p50", "p99"]
        .iter()
        .zip(pairs)
        .try_for_each(|(name, (estimate, expected))| check_ratio(name, estimate, expected, 0.1))
}

fn hot_loop_has_exact_counts_and_labelled_times(rig: &Rig) -> Result<()> {
    // An emulated CPU does not reach the rate of a hot loop.
    rig::only_on_host()?;
    let steps = "sleep:2500 300000*clock:3 100000*cat:/proc/self/stat";
    let expected = "clock_gettime(thread) self queries=300000
        /proc/<pid>/stat self queries=100000 open=100000 read=200000 close=100000";
    let unsampled = rig.trace("--sampling off", steps)?;
    unsampled.is_exactly(expected)?;
    assert!(
        !get_usage(&unsampled, CLOCK)?.has_estimated_times()
            && !unsampled.report().contains("sampling")
    );

    let outputs = "--output out.csv --output out.hlog --output out.prom";
    let sampled = rig.trace(outputs, steps)?;
    sampled.is_exactly(expected)?;
    assert!(number(sampled.row(CLOCK)?, "/untimed_calls") > 100_000);
    sampled.says(&["300,000 ~", "marks an estimate from sampling"])?;
    let finding = rig.finding("workload")?;
    let is_clock = |row: &&Value| row["source"] == CLOCK;
    let row = finding["rows"].as_array().into_iter().flatten().find(is_clock);
    assert!(row.is_some_and(
        |it| it["has_estimated_times"] == true && it["has_estimated_queries"] == false
    ));
    for (file, label) in [
        ("out.csv", ",false,true\n"),
        ("out.hlog", "estimated by sampling: latency_ns:workload"),
        ("out.prom", "tracer_estimated_calls_total{"),
    ] {
        assert!(std::fs::read_to_string(rig.path(file))?.contains(label), "{file}");
    }
    Ok(())
}

fn sampled_hot_loop_is_within_bounds(rig: &Rig) -> Result<()> {
    let steps = "sleep:2500 400000*clock:3";
    let unsampled = get_usage(&rig.trace("--sampling off", steps)?, CLOCK)?;
    let sampled = get_usage(&rig.trace("", steps)?, CLOCK)?;
    assert!(sampled.queries == 400_000 && sampled.untimed_calls > 100_000, "{sampled:?}");
    check_times(&sampled, &unsampled)
}

fn poller_beside_heavy_file_work_is_within_bounds(_: &Rig) -> Result<()> {
    let rig = rig::function_rig()?;
    const POLL_COUNT: u64 = 4000;
    // A third of the CPU is far over the budget, and idle time costs an emulator nothing.
    let file_work = "wait 1000000*repeat 300*stat:/etc/passwd 100*open:/etc/passwd sleep:4";
    let trace_poller = |options: &str, poll_count: u64| {
        let cgroup = Cgroup::new()?;
        let polls = "cat:/proc/self/stat clock:3 stat:/proc/self/statm sleep:3";
        let mut poller = rig.paused(&format!("wait {poll_count}*repeat {polls}"))?;
        let mut bystander = rig.paused(file_work)?;
        cgroup.admit(&poller)?;
        let tracing = rig.start(&mut rig.run(&format!("--cgroup {cgroup} {options}")))?;
        bystander.resume()?;
        poller.run_to_end()?;
        tracing.stop(Signal::SIGINT)
    };
    let unsampled = trace_poller("--sampling off", POLL_COUNT / 4)?;
    assert_eq!(unsampled.queries(STAT_CALL), POLL_COUNT / 4);
    let sampled = trace_poller("", POLL_COUNT)?;
    sampled.is_complete()?;
    let counts =
        [sampled.queries(STAT), sampled.total(STAT, "/calls/read"), sampled.queries(CLOCK)];
    assert_eq!(counts, [POLL_COUNT, 2 * POLL_COUNT, POLL_COUNT]);
    let stats = get_usage(&sampled, STAT_CALL)?;
    assert!(stats.has_estimated_queries(), "{}", sampled.report());
    check_ratio("stat calls", stats.queries as f64, POLL_COUNT as f64, 0.2)?;
    check_times(&get_usage(&sampled, STAT)?, &get_usage(&unsampled, STAT)?)
}
