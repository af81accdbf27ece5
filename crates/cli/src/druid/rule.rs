//! `dolmen rule`.

use std::path::PathBuf;

use clap::Subcommand;
use dolmen_proto::*;

use super::{Datasource, Limit};
use crate::consent::Consent;
use crate::output::count;
use crate::session::Reason;
use crate::{Session, Verb, files};

#[derive(Subcommand)]
pub enum Rule {
    /// List the current rules of each datasource. Those of `_default` follow every datasource's own.
    List(Datasource),
    /// Set a datasource's rules.
    Set {
        /// The datasource, or `_default`.
        datasource: String,
        /// A JSON array of Druid's rules.
        file: PathBuf,
        #[command(flatten)]
        reason: Reason,
        #[command(flatten)]
        consent: Consent,
    },
    /// List every version of a datasource's rules, newest first.
    History {
        /// The datasource, or `_default`.
        datasource: String,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show which rule applies to a segment.
    Match {
        /// The id of a stored segment.
        #[arg(required_unless_present = "datasource", conflicts_with = "datasource")]
        segment: Option<String>,
        /// The datasource of any segment.
        #[arg(short, long, requires = "interval")]
        datasource: Option<String>,
        /// Its interval: START/END, a day, a month, or an age such as 7d.
        #[arg(short, long, requires = "datasource", value_parser = crate::when::interval)]
        interval: Option<String>,
        /// The time that periods are counted back from [default: now].
        #[arg(long, value_name = "TIME", value_parser = crate::when::time_field)]
        now: Option<String>,
    },
}

impl Verb for Rule {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Rule::List(datasource) => {
                session
                    .list(ListRulesRequest { datasource: datasource.name(), ..Default::default() }, &[])
                    .await
            }
            Rule::Set { datasource, file, reason, consent } => {
                let request = SetRulesRequest {
                    datasource,
                    payload: files::json(&file)?,
                    audit: reason.info(),
                    request_id: None,
                };
                let effect = |it: &SetRulesResponse| {
                    let dropped = count(it.dropped, "used segment");
                    format!("set rules for {} under which Druid would drop {dropped}", request.datasource)
                };
                if !consent.rehearse(session, &request, effect).await? {
                    return Ok(());
                }
                let sentence = |it: &SetRulesResponse| match it.changed {
                    true => format!("The rules are set, as version {}.", it.version),
                    false => format!("These rules are in force already, as version {}.", it.version),
                };
                session.write(request, sentence).await
            }
            Rule::History { datasource, limit } => {
                let request =
                    ListRuleHistoryRequest { datasource, limit: limit.count(), ..Default::default() };
                session.list(request, &["version", "payload"]).await
            }
            Rule::Match { segment, datasource, interval, now } => {
                let [segment_id, datasource, interval, now] =
                    [segment, datasource, interval, now].map(Option::unwrap_or_default);
                session.show(
                    &session
                        .read(MatchRuleRequest {
                            segment_id,
                            datasource,
                            interval,
                            now,
                            ..Default::default()
                        })
                        .await?,
                )
            }
        }
    }
}
