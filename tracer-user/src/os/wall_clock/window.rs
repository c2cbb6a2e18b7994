//! Resolves `since` and `until` to Unix nanoseconds, given the span of a recording.

use std::{fmt, ops::Range, time::Duration};

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, DateTime, Time},
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use super::{Moment, date_and_time, get_time_zone, to_local};

const HOUR_NS: u64 = 3_600_000_000_000;
/// A time of day falls on a date outside the recording only if it is this close to the recording.
const MAX_ADJACENT_DATE_DISTANCE_NS: u64 = 3 * HOUR_NS;
/// A longer window across midnight, such as 03:05 to 02:55, probably has its ends swapped.
const MAX_OVERNIGHT_NS: u64 = 18 * HOUR_NS;

/// The error for a local time that a change of UTC offset repeats or skips.
#[derive(Debug)]
pub struct AmbiguousTime(String);

impl fmt::Display for AmbiguousTime {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for AmbiguousTime {}

fn to_unix_ns(timestamp: Timestamp) -> u64 {
    timestamp.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

fn get_distance_ns(span: &Range<u64>, unix_ns: u64) -> u64 {
    span.start.saturating_sub(unix_ns).max(unix_ns.saturating_sub(span.end))
}

/// One reading of a [`Moment`]. Its error matters only if it is the one selected.
struct Candidate {
    unix_ns: u64,
    error: Option<AmbiguousTime>,
}

impl Candidate {
    fn new(datetime: DateTime, offset: Option<Offset>, span: &Range<u64>) -> Self {
        let zone = offset.map_or_else(get_time_zone, TimeZone::fixed);
        let apply = |offset: Offset| {
            let limit = if datetime.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
            offset.to_timestamp(datetime).unwrap_or(limit)
        };
        let text = datetime.strftime("%F %T");
        let (unix_ns, message) = match zone.to_ambiguous_timestamp(datetime).offset() {
            AmbiguousOffset::Unambiguous { offset } => (to_unix_ns(apply(offset)), None),
            AmbiguousOffset::Gap { before, after } => (
                to_unix_ns(apply(before)),
                Some(format!(
                    "{text} does not exist: the UTC offset changes from {before} to {after}"
                )),
            ),
            AmbiguousOffset::Fold { before, after } => {
                let [first, second] = [before, after].map(|offset| to_unix_ns(apply(offset)));
                let transition = zone.following(apply(before)).next();
                let transition_ns = transition.map_or(second, |it| to_unix_ns(it.timestamp()));
                // A recording on one side of the transition can contain only one of the two.
                let is_ambiguous = span.start < transition_ns && transition_ns < span.end;
                let message = is_ambiguous.then(|| {
                    let [first, second] = [first, second].map(date_and_time);
                    format!("{text} is ambiguous: write \"{first}\" or \"{second}\"")
                });
                let is_second = span.start >= transition_ns || span.contains(&second);
                (if is_second { second } else { first }, message)
            }
        };
        Self { unix_ns, error: message.map(AmbiguousTime) }
    }

    fn into_unix_ns(self) -> Result<u64, AmbiguousTime> {
        self.error.map_or(Ok(self.unix_ns), Err)
    }
}

/// The local dates around `unix_ns`, the latest first.
fn list_dates_around(unix_ns: u64) -> [Date; 5] {
    [2, 1, 0, -1, -2].map(|days| to_local(unix_ns).date().saturating_add(days.days()))
}

/// The last occurrence within `search_span`, or else the nearest.
fn find_time_of_day(
    (time, offset): (Time, Option<Offset>),
    search_span: &Range<u64>,
    span: &Range<u64>,
) -> Candidate {
    let recorded_dates = to_local(search_span.start).date()..=to_local(search_span.end).date();
    list_dates_around(search_span.end)
        .map(|date| Candidate::new(date.to_datetime(time), offset, span))
        .into_iter()
        .min_by_key(|candidate| {
            let distance_ns = get_distance_ns(search_span, candidate.unix_ns);
            let is_plausible = distance_ns <= MAX_ADJACENT_DATE_DISTANCE_NS
                || recorded_dates.contains(&to_local(candidate.unix_ns).date());
            (!is_plausible, distance_ns)
        })
        .expect("the list of dates is not empty")
}

/// The first occurrence at or after `start_ns`.
fn find_next_time_of_day(
    (time, offset): (Time, Option<Offset>),
    start_ns: u64,
    span: &Range<u64>,
) -> Candidate {
    list_dates_around(start_ns)
        .map(|date| Candidate::new(date.to_datetime(time), offset, span))
        .into_iter()
        .min_by_key(|candidate| (candidate.unix_ns < start_ns, candidate.unix_ns))
        .expect("the list of dates is not empty")
}

/// The last daily window from `since` to `until` that overlaps `span`, if there is one.
fn find_daily_window(
    (time, offset): (Time, Option<Offset>),
    until: (Time, Option<Offset>),
    span: &Range<u64>,
) -> Option<(Candidate, Candidate)> {
    list_dates_around(span.end).into_iter().find_map(|date| {
        let start = Candidate::new(date.to_datetime(time), offset, span);
        let end = find_next_time_of_day(until, start.unix_ns, span);
        let is_plausible = time < until.0
            || end.unix_ns.saturating_sub(start.unix_ns) <= MAX_OVERNIGHT_NS
            || (span.contains(&start.unix_ns) && span.contains(&end.unix_ns));
        let overlaps = start.unix_ns < span.end && span.start < end.unix_ns;
        (is_plausible && overlaps).then_some((start, end))
    })
}

impl Moment {
    fn resolve(self, search_span: &Range<u64>, span: &Range<u64>) -> Result<u64, AmbiguousTime> {
        let to_ns = |duration: Duration| duration.as_nanos().try_into().unwrap_or(u64::MAX);
        match self {
            Self::BeforeEnd(duration) => Ok(span.end.saturating_sub(to_ns(duration))),
            Self::AfterStart(duration) => Ok(span.start.saturating_add(to_ns(duration))),
            Self::BeforeNow(duration) => {
                Ok(to_unix_ns(Timestamp::now()).saturating_sub(to_ns(duration)))
            }
            Self::At(timestamp) => Ok(to_unix_ns(timestamp)),
            Self::Local(datetime) => Candidate::new(datetime, None, span).into_unix_ns(),
            Self::TimeOfDay(time, offset) => {
                find_time_of_day((time, offset), search_span, span).into_unix_ns()
            }
        }
    }
}

/// A time range, either end of which may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub since: Option<Moment>,
    pub until: Option<Moment>,
}

impl Window {
    /// In Unix nanoseconds, for a recording that covers `span`.
    pub fn resolve(self, span: &Range<u64>) -> Result<Range<u64>, AmbiguousTime> {
        use Moment::{At, Local, TimeOfDay};
        match (self.since, self.until) {
            (Some(TimeOfDay(since, since_offset)), Some(TimeOfDay(until, until_offset))) => {
                let (since, until) = ((since, since_offset), (until, until_offset));
                let (start, end) = find_daily_window(since, until, span).unwrap_or_else(|| {
                    let start = find_time_of_day(since, span, span);
                    let end = find_time_of_day(until, &(start.unix_ns..start.unix_ns), span);
                    (start, end)
                });
                Ok(start.into_unix_ns()?..end.into_unix_ns()?)
            }
            (Some(since @ (At(_) | Local(_))), Some(TimeOfDay(time, offset))) => {
                let start = since.resolve(span, span)?;
                Ok(start..find_next_time_of_day((time, offset), start, span).into_unix_ns()?)
            }
            (since, until) => {
                let end = until.map_or(Ok(u64::MAX), |until| until.resolve(span, span))?;
                let search_span = span.start.min(end)..span.end.min(end);
                Ok(since.map_or(Ok(0), |since| since.resolve(&search_span, span))?..end)
            }
        }
    }

    /// Why the window selects nothing from a recording that covers `span`.
    pub fn explain_no_data(self, span: &Range<u64>) -> String {
        let requested = match self.resolve(span) {
            Ok(requested) => requested,
            Err(error) => return error.to_string(),
        };
        let [first, last, start, end] =
            [span.start, span.end, requested.start, requested.end].map(date_and_time);
        let window = match (self.since, self.until) {
            (Some(_), Some(_)) if requested.is_empty() => {
                return format!("the window is empty: it is from {start} to {end}");
            }
            (Some(_), Some(_)) => format!("from {start} to {end}"),
            (Some(_), None) => format!("since {start}"),
            (None, Some(_)) => format!("until {end}"),
            (None, None) => return "nothing was recorded".into(),
        };
        if span.start < requested.start && requested.end < span.end {
            format!("nothing was recorded {window}: that is in a gap between {first} and {last}")
        } else {
            format!("nothing was recorded {window}: there is {first} to {last}")
        }
    }
}
