//! Feeds a stream of rows to an import, or to a comparison.

use std::time::Duration;

use dolmen_druid::Error;
use dolmen_druid::compare::Comparison;
use dolmen_druid::import::{INTERFACE, Import};
use dolmen_proto::import_rows_request::Part;
use dolmen_proto::{CompareRowsRequest, CompareRowsResponse, ImportRowsRequest, ImportRowsResponse};
use dolmen_raft::blocking;
use dolmen_store::{Consistency, Isolation, Request};
use tonic::Streaming;

use super::Failure;
use super::router::Call;

/// An import locks its tables, so a client that sends nothing for this long is dropped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// How often an import tries to lock its tables.
const ATTEMPTS_MAX: u32 = 20;

pub(super) async fn import(
    call: Call,
    parts: Streaming<ImportRowsRequest>,
) -> Result<ImportRowsResponse, Failure> {
    blocking::run_async(load(call, parts)).await
}

async fn load(call: Call, mut parts: Streaming<ImportRowsRequest>) -> Result<ImportRowsResponse, Failure> {
    let out_of_order = || Error::Invalid("an import has its options first, and only there".into());
    let Part::Options(options) = next_part(&mut parts, |it| it.part).await? else {
        return Err(out_of_order().into());
    };
    let mut attempts = 1..ATTEMPTS_MAX;
    let (mut transaction, mut import) = loop {
        let mut transaction = call.store()?.begin(call.actor(INTERFACE), Isolation::ReadCommitted).await?;
        match Import::begin(&mut transaction, options).await {
            Err(Error::Store(error)) if error.is_race() && attempts.next().is_some() => {}
            begun => break (transaction, begun?),
        }
    };
    let tables = loop {
        match next_part(&mut parts, |it| it.part).await? {
            Part::Options(_) => return Err(out_of_order().into()),
            Part::Table(table) => import.begin_table(&mut transaction, table).await?,
            Part::Batch(batch) => {
                for row in batch.rows {
                    import.add_row(&mut transaction, row).await?;
                }
            }
            Part::End(end) => break import.finish(&mut transaction, end).await?,
        }
    };
    let receipt = transaction.commit(&Request::default(), Default::default()).await?;
    Ok(ImportRowsResponse { tables, revision: receipt.revision })
}

pub(super) async fn compare(
    call: Call,
    mut parts: Streaming<CompareRowsRequest>,
) -> Result<CompareRowsResponse, Failure> {
    let mut comparison = Comparison::new(call.store()?.read(Consistency::Linearizable).await?);
    loop {
        let (part, is_partial) = next_part(&mut parts, |it| Some((it.part?.part?, it.partial))).await?;
        match part {
            Part::Options(_) => {}
            Part::Table(table) => comparison.begin_table(table)?,
            Part::Batch(batch) => {
                blocking::run(|| batch.rows.into_iter().try_for_each(|row| comparison.add_row(row)))?
            }
            Part::End(_) => return Ok(blocking::run(|| comparison.finish(is_partial))?),
        }
    }
}

async fn next_part<T, P>(parts: &mut Streaming<T>, open: fn(T) -> Option<P>) -> Result<P, Error> {
    let next = tokio::time::timeout(IDLE_TIMEOUT, parts.message()).await;
    let cause = match next.map(|next| next.map(|message| message.and_then(open))) {
        Ok(Ok(Some(part))) => return Ok(part),
        Ok(Ok(None)) => "it ended before its totals".into(),
        Ok(Err(status)) => status.message().to_owned(),
        Err(_) => format!("it sent nothing for {} seconds", IDLE_TIMEOUT.as_secs()),
    };
    Err(Error::Invalid(format!("the import was rolled back: {cause}")))
}
