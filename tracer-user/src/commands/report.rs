//! `tracer report`

use std::{ops::Range, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Args;

use super::{
    console::Stream,
    deliver::deliver,
    options::{NameOptions, OutputOptions, PrintOptions},
};
use crate::{
    os::{
        parallel,
        wall_clock::{Moment, Window},
    },
    recording::{Filter, Loss, Recording, merge::merge},
    serve::parse_segment_span,
};

#[derive(Args)]
pub struct Arguments {
    /// Files that `--output x.json` wrote, pieces of serve's history, or - for standard input; several are merged
    #[arg(required = true, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,
    /// Only this process; may be repeated
    #[arg(short, long, value_delimiter = ',')]
    pid: Vec<u32>,
    #[command(flatten)]
    names: NameOptions,
    /// Only from this time: 03:00, "2027-01-04 03:00", a Unix time, "10 min ago", 10m before the end, or +10m after the start
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<Moment>,
    #[command(flatten)]
    print: PrintOptions,
    #[command(flatten)]
    output: OutputOptions,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let window = Window { since: arguments.since, until: arguments.until };
    let filter = Filter { pids: arguments.pid.clone(), ..arguments.names.filter() };
    if window != Window::default() || !filter.is_empty() {
        arguments.output.spare(&arguments.recordings)?;
    }
    let outputs = arguments.output.open()?;
    let (recordings, skipped_spans) = open_skipping_damaged_segments(&arguments.recordings)?;
    let mut recording = merge(recordings)?.without_pauses();
    let span = recording.span();
    let range = window.resolve(&span)?;
    if window != Window::default() {
        recording = recording.excerpt(&range)?.with_context(|| window.explain_no_data(&span))?;
    }
    let is_in_range = |span: &&Range<u64>| span.start < range.end && range.start < span.end;
    if let Some(run) = recording.runs_mut().next() {
        run.lost.add(Loss::DamagedHistory, skipped_spans.iter().filter(is_in_range).count() as u64);
    }
    filter.apply(&mut recording);
    deliver(&recording, &outputs, arguments.print.printing(), Stream::Output)?;
    // Freeing it piece by piece would only delay the exit.
    std::mem::forget(recording);
    Ok(ExitCode::SUCCESS)
}

/// Also returns the time range of each history segment that was skipped. Any other unreadable file is
/// an error, and so are `paths` with no readable file.
fn open_skipping_damaged_segments(paths: &[PathBuf]) -> Result<(Vec<Recording>, Vec<Range<u64>>)> {
    let results = open_in_parallel(paths)?;
    let has_readable_file = results.iter().any(Result::is_ok);
    let (mut recordings, mut skipped_spans) = (Vec::new(), Vec::new());
    for (path, result) in paths.iter().zip(results) {
        match (result, parse_segment_span(path)) {
            (Err(error), Some(span)) if has_readable_file => {
                log::warn!("skipping a damaged history segment: {error:#}");
                skipped_spans.push(span);
            }
            (result, _) => recordings.push(result?),
        }
    }
    Ok((recordings, skipped_spans))
}

pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Recording>> {
    open_in_parallel(paths)?.into_iter().collect()
}

fn open_in_parallel(paths: &[PathBuf]) -> Result<Vec<Result<Recording>>> {
    let open = |paths: &[PathBuf]| Ok(paths.iter().map(|path| Recording::open(path)).collect());
    let runs: Vec<Vec<_>> = parallel::map_runs(paths, open)?;
    Ok(runs.into_iter().flatten().collect())
}
