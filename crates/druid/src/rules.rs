//! Retention rules. Every change adds a row, and a datasource's greatest version is current.

use std::collections::BTreeMap;

use bytes::Bytes;
use dolmen_model::layout::{RULES, SEGMENTS};
use dolmen_model::rules::{Action, DEFAULT_DATA_SOURCE, DEFAULT_PAYLOAD};
use dolmen_model::{Instant, Interval, Rules, validate_data_source};
use dolmen_proto::{
    ListRuleHistoryRequest, ListRulesRequest, MatchRuleRequest, MatchRuleResponse, RuleSet, SetRulesRequest,
    SetRulesResponse,
};
use dolmen_raft::blocking;
use dolmen_store::{Direction, Query, Reader, Row, Table, Transaction};
use serde_json::value::RawValue;

use crate::audit::{self, Subject};
use crate::segments::{chunks, datasource_names, interval_of, of_datasource};
use crate::tables::{self, matching};
use crate::{Error, Listing, Result, input};

fn newest_first(query: Query, datasource: &str) -> Query {
    query.equals("datasource", datasource).ordered_by("version", Direction::Descending)
}

fn rule_set(row: Row) -> Result<RuleSet> {
    Ok(RuleSet {
        datasource: row.text("datasource")?.into(),
        version: row.text("version")?.into(),
        payload: row.bytes("payload")?,
    })
}

/// Adds a version of a datasource's rules, unless they mean the same as the current ones.
pub async fn set(transaction: &mut Transaction, request: &SetRulesRequest) -> Result<SetRulesResponse> {
    let datasource = &request.datasource;
    validate_data_source(datasource)?;
    let rules = Rules::parse(&request.payload)?;
    if datasource == DEFAULT_DATA_SOURCE && rules.0.is_empty() {
        return Err(Error::Invalid(format!("the rules of {DEFAULT_DATA_SOURCE} may not be empty")));
    }
    let table = tables::open(transaction, &RULES).await?;
    transaction.lock_name("druid.rules").await?;
    let now = input::now(transaction);
    let current = transaction.scan_guarded(&newest_first(Query::new(&table), datasource)).await?.next();
    let current = current.transpose()?.map(rule_set).transpose()?;
    let reader = transaction.reader().await?;
    let dropped = blocking::run(|| dropped_by(&reader, datasource, &rules, now))?;
    if let Some(current) =
        current.as_ref().filter(|it| Rules::parse(&it.payload).is_ok_and(|stored| stored == rules))
    {
        return Ok(SetRulesResponse { version: current.version.clone(), dropped, ..Default::default() });
    }
    let defaults = Query::new(&table).equals("datasource", DEFAULT_DATA_SOURCE);
    if datasource != DEFAULT_DATA_SOURCE && transaction.scan_guarded(&defaults).await?.next().is_none() {
        insert(transaction, &table, DEFAULT_DATA_SOURCE, now, Bytes::from_static(DEFAULT_PAYLOAD)).await?;
    }
    let version = input::later_than(current.as_ref().map(|current| current.version.as_str()), now);
    if let Some(current) = current.filter(|current| current.version >= version.to_string()) {
        let cause = format!(
            "its version {:?} sorts after every time, so no new one could replace it",
            current.version
        );
        return Err(Error::stored(format!("the rules of {datasource}"), cause));
    }
    insert(transaction, &table, datasource, version, request.payload.clone()).await?;
    audit::record(
        transaction,
        &request.audit,
        Subject { r#type: "rules", key: datasource },
        &request.payload,
    )
    .await?;
    Ok(SetRulesResponse { version: version.to_string(), changed: true, dropped, revision: 0 })
}

/// Counts the used segments that would be dropped if a datasource had these rules.
fn dropped_by(reader: &Reader, datasource: &str, rules: &Rules, now: Instant) -> Result<u64> {
    let Some(table) = tables::find(reader, &SEGMENTS)? else { return Ok(0) };
    let of = |owner: &str| -> Result<Rules> {
        let stored =
            || current(reader, owner).map(|it| it.and_then(|it| Rules::parse(&it).ok()).unwrap_or_default());
        if owner == datasource { Ok(rules.clone()) } else { stored() }
    };
    let names = match datasource {
        DEFAULT_DATA_SOURCE => datasource_names(reader, &table).collect::<Result<_>>()?,
        _ => vec![datasource.to_owned()],
    };
    let (defaults, mut dropped) = (of(DEFAULT_DATA_SOURCE)?, 0);
    for name in names {
        let chain = Rules([of(&name)?.0, defaults.0.clone()].concat());
        let drops = |index: usize| chain.0[index].action == Action::Drop;
        if (0..chain.0.len()).any(drops) {
            let used = chunks(reader, of_datasource(&table, &name, true), Interval::ETERNITY)?.into_iter();
            dropped += used
                .filter(|&(it, _)| chain.first_match(it, now).is_some_and(drops))
                .map(|(_, count)| count)
                .sum::<u64>();
        }
    }
    Ok(dropped)
}

/// Returns the payload of a datasource's own rules, if it has any.
fn current(reader: &Reader, owner: &str) -> Result<Option<Bytes>> {
    let newest = tables::list(reader, &RULES, |query| newest_first(query, owner), rule_set)?.next();
    // Druid stores these when it finds none.
    let default = || (owner == DEFAULT_DATA_SOURCE).then(|| Bytes::from_static(DEFAULT_PAYLOAD));
    Ok(newest.transpose()?.map(|it| it.payload).or_else(default))
}

async fn insert(
    transaction: &mut Transaction,
    table: &Table,
    datasource: &str,
    version: Instant,
    payload: Bytes,
) -> Result<()> {
    let row = vec![
        ("id", format!("{datasource}_{version}").into()),
        ("datasource", datasource.into()),
        ("version", version.to_string().into()),
        ("payload", payload.into()),
    ];
    transaction.insert(table, row).await?;
    Ok(())
}

/// Lists the current rules of each datasource.
pub fn list(reader: &Reader, request: &ListRulesRequest) -> Result<Listing<RuleSet>> {
    let mut current: BTreeMap<String, Row> = BTreeMap::new();
    for row in tables::list(reader, &RULES, |query| matching(query, "datasource", &request.datasource), Ok)? {
        let row = row?;
        let newest = current.entry(row.text("datasource")?.into()).or_insert_with(|| row.clone());
        if row.text("version")? > newest.text("version")? {
            *newest = row;
        }
    }
    Ok(Box::new(current.into_values().map(rule_set)))
}

/// Lists every version of a datasource's rules.
pub fn history(reader: &Reader, request: &ListRuleHistoryRequest) -> Result<Listing<RuleSet>> {
    let datasource = input::required("datasource", &request.datasource)?;
    let versions = tables::list(reader, &RULES, |query| newest_first(query, datasource), rule_set)?;
    Ok(Box::new(versions.take(input::limit(request.limit))))
}

/// Finds the rule that applies to a segment. `now` is used unless the request names a time.
pub fn find_match(reader: &Reader, request: &MatchRuleRequest, now: Instant) -> Result<MatchRuleResponse> {
    let (datasource, interval) = subject(reader, request)?;
    let now = input::parsed(&request.now)?.unwrap_or(now);
    for owner in [&datasource, DEFAULT_DATA_SOURCE] {
        let Some(payload) = current(reader, owner)? else { continue };
        let unreadable = |cause: String| Error::stored(format!("the rules of {owner}"), cause);
        let rules = Rules::parse(&payload).map_err(|error| unreadable(error.to_string()))?;
        let Some(index) = rules.first_match(interval, now) else { continue };
        let texts: Vec<&RawValue> =
            serde_json::from_slice(&payload).map_err(|error| unreadable(error.to_string()))?;
        let action = match rules.0[index].action {
            Action::Load { .. } => "load",
            Action::Drop => "drop",
            Action::Broadcast => "broadcast",
        };
        let rule = Bytes::copy_from_slice(texts[index].get().as_bytes());
        return Ok(MatchRuleResponse {
            datasource: owner.into(),
            index: index as u32,
            action: action.into(),
            rule,
            revision: 0,
        });
    }
    Err(Error::NotFound(format!("a rule that matches {interval} of {datasource}")))
}

fn subject(reader: &Reader, request: &MatchRuleRequest) -> Result<(String, Interval)> {
    let Some(id) = input::given(&request.segment_id) else {
        let datasource = input::required("segment_id or datasource", &request.datasource)?;
        return Ok((datasource.into(), input::required("interval", &request.interval)?.parse()?));
    };
    let row = tables::get(reader, &SEGMENTS, &[id.into()])?
        .ok_or_else(|| Error::NotFound(format!("segment {id}")))?;
    Ok((row.text("datasource")?.into(), interval_of(&row)?))
}
