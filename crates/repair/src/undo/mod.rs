//! Puts rows back as they were.
//!
//! History is read once to learn each row's first and last change, and again to write. So memory holds
//! about 150 bytes for each row, whatever its size.

mod rules;
mod scope;
mod trace;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use dolmen_druid::batches::BATCH_ROWS;
use dolmen_druid::{Result, input};
use dolmen_proto::{UndoRequest, UndoResponse, UndoneTable};
use dolmen_store::{Row, Table, Transaction, Value};
use serde_json::json;

use self::rules::Outlook;
use self::scope::{Scope, Target, Verdict};
use self::trace::{Trace, identity};
use self::write::Blocked;
use crate::edits::{Edit, Kind};

/// How an undo's own commit says that it arrived.
pub const INTERFACE: &str = "undo";

/// A row to put back.
struct Step<'a> {
    target: &'a Target,
    key: Vec<Value>,
    before: Option<Row>,
    trace: Trace,
}

struct Undo<'a> {
    request: &'a UndoRequest,
    response: UndoResponse,
    tables: BTreeMap<String, UndoneTable>,
    warnings: BTreeSet<String>,
    outlook: Outlook,
    blocked: Vec<Blocked<'a>>,
    /// The highest number put back in each serial column.
    serials: BTreeMap<(String, String), (Arc<Table>, i64)>,
    has_changed_compaction: bool,
}

/// Undoes changes, or only says what that would do.
pub async fn undo(transaction: &mut Transaction, request: &UndoRequest) -> Result<UndoResponse> {
    let scope = Scope::new(transaction.reader().await?, request, &transaction.actor().user)?;
    let mut undo = Undo {
        request,
        response: UndoResponse::default(),
        tables: BTreeMap::new(),
        warnings: BTreeSet::new(),
        outlook: Outlook::new(&scope.reader)?,
        blocked: Vec::new(),
        serials: BTreeMap::new(),
        has_changed_compaction: false,
    };
    let traces = undo.trace(transaction, &scope).await?;
    // Removals go first, as they free unique values.
    for removes in [true, false] {
        if traces.values().any(|trace| trace.before.is_none() == removes) {
            undo.take_steps(transaction, &scope, &traces, removes).await?;
        }
    }
    undo.take_blocked(transaction).await?;
    for ((_, column), (table, highest)) in &undo.serials {
        transaction.advance_serial(table, column, *highest).await?;
    }
    if undo.has_changed_compaction && undo.response.oldest_revision < scope.reader.restored_at()? {
        dolmen_compaction::suspend_all(transaction).await?;
        undo.warnings.insert("compaction is suspended, as this reaches back to before the restore".into());
    }
    if undo.has_changed_compaction {
        dolmen_compaction::plan_all_again(transaction).await?;
    }
    let warnings = undo.outlook.warnings(input::now(transaction)).into_iter().chain(undo.warnings).collect();
    let tables: Vec<UndoneTable> = undo.tables.into_values().collect();
    let payload = json!({"since": request.since, "firstRevision": scope.revisions.start, "tables": tables});
    crate::record(transaction, &request.audit, INTERFACE, &request.datasource, payload).await?;
    Ok(UndoResponse { tables, warnings, ..undo.response })
}

/// Returns the key of the row that an edit changes, if it is one to undo.
fn key_to_undo(scope: &Scope, edit: &Edit) -> Result<Option<Vec<Value>>> {
    let row = edit.rows().next().filter(|_| matches!(scope.judge(edit), Verdict::Undo));
    row.map(|row| scope.target(edit).key_of(row)).transpose()
}

impl<'a> Undo<'a> {
    fn report(&mut self, target: &Target) -> &mut UndoneTable {
        let new = || UndoneTable { table: target.name.clone(), ..Default::default() };
        self.tables.entry(target.name.clone()).or_insert_with(new)
    }

    /// Returns a target's table, which is created again if it is gone. A preview gets the dropped one.
    async fn table_for_writing(
        &mut self,
        transaction: &mut Transaction,
        target: &Target,
    ) -> Result<Arc<Table>> {
        if !target.table.is_dropped() {
            return Ok(target.table.clone());
        }
        self.report(target).recreated = true;
        match transaction.table(&target.table.schema, &target.table.name) {
            Some(table) => Ok(table),
            None if self.request.apply => Ok(transaction.recreate(&target.table).await?),
            None => Ok(target.table.clone()),
        }
    }

    async fn take_steps(
        &mut self,
        transaction: &mut Transaction,
        scope: &'a Scope<'_>,
        traces: &HashMap<u128, Trace>,
        removes: bool,
    ) -> Result<()> {
        let mut batch: Vec<Step> = Vec::new();
        for (number, edit) in scope.edits()?.enumerate() {
            let edit = edit?;
            let (target, Some(key)) = (scope.target(&edit), key_to_undo(scope, &edit)?) else { continue };
            let trace = traces.get(&identity(target, &key));
            let trace = trace.filter(|trace| trace.first.3 == number && trace.before.is_none() == removes);
            let (Some(&trace), Kind::Row { before, .. }) = (trace, edit.kind) else { continue };
            if batch.len() == BATCH_ROWS || batch.first().is_some_and(|step| step.target.name != target.name)
            {
                self.take_batch(transaction, scope, std::mem::take(&mut batch)).await?;
            }
            batch.push(Step { target, key, before, trace });
        }
        self.take_batch(transaction, scope, batch).await
    }

    async fn take_batch(
        &mut self,
        transaction: &mut Transaction,
        scope: &Scope<'_>,
        batch: Vec<Step<'a>>,
    ) -> Result<()> {
        let Some(table) = batch.first().map(|step| step.target.table.clone()) else { return Ok(()) };
        if self.request.apply && !table.is_dropped() {
            transaction.lock_rows(&table, batch.iter().map(|step| step.key.clone())).await?;
        }
        for step in batch {
            let current = match self.request.apply {
                _ if table.is_dropped() => None,
                true => transaction.get_for_update(&table, &step.key).await?,
                false => scope.reader.get(&table, &step.key)?,
            };
            self.take(transaction, step, current).await?;
        }
        Ok(())
    }
}
