//! What a tracer adds to whole workloads, as means over time: in nanoseconds, or in instructions in a guest.

use anyhow::{Context, Result};
use serde_json::Value;
use tracer_tests::rig::{self, Rig};

use crate::{
    verdict::{at_most, untargeted},
    watchers::{Watcher, over_rounds},
};

/// tracer samples nothing in the first period, may begin to in the second, and is steady in the third.
const TRACER_PERIODS_MS: [u32; 3] = [500, 1000, 5000];
/// The others' cost does not change over time.
const OTHER_PERIODS_MS: [u32; 3] = [100, 1, 1000];

#[derive(Clone, Copy)]
enum Kind {
    OrdinaryFiles,
    /// With the most instructions that may be added to one repetition, if there is such a target.
    Scan(Option<f64>),
    HotClock,
    HotFile,
}

pub struct Workload {
    pub name: &'static str,
    kind: Kind,
    /// A shell script, which runs untraced.
    setup: &'static str,
    /// The workload's steps before the measured one.
    prelude: &'static str,
    step: &'static str,
}

const fn define(name: &'static str, kind: Kind, step: &'static str) -> Workload {
    Workload { name, kind, setup: "", prelude: "", step }
}

const GIT_SETUP: &str = "cp -r /usr/include/linux repository; cd repository; git init -q; git add .
    git -c user.name=benchmark -c user.email=benchmark@localhost commit -qm headers; sleep 2; git status";
const BUILD_SETUP: &str = "for name in stdio stdlib string pthread signal math sys/socket sys/stat; do
    echo \"#include <$name.h>\"; done > main.c; echo 'int main(void) { return puts(getenv(\"HOME\")); }' >> main.c";

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    define("scan", Kind::Scan(Some(4900.0)), "900*child-scan:300"),
    Workload { prelude: "1000*idle-child", ..define("ps", Kind::Scan(None), "run:/usr/bin/ps+aux") },
    Workload { setup: "./workload tree:src", ..define("tree", Kind::OrdinaryFiles, "1000*tree:src") },
    Workload { setup: GIT_SETUP, ..define("git", Kind::OrdinaryFiles, "run:git+-C+repository+status") },
    Workload { setup: BUILD_SETUP, ..define("build", Kind::OrdinaryFiles, "run:gcc+-O1+-c+main.c") },
    define("find", Kind::OrdinaryFiles, "run:/usr/bin/find+/usr/include/linux+-size+-9"),
    define("tar", Kind::OrdinaryFiles, "run:/usr/bin/tar+-C+/usr/include+-cf+/dev/zero+linux"),
    define("clock", Kind::HotClock, "1000*clock:3"),
    define("getrusage", Kind::HotClock, "1000*getrusage:1"),
    define("query", Kind::HotFile, "100*once:/proc/self/task/<tid>/stat"),
    define("pread", Kind::HotFile, "100*kept-pread:/proc/self/task/<tid>/stat"),
];

impl Workload {
    /// The mean cost of a repetition in each period.
    fn measure_means(&self, rig: &Rig, watcher: Watcher) -> Result<Vec<f64>> {
        let periods_ms =
            if watcher == Watcher::Tracer { TRACER_PERIODS_MS } else { OTHER_PERIODS_MS };
        // On the last CPU: bpftrace costs up to twice as much on the first.
        let steps = format!(
            "wait exec:unshare -pf --mount-proc ./workload pin:{} {} means:{} {}",
            std::thread::available_parallelism()?.get() - 1,
            self.prelude,
            periods_ms.map(|ms| ms.to_string()).join(","),
            self.step,
        );
        let min_call_count = if matches!(self.kind, Kind::OrdinaryFiles) { 0 } else { 1000 };
        watcher.during(rig, rig.paused(&steps)?, min_call_count, |workload| {
            workload.resume()?;
            let means = periods_ms.iter().map(|_| Ok(workload.line()?.parse()?)).collect();
            // The cgroup cannot be removed before the workload's children have exited.
            workload.0.wait()?;
            means
        })
    }

    pub fn compare(&self, rig: &Rig) -> Result<()> {
        rig::succeed(rig.command("sh").args(["-ec", self.setup]))?;
        let watchers = [Watcher::Untraced, Watcher::Bpftrace, Watcher::Tracer];
        let means = over_rounds(&watchers, |watcher| {
            let mut figures = self.measure_means(rig, watcher)?;
            figures.push(if watcher == Watcher::Tracer { read_own_cost_ms(rig)? } else { 0.0 });
            Ok(figures)
        })?;
        let [untraced, peer, traced] = [0, 1, 2].map(|index| means[index][2]);
        let get_percent = |mean: f64| 100.0 * (mean / untraced - 1.0);
        println!(
            "  untraced {untraced:.0}, bpftrace {:+.0} ({:+.1}%), tracer {:+.0} ({:+.1}%)",
            peer - untraced,
            get_percent(peer),
            traced - untraced,
            get_percent(traced),
        );
        if peer <= untraced || traced <= untraced {
            // Reported as a miss, since a ratio of such differences means nothing.
            at_most("noise exceeds the added cost", f64::NAN, 0.0, "");
            return Ok(());
        }
        let check_ratio = |target| {
            at_most("added, over bpftrace's", (traced - untraced) / (peer - untraced), target, "×")
        };
        match (self.kind, rig::is_guest()) {
            (Kind::OrdinaryFiles, true) => {
                at_most("slower", get_percent(traced), 2.0, "%");
                at_most("slower before sampling begins", get_percent(means[2][0]), 25.0, "%");
            }
            (Kind::Scan(max_added), true) => {
                check_ratio(0.33);
                max_added.inspect(|&max| at_most("added to a file", traced - untraced, max, ""));
            }
            (Kind::HotClock, true) => check_ratio(0.25),
            (Kind::HotFile, true) | (Kind::HotClock, false) => check_ratio(0.33),
            (_, false) => check_ratio(0.5),
        }
        let periods = TRACER_PERIODS_MS.iter().zip(&means[2]);
        let measured_ms: f64 =
            periods.map(|(&ms, mean)| f64::from(ms) * (1.0 - untraced / mean)).sum();
        untargeted("time lost to tracer", measured_ms, "ms");
        let error_percent = 100.0 * (means[2][3] / measured_ms - 1.0);
        at_most("error of tracer's own estimate of it", error_percent.abs(), 30.0, "%");
        untargeted("that estimate", means[2][3], "ms");
        Ok(())
    }
}

/// What tracer says that it cost the workload. In a guest its process competes for the only CPU.
fn read_own_cost_ms(rig: &Rig) -> Result<f64> {
    let report: Value =
        serde_json::from_str(&rig::stdout(&mut rig.tracer("report --json out.json"))?)?;
    let get_cores =
        |name: &str| report["tracer_cores"][name].as_f64().context(format!("no {name}"));
    let process_cores = if rig::is_guest() { get_cores("process")? } else { 0.0 };
    let cores = process_cores + get_cores("traced_calls")? + get_cores("other_calls")?;
    Ok(cores * rig::number(&report, "/duration_ns") as f64 / 1e6)
}
