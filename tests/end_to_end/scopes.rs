//! Each scope covers what it says, and no more.

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::{
    Test,
    rig::{self, Cgroup, Rig, succeed},
};

pub const TESTS: &[Test] =
    crate::tests![pids_cover_descriptors_opened_before_the_start, the_whole_host_is_covered];

/// Each engine meets both of these scopes in other tests.
pub const OF_KERNELS: &[Test] = crate::tests![
    a_cgroup_covers_all_below_it_while_they_stay,
    a_cgroup_scope_survives_removal_and_recreation,
    a_command_covers_its_descendants_and_nobody_else,
];

pub const BY_NAME: &[Test] = crate::tests![names_narrow_a_scope_and_take_in_later_processes];

fn names_narrow_a_scope_and_take_in_later_processes(rig: &Rig) -> Result<()> {
    let (parent, id) = (Cgroup::new()?, "ab".repeat(32));
    let places = [parent.child("web.service")?, parent.child(format!("docker-{id}.scope"))?];
    let mount = rig::mount_point("cgroup2", "rw")?.unwrap_or_default();
    let as_printed = parent.to_string().replacen(&*mount.to_string_lossy(), "", 1);
    let cases = [
        ("--comm w?b*", 1),
        ("--unit web", 1),
        ("--container abab", 20),
        ("--comm db --comm web-1", 21),
    ];
    for (names, expected) in cases {
        let tracing =
            rig.start(&mut rig.run(&format!("--cgroup {as_printed} {names} --source time*")))?;
        for (place, steps) in places.iter().zip(["name:web-1 times", "name:db 20*times"]) {
            let script =
                format!("echo $$ > {place}/cgroup.procs; exec ./workload {steps} getrusage:0");
            succeed(rig.command("sh").args(["-c", &script]))?;
        }
        let traced = tracing.stop(Signal::SIGINT)?;
        assert!(
            traced.queries("times") == expected
                && traced.rows().len() == traced.rows_of("times").len(),
            "{names}"
        );
    }
    Ok(())
}

fn pids_cover_descriptors_opened_before_the_start(rig: &Rig) -> Result<()> {
    let mut first = rig.paused("hold 7*kept-pread:/proc/self/stat")?;
    let mut second = rig.paused("wait 2*threads 4*times")?;
    let tracing =
        rig.start(&mut rig.run(&format!("--pid {} --pid {}", first.pid(), second.pid())))?;
    succeed(&mut rig.workload("5*getrusage:0"))?;
    first.run_to_end()?;
    second.run_to_end()?;
    let traced = tracing.end()?;
    assert_eq!(traced.row("/proc/<pid>/stat")?["pid"], first.pid());
    traced.is_exactly("/proc/<pid>/stat self queries=7 read=7 close=1\ntimes self queries=8")
}

fn a_cgroup_covers_all_below_it_while_they_stay(rig: &Rig) -> Result<()> {
    let parent = Cgroup::new()?;
    let (traced, outside) = (parent.child("traced")?, parent.child("outside")?);
    let below = traced.child("below")?;
    let mut workload = rig.paused("wait 1*times wait 20*times wait 300*times")?;
    let tracing = rig.start(&mut rig.run(&format!("--cgroup {traced}")))?;
    workload.run_to_next_pause()?;
    below.admit(&workload)?;
    workload.run_to_next_pause()?;
    outside.admit(&workload)?;
    workload.run_to_end()?;
    tracing.stop(Signal::SIGINT)?.is_exactly("times self queries=20")
}

fn a_cgroup_scope_survives_removal_and_recreation(rig: &Rig) -> Result<()> {
    let root = Cgroup::new()?;
    // The names differ only in their last byte.
    let (name, other_name) = ("a".repeat(200), "a".repeat(199) + "b");
    let run_in = |cgroup: &Cgroup, steps: &str| {
        let script = format!("echo $$ > {cgroup}/cgroup.procs; exec ./workload {steps}");
        succeed(rig.command("sh").args(["-c", &script])).map(drop)
    };
    let slice = root.child("slice")?;
    let service = slice.child(&name)?;
    let tracing = rig.start(&mut rig.run(&format!("--cgroup {service}")))?;
    run_in(&service, "1*times")?;
    drop((service, slice));
    let slice = root.child("slice")?;
    let service = slice.child(&name)?;
    run_in(&service, "20*times")?;
    run_in(&service.child("below")?, "300*times")?;
    for outside in [&slice, &slice.child(&other_name)?, &root.child(&name)?] {
        run_in(outside, "4000*times")?;
    }
    let traced = tracing.stop(Signal::SIGINT)?;
    assert_eq!(traced.queries("times"), 321);
    traced.is_complete()
}

fn a_command_covers_its_descendants_and_nobody_else(rig: &Rig) -> Result<()> {
    let mut command =
        rig.run("-- ./workload 1*times wait 2*children 2*children 3*threads 10*times");
    let mut tracing = rig.start(command.stdin(std::process::Stdio::piped()))?;
    tracing.process.await_pause()?;
    succeed(&mut rig.workload("5*times"))?;
    tracing.process.resume()?;
    assert_eq!(tracing.end()?.queries("times"), 121);
    Ok(())
}

fn the_whole_host_is_covered(rig: &Rig) -> Result<()> {
    rig::only_in_guest()?;
    let mut older = rig.paused("wait 30*clock:-3")?;
    let tracing = rig.start(&mut rig.run(""))?;
    older.run_to_end()?;
    succeed(
        rig.command("sh").args(["-c", "for i in $(seq 40); do /bin/head /proc/loadavg; done"]),
    )?;
    let traced = tracing.stop(Signal::SIGTERM)?;
    assert_eq!(traced.row("clock_gettime(thread,user)")?["pid"], older.pid());
    assert_eq!(traced.queries("clock_gettime(thread,user)"), 30);
    let looped = traced.row("/proc/loadavg")?;
    assert!(
        looped["comm"] == "head" && looped["parent_comm"] == "sh" && looped["queries"] == 40,
        "{looped}"
    );
    assert!(traced.rows().iter().all(|row| row["comm"] != "tracer"));
    assert!(traced.stdout.contains("the whole host"));
    traced.is_complete()
}
