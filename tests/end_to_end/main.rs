//! Runs the real `tracer` on the real kernel. It needs root: use `cargo xtask test`.
//!
//! `TRACER_TEST_SUITES` lists the suites to run, each as `NAME` or `NAME/ENGINE`. The engine
//! `functions` is whichever of `fentry` and `kprobe` this kernel is to use.

mod advice;
mod bench;
mod cases;
mod clock;
mod commands;
mod counted;
mod crowds;
mod disturbances;
mod engines;
mod evidence;
mod exports;
mod faults;
mod incidents;
mod languages;
mod leads;
mod looking_back;
mod measures;
mod page;
mod preemption;
mod processes;
mod real_programs;
mod refusals;
mod sampling;
mod savings;
mod scopes;
mod serve;
mod signals;
mod sources;
mod stress;
mod views;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use libtest_mimic::{Arguments, Completion, Trial};
use tracer_tests::rig::{self, Rig, Skip};

pub type Test = (&'static str, fn(&Rig) -> Result<()>);

/// Lists test functions with their names.
#[macro_export]
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($test)), $test)),+]
    };
}

fn suite(name: &str) -> Result<&'static [&'static [Test]]> {
    Ok(match name {
        // What each engine must do on each kernel.
        "engine" => &[measures::TESTS, scopes::TESTS, leads::TESTS, faults::OF_ENGINES],
        // What depends on the kernel, and not on the engine.
        "kernel" => &[
            measures::OF_KERNELS,
            scopes::OF_KERNELS,
            engines::TESTS,
            leads::OF_KERNELS,
            bench::OF_KERNELS,
            clock::TESTS,
            evidence::TESTS,
            incidents::OF_KERNELS,
            faults::OF_KERNELS,
        ],
        // What depends on neither.
        "loader" => &[
            measures::OF_THE_LOADER,
            processes::OF_THE_LOADER,
            commands::TESTS,
            signals::TESTS,
            crowds::TESTS,
            disturbances::TESTS,
            sampling::TESTS,
            bench::TESTS,
            incidents::TESTS,
            advice::TESTS,
            languages::TESTS,
            clock::OF_THE_LIBRARIES,
            views::TESTS,
            page::TESTS,
            scopes::BY_NAME,
            looking_back::TESTS,
            exports::TESTS,
            serve::TESTS,
            faults::TESTS,
        ],
        "real-programs" => &[real_programs::TESTS],
        "preemption" => &[preemption::TESTS],
        "no-safe-hooks" => &[preemption::WITHOUT_SAFE_HOOKS],
        "mode-change" => &[preemption::OF_A_CHANGE],
        "counted" => &[counted::TESTS],
        "counted-once" => {
            &[counted::ONCE, incidents::COUNTED, disturbances::COUNTED, sampling::COUNTED]
        }
        "go" => &[languages::IN_A_GUEST],
        "savings" => &[savings::TESTS],
        "old-kernel" => &[refusals::OF_AN_OLD_KERNEL],
        // It cannot be undone, so it goes last.
        "lockdown" => &[refusals::OF_LOCKDOWN],
        "stress" => &[stress::TESTS],
        _ => bail!("no suite {name}"),
    })
}

fn rig_for(engine: &'static str) -> Result<Rig> {
    if engine == "functions" { rig::function_rig() } else { Rig::new(engine) }
}

fn trial(name: &str, engine: &str, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::ignorable_test(format!("{} ({engine})", name.trim_prefix("end_to_end::")), move || {
        match test().map_err(anyhow::Error::downcast::<Skip>) {
            Ok(()) => Ok(Completion::Completed),
            Err(Ok(Skip(reason))) => Ok(Completion::ignored_with(reason)),
            Err(Err(error)) => Err(format!("{error:#}").into()),
        }
    })
}

fn main() -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    // Some tests count what the whole machine does.
    arguments.test_threads = Some(1);
    let wanted = std::env::var("TRACER_TEST_SUITES").context("run `cargo xtask test`")?.leak();
    let mut trials = Vec::new();
    for wanted in wanted.split_whitespace() {
        let (name, engine) = wanted.split_once('/').unwrap_or((wanted, "tracepoint"));
        if name == "engine" {
            let cases = [sources::CASES, evidence::CASES, processes::CASES, looking_back::CASES];
            trials.extend(cases::trials(cases.concat().leak(), engine));
        }
        let tests = suite(name)?.iter().copied().flatten();
        trials.extend(
            tests.map(|&(name, test)| trial(name, engine, move || test(&rig_for(engine)?))),
        );
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}
