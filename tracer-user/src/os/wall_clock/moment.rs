//! Parses the value of `since` or `until`.

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime, Time},
    fmt::strtime,
    tz::{self, Offset, TimeZone},
};

use super::get_time_zone;

const EXPECTED_FORMS: &str = "expected 03:00, 3:55pm, \"2027-01-04 03:00\", a Unix time, now, \
    \"10 min ago\", 10m (before the end) or +10m (after the start)";

/// One end of a window on a recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    BeforeEnd(Duration),
    AfterStart(Duration),
    BeforeNow(Duration),
    /// In the local time zone, unless it has an offset.
    TimeOfDay(Time, Option<Offset>),
    Local(DateTime),
    At(Timestamp),
}

impl Moment {
    pub const NOW: Self = Self::BeforeNow(Duration::ZERO);
}

impl FromStr for Moment {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text == "now" {
            return Ok(Self::NOW);
        }
        let after_now = text.strip_prefix("now").and_then(|it| it.trim_start().strip_prefix('-'));
        if let Some(duration) = after_now.or(text.strip_suffix(" ago")) {
            parse_duration(duration).map(Self::BeforeNow)
        } else if let Some(duration) = text.strip_prefix('+') {
            parse_duration(duration).map(Self::AfterStart)
        } else if let Some(duration) = text.strip_prefix('-') {
            parse_duration(duration).map(Self::BeforeEnd)
        } else if let Some(seconds) = text.strip_prefix('@') {
            Ok(Self::At(Timestamp::strptime("%s%.f", seconds).ok().context(EXPECTED_FORMS)?))
        } else if is_number(text) {
            parse_unix_time(text).map(Self::At)
        } else if humantime::parse_duration(text).is_ok() {
            parse_duration(text).map(Self::BeforeEnd)
        } else {
            text.parse().map(Self::At).or_else(|_| parse_civil_time(text))
        }
    }
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') && text.parse::<f64>().is_ok()
}

/// A number without a unit is seconds, as in tracer's other options.
fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    if is_number(text) {
        let seconds: f64 = text.parse()?;
        ensure!(
            seconds < 1.0 || !text.starts_with('0'),
            "{text} is ambiguous: it may be seconds or hours and minutes, so add a unit"
        );
        return Ok(Duration::try_from_secs_f64(seconds)?);
    }
    let duration = humantime::parse_duration(text).ok().context(EXPECTED_FORMS)?;
    ensure!(!text.contains('M'), "the unit M is ambiguous: write min or months");
    Ok(duration)
}

/// From 2001 to 2286, the number of digits identifies the unit of a Unix time.
fn parse_unix_time(number: &str) -> Result<Timestamp> {
    let digit_count = number.find('.').unwrap_or(number.len());
    Ok(match (digit_count, number.parse::<i64>()) {
        (10, _) => Timestamp::strptime("%s%.f", number)?,
        (13, Ok(milliseconds)) => Timestamp::from_millisecond(milliseconds)?,
        (16, Ok(microseconds)) => Timestamp::from_microsecond(microseconds)?,
        (19, Ok(nanoseconds)) => Timestamp::from_nanosecond(nanoseconds.into())?,
        _ => bail!(
            "{number} is ambiguous: write a duration with its unit ({number}s), a time of day with \
             a colon (15:55), or a date with hyphens (2027-01-04)"
        ),
    })
}

/// Parses `DATE` or `[DATE] TIME [ZONE]`.
fn parse_civil_time(text: &str) -> Result<Moment> {
    let (first_word, rest) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let today = Timestamp::now().to_zoned_datetime(get_time_zone()).date();
    let date = match first_word {
        "today" => Some(today),
        "yesterday" => Some(today.yesterday()?),
        // `%F` alone would take 01-04-27 for a date in the year 1.
        _ => Date::strptime("%F", first_word).ok().filter(|date| date.year() >= 1000),
    };
    let (time, zone_name) = split_time(if date.is_some() { rest.trim_start() } else { text })
        .context(EXPECTED_FORMS)?;
    let datetime = date.unwrap_or(today).to_datetime(time);
    Ok(match (date, zone_name) {
        (None, "") => Moment::TimeOfDay(time, None),
        (None, _) => Moment::TimeOfDay(time, Some(parse_offset(zone_name, datetime)?)),
        (Some(_), "") => Moment::Local(datetime),
        (Some(_), _) => Moment::At(parse_offset(zone_name, datetime)?.to_timestamp(datetime)?),
    })
}

/// The time of day at the start of `text`, and the remaining text.
fn split_time(text: &str) -> Option<(Time, &str)> {
    // Longer formats come first, since each is matched against a prefix.
    const FORMATS: [&str; 5] = ["%I:%M:%S%.f %p", "%I:%M %p", "%I %p", "%H:%M:%S%.f", "%H:%M"];
    FORMATS.iter().find_map(|format| {
        let (fields, length) = strtime::BrokenDownTime::parse_prefix(format, text).ok()?;
        Some((fields.to_time().ok()?, text.get(length..)?.trim_start()))
    })
}

/// The UTC offset that `zone_name`, a numeric offset or an abbreviation, stands for near `datetime`.
fn parse_offset(zone_name: &str, datetime: DateTime) -> Result<Offset> {
    let parse_numeric = |format| strtime::parse(format, zone_name).ok()?.offset();
    if let Some(offset) = ["%:z", "%z", "%:::z"].into_iter().find_map(parse_numeric) {
        return Ok(offset);
    }
    let is_abbreviation = zone_name.bytes().all(|byte| byte.is_ascii_alphabetic());
    ensure!(is_abbreviation && zone_name.len() <= 6, EXPECTED_FORMS);
    if ["Z", "UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(zone_name)) {
        return Ok(Offset::UTC);
    }
    let reference = Offset::UTC.to_timestamp(datetime)?;
    // Samples both sides of a nearby transition, and then the other seasons.
    let find_offset = |zone: &TimeZone| {
        [0, -1, 1, -91, 91, -182, 182].into_iter().find_map(|days| {
            let sample = reference.checked_add(SignedDuration::from_hours(24 * days)).ok()?;
            let info = zone.to_offset_info(sample);
            info.abbreviation().eq_ignore_ascii_case(zone_name).then(|| info.offset())
        })
    };
    if let Some(offset) = find_offset(&get_time_zone()) {
        return Ok(offset);
    }
    // The time may have been printed on a host in another zone.
    let zones = tz::db().available().filter_map(|name| TimeZone::get(name.as_str()).ok());
    let offsets: BTreeSet<_> = zones.filter_map(|zone| find_offset(&zone)).collect();
    match Vec::from_iter(offsets)[..] {
        [offset] => Ok(offset),
        [] => bail!("unknown time zone {zone_name}: write a UTC offset, such as -05:00"),
        [first, .., last] => {
            bail!(
                "time zone {zone_name} is ambiguous: write a UTC offset, such as {first} or {last}"
            )
        }
    }
}
