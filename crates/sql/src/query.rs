//! Runs one query for someone who has no connection to the SQL port.

use std::sync::Arc;

use dolmen_proto::value::Kind;
use dolmen_proto::{QueryRow, RunQueryRequest, RunQueryResponse, Value};
use dolmen_store::{Store, User};
use pg_query::NodeEnum;

use crate::error::Result;
use crate::run::compute;
use crate::session::{Outcome, Session, Settings, Shared};
use crate::types::{Datum, text};

const ROWS_DEFAULT: usize = 1000;
const ANSWER_BYTES_MAX: usize = 16 << 20;
const TIMEOUT: &str = "30s";

/// Runs a query in a session of its own, which cannot write whatever its user's role.
pub async fn query(
    store: &Store,
    user: &User,
    request: RunQueryRequest,
) -> dolmen_druid::Result<RunQueryResponse> {
    run(store, user, request).await.map_err(|error| match (&error.cause, &error.hint) {
        (Some(cause), _) => cause.clone().into(),
        (None, Some(hint)) => dolmen_druid::Error::Invalid(format!("{}. {hint}", error.message)),
        (None, None) => dolmen_druid::Error::Invalid(error.message.clone()),
    })
}

async fn run(store: &Store, user: &User, request: RunQueryRequest) -> Result<RunQueryResponse> {
    let settings = Settings::default().with("statement_timeout", Some(TIMEOUT), &Settings::default())?;
    let shared = Arc::new(Shared::new(store.clone(), user.clone(), 0, settings).read_only());
    let mut session = Session::new(shared.clone());
    let statements = session.parse(request.statement, None)?;
    let is_query = |tree: &NodeEnum| {
        matches!(tree, NodeEnum::SelectStmt(_) | NodeEnum::ExplainStmt(_) | NodeEnum::VariableShowStmt(_))
    };
    if statements.len() > 1 || !statements[0].tree.as_ref().is_some_and(is_query) {
        fail!(
            READ_ONLY_SQL_TRANSACTION,
            "only one SELECT, EXPLAIN or SHOW can be run here; for the rest, use psql"
        );
    }
    let mut portal = session.bind(&statements[0], |_| Ok(Vec::new()), Vec::new()).await?;
    let Outcome::Rows(mut results) = session.execute(&mut portal, false).await? else {
        unreachable!("each of those statements has rows")
    };

    let (headings, (_, style)) = (portal.headings.unwrap_or_default(), shared.settings_and_style());
    let rows_max = if request.limit == 0 { ROWS_DEFAULT } else { request.limit as usize };
    let (mut response, mut bytes) = (RunQueryResponse::default(), 0);
    let take = |row: &mut Vec<Datum>| {
        response.is_cut = response.rows.len() == rows_max || bytes >= ANSWER_BYTES_MAX;
        if response.is_cut {
            return Ok(false);
        }
        let mut values = Vec::new();
        for (value, heading) in row.iter_mut().zip(&headings) {
            let value = std::mem::take(value).loaded()?;
            let text = (!value.is_null()).then(|| text::format(&value, heading.ty, &style).into_owned());
            bytes += size_of::<Value>() + text.as_ref().map_or(0, String::len);
            text::check_size(bytes)?;
            values.push(Value { kind: text.map(Kind::Text) });
        }
        bytes += size_of::<QueryRow>();
        response.rows.push(QueryRow { values });
        Ok(true)
    };
    compute(false, || results.fetch(take))?;
    Ok(RunQueryResponse { columns: headings.into_iter().map(|heading| heading.name).collect(), ..response })
}
