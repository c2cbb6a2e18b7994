use std::cell::RefCell;

use super::*;

const SECOND_NS: u64 = 1_000_000_000;
const NEW_YORK: &str = "EST5EDT,M3.2.0,M11.1.0";

thread_local! {
    static TIME_ZONE: RefCell<TimeZone> = const { RefCell::new(TimeZone::UTC) };
}

/// Unit tests do not depend on the machine's time zone.
pub fn get_time_zone() -> TimeZone {
    TIME_ZONE.with_borrow(TimeZone::clone)
}

fn set_time_zone(posix_rule: &str) {
    TIME_ZONE.set(TimeZone::posix(posix_rule).unwrap());
}

fn parse_ns(text: &str) -> u64 {
    text.parse::<Timestamp>().unwrap().as_nanosecond() as u64
}

fn parse_span(start: &str, end: &str) -> Range<u64> {
    parse_ns(start)..parse_ns(end)
}

/// An empty string is an open end.
fn resolve(since: &str, until: &str, span: &Range<u64>) -> anyhow::Result<Range<u64>> {
    let parse = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
    Ok(Window { since: parse(since)?, until: parse(until)? }.resolve(span)?)
}

fn resolve_since(text: &str, span: &Range<u64>) -> u64 {
    resolve(text, "", span).unwrap_or_else(|error| panic!("{text}: {error}")).start
}

fn assert_rejected(text: &str, span: &Range<u64>, expected: &str) {
    let message = resolve(text, "", span).expect_err(text).to_string();
    assert!(message.contains(expected), "{text}: {message}");
}

#[test]
fn every_form_resolves_to_the_same_instant() {
    let span = parse_span("2026-11-01T10:00Z", "2026-11-01T16:00Z");
    let forms = "1h|-1h|-60 min|-3600|+5h|+18000|15:00|15:00:00.000|3pm|3:00pm|3:00:00 PM|15:00Z|\
        16:00+01:00|12:00 -03|20:30 +0530|2026-11-01 15:00|2026-11-01T15:00|2026-11-01 3:00pm|\
        2026-11-01 15:00:00 UTC|2026-11-01T16:00+01:00|2026-11-01 10:00:00 EST|\
        2026-11-01 16:00:00 CET|1793545200|1793545200.000|@1793545200|1793545200000|\
        1793545200000000|1793545200000000000";
    for text in forms.split('|') {
        assert_eq!(resolve_since(text, &span), parse_ns("2026-11-01T15:00Z"), "{text}");
    }
    assert_eq!(resolve_since("2026-11-01", &span), parse_ns("2026-11-01T00:00Z"));
    assert_eq!(resolve_since("12:05am", &span), parse_ns("2026-11-01T00:05Z"));
}

#[test]
fn now_and_ago_refer_to_the_clock_and_not_to_the_recording() {
    let get_now_ns = || Timestamp::now().as_nanosecond() as u64;
    for (text, seconds) in [("now", 0), ("now-10m", 600), ("now - 1h", 3600), ("10 min ago", 600)] {
        let before_ns = get_now_ns();
        let now_ns = resolve_since(text, &(0..SECOND_NS)) + seconds * SECOND_NS;
        assert!((before_ns..=get_now_ns()).contains(&now_ns), "{text}");
    }
}

#[test]
fn ambiguous_and_invalid_forms_are_rejected_with_their_cause() {
    for text in ["15.55", "1555", "0300", "+0300", "20270104", "10M", "2027-01-04 03:00 IST"] {
        assert_rejected(text, &(0..1), "is ambiguous");
    }
    for text in ["soon", "25:00", "13pm", "1/4/2027", "01-04-27", "15:03.250", "inf", "now+", " "] {
        assert_rejected(text, &(0..1), "expected 03:00");
    }
    assert_rejected("03:00 XYZ", &(0..1), "unknown time zone XYZ");
}

#[test]
fn a_repeated_time_needs_a_zone_only_if_the_recording_has_the_transition() {
    set_time_zone(NEW_YORK);
    let [first, second] = ["2026-11-01T05:30Z", "2026-11-01T06:30Z"].map(parse_ns);
    let night = parse_span("2026-11-01T04:00Z", "2026-11-01T08:00Z");
    for text in ["01:30", "2026-11-01 01:30"] {
        assert_rejected(text, &night, "\"2026-11-01 01:30:00 EDT\" or \"2026-11-01 01:30:00 EST\"");
        assert_eq!(resolve_since(text, &(night.start..first + 1)), first);
        assert_eq!(resolve_since(text, &(second - 1..night.end)), second);
    }
    assert!(resolve("00:30", "01:30", &night).is_err());
    assert_eq!(resolve("01:30 EDT", "01:30 EST", &night).unwrap(), first..second);
    let spring = parse_span("2026-03-08T05:00Z", "2026-03-08T09:00Z");
    assert_rejected("02:30", &spring, "2026-03-08 02:30:00 does not exist");
}

#[test]
fn every_printed_time_parses_to_the_same_second() {
    let mut random = fastrand::Rng::with_seed(22);
    let transitions = ["2026-11-01T06:00Z", "2026-03-08T07:00Z", "2026-10-25T01:00Z"].map(parse_ns);
    for rule in
        [NEW_YORK, "UTC0", "CET-1CEST,M3.5.0,M10.5.0/3", "<-03>3", "<+0545>-5:45", "IST-5:30"]
    {
        set_time_zone(rule);
        for transition_ns in transitions.repeat(100) {
            let unix_ns = transition_ns - 7200 * SECOND_NS + random.u64(..14_400) * SECOND_NS;
            let max_margin_ns = [60, 7200, 200_000][random.usize(..3)] * SECOND_NS;
            let span =
                unix_ns - random.u64(..max_margin_ns)..unix_ns + random.u64(1..max_margin_ns);
            let formats = [date_and_time, rfc_3339, |unix_ns: u64| unix_ns.to_string()];
            let texts = formats.map(|format| format(unix_ns));
            for text in texts.into_iter().chain([time_within(&span, unix_ns)]) {
                assert_eq!(resolve_since(&text, &span), unix_ns, "{text} in {rule}");
            }
        }
    }
}

#[test]
fn two_times_of_day_select_the_last_window_that_overlaps_the_recording() {
    let day = parse_span("2027-01-03T02:30Z", "2027-01-04T03:02Z");
    for (since, until, start, end) in [
        ("02:55", "03:05", "2027-01-04T02:55Z", "2027-01-04T03:05Z"),
        ("03:10", "03:20", "2027-01-03T03:10Z", "2027-01-03T03:20Z"),
        ("06:00", "23:00", "2027-01-03T06:00Z", "2027-01-03T23:00Z"),
        ("23:00", "04:05", "2027-01-03T23:00Z", "2027-01-04T04:05Z"),
        ("2027-01-03 02:40", "02:50", "2027-01-03T02:40Z", "2027-01-03T02:50Z"),
    ] {
        assert_eq!(resolve(since, until, &day).unwrap(), parse_span(start, end));
    }
}

#[test]
fn a_window_outside_the_recording_does_not_overlap_it() {
    let span = parse_span("2027-01-04T10:00Z", "2027-01-04T10:05Z");
    let evening = parse_span("2027-01-04T20:00Z", "2027-01-04T20:05Z");
    for (since, until, span) in [
        ("23:00", "", &span),
        ("", "03:00", &evening),
        ("03:05", "02:55", &span),
        ("11:00", "10:30", &span),
        ("23:00", "01:00", &span),
        ("1893514600", "", &span),
        ("", "1793514600", &span),
        ("9999-12-31 23:59", "", &span),
    ] {
        let window = resolve(since, until, span).unwrap();
        assert!(window.start.max(span.start) >= window.end.min(span.end), "{since} to {until}");
    }
    let after_midnight = parse_span("2027-01-04T00:02Z", "2027-01-04T00:30Z");
    assert_eq!(resolve_since("23:55", &after_midnight), parse_ns("2027-01-03T23:55Z"));
}

#[test]
fn a_damaged_time_never_panics() {
    set_time_zone(NEW_YORK);
    for text in ["2027-01-04 03:00:00 -03", "+1m 30s", "3:00pm", "1793514600.5", "now-1m"] {
        crate::os::fuzz::check(text, |text| resolve(text, text, &(9..u64::MAX)).is_ok());
    }
}
