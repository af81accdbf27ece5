//! Turns an `iceberg` input source into files that Druid can read without the extension, and get the right rows.
//!
//! Druid's readers know nothing of Iceberg. They take every row of a file, and find columns by name. So files are
//! grouped by what must be done about that: a row filter, and columns that are found under other names or not at all.

mod columns;
mod footers;
mod input_source;
mod residual;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use dolmen_druid::{Error, Result};
use dolmen_model::Instant;
use dolmen_proto::ResolveIcebergResponse;
use dolmen_raft::blocking;
use dolmen_store::{Reader, Role};
use iceberg::spec::{SchemaRef, SnapshotRef, TableMetadata};
use serde_json::Value;

use self::columns::Repairs;
use self::task::ListedFile;
pub(crate) use self::task::{Reading, can_append};
use crate::Files;
use crate::scan::{self, DataFile, Predicate, Range};
use crate::source::{CatalogType, ResidualMode, Source};

/// An input source, and the task that it came in, if any.
pub struct Spec {
    pub(crate) source: Source,
    pub(crate) task: Option<Value>,
}

impl Spec {
    /// Reads Druid's JSON.
    pub fn parse(json: &[u8]) -> Result<Spec> {
        Source::parse(json).map(|(source, task)| Spec { source, task })
    }

    /// Returns whether its table is in Dolmen's own catalog, so that only a node can resolve it.
    pub fn needs_node(&self) -> bool {
        self.source.iceberg_catalog.r#type == CatalogType::Dolmen
    }

    /// Checks that a user may have a node resolve it.
    pub fn check_role(&self, role: Role) -> Result<()> {
        if self.source.is_remote() && role < Role::Admin {
            return Err(Error::Refused("only an admin may have a node connect to another catalog".into()));
        }
        Ok(())
    }

    /// Resolves it, on a node or else with this process's own access to files.
    pub async fn resolve(
        &self,
        node: Option<(&Reader, &Arc<Files>)>,
        now: Instant,
    ) -> Result<ResolveIcebergResponse> {
        let (table, files) = self.source.load(node).await?;
        let metadata = &table.metadata;
        let (snapshot, schema) = match &self.source.snapshot_time {
            Some(time) => {
                as_of(metadata, time.parse()?).map(|(snapshot, schema)| (Some(snapshot), schema))?
            }
            None => (metadata.current_snapshot().cloned(), metadata.current_schema().clone()),
        };
        let snapshot_id = snapshot.as_ref().map(|snapshot| snapshot.snapshot_id());
        let range = snapshot.map_or(Range::Appends(Vec::new()), Range::Snapshot);
        let readings = self.readings(&files, metadata, &range, &schema, now, usize::MAX).await?;
        if readings.len() > 1 {
            self.check_may_split()?;
        }
        let reads = readings.iter().enumerate().map(|(number, reading)| reading.describe(self, number > 0));
        let reads = blocking::run(|| reads.collect::<Result<_>>())?;
        Ok(ResolveIcebergResponse { reads, snapshot_id, revision: 0 })
    }

    /// Only the first task replaces. Unless it clears every interval, the others would add to old rows.
    fn check_may_split(&self) -> Result<()> {
        let Some(spec) = self.task.as_ref().map(|task| &task["spec"]) else { return Ok(()) };
        let has_intervals = spec["dataSchema"]["granularitySpec"]["intervals"][0].is_string();
        if spec["ioConfig"]["appendToExisting"] == true
            || has_intervals && spec["ioConfig"]["dropExisting"] == true
        {
            return Ok(());
        }
        Err(Error::Invalid("these files need several tasks, so the task must have appendToExisting, or dropExisting and intervals".into()))
    }

    /// Returns how a range of the table is read, with at most so many files in each read.
    pub(crate) async fn readings(
        &self,
        files: &Files,
        metadata: &TableMetadata,
        range: &Range,
        schema: &SchemaRef,
        now: Instant,
        files_max: usize,
    ) -> Result<Vec<Reading>> {
        let source = &self.source;
        let is_case_sensitive = source.iceberg_catalog.case_sensitive.unwrap_or(true);
        let predicate =
            Arc::new(Predicate::bind(source.iceberg_filter.as_ref(), schema, is_case_sensitive, now)?);
        let plan = scan::plan(files, metadata, range, schema, &predicate).await?;
        if let Some(file) = plan
            .files
            .iter()
            .find(|it| it.has_residual && source.residual_filter_mode == Some(ResidualMode::Fail))
        {
            return Err(Error::Refused(format!(
                "residualFilterMode is fail, and some rows of {} may not pass the filter",
                file.path
            )));
        }
        let repairs = columns::repairs(files, metadata, schema, &plan).await?;
        blocking::run(|| {
            let mut groups: BTreeMap<(&str, &Repairs), Vec<&DataFile>> = BTreeMap::new();
            plan.files
                .iter()
                .zip(&repairs)
                .for_each(|(file, repairs)| groups.entry((&file.format, repairs)).or_default().push(file));
            let mut reads = Vec::new();
            for ((format, repairs), group) in groups {
                for part in group.chunks(files_max) {
                    let has_residual = part.iter().any(|file| file.has_residual);
                    let filter = has_residual
                        .then(|| residual::filter(&predicate, &plan.undecided, schema, format))
                        .transpose()?;
                    let listed = part.iter().map(|it| ListedFile {
                        path: it.path.clone(),
                        size: it.size,
                        records: it.records,
                    });
                    reads.push(Reading {
                        files: listed.collect(),
                        format: format.into(),
                        repairs: repairs.clone(),
                        filter,
                    });
                }
            }
            Ok(reads)
        })
    }
}

/// Returns the snapshot that was current at a time, and its schema.
fn as_of(metadata: &TableMetadata, time: Instant) -> Result<(SnapshotRef, SchemaRef)> {
    let logged = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= time.millis());
    let snapshot = logged.and_then(|entry| metadata.snapshot_by_id(entry.snapshot_id));
    let snapshot =
        snapshot.ok_or_else(|| Error::Refused(format!("the table has no snapshot from {time} or before")))?;
    Ok((snapshot.clone(), snapshot.schema(metadata).map_err(|cause| Error::Refused(cause.message().into()))?))
}
