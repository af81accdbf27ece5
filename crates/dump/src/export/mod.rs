//! Reads a folder that Druid's `export-metadata` wrote: one CSV file for each table, with no header.

mod field;
mod records;
mod segments;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use dolmen_model::layout::{self, SqlType, TableLayout};

use crate::error::{ARCHIVE, Cause};
use crate::input::Progress;
use crate::names::{self, Names, Qualified, Role};
use crate::{Error, Item, Row, Table, columns, value};
use records::Records;

/// The tables that every release exports, with their columns in the export's order.
const ALWAYS_EXPORTED: [(&TableLayout, &[&str]); 5] = [
    (&layout::SEGMENTS, &segments::FIXED),
    (&layout::RULES, &["id", "datasource", "version", "payload"]),
    (&layout::CONFIG, &["name", "payload"]),
    (&layout::OFFSETS, &["datasource", "created_date", "commit_metadata_payload", "commit_metadata_sha1"]),
    (&layout::SUPERVISORS, &["id", "spec_id", "created_date", "payload"]),
];

/// The tables that only releases after 37 may export.
const SOMETIMES_EXPORTED: [(&TableLayout, &[&str]); 2] = [
    (
        &layout::SEGMENT_SCHEMAS,
        &[
            "fingerprint",
            "created_date",
            "datasource",
            "payload",
            "used",
            "used_status_last_updated",
            "version",
        ],
    ),
    (
        &layout::INDEXING_STATES,
        &[
            "fingerprint",
            "created_date",
            "datasource",
            "payload",
            "used",
            "pending",
            "used_status_last_updated",
        ],
    ),
];

/// A file that is still to be read.
struct TableFile {
    path: PathBuf,
    bytes: u64,
    name: String,
    layout: &'static TableLayout,
    columns: &'static [&'static str],
}

pub(crate) struct Reader {
    files: VecDeque<TableFile>,
    current: Option<(Table, Records)>,
    /// Items that are ready to be yielded.
    items: VecDeque<Item>,
    progress: Progress,
}

impl Reader {
    pub(crate) fn open(folder: &Path, mut names: Names, progress: Progress) -> Result<Reader, Error> {
        let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = entries.map_err(|error| Error::unreadable(folder, &error))?;
        paths.sort();
        if paths.iter().any(|path| path.ends_with("toc.dat")) {
            return Err(Error::whole(folder, ARCHIVE));
        }
        let mut reader = Reader { files: VecDeque::new(), current: None, items: VecDeque::new(), progress };
        for path in paths {
            reader.add_file(path, &mut names)?;
        }
        names.finish().map_err(|cause| Error::whole(folder, cause))?;
        for (layout, _) in ALWAYS_EXPORTED {
            if !reader.files.iter().any(|file| file.layout == layout) {
                let notice =
                    format!("no file is read for Druid's {} table, which every export has", layout.suffix);
                reader.items.push_back(Item::Notice(notice));
            }
        }
        Ok(reader)
    }

    /// Returns the size of the files that have not been started.
    pub(crate) fn bytes_total(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    fn add_file(&mut self, path: PathBuf, names: &mut Names) -> Result<(), Error> {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // The raw files are the export's own first pass. Hidden ones come from editors and file managers.
        if file_name.starts_with('.') || file_name.ends_with("_raw.csv") {
            return Ok(());
        }
        let Some(name) = file_name.strip_suffix(".csv") else {
            self.items
                .push_back(Item::Notice(format!("{} is not a CSV file and is left out", path.display())));
            return Ok(());
        };
        let table = Qualified { schema: None, name: name.to_owned() };
        let layout = match names.resolve(&table).map_err(|cause| Error::whole(&path, cause))? {
            Role::Druid(layout) => layout,
            Role::Foreign if Records::open(&path, Progress::default())?.advance()? => {
                return Err(Error::whole(&path, names::foreign_rows(&table)));
            }
            Role::Foreign | Role::Skipped => {
                self.items.push_back(Item::Notice(names::left_out(&table)));
                return Ok(());
            }
        };
        let mut exported = ALWAYS_EXPORTED.into_iter().chain(SOMETIMES_EXPORTED);
        let Some((_, columns)) = exported.find(|(exported, _)| *exported == layout) else {
            let cause = format!(
                "export-metadata does not write Druid's {} table; pass --skip-table {name}, or use pg_dump",
                layout.suffix
            );
            return Err(Error::whole(&path, cause));
        };
        let bytes = path.metadata().map_err(|error| Error::unreadable(&path, &error))?.len();
        self.files.push_back(TableFile { path, bytes, name: table.name, layout, columns });
        Ok(())
    }

    pub(crate) fn next_item(&mut self) -> Result<Option<Item>, Error> {
        if self.items.is_empty() {
            if let Some((table, records)) = &mut self.current
                && records.advance()?
            {
                return row(table, records).map(Some);
            }
            let Some(file) = self.files.pop_front() else { return Ok(None) };
            self.start(&file)?;
        }
        Ok(self.items.pop_front())
    }

    /// Reads a file's first record, which settles its columns.
    fn start(&mut self, file: &TableFile) -> Result<(), Error> {
        let mut records = Records::open(&file.path, self.progress.clone())?;
        let first = if records.advance()? { records.fields() } else { Vec::new() };
        let header = header(file.layout, &first).map_err(|cause| records.error(cause))?;
        let first_is_row = header.is_none() && !first.is_empty();
        let names = match header {
            Some(names) => names,
            None => {
                let mut names = file.columns.to_vec();
                if *file.layout == layout::SEGMENTS && first.len() > names.len() {
                    names.extend(segments::optional_columns(&file.path, first.len() - names.len())?);
                }
                names.into_iter().map(str::to_owned).collect()
            }
        };
        let own_type = |column: &str| {
            self.items.push_back(Item::Notice(columns::read_as_text(&file.name, column)));
            SqlType::Text
        };
        let table = columns::bind(file.layout, &file.name, &records.file, &names, own_type)
            .map_err(|cause| records.error(cause))?;
        self.items.push_back(Item::Table(table.clone()));
        if first.is_empty() {
            // An empty table and a failed export look the same, and only the operator knows which it is.
            self.items.push_back(Item::Notice(format!("{} is empty", records.file)));
        }
        if first_is_row {
            self.items.push_back(row(&table, &records)?);
        }
        self.current = Some((table, records));
        Ok(())
    }
}

fn row(table: &Table, records: &Records) -> Result<Item, Error> {
    let values = field::row(table, &records.fields()).map_err(|cause| records.error(cause))?;
    Ok(Item::Row(Row { line: records.line, values }))
}

/// Returns the column names in a record, if it is a header that someone added. A row may have a datasource
/// that is called like a column, but it has no second field of that kind.
fn header(layout: &TableLayout, fields: &[&[u8]]) -> Result<Option<Vec<String>>, Cause> {
    let names_column = |field: &[u8]| {
        layout.columns.iter().any(|column| field.trim_ascii().eq_ignore_ascii_case(column.name.as_bytes()))
    };
    if fields.iter().filter(|field| names_column(field)).count() < 2 {
        return Ok(None);
    }
    let names = fields.iter().map(|field| match value::utf8(field)?.trim() {
        "" => Err("the header has a column with no name".to_owned()),
        name => Ok(name.to_lowercase()),
    });
    names.collect::<Result<_, _>>().map(Some)
}
