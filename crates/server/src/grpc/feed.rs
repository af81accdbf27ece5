//! Streams the change table.

use dolmen_model::Instant;
use dolmen_proto::{RowChange, WatchChangesRequest, WatchChangesResponse};
use dolmen_raft::blocking;
use dolmen_store::{Changes, Consistency, Event, FeedPosition, SYSTEM_SCHEMA, Table};
use futures::StreamExt;
use prost::Message;

use super::Failure;
use super::router::{Call, Messages, PAGE_BYTES};

const POSITION_INTERVAL_MS: i64 = 1000;

pub(super) async fn watch(
    call: Call,
    request: WatchChangesRequest,
) -> Result<Messages<WatchChangesResponse>, Failure> {
    let store = call.store()?.clone();
    let mut reader = store.read(Consistency::Linearizable).await?;
    let mut position = match request.from {
        Some(from) => FeedPosition { revision: from.revision, piece: from.piece, change: from.change },
        None => FeedPosition::after(reader.revision()),
    };
    call.check(&reader)?;
    reader.changes(position)?;
    let messages = async_stream::try_stream! {
        yield WatchChangesResponse { next: Some(position_message(position)), ..Default::default() };
        let mut reported = Instant::from_millis(store.now_ms());
        loop {
            let mut events = reader.changes(position)?;
            while let Some(message) = blocking::run(|| next_message(&mut events, &request, &mut position))? {
                yield message;
            }
            // Otherwise a reader of quiet tables would resume from a position that has since been trimmed.
            if store.now_ms() - reported.millis() >= POSITION_INTERVAL_MS {
                reported = Instant::from_millis(store.now_ms());
                yield WatchChangesResponse { next: Some(position_message(position)), ..Default::default() };
            }
            let newer = call.node.stopping.run_until_cancelled(store.read_after(reader.revision())).await;
            reader = newer.ok_or(Failure::Stopping)??;
            call.check(&reader)?;
        }
    };
    Ok(messages.boxed())
}

fn position_message(position: FeedPosition) -> dolmen_proto::FeedPosition {
    dolmen_proto::FeedPosition { revision: position.revision, piece: position.piece, change: position.change }
}

/// Returns the next message, unless the events run out first. Commits with nothing of interest are passed over.
fn next_message(
    events: &mut Changes,
    request: &WatchChangesRequest,
    position: &mut FeedPosition,
) -> dolmen_store::Result<Option<WatchChangesResponse>> {
    let is_wanted = |table: &Table| {
        table.schema != SYSTEM_SCHEMA && (request.tables.is_empty() || request.tables.contains(&table.name))
    };
    let mut message = WatchChangesResponse::default();
    let mut bytes = 0;
    // A commit that has been partly sent needs its last message, even an empty one.
    let is_continued = position.piece > 0 || position.change > 0;
    for event in events {
        let Event { commit, change, next } = event?;
        *position = next;
        match change {
            Some(change) if is_wanted(&change.table) => {
                let convert = |row: Option<_>| {
                    row.map(|row| dolmen_druid::values::row_message(&row, request.omit_payloads)).transpose()
                };
                let (schema, table) = (change.table.schema.clone(), change.table.name.clone());
                let change = RowChange {
                    schema,
                    table,
                    before: convert(change.before)?,
                    after: convert(change.after)?,
                };
                bytes += message.changes.push_mut(change).encoded_len();
            }
            Some(change) => {
                message.dropped_tables.extend(change.dropped_table()?.filter(is_wanted).map(|it| it.name))
            }
            None => message.complete = is_continued || bytes > 0 || !message.dropped_tables.is_empty(),
        }
        if message.complete || bytes >= PAGE_BYTES {
            return Ok(Some(WatchChangesResponse {
                revision: commit.revision,
                time: Instant::from_millis(commit.time_ms).to_string(),
                user: commit.actor.user.clone(),
                interface: commit.actor.interface.clone(),
                next: Some(position_message(next)),
                ..message
            }));
        }
    }
    Ok(None)
}
