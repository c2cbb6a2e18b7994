//! Every source is seen, named canonically and counted exactly, and nothing else is.

use std::{fs, os::unix::fs::symlink};

use anyhow::Result;
use nix::mount::{MsFlags, mount};

use crate::{
    cases::{Case, Prepare},
    rig::{self, Rig, skip_unless},
};

pub const CASES: &[Prepare] = crate::tests![
    each_cpu_time_call_is_decoded,
    perf_and_taskstats_are_seen,
    cpu_time_files_are_counted,
    cgroup_v1_files_are_counted,
    other_files_directories_and_links_are_counted,
    every_form_of_read_is_counted,
    a_pass_is_one_query_however_it_is_made,
    separate_reads_are_separate_queries,
    failed_calls_are_errors,
    net_files_of_two_processes_stay_apart,
    a_file_is_recognised_by_any_route,
    an_ordinary_file_is_never_counted,
    calls_from_32_bits_are_decoded,
    netlink_requests_are_counted_with_their_answers,
    netlink_events_and_changes_are_not_queries,
    stats_of_watched_paths_are_counted,
    writes_are_counted_with_their_target,
    other_calls_are_counted,
    the_calls_of_newer_kernels_are_counted,
    many_of_a_kind_fold_and_name_the_target,
];

fn each_cpu_time_call_is_decoded(_: &Rig) -> Result<Case> {
    let steps = "1*clock:3 2*clock:-2 4*thread-clock:<tid> 8*clock:-3 9*clock:-4 \
                 10*clock:2 20*process-clock:<tid> 11*process-clock:<parent> 12*clock:-7 13*clock:-8 \
                 14*clock:1 100*gettimeofday 15*getrusage:0 16*getrusage:1 17*getrusage:-1 18*times 19*getppid";
    Case::exactly(
        steps,
        "clock_gettime(thread) self queries=7
         clock_gettime(thread,user) self queries=8
         clock_gettime(thread,prof) self queries=9
         clock_gettime(process) self queries=30
         clock_gettime(process) other queries=11
         clock_gettime(process,user) self queries=12
         clock_gettime(process,prof) self queries=13
         clock_gettime(wall) host queries=114
         getrusage(self) self queries=15
         getrusage(thread) self queries=16
         getrusage(children) self queries=17
         times self queries=18",
    )
}

fn perf_and_taskstats_are_seen(_: &Rig) -> Result<Case> {
    let steps = "5*perf:0 6*perf:<parent> 1*taskstats:<tid> 2*taskstats-by-write:<tid> \
                 4*taskstats-by-sendmsg:<tid> 9*taskstats:<parent>";
    Case::exactly(
        steps,
        "perf_event self queries=5 read=5
         perf_event other queries=6 read=6
         taskstats self queries=7
         taskstats other queries=9",
    )
}

fn cpu_time_files_are_counted(_: &Rig) -> Result<Case> {
    let steps = "3*cat:/proc/self/task/<tid>/stat 4*cat:/proc/thread-self/stat 5*cat:/proc/self/stat 6*cat:/proc/<parent>/stat \
         8*cat:/proc/self/schedstat 9*cat:/proc/thread-self/schedstat 10*once:/proc/stat 11*cat:<cgroup>/cpu.stat";
    Case::exactly(
        steps,
        "/proc/<pid>/task/<tid>/stat self queries=7 open=7 read=14 close=7
         /proc/<pid>/stat self queries=5 open=5 read=10 close=5
         /proc/<pid>/stat other queries=6 open=6 read=12 close=6
         /proc/<pid>/schedstat self queries=8 open=8 read=16 close=8
         /proc/<pid>/task/<tid>/schedstat self queries=9 open=9 read=18 close=9
         /proc/stat host queries=10 open=10 read=10 close=10
         /sys/fs/cgroup/<cgroup>/cpu.stat host queries=11 open=11 read=22 close=11",
    )
}

fn cgroup_v1_files_are_counted(_: &Rig) -> Result<Case> {
    if rig::is_guest() && rig::mount_point("cgroup", "cpuacct")?.is_none() {
        fs::create_dir("/cpuacct")?;
        mount(Some("cgroup"), "/cpuacct", Some("cgroup"), MsFlags::empty(), Some("cpuacct"))?;
    }
    let root = rig::mount_point("cgroup", "cpuacct")?.unwrap_or_default();
    skip_unless(root.exists(), "cgroup v1 is not mounted")?;
    Case::exactly(
        &format!("cd:{} 3*cat:cpuacct.usage 4*cat:cpuacct.stat", root.display()),
        "/sys/fs/cgroup/<cgroup>/cpuacct.usage host queries=3 open=3 read=6 close=3
         /sys/fs/cgroup/<cgroup>/cpuacct.stat host queries=4 open=4 read=8 close=4",
    )
}

fn other_files_directories_and_links_are_counted(_: &Rig) -> Result<Case> {
    let steps = "2*once:/proc/meminfo 3*cat:/proc/sys/kernel/pid_max 4*once:/proc/net/tcp 5*cat:/proc/self/fdinfo/0 \
         6*cat:/sys/devices/system/cpu/online 7*once:/proc/self/cmdline 8*once:/proc/self/environ \
         9*once:/proc/self/auxv 10*once:/proc/self/oom_score_adj 11*once:/sys/kernel/notes 12*once:/proc/kpagecount \
         13*list:/proc/self/fd 14*list:/sys/devices/system 15*list:<cgroup> 16*readlink:/proc/self/fd/0 \
         17*readlink:/proc/<parent>/exe 18*readlink:/sys/class/net/lo 19*open:/proc/uptime 20*once:/proc/self/pagemap";
    Case::exactly(
        steps,
        "/proc/meminfo host queries=2 open=2 read=2 close=2
         /proc/sys/kernel/pid_max host queries=3 open=3 read=6 close=3
         /proc/<pid>/net/tcp self queries=4 open=4 read=4 close=4
         /proc/<pid>/fdinfo/<fd> self queries=5 open=5 read=10 close=5
         /sys/devices/system/cpu/online host queries=6 open=6 read=12 close=6
         /proc/<pid>/cmdline self queries=7 open=7 read=7 close=7
         /proc/<pid>/environ self queries=8 open=8 read=8 close=8
         /proc/<pid>/auxv self queries=9 open=9 read=9 close=9
         /proc/<pid>/oom_score_adj self queries=10 open=10 read=10 close=10
         /sys/kernel/notes host queries=11 open=11 read=11 close=11
         /proc/kpagecount host queries=12 open=12 read=12 close=12
         /proc/<pid>/fd self queries=13 open=13 getdents=26 close=13
         /sys/devices/system host queries=14 open=14 getdents=28 close=14
         /sys/fs/cgroup/<cgroup> host queries=15 open=15 getdents=30 close=15
         /proc/<pid>/fd/<fd> self queries=16 readlink=16
         /proc/<pid>/exe other queries=17 readlink=17
         /sys/class/net/<interface> host queries=18 readlink=18
         /proc/uptime host queries=0 open=19 close=19
         /proc/<pid>/pagemap self queries=20 open=20 read=20 close=20",
    )
}

fn every_form_of_read_is_counted(_: &Rig) -> Result<Case> {
    let steps = "2*kept-pread:/proc/uptime 3*kept-rewind:/proc/loadavg 4*kept-readv:/proc/version \
                 5*kept-preadv:/proc/cmdline 6*kept-preadv2:/proc/meminfo 7*kept-sendfile:/proc/filesystems \
                 8*kept-splice:/proc/devices";
    Case::exactly(
        steps,
        "/proc/uptime host queries=2 open=1 read=2 close=1
         /proc/loadavg host queries=3 open=1 read=6 close=1
         /proc/version host queries=4 open=1 read=4 close=1
         /proc/cmdline host queries=5 open=1 read=5 close=1
         /proc/meminfo host queries=6 open=1 read=6 close=1
         /proc/filesystems host queries=7 open=1 read=7 close=1
         /proc/devices host queries=8 open=1 read=8 close=1",
    )
}

fn a_pass_is_one_query_however_it_is_made(_: &Rig) -> Result<Case> {
    // The name is "case-NNN\n", read here a byte at a time.
    let steps = "3*dribble:/proc/self/comm 4*dup:/proc/uptime 5*relay:/proc/loadavg 6*abandon:/proc/version";
    Case::checked(steps, |traced| {
        let dribbled = traced.row("/proc/<pid>/comm")?;
        assert_eq!(dribbled["bytes_read"], 27);
        let in_calls: u64 = ["open", "read", "close"]
            .iter()
            .map(|call| rig::number(&dribbled["time_ns"], &format!("/{call}")))
            .sum();
        assert_eq!(dribbled["latency_ns"]["sum"], in_calls);
        assert_eq!(traced.queries("/proc/loadavg"), 5);
        assert_eq!(traced.total("/proc/loadavg", "/calls/read"), 15);
        assert_eq!(traced.queries("/proc/uptime"), 4);
        assert_eq!(traced.queries("/proc/version"), 6);
        traced.is_complete()
    })
}

fn separate_reads_are_separate_queries(_: &Rig) -> Result<Case> {
    // Three reads at the end of a file belong to its pass.
    Case::exactly(
        "500*kept-next-word:/proc/self/pagemap 6*kept-same-word:/proc/version 4*empty-then-once:/proc/uptime \
         10*kept-tail:/proc/loadavg 3*in-overlapping-reads:/proc/self/comm",
        "/proc/<pid>/pagemap self queries=500 open=1 read=500 close=1
         /proc/version host queries=6 open=1 read=6 close=1
         /proc/uptime host queries=4 open=4 read=8 close=4
         /proc/loadavg host queries=7 open=1 read=10 close=1
         /proc/<pid>/comm self queries=3 open=3 read=30 close=3",
    )
}

/// Their dentries are freed at each close, and their inode numbers are the same.
fn net_files_of_two_processes_stay_apart(_: &Rig) -> Result<Case> {
    Case::exactly(
        "50*repeat once:/proc/self/net/dev once:/proc/<parent>/net/dev",
        "/proc/<pid>/net/dev self queries=50 open=50 read=50 close=50
         /proc/<pid>/net/dev other queries=50 open=50 read=50 close=50",
    )
}

fn failed_calls_are_errors(_: &Rig) -> Result<Case> {
    // No PID can be this high.
    let steps = "3*failing-open:/proc/4194305/stat 4*failing-open:/proc/4194306/stat \
                 5*failing-open:/proc/self/task/4194305/stat 6*failing-at:/proc:4194305/status \
                 8*failing-at:/proc/self:missing 9*failing-open:/sys/kernel/missing 10*failing-process-clock:4194305 \
                 11*failing-once:/proc/self/mem 12*failing-readlink:/proc/self/fd/999 \
                 cd:/proc 13*failing-open:4194305/io";
    Case::exactly(
        steps,
        "/proc/<pid>/stat other queries=0 open=7 errors=7
         /proc/<pid>/task/<tid>/stat self queries=0 open=5 errors=5
         /proc/<pid>/status other queries=0 open=6 errors=6
         /proc host queries=0 open=1 close=1
         /proc/<pid>/missing self queries=0 open=8 errors=8
         /proc/<pid> self queries=0 open=1 close=1
         /sys/kernel/missing host queries=0 open=9 errors=9
         clock_gettime(process) other queries=10 errors=10
         /proc/<pid>/mem self queries=11 open=11 read=11 close=11 errors=11
         /proc/<pid>/fd/<fd> self queries=12 readlink=12 errors=12
         /proc/<pid>/io other queries=0 open=13 errors=13",
    )
}

fn a_file_is_recognised_by_any_route(rig: &Rig) -> Result<Case> {
    symlink("/proc/uptime", rig.path("link"))?;
    fs::write(rig.path("bound"), "")?;
    fs::create_dir(rig.path("elsewhere"))?;
    let steps = "2*cat:link 3*at:/proc/self:statm mount:/proc/loadavg:bound 4*cat:bound \
                 mount:proc:elsewhere 5*cat:elsewhere/self/stat 6*failing-open:elsewhere/4194305/status \
                 7*readlink:elsewhere/self/cwd";
    Case::exactly(
        steps,
        "/proc/uptime host queries=2 open=2 read=4 close=2
         /proc/<pid> self queries=0 open=1 close=1
         /proc/<pid>/statm self queries=3 open=3 read=3 close=3
         /proc/loadavg host queries=4 open=4 read=8 close=4
         /proc/<pid>/stat self queries=5 open=5 read=10 close=5
         /proc/<pid>/status other queries=0 open=6 errors=6
         /proc/<pid>/cwd self queries=7 readlink=7",
    )
}

fn an_ordinary_file_is_never_counted(rig: &Rig) -> Result<Case> {
    fs::create_dir_all(rig.path("proc/1"))?;
    fs::write(rig.path("proc/1/stat"), "1 (init) S")?;
    let steps = "3*cat:proc/1/stat 3*failing-open:proc/2/stat 3*list:proc 3*kept-pread:/dev/zero \
                 3*cat:/proc/self/cwd/proc/1/stat 3*failing-open:/proc/self/cwd/missing \
                 mount:./proc:proc 1*times";
    let steps = steps.replace("./proc:proc", &format!("{}:/proc", rig.path("proc").display()));
    let covered = "3*cat:/proc/1/stat 3*failing-open:/proc/2/stat 3*failing-readlink:/proc/self";
    Case::exactly(&format!("{steps} {covered}"), "times self queries=1")
}

fn calls_from_32_bits_are_decoded(_: &Rig) -> Result<Case> {
    let steps = if cfg!(target_arch = "x86_64") {
        "3*compat-clock:-3 4*compat-getrusage:1 5*compat-cat:/proc/self/stat 6*compat-getpriority \
         7*failing-compat-open:/proc/4194305/status"
    } else {
        // Many real arm64 processors cannot run it.
        rig::only_in_guest()?;
        "exec:arm32_calls"
    };
    Case::exactly(
        steps,
        "clock_gettime(thread,user) self queries=3
         getrusage(thread) self queries=4
         /proc/<pid>/stat self queries=10 open=5 read=15 close=5
         /proc/<pid>/status other queries=0 open=7 errors=7",
    )
}

fn netlink_requests_are_counted_with_their_answers(_: &Rig) -> Result<Case> {
    Case::checked(
        "2*dump:links 3*dump:addresses 4*dump:routes 5*dump:neighbours 6*dump:sockets",
        |traced| {
            for (kind, queries) in
                ["route,link", "route,addr", "route,route", "route,neigh", "sock_diag"]
                    .into_iter()
                    .zip(2..)
            {
                let row = traced.row(&format!("netlink({kind})"))?;
                assert!(row["queries"] == queries && row["calls"]["write"] == queries, "{row}");
                assert!(
                    rig::number(row, "/calls/read") >= queries
                        && rig::number(row, "/bytes_read") >= 20 * queries,
                    "{row}"
                );
                assert_eq!(
                    row["latency_ns"]["sum"],
                    rig::number(row, "/time_ns/read") + rig::number(row, "/time_ns/write")
                );
            }
            traced.is_complete()
        },
    )
}

fn netlink_events_and_changes_are_not_queries(_: &Rig) -> Result<Case> {
    Case::exactly("link-events", "netlink(route,link) host queries=1 read=1 write=1")
}

fn stats_of_watched_paths_are_counted(rig: &Rig) -> Result<Case> {
    fs::write(rig.path("ordinary"), "text")?;
    let steps = "1*stat:/proc/<parent> 2*statx:/proc/<parent> 4*access:/proc/<parent> 8*failing-stat:/proc/4194305 \
                 3*lstat:/sys/class/net/lo 5*stat:/proc/self/exe 6*fstat:/proc/uptime 7*stat:ordinary 7*access:ordinary \
                 7*failing-stat:missing 7*stat:/dev/null cd:/proc 9*failing-access:self/missing";
    Case::exactly(
        steps,
        "stat(/proc/<pid>) other queries=15 stat=15 errors=8
         stat(/sys/class/net/<interface>) host queries=3 stat=3
         stat(/proc/<pid>/exe) self queries=5 stat=5
         /proc/uptime host queries=0 open=1 close=1
         stat(/proc/<pid>/missing) self queries=9 stat=9 errors=9",
    )
}

fn writes_are_counted_with_their_target(_: &Rig) -> Result<Case> {
    let steps = "3*write:5:/proc/<parent>/clear_refs 4*writev:500:/proc/self/oom_score_adj 5*write:max:<cgroup>/cgroup.max.depth \
                 6*failing-write:x:/proc/self/clear_refs 7*write:x:/dev/null 7*socket";
    Case::checked(steps, |traced| {
        let mut targets = traced
            .rows_of("write(/proc/<pid>/clear_refs)")
            .into_iter()
            .map(|row| &row["detail"]["subjects"][0]);
        assert!(targets.any(|target| target["id"] == std::process::id() && target["queries"] == 3));
        traced.is_exactly(
            "write(/proc/<pid>/clear_refs) other queries=3 write=3
             /proc/<pid>/clear_refs other queries=0 open=1 close=1
             write(/proc/<pid>/oom_score_adj) self queries=4 write=4
             /proc/<pid>/oom_score_adj self queries=0 open=1 close=1
             write(/sys/fs/cgroup/<cgroup>/cgroup.max.depth) host queries=5 write=5
             /sys/fs/cgroup/<cgroup>/cgroup.max.depth host queries=0 open=1 close=1
             write(/proc/<pid>/clear_refs) self queries=6 write=6 errors=6
             /proc/<pid>/clear_refs self queries=0 open=1 close=1",
        )
    })
}

fn other_calls_are_counted(_: &Rig) -> Result<Case> {
    Case::checked("3*sysinfo 4*affinity:<parent> 5*bpf-iterator", |traced| {
        assert_eq!(
            ["sysinfo", "sched_getaffinity", "bpf_iter"].map(|source| traced.queries(source)),
            [3, 4, 5]
        );
        traced.is_complete()
    })
}

fn the_calls_of_newer_kernels_are_counted(_: &Rig) -> Result<Case> {
    skip_unless(
        fs::read_to_string("/proc/kallsyms")?.contains("procfs_procmap_ioctl"),
        "this kernel is older than 6.11",
    )?;
    Case::exactly(
        "3*mounts 4*map-query:/proc/<parent>/maps",
        "listmount host queries=3
         statmount host queries=3
         PROCMAP_QUERY(/proc/<pid>/maps) other queries=4
         /proc/<pid>/maps other queries=0 open=1 close=1",
    )
}

fn many_of_a_kind_fold_and_name_the_target(_: &Rig) -> Result<Case> {
    let steps = "2*once:/sys/devices/system/cpu/cpu0/uevent 3*once:/sys/devices/system/cpu/cpu1/uevent 4*once:/sys/class/net/lo/mtu \
                 5*once:/proc/sys/net/ipv4/conf/lo/tag 6*failing-open:/sys/class/net/gone7/mtu";
    Case::checked(steps, |traced| {
        let targets = &traced.row("/sys/devices/system/cpu/cpu<n>/uevent")?["detail"]["subjects"];
        let has = |name, queries| {
            targets
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["name"] == name && it["queries"] == queries)
        };
        assert!(has("cpu0", 2) && has("cpu1", 3), "{targets}");
        traced.is_exactly(
            "/sys/devices/system/cpu/cpu<n>/uevent host queries=5 open=5 read=5 close=5
             /sys/devices/virtual/net/<interface>/mtu host queries=4 open=4 read=4 close=4
             /proc/sys/net/ipv4/conf/<interface>/tag host queries=5 open=5 read=5 close=5
             /sys/class/net/<interface>/mtu host queries=0 open=6 errors=6",
        )
    })
}
