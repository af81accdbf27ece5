//! JSON. Both types are held as text: `json` as it was written, and `jsonb` in its normal form, of which
//! every part is in normal form too. So one way of taking text apart serves both.

use std::collections::BTreeMap;
use std::fmt;

use bigdecimal::BigDecimal;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Datum, Style, Type, numeric, text};
use crate::error::{Error, Result};

const DEPTH_MAX: usize = 200;

fn invalid(cause: serde_json::Error) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").with_detail(cause)
}

pub fn check(text: &str) -> Result<()> {
    serde_json::from_str::<&RawValue>(text).map(drop).map_err(invalid)
}

/// The outermost level of a JSON value, with the text of its parts.
pub enum Level<'a> {
    Object(Vec<(String, &'a str)>),
    Array(Vec<&'a str>),
    Scalar(&'a str),
}

/// An object's members in their order, with any key that is repeated.
struct Members<'a>(Vec<(String, &'a str)>);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Members<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Members<'a>, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Members<'a>, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Level<'a> {
    pub fn of(text: &'a str) -> Result<Level<'a>> {
        let level = match text.trim_ascii_start().as_bytes().first() {
            Some(b'{') => serde_json::from_str(text).map(|Members(members)| Level::Object(members)),
            Some(b'[') => serde_json::from_str(text).map(|elements: Vec<&RawValue>| {
                Level::Array(elements.into_iter().map(RawValue::get).collect())
            }),
            _ => serde_json::from_str(text).map(|scalar: &RawValue| Level::Scalar(scalar.get())),
        };
        level.map_err(invalid)
    }
}

/// Returns the position that an index stands for. A negative one counts from the end.
pub fn position(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index }).ok().filter(|&at| at < length)
}

fn unquote(text: &str) -> Result<String> {
    let string: String = serde_json::from_str(text).map_err(invalid)?;
    if string.contains('\0') {
        fail!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence");
    }
    Ok(string)
}

/// Returns a value as `->>` does: a string without its quotes, and `null` as NULL.
pub fn to_text(json: &str) -> Result<Datum> {
    Ok(match json.trim_ascii() {
        "null" => Datum::Null,
        string if string.starts_with('"') => unquote(string)?.into(),
        other => other.into(),
    })
}

pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns any SQL value as JSON.
pub fn from_value(value: &Datum, ty: Type, style: &Style) -> String {
    let shown = || text::format(value, ty, style);
    match (value, ty) {
        (Datum::Null, _) => "null".into(),
        (Datum::Bool(value), _) => value.to_string(),
        (Datum::Array(elements), _) => {
            let elements =
                elements.iter().map(|it| from_value(it, ty.element().unwrap_or(Type::Int4), style));
            format!("[{}]", elements.collect::<Vec<_>>().join(","))
        }
        (Datum::Float(number), _) if number.is_finite() => shown().into(),
        (_, Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric | Type::Json | Type::Jsonb) => {
            shown().into()
        }
        (_, Type::Timestamp | Type::TimestampTz) => {
            let text = shown().replace(' ', "T");
            let lacks_minutes = text[text.len() - 3..].starts_with(['+', '-']);
            quote(&(text + if lacks_minutes { ":00" } else { "" }))
        }
        _ => quote(&shown()),
    }
}

/// A key of a `jsonb` object. Shorter keys come first.
pub type Key = (usize, String);

pub fn key(name: &str) -> Key {
    (name.len(), name.into())
}

/// A whole `jsonb` value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Tree {
    Null,
    String(String),
    Number(BigDecimal),
    Bool(bool),
    Array(Vec<Tree>),
    Object(BTreeMap<Key, Tree>),
}

impl Tree {
    pub fn parse(text: &str) -> Result<Tree> {
        Tree::parse_at(text, 0)
    }

    fn parse_at(text: &str, depth: usize) -> Result<Tree> {
        if depth > DEPTH_MAX {
            fail!(STATEMENT_TOO_COMPLEX, "a jsonb value is nested more than {DEPTH_MAX} deep");
        }
        let part = |text| Tree::parse_at(text, depth + 1);
        Ok(match Level::of(text)? {
            Level::Object(members) => {
                let members = members.into_iter().map(|(name, value)| Ok((key(&name), part(value)?)));
                Tree::Object(members.collect::<Result<_>>()?)
            }
            Level::Array(elements) => Tree::Array(elements.into_iter().map(part).collect::<Result<_>>()?),
            Level::Scalar("null") => Tree::Null,
            Level::Scalar(word @ ("true" | "false")) => Tree::Bool(word == "true"),
            Level::Scalar(string) if string.starts_with('"') => Tree::String(unquote(string)?),
            Level::Scalar(number) => Tree::Number(numeric::parse(number)?),
        })
    }

    fn rank(&self) -> (u8, usize) {
        match self {
            Tree::Null => (0, 0),
            Tree::String(_) => (1, 0),
            Tree::Number(_) => (2, 0),
            Tree::Bool(value) => (3, usize::from(*value)),
            Tree::Array(elements) => (4, elements.len()),
            Tree::Object(members) => (5, members.len()),
        }
    }

    /// Writes the value on one line or, given the depth that it is at, with a line for each part.
    pub fn write(&self, out: &mut String, depth: Option<usize>) {
        let (brackets, parts): (_, Vec<(Option<&Key>, &Tree)>) = match self {
            Tree::Null => return out.push_str("null"),
            Tree::String(string) => return out.push_str(&quote(string)),
            Tree::Number(number) => return out.push_str(&number.to_plain_string()),
            Tree::Bool(value) => return out.push_str(&value.to_string()),
            Tree::Array(elements) => (['[', ']'], elements.iter().map(|element| (None, element)).collect()),
            Tree::Object(members) => (['{', '}'], members.iter().map(|(key, it)| (Some(key), it)).collect()),
        };
        let new_line = |depth: Option<usize>| depth.map(|depth| format!("\n{}", "    ".repeat(depth)));
        let inner = depth.map(|depth| depth + 1);
        out.push(brackets[0]);
        for (number, (key, part)) in parts.into_iter().enumerate() {
            out.extend((number > 0).then_some(if depth.is_some() { "," } else { ", " }));
            out.extend(new_line(inner));
            out.extend(key.map(|(_, name)| quote(name) + ": "));
            part.write(out, inner);
        }
        out.extend(new_line(depth));
        out.push(brackets[1]);
    }
}

impl Ord for Tree {
    fn cmp(&self, other: &Tree) -> std::cmp::Ordering {
        self.rank().cmp(&other.rank()).then_with(|| match (self, other) {
            (Tree::String(a), Tree::String(b)) => a.cmp(b),
            (Tree::Number(a), Tree::Number(b)) => a.cmp(b),
            (Tree::Array(a), Tree::Array(b)) => a.cmp(b),
            (Tree::Object(a), Tree::Object(b)) => {
                a.iter().map(|(key, it)| (&key.1, it)).cmp(b.iter().map(|(key, it)| (&key.1, it)))
            }
            _ => std::cmp::Ordering::Equal,
        })
    }
}

impl PartialOrd for Tree {
    fn partial_cmp(&self, other: &Tree) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl From<Tree> for Datum {
    fn from(tree: Tree) -> Datum {
        let mut text = String::new();
        tree.write(&mut text, None);
        Datum::Jsonb(text)
    }
}
