//! The query of a `compactMsq` template.

use dolmen_model::{Instant, Interval};
use serde_json::Value;

use crate::node::{Node, Result};

const DATA_SOURCE: &str = "${dataSource}";
const START: &str = "${startTimestamp}";
const END: &str = "${endTimestamp}";

/// Refuses a query that would replace other data than its job's.
pub(crate) fn check(template: &Node, data_source: &str) -> Result<()> {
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
    if !replaces_only_its_job(&code, data_source) {
        return Err(place.invalid(format!(
            "expected REPLACE INTO \"{DATA_SOURCE}\" OVERWRITE WHERE __time >= TIMESTAMP '{START}' AND __time < TIMESTAMP '{END}' SELECT"
        )));
    }
    let zone = template.field("context").field("sqlTimeZone");
    match zone.optional::<String>()?.as_deref() {
        None | Some("UTC" | "Etc/UTC") => Ok(()),
        Some(_) => Err(zone.invalid("the timestamps are in UTC, and another zone would shift them")),
    }
}

fn replaces_only_its_job(code: &str, data_source: &str) -> bool {
    let bare = |text: &str| {
        let text = text.replace(START, "<s>").replace(END, "<e>").to_uppercase().replace("TIMESTAMP", "");
        text.replace(|it: char| it.is_whitespace() || "\"'()".contains(it), "")
    };
    let code = bare(code).replacen("INTODRUID.", "INTO", 1);
    let after = |name: &str| code.strip_prefix(&format!("REPLACEINTO{}OVERWRITEWHERE", bare(name)));
    let Some(rest) = after(DATA_SOURCE).or_else(|| after(data_source)) else { return false };
    let end = ["SELECT", "WITH"].into_iter().filter_map(|word| rest.find(word)).min().unwrap_or(0);
    let bounds = Vec::from_iter(rest[..end].split("AND"));
    let forms = [["__TIME>=<S>", "<S><=__TIME"], ["__TIME<<E>", "<E>>__TIME"]];
    bounds.len() == 2 && forms.iter().all(|either| either.iter().any(|form| bounds.contains(form)))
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
