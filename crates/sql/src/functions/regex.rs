//! PostgreSQL's regular expressions, on a library whose syntax and choice of match differ from them.
//!
//! Of the matches that start first, PostgreSQL takes the longest or, if the first quantifier is lazy,
//! the shortest. The library takes the first that it finds, so where that can differ, it is asked twice more.

use std::iter::Peekable;
use std::str::Chars;

use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, meta};

use crate::error::{Error, Result};

const WORD: &str = "0-9A-Za-z_";

pub struct Regex {
    first: meta::Regex,
    /// Finds where a match ends, and then its groups given both ends.
    exact: Option<(meta::Regex, meta::Regex)>,
    is_lazy: bool,
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression").with_detail(cause)
}

fn literal(character: char) -> String {
    format!("\\x{{{:x}}}", u32::from(character))
}

/// Rewrites a pattern in the library's syntax.
struct Translation<'a> {
    rest: Peekable<Chars<'a>>,
    ignores_case: bool,
    is_by_line: bool,
    out: String,
    /// For each quantifier, whether it is lazy.
    quantifiers: Vec<bool>,
    has_branches: bool,
}

impl Translation<'_> {
    fn run(&mut self) -> Result<()> {
        while let Some(character) = self.rest.next() {
            let part = match character {
                '\\' => self.escape(false)?,
                '[' => self.class()?,
                '(' if self.rest.next_if_eq(&'?').is_some() => match self.rest.next() {
                    Some(':') => "(?:".into(),
                    _ => unsupported!("a look-around or an inner option in a regular expression"),
                },
                '*' | '+' | '?' => self.quantifier(character.into()),
                '{' if self.rest.peek().is_some_and(char::is_ascii_digit) => {
                    let bounds: String = self.rest.by_ref().take_while(|&next| next != '}').collect();
                    self.quantifier(format!("{{{bounds}}}"))
                }
                '(' | ')' | '^' | '$' | '.' | '|' => character.into(),
                _ => format!("[{}]", self.range(character, character)),
            };
            self.has_branches |= character == '|';
            self.out.push_str(&part);
        }
        Ok(())
    }

    fn quantifier(&mut self, text: String) -> String {
        let lazy = self.rest.next_if_eq(&'?');
        self.quantifiers.push(lazy.is_some());
        text + if lazy.is_some() { "?" } else { "" }
    }

    /// Returns the inside of a class for a range, with the other case of its ASCII letters if need be.
    fn range(&self, first: char, last: char) -> String {
        let letters =
            (first..=last.min('z')).filter(|letter| self.ignores_case && letter.is_ascii_alphabetic());
        let others: String = letters.map(|letter| char::from(letter as u8 ^ 0x20)).collect();
        format!("{}-{}{others}", literal(first), literal(last))
    }

    fn escape(&mut self, is_in_class: bool) -> Result<String> {
        let character = self.rest.next().ok_or_else(|| invalid("it ends in a backslash"))?;
        Ok(match character {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => {
                let members = match character.to_ascii_lowercase() {
                    'd' => "0-9",
                    's' => "[:space:]",
                    _ => WORD,
                };
                format!("[{}{members}]", if character.is_uppercase() { "^" } else { "" })
            }
            'n' | 'r' | 't' | 'f' | 'v' | 'a' => format!("\\{character}"),
            'b' => literal('\x08'),
            'B' => literal('\\'),
            'A' | 'Z' | 'y' | 'Y' | 'm' | 'M' if !is_in_class => {
                let position = "AZyYmM".find(character).unwrap_or(0);
                format!("(?-u:{})", [r"\A", r"\z", r"\b", r"\B", r"\b{start}", r"\b{end}"][position])
            }
            '0'..='9' | 'x' | 'u' | 'U' | 'c' | 'e' => unsupported!("\\{character} in a regular expression"),
            _ if character.is_ascii_alphabetic() => return Err(invalid("invalid escape sequence")),
            _ => literal(character),
        })
    }

    fn class(&mut self) -> Result<String> {
        let negation = if self.is_by_line { "^\\n" } else { "^" };
        let mut class = String::from(self.rest.next_if_eq(&'^').map_or("", |_| negation));
        let start = class.len();
        loop {
            let character = self.rest.next().ok_or_else(|| invalid("brackets are not balanced"))?;
            let mut ahead = self.rest.clone();
            class += &match (character, ahead.next(), ahead.next()) {
                (']', ..) if class.len() > start => return Ok(format!("[{class}]")),
                ('\\', ..) => self.escape(true)?,
                ('[', Some(':'), _) => {
                    match self.rest.by_ref().take_while(|&next| next != ']').collect::<String>() {
                        name if self.ignores_case && [":upper:", ":lower:"].contains(&name.as_str()) => {
                            "[:alpha:]".into()
                        }
                        name if name.contains(['<', '>']) => {
                            unsupported!("[[{name}]] in a regular expression")
                        }
                        name => format!("[{name}]"),
                    }
                }
                ('[', Some('.' | '='), _) => unsupported!("a collating element in a regular expression"),
                (_, Some('-'), Some(last)) if last != ']' && last != '\\' => {
                    self.rest = ahead;
                    self.range(character, last)
                }
                _ => self.range(character, character),
            };
        }
    }
}

impl Regex {
    pub fn new(pattern: &str, flags: &str) -> Result<Regex> {
        let is_letters =
            |(letters, _): &(&str, &str)| letters.bytes().all(|letter| letter.is_ascii_lowercase());
        let embedded = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')')).filter(is_letters);
        let (more_flags, pattern) = embedded.unwrap_or(("", pattern));
        let (mut ignores_case, mut is_by_line) = (false, false);
        for flag in flags.chars().chain(more_flags.chars()) {
            match flag {
                'i' | 'c' => ignores_case = flag == 'i',
                'n' | 'm' | 's' => is_by_line = flag != 's',
                'g' => {}
                'b' | 'e' | 'p' | 'q' | 't' | 'w' | 'x' => {
                    unsupported!("the regular expression option {flag}")
                }
                _ => fail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{flag}\""),
            }
        }
        let (rest, out, quantifiers) = (pattern.chars().peekable(), String::new(), Vec::new());
        let mut translation =
            Translation { rest, ignores_case, is_by_line, out, quantifiers, has_branches: false };
        translation.run()?;
        let Translation { out, quantifiers, has_branches, .. } = translation;
        let build = |pattern: &str, kind| {
            let syntax = syntax::Config::new()
                .dot_matches_new_line(!is_by_line)
                .multi_line(is_by_line)
                .nest_limit(100);
            meta::Builder::new()
                .configure(meta::Config::new().match_kind(kind))
                .syntax(syntax)
                .build(pattern)
                .map_err(invalid)
        };
        let first = build(&out, MatchKind::LeftmostFirst)?;
        let exact = match has_branches || quantifiers.len() > 1 {
            true => Some((
                build(&out, MatchKind::All)?,
                build(&format!("(?:{out})\\z"), MatchKind::LeftmostFirst)?,
            )),
            false => None,
        };
        Ok(Regex { first, exact, is_lazy: !has_branches && quantifiers.first() == Some(&true) })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    /// Finds the first match at or after a byte.
    pub fn find(&self, text: &str, from: usize) -> Option<Captures> {
        let mut captures = self.first.create_captures();
        self.first.search_captures(&Input::new(text).range(from..), &mut captures);
        let found = captures.get_match()?;
        if let Some((ends, groups)) = &self.exact {
            let at_start = |text| Input::new(text).range(found.start()..).anchored(Anchored::Yes);
            let end = ends.search_half(&at_start(text).earliest(self.is_lazy))?.offset();
            if end != found.end() {
                groups.search_captures(&at_start(&text[..end]), &mut captures);
            }
        }
        captures.is_match().then_some(captures)
    }

    /// Finds each match in turn. After an empty one, the search moves on by a character.
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Captures> + 'a {
        std::iter::successors(self.find(text, 0), |last| {
            let last = last.get_match()?;
            let step = if last.is_empty() { text[last.end()..].chars().next()?.len_utf8() } else { 0 };
            self.find(text, last.end() + step)
        })
    }
}
