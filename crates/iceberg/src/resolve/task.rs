//! Puts the way that some files are read into Druid's terms, and into a task.

use bytes::Bytes;
use dolmen_druid::{Error, Result};
use dolmen_proto::{IcebergFile, IcebergRead};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::columns::{Repairs, is_word_character};
use super::residual::RowFilter;
use super::{Spec, input_source};

/// A path that no file has, and that therefore reads as null.
const ABSENT: &str = "__dolmen_absent";

#[derive(Serialize, Deserialize)]
pub(crate) struct ListedFile {
    pub(super) path: String,
    pub(super) size: u64,
    pub(super) records: u64,
}

/// Files that are read in one way, whatever the task. An ingestion's queue stores these.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reading {
    pub files: Vec<ListedFile>,
    pub(super) format: String,
    pub(super) repairs: Repairs,
    pub(super) filter: Option<RowFilter>,
}

/// Returns whether a text has a name in it, and not only as part of a longer word.
fn mentions(text: &Value, name: &str) -> bool {
    let text = text.as_str().unwrap_or_default();
    text.match_indices(name).any(|(start, _)| {
        !text[..start].ends_with(is_word_character)
            && !text[start + name.len()..].starts_with(is_word_character)
    })
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

/// Returns the object at a path, which is made if it is absent.
fn object<'a>(mut json: &'a mut Value, path: &[&str]) -> Result<&'a mut Value> {
    for name in path {
        json = &mut json[name];
        match json {
            Value::Null => *json = json!({}),
            Value::Object(_) => {}
            _ => return Err(Error::Invalid(format!("the task's {name} is not an object"))),
        }
    }
    Ok(json)
}

/// Returns whether a task with this `tuningConfig` can append, which Druid does only with dynamic partitions.
pub(crate) fn can_append(tuning: &Value) -> bool {
    tuning["forceGuaranteedRollup"] != true
        && tuning["partitionsSpec"]["type"].as_str().is_none_or(|it| it == "dynamic")
}

fn bytes(json: &Value) -> Bytes {
    if json.is_null() { Bytes::new() } else { json.to_string().into() }
}

impl Reading {
    /// Describes the read. A task that `appends` must not replace what those before it have written.
    pub fn describe(&self, spec: &Spec, appends: bool) -> Result<IcebergRead> {
        let (task, source) =
            (spec.task.as_ref(), input_source::of(&spec.source.warehouse_source, &self.files)?);
        let mut filled = task.cloned().unwrap_or(json!({}));
        let schema = object(&mut filled, &["spec", "dataSchema"])?;
        self.transform(schema)?;
        self.exclude(schema)?;
        let transform_spec = bytes(&schema["transformSpec"]);
        let io = object(&mut filled, &["spec", "ioConfig"])?;
        self.flatten(io)?;
        let (input_source, input_format) = (bytes(&source), bytes(&io["inputFormat"]));
        io["inputSource"] = source;
        if appends {
            (io["appendToExisting"], io["dropExisting"]) = (json!(true), json!(false));
            if !can_append(object(&mut filled, &["spec", "tuningConfig"])?) {
                return Err(Error::Invalid(
                    "these files need tasks that append, which Druid does only with dynamic partitions"
                        .into(),
                ));
            }
            let kind = filled["type"].clone();
            filled["spec"]["tuningConfig"]["type"] = kind;
            filled.as_object_mut().map(|task| task.remove("id"));
        }
        let file = |it: &ListedFile| IcebergFile {
            path: input_source::plain(&it.path),
            size: it.size,
            records: it.records,
        };
        Ok(IcebergRead {
            files: self.files.iter().map(file).collect(),
            input_source,
            input_format,
            transform_spec,
            dimension_exclusions: self.repairs.strays.iter().cloned().collect(),
            task: task.map(|_| bytes(&filled)).unwrap_or_default(),
        })
    }

    /// A flattenSpec comes before timestamps, transforms and filters, so all of those see the table's names.
    fn flatten(&self, io: &mut Value) -> Result<()> {
        let (kind, format) =
            (if self.format == "avro" { "avro_ocf" } else { &self.format }, object(io, &["inputFormat"])?);
        if format["type"] != kind {
            *format = json!({"type": kind, "flattenSpec": format["flattenSpec"]});
            format.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
        }
        if self.repairs.aliases.is_empty() {
            return Ok(());
        }
        let mut fields = items(&format["flattenSpec"]["fields"]);
        for (name, from) in &self.repairs.aliases {
            let names_it = |field: &Value| {
                [&field["name"], &field["expr"], &field["nodes"][0]].iter().any(|it| mentions(it, name))
            };
            if items(&format["flattenSpec"]["fields"]).iter().any(names_it) {
                return Err(Error::Refused(format!(
                    "the task's flattenSpec names {name}, which some files have under another name or not at all"
                )));
            }
            let from = from.as_deref().unwrap_or(ABSENT).replace('\\', "\\\\").replace('\'', "\\'");
            fields.push(json!({"type": "path", "name": name, "expr": format!("$['{from}']")}));
        }
        object(format, &["flattenSpec"])?["fields"] = fields.into();
        Ok(())
    }

    fn transform(&self, schema: &mut Value) -> Result<()> {
        let own = items(&schema["transformSpec"]["transforms"]);
        let is_own = |name: &String| own.iter().any(|transform| transform["name"] == *name);
        for (name, expression) in &self.repairs.constants {
            // A transform sees the file's row, and not what another transform makes of it.
            if schema["timestampSpec"]["column"] == *name
                || own.iter().any(|it| mentions(&it["expression"], name))
            {
                return Err(Error::Refused(format!(
                    "some files lack column {name}, so it cannot be the timestamp or be used in a transform"
                )));
            }
            let spec = object(schema, &["transformSpec"])?;
            let constant = (!is_own(name))
                .then(|| json!({"type": "expression", "name": name, "expression": expression}));
            spec["transforms"] = items(&spec["transforms"]).into_iter().chain(constant).collect();
        }
        let Some(RowFilter { json, columns }) = &self.filter else { return Ok(()) };
        if let Some(name) = columns.iter().find(|name| is_own(name)) {
            return Err(Error::Refused(format!(
                "a transform named {name} hides the column that rows must be filtered by; rename the transform"
            )));
        }
        let filter = &mut object(schema, &["transformSpec"])?["filter"];
        *filter =
            if filter.is_null() { json.clone() } else { json!({"type": "and", "fields": [filter, json]}) };
        Ok(())
    }

    /// Keeps names that are gone from being discovered as dimensions. Druid refuses to exclude one that is listed.
    fn exclude(&self, schema: &mut Value) -> Result<()> {
        let listed = items(&schema["dimensionsSpec"]["dimensions"]);
        let is_listed = |name: &&String| listed.iter().any(|it| it == *name || it["name"] == **name);
        let strays = Vec::from_iter(
            self.repairs.strays.iter().filter(|name| !is_listed(name)).map(|name| json!(name)),
        );
        if !strays.is_empty() {
            let exclusions = &mut object(schema, &["dimensionsSpec"])?["dimensionExclusions"];
            *exclusions = [items(exclusions), strays].concat().into();
        }
        Ok(())
    }
}
