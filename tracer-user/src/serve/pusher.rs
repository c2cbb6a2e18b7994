//! Pushes metrics from a thread of its own. Its queue holds one set: they are cumulative, so a newer
//! one has all that the one it replaces had.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, SyncSender},
    },
    time::Duration,
};

use anyhow::Result;

use crate::export::metrics::{Metrics, otlp::Endpoint};

const PATIENCE: Duration = Duration::from_secs(120);
const LAST_MOMENT: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Shared {
    waiting: Mutex<Option<Arc<Metrics>>>,
    failures: AtomicU64,
}

pub struct Pusher {
    shared: Arc<Shared>,
    bell: SyncSender<()>,
    /// Closes when the thread ends.
    done: Receiver<()>,
}

impl Pusher {
    pub fn start(endpoint: Endpoint) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let ((bell, rings), (running, done)) = (mpsc::sync_channel(1), mpsc::channel::<()>());
        let pusher = Self { shared: Arc::clone(&shared), bell, done };
        std::thread::Builder::new().name("otlp".into()).spawn(move || {
            let (_running, mut was_failing) = (running, false);
            for metrics in rings.iter().filter_map(|()| shared.waiting.lock().ok()?.take()) {
                let outcome = endpoint.push(&metrics, PATIENCE);
                shared.failures.fetch_add(outcome.is_err().into(), Relaxed);
                if let (Err(error), false) = (&outcome, was_failing) {
                    log::warn!("{error:#}");
                }
                was_failing = outcome.is_err();
            }
        })?;
        Ok(pusher)
    }

    pub fn offer(&self, metrics: Arc<Metrics>) {
        if let Ok(mut waiting) = self.shared.waiting.lock() {
            *waiting = Some(metrics);
        }
        // If the bell has rung already, that ring will do.
        let _ = self.bell.try_send(());
    }

    pub fn failures(&self) -> u64 {
        self.shared.failures.load(Relaxed)
    }

    pub fn stop(self) {
        drop(self.bell);
        let _ = self.done.recv_timeout(LAST_MOMENT);
    }
}
