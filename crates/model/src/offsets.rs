//! The compare-and-swap of stream offsets, which makes streaming ingestion exactly-once.
//!
//! A task publishes its segments together with the offsets that it started and ended at. The publish goes
//! ahead only if it started where the stored offsets stand. Several tasks share a row, each reading some
//! partitions of the stream, so only the partitions that both sides name are compared.
//!
//! Payloads of type `object` are compared whole. Every other type (`kafka`, `kinesis`, `rabbit`) has this
//! shape:
//!
//! ```json
//! {"type":"kafka","partitions":{"type":"end","stream":"clicks","partitionSequenceNumberMap":{"0":30}}}
//! ```
//!
//! A Kafka supervisor that reads several topics has a pattern as its stream, and keys such as `clicks:0`.
//! When the pattern changes, Druid accepts a start whose pattern matches every stored topic. This module
//! evaluates no patterns: it accepts a start that names a partition of every stored topic.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Error, Result};

/// The outcome of a compare-and-swap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    /// The start matches. Store this payload, with its [`sha1_hex`](crate::sha1_hex).
    Store(Vec<u8>),
    /// The start is ahead of the stored offsets, for the given reason. A retry succeeds once the task that
    /// read the part between them has published.
    Ahead(String),
    /// The start does not match, for the given reason, and never will.
    Diverged(String),
}

/// Decides whether a task that read from `start` to `end` may publish, given the `stored` payload, if any.
pub fn swap(stored: Option<&[u8]>, start: &[u8], end: &[u8]) -> Result<Swap> {
    let (start, end) = (Offsets::parse("start offsets", start)?, Offsets::parse("end offsets", end)?);
    if start.kind() != end.kind() {
        let cause = format!("their type is {:?}, but the start's is {:?}", end.kind(), start.kind());
        return Err(Error::payload("end offsets", cause));
    }
    let Some(stored) = stored else { return Ok(Swap::Store(end.to_bytes())) };
    Ok(match (Offsets::parse("stored offsets", stored)?, start, end) {
        (Offsets::Object(stored), Offsets::Object(start), end) => {
            if stored == start {
                Swap::Store(end.to_bytes())
            } else {
                Swap::Diverged(format!("the start is {start}, but {stored} is stored"))
            }
        }
        (Offsets::Stream(stored), Offsets::Stream(start), Offsets::Stream(end))
            if stored.kind == start.kind =>
        {
            find_mismatch(&stored, &start).unwrap_or_else(|| Swap::Store(end.over(&stored).to_bytes()))
        }
        (stored, start, _) => Swap::Diverged(format!(
            "the start has type {:?}, but {:?} is stored",
            start.kind(),
            stored.kind()
        )),
    })
}

/// Checks offsets that are to be stored with no condition, and returns them as Druid writes them.
pub fn normalize(payload: &[u8]) -> Result<Vec<u8>> {
    Ok(Offsets::parse("offsets", payload)?.to_bytes())
}

enum Offsets {
    Object(Value),
    Stream(Stream),
}

struct Stream {
    kind: String,
    name: String,
    offsets: Map<String, Value>,
    /// For offsets of type `start`, the partitions whose offset was itself read already. `None` for type
    /// `end`.
    exclusive: Option<BTreeSet<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a JSON object")]
struct PartitionsJson {
    #[serde(rename = "type")]
    kind: Option<String>,
    stream: Option<String>,
    topic: Option<String>,
    partition_sequence_number_map: Option<Map<String, Value>>,
    partition_offset_map: Option<Map<String, Value>>,
    exclusive_partitions: Option<Vec<Value>>,
}

impl Offsets {
    fn parse(what: &'static str, payload: &[u8]) -> Result<Offsets> {
        let json: Value = serde_json::from_slice(payload).map_err(|cause| Error::payload(what, cause))?;
        match json["type"].as_str() {
            None => Err(Error::payload(what, "type is missing")),
            Some("object") => Ok(Offsets::Object(json["object"].clone())),
            Some(kind) => Stream::parse(kind, &json["partitions"])
                .map(Offsets::Stream)
                .map_err(|cause| Error::payload(what, format!("partitions: {cause}"))),
        }
    }

    fn kind(&self) -> &str {
        match self {
            Offsets::Object(_) => "object",
            Offsets::Stream(stream) => &stream.kind,
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        match self {
            Offsets::Object(object) => json!({"type": "object", "object": object}).to_string().into_bytes(),
            Offsets::Stream(stream) => stream.to_bytes(),
        }
    }
}

impl Stream {
    fn parse(kind: &str, json: &Value) -> Result<Stream, String> {
        let json = PartitionsJson::deserialize(json).map_err(|cause| cause.to_string())?;
        let exclusive = match json.kind.as_deref() {
            None | Some("end") => None,
            Some("start") => Some(json.exclusive_partitions.iter().flatten().map(text_of).collect()),
            Some(other) => return Err(format!("type is {other:?}, but must be start or end")),
        };
        // Druid writes both names of each field, and reads these first.
        let name = json.stream.or(json.topic).ok_or("stream is missing")?;
        let offsets = json.partition_offset_map.or(json.partition_sequence_number_map);
        let offsets = offsets.ok_or("partitionSequenceNumberMap is missing")?;
        let stream = Stream { kind: kind.to_owned(), name, offsets, exclusive };
        for (key, offset) in &stream.offsets {
            let (valid, expected) = match kind {
                "kafka" => (offset.is_i64(), "an integer"),
                "kinesis" => (offset.is_string(), "a string"),
                _ => (offset.is_i64() || offset.is_string(), "an integer or a string"),
            };
            if !valid {
                return Err(format!("the offset of {key:?} is {offset}, but must be {expected}"));
            }
            if kind == "kafka" && stream.locate(key).1.parse::<i32>().is_err() {
                return Err(format!("{key:?} is not a Kafka partition such as 3 or topic:3"));
            }
        }
        Ok(stream)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut partitions = json!({
            "type": if self.exclusive.is_some() { "start" } else { "end" },
            "stream": self.name,
            "topic": self.name,
            "partitionSequenceNumberMap": self.offsets,
            "partitionOffsetMap": self.offsets,
        });
        if let Some(exclusive) = &self.exclusive {
            partitions["exclusivePartitions"] = json!(exclusive);
        }
        json!({"type": self.kind, "partitions": partitions}).to_string().into_bytes()
    }

    /// Returns the topic and the partition that a key names.
    fn locate<'a>(&'a self, key: &'a str) -> (&'a str, &'a str) {
        key.rsplit_once(':').filter(|_| self.kind == "kafka").unwrap_or((&self.name, key))
    }

    fn is_multi_topic(&self) -> bool {
        self.kind == "kafka" && self.offsets.keys().any(|key| key.contains(':'))
    }

    /// Kinesis records the last record read, so there it matters whether a start includes that record.
    fn is_exclusive(&self, key: &str) -> bool {
        self.kind == "kinesis" && self.exclusive.as_ref().is_none_or(|exclusive| exclusive.contains(key))
    }

    /// Returns whether these offsets are about everything that `stored` is about.
    fn continues(&self, stored: &Stream) -> bool {
        if self.name == stored.name {
            return true;
        }
        let topics: BTreeSet<&str> = self.offsets.keys().map(|key| self.locate(key).0).collect();
        (self.is_multi_topic() || stored.is_multi_topic())
            && stored.offsets.keys().all(|key| topics.contains(stored.locate(key).0))
    }

    /// Returns these offsets, together with the stored ones of the partitions that they leave out.
    fn over(mut self, stored: &Stream) -> Stream {
        if self.name != stored.name && !self.is_multi_topic() && !stored.is_multi_topic() {
            return self;
        }
        let with_topic = self.is_multi_topic();
        let mut merged = Map::new();
        for (key, offset) in &stored.offsets {
            let key = match stored.locate(key) {
                (topic, partition) if with_topic => format!("{topic}:{partition}"),
                (topic, partition) if topic == self.name => partition.to_owned(),
                _ => key.clone(),
            };
            merged.insert(key, offset.clone());
        }
        if let Some(exclusive) = &mut self.exclusive {
            let kept = stored.offsets.keys().filter(|key| !self.offsets.contains_key(*key));
            exclusive.extend(kept.filter(|key| stored.is_exclusive(key)).cloned());
        }
        merged.extend(self.offsets);
        Stream { offsets: merged, ..self }
    }
}

fn find_mismatch(stored: &Stream, start: &Stream) -> Option<Swap> {
    if !start.continues(stored) {
        return Some(Swap::Diverged(format!(
            "the start is in stream {:?}, but {:?} is stored",
            start.name, stored.name
        )));
    }
    let stored_keys: HashMap<(&str, &str), &String> =
        stored.offsets.keys().map(|key| (stored.locate(key), key)).collect();
    let mut mismatch = None;
    for (key, offset) in &start.offsets {
        let Some(&stored_key) = stored_keys.get(&start.locate(key)) else { continue };
        let stored_offset = &stored.offsets[stored_key];
        if offset != stored_offset {
            let reason = format!("partition {key} starts at {offset}, but {stored_offset} is stored");
            if compare(offset, stored_offset) == Some(Ordering::Greater) {
                return Some(Swap::Ahead(reason));
            }
            mismatch.get_or_insert(reason);
        } else if start.is_exclusive(key) != stored.is_exclusive(stored_key) {
            mismatch.get_or_insert(format!("partition {key} disagrees on whether record {offset} was read"));
        }
    }
    mismatch.map(Swap::Diverged)
}

/// Orders integers, and decimal strings of any length. Markers, such as Kinesis's `EOS`, have no order.
fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    if let (Some(left), Some(right)) = (left.as_i64(), right.as_i64()) {
        return Some(left.cmp(&right));
    }
    let magnitude = |offset: &Value| {
        let digits = text_of(offset).trim_start_matches('0').to_owned();
        digits.bytes().all(|byte| byte.is_ascii_digit()).then_some((digits.len(), digits))
    };
    Some(magnitude(left)?.cmp(&magnitude(right)?))
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
