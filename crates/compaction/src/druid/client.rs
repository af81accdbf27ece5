//! Druid's HTTP API.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use dolmen_model::Interval;
use dolmen_raft::blocking;
use dolmen_store::Reader;
use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{Certificate, Method, StatusCode, Url};
use serde_json::{Value, json};

use crate::jobs::{Job, Outcome};
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const REDIRECTS_MAX: usize = 5;

/// Why a call has no answer that can be used.
#[derive(Debug)]
pub struct Fault {
    /// What went wrong.
    pub cause: String,
    /// The status of a refusal. Without one, the call may have taken effect.
    pub refusal: Option<StatusCode>,
    /// Whether Druid itself has said that it has no such task.
    lacks_task: bool,
}

type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    fn doubt(cause: String) -> Fault {
        Fault { cause, refusal: None, lacks_task: false }
    }

    fn is_not_found(&self) -> bool {
        self.refusal == Some(StatusCode::NOT_FOUND)
    }
}

pub(super) enum TaskStatus {
    Unknown,
    Running,
    Ended(Outcome),
}

/// The way to Druid.
pub struct Client {
    http: reqwest::Client,
    overlords: Vec<Url>,
    brokers: Vec<Url>,
    pub(super) settings: Settings,
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string))
        .join(": ")
}

fn parse_url(text: &String) -> std::result::Result<Url, String> {
    match Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
        Some(url) if url.username().is_empty() && url.password().is_none() => Ok(url),
        Some(_) => Err("give Druid's user and password as settings of their own, and not in a URL".into()),
        None => Err(format!("{text:?} is not a URL such as http://overlord:8081")),
    }
}

impl Client {
    /// Brings a client into line with the settings. There is none while no Overlord is set.
    pub fn renew(client: &mut Option<Client>, reader: &Reader) -> std::result::Result<(), String> {
        let settings = Settings::read(reader).map_err(|error| error.to_string())?;
        if settings.overlords.is_empty() {
            *client = None;
        } else if client.as_ref().is_none_or(|client| client.settings != settings) {
            *client = Some(blocking::run(|| Client::new(settings))?);
        }
        Ok(())
    }

    pub(super) fn new(settings: Settings) -> std::result::Result<Client, String> {
        let urls = |texts: &[String]| texts.iter().map(parse_url).collect::<std::result::Result<Vec<_>, _>>();
        dolmen_objects::use_ring();
        // A client that follows redirects drops credentials when the host changes, so `send` follows them.
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        if let Some(pem) = &settings.ca_certificate {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            http = http.tls_certs_only(roots.ok_or("the CA certificate is not in PEM format")?);
        } else if !settings
            .overlords
            .iter()
            .chain(&settings.brokers)
            .any(|url| url.to_lowercase().starts_with("https"))
        {
            // A machine need not have any certificates to speak plain HTTP.
            http = http.tls_certs_only([]);
        }
        Ok(Client {
            http: http
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(REQUEST_TIMEOUT)
                .build()
                .map_err(|it| with_causes(&it))?,
            overlords: urls(&settings.overlords)?,
            brokers: urls(&settings.brokers)?,
            settings,
        })
    }

    async fn send(&self, mut url: Url, body: Option<&Value>) -> Result<Value> {
        let unreachable = |error: reqwest::Error| Fault::doubt(with_causes(&error));
        for _ in 0..REDIRECTS_MAX {
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let mut request = self.http.request(method, url.clone()).header(ACCEPT, "application/json");
            if let Some(body) = body {
                request = request.json(body);
            }
            if let Some(user) = &self.settings.user {
                request = request.basic_auth(user, self.settings.password.as_ref());
            }
            let response = request.send().await.map_err(unreachable)?;
            let status = response.status();
            if status == StatusCode::TEMPORARY_REDIRECT {
                let next = response.headers().get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
                let next = next.filter(|next| next.scheme() == "https" || url.scheme() == "http");
                url =
                    next.ok_or_else(|| Fault::doubt(format!("{url} redirects to no URL that is as safe")))?;
                continue;
            }
            let text = response.text().await.map_err(unreachable)?;
            let json = serde_json::from_str::<Value>(&text);
            if status.is_success() {
                return json
                    .map_err(|_| Fault::doubt(format!("{url} does not answer with JSON, as Druid would")));
            }
            let json = json.unwrap_or_default();
            // Druid has two ways to say that it lacks a task. Any other 404, such as a proxy's, says nothing of one.
            let lacks_task = status == StatusCode::NOT_FOUND
                && (json["task"].is_string() || text.starts_with("Cannot find any task"));
            let message = [&json["errorMessage"], &json["error"]["errorMessage"], &json["error"]]
                .into_iter()
                .find_map(Value::as_str);
            let cause = format!(
                "{url} answers {status}{}",
                message.map(|it| format!(": {it:.1000}")).unwrap_or_default()
            );
            return Err(Fault { cause, refusal: status.is_client_error().then_some(status), lacks_task });
        }
        Err(Fault::doubt(format!("{url} redirects again and again")))
    }

    /// Calls each host in turn until one answers or refuses.
    async fn call(
        &self,
        hosts: &[Url],
        path: &[&str],
        query: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Value> {
        let cause = "no Broker is set (`dolmen compaction settings --broker URL`)".into();
        let mut result = Err(Fault { cause, refusal: Some(StatusCode::BAD_REQUEST), lacks_task: false });
        for mut url in hosts.iter().cloned() {
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
            url.set_query(query);
            result = self.send(url, body).await;
            if !matches!(result, Err(Fault { refusal: None, .. })) {
                break;
            }
        }
        result
    }

    async fn overlord(&self, path: &[&str], query: Option<&str>, body: Option<&Value>) -> Result<Value> {
        self.call(&self.overlords, &[&["druid", "indexer", "v1"], path].concat(), query, body).await
    }

    /// Calls the Overlord about one task, and returns `None` if it has no such task.
    async fn about_task(&self, path: &[&str], body: Option<&Value>) -> Result<Option<Value>> {
        match self.overlord(path, None, body).await {
            Err(fault) if fault.lacks_task => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Returns the first number of Druid's version, if it has a usual one.
    pub(super) async fn release(&self) -> Result<Option<u32>> {
        let status = self.call(&self.overlords, &["status"], None, None).await?;
        Ok(status["version"].as_str().and_then(|version| version.split('.').next()?.parse().ok()))
    }

    pub(super) async fn submit(&self, task: &Value) -> Result<()> {
        match dolmen_planner::is_query(task) {
            true => {
                self.call(&self.brokers, &["druid", "v2", "sql", "task"], None, Some(task)).await.map(drop)
            }
            false => self.overlord(&["task"], None, Some(task)).await.map(drop),
        }
    }

    pub(super) async fn status(&self, id: &str) -> Result<TaskStatus> {
        let Some(answer) = self.about_task(&["task", id, "status"], None).await? else {
            return Ok(TaskStatus::Unknown);
        };
        let cause = answer["status"]["errorMsg"].as_str().unwrap_or("see its log");
        match answer["status"]["statusCode"].as_str() {
            Some("RUNNING") => Ok(TaskStatus::Running),
            Some("SUCCESS") => Ok(TaskStatus::Ended(Outcome::Succeeded)),
            Some("FAILED") => Ok(TaskStatus::Ended(Outcome::Failed(format!("task {id}: {cause:.1000}")))),
            _ => Err(Fault::doubt(format!("Druid gives task {id} no status"))),
        }
    }

    pub(super) async fn stop(&self, id: &str) -> Result<()> {
        self.about_task(&["task", id, "shutdown"], Some(&json!({}))).await.map(drop)
    }

    /// Returns how many tasks Druid can run at once.
    pub(super) async fn capacity(&self) -> Result<u64> {
        let answer = self.overlord(&["totalWorkerCapacity"], None, None).await?;
        Ok(answer["maximumCapacityWithAutoScale"]
            .as_u64()
            .or(answer["currentClusterCapacity"].as_u64())
            .unwrap_or(0))
    }

    /// Returns how many slots are taken by `compact` tasks other than these.
    pub(super) async fn slots_of_others(&self, own: &[String]) -> Result<u32> {
        let mut slots = 0_u32;
        for state in ["waiting", "pending", "running"] {
            let tasks = self.overlord(&["tasks"], Some(&format!("type=compact&state={state}")), None).await?;
            for task in tasks.as_array().map_or(&[][..], Vec::as_slice) {
                let Some(id) = task["id"].as_str().filter(|id| !own.iter().any(|own| own == id)) else {
                    continue;
                };
                let task = self.about_task(&["task", id], None).await?.unwrap_or_default();
                slots = slots.saturating_add(dolmen_planner::slots_of(&task["payload"]));
            }
        }
        Ok(slots)
    }

    /// Returns, by datasource, the intervals whose locks would make jobs like these wait.
    pub(super) async fn locked(&self, jobs: &[Job]) -> Result<BTreeMap<String, Vec<Interval>>> {
        let context = |job: &Job| job.work.task["context"].clone();
        let policy = |job: &Job| json!({"datasource": job.datasource, "priority": context(job)["priority"], "context": context(job)});
        let answer = match self
            .overlord(&["lockedIntervals", "v2"], None, Some(&jobs.iter().map(policy).collect()))
            .await
        {
            // Druid 28 has only the first form, and Druid 37 only the second.
            Err(fault) if fault.is_not_found() => {
                let priorities = jobs
                    .iter()
                    .map(|job| (job.datasource.clone(), context(job)["priority"].take()))
                    .collect();
                self.overlord(&["lockedIntervals"], None, Some(&priorities)).await?
            }
            answer => answer?,
        };
        serde_json::from_value(answer)
            .map_err(|cause| Fault::doubt(format!("Druid's locks cannot be read: {cause}")))
    }
}
