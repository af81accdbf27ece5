//! Functions of text. As in the C locale, only ASCII letters have a case.

use super::{Call, Registry, column_of, done};
use crate::error::Result;
use crate::types::text::{self, check_size, quote_identifier, quote_literal};
use crate::types::{Datum, Type, cast};

/// Returns the byte at which a character begins, or the end.
pub(super) fn offset_of(text: &str, characters: i64) -> usize {
    text.char_indices().nth(characters.max(0) as usize).map_or(text.len(), |(at, _)| at)
}

/// Returns the start and the end, from 0, of `substring(value FROM start FOR length)`.
pub(super) fn span(c: &Call<'_>) -> Result<(i64, i64)> {
    let (start, length) = (c[1].int() - 1, c.get(2).map_or(u32::MAX.into(), Datum::int));
    if length < 0 {
        fail!(SUBSTRING_ERROR, "negative substring length not allowed");
    }
    Ok((start.max(0), (start + length).max(0)))
}

/// Splits text after a number of characters or, if that is negative, before as many at the end.
fn split_at(text: &str, count: i64) -> (&str, &str) {
    text.split_at(offset_of(text, if count < 0 { text.chars().count() as i64 + count } else { count }))
}

fn trimmed(c: &Call<'_>, start: bool, end: bool) -> Result<Datum> {
    let is_trimmed = |character| c.get(1).map_or(" ", Datum::text).contains(character);
    let text = if start { c[0].text().trim_start_matches(is_trimmed) } else { c[0].text() };
    done(if end { text.trim_end_matches(is_trimmed) } else { text })
}

/// Returns the text, cut to a length, and what fills it up to that.
fn padded(c: &Call<'_>) -> Result<[String; 2]> {
    let length = c[1].int().max(0) as usize;
    check_size(length)?;
    let text: String = c[0].text().chars().take(length).collect();
    let fill =
        c.get(2).map_or(" ", Datum::text).chars().cycle().take(length - text.chars().count()).collect();
    Ok([text, fill])
}

fn joined<S: std::borrow::Borrow<str>>(parts: &[S], separator: &str) -> Result<Datum> {
    check_size(parts.iter().map(|part| part.borrow().len() + separator.len()).sum())?;
    done(parts.join(separator))
}

fn concatenated(c: &Call<'_>, first: usize, separator: &str) -> Result<Datum> {
    let present = (first..c.values.len()).filter(|&position| !c[position].is_null());
    joined(&present.map(|position| c.shown(position)).collect::<Vec<_>>(), separator)
}

fn as_text(c: &Call<'_>, position: usize) -> Result<Datum> {
    cast::convert(&c[position], c.ty(position), Type::Text, &c.context.style)
}

fn fields<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    if separator.is_empty() { vec![text] } else { text.split(separator).collect() }
}

fn split(c: &Call<'_>) -> Vec<Datum> {
    let parts = match (c[0].non_null().map_or("", Datum::text), c[1].non_null()) {
        ("", _) => Vec::new(),
        (text, Some(separator)) => fields(text, separator.text()),
        (text, None) => text.split_inclusive(|_| true).collect(),
    };
    let null = c.get(2).and_then(Datum::non_null).map(Datum::text);
    parts.into_iter().map(|part| (Some(part) != null).then_some(part).into()).collect()
}

fn format(c: &Call<'_>) -> Result<Datum> {
    let Some(mut rest) = c[0].non_null().map(Datum::text) else { return Ok(Datum::Null) };
    let mut parts: Vec<String> = Vec::new();
    let mut positions = 1..c.values.len();
    while let Some((before, after)) = rest.split_once('%') {
        let mut next = || match positions.next() {
            Some(position) => Ok(c[position].non_null().map(|_| c.shown(position))),
            None => fail!(INVALID_PARAMETER_VALUE, "too few arguments for format()"),
        };
        parts.push(before.into());
        parts.push(match after.chars().next() {
            Some('%') => "%".into(),
            Some('s') => next()?.unwrap_or_default().into(),
            Some('L') => next()?.map_or("NULL".into(), |text| quote_literal(&text)),
            Some('I') => match next()? {
                Some(name) => quote_identifier(&name),
                None => fail!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier"),
            },
            Some('0'..='9' | '-' | '*') => unsupported!("a position or a width in format()"),
            _ => fail!(INVALID_PARAMETER_VALUE, "unrecognized format() type specifier"),
        });
        rest = &after[1..];
    }
    parts.push(rest.into());
    joined(&parts, "")
}

pub(super) fn register(r: &mut Registry) {
    r.scalar("||(text,text) text", |c| joined(&[c[0].text(), c[1].text()], "")).cheap();
    r.scalar("||(text,anynonarray) text; ||(anynonarray,text) text", |c| {
        joined(&[as_text(c, 0)?.text(), as_text(c, 1)?.text()], "")
    });
    r.scalar("concat(any...) text", |c| concatenated(c, 0, "")).taking_nulls();
    r.scalar("concat_ws(text,any...) text", |c| {
        c[0].non_null().map_or(Ok(Datum::Null), |it| concatenated(c, 1, it.text()))
    })
    .taking_nulls();
    r.scalar("format(text) text; format(text,any...) text", format).taking_nulls();
    r.scalar("length(text) int4; char_length(text) int4; character_length(text) int4", |c| {
        done(c[0].text().chars().count())
    });
    r.scalar("octet_length(text) int4; octet_length(bpchar) int4", |c| done(c[0].text().len()));
    r.scalar("lower(text) text", |c| done(c[0].text().to_ascii_lowercase()));
    r.scalar("upper(text) text", |c| done(c[0].text().to_ascii_uppercase()));
    r.scalar("initcap(text) text", |c| {
        let mut text = c[0].text().to_ascii_lowercase().into_bytes();
        text.split_mut(|byte| !byte.is_ascii_alphanumeric())
            .filter_map(<[u8]>::first_mut)
            .for_each(u8::make_ascii_uppercase);
        done(text::utf8(&text)?)
    });
    let substrings = "substring(text,int4) text; substring(text,int4,int4) text";
    r.scalar(&format!("{substrings}; {}", substrings.replace("substring", "substr")), |c| {
        let ((start, end), text) = (span(c)?, c[0].text());
        done(&text[offset_of(text, start)..offset_of(text, end)])
    });
    r.scalar("left(text,int4) text", |c| done(split_at(c[0].text(), c[1].int()).0));
    r.scalar("right(text,int4) text", |c| {
        done(if c[1].int() == 0 { "" } else { split_at(c[0].text(), -c[1].int()).1 })
    });
    r.scalar("position(text,text) int4; strpos(text,text) int4", |c| {
        done(c[0].text().find(c[1].text()).map_or(0, |at| c[0].text()[..at].chars().count() + 1))
    });
    r.scalar("starts_with(text,text) bool; ^@(text,text) bool", |c| {
        done(c[0].text().starts_with(c[1].text()))
    });
    r.scalar("btrim(text) text; btrim(text,text) text", |c| trimmed(c, true, true));
    r.scalar("ltrim(text) text; ltrim(text,text) text", |c| trimmed(c, true, false));
    r.scalar("rtrim(text) text; rtrim(text,text) text", |c| trimmed(c, false, true));
    r.scalar("lpad(text,int4) text; lpad(text,int4,text) text", |c| {
        padded(c).map(|[text, fill]| (fill + &text).into())
    });
    r.scalar("rpad(text,int4) text; rpad(text,int4,text) text", |c| done(padded(c)?.concat()));
    r.scalar("replace(text,text,text) text", |c| joined(&fields(c[0].text(), c[1].text()), c[2].text()));
    r.scalar("overlay(text,text,int4) text; overlay(text,text,int4,int4) text", |c| {
        let (text, new, start) = (c[0].text(), c[1].text(), c[2].int() - 1);
        if start < 0 {
            fail!(SUBSTRING_ERROR, "negative substring length not allowed");
        }
        let end = start + c.get(3).map_or(new.chars().count() as i64, Datum::int);
        joined(&[&text[..offset_of(text, start)], new, &text[offset_of(text, end)..]], "")
    });
    r.scalar("translate(text,text,text) text", |c| {
        let translate = |character| match c[1].text().chars().position(|from| from == character) {
            Some(position) => c[2].text().chars().nth(position),
            None => Some(character),
        };
        done(c[0].text().chars().filter_map(translate).collect::<String>())
    });
    r.scalar("repeat(text,int4) text", |c| {
        check_size(c[0].text().len() * c[1].int().max(0) as usize)?;
        done(c[0].text().repeat(c[1].int().max(0) as usize))
    });
    r.scalar("reverse(text) text", |c| done(c[0].text().chars().rev().collect::<String>()));
    r.scalar("split_part(text,text,int4) text", |c| {
        let fields = fields(c[0].text(), c[1].text());
        match c[2].int() {
            0 => fail!(INVALID_PARAMETER_VALUE, "field position must not be zero"),
            from_end @ ..0 => done(fields.iter().nth_back((-from_end - 1) as usize).copied().unwrap_or("")),
            number => done(fields.get(number as usize - 1).copied().unwrap_or("")),
        }
    });
    r.scalar("string_to_array(text,text) text[]; string_to_array(text,text,text) text[]", |c| {
        done(c[0].non_null().map(|_| Datum::Array(split(c))))
    })
    .taking_nulls();
    r.set("string_to_table(text,text) text; string_to_table(text,text,text) text", |c| column_of(split(c)))
        .taking_nulls();
    r.scalar("ascii(text) int4", |c| done(c[0].text().chars().next().map_or(0, u32::from)));
    r.scalar("chr(int4) text", |c| match u32::try_from(c[0].int()).map(char::from_u32) {
        Err(_) => fail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        Ok(None | Some('\0')) => fail!(PROGRAM_LIMIT_EXCEEDED, "requested character is not valid"),
        Ok(Some(character)) => done(character.to_string()),
    });
    r.scalar("to_hex(int4) text", |c| done(format!("{:x}", c[0].int() as i32)));
    r.scalar("to_hex(int8) text", |c| done(format!("{:x}", c[0].int())));
    r.scalar("quote_ident(text) text", |c| done(quote_identifier(c[0].text())));
    r.scalar("quote_literal(any) text", |c| done(quote_literal(as_text(c, 0)?.text())));
    r.scalar("quote_nullable(any) text", |c| {
        if c[0].is_null() { done("NULL") } else { done(quote_literal(as_text(c, 0)?.text())) }
    })
    .taking_nulls();
}
