//! The commands for Druid's tables, a module to a noun.

pub mod audit;
pub mod catalog;
pub mod config;
pub mod offsets;
pub mod pending;
pub mod rule;
pub mod segment;
pub mod supervisor;
pub mod task;

use clap::Args;
use dolmen_proto::{ListSegmentsRequest, SegmentState};
use futures::TryStreamExt;

use crate::{Session, output};

/// Narrows a list to one datasource.
#[derive(Args)]
pub struct Datasource {
    /// Only this datasource's.
    #[arg(short, long)]
    datasource: Option<String>,
}

impl Datasource {
    pub fn name(self) -> String {
        self.datasource.unwrap_or_default()
    }
}

/// Cuts a list short.
#[derive(Args)]
pub struct Limit {
    /// The most to list.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Limit {
    pub fn count(self) -> u64 {
        self.limit.unwrap_or_default()
    }
}

/// Warns of a datasource's name that is most likely mistyped. An empty one stands for all.
pub async fn warn_if_unknown(session: &Session, datasource: &str) -> anyhow::Result<()> {
    if datasource.is_empty() {
        return Ok(());
    }
    let (datasource, state) = (datasource.to_owned(), SegmentState::Any.into());
    let request =
        ListSegmentsRequest { datasource, state, limit: 1, omit_payloads: true, ..Default::default() };
    if session.stream(request.clone())?.try_next().await?.is_none() {
        let name = output::printable(&request.datasource);
        eprintln!(
            "warning: datasource {name} has no segments; `dolmen segment datasources` lists those that do"
        );
    }
    Ok(())
}
