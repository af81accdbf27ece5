//! History, undo, the doctor, pruning and relocation.
//!
//! Each operation that writes is one ordinary transaction, so it can be undone in turn. Its preview runs the
//! same code, takes no lock and writes nothing.

pub mod doctor;
mod edits;
pub mod files;
pub mod history;
mod prune;
mod relocate;
mod running;
mod selection;
mod undo;

use dolmen_druid::audit::{self, Subject};
use dolmen_druid::{Result, input, tables};
use dolmen_model::layout::AUDIT;
use dolmen_proto::AuditInfo;
use dolmen_store::Transaction;
pub use prune::prune;
pub use relocate::relocate;
pub use undo::{INTERFACE as UNDO_INTERFACE, undo};

/// Adds an audit row if anything has been written, and Druid's audit table exists.
async fn record(
    transaction: &mut Transaction,
    info: &Option<AuditInfo>,
    r#type: &str,
    datasource: &str,
    payload: serde_json::Value,
) -> Result<()> {
    if !transaction.has_writes() || tables::find(&transaction.latest(), &AUDIT)?.is_none() {
        return Ok(());
    }
    let subject = Subject { r#type, key: input::given(datasource).unwrap_or("all") };
    audit::record(transaction, info, subject, payload.to_string().as_bytes()).await
}
