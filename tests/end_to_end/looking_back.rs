//! The time axis: bursts, slow queries, windows, and the history of `serve`.

use std::{fs, time::SystemTime};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    Test,
    cases::{Case, Prepare},
    rig::{self, Rig, fetch, number, stdout, succeed, wait_until},
};

pub const TESTS: &[Test] = crate::tests![
    a_burst_has_its_time_and_can_be_cut_out,
    each_json_line_has_its_own_interval,
    the_history_outlives_a_kill_and_a_damaged_piece,
    the_history_outlives_a_full_disk,
];

pub const CASES: &[Prepare] = crate::tests![the_slowest_query_has_its_time_thread_and_target];

fn unix_ns() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64)
}

fn queries_of_times(rows: &Value) -> u64 {
    let rows = rows.as_array().into_iter().flatten().filter(|row| row["source"] == "times");
    rows.map(|row| number(row, "/queries")).sum()
}

fn a_burst_has_its_time_and_can_be_cut_out(rig: &Rig) -> Result<()> {
    let traced = rig.trace(
        "--interval 250ms",
        "7*times sleep:2000 30000*cat:/proc/self/stat sleep:1000 70*times",
    )?;
    let (finding, started_ns) =
        (rig.finding("workload")?, number(&traced.json, "/started_unix_ns"));
    assert!(
        finding["peak"]["cores"].as_f64() > finding["cores"].as_f64().map(|mean| 1.5 * mean),
        "{finding}"
    );
    assert!(number(&finding, "/peak/started_unix_ns") > started_ns + 1_000_000_000);
    let cut = |window: &str| {
        stdout(&mut rig.tracer(&format!(
            "report out.json {window} --output cut.json --output cut.md --output cut.txt"
        )))?;
        rig.json("cut.json")
    };
    assert_eq!(queries_of_times(&cut("--until +1.5s")?["rows"]), 7);
    assert_eq!(queries_of_times(&cut("--since +1.5s --source times")?["rows"]), 70);
    let date = stdout(
        rig.command("date").args(["+%F", &format!("--date=@{}", started_ns / 1_000_000_000 + 1)]),
    )?;
    for file in ["cut.md", "cut.txt"] {
        let text = fs::read_to_string(rig.path(file))?;
        assert!(
            text.contains("cut from a longer recording") && text.contains(&date.trim()[..8]),
            "{text}"
        );
    }
    rig::refuses(
        &mut rig.tracer("report out.json --until 2001-01-01"),
        &["nothing was recorded", "there is 20"],
    )
}

fn the_slowest_query_has_its_time_thread_and_target(rig: &Rig) -> Result<Case> {
    let large = rig.paused("name:large resident:200 wait")?;
    let (smaps, before_ns) = (format!("/proc/{}/smaps", large.pid()), unix_ns()?);
    let steps = format!("name:reader sleep:300 cat:{smaps} cat:/proc/<parent>/statm");
    Case::checked(&steps, move |traced| {
        let row = traced.row("/proc/<pid>/smaps")?;
        let [query] = &row["detail"]["slowest"].as_array().context("none")?[..] else {
            panic!("{row}")
        };
        assert_eq!([&query["latency_ns"], &query["tid"]], [&row["latency_ns"]["max"], &row["pid"]]);
        assert!(query["subject"] == "large" && query["subject_pid"] == large.pid(), "{query}");
        assert!((before_ns + 300_000_000..unix_ns()?).contains(&number(query, "/ended_unix_ns")));
        Ok(())
    })
}

fn each_json_line_has_its_own_interval(rig: &Rig) -> Result<()> {
    let traced =
        rig.trace("--json --interval 300ms", "time 1*getppid 3*repeat 5000*times sleep:700")?;
    let lines: Vec<Value> =
        traced.stdout.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let counts: Vec<_> =
        lines.iter().map(|line| queries_of_times(&line["findings"][0]["rows"])).collect();
    assert!(
        counts.len() >= 4
            && counts.contains(&0)
            && counts.iter().any(|count| (2500..=5000).contains(count)),
        "{counts:?}"
    );
    assert!(counts.iter().sum::<u64>() <= 15_000);
    assert_eq!(
        lines.iter().map(|line| number(line, "/duration_ns")).sum::<u64>(),
        traced.json["duration_ns"]
    );
    traced.is_exactly("times self queries=15000")
}

/// Waits until the whole history has this many queries of `times`.
fn remembers(port: u16, queries: u64) -> Result<()> {
    wait_until(|| {
        let found = queries_of_times(
            &serde_json::from_str::<Value>(&fetch(port, "/recording.json")?)?["rows"],
        );
        ensure!(found == queries, "{found} queries");
        Ok(())
    })
}

/// The saved piece that has this many queries of `times`, by an independent reader of gzip.
fn piece_with(rig: &Rig, queries: u64) -> Result<std::path::PathBuf> {
    wait_until(|| {
        let has_them = |path: &std::path::PathBuf| {
            let text = stdout(rig.command("zcat").arg(path)).unwrap_or_default();
            let is_whole = path.extension().is_some_and(|it| it == "gz");
            is_whole
                && serde_json::from_str::<Value>(&text)
                    .is_ok_and(|it| queries_of_times(&it["rows"]) == queries)
        };
        fs::read_dir(rig.path("state"))?
            .flatten()
            .map(|it| it.path())
            .find(has_them)
            .context("not saved")
    })
}

fn the_history_outlives_a_kill_and_a_damaged_piece(rig: &Rig) -> Result<()> {
    let mut load = rig.paused("wait times wait 2*repeat 10*times wait")?;
    let options = format!("--pid {} --state-dir state", load.pid());
    let (server, _) = rig.serve(&options)?;
    rig::refuses(
        &mut rig.tracer(&format!("serve --listen 127.0.0.1:0 {options}")),
        &["another tracer"],
    )?;
    load.run_to_next_pause()?;
    let first = piece_with(rig, 1)?;
    server.process.signal(Signal::SIGKILL)?;
    drop(server);

    let (server, port) = rig.serve(&options)?;
    load.run_to_next_pause()?;
    remembers(port, 11)?;
    fs::write(rig.path("fetched.json"), fetch(port, "/recording.json?since=10m")?)?;
    assert!(stdout(&mut rig.tracer("report fetched.json"))?.contains("times"));
    for query in ["since=now-10m&until=now", "since=10+min+ago", "since=-10m", "since=1000000000"] {
        let recording: Value =
            serde_json::from_str(&fetch(port, &format!("/recording.json?{query}"))?)?;
        assert_eq!(queries_of_times(&recording["rows"]), 11, "{query}");
    }
    for (query, status) in [
        ("since=soon", "400"),
        ("since=15.55", "400"),
        ("until=10m", "404"),
        ("since=9000000000", "404"),
    ] {
        assert!(
            fetch(port, &format!("/recording.json?{query}"))
                .is_err_and(|it| it.to_string().contains(status))
        );
    }
    // The last queries are saved at a stop.
    load.run_to_next_pause()?;
    server.process.signal(Signal::SIGTERM)?;
    let mut process = server.process;
    ensure!(process.0.wait()?.success());

    stdout(rig.command("sh").args(["-c", "./tracer report state/*.json.gz --output night.json"]))?;
    assert_eq!(rig.json("night.json")?["rows"][0]["queries"], 21);
    rig::refuses(
        &mut rig.tracer("report night.json --comm top --output night.json"),
        &["would replace"],
    )?;

    fs::write(&first, &fs::read(&first)?[..50])?;
    let (mut server, port) = rig.serve(&options)?;
    remembers(port, 20)?;
    assert!(fetch(port, "/metrics")?.contains("tracer_lost_total{cause=\"damaged_history\"} 1"));
    let name = first.file_name().unwrap_or_default().to_string_lossy();
    if !server.said.contains(&*name) {
        server.await_words(&name)?;
    }
    Ok(())
}

fn the_history_outlives_a_full_disk(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let mut load = rig.paused("wait times wait")?;
    let port = rig::free_port()?;
    let script = format!(
        "mkdir state && mount -t tmpfs -o size=2m none state && ! cat /dev/zero >state/filler 2>/dev/null && \
         exec ./tracer serve --pid {} --interval 200ms --state-dir state --listen 127.0.0.1:{port}",
        load.pid()
    );
    let mut server = rig.start(rig.command("unshare").args(["--mount", "sh", "-c", &script]))?;
    server.await_words("No space left")?;
    load.run_to_next_pause()?;
    remembers(port, 1)?;
    let state = format!("/proc/{}/cwd/state", server.process.pid());
    fs::remove_file(format!("{state}/filler"))?;
    server.await_words("is saved in state again")?;
    succeed(rig.command("sh").args(["-c", &format!("cp {state}/*.gz state")]))?;
    piece_with(rig, 1).map(drop)
}
