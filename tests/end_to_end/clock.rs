//! tracer-clock follows the kernel's thread clock, in whichever mode this kernel allows.

use std::{fs, os::unix::process::CommandExt};

use anyhow::Result;
use serde_json::Value;

use crate::{
    Test,
    rig::{self, NOBODY, Rig, number, stdout, succeed},
};

pub const TESTS: &[Test] = crate::tests![
    it_is_right_under_each_disturbance,
    it_stays_out_of_the_kernel,
    it_falls_back_where_perf_events_are_denied,
    it_survives_a_filter_that_kills_for_perf_events,
];

pub const OF_THE_LIBRARIES: &[Test] = crate::tests![
    the_examples_in_c_python_and_java_run,
    preloading_takes_python_and_java_out_of_the_kernel,
];

pub const TRIALS: [&str; 7] =
    ["steady", "sleeps", "preemption", "migration", "fork", "signals", "exit"];

/// A trial fails by itself if the clock ever goes backwards.
pub fn errors(rig: &Rig, trial: &str) -> Result<Value> {
    Ok(serde_json::from_str(&stdout(&mut rig.workload(&format!("clock-trial:{trial}")))?)?)
}

fn it_is_right_under_each_disturbance(rig: &Rig) -> Result<()> {
    // An unnoticed sleep would add 700 µs to every sample, whereas steal time affects only some. The
    // counting guests, which have no steal time, check the maximum.
    for trial in TRIALS {
        let errors = errors(rig, trial)?;
        assert!(number(&errors, "/p50_ns") < 200_000, "{trial}: {errors}");
        let mode = &errors["mode"];
        assert!(mode == "PerfPage" || (mode == "Anchored" && !rig::is_guest()), "{mode}");
    }
    Ok(())
}

fn it_stays_out_of_the_kernel(rig: &Rig) -> Result<()> {
    let syscalls = rig.trace("", "1000000*tracer-clock")?.queries("clock_gettime(thread)");
    assert!((1..20_000).contains(&syscalls), "{syscalls}");
    Ok(())
}

fn it_falls_back_where_perf_events_are_denied(rig: &Rig) -> Result<()> {
    rig::only_in_guest()?;
    // Debian's level 3 denies them all.
    fs::write("/proc/sys/kernel/perf_event_paranoid", "3")?;
    let errors: Value =
        serde_json::from_str(&stdout(rig.workload("clock-trial:steady").uid(NOBODY))?)?;
    assert!(errors["mode"] == "Syscall" && errors["max_ns"] == 0, "{errors}");
    Ok(())
}

fn it_survives_a_filter_that_kills_for_perf_events(rig: &Rig) -> Result<()> {
    let steps = "forbid-perf clock-trial:steady";
    let errors: Value = serde_json::from_str(&stdout(&mut rig.workload(steps))?)?;
    assert_eq!(errors["mode"], "Syscall");
    let vouched = rig.workload(steps).env("TRACER_CLOCK_UNDER_SECCOMP", "1").output()?.status;
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&vouched), Some(libc::SIGSYS));
    Ok(())
}

fn the_examples_in_c_python_and_java_run(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let script = r#"
        export LD_LIBRARY_PATH=$2:. LIBRARY_PATH=$2 CPATH=$1
        jdk=$(dirname "$(dirname "$(realpath "$(command -v javac)")")")
        cc() { gcc -Wall -Wextra -Werror "$@"; }
        cc "$1/examples/spent.c" -ltracer_clock -o shared && ./shared
        cc "$1/examples/spent.c" -l:libtracer_clock.a -o static && LD_LIBRARY_PATH= ./static
        /usr/bin/python3 "$1/examples/spent.py"
        cc -shared -fPIC -I"$jdk/include" -I"$jdk/include/linux" "$1/examples/spent_jni.c" -ltracer_clock -o libspent.so
        javac -Xlint:all -Werror -d . "$1/examples/Spent.java" && java Spent"#;
    let places = [rig::source_file("tracer-clock/c"), rig::library_directory()?];
    let printed = stdout(rig.command("sh").args(["-ec", script, "sh"]).args(places))?;
    assert_eq!(printed.lines().count(), 4, "{printed}");
    for line in printed.lines() {
        let (ns, mode) = line.split_once(" ns in mode ").unwrap_or_default();
        assert!(ns.parse::<u64>()? > 1_000_000 && mode != "0", "{line}");
    }
    Ok(())
}

fn preloading_takes_python_and_java_out_of_the_kernel(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.copy_program("ThreadTime.java")?;
    succeed(rig.command("javac").arg("ThreadTime.java"))?;
    let python = "import time\nstart = time.thread_time()\nfor _ in range(200000): now = time.thread_time()\n\
                  assert 0 < now - start and abs(now - time.clock_gettime(-2)) < 0.01 and time.time() > 1e9";
    let library = rig::library_directory()?.join("libtracer_clock_preload.so");
    let preloaded = format!("env LD_PRELOAD={}", library.display());
    for command in [&["/usr/bin/python3", "-c", python][..], &["java", "ThreadTime"]] {
        let syscalls = |prefix: &str| {
            anyhow::Ok(
                rig.finish(rig.run(&format!("-- {prefix}")).args(command))?
                    .queries("clock_gettime(thread)"),
            )
        };
        let (before, after) = (syscalls("")?, syscalls(&preloaded)?);
        assert!(before >= 200_000 && after < 5000, "{command:?}: {before}, then {after}");
    }
    ["forbid-perf", "forbid-opens"].iter().try_for_each(|filter| {
        let steps = format!("{filter} 9*libc-thread-clock");
        succeed(rig.workload(&steps).env("LD_PRELOAD", &library)).map(drop)
    })
}
