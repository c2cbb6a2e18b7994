//! What `tracer run` shows while it traces, and at its end. None of it can hold collection up.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    console::{Stream, Ticker},
    deliver::{Printing, deliver, deliver_with},
    outputs::Outputs,
};
use crate::{
    capture::session::Session,
    recording::{Joiner, Limits, Recording},
    views::{live::View, text},
};

/// Like those of a run that is not cut.
const LIMITS: Limits = Limits { rows: 100_000, intervals: 1024, slices: 216_000 };

/// Each update of the live view copies every row.
const PAUSE_FOR_ROW: Duration = Duration::from_micros(3500);
const LONGEST_PAUSE: Duration = Duration::from_millis(4500);

pub enum Watcher {
    Silent,
    /// With when it is next to be brought up to date.
    Live(View, Instant),
    Progress(Ticker),
    /// Each line has a cut of its own. While the reader is stalled, that grows longer.
    Json(Ticker, Box<Joiner>),
}

impl Watcher {
    pub fn json() -> Self {
        Self::Json(Ticker::new(Stream::Output), Box::new(Joiner::new(LIMITS)))
    }

    /// It is safe to cancel.
    pub async fn until_quit(&mut self) -> Result<()> {
        match self {
            Self::Live(view, _) => view.until_quit().await,
            _ => pending().await,
        }
    }

    /// Must follow the end of an interval.
    pub fn show(
        &mut self,
        session: &mut Session,
        printing: Printing,
        stream: Stream,
    ) -> Result<()> {
        match self {
            Self::Silent => {}
            Self::Live(_, due) if Instant::now() < *due => {}
            Self::Live(view, due) => {
                let recording = session.snapshot()?;
                *due = Instant::now()
                    + (PAUSE_FOR_ROW * recording.rows.len() as u32).min(LONGEST_PAUSE);
                view.show(recording);
            }
            Self::Progress(ticker) => {
                ticker.show(text::progress(
                    &printing.grouping.apply(&session.snapshot()?),
                    stream.width(),
                ))?;
            }
            Self::Json(ticker, earlier) => {
                if ticker.is_ready()? {
                    let cut = session.rotate_recording()?;
                    let line = json_line(&cut, printing);
                    earlier.add(cut);
                    ticker.show(line)?;
                }
            }
        }
        Ok(())
    }

    /// `last` is what the session gave at its end.
    pub fn finish(
        self,
        last: Recording,
        outputs: &Outputs,
        printing: Printing,
        stream: Stream,
    ) -> Result<()> {
        match self {
            Self::Silent | Self::Progress(_) => deliver(&last, outputs, printing, stream),
            Self::Live(view, _) => {
                let printing =
                    Printing { grouping: view.grouping(), ends_with_table: true, ..printing };
                let print = |report: String| {
                    drop(view);
                    stream.show(&report)
                };
                deliver_with(&last, outputs, printing, |shown| printing.text(shown, stream), print)
            }
            Self::Json(mut ticker, mut earlier) => {
                let line = json_line(&last, printing);
                earlier.add(last);
                let print = |line: String| ticker.flush().and_then(|()| Stream::Output.show(&line));
                deliver_with(&earlier.finish().without_pauses(), outputs, printing, |_| line, print)
            }
        }
    }
}

fn json_line(cut: &Recording, printing: Printing) -> String {
    printing.text(&printing.grouping.apply(&cut.clone().without_pauses()), Stream::Output)
}
