//! Edits some fields of a segment's payload and leaves the text of the others as it is.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::WHAT;
use crate::{Error, Result};

/// The fields of a JSON object in order, each value as its JSON text. No name occurs twice.
pub(super) struct RawObject(Vec<(String, String)>);

impl RawObject {
    pub fn parse(payload: &[u8]) -> Result<RawObject> {
        serde_json::from_slice(payload).map_err(|cause| Error::payload(WHAT, cause))
    }

    /// Parses a field's value. An absent field is null.
    pub fn get(&self, name: &str) -> Result<Value> {
        let Some((_, text)) = self.0.iter().find(|(key, _)| key == name) else { return Ok(Value::Null) };
        serde_json::from_str(text).map_err(|cause| Error::payload(WHAT, format!("{name}: {cause}")))
    }

    /// Replaces a field's value, or adds the field at the end.
    pub fn set(&mut self, name: &str, value: &Value) {
        match self.0.iter_mut().find(|(key, _)| key == name) {
            Some((_, text)) => *text = value.to_string(),
            None => self.0.push((name.to_owned(), value.to_string())),
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let fields: Vec<String> =
            self.0.into_iter().map(|(name, text)| format!("{}:{text}", Value::String(name))).collect();
        format!("{{{}}}", fields.join(",")).into_bytes()
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RawObject, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = RawObject;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<RawObject, A::Error> {
        let mut fields = Vec::new();
        let mut names = HashSet::new();
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            if !names.insert(name.clone()) {
                return Err(de::Error::custom(format!("duplicate field `{name}`")));
            }
            fields.push((name, value.get().to_owned()));
        }
        Ok(RawObject(fields))
    }
}
