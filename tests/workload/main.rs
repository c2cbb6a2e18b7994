//! Makes exactly the calls that its arguments spell out.
//!
//! Each argument is a step, `[COUNT*]ACTION[:ARGUMENT]`: see [`actions`] for those that query. The
//! others are:
//!
//! | Step | Does |
//! |---|---|
//! | `wait` | Prints `ready`, and waits for a line of input |
//! | `hold` | Does that between the next step's set-up and its calls |
//! | `hold-around` | The same, and again after its calls |
//! | `batches` | Prints the lower-quartile nanoseconds a call, over 41 batches of the next step |
//! | `means:MS,...` | Repeats the next step for each of these periods, and prints its mean nanoseconds in each |
//! | `time` | Prints the median nanoseconds of the next step's calls |
//! | `N*repeat` | Runs the remaining steps N times |
//! | `N*threads`, `N*forks` | Runs them in N threads or processes at once |
//! | `N*children` | Runs them in N processes in turn |
//! | `clock-trial:NAME` | Compares tracer-clock with the kernel's: see [`clock_trials`] |
//! | `time-stalls` | See [`victims::time_stalls`] |
//! | `exec:PROGRAM` | Replaces itself, and passes the remaining steps on |

mod action;
mod actions;
mod clock_trials;
mod compat;
mod file_work;
mod other_sources;
mod victims;

use std::{
    io,
    os::unix::process::CommandExt,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, Pid, fork},
};

fn main() -> Result<()> {
    let steps: Vec<String> = std::env::args().skip(1).collect();
    run(&steps)
}

fn run(steps: &[String]) -> Result<()> {
    let (mut previous, mut periods_ms) = ("", "");
    for (index, step) in steps.iter().enumerate() {
        let rest = &steps[index + 1..];
        let (count, step) = step.split_once('*').unwrap_or(("1", step));
        let count: usize = count.parse()?;
        let (name, argument) = step.split_once(':').unwrap_or((step, ""));
        match name {
            "wait" => wait()?,
            "hold" | "hold-around" | "time" | "batches" => {}
            "means" => periods_ms = argument,
            "repeat" => return (0..count).try_for_each(|_| run(rest)),
            "forks" => {
                return (0..count)
                    .map(|_| in_child(rest))
                    .collect::<Result<Vec<_>>>()?
                    .into_iter()
                    .try_for_each(reap);
            }
            "clock-trial" => clock_trials::run(argument)?,
            "time-stalls" => victims::time_stalls()?,
            "threads" => return in_threads(count, rest),
            "children" => return (0..count).try_for_each(|_| reap(in_child(rest)?)),
            "exec" => return Err(Command::new(argument).args(rest).exec().into()),
            _ => {
                let mut action =
                    actions::prepare(name, argument).with_context(|| step.to_owned())?;
                if previous.starts_with("hold") {
                    wait()?;
                }
                if previous == "time" {
                    println!("{}", median_ns(count, &mut action)?);
                } else if previous == "means" {
                    for period_ms in periods_ms.split(',') {
                        let period = Duration::from_millis(period_ms.parse()?);
                        println!("{:.1}", measure_mean_ns(period, count, &mut action)?);
                    }
                } else if previous == "batches" {
                    println!("{:.1}", lower_quartile_ns(count, &mut action)?);
                } else {
                    (0..count).try_for_each(|_| action()).with_context(|| step.to_owned())?;
                }
                if previous == "hold-around" {
                    wait()?;
                }
            }
        }
        previous = name;
    }
    Ok(())
}

fn wait() -> Result<()> {
    println!("ready");
    Ok(io::stdin().read_line(&mut String::new()).map(drop)?)
}

/// Less the cost of reading the clock.
fn median_ns(count: usize, action: &mut action::Action) -> Result<u128> {
    let median = |action: &mut dyn FnMut() -> Result<()>| -> Result<u128> {
        let timed = |_| {
            let start = Instant::now();
            action().map(|()| start.elapsed().as_nanos())
        };
        let mut times: Vec<_> = (0..count).map(timed).collect::<Result<_>>()?;
        Ok(*times.select_nth_unstable(count / 2).1)
    };
    Ok(median(action)? - median(&mut || Ok(()))?)
}

fn in_threads(count: usize, steps: &[String]) -> Result<()> {
    // No thread exits before all have run, so that they all hold slots at once.
    let all_done = std::sync::Barrier::new(count);
    let work = || (run(steps), all_done.wait()).0;
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(1 << 17).spawn_scoped(scope, work);
        let threads: Vec<_> = (0..count).map(spawn).collect::<io::Result<_>>()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

fn in_child(steps: &[String]) -> Result<Pid> {
    // SAFETY: no other thread is running.
    match unsafe { fork() }? {
        ForkResult::Child => std::process::exit(run(steps).is_err().into()),
        ForkResult::Parent { child } => Ok(child),
    }
}

fn reap(child: Pid) -> Result<()> {
    ensure!(waitpid(child, None)? == WaitStatus::Exited(child, 0), "a child failed");
    Ok(())
}

fn lower_quartile_ns(count: usize, action: &mut action::Action) -> Result<f64> {
    const BATCHES: usize = 41;
    let batch = |_| {
        let start = Instant::now();
        (0..count).try_for_each(|_| action()).map(|()| start.elapsed())
    };
    let mut times: Vec<_> = (0..BATCHES).map(batch).collect::<Result<_>>()?;
    Ok(times.select_nth_unstable(BATCHES / 4).1.as_nanos() as f64 / count as f64)
}

/// Reads the clock after each `batch_size` calls.
fn measure_mean_ns(
    period: Duration,
    batch_size: usize,
    action: &mut action::Action,
) -> Result<f64> {
    let (start, mut call_count) = (Instant::now(), 0);
    while start.elapsed() < period {
        (0..batch_size).try_for_each(|_| action())?;
        call_count += batch_size;
    }
    Ok(start.elapsed().as_nanos() as f64 / call_count as f64)
}
