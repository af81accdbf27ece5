//! Values as text.

use std::borrow::Cow;
use std::fmt::Write;
use std::num::IntErrorKind;

use bytes::{BufMut, BytesMut};
use jiff::tz::TimeZone;

use super::{Datum, Interval, Type, array, json, numeric, time};
use crate::error::{Error, Result};

/// No string or bytea that a statement computes may be larger.
const VALUE_BYTES_MAX: usize = 512 << 20;

/// Names are cut to this length.
pub const NAME_BYTES_MAX: usize = 63;

/// What of a session decides how values are read and written.
#[derive(Clone)]
pub struct Style {
    pub zone: TimeZone,
    /// When the transaction began.
    pub now: i64,
    /// Whether bytea is shown with escapes instead of in hex.
    pub escapes_bytea: bool,
}

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > VALUE_BYTES_MAX {
        fail!(PROGRAM_LIMIT_EXCEEDED, "a value would be larger than {} MiB", VALUE_BYTES_MAX >> 20);
    }
    Ok(())
}

/// Checks that bytes are text that PostgreSQL would accept.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let bad = match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => return Ok(text),
        Ok(_) => 0,
        Err(error) => bytes[error.valid_up_to()],
    };
    fail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {bad:#04x}")
}

pub fn invalid(ty: Type, text: &str) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {ty}: \"{text}\"")
}

/// Reads a value. The names of objects are not read here, as they need the catalog.
pub fn parse(ty: Type, text: &str, style: &Style) -> Result<Datum> {
    Ok(match ty {
        Type::Text | Type::Varchar | Type::Bpchar | Type::Unknown | Type::NodeTree | Type::AclItem => {
            text.into()
        }
        Type::Name => text[..text.floor_char_boundary(NAME_BYTES_MAX)].into(),
        Type::Char => text[..text.floor_char_boundary(1)].into(),
        Type::Bool => boolean(text).ok_or_else(|| invalid(ty, text))?.into(),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid | Type::Xid => integer(ty, text)?,
        Type::Float4 | Type::Float8 => float(ty, text)?,
        Type::Numeric => numeric::parse(text)?.into(),
        Type::Bytea => bytea(text)?,
        Type::Json => json::check(text).map(|()| text.into())?,
        Type::Jsonb => json::Tree::parse(text)?.into(),
        Type::Date | Type::Timestamp | Type::TimestampTz => time::parse(ty, text, style)?.into(),
        Type::Interval => Interval::parse(text)?.into(),
        Type::Array(&element) => {
            let read =
                |text: Option<String>| text.map_or(Ok(Datum::Null), |text| parse(element, &text, style));
            array::split(text)?.into_iter().map(read).collect::<Result<_>>()?
        }
        Type::Int2Vector | Type::OidVector => {
            text.split_whitespace().map(|text| integer(Type::Oid, text)).collect::<Result<_>>()?
        }
        _ => unsupported!("input of type {ty}"),
    })
}

pub fn boolean(text: &str) -> Option<bool> {
    let word = text.trim_ascii().to_ascii_lowercase();
    let words = [("true", 1), ("yes", 1), ("on", 2), ("1", 1), ("false", 1), ("no", 1), ("off", 2), ("0", 1)];
    let found =
        words.iter().position(|(whole, shortest)| word.len() >= *shortest && whole.starts_with(&word));
    found.map(|position| position < 4)
}

/// Returns the digits of a number without the underscores that may stand between them.
pub fn without_separators(text: &str) -> Option<String> {
    let is_between_digits = |(at, _): (usize, &str)| {
        let is_digit = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_hexdigit);
        at > 0 && is_digit(text.as_bytes().get(at - 1)) && is_digit(text.as_bytes().get(at + 1))
    };
    text.match_indices('_').all(is_between_digits).then(|| text.replace('_', ""))
}

pub fn integer(ty: Type, text: &str) -> Result<Datum> {
    let plain = without_separators(text.trim_ascii()).ok_or_else(|| invalid(ty, text))?.to_ascii_lowercase();
    let (sign, unsigned) = plain.split_at(usize::from(plain.starts_with(['-', '+'])));
    let prefixed = |(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix));
    let (digits, radix) =
        [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(prefixed).unwrap_or((unsigned, 10));
    let out_of_range =
        || error!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {ty}");
    match i64::from_str_radix(&format!("{}{digits}", if sign == "-" { "-" } else { "+" }), radix) {
        Ok(number) => numeric::fit(ty, Some(number)).map_err(|_| out_of_range()),
        Err(error) if matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
            Err(out_of_range())
        }
        Err(_) => Err(invalid(ty, text)),
    }
}

fn float(ty: Type, text: &str) -> Result<Datum> {
    let trimmed = text.trim_ascii();
    let number = if ty == Type::Float4 { trimmed.parse::<f32>().map(f64::from) } else { trimmed.parse() };
    let number = number.map_err(|_| invalid(ty, text))?;
    let has_digits =
        trimmed.split(['e', 'E']).next().is_some_and(|it| it.contains(|c| matches!(c, '1'..='9')));
    if has_digits && (number.is_infinite() || number == 0.0) {
        fail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{text}\" is out of range for type {ty}");
    }
    Ok(number.into())
}

fn bytea(text: &str) -> Result<Datum> {
    match text.strip_prefix("\\x") {
        Some(digits) => hex(digits),
        None => escaped_bytes(text),
    }
}

pub fn hex(digits: &str) -> Result<Datum> {
    let digits = match digits.contains([' ', '\n', '\t', '\r']) {
        true => Cow::Owned(digits.split_ascii_whitespace().collect()),
        false => Cow::Borrowed(digits),
    };
    let bytes = dolmen_dump::decode_hex(digits.as_bytes());
    Ok(bytes.map_err(|cause| error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: {cause}"))?.into())
}

pub fn escaped_bytes(text: &str) -> Result<Datum> {
    let bytes = dolmen_dump::decode_escaped(text.as_bytes());
    Ok(bytes
        .map_err(|cause| error!(INVALID_TEXT_REPRESENTATION, "invalid input for type bytea: {cause}"))?
        .into())
}

/// Writes bytes with a backslash doubled, and in octal wherever `is_plain` says no.
pub fn escape_bytes(bytes: &[u8], is_plain: impl Fn(u8) -> bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        match byte {
            b'\\' => text.push_str("\\\\"),
            _ if is_plain(byte) => text.push(byte.into()),
            _ => _ = write!(text, "\\{byte:03o}"),
        }
    }
    text
}

/// Writes a value that is not NULL.
pub fn format<'a>(value: &'a Datum, ty: Type, style: &Style) -> Cow<'a, str> {
    Cow::Owned(match value {
        Datum::Text(text) | Datum::Jsonb(text) => return Cow::Borrowed(text),
        Datum::Named(_, name) => return Cow::Borrowed(name),
        Datum::Bool(value) => return Cow::Borrowed(if *value { "t" } else { "f" }),
        Datum::Int(value) if ty.category() == 'D' => time::format(ty, *value, style),
        Datum::Int(value) => value.to_string(),
        Datum::Float(value) => format_float(*value, ty),
        Datum::Numeric(value) => value.to_plain_string(),
        Datum::Bytes(bytes) if style.escapes_bytea => escape_bytes(bytes, |byte| matches!(byte, b' '..=b'~')),
        Datum::Bytes(bytes) => ["\\x", &faster_hex::hex_string(bytes)].concat(),
        Datum::Interval(interval) => interval.to_string(),
        Datum::Array(elements) => array::format(elements, ty, style),
        Datum::Stored(_) | Datum::Null => unreachable!("the value has no text"),
    })
}

/// Like [`format`], into a buffer. Most bytes that are sent are payloads in hex, which so need no copy.
pub fn write(value: &Datum, ty: Type, style: &Style, out: &mut BytesMut) {
    match value {
        Datum::Bytes(bytes) if !style.escapes_bytea => {
            out.put_slice(b"\\x");
            let start = out.len();
            out.put_bytes(0, 2 * bytes.len());
            faster_hex::hex_encode(bytes, &mut out[start..]).expect("there is room");
        }
        _ => out.put_slice(format(value, ty, style).as_bytes()),
    }
}

/// Writes the fewest digits that read back as the same number.
fn format_float(value: f64, ty: Type) -> String {
    if !value.is_finite() {
        return value.to_string().replace("inf", "Infinity");
    }
    let (plain, scientific, digits) = match ty {
        Type::Float4 => ((value as f32).to_string(), format!("{:e}", value as f32), 6),
        _ => (value.to_string(), format!("{value:e}"), 15),
    };
    match scientific
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((mantissa, exponent)) if !(-4..digits).contains(&exponent) => {
            format!("{mantissa}e{exponent:+03}")
        }
        _ => plain,
    }
}

/// Writes a name, in quotes if it would not otherwise be read back as itself.
pub fn quote_identifier(name: &str) -> String {
    let is_simple = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    let is_plain = name.bytes().all(is_simple) && name.starts_with(|first: char| !first.is_ascii_digit());
    let is_keyword = || {
        let unreserved = pg_query::protobuf::KeywordKind::UnreservedKeyword as i32;
        pg_query::scan(name).is_ok_and(|scan| scan.tokens.iter().any(|token| token.keyword_kind > unreserved))
    };
    if is_plain && !is_keyword() { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
