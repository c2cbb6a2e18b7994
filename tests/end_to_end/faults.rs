//! When things go wrong, queries made = queries reported + losses declared, and no file is harmed.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::{lchown, symlink},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use crate::{
    Test,
    rig::{self, Cgroup, NOBODY, Process, Rig, number, refuses, succeed, text, wait_until},
};

pub const OF_ENGINES: &[Test] =
    crate::tests![the_books_balance_through_rough_treatment, sigkill_leaves_nothing_loaded];

pub const OF_KERNELS: &[Test] = crate::tests![
    a_reused_pid_starts_a_new_row,
    a_cpu_goes_offline,
    a_stopped_tracer_with_tiny_maps_loses_nothing,
    two_tracers_agree,
    inside_a_pid_namespace_pids_are_its_own,
    two_capabilities_are_enough,
    serve_keeps_no_capability_and_still_samples_memory,
];

pub const TESTS: &[Test] = crate::tests![
    mounts_that_do_not_fit_the_index_are_counted,
    a_full_disk_harms_no_file,
    history_lost_to_a_full_disk_is_an_error_and_is_counted,
    report_skips_names_and_counts_a_damaged_segment,
    a_signal_during_a_write_leaves_no_stray_file,
    a_closed_pipe_or_a_hang_up_still_saves,
    a_reader_that_stalls_holds_up_no_file,
    root_never_writes_through_anothers_link,
    slow_and_oversized_requests_are_cut_off,
    hostile_names_stay_text_in_every_output,
];

fn the_books_balance_through_rough_treatment(rig: &Rig) -> Result<()> {
    let steps = "wait 30*closed-elsewhere:/proc/loadavg 40*close-range:/proc/uptime \
                 1*threads 5*times exec:./workload 7*times stuck:600000:/proc/version";
    let mut workload = rig.paused(steps)?;
    let tracing = rig.start(&mut rig.run(&format!("--pid {}", workload.pid())))?;
    workload.resume()?;
    workload.await_fault()?;
    workload.signal(Signal::SIGKILL)?;
    let traced = tracing.end()?;
    let times: Vec<_> = traced.rows_of("times").iter().map(|row| number(row, "/queries")).collect();
    assert!(times.contains(&5) && times.contains(&7), "exec from a thread: {times:?}");
    assert_eq!(
        ["/proc/loadavg", "/proc/uptime", "/proc/version"].map(|source| traced.queries(source)),
        [30, 40, 1]
    );
    assert_eq!(traced.total("/proc/version", "/errors"), 1, "the read that was killed");
    traced.is_complete()
}

fn sigkill_leaves_nothing_loaded(rig: &Rig) -> Result<()> {
    let idle = rig.paused("wait")?;
    let tracing = rig.start(&mut rig.run(&format!("--stacks --pid {}", idle.pid())))?;
    let infos = tracing.process.descriptor_infos()?;
    let ids =
        |label| infos.iter().filter_map(|info| rig::labelled(info, label)).collect::<Vec<_>>();
    let (programs, maps) = (ids("prog_id"), ids("map_id"));
    let left = || {
        let programs = aya::programs::loaded_programs()
            .flatten()
            .filter(|program| programs.contains(&program.id().into()));
        programs.count()
            + aya::maps::loaded_maps()
                .flatten()
                .filter(|map| maps.contains(&map.id().into()))
                .count()
    };
    assert!(left() > 10);
    drop(tracing);
    wait_until(|| {
        (left() == 0).then_some(()).ok_or(anyhow::anyhow!("{} are still loaded", left()))
    })?;
    assert!(!rig.path("out.json").exists());
    Ok(())
}

fn a_reused_pid_starts_a_new_row(rig: &Rig) -> Result<()> {
    const PID_MAX: &str = "/proc/sys/kernel/pid_max";
    rig::only_in_guest()?;
    let before = fs::read(PID_MAX)?;
    // After wrapping, PIDs start from 300.
    fs::write(PID_MAX, "330")?;
    let script =
        "./workload 350*children name:first times; ./workload 100*children name:second 2*times";
    let traced = rig.finish(rig.run("-- sh -c").arg(script));
    fs::write(PID_MAX, before)?;
    let traced = traced?;
    let mut rows: Vec<_> = traced
        .rows_of("times")
        .iter()
        .map(|row| (number(row, "/processes"), number(row, "/queries")))
        .collect();
    rows.sort_unstable();
    assert_eq!(rows, [(100, 200), (350, 350)]);
    traced.is_complete()
}

fn a_cpu_goes_offline(rig: &Rig) -> Result<()> {
    const ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";
    rig::only_in_guest()?;
    let mut workload = rig.paused(
        "wait pin:1 500*cat:/proc/uptime wait 20000*cat:/proc/uptime wait 500*cat:/proc/uptime",
    )?;
    let tracing = rig.start(&mut rig.run(&format!("--stacks --pid {}", workload.pid())))?;
    workload.run_to_next_pause()?;
    workload.resume()?;
    fs::write(ONLINE, "0")?;
    workload.await_pause()?;
    fs::write(ONLINE, "1")?;
    workload.run_to_end()?;
    let traced = tracing.end()?;
    assert_eq!(traced.queries("/proc/uptime"), 21_000);
    traced.is_complete()
}

fn a_stopped_tracer_with_tiny_maps_loses_nothing(rig: &Rig) -> Result<()> {
    let cgroup = Cgroup::new()?;
    let mut workload = rig.paused("wait 1000*children 2*times cat:/proc/uptime")?;
    cgroup.admit(&workload)?;
    let tracing = rig.start(&mut rig.run(&format!("--slots 100 --cgroup {cgroup}")))?;
    tracing.process.signal(Signal::SIGSTOP)?;
    workload.run_to_end()?;
    tracing.process.signal(Signal::SIGCONT)?;
    let traced = tracing.stop(Signal::SIGINT)?;
    assert!(traced.queries("other") > 2000);
    traced.balances(3000, &["times", "/proc/uptime"])
}

fn two_tracers_agree(rig: &Rig) -> Result<()> {
    let inner = format!(
        "-- ./tracer run --engine {} --output inner.json -- ./workload 300*clock:-3 200*cat:/proc/uptime",
        rig.engine
    );
    let outer = rig.finish(&mut rig.run(&inner))?;
    let inner = rig.finish(&mut rig.tracer("report inner.json --output out.json"))?;
    for traced in [outer, inner] {
        let workload = traced.of_process(number(traced.row("/proc/uptime")?, "/pid") as u32);
        assert_eq!(
            (workload.queries("clock_gettime(thread,user)"), workload.queries("/proc/uptime")),
            (300, 200)
        );
        workload.is_complete()?;
    }
    Ok(())
}

fn inside_a_pid_namespace_pids_are_its_own(rig: &Rig) -> Result<()> {
    let script = "mount -t proc proc /proc; ./workload hold 9*kept-pread:/proc/1/stat < go > ready & exec 3> go; read _ < ready; \
                  echo $! > pid; ./tracer run --engine tracepoint --output out.json --pid $! -- sh -c 'echo >&3; sleep 2'";
    succeed(rig.command("mkfifo").args(["go", "ready"]))?;
    let traced = rig.finish(rig.command("unshare").args(["-p", "-f", "-m", "sh", "-c", script]))?;
    let row = traced.row("/proc/<pid>/stat")?;
    assert_eq!(row["pid"].to_string(), fs::read_to_string(rig.path("pid"))?.trim());
    assert!(
        row["queries"] == 9 && row["parent_pid"] == 1 && row["detail"]["subjects"][0]["id"] == 1,
        "{row}"
    );
    Ok(())
}

fn two_capabilities_are_enough(rig: &Rig) -> Result<()> {
    let steps = "become-nobody-with-bpf exec:./tracer run --stacks --memory always --output out.json -- ./workload 5000*deep:/proc/uptime";
    let traced = rig.finish(&mut rig.workload(steps))?;
    let row = traced.row("/proc/uptime")?;
    assert!(row["origin"]["uid"] == NOBODY && number(row, "/kernel_bytes/p50") > 4096, "{row}");
    traced.says(&["the_culprit"])?;
    // Debian's kernels allow perf events only to root, at this level.
    if rig::is_guest() && fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim() == "3"
    {
        traced.says(&["No kernel stacks: perf events need root"])?;
    }
    assert_eq!(traced.json["can_be_skipped"], false);
    traced.is_exactly("/proc/uptime host queries=5000 open=5000 read=10000 close=5000")
}

fn serve_keeps_no_capability_and_still_samples_memory(rig: &Rig) -> Result<()> {
    let mut load = rig.paused("wait sleep:2000 1000000*repeat cat:/proc/uptime sleep:5")?;
    let (server, port) = rig.serve(&format!("--pid {}", load.pid()))?;
    for thread in fs::read_dir(format!("/proc/{}/task", server.process.pid()))? {
        let status = fs::read_to_string(thread?.path().join("status"))?;
        assert_eq!(
            ["CapPrm", "CapEff", "CapBnd"].map(|set| rig::labelled(&status, set)),
            [Some(0); 3]
        );
    }
    load.resume()?;
    wait_until(|| {
        crate::exports::sample(
            &rig::fetch(port, "/metrics")?,
            "tracer_query_kernel_bytes_count",
            "uptime",
        )
        .map(drop)
        .context("no memory")
    })
}

fn mounts_that_do_not_fit_the_index_are_counted(rig: &Rig) -> Result<()> {
    // Each recursive bind doubles the mounts.
    let with_procfs_mounts = |doublings: u32| {
        let script = format!(
            "mkdir -p tree; mount -t tmpfs tmpfs tree; cd tree; mkdir p $(seq {doublings}); mount -t proc proc p; \
             for i in $(seq {doublings}); do mount --rbind . $i; done; cd ..; \
             exec ./tracer run --output out.json -- ./workload 7*failing-open:tree/{doublings}/2/1/p/4194305/stat"
        );
        rig.finish(rig.command("unshare").args(["-m", "sh", "-ec", &script]))
    };
    with_procfs_mounts(14)?.is_exactly("/proc/<pid>/stat other queries=0 open=7 errors=7")?;
    assert!(number(&with_procfs_mounts(15)?.json, "/lost/causes/unresolved_path") >= 7);
    Ok(())
}

fn a_full_disk_harms_no_file(rig: &Rig) -> Result<()> {
    rig.trace("", "cat:/proc/uptime")?;
    let script = "mkdir small; mount -t tmpfs -o size=4k tmpfs small; echo old > small/x.json; \
                  ./tracer report out.json --output small/x.json --output spare.json > report; echo $?; ls -A small; cat small/x.json";
    let output = succeed(rig.command("unshare").args(["-m", "sh", "-c", script]))?;
    assert_eq!(text(&output.stdout), "1\nx.json\nold\n");
    assert!(
        text(&output.stderr).contains("cannot write small/x.json: No space left"),
        "{}",
        text(&output.stderr)
    );
    assert_eq!(rig.json("spare.json")?, rig.json("out.json")?);
    Ok(())
}

fn list_segments(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
    let mut segments: Vec<_> =
        paths.filter(|it| it.extension().is_some_and(|it| it == "gz")).collect();
    segments.sort();
    Ok(segments)
}

fn history_lost_to_a_full_disk_is_an_error_and_is_counted(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let idle = rig.paused("wait")?;
    // The first limit exhausts the blocks, and the second the inodes.
    for limit in ["size=4k", "nr_inodes=3"] {
        let script = format!(
            "mkdir -p state; mount -t tmpfs -o {limit} none state; echo > state/filler; echo ready; read _"
        );
        let owner = Process::paused(rig.command("unshare").args(["-m", "sh", "-ec", &script]))?;
        let start_server = |port: u16| {
            let script = format!(
                "exec nsenter -t {} -m -w ./tracer serve --pid {} --interval 200ms --state-dir state \
                 --listen 127.0.0.1:{port}",
                owner.pid(),
                idle.pid()
            );
            rig.start(rig.command("sh").args(["-c", &script]))
        };
        let mut server = start_server(0)?;
        server.await_words("No space left")?;
        server.process.signal(Signal::SIGTERM)?;
        server.await_words("of history is lost")?;
        assert_eq!(server.process.0.wait()?.code(), Some(1));

        let state_directory = PathBuf::from(format!("/proc/{}/cwd/state", owner.pid()));
        let lost_count = list_segments(&state_directory)?.len() as u64;
        assert_ne!(lost_count, 0, "{limit}");
        let port = rig::free_port()?;
        let _server = start_server(port)?;
        let recording = wait_until(|| rig::fetch(port, "/recording.json"))?;
        assert_eq!(number(&serde_json::from_str(&recording)?, "/lost/total"), lost_count);
        let metric = format!("tracer_lost_total{{cause=\"damaged_history\"}} {lost_count}");
        assert!(rig::fetch(port, "/metrics")?.contains(&metric));
    }
    Ok(())
}

fn report_skips_names_and_counts_a_damaged_segment(rig: &Rig) -> Result<()> {
    let idle = rig.paused("wait")?;
    let (mut server, _) = rig.serve(&format!("--pid {} --state-dir state", idle.pid()))?;
    wait_until(|| list_segments(&rig.path("state"))?.get(3).map(drop).context("too few segments"))?;
    server.process.signal(Signal::SIGTERM)?;
    assert!(server.process.0.wait()?.success());
    let segments = list_segments(&rig.path("state"))?;
    let truncated = fs::read(&segments[0])?[..50].to_vec();
    fs::write(&segments[0], &truncated)?;
    fs::write(&segments[1], "")?;

    let report = rig.finish(rig.tracer("report --output out.json").args(&segments))?;
    assert_eq!(report.json["lost"]["causes"]["damaged_history"], 2);
    assert!(segments[..2].iter().all(|path| report.stderr.contains(&*path.to_string_lossy())));
    let excerpt = rig.finish(rig.tracer("report --since 1ms --output out.json").args(&segments))?;
    assert_eq!(excerpt.json["lost"]["total"], 0);

    refuses(rig.tracer("report").args(&segments[..2]), &["cannot read"])?;
    fs::write(rig.path("other.json.gz"), truncated)?;
    refuses(rig.tracer("report other.json.gz").args(&segments[2..]), &["cannot read other.json.gz"])
}

fn a_signal_during_a_write_leaves_no_stray_file(rig: &Rig) -> Result<()> {
    rig.trace("", "cat:/proc/uptime")?;
    // Going past the limit on a file's size raises a signal that would end tracer.
    let script = "mkdir fresh; ulimit -f 1; ./tracer report out.json --output fresh/x.html > /dev/null; echo $?; ls -A fresh";
    let output = succeed(rig.command("sh").args(["-c", script]))?;
    assert_eq!(text(&output.stdout), "1\n");
    assert!(text(&output.stderr).contains("cannot write fresh/x.html: File too large"));
    Ok(())
}

fn a_closed_pipe_or_a_hang_up_still_saves(rig: &Rig) -> Result<()> {
    let mut workload = rig.paused("wait 4*times wait")?;
    let mut tracing = rig.start(&mut rig.run(&format!("--pid {}", workload.pid())))?;
    workload.run_to_next_pause()?;
    drop(tracing.process.0.stdout.take());
    tracing.process.signal(Signal::SIGHUP)?;
    let traced = tracing.end_with(1)?;
    traced.says(&["cannot write to standard output: Broken pipe"])?;
    traced.is_exactly("times self queries=4")
}

fn a_reader_that_stalls_holds_up_no_file(rig: &Rig) -> Result<()> {
    let (idle, (_unread, full)) = (rig.paused("wait")?, rig::full_pipe()?);
    let mut tracer = rig.run(&format!("--interval 10ms --duration 1s --pid {}", idle.pid()));
    let _tracer = Process(tracer.stdout(full).stderr(Stdio::null()).spawn()?);
    assert!(number(&wait_until(|| rig.json("out.json"))?, "/duration_ns") >= 1_000_000_000);
    Ok(())
}

fn root_never_writes_through_anothers_link(rig: &Rig) -> Result<()> {
    rig.trace("", "times")?;
    fs::create_dir(rig.path("precious"))?;
    fs::write(rig.path("precious/x.json"), "precious")?;
    for (link, target) in [
        ("planted.json", "precious/x.json"),
        ("planted", "precious"),
        ("own.json", "elsewhere.json"),
    ] {
        symlink(target, rig.path(link))?;
        lchown(rig.path(link), link.starts_with("planted").then_some(NOBODY), None)?;
    }
    for path in ["planted.json", "planted/x.json"] {
        refuses(
            &mut rig.tracer(&format!("report out.json --output {path}")),
            &["a link made by another user"],
        )?;
    }
    assert_eq!(fs::read_to_string(rig.path("precious/x.json"))?, "precious");
    succeed(&mut rig.tracer("report out.json --output own.json"))?;
    assert_eq!(rig.json("elsewhere.json")?, rig.json("out.json")?);
    Ok(())
}

fn slow_and_oversized_requests_are_cut_off(rig: &Rig) -> Result<()> {
    let idle = rig.paused("wait")?;
    let (_server, port) = rig.serve(&format!("--pid {}", idle.pid()))?;
    let mut slow = TcpStream::connect(("127.0.0.1", port))?;
    slow.write_all(b"GET /metrics HTTP/1.1\r\n")?;
    assert_eq!(rig::fetch(port, "/healthz")?, "ok\n");
    // The server may reset the connection before its refusal is read.
    let oversized = rig::exchange(
        port,
        &format!("GET / HTTP/1.1\r\nHost: localhost\r\nX: {}\r\n\r\n", "x".repeat(100_000)),
    );
    assert!(oversized.ok().is_none_or(|answer| answer.starts_with("HTTP/1.1 431")));
    assert!(
        rig::exchange(port, "GET / HTTP/1.1\r\nHost: rebound.example\r\n\r\n")?
            .starts_with("HTTP/1.1 403")
    );
    slow.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
    assert!(slow.read_to_end(&mut Vec::new()).is_ok(), "the slow client is still connected");
    Ok(())
}

fn hostile_names_stay_text_in_every_output(rig: &Rig) -> Result<()> {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    rig::only_on_host()?;
    // A cgroup's name cannot hold a newline.
    let hostile = |start: &str| [start.as_bytes(), b"\"'<u>\x1b[1m\xff;,"].concat();
    fs::write(rig.path("server.c"), include_str!("../programs/no_frame_pointers.c"))?;
    succeed(rig.command("gcc").args(["-O1", "-o", "built", "server.c"]))?;
    let program = OsStr::from_bytes(&hostile("=\n")).to_owned();
    succeed(
        rig.command("objcopy")
            .arg("--redefine-sym")
            .arg(text(&hostile("check_load=F")))
            .arg("--redefine-sym")
            .arg(OsStr::from_bytes(&hostile("serve_requests=")))
            .arg("built")
            .arg(&program),
    )?;
    let parent = Cgroup::new()?;
    let cgroup = parent.child(OsStr::from_bytes(&hostile("G")))?;

    let extensions = ["html", "hlog", "csv", "prom", "folded", "svg"];
    let outputs = extensions.map(|extension| format!("--output out.{extension}")).join(" ");
    let mut shell = rig.command("sh");
    let mut shell = Process::paused(
        shell.args(["-c", "echo ready; read _; exec ./\"$0\""]).arg(&program).stderr(Stdio::null()),
    )?;
    cgroup.admit(&shell)?;
    let tracing = rig.start(&mut rig.run(&format!("--stacks --cgroup {parent} {outputs}")))?;
    shell.run_to_end()?;
    let traced = tracing.stop(Signal::SIGINT)?;
    traced.says(&["1. =\\n\"'<u>\\u{1b}[1m\u{fffd};,", "From: F\"'<u> ", "/G\"'<u>\\u{1b}"])?;

    let diff = rig::stdout(&mut rig.tracer("diff out.json out.json"))?;
    let files = extensions
        .iter()
        .map(|extension| fs::read_to_string(rig.path(&format!("out.{extension}"))));
    for output in files.chain([Ok(traced.stdout), Ok(diff)]) {
        let output = output?;
        ensure!(!output.contains('\x1b') && !output.contains("\n\"'"), "{output}");
    }
    for (page, element) in [("out.html", "u"), ("out.svg", "parsererror")] {
        let found = format!("document.getElementsByTagName('{element}').length");
        assert_eq!(rig::Browser::open(rig, page)?.evaluate(&found)?, 0);
    }
    crate::exports::promtool_check(rig, "out.prom").map(drop)
}
