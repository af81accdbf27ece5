//! Allocation, and the upgrades of appends and replaces.

use dolmen_model::allocation::{APPEND_VERSION, Allocation, Existing, Request, ShardType, allocate};
use dolmen_model::upgrade::{Appended, for_append, for_replace};
use dolmen_model::{Error, PendingRow, PendingSegment, Segment, SegmentPayload, Timeline};
use serde_json::json;

use crate::support::{interval, numbered, payload};

const DAY: &str = "2024-01-02/P1D";
const MONTH: &str = "2024-01-01/P1M";

fn request(sequence_name: &str, lock_version: &str) -> Request {
    Request {
        data_source: "events".to_owned(),
        interval: interval(DAY),
        sequence_name: sequence_name.to_owned(),
        previous_id: String::new(),
        skip_lineage_check: false,
        lock_version: lock_version.to_owned(),
        shard_type: ShardType::Numbered,
        allocator_id: Some("task".to_owned()),
    }
}

fn new_row(request: &Request, existing: Existing) -> PendingRow {
    match allocate(request, existing).unwrap() {
        Allocation::New(row) => row,
        existing => panic!("{existing:?}"),
    }
}

fn place(row: &PendingRow) -> (&str, u32, Option<u32>) {
    (&row.segment.id().version, row.segment.id().partition, row.segment.shard_spec().core())
}

fn appended(payload: SegmentPayload, upgraded_from: Option<&str>) -> Appended {
    Appended { payload, upgraded_from: upgraded_from.map(str::to_owned), lock_version: "v2".to_owned() }
}

#[test]
fn a_first_allocation_is_the_row_that_druid_wrote() {
    let request = Request {
        data_source: "survivor_14".to_owned(),
        skip_lineage_check: true,
        ..request("survivor_14", "2027-01-02T16:40:29.398Z")
    };
    let row = new_row(&request, Existing::default());
    let stored = br#"{"dataSource":"survivor_14","interval":"2024-01-02T00:00:00.000Z/2024-01-03T00:00:00.000Z","version":"2027-01-02T16:40:29.398Z","shardSpec":{"type":"numbered","partitionNum":0,"partitions":0}}"#;
    assert_eq!(row.sequence_sha1, "1C8248E3EC9CE040C14695055D184D52E0BC1635");
    assert_eq!(row.segment.to_bytes(), stored);
    assert_eq!(PendingSegment::parse(stored), Ok(row.segment));
}

#[test]
fn an_allocation_follows_the_chunk_and_its_pending_rows() {
    let used = [0, 1].map(|partition| payload(DAY, "v1", numbered(partition, 2)).segment);
    let obsolete = new_row(&request("a", "v9"), Existing::default());
    let first = new_row(&request("a", "v5"), Existing { used: &used, pending: &[obsolete], unused: &[] });
    assert_eq!(place(&first), ("v1", 2, Some(2)));

    let existing = Existing { used: &used, pending: std::slice::from_ref(&first), unused: &[] };
    assert_eq!(allocate(&request("a", "v6"), existing), Ok(Allocation::Existing(first.segment.clone())));
    assert_eq!(place(&new_row(&request("b", "v6"), existing)), ("v1", 3, Some(2)));

    let shard_type = ShardType::Hashed { bucket: 1, buckets: 4, dimensions: vec![], function: None };
    let unused = [("v1".to_owned(), 3), ("v1".to_owned(), 6)];
    let hashed =
        new_row(&Request { shard_type, ..request("b", "v6") }, Existing { unused: &unused, ..existing });
    assert_eq!(place(&hashed), ("v1", 7, Some(2)));
    assert_eq!(hashed.segment.shard_spec_json()["bucketId"], 1);
}

#[test]
fn an_append_steps_past_unused_versions() {
    let unused = [(APPEND_VERSION.to_owned(), 0), (format!("{APPEND_VERSION}S"), 0), ("v1".to_owned(), 0)];
    let existing = Existing { unused: &unused, ..Existing::default() };
    assert_eq!(
        new_row(&request("a", APPEND_VERSION), existing).segment.id().version,
        format!("{APPEND_VERSION}SS")
    );
    assert!(matches!(allocate(&request("a", "v1"), existing), Err(Error::Allocation { .. })));
}

#[test]
fn an_allocation_that_does_not_fit_is_refused() {
    let hour = |span| payload(span, "v1", numbered(0, 1)).segment;
    let unfit: [Vec<Segment>; 3] = [
        vec![hour("2024-01-02T01/PT1H"), hour("2024-01-02T02/PT1H")],
        vec![hour(MONTH)],
        vec![payload(DAY, "v1", json!({"type": "single", "dimension": "a"})).segment],
    ];
    for used in &unfit {
        let refusal = allocate(&request("a", "v2"), Existing { used, ..Existing::default() });
        assert!(matches!(refusal, Err(Error::Allocation { .. })), "{refusal:?}");
    }
    let pending =
        [new_row(&Request { interval: interval(MONTH), ..request("a", "v1") }, Existing::default())];
    for sequence_name in ["a", "b"] {
        let refusal =
            allocate(&request(sequence_name, "v2"), Existing { pending: &pending, ..Existing::default() });
        assert!(matches!(refusal, Err(Error::Allocation { .. })), "{refusal:?}");
    }
}

#[test]
fn a_replace_carries_over_what_was_appended() {
    let range = json!({"type": "range", "dimensions": ["a"], "partitionNum": 0, "numCorePartitions": 1});
    let appended = [
        appended(
            payload(DAY, "v1", json!({"type": "hashed", "partitionNum": 3, "partitions": 4})),
            Some("root"),
        ),
        appended(payload("2024-03-01/P1D", "v1", numbered(5, 0)), None),
    ];
    let replacement = for_replace(&[payload(MONTH, "v2", range)], &appended, &[]).unwrap();
    assert_eq!(replacement.segments[0].shard_spec_json().unwrap()["numCorePartitions"], 2);

    let [inside, outside] = &replacement.upgraded[..] else { panic!() };
    assert_eq!((inside.payload.segment.interval(), inside.upgraded_from.as_str()), (interval(MONTH), "root"));
    assert_eq!(
        inside.payload.shard_spec_json().unwrap(),
        json!({"type": "hashed", "partitionNum": 1, "partitions": 2, "bucketId": 3, "numBuckets": 4})
    );
    assert_eq!(outside.payload.segment, payload("2024-03-01/P1D", "v2", numbered(0, 1)).segment);
    assert_eq!(outside.upgraded_from, appended[1].payload.segment.id());

    let all = [&replacement.segments[0], &inside.payload, &outside.payload];
    assert_eq!(Timeline::new(all.map(|payload| &payload.segment)).visible().count(), 3);
}

#[test]
fn an_append_publishes_under_the_id_that_a_replace_reserved() {
    let original = new_row(&request("a", "v1"), Existing::default());
    let replacing = [payload(MONTH, "v2", numbered(0, 1))];
    let replacement = for_replace(&replacing, &[], std::slice::from_ref(&original)).unwrap();
    assert_eq!(replacement.segments, replacing);
    assert_eq!(place(&replacement.pending[0]), ("v2", 1, Some(1)));
    assert_eq!(replacement.pending[0].sequence_name, "upgraded_to_version__v2");

    let pending = [original.clone(), replacement.pending[0].clone()];
    assert_eq!(for_replace(&replacing, &[], &pending).unwrap().pending, []);
    let copies = for_append(&[payload(DAY, "v1", numbered(0, 0))], &pending).unwrap();
    assert_eq!(copies.len(), 1);
    assert_eq!(copies[0].payload.segment, payload(MONTH, "v2", numbered(1, 1)).segment);
    assert_eq!(copies[0].upgraded_from, original.segment.id().to_string());
}

#[test]
fn a_replace_finer_than_an_append_is_refused() {
    let hour = [payload("2024-01-02/PT1H", "v2", numbered(0, 1))];
    let published = [appended(payload(DAY, "v1", numbered(0, 0)), None)];
    assert!(matches!(for_replace(&hour, &published, &[]), Err(Error::Upgrade { .. })));
    let pending = [new_row(&request("a", "v1"), Existing::default())];
    assert!(matches!(for_replace(&hour, &[], &pending), Err(Error::Upgrade { .. })));
}
