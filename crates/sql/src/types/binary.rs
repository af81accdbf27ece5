//! Values in the binary format of the protocol.

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, Signed};
use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::numeric::{self, GROUP_DIGITS};
use super::{Datum, Interval, Style, Type, text, time};
use crate::error::{Error, Result};

const JSONB_VERSION: u8 = 1;
const NEGATIVE: u16 = 0x4000;
const GROUP: u16 = 10_000;

/// Writes a value's length, and then what `write` does. NULL has the length -1.
pub fn write_sized(value: &Datum, out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_i32(-1);
    if !value.is_null() {
        write(out);
        let length = (out.len() - start - size_of::<i32>()) as i32;
        out[start..][..size_of::<i32>()].copy_from_slice(&length.to_be_bytes());
    }
}

/// Writes a value that is not NULL.
pub fn write(value: &Datum, ty: Type, out: &mut BytesMut) {
    match value {
        Datum::Text(text) if ty == Type::Char && text.is_empty() => out.put_u8(0),
        Datum::Text(text) => out.put_slice(text.as_bytes()),
        Datum::Bytes(bytes) => out.put_slice(bytes),
        Datum::Bool(value) => out.put_u8((*value).into()),
        Datum::Int(number) => out.put_int(*number, ty.size() as usize),
        Datum::Named(oid, _) => out.put_u32(*oid),
        Datum::Float(number) if ty == Type::Float4 => out.put_f32(*number as f32),
        Datum::Float(number) => out.put_f64(*number),
        Datum::Numeric(number) => write_numeric(number, out),
        Datum::Jsonb(text) => {
            out.put_u8(JSONB_VERSION);
            out.put_slice(text.as_bytes());
        }
        Datum::Interval(interval) => {
            out.put_i64(interval.micros);
            out.put_i32(interval.days);
            out.put_i32(interval.months);
        }
        Datum::Array(elements) => {
            let element_type = ty.element().unwrap_or(Type::Int4);
            out.put_i32((!elements.is_empty()).into());
            out.put_i32(elements.iter().any(Datum::is_null).into());
            out.put_u32(element_type.oid());
            if !elements.is_empty() {
                out.put_i32(elements.len() as i32);
                out.put_i32(ty.is_array().into());
            }
            elements.iter().for_each(|it| write_sized(it, out, |out| write(it, element_type, out)));
        }
        Datum::Stored(_) | Datum::Null => unreachable!("the value has no bytes"),
    }
}

fn write_numeric(number: &BigDecimal, out: &mut BytesMut) {
    let scale = number.fractional_digit_count();
    let decimal_groups = (scale + GROUP_DIGITS - 1) / GROUP_DIGITS;
    let digits = number.abs().with_scale(decimal_groups * GROUP_DIGITS).into_bigint_and_scale().0.to_string();
    let group = |digits: &[u8]| digits.iter().fold(0, |group, digit| group * 10 + u16::from(digit - b'0'));
    let mut groups: Vec<u16> = digits.as_bytes().rchunks(GROUP_DIGITS as usize).rev().map(group).collect();
    let place = groups.len() as i64 - decimal_groups - 1;
    while groups.pop_if(|group| *group == 0).is_some() {}
    out.put_u16(groups.len() as u16);
    out.put_i16(if groups.is_empty() { 0 } else { place as i16 });
    out.put_u16(if number.is_negative() { NEGATIVE } else { 0 });
    out.put_u16(scale as u16);
    groups.into_iter().for_each(|group| out.put_u16(group));
}

fn malformed() -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
}

impl From<bytes::TryGetError> for Error {
    fn from(_: bytes::TryGetError) -> Error {
        error!(PROTOCOL_VIOLATION, "insufficient data left in message")
    }
}

pub fn read(ty: Type, mut bytes: Bytes, style: &Style) -> Result<Datum> {
    let value = match ty {
        Type::Bytea => return Ok(bytes.into()),
        Type::Text | Type::Varchar | Type::Bpchar | Type::Name | Type::Char | Type::Json | Type::Jsonb => {
            if ty == Type::Jsonb && bytes.try_get_u8()? != JSONB_VERSION {
                return Err(malformed());
            }
            return text::parse(ty, text::utf8(&bytes)?, style);
        }
        Type::Bool => (bytes.try_get_u8()? != 0).into(),
        Type::Int2 => i32::from(bytes.try_get_i16()?).into(),
        Type::Int4 => bytes.try_get_i32()?.into(),
        Type::Int8 => bytes.try_get_i64()?.into(),
        Type::Oid | Type::Xid => bytes.try_get_u32()?.into(),
        Type::Float4 => f64::from(bytes.try_get_f32()?).into(),
        Type::Float8 => bytes.try_get_f64()?.into(),
        Type::Numeric => read_numeric(&mut bytes)?.into(),
        Type::Date => {
            (time::checked(i64::from(bytes.try_get_i32()?).checked_mul(time::DAY))? / time::DAY).into()
        }
        Type::Timestamp | Type::TimestampTz => time::checked(Some(bytes.try_get_i64()?))?.into(),
        Type::Interval => Interval {
            micros: bytes.try_get_i64()?,
            days: bytes.try_get_i32()?,
            months: bytes.try_get_i32()?,
        }
        .into(),
        Type::Array(&element) => read_array(element, &mut bytes, style)?,
        _ => unsupported!("binary input of type {ty}"),
    };
    if bytes.is_empty() { Ok(value) } else { Err(malformed()) }
}

fn read_numeric(bytes: &mut Bytes) -> Result<BigDecimal> {
    let (count, place) = (bytes.try_get_u16()?, bytes.try_get_i16()?);
    let sign = match bytes.try_get_u16()? {
        0 => Sign::Plus,
        NEGATIVE => Sign::Minus,
        _ => unsupported!("a numeric value that is not finite"),
    };
    let scale = bytes.try_get_u16()?;
    let mut digits = BigInt::default();
    for _ in 0..count {
        digits = digits * GROUP
            + Some(bytes.try_get_u16()?).filter(|&group| group < GROUP).ok_or_else(malformed)?;
    }
    let digits = BigInt::from_biguint(sign, digits.into_parts().1);
    let number = BigDecimal::new(digits, (i64::from(count) - i64::from(place) - 1) * GROUP_DIGITS);
    numeric::checked(number.with_scale(scale.into()))
}

fn read_array(element: Type, bytes: &mut Bytes, style: &Style) -> Result<Datum> {
    let (dimensions, _has_nulls, oid) = (bytes.try_get_i32()?, bytes.try_get_i32()?, bytes.try_get_u32()?);
    if oid != element.oid() {
        fail!(DATATYPE_MISMATCH, "binary data has array elements of another type than {element}");
    }
    let length = match dimensions {
        0 => 0,
        1 if let (length, 1) = (bytes.try_get_i32()?, bytes.try_get_i32()?) => length,
        _ => unsupported!("an array with bounds or more than one dimension"),
    };
    let read_element = |_| match usize::try_from(bytes.try_get_i32()?) {
        Ok(size) if size <= bytes.len() => read(element, bytes.split_to(size), style),
        Ok(_) => Err(malformed()),
        Err(_) => Ok(Datum::Null),
    };
    (0..length).map(read_element).collect()
}
