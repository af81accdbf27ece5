//! Schemas and indexing states, which segments name by fingerprint.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use dolmen_model::layout::{INDEXING_STATES, SEGMENT_SCHEMAS};
use dolmen_model::{schema_fingerprint, validate_data_source};
use dolmen_proto::{
    IndexingState, ListIndexingStatesRequest, ListSegmentSchemasRequest, NewSegment, PutIndexingStateRequest,
    PutIndexingStateResponse, SegmentSchema,
};
use dolmen_store::{Query, Reader, Row, Table, Transaction, Values};

use crate::tables::{self, matching};
use crate::{Listing, Result, batches, input};

/// The version of the schema format that Druid writes.
const SCHEMA_VERSION: i32 = 1;

/// Inserts a used row with these values, or marks the one that is there as used.
async fn keep_used(
    transaction: &mut Transaction,
    table: &Table,
    row: Option<Row>,
    mut values: Values<'_>,
) -> Result<()> {
    let now = input::now(transaction).to_string();
    let used = vec![("used", true.into()), ("used_status_last_updated", now.as_str().into())];
    match row {
        Some(row) if row.boolean("used")? => {}
        Some(row) => transaction.update(&row, used).await?,
        None => {
            values.extend(used);
            values.push(("created_date", now.into()));
            transaction.insert(table, values).await?;
        }
    }
    Ok(())
}

/// Stores the schemas of new segments, and returns each segment's fingerprint.
pub(super) async fn store_schemas(
    transaction: &mut Transaction,
    datasource: &str,
    segments: &[NewSegment],
) -> Result<Vec<Option<String>>> {
    let mut fingerprints: HashMap<&Bytes, String> = HashMap::new();
    for schema in segments.iter().map(|segment| &segment.schema) {
        if schema.is_empty() || fingerprints.contains_key(schema) {
            continue;
        }
        let fingerprint = schema_fingerprint(schema, datasource, SCHEMA_VERSION)?;
        let table = tables::open(transaction, &SEGMENT_SCHEMAS).await?;
        let row = transaction
            .scan_guarded(&Query::new(&table).equals("fingerprint", &fingerprint))
            .await?
            .next()
            .transpose()?;
        let row = batches::relock(transaction, Vec::from_iter(row)).await?.pop();
        let values = vec![
            ("fingerprint", fingerprint.as_str().into()),
            ("datasource", datasource.into()),
            ("payload", schema.clone().into()),
            ("version", i64::from(SCHEMA_VERSION).into()),
        ];
        keep_used(transaction, &table, row, values).await?;
        fingerprints.insert(schema, fingerprint);
    }
    Ok(segments.iter().map(|segment| fingerprints.get(&segment.schema).cloned()).collect())
}

/// Lists schemas.
pub fn list_schemas(reader: &Reader, request: &ListSegmentSchemasRequest) -> Result<Listing<SegmentSchema>> {
    tables::list(
        reader,
        &SEGMENT_SCHEMAS,
        |query| matching(query, "datasource", &request.datasource),
        |row| {
            Ok(SegmentSchema {
                fingerprint: row.text("fingerprint")?.into(),
                datasource: row.text("datasource")?.into(),
                created_date: row.text("created_date")?.into(),
                used: row.boolean("used")?,
                payload: row.bytes("payload")?,
            })
        },
    )
}

/// Stores a compaction state as used and pending, or marks a known one as used.
pub async fn put_indexing_state(
    transaction: &mut Transaction,
    request: &PutIndexingStateRequest,
) -> Result<PutIndexingStateResponse> {
    let fingerprint = input::required("fingerprint", &request.fingerprint)?;
    validate_data_source(&request.datasource)?;
    input::json_object("the state", &request.payload)?;
    let table = tables::open(transaction, &INDEXING_STATES).await?;
    let row = transaction.get_for_update(&table, &[fingerprint.into()]).await?;
    let values = vec![
        ("fingerprint", fingerprint.into()),
        ("datasource", request.datasource.as_str().into()),
        ("payload", request.payload.clone().into()),
        ("pending", true.into()),
    ];
    keep_used(transaction, &table, row, values).await?;
    Ok(Default::default())
}

/// Records that segments have been published with these states.
pub(super) async fn clear_pending(transaction: &mut Transaction, fingerprints: BTreeSet<&str>) -> Result<()> {
    for fingerprint in fingerprints {
        let table = tables::open(transaction, &INDEXING_STATES).await?;
        if let Some(row) = transaction.get_for_update(&table, &[fingerprint.into()]).await?
            && row.boolean("pending")?
        {
            transaction.update(&row, vec![("pending", false.into())]).await?;
        }
    }
    Ok(())
}

/// Lists compaction states.
pub fn list_indexing_states(
    reader: &Reader,
    request: &ListIndexingStatesRequest,
) -> Result<Listing<IndexingState>> {
    tables::list(
        reader,
        &INDEXING_STATES,
        |query| matching(query, "datasource", &request.datasource),
        |row| {
            Ok(IndexingState {
                fingerprint: row.text("fingerprint")?.into(),
                datasource: row.text("datasource")?.into(),
                created_date: row.text("created_date")?.into(),
                used: row.boolean("used")?,
                pending: row.boolean("pending")?,
                payload: row.bytes("payload")?,
            })
        },
    )
}
