//! No program hides another, and each has a name of its own.

use std::fs;

use anyhow::Result;

use crate::{
    Test,
    rig::{self, Rig, number, succeed},
};

pub const TESTS: &[Test] = crate::tests![
    rows_do_not_grow_with_the_interfaces,
    a_pool_of_workers_is_reported,
    interpreters_are_named_by_their_scripts_and_nothing_else,
];

/// Reads all of /sys/devices and /proc/sys in a network namespace of its own, and then starts a culprit.
fn rows_do_not_grow_with_the_interfaces(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let rows_with = |pairs: u32| -> Result<usize> {
        let links: String = (0..pairs)
            .map(|at| format!("link add a{at} type veth peer name long-name-{at}\n"))
            .collect();
        fs::write(rig.path("links"), links)?;
        let script = "mount -t sysfs sysfs /sys && ip -batch links && \
                      exec ./tracer run --output out.json -- ./workload read-all:/sys/devices read-all:/proc/sys \
                      1*children name:culprit 80000*cat:/proc/self/stat";
        let traced =
            rig.finish(rig.command("unshare").args(["--net", "--mount", "sh", "-c", script]))?;
        assert_eq!(
            (traced.queries("/proc/<pid>/stat"), traced.rows_of("other").len()),
            (80_000, 0)
        );
        for source in [
            "/sys/devices/virtual/net/<interface>/flags",
            "/proc/sys/net/ipv4/conf/<interface>/rp_filter",
        ] {
            assert_eq!(traced.queries(source), 2 * u64::from(pairs) + 1, "{source}");
        }
        traced.is_complete().map(|()| traced.rows().len())
    };
    assert_eq!(rows_with(500)?, rows_with(2)?);
    Ok(())
}

fn a_pool_of_workers_is_reported(rig: &Rig) -> Result<()> {
    let steps = "name:master 300*forks name:worker 10*times sleep:60000";
    let mut script = rig.run("--duration 1s -- timeout 2 ./workload");
    let output = script.args(steps.split(' ')).output()?;
    let report = rig::text(&output.stderr);
    assert!(report.contains("1. worker (300 processes), started by master"), "{report}");
    Ok(())
}

fn interpreters_are_named_by_their_scripts_and_nothing_else(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.compile_user_time()?;
    fs::create_dir(rig.path("SECRET"))?;
    let python = "open('/proc/uptime').read()";
    for (name, code) in [
        ("billing.py", python),
        ("health.py", python),
        ("poll.pl", "open(F, '</proc/uptime'); <F>;"),
        ("loop.sh", "read line </proc/uptime"),
    ] {
        fs::write(rig.path("SECRET").join(name), code)?;
    }
    succeed(rig.command("cp").args(["workload", "a-name-of-over-15-letters"]))?;
    let class_path = "SECRET:".repeat(2000);
    let script = format!(
        "/usr/bin/python3 -X SECRET SECRET/billing.py --token SECRET; /usr/bin/python3 SECRET/health.py; \
         /usr/bin/python3 -c \"{python} # SECRET\"; perl -w SECRET/poll.pl SECRET; bash -e SECRET/loop.sh SECRET; \
         java -Dkey=SECRET -cp {class_path}. UserTime 1 1; ./a-name-of-over-15-letters times"
    );
    let traced = rig.finish(rig.run("-- sh -c").arg(script))?;
    for name in [
        "billing.py",
        "health.py",
        "python3",
        "poll.pl",
        "loop.sh",
        "UserTime",
        "a-name-of-over-15-letters",
    ] {
        assert!(
            traced.rows().iter().any(|row| row["comm"] == name && number(row, "/queries") != 0),
            "{name}: {}",
            traced.stderr
        );
    }
    assert!(!format!("{}{}", traced.json, traced.stderr).contains("SECRET"));
    Ok(())
}
