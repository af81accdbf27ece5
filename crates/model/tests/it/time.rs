//! Instants, intervals, periods and granularities, at the edges above all.

use dolmen_model::{Error, Granularity, Instant, Interval, Period};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::support::{interval, seeded};

#[test]
fn instants_parse_from_short_forms() {
    for (text, expected) in [
        ("2024", "2024-01-01T00:00:00.000Z"),
        ("2024-02-29", "2024-02-29T00:00:00.000Z"),
        ("2024-02-29T10", "2024-02-29T10:00:00.000Z"),
        ("2024-02-29T10:05Z", "2024-02-29T10:05:00.000Z"),
        ("2024-01-01T00:00:01.5+05:30", "2023-12-31T18:30:01.500Z"),
        ("2024-01-01T00:00:00.123456789-0800", "2024-01-01T08:00:00.123Z"),
        ("-1-12-31", "-0001-12-31T00:00:00.000Z"),
    ] {
        assert_eq!(text.parse::<Instant>().unwrap().to_string(), expected);
    }
    for text in [
        "",
        "20240101",
        "2023-02-29",
        "2024-13",
        "2024-01-01T24",
        "2024-01-01T10+1",
        "2024-01-01T1Zé",
        "999999999-01",
    ] {
        assert!(text.parse::<Instant>().is_err(), "{text}");
    }
}

#[test]
fn eternity_prints_as_in_druid() {
    let text = "-146136543-09-08T08:23:32.096Z/146140482-04-24T15:36:27.903Z";
    assert_eq!(Interval::ETERNITY.to_string(), text);
    assert_eq!(interval(text), Interval::ETERNITY);
    assert!(interval("0000/9999-12-31T23:59:59.999").compares_as_text());
    assert!(!interval("0000/10000").compares_as_text() && !interval("-1/2024").compares_as_text());
}

#[test]
fn intervals_take_a_period_at_either_end() {
    assert_eq!(interval("2024-01-31/P1M"), interval("2024-01-31/2024-02-29"));
    assert_eq!(interval("PT1.5S/2024"), interval("2023-12-31T23:59:58.5/2024"));
    assert_eq!(
        "2024-02/2024-01".parse::<Interval>().unwrap_err().to_string(),
        r#"invalid interval "2024-02-01T00:00:00.000Z/2024-01-01T00:00:00.000Z": it ends before it starts"#
    );
    for text in ["2024", "P1D/P1D", "2024/P", "2024/2025/2026"] {
        assert!(text.parse::<Interval>().is_err(), "{text}");
    }
}

#[test]
fn periods_keep_their_fields() {
    for text in ["P1Y2M3W4DT5H6M7.008S", "PT0S", "P13M", "PT90M", "P-1D", "PT-0.500S"] {
        assert_eq!(text.parse::<Period>().unwrap().to_string(), text);
    }
    for text in ["", "P", "PT", "P1", "P1D1M", "P1H", "P1.5D", "P9999999999D", "1D"] {
        assert!(text.parse::<Period>().is_err(), "{text}");
    }
}

#[test]
fn granularities_refuse_nonsense_and_endless_work() {
    for json in [
        json!({"type": "period", "period": "PT0S"}),
        json!({"type": "period", "period": "P1D", "timeZone": "Mars/Olympus"}),
        json!({"type": "duration", "duration": 0}),
        json!(7),
    ] {
        assert!(Granularity::try_from(json.clone()).is_err(), "{json}");
    }
    let day: Granularity = "DAY".parse().unwrap();
    assert!(matches!(day.buckets(Interval::ETERNITY), Err(Error::TooManyBuckets { .. })));
    let compound = Granularity::try_from(json!({"type": "period", "period": "P1M2D"})).unwrap();
    assert!(matches!(compound.floor(Instant::MAX), Err(Error::TooManyBuckets { .. })));
}

fn any_instant() -> impl Strategy<Value = Instant> {
    prop_oneof![any::<i64>(), -4_000_000_000_000..4_000_000_000_000_i64].prop_map(Instant::from_millis)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn instants_survive_their_text(instant in any_instant()) {
        prop_assert_eq!(instant.to_string().parse(), Ok(instant));
    }

    #[test]
    fn the_calendar_agrees_with_jiff(seconds in -60_000_000_000..250_000_000_000_i64) {
        let expected = format!("{:.3}", jiff::Timestamp::from_second(seconds).unwrap());
        prop_assert_eq!(Instant::from_millis(seconds * 1000).to_string(), expected);
    }

    #[test]
    fn no_text_panics(text in "[-+0-9PTZYMDSW:./é]{0,24}") {
        let _ = (text.parse::<Instant>(), text.parse::<Interval>(), text.parse::<Period>());
    }

    #[test]
    fn an_instant_lies_between_its_floor_and_its_ceiling(
        instant in any_instant(),
        period in select(vec!["PT0.007S", "PT1H", "PT5H", "P1D", "P2D", "P1W", "P1M", "P3M", "P1Y", "P2147483647Y", "P2147483647W"]),
        zone in select(vec!["UTC", "+05:30", "Europe/Berlin", "America/Sao_Paulo", "Pacific/Apia"]),
        origin in prop::option::of(any_instant()),
    ) {
        let json = json!({"type": "period", "period": period, "timeZone": zone, "origin": origin});
        let granularity = Granularity::try_from(json).unwrap();
        let (floor, ceil) = (granularity.floor(instant).unwrap(), granularity.ceil(instant).unwrap());
        prop_assert!(floor <= instant && instant <= ceil);
        prop_assert_eq!(granularity.floor(floor), Ok(floor));
        prop_assert_eq!(Granularity::try_from(json!(granularity)), Ok(granularity));
    }
}
