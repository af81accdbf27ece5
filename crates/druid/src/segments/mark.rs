//! Marks segments used or unused, and deletes them.
//!
//! Rows are found without locks, then locked a batch at a time and tested again, so counts are exact.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dolmen_model::layout::SEGMENTS;
use dolmen_model::{Interval, Segment, Timeline};
use dolmen_proto::{
    AuditInfo, DeleteSegmentsRequest, DeleteSegmentsResponse, MarkSegmentsUnusedRequest,
    MarkSegmentsUnusedResponse, MarkSegmentsUsedRequest, MarkSegmentsUsedResponse, SegmentSelection,
};
use dolmen_store::{Row, Table, Transaction};
use serde_json::json;

use super::{check_versions, interval_of, lock_datasource, of_datasource, overlap, parse_all, span};
use crate::audit::{self, Subject};
use crate::{Error, Listing, Result, batches, input, tables};

#[derive(Clone, Copy, PartialEq)]
enum Action {
    MarkUsed,
    MarkUnused,
    Delete,
}

impl Action {
    /// Returns the value of `used` in the rows that it applies to.
    fn applies_to(self) -> bool {
        self == Action::MarkUnused
    }

    fn audit_type(self) -> &'static str {
        match self {
            Action::MarkUsed => "segment.markUsed",
            Action::MarkUnused => "segment.markUnused",
            Action::Delete => "segment.delete",
        }
    }
}

/// Marks unused segments as used.
pub async fn mark_used(
    transaction: &mut Transaction,
    request: &MarkSegmentsUsedRequest,
) -> Result<MarkSegmentsUsedResponse> {
    let count = run(transaction, Action::MarkUsed, &request.selection, &request.audit).await?;
    Ok(MarkSegmentsUsedResponse { count, ..Default::default() })
}

/// Marks used segments as unused.
pub async fn mark_unused(
    transaction: &mut Transaction,
    request: &MarkSegmentsUnusedRequest,
) -> Result<MarkSegmentsUnusedResponse> {
    let count = run(transaction, Action::MarkUnused, &request.selection, &request.audit).await?;
    Ok(MarkSegmentsUnusedResponse { count, ..Default::default() })
}

/// Deletes the rows of unused segments.
pub async fn delete(
    transaction: &mut Transaction,
    request: &DeleteSegmentsRequest,
) -> Result<DeleteSegmentsResponse> {
    let count = run(transaction, Action::Delete, &request.selection, &request.audit).await?;
    Ok(DeleteSegmentsResponse { count, ..Default::default() })
}

async fn run(
    transaction: &mut Transaction,
    action: Action,
    selection: &Option<SegmentSelection>,
    info: &Option<AuditInfo>,
) -> Result<u64> {
    let selection = selection.clone().unwrap_or_default();
    let table = tables::open(transaction, &SEGMENTS).await?;
    let mut total = 0;
    for (datasource, ids) in by_datasource(transaction, &table, &selection).await? {
        lock_datasource(transaction, &datasource).await?;
        let mut rows = select(transaction, &table, &datasource, &ids, &selection, action).await?;
        if action == Action::MarkUsed {
            let candidates = rows.collect::<Result<_>>()?;
            let revivable =
                revivable(transaction, &table, &datasource, candidates, selection.ids.len() == 1).await?;
            rows = Box::new(revivable.into_iter().map(Ok));
        }
        let count = change(transaction, rows, action).await?;
        if count > 0 {
            let payload = json!({
                "interval": input::given(&selection.interval),
                "segmentIds": (!ids.is_empty()).then_some(&ids),
                "versions": (!selection.versions.is_empty()).then_some(&selection.versions),
                "count": count,
            });
            let subject = Subject { r#type: action.audit_type(), key: &datasource };
            audit::record(transaction, info, subject, payload.to_string().as_bytes()).await?;
        }
        total += count;
    }
    Ok(total)
}

/// Checks a selection, and returns its datasources, each with the ids that are named in it.
async fn by_datasource(
    transaction: &mut Transaction,
    table: &Table,
    selection: &SegmentSelection,
) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let ways = [!selection.ids.is_empty(), !selection.interval.is_empty(), selection.all];
    if ways.into_iter().filter(|&is_given| is_given).count() != 1 {
        return Err(Error::Invalid("select segments by exactly one of ids, interval and all".into()));
    }
    if selection.ids.is_empty() {
        return Ok([(input::required("datasource", &selection.datasource)?.into(), BTreeSet::new())].into());
    }
    let reader = transaction.reader().await?;
    let mut groups: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for id in &selection.ids {
        let row = reader.get(table, &[id.into()])?.ok_or_else(|| Error::NotFound(format!("segment {id}")))?;
        let datasource = row.text("datasource")?;
        if input::given(&selection.datasource).is_some_and(|expected| expected != datasource) {
            return Err(Error::Invalid(format!(
                "segment {id} is not of datasource {}",
                selection.datasource
            )));
        }
        groups.entry(datasource.into()).or_default().insert(id.clone());
    }
    Ok(groups)
}

/// Lists the selected rows of one datasource that an action applies to.
async fn select(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    datasource: &str,
    ids: &BTreeSet<String>,
    selection: &SegmentSelection,
    action: Action,
) -> Result<Listing<Row>> {
    let reader = transaction.reader().await?;
    let interval: Option<Interval> = input::parsed(&selection.interval)?;
    let rows: Listing<Row> = if ids.is_empty() {
        let query = of_datasource(table, datasource, action.applies_to());
        overlap::list(&reader, query, interval.unwrap_or(Interval::ETERNITY))?
    } else {
        let table = table.clone();
        Box::new(
            ids.clone()
                .into_iter()
                .filter_map(move |id| reader.get(&table, &[id.into()]).map_err(Error::from).transpose()),
        )
    };
    let versions: BTreeSet<String> = selection.versions.iter().cloned().collect();
    let test = move |row: Row| {
        if action == Action::Delete && row.boolean("used")? {
            return Err(Error::Refused(format!("segment {} is used; mark it unused first", row.text("id")?)));
        }
        let is_selected = row.boolean("used")? == action.applies_to()
            && (versions.is_empty() || versions.contains(row.text("version")?))
            && interval.map_or(Ok(true), |interval| interval_of(&row).map(|own| interval.contains(own)))?;
        Ok(is_selected.then_some(row))
    };
    Ok(Box::new(rows.filter_map(move |row| row.and_then(&test).transpose())))
}

/// Returns the unused segments that may be marked used: those that would not be overshadowed, unless
/// one was asked for by itself.
async fn revivable(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    datasource: &str,
    candidates: Vec<Row>,
    is_named_alone: bool,
) -> Result<Vec<Row>> {
    if candidates.is_empty() {
        return Ok(candidates);
    }
    let segments = parse_all(&candidates)?;
    let interval = span(segments.iter().map(Segment::interval));
    let used_rows = overlap::guarded(transaction, of_datasource(table, datasource, true), interval).await?;
    let used = if is_named_alone { Vec::new() } else { parse_all(&used_rows)? };
    let timeline = Timeline::new(segments.iter().chain(&used));
    let kept = candidates
        .into_iter()
        .zip(&segments)
        .enumerate()
        .filter(|(position, _)| !timeline.is_overshadowed(*position));
    let (rows, segments): (Vec<Row>, Vec<&Segment>) = kept.map(|(_, pair)| pair).unzip();
    check_versions(&segments, &used_rows)?;
    Ok(rows)
}

async fn change(transaction: &mut Transaction, rows: Listing<Row>, action: Action) -> Result<u64> {
    let now = input::now(transaction);
    let mut count = 0;
    for batch in batches::of(rows) {
        for row in batches::relock(transaction, batch?).await? {
            if row.boolean("used")? != action.applies_to() {
                continue;
            }
            count += 1;
            if action == Action::Delete {
                transaction.delete(&row).await?;
                continue;
            }
            let mut values = vec![("used", (action == Action::MarkUsed).into())];
            values.extend(super::touched(&row, now));
            transaction.update(&row, values).await?;
        }
    }
    Ok(count)
}
