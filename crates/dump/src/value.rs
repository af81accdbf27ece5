//! Turns the text of a field into a value of its column's type.

use dolmen_model::layout::SqlType;

use crate::error::{Cause, excerpt};
use crate::{Column, Table, VALUE_BYTES_MAX, Value};

/// Refuses a NULL that the layout forbids, and names the column in any error.
pub(crate) fn checked(table: &Table, column: &Column, value: Result<Value, Cause>) -> Result<Value, Cause> {
    let cause = match value {
        Ok(Value::Null) if table.layout.column(&column.name).is_some_and(|known| !known.nullable) => {
            "it is NULL, which the column does not allow".to_owned()
        }
        Ok(value) => return Ok(value),
        Err(cause) => cause,
    };
    Err(format!("column {}.{}: {cause}", table.name, column.name))
}

/// Reads a value in the text form that PostgreSQL writes for the type.
pub(crate) fn parse(sql_type: SqlType, text: &[u8]) -> Result<Value, Cause> {
    match sql_type {
        SqlType::Varchar(length) | SqlType::Char(length) => string(text, length as usize).map(Value::Text),
        SqlType::Text => string(text, usize::MAX).map(Value::Text),
        SqlType::Boolean => boolean(text).map(Value::Boolean),
        SqlType::Integer => integer(text, i32::MIN.into(), i32::MAX.into()).map(Value::Integer),
        SqlType::BigInt | SqlType::BigSerial => integer(text, i64::MIN, i64::MAX).map(Value::Integer),
        SqlType::Bytea => text.strip_prefix(b"\\x").map_or_else(|| escaped(text), hex).map(Value::Bytes),
    }
}

pub(crate) fn check_size(bytes: usize) -> Result<(), Cause> {
    if bytes > VALUE_BYTES_MAX {
        return Err(format!("the value is larger than the limit of {} MiB", VALUE_BYTES_MAX >> 20));
    }
    Ok(())
}

pub(crate) fn utf8(text: &[u8]) -> Result<&str, Cause> {
    str::from_utf8(text)
        .map_err(|error| format!("the text is not UTF-8 at {}", excerpt(&text[error.valid_up_to()..])))
}

fn string(text: &[u8], characters_max: usize) -> Result<String, Cause> {
    check_size(text.len())?;
    let text = utf8(text)?;
    if text.contains('\0') {
        return Err(format!("{} holds a zero byte, which text may not", excerpt(text)));
    }
    if text.len() > characters_max && text.chars().count() > characters_max {
        let count = text.chars().count();
        return Err(format!("{} has {count} characters, and the limit is {characters_max}", excerpt(text)));
    }
    Ok(text.to_owned())
}

pub(crate) fn boolean(text: &[u8]) -> Result<bool, Cause> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    if is_one_of(["t", "1", "true", "yes", "on"]) {
        Ok(true)
    } else if is_one_of(["f", "0", "false", "no", "off"]) {
        Ok(false)
    } else {
        Err(format!("{} is not a boolean", excerpt(text)))
    }
}

fn integer(text: &[u8], min: i64, max: i64) -> Result<i64, Cause> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number
        .filter(|number| (min..=max).contains(number))
        .ok_or_else(|| format!("{} is not an integer from {min} to {max}", excerpt(text)))
}

/// Decodes pairs of hex digits in either case.
pub fn hex(digits: &[u8]) -> Result<Vec<u8>, Cause> {
    check_size(digits.len() / 2)?;
    let mut bytes = vec![0; digits.len() / 2];
    if digits.len().is_multiple_of(2) && faster_hex::hex_decode(digits, &mut bytes).is_ok() {
        return Ok(bytes);
    }
    Err(match digits.iter().position(|digit| !digit.is_ascii_hexdigit()) {
        Some(at) => format!("the value is not hex at {}", excerpt(&digits[at..])),
        None => format!("{} has an odd number of hex digits", excerpt(digits)),
    })
}

/// Decodes BYTEA's escape format, in which a backslash starts another backslash or three octal digits.
pub fn escaped(mut text: &[u8]) -> Result<Vec<u8>, Cause> {
    let mut bytes = Vec::with_capacity(text.len().min(VALUE_BYTES_MAX));
    while let Some(at) = memchr::memchr(b'\\', text) {
        bytes.extend_from_slice(&text[..at]);
        text = match &text[at + 1..] {
            [b'\\', rest @ ..] => {
                bytes.push(b'\\');
                rest
            }
            [high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                bytes.push(((high - b'0') << 6) | ((middle - b'0') << 3) | (low - b'0'));
                rest
            }
            _ => return Err(format!("{} is not a BYTEA escape", excerpt(&text[at..]))),
        };
    }
    check_size(bytes.len() + text.len())?;
    bytes.extend_from_slice(text);
    Ok(bytes)
}
