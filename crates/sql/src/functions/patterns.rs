//! `LIKE`, `SIMILAR TO` and the functions of regular expressions.

use std::sync::Arc;

use regex_automata::util::captures::Captures;

use super::{Call, Regex, Registry, column_of, done};
use crate::error::Result;
use crate::types::{Datum, text};

/// Returns where the character after the one at a byte begins. In a bytea, every byte is a character.
fn next_character(text: &[u8], at: usize, is_text: bool) -> usize {
    at + 1 + text[at + 1..].iter().take_while(|&&byte| is_text && byte & 0xc0 == 0x80).count()
}

/// Matches from the left. After a mismatch it goes back only to the last `%`, which takes one more character.
fn like(c: &Call<'_>, ignores_case: bool) -> Result<bool> {
    let (text, pattern, is_text) = match (&c[0], &c[1]) {
        (Datum::Bytes(text), pattern) => (&text[..], &pattern.bytes()[..], false),
        (text, pattern) => (text.text().as_bytes(), pattern.text().as_bytes(), true),
    };
    let is_same = |a: u8, b: u8| a == b || (ignores_case && a.eq_ignore_ascii_case(&b));
    let (mut at, mut rest) = (0, pattern);
    let mut last_wildcard = None;
    while at < text.len() {
        (at, rest) = match (rest, last_wildcard) {
            ([b'%'], _) => return Ok(true),
            ([b'%', rest @ ..], _) => *last_wildcard.insert((at, rest)),
            ([b'_', rest @ ..], _) => (next_character(text, at, is_text), rest),
            ([b'\\'], _) => fail!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character"),
            ([b'\\', byte, rest @ ..], _) if is_same(*byte, text[at]) => (at + 1, rest),
            ([byte, rest @ ..], _) if *byte != b'\\' && is_same(*byte, text[at]) => (at + 1, rest),
            (_, Some((from, rest))) => {
                c.context.step()?;
                *last_wildcard.insert((next_character(text, from, is_text), rest))
            }
            (_, None) => return Ok(false),
        };
    }
    Ok(rest.iter().all(|&byte| byte == b'%'))
}

/// Rewrites a pattern that has an escape character of its own.
fn with_escape(c: &Call<'_>, plain: impl Fn(char) -> String) -> Result<String> {
    let mut escapes = c.get(1).map_or("\\", Datum::text).chars();
    let escape = escapes.next();
    if escapes.next().is_some() {
        fail!(INVALID_ESCAPE_SEQUENCE, "invalid escape string");
    }
    let (mut characters, mut pattern) = (c[0].text().chars(), String::new());
    while let Some(character) = characters.next() {
        match Some(character) == escape {
            true => pattern.extend(['\\'].into_iter().chain(characters.next())),
            false if character == '\\' => pattern.push_str("\\\\"),
            false => pattern.push_str(&plain(character)),
        }
    }
    Ok(pattern)
}

fn similar_to_regex(c: &Call<'_>) -> Result<Datum> {
    let is_in_class = std::cell::Cell::new(false);
    let pattern = with_escape(c, |character| match character {
        '[' | ']' => {
            is_in_class.set(character == '[');
            character.into()
        }
        _ if is_in_class.get() => character.into(),
        '%' => ".*".into(),
        '_' => ".".into(),
        '(' => "(?:".into(),
        '.' | '^' | '$' => format!("\\{character}"),
        _ => character.into(),
    });
    done(format!("^(?:{})$", pattern?))
}

fn flags<'a>(c: &'a Call<'_>, position: usize) -> &'a str {
    c.get(position).map_or("", Datum::text)
}

fn regex(c: &Call<'_>, flags: &str) -> Result<Arc<Regex>> {
    c.context.regex(c[1].text(), flags)
}

/// Returns the regular expression of a function that has no use for the flag `g`.
fn single(c: &Call<'_>) -> Result<Arc<Regex>> {
    if flags(c, 2).contains('g') {
        fail!(INVALID_PARAMETER_VALUE, "this function does not support the \"global\" option");
    }
    regex(c, flags(c, 2))
}

/// Returns each group, or the whole match if there are none.
fn groups(text: &str, captures: &Captures) -> Vec<Datum> {
    captures
        .iter()
        .skip(usize::from(captures.group_len() > 1))
        .map(|span| span.map(|span| &text[span]).into())
        .collect()
}

fn replace(c: &Call<'_>) -> Result<Datum> {
    let (text, regex) = (c[0].text(), regex(c, flags(c, 3))?);
    let (mut out, mut copied) = (String::new(), 0);
    for captures in regex.find_all(text).take(if flags(c, 3).contains('g') { usize::MAX } else { 1 }) {
        let group = |number| captures.get_group(number).map_or("", |span| &text[span]);
        let whole = captures.get_match().map_or(0..0, |found| found.range());
        out.push_str(&text[std::mem::replace(&mut copied, whole.end)..whole.start]);
        let mut characters = c[2].text().chars().peekable();
        while let Some(character) = characters.next() {
            match characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                Some('\\') | None => out.push(character),
                Some(name) => out.push_str(group(name.to_digit(10).unwrap_or(0) as usize)),
            }
            text::check_size(out.len())?;
        }
    }
    done(out + &text[copied..])
}

fn split(c: &Call<'_>) -> Result<Vec<Datum>> {
    let (text, regex) = (c[0].text(), single(c)?);
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in regex.find_all(text).filter_map(|captures| captures.get_match()) {
        // An empty match at either end, or right after another, separates nothing.
        if found.start() < text.len() && found.end() > start {
            parts.push(text[std::mem::replace(&mut start, found.end())..found.start()].into());
        }
    }
    parts.push(text[start..].into());
    Ok(parts)
}

pub(super) fn register(r: &mut Registry) {
    let operator = |name: &str| format!("{name}(text,text) bool; {name}(bpchar,text) bool");
    r.scalar(&(operator("~~") + "; ~~(bytea,bytea) bool"), |c| done(like(c, false)?));
    r.scalar(&(operator("!~~") + "; !~~(bytea,bytea) bool"), |c| done(!like(c, false)?));
    r.scalar(&operator("~~*"), |c| done(like(c, true)?));
    r.scalar(&operator("!~~*"), |c| done(!like(c, true)?));
    r.scalar("like_escape(text,text) text", |c| done(with_escape(c, String::from)?));
    r.scalar("similar_to_escape(text) text; similar_to_escape(text,text) text", similar_to_regex);

    r.scalar(&operator("~"), |c| done(regex(c, "")?.is_match(c[0].text())));
    r.scalar(&operator("!~"), |c| done(!regex(c, "")?.is_match(c[0].text())));
    r.scalar(&operator("~*"), |c| done(regex(c, "i")?.is_match(c[0].text())));
    r.scalar(&operator("!~*"), |c| done(!regex(c, "i")?.is_match(c[0].text())));
    let with_flags =
        |name: &str, result: &str| format!("{name}(text,text) {result}; {name}(text,text,text) {result}");
    r.scalar(&with_flags("regexp_like", "bool"), |c| done(single(c)?.is_match(c[0].text())));
    r.scalar("regexp_count(text,text) int4", |c| done(single(c)?.find_all(c[0].text()).count()));
    r.scalar("substring(text,text) text", |c| {
        done(single(c)?.find(c[0].text(), 0).map(|found| groups(c[0].text(), &found).swap_remove(0)))
    });
    r.scalar("regexp_substr(text,text) text", |c| {
        done(single(c)?.find(c[0].text(), 0).and_then(|found| Some(&c[0].text()[found.get_group(0)?])))
    });
    r.scalar(&with_flags("regexp_match", "text[]"), |c| {
        done(single(c)?.find(c[0].text(), 0).map(|found| Datum::Array(groups(c[0].text(), &found))))
    });
    r.set(&with_flags("regexp_matches", "text[]"), |c| {
        let (text, regex) = (c[0].text(), regex(c, flags(c, 2))?);
        let found = regex.find_all(text).take(if flags(c, 2).contains('g') { usize::MAX } else { 1 });
        column_of(found.map(|found| Datum::Array(groups(text, &found))).collect())
    });
    r.scalar("regexp_replace(text,text,text) text; regexp_replace(text,text,text,text) text", replace);
    r.scalar(&with_flags("regexp_split_to_array", "text[]"), |c| split(c).map(Datum::Array));
    r.set(&with_flags("regexp_split_to_table", "text"), |c| column_of(split(c)?));
}
