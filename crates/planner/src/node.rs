//! Reads a JSON document while keeping track of the path, so that every error can name it.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::SpecError;

pub(crate) type Result<T> = std::result::Result<T, SpecError>;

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
    pub fn items<T>(&self, read: impl Fn(&Node<'a>) -> Result<T>) -> Result<Vec<T>> {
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
