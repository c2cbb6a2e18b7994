//! Rows belong to the right program.

use std::fs;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tracer::commands::outputs::Format;

use crate::{
    Test,
    cases::{Case, Prepare},
    rig::{self, Rig, fetch, number, stdout, succeed},
};

pub const CASES: &[Prepare] = crate::tests![
    threads_share_their_process_row,
    short_lived_processes_fold_by_name_and_parent,
    exec_starts_a_new_row,
];

pub const OF_THE_LOADER: &[Test] = crate::tests![
    a_few_short_lived_processes_keep_their_pids,
    control_characters_in_names_are_escaped,
    a_jar_is_named_when_options_follow_the_jar_flag,
    no_interpreter_argument_reaches_any_output,
];

fn threads_share_their_process_row(_: &Rig) -> Result<Case> {
    let steps = "name:owner 8*threads name:worker 1000*clock:3 100*cat:/proc/thread-self/stat";
    Case::checked(steps, |traced| {
        let row = traced.row("clock_gettime(thread)")?;
        assert_eq!((&row["comm"], &row["queries"]), (&json!("owner"), &json!(8000)));
        assert_eq!(traced.row("/proc/<pid>/task/<tid>/stat")?["queries"], 800);
        traced.is_complete()
    })
}

fn short_lived_processes_fold_by_name_and_parent(_: &Rig) -> Result<Case> {
    let children = if rig::is_guest() { 200 } else { 3000 };
    let steps = format!("name:looper {children}*children name:brief cat:/proc/uptime");
    Case::checked(&steps, move |traced| {
        let row = traced.row("/proc/uptime")?;
        let found =
            ["pid", "comm", "parent_comm", "processes", "queries"].map(|key| row[key].clone());
        assert_eq!(
            found,
            [json!(null), json!("brief"), json!("looper"), json!(children), json!(children)]
        );
        traced.is_complete()
    })
}

fn a_few_short_lived_processes_keep_their_pids(rig: &Rig) -> Result<()> {
    let traced = rig.trace("", "3*children 2*times")?;
    let mut pids: Vec<_> = traced.rows_of("times").iter().map(|row| number(row, "/pid")).collect();
    pids.dedup();
    assert_eq!((pids.len(), traced.queries("times")), (3, 6));
    Ok(())
}

fn exec_starts_a_new_row(rig: &Rig) -> Result<Case> {
    fs::copy(rig.path("workload"), rig.path("second"))?;
    Case::checked("name:first 300*times exec:./second 20*times exec:./second 1*times", |traced| {
        let rows = traced.rows_of("times");
        let mut found: Vec<_> =
            rows.iter().map(|row| (number(row, "/queries"), row["comm"].as_str())).collect();
        found.sort_unstable();
        assert_eq!(found, [(1, Some("second")), (20, Some("second")), (300, Some("first"))]);
        assert!(rows.iter().all(|row| row["pid"] == rows[0]["pid"]));
        Ok(())
    })
}

fn control_characters_in_names_are_escaped(rig: &Rig) -> Result<()> {
    let traced = rig.finish(rig.run("-- ./workload").args(["name:\x1b[2J\nx\x07", "times"]))?;
    assert_eq!(traced.row("times")?["comm"], "\x1b[2J\nx\x07");
    assert!(!traced.stderr.contains(['\x1b', '\x07']), "{:?}", traced.stderr);
    assert!(traced.stderr.contains("\\u{1b}[2J\\nx"), "{}", traced.stderr);
    Ok(())
}

fn build_jar(rig: &Rig) -> Result<()> {
    rig.compile_user_time()?;
    succeed(rig.command("jar").args(["cfe", "app.jar", "UserTime", "UserTime.class"])).map(drop)
}

fn a_jar_is_named_when_options_follow_the_jar_flag(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    build_jar(rig)?;
    rig.finish(&mut rig.run("-- java -jar -Dx=y app.jar 1 50000"))?.says(&["1. app.jar (pid"])?;
    assert_eq!(rig.finding("app.jar")?["rows"][0]["source"], "/proc/<pid>/task/<tid>/stat");
    Ok(())
}

/// Each command and the name expected for it. All make a query, and the marker is `SECRET`.
const INTERPRETER_COMMANDS: &[(&str, &str)] = &[
    ("java -jar -Ddb.password=SECRET -Xmx64m app.jar 1 20000 SECRET", "app.jar"),
    ("node --run=deploy -- --token=SECRET", "node"),
    ("node --no-print 'process.cpuUsage() // a/SECRET.js'", "node"),
    ("node --title=node --conditions SECRET deploy.js SECRET", "deploy.js"),
    ("ruby -W0e 'Process.times # SECRET'", "ruby"),
    ("ruby -W0 -I SECRET job.rb SECRET", "job.rb"),
    ("perl '-i.bak -e' 'times # SECRET'", "perl"),
    ("perl -I SECRET -l012 job.pl SECRET", "job.pl"),
    ("/usr/bin/python3 -Ic 'import os; os.times() # SECRET' SECRET.py", "python3"),
    ("/usr/bin/python3 -BX SECRET -m job SECRET", "job"),
    ("bash -eou pipefail job.bash SECRET", "job.bash"),
    ("dash -oo errexit nounset job.sh SECRET", "job.sh"),
    ("dash -oc errexit 'times # SECRET' SECRET.sh", "dash"),
];

fn assert_names_are_expected(recording: &Value) -> Result<()> {
    for (command, expected) in INTERPRETER_COMMANDS {
        let mut rows = recording["rows"].as_array().into_iter().flatten();
        ensure!(rows.any(|row| row["comm"] == *expected), "no row named {expected} for {command}");
    }
    Ok(())
}

fn no_interpreter_argument_reaches_any_output(rig: &Rig) -> Result<()> {
    const FILE_NAMES: &str = "all.json all.html all.txt all.md all.hlog all.csv all.prom all.pb.gz \
        all.svg all.folded all.reversed.svg all.reversed.folded";
    rig::only_on_host()?;
    assert_eq!(FILE_NAMES.split_whitespace().count(), Format::all().count());
    build_jar(rig)?;
    let commands: Vec<_> = INTERPRETER_COMMANDS.iter().map(|(command, _)| *command).collect();
    for (name, content) in [
        ("package.json", r#"{"scripts": {"deploy": "node deploy.js"}}"#),
        ("deploy.js", "process.cpuUsage()"),
        ("job.rb", "Process.times"),
        ("job.pl", "times"),
        ("job.py", "import os; os.times()"),
        ("job.bash", "times"),
        ("job.sh", "times"),
        ("commands.sh", &format!("set -e\n{}", commands.join(" >/dev/null\n"))),
    ] {
        fs::write(rig.path(name), content)?;
    }

    let options = FILE_NAMES.split_whitespace().map(|name| format!("--output {name} "));
    let options = options.collect::<String>() + "--all --stacks -- sh commands.sh";
    let traced = rig.finish(&mut rig.run(&options))?;
    assert_names_are_expected(&traced.json)?;
    let mut outputs = vec![
        ("report", traced.stderr),
        ("--json", stdout(&mut rig.tracer("report --json out.json"))?),
    ];
    for name in FILE_NAMES.split_whitespace() {
        outputs.push((name, stdout(rig.command("zcat").args(["--force", name]))?));
    }

    let cgroup = rig::Cgroup::new()?;
    let (server, port) = rig.serve(&format!("--cgroup {cgroup} --state-dir state"))?;
    let script = format!("echo $$ >{cgroup}/cgroup.procs && exec sh commands.sh");
    succeed(rig.command("sh").args(["-c", &script]))?;
    rig::wait_until(|| {
        assert_names_are_expected(&serde_json::from_str(&fetch(port, "/recording.json")?)?)
    })?;
    for path in ["/metrics", "/", "/recording.json"] {
        outputs.push((path, fetch(port, path)?));
    }
    let mut process = server.process;
    process.signal(Signal::SIGTERM)?;
    ensure!(process.0.wait()?.success());
    outputs.push(("history", stdout(rig.command("sh").args(["-c", "zcat state/*.json.gz"]))?));

    for (name, content) in outputs {
        assert!(content.contains("app.jar"), "{name} does not contain app.jar");
        assert!(!content.contains("SECRET"), "{name} contains an argument");
    }
    Ok(())
}
