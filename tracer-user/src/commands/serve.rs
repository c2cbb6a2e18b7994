//! `tracer serve`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, value_parser};

use super::{
    console::say,
    options,
    options::TraceOptions,
    signals::{STOP_SIGNALS, SignalListener},
};
use crate::{
    capture::{probes::privileges, session::Session},
    export::metrics::{Metrics, otlp},
    serve::{Server, Settings, Store, listener},
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    trace: TraceOptions,
    /// Where to serve the page, /recording.json, /metrics and /healthz
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9743")]
    listen: String,
    /// Serve the page and /recording.json, which show process names, users and cgroups, to anyone who can connect [default: only to loopback peers]
    #[arg(long)]
    allow_remote_history: bool,
    /// Also push the metrics to this OTLP/HTTP endpoint, once an interval [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<Option<String>>,
    /// How often the metrics are brought up to date
    #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = options::duration)]
    interval: Duration,
    /// How many sets of labels to keep; the rest add up under "other"
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..=100_000))]
    max_series: u32,
    /// Drop a set of labels that has been idle for this long
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = options::duration)]
    expire_after: Duration,
    /// How far back the history goes
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = options::duration)]
    keep: Duration,
    /// Keep the history in this directory too, so that it outlives a restart
    #[arg(long, value_name = "DIR", overrides_with = "state_dir")]
    state_dir: Option<PathBuf>,
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut settings = arguments.trace.settings(None)?;
    settings.will_give_up_privileges = true;
    let otlp = arguments.otlp.or(otlp::is_asked_for().then_some(None));
    let endpoint = otlp.map(|url| otlp::Endpoint::new(url.as_deref())).transpose()?;
    let listener = listener::bind(&arguments.listen).with_context(|| {
        format!("cannot listen on {}: choose another with --listen", arguments.listen)
    })?;
    let directory = arguments.state_dir.as_deref();
    let cannot_keep =
        || format!("cannot keep the history in {}", directory.unwrap_or("".as_ref()).display());
    let store = directory.map(Store::open).transpose().with_context(cannot_keep)?;
    let mut signals = SignalListener::new(&STOP_SIGNALS)?;
    // The history has an interval for each second or so, however seldom it is brought up to date.
    let step = arguments.interval / arguments.interval.as_secs().max(1) as u32;
    let mut session = Session::start(&settings, step)?;
    // Before any other thread starts, since each has capabilities of its own.
    privileges::give_up_all()?;
    store.iter().try_for_each(Store::check_access).with_context(cannot_keep)?;
    let address = listener.local_addr()?;
    let metrics = Metrics::new(arguments.max_series as usize, arguments.expire_after);
    let Arguments { interval, keep, allow_remote_history, .. } = arguments;
    let server = Server::start(
        listener,
        Settings { metrics, endpoint, store, interval, keep, allow_remote_history },
        session.rotate_recording()?,
    )?;
    let scope = settings.filter.narrowed(&settings.scope.to_string());
    say(&format!(
        "tracing {scope}; serving the page at http://{address}/ and http://{address}/metrics"
    ));
    loop {
        tokio::select! {
            _ = signals.next() => break,
            ended = session.next_interval() => {
                ended?;
                if session.get_recorded_duration() + step / 2 >= interval && !server.publish(session.rotate_recording()?) {
                    break;
                }
            }
        }
    }
    server.publish(session.finish()?);
    server.stop().map(|()| ExitCode::SUCCESS)
}
