//! How often `diff --fail-above 20%` is wrong, on real recordings.

use std::process::Stdio;

use anyhow::Result;
use serde_json::Value;
use tracer::{
    analysis::diff::Diff,
    recording::{Distribution, Recording},
};
use tracer_tests::rig::{Process, Rig};

use crate::verdict::{at_most, untargeted};

const ROUNDS: usize = 11;
const QUERY: &str = "cat:/proc/thread-self/stat";

/// The rows of one program, under a name that all have.
fn only(json: &Value, name: &str) -> Result<Recording> {
    let mut recording = Recording::from_json(&json.to_string())?;
    recording.rows.retain(|row| row.who.comm.raw() == name);
    recording.rows.iter_mut().for_each(|row| row.who.comm = "program".into());
    Ok(recording)
}

/// The same run with each query taking twice as long. A loop that never sleeps then makes half as many.
fn twice_as_slow(mut recording: Recording, is_saturated: bool) -> Recording {
    for usage in recording.rows.iter_mut().map(|row| &mut row.usage) {
        let mut slower = Distribution::default();
        usage.latency_ns.values().for_each(|(ns, count)| slower.record(2 * ns, count));
        usage.latency_ns = slower;
        if is_saturated {
            usage.queries /= 2;
        } else {
            let time = &mut usage.time_ns;
            [&mut time.open, &mut time.read, &mut time.close, &mut usage.off_cpu_ns]
                .into_iter()
                .for_each(|ns| *ns *= 2);
        }
    }
    recording
}

/// A window on pollers that are running already, at any point of their periods.
fn window(rig: &Rig, pollers: &[(&str, String)], seconds: u32) -> Result<Value> {
    let start = |(name, steps): &(&str, String)| {
        Ok(Process(rig.workload(&format!("name:{name} {steps}")).spawn()?))
    };
    let running: Vec<_> = pollers.iter().map(start).collect::<Result<_>>()?;
    let pids: String = running.iter().map(|process| format!(" --pid {}", process.pid())).collect();
    Ok(rig.finish(&mut rig.run(&format!("--duration {seconds}s{pids}")))?.json)
}

/// For each workload: a run, and a run with half as many queries again.
fn round(rig: &Rig, phase_ms: usize) -> Result<Vec<(&'static str, [Recording; 2])>> {
    let poller = |queries: u32, period_ms: u32| {
        format!(
            "sleep:{} 9999*repeat {queries}*{QUERY} sleep:{period_ms}",
            phase_ms % period_ms as usize
        )
    };
    let pollers = [
        ("steady", poller(20, 20)),
        ("steady+", poller(30, 20)),
        ("periodic", poller(3000, 3000)),
        ("periodic+", poller(4500, 3000)),
    ];
    let (polled, spun) =
        (window(rig, &pollers, 8)?, window(rig, &[("loop", format!("999999999*{QUERY}"))], 1)?);
    let whole = |steps: String| only(&rig.trace("", &steps)?.json, "workload");
    Ok(vec![
        ("steady", [only(&polled, "steady")?, only(&polled, "steady+")?]),
        ("periodic", [only(&polled, "periodic")?, only(&polled, "periodic+")?]),
        (
            "sleeping",
            [
                whole(format!("50*repeat {QUERY} sleep:10"))?,
                whole(format!("75*repeat {QUERY} sleep:10"))?,
            ],
        ),
        ("saturated command", [whole(format!("20000*{QUERY}"))?, whole(format!("30000*{QUERY}"))?]),
        ("saturated window", [only(&spun, "loop")?, Recording::default()]),
    ])
}

pub fn error_rates(rig: &Rig) -> Result<()> {
    let hogs = 2 * std::thread::available_parallelism()?.get();
    let mut rounds = Vec::new();
    // Every other round is on a busy machine, so that pairs are of all three kinds.
    for number in 0..ROUNDS {
        let hog = |_| Ok(Process(rig.workload("999999999999*now").stdout(Stdio::null()).spawn()?));
        let _hogs: Vec<_> = (0..hogs * (number % 2)).map(hog).collect::<Result<_>>()?;
        rounds.push(round(rig, 731 * number)?);
    }
    for (index, (name, _)) in rounds[0].iter().enumerate() {
        let runs: Vec<_> = rounds.iter().map(|round| &round[index].1).collect();
        let failing = |is_same_load: bool, after: &dyn Fn(&[Recording; 2]) -> Recording| {
            let pairs = (0..ROUNDS)
                .flat_map(|a| (0..ROUNDS).map(move |b| (a, b)))
                .filter(|(a, b)| a != b && (!is_same_load || a % 2 == b % 2));
            let fails = |&(a, b): &(usize, usize)| {
                Diff::between(&runs[a][0], &after(runs[b])).regressions(0.2).count() != 0
            };
            100.0 * pairs.clone().filter(fails).count() as f64 / pairs.count() as f64
        };
        let is_window_on_loop = runs[0][1].rows.is_empty();
        at_most(&format!("{name}: false alarms"), failing(false, &|run| run[0].clone()), 1.0, "%");
        if !is_window_on_loop {
            at_most(
                "  50% more queries, missed",
                100.0 - failing(false, &|run| run[1].clone()),
                5.0,
                "%",
            );
        }
        let slower = |run: &[Recording; 2]| twice_as_slow(run[0].clone(), is_window_on_loop);
        at_most("  twice the cost, missed", 100.0 - failing(true, &slower), 5.0, "%");
        untargeted(
            "  the same, also between a quiet and a busy run",
            100.0 - failing(false, &slower),
            "%",
        );
    }
    Ok(())
}
