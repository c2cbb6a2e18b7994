//! `tracer serve`, with a real Prometheus and an OTLP receiver.

use std::{fs, io::Write, net::TcpStream, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    Test,
    exports::{point, promtool_check, receiver, sample},
    rig::{self, Cgroup, Process, Rig, fetch, stdout, succeed, wait_until},
};

pub const TESTS: &[Test] = crate::tests![
    prometheus_gets_exact_counts_and_right_quantiles,
    counters_never_fall_and_series_are_bounded,
    a_dead_collector_does_not_stall_it,
    the_alert_rules_pass_their_tests,
    pushed_metrics_translate_to_the_scraped_names,
    clients_that_never_read_hold_nothing_up,
    a_bare_port_is_for_ipv4_and_ipv6,
    remote_peers_get_the_history_only_with_the_option,
];

/// A Prometheus that scrapes `target`, and its port.
fn prometheus(rig: &Rig, target: u16, feature: &str) -> Result<(Process, u16)> {
    let config = format!(
        "scrape_configs: [{{job_name: tracer, scrape_interval: 200ms, static_configs: [{{targets: ['127.0.0.1:{target}']}}]}}]"
    );
    fs::write(rig.path("prometheus.yml"), config)?;
    let port = rig::free_port()?;
    let mut server = rig.command("prometheus");
    server.args([
        "--config.file=prometheus.yml",
        &format!("--storage.tsdb.path=data-{port}"),
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ]);
    Ok((
        Process(server.arg(format!("--enable-feature={feature}")).stderr(Stdio::null()).spawn()?),
        port,
    ))
}

fn query(rig: &Rig, port: u16, expression: &str) -> Result<Vec<f64>> {
    let url = format!("http://127.0.0.1:{port}");
    let answer: Value = serde_json::from_str(&stdout(
        rig.command("promtool").args(["query", "instant", "-o", "json", &url, expression]),
    )?)?;
    answer
        .as_array()
        .into_iter()
        .flatten()
        .map(|series| Ok(series["value"][1].as_str().context("no value")?.parse()?))
        .collect()
}

fn prometheus_gets_exact_counts_and_right_quantiles(rig: &Rig) -> Result<()> {
    const LABELS: &str = r#"{program="app",source="/proc/<pid>/task/<tid>/stat"}"#;
    rig::only_on_host()?;
    let mut load = rig.paused("name:app wait 12345*cat:/proc/thread-self/stat wait 100000*repeat cat:/proc/self/statm sleep:5")?;
    let scope = format!("--pid {} --memory always", load.pid());
    let (_server, port) = rig.serve(&scope)?;
    load.run_to_next_pause()?;
    let (classic, native) =
        (prometheus(rig, port, "")?, prometheus(rig, port, "native-histograms")?);
    let one = |(_, port): &(Process, u16), expression: &str| {
        wait_until(|| query(rig, *port, expression)?.pop().context("no data yet"))
    };

    // The recording has the same queries' median, straight from tracer's own buckets.
    let median = wait_until(|| {
        let recording: Value = serde_json::from_str(&fetch(port, "/recording.json")?)?;
        let latency = &recording["rows"][0]["latency_ns"];
        latency["p50"].as_f64().filter(|_| latency["count"] == 12345).context("not yet")
    })? * 1e-9;
    for (metric, expected) in
        [("tracer_query_duration_seconds", median), ("tracer_query_kernel_bytes", 4700.0)]
    {
        assert_eq!(one(&classic, &format!("{metric}_count{LABELS}"))?, 12345.0);
        assert_eq!(one(&native, &format!("histogram_count({metric}{LABELS})"))?, 12345.0);
        let mean = one(&native, &format!("histogram_sum({metric}{LABELS})"))? / 12345.0;
        // Nearly every query allocates the same, whatever that is on this kernel.
        let expected = if metric.ends_with("bytes") { mean } else { expected };
        let by_classic =
            one(&classic, &format!("histogram_quantile(0.5, {metric}_bucket{LABELS})"))?;
        let by_native = one(&native, &format!("histogram_quantile(0.5, {metric}{LABELS})"))?;
        assert!(
            (by_classic / expected - 1.0).abs() <= 0.5,
            "{metric}: {by_classic} for {expected}"
        );
        assert!((by_native / expected - 1.0).abs() <= 0.08, "{metric}: {by_native} for {expected}");
    }

    load.resume()?;
    check_dashboard(rig, classic.1)?;
    check_dashboard(rig, native.1)?;
    fs::write(rig.path("scraped"), fetch(port, "/metrics")?)?;
    assert!(!promtool_check(rig, "scraped")?.contains("pid="));
    Ok(())
}

fn counters_never_fall_and_series_are_bounded(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let cgroup = Cgroup::new()?;
    let mut load = rig.paused("name:loop wait 40*repeat sleep:20 50*children 30*times 30*clock:2 clock:3 getrusage:0 getrusage:1")?;
    cgroup.admit(&load)?;
    let (_server, port) =
        rig.serve(&format!("--cgroup {cgroup} --max-series 2 --expire-after 3s"))?;
    load.resume()?;
    let mut last = 0.0;
    wait_until(|| {
        let text = fetch(port, "/metrics")?;
        let counts =
            text.lines().filter(|line| line.starts_with("tracer_query_duration_seconds_count"));
        let total: f64 =
            counts.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
        assert!(
            total >= std::mem::replace(&mut last, total)
                && sample(&text, "tracer_series", "").is_some_and(|series| series <= 3.0)
        );
        ensure!(total == 126_000.0 && text.contains("source=\"other\""), "{total}");
        Ok(())
    })?;
    wait_until(|| {
        (sample(&fetch(port, "/metrics")?, "tracer_series", "") == Some(0.0))
            .then_some(())
            .context("not expired")
    })
}

fn a_dead_collector_does_not_stall_it(rig: &Rig) -> Result<()> {
    let (mut receiver, url) = receiver(rig, &["200", "200", "200", "200", "hang"])?;
    let mut load = rig.paused("wait 7*times wait 70*times wait")?;
    let (_server, port) = rig.serve(&format!("--pid {} --otlp {url}", load.pid()))?;
    load.run_to_next_pause()?;
    let requests: Vec<Value> =
        (0..5).map(|_| Ok(serde_json::from_str(&receiver.line()?)?)).collect::<Result<_>>()?;
    assert_eq!(
        point(&requests[4], "tracer.query.duration", "times").context("no point")?["count"],
        "7"
    );
    load.run_to_next_pause()?;
    wait_until(|| {
        (sample(&fetch(port, "/metrics")?, "tracer_queries_total", "times") == Some(77.0))
            .then_some(())
            .context("stalled")
    })?;
    assert_eq!(fetch(port, "/healthz")?, "ok\n");
    Ok(())
}

fn the_alert_rules_pass_their_tests(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    succeed(
        rig.command("promtool")
            .args(["test", "rules"])
            .arg(rig::source_file("deploy/alerts.test.yml")),
    )
    .map(drop)
}

fn check_dashboard(rig: &Rig, port: u16) -> Result<()> {
    let dashboard: Value = serde_json::from_str(include_str!("../../deploy/dashboard.json"))?;
    for panel in dashboard["panels"].as_array().context("no panels")? {
        let expression = panel["targets"][0]["expr"].as_str().context("no query")?;
        let expression = expression.replace("$instance", ".*").replace("$__rate_interval", "2s");
        // Only some kernels measure stalls.
        wait_until(|| {
            ensure!(
                !query(rig, port, &expression)?.is_empty() || expression.contains("stall"),
                "no data: {expression}"
            );
            Ok(())
        })?;
    }
    Ok(())
}

/// The dashboard's queries are tested on native histograms above, which is what these become.
fn pushed_metrics_translate_to_the_scraped_names(rig: &Rig) -> Result<()> {
    let (mut receiver, url) = receiver(rig, &[])?;
    let mut load = rig.paused("wait cat:/proc/<parent>/smaps_rollup wait")?;
    let port = rig::free_port()?;
    let mut serve = rig.tracer(&format!("serve --pid {} --memory always --interval 200ms --host-name node-7 --listen 127.0.0.1:{port}", load.pid()));
    let _server = rig.start(serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", url))?;
    load.run_to_next_pause()?;
    wait_until(|| {
        let (request, text): (Value, _) =
            (serde_json::from_str(&receiver.line()?)?, fetch(port, "/metrics")?);
        let scraped: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
            .collect();
        ensure!(
            scraped.len() >= 12 && request["translated"] == serde_json::json!(scraped),
            "{request}: {scraped:?}"
        );
        assert!(request["resourceMetrics"][0]["resource"].to_string().contains("node-7"));
        Ok(())
    })
}

fn clients_that_never_read_hold_nothing_up(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let cgroup = Cgroup::new()?;
    let (server, port) = rig.serve(&format!("--cgroup {cgroup} --memory always"))?;
    let mut load = rig.paused("wait 500*children name:p<tid> cat:/proc/self/stat")?;
    cgroup.admit(&load)?;
    load.run_to_end()?;
    let length = wait_until(|| {
        Some(fetch(port, "/metrics")?.len()).filter(|&length| length > 3 << 20).context("too small")
    })?;
    let resident_kb = || {
        rig::labelled(
            &fs::read_to_string(format!("/proc/{}/status", server.process.pid()))?,
            "VmRSS",
        )
        .context("no RSS")
    };
    let before_kb = resident_kb()?;
    let ask = |index: u32| {
        let mut client = TcpStream::connect(("127.0.0.1", port))?;
        let path = if index.is_multiple_of(50) { "/" } else { "/metrics" };
        std::thread::sleep(std::time::Duration::from_millis(4));
        write!(client, "GET {path} HTTP/1.0\r\n\r\n").map(|()| client)
    };
    let clients: Vec<_> = (0..500).map(ask).collect::<Result<_, _>>()?;
    assert_eq!(fetch(port, "/healthz")?, "ok\n");
    assert!(fetch(port, "/metrics")?.len() >= length);
    // The newest client is still connected, so those two did not wait for its time to run out.
    let table = fs::read_to_string("/proc/self/net/tcp")?;
    let ends = format!(":{port:04X} 0100007F:{:04X} 01 ", clients[499].local_addr()?.port());
    let queued = table
        .lines()
        .find_map(|line| line.split_once(&ends)?.1.split(':').next())
        .context("it was closed")?;
    let grown_kb = resident_kb()?.saturating_sub(before_kb);
    println!("grew by {grown_kb} KB");
    assert!(
        grown_kb < 50_000 && u32::from_str_radix(queued, 16)? < 200_000,
        "{grown_kb} KB, 0x{queued} bytes queued"
    );
    Ok(())
}

/// In a network namespace of its own, which has only loopback.
fn a_bare_port_is_for_ipv4_and_ipv6(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let idle = rig.paused("wait")?;
    let script = format!(
        "ip link set lo up && echo 1 >/proc/sys/net/ipv6/bindv6only && exec ./tracer serve --pid {} --listen :9743",
        idle.pid()
    );
    let server = rig.start(rig.command("unshare").args(["--net", "sh", "-c", &script]))?;
    let namespace = fs::File::open(format!("/proc/{}/ns/net", server.process.pid()))?;
    let connect = move || {
        nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?;
        Ok(["127.0.0.1:9743", "[::1]:9743"]
            .iter()
            .try_for_each(|address| TcpStream::connect(address).map(drop))?)
    };
    std::thread::spawn(connect).join().expect("no panic")
}

/// The server has a network namespace of its own, with two non-loopback addresses on `lo`. A
/// connection to a local address has that address as its source.
fn remote_peers_get_the_history_only_with_the_option(rig: &Rig) -> Result<()> {
    const OPTION: &str = "--allow-remote-history";
    rig::only_on_host()?;
    let idle = rig.paused("wait")?;
    for (listen, option) in [(":9743", ""), ("0.0.0.0:9743", ""), (":9743", OPTION)] {
        let script = format!(
            "ip link set lo up && ip address add 192.0.2.1/32 dev lo && \
             ip address add 2001:db8::1/128 dev lo nodad && \
             exec ./tracer serve --pid {} --interval 200ms --listen {listen} {option}",
            idle.pid()
        );
        let server = rig.start(rig.command("unshare").args(["--net", "sh", "-c", &script]))?;
        let namespace = fs::File::open(format!("/proc/{}/ns/net", server.process.pid()))?;
        let check_responses = move || -> Result<()> {
            nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?;
            wait_until(|| fetch(9743, "/recording.json"))?;
            for (peer, host, is_local) in [
                ("127.0.0.1", "localhost:8080", true),
                ("::1", "[::1]:8080", true),
                ("127.0.0.1", "rebound.example:9743", false),
                ("192.0.2.1", "localhost", false),
                ("2001:db8::1", "localhost", false),
            ] {
                if peer.contains(':') && listen != ":9743" {
                    continue;
                }
                for path in ["/", "/recording.json", "/metrics", "/healthz"] {
                    let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
                    let response = rig::exchange_with((peer, 9743), &request)?;
                    let is_allowed =
                        is_local || option == OPTION || matches!(path, "/metrics" | "/healthz");
                    let is_expected = match is_allowed {
                        true => response.starts_with("HTTP/1.1 200"),
                        false => response.starts_with("HTTP/1.1 403") && response.contains(OPTION),
                    };
                    ensure!(is_expected, "{listen} {option}, {peer}, {request}{response:.300}");
                }
            }
            Ok(())
        };
        std::thread::spawn(check_responses).join().expect("no panic")?;
    }
    Ok(())
}
