//! Adds each cut to the metrics and the history, and has a further thread save that.

use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::sync::watch;

use super::{
    history::{History, store::Store},
    published::Published,
    pusher::Pusher,
};
use crate::{
    os::own_process,
    recording::{Loss, Recording},
};

/// How long the last cut may take to reach the disk.
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Keeper {
    pub published: watch::Sender<Arc<Published>>,
    pub pusher: Option<Pusher>,
    pub keep: Duration,
}

impl Keeper {
    fn change(&self, change: impl FnOnce(&mut Published)) {
        let mut next = Published::clone(&self.published.borrow());
        change(&mut next);
        next.stale_at = Instant::now() + 3 * next.interval + Duration::from_secs(5);
        self.published.send_replace(Arc::new(next));
    }

    pub fn publish(&self, cut: Recording) {
        self.change(|next| {
            let metrics = Arc::make_mut(&mut next.metrics);
            metrics.add(&cut);
            metrics.failed_pushes = self.pusher.as_ref().map(Pusher::failures);
            self.pusher.iter().for_each(|pusher| pusher.offer(Arc::clone(&next.metrics)));
            next.history.add(cut);
        });
    }

    pub fn run(self, mut store: Option<Store>, cuts: &mpsc::Receiver<Recording>) -> Result<()> {
        if let Some(history) = store.as_mut().map(Store::load).transpose()? {
            self.change(|next| {
                Arc::make_mut(&mut next.metrics).lost.add(Loss::DamagedHistory, history.holes());
                next.history = history;
            });
        }
        let saver = store.map(Saver::start).transpose()?;
        for cut in cuts {
            self.publish(cut);
            let mut history = self.published.borrow().history.clone();
            let pieces = history.pieces().len();
            history.tidy(self.keep)?;
            saver.iter().for_each(|saver| saver.offer(history.clone()));
            if history.pieces().len() < pieces {
                self.change(|next| next.history = history);
                own_process::give_back_memory();
            }
        }
        let save_result = saver.map_or(Ok(()), Saver::stop);
        self.pusher.into_iter().for_each(Pusher::stop);
        save_result
    }
}

/// A disk that hangs holds up only this thread, for which only the newest history waits.
struct Saver {
    newest: Arc<Mutex<Option<History>>>,
    bell: mpsc::SyncSender<()>,
    /// Receives the result of the last update when the thread exits.
    final_result: mpsc::Receiver<Result<()>>,
}

impl Saver {
    fn start(mut store: Store) -> Result<Self> {
        let newest = Arc::new(Mutex::new(None));
        let ((bell, rings), (result_sender, final_result)) =
            (mpsc::sync_channel(1), mpsc::channel());
        let waiting = Arc::clone(&newest);
        thread::Builder::new().name("disk".into()).spawn(move || {
            let take = |()| waiting.lock().ok()?.take();
            let mut result = Ok(());
            for history in rings.iter().filter_map(take) {
                result = store.update(&history);
            }
            let _ = result_sender.send(result);
        })?;
        Ok(Self { newest, bell, final_result })
    }

    fn offer(&self, history: History) {
        self.newest.lock().into_iter().for_each(|mut newest| *newest = Some(history.clone()));
        // If it is full, it has rung already.
        let _ = self.bell.try_send(());
    }

    fn stop(self) -> Result<()> {
        drop(self.bell);
        match self.final_result.recv_timeout(SAVE_TIMEOUT) {
            Ok(result) => result,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                bail!(
                    "history may be lost: writing to --state-dir timed out after {SAVE_TIMEOUT:?}"
                )
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                bail!("history may be lost: the thread that writes to --state-dir panicked")
            }
        }
    }
}
