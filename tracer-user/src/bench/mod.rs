//! `tracer bench`: times every method in user space, where the fast paths can be seen too.

pub mod worker;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::worker::{Job, Load, Survey, Timing, Traits};
use crate::{
    analysis::statistics::Estimator,
    capture::{
        probes::{Settings, other_tracers, scope::Scope},
        session::Session,
    },
    methods::Method,
    os::host,
    recording::{
        Bench, BenchConditions, Engine, Machine, MemoryMode, MethodResult, Recording, Usage,
    },
};

const PROCESSES: u32 = 10;
const PROBED_QUERIES: u32 = 2000;

pub struct Plan {
    pub methods: Vec<Method>,
    pub loads: Vec<Load>,
    /// For all the timing together.
    pub duration: Duration,
}

/// `progress` is told the share that is done.
pub fn run(plan: &Plan, progress: &mut dyn FnMut(f64)) -> Result<Recording> {
    let (started, started_unix_ns) = (Instant::now(), host::unix_ns()?);
    let survey: Survey = Job::Survey(plan.methods.clone()).delegate()?;
    let surveyed = || plan.methods.iter().copied().zip(&survey.methods);
    let available: Vec<_> =
        surveyed().filter_map(|(method, traits)| Some((method, traits.as_ref().ok()?))).collect();
    let hooks_before = other_tracers::find();
    let timings = time(plan, &available, progress)?;
    let other_hooks = if hooks_before.are_present() { hooks_before } else { other_tracers::find() };
    let probed = probe(&available);

    let mut methods = Vec::new();
    for (load, timings) in plan.loads.iter().zip(&timings) {
        let first = methods.len();
        for (method, traits) in surveyed() {
            let mut result = MethodResult {
                name: method.name().into(),
                measures: method.measures().into(),
                threads: load.threads,
                idle_threads: load.idle_threads,
                note: traits.as_ref().err().map(Into::into),
                ..MethodResult::default()
            };
            if let Some(at) = available.iter().position(|(candidate, _)| *candidate == method) {
                fill_in(&mut result, available[at].1, timings.iter().map(|process| &process[at]));
                result.is_slowed_by_hooks = method.enters_the_kernel() && other_hooks.are_present();
                if let Ok(usages) = &probed {
                    fill_in_probed(&mut result, &usages[at]);
                }
            }
            methods.push(result);
        }
        let fastest = methods[first..]
            .iter()
            .filter_map(|method| method.p50_ns)
            .fold(f64::INFINITY, f64::min);
        methods[first..]
            .iter_mut()
            .for_each(|method| method.ratio = method.p50_ns.map(|p50| p50 / fastest));
    }
    let conditions = BenchConditions {
        processes: PROCESSES,
        timer_cost_ns: survey.timer.cost_ns,
        timer_resolution_ns: survey.timer.resolution_ns,
        without_probes: probed.err().map(|error| format!("{error:#}").into()),
        without_counters: survey.without_counters.map(Into::into),
    };
    Ok(Recording::of_bench(Bench {
        started_unix_ns,
        duration_ns: started.elapsed().as_nanos() as u64,
        machine: Machine::current()?,
        other_hooks: Some(other_hooks),
        conditions,
        methods,
    }))
}

type Available<'a> = [(Method, &'a Traits)];

/// For each load, what each process found for each method. Loads take turns, so that a busy spell
/// on the machine widens every interval and biases none.
fn time(
    plan: &Plan,
    available: &Available,
    progress: &mut dyn FnMut(f64),
) -> Result<Vec<Vec<Vec<Timing>>>> {
    let methods: Vec<_> =
        available.iter().map(|(method, traits)| (*method, traits.batch)).collect();
    let each = plan.duration / (PROCESSES * (plan.loads.len() * methods.len().max(1)) as u32);
    let mut timings: Vec<_> = plan.loads.iter().map(|_| Vec::new()).collect();
    for process in 0..PROCESSES {
        progress(f64::from(process) / f64::from(PROCESSES));
        for (&load, timings) in plan.loads.iter().zip(&mut timings) {
            timings.push(Job::Time { methods: methods.clone(), load, each }.delegate()?);
        }
    }
    Ok(timings)
}

/// What the real probes see of each method. The workers are tracer's children, so they are in scope.
fn probe(available: &Available) -> Result<Vec<Usage>> {
    let scope = Scope { command: Some("tracer bench".into()), ..Scope::default() };
    // The counts are the same on every engine, and this one is quick to start and stop.
    let settings = Settings::new(scope, Some(Engine::Tracepoint), MemoryMode::Always);
    let mut session = Session::start(&settings, Duration::from_secs(1))?;
    for (index, (method, _)) in available.iter().enumerate() {
        Job::Repeat { method: *method, queries: PROBED_QUERIES, comm: index.to_string() }
            .delegate::<u64>()?;
    }
    let rows = session.finish()?.rows;
    let usage = |(index, (method, _)): (usize, &(Method, _))| {
        let own = rows.iter().filter(|row| {
            row.who.comm.raw() == index.to_string() && row.source.raw() == method.source()
        });
        own.map(|row| &row.usage).sum()
    };
    Ok(available.iter().enumerate().map(usage).collect())
}

fn fill_in<'a>(
    method: &mut MethodResult,
    traits: &Traits,
    timings: impl Iterator<Item = &'a Timing> + Clone,
) {
    let over_processes = |of: fn(&Timing) -> f64| {
        let mean = Estimator::over(PROCESSES as usize).map(|it| it.mean(timings.clone().map(of)));
        mean.map(|mean| (mean.value, mean.margin)).unzip()
    };
    method.available = true;
    method.note = traits.note.as_ref().map(Into::into);
    method.batch = Some(traits.batch);
    method.resolution_ns = traits.resolution_ns;
    (method.p50_ns, method.p50_margin_ns) = over_processes(|timing| timing.p50_ns);
    (method.p99_ns, method.p99_margin_ns) = over_processes(|timing| timing.p99_ns);
    (method.mean_ns, method.mean_margin_ns) = over_processes(|timing| timing.mean_ns);
    [method.instructions_per_query, method.cycles_per_query, method.cache_misses_per_query] =
        traits.counters.map_or([None; 3], |counters| counters.map(Some));
    timings.for_each(|timing| method.latency_ns.add(&timing.latency_ns));
}

fn fill_in_probed(method: &mut MethodResult, usage: &Usage) {
    let per_query = |total: u64| Some(total as f64 / f64::from(PROBED_QUERIES));
    method.syscalls_per_query = per_query(usage.calls.total());
    method.kernel_bytes_per_query = per_query(usage.kernel_bytes.sum());
    method.kernel_bytes = Some(usage.kernel_bytes.clone()).filter(|bytes| !bytes.is_empty());
}
