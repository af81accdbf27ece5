//! Finds the lines on which a statement may end.
//!
//! PostgreSQL's parser needs a whole statement, and COPY data between statements is not SQL. So, like
//! psql, the reader follows quotes and comments itself, just far enough to see the closing semicolon.

/// Where the scan is, carried from one line to the next.
#[derive(Default)]
pub(super) struct Quoting {
    inside: Inside,
    /// Whether anything but blanks and comments has followed the last semicolon.
    unfinished: bool,
}

#[derive(Default)]
enum Inside {
    #[default]
    Code,
    /// A string or a quoted name.
    Quotes { quote: u8, backslash_escapes: bool },
    /// A dollar-quoted string, with its delimiter.
    Dollars(Vec<u8>),
    /// Block comments, which nest.
    Comments { depth: usize },
}

impl Quoting {
    /// Returns whether everything scanned so far is closed by a semicolon.
    pub(super) fn is_closed(&self) -> bool {
        matches!(self.inside, Inside::Code) && !self.unfinished
    }

    /// Scans one line. `standard_strings` is the setting `standard_conforming_strings`.
    pub(super) fn scan(&mut self, mut rest: &[u8], standard_strings: bool) {
        while !rest.is_empty() {
            let consumed = match &self.inside {
                Inside::Code => self.scan_code(rest, standard_strings),
                Inside::Quotes { quote, backslash_escapes } => {
                    self.scan_quotes(rest, *quote, *backslash_escapes)
                }
                Inside::Dollars(delimiter) => {
                    let Some(at) = memchr::memmem::find(rest, delimiter) else { return };
                    let consumed = at + delimiter.len();
                    self.inside = Inside::Code;
                    consumed
                }
                Inside::Comments { depth } => self.scan_comments(rest, *depth),
            };
            rest = rest.get(consumed..).unwrap_or_default();
        }
    }

    fn scan_code(&mut self, rest: &[u8], standard_strings: bool) -> usize {
        let quotes = |quote, backslash_escapes| Inside::Quotes { quote, backslash_escapes };
        let (inside, consumed) = match rest {
            [b'-', b'-', ..] => return rest.len(),
            [b'/', b'*', ..] => {
                self.inside = Inside::Comments { depth: 1 };
                return 2;
            }
            [b';', ..] => {
                self.unfinished = false;
                return 1;
            }
            [blank, ..] if blank.is_ascii_whitespace() => return 1,
            [b'e' | b'E', b'\'', ..] => (quotes(b'\'', true), 2),
            [b'\'', ..] => (quotes(b'\'', !standard_strings), 1),
            [b'"', ..] => (quotes(b'"', false), 1),
            [b'$', tag @ ..] => {
                let length = tag.iter().take_while(|byte| is_word(**byte)).count();
                match tag.get(length) {
                    Some(b'$') => (Inside::Dollars(rest[..length + 2].to_vec()), length + 2),
                    _ => (Inside::Code, 1),
                }
            }
            // A word is taken whole, so that an `e` or a `$` within it starts no string.
            _ => {
                let length = rest.iter().take_while(|byte| is_word(**byte) || **byte == b'$').count();
                (Inside::Code, length.max(1))
            }
        };
        self.inside = inside;
        self.unfinished = true;
        consumed
    }

    fn scan_quotes(&mut self, rest: &[u8], quote: u8, backslash_escapes: bool) -> usize {
        let escape = if backslash_escapes { b'\\' } else { quote };
        let Some(at) = memchr::memchr2(quote, escape, rest) else { return rest.len() };
        if rest[at] != quote || rest.get(at + 1) == Some(&quote) {
            return at + 2;
        }
        self.inside = Inside::Code;
        at + 1
    }

    fn scan_comments(&mut self, rest: &[u8], depth: usize) -> usize {
        self.inside = match rest {
            [b'/', b'*', ..] => Inside::Comments { depth: depth + 1 },
            [b'*', b'/', ..] if depth == 1 => Inside::Code,
            [b'*', b'/', ..] => Inside::Comments { depth: depth - 1 },
            _ => return 1,
        };
        2
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}
