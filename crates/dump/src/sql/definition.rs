//! Statements that hold no rows: which are followed, which are left out, and which are refused.
//!
//! A kind of statement that is not listed here is refused, because it might change data.

use dolmen_model::layout::TableLayout;
use pg_query::NodeEnum;
use pg_query::protobuf::{
    AlterSeqStmt, AlterTableStmt, AlterTableType, ConstrType, Constraint, IndexStmt, ObjectType,
    TransactionStmtKind,
};

use super::catalog::Catalog;
use super::tree;
use crate::error::Cause;
use crate::names::Qualified;

/// What became of a statement.
pub(super) enum Outcome {
    /// It was followed, or has no bearing on Druid's data.
    Done,
    /// It defines something that is not carried over.
    LeftOut,
    /// It may change data in a way that the reader cannot follow.
    Refused,
}

pub(super) fn apply(catalog: &mut Catalog, statement: &NodeEnum) -> Result<Outcome, Cause> {
    use NodeEnum as N;
    Ok(match statement {
        N::CreateStmt(create) => {
            let Some(relation) = &create.relation else { return Ok(Outcome::Refused) };
            catalog.create(&catalog.qualify(relation), create)?;
            Outcome::Done
        }
        N::AlterTableStmt(alter) => alter_table(catalog, alter),
        N::AlterSeqStmt(alter) => alter_sequence(catalog, alter),
        N::IndexStmt(index) => create_index(catalog, index),
        // `--clean` drops everything before the first row. A later drop would take rows back.
        N::DropStmt(_) if !catalog.has_data() => Outcome::Done,
        N::TransactionStmt(transaction) => match transaction.kind() {
            TransactionStmtKind::TransStmtBegin
            | TransactionStmtKind::TransStmtStart
            | TransactionStmtKind::TransStmtCommit => Outcome::Done,
            _ => Outcome::Refused,
        },
        N::CreateTableAsStmt(create) if create.objtype() == ObjectType::ObjectMatview => Outcome::LeftOut,

        N::AlterDatabaseSetStmt(_)
        | N::AlterDatabaseStmt(_)
        | N::AlterDefaultPrivilegesStmt(_)
        | N::AlterOwnerStmt(_)
        | N::AlterRoleSetStmt(_)
        | N::AlterRoleStmt(_)
        | N::CommentStmt(_)
        | N::CreateRoleStmt(_)
        | N::CreateSchemaStmt(_)
        | N::CreateSeqStmt(_)
        | N::CreateTableSpaceStmt(_)
        | N::CreatedbStmt(_)
        | N::DropRoleStmt(_)
        | N::DropTableSpaceStmt(_)
        | N::DropdbStmt(_)
        | N::GrantRoleStmt(_)
        | N::GrantStmt(_)
        | N::RefreshMatViewStmt(_)
        | N::SecLabelStmt(_)
        | N::VacuumStmt(_) => Outcome::Done,

        N::AlterDomainStmt(_)
        | N::AlterEventTrigStmt(_)
        | N::AlterObjectDependsStmt(_)
        | N::AlterOpFamilyStmt(_)
        | N::AlterPublicationStmt(_)
        | N::AlterStatsStmt(_)
        | N::AlterTsconfigurationStmt(_)
        | N::CompositeTypeStmt(_)
        | N::CreateAmStmt(_)
        | N::CreateCastStmt(_)
        | N::CreateConversionStmt(_)
        | N::CreateDomainStmt(_)
        | N::CreateEnumStmt(_)
        | N::CreateEventTrigStmt(_)
        | N::CreateExtensionStmt(_)
        | N::CreateFdwStmt(_)
        | N::CreateForeignServerStmt(_)
        | N::CreateForeignTableStmt(_)
        | N::CreateFunctionStmt(_)
        | N::CreateOpClassStmt(_)
        | N::CreateOpFamilyStmt(_)
        | N::CreatePlangStmt(_)
        | N::CreatePolicyStmt(_)
        | N::CreatePublicationStmt(_)
        | N::CreateRangeStmt(_)
        | N::CreateStatsStmt(_)
        | N::CreateTransformStmt(_)
        | N::CreateTrigStmt(_)
        | N::DefineStmt(_)
        | N::RuleStmt(_)
        | N::ViewStmt(_) => Outcome::LeftOut,

        // These two may hold a password, so their notices do not quote them.
        N::CreateSubscriptionStmt(subscription) => {
            catalog.notice(format!("subscription {} is left out", subscription.subname));
            Outcome::Done
        }
        N::CreateUserMappingStmt(mapping) => {
            catalog.notice(format!("a user mapping for server {} is left out", mapping.servername));
            Outcome::Done
        }
        _ => Outcome::Refused,
    })
}

fn alter_table(catalog: &mut Catalog, alter: &AlterTableStmt) -> Outcome {
    let Some(table) = alter.relation.as_ref().map(|relation| catalog.qualify(relation)) else {
        return Outcome::Refused;
    };
    let Some(layout) = catalog.layout(&table) else { return Outcome::Done };
    for command in &alter.cmds {
        let Some(NodeEnum::AlterTableCmd(command)) = &command.node else { return Outcome::Refused };
        match (command.subtype(), command.def.as_ref().and_then(|definition| definition.node.as_ref())) {
            (
                AlterTableType::AtAddColumn
                | AlterTableType::AtDropColumn
                | AlterTableType::AtAlterColumnType,
                _,
            ) => return Outcome::Refused,
            (AlterTableType::AtAddConstraint, Some(NodeEnum::Constraint(constraint)))
                if !is_druids(layout, constraint) =>
            {
                catalog.notice(format!("constraint {} on {} is left out", constraint.conname, table.name));
            }
            _ => {}
        }
    }
    Outcome::Done
}

fn is_druids(layout: &TableLayout, constraint: &Constraint) -> bool {
    let keys = tree::names(&constraint.keys).unwrap_or_default();
    match constraint.contype() {
        ConstrType::ConstrPrimary => keys == layout.primary_key,
        ConstrType::ConstrUnique => layout.unique.iter().any(|column| keys == [*column]),
        _ => false,
    }
}

/// Follows `ALTER SEQUENCE ... OWNED BY`. A sequence keeps its name when its table is renamed.
fn alter_sequence(catalog: &mut Catalog, alter: &AlterSeqStmt) -> Outcome {
    for option in &alter.options {
        let Some(NodeEnum::DefElem(option)) = &option.node else { return Outcome::Refused };
        let owner = option.arg.as_ref().and_then(|owner| owner.node.as_ref());
        let (Some(sequence), "owned_by", Some(NodeEnum::List(owner))) =
            (&alter.sequence, option.defname.as_str(), owner)
        else {
            return Outcome::Refused;
        };
        if let Some([.., table, "id"]) = tree::names(&owner.items).as_deref() {
            // PostgreSQL keeps a sequence in the schema of the table that owns it.
            let sequence = catalog.qualify(sequence);
            let table = Qualified { schema: sequence.schema.clone(), name: (*table).to_owned() };
            catalog.own_sequence(sequence, table);
        }
    }
    Outcome::Done
}

/// Recognizes Druid's indexes by their columns, since their names may be hashed.
fn create_index(catalog: &mut Catalog, index: &IndexStmt) -> Outcome {
    let Some(table) = index.relation.as_ref().map(|relation| catalog.qualify(relation)) else {
        return Outcome::Refused;
    };
    if let Some(layout) = catalog.layout(&table) {
        let keys = tree::names(&index.index_params).unwrap_or_default();
        let plain = !index.unique && index.where_clause.is_none();
        if !(plain && layout.indexes.iter().any(|(_, columns)| keys == *columns)) {
            catalog.notice(format!("index {} on {} is left out", index.idxname, table.name));
        }
    }
    Outcome::Done
}
