//! Converts between the store's values and those of `proto/`.

use dolmen_proto::value::Kind;
use dolmen_store::Value;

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
