//! Arrays as text.

use super::{Datum, Style, Type, text};
use crate::error::Result;

/// Returns the text of each element of `{a,"b c",NULL}`.
pub fn split(text: &str) -> Result<Vec<Option<String>>> {
    let malformed = || error!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{text}\"");
    if text.trim_ascii().starts_with('[') && text.contains("]=") {
        unsupported!("an array with bounds");
    }
    let inside = text.trim_ascii().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let mut characters = inside.ok_or_else(malformed)?.trim_ascii().chars().peekable();
    let mut elements = Vec::new();
    let mut has_more = characters.peek().is_some();
    while has_more {
        while characters.next_if(char::is_ascii_whitespace).is_some() {}
        let is_quoted = characters.next_if_eq(&'"').is_some();
        let mut element = String::new();
        loop {
            match characters.next_if(|&next| is_quoted || next != ',') {
                Some('\\') => element.push(characters.next().ok_or_else(malformed)?),
                Some('"') if is_quoted => break,
                Some('{') if !is_quoted => unsupported!("an array of more than one dimension"),
                Some('"' | '}') if !is_quoted => return Err(malformed()),
                Some(character) => element.push(character),
                None if is_quoted || element.is_empty() => return Err(malformed()),
                None => break,
            }
        }
        while characters.next_if(char::is_ascii_whitespace).is_some() {}
        has_more = characters.next_if_eq(&',').is_some();
        let bare = element.trim_ascii_end();
        elements.push(match is_quoted {
            true => Some(element),
            false => (!bare.eq_ignore_ascii_case("null")).then(|| bare.to_owned()),
        });
    }
    if characters.next().is_some() { Err(malformed()) } else { Ok(elements) }
}

pub fn format(elements: &[Datum], ty: Type, style: &Style) -> String {
    let element_type = ty.element().unwrap_or(Type::Int4);
    let texts = elements.iter().map(|element| {
        let Some(element) = element.non_null() else { return "NULL".into() };
        let text = text::format(element, element_type, style);
        let is_special = |character: char| "{},\"\\".contains(character) || character.is_ascii_whitespace();
        if text.is_empty() || text.contains(is_special) || text.eq_ignore_ascii_case("null") {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        } else {
            text.into_owned()
        }
    });
    let texts: Vec<String> = texts.collect();
    match ty {
        Type::Array(_) => format!("{{{}}}", texts.join(",")),
        Type::Expanded(_) => format!("({})", texts.join(",")),
        _ => texts.join(" "),
    }
}
