//! Every key that the engine stores. Numbers are big-endian, so keys sort as their parts do.
//!
//! | Space | Key | Value |
//! |---|---|---|
//! | rows | table, 0, primary key | version and cells |
//! | rows | table, index, indexed values, primary key | empty |
//! | rows | table, unique index, indexed values (none NULL) | primary key |
//! | rows | table, index, `0xff`, indexed values before `end` | how long its intervals get |
//! | payloads | row's key, token, chunk | bytes |
//! | staged | stage, a key of the rows space | empty for a deletion, or 1 and the value |
//! | changes | `c`, revision | a commit |
//! | changes | `p`, stage, piece | a piece of a large commit |
//! | changes | `q`, stage | its pieces' counts for each datasource |
//! | requests | bucket of deadlines, request id | revision and reply |
//! | meta | `s` | the machine's state |
//! | meta | `t`, table | row count and hash |

use bytes::Bytes;

use crate::raw_cell::RawCell;
use crate::schema::{IndexId, PRIMARY, TableId};
use crate::{KeyRange, Value};

const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INTEGER: u8 = 3;
const TEXT: u8 = 4;
pub(crate) const NULL: u8 = 0xfe;

/// Sorts after every value, and so after every key that continues a prefix of whole values.
pub(crate) const AFTER: u8 = 0xff;

/// The length of a table id and an index id.
pub(crate) const PREFIX_BYTES: usize = 6;

pub(crate) const STATE: &[u8] = b"s";

/// Appends a value in a form that sorts as the value does and marks its own end.
pub(crate) fn push_value(key: &mut Vec<u8>, value: RawCell) {
    match value {
        RawCell::Boolean(value) => key.push(if value { TRUE } else { FALSE }),
        RawCell::Integer(number) => {
            key.push(INTEGER);
            key.extend((number ^ i64::MIN).to_be_bytes());
        }
        RawCell::Text(text) => {
            key.push(TEXT);
            key.extend_from_slice(text);
            key.push(0);
        }
        // A payload is never part of a key, so a search for one finds nothing, like a search for NULL.
        RawCell::Null | RawCell::Bytes(_) | RawCell::Payload(_) => key.push(NULL),
    }
}

fn length_of(value: RawCell) -> usize {
    match value {
        RawCell::Integer(_) => 9,
        RawCell::Text(text) => text.len() + 2,
        _ => 1,
    }
}

/// Reads a value that [`split_value`] has split off.
pub(crate) fn read_value(encoded: &[u8]) -> Option<RawCell<'_>> {
    Some(match encoded {
        [FALSE | TRUE] => RawCell::Boolean(encoded == [TRUE]),
        [INTEGER, number @ ..] => RawCell::Integer(i64::from_be_bytes(number.try_into().ok()?) ^ i64::MIN),
        [TEXT, text @ .., 0] => RawCell::Text(text),
        [NULL] => RawCell::Null,
        _ => return None,
    })
}

/// Splits the first encoded value off.
pub(crate) fn split_value(encoded: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = match *encoded.first()? {
        INTEGER => 9,
        TEXT => memchr::memchr(0, encoded)? + 1,
        _ => 1,
    };
    encoded.split_at_checked(length)
}

/// Returns the key of values in an index, or a prefix of such keys.
pub(crate) fn in_index<'a>(
    table: TableId,
    index: IndexId,
    values: impl IntoIterator<Item = &'a Value>,
) -> Vec<u8> {
    joined(table, index, &Vec::from_iter(values.into_iter().map(RawCell::from)), &[])
}

/// Returns a key of values and then other bytes. It has no room to spare, so making `Bytes` of it is free.
pub(crate) fn joined(table: TableId, index: IndexId, values: &[RawCell], rest: &[u8]) -> Vec<u8> {
    let length = PREFIX_BYTES + values.iter().map(|&value| length_of(value)).sum::<usize>() + rest.len();
    let mut key = Vec::with_capacity(length);
    key.extend(table.to_be_bytes());
    key.extend(index.to_be_bytes());
    values.iter().for_each(|&value| push_value(&mut key, value));
    key.extend_from_slice(rest);
    key
}

pub(crate) fn row<'a>(table: TableId, primary_key: impl IntoIterator<Item = &'a Value>) -> Bytes {
    in_index(table, PRIMARY, primary_key).into()
}

pub(crate) fn row_from_encoded(table: TableId, primary_key: &[u8]) -> Bytes {
    [&table.to_be_bytes()[..], &PRIMARY.to_be_bytes(), primary_key].concat().into()
}

/// Returns the table of a key of the rows or the payloads space.
pub(crate) fn table_of(key: &[u8]) -> TableId {
    TableId::from_be_bytes([key[0], key[1], key[2], key[3]])
}

pub(crate) fn index_of(key: &[u8]) -> IndexId {
    IndexId::from_be_bytes([key[4], key[5]])
}

pub(crate) fn whole_table(table: TableId) -> KeyRange {
    KeyRange::new(table.to_be_bytes().to_vec(), (table + 1).to_be_bytes().to_vec())
}

pub(crate) fn whole_index(table: TableId, index: IndexId) -> KeyRange {
    KeyRange::new(in_index(table, index, []), in_index(table, index + 1, []))
}

/// Returns the key of the spans of an index's entries that have a prefix. No scan of entries reaches it.
pub(crate) fn spans(prefix: &[u8]) -> Bytes {
    [&prefix[..PREFIX_BYTES], &[AFTER], &prefix[PREFIX_BYTES..]].concat().into()
}

pub(crate) fn payload(row: &[u8], token: u64, chunk: u16) -> Bytes {
    [row, &token.to_be_bytes(), &chunk.to_be_bytes()].concat().into()
}

pub(crate) fn staged(stage: u64, key: &[u8]) -> Bytes {
    [&stage.to_be_bytes(), key].concat().into()
}

pub(crate) fn unstaged(key: &Bytes) -> Bytes {
    key.slice(size_of::<u64>()..)
}

pub(crate) fn whole_stage(stage: u64) -> KeyRange {
    KeyRange::new(staged(stage, &[]), staged(stage + 1, &[]))
}

pub(crate) fn commit(revision: u64) -> Bytes {
    [&b"c"[..], &revision.to_be_bytes()].concat().into()
}

pub(crate) fn commits_from(revision: u64) -> KeyRange {
    KeyRange::new(commit(revision), &b"d"[..])
}

pub(crate) fn piece(stage: u64, number: u32) -> Bytes {
    [&b"p"[..], &stage.to_be_bytes(), &number.to_be_bytes()].concat().into()
}

pub(crate) fn datasource_counts(stage: u64) -> Bytes {
    [&b"q"[..], &stage.to_be_bytes()].concat().into()
}

pub(crate) fn request(bucket: u64, id: u128) -> Bytes {
    [&bucket.to_be_bytes()[..], &id.to_be_bytes()].concat().into()
}

pub(crate) fn whole_bucket(bucket: u64) -> KeyRange {
    KeyRange::new(request(bucket, 0), request(bucket + 1, 0))
}

pub(crate) fn summary(table: TableId) -> Bytes {
    [&b"t"[..], &table.to_be_bytes()].concat().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn value() -> impl Strategy<Value = Value> {
        prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            "[\u{1}ab\u{e4}\u{10ffff}]{0,3}".prop_map(Value::from),
        ]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn keys_sort_as_their_values_and_split_into_them(a in [value(), value()], b in [value(), value()]) {
            let key = row(9, &a);
            prop_assert_eq!(key.cmp(&row(9, &b)), a.cmp(&b));
            let (first, second) = split_value(&key[PREFIX_BYTES..]).unwrap();
            prop_assert_eq!(first, &row(9, &a[..1])[PREFIX_BYTES..]);
            prop_assert_eq!(read_value(first), Some(RawCell::from(&a[0])));
            prop_assert_eq!(split_value(second), Some((second, &[][..])));
        }
    }
}
