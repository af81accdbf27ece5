//! `COPY`, in text and CSV.

mod load;
mod records;

use bytes::{BufMut, BytesMut};
use pg_query::protobuf::{ColumnRef, CopyStmt, ResTarget, SelectStmt, SetOperation};
use pg_query::{Node, NodeEnum};

pub use self::load::Loader;
use crate::error::Result;
use crate::tree;

pub struct Format {
    is_csv: bool,
    delimiter: u8,
    quote: u8,
    escape: u8,
    null: String,
    pub has_header: bool,
    force_quote: Columns,
    force_null: Columns,
    force_not_null: Columns,
}

/// Column names, among which `*` stands for all.
#[derive(Default)]
struct Columns(Vec<String>);

impl Columns {
    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|known| known == name || known == "*")
    }
}

/// Turns `COPY table TO` into `COPY (SELECT) TO`, and leaves any other statement as it is.
pub fn with_query(mut statement: NodeEnum) -> NodeEnum {
    if let NodeEnum::CopyStmt(copy) = &mut statement
        && !copy.is_from
        && let Some(table) = copy.relation.take()
    {
        let node = |node| Node { node: Some(node) };
        let names = if copy.attlist.is_empty() {
            vec![node(NodeEnum::AStar(Default::default()))]
        } else {
            copy.attlist.clone()
        };
        let target = |name| {
            let column = node(NodeEnum::ColumnRef(ColumnRef { fields: vec![name], location: 0 }));
            node(NodeEnum::ResTarget(Box::new(ResTarget {
                val: Some(Box::new(column)),
                ..Default::default()
            })))
        };
        let (target_list, from_clause) =
            (names.into_iter().map(target).collect(), vec![node(NodeEnum::RangeVar(table))]);
        copy.query = Some(Box::new(node(NodeEnum::SelectStmt(Box::new(SelectStmt {
            target_list,
            from_clause,
            op: SetOperation::SetopNone.into(),
            ..Default::default()
        })))));
    }
    statement
}

impl Format {
    pub fn of(copy: &CopyStmt) -> Result<Format> {
        if !copy.filename.is_empty() {
            return Err(error!(
                FEATURE_NOT_SUPPORTED,
                "COPY with a file or a program on the server is not supported"
            )
            .with_hint("Use psql's \\copy."));
        }
        if copy.where_clause.is_some() {
            unsupported!("COPY with WHERE");
        }
        let is_csv = tree::options(&copy.options)
            .any(|it| it.defname == "format" && tree::option_text(it).as_deref() == Some("csv"));
        let (delimiter, null) = if is_csv { (b',', "") } else { (b'\t', "\\N") };
        let (force_quote, force_null, force_not_null) = Default::default();
        let mut format = Format {
            is_csv,
            delimiter,
            quote: b'"',
            escape: 0,
            null: null.into(),
            has_header: false,
            force_quote,
            force_null,
            force_not_null,
        };
        for option in tree::options(&copy.options) {
            let text = tree::option_text(option).unwrap_or_default();
            let byte = || match text.as_bytes() {
                &[byte] if !b"\r\n".contains(&byte) => Ok(byte),
                _ => fail!(
                    FEATURE_NOT_SUPPORTED,
                    "COPY {} must be a single one-byte character",
                    option.defname
                ),
            };
            let columns = || match option.arg.as_ref().and_then(|arg| arg.node.as_ref()) {
                Some(NodeEnum::List(list)) => {
                    Columns(tree::words(&list.items).into_iter().map(Into::into).collect())
                }
                _ => Columns(vec!["*".into()]),
            };
            match (option.defname.as_str(), is_csv) {
                ("format", _) if is_csv || text == "text" => {}
                ("encoding", _) if ["utf8", "utf-8"].contains(&text.to_ascii_lowercase().as_str()) => {}
                ("freeze", _) => {}
                ("delimiter", _) => format.delimiter = byte()?,
                ("null", _) => format.null = text,
                ("header", _) if text != "match" => format.has_header = tree::option_flag(option)?,
                ("quote", true) => format.quote = byte()?,
                ("escape", true) => format.escape = byte()?,
                ("force_quote", true) => format.force_quote = columns(),
                ("force_null", true) => format.force_null = columns(),
                ("force_not_null", true) => format.force_not_null = columns(),
                (name, _) => unsupported!("COPY with {} {text}", name.to_uppercase()),
            }
        }
        format.escape = if format.escape == 0 { format.quote } else { format.escape };
        Ok(format)
    }

    /// Writes one line. Each field comes with its column's name.
    pub fn write<'a>(
        &self,
        fields: impl ExactSizeIterator<Item = (&'a str, Option<impl AsRef<str>>)>,
        is_header: bool,
        out: &mut BytesMut,
    ) {
        let is_alone = fields.len() == 1;
        for (number, (name, field)) in fields.enumerate() {
            out.extend((number > 0).then_some(self.delimiter));
            match field.as_ref().map(AsRef::as_ref) {
                None => out.put_slice(self.null.as_bytes()),
                Some(text) if !self.is_csv => self.write_escaped(text.as_bytes(), out),
                Some(text) => {
                    let is_special = |byte: u8| [self.delimiter, self.quote, b'\r', b'\n'].contains(&byte);
                    let is_forced = !is_header && self.force_quote.has(name);
                    if !(is_forced
                        || text == self.null
                        || text.bytes().any(is_special)
                        || is_alone && text == "\\.")
                    {
                        out.put_slice(text.as_bytes());
                        continue;
                    }
                    let escaped = text.bytes().flat_map(|byte| {
                        [[self.quote, self.escape].contains(&byte).then_some(self.escape), Some(byte)]
                    });
                    out.extend([self.quote].into_iter().chain(escaped.flatten()).chain([self.quote]));
                }
            }
        }
        out.put_u8(b'\n');
    }

    fn write_escaped(&self, text: &[u8], out: &mut BytesMut) {
        let is_special = |byte: &u8| matches!(byte, b'\\' | 8..=13) || *byte == self.delimiter;
        for part in text.split_inclusive(is_special) {
            match part.split_last().filter(|(last, _)| is_special(last)) {
                Some((&last, plain)) => {
                    out.put_slice(plain);
                    out.put_slice(&[
                        b'\\',
                        b"btnvfr".get(usize::from(last.wrapping_sub(8))).copied().unwrap_or(last),
                    ]);
                }
                None => out.put_slice(part),
            }
        }
    }
}
