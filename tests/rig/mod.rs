//! Starts tracer and workloads.

mod browser;
mod cgroup;
mod conditions;
mod http;
mod process;
mod terminal;
mod traced;

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::AsFd,
        unix::{fs::PermissionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{ChildStderr, Command, Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::{FcntlArg, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        resource::{UsageWho, getrusage},
        signal::Signal,
        time::TimeValLike,
    },
};
use serde_json::Value;
use tempfile::TempDir;

pub use self::{
    browser::Browser,
    cgroup::{Cgroup, mount_point},
    conditions::{
        Skip, default_engine, function_rig, is_guest, only_in_guest, only_on_host, skip_unless,
    },
    http::{exchange, exchange_with, fetch, free_port},
    process::{Process, wait_until_stopped, wait_until_zombie},
    terminal::Terminal,
    traced::{Traced, is_from_start_up, number},
};

pub const NOBODY: u32 = 65534;

/// Tries until `attempt` succeeds, for up to a minute.
pub fn wait_until<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = std::time::Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < Duration::from_secs(60) => {
                std::thread::sleep(Duration::from_millis(50))
            }
            outcome => return outcome,
        }
    }
}

/// A file of the repository, which only the host has.
pub fn source_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Where tracer-clock's libraries are: beside the programs.
pub fn library_directory() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(""))
}

/// A pipe on which any write waits.
pub fn full_pipe() -> Result<(PipeReader, PipeWriter)> {
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(&vec![b'.'; fcntl(&writer, FcntlArg::F_GETPIPE_SZ)? as usize])?;
    Ok((reader, writer))
}

/// The number on the line `label: number` of a file in /proc.
pub fn labelled(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        line.strip_prefix(label)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok()
    })
}

/// A scratch directory that any user can use, with `tracer` and `workload` in it.
pub struct Rig {
    directory: TempDir,
    /// What [`Self::run`] gives to `--engine`.
    pub engine: &'static str,
}

impl Rig {
    pub fn new(engine: &'static str) -> Result<Self> {
        let rig = Self { directory: TempDir::new()?, engine };
        fs::set_permissions(rig.directory.path(), fs::Permissions::from_mode(0o777))?;
        for program in ["tracer", "workload"] {
            let built = std::env::current_exe()?.with_file_name(program);
            fs::hard_link(&built, rig.path(program))
                .or_else(|_| fs::copy(&built, rig.path(program)).map(drop))?;
        }
        Ok(rig)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A program, run in the scratch directory and as if without sudo.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.directory.path())
            .env_remove("SUDO_UID")
            .env_remove("SUDO_GID")
            .stdin(Stdio::null());
        command
    }

    /// `tracer` with the words of `arguments`.
    pub fn tracer(&self, arguments: &str) -> Command {
        let mut command = self.command(self.path("tracer"));
        command.args(arguments.split_whitespace());
        command
    }

    pub fn as_nobody(&self, arguments: &str) -> Command {
        let mut command = self.tracer(arguments);
        command.uid(NOBODY).gid(NOBODY);
        command
    }

    /// `tracer run` with `options`, saving to `out.json`.
    pub fn run(&self, options: &str) -> Command {
        self.tracer(&format!("run --engine {} --output out.json {options}", self.engine))
    }

    /// Traces the workload, with the words of `steps`.
    pub fn trace(&self, options: &str, steps: &str) -> Result<Traced> {
        self.finish(self.run(options).args(["--", "./workload"]).args(steps.split_whitespace()))
    }

    /// Runs a command from [`Self::run`] to its successful end.
    pub fn finish(&self, tracer: &mut Command) -> Result<Traced> {
        let output = succeed(tracer)?;
        self.traced(text(&output.stdout), text(&output.stderr))
    }

    fn traced(&self, stdout: String, stderr: String) -> Result<Traced> {
        Ok(Traced { json: self.json("out.json").with_context(|| stderr.clone())?, stdout, stderr })
    }

    pub fn json(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(self.path(name))?)?)
    }

    /// The finding about the program `comm` in `out.json`, as `report --json` gives it.
    pub fn finding(&self, comm: &str) -> Result<Value> {
        let report: Value =
            serde_json::from_str(&stdout(&mut self.tracer("report --json out.json"))?)?;
        let found =
            report["findings"].as_array().into_iter().flatten().find(|it| it["comm"] == comm);
        found.cloned().with_context(|| format!("no {comm} in {report}"))
    }

    /// Starts tracer, and returns once its probes are live.
    pub fn start(&self, tracer: &mut Command) -> Result<Tracing<'_>> {
        let mut process = Process(tracer.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        let stderr = BufReader::new(process.0.stderr.take().context("no stderr")?);
        let mut tracing = Tracing { rig: self, process, stderr, said: String::new() };
        tracing.await_words("tracing").map(|()| tracing)
    }

    /// Writes one of `tests/programs` to the scratch directory.
    pub fn copy_program(&self, name: &str) -> Result<()> {
        Ok(fs::copy(source_file("tests/programs").join(name), self.path(name)).map(drop)?)
    }

    pub fn compile_user_time(&self) -> Result<()> {
        if is_guest() {
            return succeed(self.command("sh").args(["-c", "cp /opt/classes/* ."])).map(drop);
        }
        fs::write(self.path("UserTime.java"), include_str!("../programs/UserTime.java"))?;
        succeed(self.command("javac").arg("UserTime.java")).map(drop)
    }

    /// A workload's step that hides a name in the kernel's BTF from the programs after it.
    pub fn hiding_from_btf(&self, name: &str) -> Result<String> {
        let (mut btf, name) = (fs::read("/sys/kernel/btf/vmlinux")?, format!("\0{name}\0"));
        let at = btf.windows(name.len()).position(|window| window == name.as_bytes());
        btf[at.context("the kernel has no such name")? + 1] = b'X';
        fs::write(self.path("renamed"), btf)?;
        Ok(format!("mount:{}:/sys/kernel/btf/vmlinux", self.path("renamed").display()))
    }

    /// Starts `tracer serve`, and gives its port.
    pub fn serve(&self, options: &str) -> Result<(Tracing<'_>, u16)> {
        let interval = if options.contains("--interval") { "" } else { "--interval 200ms" };
        let server = self.start(&mut self.tracer(&format!(
            "serve --engine {} --listen 127.0.0.1:0 {interval} {options}",
            self.engine
        )))?;
        let port = server
            .said
            .rsplit_once("127.0.0.1:")
            .and_then(|(_, rest)| rest.split('/').next()?.parse().ok());
        Ok((server, port.context("no port")?))
    }

    pub fn workload(&self, steps: &str) -> Command {
        let mut command = self.command(self.path("workload"));
        command.args(steps.split_whitespace());
        command
    }

    /// Starts the workload, and returns once it has reached its first `wait` or `hold`.
    pub fn paused(&self, steps: &str) -> Result<Process> {
        Process::paused(&mut self.workload(steps))
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn succeed(command: &mut Command) -> Result<Output> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?}: {}: {}{}",
        output.status,
        text(&output.stdout),
        text(&output.stderr)
    );
    Ok(output)
}

/// Runs a command to its successful end, and gives all the CPU time that it took.
pub fn cpu_time(command: &mut Command) -> Result<Duration> {
    let spent_us = || {
        getrusage(UsageWho::RUSAGE_CHILDREN)
            .map(|it| (it.user_time() + it.system_time()).num_microseconds())
    };
    let before = spent_us()?;
    succeed(command)?;
    Ok(Duration::from_micros((spent_us()? - before).try_into()?))
}

pub fn stdout(command: &mut Command) -> Result<String> {
    Ok(text(&succeed(command)?.stdout))
}

/// Checks that a command fails with one line, which has each of `phrases`.
pub fn refuses(command: &mut Command, phrases: &[&str]) -> Result<()> {
    let output = command.output()?;
    let said = text(&output.stderr);
    let is_clear = said.lines().count() == 1 && phrases.iter().all(|phrase| said.contains(phrase));
    ensure!(output.status.code() == Some(1) && is_clear, "{command:?}: {}: {said}", output.status);
    Ok(())
}

pub struct Tracing<'a> {
    rig: &'a Rig,
    pub process: Process,
    stderr: BufReader<ChildStderr>,
    /// What it has written to standard error so far.
    pub said: String,
}

impl Tracing<'_> {
    /// Waits for these words on standard error.
    pub fn await_words(&mut self, words: &str) -> Result<()> {
        while !self.said.contains(words) {
            let mut stream = [PollFd::new(self.stderr.get_ref().as_fd(), PollFlags::POLLIN)];
            let has_more = !self.stderr.buffer().is_empty()
                || poll(&mut stream, PollTimeout::try_from(300_000)?)? != 0;
            ensure!(
                has_more && self.stderr.read_line(&mut self.said)? != 0,
                "no {words:?} in: {}",
                self.said
            );
        }
        Ok(())
    }

    pub fn stop(self, signal: Signal) -> Result<Traced> {
        self.process.signal(signal)?;
        self.end()
    }

    /// Waits for it to end by itself, with success.
    pub fn end(self) -> Result<Traced> {
        self.end_with(0)
    }

    pub fn end_with(mut self, code: i32) -> Result<Traced> {
        let stdout = self
            .process
            .0
            .stdout
            .take()
            .map(std::io::read_to_string)
            .transpose()?
            .unwrap_or_default();
        self.stderr.read_to_string(&mut self.said)?;
        let status = self.process.0.wait()?;
        ensure!(status.code() == Some(code), "tracer: {status}: {}", self.said);
        self.rig.traced(stdout, self.said)
    }
}
