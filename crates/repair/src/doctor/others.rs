//! Checks every table but the segments.

use std::collections::BTreeSet;

use dolmen_druid::{Result, input, supervisors, tables};
use dolmen_model::layout::{self, CONFIG, OFFSETS, PENDING_SEGMENTS, RULES, SUPERVISORS, TASK_LOCKS, TASKS};
use dolmen_model::rules::DEFAULT_DATA_SOURCE;
use dolmen_model::{PendingSegment, Rules, sha1_hex};
use dolmen_store::{Direction, Query, Row, Transaction};
use serde_json::Value;

use super::{DEAD_LOCK, Examination, Fix, ID_MISMATCH, LAGGING_SERIAL, LEFTOVER, OFFSETS_HASH, UNPARSABLE};
use crate::running::Running;

fn json(row: &Row, column: &str) -> Result<Result<Value, String>> {
    let payload = row.optional_bytes(column)?.unwrap_or_default();
    Ok(match serde_json::from_slice(&payload) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(format!("{column} is not a JSON object")),
        Err(cause) => Err(format!("{column} is not JSON: {cause}")),
    })
}

fn delete(row: &Row) -> Option<Fix> {
    Some(Fix::Delete(row.clone()))
}

pub(super) fn check(examination: &mut Examination, with_segments: &BTreeSet<String>) -> Result<()> {
    let running = Running::read(&examination.reader)?;
    let mut live: BTreeSet<String> = with_segments.iter().chain(running.oldest.keys()).cloned().collect();
    for supervisor in supervisors::list(&examination.reader, &Default::default())? {
        let supervisor = supervisor?;
        let spec = serde_json::from_slice(&supervisor.payload).unwrap_or_default();
        live.extend(input::datasource_in(&spec).map(Into::into).into_iter().chain([supervisor.id]));
    }
    check_tasks(examination, &running)?;
    check_offsets(examination, &live)?;
    check_rules(examination, &live)?;
    for row in examination.rows(&PENDING_SEGMENTS)? {
        let row = row?;
        match PendingSegment::parse(&row.bytes("payload")?).map(|pending| pending.id().to_string()) {
            Err(cause) => examination.find_in(UNPARSABLE, &row, cause, delete(&row)),
            Ok(id) if id != row.text("id")? => {
                examination.find_in(ID_MISMATCH, &row, format!("its payload is that of {id}"), None)
            }
            Ok(_) => {
                !live.contains(row.text("datasource")?)
                    && examination.find_in(LEFTOVER, &row, NOTHING_LEFT, delete(&row))
            }
        };
    }
    for row in examination.rows(&SUPERVISORS)? {
        let row = row?;
        if let Err(cause) = json(&row, "payload")? {
            examination.find_in(UNPARSABLE, &row, cause, None);
        }
    }
    // Extensions keep other things than JSON under names of their own.
    for row in examination.rows(&CONFIG)? {
        let row = row?;
        let is_druids = ["coordinator.", "worker.", "broker."]
            .iter()
            .any(|it| row.text("name").is_ok_and(|name| name.starts_with(it)));
        if let (true, Err(cause)) = (is_druids, json(&row, "payload")?) {
            examination.find_in(UNPARSABLE, &row, cause, None);
        }
    }
    Ok(())
}

const NOTHING_LEFT: &str = "its datasource has no segment, supervisor or running task";

fn check_tasks(examination: &mut Examination, running: &Running) -> Result<()> {
    let mut removed = BTreeSet::new();
    for row in examination.rows(&TASKS)? {
        let row = row?;
        let id = row.text("id")?;
        match json(&row, "payload")?
            .and_then(|task| json(&row, "status_payload").map_err(|it| it.to_string())?.map(|_| task))
        {
            Err(cause) if examination.find_in(UNPARSABLE, &row, &cause, delete(&row)) => {
                _ = removed.insert(id.to_owned())
            }
            Ok(task) if task["id"].as_str().is_some_and(|own| own != id) => {
                examination.find_in(
                    ID_MISMATCH,
                    &row,
                    format!("its payload is that of {}", task["id"]),
                    None,
                );
            }
            _ => {}
        }
    }
    for row in examination.rows(&TASK_LOCKS)? {
        let row = row?;
        let task = row.optional_text("task_id").unwrap_or_default();
        if !running.ids.contains(task) || removed.contains(task) {
            examination.find_in(
                DEAD_LOCK,
                &row,
                format!("task {task} holds it, and is not running"),
                delete(&row),
            );
        } else if let Err(cause) = json(&row, "lock_payload")? {
            examination.find_in(UNPARSABLE, &row, cause, None);
        }
    }
    Ok(())
}

fn check_offsets(examination: &mut Examination, live: &BTreeSet<String>) -> Result<()> {
    for row in examination.rows(&OFFSETS)? {
        let row = row?;
        let hash = sha1_hex(&row.bytes("commit_metadata_payload")?);
        if let Err(cause) = json(&row, "commit_metadata_payload")? {
            examination.find_in(UNPARSABLE, &row, format!("{cause}; reset the offsets"), None);
        } else if row.text("commit_metadata_sha1")? != hash {
            let fix = Fix::Update(
                row.clone(),
                "store the payload's hash",
                vec![("commit_metadata_sha1", hash.into())],
            );
            examination.find_in(
                OFFSETS_HASH,
                &row,
                "the hash is not the payload's, so no task can publish",
                Some(fix),
            );
        } else if !live.contains(row.text("datasource")?) {
            examination.find_in(LEFTOVER, &row, NOTHING_LEFT, delete(&row));
        }
    }
    Ok(())
}

fn check_rules(examination: &mut Examination, live: &BTreeSet<String>) -> Result<()> {
    let Some(table) = tables::find(&examination.reader, &RULES)? else { return Ok(()) };
    let request = dolmen_proto::ListRulesRequest {
        datasource: examination.request.datasource.clone(),
        ..Default::default()
    };
    for current in dolmen_druid::rules::list(&examination.reader, &request)? {
        let current = current?;
        let subject = format!("{} {}", table.name, current.datasource);
        match Rules::parse(&current.payload) {
            Err(cause) => {
                examination.find(UNPARSABLE, subject, format!("{cause}; set the rules again"), None)
            }
            // They may be for a datasource that is yet to come, so they stay.
            Ok(rules) => {
                let is_leftover = !rules.0.is_empty()
                    && current.datasource != DEFAULT_DATA_SOURCE
                    && !live.contains(&current.datasource);
                is_leftover && examination.find(LEFTOVER, subject, NOTHING_LEFT, None)
            }
        };
    }
    Ok(())
}

pub(super) async fn check_serials(
    examination: &mut Examination<'_>,
    transaction: &mut Transaction,
) -> Result<()> {
    for layout in layout::TABLES.into_iter().filter(|_| examination.request.datasource.is_empty()) {
        let Some(table) = tables::find(&examination.reader, layout)? else { continue };
        for column in table.columns.iter().filter(|column| column.sequence.is_some()) {
            let mut rows = examination
                .reader
                .scan(&Query::new(&table).ordered_by(&column.name, Direction::Descending))?;
            let highest =
                rows.next().transpose()?.and_then(|row| row.optional_integer(&column.name)).unwrap_or(0);
            let next = transaction.next_serial(column).await?;
            if next <= highest {
                let detail = format!("its next {} is {next}, and a row has {highest}", column.name);
                let fix = Fix::Advance(table.clone(), column.name.clone(), highest);
                examination.find(LAGGING_SERIAL, table.name.clone(), detail, Some(fix));
            }
        }
    }
    Ok(())
}
