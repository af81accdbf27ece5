//! The answers to calls that succeed.

use axum::body::Body;
use axum::http::{HeaderValue, Response, StatusCode, header};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use crate::metadata::Document;

pub(super) fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub(super) fn with_json(body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// A metadata file never changes, so its location tells one state from another.
pub(super) fn etag(location: &str, is_whole: bool) -> HeaderValue {
    let tag = format!("\"{:032x}{}\"", xxh3_128(location.as_bytes()), if is_whole { "" } else { "-refs" });
    tag.try_into().expect("it is ASCII")
}

pub(super) fn with_metadata(location: &str, metadata: &[u8], is_whole: bool) -> Response<Body> {
    let start = format!(r#"{{"metadata-location":{},"metadata":"#, Value::from(location));
    let mut response = with_json([start.as_bytes(), metadata, b"}"].concat());
    response.headers_mut().insert(header::ETAG, etag(location, is_whole));
    response
}

pub(super) fn with_document(document: &Document) -> Response<Body> {
    with_metadata(&document.location, &document.json, true)
}
