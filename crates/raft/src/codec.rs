//! The binary encoding of log entries, rows and peer messages.
//!
//! It is positional: the order of fields and of enum variants is part of the stored format. Add
//! variants at the end, and change nothing else without a new format version.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Encodes a value.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    let mut buffer = Vec::with_capacity(128);
    encode_into(value, &mut buffer);
    buffer.into()
}

/// Appends the encoding of a value to a buffer.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, buffer: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, buffer, bincode::config::standard())
        .expect("plain data always encodes into memory");
}

/// Decodes a value that fills `bytes` exactly.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    let invalid = |cause: String| {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("cannot decode {}: {cause}", std::any::type_name::<T>()),
        )
    };
    let (value, length) = bincode::serde::borrow_decode_from_slice(bytes, bincode::config::standard())
        .map_err(|error| invalid(error.to_string()))?;
    if length != bytes.len() {
        return Err(invalid(format!("{} bytes are left over", bytes.len() - length)));
    }
    Ok(value)
}
