//! The part of the benchmark that runs in a fresh process. Its job comes as an argument, and its
//! answer goes to standard output, both as JSON.

use std::{
    ffi::CString,
    process::{Command, Stdio},
    sync::{Barrier, RwLock},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use hdrhistogram::Histogram;
use perf_event::Counter;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    methods::{
        Method, perf, sampler,
        sampler::{PER_NS, Timer},
    },
    recording::Distribution,
};

/// Each method runs this many times in a process, in a new order each time.
const ROUNDS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub threads: u32,
    pub idle_threads: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Gives a [`Survey`].
    Survey(Vec<Method>),
    /// Gives a [`Timing`] for each method, which comes with its batch size.
    Time { methods: Vec<(Method, u32)>, load: Load, each: Duration },
    /// Makes exactly this many queries, under this process name, for the probes to count.
    Repeat { method: Method, queries: u32, comm: String },
}

#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub timer: Timer,
    pub without_counters: Option<String>,
    /// Each method's traits, or why it is not available.
    pub methods: Vec<Result<Traits, String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Traits {
    pub batch: u32,
    pub resolution_ns: Option<u64>,
    pub note: Option<String>,
    /// Instructions, cycles and cache misses a query.
    pub counters: Option<[f64; 3]>,
}

#[derive(Serialize, Deserialize)]
pub struct Timing {
    pub p50_ns: f64,
    pub p99_ns: f64,
    pub mean_ns: f64,
    pub latency_ns: Distribution,
}

impl Job {
    /// Runs it in a new process.
    pub fn delegate<T: DeserializeOwned>(&self) -> Result<T> {
        let mut worker = Command::new(std::env::current_exe()?);
        let output = worker
            .arg("bench-worker")
            .arg(serde_json::to_string(self)?)
            .stdin(Stdio::null())
            .output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "a worker failed ({}): {}",
            output.status,
            complaint.trim()
        );
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    pub fn perform(&self) -> Result<String> {
        Ok(match self {
            Self::Survey(methods) => serde_json::to_string(&survey(methods)),
            Self::Time { methods, load, each } => {
                serde_json::to_string(&with_idle_threads(load.idle_threads, || {
                    time(methods, load.threads, *each)
                })?)
            }
            Self::Repeat { method, queries, comm } => {
                nix::sys::prctl::set_name(&CString::new(comm.as_str())?)?;
                serde_json::to_string(&method.prepare()?.ask(*queries)?)
            }
        }?)
    }
}

fn survey(methods: &[Method]) -> Survey {
    let timer = Timer::measure();
    let mut hardware = perf::hardware();
    let mut traits = |method: Method| -> Result<Traits> {
        const COUNTED: u32 = 2000;
        let mut query = method.ready()?;
        let resolution_ns = sampler::resolution_ns(&mut *query)?;
        let mut count = |event: &mut Counter| -> Option<f64> {
            let mut over = |queries| {
                let before = event.read().ok()?;
                query.ask(queries).ok()?;
                Some(event.read().ok()? - before)
            };
            Some(over(COUNTED)?.saturating_sub(over(0)?) as f64 / f64::from(COUNTED))
        };
        let counters =
            hardware.as_mut().ok().and_then(|[a, b, c]| Some([count(a)?, count(b)?, count(c)?]));
        Ok(Traits {
            batch: timer.batch_for(&mut *query)?,
            resolution_ns,
            note: method.note(),
            counters,
        })
    };
    let methods = methods
        .iter()
        .map(|&method| traits(method).map_err(|error| format!("{error:#}")))
        .collect();
    Survey { timer, without_counters: hardware.err().map(|error| error.to_string()), methods }
}

fn with_idle_threads<T>(count: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _shut = gate.write();
        for _ in 0..count {
            let idler = thread::Builder::new().stack_size(1 << 16);
            idler
                .spawn_scoped(scope, || drop(gate.read()))
                .context("cannot start an idle thread: see `ulimit -u`")?;
        }
        work()
    })
}

fn time(methods: &[(Method, u32)], threads: u32, each: Duration) -> Result<Vec<Timing>> {
    let timer = Timer::measure();
    let shuffled = |_| {
        let mut order: Vec<_> = (0..methods.len()).collect();
        fastrand::shuffle(&mut order);
        order
    };
    let mut samples = vec![Histogram::<u64>::new(3)?; methods.len()];
    for index in (0..ROUNDS).flat_map(shuffled) {
        let (method, batch) = &methods[index];
        let start = Barrier::new(threads as usize);
        // Fresh threads, so that one method's perf event does not slow the next one's switches.
        let caller = || -> Result<Histogram<u64>> {
            let query = method.ready();
            start.wait();
            let mut samples = Histogram::new(3)?;
            timer.fill(&mut samples, &mut *query?, *batch, each / ROUNDS)?;
            Ok(samples)
        };
        thread::scope(|scope| -> Result<()> {
            let callers: Vec<_> = (0..threads).map(|_| scope.spawn(caller)).collect();
            for caller in callers {
                samples[index].add(caller.join().map_err(|_| anyhow!("a caller panicked"))??)?;
            }
            Ok(())
        })?;
    }
    Ok(samples.iter().map(summarise).collect())
}

fn summarise(samples: &Histogram<u64>) -> Timing {
    let mut latency_ns = Distribution::default();
    for value in samples.iter_recorded() {
        latency_ns.record(
            (value.value_iterated_to() as f64 / PER_NS).round() as u64,
            value.count_at_value(),
        );
    }
    let quantile = |fraction| samples.value_at_quantile(fraction) as f64 / PER_NS;
    Timing {
        p50_ns: quantile(0.5),
        p99_ns: quantile(0.99),
        mean_ns: samples.mean() / PER_NS,
        latency_ns,
    }
}
