//! The change table as people think of it: a dropped table's rows are deleted, and each row has a datasource.

use std::borrow::Cow;
use std::sync::Arc;

use dolmen_druid::{Listing, Result, input, tables};
use dolmen_store::{Changes, CommitInfo, Event, Reader, Row, RowChange, Table};
use serde_json::Value;

/// One thing that a commit did.
pub(crate) struct Edit {
    pub commit: Arc<CommitInfo>,
    pub table: Arc<Table>,
    pub kind: Kind,
}

#[expect(clippy::large_enum_variant, reason = "nearly every edit is of a row")]
pub(crate) enum Kind {
    /// The table was created, altered or dropped.
    Definition {
        is_new: bool,
    },
    Row {
        before: Option<Row>,
        after: Option<Row>,
        is_by_drop: bool,
    },
}

impl Edit {
    /// Returns the row before and after, where it exists.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        let rows =
            if let Kind::Row { before, after, .. } = &self.kind { [before, after] } else { [&None, &None] };
        rows.into_iter().flatten()
    }

    /// Returns whether it concerns a datasource, or that is empty.
    pub fn is_of(&self, datasource: &str) -> bool {
        datasource.is_empty() || self.rows().any(|row| is_of(row, datasource))
    }
}

pub(crate) fn edits(reader: &Reader, events: Changes) -> Listing<Edit> {
    let reader = reader.clone();
    let expand = move |event: dolmen_store::Result<Event>| {
        let Event { commit, change, .. } = event?;
        change.map_or_else(|| Ok(Box::new(std::iter::empty()) as Listing<Edit>), |it| of(&reader, commit, it))
    };
    Box::new(
        events.flat_map(move |event| {
            expand(event).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        }),
    )
}

/// Returns the edit that a change is and, if it drops a table, one for each of that table's rows.
pub(crate) fn of(reader: &Reader, commit: Arc<CommitInfo>, change: RowChange) -> Result<Listing<Edit>> {
    let Some(table) = change.defined_table()?.map(Arc::new) else {
        let RowChange { table, before, after } = change;
        let kind = Kind::Row { before, after, is_by_drop: false };
        return Ok(Box::new(std::iter::once(Ok(Edit { commit, table, kind }))));
    };
    let rows = table.is_dropped().then(|| reader.scan_dropped(&table)).transpose()?;
    let deletions = rows
        .into_iter()
        .flatten()
        .map(|row| Ok(Kind::Row { before: Some(row?), after: None, is_by_drop: true }));
    let kinds = std::iter::once(Ok(Kind::Definition { is_new: change.before.is_none() })).chain(deletions);
    Ok(Box::new(kinds.map(move |kind: Result<Kind>| {
        Ok(Edit { commit: commit.clone(), table: table.clone(), kind: kind? })
    })))
}

/// Returns the datasource that a row is about, if any.
pub(crate) fn datasource_of(row: &Row) -> Option<Cow<'_, str>> {
    if let Some(name) = row.optional_text("datasource").or(row.optional_text("audit_key")) {
        return Some(name.into());
    }
    if row.optional_text("schemaname") == Some("druid") {
        return row.optional_text("name").map(Into::into);
    }
    // Only the payload of a lock or a supervisor says. A supervisor's id is its datasource by default.
    let id = row.optional_text("spec_id");
    let payload = row.bytes(if id.is_some() { "payload" } else { "lock_payload" }).ok()?;
    let json: Value = serde_json::from_slice(&payload).unwrap_or_default();
    let named = json.as_object().and_then(input::datasource_in).or(json["dataSources"][0].as_str());
    named.map(|name| name.to_owned().into()).or(id.map(Into::into))
}

/// Returns whether a row is about a datasource, or that is empty.
pub(crate) fn is_of(row: &Row, datasource: &str) -> bool {
    datasource.is_empty() || datasource_of(row).is_some_and(|own| own == datasource)
}

/// Returns a table's name as it is shown.
pub(crate) fn name_of(table: &Table) -> String {
    if table.schema == tables::SCHEMA {
        table.name.clone()
    } else {
        format!("{}.{}", table.schema, table.name)
    }
}
