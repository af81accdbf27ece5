//! Tasks, their locks and their logs.

use bytes::Bytes;
use dolmen_model::layout::{TASK_LOCKS, TASK_LOGS, TASKS, TableLayout};
use dolmen_model::{Instant, Interval};
use dolmen_proto::{
    AddTaskLockRequest, AddTaskLockResponse, AddTaskLogRequest, AddTaskLogResponse, DeleteTaskLockRequest,
    DeleteTaskLockResponse, GetTaskRequest, GetTaskResponse, InsertTaskRequest, InsertTaskResponse,
    ListTaskLocksRequest, ListTaskLogsRequest, ListTasksRequest, Task, TaskRecord, UpdateTaskRequest,
    UpdateTaskResponse,
};
use dolmen_store::{Direction, Query, Reader, Row, Transaction, Value, Values};
use serde_json::json;

use crate::audit::{self, Subject};
use crate::tables::{self, matching};
use crate::{Error, Listing, Result, input};

fn task(row: &Row, omit_payload: bool) -> Result<Task> {
    Ok(Task {
        id: row.text("id")?.into(),
        datasource: row.text("datasource")?.into(),
        created_date: row.text("created_date")?.into(),
        active: row.boolean("active")?,
        r#type: row.optional_text("type").map(Into::into),
        group_id: row.optional_text("group_id").map(Into::into),
        status: row.bytes("status_payload")?,
        payload: if omit_payload { Bytes::new() } else { row.bytes("payload")? },
    })
}

/// What Druid copies out of a task's payload into columns.
struct Summary {
    id: String,
    datasource: String,
    r#type: String,
    group_id: String,
}

impl Summary {
    fn of(payload: &[u8]) -> Result<Summary> {
        let task = input::json_object("the task", payload)?;
        let id = input::json_text("the task", &task, "id")?;
        let datasource = input::datasource_in(&task)
            .ok_or_else(|| Error::Invalid("the task has no \"dataSource\"".into()))?;
        Ok(Summary {
            id: id.into(),
            datasource: datasource.into(),
            r#type: input::json_text("the task", &task, "type")?.into(),
            group_id: input::json_text("the task", &task, "groupId").unwrap_or(id).into(),
        })
    }

    fn into_values(self, payload: &Bytes) -> Values<'static> {
        vec![
            ("id", self.id.into()),
            ("datasource", self.datasource.into()),
            ("type", self.r#type.into()),
            ("group_id", self.group_id.into()),
            ("payload", payload.clone().into()),
        ]
    }
}

fn check_id(what: &str, found: &str, id: &str) -> Result<()> {
    if found == id { Ok(()) } else { Err(Error::Invalid(format!("{what} has the id {found:?}, not {id:?}"))) }
}

fn status_values(id: &str, payload: Bytes) -> Result<Values<'static>> {
    let status = input::json_object("the status", &payload)?;
    check_id("the status", input::json_text("the status", &status, "id")?, id)?;
    let is_active = match input::json_text("the status", &status, "status")? {
        "RUNNING" => true,
        "SUCCESS" | "FAILED" => false,
        other => {
            return Err(Error::Invalid(format!("the status is {other:?}, not RUNNING, SUCCESS or FAILED")));
        }
    };
    Ok(vec![("active", is_active.into()), ("status_payload", payload.into())])
}

/// Stores a task.
pub async fn insert(
    transaction: &mut Transaction,
    request: &InsertTaskRequest,
) -> Result<InsertTaskResponse> {
    let summary = Summary::of(&request.payload)?;
    let (id, datasource) = (summary.id.clone(), summary.datasource.clone());
    let table = tables::open(transaction, &TASKS).await?;
    if transaction.get_for_update(&table, &[id.as_str().into()]).await?.is_some() {
        return Err(Error::AlreadyExists(format!("task {id}")));
    }
    let audited = json!({"taskId": id, "groupId": summary.group_id, "taskType": summary.r#type}).to_string();
    let status = match request.status.is_empty() {
        true => json!({"id": id, "status": "RUNNING", "duration": -1, "errorMsg": null}).to_string().into(),
        false => request.status.clone(),
    };
    let created = vec![("created_date", input::now(transaction).to_string().into())];
    transaction
        .insert(
            &table,
            [summary.into_values(&request.payload), status_values(&id, status)?, created].concat(),
        )
        .await?;
    audit::record(
        transaction,
        &request.audit,
        Subject { r#type: "task", key: &datasource },
        audited.as_bytes(),
    )
    .await?;
    Ok(InsertTaskResponse { id, ..Default::default() })
}

/// Changes a task's status, its payload or both.
pub async fn update(
    transaction: &mut Transaction,
    request: &UpdateTaskRequest,
) -> Result<UpdateTaskResponse> {
    let id = input::required("id", &request.id)?;
    let table = tables::open(transaction, &TASKS).await?;
    let row = transaction
        .get_for_update(&table, &[id.into()])
        .await?
        .ok_or_else(|| Error::NotFound(format!("task {id}")))?;
    let mut values = Vec::new();
    if !request.status.is_empty() {
        values = status_values(id, request.status.clone())?;
        if !row.boolean("active")? {
            return Err(Error::Refused(format!("task {id} has finished, and its status is final")));
        }
    }
    if !request.payload.is_empty() {
        let summary = Summary::of(&request.payload)?;
        check_id("the task", &summary.id, id)?;
        values.extend(summary.into_values(&request.payload));
    }
    if values.is_empty() {
        return Err(Error::Invalid("a status or a payload is required".into()));
    }
    transaction.update(&row, values).await?;
    Ok(Default::default())
}

/// Returns one task.
pub fn get(reader: &Reader, request: &GetTaskRequest) -> Result<GetTaskResponse> {
    let row = tables::get(reader, &TASKS, &[request.id.as_str().into()])?;
    let row = row.ok_or_else(|| Error::NotFound(format!("task {}", request.id)))?;
    Ok(GetTaskResponse { task: Some(task(&row, false)?), ..Default::default() })
}

/// Lists active or finished tasks.
pub fn list(reader: &Reader, request: &ListTasksRequest) -> Result<Listing<Task>> {
    let start = input::parsed(&request.created_since)?.unwrap_or(Instant::MIN);
    let direction = if request.finished { Direction::Descending } else { Direction::Ascending };
    let narrow = |query| {
        let query = matching(query, "datasource", &request.datasource).equals("active", !request.finished);
        audit::created_in(query, Interval { start, end: Instant::MAX }).ordered_by("created_date", direction)
    };
    let omit_payloads = request.omit_payloads;
    let tasks = tables::list(reader, &TASKS, narrow, move |row| task(&row, omit_payloads))?;
    Ok(Box::new(tasks.take(input::limit(request.limit))))
}

/// The locks table or the logs table, which have one shape.
struct Records {
    layout: &'static TableLayout,
    payload_column: &'static str,
}

const LOCKS: Records = Records { layout: &TASK_LOCKS, payload_column: "lock_payload" };
const LOGS: Records = Records { layout: &TASK_LOGS, payload_column: "log_payload" };

impl Records {
    async fn add(&self, transaction: &mut Transaction, task_id: &str, payload: &Bytes) -> Result<i64> {
        let task_id = input::required("task_id", task_id)?;
        input::json_object("the payload", payload)?;
        let table = tables::open(transaction, self.layout).await?;
        let row = vec![("task_id", task_id.into()), (self.payload_column, payload.clone().into())];
        match transaction.insert(&table, row).await?[..] {
            [Value::Integer(id)] => Ok(id),
            _ => Err(Error::Refused(format!("the primary key of {} is not a serial", table.name))),
        }
    }

    fn list(&self, reader: &Reader, task_id: &str) -> Result<Listing<TaskRecord>> {
        let narrow =
            |query: Query| matching(query, "task_id", task_id).ordered_by("id", Direction::Ascending);
        let payload_column = self.payload_column;
        tables::list(reader, self.layout, narrow, move |row| {
            let payload = row.optional_bytes(payload_column)?.unwrap_or_default();
            Ok(TaskRecord {
                id: row.integer("id")?,
                task_id: row.optional_text("task_id").map(Into::into),
                payload,
            })
        })
    }
}

/// Adds a lock, in place of another if one is named.
pub async fn add_lock(
    transaction: &mut Transaction,
    request: &AddTaskLockRequest,
) -> Result<AddTaskLockResponse> {
    if let Some(id) = request.replaces {
        delete_lock(transaction, &DeleteTaskLockRequest { id, ..Default::default() }).await?;
    }
    Ok(AddTaskLockResponse {
        id: LOCKS.add(transaction, &request.task_id, &request.payload).await?,
        ..Default::default()
    })
}

/// Removes a lock.
pub async fn delete_lock(
    transaction: &mut Transaction,
    request: &DeleteTaskLockRequest,
) -> Result<DeleteTaskLockResponse> {
    let table = tables::open(transaction, &TASK_LOCKS).await?;
    let row = transaction.get_for_update(&table, &[request.id.into()]).await?;
    transaction.delete(&row.ok_or_else(|| Error::NotFound(format!("lock {}", request.id)))?).await?;
    Ok(Default::default())
}

/// Lists locks.
pub fn list_locks(reader: &Reader, request: &ListTaskLocksRequest) -> Result<Listing<TaskRecord>> {
    LOCKS.list(reader, &request.task_id)
}

/// Records an action of a task.
pub async fn add_log(
    transaction: &mut Transaction,
    request: &AddTaskLogRequest,
) -> Result<AddTaskLogResponse> {
    LOGS.add(transaction, &request.task_id, &request.payload).await?;
    Ok(Default::default())
}

/// Lists recorded actions.
pub fn list_logs(reader: &Reader, request: &ListTaskLogsRequest) -> Result<Listing<TaskRecord>> {
    LOGS.list(reader, &request.task_id)
}
