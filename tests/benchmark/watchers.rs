//! The tracers that are compared. Each watches only the process that is being measured.

use std::{fmt, fs, os::unix::fs::MetadataExt, process::Stdio, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};
use aya::{
    Btf, Ebpf,
    programs::{BtfTracePoint, FEntry, FExit, links::FdLink},
};
use aya_obj::btf::BtfKind;
use nix::sys::signal::Signal;
use serde_json::Value;
use tracer_tests::rig::{self, Cgroup, Process, Rig, number};

/// Long enough for tracer's first half second, in which it measures all memory, to be over.
const SETTLING: Duration = Duration::from_millis(600);

const HOT_FUNCTIONS: [&str; 6] = [
    "do_sys_openat2",
    "vfs_statx",
    "seq_read_iter",
    "__x64_sys_close",
    "__x64_sys_clock_gettime",
    "__x64_sys_getrusage",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watcher {
    Untraced,
    /// Empty programs on the hooks that tracer uses.
    Floor,
    Tracer,
    Bpftrace,
}

impl fmt::Display for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Watcher {
    pub const ALL: &[Self] = &[Self::Untraced, Self::Floor, Self::Tracer, Self::Bpftrace];

    /// Runs `measure` while watching `process`, and checks that it saw at least the `calls` that makes
    /// for CPU time and on files of /proc.
    pub fn during<T>(
        self,
        rig: &Rig,
        mut process: Process,
        calls: u64,
        measure: impl FnOnce(&mut Process) -> Result<T>,
    ) -> Result<T> {
        let cgroup = Cgroup::new()?;
        cgroup.admit(&process)?;
        let settled_measure = move || {
            sleep(SETTLING);
            measure(&mut process)
        };
        match self {
            Self::Untraced => settled_measure(),
            Self::Floor => floor(HOT_FUNCTIONS.into_iter()).and_then(|_links| settled_measure()),
            Self::Tracer => {
                let tracing = rig.start(&mut rig.run(&format!("--cgroup {cgroup}")))?;
                let measured = settled_measure()?;
                let traced = tracing.stop(Signal::SIGINT)?;
                let of_row = |row: &Value| {
                    ["call", "open", "read", "close"]
                        .map(|it| number(&row["calls"], &format!("/{it}")))
                };
                traced.is_complete()?;
                self.has_seen(traced.rows().iter().flat_map(of_row).sum(), calls).map(|()| measured)
            }
            Self::Bpftrace => {
                fs::write(rig.path("peer.bt"), include_str!("peer.bt"))?;
                let command = format!(
                    "{} -q --no-warnings -B line peer.bt {}",
                    bpftrace()?,
                    fs::metadata(&cgroup.0)?.ino()
                );
                let (measured, output) = beside_peer(rig, &command, settled_measure)?;
                // A histogram's line is `[1K, 2K)  17 |@@@  |`.
                let count = |line: &str| {
                    line.split_once('|')?.0.split_whitespace().last()?.parse::<u64>().ok()
                };
                self.has_seen(output.lines().filter_map(count).sum(), calls).map(|()| measured)
            }
        }
    }

    fn has_seen(self, counted: u64, calls: u64) -> Result<()> {
        ensure!(counted >= calls, "{self} counted {counted} of {calls} calls");
        Ok(())
    }
}

/// The command that runs the one that `cargo xtask bench` has fetched.
fn bpftrace() -> Result<String> {
    let directory = std::env::var("BPFTRACE").context("use `cargo xtask bench`")?;
    Ok(format!("{directory}/ld --library-path {directory} {directory}/bpftrace"))
}

pub fn bpftrace_version(rig: &Rig) -> Result<String> {
    rig::stdout(rig.command("sh").args(["-c", &format!("{} --version", bpftrace()?)]))
}

/// Gives the peer's output too. Its first line says that it is attached.
fn beside_peer<T>(
    rig: &Rig,
    command: &str,
    measure: impl FnOnce() -> Result<T>,
) -> Result<(T, String)> {
    let script =
        format!("mount -t tracefs tracefs /sys/kernel/tracing 2>/dev/null; exec {command}");
    let mut peer = Process(
        rig.command("unshare").args(["-m", "sh", "-c", &script]).stdout(Stdio::piped()).spawn()?,
    );
    peer.line().with_context(|| command.to_owned())?;
    let measured = measure()?;
    peer.signal(Signal::SIGINT)?;
    let output = std::io::read_to_string(peer.0.stdout.take().context("no stdout")?)?;
    peer.0.wait()?;
    Ok((measured, output))
}

/// Empty programs: on `functions` in a guest, and otherwise on the syscall tracepoints.
pub fn floor(functions: impl Iterator<Item = &'static str>) -> Result<Vec<FdLink>> {
    let mut ebpf = Ebpf::load_file(std::env::current_exe()?.with_file_name("tracer-floor"))?;
    let btf = Btf::from_sys_fs()?;
    let mut links = Vec::new();
    macro_rules! link {
        ($kind:ty, $program:expr, $hook:expr) => {{
            let program: &mut $kind =
                ebpf.program_mut($program).context("no such program")?.try_into()?;
            program.load($hook, &btf)?;
            let link = program.attach()?;
            links.push(program.take_link(link)?.into());
            program.unload()?;
        }};
    }
    if rig::is_guest() {
        for function in
            functions.filter(|name| btf.id_by_type_name_kind(name, BtfKind::Func).is_ok())
        {
            link!(FEntry, "enter", function);
            link!(FExit, "exit", function);
        }
    } else {
        link!(BtfTracePoint, "tracepoint", "sys_enter");
        link!(BtfTracePoint, "tracepoint", "sys_exit");
    }
    Ok(links)
}

/// The median of each of `measure`'s figures over a few rounds, for each watcher. They take turns, so
/// that a busy spell on the machine falls on all.
pub fn over_rounds(
    watchers: &[Watcher],
    measure: impl Fn(Watcher) -> Result<Vec<f64>>,
) -> Result<Vec<Vec<f64>>> {
    let round = |_| watchers.iter().map(|&watcher| measure(watcher)).collect::<Result<Vec<_>>>();
    let rounds: Vec<_> =
        (0..if rig::is_guest() { 1 } else { 3 }).map(round).collect::<Result<_>>()?;
    let median = |watcher: usize, figure: usize| {
        let mut figures: Vec<f64> = rounds.iter().map(|round| round[watcher][figure]).collect();
        *figures.select_nth_unstable_by(rounds.len() / 2, f64::total_cmp).1
    };
    Ok((0..watchers.len())
        .map(|watcher| (0..rounds[0][0].len()).map(|figure| median(watcher, figure)).collect())
        .collect())
}

/// Prints the untraced figures, and what each watcher adds. Returns the latter, untraced first.
pub fn show_added(titles: &[&str], figures: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let added: Vec<Vec<f64>> = figures
        .iter()
        .map(|row| row.iter().zip(&figures[0]).map(|(traced, plain)| traced - plain).collect())
        .collect();
    println!(
        "  {:<9}{}",
        "",
        titles.iter().map(|title| format!("{title:>11}")).collect::<String>()
    );
    println!(
        "  {:<9}{}",
        Watcher::Untraced,
        figures[0].iter().map(|ns| format!("{ns:>11.0}")).collect::<String>()
    );
    for (watcher, row) in Watcher::ALL.iter().zip(&added).skip(1) {
        println!(
            "  {watcher:<9}{}",
            row.iter().map(|ns| format!("{ns:>+11.0}")).collect::<String>()
        );
    }
    added
}
