//! A window on the history, as a request gives it, and as a recording or a page.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

use super::published::Published;
use crate::{
    os::{
        own_process,
        wall_clock::{AmbiguousTime, Moment, Window},
    },
    recording::Recording,
    views::page::{self, Live},
};

const USUAL_PAGE: Duration = Duration::from_secs(300);
/// What the page calls the present.
const PRESENT: Duration = Duration::from_secs(10);

/// The error for a window that has nothing in it.
#[derive(Debug)]
pub struct Missed(String);

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn parse(query: &str) -> Result<Window> {
    let mut window = Window::default();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').context("expected since=TIME or until=TIME")?;
        let end = match name {
            "since" => &mut window.since,
            "until" => &mut window.until,
            _ => bail!("the parameters are since and until"),
        };
        ensure!(end.is_none(), "the parameter {name} is given twice");
        // A form sends a space as a plus, and a person means a plus.
        let [as_typed, as_form] = [value.to_owned(), value.replace('+', " ")]
            .map(|text| percent_decode_str(&text).decode_utf8_lossy().trim().parse());
        *end = (!value.is_empty())
            .then(|| as_typed.or(as_form))
            .transpose()
            .context(name.to_owned())?;
    }
    // The page refreshes only if the window has no end.
    Ok(Window { until: window.until.filter(|&until| until != Moment::NOW), ..window })
}

fn recording(Published { history, .. }: &Published, window: Window) -> Result<Recording> {
    let why = || match history.pieces() {
        _ if history.has_hole_in(window) => "that part of the history is damaged".into(),
        [] => "nothing has been recorded yet".into(),
        _ => window.explain_no_data(&history.span()),
    };
    history.window(window)?.with_context(|| Missed(why()))
}

pub fn json(published: &Published, window: Window) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    recording(published, window)?.write_json(&mut json)?;
    own_process::give_back_memory();
    Ok(json)
}

pub fn page(published: &Published, window: Window) -> Result<Vec<u8>> {
    let window = match window {
        Window { since: None, until: None } => published.history.last(USUAL_PAGE),
        Window {
            since: Some(Moment::BeforeEnd(length) | Moment::BeforeNow(length)),
            until: None,
        } => published.history.last(length),
        _ => window,
    };
    let is_following = window.until.is_none();
    let present =
        published.history.window(published.history.last(PRESENT))?.filter(|_| is_following);
    let (shown, problem) = match recording(published, window) {
        Err(error) if error.is::<Missed>() || error.is::<AmbiguousTime>() => {
            (Recording::default(), Some(error.to_string()))
        }
        shown => (shown?, None),
    };
    // A long window takes long to make, and changes little.
    let every = published
        .interval
        .max(Duration::from_nanos(shown.duration_ns / 120))
        .max(Duration::from_secs(1));
    let live = Live { present: present.as_ref(), problem, refresh: is_following.then_some(every) };
    let mut page = Vec::new();
    page::write(&shown, Some(live), &mut page)?;
    drop((shown, present));
    own_process::give_back_memory();
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_read_from_a_form_or_as_typed() {
        for (encoded, decoded) in [
            ("2027-01-04+03%3A00", "2027-01-04 03:00"),
            ("2027-01-04T04:00+01:00", "2027-01-04 03:00 UTC"),
            ("2027-01-04+00:00:00+-03", "2027-01-04 03:00 UTC"),
            ("%2B5m", "+5m"),
            ("+5m", "+5m"),
            ("10+min+ago", "now-10m"),
            ("3:55+pm", "15:55"),
        ] {
            let moment = Some(decoded.parse().unwrap());
            let window = parse(&format!("since={encoded}&until={encoded}")).unwrap();
            assert_eq!(window, Window { since: moment, until: moment }, "{encoded}");
        }
        for query in ["", "since=&until=", "until=now"] {
            assert_eq!(parse(query).unwrap(), Window::default());
        }
        for query in ["since=soon", "from=5m", "since:5m", "since=1m&since=2m", "since=15.55"] {
            assert!(parse(query).is_err(), "{query}");
        }
        crate::os::fuzz::check("since=10m&until=03%3A00", |query| parse(query).is_ok());
    }
}
