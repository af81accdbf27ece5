//! Runs each write as one transaction, once, and then tidies the files that it leaves.

use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Response, StatusCode};
use bytes::Bytes;
use dolmen_store::{Actor, Column, Request, Role, TableSpec, Transaction, Type};
use futures::FutureExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::error::{Refusal, Result};
use super::reads::{empty, parameter, with_document, with_json};
use super::routes::Write;
use super::rows::{Ident, Kind, Tables};
use super::{Call, commit, create, namespaces, purge};
use crate::metadata::Document;
use crate::{Files, SCHEMA, guarded};

/// How long an `Idempotency-Key` is remembered, at least.
pub(super) const IDEMPOTENCY_MINUTES: i64 = 30;

const BODY_BYTES_MAX: usize = 16 << 20;

/// What a write is answered with. It is stored with the commit, for a retry.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Empty,
    Json(Value),
    /// The metadata file at a location.
    Document(String),
    Refused(Refusal),
}

/// A write, over all its attempts.
pub(super) struct Writing<'a> {
    call: &'a Call<'a>,
    write: Write,
    body: Bytes,
    has_key: bool,
    effects: Mutex<Effects>,
}

/// What the attempts have done to files, and what is to be done if the last one commits.
#[derive(Default)]
struct Effects {
    /// Tells the reply of the last attempt from that of an earlier request.
    attempt: Uuid,
    /// Metadata files that earlier attempts wrote.
    abandoned: Vec<Arc<Document>>,
    written: Vec<Arc<Document>>,
    /// Metadata files that their tables no longer list, and ask to have deleted.
    expired: Vec<String>,
    /// The metadata of a table that is dropped.
    dropped: Option<String>,
}

impl Writing<'_> {
    pub fn files(&self) -> &Files {
        self.call.files
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let parse =
            || serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&self.body));
        guarded(self.body.len(), parse)
            .map_err(Refusal::bad)?
            .map_err(|cause| Refusal::bad(format!("Malformed request: {cause}")))
    }

    /// Writes a metadata file, which is deleted again if this attempt surely does not commit.
    pub async fn save(&self, document: Document) -> Result<String> {
        let document = self.files().save(document).await?;
        Ok(self.effects.lock().written.push_mut(document).location.clone())
    }

    pub fn expire(&self, locations: impl Iterator<Item = String>) {
        self.effects.lock().expired.extend(locations);
    }

    fn start_attempt(&self) {
        let mut effects = self.effects.lock();
        let Effects { mut abandoned, written, .. } = std::mem::take(&mut *effects);
        abandoned.extend(written);
        (effects.abandoned, effects.attempt) = (abandoned, Uuid::now_v7());
    }
}

pub(super) async fn answer(
    call: &Call<'_>,
    write: Write,
    head: &Parts,
    body: Body,
) -> Result<Response<Body>> {
    call.check(&call.store.peek(), Role::ReadOnly)?;
    let body = axum::body::to_bytes(body, BODY_BYTES_MAX).await;
    let body = body.map_err(|_| {
        Refusal::new(413, "BadRequestException", "the request is cut short, or has more than 16 MiB")
    })?;
    let key = head.headers.get("idempotency-key").map(|key| hex::encode(key.as_bytes()));
    let request = key.as_ref().map_or_else(Request::default, |key| {
        let content = [head.method.as_str().as_bytes(), head.uri.to_string().as_bytes(), &body].concat();
        Request::new(&call.user.name, key, &content, Some(call.store.now_ms() + IDEMPOTENCY_MINUTES * 60_000))
    });
    let writing = Writing { call, write, body, has_key: key.is_some(), effects: Mutex::default() };
    let reply = run_once(&writing, &request).await;
    let purges = parameter(head, "purgeRequested").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let written = tidy(call, writing.effects.into_inner(), &reply, purges).await;
    match reply?.0 {
        Reply::Empty => Ok(empty(StatusCode::NO_CONTENT)),
        Reply::Json(json) => Ok(with_json(json.to_string())),
        Reply::Refused(refusal) => Err(refusal),
        Reply::Document(location) => {
            Ok(with_document(&*match written.into_iter().find(|it| it.location == location) {
                Some(document) => document,
                None => call.files.load(&location).await.map_err(Refusal::unknown)?,
            }))
        }
    }
}

/// Returns the reply, and whether it is that of this call's last attempt, and not of an earlier request.
async fn run_once(writing: &Writing<'_>, request: &Request) -> Result<(Reply, bool)> {
    let (store, actor) =
        (writing.call.store, Actor { user: writing.call.user.name.clone(), interface: "iceberg".into() });
    let committed = store
        .transact(&actor, request, writing, |transaction, writing| attempt(transaction, writing).boxed())
        .await;
    let receipt = match committed {
        // A retry must be refused as the first request was, whatever has changed since.
        Err(refusal) if writing.has_key && matches!(refusal.code, 404 | 409 | 422) => {
            let reply = encode(&Reply::Refused(refusal), Uuid::nil());
            store
                .transact(&actor, request, &reply, |transaction, reply| {
                    note_call(transaction, reply.clone()).boxed()
                })
                .await?
        }
        committed => committed?,
    };
    let (reply, attempt): (Reply, Uuid) = serde_json::from_slice(&receipt.reply).map_err(Refusal::unknown)?;
    let is_own = !matches!(reply, Reply::Refused(_)) && attempt == writing.effects.lock().attempt;
    Ok((reply, is_own))
}

fn encode(reply: &Reply, attempt: Uuid) -> Bytes {
    serde_json::to_vec(&(reply, attempt)).expect("every key is text").into()
}

/// Writes a row, since a request's id is remembered only with a commit.
async fn note_call(transaction: &mut Transaction, reply: Bytes) -> Result<Bytes> {
    let columns = vec![Column::new("caller", Type::Text), Column::new("time_ms", Type::BigInt)];
    let table =
        transaction.table_or_create(TableSpec::new(SCHEMA, "idle_calls", columns, &["caller"])).await?;
    let row =
        vec![("caller", transaction.actor().user.as_str().into()), ("time_ms", transaction.now_ms().into())];
    transaction.upsert(&table, row).await?;
    Ok(reply)
}

async fn attempt(transaction: &mut Transaction, writing: &Writing<'_>) -> Result<Bytes> {
    writing.start_attempt();
    writing.call.check(&transaction.latest(), Role::ReadWrite)?;
    let tables = &Tables::open(transaction).await?;
    let reply = match &writing.write {
        Write::CreateNamespace => namespaces::create(transaction, tables, writing.parse()?).await,
        Write::DropNamespace(namespace) => namespaces::drop(transaction, tables, namespace).await,
        Write::SetProperties(namespace) => {
            namespaces::set_properties(transaction, tables, namespace, writing.parse()?).await
        }
        Write::Create(Kind::Table, namespace) => create::table(transaction, tables, writing, namespace).await,
        Write::Create(Kind::View, namespace) => create::view(transaction, tables, writing, namespace).await,
        Write::Register(kind, namespace) => {
            create::register(transaction, tables, writing, *kind, namespace).await
        }
        Write::Commit(Kind::Table, ident) => {
            commit::table(transaction, tables, writing, ident, writing.parse()?).await.map(Reply::Document)
        }
        Write::Commit(Kind::View, ident) => commit::view(transaction, tables, writing, ident).await,
        Write::CommitAll => commit::all(transaction, tables, writing).await,
        Write::Rename(kind) => rename(transaction, tables, *kind, writing.parse()?).await,
        Write::Drop(kind, ident) => {
            let row = tables.lock(transaction, *kind, ident).await?;
            writing.effects.lock().dropped =
                (*kind == Kind::Table).then_some(row.text("metadata_location")?.into());
            Ok(transaction.delete(&row).await.map(|()| Reply::Empty)?)
        }
    };
    let reply = encode(&reply?, writing.effects.lock().attempt);
    if writing.has_key && !transaction.has_writes() { note_call(transaction, reply).await } else { Ok(reply) }
}

#[derive(Deserialize)]
struct Rename {
    source: Ident,
    destination: Ident,
}

async fn rename(
    transaction: &mut Transaction,
    tables: &Tables,
    kind: Kind,
    request: Rename,
) -> Result<Reply> {
    let Rename { source, destination } = &request;
    let row = tables.lock(transaction, kind, source).await?;
    match tables.claim(transaction, destination).await? {
        Some(_) if source == destination => {}
        Some(other) => {
            return Err(Refusal::exists(format!(
                "Cannot rename {source} to {destination}. {:?} already exists",
                Kind::of(&other)
            )));
        }
        None => {
            transaction.delete(&row).await?;
            tables.point(transaction, kind, destination, row.text("metadata_location")?).await?;
        }
    }
    Ok(Reply::Empty)
}

/// Deletes the files that nothing points at, and returns those that were written and are in use.
async fn tidy(
    Call { store, files, .. }: &Call<'_>,
    effects: Effects,
    reply: &Result<(Reply, bool)>,
    purges: bool,
) -> Vec<Arc<Document>> {
    let Effects { mut abandoned, mut written, expired, dropped, .. } = effects;
    let mut unwanted = Vec::new();
    match reply {
        Err(refusal) if refusal.is_unknown() => return Vec::new(),
        Ok((_, true)) => {
            unwanted = expired;
            if let Some(location) = dropped.filter(|_| purges) {
                purge::run(store, files, &location).await;
            }
        }
        _ => abandoned.append(&mut written),
    }
    purge::delete_all(files, abandoned.iter().map(|it| it.location.clone()).chain(unwanted).collect()).await;
    written
}
