//! Cuts the data of `COPY FROM`, which arrives in pieces of any size, into records and fields.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

use super::Format;
use crate::error::Result;

const RECORD_BYTES_MAX: usize = 384 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Default)]
pub(super) struct Records {
    buffer: BytesMut,
    /// How far the buffer is known to have no end of a record, and whether that place is inside quotes.
    searched: usize,
    is_quoted: bool,
    pub count: u64,
    has_ended: bool,
}

/// A field's bytes, and whether they were written so that they cannot be the mark for NULL.
pub(super) type Field<'a> = (Cow<'a, [u8]>, bool);

impl Records {
    pub fn push(&mut self, data: &[u8]) -> Result<()> {
        if self.buffer.len() > RECORD_BYTES_MAX {
            fail!(PROGRAM_LIMIT_EXCEEDED, "a line of COPY has more than {} MiB", RECORD_BYTES_MAX >> 20);
        }
        self.buffer.extend_from_slice(if self.has_ended { &[] } else { data });
        Ok(())
    }

    /// Returns the next record, without its line break. The last one needs none.
    pub fn next(&mut self, format: &Format, is_at_end: bool) -> Result<Option<Bytes>> {
        let length = match self.find_end(format) {
            _ if self.has_ended => return Ok(None),
            Some(end) => end + 1,
            None if is_at_end && self.is_quoted => {
                fail!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field")
            }
            None if is_at_end && !self.buffer.is_empty() => self.buffer.len(),
            None => return Ok(None),
        };
        let line = self.buffer.split_to(length).freeze();
        (self.searched, self.count) = (0, self.count + 1);
        let record = line.strip_suffix(b"\n").unwrap_or(&line);
        let record = record.strip_suffix(b"\r").unwrap_or(record);
        let record = record.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.count == 1).unwrap_or(record);
        // Older releases of psql send this mark after CSV too.
        self.has_ended = record == b"\\.";
        Ok((!self.has_ended).then(|| line.slice_ref(record)))
    }

    fn find_end(&mut self, format: &Format) -> Option<usize> {
        let (escape, quote) = if format.is_csv { (format.escape, format.quote) } else { (b'\\', b'\n') };
        loop {
            let Some(offset) = memchr::memchr3(b'\n', escape, quote, &self.buffer[self.searched..]) else {
                self.searched = self.buffer.len();
                return None;
            };
            let at = self.searched + offset;
            self.searched = match self.buffer[at] {
                b'\n' if !self.is_quoted => return Some(at),
                b'\n' => at + 1,
                byte if byte == quote => {
                    self.is_quoted = !self.is_quoted;
                    at + 1
                }
                _ if format.is_csv && !self.is_quoted => at + 1,
                // What is escaped may not have arrived yet.
                _ if at + 1 == self.buffer.len() => return None,
                _ => at + 2,
            };
        }
    }
}

pub(super) fn fields<'a>(record: &'a [u8], format: &Format) -> Result<Vec<Field<'a>>> {
    if format.is_csv {
        return Ok(csv_fields(record, format));
    }
    let (mut fields, mut start, mut at) = (Vec::new(), 0, 0);
    loop {
        let next = record
            .get(at..)
            .and_then(|rest| memchr::memchr2(format.delimiter, b'\\', rest))
            .map(|offset| at + offset);
        if let Some(escape) = next.filter(|&next| record[next] == b'\\') {
            at = escape + 2;
            continue;
        }
        let raw = &record[start..next.unwrap_or(record.len())];
        fields.push(match raw == format.null.as_bytes() {
            true => (Cow::Borrowed(raw), false),
            false => (
                dolmen_dump::decode_copy_field(raw)
                    .map_err(|cause| error!(BAD_COPY_FILE_FORMAT, "{cause}"))?,
                true,
            ),
        });
        let Some(end) = next else { return Ok(fields) };
        (start, at) = (end + 1, end + 1);
    }
}

fn csv_fields<'a>(record: &[u8], format: &Format) -> Vec<Field<'a>> {
    let (mut fields, mut field, mut was_quoted, mut is_quoted) = (Vec::new(), Vec::new(), false, false);
    let mut bytes = record.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match bytes.next_if(|next| {
            is_quoted && byte == format.escape && [format.quote, format.escape].contains(next)
        }) {
            Some(escaped) => field.push(escaped),
            None if byte == format.quote => (is_quoted, was_quoted) = (!is_quoted, true),
            None if byte == format.delimiter && !is_quoted => {
                fields.push((std::mem::take(&mut field).into(), std::mem::take(&mut was_quoted)))
            }
            None => field.push(byte),
        }
    }
    fields.push((field.into(), was_quoted));
    fields
}
