//! What every client command takes, and the calls that they all make in the same way.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use dolmen_client::{Client, Error, Options};
use dolmen_proto::{AuditInfo, Consistency, ListRequest, Method, ReadRequest, RequestId, WriteRequest};
use futures::stream::BoxStream;
use serde::Serialize;

use crate::output::{self, Format, waiting};
use crate::{Verb, files};

/// A noun's verb, with the options for reaching the cluster.
#[derive(Args)]
pub struct Connection<V: Verb> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    session: Session,
}

impl<V: Verb> Connection<V> {
    pub async fn run(self) -> anyhow::Result<()> {
        self.verb.run(&self.session).await
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Session {
    /// The nodes' gRPC addresses, separated by commas.
    #[arg(
        long,
        global = true,
        env = "DOLMEN_ENDPOINTS",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7460"
    )]
    pub endpoints: Vec<String>,
    /// A user's token. Other users of this machine can see arguments, so prefer the variable.
    #[arg(long, global = true, env = "DOLMEN_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The PEM certificate of the authority that signed the nodes' certificates.
    #[arg(long, global = true, env = "DOLMEN_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// How long to keep trying when no node can serve.
    #[arg(long, global = true, env = "DOLMEN_PATIENCE", default_value = "4s", value_parser = crate::when::duration)]
    patience: Duration,
    /// Read what the node has, even if it is stale or has no majority.
    #[arg(long, global = true)]
    local: bool,
    /// Make a write only if none with this id has been made in the last minutes.
    #[arg(long, global = true, value_name = "ID")]
    pub request_id: Option<String>,
    /// How to print the result.
    #[arg(short, long, global = true, default_value = "table")]
    pub output: Format,
}

/// What goes into the audit row.
#[derive(Args)]
pub struct Reason {
    /// Who is responsible, for the audit trail [default: the token's user].
    #[arg(long)]
    author: Option<String>,
    /// Why, for the audit trail.
    #[arg(long)]
    comment: Option<String>,
}

impl Reason {
    pub fn info(self) -> Option<AuditInfo> {
        Some(AuditInfo { author: self.author.unwrap_or_default(), comment: self.comment.unwrap_or_default() })
    }
}

/// Reads `ID`, or `ID@DEADLINE`. With its deadline, a retry that comes too late is never taken for a new request.
fn request_id(text: &str) -> RequestId {
    let with_deadline = text.rsplit_once('@').and_then(|(id, deadline)| Some((id, deadline.parse().ok()?)));
    let (id, deadline_ms) = with_deadline.unwrap_or((text, 0));
    RequestId { id: id.into(), deadline_ms, dry_run: false }
}

impl Session {
    pub fn options(&self) -> anyhow::Result<Options> {
        Ok(Options {
            patience: self.patience,
            authority: self.tls_ca.as_deref().map(files::read).transpose()?.map(Into::into),
        })
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        let token = self.token.as_deref().context("a token is required; set DOLMEN_TOKEN or pass --token (`dolmen dev` and `dolmen cluster init` print the admin's)")?;
        Ok(Client::with_options(&self.endpoints, token, self.options()?)?)
    }

    pub fn with_consistency<R: ReadRequest>(&self, mut request: R) -> R {
        *request.consistency_field() =
            if self.local { Consistency::Local } else { Consistency::Linearizable } as i32;
        request
    }

    pub async fn read<R: ReadRequest>(&self, request: R) -> anyhow::Result<R::Response> {
        Ok(waiting(self.client()?.read(self.with_consistency(request))).await?)
    }

    pub fn stream<R: ListRequest>(
        &self,
        request: R,
    ) -> anyhow::Result<BoxStream<'static, Result<R::Item, Error>>> {
        Ok(self.client()?.list(self.with_consistency(request)))
    }

    /// Prints a list. A table has only the named columns, or all if none are named.
    pub async fn list<R: ListRequest<Item: Serialize>>(
        &self,
        request: R,
        columns: &[&str],
    ) -> anyhow::Result<()> {
        output::list(self.output, self.stream(request)?, columns).await
    }

    pub async fn send<R: WriteRequest>(&self, mut request: R) -> anyhow::Result<R::Response> {
        *request.request_id() = self.request_id.as_deref().map(request_id);
        waiting(self.client()?.write(request)).await.map_err(|error| match &error {
            Error::MayHaveHappened { request_id: Some(RequestId { id, deadline_ms, .. }), .. } => {
                let mut advice =
                    format!("to settle it, run the command again within 15 minutes, with --request-id {id}@{deadline_ms}");
                advice.extend(crate::when::NOW.get().map(|now| format!(", and with each age as the time that it was at {now}")));
                anyhow::Error::new(error).context(advice)
            }
            _ => error.into(),
        })
    }

    /// Makes a write, and prints its response or, for people, a sentence about it.
    pub async fn write<R: WriteRequest<Response: Serialize>>(
        &self,
        request: R,
        sentence: impl FnOnce(&R::Response) -> String,
    ) -> anyhow::Result<()> {
        let response = self.send(request).await?;
        self.conclude(&response, &sentence(&response))
    }

    /// Makes a call that changes nothing, such as a write that is set not to.
    pub async fn ask<R: Method>(&self, request: R) -> anyhow::Result<R::Response> {
        let response = waiting(self.client()?.repeat(request)).await;
        Ok(response.map_err(|error| Error::NotHappened(error.status().clone()))?)
    }

    /// Prints a result or, for people, a sentence about it.
    pub fn conclude(&self, result: &impl Serialize, sentence: &str) -> anyhow::Result<()> {
        match self.output {
            Format::Json => output::json(result),
            Format::Table => output::line(sentence),
        }
    }

    /// Prints one item or, for people, each of its fields on a line.
    pub fn show(&self, item: &impl Serialize) -> anyhow::Result<()> {
        match self.output {
            Format::Json => output::json(item),
            Format::Table => output::fields(item),
        }
    }
}
