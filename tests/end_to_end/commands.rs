//! The command line: what is printed where, what is returned, and what is refused.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    process::Stdio,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::{
    Test,
    rig::{
        NOBODY, Process, Rig, Tracing, full_pipe, number, refuses, stdout, succeed, text,
        wait_until, wait_until_stopped, wait_until_zombie,
    },
};

pub const TESTS: &[Test] = crate::tests![
    a_saved_recording_gives_the_same_report_without_privileges,
    the_status_of_the_command_is_returned,
    a_signal_reaches_the_command_and_brings_the_report,
    a_signal_during_the_start_runs_and_replaces_nothing,
    what_a_command_leaves_running_is_told,
    a_duration_ends_the_run,
    a_command_that_exits_while_tracer_is_stopped_ends_the_recording,
    the_last_pid_to_exit_while_tracer_is_stopped_ends_the_recording,
    a_running_descendant_extends_the_recording,
    under_sudo_the_command_and_the_output_are_the_users,
    arguments_environment_and_contents_are_not_recorded,
    mistakes_get_one_clear_line_before_tracing,
    doctor_says_what_works,
    verbose_shows_the_kernel_sides_messages,
];

fn a_saved_recording_gives_the_same_report_without_privileges(rig: &Rig) -> Result<()> {
    let traced = rig.trace("", "3000*cat:/proc/thread-self/stat 3000*clock:3 cat:/proc/uptime")?;
    let report = stdout(&mut rig.as_nobody("report out.json"))?;
    assert_eq!(traced.stderr, format!("tracer: tracing workload\n{report}"));
    assert_eq!(traced.stdout, "");
    assert!(report.lines().all(|line| line.chars().count() <= 100), "{report}");
    assert!(
        traced.rows().is_sorted_by_key(|row| std::cmp::Reverse(number(row, "/latency_ns/sum")))
    );
    assert!(traced.json["format"] == "tracer-recording" && traced.json["version"] == 2);
    Ok(())
}

fn the_status_of_the_command_is_returned(rig: &Rig) -> Result<()> {
    assert_eq!(rig.run("-- sh -c").arg("exit 7").output()?.status.code(), Some(7));
    assert_eq!(rig.run("-- ./missing").output()?.status.code(), Some(127));
    Ok(())
}

fn a_signal_reaches_the_command_and_brings_the_report(rig: &Rig) -> Result<()> {
    let mut tracing =
        rig.start(rig.run("-- ./workload 3*times wait sleep:600000").stdin(Stdio::piped()))?;
    tracing.process.await_pause()?;
    tracing.process.signal(Signal::SIGTERM)?;
    let traced = tracing.end_with(128 + Signal::SIGTERM as i32)?;
    assert!(traced.stderr.contains("CPU-TIME METHODS"));
    traced.is_exactly("times self queries=3")
}

fn a_signal_during_the_start_runs_and_replaces_nothing(rig: &Rig) -> Result<()> {
    fs::write(rig.path("out.json"), "old")?;
    // A full pipe holds tracer at its first verbose message, which comes while it attaches.
    let (messages, full) = full_pipe()?;
    let mut tracer = Process(rig.run("-v -- touch ran").stderr(full).spawn()?);
    tracer.await_wait_in("pipe_write")?;
    tracer.signal(Signal::SIGINT)?;
    assert!(io::read_to_string(messages)?.contains("stopped by SIGINT"));
    assert_eq!(tracer.0.wait()?.code(), Some(128 + Signal::SIGINT as i32));
    assert!(!rig.path("ran").exists() && fs::read(rig.path("out.json"))? == b"old");
    Ok(())
}

fn what_a_command_leaves_running_is_told(rig: &Rig) -> Result<()> {
    assert_eq!(rig.trace("", "exec:./workload 3*forks 2*threads times")?.json["left_running"], 0);
    succeed(rig.command("mkfifo").arg("go"))?;
    let traced = rig.finish(rig.run("-- sh -c").arg("exec >&- 2>&-; (read _ < go) &"))?;
    fs::write(rig.path("go"), "\n")?;
    traced.says(&["The command still had 1 thread running"])
}

fn a_duration_ends_the_run(rig: &Rig) -> Result<()> {
    let idle = rig.paused("wait")?;
    let traced = rig.finish(&mut rig.run(&format!("--pid {} --duration 200ms", idle.pid())))?;
    assert!(number(&traced.json, "/duration_ns") >= 200_000_000);
    assert!(traced.stdout.contains("No query was seen"));
    traced.is_exactly("")
}

fn get_unix_ns() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64)
}

/// Stops tracer, calls `trigger_exit`, and resumes tracer after its interval has elapsed. Returns
/// the end of the recording and the time when `trigger_exit` returned, in Unix nanoseconds.
fn exit_while_stopped(
    mut tracing: Tracing,
    trigger_exit: impl FnOnce(&mut Process) -> Result<()>,
) -> Result<(u64, u64)> {
    tracing.process.signal(Signal::SIGSTOP)?;
    wait_until_stopped(tracing.process.pid())?;
    trigger_exit(&mut tracing.process)?;
    let exited_ns = get_unix_ns()?;
    std::thread::sleep(Duration::from_millis(1200));
    tracing.process.signal(Signal::SIGCONT)?;
    let traced = tracing.end()?;
    assert_eq!(traced.queries("times"), 3);
    let ended_ns = number(&traced.json, "/started_unix_ns") + number(&traced.json, "/duration_ns");
    Ok((ended_ns, exited_ns))
}

fn a_command_that_exits_while_tracer_is_stopped_ends_the_recording(rig: &Rig) -> Result<()> {
    for options in ["", "--json", "--interval 10ms"] {
        let mut tracer = rig.run(&format!("{options} -- sh -c"));
        let script = "echo $$ > pid; read _; exec ./workload 3*times";
        let _ = fs::remove_file(rig.path("pid"));
        let tracing = rig.start(tracer.arg(script).stdin(Stdio::piped()))?;
        let pid = wait_until(|| Ok(fs::read_to_string(rig.path("pid"))?.trim().parse()?))?;
        let (ended_ns, exited_ns) = exit_while_stopped(tracing, |tracer| {
            tracer.resume().and_then(|()| wait_until_zombie(pid))
        })?;
        assert!(ended_ns <= exited_ns, "{options}: {} ns late", ended_ns - exited_ns);
    }
    Ok(())
}

fn the_last_pid_to_exit_while_tracer_is_stopped_ends_the_recording(rig: &Rig) -> Result<()> {
    // The last process makes no query, and runs for long enough to separate the two exits.
    let (mut first, mut last) = (rig.paused("wait 3*times")?, rig.paused("wait sleep:200")?);
    let tracing = rig.start(&mut rig.run(&format!("--pid {},{}", last.pid(), first.pid())))?;
    let mut first_exited_ns = 0;
    let (ended_ns, exited_ns) = exit_while_stopped(tracing, |_| {
        first.run_to_end()?;
        first_exited_ns = get_unix_ns()?;
        last.run_to_end()
    })?;
    assert!((first_exited_ns..=exited_ns).contains(&ended_ns), "{ended_ns} for {exited_ns}");
    Ok(())
}

/// Its queries are counted until tracer resumes, so a shorter duration would inflate their rate.
fn a_running_descendant_extends_the_recording(rig: &Rig) -> Result<()> {
    succeed(rig.command("mkfifo").arg("go"))?;
    let script = "(read _ < go) >&- 2>&- & echo $$; read _; exec ./workload 3*times";
    let mut tracing = rig.start(rig.run("-- sh -c").arg(script).stdin(Stdio::piped()))?;
    let pid = tracing.process.line()?.parse()?;
    let times =
        exit_while_stopped(tracing, |tracer| tracer.resume().and_then(|()| wait_until_zombie(pid)));
    fs::write(rig.path("go"), "\n")?;
    let (ended_ns, exited_ns) = times?;
    assert!(ended_ns > exited_ns);
    Ok(())
}

fn under_sudo_the_command_and_the_output_are_the_users(rig: &Rig) -> Result<()> {
    let sudo = [("SUDO_UID", NOBODY.to_string()), ("SUDO_GID", NOBODY.to_string())];
    let traced = rig.finish(rig.run("-- sh -c").arg("id -u; id -G").envs(sudo))?;
    assert_eq!(traced.stdout, format!("{NOBODY}\n{NOBODY}\n"));
    let saved = fs::metadata(rig.path("out.json"))?;
    assert_eq!((saved.uid(), saved.gid()), (NOBODY, NOBODY));
    Ok(())
}

fn arguments_environment_and_contents_are_not_recorded(rig: &Rig) -> Result<()> {
    let mut command = rig
        .run("-- ./workload cat:/proc/self/environ cat:/proc/self/cmdline failing-open:/hunter2/x");
    let traced = rig.finish(command.env("PASSWORD", "hunter2"))?;
    assert_eq!(traced.queries("/proc/<pid>/environ"), 1);
    assert!(!format!("{}{}", traced.json, traced.stderr).contains("hunter2"));
    Ok(())
}

fn mistakes_get_one_clear_line_before_tracing(rig: &Rig) -> Result<()> {
    refuses(&mut rig.as_nobody("run -- true"), &["CAP_BPF", "sudo"])?;
    refuses(&mut rig.tracer("run --pid 4194305"), &["no process has PID 4194305"])?;
    refuses(&mut rig.tracer("run --cgroup /tmp"), &["/tmp is not a cgroup v2 directory"])?;
    refuses(
        &mut rig.tracer("run --output missing/x.json -- true"),
        &["missing/x.json", "create it"],
    )?;
    refuses(
        &mut rig.tracer("run --output /proc/x.json -- true"),
        &["/proc/x.json", "can write to"],
    )?;
    refuses(&mut rig.tracer("run --output x.doc -- true"), &["x.doc", ".json"])?;
    refuses(
        &mut rig.workload("mount:tmpfs:/sys/kernel exec:./tracer run -- true"),
        &["CONFIG_DEBUG_INFO_BTF"],
    )
}

fn doctor_says_what_works(rig: &Rig) -> Result<()> {
    let as_root = stdout(&mut rig.tracer("doctor"))?;
    assert!(
        as_root.contains("yes  tracepoint engine") && as_root.contains("yes  kernel memory"),
        "{as_root}"
    );
    let as_nobody = rig.as_nobody("doctor").output()?;
    assert!(!as_nobody.status.success() && text(&as_nobody.stdout).contains("no   privileges"));
    Ok(())
}

fn verbose_shows_the_kernel_sides_messages(rig: &Rig) -> Result<()> {
    assert!(rig.trace("-v", "times")?.stderr.contains("following process"));
    Ok(())
}
