//! A store with a planner and a dispatcher.

use dolmen_compaction::{Dispatcher, Planner, settings};
use dolmen_model::Interval;
use dolmen_proto::*;
use dolmen_store::testing::TestCluster;
use dolmen_store::{Reader, Store};
use serde_json::{Value, json};

/// Runs an operation in a transaction, which is committed if it succeeds.
macro_rules! write_with {
    ($world:expr, $operation:path, $request:expr) => {{
        let mut transaction = dolmen_store::testing::begin(&$world.store).await;
        let result = $operation(&mut transaction, &$request).await;
        if result.is_ok() {
            dolmen_store::testing::commit(transaction).await;
        }
        result
    }};
}
pub(crate) use write_with;

pub struct World {
    cluster: TestCluster,
    pub store: Store,
    pub planner: Planner,
    pub dispatcher: Dispatcher,
    shift_ms: i64,
}

impl World {
    pub async fn new() -> World {
        let cluster = TestCluster::start(1).await;
        let store = cluster.leader().await.clone();
        let leadership = store.leading().await;
        let (planner, dispatcher) =
            (Planner::new(store.clone(), leadership), Dispatcher::new(store.clone(), leadership));
        World { cluster, store, planner, dispatcher, shift_ms: 0 }
    }

    /// Forgets all that a new leader would not know.
    pub async fn change_leader(&mut self) {
        let leadership = self.store.leading().await;
        self.planner = Planner::new(self.store.clone(), leadership);
        self.dispatcher = Dispatcher::new(self.store.clone(), leadership);
    }

    pub fn pass(&mut self, seconds: i64) {
        self.shift_ms += 1000 * seconds;
        self.cluster.shift_clocks(self.shift_ms);
    }

    pub async fn round(&mut self) {
        self.planner.round().await.unwrap();
        self.dispatcher.round().await.unwrap();
        self.planner.round().await.unwrap();
    }

    pub fn reader(&self) -> Reader {
        self.store.peek()
    }

    pub async fn submit(&self, spec: &Value) {
        let request = SubmitCompactionRequest { spec: spec.to_string().into(), ..Default::default() };
        write_with!(self, dolmen_compaction::submit, request).unwrap();
    }

    pub async fn set(&self, changes: Value) {
        let request =
            SetCompactionSettingsRequest { changes: changes.to_string().into(), ..Default::default() };
        write_with!(self, settings::set, request).unwrap();
    }

    pub async fn publish(&self, payloads: &[Value]) {
        let request = PublishSegmentsRequest { segments: new_segments(payloads), ..Default::default() };
        write_with!(self, dolmen_druid::segments::publish, request).unwrap();
    }

    pub fn jobs(&self) -> Vec<CompactionJob> {
        dolmen_compaction::list_jobs(&self.reader(), &Default::default())
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    pub fn states(&self) -> Vec<String> {
        self.jobs().into_iter().map(|job| job.state).collect()
    }

    pub fn problems(&self) -> String {
        let supervisors = dolmen_compaction::list(&self.reader(), &Default::default()).unwrap();
        Vec::from_iter(supervisors.flat_map(|it| it.unwrap().problems)).join("\n")
    }

    pub async fn lease(&self) -> Option<LeaseJobResponse> {
        let request = LeaseJobRequest { worker: "w1".into(), ..Default::default() };
        Some(write_with!(self, dolmen_compaction::workers::lease, request).unwrap())
            .filter(|it| it.job.is_some())
    }

    pub async fn complete(&self, lease: &LeaseJobResponse, payloads: &[Value]) -> Result<(), String> {
        let (job_id, segments) = (lease.job.as_ref().unwrap().id.clone(), new_segments(payloads));
        let request = CompleteJobRequest { job_id, token: lease.token, segments, request_id: None };
        write_with!(self, dolmen_compaction::workers::complete, request)
            .map(drop)
            .map_err(|it| it.to_string())
    }

    pub async fn fail(&self, lease: &LeaseJobResponse) -> bool {
        let job_id = lease.job.as_ref().unwrap().id.clone();
        let request =
            FailJobRequest { job_id, token: lease.token, cause: "out of memory".into(), request_id: None };
        write_with!(self, dolmen_compaction::workers::fail, request).is_ok()
    }
}

fn new_segments(payloads: &[Value]) -> Vec<NewSegment> {
    payloads.iter().map(|it| NewSegment { payload: it.to_string().into(), ..Default::default() }).collect()
}

pub fn segment(datasource: &str, interval: impl ToString, version: &str, partition: u32) -> Value {
    let interval: Interval = interval.to_string().parse().unwrap();
    let shard = json!({"type": "numbered", "partitionNum": partition, "partitions": 0});
    json!({"dataSource": datasource, "interval": interval, "version": version, "shardSpec": shard, "size": 100})
}

/// Returns a segment for the first hour of each of some days in January 2020.
pub fn hours(datasource: &str, days: &[u32]) -> Vec<Value> {
    days.iter().map(|day| segment(datasource, format!("2020-01-{day:02}/PT1H"), "v1", 0)).collect()
}

pub fn cascade(datasource: &str, template: Value) -> Value {
    json!({"type": "compactCascade", "dataSource": datasource, "rules": [{"period": "PT0S", "template": template}]})
}

pub fn daily(datasource: &str) -> Value {
    cascade(
        datasource,
        json!({"type": "compactInline", "targetState": {"granularitySpec": {"segmentGranularity": "DAY"}}}),
    )
}
