//! Gives tables, indexes and sequences their oids, and writes their definitions as SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use dolmen_store::{Column, Field, Reader, Table, Value};
use pg_query::{Node, NodeEnum};

use super::{Found, PUBLIC, SCHEMAS, SystemTable, TABLES, columns};
use crate::error::Result;
use crate::run::Context;
use crate::session::Settings;
use crate::tree;
use crate::types::text::{self, quote_identifier};
use crate::types::{Datum, Type, UNMODIFIED, stored};

/// A table's oid is followed by those of its indexes and sequences.
const OIDS_PER_TABLE: u32 = 128;
const FIRST_OID: u32 = 16_384;

/// An index, or a primary key.
pub struct Key<'a> {
    pub name: &'a str,
    pub columns: &'a [usize],
    pub descending: &'a [bool],
    pub is_primary: bool,
    pub is_unique: bool,
    pub is_constraint: bool,
}

pub fn indexes(table: &Table) -> impl Iterator<Item = Key<'_>> {
    let (name, columns) = (&table.primary_key_name, &table.primary_key);
    let primary =
        Key { name, columns, descending: &[], is_primary: true, is_unique: true, is_constraint: true };
    let others = table.indexes.iter().map(|index| Key {
        name: &index.name,
        columns: &index.columns,
        descending: &index.descending,
        is_primary: false,
        is_unique: index.unique,
        is_constraint: index.is_constraint,
    });
    (!table.columns[columns[0]].is_hidden && !table.is_sequence).then_some(primary).into_iter().chain(others)
}

impl Key<'_> {
    pub fn column_list(&self, table: &Table) -> String {
        let is_descending = |number| self.descending.get(number) == Some(&true);
        let shown = |(number, &it): (usize, &usize)| {
            quote_identifier(&table.columns[it].name) + if is_descending(number) { " DESC" } else { "" }
        };
        self.columns.iter().enumerate().map(shown).collect::<Vec<_>>().join(", ")
    }
}

/// A row of `pg_class`.
pub enum Object {
    Table(Arc<Table>),
    /// By its number among [`indexes`].
    Index(Arc<Table>, usize),
    /// By its column's position.
    Sequence(Arc<Table>, usize),
    System(&'static SystemTable),
}

impl Object {
    pub fn key(&self) -> Option<(&Table, Key<'_>)> {
        if let Object::Index(table, number) = self {
            Some((table, indexes(table).nth(*number)?))
        } else {
            None
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Object::Table(table) => &table.name,
            Object::Index(..) => self.key().map_or("", |(_, key)| key.name),
            Object::Sequence(table, position) => {
                table.columns[*position].sequence.as_ref().map_or("", |it| &it.name)
            }
            Object::System(table) => table.name,
        }
    }

    pub fn is_visible(&self, settings: &Settings) -> bool {
        matches!(self, Object::System(_)) || settings.searches_public()
    }
}

pub struct Objects(pub BTreeMap<u32, Object>);

pub fn oid_of(table: &Table) -> u32 {
    table.number().wrapping_mul(OIDS_PER_TABLE).wrapping_add(FIRST_OID)
}

impl Objects {
    pub fn of(reader: &Reader) -> Objects {
        let mut objects: BTreeMap<u32, Object> =
            TABLES.iter().map(|table| (table.oid, Object::System(table))).collect();
        for table in reader.tables().into_iter().filter(|table| table.schema == PUBLIC) {
            let oid = oid_of(&table);
            let sequences = columns(&table).filter(|(_, column)| column.sequence.is_some());
            objects.extend(
                (1..OIDS_PER_TABLE)
                    .map(|it| oid + OIDS_PER_TABLE - it)
                    .zip(sequences.map(|(it, _)| Object::Sequence(table.clone(), it))),
            );
            objects.extend(
                (oid + 1..)
                    .zip((0..indexes(&table).count()).map(|number| Object::Index(table.clone(), number))),
            );
            objects.extend((!table.is_sequence).then_some((oid, Object::Table(table))));
        }
        Objects(objects)
    }

    pub fn get(&self, oid: &Datum) -> Option<&Object> {
        self.0.get(&match oid {
            Datum::Named(oid, _) => *oid,
            other => other.int() as u32,
        })
    }
}

/// Returns the name of one of the users' relations as it must be written in a session.
fn qualified(settings: &Settings, name: &str) -> String {
    if settings.searches_public() {
        quote_identifier(name)
    } else {
        format!("{PUBLIC}.{}", quote_identifier(name))
    }
}

/// Returns the name of the sequence whose next value an expression is.
pub fn sequence_drawn_by(default: &Node) -> Option<String> {
    let NodeEnum::FuncCall(call) = default.node.as_ref()? else { return None };
    let argument = call.args.first().filter(|_| tree::words(&call.funcname).pop() == Some("nextval"))?;
    let literal = match argument.node.as_ref()? {
        NodeEnum::TypeCast(cast) => cast.arg.as_deref()?,
        _ => argument,
    };
    Some(tree::relation_named(&tree::literal(literal)?).ok()?.relname)
}

/// Returns the name of the sequence that a column's default comes from.
pub(super) fn default_sequence(column: &Column) -> Option<String> {
    match column.sequence.as_ref().filter(|_| column.serial) {
        Some(sequence) => Some(sequence.name.clone()),
        None => sequence_drawn_by(&tree::parse_expression(column.default_expression.as_ref()?).ok()?),
    }
}

/// Returns a column's default as SQL.
pub fn default_of(column: &Column, settings: &Settings) -> Option<String> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    if let Some(name) = default_sequence(column) {
        return Some(format!("nextval({}::regclass)", quoted(&qualified(settings, &name))));
    }
    let ty = stored::type_of(column).0;
    match &column.default {
        _ if column.default_expression.is_some() => column.default_expression.clone(),
        Value::Null => None,
        Value::Boolean(value) => Some(value.to_string()),
        Value::Integer(number @ 0..=0x7fff_ffff) if ty.is_integer() => Some(number.to_string()),
        other => {
            let value = stored::from_stored(Field::Value(other.clone()), column).ok()?;
            Some(format!(
                "{}::{}",
                quoted(&text::format(&value, ty, &stored::STORED)),
                ty.describe(UNMODIFIED)
            ))
        }
    }
}

/// Casts a name or an oid to a type that shows an oid by its name.
pub fn reference(context: &Context, value: &Datum, ty: Type) -> Result<Datum> {
    let oid = match value {
        Datum::Text(text) => text.parse().or_else(|_| oid_named(context, text, ty))?,
        Datum::Named(oid, _) => *oid,
        other => other.int() as u32,
    };
    let name = match ty {
        _ if oid == 0 => Some("-".into()),
        Type::RegClass => context.objects().0.get(&oid).map(|object| match object {
            Object::System(table) => table.name.into(),
            _ => qualified(&context.settings, object.name()),
        }),
        Type::RegType => Type::with_oid(oid).map(|ty| ty.to_string()),
        Type::RegNamespace => {
            SCHEMAS.iter().find(|(known, _)| *known == oid).map(|(_, name)| name.to_string())
        }
        Type::RegRole => {
            context.roles().find(|(known, _)| *known == oid).map(|(_, name)| quote_identifier(name))
        }
        _ => None,
    };
    Ok(Datum::Named(oid, name.unwrap_or_else(|| oid.to_string()).into()))
}

fn oid_named(context: &Context, text: &str, ty: Type) -> Result<u32> {
    let name = || tree::relation_named(text);
    match ty {
        _ if text == "-" => Ok(0),
        Type::RegClass => {
            let name = name()?;
            let is_system =
                matches!(super::find(&context.reader, &context.settings, &name)?, Found::System(_));
            let is_it = |object: &Object| {
                object.name() == name.relname && matches!(object, Object::System(_)) == is_system
            };
            let found = context.objects().0.iter().find(|(_, object)| is_it(object));
            found
                .map(|(oid, _)| *oid)
                .ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "an oid for {text} is not supported"))
        }
        Type::RegType => {
            let cast = tree::parse_expression(&format!("NULL::{text}"))?;
            Ok(tree::type_named(tree::present(&node!(TypeCast, &cast).type_name)?)?.0.oid())
        }
        Type::RegNamespace => {
            let name = name()?.relname;
            let found = SCHEMAS.iter().find(|(_, known)| *known == name).map(|(oid, _)| *oid);
            found.ok_or_else(|| error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
        }
        Type::RegRole => {
            let name = name()?.relname;
            let found = context.roles().find(|(_, known)| *known == name).map(|(oid, _)| oid);
            found.ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
        }
        _ => unsupported!("looking up a function by name"),
    }
}

/// Everything belongs to the user `druid`, who has the oid of PostgreSQL's first user.
pub const OWNER: u32 = 10;

impl Context {
    pub fn roles(&self) -> impl Iterator<Item = (u32, &str)> {
        let users = self.reader.users().map(|user| user.name.as_str());
        (15_000..).zip(users).map(|(oid, name)| (if name == "druid" { OWNER } else { oid }, name))
    }
}
