//! Writes to namespaces. Each one's parent exists.

use std::collections::BTreeMap;

use dolmen_store::{Query, Row, Transaction};
use serde::Deserialize;
use serde_json::json;

use super::error::{Refusal, Result};
use super::rows::{Namespace, Tables, check_name};
use super::writing::Reply;

const LEVELS_MAX: usize = 32;

type Properties = BTreeMap<String, String>;

#[derive(Deserialize)]
pub(super) struct Create {
    namespace: Namespace,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
pub(super) struct SetProperties {
    updates: Option<Properties>,
    removals: Option<Vec<String>>,
}

pub(super) fn properties(row: &Row) -> Result<Properties> {
    Ok(serde_json::from_str(row.text("properties")?)?)
}

pub(super) async fn create(transaction: &mut Transaction, tables: &Tables, request: Create) -> Result<Reply> {
    let (namespace, properties) = (request.namespace, request.properties.unwrap_or_default());
    if !(1..=LEVELS_MAX).contains(&namespace.0.len()) {
        return Err(Refusal::bad(format!("a namespace has from 1 to {LEVELS_MAX} levels")));
    }
    for (level, name) in (1..).zip(&namespace.0) {
        check_name(name)?;
        let (key, is_last) = (Namespace(namespace.0[..level].into()).key(), level == namespace.0.len());
        match transaction.get_for_update(&tables.namespaces, &key).await? {
            Some(_) if is_last => {
                return Err(Refusal::exists(format!("Namespace already exists: {namespace}")));
            }
            Some(_) => {}
            None => {
                let ([parent, name], properties) = (key, if is_last { json!(properties) } else { json!({}) });
                let row =
                    vec![("parent", parent), ("name", name), ("properties", properties.to_string().into())];
                transaction.insert(&tables.namespaces, row).await?;
            }
        }
    }
    Ok(Reply::Json(json!({"namespace": namespace, "properties": properties})))
}

pub(super) async fn drop(
    transaction: &mut Transaction,
    tables: &Tables,
    namespace: &Namespace,
) -> Result<Reply> {
    let row = tables.lock_namespace(transaction, namespace).await?;
    for (table, column) in [(&tables.tables, "namespace"), (&tables.namespaces, "parent")] {
        let inside = Query::new(table).equals(column, namespace.joined());
        if let Some(first) = transaction.scan_guarded(&inside).await?.next().transpose()? {
            let cause = format!("Namespace {namespace} is not empty. It has {}.", first.text("name")?);
            return Err(Refusal::new(409, "NamespaceNotEmptyException", cause));
        }
    }
    transaction.delete(&row).await?;
    Ok(Reply::Empty)
}

pub(super) async fn set_properties(
    transaction: &mut Transaction,
    tables: &Tables,
    namespace: &Namespace,
    request: SetProperties,
) -> Result<Reply> {
    let (updates, removals) = (request.updates.unwrap_or_default(), request.removals.unwrap_or_default());
    if let Some(key) = removals.iter().find(|key| updates.contains_key(*key)) {
        return Err(Refusal::new(
            422,
            "UnprocessableEntityException",
            format!("property {key} is both set and removed"),
        ));
    }
    let row = tables.lock_namespace(transaction, namespace).await?;
    let mut properties = properties(&row)?;
    let (removed, missing): (Vec<_>, Vec<_>) =
        removals.into_iter().partition(|key| properties.remove(key).is_some());
    let reply = json!({"updated": Vec::from_iter(updates.keys()), "removed": removed, "missing": missing});
    properties.extend(updates);
    transaction.update(&row, vec![("properties", json!(properties).to_string().into())]).await?;
    Ok(Reply::Json(reply))
}
