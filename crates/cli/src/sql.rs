//! `dolmen sql`.

use clap::Args;
use dolmen_proto::RunQueryRequest;
use serde_json::{Map, json};

use crate::Session;
use crate::output::{self, Format};

#[derive(Args)]
#[command(after_help = "It never writes. For that, and for scripts, connect psql to a node's SQL port.")]
pub struct Sql {
    /// One SELECT, EXPLAIN or SHOW.
    statement: String,
    /// The most to list.
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    session: Session,
}

impl Sql {
    pub async fn run(self) -> anyhow::Result<()> {
        let answer =
            self.session.ask(RunQueryRequest { statement: self.statement, limit: self.limit }).await?;
        let named = |values: &[dolmen_proto::Value]| {
            let mut row = Map::new();
            for (column, value) in answer.columns.iter().zip(values) {
                // Columns may share a name, and fields may not.
                let mut names = (2..).map(|number| format!("{column}_{number}"));
                let name = Some(column.clone()).filter(|it| !row.contains_key(it));
                let name = name.or_else(|| names.find(|it| !row.contains_key(it))).unwrap_or_default();
                row.insert(name, json!(value));
            }
            row
        };
        let rows = Vec::from_iter(answer.rows.iter().map(|row| named(&row.values)));
        match self.session.output {
            Format::Json => output::json(&rows)?,
            Format::Table => output::table(&rows, &[])?,
        }
        if answer.is_cut {
            eprintln!("These are only the first {} rows. --limit, or psql, gives more.", rows.len());
        }
        Ok(())
    }
}
