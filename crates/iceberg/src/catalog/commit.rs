//! Commits: requirements are checked against the current metadata, and updates make the next.

use dolmen_store::Transaction;
use iceberg::spec::{FormatVersion, Snapshot, TableMetadata, ViewMetadata};
use iceberg::{TableRequirement, TableUpdate, ViewUpdate};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::create;
use super::error::{Refusal, Result};
use super::rows::{Ident, Kind, Tables};
use super::writing::{Reply, Writing};
use crate::guarded;
use crate::metadata::Table;

const TABLES_MAX: usize = 1000;

/// Iceberg's readers refuse a table whose times go back by more than this.
const CLOCK_SKEW_MS_MAX: i64 = 60_000;

#[derive(Deserialize)]
pub(super) struct TableCommit {
    identifier: Option<Ident>,
    #[serde(default)]
    requirements: Vec<TableRequirement>,
    updates: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Commits {
    table_changes: Vec<TableCommit>,
}

#[derive(Deserialize)]
struct ViewCommit {
    #[serde(default)]
    requirements: Vec<ViewRequirement>,
    updates: Vec<ViewUpdate>,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum ViewRequirement {
    #[serde(rename = "assert-view-uuid")]
    Uuid { uuid: Uuid },
}

fn require<T: PartialEq + std::fmt::Debug>(what: &str, expected: T, found: T) -> Result<()> {
    match expected == found {
        true => Ok(()),
        false => {
            Err(Refusal::conflict(format!("Requirement failed: {what}: expected {expected:?} != {found:?}")))
        }
    }
}

/// The library has such checks too, but Java's tests know each by its words.
fn check(requirement: &TableRequirement, Table { metadata, refs }: &Table) -> Result<()> {
    use TableRequirement::*;
    match *requirement {
        NotExist => Err(Refusal::conflict("Requirement failed: table already exists".into())),
        UuidMatch { uuid } => require("UUID does not match", uuid, metadata.uuid()),
        RefSnapshotIdMatch { ref r#ref, snapshot_id } => require(
            &format!("branch or tag {ref} has changed"),
            snapshot_id,
            refs.get(r#ref).map(|it| it.snapshot_id),
        ),
        LastAssignedFieldIdMatch { last_assigned_field_id: id } => {
            require("last assigned field id changed", id, metadata.last_column_id())
        }
        CurrentSchemaIdMatch { current_schema_id: id } => {
            require("current schema changed", id, metadata.current_schema_id())
        }
        LastAssignedPartitionIdMatch { last_assigned_partition_id: id } => {
            require("last assigned partition id changed", id, metadata.last_partition_id())
        }
        DefaultSpecIdMatch { default_spec_id: id } => {
            require("default partition spec changed", id, metadata.default_partition_spec_id())
        }
        DefaultSortOrderIdMatch { default_sort_order_id: id } => {
            require("default sort order changed", id, metadata.default_sort_order_id())
        }
    }
}

/// Refuses a snapshot that was made before another commit, as a conflict, so that the client makes it again.
fn check_is_fresh(snapshot: &Snapshot, metadata: &TableMetadata) -> Result<()> {
    let least = metadata.last_sequence_number() + i64::from(snapshot.parent_snapshot_id().is_some());
    let stale = if metadata.format_version() > FormatVersion::V1 && snapshot.sequence_number() < least {
        "sequence number"
    } else if snapshot.first_row_id().is_some_and(|id| id < metadata.next_row_id()) {
        "first-row-id"
    } else if snapshot.timestamp_ms() < metadata.last_updated_ms().saturating_sub(CLOCK_SKEW_MS_MAX) {
        "timestamp"
    } else {
        return Ok(());
    };
    Err(Refusal::conflict(format!(
        "Cannot add snapshot {}: its {stale} is behind the table's",
        snapshot.snapshot_id()
    )))
}

fn snapshots(updates: &[TableUpdate]) -> impl Iterator<Item = &Snapshot> {
    updates.iter().filter_map(|update| {
        if let TableUpdate::AddSnapshot { snapshot } = update { Some(snapshot) } else { None }
    })
}

/// Returns whether a commit has been made before. Its requirements would fail, and a 409 would make the client
/// delete manifests that the table now has.
fn is_replay(updates: &[TableUpdate], metadata: &TableMetadata) -> bool {
    let is_there = |new: &Snapshot| {
        metadata.snapshot_by_id(new.snapshot_id()).is_some_and(|it| it.manifest_list() == new.manifest_list())
    };
    snapshots(updates).next().is_some() && snapshots(updates).all(is_there)
}

/// Returns the table after some updates, unless they change nothing, and the metadata files that it no longer lists.
fn apply(
    base: &Table,
    location: Option<&str>,
    updates: Vec<TableUpdate>,
) -> Result<(Option<Table>, Vec<String>)> {
    let (mut builder, mut refs) =
        (base.metadata.clone().into_builder(location.map(String::from)), base.refs.clone());
    for update in updates {
        match &update {
            TableUpdate::SetSnapshotRef { ref_name, reference } => {
                _ = refs.insert(ref_name.clone(), reference.clone())
            }
            TableUpdate::RemoveSnapshotRef { ref_name } => _ = refs.remove(ref_name),
            TableUpdate::RemoveSnapshots { snapshot_ids } => {
                refs.retain(|_, it| !snapshot_ids.contains(&it.snapshot_id));
                builder = snapshot_ids
                    .iter()
                    .fold(builder, |it, &id| it.remove_statistics(id).remove_partition_statistics(id));
            }
            _ => {}
        }
        builder = update.apply(builder)?;
    }
    let built = builder.build()?;
    let is_changed = location.is_none() || !built.changes.is_empty() || refs != base.refs;
    let deletes = built.metadata.properties().get("write.metadata.delete-after-commit.enabled");
    let deletes = is_changed && deletes.is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let expired =
        built.expired_metadata_logs.into_iter().filter(|_| deletes).map(|it| it.metadata_file).collect();
    Ok((is_changed.then_some(Table { metadata: built.metadata, refs }), expired))
}

/// Commits to a table, and returns the location of its metadata.
pub(super) async fn table(
    transaction: &mut Transaction,
    tables: &Tables,
    writing: &Writing<'_>,
    ident: &Ident,
    commit: TableCommit,
) -> Result<String> {
    let files = writing.files();
    let parse = || commit.updates.iter().map(TableUpdate::deserialize).collect::<Result<Vec<_>, _>>();
    let updates = guarded(0, parse)
        .map_err(Refusal::bad)?
        .map_err(|cause| Refusal::bad(format!("Malformed update: {cause}")))?;
    let row = match commit.requirements.contains(&TableRequirement::NotExist) {
        true => tables.claim(transaction, ident).await?,
        false => Some(tables.lock(transaction, Kind::Table, ident).await?),
    };
    let (base, previous) = match row {
        Some(row) if Kind::of(&row) == Kind::View => return Err(Kind::Table.taken(ident, &row)),
        Some(row) => {
            let document = files.load(row.text("metadata_location")?).await?;
            let base = document.table().map_err(Refusal::bad)?;
            if is_replay(&updates, &base.metadata) {
                return Ok(document.location.clone());
            }
            commit.requirements.iter().try_for_each(|requirement| check(requirement, &base))?;
            snapshots(&updates).try_for_each(|snapshot| check_is_fresh(snapshot, &base.metadata))?;
            (base, Some(document))
        }
        None => {
            let began_ms =
                snapshots(&updates).map(Snapshot::timestamp_ms).min().unwrap_or(transaction.now_ms());
            let location = create::default_location(files, ident)?;
            (
                guarded(0, || create::seed(&commit.updates, location, began_ms))
                    .map_err(Refusal::bad)??
                    .into(),
                None,
            )
        }
    };
    let (location, bytes) = previous.as_ref().map(|it| (it.location.as_str(), it.json.len())).unzip();
    let (table, expired) =
        guarded(bytes.unwrap_or(0), || apply(&base, location, updates)).map_err(Refusal::bad)??;
    let Some(table) = table else { return Ok(location.unwrap_or_default().into()) };
    let next = writing.save(create::table_document(files, table, previous.as_deref())?).await?;
    location.into_iter().for_each(|location| files.forget(location));
    writing.expire(expired.into_iter());
    tables.point(transaction, Kind::Table, ident, &next).await.map(|()| next)
}

/// Commits to several tables, or to none.
pub(super) async fn all(
    transaction: &mut Transaction,
    tables: &Tables,
    writing: &Writing<'_>,
) -> Result<Reply> {
    let Commits { table_changes } = writing.parse()?;
    if table_changes.len() > TABLES_MAX {
        return Err(Refusal::bad(format!("a transaction changes at most {TABLES_MAX} tables")));
    }
    let idents = table_changes.iter().map(|commit| commit.identifier.clone()).collect::<Option<Vec<_>>>();
    let idents = idents.ok_or_else(|| Refusal::bad("each of table-changes needs an identifier"))?;
    transaction.lock_rows(&tables.tables, idents.iter().map(|ident| ident.key().into())).await?;
    for (ident, commit) in idents.iter().zip(table_changes) {
        table(transaction, tables, writing, ident, commit).await?;
    }
    Ok(Reply::Empty)
}

fn apply_to_view(base: ViewMetadata, updates: Vec<ViewUpdate>) -> Result<Option<ViewMetadata>> {
    let built = updates.into_iter().try_fold(base.into_builder(), |builder, update| match update {
        ViewUpdate::AssignUuid { uuid } => Ok(builder.assign_uuid(uuid)),
        ViewUpdate::UpgradeFormatVersion { format_version } => builder.upgrade_format_version(format_version),
        ViewUpdate::AddSchema { schema, .. } => Ok(builder.add_schema(schema)),
        ViewUpdate::SetLocation { location } => Ok(builder.set_location(location)),
        ViewUpdate::SetProperties { updates } => builder.set_properties(updates),
        ViewUpdate::RemoveProperties { removals } => Ok(builder.remove_properties(&removals)),
        ViewUpdate::AddViewVersion { view_version } => builder.add_version(view_version),
        ViewUpdate::SetCurrentViewVersion { view_version_id } => {
            builder.set_current_version_id(view_version_id)
        }
    });
    let built = built?.build()?;
    Ok((!built.changes.is_empty()).then_some(built.metadata))
}

pub(super) async fn view(
    transaction: &mut Transaction,
    tables: &Tables,
    writing: &Writing<'_>,
    ident: &Ident,
) -> Result<Reply> {
    let ViewCommit { requirements, updates } = writing.parse()?;
    let row = tables.lock(transaction, Kind::View, ident).await?;
    let previous = row.text("metadata_location")?;
    let base = writing.files().load(previous).await?.view().map_err(Refusal::bad)?;
    requirements.iter().try_for_each(|&ViewRequirement::Uuid { uuid }| {
        require("view UUID does not match", uuid, base.uuid())
    })?;
    let Some(view) = guarded(0, || apply_to_view(base, updates)).map_err(Refusal::bad)?? else {
        return Ok(Reply::Document(previous.into()));
    };
    let location = writing.save(create::view_document(writing.files(), &view, Some(previous))?).await?;
    tables.point(transaction, Kind::View, ident, &location).await.map(|()| Reply::Document(location))
}
