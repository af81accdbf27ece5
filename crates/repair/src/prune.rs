//! Deletes old rows that nothing live depends on.

use std::collections::BTreeSet;

use dolmen_druid::audit::created_in;
use dolmen_druid::{Error, Result, batches, input, tables};
use dolmen_model::layout::{AUDIT, PENDING_SEGMENTS, SUPERVISORS, TASK_LOCKS, TASK_LOGS, TASKS, TableLayout};
use dolmen_model::{Instant, Interval};
use dolmen_proto::{PruneRequest, PruneResponse};
use dolmen_store::{Query, Reader, Row, Transaction};
use serde_json::json;

use crate::edits::is_of;
use crate::running::Running;
use crate::selection::check_past;

/// Prunes one kind of row, or only counts.
pub async fn prune(transaction: &mut Transaction, request: &PruneRequest) -> Result<PruneResponse> {
    let before = input::required("before", &request.before)?.parse()?;
    let reader = transaction.reader().await?;
    check_past(before, &reader)?;
    let mut pruning =
        Pruning { transaction, reader: reader.clone(), request, before, response: Default::default() };
    match request.kind.as_str() {
        "audit" => pruning.old(&AUDIT, |_| Ok(false)).await?,
        "tasks" => {
            let mut pruned = BTreeSet::new();
            let is_live =
                |row: &Row| Ok(row.boolean("active")? || !pruned.insert(row.text("id")?.to_owned()));
            pruning.old(&TASKS, is_live).await?;
            for layout in [&TASK_LOCKS, &TASK_LOGS] {
                let is_pruned =
                    |row: &Row| Ok(row.optional_text("task_id").is_some_and(|id| pruned.contains(id)));
                pruning.delete(layout, |query| query, is_pruned).await?;
            }
        }
        "supervisors" => {
            let current = dolmen_druid::supervisors::list(
                &reader,
                &dolmen_proto::ListSupervisorsRequest { include_terminated: true, ..Default::default() },
            )?;
            let current: BTreeSet<i64> = current.map(|it| Ok(it?.row_id)).collect::<Result<_>>()?;
            pruning.old(&SUPERVISORS, |row| Ok(current.contains(&row.integer("id")?))).await?;
        }
        "pending" => {
            let running = Running::read(&reader)?;
            pruning.old(&PENDING_SEGMENTS, |row| running.may_publish(row)).await?;
        }
        other => {
            return Err(Error::Invalid(format!(
                "{other:?} cannot be pruned; expected tasks, audit, supervisors or pending"
            )));
        }
    }
    let response = pruning.response;
    let payload = json!({"kind": request.kind, "before": request.before, "deleted": response.deleted});
    crate::record(transaction, &request.audit, "prune", &request.datasource, payload).await?;
    Ok(response)
}

struct Pruning<'a> {
    transaction: &'a mut Transaction,
    reader: Reader,
    request: &'a PruneRequest,
    before: Instant,
    response: PruneResponse,
}

impl Pruning<'_> {
    async fn old(
        &mut self,
        layout: &TableLayout,
        mut is_live: impl FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let (interval, datasource) =
            (Interval { start: Instant::MIN, end: self.before }, &self.request.datasource);
        let mut spared = 0;
        let is_doomed = |row: &Row| {
            let is_wanted = is_of(row, datasource);
            let is_spared = is_wanted && is_live(row)?;
            spared += u64::from(is_spared);
            Ok(is_wanted && !is_spared)
        };
        self.delete(layout, |query| created_in(query, interval), is_doomed).await?;
        self.response.spared += spared;
        Ok(())
    }

    async fn delete(
        &mut self,
        layout: &TableLayout,
        narrow: impl FnOnce(Query) -> Query,
        mut is_doomed: impl FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let Some(table) = tables::find(&self.reader, layout)? else { return Ok(()) };
        let mut count = 0;
        for rows in batches::of(self.reader.scan(&narrow(Query::new(&table)))?) {
            let mut batch = Vec::new();
            for row in rows? {
                batch.extend(is_doomed(&row)?.then_some(Ok(row)));
            }
            count += match self.request.apply {
                true => batches::delete_all(self.transaction, batch.into_iter()).await?,
                false => batch.len() as u64,
            };
        }
        self.response.deleted.extend((count > 0).then(|| (table.name.clone(), count)));
        Ok(())
    }
}
