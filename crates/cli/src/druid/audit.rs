//! `dolmen audit`.

use clap::Subcommand;
use dolmen_proto::*;

use crate::session::Reason;
use crate::{Session, Verb};

#[derive(Subcommand)]
pub enum Audit {
    /// List entries, oldest first.
    List {
        /// Only those of this type, such as rules.
        #[arg(long)]
        r#type: Option<String>,
        /// Only those with this key, such as a datasource's name.
        #[arg(long)]
        key: Option<String>,
        /// Only those made in this interval: START/END, a day, a month, or an age such as 7d.
        #[arg(short, long, value_parser = crate::when::interval)]
        interval: Option<String>,
        /// Only this many of the newest, newest first.
        #[arg(long = "limit", alias = "last", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        last: Option<u64>,
    },
    /// Record something that was done elsewhere.
    Add {
        /// What kind of thing was changed.
        r#type: String,
        /// Which one.
        key: String,
        /// The change.
        text: String,
        #[command(flatten)]
        reason: Reason,
    },
}

impl Verb for Audit {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Audit::List { r#type, key, interval, last } => {
                let [r#type, key, interval] = [r#type, key, interval].map(Option::unwrap_or_default);
                let request = ListAuditEntriesRequest {
                    r#type,
                    key,
                    interval,
                    last: last.unwrap_or_default(),
                    ..Default::default()
                };
                session.list(request, &["created_date", "type", "key", "author", "comment"]).await
            }
            Audit::Add { r#type, key, text, reason } => {
                let request = AddAuditEntryRequest {
                    r#type,
                    key,
                    payload: text,
                    audit: reason.info(),
                    request_id: None,
                };
                session.write(request, |_| "The entry is recorded.".into()).await
            }
        }
    }
}
