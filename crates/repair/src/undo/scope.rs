//! Decides which changes an undo takes back, and which table each one's row is in now.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use dolmen_druid::{Error, Listing, Result, tables};
use dolmen_model::Instant;
use dolmen_model::layout::{self, TableLayout};
use dolmen_proto::UndoRequest;
use dolmen_store::{FeedPosition, Reader, Row, SYSTEM_SCHEMA, Table, Value};

use crate::edits::{self, Edit, Kind, name_of};
use crate::history::is_bookkeeping;
use crate::selection::{Names, Point};

const NEW_SEGMENTS: &str = "new-segments";
const USERS: &str = "users";
const IMPORTS: &str = "imports";

/// What Druid keeps changing as it ingests. Taking that back would make it read rows twice, or lose its tasks.
const LIVE: [(&str, &[&TableLayout]); 4] = [
    ("offsets", &[&layout::OFFSETS]),
    ("tasks", &[&layout::TASKS, &layout::TASK_LOGS]),
    ("locks", &[&layout::TASK_LOCKS, &layout::UPGRADE_SEGMENTS]),
    ("pending", &[&layout::PENDING_SEGMENTS]),
];

/// The table in which a changed row belongs now.
pub(super) struct Target {
    pub name: String,
    /// Its definition, which is a dropped one if nothing has taken its place.
    pub table: Arc<Table>,
    pub suffix: &'static str,
    /// The word that includes its changes, if they are otherwise left alone.
    group: Option<&'static str>,
}

impl Target {
    pub fn is(&self, layout: &TableLayout) -> bool {
        self.suffix == layout.suffix
    }

    pub fn key_of(&self, row: &Row) -> Result<Vec<Value>> {
        let key =
            self.table.primary_key.iter().map(|&position| row.value(&self.table.columns[position].name));
        key.collect::<Result<_, _>>().map_err(|_| {
            Error::Refused(format!(
                "the primary key of {} has changed; undo other tables with --table",
                self.name
            ))
        })
    }

    /// Returns the column whose changes do not count, as they are not the operator's.
    pub fn ignored(&self) -> &'static str {
        let is_supervisors = (&*self.table.schema, &*self.table.name)
            == (dolmen_compaction::SCHEMA, dolmen_compaction::SUPERVISORS);
        if is_supervisors { "status" } else { dolmen_druid::segments::LAST_UPDATED }
    }
}

pub(super) enum Verdict {
    Undo,
    /// It would be undone if this were included.
    LeftAlone(&'static str),
    Ignore,
}

pub(super) struct Scope<'a> {
    pub reader: Reader,
    request: &'a UndoRequest,
    pub revisions: Range<u64>,
    names: Names,
    user: Value,
    /// By the generation of the table that was changed.
    targets: BTreeMap<u32, Target>,
}

impl<'a> Scope<'a> {
    pub fn new(reader: Reader, request: &'a UndoRequest, user: &str) -> Result<Scope<'a>> {
        tables::find(&reader, &layout::SEGMENTS)?;
        let groups = [&LIVE.map(|(group, _)| group)[..], &[NEW_SEGMENTS, IMPORTS, USERS]].concat();
        if let Some(word) = request.include.iter().find(|word| !groups.contains(&word.as_str())) {
            return Err(Error::Invalid(format!(
                "{word:?} cannot be included; expected one of {}",
                groups.join(", ")
            )));
        }
        let (revisions, names) = (revisions(&reader, request)?, Names::new(&reader, &request.tables)?);
        Ok(Scope { targets: targets(&reader), reader, request, revisions, names, user: user.into() })
    }

    /// Returns the same edits, in the same order, each time.
    pub fn edits(&self) -> Result<Listing<Edit>> {
        let end = self.revisions.end;
        let edits =
            edits::edits(&self.reader, self.reader.changes(FeedPosition::after(self.revisions.start - 1))?);
        Ok(Box::new(
            edits.take_while(move |edit| edit.as_ref().map_or(true, |edit| edit.commit.revision < end)),
        ))
    }

    pub fn target(&self, edit: &Edit) -> &Target {
        &self.targets[&edit.table.generation()]
    }

    fn includes(&self, group: &str) -> bool {
        self.request.include.iter().any(|word| word == group) || self.request.commit > 0 && group != USERS
    }

    pub fn judge(&self, edit: &Edit) -> Verdict {
        let target = self.target(edit);
        let is_own_user =
            target.group == Some(USERS) && edit.rows().any(|row| row.primary_key()[0] == self.user);
        if is_bookkeeping(&edit.table)
            || edit.table.schema == SYSTEM_SCHEMA && target.group.is_none()
            || is_own_user
            || !self.names.admits(&edit.table)
            || !edit.is_of(&self.request.datasource)
        {
            return Verdict::Ignore;
        }
        let Kind::Row { before, after, is_by_drop } = &edit.kind else { return Verdict::Undo };
        // The audit trail stays true. Later segments may share a schema or a state, whose flags Druid keeps right.
        let only_grows = target.is(&layout::AUDIT) && before.is_none()
            || (target.is(&layout::SEGMENT_SCHEMAS) || target.is(&layout::INDEXING_STATES))
                && after.is_some();
        let interface = edit.commit.actor.interface.as_str();
        let is_imported = interface == dolmen_druid::import::INTERFACE;
        let is_published =
            target.is(&layout::SEGMENTS) && before.is_none() && interface != super::INTERFACE && !is_imported;
        // Druid cannot be using a table that is gone. It comes back as Druid last had it.
        let is_lost = *is_by_drop && target.table.is_dropped();
        match target.group {
            _ if only_grows => Verdict::Ignore,
            _ if is_published && !self.includes(NEW_SEGMENTS) => Verdict::LeftAlone(NEW_SEGMENTS),
            _ if is_imported && !self.includes(IMPORTS) => Verdict::LeftAlone(IMPORTS),
            Some(group) if !self.includes(group) && !self.names.has(&edit.table) && !is_lost => {
                Verdict::LeftAlone(group)
            }
            _ => Verdict::Undo,
        }
    }
}

fn revisions(reader: &Reader, request: &UndoRequest) -> Result<Range<u64>> {
    let (point, end) = match (Point::parse(&request.since)?, request.commit) {
        (Some(since), 0) if request.previewed > 0 => (since, request.previewed.saturating_add(1)),
        (Some(since), 0) => (since, u64::MAX),
        (None, commit @ 1..) => (Point::Revision(commit), commit.saturating_add(1)),
        _ => return Err(Error::Invalid("an undo takes either since or a commit's revision".into())),
    };
    let (trimmed, trimmed_ms) = reader.trimmed();
    let is_trimmed = match point {
        Point::Revision(revision) => revision <= trimmed,
        Point::Time(time_ms) => time_ms <= trimmed_ms,
    };
    if trimmed > 0 && is_trimmed {
        let time = Instant::from_millis(trimmed_ms);
        return Err(Error::Refused(format!(
            "history starts after revision {trimmed}, of {time}; for anything older, restore a backup"
        )));
    }
    let revisions = point.start(reader)?.max(1)..end;
    if request.commit > 0 && reader.changes_backwards(revisions.clone()).next().is_none() {
        return Err(Error::NotFound(format!("a commit with revision {}", request.commit)));
    }
    Ok(revisions)
}

fn targets(reader: &Reader) -> BTreeMap<u32, Target> {
    let all = reader.tables_in_history();
    // Later generations replace earlier ones in both maps.
    let by_number: BTreeMap<u32, &Arc<Table>> = all.iter().map(|table| (table.number(), table)).collect();
    let mut by_name: BTreeMap<String, &Arc<Table>> =
        all.iter().map(|table| (name_of(table), table)).collect();
    by_name.extend(all.iter().filter(|table| !table.is_dropped()).map(|table| (name_of(table), table)));
    let target = |changed: &Arc<Table>| {
        let table = by_name[&name_of(by_number[&changed.number()])].clone();
        let layout = tables::layout_of(reader, &table);
        let live = LIVE.iter().find(|(_, layouts)| layout.is_some_and(|layout| layouts.contains(&layout)));
        let own = match (&*table.schema, &*table.name) {
            (SYSTEM_SCHEMA, USERS) => Some(USERS),
            // An ingestion's checkpoint is an offset in its table.
            ("iceberg", "ingestions" | "ingestion_queue") => Some("offsets"),
            _ => None,
        };
        let (suffix, group) = (layout.map_or("", |it| it.suffix), live.map(|(group, _)| *group).or(own));
        (changed.generation(), Target { name: name_of(&table), table, suffix, group })
    };
    all.iter().map(target).collect()
}
