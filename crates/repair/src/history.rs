//! Finds changes by time, table, datasource or user.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use dolmen_druid::{Listing, Result, input, values};
use dolmen_model::Instant;
use dolmen_proto::{Change, Commit, HistoryFilter, ListChangesRequest, ListCommitsRequest, TableChanges};
use dolmen_store::{Changes, CommitInfo, Counts, Event, Reader, Row, SYSTEM_SCHEMA, Table};

use crate::edits::{self, Edit, Kind, datasource_of, name_of};
use crate::selection::{Names, Point};

const DATASOURCES_MAX: usize = 100;

/// A summary looks for datasources in this many rows of a table that was dropped.
const DROPPED_ROWS_SAMPLED: usize = 10_000;

/// Returns whether a table holds only what Dolmen works out for itself.
pub(crate) fn is_bookkeeping(table: &Table) -> bool {
    matches!(
        (&*table.schema, &*table.name),
        (SYSTEM_SCHEMA, "serials")
            | (dolmen_compaction::SCHEMA, dolmen_compaction::JOBS | dolmen_compaction::SKIPS)
            | ("iceberg", "idle_calls")
            | ("paths", "scans" | "entries_storage")
    )
}

/// A filter that has been checked.
struct Search {
    filter: HistoryFilter,
    names: Names,
    revisions: Range<u64>,
}

impl Search {
    fn new(reader: &Reader, filter: &Option<HistoryFilter>) -> Result<Search> {
        let filter = filter.clone().unwrap_or_default();
        let names = Names::new(reader, &filter.tables)?;
        let start = Point::parse(&filter.since)?.map_or(Ok(0), |point| point.start(reader))?;
        let end = Point::parse(&filter.until)?.map_or(Ok(u64::MAX), |point| point.end(reader))?;
        if start > end {
            return Err(dolmen_druid::Error::Invalid("since is later than until".into()));
        }
        Ok(Search { filter, names, revisions: start..end })
    }

    fn wants_table(&self, commit: &CommitInfo, table: &Table) -> bool {
        (self.filter.user.is_empty() || self.filter.user == commit.actor.user)
            && if is_bookkeeping(table) { self.names.has(table) } else { self.names.admits(table) }
    }

    fn wants(&self, edit: &Edit) -> bool {
        let deletes = match &edit.kind {
            Kind::Row { after, .. } => after.is_none(),
            Kind::Definition { .. } => edit.table.is_dropped(),
        };
        (deletes || !self.filter.deletes)
            && self.wants_table(&edit.commit, &edit.table)
            && edit.is_of(&self.filter.datasource)
    }

    /// Returns whether a sample of a large commit's rows will do, as none has to be told from the others.
    fn may_sample(&self) -> bool {
        self.filter.datasource.is_empty()
    }
}

/// Lists commits, the newest first.
pub fn list_commits(reader: &Reader, request: &ListCommitsRequest) -> Result<Listing<Commit>> {
    let (search, reader) = (Search::new(reader, &request.filter)?, reader.clone());
    let events = reader.changes_backwards(search.revisions.clone());
    let mut events =
        if search.may_sample() { events.sampled() } else { events.counted(&search.filter.datasource) };
    let commits = std::iter::from_fn(move || next_commit(&reader, &search, &mut events).transpose());
    Ok(Box::new(commits.take(input::limit(request.limit))))
}

fn next_commit(reader: &Reader, search: &Search, events: &mut Changes) -> Result<Option<Commit>> {
    let mut summary = Summary::default();
    for event in events {
        let Event { commit, change, .. } = event?;
        if let Some(change) = change {
            summary.add_all(reader, search, edits::of(reader, commit, change)?)?;
        } else if let Some(described) = std::mem::take(&mut summary).finish(search, &commit) {
            return Ok(Some(described));
        }
    }
    Ok(None)
}

/// What has been found of one commit.
#[derive(Default)]
struct Summary {
    /// By the table's number: its name, what became of its definition, and of its rows.
    tables: BTreeMap<u32, (String, &'static str, Counts)>,
    datasources: BTreeSet<String>,
    is_sampled: bool,
}

impl Summary {
    fn entry(&mut self, table: &Table) -> (&mut &'static str, &mut Counts) {
        let (_, definition, counts) =
            self.tables.entry(table.number()).or_insert_with(|| (name_of(table), "", Counts::default()));
        (definition, counts)
    }

    /// Adds the edits of one change. Only the drop of a table has more than one.
    fn add_all(&mut self, reader: &Reader, search: &Search, edits: Listing<Edit>) -> Result<()> {
        let most = if search.may_sample() { 1 + DROPPED_ROWS_SAMPLED } else { usize::MAX };
        for edit in edits.take(most) {
            let edit = edit?;
            if search.wants(&edit) {
                self.add(reader, search, &edit)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, reader: &Reader, search: &Search, edit: &Edit) -> Result<()> {
        let (definition, counts) = self.entry(&edit.table);
        match &edit.kind {
            Kind::Row { is_by_drop: true, .. } if search.may_sample() => {}
            Kind::Row { is_by_drop: false, .. } if search.may_sample() && edit.commit.counts.is_some() => {}
            Kind::Row { before, after, .. } => counts.add(before.is_some(), after.is_some()),
            Kind::Definition { is_new } => {
                let is_dropped = edit.table.is_dropped();
                *definition = match *is_new {
                    _ if !definition.is_empty() => "replaced",
                    _ if is_dropped => "dropped",
                    true => "created",
                    false => "altered",
                };
                let rows = if is_dropped { reader.row_count(&edit.table)? } else { 0 };
                counts.deleted += rows;
                self.is_sampled |= rows > DROPPED_ROWS_SAMPLED as u64;
            }
        }
        // An audit row's key is often no datasource.
        for name in edit.rows().filter(|row| !row.table().has_column("audit_key")).filter_map(datasource_of) {
            if self.datasources.len() < DATASOURCES_MAX && !self.datasources.contains(&*name) {
                self.datasources.insert(name.into_owned());
            }
        }
        Ok(())
    }

    /// Describes the commit, unless nothing of it was asked for.
    fn finish(mut self, search: &Search, commit: &CommitInfo) -> Option<Commit> {
        for (table, stored) in commit.counts.iter().flatten() {
            let stored = if search.filter.deletes {
                Counts { deleted: stored.deleted, ..Counts::default() }
            } else {
                *stored
            };
            if search.wants_table(commit, table) && stored.inserted + stored.updated + stored.deleted > 0 {
                let (_, counts) = self.entry(table);
                counts.inserted += stored.inserted;
                counts.updated += stored.updated;
                counts.deleted += stored.deleted;
                self.datasources.extend(input::given(&search.filter.datasource).map(str::to_owned));
            }
        }
        let describe =
            |(table, definition, Counts { inserted, updated, deleted }): (String, &str, Counts)| {
                TableChanges { table, inserted, updated, deleted, definition: definition.into() }
            };
        (!self.tables.is_empty()).then(|| Commit {
            revision: commit.revision,
            time: Instant::from_millis(commit.time_ms).to_string(),
            user: commit.actor.user.clone(),
            interface: commit.actor.interface.clone(),
            tables: self.tables.into_values().map(describe).collect(),
            datasources: self.datasources.into_iter().collect(),
            is_sampled: self.is_sampled || search.may_sample() && commit.counts.is_some(),
        })
    }
}

/// Lists changed rows, those of the newest commit first.
pub fn list_changes(reader: &Reader, request: &ListChangesRequest) -> Result<Listing<Change>> {
    let search = Search::new(reader, &request.filter)?;
    let edits = edits::edits(reader, reader.changes_backwards(search.revisions.clone()));
    let wanted = edits.filter(move |edit| edit.as_ref().map_or(true, |edit| search.wants(edit)));
    let changes = wanted.filter_map(|edit| edit.and_then(change).transpose());
    Ok(Box::new(changes.take(input::limit(request.limit))))
}

fn change(edit: Edit) -> Result<Option<Change>> {
    let (Kind::Row { before, after, .. }, Some(row)) = (&edit.kind, edit.rows().next()) else {
        return Ok(None);
    };
    let shown = |row: &Option<Row>| {
        row.as_ref()
            .filter(|_| edit.table.schema != SYSTEM_SCHEMA)
            .map(|row| values::row_message(row, false))
            .transpose()
    };
    let kind = match (before, after) {
        (None, _) => "insert",
        (_, None) => "delete",
        _ => "update",
    };
    Ok(Some(Change {
        revision: edit.commit.revision,
        time: Instant::from_millis(edit.commit.time_ms).to_string(),
        user: edit.commit.actor.user.clone(),
        interface: edit.commit.actor.interface.clone(),
        table: name_of(&edit.table),
        kind: kind.into(),
        key: values::key_text(&row.primary_key()),
        before: shown(before)?,
        after: shown(after)?,
    }))
}
