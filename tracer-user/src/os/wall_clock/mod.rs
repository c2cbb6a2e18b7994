//! Formats times in this machine's time zone. [`Moment`] parses each of these formats.

mod moment;
#[cfg(test)]
mod tests;
mod window;

use std::ops::Range;

use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

pub use self::{
    moment::Moment,
    window::{AmbiguousTime, Window},
};

#[cfg(not(test))]
fn get_time_zone() -> TimeZone {
    TimeZone::system()
}

#[cfg(test)]
use self::tests::get_time_zone;

fn to_local(unix_ns: u64) -> ZonedDateTime {
    let timestamp = Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    timestamp.to_zoned_datetime(get_time_zone())
}

pub fn date_and_time(unix_ns: u64) -> String {
    to_local(unix_ns).strftime("%F %T %Z").to_string()
}

pub fn rfc_3339(unix_ns: u64) -> String {
    to_local(unix_ns).strftime("%FT%T%.3f%:z").to_string()
}

/// Includes the date only if `span` has more than one, and the zone only in a repeated hour.
pub fn time_within(span: &Range<u64>, unix_ns: u64) -> String {
    let time = to_local(unix_ns);
    let is_one_day = to_local(span.start).date() == to_local(span.end).date();
    let is_repeated = time.time_zone().to_ambiguous_timestamp(time.datetime()).is_ambiguous();
    let format = match (is_one_day, is_repeated) {
        (true, false) => "%T",
        (true, true) => "%T %Z",
        (false, false) => "%F %T",
        (false, true) => "%F %T %Z",
    };
    time.strftime(format).to_string()
}

pub fn utc_offset_seconds(unix_ns: u64) -> i32 {
    to_local(unix_ns).offset().seconds()
}
