//! Stream offsets.

use dolmen_model::layout::OFFSETS;
use dolmen_model::offsets::{self, Swap};
use dolmen_model::sha1_hex;
use dolmen_proto::{
    DeleteOffsetsRequest, DeleteOffsetsResponse, ListOffsetsRequest, OffsetsSwap, ResetOffsetsRequest,
    ResetOffsetsResponse, StoredOffsets, SwapOffsetsRequest, SwapOffsetsResponse,
};
use dolmen_store::{Reader, Row, Transaction};

use crate::audit::{self, Subject};
use crate::tables::{self, matching};
use crate::{Error, Listing, Result, input};

/// Lists stored offsets.
pub fn list(reader: &Reader, request: &ListOffsetsRequest) -> Result<Listing<StoredOffsets>> {
    tables::list(
        reader,
        &OFFSETS,
        |query| matching(query, "datasource", &request.supervisor_id),
        |row| {
            Ok(StoredOffsets {
                supervisor_id: row.text("datasource")?.into(),
                created_date: row.text("created_date")?.into(),
                payload: row.bytes("commit_metadata_payload")?,
                sha1: row.text("commit_metadata_sha1")?.into(),
            })
        },
    )
}

/// Moves offsets on, if they stand where the caller expects.
pub async fn swap(
    transaction: &mut Transaction,
    request: &SwapOffsetsRequest,
) -> Result<SwapOffsetsResponse> {
    let swap = request.offsets.clone().unwrap_or_default();
    compare_and_swap(transaction, input::required("supervisor_id", &swap.supervisor_id)?, &swap).await?;
    Ok(Default::default())
}

pub(crate) async fn compare_and_swap(
    transaction: &mut Transaction,
    id: &str,
    swap: &OffsetsSwap,
) -> Result<()> {
    let row = lock(transaction, id).await?;
    let stored = row.as_ref().map(|row| row.bytes("commit_metadata_payload")).transpose()?;
    if let Some((row, stored)) = row.as_ref().zip(stored.as_ref())
        && row.text("commit_metadata_sha1")? != sha1_hex(stored)
    {
        return Err(Error::Refused(format!(
            "the stored offsets of {id} do not match their hash; reset them"
        )));
    }
    match offsets::swap(stored.as_deref(), &swap.start, &swap.end)? {
        Swap::Store(payload) => store(transaction, id, row, payload).await,
        Swap::Ahead(cause) => {
            Err(Error::TooEarly(format!("the offsets of {id} have not come this far yet: {cause}")))
        }
        Swap::Diverged(cause) => Err(Error::Refused(format!("the offsets of {id} do not match: {cause}"))),
    }
}

/// Replaces offsets, whatever they are.
pub async fn reset(
    transaction: &mut Transaction,
    request: &ResetOffsetsRequest,
) -> Result<ResetOffsetsResponse> {
    let id = input::required("supervisor_id", &request.supervisor_id)?;
    let payload = offsets::normalize(&request.payload)?;
    let row = lock(transaction, id).await?;
    audit::record(transaction, &request.audit, Subject { r#type: "offsets.reset", key: id }, &payload)
        .await?;
    store(transaction, id, row, payload).await?;
    Ok(Default::default())
}

/// Removes offsets. The audit row keeps them.
pub async fn delete(
    transaction: &mut Transaction,
    request: &DeleteOffsetsRequest,
) -> Result<DeleteOffsetsResponse> {
    let id = input::required("supervisor_id", &request.supervisor_id)?;
    let row =
        lock(transaction, id).await?.ok_or_else(|| Error::NotFound(format!("a row of offsets for {id}")))?;
    let payload = row.bytes("commit_metadata_payload")?;
    audit::record(transaction, &request.audit, Subject { r#type: "offsets.delete", key: id }, &payload)
        .await?;
    transaction.delete(&row).await?;
    Ok(Default::default())
}

async fn lock(transaction: &mut Transaction, id: &str) -> Result<Option<Row>> {
    let table = tables::open(transaction, &OFFSETS).await?;
    Ok(transaction.get_for_update(&table, &[id.into()]).await?)
}

async fn store(transaction: &mut Transaction, id: &str, row: Option<Row>, payload: Vec<u8>) -> Result<()> {
    let mut values = vec![
        ("commit_metadata_sha1", sha1_hex(&payload).into()),
        ("commit_metadata_payload", payload.into()),
    ];
    if let Some(row) = row {
        return Ok(transaction.update(&row, values).await?);
    }
    values.extend([("datasource", id.into()), ("created_date", input::now(transaction).to_string().into())]);
    let table = tables::open(transaction, &OFFSETS).await?;
    transaction.insert(&table, values).await?;
    Ok(())
}
