//! Saved recordings, as they are and as they get damaged. None of this needs privileges.

use std::{fs, path::Path, process::Command};

use serde_json::Value;
use tracer::{
    analysis::diff::Diff,
    commands::outputs::Format,
    recording::{Recording, group::Grouping, merge::merge},
    views::text,
};

/// Every later release must open this, whole. Never make it again.
const VERSION_1: &str = include_str!("fixtures/version-1.json");

fn saved(recording: &Recording) -> Value {
    serde_json::from_str(&serialize(recording)).unwrap()
}

/// Whether `whole` has all that `part` has.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => part
            .iter()
            .all(|(key, value)| whole.get(key).is_some_and(|found| contains(found, value))),
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(a, b)| contains(a, b))
        }
        _ => whole == part,
    }
}

/// Saved again, it has all that it had, and opens as the same.
fn assert_has_all_of(old: &str) {
    let (recording, mut old) =
        (Recording::from_json(old).unwrap(), serde_json::from_str::<Value>(old).unwrap());
    let new = saved(&recording);
    old["version"] = new["version"].clone();
    for (name, member) in old.as_object().unwrap() {
        assert!(contains(&new[name], member), "{name}: {member} became {}", new[name]);
    }
    assert!(Recording::from_json(&new.to_string()).unwrap() == recording);
}

#[test]
fn a_version_1_recording_opens_whole() {
    let recording = Recording::from_json(VERSION_1).unwrap();
    assert_has_all_of(VERSION_1);
    assert!(!recording.rows.is_empty() && recording.benches().next().is_some());
}

/// A run with stacks, a window of `serve`'s history on another host, and a benchmark. Never make it again.
#[test]
fn a_version_2_recording_opens_whole() {
    let text = include_str!("fixtures/version-2.json");
    assert_has_all_of(text);
    let report = text::report(&Recording::from_json(text).unwrap(), Default::default());
    assert!(
        report.contains("From: check_pressure (app.py:8)") && report.contains(" 33% at "),
        "{report}"
    );
}

#[test]
fn merges_of_version_1_open_whole_and_merge_again() {
    let (runs, hosts) = (
        include_str!("fixtures/version-1-runs.json"),
        include_str!("fixtures/version-1-hosts.json"),
    );
    [runs, hosts].into_iter().for_each(assert_has_all_of);
    let [runs, hosts] = [runs, hosts].map(|text| Recording::from_json(text).unwrap());
    let both = merge(vec![runs, hosts]).unwrap();
    let names: Vec<_> = both.hosts.iter().map(|host| host.name.raw()).collect();
    assert_eq!((names, both.parts()), (vec!["alpha", "beta"], 5));
}

fn serialize(recording: &Recording) -> String {
    let mut json = Vec::new();
    recording.write_json(&mut json).unwrap();
    String::from_utf8(json).unwrap()
}

/// Every fixture, and copies that have the same start and duration but different content.
fn load_fixture_variants() -> Vec<Recording> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let mut variants = Vec::new();
    for name in ["1", "1-runs", "1-hosts", "1-benches", "2"] {
        let original = Recording::open(&directory.join(format!("version-{name}.json"))).unwrap();
        let mut other_rows = original.clone();
        other_rows.rows.iter_mut().for_each(|row| row.who.instance ^= 1);
        let mut other_metadata = original.clone();
        other_metadata.runs_mut().for_each(|run| run.machine.cpus += 1);
        let benches = other_metadata.hosts.iter_mut().flat_map(|host| &mut host.benches);
        benches.for_each(|bench| bench.conditions.timer_cost_ns /= 7.0);
        variants.extend([original, other_rows, other_metadata]);
    }
    variants
}

#[test]
fn every_pair_of_fixtures_merges_to_the_same_bytes_in_both_orders() {
    let variants = load_fixture_variants();
    for (first_index, first) in variants.iter().enumerate() {
        for (second_index, second) in variants[..first_index].iter().enumerate() {
            let [forward, reverse] = [[first, second], [second, first]]
                .map(|pair| serialize(&merge(pair.map(Recording::clone).into()).unwrap()));
            assert!(forward == reverse, "variants {first_index} and {second_index}");
        }
    }
}

#[test]
fn permutations_and_groupings_of_fixtures_merge_to_the_same_bytes() {
    let variants = load_fixture_variants();
    let mut random = fastrand::Rng::with_seed(22);
    for _ in 0..60 {
        let indices: Vec<_> =
            (0..random.usize(3..7)).map(|_| random.usize(..variants.len())).collect();
        let mut parts: Vec<_> = indices.iter().map(|&index| variants[index].clone()).collect();
        let expected = serialize(&merge(parts.clone()).unwrap());
        while parts.len() > 1 {
            random.shuffle(&mut parts);
            let group = parts.split_off(random.usize(..parts.len() - 1));
            parts.push(Recording::from_json(&serialize(&merge(group).unwrap())).unwrap());
        }
        assert!(serialize(&parts[0]) == expected, "variants {indices:?}");
    }
}

#[test]
fn merged_benchmarks_keep_their_figures() {
    let old = include_str!("fixtures/version-1-benches.json");
    assert_has_all_of(old);
    let report = text::report(&Recording::from_json(old).unwrap(), Default::default());
    let sweeps: Vec<_> =
        report.split("2 + 0\n").skip(1).filter_map(|rest| rest.lines().next()).collect();
    assert!(
        sweeps.len() == 2 && sweeps.iter().all(|line| line.matches('±').count() == 2),
        "{report}"
    );
}

#[test]
fn an_unknown_cause_of_loss_is_kept_and_shown() {
    let mut newer: Value = serde_json::from_str(VERSION_1).unwrap();
    newer["lost"] = serde_json::json!({"total": 3, "causes": {"cosmic_ray": 3}});
    assert_has_all_of(&newer.to_string());
    assert!(
        text::report(&Recording::from_json(&newer.to_string()).unwrap(), Default::default())
            .contains("Lost: 3 cases of the kind cosmic_ray")
    );
}

#[test]
fn every_output_tells_hosts_apart() {
    let recording = Recording::from_json(include_str!("fixtures/version-1-hosts.json")).unwrap();
    for format in Format::all() {
        let mut bytes = Vec::new();
        format.write(&recording, false, &mut bytes).unwrap();
        if format == Format::Pprof {
            let zipped = std::mem::take(&mut bytes);
            std::io::copy(&mut flate2::read::GzDecoder::new(&zipped[..]), &mut bytes).unwrap();
        }
        let text = String::from_utf8_lossy(&bytes);
        assert!(text.contains("alpha") && text.contains("beta"), "{format:?}");
    }
    assert!(
        ["alpha", "beta"]
            .iter()
            .all(|host| text::report(&recording, Default::default()).contains(host))
    );
}

fn report(path: &Path) -> Result<String, String> {
    let output =
        Command::new(env!("CARGO_BIN_EXE_tracer")).arg("report").arg(path).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn report_resolves_a_window_in_the_repeated_hour() {
    const SECOND_NS: u64 = 1_000_000_000;
    // 2026-11-01 01:30:00 EST. The same time in EDT is one hour earlier.
    const SECOND_OCCURRENCE_NS: u64 = 1_793_514_600 * SECOND_NS;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("night.json");
    let starts_ns = [SECOND_OCCURRENCE_NS - 3600 * SECOND_NS, SECOND_OCCURRENCE_NS];
    let runs = starts_ns.map(|started_unix_ns| {
        let mut run =
            Recording::from_json(include_str!("fixtures/version-2.json")).unwrap().summary();
        (run.started_unix_ns, run.duration_ns) = (started_unix_ns, SECOND_NS);
        run.interval_ends_ns = vec![SECOND_NS];
        Recording::of_run(run, Vec::new())
    });
    fs::write(&path, serialize(&merge(runs.into()).unwrap())).unwrap();
    let run_report = |since: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tracer"));
        command.env("TZ", "EST5EDT,M3.2.0,M11.1.0").arg("report").arg(&path);
        command.args(["--json", "--since", since]).output().unwrap()
    };
    for since in ["2026-11-01 01:30:00 EST", "1:30am EST", "1793514600", "-10m"] {
        let output = run_report(since);
        assert!(output.status.success(), "{since}: {output:?}");
        let findings: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(findings["started_unix_ns"], SECOND_OCCURRENCE_NS, "{since}");
    }
    for (since, expected) in [
        ("01:30", "01:30:00 EDT\" or \"2026-11-01 01:30:00 EST"),
        ("15.55", "15.55 is ambiguous"),
        ("3:55pm", "nothing was recorded since 2026-11-01 15:55:00 EST"),
        ("10 min ago", "nothing was recorded since"),
    ] {
        let output = run_report(since);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(expected), "{since}: {message}");
    }
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("bad.json");
    let refused_for = |cause: &str| {
        let said = report(&path).unwrap_err();
        assert!(
            said.contains("bad.json") && said.contains(cause) && said.lines().count() == 1,
            "{said}"
        );
    };
    refused_for("No such file");
    for (contents, cause) in [
        ("", "it is empty"),
        (&VERSION_1[..VERSION_1.len() / 2], "it is cut short"),
        ("pid,comm\n", "not a tracer recording"),
        (r#"{"traceEvents": []}"#, "not a tracer recording"),
        (r#"{"format": "tracer-recording", "version": 3, "rows": 7}"#, "upgrade tracer"),
        (&VERSION_1.replacen("\"queries\":", "\"queries\":-", 1), "it is damaged"),
    ] {
        fs::write(&path, contents).unwrap();
        refused_for(cause);
    }
    fs::File::create(&path).unwrap().set_len(2 << 30).unwrap();
    refused_for("larger than the limit of 1 GiB");
}

#[test]
fn a_file_as_other_tools_save_it_reads_the_same() {
    let directory = tempfile::tempdir().unwrap();
    let read = |contents: &[u8]| {
        let path = directory.path().join("saved.json");
        fs::write(&path, contents).unwrap();
        report(&path).unwrap()
    };
    let reformatted = format!("\u{feff}{:#}", serde_json::from_str::<Value>(VERSION_1).unwrap())
        .replace('\n', "\r\n");
    let wide: Vec<u8> = reformatted.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        [read(reformatted.as_bytes()), read(&wide)],
        [read(VERSION_1.as_bytes()), read(VERSION_1.as_bytes())]
    );
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| pointers(member, format!("{at}/{key}"), found))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| pointers(item, format!("{at}/{index}"), found)),
        _ => {}
    }
    found.push(at);
}

/// `TRACER_FUZZ_ROUNDS` makes it run longer.
#[test]
fn whatever_opens_can_be_shown_merged_compared_and_exported() {
    let original: Value = serde_json::from_str(VERSION_1).unwrap();
    let mut places = Vec::new();
    pointers(&original, String::new(), &mut places);
    places.retain(|place| {
        !place.contains("/frames/") && !place.contains("/counts/") && !place.contains("/buckets/")
    });
    let mut random = fastrand::Rng::with_seed(8);
    let rounds = std::env::var("TRACER_FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let mut opened = 0;
    for _ in 0..rounds {
        let mut damaged = original.clone();
        for _ in 0..random.usize(1..6) {
            let Some(value) = damaged.pointer_mut(&places[random.usize(..places.len())]) else {
                continue;
            };
            *value = match value {
                Value::Number(number) if number.is_f64() => {
                    [0.0, -1.0, 1e300, 1e-300][random.usize(..4)].into()
                }
                Value::Number(_) => [0, 1, u32::MAX.into(), u64::MAX][random.usize(..4)].into(),
                Value::String(_) => ["", "\x1b\n\"", &"世".repeat(200)][random.usize(..3)].into(),
                Value::Array(_) => Value::Array(Vec::new()),
                _ => Value::Null,
            };
        }
        let Ok(recording) = Recording::from_json(&damaged.to_string()) else { continue };
        opened += 1;
        let merged = merge(vec![recording.clone(), recording.clone()]).unwrap();
        let merged = Grouping::Program.apply(&merged);
        let shown = [
            text::report(&recording, Default::default()),
            text::report(&merged, Default::default()),
            text::diff::report(&recording, &merged, &Diff::between(&recording, &merged), 100),
        ];
        assert!(!shown.concat().contains('\x1b'));
        // An export may refuse absurd figures, but not panic on them.
        Format::all()
            .for_each(|format| drop(format.write(&recording, false, &mut std::io::sink())));
    }
    assert!(opened > rounds / 4, "only {opened} opened");
}
