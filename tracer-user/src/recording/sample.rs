//! Made-up recordings for unit tests.

use super::*;

pub const SECOND: u64 = 1_000_000_000;

/// Intervals of a second, and one row with a query for each second and latency in `load`.
pub fn over_seconds(seconds: u32, load: impl Iterator<Item = (u32, u64)>) -> Recording {
    let mut whole =
        Row { usage: Usage::default(), timeline: Timeline::default(), ..row("app", "times", 1, 1) };
    for (second, latency_ns) in load {
        let mut one = row("app", "times", 1, latency_ns);
        one.timeline.renumber(|_| second);
        whole.absorb(one);
    }
    let interval_ends_ns = (1..=seconds.into()).map(|end: u64| end * SECOND).collect();
    let duration_ns = u64::from(seconds) * SECOND;
    Recording::of_run(Run { duration_ns, interval_ends_ns, ..run() }, vec![whole])
}

/// Two seconds with no rows.
pub fn recording() -> Recording {
    Recording::of_run(run(), Vec::new())
}

pub fn run() -> Run {
    let price = |(name, p50_ns): (&str, f64)| Price {
        name: name.into(),
        available: true,
        p50_ns: Some(p50_ns),
        note: None,
    };
    let prices = [
        ("vdso", 20.0),
        ("perf-mmap", 12.0),
        ("clock_gettime(thread)", 300.0),
        ("clock_gettime(thread,user)", 200.0),
        ("getrusage(thread)", 250.0),
        ("clock_gettime(process)", 300.0),
        ("/proc/<pid>/stat", 5000.0),
        ("/proc/<pid>/statm", 4000.0),
    ];
    Run {
        engine: Engine::Tracepoint,
        started_unix_ns: 1_700_000_000_000_000_000,
        duration_ns: 2_000_000_000,
        machine: Machine {
            name: "example".into(),
            kernel: "6.12.0".into(),
            architecture: "x86_64".into(),
            cpus: 2,
            clocksource: Some("tsc".into()),
        },
        scope: "the whole host".into(),
        memory_measured_share: 0.5,
        measures_stalls: true,
        calibration: Some(Calibration {
            probe_cost_ns: ByOperation { read: 200, ..ByOperation::default() },
            bystander_cost_ns: 100,
            ..Calibration::default()
        }),
        own_cost: Some(OwnCost {
            starting_ns: 80_000_000,
            tracing_ns: 2_000_000,
            bystander_ns: Some(3_000_000),
        }),
        prices: prices.map(price).into(),
        interval_ends_ns: vec![1_000_000_000, 2_000_000_000],
        ..Run::default()
    }
}

/// `queries` that each take `latency_ns`, all in the second interval.
pub fn row(comm: &str, source: &str, queries: u64, latency_ns: u64) -> Row {
    let mut usage = Usage { queries, ..Usage::default() };
    usage.latency_ns.record(latency_ns, queries);
    let total_ns = queries * latency_ns;
    if source.starts_with('/') {
        usage.calls = ByOperation { open: queries, read: queries, close: queries, ..usage.calls };
        usage.time_ns = ByOperation {
            open: total_ns / 4,
            read: total_ns / 2,
            close: total_ns / 4,
            ..usage.time_ns
        };
        usage.kernel_bytes.record(4700, queries.div_ceil(2));
    } else {
        (usage.calls.call, usage.time_ns.call) = (queries, total_ns);
    }
    let mut timeline = Timeline::default();
    timeline.add(Slice::new(1, usage.clone()));
    let who = Who { pid: Some(100 + comm.len() as u32), comm: comm.into(), ..Who::default() };
    Row { who, source: source.into(), about: About::Caller, usage, timeline, ..Row::default() }
}

/// Ten scans of these files of `breadth` processes, one every 200 ms.
pub fn scan(comm: &str, files: &[&str], breadth: u64) -> Vec<Row> {
    let visit = |file| {
        let mut row = row(comm, &format!("/proc/<pid>/{file}"), 10 * breadth, 10_000);
        (row.about, row.detail.gauges.targets) = (About::Other, Some(breadth));
        (row.usage.bursts, row.usage.periods, row.usage.period_ns) = (10, 8, 1_600_000_000);
        row
    };
    let listing = Row { about: About::Host, ..row(comm, "/proc", 10, 100_000) };
    files.iter().map(visit).chain([listing]).collect()
}

/// A hammering process, a slow one, a quiet one with a hostile name, and a loss.
pub fn busy() -> Recording {
    let mut recording = recording();
    recording.rows = vec![
        row("java", "/proc/<pid>/task/<tid>/stat", 100_000, 5_000),
        row("java", "getrusage(self)", 50, 900),
        Row { about: About::Other, ..row("exporter", "/proc/<pid>/smaps_rollup", 1, 40_000_000) },
        row("=\"a\"\n\x1b<b>", &format!("/sys/devices/{}uevent", "deep/".repeat(30)), 3, 2_000),
    ];
    let stack = |weight, functions: &[&str]| {
        let frame = |&function: &&str| Frame { function: function.into(), ..Frame::default() };
        Stack { weight, frames: functions.iter().map(frame).collect() }
    };
    for row in &mut recording.rows[..2] {
        row.who.origin = Origin {
            user: Some("app".into()),
            executable: Some("/usr/bin/java".into()),
            container: Some("0123456789abcdef".repeat(4).into()),
            inner_pid: Some(1),
            ..Origin::default()
        };
    }
    for row in &mut recording.rows[..2] {
        row.usage.process_cpu_ns = Some(2 * row.usage.cpu_ns());
    }
    let java = &mut recording.rows[0].detail;
    java.threads.add(Contributor {
        name: "poller".into(),
        id: Some(105),
        queries: 100_000,
        cpu_ns: 500_000_000,
        stall: None,
    });
    java.user_stacks = vec![
        stack(400_000_000, &["read", "slow_thread_cpu_time", "main"]),
        stack(50_000_000, &["a;b", "main"]),
    ];
    java.kernel_stacks = vec![stack(3, &["do_task_stat", "vfs_read"])];
    let exporter = &mut recording.rows[2].detail;
    let stall = Some(Stall { total_ns: 38_000_000, longest_ns: 38_000_000 });
    exporter.targets.add(Contributor {
        name: "database".into(),
        id: Some(7),
        queries: 1,
        cpu_ns: 40_000_000,
        stall,
    });
    exporter.slowest.note(SlowQuery {
        latency_ns: 40_000_000,
        ended_unix_ns: run().started_unix_ns + 1_500_000_000,
        started: None,
        thread: Some("scraper".into()),
        tid: Some(110),
        target: Some("database".into()),
        target_pid: Some(7),
        stall_ns: Some(38_000_000),
        cpu_wait_ns: None,
    });
    exporter.gauges.resident_bytes = Some(4_000_000_000);
    recording.hosts[0].runs[0].lost.add(Loss::UnpairedEntry, 2);
    recording.sort_rows();
    recording
}
