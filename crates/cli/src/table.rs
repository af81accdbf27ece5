//! `dolmen table`.

use clap::Subcommand;
use dolmen_model::layout::TableLayout;
use dolmen_proto::{
    FeedPosition, ListRowsRequest, ListTablesRequest, SetTableNamesRequest, WatchChangesRequest,
};
use futures::TryStreamExt;

use crate::druid::Limit;
use crate::import::renamed_table;
use crate::output::{self, Format};
use crate::{Session, Verb};

#[derive(Subcommand)]
pub enum Table {
    /// List tables with their row counts.
    List,
    /// List a table's rows, by primary key.
    Rows {
        /// The table, as NAME or SCHEMA.NAME.
        table: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// Print changes as they are committed, through failovers, until stopped. JSON comes a message to a line.
    Watch {
        /// Only changes to these tables.
        tables: Vec<String>,
        /// Start after this revision [default: now].
        #[arg(long, value_name = "REVISION")]
        after: Option<u64>,
    },
    /// Set the names under which Druid's tables are looked for. No table is renamed.
    SetNames {
        /// The value of druid.metadata.storage.tables.base.
        base: String,
        /// The name of a table that is configured by itself, as `segments=my_segments`.
        #[arg(long, value_name = "SUFFIX=NAME", value_parser = renamed_table)]
        table: Vec<(&'static TableLayout, String)>,
    },
}

impl Verb for Table {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Table::List => session.list(ListTablesRequest::default(), &["schema", "name", "rows"]).await,
            Table::Rows { table, limit } => {
                let (schema, table) = table.split_once('.').unwrap_or(("", &table));
                let limit = limit.count();
                session
                    .list(
                        ListRowsRequest {
                            schema: schema.into(),
                            table: table.into(),
                            limit,
                            ..Default::default()
                        },
                        &[],
                    )
                    .await
            }
            Table::Watch { tables, after } => watch(session, tables, after).await,
            Table::SetNames { base, table } => {
                let names = table.into_iter().map(|(layout, name)| (layout.suffix.into(), name)).collect();
                session
                    .write(SetTableNamesRequest { base, names, request_id: None }, |_| {
                        "The names are set.".into()
                    })
                    .await
            }
        }
    }
}

async fn watch(session: &Session, tables: Vec<String>, after: Option<u64>) -> anyhow::Result<()> {
    let from =
        after.map(|revision| FeedPosition { revision: revision.saturating_add(1), ..Default::default() });
    let mut messages = session.client()?.watch(WatchChangesRequest {
        from,
        tables,
        omit_payloads: session.output == Format::Table,
    });
    while let Some(message) = messages.try_next().await? {
        if session.output == Format::Json {
            output::streamed_json(&message)?;
            continue;
        }
        let commit = format!("{} {} {}", message.revision, message.time, message.user);
        message
            .dropped_tables
            .iter()
            .try_for_each(|table| output::streamed_line(&format!("{commit} drop {table}")))?;
        for change in &message.changes {
            let (verb, row) = match (&change.before, &change.after) {
                (None, row) => ("insert", row),
                (row, None) => ("delete", row),
                (_, row) => ("update", row),
            };
            output::streamed_line(&format!(
                "{commit} {verb} {} {}",
                change.table,
                serde_json::to_string(row)?
            ))?;
        }
    }
    Ok(())
}
