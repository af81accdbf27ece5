//! Reading and comparing retention rules.

use dolmen_model::Rules;
use dolmen_model::rules::DEFAULT_PAYLOAD;

fn parse(text: &str) -> Rules {
    Rules::parse(text.as_bytes()).unwrap()
}

#[test]
fn lists_compare_by_meaning() {
    assert_eq!(parse(r#"[{"type":"loadForever"}]"#), Rules::parse(DEFAULT_PAYLOAD).unwrap());
    assert_ne!(
        parse(r#"[{"type":"loadForever"}]"#),
        parse(r#"[{"type":"loadForever","useDefaultTierForNull":false}]"#)
    );
    assert_eq!(
        parse(r#"[{"type":"dropByPeriod","period":"P1D"}]"#),
        parse(r#"[{"period":"P1DT0H","includeFuture":true,"type":"dropByPeriod"}]"#)
    );
}

#[test]
fn an_error_names_the_rule() {
    for (rule, cause) in [
        (r#"{"type":"loadForEver"}"#, r#"unknown type "loadForEver""#),
        (r#"{"type":"dropByPeriod"}"#, "period is missing"),
        (r#"{"type":"dropByInterval","interval":"soon"}"#, "interval: invalid interval"),
        (r#"{"type":"loadForever","tieredReplicants":{"hot":-1}}"#, "tieredReplicants: invalid value"),
        ("7", "type is missing"),
    ] {
        let error =
            Rules::parse(format!(r#"[{{"type":"dropForever"}},{rule}]"#).as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(&format!("invalid retention rules: rule at index 1: {cause}")), "{error}");
    }
}
