//! Tests of times. They run in a guest whose clock counts instructions, so the load on the host is nothing to them.

use anyhow::{Context, Result};

use crate::{
    Test,
    rig::{Rig, number, stdout},
};

pub const TESTS: &[Test] = crate::tests![
    medians_are_an_untraced_callers,
    a_stall_is_what_its_target_felt,
    a_tight_loop_has_its_untraced_share_and_rate,
];

/// For one engine.
pub const ONCE: &[Test] = crate::tests![
    the_clock_is_never_far_out,
    a_slow_poller_gets_its_memory_measured,
    a_burst_between_windows_gets_a_close_estimate,
];

/// The median cost of a workload's action, untraced.
fn untraced_ns(rig: &Rig, action: &str) -> Result<f64> {
    Ok(stdout(&mut rig.workload(&format!("time 500*{action}")))?.trim().parse()?)
}

fn medians_are_an_untraced_callers(rig: &Rig) -> Result<()> {
    let actions = [
        ("clock:3", "clock_gettime(thread)"),
        ("clock:-3", "clock_gettime(thread,user)"),
        ("getrusage:0", "getrusage(self)"),
        ("times", "times"),
        ("cat:/proc/thread-self/stat", "/proc/<pid>/task/<tid>/stat"),
        ("kept-pread:/proc/self/statm", "/proc/<pid>/statm"),
        ("once:/sys/devices/system/cpu/online", "/sys/devices/system/cpu/online"),
    ];
    let traced = rig.trace("", &actions.map(|(action, _)| format!("500*{action}")).join(" "))?;
    for (action, source) in actions {
        let (reported, real) =
            (traced.total(source, "/latency_ns/p50") as f64, untraced_ns(rig, action)?);
        assert!(
            (reported - real).abs() <= (0.2 * real).max(80.0),
            "{source}: {reported} for {real}"
        );
    }
    Ok(())
}

fn the_clock_is_never_far_out(rig: &Rig) -> Result<()> {
    for trial in crate::clock::TRIALS {
        let errors = crate::clock::errors(rig, trial)?;
        println!("{trial}: {errors}");
        assert!(number(&errors, "/max_ns") < 20_000);
    }
    Ok(())
}

/// The process-exporter and Ray incidents.
fn a_stall_is_what_its_target_felt(rig: &Rig) -> Result<()> {
    let mut target = rig.paused("name:database resident:500 time-stalls")?;
    let traced =
        rig.trace("", &format!("4*repeat sleep:20 cat:/proc/{}/smaps_rollup", target.pid()))?;
    target.resume()?;
    let felt_ns: f64 = target.line()?.parse()?;
    let measured_ns =
        number(traced.row("/proc/<pid>/smaps_rollup")?, "/detail/subjects/0/stall/total_ns") as f64;
    println!("measured {measured_ns} ns, felt {felt_ns}");
    assert!((measured_ns / felt_ns - 1.0).abs() <= 0.25);
    traced.says(&[&format!("Stalled on the address-space lock: database ({})", target.pid())])
}

fn a_tight_loop_has_its_untraced_share_and_rate(rig: &Rig) -> Result<()> {
    // Under `fentry`, the first of these has kprobes.
    for (threads, action) in [(1, "times"), (4, "getrusage:1")] {
        let batches = format!("batches 200*{action}");
        let each_ns: f64 = stdout(&mut rig.workload(&batches))?.trim().parse()?;
        let real_share = untraced_ns(rig, action)? / each_ns;
        let steps = format!("{threads}*threads {}*{action}", 400_000 / threads);
        let report = rig.trace("", &steps)?.report();
        let parse_figure = |suffix: &str| -> Result<f64> {
            let prefix = report.split_once(suffix).with_context(|| report.clone())?.0;
            let figure = prefix.rsplit(' ').next().unwrap_or_default();
            Ok(figure.replace('k', "e3").replace('M', "e6").parse()?)
        };
        let share = parse_figure("% of a core")? / 100.0;
        let (rate, real_rate) = (parse_figure(" queries a second")?, 1e9 / each_ns);
        println!(
            "{threads} threads: {share} of a core for {real_share:.2}, {rate}/s for {real_rate:.0}"
        );
        assert!([share / real_share, rate / real_rate].iter().all(|it| (it - 1.0).abs() <= 0.15));
    }
    Ok(())
}

fn a_slow_poller_gets_its_memory_measured(rig: &Rig) -> Result<()> {
    let traced = rig.trace("", "sleep:500 9*repeat sleep:1000 cat:/proc/thread-self/stat")?;
    let row = traced.row("/proc/<pid>/task/<tid>/stat")?;
    assert!(row["queries"] == 9 && number(row, "/kernel_bytes/p50") > 4096, "{row}");
    let share = traced.json["memory_measured_share"].as_f64().context("no share")?;
    assert!(share <= 0.1, "{share}");
    Ok(())
}

fn a_burst_between_windows_gets_a_close_estimate(rig: &Rig) -> Result<()> {
    let actions = [
        ("cat:/proc/thread-self/stat", "/proc/<pid>/task/<tid>/stat"),
        ("cat:/proc/stat", "/proc/stat"),
        ("kept-pread:/proc/self/statm", "/proc/<pid>/statm"),
        ("cat:/proc/self/environ", "/proc/<pid>/environ"),
        ("big-read:/proc/sys/kernel/ostype", "/proc/sys/kernel/ostype"),
        ("cat:/sys/devices/system/cpu/online", "/sys/devices/system/cpu/online"),
        ("readlink:/proc/self/cwd", "/proc/<pid>/cwd"),
        ("times", "times"),
    ];
    let steps =
        format!("sleep:700 {}", actions.map(|(action, _)| format!("20*{action}")).join(" "));
    let (estimated, measured) = (rig.trace("", &steps)?, rig.trace("--memory always", &steps)?);
    for (_, source) in actions {
        assert!(estimated.row(source)?["kernel_bytes"].is_null());
        let estimate = estimated.total(source, "/estimated_kernel_bytes");
        let real = measured.total(source, "/kernel_bytes/sum");
        println!("{source}: estimated {estimate} bytes for {real}");
        assert!(estimate.abs_diff(real) <= real / 4);
    }
    estimated.says(&["~ marks memory that is estimated"])
}
