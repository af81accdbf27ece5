//! Prints tables for people and JSON for programs.

use std::io::{self, BufWriter, Write};
use std::pin::{Pin, pin};
use std::time::Duration;

use clap::ValueEnum;
use futures::{Stream, StreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

/// In a table, JSON is cut to this many characters.
const JSON_CHARACTERS_MAX: usize = 100;

/// A long table is aligned and printed this many rows at a time.
const ROWS_ALIGNED: usize = 10_000;

const QUIET_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// For people.
    Table,
    /// For programs. Every field is there, and a payload that is JSON stands as it is.
    Json,
}

/// Escapes control characters, so that stored text cannot steer a terminal or forge a line.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default())
        } else {
            escaped.push(character)
        }
    }
    escaped
}

/// Returns whether an error means that whoever reads the output, such as `head`, has seen enough.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// A closed pipe ends a stream. Any other command goes on to its work and its verdict.
fn unless_closed(printed: anyhow::Result<()>) -> anyhow::Result<()> {
    printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

pub fn line(text: &str) -> anyhow::Result<()> {
    unless_closed(streamed_line(text))
}

pub fn streamed_line(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(text))?)
}

/// Waits for work. If that takes long, a terminal is shown for how long.
pub async fn waiting<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(result) = tokio::time::timeout(QUIET_WAIT, &mut work).await {
        return result;
    }
    let style =
        ProgressStyle::with_template("{spinner} Working, for {elapsed} now").expect("the template is valid");
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_elapsed(QUIET_WAIT)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(QUIET_WAIT / 5);
    work.await
}

/// Returns a count with its noun.
pub fn count(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    unless_closed(streamed_json(value))
}

pub fn streamed_json(value: &impl Serialize) -> anyhow::Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

pub fn fields(item: &impl Serialize) -> anyhow::Result<()> {
    let mut out = TabWriter::new(io::stdout());
    for (name, value) in serde_json::to_value(item)?.as_object().into_iter().flatten() {
        writeln!(out, "{name}\t{}", text(value))?;
    }
    Ok(out.flush()?)
}

/// A table that is being printed.
pub struct Table {
    out: TabWriter<Vec<u8>>,
    columns: Vec<String>,
    rows: usize,
}

impl Table {
    /// Starts a table of the named fields, or of all that the first row has.
    pub fn new(columns: &[&str]) -> Table {
        Table {
            out: TabWriter::new(Vec::new()),
            columns: columns.iter().map(|&it| it.into()).collect(),
            rows: 0,
        }
    }

    pub fn add(&mut self, item: &impl Serialize) -> anyhow::Result<()> {
        let item = serde_json::to_value(item)?;
        if self.rows == 0 {
            if self.columns.is_empty() {
                self.columns.extend(item.as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
            }
            let headings: Vec<String> =
                self.columns.iter().map(|column| printable(column).to_uppercase()).collect();
            writeln!(self.out, "{}", headings.join("\t"))?;
        }
        let cell = |column: &String| match (&item[column], text(&item[column])) {
            (Value::Array(items), _) if items.iter().all(Value::is_string) => {
                Vec::from_iter(items.iter().map(text)).join("; ")
            }
            (Value::Object(_) | Value::Array(_), json) if json.chars().nth(JSON_CHARACTERS_MAX).is_some() => {
                format!("{json:.JSON_CHARACTERS_MAX$}…")
            }
            (_, text) => text,
        };
        writeln!(self.out, "{}", self.columns.iter().map(cell).collect::<Vec<_>>().join("\t"))?;
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS_ALIGNED) {
            self.print()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        if self.rows == 0 {
            eprintln!("(none)");
        }
        self.print()
    }

    fn print(&mut self) -> anyhow::Result<()> {
        let rows = std::mem::replace(&mut self.out, TabWriter::new(Vec::new())).into_inner()?;
        Ok(io::stdout().write_all(&rows)?)
    }
}

pub fn table<T: Serialize>(items: impl IntoIterator<Item = T>, columns: &[&str]) -> anyhow::Result<()> {
    let mut table = Table::new(columns);
    unless_closed(items.into_iter().try_for_each(|item| table.add(&item)).and_then(|()| table.finish()))
}

/// Prints items as they arrive. If the list fails, its JSON is left open, so nobody takes it for whole.
pub async fn list<T: Serialize>(
    format: Format,
    items: impl Stream<Item = Result<T, dolmen_client::Error>> + Unpin,
    columns: &[&str],
) -> anyhow::Result<()> {
    let mut items = items.peekable();
    waiting(Pin::new(&mut items).peek()).await;
    if format == Format::Table {
        let mut table = Table::new(columns);
        while let Some(item) = items.next().await {
            table.add(&item?)?;
        }
        return table.finish();
    }
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
    let mut is_empty = true;
    while let Some(item) = items.next().await.transpose()? {
        out.write_all(if std::mem::take(&mut is_empty) { b"[\n" } else { b",\n" })?;
        serde_json::to_writer(&mut out, &item).map_err(io::Error::from)?;
    }
    out.write_all(if is_empty { b"[]\n" } else { b"\n]\n" })?;
    Ok(out.flush()?)
}
