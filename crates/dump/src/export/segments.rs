//! Works out which optional columns a segments file has.
//!
//! Releases after 37 append whichever of five columns the table has, and write no header. The count alone
//! does not tell which, so the whole file is read once beforehand. Every value narrows down what its
//! column can be, and the answer stands only if all remaining readings put every value in the same column.

use std::path::Path;

use super::field::{self, FIELD_COUNT_ADVICE};
use super::records::Records;
use crate::Error;
use crate::input::Progress;

/// The columns that every segments file starts with.
pub(super) const FIXED: [&str; 9] =
    ["id", "datasource", "created_date", "start", "end", "partitioned", "version", "used", "payload"];

const UPDATED: &str = "used_status_last_updated";
const STATE: &str = "indexing_state_fingerprint";
const UPGRADED: &str = "upgraded_from_segment_id";
const SCHEMA: &str = "schema_fingerprint";
const ROWS: &str = "num_rows";

/// The sets of columns that a table can have, in the export's order, the likelier first. Druid does not
/// start without the first column once it knows any other, and adds the last two together.
const READINGS: [&[&str]; 8] = [
    &[UPDATED],
    &[UPDATED, UPGRADED],
    &[UPDATED, STATE],
    &[UPDATED, STATE, UPGRADED],
    &[UPDATED, SCHEMA, ROWS],
    &[UPDATED, UPGRADED, SCHEMA, ROWS],
    &[UPDATED, STATE, SCHEMA, ROWS],
    &[UPDATED, STATE, UPGRADED, SCHEMA, ROWS],
];

/// Returns the names of the last `count` columns of a file that has no header.
pub(super) fn optional_columns(path: &Path, count: usize) -> Result<&'static [&'static str], Error> {
    let mut readings: Vec<&[&str]> = READINGS.into_iter().filter(|names| names.len() == count).collect();
    let mut has_values = vec![false; count];
    let mut records = Records::open(path, Progress::default())?;
    while records.advance()? {
        let fields = records.fields();
        // A row of another length is reported when the file is read for its rows.
        let [_, datasource, _, _, _, _, _, _, payload, ref optional @ ..] = fields[..] else { continue };
        if optional.len() != count {
            continue;
        }
        for (position, text) in optional.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
            has_values[position] = true;
            let possible = possible_columns(text, datasource, payload);
            readings.retain(|names| possible.contains(&names[position]));
        }
        if readings.is_empty() {
            return Err(records.error(format!(
                "the row has {} fields, and those after the ninth are not columns that Druid exports; \
                 {FIELD_COUNT_ADVICE}; if the table has columns of its own, add a first line that names \
                 every column",
                fields.len()
            )));
        }
    }
    let Some((&first, others)) = readings.split_first() else {
        return Err(Error::whole(path, "the file changed while it was read"));
    };
    match others.iter().find(|other| (0..count).any(|at| has_values[at] && other[at] != first[at])) {
        None => Ok(first),
        Some(other) => Err(Error::whole(
            path,
            format!(
                "the columns after the ninth may be `{}` or `{}`; add a first line that names every \
                 column: `{},` and then the right ones",
                first.join(","),
                other.join(","),
                FIXED.join(",")
            ),
        )),
    }
}

fn possible_columns(text: &[u8], datasource: &[u8], payload: &[u8]) -> &'static [&'static str] {
    const FINGERPRINT_DIGITS: usize = 64;
    if field::is_time(text) {
        &[UPDATED]
    } else if text.len() == FINGERPRINT_DIGITS && text.iter().all(u8::is_ascii_hexdigit) {
        // A segment's payload may repeat the fingerprint of its indexing state, but never its schema's.
        let member = [b"\"indexingStateFingerprint\":\"", text, b"\""].concat();
        let repeated =
            field::payload(payload).is_ok_and(|json| memchr::memmem::find(&json, &member).is_some());
        if repeated { &[STATE] } else { &[STATE, SCHEMA] }
    } else if text.iter().all(u8::is_ascii_digit) {
        &[ROWS]
    } else if text.strip_prefix(datasource).is_some_and(|rest| rest.starts_with(b"_")) {
        &[UPGRADED]
    } else {
        &[STATE, UPGRADED, SCHEMA]
    }
}
