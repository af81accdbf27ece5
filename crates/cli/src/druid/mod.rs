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
