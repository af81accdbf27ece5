//! The rows that follow `COPY ... FROM stdin`, in COPY's text format.

use std::borrow::Cow;

use dolmen_model::layout::SqlType;

use crate::error::Cause;
use crate::{Table, Value, columns, value};

/// Decodes one line, given without its line break.
pub(super) fn row(table: &Table, line: &[u8]) -> Result<Vec<Value>, Cause> {
    let mut ends: Vec<usize> = Vec::with_capacity(table.columns.len());
    let mut tabs = memchr::memchr_iter(b'\t', line);
    ends.extend(tabs.by_ref().take(table.columns.len()));
    ends.push(line.len());
    columns::check_count(table, ends.len() + tabs.count())?;

    let mut values = Vec::with_capacity(ends.len());
    let mut start = 0;
    for (column, end) in table.columns.iter().zip(ends) {
        values.push(value::checked(table, column, field(column.sql_type, &line[start..end]))?);
        start = end + 1;
    }
    Ok(values)
}

fn field(sql_type: SqlType, text: &[u8]) -> Result<Value, Cause> {
    match text {
        b"\\N" => Ok(Value::Null),
        // Most of a dump is hex, which has no further escapes and so needs no copy.
        [b'\\', b'\\', b'x', digits @ ..] if sql_type == SqlType::Bytea => {
            value::hex(digits).map(Value::Bytes)
        }
        _ => value::parse(sql_type, &unescape(text)?),
    }
}

/// Decodes the backslash escapes of one field.
pub fn unescape(mut text: &[u8]) -> Result<Cow<'_, [u8]>, Cause> {
    let mut bytes = Vec::new();
    while let Some(at) = memchr::memchr(b'\\', text) {
        bytes.extend_from_slice(&text[..at]);
        let (byte, rest) = match &text[at + 1..] {
            [] => return Err("the value ends in a lone backslash".to_owned()),
            [b'b', rest @ ..] => (0x08, rest),
            [b'f', rest @ ..] => (0x0c, rest),
            [b'n', rest @ ..] => (b'\n', rest),
            [b'r', rest @ ..] => (b'\r', rest),
            [b't', rest @ ..] => (b'\t', rest),
            [b'v', rest @ ..] => (0x0b, rest),
            [b'x', digits @ ..] if digits.first().is_some_and(u8::is_ascii_hexdigit) => number(digits, 16, 2),
            digits @ [b'0'..=b'7', ..] => number(digits, 8, 3),
            [other, rest @ ..] => (*other, rest),
        };
        bytes.push(byte);
        text = rest;
    }
    if bytes.is_empty() {
        return Ok(Cow::Borrowed(text));
    }
    bytes.extend_from_slice(text);
    Ok(Cow::Owned(bytes))
}

/// Reads a byte from up to `digits_max` digits, and returns it with what follows. Like PostgreSQL, it
/// keeps the low eight bits.
fn number(text: &[u8], radix: u32, digits_max: usize) -> (u8, &[u8]) {
    let digits = text.iter().take(digits_max).map_while(|digit| char::from(*digit).to_digit(radix));
    let (number, length) =
        digits.fold((0, 0), |(number, length), digit| (number * radix + digit, length + 1));
    (number as u8, &text[length..])
}
