//! `tracer serve` publishes each interval's recording. Threads of their own keep, save, serve and
//! push it, so that no disk and no peer can hold collection up.

mod access;
mod bodies;
mod history;
mod http;
mod keeper;
pub mod listener;
mod published;
mod pusher;
mod windows;

use std::{
    net::TcpListener,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::sync::watch;

pub use self::history::{
    History,
    store::{Store, parse_segment_span},
};
use self::{keeper::Keeper, published::Published, pusher::Pusher};
use crate::{
    export::metrics::{Metrics, otlp::Endpoint},
    recording::Recording,
};

pub struct Settings {
    pub metrics: Metrics,
    pub endpoint: Option<Endpoint>,
    pub store: Option<Store>,
    pub interval: Duration,
    /// For how long the history goes back.
    pub keep: Duration,
    pub allow_remote_history: bool,
}

pub struct Server {
    cuts: mpsc::Sender<Recording>,
    keeper: thread::JoinHandle<Result<()>>,
}

impl Server {
    pub fn start(listener: TcpListener, settings: Settings, first: Recording) -> Result<Self> {
        let Settings { metrics, endpoint, store, interval, keep, allow_remote_history } = settings;
        let (published, readers) = watch::channel(Arc::new(Published {
            metrics: Arc::new(metrics),
            history: History::default(),
            interval,
            stale_at: Instant::now(),
        }));
        let keeper = Keeper { published, pusher: endpoint.map(Pusher::start).transpose()?, keep };
        keeper.publish(first);
        let (cuts, arrivals) = mpsc::channel();
        let keeper = thread::Builder::new()
            .name("history".into())
            .spawn(move || keeper.run(store, &arrivals))?;
        http::spawn(listener, readers, allow_remote_history)?;
        Ok(Self { cuts, keeper })
    }

    /// Says whether the server is still at work.
    pub fn publish(&self, cut: Recording) -> bool {
        self.cuts.send(cut).is_ok()
    }

    /// Waits for the last cut to be saved and pushed. Fails if part of the history is not on disk.
    pub fn stop(self) -> Result<()> {
        drop(self.cuts);
        self.keeper.join().map_err(|_| anyhow!("the history's thread panicked"))?
    }
}
