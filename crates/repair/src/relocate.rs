//! Rewrites load specs after deep storage has moved.

use dolmen_druid::segments::touched;
use dolmen_druid::tables::{self, matching};
use dolmen_druid::{Error, Result, batches, input};
use dolmen_model::Place;
use dolmen_model::layout::SEGMENTS;
use dolmen_proto::{RelocateSegmentsRequest, RelocateSegmentsResponse, Relocation};
use dolmen_store::Transaction;
use serde_json::json;

const EXAMPLES_MAX: usize = 5;

/// Rewrites the segments under a prefix, used or not, or only counts them.
pub async fn relocate(
    transaction: &mut Transaction,
    request: &RelocateSegmentsRequest,
) -> Result<RelocateSegmentsResponse> {
    let (from, to) = (Place::parse(&request.from)?, Place::parse(&request.to)?);
    if request.from.trim_end_matches('/') == request.to.trim_end_matches('/') {
        return Err(Error::Invalid("the two places are the same".into()));
    }
    // If the files move into a directory of their own, running this twice must not move them further.
    let is_inwards = to.moved(&from, &from).is_some();
    let destination =
        |place: &Place| place.moved(&from, &to).filter(|_| !is_inwards || place.moved(&to, &to).is_none());
    let reader = transaction.reader().await?;
    let narrow = |query| matching(query, "datasource", &request.datasource).with_payloads();
    let mut response = RelocateSegmentsResponse::default();
    for rows in batches::of(tables::list(&reader, &SEGMENTS, narrow, Ok)?) {
        let mut batch = Vec::new();
        for row in rows? {
            match Place::of_segment(&row.bytes("payload")?) {
                Ok(Some(place)) if destination(&place).is_some() => batch.push(row),
                Ok(Some(_)) => response.elsewhere += 1,
                Ok(None) => {}
                Err(_) => response.unreadable += 1,
            }
        }
        for row in if request.apply { batches::relock(transaction, batch).await? } else { batch } {
            let payload = row.bytes("payload")?;
            let Some((new, old)) =
                Place::of_segment(&payload)?.and_then(|old| Some((destination(&old)?, old)))
            else {
                continue;
            };
            let mut values = vec![("payload", new.write_into(&payload)?.into())];
            response.moved += 1;
            if response.examples.len() < EXAMPLES_MAX {
                response.examples.push(Relocation {
                    id: row.text("id")?.into(),
                    from: old.to_string(),
                    to: new.to_string(),
                });
            }
            if request.apply {
                values.extend(touched(&row, input::now(transaction)));
                transaction.update(&row, values).await?;
            }
        }
    }
    let payload = json!({"from": request.from, "to": request.to, "count": response.moved});
    crate::record(transaction, &request.audit, "segment.relocate", &request.datasource, payload).await?;
    Ok(response)
}
