//! `dolmen import`, on databases that Druid wrote.

use std::collections::BTreeMap;
use std::io::Read;

use dolmen_client::proto::{self, ListRowsRequest, Row, value::Kind};
use dolmen_dump::{Item, Source, Value};

use crate::support::{Cluster, sample};

/// Returns each table's rows, straight from the source.
fn rows_in(path: &str) -> BTreeMap<String, Vec<Row>> {
    let mut tables: BTreeMap<String, Vec<Row>> = BTreeMap::new();
    let mut current = None;
    for item in Source::open(path.as_ref(), Default::default()).unwrap() {
        match item.unwrap() {
            Item::Table(table) => current = Some(table),
            Item::Row(row) => {
                let table = current.as_ref().unwrap();
                let kinds = row.values.into_iter().map(|value| match value {
                    Value::Null => None,
                    Value::Boolean(value) => Some(Kind::Boolean(value)),
                    Value::Integer(value) => Some(Kind::Integer(value)),
                    Value::Text(value) => Some(Kind::Text(value)),
                    Value::Bytes(value) => Some(Kind::Bytes(value.into())),
                });
                let names = table.columns.iter().map(|column| column.name.clone());
                let values = names.zip(kinds.map(|kind| proto::Value { kind })).collect();
                tables.entry(table.name.to_lowercase()).or_default().push(Row { values });
            }
            _ => {}
        }
    }
    tables
}

#[tokio::test]
async fn each_sample_reads_back_identically_from_every_node() {
    for name in ["pg_dump-28.sql.gz", "pg_dump-37.sql.gz", "export-metadata-37"] {
        let cluster = Cluster::empty(&[]);
        cluster.ok(&["cluster", "init", "--import"]);
        cluster.refuses(&["segment", "list"], "waiting for its import");
        cluster.ok(&["import", &sample(name)]);

        let source = rows_in(&sample(name));
        assert!(source["druid_segments"].len() > 50, "{name}");
        for (table, expected) in source {
            for id in 1..=3 {
                let request = ListRowsRequest { table: table.clone(), ..Default::default() };
                let stored = cluster.client_of(&[id]).collect(request).await.unwrap();
                assert_eq!(stored.len(), expected.len(), "{table} of {name} on node {id}");
                for row in &expected {
                    let is_same = |other: &Row| row.values.iter().all(|(key, it)| other.values[key] == *it);
                    assert!(stored.iter().any(is_same), "{table} of {name} on node {id} lacks {row:?}");
                }
            }
        }
        cluster.assert_identical().await;
    }
}

fn dump() -> String {
    let mut text = String::new();
    let file = std::fs::File::open(sample("pg_dump-37.sql.gz")).unwrap();
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_malformed_row_is_named_and_nothing_is_imported() {
    let cluster = Cluster::new();
    let mut lines: Vec<String> = dump().lines().map(String::from).collect();
    let first_task = lines.iter().position(|line| line.starts_with("COPY public.druid_tasks ")).unwrap() + 1;
    lines[first_task] = lines[first_task].replace("\tf\t", "\tmaybe\t");
    cluster.file("broken.sql", lines.join("\n"));
    cluster.refuses(&["import", "broken.sql"], &format!("broken.sql:{}", first_task + 1));
    assert_eq!(cluster.json(&["table", "list"]), serde_json::json!([]));
}

#[test]
fn stored_rows_are_overwritten_only_when_asked_and_serials_move_on() {
    let cluster = Cluster::new();
    let source = sample("pg_dump-37.sql.gz");
    cluster.ok(&["import", &source]);
    let audited = cluster.json(&["audit", "list"]).as_array().unwrap().len();
    let used = cluster.json(&["segment", "list"]);
    let id = used[0]["id"].as_str().unwrap();
    // Its audit row needs an id that the import has not used.
    cluster.ok(&["segment", "mark-unused", id]);
    assert_eq!(cluster.json(&["audit", "list"]).as_array().unwrap().len(), audited + 1);

    cluster.refuses(&["import", &source], "--overwrite");
    assert_eq!(cluster.json(&["segment", "get", id])["used"], false);
    cluster.ok(&["import", &source, "--overwrite"]);
    assert_eq!(cluster.json(&["segment", "list"]), used);
}

#[test]
fn nothing_makes_druids_tables_look_empty_by_accident() {
    let cluster = Cluster::empty(&[]);
    cluster.ok(&["cluster", "init", "--import"]);
    let dump = dump();
    let without_rows: Vec<&str> = dump.lines().filter(|line| !line.contains('\t')).collect();
    cluster.file("schema.sql", without_rows.join("\n"));
    cluster.refuses(&["import", "schema.sql"], "--allow-no-segments");
    cluster.refuses(&["segment", "list"], "waiting for its import");

    cluster.ok(&["import", &sample("pg_dump-37.sql.gz")]);
    cluster.refuses(&["table", "set-names", "drud"], "has rows");
    cluster.refuses(&["table", "set-names", "druid", "--table", "segments=druid_config"], "one name");
    cluster.file("all.json", cluster.json(&["segment", "list", "--all", "-d", "events"]));
    cluster.refuses(&["segment", "publish", "all.json"], "would make used");
}
