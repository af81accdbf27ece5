//! `dolmen import`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use dolmen_dump::{Item, Source};
use dolmen_model::layout::TableLayout;
use dolmen_proto::import_rows_request::Part;
use dolmen_proto::value::Kind;
use dolmen_proto::{
    Column, CompareRowsRequest, ImportBatch, ImportEnd, ImportOptions, ImportRow, ImportRowsRequest,
    ImportTable, ImportTotal, ListTablesRequest, Method, Value,
};
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use prost::Message;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use crate::Session;
use crate::output::{self, Format};

const BATCH_BYTES: usize = 256 << 10;

/// Without a terminal to draw a bar on, a line is printed after this many rows.
const ROWS_PER_LINE: u64 = 100_000;

#[derive(Args)]
pub struct Import {
    /// A postgresql:// or mysql:// URL; a plain pg_dump file, gzipped or not; or a folder that Druid's export-metadata
    /// wrote. Other users of this machine can see arguments, so give a password in PGPASSWORD or MYSQL_PWD.
    source: PathBuf,
    /// Then read the source again, and compare every row. If the cluster has rows already, and --overwrite is not
    /// given, only compare.
    #[arg(long)]
    verify: bool,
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
        ensure!(
            self.source.as_os_str() != "-",
            "an import cannot read standard input; save the dump to a file"
        );
        let only_compares = self.verify && !self.overwrite && self.cluster_has_rows().await?;
        let mut report = serde_json::Map::new();
        let is_for_people = self.session.output == Format::Table;
        if !only_compares {
            let imported = self.upload("reading back", |part| part).await.map_err(|error| {
                match error.downcast_ref() {
                    Some(dolmen_client::Error::MayHaveHappened { .. }) => {
                        error.context("run the import again, which is safe")
                    }
                    _ => error.context("nothing was imported"),
                }
            })?;
            if is_for_people {
                output::table(&imported.tables, &[])?;
                let rows = output::count(imported.tables.iter().map(|table| table.rows).sum::<u64>(), "row");
                output::line(&format!("Imported {rows}. Counts and checksums match the source."))?;
            }
            report.extend([
                ("tables".into(), json!(imported.tables)),
                ("revision".into(), imported.revision.into()),
            ]);
        }
        let mut differing = 0;
        if self.verify {
            let partial = self.source.is_dir() || !self.skip_table.is_empty();
            let compared =
                self.upload("comparing", move |part| CompareRowsRequest { part: Some(part), partial }).await;
            let compared =
                compared.map_err(|error| anyhow::anyhow!("the comparison did not finish: {error:#}"))?;
            differing =
                compared.tables.iter().map(|table| table.different + table.missing + table.extra).sum();
            if is_for_people {
                output::table(&compared.tables, &[])?;
                let verdict = (differing == 0).then(|| "Every row is the same as in the source.".to_owned());
                compared.differences.iter().chain(&verdict).try_for_each(|line| output::line(line))?;
            }
            report.insert("comparison".into(), json!(compared));
        }
        if !is_for_people {
            output::json(&report)?;
        }
        let cause = match only_compares {
            true => {
                "nothing was imported, as the cluster has rows; without --verify, the source's are added to them"
            }
            false => "the import stands, but one of the two has changed since, or the cluster had other rows",
        };
        ensure!(
            differing == 0,
            "the cluster and the source differ in {}; {cause}",
            output::count(differing, "row")
        );
        Ok(())
    }

    async fn cluster_has_rows(&self) -> anyhow::Result<bool> {
        let tables = self.session.client()?.collect(ListTablesRequest::default()).await?;
        Ok(tables.iter().any(|table| table.schema == dolmen_druid::tables::SCHEMA && table.rows > 0))
    }

    fn open(&self) -> Result<Source, dolmen_dump::Error> {
        let options = dolmen_dump::Options {
            tables: self.table.clone(),
            base: self.base.clone(),
            skip: self.skip_table.clone(),
        };
        match self.source.to_str().filter(|text| text.contains("://")) {
            Some(url) => Source::connect(url, options),
            None => Source::open(&self.source, options),
        }
    }

    /// Reads the source once, and sends it. `last_step` is what the node does after the last row.
    async fn upload<R: Method>(
        &self,
        last_step: &'static str,
        wrap: impl Fn(ImportRowsRequest) -> R + Send + 'static,
    ) -> anyhow::Result<R::Response> {
        let (client, source) = (self.session.client()?, self.open()?);
        let style = ProgressStyle::with_template("{wide_bar} {percent}% {msg} ({eta} left)")?;
        let bar = ProgressBar::new(source.size()).with_style(style);
        let (parts, queued) = mpsc::channel(4);
        let mut sender = Sender {
            parts,
            bar: bar.clone(),
            last_step,
            totals: BTreeMap::new(),
            batch: Vec::new(),
            batch_bytes: 0,
        };
        let options = ImportOptions {
            overwrite: self.overwrite,
            keep_bad_segments: self.keep_bad_segments,
            allow_no_segments: self.allow_no_segments,
        };
        let (report, mut fault) = oneshot::channel();
        // A fault of the source is reported first. Only then does the stream end, without its totals,
        // which makes the node roll back.
        std::thread::spawn(move || sender.send_all(options, source).map_err(|error| report.send(error)));
        let response = client.upload(ReceiverStream::new(queued).map(wrap)).await;
        bar.finish_and_clear();
        fault.try_recv().map_or_else(|_| Ok(response?), |fault| Err(fault.into()))
    }
}

/// Turns a source into the parts of an import.
struct Sender {
    parts: mpsc::Sender<ImportRowsRequest>,
    bar: ProgressBar,
    last_step: &'static str,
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
                        self.bar.set_position(source.position());
                    }
                    rows += 1;
                    if rows.is_multiple_of(ROWS_PER_LINE) && self.bar.is_hidden() {
                        eprintln!(
                            "{rows} rows, {}% of the source",
                            100 * source.position() / source.size().max(source.position()).max(1)
                        );
                    }
                }
            }
        }
        self.flush();
        self.bar.set_position(source.size());
        self.bar.set_message(self.last_step);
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
