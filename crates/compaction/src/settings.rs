//! What all supervisors share: where Druid is, and how much may run.

use dolmen_druid::audit::{self, Subject};
use dolmen_druid::{Error, Result, input};
use dolmen_planner::{Context, Engine, Policy};
use dolmen_proto::{
    GetCompactionSettingsRequest, GetCompactionSettingsResponse, SetCompactionSettingsRequest,
    SetCompactionSettingsResponse,
};
use dolmen_store::{Reader, Transaction};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{druid, supervisors, tables, templates};

const NAME: &str = "compaction";

/// Every node keeps the settings in memory.
const BYTES_MAX: usize = 512 << 10;

/// The settings, as their JSON has them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(crate) overlords: Vec<String>,
    pub(crate) brokers: Vec<String>,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) ca_certificate: Option<String>,
    pub(crate) slots: Option<u32>,
    pub(crate) quiet_seconds: u32,
    /// The engine of a spec that names none.
    pub engine: Option<Engine>,
    /// Which jobs are worth running, and which come first.
    pub policy: Policy,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            overlords: Vec::new(),
            brokers: Vec::new(),
            user: None,
            password: None,
            ca_certificate: None,
            slots: None,
            quiet_seconds: 600,
            engine: None,
            policy: Policy::default(),
        }
    }
}

impl Settings {
    pub(crate) fn read(reader: &Reader) -> Result<Settings> {
        serde_json::from_str(reader.setting(NAME).unwrap_or("{}")).map_err(|cause| Error::stored(NAME, cause))
    }

    fn shown(&self) -> Vec<u8> {
        let password = self.password.as_ref().map(|_| "(hidden)".into());
        json!(Settings { password, ..self.clone() }).to_string().into()
    }
}

/// Returns what specs are read with.
pub(crate) fn context(reader: &Reader) -> Result<Context> {
    let Settings { engine, policy, .. } = Settings::read(reader)?;
    Ok(Context { templates: templates::payloads(reader)?, engine, policy })
}

/// Returns the settings, without the password.
pub fn get(reader: &Reader, _: &GetCompactionSettingsRequest) -> Result<GetCompactionSettingsResponse> {
    Ok(GetCompactionSettingsResponse { settings: Settings::read(reader)?.shown().into(), revision: 0 })
}

/// Changes settings, unless that would make a supervisor's spec invalid.
pub async fn set(
    transaction: &mut Transaction,
    request: &SetCompactionSettingsRequest,
) -> Result<SetCompactionSettingsResponse> {
    if request.changes.len() > BYTES_MAX {
        return Err(Error::Invalid(format!("the settings are larger than {BYTES_MAX} bytes")));
    }
    let changes = input::json_object("changes", &request.changes)?;
    let tables = tables::lock(transaction).await?;
    let reader = transaction.reader().await?;
    let mut fields: Map<String, Value> =
        input::json_object(NAME, reader.setting(NAME).unwrap_or("{}").as_bytes())?;
    fields.extend(changes);
    fields.retain(|_, value| !value.is_null());
    let json = Value::Object(fields);
    let settings: Settings = serde_path_to_error::deserialize(&json)
        .map_err(|cause| Error::Invalid(format!("invalid setting: {cause}")))?;
    druid::check_settings(&settings).map_err(Error::Invalid)?;

    // Planning again also retries failing jobs, which new settings may well be meant to mend.
    let context = Context { engine: settings.engine, policy: settings.policy.clone(), ..context(&reader)? };
    supervisors::plan_again(transaction, &tables, &context, |_| true).await?;
    transaction.set_setting(NAME, Some(&json.to_string())).await?;
    let subject = Subject { r#type: "compaction.settings", key: NAME };
    audit::record(transaction, &request.audit, subject, &settings.shown()).await?;
    Ok(Default::default())
}
