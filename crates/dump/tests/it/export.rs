//! Folders that export-metadata wrote.

use dolmen_dump::{Options, Value};

use crate::support::*;

const TIME: &str = "2024-01-31T00:00:00.000Z";

fn segment(payload: &str, optional: &str) -> String {
    format!("wiki_1,wiki,{TIME},-146136543-09-08T08:23:32.096Z,{TIME},1,v,false,{payload}{optional}\n")
}

#[test]
fn reads_druid_37() {
    let contents = read(&sample("export-metadata-37"), Options::default()).unwrap();
    assert_eq!(
        contents.counts(),
        [("config", 4), ("datasource", 3), ("rules", 4), ("segments", 126), ("supervisors", 8)]
    );
    assert_eq!(contents.tables["datasource"].name, "druid_datasource");
    assert_eq!(contents.rows["datasource"][0][2], bytes(r#"{"type":"object","object":{"0":30}}"#));
    assert_eq!(
        contents.rows["segments"][0][5..8],
        [Value::Boolean(true), text("2027-01-02T16:36:29.259Z"), Value::Boolean(false)]
    );
    assert_eq!(contents.notices, [""; 0]);
}

#[test]
fn takes_payloads_literally_or_as_hex() {
    let contents =
        csv("my_config.csv", "a,\"{\"\"k\"\":\n\"\"\\\\101\\n\"\"}\"\n\"b,c\",3A290A00FF\n").unwrap();
    assert_eq!(
        contents.rows["config"],
        [[text("a"), bytes("{\"k\":\n\"\\\\101\\n\"}")], [text("b,c"), bytes(b":)\n\0\xff")]]
    );
    assert_eq!(contents.lines, [1, 3]);
}

#[test]
fn reads_files_as_people_save_them() {
    for (file, lines) in [
        ("\u{feff}a,{}\r\n\r\nb,\"[]\"\r\n\r\n", [1, 3]),
        ("\n\na,{}\n,\nb,\"[]\"", [3, 5]),
        ("\u{feff}Name, Payload\n\"a\",\"7b7d\"\nb,[]\n", [2, 3]),
    ] {
        let contents = csv("druid_config.csv", file).unwrap();
        assert_eq!(contents.rows["config"], [[text("a"), bytes("{}")], [text("b"), bytes("[]")]], "{file:?}");
        assert_eq!(contents.lines, lines, "{file:?}");
    }
}

#[test]
fn refuses_damaged_files() {
    let config = |file: &[u8]| csv("druid_config.csv", file);
    assert_error(config(b"a,{}\nb,\"{}"), "druid_config.csv:2: a quote is never closed");
    assert_error(
        config(b"a,7B22"),
        "druid_config.csv:1: column druid_config.payload: `{\"` is not valid JSON",
    );
    assert_error(config(b"a,b,{}"), "needs double quotes");
    assert_error(config(b"a;{}"), "fields must be separated by commas");
    assert_error(config(b"a,"), "column druid_config.payload: it is NULL");
    assert_error(config(b"a,\":)\n\xef\xbf\xbd\""), "--use-hex-blobs");
    assert_error(config(b"a,\"[\"\"\xe9\"\"]\""), "the text is not UTF-8");
    assert_error(config(b"\xff\xfea\0,\0"), "druid_config.csv:1: this is not UTF-8 text");
    assert_error(csv("druid_supervisors.csv", "1,a,1/31/2024 0:00,{}"), "`1/31/2024 0:00` is not a time");
}

#[test]
fn sorts_the_files_of_a_folder() {
    let schema = format!("F,{TIME},wiki,{{}},TRUE,{TIME},1\n");
    let state = format!("G,{TIME},wiki,{{}},1,0,{TIME}\n");
    let contents = folder(&[
        ("d_segmentSchemas.csv", schema.as_bytes()),
        ("d_indexingStates.csv", state.as_bytes()),
        ("d_rules.csv", b""),
        ("d_rules_raw.csv", b"x"),
        ("._d_rules.csv", b"x"),
    ])
    .unwrap();
    assert_eq!(contents.counts(), [("indexingstates", 1), ("rules", 0), ("segmentschemas", 1)]);
    assert_eq!(
        contents.rows["segmentschemas"][0][4..],
        [Value::Boolean(true), text(TIME), Value::Integer(1)]
    );
    assert_eq!(contents.columns("indexingstates")[5], "pending");
    assert_eq!(contents.notices[0], "no file is read for Druid's segments table, which every export has");
    assert!(contents.notices.last().unwrap().ends_with("d_rules.csv is empty"));

    assert_error(folder(&[]), "none of Druid's tables");
    assert_error(folder(&[("a_rules.csv", b""), ("b_rules.csv", b"")]), "pass --base a or --base b");
    assert_error(folder(&[("d_rules.csv", b""), ("notes.csv", b"x")]), "pass --skip-table notes");
    assert_error(csv("d_tasks.csv", ""), "does not write Druid's tasks table");
}

#[test]
fn tells_optional_segment_columns_by_their_values() {
    let fingerprint = "AB".repeat(32);
    let naming_it = format!("\"{{\"\"indexingStateFingerprint\"\":\"\"{fingerprint}\"\"}}\"");
    let doubtful = segment("{}", &format!(",{TIME},{fingerprint},"));
    let state_and_upgraded = "indexing_state_fingerprint,upgraded_from_segment_id";
    for (file, expected) in [
        (segment("{}", &format!(",{TIME},wiki_0")), "upgraded_from_segment_id"),
        (segment("{}", ",,,"), state_and_upgraded),
        (segment(&naming_it, &format!(",{TIME},{fingerprint},")), state_and_upgraded),
        (doubtful.clone() + &segment("{}", ",,,wiki_0"), state_and_upgraded),
        (doubtful.clone() + &segment("{}", ",,,7"), "schema_fingerprint,num_rows"),
        (segment("{}", ",,a,b,c,7"), &format!("{state_and_upgraded},schema_fingerprint,num_rows")),
    ] {
        let contents = csv("druid_segments.csv", &file).unwrap();
        assert_eq!(contents.columns("segments")[10..].join(","), expected, "{file}");
    }
    assert_error(csv("druid_segments.csv", &doubtful), "add a first line that names every column");
    assert_error(
        csv("druid_segments.csv", segment("{}", ",7")),
        "druid_segments.csv:1: the row has 10 fields",
    );

    let header = "id,dataSource,created_date,start,end,partitioned,version,used,payload,\
                  used_status_last_updated,schema_fingerprint,num_rows\n";
    let contents = csv("druid_segments.csv", format!("{header}{doubtful}")).unwrap();
    assert_eq!(contents.rows["segments"][0][9..], [text(TIME), text(&fingerprint), Value::Null]);
}
