//! Converts between the store's values and those of `proto/`.

use dolmen_proto::value::Kind;
use dolmen_store::{Row, Type, Value};

/// Returns a value as a message.
pub fn to_message(value: Value) -> dolmen_proto::Value {
    let kind = match value {
        Value::Boolean(value) => Some(Kind::Boolean(value)),
        Value::Integer(value) => Some(Kind::Integer(value)),
        Value::Text(value) => Some(Kind::Text(value)),
        Value::Bytes(value) => Some(Kind::Bytes(value)),
        Value::Null => None,
    };
    dolmen_proto::Value { kind }
}

/// Returns the value that a message holds.
pub fn from_message(message: dolmen_proto::Value) -> Value {
    match message.kind {
        Some(Kind::Boolean(value)) => Value::Boolean(value),
        Some(Kind::Integer(value)) => Value::Integer(value),
        Some(Kind::Text(value)) => Value::Text(value),
        Some(Kind::Bytes(value)) => Value::Bytes(value),
        None => Value::Null,
    }
}

/// Returns a row as a message.
pub fn row_message(row: &Row, omit_payloads: bool) -> dolmen_store::Result<dolmen_proto::Row> {
    let columns =
        row.table().columns.iter().enumerate().filter(|(_, it)| !omit_payloads || it.r#type != Type::Bytes);
    let values =
        columns.map(|(position, column)| Ok((column.name.clone(), to_message(row.value_at(position)?))));
    Ok(dolmen_proto::Row { values: values.collect::<dolmen_store::Result<_>>()? })
}

/// Returns a primary key as people read it.
pub fn key_text(key: &[Value]) -> String {
    let text = |value: &Value| if let Value::Text(text) = value { text.clone() } else { value.to_string() };
    Vec::from_iter(key.iter().map(text)).join(", ")
}
