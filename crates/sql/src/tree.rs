//! Parsing, and small questions about the trees that come of it.

use pg_query::protobuf::a_const::Val;
use pg_query::protobuf::{DefElem, RangeVar, TypeName};
use pg_query::{Node, NodeEnum};

use crate::error::{Error, Result};
use crate::types::{MODIFIER_OFFSET, Type, UNMODIFIED, text};

/// Parsing more text than this may take a millisecond.
const TEXT_BYTES_INLINE_MAX: usize = 8 << 10;

pub fn parse(text: &str) -> Result<Vec<NodeEnum>> {
    match dolmen_raft::blocking::run_if(text.len() > TEXT_BYTES_INLINE_MAX, || pg_query::parse(text, 0)) {
        Ok(parsed) => {
            Ok(parsed.protobuf.stmts.into_iter().filter_map(|statement| statement.stmt?.node).collect())
        }
        Err(pg_query::Error::Parse(message)) => Err(parse_error(message)),
        // The tree's decoder stops at a depth of a hundred, which bounds every later recursion.
        Err(_) => Err(too_deep()),
    }
}

fn too_deep() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "the statement is nested too deeply")
}

fn parse_error(message: String) -> Error {
    match message.split(" at or near").next().unwrap_or_default() {
        cause
            if ["stack depth", "memory exhausted", "too deep", "serializ"]
                .iter()
                .any(|it| cause.contains(it)) =>
        {
            too_deep()
        }
        cause if cause.contains("invalid byte sequence") => error!(CHARACTER_NOT_IN_REPERTOIRE, "{message}"),
        _ => error!(SYNTAX_ERROR, "{message}"),
    }
}

/// Parses the text of one expression.
pub fn parse_expression(text: &str) -> Result<Node> {
    if let [NodeEnum::SelectStmt(select)] = &parse(&format!("SELECT {text}"))?[..]
        && let [target] = &select.target_list[..]
        && let NodeEnum::ResTarget(target) = kind(target)?
    {
        return Ok(required(&target.val)?.clone());
    }
    fail!(SYNTAX_ERROR, "\"{text}\" is not one expression")
}

/// Returns the text of an expression.
pub fn deparse_expression(value: &Node) -> Result<String> {
    let mut select = parse("SELECT 1")?.remove(0);
    if let NodeEnum::SelectStmt(select) = &mut select
        && let Some(NodeEnum::ResTarget(target)) = &mut select.target_list[0].node
    {
        target.val = Some(Box::new(value.clone()));
    }
    let text = select.deparse(Default::default()).map_err(|cause| error!(INTERNAL_ERROR, "{cause}"))?;
    Ok(text.trim_start_matches("SELECT ").into())
}

fn incomplete() -> Error {
    error!(SYNTAX_ERROR, "the statement is incomplete")
}

pub fn kind(node: &Node) -> Result<&NodeEnum> {
    node.node.as_ref().ok_or_else(incomplete)
}

pub fn required<T>(part: &Option<T>) -> Result<&T::Target>
where
    T: std::ops::Deref,
{
    part.as_deref().ok_or_else(incomplete)
}

pub fn present<T>(part: &Option<T>) -> Result<&T> {
    part.as_ref().ok_or_else(incomplete)
}

/// Returns a node as the variant that the grammar allows in its place.
macro_rules! node {
    ($variant:ident, $node:expr) => {
        match $crate::tree::kind($node)? {
            pg_query::NodeEnum::$variant(node) => node,
            other => unsupported!("{} in this place", $crate::tree::describe(other)),
        }
    };
}

/// Names a construct by its kind of node: `CreateViewStmt` is `CREATE VIEW`.
pub fn describe(node: &NodeEnum) -> String {
    struct FirstWord(String);
    impl std::fmt::Write for FirstWord {
        fn write_str(&mut self, word: &str) -> std::fmt::Result {
            self.0 = word.into();
            Err(std::fmt::Error)
        }
    }
    let mut name = FirstWord(String::new());
    _ = std::fmt::write(&mut name, format_args!("{node:?}"));
    in_words(match name.0.trim_end_matches("Stmt") {
        "View" => "CreateView",
        "CreateTrig" => "CreateTrigger",
        "Createdb" => "CreateDatabase",
        "Dropdb" => "DropDatabase",
        "RangeTableSample" => "Tablesample",
        other => other,
    })
}

/// Turns `AddColumn` into `ADD COLUMN`.
pub fn in_words(name: &str) -> String {
    let spaced =
        name.chars().flat_map(|letter| [letter.is_uppercase().then_some(' '), Some(letter)]).flatten();
    spaced.collect::<String>().trim().to_uppercase()
}

pub fn word(node: &Node) -> Option<&str> {
    if let Some(NodeEnum::String(word)) = &node.node { Some(&word.sval) } else { None }
}

pub fn words(nodes: &[Node]) -> Vec<&str> {
    nodes.iter().filter_map(word).collect()
}

/// Returns the name of a function, an operator or a type, all of which are built in.
pub fn builtin_name(parts: &[Node]) -> Result<&str> {
    match words(parts)[..] {
        [name] | ["pg_catalog" | "information_schema", name] => Ok(name),
        [schema, name] => fail!(UNDEFINED_FUNCTION, "{schema}.{name} does not exist"),
        _ => fail!(SYNTAX_ERROR, "improper qualified name"),
    }
}

/// Returns a constant or a word as text.
pub fn literal(node: &Node) -> Option<String> {
    Some(match node.node.as_ref()? {
        NodeEnum::AConst(constant) => match constant.val.as_ref()? {
            Val::Sval(text) => text.sval.clone(),
            Val::Ival(number) => number.ival.to_string(),
            Val::Fval(number) => number.fval.clone(),
            Val::Boolval(value) => value.boolval.to_string(),
            Val::Bsval(_) => return None,
        },
        NodeEnum::String(word) => word.sval.clone(),
        NodeEnum::Integer(number) => number.ival.to_string(),
        NodeEnum::Float(number) => number.fval.clone(),
        NodeEnum::Boolean(value) => value.boolval.to_string(),
        _ => return None,
    })
}

pub fn options(nodes: &[Node]) -> impl Iterator<Item = &DefElem> {
    nodes.iter().filter_map(|node| {
        if let Some(NodeEnum::DefElem(option)) = &node.node { Some(&**option) } else { None }
    })
}

pub fn option_text(option: &DefElem) -> Option<String> {
    literal(option.arg.as_ref()?)
}

/// Returns an option that is on unless it has a value that says otherwise.
pub fn option_flag(option: &DefElem) -> Result<bool> {
    let flag = option_text(option).map_or(Some(true), |text| text::boolean(&text));
    flag.ok_or_else(|| error!(SYNTAX_ERROR, "{} requires a Boolean value", option.defname))
}

/// Parses a relation's name as it is written inside a string.
pub fn relation_named(text: &str) -> Result<RangeVar> {
    let invalid = || error!(INVALID_NAME, "invalid name syntax");
    let (mut parts, mut is_quoted) = (vec![String::new()], false);
    let mut characters = text.trim().chars().peekable();
    while let (Some(character), Some(part)) = (characters.next(), parts.last_mut()) {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push(character),
            '.' => parts.push(String::new()),
            ' ' => return Err(invalid()),
            _ => part.push(character.to_ascii_lowercase()),
        }
    }
    if is_quoted || parts.iter().any(String::is_empty) { Err(invalid()) } else { Ok(relation_of(&parts)) }
}

pub fn relation_of(parts: &[impl AsRef<str>]) -> RangeVar {
    let [relname, schemaname, catalogname] =
        [0, 1, 2].map(|back| parts.iter().nth_back(back).map_or("", AsRef::as_ref).into());
    RangeVar { relname, schemaname, catalogname, ..Default::default() }
}

/// Returns a type and its modifier.
pub fn type_named(name: &TypeName) -> Result<(Type, i32)> {
    let word = words(&name.names).pop().unwrap_or_default();
    let Some(ty) = Type::named(word).filter(|ty| ty.category() != 'P' || *ty == Type::Void) else {
        if crate::functions::exists_in_postgresql(word) {
            unsupported!("the type {word}");
        }
        fail!(UNDEFINED_OBJECT, "type \"{word}\" does not exist");
    };
    let sizes: Option<Vec<i32>> = name.typmods.iter().map(|size| literal(size)?.parse().ok()).collect();
    let modifier = match (ty, sizes.as_deref()) {
        (_, Some([])) => UNMODIFIED,
        _ if !name.array_bounds.is_empty() => unsupported!("an array whose elements have a length"),
        (Type::Varchar | Type::Bpchar, Some(&[length @ 1..=10_485_760])) => length + MODIFIER_OFFSET,
        (Type::Numeric, Some(&[precision @ 1..=1000])) => (precision << 16) + MODIFIER_OFFSET,
        (Type::Numeric, Some(&[precision @ 1..=1000, scale @ 0..=1000])) => {
            (precision << 16 | scale) + MODIFIER_OFFSET
        }
        (Type::Timestamp | Type::TimestampTz, Some(&[precision @ 0..=i32::MAX])) => precision.min(6),
        (Type::Interval, _) | (Type::Numeric, Some([1..=1000, i32::MIN..=-1])) => {
            unsupported!("this modifier of type {ty}")
        }
        (Type::Varchar | Type::Bpchar | Type::Numeric, _) => {
            fail!(INVALID_PARAMETER_VALUE, "invalid size for type {ty}")
        }
        _ => fail!(SYNTAX_ERROR, "type modifier is not allowed for type \"{word}\""),
    };
    Ok((if name.array_bounds.is_empty() { ty } else { ty.array()? }, modifier))
}

/// Returns the heading that an expression has without `AS`.
pub fn heading(node: &Node) -> String {
    name_of(node).map_or("?column?".into(), |(name, _)| name)
}

/// Returns a name, and whether it is one that a cast or a `CASE` around it keeps.
fn name_of(node: &Node) -> Option<(String, bool)> {
    use pg_query::protobuf::{AExprKind, MinMaxOp, SubLinkType};
    let strong = |name: &str| Some((name.to_owned(), true));
    let inner = |node: &Option<Box<Node>>| name_of(node.as_ref()?).filter(|(_, is_strong)| *is_strong);
    match node.node.as_ref()? {
        NodeEnum::ColumnRef(column) => strong(words(&column.fields).pop()?),
        NodeEnum::AIndirection(path) => {
            words(&path.indirection).pop().map_or_else(|| name_of(path.arg.as_ref()?), strong)
        }
        NodeEnum::FuncCall(call) => strong(words(&call.funcname).pop()?),
        NodeEnum::AExpr(operation) if operation.kind() == AExprKind::AexprNullif => strong("nullif"),
        NodeEnum::TypeCast(cast) => {
            inner(&cast.arg).or_else(|| Some((words(&cast.type_name.as_ref()?.names).pop()?.into(), false)))
        }
        NodeEnum::CollateClause(clause) => name_of(clause.arg.as_ref()?),
        NodeEnum::CaseExpr(case) => inner(&case.defresult).or(Some(("case".into(), false))),
        NodeEnum::AArrayExpr(_) => strong("array"),
        NodeEnum::CoalesceExpr(_) => strong("coalesce"),
        NodeEnum::MinMaxExpr(call) => {
            strong(if call.op() == MinMaxOp::IsGreatest { "greatest" } else { "least" })
        }
        NodeEnum::SqlvalueFunction(call) => strong(&value_function(call.op())),
        NodeEnum::SubLink(link) => match (link.sub_link_type(), link.subselect.as_ref()?.node.as_ref()?) {
            (SubLinkType::ExistsSublink, _) => strong("exists"),
            (SubLinkType::ArraySublink, _) => strong("array"),
            (SubLinkType::ExprSublink, NodeEnum::SelectStmt(select)) => {
                let first = std::iter::successors(Some(select), |select| select.larg.as_ref()).last()?;
                match first.target_list.first().and_then(|target| target.node.as_ref()) {
                    Some(NodeEnum::ResTarget(target)) if target.name.is_empty() => {
                        strong(&heading(target.val.as_ref()?))
                    }
                    Some(NodeEnum::ResTarget(target)) => strong(&target.name),
                    _ => strong("column1"),
                }
            }
            _ => None,
        },
        _ => None,
    }
}

/// Returns the keyword of a function without parentheses, such as `current_date`.
pub fn value_function(op: pg_query::protobuf::SqlValueFunctionOp) -> String {
    op.as_str_name().trim_start_matches("SVFOP_").trim_end_matches("_N").to_lowercase()
}
