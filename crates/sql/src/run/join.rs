//! Joins. Each left row is matched with candidates from the right side, found in one of three ways.

use std::collections::HashMap;

use super::rows::generate;
use super::{Frame, Rows};
use crate::error::Result;
use crate::plan::{Join, Plan, Scan};
use crate::planner::key_column;
use crate::types::{Datum, Row};

pub(super) enum Method<'a> {
    /// The right side is run again with arguments from each left row.
    Lateral,
    /// The right side is a table, in which each key is a column.
    LookUp(&'a Scan, Vec<usize>),
    /// The right side is read into a hash table, which has one bucket if there are no keys.
    Hash,
}

pub(super) fn method(join: &Join) -> Method<'_> {
    match &join.right {
        _ if !join.arguments.is_empty() => Method::Lateral,
        Plan::Scan(scan)
            if !join.keeps[1]
                && !join.keys.is_empty()
                && !scan.conditions.iter().any(|it| it.is_volatile()) =>
        {
            let columns: Option<_> = join.keys.iter().map(|(_, right)| key_column(scan, right)).collect();
            columns.map_or(Method::Hash, |columns| Method::LookUp(scan, columns))
        }
        _ => Method::Hash,
    }
}

/// The right side of a hash join.
#[derive(Default)]
struct Built {
    /// Each row, and whether it has matched.
    rows: Vec<(Row, bool)>,
    buckets: HashMap<Row, Vec<usize>>,
}

/// A left row whose candidates are being tried.
struct Probe<'a> {
    row: Row,
    has_matched: bool,
    opened: Option<Rows<'a>>,
    bucket: std::vec::IntoIter<usize>,
}

impl<'a> Frame<'a> {
    pub(super) fn join(&self, join: &'a Join) -> Result<Rows<'a>> {
        let (frame, method, mut held) = (self.clone(), method(join), self.context.memory.hold());
        let mut built = Built::default();
        if matches!(method, Method::Hash) {
            for row in held.collect(self.open(&join.right)?)? {
                let key = self.eval_all(join.keys.iter().map(|(_, right)| right), &row)?;
                if !key.iter().any(Datum::is_null) {
                    built.buckets.entry(key).or_default().push(built.rows.len());
                }
                built.rows.push((row, false));
            }
        }
        let (mut left, mut probe) = (self.open(&join.left)?.fuse(), None::<Probe<'a>>);
        Ok(generate(move || {
            let _ = &held;
            loop {
                if let Some(current) = &mut probe {
                    if let Some(row) = frame.next_match(join, current, &mut built)? {
                        return Ok(Some(row));
                    }
                    if let Some(unmatched) = probe.take().filter(|probe| join.keeps[0] && !probe.has_matched)
                    {
                        return Ok(Some([unmatched.row, vec![Datum::Null; join.widths[1]]].concat()));
                    }
                }
                let Some(row) = left.next().transpose()? else { break };
                probe = Some(frame.probe(join, &method, &built, row)?);
            }
            while let Some((row, has_matched)) = built.rows.pop().filter(|_| join.keeps[1]) {
                if !has_matched {
                    return Ok(Some([vec![Datum::Null; join.widths[0]], row].concat()));
                }
            }
            Ok(None)
        }))
    }

    fn probe(&self, join: &'a Join, method: &Method<'a>, built: &Built, row: Row) -> Result<Probe<'a>> {
        let key = self.eval_all(join.keys.iter().map(|(left, _)| left), &row)?;
        let bucket = built.buckets.get(&key).cloned().unwrap_or_default().into_iter();
        let opened = match method {
            Method::Lateral => {
                Some(self.with_arguments(self.eval_all(&join.arguments, &row)?).open(&join.right)?)
            }
            Method::LookUp(scan, columns) => {
                Some(self.look_up(scan, columns.iter().copied().zip(key).collect())?)
            }
            Method::Hash => None,
        };
        Ok(Probe { row, has_matched: false, opened, bucket })
    }

    fn next_match(&self, join: &Join, probe: &mut Probe<'a>, built: &mut Built) -> Result<Option<Row>> {
        loop {
            self.context.step()?;
            probe.row.truncate(join.widths[0]);
            let position = probe.bucket.next();
            match (position, &mut probe.opened) {
                (Some(position), _) => probe.row.extend_from_slice(&built.rows[position].0),
                (None, rows) => match rows.as_mut().and_then(Iterator::next) {
                    Some(row) => probe.row.extend(row?),
                    None => return Ok(None),
                },
            }
            if self.holds(&join.conditions, &probe.row)? {
                probe.has_matched = true;
                position.inspect(|&position| built.rows[position].1 = true);
                return Ok(Some(probe.row.clone()));
            }
        }
    }
}
