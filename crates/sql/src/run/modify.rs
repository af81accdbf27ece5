//! Writes and locks rows.
//!
//! Rows are found in the statement's snapshot, and locked a batch at a time. One that has changed
//! meanwhile is tested again as it now is, as in PostgreSQL's READ COMMITTED.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use dolmen_raft::blocking;
use dolmen_store::{Error as StoreError, Table, Transaction, Value};

use super::scan::scanned_as;
use super::{Context, Cursor, compute};
use crate::error::Result;
use crate::expr::Comparison;
use crate::plan::{
    Action, Assignments, Body, Change, Insert, Modify, OnConflict, Plan, Statement, Target, Wait,
};
use crate::session::Shared;
use crate::types::{Datum, Row, numeric, stored};

/// Rows are locked and written in batches, which end at either of these.
pub const BATCH_ROWS: usize = 1000;
pub const BATCH_BYTES: usize = 4 << 20;

/// Druid's cache reads a segment's row again only if this column has moved forward.
const SEGMENT_STAMP: &str = "used_status_last_updated";

/// What a write came to.
#[derive(Default)]
pub struct Written {
    pub count: u64,
    pub returned: Vec<Row>,
}

/// Returns whether a statement can be tried without a barrier: all that it reads is one row by its key,
/// which its commit checks.
pub fn is_by_key(statement: &Statement) -> bool {
    match &statement.body {
        _ if !statement.is_light => false,
        Body::Modify(Modify { action: Action::Insert(insert), source, .. }) => {
            let source = if let Plan::Project(input, _) = source { input } else { source };
            matches!(source, Plan::Values(_))
                && insert.serials.is_empty()
                && insert.on_conflict.as_ref().is_none_or(|it| it.update.is_some())
        }
        Body::Modify(Modify {
            action: Action::Change(_, Change::Update(_) | Change::Delete),
            source: Plan::Scan(scan),
            ..
        }) => {
            let is_fixed = |column: &usize| {
                scan.bounds.iter().any(|it| it.column == *column && it.comparison == Comparison::Equal)
            };
            scan.table.primary_key.iter().all(is_fixed)
        }
        _ => false,
    }
}

/// Does the writes of `WITH`, and then the statement's own if it is one.
pub async fn run(
    statement: &Arc<Statement>,
    context: Arc<Context>,
    transaction: &mut Transaction,
) -> Result<Written> {
    for (position, (slot, modify)) in statement.prelude.iter().enumerate() {
        let source = Cursor::new(statement.clone(), context.clone(), Some(position));
        let written = Writer::new(modify, &context, transaction, false).run(source).await?;
        _ = context.slot(*slot).rows.set(written.returned);
    }
    let Body::Modify(modify) = &statement.body else { return Ok(Written::default()) };
    let source = Cursor::new(statement.clone(), context.clone(), None);
    // A write copies the transaction's earlier ones if a reader still sees them. A light statement reads
    // only through its source, which has usually ended before the first write.
    let mut context = context;
    if statement.is_light {
        let session = &context.session;
        context = Arc::new(Context::new(
            session,
            session.store.peek(),
            statement.slots,
            context.parameters.clone(),
        ));
    }
    Writer::new(modify, &context, transaction, statement.is_light).run(source).await
}

/// Checks a row against its columns, and returns it in the store's form.
fn storable(table: &Table, row: Row) -> Result<Vec<Value>> {
    row.into_iter().enumerate().map(|(position, value)| storable_value(table, position, value)).collect()
}

fn storable_value(table: &Table, position: usize, value: Datum) -> Result<Value> {
    let column = &table.columns[position];
    if value.is_null() && !column.nullable {
        fail!(
            NOT_NULL_VIOLATION,
            "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
            column.name,
            table.name
        );
    }
    stored::to_stored(value, column)
}

struct Writer<'a> {
    modify: &'a Modify,
    table: &'a Table,
    context: &'a Context,
    transaction: &'a mut Transaction,
    is_light: bool,
    written: Written,
    /// The primary keys that have been written, where one may come up twice.
    seen: HashSet<Vec<Value>>,
    has_unstamped_segment: bool,
}

impl<'a> Writer<'a> {
    fn new(
        modify: &'a Modify,
        context: &'a Context,
        transaction: &'a mut Transaction,
        is_light: bool,
    ) -> Writer<'a> {
        let (written, seen) = Default::default();
        Writer {
            modify,
            table: &modify.table,
            context,
            transaction,
            is_light,
            written,
            seen,
            has_unstamped_segment: false,
        }
    }

    async fn run(mut self, mut source: Cursor) -> Result<Written> {
        let (mut offset, mut wanted, mut batch_rows) = (0, u64::MAX, BATCH_ROWS);
        if let Action::Change(_, Change::Lock { limit, wait }) = &self.modify.action {
            let (skipped, count) = compute(self.is_light, || self.context.frame().counts(limit))?;
            (offset, wanted) =
                (skipped, count.map_or(u64::MAX, |count| count.saturating_add(skipped) as u64));
            batch_rows = if count.is_some() || *wait != Wait::Block { 1 } else { BATCH_ROWS };
        }
        let mut has_more = true;
        while has_more && self.written.count < wanted {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            has_more = source.fetch(|row| {
                bytes += row.iter().map(Datum::weight).sum::<usize>();
                batch.push(std::mem::take(row));
                Ok(batch.len() < batch_rows && bytes < BATCH_BYTES)
            })?;
            self.context.session.check_interrupt()?;
            if self.is_light && batch.len() < 16 && bytes < BATCH_BYTES / 16 {
                self.write(batch).await?;
            } else {
                blocking::run_async(self.write(batch)).await?;
            }
        }
        if self.has_unstamped_segment {
            let notice = error!(
                SUCCESSFUL_COMPLETION,
                "{SEGMENT_STAMP} was not set to a later ISO time, so a Druid that caches segments will not see this change"
            );
            let hint =
                "Also set it to to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.MS\"Z\"').";
            self.context.session.notify("NOTICE", notice.with_hint(hint));
        }
        let skipped = self.written.returned.drain(..offset.min(self.written.returned.len())).len();
        self.written.count -= skipped as u64;
        Ok(self.written)
    }

    async fn write(&mut self, batch: Vec<Row>) -> Result<()> {
        match &self.modify.action {
            _ if batch.is_empty() => Ok(()),
            Action::Insert(insert) => self.insert(insert, batch).await,
            Action::Change(target, change) => self.change(target, change, batch).await,
        }
    }

    /// Counts a row, and works out what is returned of it.
    fn count(&mut self, row: &[Datum]) -> Result<()> {
        self.written.count += 1;
        if let Some(values) = &self.modify.returning {
            let frame = self.context.frame();
            let returned =
                compute(self.is_light, || values.iter().map(|value| frame.pass(value, row)).collect());
            self.written.returned.extend(self.context.memory.keep([returned].into_iter())?);
        }
        Ok(())
    }

    async fn insert(&mut self, insert: &Insert, mut rows: Vec<Row>) -> Result<()> {
        fill_serials(&self.context.session, self.transaction, self.table, &insert.serials, &mut rows).await?;
        let needs_rows = self.modify.returning.is_some() || insert.on_conflict.is_some();
        let keep = |row: &Row| if needs_rows { [&row[..], &[Datum::Null]].concat() } else { Vec::new() };
        let kept: Vec<Row> = rows.iter().map(keep).collect();
        let rows = rows.into_iter().map(|row| storable(self.table, row)).collect::<Result<Vec<_>>>()?;
        if rows.len() > 1 {
            self.transaction.lock_new_rows(self.table, &rows).await?;
        }
        for (values, row) in rows.into_iter().zip(kept) {
            if let Some(on_conflict) = &insert.on_conflict
                && self.resolve(on_conflict, &values, &row).await?
            {
                continue;
            }
            let key = self.transaction.insert_row(self.table, values.into_iter().map(Some).collect()).await?;
            self.seen.extend(insert.on_conflict.as_ref().and_then(|it| it.update.as_ref()).map(|_| key));
            self.count(&row)?;
        }
        Ok(())
    }

    /// Returns whether a new row collides with a stored one, which is then updated if the statement says so.
    async fn resolve(&mut self, on_conflict: &OnConflict, values: &[Value], new: &[Datum]) -> Result<bool> {
        for key in &on_conflict.keys {
            let Some(rival) = self.transaction.get_rival(self.table, key, values).await? else { continue };
            let Some((assignments, condition)) = &on_conflict.update else { return Ok(true) };
            if !self.seen.insert(rival.primary_key()) {
                fail!(CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time");
            }
            let mut row = [&scanned_as(rival.clone(), self.table.columns.len())?, new].concat();
            if compute(self.is_light, || self.context.frame().holds(condition, &row))? {
                self.update(&rival, assignments, &mut row).await?;
                self.count(&row)?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    async fn change(&mut self, target: &Target, change: &Change, rows: Vec<Row>) -> Result<()> {
        let (table, version) = (self.table, self.table.columns.len());
        let key_of = |row: &Row| {
            table
                .primary_key
                .iter()
                .map(|&it| stored::to_stored(row[it].clone(), &table.columns[it]))
                .collect()
        };
        let keys: Vec<Vec<Value>> = rows.iter().map(key_of).collect::<Result<_>>()?;
        let wait = if let Change::Lock { wait, .. } = change { *wait } else { Wait::Block };
        if wait != Wait::Block {
            self.transaction.set_lock_timeout(Some(Duration::ZERO));
        }
        match self.transaction.lock_rows(table, keys.iter().cloned()).await {
            Err(StoreError::LockTimeout) if wait == Wait::Skip => {
                self.transaction.forgive();
                return Ok(());
            }
            locked => locked?,
        }
        for (mut row, key) in rows.into_iter().zip(keys) {
            if target.is_joined && self.seen.contains(&key) {
                continue;
            }
            let Some(current) = self.transaction.get_for_update(table, &key).await? else { continue };
            if row[version] != Datum::Int(current.version() as i64) {
                row.splice(..=version, scanned_as(current.clone(), version)?);
                if !compute(self.is_light, || self.context.frame().holds(&target.condition, &row))? {
                    continue;
                }
            }
            match change {
                Change::Update(assignments) => self.update(&current, assignments, &mut row).await?,
                Change::Delete => self.transaction.delete(&current).await?,
                Change::Lock { .. } => {}
            }
            self.seen.extend(target.is_joined.then_some(key));
            self.count(&row)?;
        }
        Ok(())
    }

    /// Writes a row's new values, to the store and into `row`.
    async fn update(
        &mut self,
        current: &dolmen_store::Row,
        assignments: &Assignments,
        row: &mut Row,
    ) -> Result<()> {
        let new = compute(self.is_light, || {
            self.context.frame().eval_all(assignments.iter().map(|(_, value)| value), row)
        })?;
        let mut values = Vec::new();
        for (&(position, _), value) in assignments.iter().zip(new) {
            values.push((
                self.table.columns[position].name.as_str(),
                storable_value(self.table, position, value.clone())?,
            ));
            row[position] = value;
        }
        if self.table.has_column("partitioned") && self.table.has_column(SEGMENT_STAMP) {
            let stamp = current.value(SEGMENT_STAMP)?;
            let is_later = |new: &Value| match (new, &stamp) {
                (Value::Text(new), Value::Text(old)) => new > old && new.contains('T'),
                (new, _) => *new != Value::Null,
            };
            self.has_unstamped_segment |=
                !values.iter().any(|(name, value)| *name == SEGMENT_STAMP && is_later(value));
        }
        Ok(self.transaction.update(current, values).await?)
    }
}

/// Gives new rows the next numbers of some columns' counters.
pub async fn fill_serials(
    session: &Shared,
    transaction: &mut Transaction,
    table: &Table,
    serials: &[usize],
    rows: &mut [Row],
) -> Result<()> {
    for &position in serials {
        let column = &table.columns[position];
        let Some(sequence) = &column.sequence else { continue };
        // Whoever has the whole table, as an import does, may yet move the counter on.
        transaction.share_table(table).await?;
        let first = session.store.take_serials(sequence.counter, rows.len()).await?;
        for (row, number) in rows.iter_mut().zip(first..) {
            row[position] = numeric::fit(stored::type_of(column).0, Some(number))?;
        }
        if !column.is_hidden {
            session.remember_serial(sequence.counter, first + rows.len() as i64 - 1);
        }
    }
    Ok(())
}

/// Inserts whole rows.
pub async fn insert_all(transaction: &mut Transaction, table: &Table, rows: Vec<Row>) -> Result<()> {
    let rows = rows.into_iter().map(|row| storable(table, row)).collect::<Result<Vec<_>>>()?;
    transaction.lock_new_rows(table, &rows).await?;
    for row in rows {
        transaction.insert_row(table, row.into_iter().map(Some).collect()).await?;
    }
    Ok(())
}
