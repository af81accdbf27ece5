//! Checks the outline of a filter.
//!
//! Druid takes a missing field for null. So a `selector` with a misspelt `value` matches the rows that have
//! none, and a deletion rule would remove those.

use crate::node::{Node, Result};

/// Each type, its required fields and its other ones. Extensions add types that are not known here.
const TYPES: [(&str, &[&str], &[&str]); 21] = [
    ("and", &["fields"], &[]),
    ("or", &["fields"], &[]),
    ("not", &["field"], &[]),
    ("istrue", &["field"], &[]),
    ("isfalse", &["field"], &[]),
    ("true", &[], &[]),
    ("false", &[], &[]),
    ("selector", &["dimension"], &["value", "extractionFn"]),
    ("equals", &["column", "matchValueType", "matchValue"], &[]),
    ("null", &["column"], &[]),
    ("in", &["dimension", "values"], &["extractionFn"]),
    ("inType", &["column", "matchValueType"], &["values", "sortedValues"]),
    ("range", &["column", "matchValueType"], &["lower", "upper", "lowerOpen", "upperOpen"]),
    (
        "bound",
        &["dimension"],
        &["lower", "upper", "lowerStrict", "upperStrict", "ordering", "alphaNumeric", "extractionFn"],
    ),
    ("like", &["dimension", "pattern"], &["escape", "extractionFn"]),
    ("regex", &["dimension", "pattern"], &["extractionFn"]),
    ("search", &["dimension", "query"], &["extractionFn"]),
    ("interval", &["dimension", "intervals"], &["extractionFn"]),
    ("expression", &["expression"], &[]),
    ("columnComparison", &["dimensions"], &[]),
    ("arrayContainsElement", &["column", "elementMatchValueType"], &["elementMatchValue"]),
];

pub(super) fn check(filter: &Node) -> Result<()> {
    let kind = filter.kind()?;
    let Some(&(_, required, optional)) = TYPES.iter().find(|(known, ..)| *known == kind) else {
        return filter.field("type").refuse_near_miss(&kind, TYPES.map(|(known, ..)| known));
    };
    filter.allow_only(&[&["type", "filterTuning"], required, optional].concat())?;
    for &name in required {
        match name {
            "field" => check(&filter.field(name))?,
            "fields" if filter.field(name).items(check)?.is_empty() => {
                return Err(filter.field(name).invalid("expected at least one filter"));
            }
            _ if filter.field(name).is_absent() => {
                return Err(filter.field(name).invalid("this field is required"));
            }
            _ => {}
        }
    }
    Ok(())
}
