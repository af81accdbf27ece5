//! Reads the files that commands are given. The name `-` is standard input.

use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use serde_json::value::RawValue;

pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) })
}

/// Returns a file's exact bytes.
pub fn read(path: &Path) -> anyhow::Result<Bytes> {
    let mut bytes = Vec::new();
    let read = open(path).and_then(|mut file| file.read_to_end(&mut bytes));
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
