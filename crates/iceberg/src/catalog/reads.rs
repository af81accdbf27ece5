//! Calls that change nothing. Each reads one linearizable snapshot.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, Response, StatusCode, header};
use dolmen_store::{Consistency, Reader, Role, Row};
use serde_json::{Value, json};

use super::Call;
use super::error::{Refusal, Result};
use super::responses::{empty, etag, with_document, with_json, with_metadata};
use super::routes::{ENDPOINTS, Read, parameter};
use super::rows::{self, Ident, Kind, NAMESPACES, Namespace, TABLES};
use super::writes::IDEMPOTENCY_MINUTES;
use crate::{Files, SCHEMA, guarded};

pub(super) async fn answer(call: &Call<'_>, read: Read, head: &Parts) -> Result<Response<Body>> {
    let reader = call.store.read(Consistency::Linearizable).await?;
    call.check(&reader, Role::ReadOnly)?;
    let find = |namespace: &Namespace| {
        rows::get(&reader, NAMESPACES, &namespace.key())?.ok_or_else(|| namespace.missing())
    };
    let json = match read {
        Read::Config => config(call.files),
        Read::Metrics => return Ok(empty(StatusCode::NO_CONTENT)),
        Read::Load(kind, ident) => return load(call.files, &reader, kind, &ident, head).await,
        Read::Namespace(namespace) if head.method == Method::HEAD => {
            return find(&namespace).map(|_| empty(StatusCode::NO_CONTENT));
        }
        Read::Namespace(namespace) => {
            json!({"namespace": namespace, "properties": super::namespaces::properties(&find(&namespace)?)?})
        }
        Read::ListNamespaces => {
            let parent =
                parameter(head, "parent").filter(|it| !it.is_empty()).map(|it| Namespace::split(&it));
            parent.iter().try_for_each(|parent| find(parent).map(drop))?;
            let parent = parent.unwrap_or(Namespace(Vec::new()));
            let (names, token) = page(&reader, NAMESPACES, ("parent", &parent), head, |_| true)?;
            let namespaces =
                Vec::from_iter(names.into_iter().map(|name| [parent.0.clone(), vec![name]].concat()));
            json!({"namespaces": namespaces, "next-page-token": token})
        }
        Read::List(kind, namespace) => {
            find(&namespace)?;
            let (names, token) =
                page(&reader, TABLES, ("namespace", &namespace), head, |row| Kind::of(row) == kind)?;
            let idents =
                Vec::from_iter(names.into_iter().map(|name| Ident { namespace: namespace.clone(), name }));
            json!({"identifiers": idents, "next-page-token": token})
        }
    };
    Ok(with_json(json.to_string()))
}

fn config(files: &Files) -> Value {
    let mut defaults = json!({});
    let options = files
        .first_warehouse()
        .filter(|it| it.place.scheme() == "s3")
        .map(|it| it.options)
        .unwrap_or_default();
    if let Some(endpoint) = options.endpoint {
        defaults = json!({"s3.endpoint": endpoint, "s3.path-style-access": "true"});
    }
    if let Some(region) = options.region {
        (defaults["s3.region"], defaults["client.region"]) = (json!(region), json!(region));
    }
    let endpoints = ENDPOINTS
        .iter()
        .flat_map(|(methods, path)| methods.split(' ').map(move |it| format!("{it} /v1/{{prefix}}/{path}")));
    json!({
        "defaults": defaults,
        "overrides": {},
        "endpoints": Vec::from_iter(endpoints),
        "idempotency-key-lifetime": format!("PT{IDEMPOTENCY_MINUTES}M"),
    })
}

/// Returns names in a namespace, and the token for more. A client that gives no token gets all.
fn page(
    reader: &Reader,
    table: &str,
    (column, namespace): (&str, &Namespace),
    head: &Parts,
    is_wanted: impl Fn(&Row) -> bool,
) -> Result<(Vec<String>, Option<String>)> {
    let token = parameter(head, "pageToken");
    let size = parameter(head, "pageSize").map(|size| size.parse::<std::num::NonZeroUsize>()).transpose();
    let size = size.map_err(|_| Refusal::bad("pageSize must be a positive number"))?;
    let size = size.filter(|_| token.is_some()).map_or(usize::MAX, usize::from);
    let after = hex::decode(token.unwrap_or_default()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let after = after.ok_or_else(|| Refusal::bad("the pageToken is not one that this catalog gave"))?;
    let Some(table) = reader.table(SCHEMA, table) else { return Ok(Default::default()) };
    let mut names: Vec<String> = Vec::new();
    for row in reader
        .scan(&dolmen_store::Query::new(&table).equals(column, namespace.joined()).above("name", after))?
    {
        let row = row?;
        if is_wanted(&row) && names.len() == size {
            let token = names.last().map(hex::encode);
            return Ok((names, token));
        }
        names.extend(is_wanted(&row).then_some(row.text("name")?.into()));
    }
    Ok((names, None))
}

async fn load(
    files: &Files,
    reader: &Reader,
    kind: Kind,
    ident: &Ident,
    head: &Parts,
) -> Result<Response<Body>> {
    let location = rows::pointer(reader, kind, ident)?.ok_or_else(|| kind.missing(ident))?;
    if head.method == Method::HEAD {
        return Ok(empty(StatusCode::NO_CONTENT));
    }
    let is_whole =
        kind == Kind::View || parameter(head, "snapshots").is_none_or(|it| !it.eq_ignore_ascii_case("refs"));
    let tag = etag(&location, is_whole);
    let known =
        head.headers.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok()).unwrap_or_default();
    if known.split(',').any(|it| tag == it.trim().trim_start_matches("W/")) {
        let mut response = empty(StatusCode::NOT_MODIFIED);
        response.headers_mut().insert(header::ETAG, tag);
        return Ok(response);
    }
    let document = files.load(&location).await?;
    if is_whole {
        return Ok(with_document(&document));
    }
    let refs = &document.table().map_err(Refusal::bad)?.refs;
    let pruned = guarded(document.json.len(), || {
        let mut metadata: Value = serde_json::from_slice(&document.json)?;
        if let Some(snapshots) = metadata["snapshots"].as_array_mut() {
            snapshots.retain(|snapshot| refs.values().any(|it| snapshot["snapshot-id"] == it.snapshot_id));
        }
        serde_json::to_vec(&metadata)
    });
    Ok(with_metadata(&location, &pruned.map_err(Refusal::bad)??, false))
}
