//! `dolmen iceberg`.

use std::path::PathBuf;

use anyhow::Context;
use bytes::Bytes;
use clap::Subcommand;
use dolmen_iceberg::resolve::Spec;
use dolmen_proto::{
    IcebergFile, IcebergRead, ListIcebergTablesRequest, ListIngestionsRequest, ResolveIcebergRequest,
    ResolveIcebergResponse, SubmitIngestionRequest, SuspendIngestionRequest, TerminateIngestionRequest,
};
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::consent::{Consent, TERMINATE};
use crate::druid::Datasource;
use crate::output::{self, Format, count};
use crate::session::Reason;
use crate::{Session, Verb, files, when};

#[derive(Subcommand)]
pub enum Iceberg {
    /// List the tables and views of Dolmen's own catalog.
    Tables,
    /// Find the live files of an iceberg input source, and how Druid can read them without its extension.
    ///
    /// A table in any other catalog than Dolmen's own is read with this machine's credentials, and needs no cluster.
    Resolve {
        /// The input source, or a whole task that has one.
        file: PathBuf,
        /// Have a node resolve it, within its warehouses.
        #[arg(long)]
        on_node: bool,
    },
    /// Have what is appended to a table ingested into a datasource, each file once.
    #[command(subcommand)]
    Ingestion(Ingestion),
}

#[derive(Subcommand)]
pub enum Ingestion {
    /// Start an ingestion, or change one.
    Submit {
        /// An index_parallel task with an iceberg input source.
        file: PathBuf,
        /// Where to begin: start, current, or after a snapshot's id [default: where it was, or start].
        #[arg(long, allow_negative_numbers = true)]
        from: Option<String>,
        /// How often to look at the table.
        #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = when::seconds)]
        every: u32,
        #[command(flatten)]
        reason: Reason,
    },
    /// List ingestions, how far each has come, and what holds it up.
    List(Datasource),
    /// Start no more tasks. One that is running goes on.
    Suspend(Named),
    /// Start tasks again, and retry a failed one now.
    Resume(Named),
    /// Remove an ingestion, and with it the record of what it has ingested.
    Terminate {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The datasource that it fills.
    datasource: String,
    #[command(flatten)]
    reason: Reason,
}

impl Verb for Iceberg {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Iceberg::Tables => session.list(ListIcebergTablesRequest::default(), &[]).await,
            Iceberg::Resolve { file, on_node } => {
                print(session.output, &resolve(session, files::json(&file)?, on_node).await?)
            }
            Iceberg::Ingestion(verb) => verb.run(session).await,
        }
    }
}

impl Verb for Ingestion {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let suspend = |Named { datasource, reason }, resume| SuspendIngestionRequest {
            datasource,
            resume,
            audit: reason.info(),
            request_id: None,
        };
        match self {
            Ingestion::Submit { file, from, every, reason } => {
                let (task, from) = (files::json(&file)?, from.unwrap_or_default());
                let request = SubmitIngestionRequest {
                    task,
                    from,
                    poll_seconds: every,
                    audit: reason.info(),
                    request_id: None,
                };
                session
                    .write(request, |it| {
                        format!(
                            "Stored the ingestion into {}. `dolmen iceberg ingestion list` shows how it goes.",
                            it.datasource
                        )
                    })
                    .await
            }
            Ingestion::List(datasource) => {
                let request = ListIngestionsRequest { datasource: datasource.name(), ..Default::default() };
                session
                    .list(
                        request,
                        &[
                            "datasource",
                            "table",
                            "state",
                            "snapshot_id",
                            "files_queued",
                            "files_ingested",
                            "note",
                        ],
                    )
                    .await
            }
            Ingestion::Suspend(named) => {
                session.write(suspend(named, false), |_| "Suspended the ingestion.".into()).await
            }
            Ingestion::Resume(named) => {
                session.write(suspend(named, true), |_| "Resumed the ingestion.".into()).await
            }
            Ingestion::Terminate { named: Named { datasource, reason }, consent } => {
                let object = format!("the ingestion into {datasource}");
                let request =
                    TerminateIngestionRequest { datasource, audit: reason.info(), request_id: None };
                consent.remove(session, request, TERMINATE, |_| object.clone()).await
            }
        }
    }
}

async fn resolve(session: &Session, json: Bytes, on_node: bool) -> anyhow::Result<ResolveIcebergResponse> {
    let spec = Spec::parse(&json)?;
    if !on_node && !spec.needs_node() {
        return Ok(spec.resolve(None, dolmen_druid::input::system_time()).await?);
    }
    let request = session.with_consistency(ResolveIcebergRequest { spec: json, ..Default::default() });
    let pages: Vec<ResolveIcebergResponse> = session.client()?.stream(request).try_collect().await?;
    let (snapshot_id, revision) =
        pages.first().map(|it| (it.snapshot_id, it.revision)).context("the node did not answer")?;
    Ok(ResolveIcebergResponse {
        reads: pages.into_iter().flat_map(|page| page.reads).collect(),
        snapshot_id,
        revision,
    })
}

#[derive(Serialize)]
struct Resolved<'a> {
    snapshot_id: Option<i64>,
    files: Vec<&'a IcebergFile>,
    /// All that Druid needs, if that is one input source.
    input_source: Option<&'a RawValue>,
    reads: Vec<Read<'a>>,
}

/// A read, with its files counted.
#[derive(Serialize)]
struct Read<'a> {
    file_count: usize,
    input_source: Option<&'a RawValue>,
    input_format: Option<&'a RawValue>,
    transform_spec: Option<&'a RawValue>,
    dimension_exclusions: &'a [String],
    task: Option<&'a RawValue>,
}

fn read_of(read: &IcebergRead) -> Read<'_> {
    let [input_source, input_format, transform_spec, task] =
        [&read.input_source, &read.input_format, &read.transform_spec, &read.task]
            .map(|json| serde_json::from_slice(json).ok());
    Read {
        file_count: read.files.len(),
        input_source,
        input_format,
        transform_spec,
        dimension_exclusions: &read.dimension_exclusions,
        task,
    }
}

fn print(format: Format, response: &ResolveIcebergResponse) -> anyhow::Result<()> {
    let files = Vec::from_iter(response.reads.iter().flat_map(|read| &read.files));
    let reads = Vec::from_iter(response.reads.iter().map(read_of));
    if reads.iter().any(|read| {
        read.task.is_none() && (read.transform_spec.is_some() || !read.dimension_exclusions.is_empty())
    }) {
        eprintln!(
            "warning: the input source alone gives wrong rows; use all that each read has, or resolve a whole task"
        );
    }
    if format == Format::Json {
        let input_source = reads.first().filter(|_| reads.len() == 1).and_then(|read| read.input_source);
        return output::json(&Resolved { snapshot_id: response.snapshot_id, files, input_source, reads });
    }
    output::table(&files, &[])?;
    let (files, reads) = (count(files.len(), "file"), count(reads.len(), "read"));
    output::line(&format!("{files} in {reads}. `-o json` prints what to give Druid for each read."))
}
