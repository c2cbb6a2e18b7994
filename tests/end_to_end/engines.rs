//! What sets the engines apart, and how one is chosen.

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    Test,
    rig::{self, Rig, function_rig},
};

pub const TESTS: &[Test] = crate::tests![
    auto_selects_the_cheapest_safe_engine,
    function_hooks_see_reads_through_io_uring,
    the_tracepoint_engine_says_that_it_cannot_see_into_io_uring,
    under_function_hooks_bystanders_run_no_program,
    a_missing_function_brings_the_fallback,
    kprobes_count_exactly_without_sessions,
    recording_with_removed_attachments_opens_whole,
];

fn auto_selects_the_cheapest_safe_engine(rig: &Rig) -> Result<()> {
    let traced = rig.finish(&mut rig.tracer("run --output out.json -- ./workload 3*times"))?;
    let engine = rig::default_engine()?;
    assert_eq!(traced.json["engine"], engine);
    assert_eq!(traced.stderr.contains("A faster engine was not used: "), engine == "tracepoint");
    match engine {
        "kprobe" => {
            // kprobes replace fentry on a kernel that would skip its programs.
            let with_fentry = Rig::new("fentry")?.trace("", "3*times 2*cat:/proc/self/stat")?;
            assert_eq!(
                with_fentry.json["engine"] == "fentry",
                with_fentry.json["fallback_reason"].is_null()
            );
            with_fentry.is_exactly(
                "times self queries=3\n/proc/<pid>/stat self queries=2 open=2 read=4 close=2",
            )?;
        }
        "tracepoint" => rig::refuses(&mut rig.tracer("run --engine fentry -- true"), &["kernel"])?,
        _ => {}
    }
    assert!(traced.stderr.contains("tracer used "), "the report states tracer's own cost");
    traced.is_exactly("times self queries=3")
}

fn under_function_hooks_bystanders_run_no_program(_: &Rig) -> Result<()> {
    rig::only_in_guest()?;
    let rig = function_rig()?;
    fs::write("/proc/sys/kernel/bpf_stats_enabled", "1")?;
    let actions = [
        "kept-pread:/etc/passwd",
        "getppid",
        "discard",
        "pipe",
        "socket",
        "send-and-receive",
        "times",
        "stat:/etc/passwd",
    ];
    let mut workload = rig
        .paused(&(actions.map(|action| format!("hold-around 500*{action} ")).concat() + "wait"))?;
    let tracing = rig.start(&mut rig.run("--memory off --sampling off"))?;
    // Reading the counters runs programs too, and as many each time.
    let mut counters = std::collections::BTreeMap::new();
    for entry in fs::read_dir(format!("/proc/{}/fdinfo", tracing.process.pid()))?.flatten() {
        let info = fs::read_to_string(entry.path()).unwrap_or_default();
        // tracer may have several descriptors of one program.
        counters.extend(
            rig::labelled(&info, "prog_id")
                .filter(|_| info.contains("run_cnt"))
                .map(|id| (id, entry.path())),
        );
    }
    let runs = || {
        counters
            .values()
            .filter_map(|path| rig::labelled(&fs::read_to_string(path).ok()?, "run_cnt"))
            .sum::<u64>()
    };
    tracing.process.signal(Signal::SIGSTOP)?;
    let mut during = |work: &mut dyn FnMut(&mut rig::Process) -> Result<()>| {
        let before = runs();
        work(&mut workload).map(|()| runs() - before)
    };
    during(&mut |_| Ok(()))?;
    let reading = during(&mut |_| Ok(()))?;
    let mut added = Vec::new();
    for _ in actions {
        added.push(during(&mut rig::Process::run_to_next_pause)? - reading);
        // The next action's set-up opens and closes files.
        during(&mut rig::Process::run_to_next_pause)?;
    }
    tracing.process.signal(Signal::SIGCONT)?;
    fs::write("/proc/sys/kernel/bpf_stats_enabled", "0")?;
    let has_sessions =
        rig.engine == "kprobe" && rig.hiding_from_btf("bpf_session_is_return").is_ok();
    let stat_run_count = added.pop().unwrap_or_default();
    // A session's return is cancelled once the path is known to be ordinary.
    let expected_runs = if has_sessions { 500..=502 } else { 1000..=1000 };
    assert!(expected_runs.contains(&stat_run_count), "{stat_run_count}");
    assert_eq!(
        added,
        [0, 0, 0, 0, 0, 0, 1000],
        "file, getppid, write, pipe, two on sockets, and times as a control"
    );
    Ok(())
}

fn function_hooks_see_reads_through_io_uring(_: &Rig) -> Result<()> {
    let traced = function_rig()?.trace("", "9*kept-uring:/proc/self/stat")?;
    traced.is_exactly("/proc/<pid>/stat self queries=9 open=1 read=9 close=1")
}

fn the_tracepoint_engine_says_that_it_cannot_see_into_io_uring(rig: &Rig) -> Result<()> {
    rig.trace("", "9*kept-uring:/proc/self/stat")?.says(&["1 thread used io_uring"])
}

fn a_missing_function_brings_the_fallback(_: &Rig) -> Result<()> {
    let rig = function_rig()?;
    let tracer = "exec:./tracer run --output out.json -- ./workload 2*once:/proc/self/environ";
    let traced = rig
        .finish(&mut rig.workload(&format!("{} {tracer}", rig.hiding_from_btf("environ_read")?)))?;
    assert!(traced.json["engine"] == "tracepoint" && traced.queries("/proc/<pid>/environ") == 2);
    if rig.engine == "fentry" {
        assert_eq!(
            traced.json["fallback_reason"],
            "this kernel has no function environ_read to hook"
        );
    }
    Ok(())
}

fn kprobes_count_exactly_without_sessions(_: &Rig) -> Result<()> {
    rig::skip_unless(rig::default_engine()? == "kprobe", "this kernel has no kprobe.multi")?;
    let rig = Rig::new("kprobe")?;
    let hide = rig.hiding_from_btf("bpf_session_is_return")?;
    let steps = "3*times 2*cat:/proc/self/stat stat:/etc/passwd";
    let run =
        format!("{hide} exec:./tracer run --engine kprobe --output out.json -- ./workload {steps}");
    rig.finish(&mut rig.workload(&run))?
        .is_exactly("times self queries=3\n/proc/<pid>/stat self queries=2 open=2 read=4 close=2")
}

/// tracer 0.2 wrote these members, and none about sampling.
fn recording_with_removed_attachments_opens_whole(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let mut old = rig.trace("", "3*times")?.json;
    old["attachment"] = "kprobe_tracepoint".into();
    old["moves"] = json!([{"from": "tp_btf", "to": "kprobe_tracepoint", "at_ns": 5, "gap_ns": 7}]);
    old["own_cost"] = json!({"starting_ns": 1, "tracing_ns": 2});
    old["rows"][0]["kprobe_calls"] = 3.into();
    fs::write(rig.path("old.json"), old.to_string())?;
    let report = rig::stdout(&mut rig.tracer("report old.json --output new.json"))?;
    assert!(report.contains("unknown"), "the cost to other calls is not zero: {report}");
    let new = rig.json("new.json")?;
    for member in ["attachment", "moves", "rows"] {
        assert_eq!(new[member], old[member]);
    }
    Ok(())
}
