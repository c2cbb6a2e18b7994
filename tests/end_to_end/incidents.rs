//! Public incidents, staged. One run must name the culprit, the source and a remedy that holds.

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::{
    Test,
    rig::{self, Rig, Traced, number, only_on_host},
};

pub const TESTS: &[Test] = crate::tests![
    openjdk_and_presto_read_stat_for_user_time,
    frr_calls_getrusage_twice_an_event,
    drake_calls_getrusage_from_32_threads,
    process_exporter_walks_a_big_process,
    gopsutil_rereads_the_boot_time,
    procfs_lists_descriptors_to_count_them,
    systemd_rereads_mountinfo,
];

pub const OF_KERNELS: &[Test] = crate::tests![ps_hangs_on_a_cmdline, cadvisor_polls_memory_stat];

/// Its remedy is offered only if it is cheaper, and a slow clock times that badly.
pub const COUNTED: &[Test] = crate::tests![postgresql_on_xen_reads_the_wall_clock_by_syscall];

/// Checks the first finding, and its first row.
fn blames(traced: &Traced, culprit: &str, source: &str, phrases: &[&str]) -> Result<()> {
    traced.says(&[&format!(" 1. {culprit} ("), &format!("max memory {source} ")])?;
    traced.says(phrases)
}

fn python(rig: &Rig, script: &str) -> Result<Traced> {
    only_on_host()?;
    rig.finish(rig.run("-- /usr/bin/python3 -c").arg(format!("import psutil\n{script}")))
}

fn openjdk_and_presto_read_stat_for_user_time(rig: &Rig) -> Result<()> {
    rig.compile_user_time()?;
    let traced = rig.finish(&mut rig.run("--stacks -- java UserTime 2 50000"))?;
    let leads = [
        "of a core",
        "Threads: poller-",
        "From: UserTime.poll (UserTime.java:21)",
        "move to JDK 26",
    ];
    blames(&traced, "UserTime", "/proc/<pid>/task/<tid>/stat", &leads)
}

fn frr_calls_getrusage_twice_an_event(rig: &Rig) -> Result<()> {
    only_on_host()?;
    let traced = rig.trace("", "name:zebra 100000*getrusage:1")?;
    blames(&traced, "zebra", "getrusage(thread)", &["queries a second", "read the perf page"])
}

fn drake_calls_getrusage_from_32_threads(rig: &Rig) -> Result<()> {
    only_on_host()?;
    let traced = rig.trace("", "name:drake 32*threads 5000*getrusage:0")?;
    blames(
        &traced,
        "drake",
        "getrusage(self)",
        &["grows with threads: 33", "Use getrusage(RUSAGE_THREAD)"],
    )
}

fn postgresql_on_xen_reads_the_wall_clock_by_syscall(rig: &Rig) -> Result<()> {
    const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    rig::only_in_guest()?;
    rig::skip_unless(cfg!(target_arch = "x86_64"), "this architecture has only one clocksource")?;
    fs::write(CLOCKSOURCE, "acpi_pm")?;
    let traced = rig.trace("", "name:postgres 20000*now");
    fs::write(CLOCKSOURCE, "tsc")?;
    let leads = [
        "The clocksource is acpi_pm",
        "Switch the host to a clocksource",
        "vdso: enters the kernel",
    ];
    blames(&traced?, "postgres", "clock_gettime(wall)", &leads)
}

/// Its stall is tested in the counted guest.
fn process_exporter_walks_a_big_process(rig: &Rig) -> Result<()> {
    only_on_host()?;
    let (target, port) = (rig.paused("name:database resident:2000 wait")?, rig::free_port()?);
    let exporter = format!(
        "-- prometheus-process-exporter -procnames database -web.listen-address 127.0.0.1:{port}"
    );
    let tracing = rig.start(&mut rig.run(&exporter))?;
    for _ in 0..5 {
        rig::wait_until(|| rig::fetch(port, "/metrics"))?;
    }
    tracing.process.signal(Signal::SIGTERM)?;
    let traced = tracing.end_with(128 + Signal::SIGTERM as i32)?;
    let leads = [
        &format!("Targets: database ({})", target.pid()),
        "grows with resident memory: 2.1",
        "-gather-smaps=false",
    ];
    assert!(!traced.report().contains("not measurable"));
    blames(&traced, "prometheus-process-exporter", "/proc/<pid>/smaps_rollup", &leads)
}

fn ps_hangs_on_a_cmdline(rig: &Rig) -> Result<()> {
    let target = rig.paused("name:stuck-job wait")?;
    let path = format!("/proc/{}/cmdline", target.pid());
    let mut ps = rig.paused(&format!("name:ps wait stuck:1500:{path} wait stuck:600000:{path}"))?;
    let tracing = rig.start(&mut rig.run(&format!("--pid {}", ps.pid())))?;
    ps.run_to_next_pause()?;
    ps.resume()?;
    ps.await_fault()?;
    std::thread::sleep(std::time::Duration::from_millis(300));
    let traced = tracing.stop(Signal::SIGINT)?;
    let row = traced.row("/proc/<pid>/cmdline")?;
    assert!(
        number(row, "/off_cpu_ns") * 10 > number(row, "/time_ns/read") * 8,
        "waiting is not CPU time: {row}"
    );
    let about = format!("about stuck-job ({})", target.pid());
    let leads = ["mostly waiting", "In flight: 1 read", &about, "blocked or preempted", "→ "];
    traced.says(&[" 1. ps (", "a read of /proc/<pid>/cmdline has not returned"])?;
    traced.says(&leads)
}

fn cadvisor_polls_memory_stat(rig: &Rig) -> Result<()> {
    let root = rig::mount_point("cgroup", "memory")?.unwrap_or_default();
    rig::skip_unless(root.exists(), "the memory controller is not on cgroup v1")?;
    let traced =
        rig.trace("", &format!("name:cadvisor 3000*cat:{}/memory.stat", root.display()))?;
    blames(
        &traced,
        "cadvisor",
        "/sys/fs/cgroup/<cgroup>/memory.stat",
        &["Targets: / ", "read memory.current"],
    )
}

fn gopsutil_rereads_the_boot_time(rig: &Rig) -> Result<()> {
    let traced = python(rig, "for _ in range(5000): psutil.boot_time()")?;
    blames(
        &traced,
        "python3",
        "/proc/stat",
        &["queries a second", "grows with CPUs", "For the boot time, read it once"],
    )
}

fn procfs_lists_descriptors_to_count_them(rig: &Rig) -> Result<()> {
    only_on_host()?;
    let target = rig.paused("name:server 900*descriptor wait")?;
    let open = fs::read_dir(format!("/proc/{}/fd", target.pid()))?.count();
    let traced =
        python(rig, &format!("for _ in range(300): psutil.Process({}).num_fds()", target.pid()))?;
    blames(
        &traced,
        "python3",
        "/proc/<pid>/fd",
        &["getdents", "Targets: server", &format!("grows with descriptors: {open}")],
    )?;
    let has_size = fs::metadata("/proc/self/fd")?.len() != 0;
    assert_eq!(traced.report().contains("take the directory's st_size"), has_size);
    Ok(())
}

fn systemd_rereads_mountinfo(rig: &Rig) -> Result<()> {
    only_on_host()?;
    fs::create_dir(rig.path("volume"))?;
    let traced =
        rig.trace("", "name:systemd 400*mount:tmpfs:volume 400*cat:/proc/self/mountinfo")?;
    assert!(number(traced.row("/proc/<pid>/mountinfo")?, "/detail/gauges/mounts") > 300);
    blames(
        &traced,
        "systemd",
        "/proc/<pid>/mountinfo",
        &["KB a query in", "grows with mounts", "mountinfo once for each burst"],
    )
}
