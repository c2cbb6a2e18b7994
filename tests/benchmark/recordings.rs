//! How long large recordings take to show, to compare and to export.

use std::{fs, time::Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tracer_tests::rig::{self, Browser, Cgroup, Rig, Traced, succeed};

use crate::{
    footprint::TWENTY_SOURCES,
    verdict::{at_most, untargeted},
};

fn real_recording(rig: &Rig) -> Result<Traced> {
    rig.trace("--interval 100ms", &format!("2*repeat sleep:100 200*repeat {TWENTY_SOURCES}"))
}

/// Saves a recording's rows again and again, as those of many processes of a thousand programs.
/// `alter` gets each with its index.
fn enlarged(
    rig: &Rig,
    traced: &Traced,
    rows: usize,
    alter: impl Fn(usize, &mut Value),
) -> Result<String> {
    let copy = |(index, row): (usize, &Value)| {
        let (mut row, process) = (row.clone(), index / traced.rows().len());
        (row["pid"], row["instance"], row["comm"]) =
            (process.into(), process.into(), format!("program-{}", process % 1000).into());
        alter(index, &mut row);
        row.to_string()
    };
    let rows: Vec<_> = traced.rows().iter().cycle().take(rows).enumerate().map(copy).collect();
    let mut saved = traced.json.clone();
    saved["rows"] = "ROWS".into();
    let name = format!("{}.json", rows.len());
    fs::write(
        rig.path(&name),
        saved.to_string().replace("\"ROWS\"", &format!("[{}]", rows.join(","))),
    )?;
    Ok(name)
}

fn with_rows(rig: &Rig, rows: usize) -> Result<String> {
    enlarged(rig, &real_recording(rig)?, rows, |_, _| ())
}

/// The best of three.
fn seconds(rig: &Rig, command: &str) -> Result<f64> {
    let once = |_| {
        let start = Instant::now();
        succeed(&mut rig.tracer(command)).map(|_| start.elapsed().as_secs_f64())
    };
    (0..3).map(once).try_fold(f64::MAX, |best, time| Ok(best.min(time?)))
}

pub fn page(rig: &Rig) -> Result<()> {
    succeed(&mut rig.tracer(&format!("report {} --output out.html", with_rows(rig, 10_000)?)))?;
    // The first start makes the browser's profile.
    let page = Browser::open(rig, "out.html")?;
    let start = Instant::now();
    page.post("/refresh", serde_json::json!({}))?;
    page.until("#rows .more", |it| it.contains("of 10,000 shown"))?;
    at_most("10,000 rows, in a browser that is running", start.elapsed().as_secs_f64(), 2.0, "s");
    Ok(())
}

pub fn exports(rig: &Rig) -> Result<()> {
    let (small, large) = (with_rows(rig, 10_000)?, with_rows(rig, 100_000)?);
    let exports = ["json", "html", "hlog", "csv", "prom", "pb.gz", "folded", "svg"]
        .map(|extension| format!("report FILE --output out.{extension}"));
    for command in
        ["report FILE".to_owned(), "diff FILE FILE".to_owned()].into_iter().chain(exports)
    {
        let seconds = |file| seconds(rig, &command.replace("FILE", file));
        let (for_small, for_large) = (seconds(&small)?, seconds(&large)?);
        at_most(&format!("{}, 100,000 rows", command.replace(" FILE", "")), for_large, 2.0, "s");
        untargeted("  over 10,000 rows", for_large / for_small, "×");
    }
    Ok(())
}

/// Recordings that are large in other ways than in rows.
pub fn other_shapes(rig: &Rig) -> Result<()> {
    let mut traced = real_recording(rig)?;
    let stacks = |count: usize, depth: usize| -> Value {
        let frame = |number| json!({"function": format!("function_{number}"), "module": "app"});
        let frames = |stack| (0..depth).map(|at| frame(stack * at)).collect::<Value>();
        (0..count).map(|stack| json!({"weight": 100_000, "frames": frames(stack)})).collect()
    };
    let detail = json!({"user_stacks": stacks(300, 60), "kernel_stacks": stacks(200, 12)});
    let file = enlarged(rig, &traced, 100, |_, row| row["detail"] = detail.clone())?;
    let page = seconds(rig, &format!("report {file} --output out.html"))?;
    untargeted("page of 50,000 stacks", page, "s");

    let mut files = Vec::new();
    for host in 0..2000 {
        traced.json["host"]["name"] = format!("host-{host}").into();
        files.push(format!("host-{host}.json"));
        fs::write(rig.path(&files[host]), traced.json.to_string())?;
    }
    untargeted("merge of 2,000 hosts", seconds(rig, &format!("report {}", files.join(" ")))?, "s");

    traced.json["covers_whole_command"] = false.into();
    traced.json["interval_ends_ns"] = (1..=1024u64).map(|second| second * 1_000_000_000).collect();
    let file = enlarged(rig, &traced, 50_000, |index, row| row["comm"] = index.to_string().into())?;
    untargeted(
        "diff of 50,000 programs over 1,024 intervals",
        seconds(rig, &format!("diff {file} {file}"))?,
        "s",
    );
    Ok(())
}

pub fn scrape(rig: &Rig) -> Result<()> {
    let cgroup = Cgroup::new()?;
    let (_server, port) = rig.serve(&format!("--cgroup {cgroup} --interval 5s"))?;
    // Processes of 500 names, so that the rows overflow the series.
    let mut load = rig.paused(&format!(
        "wait 500*forks name:program-<tid> 30*repeat {TWENTY_SOURCES} sleep:500"
    ))?;
    cgroup.admit(&load)?;
    load.resume()?;
    rig::wait_until(|| {
        rig::fetch(port, "/metrics")?
            .contains("source=\"other\"")
            .then_some(())
            .ok_or(anyhow::anyhow!("no rows"))
    })?;
    for (format, accept) in
        [("text", "text/plain"), ("protobuf", "application/vnd.google.protobuf;encoding=delimited")]
    {
        let once = |_| {
            let start = Instant::now();
            rig::exchange(port, &format!("GET /metrics HTTP/1.0\r\nAccept: {accept}\r\n\r\n"))
                .map(|_| start.elapsed())
        };
        let mut times: Vec<_> = (0..21).map(once).collect::<Result<_>>()?;
        times.sort_unstable();
        at_most(
            &format!("10,000 active rows, {format}"),
            times[10].as_secs_f64() * 1e3,
            100.0,
            "ms",
        );
    }
    load.run_to_end()
}
