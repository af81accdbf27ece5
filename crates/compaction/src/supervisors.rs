//! Submitting, suspending, terminating and listing supervisors.

use bytes::Bytes;
use dolmen_druid::audit::{self, Subject};
use dolmen_druid::tables::matching;
use dolmen_druid::{Error, Listing, Result, input};
use dolmen_model::{Instant, Interval};
use dolmen_planner::{Context, SkipReason, Spec, SpecError};
use dolmen_proto::{
    CompactionSupervisor, ListCompactionsRequest, SubmitCompactionRequest, SubmitCompactionResponse,
    SuspendCompactionRequest, SuspendCompactionResponse, TerminateCompactionRequest,
    TerminateCompactionResponse,
};
use dolmen_store::{Query, Reader, Row, Transaction};
use serde::{Deserialize, Serialize};

use crate::skips::{self, Skips};
use crate::tables::{self, SUPERVISORS, Tables};
use crate::{druid, jobs, settings};

/// The state of a supervisor whose latest change the leader has yet to plan. None of its jobs starts.
pub const PLANNING: &str = "planning";
pub(crate) const PLANNED: &str = "planned";
pub(crate) const SUSPENDED: &str = "suspended";
pub(crate) const FAILING: &str = "failing";

pub(crate) struct Supervisor {
    pub datasource: String,
    pub spec: Bytes,
    pub status: Status,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub state: String,
    pub is_suspended: bool,
    /// Whether it was suspended by hand, which a new spec does not undo.
    is_held: bool,
    /// It grows with every change to what the supervisor asks for.
    pub generation: u64,
    id: String,
    submitted_ms: i64,
    templates: Vec<String>,
    /// What planning has met.
    pub problems: Vec<String>,
    /// Why its jobs cannot be sent to Druid.
    pub obstacle: Option<String>,
    pub last_started_ms: i64,
    /// Where rows may have missed a deletion that their segments claim to have had.
    pub suspect: Vec<Interval>,
}

impl Supervisor {
    fn read(row: Row) -> Result<Supervisor> {
        let datasource = row.text("datasource")?.into();
        Ok(Supervisor { datasource, spec: row.bytes("spec")?, status: tables::from_json(&row, "status")? })
    }

    /// Returns the supervisor of a datasource or, if that is empty, all.
    pub fn all(reader: &Reader, datasource: &str) -> Result<Vec<Supervisor>> {
        let rows = tables::rows(reader, SUPERVISORS, |query| matching(query, "datasource", datasource))?;
        rows.map(|row| Supervisor::read(row?)).collect()
    }

    pub fn of(reader: &Reader, datasource: &str) -> Result<Supervisor> {
        Supervisor::all(reader, datasource)?.pop().ok_or_else(|| missing(datasource))
    }

    pub async fn all_guarded(transaction: &mut Transaction, tables: &Tables) -> Result<Vec<Supervisor>> {
        let rows = transaction.scan_guarded(&Query::new(&tables.supervisors)).await?;
        rows.map(|row| Supervisor::read(row?)).collect()
    }

    pub async fn lock(
        transaction: &mut Transaction,
        tables: &Tables,
        datasource: &str,
    ) -> Result<Option<Supervisor>> {
        transaction
            .get_for_update(&tables.supervisors, &[datasource.into()])
            .await?
            .map(Supervisor::read)
            .transpose()
    }

    pub async fn save(&self, transaction: &mut Transaction, tables: &Tables) -> Result<()> {
        let row = vec![
            ("datasource", self.datasource.as_str().into()),
            ("status", tables::to_json(&self.status)),
            ("spec", self.spec.clone().into()),
        ];
        Ok(transaction.upsert(&tables.supervisors, row).await?)
    }

    /// Saves a change that the leader must plan.
    async fn save_for_planning(mut self, transaction: &mut Transaction, tables: &Tables) -> Result<()> {
        self.status.state = PLANNING.into();
        self.status.generation = transaction.latest().revision();
        self.save(transaction, tables).await
    }

    pub fn parse(&self, context: &Context) -> Result<Spec, SpecError> {
        Ok(Spec::parse(&self.spec, context)?.with_suspended(self.status.is_suspended))
    }

    pub fn uses(&self, template: &str) -> bool {
        self.status.templates.iter().any(|id| id == template)
    }
}

/// Returns whether a supervisor has been changed, and not planned since.
pub(crate) fn any_awaits_planning(reader: &Reader) -> bool {
    Supervisor::all(reader, "").is_ok_and(|all| all.iter().any(|it| it.status.state == PLANNING))
}

pub(crate) fn invalid(error: SpecError) -> Error {
    Error::Invalid(error.to_string())
}

fn missing(datasource: &str) -> Error {
    Error::NotFound(format!("a compaction supervisor for datasource {datasource}"))
}

/// Stores a spec, in place of the datasource's earlier one.
pub async fn submit(
    transaction: &mut Transaction,
    request: &SubmitCompactionRequest,
) -> Result<SubmitCompactionResponse> {
    let tables = tables::lock(transaction).await?;
    let spec =
        Spec::parse(&request.spec, &settings::context(&transaction.reader().await?)?).map_err(invalid)?;
    if let Err(SkipReason::Invalid(cause)) = spec.tiers(input::now(transaction), None) {
        return Err(invalid(cause));
    }
    for id in spec.templates() {
        transaction.get_for_update(&tables.templates, &[id.as_str().into()]).await?;
    }
    let (id, datasource) = (spec.id(), spec.data_source().to_owned());
    let earlier = Supervisor::lock(transaction, &tables, &datasource).await?;
    let status = Status {
        id: id.clone(),
        is_suspended: spec.suspended() || earlier.as_ref().is_some_and(|it| it.status.is_held),
        submitted_ms: transaction.now_ms(),
        templates: spec.templates().into(),
        problems: Vec::new(),
        ..earlier.map(|earlier| earlier.status).unwrap_or_default()
    };
    let supervisor = Supervisor { datasource: datasource.clone(), spec: request.spec.clone(), status };
    supervisor.save_for_planning(transaction, &tables).await?;
    let subject = Subject { r#type: "compaction.submit", key: &datasource };
    audit::record(transaction, &request.audit, subject, &request.spec).await?;
    Ok(SubmitCompactionResponse { id, datasource, revision: 0 })
}

/// Suspends a supervisor, or resumes it.
pub async fn suspend(
    transaction: &mut Transaction,
    request: &SuspendCompactionRequest,
) -> Result<SuspendCompactionResponse> {
    let datasource = input::required("datasource", &request.datasource)?;
    let tables = tables::lock(transaction).await?;
    let mut supervisor =
        Supervisor::lock(transaction, &tables, datasource).await?.ok_or_else(|| missing(datasource))?;
    (supervisor.status.is_suspended, supervisor.status.is_held) = (request.suspended, request.suspended);
    let r#type = if request.suspended { "compaction.suspend" } else { "compaction.resume" };
    audit::record(transaction, &request.audit, Subject { r#type, key: datasource }, &supervisor.spec).await?;
    supervisor.save_for_planning(transaction, &tables).await?;
    Ok(Default::default())
}

/// Removes a datasource's spec and its jobs.
pub async fn terminate(
    transaction: &mut Transaction,
    request: &TerminateCompactionRequest,
) -> Result<TerminateCompactionResponse> {
    let datasource = input::required("datasource", &request.datasource)?;
    let tables = tables::lock(transaction).await?;
    let row = transaction.get_for_update(&tables.supervisors, &[datasource.into()]).await?;
    let row = row.ok_or_else(|| missing(datasource))?;
    transaction.delete(&row).await?;
    skips::replace(transaction, &tables, datasource, Interval::ETERNITY, Skips::new()).await?;
    let subject = Subject { r#type: "compaction.terminate", key: datasource };
    audit::record(transaction, &request.audit, subject, &row.bytes("spec")?).await?;
    Ok(TerminateCompactionResponse {
        count: jobs::withdraw(transaction, &tables, datasource).await?,
        revision: 0,
    })
}

/// Suspends every supervisor of a restored state, and forgets its jobs. Those were the old cluster's, so
/// their tasks are neither followed nor stopped.
pub async fn suspend_all(transaction: &mut Transaction) -> Result<()> {
    if Supervisor::all(&transaction.reader().await?, "")?.is_empty()
        && jobs::Job::running(&transaction.guess())?.is_empty()
    {
        return Ok(());
    }
    let tables = tables::lock(transaction).await?;
    let jobs = transaction.reader().await?.scan(&Query::new(&tables.jobs))?;
    dolmen_druid::batches::delete_all(transaction, jobs).await?;
    for mut supervisor in Supervisor::all_guarded(transaction, &tables).await? {
        (supervisor.status.is_suspended, supervisor.status.is_held) = (true, true);
        supervisor.save_for_planning(transaction, &tables).await?;
    }
    Ok(())
}

/// Brings jobs into line with supervisors and templates whose rows this transaction has written directly.
pub async fn plan_all_again(transaction: &mut Transaction) -> Result<()> {
    let tables = tables::lock(transaction).await?;
    let reader = transaction.reader().await?;
    let context = settings::context(&reader)?;
    let mut orphaned = std::collections::BTreeSet::new();
    for job in reader.scan(&Query::new(&tables.jobs))? {
        orphaned.insert(job?.text("datasource")?.to_owned());
    }
    for mut supervisor in Supervisor::all(&reader, "")? {
        orphaned.remove(&supervisor.datasource);
        if let Ok(spec) = supervisor.parse(&context) {
            supervisor.status.templates = spec.templates().into();
        }
        supervisor.save_for_planning(transaction, &tables).await?;
    }
    for datasource in orphaned {
        jobs::withdraw(transaction, &tables, &datasource).await?;
    }
    Ok(())
}

/// Has some supervisors planned again in a new context, which is refused if one of them is invalid in it.
pub(crate) async fn plan_again(
    transaction: &mut Transaction,
    tables: &Tables,
    context: &Context,
    is_affected: impl Fn(&Supervisor) -> bool,
) -> Result<()> {
    for supervisor in Supervisor::all_guarded(transaction, tables).await?.into_iter().filter(is_affected) {
        if let Err(cause) = supervisor.parse(context) {
            return Err(Error::Refused(format!(
                "that would break the supervisor of {}: {cause}",
                supervisor.datasource
            )));
        }
        supervisor.save_for_planning(transaction, tables).await?;
    }
    Ok(())
}

/// Lists supervisors.
pub fn list(reader: &Reader, request: &ListCompactionsRequest) -> Result<Listing<CompactionSupervisor>> {
    let (supervisors, reader) = (Supervisor::all(reader, &request.datasource)?, reader.clone());
    Ok(Box::new(supervisors.into_iter().map(move |Supervisor { datasource, spec, mut status }| {
        for state in ["failing", "parked"] {
            let jobs = |query: Query| query.equals("state", state).equals("datasource", &datasource);
            let count = tables::rows(&reader, tables::JOBS, jobs)?.count();
            status
                .problems
                .extend((count > 0).then(|| format!("{state} jobs: {count}; `compaction explain` says why")));
        }
        status.problems.extend(druid::rival(&reader, &datasource)?.or(status.obstacle));
        Ok(CompactionSupervisor {
            id: status.id,
            datasource,
            state: status.state,
            submitted: Instant::from_millis(status.submitted_ms).to_string(),
            problems: status.problems,
            spec,
        })
    })))
}
