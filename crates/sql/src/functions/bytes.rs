//! Functions of bytea, encodings and hashes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::Digest;

use super::strings::span;
use super::{Registry, done};
use crate::error::Result;
use crate::types::{Datum, text};

const BASE64_LINE: usize = 76;

/// Returns whether an encoding is UTF-8, as opposed to Latin-1.
fn is_utf8(name: &Datum) -> Result<bool> {
    match name.text().to_ascii_uppercase().replace(['-', '_'], "").as_str() {
        "UTF8" | "UNICODE" | "SQLASCII" => Ok(true),
        "LATIN1" | "ISO88591" => Ok(false),
        _ => unsupported!("the encoding {}", name.text()),
    }
}

pub(super) fn register(r: &mut Registry) {
    r.scalar("||(bytea,bytea) bytea", |c| {
        text::check_size(c[0].bytes().len() + c[1].bytes().len())?;
        done([&c[0].bytes()[..], c[1].bytes()].concat())
    });
    r.scalar("length(bytea) int4; octet_length(bytea) int4", |c| done(c[0].bytes().len()));
    let substrings = "substring(bytea,int4) bytea; substring(bytea,int4,int4) bytea";
    r.scalar(&format!("{substrings}; {}", substrings.replace("substring", "substr")), |c| {
        let ((start, end), bytes) = (span(c)?, c[0].bytes());
        done(bytes.slice(bytes.len().min(start as usize)..bytes.len().min(end as usize)))
    });
    r.scalar("position(bytea,bytea) int4", |c| {
        done(memchr::memmem::find(c[0].bytes(), c[1].bytes()).map_or(0, |at| at + 1))
    });
    r.scalar("get_byte(bytea,int4) int4", |c| match c[0].bytes().get(c[1].int() as usize) {
        Some(&byte) => done(i64::from(byte)),
        None => fail!(ARRAY_SUBSCRIPT_ERROR, "index {} out of valid range", c[1].int()),
    });
    r.scalar("convert_from(bytea,name) text", |c| match is_utf8(&c[1])? {
        true => done(text::utf8(c[0].bytes())?),
        false => {
            done(text::utf8(c[0].bytes().iter().copied().map(char::from).collect::<String>().as_bytes())?)
        }
    });
    r.scalar("convert_to(text,name) bytea", |c| match is_utf8(&c[1])? {
        true => done(c[0].text().as_bytes().to_vec()),
        false => match c[0].text().chars().map(u8::try_from).collect::<Result<Vec<u8>, _>>() {
            Ok(bytes) => done(bytes),
            Err(_) => fail!(UNTRANSLATABLE_CHARACTER, "a character has no equivalent in encoding \"LATIN1\""),
        },
    });
    r.scalar("encode(bytea,text) text", |c| match c[1].text().to_ascii_lowercase().as_str() {
        "hex" => done(faster_hex::hex_string(c[0].bytes())),
        "escape" => done(text::escape_bytes(c[0].bytes(), |byte| matches!(byte, 1..0x80))),
        "base64" => {
            let line = |bytes: &[u8]| {
                STANDARD.encode(bytes) + if bytes.len() == BASE64_LINE / 4 * 3 { "\n" } else { "" }
            };
            done(c[0].bytes().chunks(BASE64_LINE / 4 * 3).map(line).collect::<String>())
        }
        other => fail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{other}\""),
    });
    r.scalar("decode(text,text) bytea", |c| match c[1].text().to_ascii_lowercase().as_str() {
        "hex" => text::hex(c[0].text()),
        "escape" => text::escaped_bytes(c[0].text()),
        "base64" => match STANDARD.decode(c[0].text().split_ascii_whitespace().collect::<String>()) {
            Ok(bytes) => done(bytes),
            Err(cause) => fail!(INVALID_PARAMETER_VALUE, "invalid base64: {cause}"),
        },
        other => fail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{other}\""),
    });
    r.scalar("md5(text) text", |c| done(format!("{:x}", md5::compute(c[0].text()))));
    r.scalar("md5(bytea) text", |c| done(format!("{:x}", md5::compute(c[0].bytes()))));
    r.scalar("sha256(bytea) bytea", |c| done(sha2::Sha256::digest(c[0].bytes()).to_vec()));
    r.scalar("sha512(bytea) bytea", |c| done(sha2::Sha512::digest(c[0].bytes()).to_vec()));
}
