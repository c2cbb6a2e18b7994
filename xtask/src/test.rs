//! Runs the unit tests, then the end-to-end tests on this kernel and in each guest.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Cmd, Shell, cmd};

use crate::{
    console,
    console::Console,
    guest::{
        Guest,
        System::{self, Bare, Counted},
    },
    kernel::Kernel::{self, *},
    setup,
    target::Architecture,
};

/// The real programs that the tests trace, and the independent readers that they compare with.
const PACKAGES: &[&str] = &[
    "chromium",
    "chromium-driver",
    "golang-go",
    "libpython3-dev",
    "libhdrhistogram-java",
    "python3-pip",
    "collectd-core",
    "curl",
    "gcc",
    "htop",
    "iproute2",
    "openjdk-17-jdk-headless",
    "openssl",
    "procps",
    "tmux",
    "python3-netifaces",
    "python3-psutil",
    "strace",
    "sudo",
];

const PYTHON_PACKAGES: &[&str] = &[
    "hdrhistogram==0.10.8",
    "opentelemetry-proto==1.46.2",
    "opentelemetry-exporter-prometheus==0.67b2",
];
/// Versions that Debian lacks. JDK 25.0.2 still reads its threads' stat files.
const CONDA_PACKAGES: &[&str] = &[
    "python=3.9",
    "python=3.10",
    "python=3.12",
    "python=3.13",
    "python=3.14",
    "go=1.26",
    "openjdk=21",
    "openjdk=25.0.2",
];
const SERVERS: &[&str] = &["prometheus", "prometheus-node-exporter", "prometheus-process-exporter"];

const PROGRAMS: [&str; 3] = ["end-to-end", "tracer", "workload"];

/// One boot: the engine that `auto` should choose there, and the suites of `tests/end_to_end`.
struct Boot {
    kernel: Kernel,
    system: System,
    engine: &'static str,
    suites: &'static str,
}

const fn boot(kernel: Kernel, system: System, engine: &'static str, suites: &'static str) -> Boot {
    Boot { kernel, system, engine, suites }
}

const ON_HOST: &str =
    "engine/tracepoint engine/functions kernel loader real-programs/auto preemption/auto";

/// The first is the one that `cargo xtask test` boots. The short ones go last, to fill the gaps.
#[rustfmt::skip]
const BOOTS: &[Boot] = &[
    boot(Linux7_3, Bare, "kprobe", "engine/functions engine/tracepoint kernel real-programs/auto preemption/auto preemption/tracepoint no-safe-hooks"),
    boot(Linux6_12, Bare, "kprobe", "engine/functions engine/tracepoint kernel real-programs/auto lockdown"),
    boot(Arm6_12, Bare, "fentry", "engine/functions engine/tracepoint kernel"),
    boot(Linux6_1, Bare, "fentry", "engine/functions engine/tracepoint kernel mode-change/auto"),
    boot(Arm6_1, Bare, "tracepoint", "engine/tracepoint kernel go"),
    boot(Linux7_3, Counted, "kprobe", "counted/functions counted/tracepoint counted-once savings preemption/auto preemption/tracepoint"),
    boot(Linux6_12, Counted, "kprobe", "counted/functions counted/tracepoint counted-once"),
    boot(Linux6_1, Counted, "fentry", "counted/functions counted/tracepoint counted-once"),
    boot(Full6_12, Counted, "kprobe", "counted/functions preemption/auto preemption/tracepoint"),
    boot(Full6_12, Bare, "kprobe", "engine/functions preemption/auto preemption/tracepoint"),
    boot(Full6_1, Bare, "tracepoint", "preemption/auto"),
    boot(Linux5_10, Bare, "", "old-kernel"),
];

/// These run only when they are named.
#[rustfmt::skip]
const OPTIONAL_BOOTS: &[Boot] = &[
    boot(RealTime6_12, Bare, "kprobe", "engine/functions engine/tracepoint preemption/auto preemption/tracepoint"),
    boot(RealTime7_3, Bare, "kprobe", "engine/functions engine/tracepoint preemption/auto preemption/tracepoint"),
];

#[derive(Args)]
pub struct Options {
    /// Run only the end-to-end tests on this kernel
    #[arg(long)]
    host: bool,
    /// Run only the end-to-end tests in the guests of this kernel
    #[arg(long)]
    guest: Vec<Kernel>,
    /// Run only the guests that are otherwise left out
    #[arg(long)]
    other_guests: bool,
    /// Run only the end-to-end tests whose names contain this
    filter: Option<String>,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let is_default = !options.host && !options.other_guests && options.guest.is_empty();
    setup::debian_packages(shell, PACKAGES)?;
    if is_default && options.filter.is_none() {
        cmd!(shell, "cargo test --locked --workspace").run()?;
    }
    cmd!(shell, "cargo build --locked --workspace").run()?;
    let filter = options.filter.as_deref().unwrap_or_default();
    let (first, others) = BOOTS.split_at(1);
    let named =
        BOOTS.iter().chain(OPTIONAL_BOOTS).filter(|boot| options.guest.contains(&boot.kernel));
    let boots =
        first.iter().filter(|_| is_default).chain(others.iter().filter(|_| options.other_guests));
    let ready = boots.chain(named).map(|boot| Ok((boot, Payload::for_boot(shell, boot)?)));
    let (ready, for_guests) = (ready.collect::<Result<_>>()?, shell.clone());
    let host_tests = (is_default || options.host).then(|| on_host(shell, filter)).transpose()?;
    thread::scope(|scope| {
        let guests = scope.spawn(move || boot_all(&for_guests, ready, filter));
        let on_host = host_tests.map_or(Ok(()), run_on_host);
        all_of(guests.join().expect("no panic")?.into_iter().chain([on_host]))
    })
}

/// An error that has every failure.
fn all_of(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    let failures: Vec<_> = outcomes.filter_map(Result::err).map(|it| format!("{it:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

fn run_on_host(tests: Cmd) -> Result<()> {
    let mut tests = Command::from(tests).stdout(Stdio::piped()).spawn()?;
    let mut console = Console::new("this kernel");
    for line in console::lines(tests.stdout.take().context("no output")?) {
        console.show(line?);
    }
    let status = tests.wait()?;
    if status.success() { Ok(()) } else { Err(console.failure(&format!("failed with {status}"))) }
}

fn on_host<'a>(shell: &'a Shell, filter: &str) -> Result<Cmd<'a>> {
    let python =
        format!("PYTHONPATH={}", setup::python_packages(shell, PYTHON_PACKAGES)?.display());
    let variables = [
        setup::path_with_servers(shell, SERVERS)?,
        python,
        format!(
            "TRACER_TEST_CONDA={}",
            setup::conda_packages(shell, CONDA_PACKAGES)?.unwrap_or_default().display()
        ),
        format!("TRACER_TEST_SUITES={ON_HOST}"),
    ];
    let tests = setup::target_directory(shell).join("debug").join(PROGRAMS[0]);
    Ok(setup::as_root(shell, "env").args(variables).arg(tests).arg(filter).quiet())
}

/// What a guest takes with it.
struct Payload {
    programs: Vec<PathBuf>,
    trees: Vec<(PathBuf, PathBuf)>,
}

impl Payload {
    fn for_boot(shell: &Shell, boot: &Boot) -> Result<Self> {
        let mut payload = Self::for_kernel(shell, boot.kernel)?;
        if boot.suites.split(' ').any(|suite| suite == "go") {
            let agent = setup::target_directory(shell).join("agent");
            let build = cmd!(shell, "go build '-ldflags=-s -w' -o {agent} tests/programs/agent.go");
            build.env("GOARCH", boot.kernel.architecture().debian_name()).quiet().run()?;
            payload.programs.push(agent);
        }
        if boot.suites.contains("savings") {
            payload
                .programs
                .push(setup::target_directory(shell).join("debug/libtracer_clock_preload.so"));
        }
        if boot.suites.contains("real-programs") {
            let classes = setup::target_directory(shell).join("classes");
            cmd!(shell, "javac -d {classes} tests/programs/UserTime.java").quiet().run()?;
            payload.programs.extend(
                ["strace", "ps", "top", "python3", "ip", "ss", "find"]
                    .map(|name| Path::new("/usr/bin").join(name)),
            );
            let python =
                cmd!(shell, "/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))'")
                    .quiet()
                    .read()?;
            let in_place = [&*python, "/usr/lib/python3/dist-packages/psutil", "/lib/terminfo"];
            payload.trees.extend(in_place.map(|path| (path.into(), path.into())));
            payload.trees.extend([
                (setup::small_jvm(shell)?, "/opt/jvm".into()),
                (classes, "/opt/classes".into()),
            ]);
        }
        Ok(payload)
    }

    fn for_kernel(shell: &Shell, kernel: Kernel) -> Result<Self> {
        kernel.prepare(shell)?;
        let built = match kernel.architecture() {
            Architecture::NATIVE => setup::target_directory(shell).join("debug"),
            foreign => foreign.build_static(shell, "dev", &["tracer", "tracer-tests"])?,
        };
        let mut programs = Vec::from(PROGRAMS.map(|name| built.join(name)));
        if kernel.architecture() == Architecture::Arm64 {
            programs.push(arm32_calls(shell, &built)?);
        }
        Ok(Self { programs, trees: Vec::new() })
    }

    fn run(&self, shell: &Shell, kernel: Kernel, system: System, command: &str) -> Result<()> {
        Guest { kernel, system, programs: &self.programs, trees: &self.trees, command }.run(shell)
    }
}

fn arm32_calls(shell: &Shell, directory: &Path) -> Result<PathBuf> {
    setup::debian_packages(shell, &["binutils-arm-linux-gnueabihf"])?;
    let program = directory.join("arm32_calls");
    cmd!(shell, "arm-linux-gnueabihf-as tests/programs/arm32_calls.s -o {program}.o").run()?;
    cmd!(shell, "arm-linux-gnueabihf-ld {program}.o -o {program}").run()?;
    Ok(program)
}

/// An emulated guest keeps about two thirds of a core busy. Each worker takes the next that is waiting.
fn boot_all(shell: &Shell, boots: Vec<(&Boot, Payload)>, filter: &str) -> Result<Vec<Result<()>>> {
    let waiting = &Mutex::new(boots.into_iter());
    let work = move |shell: Shell| {
        let boot = |(boot, payload): (&Boot, Payload)| {
            let Boot { kernel, system, engine, suites } = *boot;
            let command = format!(
                "TRACER_TEST_DEFAULT_ENGINE={engine} TRACER_TEST_SUITES='{suites}' end-to-end --color never '{filter}'"
            );
            payload.run(&shell, kernel, system, &command)
        };
        // One guest's failure does not keep the others from running.
        std::iter::from_fn(|| waiting.lock().ok()?.next()).map(boot).collect::<Vec<_>>()
    };
    let shells = vec![shell.clone(); thread::available_parallelism()?.get() * 3 / 2];
    thread::scope(|scope| {
        let workers: Vec<_> =
            shells.into_iter().map(|shell| scope.spawn(move || work(shell))).collect();
        Ok(workers.into_iter().flat_map(|worker| worker.join().expect("no panic")).collect())
    })
}

pub fn stress(shell: &Shell, filter: Option<String>) -> Result<()> {
    cmd!(shell, "cargo build --locked --release --package tracer --package tracer-tests").run()?;
    let tests = setup::target_directory(shell).join("release").join(PROGRAMS[0]);
    Ok(setup::as_root(shell, "env")
        .arg("TRACER_TEST_SUITES=stress/auto")
        .arg(tests)
        .args(filter)
        .run()?)
}

#[derive(Args)]
pub struct Visit {
    kernel: Kernel,
    /// With one CPU, whose clock counts instructions
    #[arg(long)]
    counted: bool,
    /// Take this program too, such as /usr/bin/perf
    #[arg(long, value_name = "PATH")]
    with: Vec<PathBuf>,
    command: String,
}

pub fn visit(shell: &Shell, visit: &Visit) -> Result<()> {
    cmd!(shell, "cargo build --quiet --locked --workspace --bins").run()?;
    let system = if visit.counted { Counted } else { Bare };
    let mut payload = Payload::for_kernel(shell, visit.kernel)?;
    payload.programs.extend_from_slice(&visit.with);
    payload.run(shell, visit.kernel, system, &visit.command)
}
