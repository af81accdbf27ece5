//! Runs each write as one transaction, and only once for each `Idempotency-Key`.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Response, StatusCode};
use bytes::Bytes;
use dolmen_store::{Actor, Column, Request, Role, TableSpec, Transaction, Type};
use futures::FutureExt;
use serde::Deserialize;
use uuid::Uuid;

use super::error::{Refusal, Result};
use super::responses::{empty, with_document, with_json};
use super::routes::{Write, parameter};
use super::rows::{Ident, Kind, Tables};
use super::writing::{Reply, Writing};
use super::{Call, commit, create, namespaces};
use crate::SCHEMA;

/// How long an `Idempotency-Key` is remembered, at least.
pub(super) const IDEMPOTENCY_MINUTES: i64 = 30;

const BODY_BYTES_MAX: usize = 16 << 20;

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
    let writing = Writing::new(call, write, body, key.is_some());
    let reply = run_once(&writing, &request).await;
    let purges = parameter(head, "purgeRequested").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let written = writing.tidy(&reply, purges).await;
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
    let is_own = !matches!(reply, Reply::Refused(_)) && attempt == writing.attempt();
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
            if *kind == Kind::Table {
                writing.drop_table(row.text("metadata_location")?);
            }
            Ok(transaction.delete(&row).await.map(|()| Reply::Empty)?)
        }
    };
    let reply = encode(&reply?, writing.attempt());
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
