//! The three ways to publish segments.

use std::collections::BTreeSet;

use dolmen_model::layout::{SEGMENTS, UPGRADE_SEGMENTS};
use dolmen_model::upgrade::{self, Appended, Upgraded};
use dolmen_model::{Interval, SegmentPayload, Timeline};
use dolmen_proto::{
    AppendSegmentsRequest, AppendSegmentsResponse, NewSegment, OffsetsSwap, PublishSegmentsRequest,
    PublishSegmentsResponse, ReplaceLock, ReplaceSegmentsRequest, ReplaceSegmentsResponse,
};
use dolmen_store::{Query, Transaction};

use super::{check_versions, lock_datasource, of_datasource, overlap, span, states};
use crate::{Error, Result, input, offsets, pending, tables};

const SEGMENTS_MAX: usize = 20_000;

/// The columns of a new segment row that its payload does not give.
#[derive(Clone)]
struct Extras {
    used: bool,
    upgraded_from: Option<String>,
    schema_fingerprint: Option<String>,
    num_rows: Option<i64>,
}

/// Checked segments of one datasource, which is locked.
struct Incoming {
    datasource: String,
    payloads: Vec<SegmentPayload>,
    extras: Vec<Extras>,
}

fn check(segment: &NewSegment) -> Result<SegmentPayload> {
    let payload = SegmentPayload::check(&segment.payload)?;
    match input::given(&segment.id).map(|id| (id, payload.segment.id())) {
        Some((id, own)) if id != own => {
            Err(Error::Invalid(format!("its id is {id}, but its payload is that of {own}")))
        }
        _ => Ok(payload),
    }
}

impl Incoming {
    /// Checks segments, swaps the offsets that come with them, and stores their schemas.
    async fn begin(
        transaction: &mut Transaction,
        segments: &[NewSegment],
        swap: Option<&OffsetsSwap>,
    ) -> Result<Incoming> {
        input::check_count("segments", segments.len(), SEGMENTS_MAX)?;
        let checked = segments
            .iter()
            .zip(1..)
            .map(|(segment, number)| check(segment).map_err(|error| error.at(format!("segment {number}"))));
        let payloads = checked.collect::<Result<Vec<_>>>()?;
        let datasource = payloads[0].segment.data_source().to_owned();
        let mut ids = BTreeSet::new();
        for segment in payloads.iter().map(|payload| &payload.segment) {
            if segment.data_source() != datasource {
                let other = segment.data_source();
                return Err(Error::Invalid(format!(
                    "segments of {datasource} and of {other} cannot be published together"
                )));
            }
            if !ids.insert(segment.id()) {
                return Err(Error::Invalid(format!("segment {} is given twice", segment.id())));
            }
        }
        lock_datasource(transaction, &datasource).await?;
        if let Some(swap) = swap {
            offsets::compare_and_swap(
                transaction,
                input::given(&swap.supervisor_id).unwrap_or(&datasource),
                swap,
            )
            .await?;
        }
        let mut extras = Vec::with_capacity(segments.len());
        let fingerprints = states::store_schemas(transaction, &datasource, segments).await?;
        for (segment, schema_fingerprint) in segments.iter().zip(fingerprints) {
            extras.push(Extras {
                used: true,
                upgraded_from: None,
                schema_fingerprint,
                num_rows: segment.num_rows,
            });
        }
        Ok(Incoming { datasource, payloads, extras })
    }

    /// Adds copies, each with the schema of its original among `originals`.
    fn add_copies(&mut self, copies: Vec<Upgraded>, originals: &[Extras]) {
        for Upgraded { payload, source, upgraded_from } in copies {
            self.payloads.push(payload);
            self.extras.push(Extras { upgraded_from: Some(upgraded_from), ..originals[source].clone() });
        }
    }

    /// Inserts the segments whose ids are new, and returns those.
    async fn insert(self, transaction: &mut Transaction) -> Result<Vec<String>> {
        let table = tables::open(transaction, &SEGMENTS).await?;
        transaction
            .lock_rows(&table, self.payloads.iter().map(|payload| vec![payload.segment.id().into()]))
            .await?;
        let mut new = Vec::new();
        for (payload, extras) in self.payloads.into_iter().zip(self.extras) {
            if transaction.get_for_update(&table, &[payload.segment.id().into()]).await?.is_none() {
                new.push((payload, extras));
            }
        }
        let used: Vec<_> =
            new.iter().filter(|(_, extras)| extras.used).map(|(payload, _)| &payload.segment).collect();
        if !used.is_empty() {
            let interval = span(used.iter().map(|segment| segment.interval()));
            check_versions(
                &used,
                &overlap::guarded(transaction, of_datasource(&table, &self.datasource, true), interval)
                    .await?,
            )?;
        }
        let states = new.iter().filter_map(|(payload, _)| payload.segment.indexing_state_fingerprint());
        states::clear_pending(transaction, states.collect()).await?;

        let now = input::now(transaction).to_string();
        let mut inserted = Vec::with_capacity(new.len());
        for (SegmentPayload { segment, bytes }, extras) in new {
            let row = vec![
                ("id", segment.id().into()),
                ("datasource", segment.data_source().into()),
                ("created_date", now.as_str().into()),
                ("start", segment.interval().start.to_string().into()),
                ("end", segment.interval().end.to_string().into()),
                ("partitioned", true.into()),
                ("version", segment.version().into()),
                ("used", extras.used.into()),
                ("payload", bytes.into()),
                ("used_status_last_updated", now.as_str().into()),
                ("indexing_state_fingerprint", segment.indexing_state_fingerprint().into()),
                ("upgraded_from_segment_id", extras.upgraded_from.into()),
                ("schema_fingerprint", extras.schema_fingerprint.into()),
                ("num_rows", extras.num_rows.into()),
            ];
            transaction.insert(&table, row).await?;
            inserted.push(segment.id());
        }
        Ok(inserted)
    }
}

/// Inserts segments whose ids are new, after swapping offsets if any are given.
pub async fn publish(
    transaction: &mut Transaction,
    request: &PublishSegmentsRequest,
) -> Result<PublishSegmentsResponse> {
    let mut incoming = Incoming::begin(transaction, &request.segments, request.offsets.as_ref()).await?;
    for position in Timeline::new(incoming.payloads.iter().map(|payload| &payload.segment)).overshadowed() {
        incoming.extras[position].used = false;
    }
    Ok(PublishSegmentsResponse { inserted: incoming.insert(transaction).await?, ..Default::default() })
}

/// Publishes allocated segments, and the copies of them that a concurrent replace has asked for.
pub async fn append(
    transaction: &mut Transaction,
    request: &AppendSegmentsRequest,
) -> Result<AppendSegmentsResponse> {
    let mut incoming = Incoming::begin(transaction, &request.segments, request.offsets.as_ref()).await?;
    for lock in &request.replace_locks {
        note_for_replace(transaction, lock, &incoming.payloads).await?;
    }
    if let Some(allocator) = input::given(&request.allocator_id) {
        let pending = pending::of_allocator(transaction, &incoming.datasource, allocator).await?;
        incoming.add_copies(upgrade::for_append(&incoming.payloads, &pending)?, &incoming.extras.clone());
    }
    pending::delete_ids(transaction, incoming.payloads.iter().map(|payload| payload.segment.id()).collect())
        .await?;
    Ok(AppendSegmentsResponse { inserted: incoming.insert(transaction).await?, ..Default::default() })
}

/// Tells a replacing task which of some appended segments it must carry over.
async fn note_for_replace(
    transaction: &mut Transaction,
    lock: &ReplaceLock,
    payloads: &[SegmentPayload],
) -> Result<()> {
    let task_id = input::required("a replace lock's task_id", &lock.task_id)?;
    let version = input::required("a replace lock's version", &lock.version)?;
    let interval: Interval = lock.interval.parse()?;
    let table = tables::open(transaction, &UPGRADE_SEGMENTS).await?;
    for segment in
        payloads.iter().map(|payload| &payload.segment).filter(|it| interval.overlaps(it.interval()))
    {
        if !interval.contains(segment.interval()) {
            let id = segment.id();
            return Err(Error::Refused(format!(
                "the replace lock on {interval} covers only part of segment {id}"
            )));
        }
        let row = vec![
            ("task_id", task_id.into()),
            ("segment_id", segment.id().into()),
            ("lock_version", version.into()),
        ];
        transaction.insert(&table, row).await?;
    }
    Ok(())
}

/// Publishes a new version, and carries over to it what was appended meanwhile.
pub async fn replace(
    transaction: &mut Transaction,
    request: &ReplaceSegmentsRequest,
) -> Result<ReplaceSegmentsResponse> {
    let task_id = input::required("task_id", &request.task_id)?;
    let mut incoming = Incoming::begin(transaction, &request.segments, None).await?;
    let (appended, originals) = appended_under(transaction, task_id, &incoming.datasource).await?;
    let payloads = incoming.payloads.iter().chain(appended.iter().map(|appended| &appended.payload));
    let interval = span(payloads.map(|payload| payload.segment.interval()));
    let pending = pending::overlapping(transaction, &incoming.datasource, interval).await?;

    let replacement = upgrade::for_replace(&incoming.payloads, &appended, &pending)?;
    incoming.payloads = replacement.segments;
    incoming.add_copies(replacement.upgraded, &originals);
    let inserted = incoming.insert(transaction).await?;
    for row in &replacement.pending {
        pending::insert(transaction, row).await?;
    }
    let reserved = replacement.pending.iter().map(|row| row.segment.id().to_string()).collect();
    Ok(ReplaceSegmentsResponse { inserted, reserved, ..Default::default() })
}

/// Returns the segments of a datasource that were appended under a task's replace locks.
async fn appended_under(
    transaction: &mut Transaction,
    task_id: &str,
    datasource: &str,
) -> Result<(Vec<Appended>, Vec<Extras>)> {
    let notes = tables::open(transaction, &UPGRADE_SEGMENTS).await?;
    let segments = tables::open(transaction, &SEGMENTS).await?;
    let (mut appended, mut extras) = (Vec::new(), Vec::new());
    for note in transaction.scan_guarded(&Query::new(&notes).equals("task_id", task_id)).await? {
        let note = note?;
        let id = note.text("segment_id")?;
        let row = transaction.get_for_update(&segments, &[id.into()]).await?;
        let Some(row) = row.filter(|row| row.optional_text("datasource") == Some(datasource)) else {
            continue;
        };
        let payload = SegmentPayload::stored(row.bytes("payload")?.into());
        let optional = |column| row.optional_text(column).map(str::to_owned);
        appended.push(Appended {
            payload: payload.map_err(|cause| Error::stored(format!("segment {id}"), cause))?,
            upgraded_from: optional("upgraded_from_segment_id"),
            lock_version: note.text("lock_version")?.into(),
        });
        let (schema_fingerprint, num_rows) =
            (optional("schema_fingerprint"), row.optional_integer("num_rows"));
        extras.push(Extras { used: true, upgraded_from: None, schema_fingerprint, num_rows });
    }
    Ok((appended, extras))
}
