//! Reads a JSON document while keeping track of the path, so that every error can name it.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::SpecError;

pub(crate) type Result<T, E = SpecError> = std::result::Result<T, E>;

pub(crate) fn parse(json: &[u8]) -> Result<Value> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|cause| SpecError::Syntax(cause.to_string()))
}

/// Returns an object without its null fields, and any other value as it is.
pub(crate) fn without_nulls(json: &Value) -> Value {
    let mut json = json.clone();
    json.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    json
}

/// A value and its path. As in Druid, an absent field and a null one are the same.
pub(crate) struct Node<'a> {
    pub json: &'a Value,
    path: String,
}

impl<'a> Node<'a> {
    pub fn root(json: &'a Value) -> Node<'a> {
        Node { json, path: "$".to_owned() }
    }

    pub fn field(&self, name: &str) -> Node<'a> {
        Node { json: &self.json[name], path: format!("{}.{name}", self.path) }
    }

    /// Returns a value that stands in for this one, with the same path.
    pub fn with<'b>(&self, json: &'b Value) -> Node<'b> {
        Node { json, path: self.path.clone() }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn is_absent(&self) -> bool {
        self.json.is_null()
    }

    /// Reads the value with `read`, unless it is absent.
    pub fn if_present<T>(&self, read: impl FnOnce(&Node<'a>) -> Result<T>) -> Result<Option<T>> {
        if self.is_absent() { Ok(None) } else { read(self).map(Some) }
    }

    pub fn optional<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.if_present(|node| T::deserialize(node.json).map_err(|cause| node.invalid(cause)))
    }

    pub fn required<T: DeserializeOwned>(&self) -> Result<T> {
        self.optional()?.ok_or_else(|| self.expected("a value"))
    }

    /// Requires an array, and reads each item.
    pub fn items<T>(&self, mut read: impl FnMut(&Node<'a>) -> Result<T>) -> Result<Vec<T>> {
        let items = self.json.as_array().ok_or_else(|| self.expected("an array"))?;
        let node = |(index, json)| Node { json, path: format!("{}[{index}]", self.path) };
        items.iter().enumerate().map(|item| read(&node(item))).collect()
    }

    /// Requires an object, and returns its `type`.
    pub fn kind(&self) -> Result<String> {
        if self.json.is_object() { self.field("type").required() } else { Err(self.expected("an object")) }
    }

    /// Requires an object that has no other fields than these.
    pub fn allow_only(&self, names: &[&str]) -> Result<()> {
        let object = self.json.as_object().ok_or_else(|| self.expected("an object"))?;
        match object.keys().find(|key| !names.contains(&key.as_str())) {
            Some(key) => {
                Err(self.field(key).invalid(format!("unknown field; expected one of {}", names.join(", "))))
            }
            None => Ok(()),
        }
    }

    /// Refuses a name that is unknown, and one slip of the hand away from a known one.
    pub fn refuse_near_miss<'b>(&self, name: &str, known: impl IntoIterator<Item = &'b str>) -> Result<()> {
        let is_near = |known: &&str| {
            known.len().abs_diff(name.len()) <= 1
                && strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) <= 1
        };
        let near = known.into_iter().find(is_near);
        near.map_or(Ok(()), |near| Err(self.invalid(format!("there is no {name:?}; did you mean {near:?}?"))))
    }

    pub fn invalid(&self, cause: impl Display) -> SpecError {
        SpecError::Invalid { path: self.path.clone(), cause: cause.to_string() }
    }

    pub fn unsupported(&self, name: &str, supported: &'static str) -> SpecError {
        SpecError::Unsupported { path: self.field("type").path, name: name.to_owned(), supported }
    }

    fn expected(&self, what: &str) -> SpecError {
        match self.json {
            Value::Null => self.invalid("this field is required"),
            found => self.invalid(format!("expected {what}, found {:.60}", found.to_string())),
        }
    }
}
