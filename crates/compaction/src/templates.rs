//! Templates that are stored once, and shared between supervisors.

use std::collections::BTreeMap;

use dolmen_druid::audit::{self, Subject};
use dolmen_druid::tables::matching;
use dolmen_druid::{Error, Listing, Result, input};
use dolmen_proto::{
    DeleteTemplateRequest, DeleteTemplateResponse, ListTemplatesRequest, PutTemplateRequest,
    PutTemplateResponse, Template,
};
use dolmen_store::{Reader, Transaction};

use crate::settings;
use crate::supervisors::{self, Supervisor};
use crate::tables::{self, TEMPLATES};

/// A template is read through SQL by its id, and PostgreSQL's parser cuts longer names short.
const ID_BYTES_MAX: usize = 63;

pub(crate) fn payloads(reader: &Reader) -> Result<BTreeMap<String, Vec<u8>>> {
    let rows = tables::rows(reader, TEMPLATES, |query| query)?;
    rows.map(|row| row.and_then(|row| Ok((row.text("id")?.into(), row.bytes("payload")?.into())))).collect()
}

fn users(supervisors: &[Supervisor], id: &str) -> Vec<String> {
    supervisors.iter().filter(|it| it.uses(id)).map(|it| it.datasource.clone()).collect()
}

/// Stores a template, unless that would make a supervisor's spec invalid.
pub async fn put(transaction: &mut Transaction, request: &PutTemplateRequest) -> Result<PutTemplateResponse> {
    let id = input::required("id", &request.id)?;
    if id.len() > ID_BYTES_MAX || id.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "a template's id has up to {ID_BYTES_MAX} bytes, and no control characters"
        )));
    }
    let tables = tables::lock(transaction).await?;
    let mut context = settings::context(&transaction.reader().await?)?;
    let r#type = dolmen_planner::check_template(&request.payload, &context).map_err(supervisors::invalid)?;
    context.templates.insert(id.into(), request.payload.to_vec());
    supervisors::plan_again(transaction, &tables, &context, |supervisor| supervisor.uses(id)).await?;
    let row = vec![("id", id.into()), ("type", r#type.into()), ("payload", request.payload.clone().into())];
    transaction.upsert(&tables.templates, row).await?;
    let subject = Subject { r#type: "compaction.template.put", key: id };
    audit::record(transaction, &request.audit, subject, &request.payload).await?;
    Ok(Default::default())
}

/// Deletes a template that no supervisor uses.
pub async fn delete(
    transaction: &mut Transaction,
    request: &DeleteTemplateRequest,
) -> Result<DeleteTemplateResponse> {
    let id = input::required("id", &request.id)?;
    let tables = tables::lock(transaction).await?;
    let row = transaction.get_for_update(&tables.templates, &[id.into()]).await?;
    let row = row.ok_or_else(|| Error::NotFound(format!("template {id:?}")))?;
    let users = users(&Supervisor::all_guarded(transaction, &tables).await?, id);
    if !users.is_empty() {
        return Err(Error::Refused(format!(
            "template {id:?} is in use by the supervisor of {}",
            users.join(", ")
        )));
    }
    transaction.delete(&row).await?;
    // A change of a setting makes SQL sessions plan their statements again, and so find the template gone.
    transaction.set_setting("compaction.last_deleted_template", Some(&row.version().to_string())).await?;
    let subject = Subject { r#type: "compaction.template.delete", key: id };
    audit::record(transaction, &request.audit, subject, &row.bytes("payload")?).await?;
    Ok(Default::default())
}

/// Lists templates.
pub fn list(reader: &Reader, request: &ListTemplatesRequest) -> Result<Listing<Template>> {
    let supervisors = Supervisor::all(reader, "")?;
    let rows = tables::rows(reader, TEMPLATES, |query| matching(query, "id", &request.id))?;
    Ok(Box::new(rows.map(move |row| {
        let row = row?;
        let id = row.text("id")?;
        Ok(Template {
            id: id.into(),
            r#type: row.text("type")?.into(),
            used_by: users(&supervisors, id),
            payload: row.bytes("payload")?,
        })
    })))
}
