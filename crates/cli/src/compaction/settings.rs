//! `dolmen compaction settings`.

use std::path::PathBuf;
use std::time::Duration;

use dolmen_proto::{GetCompactionSettingsRequest, SetCompactionSettingsRequest};
use serde_json::{Map, Value, json};

use crate::session::Reason;
use crate::{Session, files};

#[derive(clap::Args)]
pub struct Settings {
    /// Druid's Overlords or Routers, such as http://druid:8081. Once one is set, jobs run.
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    overlord: Vec<String>,
    /// Druid's Brokers or Routers, for compactMsq templates.
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    broker: Vec<String>,
    /// The user for Druid's HTTP Basic authentication.
    #[arg(long, value_name = "NAME")]
    druid_user: Option<String>,
    /// A file with that user's password, or - for standard input.
    #[arg(long, value_name = "FILE")]
    druid_password_file: Option<PathBuf>,
    /// The certificates, in PEM, that Druid's are signed by [default: the system's].
    #[arg(long, value_name = "FILE")]
    druid_ca: Option<PathBuf>,
    /// How many task slots compaction may take; 0 starts no job [default: a tenth of Druid's, at least 2].
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// How long a job waits after data has arrived in its interval [default: 10m].
    #[arg(long, value_name = "DURATION", value_parser = crate::when::duration)]
    quiet_period: Option<Duration>,
    /// The engine of specs that name none [default: Druid's, which is msq only for a reindexCascade].
    #[arg(long, value_parser = ["native", "msq"])]
    engine: Option<String>,
    /// A file with Druid's compactionPolicy [default: newestSegmentFirst].
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Return settings to their defaults.
    #[arg(long, value_name = "SETTING", value_delimiter = ',', value_parser = [
        "overlords", "brokers", "user", "password", "ca_certificate", "slots", "quiet_seconds", "engine", "policy",
    ])]
    reset: Vec<String>,
    #[command(flatten)]
    reason: Reason,
}

impl Settings {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let text = |path: Option<PathBuf>| path.as_deref().map(files::text).transpose();
        let policy = self.policy.as_deref().map(files::json).transpose()?;
        let given = [
            ("overlords", json!(Some(self.overlord).filter(|urls| !urls.is_empty()))),
            ("brokers", json!(Some(self.broker).filter(|urls| !urls.is_empty()))),
            ("user", json!(self.druid_user)),
            ("password", json!(text(self.druid_password_file)?)),
            ("ca_certificate", json!(text(self.druid_ca)?)),
            ("slots", json!(self.slots)),
            ("quiet_seconds", json!(self.quiet_period.map(|period| period.as_secs()))),
            ("engine", json!(self.engine)),
            ("policy", serde_json::from_slice(policy.as_deref().unwrap_or(b"null"))?),
        ];
        let mut changes = Map::from_iter(self.reset.into_iter().map(|name| (name, Value::Null)));
        changes.extend(
            given.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)),
        );
        if !changes.is_empty() {
            let changes = serde_json::to_vec(&changes)?.into();
            session
                .send(SetCompactionSettingsRequest { changes, audit: self.reason.info(), request_id: None })
                .await?;
        }
        let settings = session.read(GetCompactionSettingsRequest::default()).await?.settings;
        session.show(&serde_json::from_slice::<Value>(&settings)?)
    }
}
