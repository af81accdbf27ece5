//! The rows of `INSERT ... VALUES`.

use dolmen_model::layout::SqlType;
use pg_query::protobuf::a_const::Val;
use pg_query::protobuf::{InsertStmt, OnConflictAction};
use pg_query::{Node, NodeEnum};

use super::tree;
use crate::error::Cause;
use crate::{Table, Value, columns, value};

/// Returns the rows of an INSERT, or `None` if it does more than add the rows that it lists.
pub(super) fn rows(insert: &InsertStmt) -> Option<Vec<&[Node]>> {
    let Some(NodeEnum::SelectStmt(select)) = &insert.select_stmt.as_ref()?.node else { return None };
    let only_adds = insert.with_clause.is_none()
        && select.with_clause.is_none()
        && select.limit_count.is_none()
        && select.limit_offset.is_none()
        && insert.on_conflict_clause.iter().all(|on| on.action() == OnConflictAction::OnconflictNothing);
    if !only_adds || select.values_lists.is_empty() {
        return None;
    }
    let rows = select.values_lists.iter().map(|row| match &row.node {
        Some(NodeEnum::List(list)) => Some(list.items.as_slice()),
        _ => None,
    });
    rows.collect()
}

/// Returns the offset of a row's first constant in the statement's text.
pub(super) fn offset(row: &[Node]) -> i32 {
    row.iter().find_map(tree::constant).map_or(0, |constant| constant.location)
}

/// Decodes one row. `crlf` says that the file's lines end in CR LF.
pub(super) fn row(table: &Table, row: &[Node], crlf: bool) -> Result<Vec<Value>, Cause> {
    columns::check_count(table, row.len())?;
    let fields = table.columns.iter().zip(row);
    fields.map(|(column, node)| value::checked(table, column, field(column.sql_type, node, crlf))).collect()
}

fn field(sql_type: SqlType, node: &Node, crlf: bool) -> Result<Value, Cause> {
    let node = without_cast(sql_type, node).unwrap_or(node);
    let not_constant = || "the value is not a constant of the column's type".to_owned();
    match &tree::constant(node).ok_or_else(not_constant)?.val {
        None => Ok(Value::Null),
        Some(Val::Sval(string)) if crlf && string.sval.contains("\r\n") => {
            Err("the value has a line break, which the change to CR LF line ends may have altered; use the \
                 file as pg_dump wrote it, or dump without --inserts"
                .to_owned())
        }
        Some(Val::Sval(string)) => value::parse(sql_type, string.sval.as_bytes()),
        Some(_) if sql_type == SqlType::Bytea => Err(not_constant()),
        Some(_) => value::parse(sql_type, tree::constant_text(node).ok_or_else(not_constant)?.as_bytes()),
    }
}

/// Looks through a cast that changes nothing, as in `'\x00'::bytea`.
fn without_cast(sql_type: SqlType, node: &Node) -> Option<&Node> {
    let Some(NodeEnum::TypeCast(cast)) = &node.node else { return None };
    let type_name = cast.type_name.as_ref()?;
    let harmless = type_name.typmods.is_empty() && columns::same_family(tree::sql_type(type_name)?, sql_type);
    cast.arg.as_deref().filter(|_| harmless)
}
