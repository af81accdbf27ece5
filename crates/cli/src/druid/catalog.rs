//! `dolmen catalog`.

use std::path::PathBuf;

use bytes::Bytes;
use clap::{Args, Subcommand};
use dolmen_proto::*;

use crate::consent::{Consent, DELETE};
use crate::{Session, Verb, files};

#[derive(Subcommand)]
pub enum Catalog {
    /// List definitions.
    List {
        /// Only those in this schema.
        schema: Option<String>,
        /// Only the one with this name.
        name: Option<String>,
    },
    /// Store a new definition.
    Create {
        #[command(flatten)]
        table: Name,
        /// Its type.
        #[arg(long, default_value = "datasource")]
        r#type: String,
        #[command(flatten)]
        parts: Parts,
    },
    /// Change the parts of a definition that are given.
    Update {
        #[command(flatten)]
        table: Name,
        /// Its type.
        #[arg(long)]
        r#type: Option<String>,
        #[command(flatten)]
        parts: Parts,
        /// Mark it as being deleted.
        #[arg(long)]
        deleting: bool,
        /// Only if its update_time is this.
        #[arg(long, value_name = "UPDATE_TIME")]
        expect: Option<i64>,
    },
    /// Delete a definition.
    Delete {
        #[command(flatten)]
        table: Name,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Name {
    /// The schema, such as druid.
    schema: String,
    /// The table's name.
    name: String,
}

#[derive(Args)]
pub struct Parts {
    /// Its properties, as a JSON object.
    #[arg(long, value_name = "FILE")]
    properties: Option<PathBuf>,
    /// Its columns, as a JSON array.
    #[arg(long, value_name = "FILE")]
    columns: Option<PathBuf>,
}

impl Parts {
    fn read(self) -> anyhow::Result<(Bytes, Bytes)> {
        Ok((files::optional_json(self.properties)?, files::optional_json(self.columns)?))
    }
}

fn stored(update_time: i64) -> String {
    format!("The definition is stored, with update_time {update_time}.")
}

impl Verb for Catalog {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let request_id = None;
        match self {
            Catalog::List { schema, name } => {
                let [schema, name] = [schema, name].map(Option::unwrap_or_default);
                let request = ListTableDefsRequest { schema, name, ..Default::default() };
                session.list(request, &["schema", "name", "type", "update_time", "deleting"]).await
            }
            Catalog::Create { table: Name { schema, name }, r#type, parts } => {
                let (properties, columns) = parts.read()?;
                let request = CreateTableDefRequest { schema, name, r#type, properties, columns, request_id };
                session.write(request, |it| stored(it.update_time)).await
            }
            Catalog::Update {
                table: Name { schema, name },
                r#type,
                parts,
                deleting,
                expect: expected_update_time,
            } => {
                let (r#type, (properties, columns)) = (r#type.unwrap_or_default(), parts.read()?);
                let request = UpdateTableDefRequest {
                    schema,
                    name,
                    r#type,
                    properties,
                    columns,
                    deleting,
                    expected_update_time,
                    request_id,
                };
                session.write(request, |it| stored(it.update_time)).await
            }
            Catalog::Delete { table: Name { schema, name }, consent } => {
                let object = format!("the definition of {schema}.{name}");
                let request = DeleteTableDefRequest { schema, name, request_id };
                consent.remove(session, request, DELETE, |_| object.clone()).await
            }
        }
    }
}
