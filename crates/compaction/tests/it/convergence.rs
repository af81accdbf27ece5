//! Random histories of moving time, late data, failing jobs and changes of leader, against a model of rows.

use std::collections::{BTreeMap, BTreeSet};

use dolmen_model::{Granularity, Instant, Interval, Segment, Timeline};
use dolmen_planner::{Input, Spec};
use dolmen_proto::{LeaseJobResponse, ListIndexingStatesRequest, ListSegmentsRequest};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

const DAY_MS: i64 = 86_400_000;

/// Rows of these kinds are deleted from this many days of age on.
const DELETIONS: [(&str, i64); 2] = [("bot", 6), ("trial", 50)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    time: Instant,
    kind: &'static str,
    number: usize,
}

/// Returns a spec, and whether it deletes.
fn spec(seed: u64) -> (Value, bool) {
    let grain = |name: &str| json!({"type": "compactInline", "targetState": {"granularitySpec": {"segmentGranularity": name}}});
    let partitioning = |age: &str, name: &str| json!({"id": name, "olderThan": age, "segmentGranularity": name, "partitionsSpec": {"type": "dynamic"}});
    let deletion = |(kind, days): (&str, i64)| json!({"id": kind, "olderThan": format!("P{days}D"), "deleteWhere": {"type": "selector", "dimension": "kind", "value": kind}});
    let spec = match seed % 4 {
        0 => json!({"type": "compactCascade", "dataSource": "orders", "rules": [
            {"period": "P3D", "template": grain("DAY")}, {"period": "P30D", "template": grain("WEEK")}, {"period": "PT0S", "template": grain("MONTH")},
        ]}),
        1 => {
            json!({"dataSource": "orders", "skipOffsetFromLatest": "P4D", "granularitySpec": {"segmentGranularity": "WEEK"}})
        }
        _ => json!({
            "type": "reindexCascade", "dataSource": "orders", "engine": "native", "defaultSegmentGranularity": "HOUR",
            "defaultPartitionsSpec": {"type": "dynamic"},
            "ruleProvider": {"type": "inline", "deletionRules": DELETIONS.map(deletion),
                "partitioningRules": [partitioning("P2D", "DAY"), partitioning("P20D", "MONTH")]},
        }),
    };
    (spec, seed % 4 > 1)
}

struct History {
    world: World,
    spec: Spec,
    deletes: bool,
    ingested: Vec<Row>,
    /// The rows of each segment, by id.
    files: BTreeMap<String, Vec<Row>>,
}

impl History {
    fn now(&self) -> Instant {
        Instant::from_millis(self.world.store.now_ms())
    }

    fn used(&self) -> Vec<Segment> {
        let rows =
            dolmen_druid::segments::list(&self.world.reader(), &ListSegmentsRequest::default()).unwrap();
        rows.map(|row| Segment::parse(&row.unwrap().payload).unwrap()).collect()
    }

    /// Returns the rows that a query over an interval would find.
    fn query(&self, interval: Interval) -> Vec<Row> {
        let used = self.used();
        let timeline = Timeline::new(&used);
        let mut rows = Vec::new();
        for slice in timeline.lookup(interval) {
            let stored = timeline.members(slice).iter().flat_map(|&at| &self.files[&used[at].id()]);
            rows.extend(stored.filter(|row| {
                slice.interval.contains_instant(row.time) && interval.contains_instant(row.time)
            }));
        }
        rows
    }

    fn file(&mut self, payload: &Value, rows: Vec<Row>) {
        self.files.insert(Segment::parse(payload.to_string().as_bytes()).unwrap().id(), rows);
    }

    /// Appends a row of each kind as Druid would: to the visible chunk if there is one, or else to a new hour.
    async fn ingest(&mut self, time: Instant) {
        let used = self.used();
        let moment = Interval { start: time, end: Instant::from_millis(time.millis() + 1) };
        let (interval, version) = match Timeline::new(&used).lookup(moment) {
            [slice] => (slice.chunk_interval, slice.version.to_owned()),
            _ => (
                "HOUR".parse::<Granularity>().unwrap().widen(moment).unwrap(),
                format!("v{:06}", self.ingested.len()),
            ),
        };
        let number = self.ingested.len();
        let payload = segment("orders", interval, &version, number as u32 + 1);
        let rows = ["bot", "trial", "paid"].map(|kind| Row { time, kind, number });
        self.ingested.extend(rows);
        self.file(&payload, rows.into());
        self.world.publish(&[payload]).await;
    }

    /// Does what a task says, as of now.
    fn work(&mut self, lease: &LeaseJobResponse) -> Vec<Value> {
        let job = lease.job.as_ref().unwrap();
        let task: Value = serde_json::from_slice(&job.task).unwrap();
        let filter = task["transformSpec"]["filter"].to_string();
        let mut rows = self.query(job.interval.parse().unwrap());
        rows.retain(|row| !filter.contains(row.kind));
        let granularity =
            Granularity::try_from(task["granularitySpec"]["segmentGranularity"].clone()).unwrap();
        let buckets = granularity.buckets(job.interval.parse().unwrap()).unwrap();
        let output =
            Vec::from_iter(buckets.iter().map(|bucket| segment("orders", bucket, &lease.version, 0)));
        for (bucket, payload) in buckets.iter().zip(&output) {
            self.file(
                payload,
                rows.iter().copied().filter(|row| bucket.contains_instant(row.time)).collect(),
            );
        }
        output
    }

    fn check_rows(&self) {
        let found = self.query(Interval::ETERNITY);
        let distinct = BTreeSet::from_iter(&found);
        assert_eq!(distinct.len(), found.len(), "a row is there twice");
        for row in self.ingested.iter().filter(|row| !distinct.contains(row)) {
            let age_ms = self.now().millis() - row.time.millis();
            let is_named = DELETIONS.iter().any(|&(kind, days)| kind == row.kind && age_ms >= days * DAY_MS);
            assert!(self.deletes && is_named, "{row:?} is lost");
        }
    }

    /// Checks that planning by parts has given the jobs that a plan from scratch does.
    fn check_jobs(&self) {
        let states = dolmen_druid::segments::list_indexing_states(
            &self.world.reader(),
            &ListIndexingStatesRequest::default(),
        );
        let indexing_states =
            &states.unwrap().map(|it| it.map(|it| (it.fingerprint, it.payload.into())).unwrap()).collect();
        let used = self.used();
        let plan = dolmen_planner::plan(
            &self.spec,
            Input { segments: &used, indexing_states, ..Input::default() },
            self.now(),
        );
        let jobs = self.world.jobs();
        let stored = BTreeSet::from_iter(jobs.iter().map(|job| job.interval.clone()));
        let mut planned = BTreeSet::from_iter(plan.jobs.iter().map(|job| job.interval.to_string()));
        planned.extend(
            jobs.iter()
                .filter(|job| job.state == "running" || job.reason.contains("missed"))
                .map(|job| job.interval.clone()),
        );
        assert_eq!(stored, planned);
    }
}

async fn run(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let (json, deletes) = spec(seed);
    let mut world = World::new().await;
    let start: Instant = "2100-01-01T00:10".parse().unwrap();
    world.pass((start.millis() - world.store.now_ms()) / 1000);
    world.submit(&json).await;
    let spec = Spec::parse(json.to_string().as_bytes(), &Default::default()).unwrap();
    let mut history = History { world, spec, deletes, ingested: Vec::new(), files: BTreeMap::new() };
    let mut leases: Vec<(LeaseJobResponse, Vec<Value>)> = Vec::new();

    for _ in 0..250 {
        match random.random_range(0..20) {
            0..4 => {
                let days = *[1, 10, 70].choose(&mut random).unwrap();
                let age_ms = 3_600_000 * random.random_range(0..24 * days);
                history
                    .ingest(Instant::from_millis(
                        start.millis().max(history.now().millis() / 3_600_000 * 3_600_000) - age_ms,
                    ))
                    .await;
            }
            4..6 => history.world.pass(3600 * random.random_range(1..120)),
            6..11 => {
                if let Some(lease) = history.world.lease().await {
                    let output = history.work(&lease);
                    leases.push((lease, output));
                }
            }
            11..16 if !leases.is_empty() => {
                let (lease, output) = leases.swap_remove(random.random_range(..leases.len()));
                if random.random_ratio(1, 5) || history.world.complete(&lease, &output).await.is_err() {
                    history.world.fail(&lease).await;
                }
                history.check_rows();
            }
            16 => history.world.change_leader().await,
            _ => {
                history.world.round().await;
                history.check_jobs();
            }
        }
    }

    for round in 0.. {
        assert!(round < 30, "seed {seed} does not converge: {:#?}", history.world.jobs());
        history.world.pass(3600);
        history.world.round().await;
        if history.world.jobs().is_empty() {
            break;
        }
        while let Some(lease) = history.world.lease().await {
            let output = history.work(&lease);
            history.world.complete(&lease, &output).await.unwrap();
        }
    }
    history.check_jobs();
    history.check_rows();
    for row in history.query(Interval::ETERNITY).into_iter().filter(|_| deletes) {
        // A deletion waits until a whole month is old enough.
        let is_overdue = |&(kind, days): &(&str, i64)| {
            kind == row.kind && history.now().millis() - row.time.millis() > (days + 32) * DAY_MS
        };
        assert!(!DELETIONS.iter().any(is_overdue), "{row:?} has escaped deletion");
    }
}

#[tokio::test]
async fn cascades_converge_and_lose_no_row() {
    for seed in 0..std::env::var("DOLMEN_TEST_SEEDS").map_or(12, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        run(seed).await;
    }
}

#[tokio::test]
async fn rows_that_slip_into_a_pruned_job_still_get_every_deletion() {
    let (json, mut world) = (spec(2).0, World::new().await);
    let time: Instant = "2100-01-15".parse().unwrap();
    world.pass((time.millis() + 40 * DAY_MS - world.store.now_ms()) / 1000);
    world.submit(&json).await;
    let spec = Spec::parse(json.to_string().as_bytes(), &Default::default()).unwrap();
    let mut history = History { world, spec, deletes: true, ingested: Vec::new(), files: BTreeMap::new() };
    history.ingest(time).await;
    for (step, kinds) in
        [vec!["trial", "paid"], vec!["paid", "bot", "paid"], vec!["paid", "paid"]].into_iter().enumerate()
    {
        history.world.round().await;
        if step == 1 {
            history.ingest(time).await;
        }
        history.world.pass(3600);
        let lease = history.world.lease().await.unwrap();
        let output = history.work(&lease);
        history.world.complete(&lease, &output).await.unwrap();
        assert_eq!(Vec::from_iter(history.query(Interval::ETERNITY).iter().map(|row| row.kind)), kinds);
        history.world.pass(40 * 86_400);
    }
    history.world.round().await;
    assert_eq!(history.world.jobs(), []);
}
