//! What is measured of each query: its latency and its kernel memory.

use std::{collections::HashSet, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use crate::{
    Test,
    rig::{self, Rig, is_from_start_up, number, wait_until},
};

pub const TESTS: &[Test] = crate::tests![kernel_bytes_come_from_the_allocator];

pub const OF_KERNELS: &[Test] = crate::tests![
    a_full_map_spills_into_other,
    kernel_bytes_agree_with_ftrace,
    resident_memory_is_exact,
    lock_hooks_are_on_only_while_a_read_can_stall,
];

pub const OF_THE_LOADER: &[Test] = crate::tests![
    kernel_bytes_are_unknown_when_not_measured,
    sampled_memory_pauses_after_the_first_window,
    intervals_add_up_to_the_row,
    more_open_files_than_the_table_holds_lose_no_time,
];

const THREAD_STAT: &str = "/proc/<pid>/task/<tid>/stat";

fn kernel_bytes_come_from_the_allocator(rig: &Rig) -> Result<()> {
    let steps = "200*cat:/proc/thread-self/stat 200*kept-pread:/proc/self/statm 200*kept-pread:/proc/self/environ 200*clock:3";
    // A sysctl read takes a buffer one byte longer than the caller's: from a slab, or as whole pages.
    let sysctls = [
        ("ostype", 100, 128),
        ("osrelease", 8191, 8192),
        ("version", 8192, 16_384),
        ("pid_max", 65_535, 65_536),
        ("hostname", 3_000_000, 4 << 20),
    ];
    let reads =
        sysctls.map(|(name, length, _)| format!("9*sized-pread:{length}:/proc/sys/kernel/{name}"));
    let traced = rig.trace("--memory always", &format!("{steps} {}", reads.join(" ")))?;
    let median = |source| traced.total(source, "/kernel_bytes/p50");
    // A page for the buffer and a few small objects; older kernels take a page for the path too.
    assert!(
        (4096 + 300..2 * 4096 + 1000).contains(&median(THREAD_STAT)),
        "{}",
        median(THREAD_STAT)
    );
    assert_eq!(traced.total(THREAD_STAT, "/kernel_bytes/count"), 200);
    assert_eq!(median("/proc/<pid>/statm"), 0);
    assert!(
        traced.total("/proc/<pid>/statm", "/kernel_bytes/max") > 4096,
        "the first pass takes in the open"
    );
    // Each read of environ takes one whole page.
    assert!(
        median("/proc/<pid>/environ").abs_diff(4096) <= 128,
        "{}",
        median("/proc/<pid>/environ")
    );
    for (name, _, bytes) in sysctls {
        let row = traced.row(&format!("/proc/sys/kernel/{name}"))?;
        // The open and the close add a little.
        assert!((9 * bytes..9 * bytes + 8192).contains(&number(row, "/kernel_bytes/sum")), "{row}");
    }
    assert_eq!(traced.total("clock_gettime(thread)", "/kernel_bytes/sum"), 0);
    Ok(())
}

fn kernel_bytes_are_unknown_when_not_measured(rig: &Rig) -> Result<()> {
    let traced = rig.trace("--memory off", "5*cat:/proc/thread-self/stat")?;
    assert_eq!(traced.row(THREAD_STAT)?.get("kernel_bytes"), Some(&serde_json::Value::Null));
    Ok(())
}

fn sampled_memory_pauses_after_the_first_window(rig: &Rig) -> Result<()> {
    let steps = vec!["cat:/proc/thread-self/stat sleep:10"; 250].join(" ");
    let traced = rig.trace("", &steps)?;
    assert_eq!(traced.queries(THREAD_STAT), 250);
    assert!((1..200).contains(&traced.total(THREAD_STAT, "/kernel_bytes/count")));
    Ok(())
}

fn intervals_add_up_to_the_row(rig: &Rig) -> Result<()> {
    let steps = ["500*cat:/proc/thread-self/stat sleep:30"; 10].join(" ");
    let traced = rig.trace("--interval 20ms", &steps)?;
    let row = traced.row(THREAD_STAT)?;
    let slices = row["timeline"].as_array().expect("a timeline");
    assert!(slices.len() > 1);
    for pointer in ["/queries", "/latency_ns/count", "/latency_ns/sum"] {
        assert_eq!(
            slices.iter().map(|slice| number(slice, pointer)).sum::<u64>(),
            number(row, pointer)
        );
    }
    assert_eq!(row["queries"], 5000);
    assert!(traced.stderr.contains("active"), "each interval is shown");
    traced.is_complete()
}

fn a_full_map_spills_into_other(rig: &Rig) -> Result<()> {
    let hog = "10*clock:3 10*clock:2 10*getrusage:0 10*getrusage:1 10*cat:/proc/uptime 10*cat:/proc/loadavg 10*cat:/proc/version";
    let traced = rig.trace(
        "--slots 12",
        &format!("{hog} 1*children name:later 10*times 20*forks name:crowd sysinfo sleep:300"),
    )?;
    let of = |name: &'static str| {
        traced.rows().iter().filter(move |row| row["comm"] == name && !is_from_start_up(row))
    };
    assert_eq!(of("workload").map(|row| number(row, "/queries")).sum::<u64>(), 70);
    assert!(
        of("workload").any(|row| row["source"] == "other"),
        "what overflows is still its program's"
    );
    assert_eq!(traced.row("times")?["queries"], 10, "and leaves room for the next");
    assert_eq!(of("crowd").chain(of("other")).map(|row| number(row, "/queries")).sum::<u64>(), 20);
    assert!(traced.stderr.contains("with no free slot"));
    traced.is_complete()
}

/// The kernel's own text trace of the same calls. An object is counted once for each time that it is live.
fn kernel_bytes_agree_with_ftrace(rig: &Rig) -> Result<()> {
    rig::only_in_guest()?;
    let set = |name: &str, value: &str| fs::write(format!("/sys/kernel/tracing/{name}"), value);
    let actions = "cat:/proc/thread-self/stat cat:/sys/devices/system/cpu/online big-read:/proc/sys/kernel/ostype \
                   list:/proc/self/fd readlink:/proc/self/cwd once:/proc/net/dev";
    let mut workload = rig.paused(&format!("{actions} wait {} wait", [actions; 20].join(" ")))?;
    let tracing = rig.start(&mut rig.run(&format!("--memory always --pid {}", workload.pid())))?;
    set("set_event_pid", &workload.pid().to_string())?;
    set("set_event", "kmem:kmalloc kmem:kmem_cache_alloc kmem:kfree kmem:kmem_cache_free")?;
    workload.run_to_next_pause()?;
    set("set_event", "")?;
    let text = fs::read_to_string("/sys/kernel/tracing/trace")?;
    let traced = tracing.stop(Signal::SIGINT)?;

    let (mut live, mut by_ftrace) = (HashSet::new(), 0);
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let field = |name| Some(line.split_once(name)?.1.split(' ').next()?.to_owned());
        let (address, bytes) = (field(" ptr=").context("no ptr")?, field(" bytes_alloc="));
        let is_large = bytes.as_ref().is_some_and(|bytes| bytes.len() > 4);
        match bytes {
            // Small objects are also freed later by RCU, which this trace does not show.
            Some(bytes) if live.insert(address.clone()) || !is_large => {
                by_ftrace += bytes.parse::<u64>()?
            }
            Some(_) => {}
            None => _ = live.remove(&address),
        }
    }
    let by_tracer: u64 = traced.rows().iter().map(|row| number(row, "/kernel_bytes/sum")).sum();
    // Older kernels take a whole page for the text of a link.
    assert!(
        (by_ftrace * 99 / 100..by_ftrace * 101 / 100 + 20 * 4096).contains(&by_tracer),
        "{by_tracer} for {by_ftrace}"
    );
    Ok(())
}

fn resident_memory_is_exact(rig: &Rig) -> Result<()> {
    // Each CPU keeps up to 31 pages of each kind out of the counter's total.
    let target = rig.paused("pin:0 resident:3 pin:1 resident:5 wait")?;
    let path = format!("/proc/{}/smaps_rollup", target.pid());
    let traced = rig.trace("", &format!("cat:{path}"))?;
    let real = rig::labelled(&fs::read_to_string(path)?, "Rss").context("no Rss")? * 1024;
    let found = number(traced.row("/proc/<pid>/smaps_rollup")?, "/detail/gauges/resident_bytes");
    // Before Linux 6.2 each thread keeps up to 64 faults to itself, of up to 16 pages each.
    let has_parts = fs::read_to_string("/proc/sys/kernel/osrelease")?.starts_with("6.1.");
    assert!(found.abs_diff(real) <= if has_parts { 4 << 20 } else { 0 }, "{found} for {real}");
    Ok(())
}

fn lock_hooks_are_on_only_while_a_read_can_stall(rig: &Rig) -> Result<()> {
    let mut reader = rig.paused("wait cat:/proc/self/smaps cat:/proc/<parent>/stat wait cat:/proc/<parent>/smaps_rollup cat:/proc/<parent>/smaps wait")?;
    let tracing = rig.start(&mut rig.run(&format!("--interval 100ms --pid {}", reader.pid())))?;
    let are_on = |wanted: bool| {
        let infos = tracing.process.descriptor_infos()?;
        ensure!(infos.iter().any(|info| info.contains("tp_name:\tcontention_begin")) == wanted);
        Ok(())
    };
    reader.run_to_next_pause()?;
    std::thread::sleep(std::time::Duration::from_millis(300));
    are_on(false)?;
    reader.run_to_next_pause()?;
    wait_until(|| are_on(true))?;
    wait_until(|| are_on(false))?;
    let traced = tracing.stop(Signal::SIGINT)?;
    assert!(traced.row("/proc/<pid>/smaps_rollup")?["detail"]["subjects"][0]["stall"].is_object());
    // Linux 7.3 reads these under per-VMA locks.
    if rig::is_guest() {
        let is_newer = fs::read_to_string("/proc/sys/kernel/osrelease")?.starts_with("7.");
        let lockless = if is_newer { &["maps", "smaps", "numa_maps"][..] } else { &[] };
        assert_eq!(traced.json["lockless_files"], serde_json::json!(lockless));
    }
    Ok(())
}

fn more_open_files_than_the_table_holds_lose_no_time(rig: &Rig) -> Result<()> {
    let traced = rig.trace("", "keep-many:19000:/proc/self/statm")?;
    let row = traced.row("/proc/<pid>/statm")?;
    let in_calls: u64 = ["open", "read", "close"]
        .iter()
        .map(|call| number(&row["time_ns"], &format!("/{call}")))
        .sum();
    assert_eq!((number(row, "/queries"), number(row, "/latency_ns/sum")), (3 * 19_000, in_calls));
    assert_eq!(traced.json["approximate"]["total"], 0);
    traced.is_complete()
}
