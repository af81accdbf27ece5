//! Checks the outline of a filter.
//!
//! Druid takes a missing field for null. So a `selector` with a misspelt `value` matches the rows that have
//! none, and a deletion rule would remove those.

use crate::node::{Node, Result};

/// Returns a type's required fields and its other ones. Extensions add types that are not known here.
fn fields_of(kind: &str) -> Option<(&'static [&'static str], &'static [&'static str])> {
    Some(match kind {
        "and" | "or" => (&["fields"], &[]),
        "not" | "istrue" | "isfalse" => (&["field"], &[]),
        "true" | "false" => (&[], &[]),
        "selector" => (&["dimension"], &["value", "extractionFn"]),
        "equals" => (&["column", "matchValueType", "matchValue"], &[]),
        "null" => (&["column"], &[]),
        "in" => (&["dimension", "values"], &["extractionFn"]),
        "inType" => (&["column", "matchValueType"], &["values", "sortedValues"]),
        "range" => (&["column", "matchValueType"], &["lower", "upper", "lowerOpen", "upperOpen"]),
        "bound" => (
            &["dimension"],
            &["lower", "upper", "lowerStrict", "upperStrict", "ordering", "alphaNumeric", "extractionFn"],
        ),
        "like" => (&["dimension", "pattern"], &["escape", "extractionFn"]),
        "regex" => (&["dimension", "pattern"], &["extractionFn"]),
        "interval" => (&["dimension", "intervals"], &["extractionFn"]),
        "expression" => (&["expression"], &[]),
        _ => return None,
    })
}

pub(super) fn check(filter: &Node) -> Result<()> {
    let Some((required, optional)) = fields_of(&filter.kind()?) else { return Ok(()) };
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
