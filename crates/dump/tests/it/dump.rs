//! Plain pg_dump files.

use std::io::Write;

use dolmen_dump::{Options, Source, VALUE_BYTES_MAX, Value};
use dolmen_model::layout::{self, SqlType};
use flate2::write::GzEncoder;

use crate::support::*;

const FORMS: [&str; 6] = [
    "copy.sql",
    "column-inserts.sql",
    "rows-clean-create.sql",
    "data-inserts.sql",
    "escape.sql",
    "escape-inserts.sql",
];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn config(table: &str, rows: &str) -> String {
    format!("COPY {table} (name, payload) FROM stdin;\n{rows}\\.\n")
}

#[test]
fn reads_druid_37() {
    let contents = read(&sample("pg_dump-37.sql.gz"), Options::default()).unwrap();
    let counts: Vec<usize> = contents.rows.values().map(Vec::len).collect();
    assert_eq!(counts, [46, 4, 3, 1, 2, 4, 126, 3, 8, 2, 30, 0]);
    assert_eq!(contents.columns("segments")[12..], ["num_rows", "schema_fingerprint"]);
    assert_eq!(
        contents.rows["datasource"][0],
        [
            text("clicks"),
            text("2027-01-02T16:39:59.741Z"),
            bytes(r#"{"type":"object","object":{"0":30}}"#),
            text("4F0C7880696EC847329EC433C50F3BF4265D8BD7")
        ]
    );
    assert_eq!(
        contents.serials,
        [("audit", 46), ("segmentschemas", 3), ("supervisors", 8), ("tasklocks", 63), ("upgradesegments", 2)]
    );
    assert_eq!(contents.notices, [""; 0]);
}

#[test]
fn reads_druid_28() {
    let contents = read(&sample("pg_dump-28.sql.gz"), Options::default()).unwrap();
    assert_eq!(contents.tables.len(), 11);
    assert_eq!(contents.columns("segments")[8..], ["payload", "used_status_last_updated"]);
    assert_eq!(contents.columns("tasklogs"), ["id", "task_id", "log_payload"]);
    assert_eq!(contents.notices, [""; 0]);
}

#[test]
fn every_form_gives_the_same_values() {
    for form in FORMS {
        let contents = dump(fixture(form)).unwrap();
        assert_eq!(contents.counts(), [("config", 3), ("tasklocks", 2), ("upgradesegments", 0)], "{form}");
        let config = [
            [text("it's; \"quoted\" \\ \\N $$ /* é😀"), bytes(b"\x00\xff\\'\"\n\r\t")],
            [text("one;\n\\.\n-- two\n\\connect x\n\t\r\x08\x0c\x0b\\"), bytes(r#"{"a":"b\n\"c\""}"#)],
            [text(""), bytes("")],
        ];
        assert_eq!(contents.rows["config"], config, "{form}");
        let locks = [
            [Value::Integer(-1), Value::Null, Value::Null],
            [Value::Integer(5_000_000_000), text("\\N"), bytes("\\N")],
        ];
        assert_eq!(contents.rows["tasklocks"], locks, "{form}");
        assert_eq!(contents.serials, [("tasklocks", 5_000_000_001), ("upgradesegments", 0)], "{form}");
    }
}

#[test]
fn says_what_is_left_out() {
    assert_eq!(
        dump(fixture("copy.sql")).unwrap().notices,
        [
            "`CREATE FUNCTION meta.two() RETURNS integer` is left out",
            "`CREATE FUNCTION meta.wipe() RETURNS void` is left out",
            "`CREATE VIEW meta.names AS` is left out",
            "index by_payload on druid_config is left out",
        ]
    );
}

#[test]
fn a_dump_cut_anywhere_is_an_error() {
    for form in ["copy.sql", "data-inserts.sql"] {
        let whole = fixture(form);
        let end = whole.find("dump complete").unwrap() + "dump complete".len();
        for length in (0..end).rev().step_by(7) {
            assert!(dump(&whole.as_bytes()[..length]).is_err(), "{form} cut at {length}");
        }
    }
    let packed = gzip(fixture("copy.sql").as_bytes());
    assert_error(dump(&packed[..packed.len() - 1]), "the gzip stream is cut short");
    assert_error(dump("COPY druid_config FROM stdin;\na\t\\\\x00\n"), "d.sql:2: the dump is cut short");
}

#[test]
fn reads_files_as_people_save_them() {
    let clean = fixture("copy.sql");
    let (head, tail) = clean.as_bytes().split_at(3000);
    let saved = [
        [gzip(head), gzip(tail)].concat(),
        format!("\u{feff}{clean}\n\n").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.trim_end().into(),
    ];
    for file in saved {
        assert_eq!(dump(file).unwrap().rows, dump(&clean).unwrap().rows);
    }
    assert_error(
        dump(fixture("column-inserts.sql").replace('\n', "\r\n")),
        "CR LF line ends may have altered",
    );
    assert_error(dump(clean.replace('\n', "\r")), "d.sql:1: the lines end in a bare CR");
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_error(dump(utf16), "d.sql:1: this is not UTF-8 text");
}

#[test]
fn refuses_other_kinds_of_file() {
    assert_error(dump(""), "d.sql: the file is empty");
    assert_error(dump(b"PGDMP\x01\x0e\0"), "pg_restore --file");
    assert_error(dump(gzip(b"toc.dat\0\0\0")), "pg_restore --file");
    assert_error(folder(&[("toc.dat", b"PGDMP")]), "pg_restore --file");
    assert_error(dump("-- MySQL dump 10.13\n"), "d.sql:1: this is a MySQL dump");
    assert_error(dump("CREATE TABLE other (a int);"), "none of Druid's tables");
    assert_error(dump("SET client_encoding = 'LATIN1';"), "encoding is `LATIN1`");
    assert_error(dump("hello world;"), "d.sql:1: `hello world;` is not valid SQL");
}

#[test]
fn refuses_statements_that_may_change_data() {
    for statement in [
        "UPDATE druid_config SET name = 'b';",
        "DELETE FROM druid_config;",
        "TRUNCATE druid_config;",
        "DROP TABLE druid_config;",
        "ROLLBACK;",
        "SELECT wipe();",
        "DO $$ BEGIN END $$;",
        "ALTER TABLE druid_config DROP COLUMN payload;",
        "INSERT INTO druid_config SELECT * FROM other;",
        "INSERT INTO druid_config VALUES ('a', '') ON CONFLICT (name) DO UPDATE SET payload = '';",
        "COPY druid_config FROM stdin (FORMAT csv);",
        "COPY druid_config FROM 'file';",
    ] {
        assert_error(dump(config("druid_config", "") + statement), "d.sql:3: the statement `");
    }
    assert_error(dump("\\i other.sql"), "the psql command `\\i other.sql` is not supported");
}

#[test]
fn names_the_line_and_column_of_a_bad_value() {
    let copy = |row: &str| dump(config("druid_config", &format!("a\t\\\\x00\n{row}\n")));
    assert_error(
        copy("b"),
        "d.sql:3: a row of druid_config needs 2 values (name, payload), and this one has 1",
    );
    assert_error(copy("b\t\t\t"), "and this one has 4");
    assert_error(copy("b\t\\N"), "d.sql:3: column druid_config.payload: it is NULL");
    assert_error(copy("b\t\\\\x0g"), "column druid_config.payload: the value is not hex at `g`");
    assert_error(copy("b\t\\\\x001"), "odd number of hex digits");
    assert_error(copy("b\t\\\\9"), "`\\9` is not a BYTEA escape");
    assert_error(copy("\\377\t"), "column druid_config.name: the text is not UTF-8");
    assert_error(copy("\\0\t"), "holds a zero byte");
    assert_error(copy(&("é".repeat(256) + "\t")), "has 256 characters, and the limit is 255");
    assert_eq!(copy(&("é".repeat(255) + "\t\\x41\\101")).unwrap().rows["config"][1][1], bytes("AA"));

    let insert = |row: &str| dump(format!("\nINSERT INTO druid_tasklocks VALUES\n(1, 'a\nb', ''),\n{row};"));
    assert_eq!(insert("(2, NULL, '\\x00'::bytea)").unwrap().lines, [3, 5]);
    assert_error(insert("(9223372036854775808, '', '')"), "d.sql:5: column druid_tasklocks.id: `92");
    assert_error(
        insert("(2, lower('A'), '')"),
        "d.sql:5: column druid_tasklocks.task_id: the value is not a",
    );
    let schema = "INSERT INTO druid_segmentschemas VALUES (1, '', '', '', '', true, '', 2147483648);";
    assert_error(dump(schema), "is not an integer from -2147483648 to 2147483647");
}

#[test]
fn limits_the_size_of_a_value() {
    let file = |size| config("druid_config", &format!("a\t\\\\x{}\n", "00".repeat(size)));
    let contents = dump(file(VALUE_BYTES_MAX)).unwrap();
    assert!(contents.rows["config"][0][1] == Value::Bytes(vec![0; VALUE_BYTES_MAX]));
    assert_error(
        dump(file(VALUE_BYTES_MAX + 1)),
        "d.sql:2: column druid_config.payload: the value is larger",
    );
}

#[test]
fn options_choose_the_tables() {
    let two = config("a_config", "a\t\n") + &config("b_config", "b\t\n");
    let base = |base: &str| Options { base: Some(base.to_owned()), ..Options::default() };
    assert_error(dump(&two), "d.sql:4: the source holds the tables of more than one Druid; pass --base");
    assert_eq!(dump_with(&two, base("B")).unwrap().rows["config"], [[text("b"), bytes("")]]);
    assert_error(dump_with(&two, base("c")), "no table of the source has the base c");
    let schemas = config("x.druid_config", "x\t\n") + &config("y.druid_config", "y\t\n");
    assert_error(dump(&schemas), "pass --base x.druid or --base y.druid");
    assert_eq!(dump_with(&schemas, base("y.druid")).unwrap().rows["config"], [[text("y"), bytes("")]]);
    let databases = config("druid_config", "") + "\\connect other\n" + &config("druid_config", "");
    assert_error(dump(databases), "more than one database");

    let own = config("druid_config", "a\t\n") + &config("settings", "b\t\n");
    assert_error(dump(&own), "d.sql:5: table settings has rows and is not one of Druid's; pass --skip-table");
    let skipped =
        dump_with(&own, Options { skip: vec!["Settings".to_owned()], ..Options::default() }).unwrap();
    assert_eq!(skipped.notices, ["table public.settings is left out"]);
    let renamed = Options { tables: vec![(&layout::CONFIG, "settings".to_owned())], ..Options::default() };
    assert_eq!(dump_with(config("settings", ""), renamed.clone()).unwrap().tables["config"].name, "settings");
    assert_error(dump_with(config("other", ""), renamed), "--table config=settings names no table");
}

#[test]
fn keeps_the_operators_own_columns() {
    let contents = dump(
        "CREATE TABLE druid_config (n integer, payload bytea, name text, at date);
         INSERT INTO druid_config VALUES (-3, 'x', 'a', '2024-01-31');",
    )
    .unwrap();
    let types: Vec<SqlType> =
        contents.tables["config"].columns.iter().map(|column| column.sql_type).collect();
    assert_eq!(types, [SqlType::Integer, SqlType::Bytea, SqlType::Varchar(255), SqlType::Text]);
    assert_eq!(contents.rows["config"], [[Value::Integer(-3), bytes("x"), text("a"), text("2024-01-31")]]);
    assert_eq!(contents.notices.len(), 1);
    assert_error(dump("CREATE TABLE druid_config (name text, payload jsonb);"), "does not have the type");
    assert_error(dump("CREATE TABLE druid_config (name text);"), "lacks column payload");
}

#[test]
fn survives_deep_nesting() {
    let view = format!("CREATE VIEW v AS SELECT {}1;\n", "1 + ".repeat(80));
    assert_eq!(dump(view + &config("druid_config", "")).unwrap().notices.len(), 1);
    assert_error(dump(format!("SELECT {}1;", "1 + ".repeat(100_000))), "d.sql:1: `SELECT 1 + 1");
}

#[test]
fn does_not_guess_the_order_of_segment_columns() {
    let insert = "INSERT INTO druid_segments VALUES ('', '', '', '', '', true, '', true, '', '', 'a', 'b');";
    assert_error(dump(insert), "dump it with --column-inserts");
}

#[test]
fn a_source_can_move_to_another_thread() {
    let source = Source::open(&sample("pg_dump-37.sql.gz"), Options::default()).unwrap();
    assert_eq!(std::thread::spawn(|| source.count()).join().unwrap(), 229 + 12 + 5);
}
