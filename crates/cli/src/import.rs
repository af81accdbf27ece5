//! `dolmen import`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use dolmen_dump::{Item, Source};
use dolmen_model::layout::TableLayout;
use dolmen_proto::import_rows_request::Part;
use dolmen_proto::value::Kind;
use dolmen_proto::{
    Column, ImportBatch, ImportEnd, ImportOptions, ImportRow, ImportRowsRequest, ImportTable, ImportTotal,
    Value,
};
use indicatif::{ProgressBar, ProgressStyle};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use crate::Session;
use crate::output::{self, Format};

const BATCH_BYTES: usize = 256 << 10;

/// Without a terminal to draw a bar on, a line is printed after this many rows.
const ROWS_PER_LINE: u64 = 100_000;

#[derive(Args)]
pub struct Import {
    /// A plain pg_dump file, gzipped or not, or a folder that Druid's export-metadata wrote.
    source: PathBuf,
    /// Replace stored rows that have the same key and other values. Without this, they fail the import.
    #[arg(long)]
    overwrite: bool,
    /// Load segments whose payload cannot be read or disagrees with their id. Without this, they fail the import.
    #[arg(long)]
    keep_bad_segments: bool,
    /// Open a cluster that waits for its import even if the source has no segments.
    #[arg(long)]
    allow_no_segments: bool,
    /// The base of the table names to load, if the source holds several Druids.
    #[arg(long)]
    base: Option<String>,
    /// The name of a table that Druid's configuration has changed, as `segments=my_segments`.
    #[arg(long, value_name = "SUFFIX=NAME", value_parser = renamed_table)]
    table: Vec<(&'static TableLayout, String)>,
    /// A table to leave out.
    #[arg(long, value_name = "NAME")]
    skip_table: Vec<String>,
    #[command(flatten)]
    session: Session,
}

pub fn renamed_table(text: &str) -> anyhow::Result<(&'static TableLayout, String)> {
    let (suffix, name) = text.split_once('=').context("expected SUFFIX=NAME")?;
    Ok((dolmen_druid::tables::layout_with_suffix(suffix)?, name.into()))
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.source.as_os_str() != "-",
            "an import cannot read standard input; save the dump to a file"
        );
        let client = self.session.client()?;
        let source = Source::open(
            &self.source,
            dolmen_dump::Options { tables: self.table, base: self.base, skip: self.skip_table },
        )?;
        let style = ProgressStyle::with_template("{wide_bar} {percent}% {msg} ({eta} left)")?;
        let bar = ProgressBar::new(source.bytes_total()).with_style(style);
        let (parts, queued) = mpsc::channel(4);
        let mut sender =
            Sender { parts, bar: bar.clone(), totals: BTreeMap::new(), batch: Vec::new(), batch_bytes: 0 };
        let options = ImportOptions {
            overwrite: self.overwrite,
            keep_bad_segments: self.keep_bad_segments,
            allow_no_segments: self.allow_no_segments,
        };
        let (report, mut fault) = oneshot::channel();
        // A fault of the source is reported first. Only then does the stream end, without its totals,
        // which makes the node roll back.
        std::thread::spawn(move || sender.send_all(options, source).map_err(|error| report.send(error)));
        let imported = client.upload(ReceiverStream::new(queued)).await;
        bar.finish_and_clear();
        if let Ok(fault) = fault.try_recv() {
            return Err(fault).context("nothing was imported");
        }
        let imported = imported.map_err(|error| match error {
            dolmen_client::Error::MayHaveHappened { .. } => {
                anyhow::Error::new(error).context("run the import again, which is safe")
            }
            _ => anyhow::Error::new(error).context("nothing was imported"),
        })?;
        if self.session.output == Format::Json {
            return output::json(&imported);
        }
        output::table(&imported.tables, &[])?;
        let rows = output::count(imported.tables.iter().map(|table| table.rows).sum::<u64>(), "row");
        output::line(&format!("Imported {rows}. Counts and checksums match the source."))
    }
}

/// Turns a source into the parts of an import.
struct Sender {
    parts: mpsc::Sender<ImportRowsRequest>,
    bar: ProgressBar,
    totals: BTreeMap<&'static str, ImportTotal>,
    batch: Vec<ImportRow>,
    batch_bytes: usize,
}

impl Sender {
    /// Fails only if the source does. If the call has ended, that has its own error.
    fn send_all(&mut self, options: ImportOptions, mut source: Source) -> Result<(), dolmen_dump::Error> {
        self.send(Part::Options(options));
        let (mut suffix, mut rows) = ("", 0u64);
        while let Some(item) = source.next().filter(|_| !self.parts.is_closed()) {
            match item? {
                Item::Notice(notice) => {
                    self.bar.suspend(|| eprintln!("note: {}", output::printable(&notice)))
                }
                Item::Serial { layout, last_value } => self.total(layout.suffix).last_serial = last_value,
                Item::Table(table) => {
                    suffix = table.layout.suffix;
                    self.flush();
                    self.bar.set_message(table.name.clone());
                    self.send(Part::Table(table_message(table)));
                }
                Item::Row(row) => {
                    let row = ImportRow {
                        line: row.line,
                        values: row.values.into_iter().map(value_message).collect(),
                    };
                    self.total(suffix).add(&row.values);
                    self.batch_bytes += self.batch.push_mut(row).encoded_len();
                    if self.batch_bytes >= BATCH_BYTES {
                        self.flush();
                        self.bar.set_position(source.bytes_read());
                    }
                    rows += 1;
                    if rows.is_multiple_of(ROWS_PER_LINE) && self.bar.is_hidden() {
                        eprintln!(
                            "{rows} rows, {}% of the source",
                            100 * source.bytes_read() / source.bytes_total().max(1)
                        );
                    }
                }
            }
        }
        self.flush();
        self.bar.set_position(source.bytes_total());
        self.bar.set_message("reading back");
        self.send(Part::End(ImportEnd { totals: self.totals.values().cloned().collect() }));
        Ok(())
    }

    fn total(&mut self, suffix: &'static str) -> &mut ImportTotal {
        self.totals
            .entry(suffix)
            .or_insert_with(|| ImportTotal { suffix: suffix.into(), ..Default::default() })
    }

    fn flush(&mut self) {
        if !self.batch.is_empty() {
            self.batch_bytes = 0;
            let rows = std::mem::take(&mut self.batch);
            self.send(Part::Batch(ImportBatch { rows }));
        }
    }

    fn send(&self, part: Part) {
        _ = self.parts.blocking_send(ImportRowsRequest { part: Some(part) });
    }
}

fn table_message(table: dolmen_dump::Table) -> ImportTable {
    let column = |it: dolmen_dump::Column| Column {
        name: it.name,
        r#type: dolmen_druid::tables::column_type(it.sql_type).to_string(),
    };
    let columns = table.columns.into_iter().map(column).collect();
    ImportTable { suffix: table.layout.suffix.into(), name: table.name, file: table.file, columns }
}

fn value_message(value: dolmen_dump::Value) -> Value {
    let kind = match value {
        dolmen_dump::Value::Null => None,
        dolmen_dump::Value::Boolean(value) => Some(Kind::Boolean(value)),
        dolmen_dump::Value::Integer(value) => Some(Kind::Integer(value)),
        dolmen_dump::Value::Text(value) => Some(Kind::Text(value)),
        dolmen_dump::Value::Bytes(value) => Some(Kind::Bytes(value.into())),
    };
    Value { kind }
}
