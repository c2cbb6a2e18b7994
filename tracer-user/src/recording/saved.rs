//! A recording as it lies in a file, in every version. `docs/recording.md` describes it.
//!
//! The top level always describes one run. For an original that is all there is. A merge has a
//! [summary](Recording::summary) there, and its runs under `hosts`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    Bench, Host, Name, OldMerge, Recording, Row, Run, Timeline,
    merge::{Part, assemble},
};

/// The one that this release writes.
pub const VERSION: u64 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum FormatName {
    #[serde(rename = "tracer-recording")]
    Recording,
}

#[derive(Serialize, Deserialize)]
pub struct Saved<Hosts = Vec<Host>, Rows = Vec<Row>> {
    format: FormatName,
    pub version: u64,
    #[serde(flatten)]
    top: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hosts: Option<Hosts>,
    rows: Rows,
}

impl<'a> Saved<&'a [Host], &'a [Row]> {
    pub fn of(recording: &'a Recording) -> Result<Self> {
        let mut top: Map<_, _> =
            serde_json::from_value(serde_json::to_value(recording.summary())?)?;
        let is_merged = recording.parts() > 1 || recording.hosts.len() > 1;
        let methods: Vec<_> =
            recording.numbered_methods().into_iter().map(|(_, method)| method).collect();
        let members = [
            ("engine", json!(recording.earliest_run().map(|run| run.engine))),
            ("merged_from", json!(is_merged.then(|| recording.parts()))),
            ("merged_overlaps", json!(is_merged.then_some(recording.overlaps))),
            ("repeats", json!(recording.repeats().filter(|_| is_merged))),
            ("bench", json!(recording.benches().next().map(|bench| &bench.conditions))),
            ("methods", json!(methods)),
        ];
        top.extend(members.map(|(name, value)| (name.to_owned(), value)));
        let hosts = is_merged.then_some(&recording.hosts[..]);
        Ok(Self {
            format: FormatName::Recording,
            version: VERSION,
            top,
            hosts,
            rows: &recording.rows,
        })
    }
}

impl Saved {
    pub fn into_recording(self) -> Result<Recording> {
        let Self { top, hosts, rows, .. } = self;
        let top = Value::Object(top);
        let parts = match hosts {
            Some(hosts) => parts_of_merge(hosts, rows)?,
            None if !top["merged_from"].is_null() => parts_of_version_1_merge(&top, rows)?,
            None => {
                if let Some(run) = present::<Run>(&top, "engine")? {
                    check_intervals(std::slice::from_ref(&run), &rows)?;
                    return Ok(Recording::of_run(run, rows));
                }
                ensure!(rows.is_empty(), "it has rows, and no engine");
                return Ok(Recording::of_bench(Bench::deserialize(&top)?));
            }
        };
        ensure!(!parts.is_empty(), "it has no hosts");
        parts.iter().try_for_each(|part| check_intervals(&part.host.runs, &part.rows))?;
        assemble(parts)
    }
}

/// The top level as a `T`, unless its member `mark` is null.
fn present<T: DeserializeOwned>(top: &Value, mark: &str) -> Result<Option<T>> {
    Ok((!top[mark].is_null()).then(|| T::deserialize(top)).transpose()?)
}

fn check_intervals(runs: &[Run], rows: &[Row]) -> Result<()> {
    let intervals = runs.iter().map(|run| run.interval_ends_ns.len()).sum();
    let is_in_step = |timeline: &Timeline| {
        let numbers = timeline.slices().iter().map(|slice| slice.interval as usize);
        numbers.chain([intervals]).is_sorted_by(|earlier, later| earlier < later)
    };
    let are_in_order = runs.is_sorted_by_key(|run| (run.started_unix_ns, run.duration_ns));
    ensure!(
        are_in_order
            && runs.iter().all(|run| run.interval_ends_ns.is_sorted())
            && rows.iter().all(|row| is_in_step(&row.timeline) && row.own_timeline.is_none()),
        "its rows and its intervals do not agree"
    );
    Ok(())
}

fn parts_of_merge(hosts: Vec<Host>, rows: Vec<Row>) -> Result<Vec<Part>> {
    let only = hosts.first().filter(|_| hosts.len() == 1).map(|host| host.name.clone());
    let count = hosts.len();
    let mut parts: BTreeMap<_, _> = hosts
        .into_iter()
        .map(|host| (host.name.clone(), Part { host, rows: Vec::new() }))
        .collect();
    ensure!(parts.len() == count, "it lists a host twice");
    for mut row in rows {
        let (name, _) = (row.who.host.take().or_else(|| only.clone()), row.who.observed_ns.take());
        row.timeline = row.own_timeline.take().unwrap_or(row.timeline);
        let part = name.and_then(|name| parts.get_mut(&name));
        part.ok_or_else(|| anyhow::anyhow!("a row is of a host that it does not list"))?
            .rows
            .push(row);
    }
    Ok(parts.into_values().collect())
}

/// Version 1 kept one set of facts for all hosts, and only the rows said which hosts there were.
fn parts_of_version_1_merge(top: &Value, rows: Vec<Row>) -> Result<Vec<Part>> {
    #[derive(Deserialize)]
    struct Counts {
        merged_from: u32,
        merged_overlaps: Option<u32>,
        repeats: Option<u32>,
    }
    let counts = Counts::deserialize(top)?;
    let benches = present::<Bench>(top, "bench")?.map(split_benches).unwrap_or_default();
    let Some(all) = present::<Run>(top, "engine")? else {
        ensure!(rows.is_empty(), "it has rows, and no engine");
        let part = |bench: Bench| Part {
            host: Host { name: bench.machine.name.clone(), runs: Vec::new(), benches: vec![bench] },
            rows: Vec::new(),
        };
        return Ok(benches.into_iter().map(part).collect());
    };
    let mut groups: BTreeMap<(Name, u64), Vec<Row>> = BTreeMap::new();
    for mut row in rows {
        let name = row.who.host.take().unwrap_or_else(|| all.machine.name.clone());
        groups
            .entry((name, row.who.observed_ns.take().unwrap_or(all.duration_ns)))
            .or_default()
            .push(row);
    }
    // A host that had no rows is known only from the count in the name, which reads "2 hosts".
    let hosts = all.machine.name.raw().strip_suffix(" hosts").and_then(|count| count.parse().ok());
    let named =
        groups.keys().map(|(name, _)| name).collect::<std::collections::BTreeSet<_>>().len();
    for number in named..hosts.unwrap_or(1).min(counts.merged_from as usize).clamp(1, 1 << 16) {
        let name = hosts
            .map_or(all.machine.name.clone(), |_| format!("unnamed host {}", number + 1).into());
        groups.entry((name, all.duration_ns)).or_default();
    }

    let runs = counts.merged_from.saturating_sub(benches.len() as u32);
    let merge =
        OldMerge { runs, overlaps: counts.merged_overlaps.unwrap_or(0), repeats: counts.repeats };
    // The totals cannot be shared out, so the first host gets them all.
    let rest = Run {
        version_1_merge: Some(OldMerge {
            runs: 0,
            overlaps: 0,
            repeats: counts.repeats.map(|_| 0),
        }),
        left_running: all.left_running.map(|_| 0),
        lost: Default::default(),
        approximate: Default::default(),
        ..all.clone()
    };
    let mut first = Some((Run { version_1_merge: Some(merge), ..all }, benches));
    let part = |((name, duration_ns), rows): ((Name, u64), _)| {
        let (mut run, mut benches) = first.take().unwrap_or_else(|| (rest.clone(), Vec::new()));
        (run.machine.name, run.duration_ns) = (name.clone(), duration_ns);
        benches.iter_mut().for_each(|bench| bench.machine = run.machine.clone());
        Part { host: Host { name, runs: vec![run], benches }, rows }
    };
    Ok(groups.into_iter().map(part).collect())
}

/// Version 1 listed the methods of all benchmarks together, with `#1`, `#2` and so on after their names.
fn split_benches(mut all: Bench) -> Vec<Bench> {
    let mut benches: Vec<(Option<String>, Bench)> = Vec::new();
    for mut method in std::mem::take(&mut all.methods) {
        let whole = method.name.clone();
        let (name, number) = whole
            .raw()
            .split_once(" #")
            .map_or((whole.raw(), None), |(name, number)| (name, Some(number.to_owned())));
        method.name = name.into();
        match benches.last_mut() {
            Some((last, bench)) if *last == number => bench.methods.push(method),
            _ => {
                // Only the first start time was saved. An offset of 1 ns each keeps their order.
                let started_unix_ns = all.started_unix_ns.saturating_add(benches.len() as u64);
                let bench = Bench { started_unix_ns, methods: vec![method], ..all.clone() };
                benches.push((number, bench));
            }
        }
    }
    if benches.is_empty() {
        vec![all]
    } else {
        benches.into_iter().map(|(_, bench)| bench).collect()
    }
}
