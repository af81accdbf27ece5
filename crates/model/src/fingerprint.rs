//! The hashes that Druid stores beside payloads.

use serde_json::{Map, Value};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// Ends a hashed part. UTF-8 never contains this byte.
pub(crate) const SEPARATOR: &[u8] = &[0xFF];

/// Returns the SHA-1 of `bytes` in upper-case hex, as the `commit_metadata_sha1` column holds it.
pub fn sha1_hex(bytes: &[u8]) -> String {
    hex::encode_upper(Sha1::digest(bytes))
}

/// Returns the fingerprint of a segment schema payload, which does not depend on the order of its columns.
///
/// `version` is the value of the schema row's `version` column.
pub fn schema_fingerprint(payload: &[u8], data_source: &str, version: i32) -> Result<String> {
    const WHAT: &str = "segment schema";
    let mut schema: Map<String, Value> =
        serde_json::from_slice(payload).map_err(|cause| Error::payload(WHAT, cause))?;
    let Some(Value::Array(columns)) = schema.get_mut("rowSignature") else {
        return Err(Error::payload(WHAT, "rowSignature must be an array of columns"));
    };
    if let Some(index) = columns.iter().position(|column| !column["name"].is_string()) {
        return Err(Error::payload(WHAT, format!("rowSignature[{index}] has no name")));
    }
    // Java orders strings by UTF-16 code unit.
    columns.sort_by_cached_key(|column| {
        column["name"].as_str().map(|name| name.encode_utf16().collect::<Vec<_>>())
    });

    let mut hasher = Sha256::new();
    for part in [Value::Object(schema).to_string().as_bytes(), data_source.as_bytes(), &version.to_be_bytes()]
    {
        hasher.update(part);
        hasher.update(SEPARATOR);
    }
    Ok(hex::encode_upper(hasher.finalize()))
}
