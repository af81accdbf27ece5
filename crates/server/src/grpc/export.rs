//! Streams the tables as a script that PostgreSQL loads.

use dolmen_druid::tables;
use dolmen_model::layout::SEGMENTS;
use dolmen_proto::{ExportTablesRequest, ExportTablesResponse};
use dolmen_raft::blocking;
use futures::StreamExt;

use super::Failure;
use super::router::{Call, Messages};

pub(super) async fn export(
    call: Call,
    mut request: ExportTablesRequest,
) -> Result<Messages<ExportTablesResponse>, Failure> {
    let reader = call.reader(&mut request).await?;
    // This fails while an import is awaited, when the export would be a Druid without segments.
    tables::find(&reader, &SEGMENTS)?;
    let revision = reader.revision();
    let mut parts = dolmen_sql::export(call.store()?, reader).await?;
    let parts = std::iter::from_fn(move || blocking::run(|| parts.next()));
    Ok(futures::stream::iter(parts.map(move |part| Ok(ExportTablesResponse { script: part?, revision })))
        .boxed())
}
