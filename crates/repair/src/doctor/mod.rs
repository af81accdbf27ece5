//! Finds rows that trouble Druid, and mends those that have one safe remedy.

mod others;
mod segments;

use std::sync::Arc;

use dolmen_druid::{Error, Listing, Result, input, tables, values};
use dolmen_model::Instant;
use dolmen_model::layout::{TABLES, TableLayout};
use dolmen_proto::{DiagnoseRequest, DiagnoseResponse, Finding};
use dolmen_store::{Query, Reader, Row, Table, Transaction, Values};
use serde_json::json;

use crate::edits::is_of;

const FINDINGS_MAX: u64 = 200;

const UNPARSABLE: &str = "unparsable";
const ID_MISMATCH: &str = "id-mismatch";
const OFFSETS_HASH: &str = "offsets-hash";
const DEAD_LOCK: &str = "dead-lock";
const INCOMPLETE_SET: &str = "incomplete-set";
const CONFLICTING_SET: &str = "conflicting-set";
const LAGGING_SERIAL: &str = "lagging-serial";
const LEFTOVER: &str = "leftover";
const RUNAWAY: &str = "runaway";

/// The name of each check.
pub const CHECKS: [&str; 9] = [
    UNPARSABLE,
    ID_MISMATCH,
    OFFSETS_HASH,
    DEAD_LOCK,
    INCOMPLETE_SET,
    CONFLICTING_SET,
    LAGGING_SERIAL,
    LEFTOVER,
    RUNAWAY,
];

/// What Druid can live with.
const WARNINGS: [&str; 2] = [LEFTOVER, RUNAWAY];

enum Fix {
    Delete(Row),
    Update(Row, &'static str, Values<'static>),
    Advance(Arc<Table>, String, i64),
}

struct Examination<'a> {
    reader: Reader,
    request: &'a DiagnoseRequest,
    now: Instant,
    response: DiagnoseResponse,
    fixes: Vec<Fix>,
}

/// Runs the checks, and makes their fixes if the request says so.
pub async fn diagnose(transaction: &mut Transaction, request: &DiagnoseRequest) -> Result<DiagnoseResponse> {
    if let Some(check) = request.checks.iter().find(|check| !CHECKS.contains(&check.as_str())) {
        return Err(Error::Invalid(format!(
            "there is no check {check:?}; expected one of {}",
            CHECKS.join(", ")
        )));
    }
    let (reader, now) = (transaction.reader().await?, input::now(transaction));
    let mut examination =
        Examination { reader, request, now, response: Default::default(), fixes: Vec::new() };
    examination.check_datasource_exists()?;
    let datasources = segments::check(&mut examination)?;
    others::check(&mut examination, &datasources)?;
    others::check_serials(&mut examination, transaction).await?;
    let Examination { response, fixes, .. } = examination;
    // A row that has changed since it was examined is a conflict, after which all is examined again.
    for fix in fixes.into_iter().filter(|_| request.apply) {
        match fix {
            Fix::Delete(row) => transaction.delete(&row).await?,
            Fix::Update(row, _, values) => transaction.update(&row, values).await?,
            Fix::Advance(table, column, last) => {
                transaction.advance_serial(&table, &column, last).await?;
                // A serial moves outside any transaction. This gives the fix a commit of its own in history.
                transaction
                    .set_setting("doctor.last_serial_fix", Some(&format!("{} {last} {now}", table.name)))
                    .await?;
            }
        }
    }
    crate::record(transaction, &request.audit, "doctor", &request.datasource, json!(response.counts)).await?;
    Ok(response)
}

impl Examination<'_> {
    /// Returns the rows of one of Druid's tables that are to be examined.
    fn rows(&self, layout: &TableLayout) -> Result<Listing<Row>> {
        let datasource = self.request.datasource.clone();
        let rows = tables::list(&self.reader, layout, Query::with_payloads, Ok)?;
        Ok(Box::new(rows.filter(move |row| row.as_ref().map_or(true, |row| is_of(row, &datasource)))))
    }

    /// Refuses a name that no row has, so that a slip is not taken for a healthy datasource.
    fn check_datasource_exists(&self) -> Result<()> {
        let datasource = &self.request.datasource;
        for layout in TABLES {
            if datasource.is_empty() || self.rows(layout)?.next().transpose()?.is_some() {
                return Ok(());
            }
        }
        Err(Error::NotFound(format!("datasource {datasource}")))
    }

    /// Records a finding, and returns whether its check was asked for.
    fn find(
        &mut self,
        check: &'static str,
        subject: String,
        detail: impl ToString,
        fix: Option<Fix>,
    ) -> bool {
        if !self.request.checks.is_empty() && !self.request.checks.iter().any(|asked| asked == check) {
            return false;
        }
        let is_problem = !WARNINGS.contains(&check);
        let count = self.response.counts.entry(check.into()).or_default();
        *count += 1;
        if *count <= FINDINGS_MAX {
            let remedy = fix.as_ref().map_or("", |fix| match fix {
                Fix::Delete(_) => "delete the row",
                Fix::Update(_, what, _) => what,
                Fix::Advance(..) => "move the serial on",
            });
            self.response.findings.push(Finding {
                check: check.into(),
                severity: if is_problem { "problem" } else { "warning" }.into(),
                subject: format!("{subject:.500}"),
                detail: format!("{:.500}", detail.to_string()),
                fix: remedy.into(),
            });
        }
        self.response.fixable += u64::from(fix.is_some());
        self.response.problems += u64::from(is_problem && !(fix.is_some() && self.request.apply));
        self.fixes.extend(fix);
        true
    }

    fn find_in(&mut self, check: &'static str, row: &Row, detail: impl ToString, fix: Option<Fix>) -> bool {
        self.find(
            check,
            format!("{} {}", row.table().name, values::key_text(&row.primary_key())),
            detail,
            fix,
        )
    }
}
