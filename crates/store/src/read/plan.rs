//! Chooses the index for a query, and the parts of it to read.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bytes::Bytes;

use super::query::{Filter, Query};
use crate::schema::{IndexId, PRIMARY};
use crate::spans::Spans;
use crate::{Direction, Error, Index, KeyRange, Result, Snapshot, Space, Table, Type, key, state};

/// Chooses the index that fixes the most leading columns, then one that also has a range, then one that lets
/// repeated values be skipped, then one that has the wanted order. For several queries, an index is as good as
/// it is for the one that it helps least. A snapshot is given if its [`Spans`] hold for all rows that will be read.
pub(crate) fn choose(
    queries: &[Query],
    table: &Table,
    usable: &BTreeSet<IndexId>,
    spans: Option<&dyn Snapshot>,
) -> Result<Plan> {
    let branches = queries.iter().map(|query| query.filters(table)).collect::<Result<Vec<_>>>()?;
    let order = queries[0].order.as_ref();
    let order =
        order.map(|(column, direction)| Ok::<_, Error>((table.position(column)?, *direction))).transpose()?;
    let compared = || branches.iter().flatten().map(|filter| filter.position);
    let needed: Option<Vec<usize>> = queries[0]
        .columns
        .as_ref()
        .map(|columns| columns.iter().copied().chain(compared()).chain(order.map(|it| it.0)).collect());
    let secondary = table.indexes.iter().filter(|index| usable.contains(&index.id));
    let candidates = [(PRIMARY, &table.primary_key, true)]
        .into_iter()
        .chain(secondary.map(|index| (index.id, &index.columns, index.unique)));
    let mut best: Option<(IndexId, Score, Vec<Path>)> = None;
    for (index, columns, unique) in candidates {
        let paths: Vec<Path> =
            branches.iter().map(|filters| Path::new(table, index, columns, unique, filters, order)).collect();
        let mut score = paths.iter().map(|path| path.score).min().expect("there is a query");
        if let Some(needed) = needed.as_ref().filter(|_| queries[0].is_distinct && index != PRIMARY) {
            score.distinct_in = leading(columns, needed.iter().copied()).map(Reverse);
        }
        if best.as_ref().is_none_or(|(_, best, _)| score > *best) {
            best = Some((index, score, paths));
        }
        if score.is_one_row {
            break;
        }
    }
    let (index, score, paths) = best.expect("every table has a primary key");
    let indexed = table.index(index).map_or(&[][..], |index| &index.columns);
    let is_in_entry = |position: &usize| indexed.contains(position) || table.primary_key.contains(position);
    let is_covered = index != PRIMARY && needed.as_ref().is_some_and(|it| it.iter().all(is_in_entry));
    let tested = leading(indexed, compared().filter(|position| indexed.contains(position))).unwrap_or(0);
    let wanted = needed.map(|needed| {
        let mut wanted = vec![false; table.columns.len()];
        for &position in needed.iter().chain(&table.primary_key) {
            wanted.get_mut(position).into_iter().for_each(|is_wanted| *is_wanted = true);
        }
        wanted
    });
    let (mut parts, mut spans_read) = (Vec::new(), Vec::new());
    for (path, filters) in paths.into_iter().zip(branches) {
        let narrowed =
            table.index(index).zip(spans).map(|(index, spans)| path.narrowed(index, &filters, spans));
        let part =
            |range, filters| Part { range, is_one_key: path.score.is_one_row, branches: vec![filters] };
        match narrowed.transpose()?.flatten() {
            Some((key, ranges)) => {
                spans_read.push(key);
                parts.extend(ranges.into_iter().map(|range| part(range, filters.clone())));
            }
            None => parts.push(part(path.range, filters)),
        }
    }
    let is_ordered = score.is_ordered && queries.len() == 1;
    let direction = order.map_or(Direction::Ascending, |(_, direction)| direction);
    Ok(Plan {
        index,
        score,
        parts: in_order(parts, direction),
        spans_read,
        direction,
        sort_by: order.filter(|_| !is_ordered).map(|(position, _)| position),
        wanted,
        is_covered,
        deciding: score.distinct_in.map_or(tested, |Reverse(columns)| columns),
        is_distinct: score.distinct_in.is_some(),
        reads_payloads: queries[0].reads_payloads && (is_ordered || order.is_none()),
    })
}

/// Sorts parts, and joins those that overlap.
fn in_order(mut parts: Vec<Part>, direction: Direction) -> Vec<Part> {
    parts.sort_by(|a, b| a.range.start.cmp(&b.range.start));
    parts.dedup_by(|part, last| {
        let overlaps = part.range.start < last.range.end;
        if overlaps {
            last.is_one_key &= last.range == part.range;
            last.range.end = part.range.end.clone().max(last.range.end.clone());
            last.branches.append(&mut part.branches);
        }
        overlaps
    });
    if direction == Direction::Descending {
        parts.reverse();
    }
    parts
}

/// Returns how many leading columns of an index it takes to have all of some, unless it lacks one.
fn leading(indexed: &[usize], mut positions: impl Iterator<Item = usize>) -> Option<usize> {
    positions
        .try_fold(0, |count, position| Some(count.max(indexed.iter().position(|&it| it == position)? + 1)))
}

/// How a query is run.
pub(crate) struct Plan {
    pub index: IndexId,
    score: Score,
    /// In the order in which they are read. They do not overlap.
    pub parts: Vec<Part>,
    /// The keys of the spans by which the parts were narrowed.
    pub spans_read: Vec<Bytes>,
    pub direction: Direction,
    /// The column to sort by, if the index does not give the order.
    pub sort_by: Option<usize>,
    /// For each column, whether it is needed, unless all are.
    pub wanted: Option<Vec<bool>>,
    /// Whether the index's entries have every column that is needed.
    pub is_covered: bool,
    /// Entries that agree in so many leading columns are all ruled out if one is.
    pub deciding: usize,
    /// Whether only the first of such entries is wanted.
    pub is_distinct: bool,
    pub reads_payloads: bool,
}

/// A range of an index. A row in it is wanted if it passes all filters of any branch.
pub(crate) struct Part {
    pub range: KeyRange,
    /// Whether only the range's first key can be there.
    pub is_one_key: bool,
    pub branches: Vec<Vec<Filter>>,
}

impl Part {
    pub fn passes(&self, mut test: impl FnMut(&Filter) -> bool) -> bool {
        self.branches.iter().any(|filters| filters.iter().all(&mut test))
    }
}

/// How rows are found.
pub struct Access {
    /// The index that is read, unless it is the whole table that is.
    pub index: Option<String>,
    /// The positions of the index's columns that narrow the search.
    pub columns: Vec<usize>,
    /// Whether each query finds one row at most.
    pub is_one_row: bool,
    /// Whether the rows come in the order that was asked for, without a sort.
    pub is_ordered: bool,
}

impl Plan {
    /// Returns whether it reads a whole table, or all rows on one side of a flag, in the order of their keys.
    pub fn is_broad(&self, table: &Table) -> bool {
        let is_flag =
            |columns: &[usize]| matches!(columns, &[it] if table.columns[it].r#type == Type::Boolean);
        let fixed = match table.index(self.index) {
            None => 0,
            Some(index) if is_flag(&index.columns) && !index.unique => 1,
            Some(_) => return false,
        };
        self.score.fixed == fixed && !self.score.has_range && self.parts.len() == 1
    }

    /// Returns the keys that the answer depends on. A longer interval, outside the parts, shows in the spans.
    pub fn ranges_read(&self) -> impl Iterator<Item = KeyRange> {
        let spans = self.spans_read.iter().map(|key| KeyRange::new(key.clone(), [key, &[0][..]].concat()));
        self.parts.iter().map(|part| part.range.clone()).chain(spans)
    }

    pub fn access(&self, table: &Table) -> Access {
        let own = table.index(self.index).map(|index| &index.columns[..]).unwrap_or_default();
        let narrowing = self.score.fixed + usize::from(self.score.has_range);
        Access {
            index: (self.index != PRIMARY || narrowing > 0).then(|| table.index_name(self.index).into()),
            columns: own.iter().chain(&table.primary_key).copied().take(narrowing).collect(),
            is_one_row: self.score.is_one_row,
            is_ordered: self.sort_by.is_none(),
        }
    }
}

/// Earlier fields count for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    is_one_row: bool,
    fixed: usize,
    has_range: bool,
    /// For a distinct query, how many leading columns it takes to tell its rows apart.
    distinct_in: Option<Reverse<usize>>,
    is_ordered: bool,
}

/// What one index offers a query.
struct Path {
    range: KeyRange,
    /// The length of the start of the range's keys that is fixed.
    fixed_bytes: usize,
    score: Score,
}

impl Path {
    fn new(
        table: &Table,
        index: IndexId,
        columns: &[usize],
        unique: bool,
        filters: &[Filter],
        order: Option<(usize, Direction)>,
    ) -> Path {
        // The key of an entry that is not unique goes on with the primary key.
        let columns = if unique { columns.to_vec() } else { [columns, &table.primary_key].concat() };
        let filter_on = |position: &usize| filters.iter().find(|filter| filter.position == *position);
        let fixed: Vec<&Filter> =
            columns.iter().map_while(|it| filter_on(it).filter(|it| it.is_one_value())).collect();
        let mut prefix = key::in_index(table.id, index, []);
        fixed.iter().for_each(|filter| prefix.extend(&filter.start));
        let ranged = columns.get(fixed.len()).and_then(filter_on);
        let (start, end) = ranged.map_or((&[][..], &[key::AFTER][..]), |filter| (&filter.start, &filter.end));
        let is_empty = filters.iter().any(|filter| filter.start >= filter.end);
        let end = if is_empty { start } else { end };
        let is_one_row = fixed.len() == columns.len();
        let is_ordered =
            is_one_row || order.is_none_or(|(position, _)| columns[..=fixed.len()].contains(&position));
        Path {
            range: KeyRange::new([&prefix, start].concat(), [&prefix, end].concat()),
            fixed_bytes: prefix.len(),
            score: Score {
                is_one_row,
                fixed: fixed.len(),
                has_range: ranged.is_some() || is_empty,
                distinct_in: None,
                is_ordered,
            },
        }
    }

    /// Returns the key of some spans, and those pieces of the range in which they let the wanted starts be.
    fn narrowed(
        &self,
        index: &Index,
        filters: &[Filter],
        snapshot: &dyn Snapshot,
    ) -> Result<Option<(Bytes, Vec<KeyRange>)>> {
        let starts = match index.columns.get(self.score.fixed..) {
            Some(&[_, start]) if index.has_spans => filters.iter().find(|filter| filter.position == start),
            _ => None,
        };
        let Some(starts) = starts else { return Ok(None) };
        let prefix = &self.range.start[..self.fixed_bytes];
        let (key, starts) = (key::spans(prefix), KeyRange::new(starts.start.clone(), starts.end.clone()));
        let spans: Option<Spans> = state::load(snapshot, Space::Rows, &key)?;
        let Some(ends) = spans.and_then(|spans| spans.ends_for(&starts)) else { return Ok(None) };
        let within = |end: &[u8]| {
            Bytes::from([prefix, end].concat()).clamp(self.range.start.clone(), self.range.end.clone())
        };
        let ranges = ends.iter().map(|ends| KeyRange::new(within(&ends.start), within(&ends.end)));
        Ok(Some((key, ranges.filter(|range| range.start < range.end).collect())))
    }
}
