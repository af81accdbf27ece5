//! Decodes the fields that `export-metadata` writes.
//!
//! CSV has no checksum, and people open it in spreadsheets. So times and payloads are held to the forms
//! that Druid writes, which catches a shifted, rewritten or shortened field.

use dolmen_model::layout::SqlType;
use serde::de::IgnoredAny;

use crate::error::{Cause, excerpt};
use crate::{Column, Table, Value, columns, value};

const TIME_COLUMNS: [&str; 4] = ["created_date", "start", "end", "used_status_last_updated"];

/// What to do about a row with too many or too few fields.
pub(super) const FIELD_COUNT_ADVICE: &str = "fields must be separated by commas, and a name that holds a \
     comma or a line break needs double quotes, which Druid 37 leaves out";

pub(super) fn row(table: &Table, fields: &[&[u8]]) -> Result<Vec<Value>, Cause> {
    columns::check_count(table, fields.len()).map_err(|cause| format!("{cause}; {FIELD_COUNT_ADVICE}"))?;
    let fields = table.columns.iter().zip(fields);
    fields.map(|(column, text)| value::checked(table, column, field(column, text))).collect()
}

fn field(column: &Column, text: &[u8]) -> Result<Value, Cause> {
    if text.is_empty() {
        Ok(Value::Null)
    } else if column.sql_type == SqlType::Bytea {
        payload(text).map(Value::Bytes)
    } else if TIME_COLUMNS.contains(&column.name.as_str()) && !is_time(text) {
        Err(format!("{} is not a time as Druid writes it, such as 2024-01-31T00:00:00.000Z", excerpt(text)))
    } else {
        value::parse(column.sql_type, text)
    }
}

/// Decodes bare hex, or takes JSON as it stands. Druid's JSON is never a bare number, so the two differ.
pub(super) fn payload(text: &[u8]) -> Result<Vec<u8>, Cause> {
    if text.iter().all(u8::is_ascii_hexdigit) {
        let bytes = value::hex(text)?;
        if let [b'{' | b'[', ..] = bytes[..] {
            check_json(&bytes)?;
        }
        return Ok(bytes);
    }
    if !matches!(text, [b'{' | b'[' | b'"', ..] | b"null") {
        return Err(format!(
            "{} is neither JSON nor hex; a binary payload survives only an export with --use-hex-blobs",
            excerpt(text)
        ));
    }
    value::check_size(text.len())?;
    check_json(text)?;
    Ok(text.to_vec())
}

fn check_json(text: &[u8]) -> Result<(), Cause> {
    match serde_json::from_str(value::utf8(text)?) {
        Ok(IgnoredAny) => Ok(()),
        Err(error) => Err(format!("{} is not valid JSON: {error}", excerpt(text))),
    }
}

/// Returns whether the text has the shape of Druid's times. The year may have a sign and any length.
pub(super) fn is_time(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let year_digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let rest = &unsigned[year_digits..];
    let has_shape = |shape: &[u8]| {
        rest.len() == shape.len()
            && rest.iter().zip(shape).all(|(byte, wanted)| match wanted {
                b'0' => byte.is_ascii_digit(),
                b'+' => matches!(byte, b'+' | b'-'),
                _ => byte == wanted,
            })
    };
    year_digits >= 4 && (has_shape(b"-00-00T00:00:00.000Z") || has_shape(b"-00-00T00:00:00.000+00:00"))
}
