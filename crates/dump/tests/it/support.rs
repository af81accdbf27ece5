//! Helpers that read a whole source.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use dolmen_dump::{Error, Item, Options, Source, Table, Value};

/// Everything in a source, by table suffix.
#[derive(Debug, Default)]
pub struct Contents {
    pub tables: BTreeMap<&'static str, Table>,
    pub rows: BTreeMap<&'static str, Vec<Vec<Value>>>,
    pub lines: Vec<u64>,
    pub serials: Vec<(&'static str, i64)>,
    pub notices: Vec<String>,
}

impl Contents {
    pub fn counts(&self) -> Vec<(&str, usize)> {
        self.rows.iter().map(|(suffix, rows)| (*suffix, rows.len())).collect()
    }

    pub fn columns(&self, suffix: &str) -> Vec<&str> {
        self.tables[suffix].columns.iter().map(|column| column.name.as_str()).collect()
    }
}

pub fn read(path: &Path, options: Options) -> Result<Contents, Error> {
    let mut source = Source::open(path, options)?;
    let mut contents = Contents::default();
    let mut current = "";
    for item in &mut source {
        match item? {
            Item::Table(table) => {
                current = table.layout.suffix;
                contents.rows.entry(current).or_default();
                contents.tables.insert(current, table);
            }
            Item::Row(row) => {
                contents.lines.push(row.line);
                contents.rows.get_mut(current).unwrap().push(row.values);
            }
            Item::Serial { layout, last_value } => contents.serials.push((layout.suffix, last_value)),
            Item::Notice(notice) => contents.notices.push(notice),
        }
    }
    assert_eq!(source.position(), source.size());
    Ok(contents)
}

/// Reads `source` within a new folder of these files. An error comes back without the folder's path.
fn read_new(files: &[(&str, &[u8])], source: &str, options: Options) -> Result<Contents, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    read(&folder.path().join(source), options).map_err(|error| error.to_string().replace(&prefix, ""))
}

pub fn dump_with(bytes: impl AsRef<[u8]>, options: Options) -> Result<Contents, String> {
    read_new(&[("d.sql", bytes.as_ref())], "d.sql", options)
}

pub fn dump(bytes: impl AsRef<[u8]>) -> Result<Contents, String> {
    dump_with(bytes, Options::default())
}

pub fn folder(files: &[(&str, &[u8])]) -> Result<Contents, String> {
    read_new(files, "", Options::default())
}

pub fn csv(name: &str, bytes: impl AsRef<[u8]>) -> Result<Contents, String> {
    folder(&[(name, bytes.as_ref())])
}

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../samples").join(name)
}

pub fn fixture(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

pub fn text(text: &str) -> Value {
    Value::Text(text.to_owned())
}

pub fn bytes(bytes: impl AsRef<[u8]>) -> Value {
    Value::Bytes(bytes.as_ref().to_vec())
}

#[track_caller]
pub fn assert_error(result: Result<Contents, String>, expected: &str) {
    let error = result.map(|contents| contents.counts().len()).expect_err(expected);
    assert!(error.contains(expected), "expected {expected:?} in {error:?}");
}
