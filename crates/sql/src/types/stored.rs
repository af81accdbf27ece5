//! How SQL's types are kept in the store's few.
//!
//! | SQL | Store |
//! |---|---|
//! | `boolean`, `integer`, `bigint`, `text`, `varchar(n)`, `char(n)`, `bytea` | The same |
//! | `smallint`, `oid`, `date`, timestamps | An integer, which sorts alike |
//! | `json`, `jsonb` | A payload |
//! | Any other | Its text, which cannot be part of a key |

use dolmen_store::{Column, Declared, Field, Type as StoreType, Value};
use jiff::tz::TimeZone;

use super::{Datum, MODIFIER_OFFSET, Style, Type, UNMODIFIED, text};
use crate::error::Result;

/// Stored text reads the same in every session.
pub const STORED: Style = Style { zone: TimeZone::UTC, now: 0, escapes_bytea: false };

/// Returns a column's type and modifier.
pub fn type_of(column: &Column) -> (Type, i32) {
    if let Some(declared) = &column.declared {
        return (Type::with_oid(declared.oid).unwrap_or(Type::Text), declared.modifier);
    }
    match column.r#type {
        StoreType::Boolean => (Type::Bool, UNMODIFIED),
        StoreType::Integer => (Type::Int4, UNMODIFIED),
        StoreType::BigInt => (Type::Int8, UNMODIFIED),
        StoreType::Text => (Type::Text, UNMODIFIED),
        StoreType::Varchar(length) => (Type::Varchar, length as i32 + MODIFIER_OFFSET),
        StoreType::Char(length) => (Type::Bpchar, length as i32 + MODIFIER_OFFSET),
        StoreType::Bytes => (Type::Bytea, UNMODIFIED),
    }
}

/// Returns a nullable column of a type.
pub fn column(name: &str, ty: Type, modifier: i32) -> Result<Column> {
    let length = u32::try_from(modifier - MODIFIER_OFFSET).ok();
    let stored = match (ty, length) {
        _ if ty.info().category == 'P' || ty.info().ty.is_reference() => {
            unsupported!("a column of type {ty}")
        }
        (Type::Bool, _) => StoreType::Boolean,
        (Type::Int2 | Type::Int4 | Type::Date, _) => StoreType::Integer,
        (Type::Int8 | Type::Oid | Type::Timestamp | Type::TimestampTz, _) => StoreType::BigInt,
        (Type::Varchar, Some(length)) => StoreType::Varchar(length),
        (Type::Bpchar, Some(length)) => StoreType::Char(length),
        (Type::Bytea | Type::Json | Type::Jsonb, _) => StoreType::Bytes,
        _ => StoreType::Text,
    };
    let mut column = Column::new(name, stored).nullable();
    if type_of(&column) != (ty, modifier) {
        column.declared = Some(Declared { oid: ty.oid(), modifier });
    }
    Ok(column)
}

/// Returns whether the store compares a type's values as SQL does.
pub fn can_be_key(ty: Type) -> bool {
    ty.is_integer() || ty.is_string() || ty.category() == 'D' || matches!(ty, Type::Bool | Type::Oid)
}

pub fn to_stored(value: Datum, column: &Column) -> Result<Value> {
    Ok(match (value.loaded()?, column.r#type) {
        (Datum::Null, _) => Value::Null,
        (Datum::Text(text) | Datum::Jsonb(text), StoreType::Bytes) => Value::Bytes(text.into()),
        (Datum::Text(text), _) => Value::Text(text),
        (Datum::Bool(value), _) => Value::Boolean(value),
        (Datum::Bytes(bytes), _) => Value::Bytes(bytes),
        (Datum::Int(number), StoreType::Integer | StoreType::BigInt) => Value::Integer(number),
        (other, _) => Value::Text(text::format(&other, type_of(column).0, &STORED).into()),
    })
}

pub fn from_stored(field: Field, column: &Column) -> Result<Datum> {
    let declared = column.declared.is_some().then(|| type_of(column).0);
    Ok(match (field, declared) {
        (Field::Payload(payload), None) => Datum::Stored(Box::new(payload)),
        (Field::Payload(payload), Some(Type::Jsonb)) => Datum::Jsonb(text::utf8(&payload.load()?)?.into()),
        (Field::Payload(payload), Some(_)) => text::utf8(&payload.load()?)?.into(),
        (Field::Value(Value::Text(text)), None) => Datum::Text(text),
        (Field::Value(Value::Text(text)), Some(ty)) => text::parse(ty, &text, &STORED)?,
        (Field::Value(Value::Boolean(value)), _) => Datum::Bool(value),
        (Field::Value(Value::Integer(number)), _) => Datum::Int(number),
        (Field::Value(Value::Bytes(bytes)), _) => Datum::Bytes(bytes),
        (Field::Value(Value::Null), _) => Datum::Null,
    })
}
