//! What a tracer adds to single calls that are not queries: in nanoseconds, or in instructions in a guest.

use anyhow::Result;
use tracer_tests::rig::{self, Rig};

use crate::{
    verdict::{at_most, untargeted},
    watchers::{self, Watcher, over_rounds, show_added},
};

/// As many as the workload makes.
const BATCHES: u32 = 41;

/// A title, the workload's action, how many make a batch, and how many reads and writes the action makes.
const OPERATIONS: [(&str, &str, u32, u32); 4] = [
    ("getppid", "getppid", 5000, 0),
    ("write", "discard", 5000, 1),
    ("read", "kept-read:/dev/zero", 5000, 1),
    ("send+recv", "send-and-receive", 2000, 2),
];

fn costs(rig: &Rig, watcher: Watcher, steps: &str, figures: usize, calls: u64) -> Result<Vec<f64>> {
    watcher.during(rig, rig.paused(&format!("wait {steps}"))?, calls, |workload| {
        workload.resume()?;
        (0..figures).map(|_| Ok(workload.line()?.parse()?)).collect()
    })
}

fn batch_size(usual: u32) -> u32 {
    if rig::is_guest() { usual / 50 } else { usual }
}

/// On the last CPU: bpftrace costs up to twice as much on the first.
fn steps() -> Result<String> {
    let cpu = std::thread::available_parallelism()?.get() - 1;
    let batches =
        OPERATIONS.map(|(_, action, batch, _)| format!("batches {}*{action}", batch_size(batch)));
    Ok(format!("pin:{cpu} {}", batches.join(" ")))
}

pub fn per_operation(rig: &Rig) -> Result<()> {
    let (steps, titles) = (steps()?, OPERATIONS.map(|(title, ..)| title));
    let figures =
        over_rounds(Watcher::ALL, |watcher| costs(rig, watcher, &steps, OPERATIONS.len(), 0))?;
    print!("  {}", watchers::bpftrace_version(rig)?);
    let added = show_added(&titles, &figures);
    let get_added = |watcher: Watcher, title| {
        let index = titles.iter().position(|&it| it == title);
        index.map_or(f64::NAN, |index| added[watcher as usize][index])
    };
    for (title, .., transfer_count) in OPERATIONS {
        let ours = get_added(Watcher::Tracer, title);
        if rig::is_guest() {
            at_most(&format!("{title}, added"), ours.round(), 0.0, "");
        } else if transfer_count == 0 {
            let excess = ours - get_added(Watcher::Floor, title);
            at_most(&format!("{title}, above the floor"), excess, 10.0, "");
        } else {
            let ratio = ours / get_added(Watcher::Bpftrace, "read");
            let target = 0.4 * f64::from(transfer_count);
            at_most(&format!("{title}, over bpftrace's read"), ratio, target, "×");
        }
    }
    Ok(())
}

pub fn two_threads(rig: &Rig) -> Result<()> {
    let watchers = [Watcher::Untraced, Watcher::Tracer];
    let figures = over_rounds(&watchers, |watcher| {
        let mean = |threads: usize| {
            let each = costs(
                rig,
                watcher,
                &format!("{threads}*threads batches 20000*clock:-3"),
                threads,
                (BATCHES * 20_000).into(),
            )?;
            anyhow::Ok(each.iter().sum::<f64>() / threads as f64)
        };
        Ok(vec![mean(1)?, mean(2)?])
    })?;
    untargeted("untraced, two threads over one", figures[0][1] / figures[0][0], "×");
    at_most("on one row, two threads over one", figures[1][1] / figures[1][0], 1.2, "×");
    Ok(())
}
