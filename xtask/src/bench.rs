//! Runs the benchmark: on this kernel in nanoseconds, and in a guest in instructions.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use xshell::{Shell, cmd};

use crate::{
    ebpf,
    guest::{Guest, System},
    kernel::Kernel,
    setup,
};

const PACKAGES: &[&str] = &[
    "git",
    "procps",
    "openjdk-17-jdk-headless",
    "chromium",
    "chromium-driver",
    "redis-tools",
    "tmux",
];

#[derive(Args)]
pub struct Options {
    /// Measure only on this kernel
    #[arg(long)]
    host: bool,
    /// Measure only in this guest
    #[arg(long)]
    guest: Option<Kernel>,
    /// Run only these sections, named as in the output
    sections: Vec<String>,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    setup::debian_packages(shell, PACKAGES)?;
    cmd!(shell, "cargo build --locked --release --package tracer --package tracer-tests")
        .args(["--bin=tracer", "--bin=benchmark", "--bin=workload"])
        .run()?;
    let built = setup::target_directory(shell).join("release");
    shell.copy_file(ebpf::object(shell, "tracer-floor")?, &built)?;
    let programs = ["benchmark", "tracer", "workload", "tracer-floor"].map(|name| built.join(name));
    let bpftrace = setup::newest_bpftrace(shell)?;
    // A missed target on the host must not keep the guest from running.
    let mut on_host = Ok(());
    if options.guest.is_none() {
        let conda =
            setup::conda_packages(shell, &["kubernetes-server=1.34.3"])?.unwrap_or_default();
        on_host = setup::as_root(shell, "env")
            .arg(format!("BPFTRACE={}", bpftrace.display()))
            .arg(format!("TRACER_TEST_CONDA={}", conda.display()))
            .arg(&programs[0])
            .args(&options.sections)
            .run();
        if options.sections.is_empty() {
            cmd!(shell, "cargo bench --locked --quiet --package tracer-clock --bench costs")
                .run()?;
        }
    }
    if !options.host {
        let command = format!("BPFTRACE=/opt/bpftrace benchmark {}", options.sections.join(" "));
        let kernel = options.guest.unwrap_or(Kernel::Linux7_3);
        let compiler = cmd!(shell, "gcc -print-prog-name=cc1").quiet().read()?;
        let mut programs = Vec::from(programs);
        programs.push(compiler.into());
        let tools = ["ps", "git", "gcc", "as", "find", "tar", "unshare"];
        programs.extend(tools.map(|name| Path::new("/usr/bin").join(name)));
        let compiler_headers = cmd!(shell, "gcc -print-file-name=include").quiet().read()?;
        let mut trees = vec![(bpftrace, "/opt/bpftrace".into())];
        trees.extend(["/usr/include", &compiler_headers].map(|path| (path.into(), path.into())));
        Guest {
            kernel,
            system: System::Counted,
            programs: &programs,
            trees: &trees,
            command: &command,
        }
        .run(shell)?;
    }
    Ok(on_host?)
}
