//! Compares two recordings, program by program and source by source.
//!
//! A cost is a number of queries times the cost of each. The number is exact, apart from the ends of
//! the window. The cost of each drifts with the machine. So each is judged against its own noise, and
//! one that is within it counts as unchanged.

mod rate;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use self::rate::Window;
use crate::recording::{Name, Recording, Row, Usage};

/// The cost of one query differs by up to this much between two runs of the same thing.
const COST_NOISE: f64 = 0.5;
/// Timers and start-up move a count by a little.
const COUNT_NOISE: f64 = 0.05;
/// Interrupts and stolen time can add this much to a few queries of a run.
const DISTURBANCE_NS: f64 = 10e6;
/// What empty caches can add to a query.
const COLDEST_START_NS: f64 = 200e3;
/// Below these on both sides, a change is of no consequence.
const LEAST_CORES: f64 = 0.001;
const LEAST_TOTAL_NS: f64 = 1e6;

/// What is compared as cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Both recordings cover a whole command, so they hold the same work, however long it took.
    TotalTime,
    ShareOfCore,
}

/// One recording's figures for a program and a source.
#[derive(Clone, Default)]
pub struct Side {
    pub usage: Usage,
    /// Nanoseconds of one run, or a share of a core.
    pub cost: f64,
    pub per_second: f64,
    /// In one run, or in one second.
    count: f64,
    queries_by_interval: BTreeMap<u32, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    WithinNoise,
    TooSmall,
}

/// After over before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    pub ratio: f64,
    /// Whether it is beyond noise.
    pub changed: bool,
}

pub struct Change<'a> {
    pub source: &'a Name,
    pub before: Side,
    pub after: Side,
    /// Of the number of queries, and of the cost of each. `None` if only one side has the source.
    pub factors: Option<[Ratio; 2]>,
}

pub struct Program<'a> {
    pub name: &'a Name,
    /// The program that has gone, and whose work it seems to have taken over.
    pub replaces: Option<&'a Name>,
    pub before: f64,
    pub after: f64,
    /// After over before, less one, with only the changes that are beyond noise. It is infinite for
    /// something new.
    pub growth: f64,
    pub verdict: Verdict,
    /// The largest change first.
    pub sources: Vec<Change<'a>>,
}

pub struct Diff<'a> {
    pub basis: Basis,
    /// What the calibrated methods cost after, over before; `None` if that is not known.
    pub drift: Option<f64>,
    /// The largest change first.
    pub programs: Vec<Program<'a>>,
}

impl Ratio {
    fn new(ratio: f64, noise: f64) -> Self {
        Self { ratio, changed: ratio.max(1.0 / ratio) > 1.0 + noise }
    }

    fn certain(self) -> f64 {
        if self.changed { self.ratio } else { 1.0 }
    }
}

/// A loop of failing opens makes calls, and no queries.
fn asked(usage: &Usage) -> u64 {
    usage.queries.max(usage.errors).max((usage.queries == 0).into())
}

impl Side {
    fn add(&mut self, recording: &Recording, row: &Row, basis: Basis, repeats: f64) {
        let usage = &row.usage;
        self.usage.add(usage);
        self.per_second += recording.rate(row);
        if basis == Basis::TotalTime {
            self.cost += usage.cpu_ns() as f64 / repeats;
            self.count += asked(usage) as f64 / repeats;
        } else {
            self.cost += recording.cores(row);
            self.count += 1e9 * asked(usage) as f64 / recording.observed_ns(&row.who) as f64;
            for slice in row.timeline.slices().iter().filter(|slice| slice.queries != 0) {
                let count = self.queries_by_interval.entry(slice.interval).or_default();
                *count = count.saturating_add(slice.queries);
            }
        }
    }

    fn mean_ns(&self) -> f64 {
        (self.usage.cpu_ns() as f64 / asked(&self.usage) as f64).max(1.0)
    }

    /// Whether it is a loop that never sleeps, which asks as often as the machine lets it.
    fn is_saturated(&self, basis: Basis) -> bool {
        // Version 1 did not record this.
        let is_large =
            basis == Basis::ShareOfCore && self.cost > 0.5 && self.usage.callers.is_none();
        is_large || self.usage.callers.is_some_and(|it| it.saturated_ns > self.usage.cpu_ns() / 2)
    }

    /// Whether most queries are far slower than the fastest, as the first after a sleep is.
    fn is_cold(&self) -> bool {
        let latency = &self.usage.latency_ns;
        let fastest = latency.quantile(0.02).map_or(f64::INFINITY, |ns| ns as f64);
        self.mean_ns() > 1.75 * fastest && self.mean_ns() < fastest + COLDEST_START_NS
    }

    /// The CPU time that its threads spend on other things, for each query.
    fn other_ns(&self) -> Option<f64> {
        Some(self.usage.callers?.other_ns as f64 / asked(&self.usage) as f64).filter(|&ns| ns > 0.0)
    }

    /// How much more it would have asked, had it never waited for a CPU.
    fn starvation(&self) -> f64 {
        1.0 + self
            .usage
            .callers
            .map_or(0.0, |it| it.starved_ns as f64 / self.usage.cpu_ns().max(1) as f64)
    }
}

/// An idle machine goes far colder between two queries than a busy one. The calibration is warm and
/// cannot show that. The thread's other work does: if it slows by a factor, a query slows by up to its square.
fn cost_of_each_when_cold(before: &Side, after: &Side) -> Option<Ratio> {
    const NOISE: f64 = 1.4;
    // A tight loop has next to no other work to go by.
    let other_ns = |side: &Side| side.other_ns().filter(|&ns| ns > side.mean_ns() / 2.0);
    let drift = (before.is_cold() || after.is_cold())
        .then(|| Some(other_ns(after)? / other_ns(before)?))??;
    let ratio = after.mean_ns() / before.mean_ns();
    let explained = drift.min(drift * drift) / NOISE..=drift.max(drift * drift) * NOISE;
    let is_beyond = if ratio > 1.0 { ratio > *explained.end() } else { ratio < *explained.start() };
    Some(Ratio { ratio, changed: is_beyond && Ratio::new(ratio, COST_NOISE / 2.0).changed })
}

struct Judge<'a> {
    recordings: [&'a Recording; 2],
    basis: Basis,
    drift: Option<f64>,
}

impl Judge<'_> {
    /// A change counts only if it is beyond noise both as it is and with the machine's drift taken out.
    fn cost_of_each(&self, before: &Side, after: &Side) -> Ratio {
        if let Some(cold) =
            cost_of_each_when_cold(before, after).filter(|_| !after.is_saturated(self.basis))
        {
            return cold;
        }
        let judged = |ratio: f64, noise| {
            let corrected = Ratio::new(ratio / self.drift.unwrap_or(1.0), noise / 2.0);
            let same_way = (corrected.ratio > 1.0) == (ratio > 1.0);
            Ratio {
                ratio,
                changed: Ratio::new(ratio, noise).changed && corrected.changed && same_way,
            }
        };
        let disturbed = if after.mean_ns() > before.mean_ns() { after } else { before };
        let undisturbed = (1.0 - DISTURBANCE_NS / disturbed.usage.cpu_ns().max(1) as f64).max(1e-3);
        let mean =
            judged(after.mean_ns() / before.mean_ns(), (1.0 + COST_NOISE) / undisturbed - 1.0);
        // The median ignores disturbances, and so a longer tail too. Time spent waiting is no cost.
        let median =
            |side: &Side| Some((side.usage.latency_ns.median()? as f64).clamp(1.0, side.mean_ns()));
        let fewest = asked(&before.usage).min(asked(&after.usage)) as f64;
        match median(before).zip(median(after)) {
            Some((old, new)) if !mean.changed => {
                judged(new / old, COST_NOISE.max(2.0 / fewest.sqrt()))
            }
            _ => mean,
        }
    }

    fn factors(&self, before: &Side, after: &Side) -> Option<[Ratio; 2]> {
        if before.count == 0.0 || after.count == 0.0 {
            return None;
        }
        let (each, plain) = (self.cost_of_each(before, after), after.count / before.count);
        let [old_ns, new_ns] = self
            .recordings
            .map(|it| it.duration_ns as f64 / f64::from(it.repeats().unwrap_or(1).max(1)));
        let has_fixed_time = self.basis == Basis::ShareOfCore
            || !Ratio::new(new_ns / old_ns, COUNT_NOISE / 2.0).changed;
        let count = if has_fixed_time
            && before.is_saturated(self.basis)
            && after.is_saturated(self.basis)
        {
            // Such a loop asks less when it waits for a CPU or its queries cost more, and the other way round.
            let ratio = plain * after.starvation() / before.starvation();
            let explained = (ratio * each.ratio).clamp(ratio.min(1.0), ratio.max(1.0));
            let is_changed = Ratio::new(plain, COUNT_NOISE).changed
                && Ratio::new(explained, COST_NOISE / 2.0).changed;
            Ratio { ratio: if is_changed { explained } else { plain }, changed: is_changed }
        } else if self.basis == Basis::TotalTime {
            Ratio::new(plain, COUNT_NOISE)
        } else {
            let [old, new] = self.recordings;
            let windows = (
                Window::of(old, &before.queries_by_interval),
                Window::of(new, &after.queries_by_interval),
            );
            let (ratio, error) = Window::compare(windows.0, windows.1, plain);
            Ratio::new(ratio, error + COUNT_NOISE)
        };
        Some([count, each])
    }

    fn program<'a>(&self, name: &'a Name, sources: HashMap<&'a Name, [Side; 2]>) -> Program<'a> {
        let change = |(source, [before, after]): (_, [Side; 2])| Change {
            source,
            factors: self.factors(&before, &after),
            before,
            after,
        };
        let mut sources: Vec<_> = sources.into_iter().map(change).collect();
        sources.sort_unstable_by(|a, b| b.size().total_cmp(&a.size()).then(a.source.cmp(b.source)));
        let total = |cost: fn(&Change) -> f64| {
            sources.iter().map(cost).fold(0.0, |total, cost| total + cost)
        };
        let (before, after) = (total(|it| it.before.cost), total(|it| it.after.cost));
        let kept = total(|it| it.certain_cost().unwrap_or(0.0));
        let gone = total(|it| if it.factors.is_none() { it.before.cost } else { 0.0 });
        let new = total(|it| if it.factors.is_none() { it.after.cost } else { 0.0 });
        let certain = kept + if Ratio::new(new / gone, COST_NOISE).changed { new } else { gone };
        let growth =
            if (certain - before).abs() <= 1e-9 * before { 0.0 } else { certain / before - 1.0 };
        let least = if self.basis == Basis::TotalTime { LEAST_TOTAL_NS } else { LEAST_CORES };
        let verdict = match growth {
            _ if before.max(after) < least => Verdict::TooSmall,
            _ if !Ratio::new(1.0 + growth, COUNT_NOISE).changed => Verdict::WithinNoise,
            ..0.0 => Verdict::Better,
            _ => Verdict::Worse,
        };
        Program { name, replaces: None, before, after, growth, verdict, sources }
    }
}

impl Change<'_> {
    /// What it costs after, if only the changes that are beyond noise count.
    fn certain_cost(&self) -> Option<f64> {
        self.factors.map(|[count, each]| self.before.cost * count.certain() * each.certain())
    }

    fn size(&self) -> f64 {
        let certain = self.certain_cost().map_or(0.0, |cost| (cost - self.before.cost).abs());
        (self.after.cost - self.before.cost).abs().max(certain)
    }
}

impl Program<'_> {
    /// The source that it has all but left, and the one that it has taken up instead.
    pub fn moved(&self) -> Option<(&Name, &Name)> {
        let left = self.sources.iter().filter(|it| it.before.count > 10.0 * it.after.count);
        let left = left.max_by(|a, b| a.before.cost.total_cmp(&b.before.cost))?;
        let replaces = |it: &&Change| {
            it.after.count > 10.0 * it.before.count && it.after.count >= left.before.count / 10.0
        };
        let taken = self
            .sources
            .iter()
            .filter(replaces)
            .max_by(|a, b| a.after.cost.total_cmp(&b.after.cost))?;
        (left.before.cost >= self.before / 4.0).then_some((left.source, taken.source))
    }
}

/// The most expensive program that has gone, and the most expensive that is new.
fn replacement<'a>(
    programs: &HashMap<&'a Name, HashMap<&Name, [Side; 2]>>,
) -> Option<(&'a Name, &'a Name)> {
    let only_on = |side: usize| {
        let alone = programs
            .iter()
            .filter(|(_, sources)| sources.values().all(|sides| sides[1 - side].count == 0.0));
        let costs = alone.map(|(&name, sources)| {
            (
                sources.values().map(|sides| sides[side].cost as u64).fold(0, u64::saturating_add),
                name,
            )
        });
        costs.max().map(|(_, name)| name)
    };
    only_on(0).zip(only_on(1))
}

/// The median, over the methods that both calibrated, of the later price over the earlier.
fn drift(before: &Recording, after: &Recording) -> Option<f64> {
    let (old, new) = (before.earliest_run()?, after.earliest_run()?);
    let ratios = old
        .prices
        .iter()
        .filter_map(|price| Some(new.price(price.name.raw())?.p50_ns? / price.p50_ns?));
    let mut ratios: Vec<_> = ratios.filter(|ratio| ratio.is_normal() && *ratio > 0.0).collect();
    ratios.sort_unstable_by(f64::total_cmp);
    ratios.get(ratios.len() / 2).copied()
}

impl<'a> Diff<'a> {
    pub fn between(before: &'a Recording, after: &'a Recording) -> Self {
        let is_whole = before.covers_whole_command() && after.covers_whole_command();
        let basis = if is_whole { Basis::TotalTime } else { Basis::ShareOfCore };
        let judge = Judge { recordings: [before, after], basis, drift: drift(before, after) };
        let mut programs: HashMap<&Name, HashMap<&Name, [Side; 2]>> = HashMap::default();
        for (side, recording) in [before, after].into_iter().enumerate() {
            let repeats = recording.repeats().unwrap_or(1).max(1).into();
            for row in &recording.rows {
                programs.entry(&row.who.comm).or_default().entry(&row.source).or_default()[side]
                    .add(recording, row, basis, repeats);
            }
        }
        let replacement = replacement(&programs).filter(|_| is_whole);
        if let Some((gone, new)) = replacement {
            for (source, [before, _]) in programs.remove(gone).into_iter().flatten() {
                programs.entry(new).or_default().entry(source).or_default()[0] = before;
            }
        }
        let program = |(name, sources)| {
            let replaces = replacement.filter(|&(_, new)| new == name).map(|(gone, _)| gone);
            Program { replaces, ..judge.program(name, sources) }
        };
        let mut programs: Vec<_> = programs.into_iter().map(program).collect();
        let size = |program: &Program| program.sources.first().map_or(0.0, Change::size);
        let is_noise =
            |program: &Program| !matches!(program.verdict, Verdict::Better | Verdict::Worse);
        programs.sort_unstable_by(|a, b| {
            is_noise(a).cmp(&is_noise(b)).then(size(b).total_cmp(&size(a))).then(a.name.cmp(b.name))
        });
        Self { basis, drift: judge.drift, programs }
    }

    /// The programs whose cost has grown by more than `limit`, and by more than noise.
    pub fn regressions(&self, limit: f64) -> impl Iterator<Item = &Program<'a>> {
        self.programs
            .iter()
            .filter(move |program| program.verdict == Verdict::Worse && program.growth > limit)
    }
}
