//! Small questions about PostgreSQL's parse trees.

use dolmen_model::layout::SqlType;
use pg_query::protobuf::a_const::Val;
use pg_query::protobuf::{AConst, FuncCall, RangeVar, SelectStmt, TypeName};
use pg_query::{Node, NodeEnum};

use crate::columns;

/// Returns the name that a node holds: a word, a column of an INSERT, or a column of an index.
pub(super) fn name(node: &Node) -> Option<&str> {
    match node.node.as_ref()? {
        NodeEnum::String(word) => Some(&word.sval),
        NodeEnum::ResTarget(target) if target.indirection.is_empty() => Some(&target.name),
        NodeEnum::IndexElem(element) => Some(&element.name),
        _ => None,
    }
}

/// Returns the names that the nodes hold, if all do.
pub(super) fn names(nodes: &[Node]) -> Option<Vec<&str>> {
    nodes.iter().map(name).collect()
}

pub(super) fn constant(node: &Node) -> Option<&AConst> {
    match node.node.as_ref()? {
        NodeEnum::AConst(constant) => Some(constant),
        _ => None,
    }
}

/// Returns a string, number or boolean as text.
pub(super) fn constant_text(node: &Node) -> Option<String> {
    match constant(node)?.val.as_ref()? {
        Val::Sval(string) => Some(string.sval.clone()),
        Val::Ival(integer) => Some(integer.ival.to_string()),
        // The parser keeps integers of more than 32 bits as the text of a float.
        Val::Fval(float) => Some(float.fval.clone()),
        Val::Boolval(boolean) => Some(boolean.boolval.to_string()),
        Val::Bsval(_) => None,
    }
}

/// Returns the type among those that Dolmen stores which holds every value of this one in the same form.
pub(super) fn sql_type(type_name: &TypeName) -> Option<SqlType> {
    if !type_name.array_bounds.is_empty() {
        return None;
    }
    let length = type_name.typmods.first().and_then(constant_text).and_then(|text| text.parse().ok());
    columns::type_named(name(type_name.names.last()?)?, length)
}

/// Returns the function in `SELECT f(...)` or `SELECT * FROM f(...)`.
pub(super) fn sole_call(select: &SelectStmt) -> Option<&FuncCall> {
    if select.with_clause.is_some() || select.into_clause.is_some() {
        return None;
    }
    let [Node { node: Some(NodeEnum::ResTarget(target)) }] = select.target_list.as_slice() else {
        return None;
    };
    let call = match (target.val.as_ref()?.node.as_ref()?, select.from_clause.as_slice()) {
        (NodeEnum::ColumnRef(_), [Node { node: Some(NodeEnum::RangeFunction(from)) }]) => {
            let [Node { node: Some(NodeEnum::List(list)) }] = from.functions.as_slice() else { return None };
            list.items.first()?.node.as_ref()?
        }
        (call, _) => call,
    };
    match call {
        NodeEnum::FuncCall(call) => Some(call),
        _ => None,
    }
}

/// Parses a relation's name as it is written within a string, such as `"public"."druid_audit_id_seq"`.
pub(super) fn relation_named(text: &str) -> Option<RangeVar> {
    const NAME_BYTES_MAX: usize = 400;
    if text.len() > NAME_BYTES_MAX {
        return None;
    }
    let mut parsed = pg_query::parse(&format!("ALTER SEQUENCE {text} RESTART"), 0).ok()?;
    match parsed.protobuf.stmts.pop()?.stmt?.node? {
        NodeEnum::AlterSeqStmt(statement) => statement.sequence,
        _ => None,
    }
}
