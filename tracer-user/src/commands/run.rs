//! `tracer run`

use std::{
    ffi::OsString,
    future::pending,
    io::{self, IsTerminal},
    os::fd::AsFd,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Args;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::{task::yield_now, time::sleep_until};

use super::{
    child::Prepared,
    console::{Stream, Ticker, say},
    options,
    options::{OutputOptions, PrintOptions, TraceOptions},
    signals::{STOP_SIGNALS, SignalListener},
    watcher::Watcher,
};
use crate::{
    capture::{
        probes::{
            Settings,
            scope::{Process, Scope},
        },
        session::Session,
    },
    os::{own_process, readable::Readable},
    recording::Engine,
    views::{live, live::View},
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    trace: TraceOptions,
    /// Stop after this long, such as 10s or 5m [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = options::duration)]
    duration: Option<Duration>,
    /// Keep a histogram for each stretch this long, and print its busiest rows [default: 1s, silently]
    #[arg(short, long, value_name = "TIME", value_parser = options::duration)]
    interval: Option<Duration>,
    /// Sample the stacks that queries come from, and where the kernel spends their time
    #[arg(long)]
    stacks: bool,
    /// Fetch the stacks' missing names and lines from the servers in DEBUGINFOD_URLS
    #[arg(long, requires = "stacks")]
    debuginfod: bool,
    #[command(flatten)]
    print: PrintOptions,
    /// Print plain text, even on a terminal
    #[arg(long)]
    plain: bool,
    #[command(flatten)]
    output: OutputOptions,
    /// Run and trace this command and its descendants, and return its exit status
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let outputs = arguments.output.open()?;
    let mut command = Prepared::new(&arguments.command)?;
    let settings = Settings {
        samples_stacks: arguments.stacks,
        debuginfod_urls: if arguments.debuginfod { debuginfod_urls()? } else { Vec::new() },
        ..arguments.trace.settings(command.as_ref().map(Prepared::name))?
    };
    let printing = arguments.print.printing();
    if printing.as_json {
        command.iter_mut().for_each(Prepared::print_to_standard_error);
    }
    let is_live = command.is_none()
        && !printing.as_json
        && !arguments.plain
        && !log::log_enabled!(log::Level::Debug)
        && live::is_possible();
    let mut signals = SignalListener::new(&STOP_SIGNALS)?;
    let forwarder = command.as_ref().map(Prepared::start_signal_forwarder).transpose()?;
    let mut session = Session::start(&settings, arguments.interval.unwrap_or(DEFAULT_INTERVAL))?;
    if let Some(signal) = signals.pending().await {
        // The command has not run, and an empty recording must not replace a good one.
        say(&format!("stopped by {signal} before the probes were live"));
        return Ok(ExitCode::from(128 + signal as u8));
    }
    let hint = if !is_live && !printing.as_json && command.is_none() && arguments.duration.is_none()
    {
        "; press Ctrl-C for the report"
    } else {
        ""
    };
    say(&format!("tracing {}{hint}", settings.filter.narrowed(&settings.scope.to_string())));
    let started = command.zip(forwarder).map(|(command, forwarder)| command.start(forwarder));
    let mut child = match started.transpose() {
        Ok(child) => child,
        Err(code) => return Ok(code),
    };
    // Only now, so that the command keeps the limit that it would have had.
    own_process::allow_many_descriptors();
    let stream = if child.is_some() { Stream::Error } else { Stream::Output };

    let deadline = arguments.duration.map(|duration| session.started() + duration);
    let mut watcher = match () {
        () if is_live => {
            Watcher::Live(View::open(session.snapshot()?, printing.grouping)?, Instant::now())
        }
        () if printing.as_json => Watcher::json(),
        () if arguments.interval.is_some() => Watcher::Progress(Ticker::new(stream)),
        () => Watcher::Silent,
    };
    let mut scope_ended = std::pin::pin!(all_exited(&settings.scope));
    let mut covers_whole_command = false;
    let mut is_interval_pending = false;
    // Whatever ends the run, what has been counted is delivered first.
    let ended = loop {
        tokio::select! {
            biased;
            _ = signals.next() => {
                if let Some(child) = &mut child {
                    child.wait_after_signal().await;
                }
                break Ok(());
            }
            Some(code) = async { Some(child.as_mut()?.exit_code().await) } => {
                let is_alone = settings.scope.processes.is_empty() && settings.scope.cgroup.is_none();
                covers_whole_command = is_alone && code.is_ok_and(|code| code == ExitCode::SUCCESS);
                break Ok(());
            }
            () = sleep_until(deadline.unwrap_or(session.started())), if deadline.is_some() => break Ok(()),
            ended = &mut scope_ended => break ended,
            ended = watcher.until_quit() => break ended,
            // After SIGCONT, timers fire before exits are polled. The yield polls them, so that an
            // interval that outlasts the scope is not shown.
            () = yield_now(), if is_interval_pending => {
                is_interval_pending = false;
                if let Err(error) = watcher.show(&mut session, printing, stream) {
                    break Err(error);
                }
            }
            result = session.next_interval(), if !is_interval_pending => match result {
                Ok(()) => is_interval_pending = true,
                Err(error) => break Err(error),
            },
        }
    };
    let mut recording = match has_only_command_left(&settings.scope) {
        true => session.finish_at_last_exit()?,
        false => session.finish()?,
    };
    recording.runs_mut().for_each(|run| run.covers_whole_command = covers_whole_command);
    let has_slow_hooks = recording.runs().any(|run| run.engine == Engine::Fentry);
    let delivered = watcher.finish(recording, &outputs, printing, stream);

    if has_slow_hooks && io::stderr().is_terminal() {
        say("waiting for the kernel to remove the hooks");
    }
    drop(session);
    let code = match child {
        Some(mut child) => {
            if child.is_running() {
                say("the probes are off; waiting for the command to end");
            }
            child.exit_code().await?
        }
        None => ExitCode::SUCCESS,
    };
    ended.and(delivered).map(|()| code)
}

fn debuginfod_urls() -> Result<Vec<String>> {
    let variable = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // The variable can also have words on how to check signatures.
    let urls: Vec<_> =
        variable.split_whitespace().filter(|it| it.starts_with("http")).map(String::from).collect();
    ensure!(
        !urls.is_empty(),
        "--debuginfod needs a server in DEBUGINFOD_URLS: with sudo, use --preserve-env=DEBUGINFOD_URLS"
    );
    Ok(urls)
}

/// Ends once nothing can be in scope any more.
async fn all_exited(scope: &Scope) -> Result<()> {
    if scope.processes.is_empty() || scope.cgroup.is_some() || scope.command.is_some() {
        return pending().await;
    }
    for process in &scope.processes {
        Readable::watch(&process.pidfd)?.signalled().await?;
    }
    Ok(())
}

/// Whether only the command and its descendants, if there are any, can still be in `scope`.
fn has_only_command_left(scope: &Scope) -> bool {
    let has_exited = |process: &Process| {
        poll(&mut [PollFd::new(process.pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
            == Ok(1)
    };
    !scope.is_host() && scope.cgroup.is_none() && scope.processes.iter().all(has_exited)
}
