//! The calendar on virtual time: clock changes, downtime and bad input.

use duemq_calendar::{Cron, CronError, LocalTimeError, next_period, parse_local_time, parse_rfc3339};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn at(text: &str) -> u64 {
    text.parse::<jiff::Timestamp>().unwrap().as_millisecond().try_into().unwrap()
}

#[track_caller]
fn assert_fires(expression: &str, zone: &str, after: &str, expected: &[&str]) {
    let cron = Cron::parse(expression, Some(zone)).unwrap();
    let mut now = at(after);
    for time in expected {
        now = cron.next_after(now).unwrap();
        assert_eq!(now, at(time), "expected {time}");
    }
}

#[test]
fn the_zone_defaults_to_utc_and_the_next_occurrence_is_strictly_later() {
    let cron = Cron::parse("0 9 * * *", None).unwrap();
    let nine = at("2027-01-01T09:00Z");
    assert_eq!(cron.next_after(nine - 1), Some(nine));
    assert_eq!(cron.next_after(nine), Some(at("2027-01-02T09:00Z")));
    assert_eq!(cron.next_after(u64::MAX), None);
}

#[test]
fn a_sixth_field_gives_the_seconds() {
    assert_fires("0/20 * * * * ?", "UTC", "2027-01-01T00:00:20.5Z", &["2027-01-01T00:00:40Z", "2027-01-01T00:01Z"]);
}

#[test]
fn case_and_spacing_do_not_matter() {
    assert_fires(" 0\t9  * * mon-fri\r\n", " asia/tokyo ", "2027-01-01T10:00+09", &["2027-01-04T09:00+09"]);
}

#[test]
fn a_day_and_a_weekday_each_suffice() {
    assert_fires("0 0 5 * 0", "UTC", "2027-01-01T00:00Z", &["2027-01-03T00:00Z", "2027-01-05T00:00Z"]);
}

#[test]
fn a_skipped_time_fires_at_the_end_of_the_gap() {
    for (zone, after, expected) in [
        ("Europe/Berlin", "2027-03-27T12:00Z", ["2027-03-28T03:00+02", "2027-03-29T02:15+02"]),
        ("America/New_York", "2027-03-13T12:00Z", ["2027-03-14T03:00-04", "2027-03-15T02:15-04"]),
        ("Australia/Sydney", "2027-10-02T00:00Z", ["2027-10-03T03:00+11", "2027-10-04T02:15+11"]),
        ("Australia/Lord_Howe", "2027-10-02T00:00Z", ["2027-10-03T02:30+11", "2027-10-04T02:15+11"]),
    ] {
        assert_fires("15 2 * * *", zone, after, &expected);
    }
}

#[test]
fn several_skipped_times_fire_once() {
    let expected = ["2027-03-28T01:45+01", "2027-03-28T03:00+02", "2027-03-28T03:15+02"];
    assert_fires("*/15 * * * *", "Europe/Berlin", "2027-03-28T01:30+01", &expected);
}

#[test]
fn a_skipped_time_fires_even_if_the_gap_ends_on_another_day() {
    assert_fires("30 23 * * SAT", "America/Nuuk", "2027-03-27T12:00Z", &["2027-03-28T00:00-01"]);
    assert_fires("0 12 30 12 *", "Pacific/Apia", "2011-12-01T00:00Z", &["2011-12-31T00:00+14"]);
}

#[test]
fn a_repeated_time_fires_once() {
    for (expression, zone, after, expected) in [
        ("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", ["2027-10-31T02:30+02", "2027-11-01T02:30+01"]),
        ("*/30 1-3 * * *", "Europe/Berlin", "2027-10-31T02:00+02", ["2027-10-31T02:30+02", "2027-10-31T03:00+01"]),
        ("30 2 * * *", "Australia/Sydney", "2027-04-03T00:00Z", ["2027-04-04T02:30+11", "2027-04-05T02:30+10"]),
        ("45 1 * * *", "Australia/Lord_Howe", "2027-04-03T00:00Z", ["2027-04-04T01:45+11", "2027-04-05T01:45+10:30"]),
    ] {
        assert_fires(expression, zone, after, &expected);
    }
}

#[test]
fn a_start_during_the_second_pass_does_not_fire_the_repeated_time() {
    assert_fires("30 2 * * *", "Europe/Berlin", "2027-10-31T02:00+01", &["2027-11-01T02:30+01"]);
    assert_fires("* * 1-3 * * *", "Europe/Berlin", "2027-10-31T02:10+01", &["2027-10-31T03:00+01"]);
}

#[test]
fn an_expression_for_every_hour_keeps_its_pace_through_the_repeated_one() {
    for (zone, change) in [("Europe/Berlin", "2027-10-31T01:00Z"), ("Australia/Lord_Howe", "2027-04-03T15:00Z")] {
        for (expression, period) in [("*/10 * * * *", 600_000), ("0,30 0-23 * * *", 1_800_000)] {
            let (cron, start) = (Cron::parse(expression, Some(zone)).unwrap(), at(change) - 7_200_000);
            for now in (start..start + 14_400_000).step_by(100_000) {
                assert_eq!(cron.next_after(now), Some((now + 1).next_multiple_of(period)), "{expression} in {zone}");
            }
        }
    }
    assert_fires("@hourly", "Europe/Berlin", "2027-10-31T02:00+02", &["2027-10-31T02:00+01", "2027-10-31T03:00+01"]);
}

#[test]
fn a_short_form_fires_when_its_long_form_does() {
    for (short, long) in [
        ("20 6 * * SAT-TUE", "20 6 * * 6,0,1,2"),
        ("20 6 * * 5-1", "20 6 * * FRI,SAT,SUN,MON"),
        ("20 6 * * 7-2", "20 6 * * 0-2"),
        ("20 6 * * MON-SUN/2", "20 6 * * MON,WED,FRI,SUN"),
        ("0 0 5 DEC-MAR *", "0 0 5 1,2,3,12 *"),
        ("58-1 21-3/2 30-2 * *", "0,1,58,59 1,3,21,23 1,2,30,31 * *"),
        ("0 7 * april,Sept Tues-Thursday", "0 7 * 4,9 2-4"),
        ("0 0 7 ? * FridayL", "0 7 * * 5L"),
        ("0 40 3 * * ? *", "40 3 * * *"),
        ("0 0 9 1-7 * +MON", "0 9 * * MON#1"),
        ("0 9 1-7 * +6-0", "0 9 1-7 * +SAT,SUN"),
        ("0 9 1-7 * +FRI-MON", "0 9 1-7 * +5,6,0,1"),
        ("0 0 L-0 * *", "0 0 L * *"),
        ("@hourly", "0 * * * *"),
        (" @Daily ", "0 0 * * *"),
        ("@midnight", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
    ] {
        let [ours, expected] = [short, long].map(|expression| {
            let cron = Cron::parse(expression, None).unwrap();
            std::iter::successors(Some(at("2027-01-01T00:00Z")), |now| cron.next_after(*now))
                .take(80)
                .collect::<Vec<_>>()
        });
        assert_eq!(ours, expected, "{short}");
    }
}

#[test]
fn days_before_the_last_are_counted_in_each_month_that_has_them() {
    let expected = ["2028-01-29T09:00Z", "2028-02-27T09:00Z", "2028-03-29T09:00Z", "2028-04-28T09:00Z"];
    assert_fires("0 0 9 L-2 * ?", "UTC", "2027-12-29T09:00Z", &expected);
    assert_fires("0 0 L-30 * *", "UTC", "2027-01-01T00:00Z", &["2027-03-01T00:00Z", "2027-05-01T00:00Z"]);
    assert!(matches!(Cron::parse("* * * L-29 2 ?", None), Err(CronError::NeverFires { .. })));
}

#[test]
fn a_schedule_ends_with_its_last_year() {
    let expression = "0 0 0 1 1 ? 2030-2031";
    assert_fires(expression, "UTC", "2027-01-01T00:00Z", &["2030-01-01T00:00Z", "2031-01-01T00:00Z"]);
    assert_eq!(Cron::parse(expression, None).unwrap().next_after(at("2031-01-01T00:00Z")), None);
}

#[test]
fn a_form_that_schedulers_read_differently_is_refused_with_the_plain_way() {
    for (expression, advice) in [
        ("0 0 12 ? * 2", "MON in Quartz and TUE in Spring"),
        ("0 0 12 ? * 6L", "FRI in Quartz"),
        ("0 0 12 ? * MON,6#3", "FRI in Quartz"),
        ("0 0 12 * * 1-5 2030", "SUN in Quartz"),
        ("0 0 12 * * */2", "MON,WED,FRI"),
        ("0 0 9 1-7 * MON", "put + before"),
        ("0 9 */2 * MON", "put + before"),
        ("0 9 1,L-2 * *", "stand alone"),
    ] {
        let text = Cron::parse(expression, None).unwrap_err().to_string();
        assert!(text.contains(advice), "{text}");
    }
    assert_fires("0 0 12 * * 2", "UTC", "2027-01-01T00:00Z", &["2027-01-05T12:00Z"]);
    assert_fires("0 0 12 ? * MON#2", "UTC", "2027-01-01T00:00Z", &["2027-01-11T12:00Z"]);
}

#[test]
fn a_pending_schedule_of_such_a_form_goes_on_firing() {
    for (expression, next) in [("0 0 12 ? * 2", "2027-01-05T12:00Z"), ("0 0 9 2 * MON", "2027-01-02T09:00Z")] {
        assert_eq!(Cron::stored(expression, None).unwrap().next_after(at("2027-01-01T00:00Z")), Some(at(next)));
    }
}

#[test]
fn a_local_time_is_read_in_its_zone() {
    for (text, instant) in [
        (" 2040-01-31 09:00:00 ", "2040-01-31T08:00Z"),
        ("2040-07-31T09:00", "2040-07-31T07:00Z"),
        ("2027-03-28 02:30", "2027-03-28T03:00+02"),
        ("2027-10-31 02:30", "2027-10-31T02:30+02"),
    ] {
        assert_eq!(parse_local_time(text, "Europe/Berlin"), Ok(at(instant) as i64), "{text}");
    }
    for text in ["2040-01-31T09:00Z", "2040-01-31T09:00+08:00", "2040-01-31T09:00[Asia/Tokyo]", "20400131", "1/2/2040"]
    {
        assert_eq!(parse_local_time(text, "Europe/Berlin"), Err(LocalTimeError::Invalid { text: text.into() }));
    }
    assert!(matches!(parse_local_time("2040-01-31 09:00", "Mars/Base"), Err(LocalTimeError::UnknownZone { .. })));
}

#[test]
fn downtime_leaves_no_backlog_of_occurrences() {
    assert_fires("0 9 * * *", "Europe/Berlin", "2027-07-19T13:27:11+02", &["2027-07-20T09:00+02"]);
    assert_eq!(next_period(1_000, 300, 1_000_050), 1_000_300);
}

#[test]
fn a_rare_date_is_found() {
    assert_fires("0 0 29 2 *", "UTC", "2096-03-01T00:00Z", &["2104-02-29T00:00Z"]);
    for weekday in 0..7 {
        let cron = Cron::parse(&format!("0 0 * 2 {weekday}#5"), None).unwrap();
        assert!(cron.next_after(at("2027-01-01T00:00Z")).is_some());
    }
}

#[test]
fn an_expression_that_never_fires_is_refused() {
    for expression in ["0 0 30 2 *", "* * * 31 2,4,6,9,11 *"] {
        assert_eq!(Cron::parse(expression, None).unwrap_err(), CronError::NeverFires { expression: expression.into() });
    }
}

#[test]
fn many_ranges_of_years_are_refused_unless_they_are_stored() {
    let with_ranges = |count| format!("0 0 0 1 1 * {}", vec!["2030-4000"; count].join(","));
    assert!(Cron::parse(&with_ranges(8), None).is_ok() && Cron::stored(&with_ranges(9), None).is_ok());
    assert!(Cron::parse(&with_ranges(9), None).unwrap_err().to_string().contains("8 ranges or steps of years"));
}

#[test]
fn an_error_names_the_bad_value() {
    for expression in ["", "* * * *", "0 0 0 1 1 * 2030 1", "61 * * * *", "*/0 * * * *", "@reboot", "é * * * *"] {
        let text = Cron::parse(expression, None).unwrap_err().to_string();
        assert!(text.starts_with(&format!("invalid cron expression {expression:?}: ")), "{text}");
    }
    for zone in ["Mars/Olympus", "", "+02:00", "Etc/Unknown"] {
        assert_eq!(Cron::parse("* * * * *", Some(zone)).unwrap_err(), CronError::UnknownZone { zone: zone.into() });
    }
}

#[test]
fn a_huge_expression_gets_a_short_refusal() {
    let text = Cron::parse(&format!("{}1 * * * *", "1,".repeat(100_000)), None).unwrap_err().to_string();
    assert!(text.len() < 255 && text.ends_with("longer than 1024 bytes"), "{text}");
}

#[test]
fn periods_do_not_drift() {
    assert_eq!(next_period(1_000, 300, 999), 1_000);
    assert_eq!(next_period(1_000, 300, 1_000), 1_300);
    assert_eq!(next_period(1_000, 300, 1_299), 1_300);
    assert_eq!(next_period(1_000, 300, 1_300), 1_600);
    assert_eq!(next_period(1_000, 0, 1_000), 1_001);
    assert_eq!(next_period(1_000, u64::MAX, 1_000), u64::MAX);
}

#[test]
fn a_written_time_needs_an_offset_and_is_rounded_up() {
    assert_eq!(parse_rfc3339(" 1970-01-01T01:00:01+01:00 "), Some(1_000));
    assert_eq!(parse_rfc3339("1970-01-01t00:00:01.000000001z"), Some(1_001));
    assert_eq!(parse_rfc3339("1969-12-31 23:59:59.9985Z"), Some(-1));
    for text in ["2030-01-01T09:00:00", "2030-01-01", "2030-02-30T09:00:00Z", "tomorrow", ""] {
        assert_eq!(parse_rfc3339(text), None, "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn whatever_is_accepted_fires_later(
        expression in r"((\*|[0-7]|[0-3][0-9]|\*/[1-9]|[0-3]-[3-7]|[0-7L*?W#/,+é-]{1,4}) ){5,6}",
        now in 0..10_000_000_000_000_u64,
    ) {
        if let Ok(cron) = Cron::parse(&expression, Some("Australia/Lord_Howe")) {
            prop_assert!(cron.next_after(now) > Some(now));
        }
    }

    #[test]
    fn asking_again_before_an_occurrence_does_not_move_it(
        change in prop::sample::select(vec!["2027-04-03T15:00Z", "2027-10-02T15:30Z"]),
        offset_ms in 0..7_200_000_u64,
        step in 1..60_u8,
    ) {
        let cron = Cron::parse(&format!("*/{step} * * * *"), Some("Australia/Lord_Howe")).unwrap();
        let now = at(change) - 3_600_000 + offset_ms;
        let next = cron.next_after(now).unwrap();
        prop_assert!(next > now);
        prop_assert_eq!(cron.next_after(now.midpoint(next)), Some(next));
        prop_assert_eq!(cron.next_after(next - 1), Some(next));
    }
}
