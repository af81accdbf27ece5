//! Checks a task against its table before it is stored, so that a slip changes nothing.

use std::sync::Arc;

use dolmen_druid::{Error, Result};
use dolmen_model::Instant;
use dolmen_proto::SubmitIngestionRequest;
use dolmen_store::{Reader, Role};
use iceberg::spec::{Schema, TableMetadata};
use serde_json::Value;

use super::appends;
use super::state::Checkpoint;
use crate::Files;
use crate::resolve::{Spec, can_append};
use crate::scan::Range;

/// Returns a task's datasource, if the task can be run again and again to append.
pub(super) fn check_task(spec: &Spec) -> Result<String> {
    let invalid = |cause: &str| Error::Invalid(cause.into());
    let task = spec.task.as_ref().filter(|task| task["type"] == "index_parallel" || task["type"] == "index");
    let task = task.ok_or_else(|| invalid("expected an index_parallel task with an iceberg input source"))?;
    let (schema, tuning) = (&task["spec"]["dataSchema"], &task["spec"]["tuningConfig"]);
    if spec.source.snapshot_time.is_some() {
        return Err(invalid("an ingestion follows the table, so it cannot have a snapshotTime"));
    }
    if !can_append(tuning) {
        return Err(invalid("an ingestion appends, which Druid does only with dynamic partitions"));
    }
    let datasource = schema["dataSource"].as_str().ok_or_else(|| invalid("the task has no dataSource"))?;
    dolmen_model::validate_data_source(datasource)?;
    Ok(datasource.into())
}

fn check_timestamp(task: &Value, schema: &Schema) -> Result<()> {
    let (spec, flattened) = (
        &task["spec"]["dataSchema"]["timestampSpec"],
        &task["spec"]["ioConfig"]["inputFormat"]["flattenSpec"]["fields"],
    );
    let column = spec["column"].as_str().unwrap_or("timestamp");
    let is_flattened = flattened.as_array().into_iter().flatten().any(|field| field["name"] == column);
    if schema.field_by_name(column).is_none() && !is_flattened && spec["missingValue"].is_null() {
        return Err(Error::Invalid(format!("the timestampSpec's column {column:?} is not in the table")));
    }
    Ok(())
}

fn checkpoint(from: &str, metadata: &TableMetadata) -> Result<Option<Checkpoint>> {
    Ok(Some(match (from, from.parse()) {
        ("", _) => return Ok(None),
        ("start", _) => Checkpoint::Start,
        ("current", _) => metadata.current_snapshot_id().map_or(Checkpoint::Start, Checkpoint::After),
        (_, Ok(id)) if appends::since(metadata, id).is_some() => Checkpoint::After(id),
        _ => {
            return Err(Error::Invalid(format!(
                "from is {from:?}; expected start, current or the id of a snapshot in the table's history"
            )));
        }
    }))
}

/// Reads a submission's table, and returns where it asks to begin, if it says.
pub async fn examine(
    reader: &Reader,
    files: &Arc<Files>,
    role: Role,
    request: &SubmitIngestionRequest,
) -> Result<Option<Checkpoint>> {
    let spec = Spec::parse(&request.task)?;
    check_task(&spec)?;
    spec.check_role(role)?;
    let (table, files) = spec.source.load(Some((reader, files))).await?;
    let (metadata, schema) = (&table.metadata, table.metadata.current_schema());
    spec.task.iter().try_for_each(|task| check_timestamp(task, schema))?;
    // Planning nothing binds the filter.
    spec.readings(
        &files,
        metadata,
        &Range::Appends(Vec::new()),
        schema,
        Instant::from_millis(reader.time_ms()),
        1,
    )
    .await?;
    checkpoint(&request.from, metadata)
}
