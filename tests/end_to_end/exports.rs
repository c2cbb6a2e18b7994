//! Each export, read by a reader that is not ours, agrees with the recording.

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    Test,
    rig::{self, Process, Rig, Traced, number, refuses, stdout, succeed},
};

pub const TESTS: &[Test] = crate::tests![
    java_and_python_read_the_interval_log,
    promtool_accepts_the_text,
    the_csv_parses_back_and_holds_no_formula,
    pprof_reads_the_profile,
    otlp_decodes_and_is_retried_only_when_it_may_be,
    otlp_over_https_checks_the_certificate,
    a_benchmark_exports_too,
    diff_sees_a_fix_and_gates_a_regression,
    merging_keeps_every_count,
];

const STAT: &str = "/proc/<pid>/task/<tid>/stat";
/// It would be a formula, end a label, and split a field or a tag.
const HOSTILE: &str = "=1+1,\"a\" \\\n;@b";
const MEASURES: [&str; 2] = ["latency_ns", "kernel_bytes"];

fn traced(rig: &Rig, options: &str) -> Result<Traced> {
    rig::only_on_host()?;
    let mut command = rig.run(&format!("--memory always --interval 50ms {options} -- ./workload"));
    rig.finish(command.arg(format!("name:{HOSTILE}")).args([
        "3*repeat",
        "1000*cat:/proc/thread-self/stat",
        "500*times",
        "sleep:60",
    ]))
}

fn reader(rig: &Rig, program: &str, name: &str) -> Command {
    let mut command = rig.command(program);
    if program == "java" {
        command.args(["-cp", "/usr/share/java/hdrhistogram.jar"]);
    }
    command.arg(rig::source_file("tests/readers").join(name));
    command
}

fn is_near(found: f64, expected: f64, tolerance: f64) -> bool {
    (found - expected).abs() <= tolerance * expected
}

fn java_and_python_read_the_interval_log(rig: &Rig) -> Result<()> {
    let traced = traced(rig, "--output out.hlog")?;
    let row = traced.row(STAT)?;
    for (program, name) in [("java", "ReadHlog.java"), ("/usr/bin/python3", "read_hlog.py")] {
        let totals = stdout(reader(rig, program, name).arg("out.hlog"))?;
        for measure in MEASURES {
            let line = totals
                .lines()
                .find(|line| line.starts_with(measure) && line.contains(STAT))
                .with_context(|| totals.clone())?;
            let found: Vec<f64> =
                line.split(' ').skip(1).map(str::parse).collect::<Result<_, _>>()?;
            let expected = ["count", "p50", "p99", "max"]
                .map(|figure| number(&row[measure], &format!("/{figure}")) as f64);
            assert_eq!(found[0], expected[0]);
            // An interval's exact maximum stands for its last bucket.
            assert!(
                found.iter().zip(expected).all(|(&found, expected)| is_near(found, expected, 0.04)),
                "{line}: {expected:?}"
            );
        }
    }
    assert!(
        fs::read_to_string(rig.path("out.hlog"))?.matches(STAT).count() > 2,
        "one for each interval"
    );
    Ok(())
}

pub fn promtool_check(rig: &Rig, file: &str) -> Result<String> {
    let output = succeed(
        rig.command("promtool").args(["check", "metrics"]).stdin(fs::File::open(rig.path(file))?),
    )?;
    assert_eq!(rig::text(&output.stderr), "");
    Ok(fs::read_to_string(rig.path(file))?)
}

/// The value of the first sample of `metric` that has `label`.
pub fn sample(text: &str, metric: &str, label: &str) -> Option<f64> {
    let is_it = |line: &&str| {
        line.strip_prefix(metric).is_some_and(|rest| rest.starts_with(['{', ' ']))
            && line.contains(label)
    };
    text.lines().find(is_it)?.rsplit(' ').next()?.parse().ok()
}

fn promtool_accepts_the_text(rig: &Rig) -> Result<()> {
    let traced = traced(rig, "--output out.prom")?;
    let (text, row) = (promtool_check(rig, "out.prom")?, traced.row(STAT)?);
    for (metric, measure, unit) in [
        ("tracer_query_duration_seconds", "latency_ns", 1e9),
        ("tracer_query_kernel_bytes", "kernel_bytes", 1.0),
    ] {
        assert_eq!(sample(&text, &format!("{metric}_count"), STAT), Some(3000.0));
        assert_eq!(
            sample(&text, &format!("{metric}_sum"), STAT),
            Some(number(&row[measure], "/sum") as f64 / unit)
        );
    }
    Ok(())
}

fn the_csv_parses_back_and_holds_no_formula(rig: &Rig) -> Result<()> {
    let traced = traced(rig, "--output out.csv")?;
    let lines: Value = serde_json::from_str(&stdout(
        reader(rig, "/usr/bin/python3", "read_csv.py").arg("out.csv"),
    )?)?;
    assert_eq!(lines.as_array().map(Vec::len), Some(traced.rows().len()));
    assert_eq!(lines[0]["comm"], "'=1+1,\"a\" \\\\n;'@b");
    for measure in MEASURES {
        for figure in ["count", "sum", "p50", "p99", "max"] {
            assert_eq!(
                lines[0][format!("{measure}_{figure}")],
                traced.rows()[0][measure][figure].to_string()
            );
        }
        let buckets =
            lines[0][format!("{measure}_buckets")].as_str().unwrap_or_default().split(' ');
        assert_eq!(
            buckets.filter_map(|bucket| bucket.split_once('x')?.1.parse::<u64>().ok()).sum::<u64>(),
            3000
        );
    }
    Ok(())
}

fn pprof_top(rig: &Rig, options: &str) -> Result<String> {
    stdout(
        rig.command("go")
            .args(["tool", "pprof", "-top", "-symbolize=none", "-nodefraction=0"])
            .args(options.split(' '))
            .arg("out.pb.gz"),
    )
}

fn pprof_reads_the_profile(rig: &Rig) -> Result<()> {
    let traced = traced(rig, "--stacks --output out.pb.gz")?;
    let row = traced.row(STAT)?;
    let cpu_ns = ["open", "read", "close"]
        .iter()
        .map(|call| number(&row["time_ns"], &format!("/{call}")))
        .sum::<u64>()
        - number(row, "/off_cpu_ns");
    for (options, expected) in [
        ("-sample_index=time -unit=ns", format!("{cpu_ns}ns")),
        ("-sample_index=queries", "3000".into()),
        ("-sample_index=bytes -unit=B", format!("{}B", row["kernel_bytes"]["sum"])),
    ] {
        let top = pprof_top(rig, options)?;
        let cumulative = top
            .lines()
            .find(|line| line.ends_with(STAT))
            .and_then(|line| line.split_whitespace().nth(3));
        assert_eq!(cumulative, Some(&*expected), "{top}");
        assert!(top.contains("workload::main"), "{top}");
    }
    Ok(())
}

/// An OTLP receiver, with its URL. `answers` are its first ones.
pub fn receiver(rig: &Rig, answers: &[&str]) -> Result<(Process, String)> {
    rig::only_on_host()?;
    let mut receiver = Process(
        reader(rig, "/usr/bin/python3", "otlp_receiver.py")
            .args(answers)
            .stdout(Stdio::piped())
            .spawn()?,
    );
    let url = format!("http://127.0.0.1:{}", receiver.line()?);
    Ok((receiver, url))
}

/// The data point of a histogram in a request that has `source`.
pub fn point<'a>(request: &'a Value, metric: &str, source: &str) -> Option<&'a Value> {
    let metrics = request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"].as_array()?;
    let points =
        metrics.iter().find(|each| each["name"] == metric)?["exponentialHistogram"]["dataPoints"]
            .as_array()?;
    points.iter().find(|point| point["attributes"].to_string().contains(&format!("\"{source}\"")))
}

fn otlp_decodes_and_is_retried_only_when_it_may_be(rig: &Rig) -> Result<()> {
    let (mut receiver, url) = receiver(rig, &["503", "200", "400"])?;
    let traced = traced(rig, &format!("--otlp {url}"))?;
    let [refused, request]: [Value; 2] =
        [serde_json::from_str(&receiver.line()?)?, serde_json::from_str(&receiver.line()?)?];
    assert!(
        request["at"].as_f64() >= refused["at"].as_f64().map(|at| at + 1.0),
        "Retry-After is obeyed"
    );
    assert_eq!(request["path"], "/v1/metrics");
    for (metric, measure, unit) in
        [("tracer.query.duration", "latency_ns", 1e9), ("tracer.query.kernel", "kernel_bytes", 1.0)]
    {
        let (point, saved) =
            (point(&request, metric, STAT).context("no point")?, &traced.row(STAT)?[measure]);
        assert_eq!(
            (point["count"].as_str(), point["sum"].as_f64()),
            (Some("3000"), Some(number(saved, "/sum") as f64 / unit))
        );
        let counts = point["positive"]["bucketCounts"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|count| count.as_str()?.parse::<u64>().ok());
        let below: Vec<u64> =
            counts.scan(0, |sum, count| Some(*sum + count).inspect(|&new| *sum = new)).collect();
        assert_eq!(below.last(), Some(&3000));
        let index = point["positive"]["offset"].as_f64().unwrap_or(0.0)
            + below.partition_point(|&count| count < 1500) as f64;
        let median = unit * ((index + 0.5) / f64::from(1 << number(point, "/scale"))).exp2();
        assert!(is_near(median, number(saved, "/p50") as f64, 0.055), "{median} for {saved}");
    }

    let mut rejected = rig.tracer(&format!("report out.json --otlp {url}/custom"));
    refuses(rejected.env("OTEL_EXPORTER_OTLP_HEADERS", "x-token=a%20b"), &["cannot push", "400"])?;
    let request: Value = serde_json::from_str(&receiver.line()?)?;
    assert!(request["path"] == "/custom" && request["token"] == "a b", "{request}");
    Ok(())
}

fn otlp_over_https_checks_the_certificate(rig: &Rig) -> Result<()> {
    traced(rig, "")?;
    for name in ["server", "stranger"] {
        let request = format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        succeed(rig.command("openssl").args(request.split_whitespace()))?;
    }
    let (mut receiver, url) = receiver(rig, &["--tls"])?;
    let push = |trusted: &str| {
        let mut push =
            rig.tracer(&format!("report out.json --otlp {}", url.replace("http", "https")));
        push.env("SSL_CERT_FILE", trusted).env_remove("SSL_CERT_DIR");
        push
    };
    refuses(&mut push("stranger.pem"), &["cannot push to https://127.0.0.1:", "certificate"])?;
    succeed(&mut push("server.pem"))?;
    receiver.line()?;
    let base = format!("{}/base/", url.replace("http", "https"));
    succeed(rig.tracer("report out.json --otlp").envs([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*base),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "server.pem"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_RESOURCE_ATTRIBUTES", "zone=north"),
        ("OTEL_SERVICE_NAME", "ours"),
    ]))?;
    let request: Value = serde_json::from_str(&receiver.line()?)?;
    assert_eq!(
        point(&request, "tracer.query.duration", STAT).context("no point")?["count"],
        "3000"
    );
    let resource = request["resourceMetrics"][0]["resource"].to_string();
    assert!(request["path"] == "/base/v1/metrics" && request["encoding"] == "gzip");
    assert!(
        resource.contains("north") && resource.contains("ours") && !resource.contains("\"tracer\""),
        "{resource}"
    );
    Ok(())
}

fn a_benchmark_exports_too(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let outputs = ["json", "hlog", "prom", "csv", "pb.gz", "folded", "svg"]
        .map(|extension| format!("--output out.{extension}"))
        .join(" ");
    succeed(&mut rig.tracer(&format!("bench --duration 50ms --method schedstat {outputs}")))?;
    let samples = number(&rig.json("out.json")?, "/methods/0/latency_ns/count");
    assert_eq!(
        sample(
            &promtool_check(rig, "out.prom")?,
            "tracer_query_duration_seconds_count",
            "schedstat"
        ),
        Some(samples as f64)
    );
    assert!(
        stdout(reader(rig, "java", "ReadHlog.java").arg("out.hlog"))?
            .contains(&format!("schedstat:self {samples} "))
    );
    assert!(pprof_top(rig, "-sample_index=queries")?.contains(&format!("of {samples} total")));
    assert!(
        fs::read_to_string(rig.path("out.csv"))?.contains(&format!("schedstat,self,{samples},"))
    );
    Ok(())
}

fn diff_sees_a_fix_and_gates_a_regression(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.trace("--output before.json", "20000*cat:/proc/thread-self/stat")?;
    rig.trace("--output after.json", "20000*clock:-3")?;
    let fixed = stdout(&mut rig.tracer("diff before.json after.json --fail-above 20%"))?;
    assert!(
        fixed.contains("better")
            && fixed.contains(&format!("moved from {STAT} to clock_gettime(thread,user)")),
        "{fixed}"
    );
    assert_eq!(
        rig.tracer("diff after.json before.json --fail-above 20%").output()?.status.code(),
        Some(3)
    );
    assert!(
        stdout(&mut rig.tracer("diff after.json after.json --fail-above 0%"))?
            .contains("within noise")
    );
    let json: Value = serde_json::from_slice(
        &rig.tracer("diff after.json before.json --json --fail-above 20%").output()?.stdout,
    )?;
    assert!(
        json["failed"][0] == "workload" && json["programs"][0]["moved"]["to"] == STAT,
        "{json}"
    );
    rig.run("-- false").output()?;
    refuses(&mut rig.tracer("diff before.json out.json --fail-above 20%"), &["out.json failed"])
}

fn merging_keeps_every_count(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let mut elsewhere = rig.trace("", "2000*times")?.json;
    elsewhere["host"]["name"] = "elsewhere".into();
    fs::write(rig.path("elsewhere.json"), elsewhere.to_string())?;
    rig.trace("--output here.json", "3000*times")?;
    let merged =
        rig.finish(&mut rig.tracer("report here.json elsewhere.json --output out.json"))?;
    assert_eq!((merged.queries("times"), merged.total("times", "/latency_ns/count")), (5000, 5000));
    merged.says(&["on 2 hosts", "on elsewhere", "Merged from 2"])
}
