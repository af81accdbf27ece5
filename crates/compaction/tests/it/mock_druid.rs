//! A mock of the Overlord's task API and the Broker's SQL task API, as Druid's API reference describes them.
//!
//! It speaks TLS and wants HTTP Basic authentication. Under `/follower` it redirects, as an Overlord does that
//! is not the leader. It runs nothing: tests end its tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum_server::tls_rustls::RustlsConfig;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Overlord {
    pub version: &'static str,
    /// Each task's payload and status code, by id.
    pub tasks: BTreeMap<String, (Value, &'static str)>,
    pub submissions: usize,
    pub locks: Value,
    pub loses_next_answer: bool,
    pub is_behind_lost_proxy: bool,
    port: u16,
}

pub struct MockDruid {
    state: Arc<Mutex<Overlord>>,
    /// What Dolmen needs to reach it.
    pub settings: Value,
}

impl MockDruid {
    pub async fn start() -> MockDruid {
        let identity = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let tls =
            RustlsConfig::from_pem(identity.cert.pem().into(), identity.signing_key.serialize_pem().into())
                .await
                .unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(Overlord {
            version: "37.0.0",
            locks: json!({}),
            port,
            ..Overlord::default()
        }));
        let routes = axum::Router::new().fallback(answer).with_state(state.clone());
        tokio::spawn(axum_server::from_tcp_rustls(listener, tls).unwrap().serve(routes.into_make_service()));
        let settings = json!({
            "overlords": [format!("https://localhost:{port}/follower")],
            "brokers": [format!("https://127.0.0.1:{port}")],
            "user": "dolmen",
            "password": "secret",
            "ca_certificate": identity.cert.pem(),
        });
        MockDruid { state, settings }
    }

    pub fn state(&self) -> MutexGuard<'_, Overlord> {
        self.state.lock()
    }

    pub fn running(&self) -> Vec<Value> {
        self.state()
            .tasks
            .values()
            .filter(|(_, status)| *status == "RUNNING")
            .map(|(task, _)| task.clone())
            .collect()
    }

    pub fn end_all(&self, with: &'static str) {
        self.state()
            .tasks
            .values_mut()
            .filter(|(_, status)| *status == "RUNNING")
            .for_each(|(_, status)| *status = with);
    }
}

async fn answer(
    State(state): State<Arc<Mutex<Overlord>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let mut overlord = state.lock();
    if headers.get("authorization").is_none_or(|it| it != "Basic ZG9sbWVuOnNlY3JldA==") {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if let Some(rest) = uri.path_and_query().unwrap().as_str().strip_prefix("/follower") {
        return Redirect::temporary(&format!("https://127.0.0.1:{}{rest}", overlord.port)).into_response();
    }
    if method == Method::POST && headers.get("content-type").is_none_or(|it| it != "application/json") {
        return StatusCode::UNSUPPORTED_MEDIA_TYPE.into_response();
    }
    let (status, json) =
        overlord.answer(method.as_str(), &uri, serde_json::from_str(&body).unwrap_or_default());
    (StatusCode::from_u16(status).unwrap(), json.to_string()).into_response()
}

impl Overlord {
    fn answer(&mut self, method: &str, uri: &Uri, body: Value) -> (u16, Value) {
        let path = uri.path().trim_start_matches("/druid/indexer/v1");
        match (method, &Vec::from_iter(path.split('/').skip(1))[..]) {
            _ if self.is_behind_lost_proxy => (404, Value::Null),
            ("GET", ["status"]) => (200, json!({"version": self.version})),
            ("GET", ["totalWorkerCapacity"]) => {
                (200, json!({"currentClusterCapacity": 47, "maximumCapacityWithAutoScale": -1}))
            }
            ("POST", ["lockedIntervals", "v2"])
                if body[0]["datasource"].is_string() && body[0]["priority"].is_u64() =>
            {
                (200, self.locks.clone())
            }
            ("GET", ["tasks"]) => {
                let is_wanted = |task: &Value, status| {
                    task["type"] == "compact"
                        && status == "RUNNING"
                        && uri.query().unwrap().contains("running")
                };
                (
                    200,
                    self.tasks
                        .iter()
                        .filter(|(_, (task, status))| is_wanted(task, *status))
                        .map(|(id, _)| json!({"id": id}))
                        .collect(),
                )
            }
            ("POST", ["task"]) => {
                let id = body["id"].as_str().unwrap().to_owned();
                self.accept(&id, body, (200, json!({"task": id})))
            }
            ("POST", ["druid", "v2", "sql", "task"])
                if body["query"].as_str().is_some_and(|it| it.contains("PARTITIONED BY")) =>
            {
                let id = format!("query-{}", body["context"]["sqlQueryId"].as_str().unwrap());
                self.accept(&id, body, (202, json!({"taskId": id, "state": "RUNNING"})))
            }
            ("POST", ["druid", "v2", "sql", "task"]) => (
                400,
                json!({"state": "FAILED", "error": {"error": "druidException", "errorMessage": "REPLACE requires a PARTITIONED BY"}}),
            ),
            (_, ["task", id, rest @ ..]) => match (self.tasks.get_mut(*id), rest) {
                (Some((task, _)), []) => (200, json!({"task": id, "payload": task})),
                (Some((_, status)), ["status"]) => {
                    (200, json!({"task": id, "status": {"statusCode": status, "errorMsg": "disk full"}}))
                }
                (Some((_, status)), ["shutdown"]) => {
                    *status = "FAILED";
                    (200, json!({"task": id}))
                }
                _ => (404, json!({"task": id, "status": null})),
            },
            _ => (404, Value::Null),
        }
    }

    fn accept(&mut self, id: &str, task: Value, answer: (u16, Value)) -> (u16, Value) {
        self.submissions += 1;
        if self.tasks.contains_key(id) {
            return (
                400,
                json!({"error": "druidException", "errorMessage": format!("Task[{id}] already exists")}),
            );
        }
        self.tasks.insert(id.into(), (task, "RUNNING"));
        if std::mem::take(&mut self.loses_next_answer) { (504, Value::Null) } else { answer }
    }
}
