//! `dolmen compaction template`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Subcommand;
use dolmen_proto::{DeleteTemplateRequest, ListTemplatesRequest, PutTemplateRequest};
use futures::TryStreamExt;

use crate::consent::{Consent, DELETE};
use crate::session::Reason;
use crate::{Session, Verb, files, output};

#[derive(Subcommand)]
pub enum Template {
    /// Store a compactInline or compactMsq template. Supervisors that use it follow the change.
    Put {
        /// What a compactCatalog rule names it by.
        id: String,
        /// The template.
        file: PathBuf,
        #[command(flatten)]
        reason: Reason,
    },
    /// Print a template.
    Get {
        /// Its id.
        id: String,
    },
    /// List templates, and the datasources that use them.
    List,
    /// Delete a template that no supervisor uses.
    Delete {
        /// Its id.
        id: String,
        #[command(flatten)]
        reason: Reason,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb for Template {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Template::Put { id, file, reason } => {
                let request = PutTemplateRequest {
                    id,
                    payload: files::json(&file)?,
                    audit: reason.info(),
                    request_id: None,
                };
                session.write(request, |_| "Stored the template.".into()).await
            }
            Template::Get { id } => {
                let found = session
                    .stream(ListTemplatesRequest { id: id.clone(), ..Default::default() })?
                    .try_next()
                    .await?;
                let template = found
                    .filter(|it| it.id == id)
                    .with_context(|| format!("template {id:?} does not exist"))?;
                output::json(&serde_json::from_slice::<serde_json::Value>(&template.payload)?)
            }
            Template::List => session.list(ListTemplatesRequest::default(), &["id", "type", "used_by"]).await,
            Template::Delete { id, reason, consent } => {
                let object = format!("template {id}");
                let request = DeleteTemplateRequest { id, audit: reason.info(), request_id: None };
                consent.remove(session, request, DELETE, |_| object.clone()).await
            }
        }
    }
}
