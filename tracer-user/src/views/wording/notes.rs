//! The notes at the end of a report: how its figures were obtained, and what they lack.

use super::{
    units,
    units::{counted, percent, time},
};
use crate::recording::{
    Bench, MemoryMode, MethodResult, Move, Name, OtherHooks, Recording, Row, Run,
};

/// Those on the method are there only if it `is_complete`.
pub fn of(recording: &Recording, is_complete: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if recording.earliest_run().is_some() {
        notes.extend(merging(recording));
        notes.extend(by_host(
            recording,
            recording.runs().map(|run| (&run.machine.name, shortcomings(run))),
        ));
        notes.extend(figures(recording, is_complete));
    }
    let benches = recording.benches().map(|bench| (&bench.machine.name, of_bench(bench)));
    notes.extend(by_host(recording, benches));
    notes
}

/// Each note once, with the hosts that it holds for unless that is all of them.
fn by_host<'a>(
    recording: &Recording,
    notes: impl Iterator<Item = (&'a Name, Vec<String>)>,
) -> Vec<String> {
    const HOSTS_NAMED: usize = 3;
    let mut found: Vec<(String, Vec<&Name>)> = Vec::new();
    let mut places = foldhash::HashMap::default();
    for (host, notes) in notes {
        for note in notes {
            let place = *places.entry(note.clone()).or_insert(found.len());
            found.extend((place == found.len()).then_some((note, Vec::new())));
            let hosts = &mut found[place].1;
            hosts.extend((hosts.last() != Some(&host)).then_some(host));
        }
    }
    let with_hosts = |(note, hosts): (String, Vec<&Name>)| {
        let named: Vec<_> = hosts.iter().take(HOSTS_NAMED).map(ToString::to_string).collect();
        match hosts.len() - named.len() {
            _ if hosts.len() == recording.hosts.len() => note,
            0 => format!("On {}: {note}", named.join(", ")),
            more => format!("On {} and {more} more: {note}", named.join(", ")),
        }
    };
    found.into_iter().map(with_hosts).collect()
}

fn other_hooks(hooks: Option<&OtherHooks>, affected: &str) -> Option<String> {
    let hooks = hooks.filter(|hooks| hooks.are_present())?;
    let names: Vec<_> = hooks.on.iter().take(3).map(ToString::to_string).collect();
    Some(format!(
        "Warning: another tracer has hooks on {}{}. Their cost is in {affected}. Stop it for exact figures.",
        names.join(", "),
        if hooks.on.len() > names.len() { " and more" } else { "" },
    ))
}

fn of_bench(bench: &Bench) -> Vec<String> {
    const NOISY_MARGIN: f64 = 0.1;
    let Bench { methods, conditions, .. } = bench;
    let mut notes = vec![format!(
        "± is a 95% confidence interval over {} fresh processes. The timer costs {}, which is taken off, \
         and steps by {}. Resolution is the smallest step seen in a method's answers.",
        conditions.processes,
        units::nanoseconds(conditions.timer_cost_ns),
        time(conditions.timer_resolution_ns),
    )];
    if methods.iter().any(|method| method.batch > Some(1)) {
        notes.push(
            "* Timed in batches, because it is about as cheap as the timer. Batches hide tails."
                .into(),
        );
    }
    for method in bench.by_load().next().unwrap_or_default() {
        let lack = if method.available { "" } else { " is not available" };
        notes.extend(method.note.iter().map(|note| format!("{}{lack}: {note}.", method.name)));
    }
    notes.extend(
        conditions.without_probes.iter().map(|why| format!("No syscalls or memory: {why}.")),
    );
    notes.extend(
        conditions.without_counters.iter().map(|why| format!("No hardware counters: {why}.")),
    );
    if methods.iter().any(|method| method.threads > bench.machine.cpus) {
        notes
            .push("With more threads than CPUs, means and tails include waiting for a CPU.".into());
    }
    let medians = || methods.iter().filter_map(MethodResult::p50);
    let loose = medians().filter(|median| median.margin > NOISY_MARGIN * median.value).count();
    if loose * 4 > medians().count() {
        notes.push(format!(
            "Warning: the machine was too noisy. {loose} of {} medians are uncertain by over {}.",
            medians().count(),
            percent(NOISY_MARGIN)
        ));
    }
    notes.extend(other_hooks(bench.other_hooks.as_ref(), "the times marked !"));
    if bench.other_hooks.as_ref().is_some_and(|hooks| !hooks.is_complete && !hooks.are_present()) {
        notes.push(
            "Other tracers' hooks would add to these times, and only root can look for them."
                .into(),
        );
    }
    notes
}

fn merging(recording: &Recording) -> impl Iterator<Item = String> {
    let is_old = recording.runs().any(|run| run.version_1_merge.is_some());
    let pairs = recording.runs().zip(recording.runs().skip(1));
    let gap_ns = pairs.fold(0, |all: u64, (a, b)| {
        all.saturating_add(b.started_unix_ns.saturating_sub(a.ended_unix_ns()))
    });
    [
        (recording.parts() > 1).then(|| format!("Merged from {} recordings.", recording.parts())),
        (recording.hosts.len() == 1 && !is_old && gap_ns >= 1_000_000_000)
            .then(|| format!("Between them, nothing was recorded for {}.", units::length(gap_ns))),
        is_old.then(|| "An older release merged some of them. It kept only the first one's kernel, engine and prices.".into()),
        (recording.overlaps != 0).then(|| {
            format!(
                "{} of them saw a process at the same time as another one did. That time and its queries \
                 both count twice, so rates and shares are not doubled.",
                recording.overlaps
            )
        }),
    ]
    .into_iter()
    .flatten()
}

/// What one run could not do.
fn shortcomings(run: &Run) -> Vec<String> {
    let moved = |Move { from, to, at_ns, gap_ns }: &Move| {
        format!(
            "After {} the kernel had begun to skip {from} programs. tracer moved to {to}, and counted nothing for {}.",
            time(*at_ns),
            time(*gap_ns)
        )
    };
    let notes = [
        run.fallback_reason.as_ref().map(|reason| format!("A faster engine was not used: {reason}.")),
        run.can_be_skipped.then(|| {
            "This kernel has only hooks that it may skip on a busy CPU: it needs kprobe.multi (CONFIG_FPROBE).".into()
        }),
        (run.calibration.is_none() && run.own_cost.is_some()).then(|| {
            "The host was too noisy to calibrate, so latencies include the probes' bias.".into()
        }),
        run.without_kernel_stacks.as_ref().map(|why| format!("No kernel stacks: {why}.")),
        run.left_running.filter(|&threads| threads != 0).map(|threads| {
            format!("The command still had {} running at the end. Their later queries are not here.", counted(threads, "thread"))
        }),
        (run.memory == MemoryMode::Off).then(|| {
            let why = run.without_memory.as_ref().map(|why| format!(": {why}"));
            format!("Kernel memory was not measured{}.", why.unwrap_or_default())
        }),
        other_hooks(run.other_hooks.as_ref(), "the latencies and the remedies' prices"),
    ];
    run.moves.iter().map(moved).chain(notes.into_iter().flatten()).collect()
}

fn describe_own_cost(recording: &Recording, run: &Run) -> Option<String> {
    let (starting_ns, own) = (run.own_cost?.starting_ns, recording.estimate_own_cores()?);
    let format_share = |cores: Option<f64>| cores.map_or("an unknown share".into(), percent);
    let total =
        own.sum().map(|cores| format!(", then an estimated {} of a core in all", percent(cores)));
    Some(format!(
        "tracer used {} to start{}. Its process used {} of a core, and its probes added {} to the traced \
         calls and {} to all other calls on the host.",
        time(starting_ns),
        total.unwrap_or_default(),
        percent(own.process),
        format_share(own.traced_calls),
        format_share(own.other_calls),
    ))
}

/// How the figures were obtained, and what is missing from them.
fn figures(recording: &Recording, is_complete: bool) -> Vec<String> {
    let only_run = recording.get_only_run();
    let bias = only_run.and_then(|run| run.calibration.as_ref()).map(|it| it.bias_ns);
    let (sampled_ns, watched_ns) = recording
        .runs()
        .filter(|run| run.memory != MemoryMode::Off)
        .fold((0.0, 0.0), |(sampled, watched), run| {
            let length = run.duration_ns.max(1) as f64;
            (sampled + run.memory_measured_share * length, watched + length)
        });
    let is_estimated = |row: &Row| row.usage.memory().is_some_and(|it| it.is_estimate);
    let is_corrected = |row: &Row| row.usage.displaced_ns > row.usage.cpu_ns() / 20;
    let (lost, approximate) = (recording.lost(), recording.approximate());
    let notes = [
        recording.runs().any(|run| run.is_excerpt).then(|| {
            "This is cut from a longer recording. Queries, their CPU time and histograms are exact. Losses and patterns are those of the whole, and the other figures are estimates, scaled from it.".into()
        }),
        (!recording.rows.is_empty()).then(|| {
            "A saving is an estimate of the kernel's part. Parsing the answers often costs as much again.".into()
        }),
        only_run.and_then(|run| describe_own_cost(recording, run)),
        bias.filter(|_| is_complete).map(|bias| {
            let [call, open, read, close] = [bias.call, bias.open, bias.read, bias.close].map(i64::saturating_neg);
            format!("Latencies are corrected for the probes' bias: call {call:+} ns, open {open:+}, read {read:+}, close {close:+}.")
        }),
        (watched_ns > 0.0 && is_complete).then(|| {
            format!("Kernel memory is the mean of the sampled queries. It was sampled for {} of the time.", percent(sampled_ns / watched_ns))
        }),
        recording.rows.iter().any(is_estimated).then(|| "~ marks memory that is estimated from the calls and their buffers.".into()),
        recording.rows.iter().any(|row| row.usage.has_estimated_times()).then(|| {
            "~ before a count, a time or a share marks an estimate from sampling; --sampling off measures every call.".into()
        }),
        recording.rows.iter().any(is_corrected).then(|| {
            "The probes slowed a busy thread. Its share of a core and its rate are estimates of what they are without tracer.".into()
        }),
        (lost.total() == 0).then(|| "Nothing was lost.".into()),
    ];
    let say =
        |label| move |(times, noun, rest)| format!("{label}: {} {rest}.", counted(times, noun));
    let (lost, approximate) =
        (lost.explained().map(say("Lost")), approximate.explained().map(say("Approximate")));
    notes.into_iter().flatten().chain(lost).chain(approximate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{merge::merge, sample};

    #[test]
    fn a_note_about_one_host_of_several_names_it() {
        let on = |name: &str, memory| {
            let mut run = Run { memory, ..sample::run() };
            run.machine.name = name.into();
            Recording::of_run(run, Vec::new())
        };
        let notes =
            of(&merge(vec![on("a", MemoryMode::Off), on("b", MemoryMode::Sampled)]).unwrap(), true);
        assert_eq!(notes[1], "On a: Kernel memory was not measured.");
        assert!(notes[2].ends_with("sampled for 50% of the time."), "{notes:?}");
    }
}
