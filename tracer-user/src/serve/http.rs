//! The HTTP side of `tracer serve`.

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ACCEPT, CONTENT_TYPE, HeaderName},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use super::{
    access::check_history_access,
    bodies::{Cache, Reader},
    published::Published,
    windows::{self, Missed},
};
use crate::{
    export::metrics::prometheus,
    os::wall_clock::{AmbiguousTime, Window},
};

/// Past this, the oldest is closed: a client that is being served well is soon done.
const MOST_CONNECTIONS: usize = 128;
const LARGEST_REQUEST: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);
/// A connection carries one request, so this also bounds a client that reads slowly.
const CONNECTION_TIME: Duration = Duration::from_secs(30);
const PLAIN: &str = "text/plain; charset=utf-8";

pub fn spawn(
    listener: std::net::TcpListener,
    published: watch::Receiver<Arc<Published>>,
    allow_remote_history: bool,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(accept(listener, published, allow_remote_history)))?;
    Ok(())
}

struct Site {
    published: watch::Receiver<Arc<Published>>,
    allow_remote_history: bool,
    text: Cache,
    protobuf: Cache,
    page: Cache,
    json: Cache,
}

async fn accept(
    listener: TcpListener,
    published: watch::Receiver<Arc<Published>>,
    allow_remote_history: bool,
) {
    let site = Arc::new(Site {
        published,
        allow_remote_history,
        text: Cache::new(|it, _| prometheus::text(Arc::clone(&it.metrics)).map(String::into_bytes)),
        protobuf: Cache::new(|it, _| prometheus::protobuf(Arc::clone(&it.metrics))),
        page: Cache::new(windows::page),
        json: Cache::new(windows::json),
    });
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Most likely out of descriptors, which time may cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = Arc::clone(&site);
        let service = service_fn(move |request| respond(request, peer.ip(), Arc::clone(&site)));
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .max_buf_size(LARGEST_REQUEST)
            .keep_alive(false);
        // What goes wrong with a connection is the client's to report.
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        connections.retain(|task| !task.is_finished());
        connections.push_back(tokio::spawn(tokio::time::timeout(CONNECTION_TIME, connection)));
        if connections.len() > MOST_CONNECTIONS {
            connections.pop_front().iter().for_each(JoinHandle::abort);
        }
        // Lets the new one be answered before more can push it out.
        tokio::task::yield_now().await;
    }
}

async fn respond(
    request: Request<Incoming>,
    peer: IpAddr,
    site: Arc<Site>,
) -> Result<Response<Reader>, Infallible> {
    let header = |name: HeaderName| {
        request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    };
    let saying = |status, text: &str| (status, PLAIN, Reader::Own(format!("{text}\n").into()));
    let published = Arc::clone(&site.published.borrow());
    let is_fresh = Instant::now() < published.stale_at;
    let history_access = match site.allow_remote_history {
        true => Ok(()),
        false => check_history_access(peer, request.headers()),
    };
    let wanted = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            Err((StatusCode::METHOD_NOT_ALLOWED, "only GET"))
        }
        "/metrics" if prefers_protobuf(header(ACCEPT)) => {
            Ok((&site.protobuf, prometheus::PROTOBUF))
        }
        "/metrics" => Ok((&site.text, prometheus::TEXT)),
        "/healthz" if is_fresh => Err((StatusCode::OK, "ok")),
        "/healthz" => Err((StatusCode::SERVICE_UNAVAILABLE, "collection has stopped")),
        "/" | "/recording.json" if let Err(reason) = history_access => {
            Err((StatusCode::FORBIDDEN, reason))
        }
        "/" => Ok((&site.page, "text/html; charset=utf-8")),
        "/recording.json" => Ok((&site.json, "application/json")),
        _ => Err((StatusCode::NOT_FOUND, "there is /, /recording.json, /metrics and /healthz")),
    };
    let window = match request.uri().path() {
        "/metrics" => Ok(Window::default()),
        _ => windows::parse(request.uri().query().unwrap_or_default()),
    };
    let (status, kind, body) = match (wanted, window) {
        (Ok((cache, kind)), Ok(window)) => match cache.get(published, window).await {
            Ok(body) => (StatusCode::OK, kind, body),
            Err(error) if error.is::<AmbiguousTime>() => {
                saying(StatusCode::BAD_REQUEST, &error.to_string())
            }
            Err(error) if error.is::<Missed>() => saying(StatusCode::NOT_FOUND, &error.to_string()),
            Err(error) => saying(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}")),
        },
        (Ok(_), Err(error)) => saying(StatusCode::BAD_REQUEST, &format!("{error:#}")),
        (Err((status, text)), _) => saying(status, text),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static(kind));
    Ok(response)
}

/// Whether an Accept header gives Prometheus's protobuf format at least the weight of any text.
fn prefers_protobuf(accept: &str) -> bool {
    let weight = |is_wanted: fn(&str) -> bool| {
        let quality = |range: &str| {
            range
                .split(';')
                .find_map(|parameter| parameter.trim().strip_prefix("q=")?.parse().ok())
                .unwrap_or(1.0)
        };
        accept
            .split(',')
            .map(str::trim)
            .filter(|range| is_wanted(range))
            .map(quality)
            .fold(0.0, f64::max)
    };
    let protobuf = weight(|range| {
        range.starts_with("application/vnd.google.protobuf") && range.contains("encoding=delimited")
    });
    protobuf > 0.0 && protobuf >= weight(|range| range.starts_with("text/plain"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_with_more_weight_is_chosen() {
        let protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";
        assert!(prefers_protobuf(&format!("{protobuf},text/plain;version=0.0.4;q=0.5,*/*;q=0.1")));
        for accept in
            ["", "*/*", &format!("{protobuf};q=0"), &format!("text/plain, {protobuf};q=0.3")]
        {
            assert!(!prefers_protobuf(accept), "{accept}");
        }
    }

    #[test]
    fn a_damaged_header_never_panics() {
        crate::os::fuzz::check(
            "application/vnd.google.protobuf;encoding=delimited;q=0.7,text/plain;q=0.5",
            prefers_protobuf,
        );
    }
}
