//! The query of a `compactMsq` template.

use dolmen_model::{Instant, Interval};
use serde_json::Value;

use crate::node::{Node, Result};

const DATA_SOURCE: &str = "${dataSource}";
const START: &str = "${startTimestamp}";
const END: &str = "${endTimestamp}";

/// Refuses a query that would replace other data than its job's.
pub(crate) fn check(template: &Node) -> Result<()> {
    template.allow_only(&[
        "query",
        "context",
        "parameters",
        "resultFormat",
        "header",
        "typesHeader",
        "sqlTypesHeader",
    ])?;
    let place = template.field("query");
    let query: String = place.required()?;
    if let Some((at, _)) = query
        .match_indices("${")
        .find(|(at, _)| ![DATA_SOURCE, START, END].iter().any(|it| query[*at..].starts_with(it)))
    {
        let name = query[at..].split_inclusive('}').next().unwrap_or_default();
        return Err(place.invalid(format!("{name:.40} is none of {DATA_SOURCE}, {START} and {END}")));
    }
    let code: String =
        pieces(&query).filter(|(opening, _)| !["--", "/*"].contains(opening)).map(|(_, it)| it).collect();
    let words = code.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
    let overwritten = words.split_once("OVERWRITE WHERE").and_then(|(_, rest)| rest.split("SELECT").next());
    if !overwritten.is_some_and(|bounds| [START, END].iter().all(|it| bounds.contains(&it.to_uppercase()))) {
        return Err(
            place.invalid(format!("expected a REPLACE with OVERWRITE WHERE, from {START} up to {END}"))
        );
    }
    let zone = template.field("context").field("sqlTimeZone");
    match zone.optional::<String>()?.as_deref() {
        None | Some("UTC" | "Etc/UTC") => Ok(()),
        Some(_) => Err(zone.invalid("the timestamps are in UTC, and another zone would shift them")),
    }
}

/// Cuts a query into code, quoted text and comments, each with what opens it.
fn pieces(mut rest: &str) -> impl Iterator<Item = (&'static str, &str)> {
    const PAIRS: [(&str, &str); 4] = [("\"", "\""), ("'", "'"), ("--", "\n"), ("/*", "*/")];
    std::iter::from_fn(move || {
        let opened_at = |at: usize| PAIRS.into_iter().find(|(opening, _)| rest[at..].starts_with(opening));
        let (opening, length) = match opened_at(0) {
            Some((opening, closing)) => {
                (opening, rest[opening.len()..].find(closing).map(|at| opening.len() + at + closing.len()))
            }
            None => ("", rest.char_indices().map(|(at, _)| at).find(|&at| opened_at(at).is_some())),
        };
        let piece;
        (piece, rest) = rest.split_at(length.unwrap_or(rest.len()));
        (!piece.is_empty()).then_some((opening, piece))
    })
}

/// Fills in a query's variables. Whatever the datasource is called, its name stays one name.
pub(crate) fn fill(query: &Value, data_source: &str, interval: Interval) -> String {
    let timestamp = |instant: Instant| instant.to_string().replace('T', " ").replace('Z', "");
    let query = query
        .as_str()
        .unwrap_or_default()
        .replace(START, &timestamp(interval.start))
        .replace(END, &timestamp(interval.end));
    let is_word = data_source.starts_with(|first: char| first.is_ascii_alphabetic())
        && data_source.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let name = |opening| match opening {
        "\"" | "'" => data_source.replace(opening, &opening.repeat(2)),
        _ if is_word => data_source.into(),
        _ => format!("\"{}\"", data_source.replace('"', "\"\"")),
    };
    pieces(&query).map(|(opening, piece)| piece.replace(DATA_SOURCE, &name(opening))).collect()
}
