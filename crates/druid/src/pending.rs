//! Segment ids that are allocated and not yet published, and what replacing tasks must carry over.

use dolmen_model::allocation::{self, APPEND_VERSION, Existing, ShardType};
use dolmen_model::layout::{PENDING_SEGMENTS, SEGMENTS, UPGRADE_SEGMENTS};
use dolmen_model::{Instant, Interval, PendingRow, SegmentId};
use dolmen_proto::allocation::Shard;
use dolmen_proto::{
    AllocateSegmentsRequest, AllocateSegmentsResponse, Allocation, DeletePendingSegmentsRequest,
    DeletePendingSegmentsResponse, DeleteUpgradeSegmentsRequest, DeleteUpgradeSegmentsResponse,
    ListPendingSegmentsRequest, ListUpgradeSegmentsRequest, PendingSegment, UpgradeSegment,
};
use dolmen_store::{Query, Reader, Row, Transaction};

use crate::segments::{self, overlap};
use crate::tables::{self, matching};
use crate::{Error, Listing, Result, audit, batches, input};

const ALLOCATIONS_MAX: usize = 1000;

fn pending_segment(row: Row) -> Result<PendingSegment> {
    Ok(PendingSegment {
        id: row.text("id")?.into(),
        datasource: row.text("datasource")?.into(),
        interval: [row.text("start")?, "/", row.text("end")?].concat(),
        created_date: row.text("created_date")?.into(),
        sequence_name: row.text("sequence_name")?.into(),
        previous_id: row.text("sequence_prev_id")?.into(),
        allocator_id: row.optional_text("task_allocator_id").map(Into::into),
        upgraded_from_segment_id: row.optional_text("upgraded_from_segment_id").map(Into::into),
        payload: row.bytes("payload")?,
    })
}

fn parse(row: Row) -> Result<PendingRow> {
    let sequence_sha1 = row.text("sequence_name_prev_id_sha1")?.into();
    let row = pending_segment(row)?;
    let segment = dolmen_model::PendingSegment::parse(&row.payload);
    Ok(PendingRow {
        segment: segment.map_err(|cause| Error::stored(format!("pending segment {}", row.id), cause))?,
        sequence_name: row.sequence_name,
        previous_id: row.previous_id,
        sequence_sha1,
        upgraded_from: row.upgraded_from_segment_id,
        allocator_id: row.allocator_id,
    })
}

async fn of_datasource(transaction: &mut Transaction, datasource: &str) -> Result<Query> {
    Ok(Query::new(&tables::open(transaction, &PENDING_SEGMENTS).await?).equals("datasource", datasource))
}

/// Returns the pending segments that overlap an interval, and makes the commit depend on them.
pub async fn overlapping(
    transaction: &mut Transaction,
    datasource: &str,
    interval: Interval,
) -> Result<Vec<PendingRow>> {
    let query = of_datasource(transaction, datasource).await?;
    overlap::guarded(transaction, query, interval).await?.into_iter().map(parse).collect()
}

pub(crate) async fn of_allocator(
    transaction: &mut Transaction,
    datasource: &str,
    allocator: &str,
) -> Result<Vec<PendingRow>> {
    let query = of_datasource(transaction, datasource).await?.equals("task_allocator_id", allocator);
    transaction.scan_guarded(&query).await?.map(|row| parse(row?)).collect()
}

pub(crate) async fn insert(transaction: &mut Transaction, row: &PendingRow) -> Result<()> {
    let table = tables::open(transaction, &PENDING_SEGMENTS).await?;
    let id = row.segment.id();
    let values = vec![
        ("id", id.to_string().into()),
        ("datasource", id.data_source.as_str().into()),
        ("created_date", input::now(transaction).to_string().into()),
        ("start", id.interval.start.to_string().into()),
        ("end", id.interval.end.to_string().into()),
        ("sequence_name", row.sequence_name.as_str().into()),
        ("sequence_prev_id", row.previous_id.as_str().into()),
        ("sequence_name_prev_id_sha1", row.sequence_sha1.as_str().into()),
        ("payload", row.segment.to_bytes().into()),
        ("upgraded_from_segment_id", row.upgraded_from.as_deref().into()),
        ("task_allocator_id", row.allocator_id.as_deref().into()),
    ];
    let place = || format!("pending segment {id} of sequence {}", row.sequence_name);
    transaction.insert(&table, values).await.map(drop).map_err(|error| Error::from(error).at(place()))
}

pub(crate) async fn delete_ids(transaction: &mut Transaction, ids: Vec<String>) -> Result<()> {
    let table = tables::open(transaction, &PENDING_SEGMENTS).await?;
    let reader = transaction.reader().await?;
    batches::delete_all(
        transaction,
        ids.into_iter().filter_map(|id| reader.get(&table, &[id.into()]).transpose()),
    )
    .await?;
    Ok(())
}

fn model_request(
    request: &AllocateSegmentsRequest,
    interval: Interval,
    allocation: &Allocation,
) -> allocation::Request {
    allocation::Request {
        data_source: request.datasource.clone(),
        interval,
        sequence_name: allocation.sequence_name.clone(),
        previous_id: allocation.previous_id.clone(),
        skip_lineage_check: request.skip_lineage_check,
        lock_version: input::given(&allocation.lock_version).unwrap_or(APPEND_VERSION).into(),
        shard_type: match allocation.shard.clone() {
            Some(Shard::Linear(true)) => ShardType::Linear,
            Some(Shard::Hashed(dolmen_proto::HashBucket { bucket, buckets, dimensions, function })) => {
                ShardType::Hashed { bucket, buckets, dimensions, function }
            }
            Some(Shard::Linear(false)) | None => ShardType::Numbered,
        },
        allocator_id: input::given(&allocation.allocator_id).map(Into::into),
    }
}

/// Gives each request the next id in an interval, or the id that an equal request got before.
pub async fn allocate(
    transaction: &mut Transaction,
    request: &AllocateSegmentsRequest,
) -> Result<AllocateSegmentsResponse> {
    input::check_count("allocations", request.allocations.len(), ALLOCATIONS_MAX)?;
    let datasource = input::required("datasource", &request.datasource)?;
    let interval: Interval = input::required("interval", &request.interval)?.parse()?;
    let table = tables::open(transaction, &SEGMENTS).await?;
    segments::lock_datasource(transaction, datasource).await?;

    let used =
        overlap::guarded(transaction, segments::of_datasource(&table, datasource, true), interval).await?;
    let used = segments::parse_all(&used)?;
    let exactly = segments::of_datasource(&table, datasource, false);
    let exactly = exactly.equals("end", interval.end.to_string()).equals("start", interval.start.to_string());
    let mut unused = Vec::new();
    for row in transaction.scan_guarded(&exactly).await? {
        let row = row?;
        let id = row.text("id")?;
        let id = SegmentId::parse(datasource, id)
            .map_err(|cause| Error::stored(format!("segment {id}"), cause))?;
        // A version that ends like a partition number makes the id alone ambiguous.
        let version = row.text("version")?;
        unused.push((version.to_owned(), if id.version == version { id.partition } else { 0 }));
    }
    let mut pending = overlapping(transaction, datasource, interval).await?;

    let pending_table = tables::open(transaction, &PENDING_SEGMENTS).await?;
    let mut segments = Vec::new();
    for allocation in &request.allocations {
        if !request.skip_lineage_check {
            // The same step of the sequence may have been answered in another interval.
            let earlier = of_datasource(transaction, datasource)
                .await?
                .equals("sequence_name", &allocation.sequence_name);
            for row in
                transaction.scan_guarded(&earlier.equals("sequence_prev_id", &allocation.previous_id)).await?
            {
                pending.push(parse(row?)?);
            }
        }
        let existing = Existing { used: &used, pending: &pending, unused: &unused };
        let id = match allocation::allocate(&model_request(request, interval, allocation), existing)? {
            allocation::Allocation::Existing(segment) => segment.id().to_string(),
            allocation::Allocation::New(row) => {
                insert(transaction, &row).await?;
                pending.push_mut(row).segment.id().to_string()
            }
        };
        let row = transaction.get_for_update(&pending_table, &[id.as_str().into()]).await?;
        segments.push(pending_segment(
            row.ok_or_else(|| Error::TooEarly(format!("pending segment {id} was just deleted")))?,
        )?);
    }
    Ok(AllocateSegmentsResponse { segments, ..Default::default() })
}

/// Lists pending segments.
pub fn list(reader: &Reader, request: &ListPendingSegmentsRequest) -> Result<Listing<PendingSegment>> {
    let interval = input::parsed(&request.interval)?.unwrap_or(Interval::ETERNITY);
    let allocator = input::given(&request.allocator_id).map(str::to_owned);
    let rows = tables::list(
        reader,
        &PENDING_SEGMENTS,
        |query| matching(query, "datasource", &request.datasource),
        Ok,
    )?;
    let convert = move |row: Row| {
        let is_wanted =
            allocator.as_deref().is_none_or(|id| row.optional_text("task_allocator_id") == Some(id))
                && segments::interval_of(&row)?.overlaps(interval);
        is_wanted.then(|| pending_segment(row)).transpose()
    };
    Ok(Box::new(rows.filter_map(move |row| row.and_then(&convert).transpose())))
}

/// Deletes pending segments.
pub async fn delete(
    transaction: &mut Transaction,
    request: &DeletePendingSegmentsRequest,
) -> Result<DeletePendingSegmentsResponse> {
    let datasource = input::required("datasource", &request.datasource)?;
    let before: Option<Instant> = input::parsed(&request.created_before)?;
    if before.is_none() && request.allocator_id.is_empty() {
        return Err(Error::Invalid("allocator_id or created_before is required".into()));
    }
    let query =
        matching(of_datasource(transaction, datasource).await?, "task_allocator_id", &request.allocator_id);
    let query =
        audit::created_in(query, Interval { start: Instant::MIN, end: before.unwrap_or(Instant::MAX) });
    let rows = transaction.reader().await?.scan(&query)?;
    Ok(DeletePendingSegmentsResponse {
        count: batches::delete_all(transaction, rows).await?,
        ..Default::default()
    })
}

/// Lists the appended segments that replacing tasks are to carry over.
pub fn list_upgrades(
    reader: &Reader,
    request: &ListUpgradeSegmentsRequest,
) -> Result<Listing<UpgradeSegment>> {
    tables::list(
        reader,
        &UPGRADE_SEGMENTS,
        |query| matching(query, "task_id", &request.task_id),
        |row| {
            Ok(UpgradeSegment {
                task_id: row.text("task_id")?.into(),
                segment_id: row.text("segment_id")?.into(),
                lock_version: row.text("lock_version")?.into(),
            })
        },
    )
}

/// Forgets what a replacing task was to carry over.
pub async fn delete_upgrades(
    transaction: &mut Transaction,
    request: &DeleteUpgradeSegmentsRequest,
) -> Result<DeleteUpgradeSegmentsResponse> {
    let task_id = input::required("task_id", &request.task_id)?;
    let query = Query::new(&tables::open(transaction, &UPGRADE_SEGMENTS).await?).equals("task_id", task_id);
    let rows = transaction.reader().await?.scan(&query)?;
    Ok(DeleteUpgradeSegmentsResponse {
        count: batches::delete_all(transaction, rows).await?,
        ..Default::default()
    })
}
