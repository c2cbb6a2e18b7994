//! Measures the probes' cost, and the difference between their timing and an untraced caller's.
//!
//! Each round makes the same calls twice: *ignored*, when the programs return at once, and *counted*.
//! A change in the machine's speed affects both alike, and no hook has to be detached, so this can be
//! repeated while the scope is traced. What an ignored call still pays, the hook floor, is the same for
//! every kind of call. It is measured once, on the cheapest.

use std::{array, fs::File, hint::black_box, os::unix::fs::FileExt, time::Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use strum::VariantArray;
use tracer_ebpf::{control::BystanderRun, slot::Operation};

use super::{
    hooks::{Hooks, set_epoch},
    maps::Maps,
};
use crate::{
    os::taskstats::Taskstats,
    recording::{ByOperation, Calibration, TypicalBytes},
};

const FILE: &str = "/proc/self/comm";
const BATCH_SIZE: usize = 16;
const ROUND_COUNT: usize = 15;
const MAX_ATTEMPTS: usize = 8;
const TIMED: [Operation; 4] = [Operation::Call, Operation::Open, Operation::Read, Operation::Close];

/// Nanoseconds for each call, in the order of [`TIMED`].
type Costs = [i64; TIMED.len()];

/// A path that the general hooks dismiss.
const ORDINARY_PATH: &str = "/.tracer-calibration";

/// The minimum nanoseconds of calls that are not counted. Interference only adds to them.
pub struct Baseline {
    query_ns: i64,
    unrelated_ns: i64,
}

impl Baseline {
    pub fn measure() -> Result<Self> {
        let mut baseline = Self { query_ns: i64::MAX, unrelated_ns: i64::MAX };
        for _ in 0..4 * ROUND_COUNT {
            baseline.query_ns = time_query()?.min(baseline.query_ns);
            baseline.unrelated_ns = time_call(nix::unistd::getppid)?.min(baseline.unrelated_ns);
        }
        Ok(baseline)
    }
}

struct Round {
    ignored: Costs,
    counted: Costs,
    /// The counted calls, as the programs timed them.
    probed: Costs,
}

/// The bias and the cost of the probes.
#[derive(Debug, PartialEq)]
struct Estimate {
    bias: Costs,
    cost: Costs,
    /// What the hooks add to an ignored call.
    floor_ns: i64,
}

impl Estimate {
    /// `None` if the result is impossible. `floor_share` is the hooks' part of an ignored getrusage.
    fn compute(rounds: &[Round], floor_share: f64) -> Option<Self> {
        let floor_ns = (get_median(rounds, |round| round.ignored[0]) as f64 * floor_share) as i64;
        let get_excess = |select: fn(&Round) -> &Costs| -> Costs {
            array::from_fn(|index| get_median(rounds, |it| select(it)[index] - it.ignored[index]))
        };
        let (counted, probed) = (get_excess(|it| &it.counted), get_excess(|it| &it.probed));
        // Counting takes time, and the programs cannot see more of a call than its caller does.
        let is_possible = |index: usize| counted[index] > 0 && probed[index] <= counted[index];
        let add_floor = |costs: Costs| costs.map(|ns| ns + floor_ns);
        (0..TIMED.len()).all(is_possible).then(|| Self {
            bias: add_floor(probed),
            cost: add_floor(counted),
            floor_ns,
        })
    }
}

pub struct Calibrator {
    /// From before any hook was attached.
    untraced: Baseline,
    /// The hooks' part of an ignored getrusage.
    floor_share: f64,
    /// What each kind of [`BystanderRun`] costs.
    run_costs_ns: [u64; BystanderRun::VARIANTS.len()],
}

impl Calibrator {
    pub fn new(untraced: Baseline) -> Self {
        Self { untraced, floor_share: 0.0, run_costs_ns: Default::default() }
    }

    pub fn get_run_cost_ns(&self, run: BystanderRun) -> u64 {
        self.run_costs_ns[run as usize]
    }

    /// Makes the programs correct for their bias. The scope's calls must not be counted meanwhile.
    /// Returns `None` if no attempt gave a possible result.
    pub fn calibrate(&mut self, hooks: &mut Hooks, maps: &Maps) -> Result<Option<Calibration>> {
        hooks.set_allocator_hooks(maps, false)?;
        let hooked = Baseline::measure()?;
        let floor_ns = (hooked.query_ns - self.untraced.query_ns).max(0);
        self.floor_share = floor_ns as f64 / hooked.query_ns as f64;
        let bystander_cost_ns = (hooked.unrelated_ns - self.untraced.unrelated_ns).max(0);
        // Under the tracepoint engine, the floor is what every syscall pays.
        let floor_ns = if hooks.has_general_hooks() { floor_ns } else { bystander_cost_ns };
        let stat_ns = measure_general_cost(maps, || nix::sys::stat::lstat(ORDINARY_PATH))?;
        let open_ns = measure_general_cost(maps, || File::open("/"))?;
        self.run_costs_ns =
            [floor_ns, floor_ns + stat_ns, floor_ns + open_ns, 0].map(|ns| ns as u64);

        let mut calibration = Calibration { bystander_cost_ns, ..Calibration::default() };
        if !self.renew(&mut calibration, maps)? {
            return Ok(None);
        }
        if hooks.can_measure_memory() {
            calibrate_allocator_hooks(&mut calibration, hooks, maps)?;
            self.run_costs_ns[BystanderRun::Allocation as usize] = calibration.allocation_bias_ns;
        }
        Ok(Some(calibration))
    }

    /// Measures the bias and the cost of each call again. The general hooks must be attached. Returns
    /// whether that gave a possible result. Each attempt adds rounds to those of the earlier ones.
    pub fn renew(&self, calibration: &mut Calibration, maps: &Maps) -> Result<bool> {
        let (mut rounds, control) = (Vec::new(), maps.control());
        for _ in 0..MAX_ATTEMPTS {
            rounds.extend(run_rounds(maps)?);
            let Some(Estimate { bias, cost, floor_ns }) =
                Estimate::compute(&rounds, self.floor_share)
            else {
                log::debug!("calibration rejected after {} rounds", rounds.len());
                continue;
            };
            (calibration.bias_ns, calibration.probe_cost_ns) = (expand(bias), expand(cost));
            calibration.untimed_cost_ns = floor_ns as u64;
            for &operation in Operation::VARIANTS {
                control.bias_ns[operation as usize].set(calibration.bias_ns[operation] as u64);
            }
            let untraced = expand(array::from_fn(|index| {
                get_median(&rounds, |it| it.ignored[index]) - floor_ns
            }));
            control.default_open_ns.set(untraced.open.max(1) as u64);
            control.default_close_ns.set(untraced.close.max(1) as u64);
            return Ok(true);
        }
        Ok(false)
    }
}

/// What the general hooks add above the floor to `call`, which is on an ordinary file.
fn measure_general_cost<T>(maps: &Maps, call: impl Fn() -> T) -> Result<i64> {
    let time_with_hooks = |is_on| {
        set_epoch(&maps.control().general_epoch, is_on);
        maps.tracing_self(|| time_call(&call))
    };
    let measure_pair = |_| Ok(-time_with_hooks(false)? + time_with_hooks(true)?);
    let differences: Vec<_> = (0..ROUND_COUNT).map(measure_pair).collect::<Result<_>>()?;
    Ok(get_median(&differences, |&ns| ns).max(0))
}

fn calibrate_allocator_hooks(
    calibration: &mut Calibration,
    hooks: &mut Hooks,
    maps: &Maps,
) -> Result<()> {
    // A call that allocates nothing is the unit, so that a change in the machine's speed cancels out.
    let get_relative_cost = |rounds: &[Round]| {
        let get_ratio = |it: &Round| 1000 * it.probed.iter().sum::<i64>() / it.ignored[0].max(1);
        get_median(rounds, get_ratio)
    };
    let get_counting_ns = |rounds: &[Round]| get_median(rounds, |it| it.counted[0] - it.ignored[0]);
    let detached = run_rounds(maps)?;
    hooks.set_allocator_hooks(maps, true)?;
    let allocations = &maps.control().counters.allocations;
    allocations.take();
    let attached = run_rounds(maps)?;
    let allocation_count = allocations.get() / (ROUND_COUNT * BATCH_SIZE) as u64;
    let unit_ns = get_median(&attached, |round| round.ignored[0]);
    let extra_ns = (get_relative_cost(&attached) - get_relative_cost(&detached)) * unit_ns / 1000;
    calibration.allocation_bias_ns = extra_ns.max(0) as u64 / allocation_count.max(1);
    calibration.measuring_cost_ns =
        Some((get_counting_ns(&attached) - get_counting_ns(&detached)).max(0) as u64);
    calibration.kernel_bytes = Some(measure_typical_bytes(maps));
    maps.control().allocation_bias_ns.set(calibration.allocation_bias_ns);
    Ok(())
}

fn measure_typical_bytes(maps: &Maps) -> TypicalBytes {
    let measure_request = |client: Taskstats| {
        maps.bytes_allocated_by(|| _ = client.thread_runtime_ns(std::process::id()))
    };
    TypicalBytes {
        open: maps.bytes_allocated_by(|| drop(File::open(FILE))),
        readlink: maps.bytes_allocated_by(|| drop(std::fs::read_link("/proc/self/exe"))),
        taskstats: Taskstats::connect().ok().map(measure_request),
    }
}

/// Gives each operation that is not timed the value of one with the same kind of hook.
fn expand([call, open, read, close]: Costs) -> ByOperation<i64> {
    ByOperation { call, open, read, close, getdents: read, readlink: call, stat: open, write: read }
}

fn get_median<T>(rounds: &[T], get_value: impl Fn(&T) -> i64) -> i64 {
    let mut values: Vec<_> = rounds.iter().map(get_value).collect();
    *values.select_nth_unstable(rounds.len() / 2).1
}

fn run_rounds(maps: &Maps) -> Result<Vec<Round>> {
    let take_mean_ns = |operation| {
        let (call_count, total_ns) = maps.take_own(operation);
        (total_ns / call_count.max(1)) as i64
    };
    let run_round = |_| {
        let _ = TIMED.map(take_mean_ns);
        let (ignored, counted) = (time_batches()?, maps.tracing_self(time_batches)?);
        Ok(Round { ignored, counted, probed: TIMED.map(take_mean_ns) })
    };
    (0..ROUND_COUNT).map(run_round).collect()
}

fn time_batch(mut call: impl FnMut() -> std::io::Result<()>) -> Result<i64> {
    let start = Instant::now();
    (0..BATCH_SIZE)
        .try_for_each(|_| call())
        .with_context(|| format!("cannot calibrate on {FILE}"))?;
    Ok(start.elapsed().as_nanos() as i64 / BATCH_SIZE as i64)
}

fn time_call<T>(call: impl Fn() -> T) -> Result<i64> {
    time_batch(|| {
        black_box(call());
        Ok(())
    })
}

fn time_query() -> Result<i64> {
    time_call(|| getrusage(UsageWho::RUSAGE_THREAD))
}

fn time_batches() -> Result<Costs> {
    let (mut files, mut buffer) = (Vec::with_capacity(BATCH_SIZE), [0; 64]);
    Ok([
        time_query()?,
        time_batch(|| File::open(FILE).map(|file| files.push(file)))?,
        time_batch(|| files[0].read_at(&mut buffer, 0).map(drop))?,
        time_batch(|| files.pop().map_or(Ok(()), |file| Ok(nix::unistd::close(file)?)))?,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_round(speed_factor: i64, counting_ns: i64, probed_ns: i64) -> Round {
        let ignored = [200, 1500, 400, 300].map(|ns| ns * speed_factor);
        let add = |extra_ns| ignored.map(|ns| ns + extra_ns);
        Round { ignored, counted: add(counting_ns), probed: add(probed_ns) }
    }

    #[test]
    fn a_slow_period_and_an_interrupted_batch_do_not_change_the_estimate() {
        let rounds = [(1, 90, 20), (3, 90, 20), (1, 5000, 20), (3, -4000, -4000), (1, 90, 20)];
        let rounds = rounds.map(|(speed, counting, probed)| make_round(speed, counting, probed));
        assert_eq!(
            Estimate::compute(&rounds, 0.25),
            Some(Estimate { bias: [70; 4], cost: [140; 4], floor_ns: 50 })
        );
    }

    #[test]
    fn a_negative_cost_and_a_bias_above_the_cost_are_rejected() {
        assert_eq!(Estimate::compute(&[make_round(1, -660, -700)], 0.25), None);
        assert_eq!(Estimate::compute(&[make_round(1, 90, 91)], 0.25), None);
    }
}
