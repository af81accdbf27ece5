//! Listing open transactions, and ending one.

use dolmen_druid::Error;
use dolmen_proto::{
    EndTransactionRequest, EndTransactionResponse, ListTransactionsRequest, ListTransactionsResponse,
    OpenTransaction,
};

use super::Failure;
use super::router::Call;

pub(super) async fn list(
    call: Call,
    _: ListTransactionsRequest,
) -> Result<ListTransactionsResponse, Failure> {
    let transactions = call.store()?.transactions().await?.into_iter().map(|open| OpenTransaction {
        id: open.name(),
        node: open.node(),
        user: open.actor.user,
        interface: open.actor.interface,
        seconds: open.age.as_millis() as f64 / 1000.0,
        locks: open.locks as u64,
        waits: open.is_waiting,
        blocks: open.blocks as u64,
    });
    Ok(ListTransactionsResponse { transactions: transactions.collect() })
}

pub(super) async fn end(
    call: Call,
    request: EndTransactionRequest,
) -> Result<EndTransactionResponse, Failure> {
    let store = call.store()?;
    match store.transactions().await?.iter().find(|open| open.name() == request.id) {
        Some(open) if store.end_transaction(open).await => Ok(EndTransactionResponse {}),
        _ => Err(Error::NotFound(format!("open transaction {}", request.id)).into()),
    }
}
