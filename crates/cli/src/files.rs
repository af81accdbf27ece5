//! Reads the files that commands are given. The name `-` is standard input.

use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use dolmen_proto::NewSegment;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Returns a file's exact bytes.
pub fn read(path: &Path) -> anyhow::Result<Bytes> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.into())
}

/// Returns a UTF-8 file's text, without a byte-order mark or the white space around it.
pub fn text(path: &Path) -> anyhow::Result<String> {
    let text =
        String::from_utf8(read(path)?.into()).with_context(|| format!("{} is not UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

/// Returns the JSON value in a file, as it is written.
pub fn json(path: &Path) -> anyhow::Result<Bytes> {
    let text = text(path)?;
    serde_json::from_str::<&RawValue>(&text)
        .with_context(|| format!("{} is not valid JSON", path.display()))?;
    Ok(text.into())
}

/// Like [`json`], with nothing for no file.
pub fn optional_json(path: Option<impl AsRef<Path>>) -> anyhow::Result<Bytes> {
    path.map_or_else(|| Ok(Bytes::new()), |path| json(path.as_ref()))
}

/// A segment as `segment list -o json` prints it.
#[derive(Deserialize)]
struct Listed<'a> {
    id: String,
    used: bool,
    num_rows: Option<i64>,
    #[serde(borrow)]
    payload: &'a RawValue,
}

/// Returns the segments in a file, and how many unused ones it has besides. The file has an array of
/// payloads, payloads one after another, or the output of `segment list -o json`.
pub fn segments(path: &Path) -> anyhow::Result<(Vec<NewSegment>, usize)> {
    let text = Bytes::from(text(path)?);
    let invalid = || format!("{} is not valid JSON", path.display());
    let values: Vec<&RawValue> = match text.first() {
        None => anyhow::bail!("{} is empty", path.display()),
        Some(b'[') => serde_json::from_slice(&text).with_context(invalid)?,
        Some(_) => serde_json::Deserializer::from_slice(&text)
            .into_iter()
            .collect::<Result<_, _>>()
            .with_context(invalid)?,
    };
    let new = |value: &RawValue| NewSegment {
        payload: text.slice_ref(value.get().as_bytes()),
        ..Default::default()
    };
    if values.first().is_none_or(|first| serde_json::from_str::<Listed>(first.get()).is_err()) {
        return Ok((values.into_iter().map(new).collect(), 0));
    }
    let mut used = Vec::new();
    for (value, number) in values.iter().zip(1..) {
        let place = || format!("{}: segment {number}", path.display());
        let listed: Listed = serde_json::from_str(value.get()).with_context(place)?;
        anyhow::ensure!(
            listed.payload.get() != "null",
            "{} has no payload; list it without --no-payloads",
            place()
        );
        used.extend(listed.used.then(|| NewSegment {
            id: listed.id,
            num_rows: listed.num_rows,
            ..new(listed.payload)
        }));
    }
    let unused = values.len() - used.len();
    Ok((used, unused))
}
