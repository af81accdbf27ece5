//! Dynamic configuration.

use dolmen_model::layout::CONFIG;
use dolmen_proto::config_write::Expected;
use dolmen_proto::{
    ConfigEntry, GetConfigRequest, GetConfigResponse, ListConfigRequest, SetConfigRequest, SetConfigResponse,
};
use dolmen_store::{Reader, Row, Transaction};

use crate::audit::{self, Subject};
use crate::{Error, Listing, Result, input, tables};

const WRITES_MAX: usize = 1000;

/// Returns one value.
pub fn get(reader: &Reader, request: &GetConfigRequest) -> Result<GetConfigResponse> {
    let row = tables::get(reader, &CONFIG, &[request.name.as_str().into()])?;
    let row = row.ok_or_else(|| Error::NotFound(format!("config {:?}", request.name)))?;
    Ok(GetConfigResponse { payload: row.bytes("payload")?, ..Default::default() })
}

/// Lists all values.
pub fn list(reader: &Reader, _: &ListConfigRequest) -> Result<Listing<ConfigEntry>> {
    let entry = |row: Row| Ok(ConfigEntry { name: row.text("name")?.into(), payload: row.bytes("payload")? });
    tables::list(reader, &CONFIG, |query| query, entry)
}

/// Sets values, if each is as expected.
pub async fn set(transaction: &mut Transaction, request: &SetConfigRequest) -> Result<SetConfigResponse> {
    input::check_count("values", request.writes.len(), WRITES_MAX)?;
    let table = tables::open(transaction, &CONFIG).await?;
    transaction
        .lock_rows(&table, request.writes.iter().map(|write| vec![write.name.as_str().into()]))
        .await?;
    for write in &request.writes {
        let name = input::required("name", &write.name)?;
        let row = transaction.get_for_update(&table, &[name.into()]).await?;
        let is_as_expected = match (&write.expected, &row) {
            (Some(Expected::ExpectedPayload(expected)), Some(row)) => row.bytes("payload")? == expected,
            (Some(Expected::ExpectedPayload(_)), None) | (Some(Expected::ExpectedAbsent(true)), Some(_)) => {
                false
            }
            _ => true,
        };
        if !is_as_expected {
            return Err(Error::Refused(format!("config {name:?} does not have the expected value")));
        }
        let payload = ("payload", write.payload.clone().into());
        match row {
            Some(row) => transaction.update(&row, vec![payload]).await?,
            None => _ = transaction.insert(&table, vec![("name", name.into()), payload]).await?,
        }
        if !request.skip_audit {
            audit::record(transaction, &request.audit, Subject { r#type: name, key: name }, &write.payload)
                .await?;
        }
    }
    Ok(Default::default())
}
