//! Reads the records of an Avro file straight into structs.
//!
//! `apache-avro` builds a tree for each record, which is slow. The file reader of `serde_avro_fast`
//! refuses the three stray bytes that Python's writers leave after a deflated block. So the first only
//! knows the codecs, and the second only decodes, a file's header and blocks being records too.

use std::collections::HashMap;
use std::error::Error;
use std::io::Read;
use std::sync::LazyLock;

use apache_avro::Codec;
use flate2::bufread::DeflateDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_avro_fast::Schema;
use serde_avro_fast::de::DeserializerState;

use crate::files::FILE_BYTES_MAX;

const HEADER: &str = r#"{"type": "record", "name": "header", "fields": [
    {"name": "properties", "type": {"type": "map", "values": "bytes"}},
    {"name": "marker", "type": {"type": "fixed", "name": "marker", "size": 16}}]}"#;

const BLOCK: &str = r#"{"type": "record", "name": "block", "fields": [
    {"name": "count", "type": "long"},
    {"name": "data", "type": "bytes"},
    {"name": "marker", "type": {"type": "fixed", "name": "marker", "size": 16}}]}"#;

static SCHEMAS: LazyLock<[Schema; 2]> =
    LazyLock::new(|| [HEADER, BLOCK].map(|it| it.parse().expect("it is valid")));

/// What a file says of itself.
pub(super) type Properties<'a> = HashMap<&'a str, &'a [u8]>;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
struct Header<'a> {
    #[serde(borrow)]
    properties: Properties<'a>,
    marker: &'a [u8],
}

#[derive(Deserialize)]
struct Block<'a> {
    count: u64,
    data: &'a [u8],
    marker: &'a [u8],
}

/// Takes a record off the front of some bytes.
fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8], schema: &Schema) -> Result<T> {
    let mut state = DeserializerState::from_slice(bytes, schema);
    let record = T::deserialize(state.deserializer())?;
    *bytes = &bytes[bytes.len() - std::io::BufRead::fill_buf(&mut state.into_reader())?.len()..];
    Ok(record)
}

/// Deflate, which Iceberg writes by default, is stopped at the limit. The library stops the others at a higher one.
fn decompress(codec: Codec, block: &[u8], bytes_max: u64) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    if matches!(codec, Codec::Deflate(_)) {
        DeflateDecoder::new(block).take(bytes_max + 1).read_to_end(&mut data)?;
    } else {
        data.extend_from_slice(block);
        codec.decompress(&mut data)?;
    }
    if data.len() as u64 > bytes_max {
        return Err(format!("a block has more than {bytes_max} bytes once it is decompressed").into());
    }
    Ok(data)
}

/// Visits each record of a file.
pub(super) fn visit<T: DeserializeOwned>(file: &[u8], mut visit: impl FnMut(T)) -> Result<Properties<'_>> {
    let mut rest = file.strip_prefix(b"Obj\x01").ok_or("it is not an Avro file")?;
    let header: Header = take(&mut rest, &SCHEMAS[0])?;
    let text = |name: &str| header.properties.get(name).map(|bytes| String::from_utf8_lossy(bytes));
    let schema: Schema = text("avro.schema").ok_or("it has no schema")?.parse()?;
    let codec: Codec =
        text("avro.codec").map_or(Ok(Codec::Null), |it| it.parse()).map_err(|_| "its codec is unknown")?;
    while !rest.is_empty() {
        let block: Block = take(&mut rest, &SCHEMAS[1])?;
        let data = decompress(codec, block.data, FILE_BYTES_MAX)?;
        let mut records = &data[..];
        (0..block.count).try_for_each(|_| take(&mut records, &schema).map(&mut visit))?;
        if block.marker != header.marker || !records.is_empty() {
            return Err("a block is damaged".into());
        }
    }
    Ok(header.properties)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_inflated_only_up_to_the_limit() {
        let (codec, mut block) = (Codec::Deflate(Default::default()), vec![7_u8; 1000]);
        codec.compress(&mut block).unwrap();
        // As Python's writers do.
        block.extend_from_slice(&[1, 2, 3]);
        assert_eq!(decompress(codec, &block, 1000).unwrap(), [7_u8; 1000]);
        assert!(decompress(codec, &block, 999).unwrap_err().to_string().contains("more than 999 bytes"));
    }
}
