//! Starts a portal's statement.

use std::sync::Arc;

use dolmen_store::{Error as StoreError, Request, Transaction};
use futures::FutureExt;
use parking_lot::Mutex;

use super::portal::State;
use super::{Block, Portal, Prepared, Results, Session, Shared};
use crate::copy::{Format, Loader};
use crate::error::Result;
use crate::plan::{Action, Body, Change, Heading, Statement};
use crate::run::modify::{self, Written};
use crate::run::{Context, Cursor};
use crate::types::Datum;

pub enum Outcome {
    Empty,
    /// The command's tag.
    Done(String),
    Rows(Results),
    CopyOut(Results, Vec<Heading>, Format),
    CopyIn(Box<Loader>),
}

fn verb(statement: &Statement) -> &'static str {
    match &statement.body {
        Body::Modify(modify) => match modify.action {
            Action::Insert(_) => "INSERT 0",
            Action::Change(_, Change::Update(_)) => "UPDATE",
            Action::Change(_, Change::Delete) => "DELETE",
            Action::Change(_, Change::Lock { .. }) => "SELECT",
        },
        Body::Query(_) => "SELECT",
    }
}

fn outcome(statement: &Statement, written: Written) -> Outcome {
    let tag = format!("{} {}", verb(statement), written.count);
    if statement.headings.is_some() {
        Outcome::Rows(Results::of_rows(written.returned, tag))
    } else {
        Outcome::Done(tag)
    }
}

/// Returns the plan to run. The parameters have been read, and the rows described, by the earlier one.
fn replanned(earlier: &Statement, plan: Option<Arc<Statement>>) -> Result<Arc<Statement>> {
    let plan = plan.filter(|plan| plan.headings == earlier.headings && plan.parameters == earlier.parameters);
    plan.ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type"))
}

impl Session {
    /// Runs a portal's statement, or goes on with its rows. If `is_last`, nothing more comes before the
    /// implicit transaction ends.
    pub async fn execute(&mut self, portal: &mut Portal, is_last: bool) -> Result<Outcome> {
        self.check_usable(&portal.prepared)?;
        self.shared.start_statement();
        let reader = match std::mem::replace(&mut portal.state, State::Done) {
            State::Bound(reader) => reader,
            State::Started(results) => return Ok(Outcome::Rows(results)),
            State::Done => fail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the portal cannot be run again"),
        };
        match portal.plan.as_ref().filter(|_| portal.prepared.is_query()) {
            Some(plan) if !plan.writes() => {
                let context = Context::new(
                    &self.shared,
                    reader.unwrap_or_else(|| self.guess()),
                    plan.slots,
                    portal.parameters.clone(),
                );
                Ok(Outcome::Rows(Results::of_cursor(Cursor::of_query(plan.clone(), Arc::new(context)))))
            }
            Some(plan) if is_last && self.block == Block::Implicit && self.may_speculate(plan) => {
                Box::pin(self.write_alone(portal, plan)).await
            }
            Some(_) => Box::pin(self.run_query(portal)).await,
            None => self.utility(portal).await,
        }
    }

    fn may_speculate(&self, plan: &Statement) -> bool {
        let settings = self.shared.settings();
        let is_default = settings.isolation() == dolmen_store::Isolation::ReadCommitted
            && self.shared.check_writable("").is_ok();
        is_default && self.transaction.is_none() && modify::is_by_key(plan)
    }

    /// Runs a portal's query, or the one inside its statement, in the session's transaction.
    pub(super) async fn run_query(&mut self, portal: &Portal) -> Result<Outcome> {
        let (shared, earlier) =
            (self.shared.clone(), portal.plan.as_deref().expect("the statement has a query"));
        if earlier.writes() {
            shared.check_writable(verb(earlier).trim_end_matches(" 0"))?;
        }
        loop {
            let transaction = self.transaction().await?;
            let reader = transaction.reader().await?;
            let plan = replanned(earlier, portal.prepared.plan(&reader, &shared.settings())?)?;
            let context = Arc::new(Context::new(&shared, reader, plan.slots, portal.parameters.clone()));
            let cursor =
                matches!(plan.body, Body::Query(_)).then(|| Cursor::of_query(plan.clone(), context.clone()));
            match shared.interruptible(modify::run(&plan, context, transaction)).await {
                // That is found at the first lock, before anything is written. The name may now mean another table.
                Err(error)
                    if matches!(error.cause, Some(StoreError::TableReplaced)) && plan.prelude.is_empty() =>
                {
                    if shared.settings().isolation() == dolmen_store::Isolation::RepeatableRead {
                        return Err(StoreError::ConcurrentUpdate.into());
                    }
                    transaction.forgive();
                }
                written => {
                    let written = written?;
                    return Ok(cursor.map_or_else(
                        || outcome(&plan, written),
                        |it| Outcome::Rows(Results::of_cursor(it)),
                    ));
                }
            }
        }
    }

    /// Runs and commits a write by key, in one trip to the leader.
    ///
    /// That trip also takes the locks, and cannot be called off. So if one is not free at once, the
    /// statement starts again in the ordinary way.
    async fn write_alone(&mut self, portal: &Portal, earlier: &Statement) -> Result<Outcome> {
        struct Attempt<'a> {
            shared: &'a Arc<Shared>,
            prepared: &'a Prepared,
            earlier: &'a Statement,
            parameters: &'a Arc<[Datum]>,
            written: Mutex<Written>,
        }
        async fn attempt(transaction: &mut Transaction, it: &Attempt<'_>) -> Result<bytes::Bytes> {
            transaction.set_lock_timeout(Some(std::time::Duration::from_millis(100)));
            it.shared.take_notices();
            let reader = transaction.guess();
            let plan = replanned(it.earlier, it.prepared.plan(&reader, &it.shared.settings())?)?;
            let context = Arc::new(Context::new(it.shared, reader, plan.slots, it.parameters.clone()));
            let written = modify::run(&plan, context, transaction).await?;
            *it.written.lock() = written;
            Ok(Default::default())
        }
        let (shared, actor, request) = (self.shared.clone(), self.actor(), Request::default());
        let it = Attempt {
            shared: &shared,
            prepared: &portal.prepared,
            earlier,
            parameters: &portal.parameters,
            written: Mutex::default(),
        };
        self.has_new_input = true;
        match shared
            .store
            .transact(&actor, &request, &it, |transaction, it| attempt(transaction, it).boxed())
            .await
        {
            Err(error)
                if error
                    .cause
                    .as_ref()
                    .is_some_and(|cause| cause.is_race() || matches!(cause, StoreError::LockTimeout)) =>
            {
                self.run_query(portal).await
            }
            committed => committed.map(|_| outcome(earlier, it.written.into_inner())),
        }
    }

    /// Adds rows of COPY to their table.
    pub async fn load(&mut self, loader: &mut Loader, data: Option<&[u8]>) -> Result<()> {
        let shared = self.shared.clone();
        let transaction = self.transaction.as_mut().expect("COPY has begun the transaction");
        shared.interruptible(dolmen_raft::blocking::run_async(loader.load(transaction, data))).await
    }
}
