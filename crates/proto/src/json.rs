//! How payloads appear in JSON.

use bytes::Bytes;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// Writes a payload that is JSON as it stands, an empty one as null, and any other as `{"hex": "..."}`.
pub fn payload<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    match serde_json::from_slice::<&RawValue>(bytes) {
        Ok(json) => json.serialize(serializer),
        Err(_) if bytes.is_empty() => serializer.serialize_none(),
        Err(_) => serializer.collect_map([("hex", hex::encode(bytes))]),
    }
}
