//! Submitting, listing and terminating specs.

use dolmen_druid::audit::{self, Subject};
use dolmen_druid::tables::{delete_all, matching};
use dolmen_druid::{Error, Listing, Result, input};
use dolmen_planner::Spec;
use dolmen_proto::{
    CompactionSupervisor, ListCompactionsRequest, SubmitCompactionRequest, SubmitCompactionResponse,
    TerminateCompactionRequest, TerminateCompactionResponse,
};
use dolmen_store::{Query, Reader, Transaction};

use crate::tables::{self, SPECS};

/// The state of a spec that the leader has yet to plan.
pub const PLANNING: &str = "planning";

/// Stores a spec, in place of the datasource's earlier one.
pub async fn submit(
    transaction: &mut Transaction,
    request: &SubmitCompactionRequest,
) -> Result<SubmitCompactionResponse> {
    let spec = Spec::parse(&request.spec).map_err(|error| Error::Invalid(error.to_string()))?;
    let (id, datasource) = (spec.id().to_string(), spec.data_source().to_owned());
    let (specs, _) = tables::open(transaction).await?;
    let row = vec![
        ("datasource", datasource.as_str().into()),
        ("id", id.as_str().into()),
        ("submitted", input::now(transaction).to_string().into()),
        ("state", PLANNING.into()),
        ("problems", tables::strings_value(&[])),
        ("spec", request.spec.clone().into()),
    ];
    transaction.upsert(&specs, row).await?;
    audit::record(
        transaction,
        &request.audit,
        Subject { r#type: "compaction.submit", key: &datasource },
        &request.spec,
    )
    .await?;
    Ok(SubmitCompactionResponse { id, datasource, revision: 0 })
}

/// Removes a datasource's spec and its jobs.
pub async fn terminate(
    transaction: &mut Transaction,
    request: &TerminateCompactionRequest,
) -> Result<TerminateCompactionResponse> {
    let datasource = input::required("datasource", &request.datasource)?;
    let (specs, jobs) = tables::open(transaction).await?;
    let row = transaction.get_for_update(&specs, &[datasource.into()]).await?;
    let row = row.ok_or_else(|| Error::NotFound(format!("a compaction spec for datasource {datasource}")))?;
    transaction.delete(&row).await?;
    let subject = Subject { r#type: "compaction.terminate", key: datasource };
    audit::record(transaction, &request.audit, subject, &row.bytes("spec")?).await?;
    let rows = transaction.scan_guarded(&Query::new(&jobs).equals("datasource", datasource)).await?;
    Ok(TerminateCompactionResponse { count: delete_all(transaction, rows).await?, revision: 0 })
}

/// Lists specs.
pub fn list(reader: &Reader, request: &ListCompactionsRequest) -> Result<Listing<CompactionSupervisor>> {
    let rows = tables::rows(reader, SPECS, |query| matching(query, "datasource", &request.datasource))?;
    Ok(Box::new(rows.map(|row| {
        let row = row?;
        Ok(CompactionSupervisor {
            id: row.text("id")?.into(),
            datasource: row.text("datasource")?.into(),
            state: row.text("state")?.into(),
            submitted: row.text("submitted")?.into(),
            problems: tables::strings(&row, "problems")?,
            spec: row.bytes("spec")?,
        })
    })))
}
