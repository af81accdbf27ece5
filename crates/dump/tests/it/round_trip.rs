//! Writes random rows in each form and reads them back, and damages real dumps at random.

use dolmen_dump::Value;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

fn rows() -> impl Strategy<Value = Vec<(String, Vec<u8>)>> {
    vec((r#"[aEN.;,'"$/*\\\n\r\t é😀-]{1,12}"#, vec(any::<u8>(), 0..12)), 1..5)
}

fn values(rows: &[(String, Vec<u8>)]) -> Vec<Vec<Value>> {
    rows.iter().map(|(name, payload)| vec![text(name), bytes(payload)]).collect()
}

fn bytea(payload: &[u8], as_hex: bool) -> String {
    if as_hex {
        return format!("\\x{}", hex::encode(payload));
    }
    let escape = |byte: &u8| match byte {
        b'\\' => "\\\\".to_owned(),
        b' '..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    payload.iter().map(escape).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn copy(rows in rows(), as_hex: bool) {
        let escape = |text: &str| {
            text.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t")
        };
        let mut file = "COPY druid_config FROM stdin;\n".to_owned();
        for (name, payload) in &rows {
            file += &format!("{}\t{}\n", escape(name), escape(&bytea(payload, as_hex)));
        }
        prop_assert_eq!(&dump(file + "\\.\n").unwrap().rows["config"], &values(&rows));
    }

    #[test]
    fn insert(rows in rows(), as_hex: bool, standard: bool) {
        let backslash = if standard { "\\" } else { "\\\\" };
        let quote = |text: &str| text.replace('\'', "''").replace('\\', backslash);
        let mut file = format!("SET standard_conforming_strings = {standard};\n");
        for (name, payload) in &rows {
            let payload = bytea(payload, as_hex);
            file += &format!("INSERT INTO druid_config VALUES ('{}', '{}');\n", quote(name), quote(&payload));
        }
        prop_assert_eq!(&dump(file).unwrap().rows["config"], &values(&rows));
    }

    #[test]
    fn export(mut rows in rows(), as_hex: bool) {
        let quote = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
        let mut file = String::new();
        for (name, payload) in &mut rows {
            let json = serde_json::json!([name, payload]).to_string();
            file += &format!("{},{}\n", quote(name), if as_hex { hex::encode_upper(&json) } else { quote(&json) });
            *payload = json.into_bytes();
        }
        prop_assert_eq!(&csv("druid_config.csv", file).unwrap().rows["config"], &values(&rows));
    }

    #[test]
    fn damage_never_panics(
        form in prop_oneof![Just("escape.sql"), Just("escape-inserts.sql")],
        changes in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut file = fixture(form).into_bytes();
        for (index, byte) in changes {
            *index.get_mut(&mut file) = byte;
        }
        if let Err(error) = dump(file) {
            prop_assert!(error.starts_with("d.sql:"), "{}", error);
        }
    }

    #[test]
    fn damage_to_an_export_never_panics(changes in vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut file = b"\"one\",\"{\"\"a\"\":[1,\"\"b\"\"]}\"\r\ntwo,7B7D\n".to_vec();
        prop_assert!(csv("druid_config.csv", &file).is_ok());
        for (index, byte) in changes {
            *index.get_mut(&mut file) = byte;
        }
        if let Err(error) = csv("druid_config.csv", file) {
            prop_assert!(error.contains("druid_config.csv"), "{}", error);
        }
    }
}
