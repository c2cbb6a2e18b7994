//! `tracer doctor`: tries each thing that tracer can use, on no process but its own.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

use super::console::Stream;
use crate::{
    capture::{
        probes,
        probes::{Hooks, Loaded, Probes, Settings, maps::Maps, privileges, scope::Scope},
    },
    methods::Method,
    os::taskstats::Taskstats,
    recording::{Engine, Machine, MemoryMode, Name},
    views::layout::Page,
};

pub fn run() -> Result<ExitCode> {
    let host = Machine::current()?;
    let mut page = Page::new(Stream::Output.width());
    page.paragraph(
        0,
        &format!("Linux {} on {}, {} CPUs", host.kernel, host.architecture, host.cpus),
    );
    let mut check = |what: &str, outcome: Result<String>| {
        let (mark, detail) = match &outcome {
            Ok(detail) => ("yes", detail.clone()),
            Err(error) => ("no ", format!("{error:#}")),
        };
        page.paragraph(0, &format!("{mark}  {what}: {}", Name::from(detail)));
        outcome.is_ok()
    };
    let is_privileged =
        check("privileges", privileges::check().map(|()| "enough to load BPF programs".into()));
    let has_btf = check("BTF", probes::read_btf().map(|_| probes::btf::PATH.into()));
    let mut best = None;
    if is_privileged && has_btf {
        for engine in [Engine::Kprobe, Engine::Fentry, Engine::Tracepoint] {
            let probes = try_probes(engine);
            let outcome = probes.as_ref().map_err(|refusal| anyhow!("{refusal:#}"));
            let outcome = outcome.and_then(|probes| describe_hooks(engine, &probes.hooks));
            if check(&format!("{engine} engine"), outcome) {
                best.get_or_insert(engine);
            }
            if let (Engine::Tracepoint, Ok(probes)) = (engine, probes) {
                let refusal = probes.without_memory.map(|why| Err(anyhow!(why)));
                check("kernel memory", refusal.unwrap_or(Ok("passed its self-test".into())));
                check("stalls of targets", describe_stalls(&probes.maps));
            }
        }
    }
    for method in Method::FAST_PATHS {
        check(method.name(), method.ready().map(|_| method.note().unwrap_or_default()));
    }
    let taskstats = Taskstats::connect().context("the kernel has no such netlink family");
    check("taskstats", taskstats.map(|_| "requests can be recognised".into()));
    let verdict = best.map_or("does not work here, as things are".into(), |engine| {
        format!("works here, with the {engine} engine")
    });
    page.paragraph(0, &format!("`tracer run` {verdict}."));
    Stream::Output.show(&page.into_text())?;
    Ok(if best.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn try_probes(engine: Engine) -> Result<Probes> {
    // A command that is never started leaves nobody in scope.
    let scope = Scope { command: Some(String::new()), ..Scope::default() };
    let settings = Settings::new(scope, Some(engine), MemoryMode::Always);
    Loaded::new(&Settings { slots: 64.try_into()?, ..settings })?.attach()
}

fn describe_hooks(engine: Engine, hooks: &Hooks) -> Result<String> {
    let attachment = hooks.attachment();
    ensure!(attachment.engine() == engine, hooks.fallback_reason.clone().unwrap_or_default());
    let risk =
        if hooks.can_be_skipped { "; this kernel may skip programs on a busy CPU" } else { "" };
    Ok(format!("loaded as {attachment}, and passed its self-test{risk}"))
}

fn describe_stalls(maps: &Maps) -> Result<String> {
    let files: Vec<_> =
        maps.locking_files().filter_map(|(name, locks)| locks.then_some(name)).collect();
    ensure!(!files.is_empty(), "not measurable: the kernel has no tracepoints on locks");
    Ok(format!("timed for reads of {}", files.join(", ")))
}
