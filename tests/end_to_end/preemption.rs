//! Busy threads preempt each other inside the probes, and every query is still counted.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    Test,
    exports::sample,
    rig::{self, Cgroup, Rig, Traced, number, succeed, wait_until},
};

pub const TESTS: &[Test] = crate::tests![busy_threads_and_their_children_are_counted_exactly];
pub const WITHOUT_SAFE_HOOKS: &[Test] = crate::tests![skipped_runs_give_no_wrong_figure];
pub const OF_A_CHANGE: &[Test] =
    crate::tests![run_moves_to_safe_hooks, serve_moves_without_privileges];

const STAT: &str = "/proc/<pid>/task/<tid>/stat";
const CLOCK: &str = "clock_gettime(thread)";
/// A stat query takes a page for its buffer, and this much more at the least.
const FEWEST_BYTES: u64 = 4096 + 256;

fn busy(threads: u32, queries: u32) -> String {
    format!(
        "name:busy-{threads} {threads}*threads {}*repeat once:/proc/thread-self/stat clock:3",
        queries / threads
    )
}

fn row<'a>(traced: &'a Traced, comm: &str, source: &str) -> Result<&'a Value> {
    traced
        .rows_of(source)
        .into_iter()
        .find(|row| row["comm"] == comm)
        .with_context(|| traced.summary())
}

fn has_no_wrong_figure(traced: &Traced) -> Result<()> {
    ensure!(traced.queries(STAT) > 0);
    // Parsing also checks the names of members that are omitted when they are empty.
    let recording = tracer::recording::Recording::from_json(&traced.json.to_string())?;
    for row in recording.rows.iter().filter(|row| row.source.raw() == STAT) {
        ensure!(row.detail.in_flight.is_empty(), "a read seems to hang: {:?}", row.detail);
        let lowest = row.usage.kernel_bytes.buckets().first().map(|bucket| bucket.lowest());
        ensure!(
            lowest.is_none_or(|bytes| bytes >= FEWEST_BYTES),
            "allocations are missing: {lowest:?}"
        );
    }
    Ok(())
}

fn busy_threads_and_their_children_are_counted_exactly(rig: &Rig) -> Result<()> {
    // The other processes make the loader free slots and take tallies while the threads are busy.
    let script = format!(
        "./workload {} & ./workload name:parent 4*forks 30*children name:child times once:/proc/1/stat; wait; ./workload {}",
        busy(16, 24_000),
        busy(64, 25_600)
    );
    let traced = rig.finish(rig.run("--memory always --interval 50ms -- sh -c").arg(script))?;
    let expected = if rig.engine == "auto" { rig::default_engine()? } else { rig.engine };
    assert!(
        traced.json["engine"] == expected && traced.json["can_be_skipped"] == false,
        "{}",
        traced.stderr
    );
    for (comm, queries) in [("busy-16", 24_000), ("busy-64", 25_600)] {
        let stat = row(&traced, comm, STAT)?;
        let counts = ["/queries", "/calls/open", "/calls/close", "/kernel_bytes/count"]
            .map(|it| number(stat, it));
        assert_eq!(
            (counts, number(row(&traced, comm, CLOCK)?, "/queries")),
            ([queries; 4], queries),
            "{comm}"
        );
    }
    assert_eq!((traced.queries("times"), traced.queries("/proc/<pid>/stat")), (120, 120));
    assert_eq!(traced.json["left_running"], 0);
    has_no_wrong_figure(&traced)?;
    traced.is_complete()
}

/// Traces 16 busy threads after the workload's `steps`, where tracefs cannot be found.
fn without_perf(rig: &Rig, steps: &str) -> Result<Traced> {
    let tracer =
        "exec:./tracer run --engine tracepoint --memory always --output out.json -- ./workload";
    rig.finish(&mut rig.workload(&format!(
        "mount:tmpfs:/sys/kernel/tracing {steps} {tracer} {}",
        busy(16, 24_000)
    )))
}

fn skipped_runs_give_no_wrong_figure(rig: &Rig) -> Result<()> {
    let traced = without_perf(rig, &rig.hiding_from_btf("bpf_kprobe_multi_link")?)?;
    assert!(
        traced.queries(STAT) < 24_000 && number(&traced.json, "/lost/causes/skipped_program") > 0
    );
    assert!(number(&traced.json, "/approximate/causes/missing_from_histogram") > 0);
    traced.says(&["only hooks that it may skip", "probe runs that the kernel skipped"])?;
    has_no_wrong_figure(&traced)
}

/// Makes the kernel preempt, until it is dropped.
struct FullPreemption;

impl FullPreemption {
    const MODE: &str = "/sys/kernel/debug/sched/preempt";

    fn begin(rig: &Rig) -> Result<Self> {
        rig::only_in_guest()?;
        if !fs::exists(Self::MODE)? {
            succeed(rig.command("mount").args(["-t", "debugfs", "none", "/sys/kernel/debug"]))?;
        }
        Ok(fs::write(Self::MODE, "full").map(|()| Self)?)
    }
}

impl Drop for FullPreemption {
    fn drop(&mut self) {
        let _ = fs::write(Self::MODE, "voluntary");
    }
}

/// Changes the mode under `tracing`, keeps the CPUs busy until it has moved, and then runs 64 threads.
fn provoke_a_move(rig: &Rig, cgroup: &Cgroup, tracing: &mut rig::Tracing, to: &str) -> Result<()> {
    let _mode = FullPreemption::begin(rig)?;
    let mut before = rig.paused(&format!("wait {}", busy(16, 16_000)))?;
    let mut after = rig.paused(&format!("wait {}", busy(64, 12_800)))?;
    cgroup.admit(&before).and(cgroup.admit(&after))?;
    before.run_to_end()?;
    tracing.await_words(&format!("began to skip fentry programs; now using {to}"))?;
    after.run_to_end()
}

fn run_moves_to_safe_hooks(rig: &Rig) -> Result<()> {
    let cgroup = Cgroup::new()?;
    let mut tracing = rig.start(&mut rig.run(&format!("--memory always --cgroup {cgroup}")))?;
    provoke_a_move(rig, &cgroup, &mut tracing, "tp_btf")?;
    let traced = tracing.stop(Signal::SIGINT)?;
    let after = row(&traced, "busy-64", STAT)?;
    assert_eq!(
        ["/queries", "/latency_ns/count", "/kernel_bytes/count"].map(|it| number(after, it)),
        [12_800; 3]
    );
    assert!(traced.rows().iter().all(|row| row["comm"] != "tracer"), "{}", traced.summary());
    traced.says(&[
        "tracepoint engine",
        "tracer moved to tp_btf, and counted nothing for",
        "Lost:",
    ])?;
    has_no_wrong_figure(&traced)
}

fn serve_moves_without_privileges(rig: &Rig) -> Result<()> {
    let cgroup = Cgroup::new()?;
    let (mut server, port) = rig.serve(&format!("--cgroup {cgroup}"))?;
    provoke_a_move(rig, &cgroup, &mut server, "tp_btf")?;
    wait_until(|| {
        let metrics = rig::fetch(port, "/metrics")?;
        let of_the_last: Vec<_> = metrics.lines().filter(|line| line.contains("busy-64")).collect();
        let queries = sample(&of_the_last.join("\n"), "tracer_queries_total", "<tid>/stat");
        ensure!(queries == Some(12_800.0), "{queries:?}");
        Ok(())
    })
}
