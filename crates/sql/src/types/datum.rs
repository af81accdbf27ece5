//! Values while a statement runs.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use bigdecimal::BigDecimal;
use bytes::Bytes;
use dolmen_store::StoredPayload;

use super::{Interval, json};
use crate::error::Result;

pub type Row = Vec<Datum>;

/// A value. Its type is known from the expression that it came from.
#[derive(Clone, Default)]
pub enum Datum {
    Bool(bool),
    /// An integer or an oid; a date in days, or a timestamp in microseconds, from the year 2000.
    Int(i64),
    Float(f64),
    Numeric(Box<BigDecimal>),
    /// Any string, or `json` as it was written.
    Text(String),
    Bytes(Bytes),
    /// `jsonb`, as it is shown.
    Jsonb(String),
    Interval(Interval),
    Array(Vec<Datum>),
    /// An oid with its object's name.
    Named(u32, Box<str>),
    /// A payload that has not been read. Scans, joins and sorts carry it along, and evaluating its
    /// column reads it, so no function or comparison meets one.
    Stored(Box<StoredPayload>),
    #[default]
    Null,
}

/// The binder has checked every type, so a value of another is a bug.
macro_rules! accessors {
    ($($name:ident -> $ty:ty: $pattern:pat => $value:expr;)*) => {
        $(pub fn $name(&self) -> $ty {
            match self {
                $pattern => $value,
                _ => unreachable!("the value is not of the type that was bound"),
            }
        })*
    };
}

impl Datum {
    accessors! {
        int -> i64: Datum::Int(value) => *value;
        float -> f64: Datum::Float(value) => *value;
        numeric -> &BigDecimal: Datum::Numeric(value) => value;
        text -> &str: Datum::Text(value) | Datum::Jsonb(value) => value;
        bytes -> &Bytes: Datum::Bytes(value) => value;
        interval -> Interval: Datum::Interval(value) => *value;
        array -> &[Datum]: Datum::Array(value) => value;
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Datum::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Datum::Bool(true))
    }

    pub fn non_null(&self) -> Option<&Datum> {
        Some(self).filter(|value| !value.is_null())
    }

    /// Reads the value, if it is a payload that has not been read.
    pub fn loaded(self) -> Result<Datum> {
        match self {
            Datum::Stored(payload) => Ok(Datum::Bytes(payload.load()?)),
            other => Ok(other),
        }
    }

    /// Returns about how much memory the value takes.
    pub fn weight(&self) -> usize {
        size_of::<Datum>()
            + match self {
                Datum::Text(text) | Datum::Jsonb(text) => text.len(),
                Datum::Bytes(bytes) => bytes.len(),
                Datum::Numeric(number) => size_of::<BigDecimal>() + number.digits() as usize / 2,
                Datum::Array(elements) => elements.iter().map(Datum::weight).sum(),
                Datum::Stored(_) => 2 * size_of::<StoredPayload>(),
                _ => 0,
            }
    }
}

/// Values of one type sort as in PostgreSQL's C locale, with NULL last and equal to itself.
impl Ord for Datum {
    fn cmp(&self, other: &Datum) -> Ordering {
        match (self, other) {
            (Datum::Text(a), Datum::Text(b)) => a.cmp(b),
            (Datum::Int(a), Datum::Int(b)) => a.cmp(b),
            (Datum::Bool(a), Datum::Bool(b)) => a.cmp(b),
            (Datum::Float(a), Datum::Float(b)) => a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
            (Datum::Numeric(a), Datum::Numeric(b)) => a.cmp(b),
            (Datum::Bytes(a), Datum::Bytes(b)) => a.cmp(b),
            (Datum::Jsonb(a), Datum::Jsonb(b)) => {
                // On its own, an empty array comes before everything.
                let key = |text: &String| json::Tree::parse(text).ok().filter(|_| text != "[]");
                key(a).cmp(&key(b))
            }
            (Datum::Interval(a), Datum::Interval(b)) => a.length().cmp(&b.length()),
            (Datum::Array(a), Datum::Array(b)) => a.cmp(b),
            (Datum::Named(a, _), Datum::Named(b, _)) => a.cmp(b),
            (Datum::Null, _) | (_, Datum::Null) => self.is_null().cmp(&other.is_null()),
            _ => unreachable!("values of different types are compared"),
        }
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Datum) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Datum) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.cmp(other).is_eq()
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Datum::Text(value) => value.hash(state),
            Datum::Int(value) => value.hash(state),
            Datum::Bool(value) => value.hash(state),
            // Adding zero turns -0 into 0.
            Datum::Float(value) => (!value.is_nan()).then(|| (value + 0.0).to_bits()).hash(state),
            Datum::Numeric(value) => value.hash(state),
            Datum::Bytes(value) => value.hash(state),
            Datum::Jsonb(value) => json::Tree::parse(value).ok().hash(state),
            Datum::Interval(value) => value.length().hash(state),
            Datum::Array(value) => value.hash(state),
            Datum::Named(oid, _) => oid.hash(state),
            Datum::Stored(_) | Datum::Null => {}
        }
    }
}

macro_rules! conversions {
    ($($ty:ty: $value:ident => $datum:expr;)*) => {
        $(impl From<$ty> for Datum {
            fn from($value: $ty) -> Datum {
                $datum
            }
        })*
    };
}

conversions! {
    bool: value => Datum::Bool(value);
    i64: value => Datum::Int(value);
    i32: value => Datum::Int(value.into());
    u32: value => Datum::Int(value.into());
    usize: value => Datum::Int(value as i64);
    f64: value => Datum::Float(value);
    BigDecimal: value => Datum::Numeric(Box::new(value));
    String: value => Datum::Text(value);
    &str: value => Datum::Text(value.into());
    &String: value => Datum::Text(value.clone());
    Vec<u8>: value => Datum::Bytes(value.into());
    Bytes: value => Datum::Bytes(value);
    Interval: value => Datum::Interval(value);
}

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Datum {
        value.map_or(Datum::Null, Into::into)
    }
}

impl<T: Into<Datum>> FromIterator<T> for Datum {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Datum {
        Datum::Array(elements.into_iter().map(Into::into).collect())
    }
}
