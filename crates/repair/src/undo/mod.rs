//! Puts rows back as they were.
//!
//! History is read once to learn each row's first and last change, and again to write. So memory holds
//! about 150 bytes for each row, whatever its size.

mod rules;
mod scope;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use dolmen_druid::tables::BATCH_ROWS;
use dolmen_druid::{Result, input};
use dolmen_proto::{UndoRequest, UndoResponse, UndoneTable};
use dolmen_store::{Row, Table, Transaction, Value};
use serde_json::json;
use xxhash_rust::xxh3::Xxh3;

use self::rules::Outlook;
use self::scope::{Scope, Target, Verdict};
use self::write::Blocked;
use crate::edits::{Edit, Kind};

/// How an undo's own commit says that it arrived.
pub const INTERFACE: &str = "undo";

/// Orders the edits of one row. Within a commit, a table's rows change before it is dropped, and its
/// successor's after that, whatever the order in which the change table has them.
type Order = (u64, u32, bool, usize);

/// What the edits of one row come to. Rows are compared by their fingerprints.
#[derive(Clone, Copy)]
struct Trace {
    first: Order,
    last: Order,
    before: Option<u128>,
    after: Option<u128>,
    /// Whether the last edit deleted a row that was unused.
    was_killed: bool,
}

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
    if undo.has_changed_compaction {
        dolmen_compaction::plan_all_again(transaction).await?;
    }
    let warnings = undo.outlook.warnings(input::now(transaction)).into_iter().chain(undo.warnings).collect();
    let tables: Vec<UndoneTable> = undo.tables.into_values().collect();
    let payload = json!({"since": request.since, "firstRevision": scope.revisions.start, "tables": tables});
    crate::record(transaction, &request.audit, INTERFACE, &request.datasource, payload).await?;
    Ok(UndoResponse { tables, warnings, ..undo.response })
}

fn identity(target: &Target, key: &[Value]) -> u128 {
    let mut hasher = Xxh3::new();
    (&target.name, key).hash(&mut hasher);
    hasher.digest128()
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

    async fn trace(
        &mut self,
        transaction: &mut Transaction,
        scope: &Scope<'_>,
    ) -> Result<HashMap<u128, Trace>> {
        let mut traces: HashMap<u128, Trace> = HashMap::new();
        let mut groups = BTreeSet::new();
        for (number, edit) in scope.edits()?.enumerate() {
            let edit = edit?;
            let target = scope.target(&edit);
            match (scope.judge(&edit), &edit.kind, edit.rows().next()) {
                (Verdict::LeftAlone(group), ..) => {
                    groups.insert(group);
                    self.report(target).left_alone += 1;
                }
                (Verdict::Undo, Kind::Definition { .. }, _) if edit.table.is_dropped() => {
                    self.table_for_writing(transaction, target).await?;
                }
                (Verdict::Undo, Kind::Row { before, after, is_by_drop }, Some(row)) => {
                    let order = (edit.commit.revision, edit.table.generation(), *is_by_drop, number);
                    let was_killed = after.is_none() && row.boolean("used").is_ok_and(|used| !used);
                    let [before, after] =
                        [before, after].map(|row| row.as_ref().map(|it| it.fingerprint(target.ignored())));
                    let own = Trace { first: order, last: order, before, after, was_killed };
                    let trace = traces.entry(identity(target, &target.key_of(row)?)).or_insert(own);
                    if order < trace.first {
                        (trace.first, trace.before) = (order, before);
                    } else if order > trace.last {
                        *trace = Trace { first: trace.first, before: trace.before, ..own };
                    }
                }
                _ => {}
            }
        }
        if !groups.is_empty() {
            let groups = Vec::from_iter(groups).join(",");
            self.warnings
                .insert(format!("some changes are left alone; --include {groups} would undo them too"));
        }
        traces.retain(|_, trace| trace.before != trace.after);
        Ok(traces)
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
