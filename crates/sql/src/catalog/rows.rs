//! The rows of the catalog's tables. A column that is not named here is false, zero, empty or NULL.

use dolmen_store::{Column, Table};

use super::objects::{OWNER, default_sequence, oid_of};
use super::{
    DATABASE, DATABASE_OWNER, Object, SCHEMAS, SEQUENCE_COLUMNS, SystemTable, columns, default_of, indexes,
};
use crate::run::Context;
use crate::session::PARAMETERS;
use crate::types::{Datum, Row, TYPES, Type, UNMODIFIED, stored};

const HEAP: u32 = 2;
const BTREE: u32 = 403;
const DEFAULT_COLLATION: u32 = 100;
const UTF8: u32 = 6;
const PG_CLASS: u32 = 1259;
const PG_ATTRDEF: u32 = 2604;
const CATALOG_OID: u32 = SCHEMAS[0].0;
const PUBLIC_OID: u32 = SCHEMAS[1].0;

/// The oid of something that belongs to a column, with that column's table and position.
type Placed<'a> = (u32, &'a Table, usize);

type Named = Vec<(&'static str, Datum)>;

macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), Datum::from($value))),*]
    };
}

impl SystemTable {
    pub fn rows(&self, context: &Context) -> Vec<Row> {
        let blank: Row = self.headings.iter().map(|heading| blank(heading.ty)).collect();
        let fill = |named: Named| {
            let mut row = blank.clone();
            for (name, value) in named {
                row[self
                    .headings
                    .iter()
                    .position(|heading| heading.name == name)
                    .expect("the table has this column")] = value;
            }
            row
        };
        named_rows(self.name, context).into_iter().map(fill).collect()
    }
}

fn blank(ty: Type) -> Datum {
    match ty {
        Type::Bool => false.into(),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid | Type::Xid => Datum::Int(0),
        Type::Float4 => 0.0.into(),
        Type::Char => "".into(),
        Type::RegProc => Datum::Named(0, "-".into()),
        _ => Datum::Null,
    }
}

fn named_rows(name: &str, context: &Context) -> Vec<Named> {
    let objects = context.objects().0.iter().map(|(oid, object)| (*oid, object));
    match name {
        "pg_class" => objects.map(|(oid, object)| class(context, oid, object)).collect(),
        "pg_attribute" => objects.flat_map(|(oid, object)| attributes(context, oid, object)).collect(),
        "pg_index" => objects.filter_map(|(oid, object)| index(oid, object)).collect(),
        "pg_constraint" => objects.filter_map(|(oid, object)| constraint(oid, object)).collect(),
        "pg_sequence" => sequences(objects).map(sequence).collect(),
        "pg_attrdef" => defaults(context).map(|it| default(context, it)).collect(),
        "pg_depend" => dependencies(context),
        "pg_type" => {
            let types = TYPES.iter().flat_map(|info| [Some(info.ty), info.ty.array().ok()]);
            types.flatten().map(type_row).collect()
        }
        "pg_roles" => {
            let users = context.roles().map(|(oid, name)| (oid, name, true));
            users.chain([(DATABASE_OWNER, "pg_database_owner", false)]).map(role).collect()
        }
        "pg_settings" => PARAMETERS.iter().map(|it| setting(context, it.name, it.default)).collect(),
        _ => fixed_rows(name),
    }
}

fn fixed_rows(name: &str) -> Vec<Named> {
    let schema = |(oid, name)| {
        // Those of a new PostgreSQL database, so that a dump has nothing to grant or revoke.
        let privileges = Datum::from_iter(["pg_database_owner=UC/pg_database_owner", "=U/pg_database_owner"]);
        let (owner, acl) =
            if oid == PUBLIC_OID { (DATABASE_OWNER, privileges) } else { (OWNER, Datum::Null) };
        row! { oid: oid, nspname: name, nspowner: owner, nspacl: acl }
    };
    let method = |(oid, name, kind)| row! { oid: oid, amname: name, amtype: kind };
    let collation = |(oid, name, provider)| {
        row! {
            oid: oid, collname: name, collnamespace: CATALOG_OID, collowner: OWNER, collprovider: provider,
            collisdeterministic: true, collencoding: -1,
        }
    };
    match name {
        "pg_namespace" => SCHEMAS.map(schema).into(),
        "pg_description" => {
            vec![row! { objoid: PUBLIC_OID, classoid: 2615, description: "standard public schema" }]
        }
        "pg_am" => [(HEAP, "heap", "t"), (BTREE, "btree", "i")].map(method).into(),
        "pg_collation" => {
            [(DEFAULT_COLLATION, "default", "d"), (950, "C", "c"), (951, "POSIX", "c")].map(collation).into()
        }
        "pg_tablespace" => vec![row! { oid: 1663, spcname: "pg_default", spcowner: OWNER }],
        "pg_database" => vec![row! {
            oid: 16_383, datname: DATABASE, datdba: OWNER, encoding: UTF8, datlocprovider: "c",
            datallowconn: true, datconnlimit: -1, dattablespace: 1663, datcollate: "C", datctype: "C",
        }],
        _ => Vec::new(),
    }
}

fn role((oid, name, may_log_in): (u32, &str, bool)) -> Named {
    row! { oid: oid, rolname: name, rolinherit: true, rolcanlogin: may_log_in, rolconnlimit: -1 }
}

fn setting(context: &Context, name: &str, default: &str) -> Named {
    row! { name: name, setting: context.settings.get(name).ok(), boot_val: default, reset_val: default }
}

fn constraint(oid: u32, object: &Object) -> Option<Named> {
    let (table, key) = object.key().filter(|(_, key)| key.is_constraint)?;
    Some(row! {
        oid: oid, conname: key.name, connamespace: PUBLIC_OID, contype: if key.is_primary { "p" } else { "u" },
        conenforced: true, convalidated: true, conrelid: oid_of(table), conindid: oid, conislocal: true,
        connoinherit: true, conkey: numbers(table, key.columns), confupdtype: " ", confdeltype: " ",
        confmatchtype: " ",
    })
}

fn sequence((oid, table, position): Placed<'_>) -> Named {
    let ty = stored::type_of(&table.columns[position]).0;
    let most = i64::MAX >> (64 - 8 * ty.size());
    row! { seqrelid: oid, seqtypid: ty.oid(), seqstart: 1, seqincrement: 1, seqmax: most, seqmin: 1, seqcache: 1 }
}

fn defaults(context: &Context) -> impl Iterator<Item = Placed<'_>> {
    let tables = context.objects().0.values().filter_map(|object| match object {
        Object::Table(table) => Some(&**table),
        _ => None,
    });
    let places = tables.flat_map(|table| columns(table).map(move |(position, _)| (table, position)));
    let places = places.filter(|(table, at)| default_of(&table.columns[*at], &context.settings).is_some());
    (16_384..).zip(places).map(|(oid, (table, position))| (oid, table, position))
}

fn default(context: &Context, (oid, table, position): Placed<'_>) -> Named {
    let text = default_of(&table.columns[position], &context.settings);
    row! { oid: oid, adrelid: oid_of(table), adnum: number(table, position), adbin: text }
}

/// From these, `pg_dump` works out that a serial's default must be set after its sequence is made.
fn dependencies(context: &Context) -> Vec<Named> {
    let objects = || context.objects().0.iter().map(|(oid, object)| (*oid, object));
    let on_column = |class: u32, (oid, table, position): Placed<'_>| {
        row! {
            classid: class, objid: oid, refclassid: PG_CLASS, refobjid: oid_of(table),
            refobjsubid: number(table, position), deptype: "a",
        }
    };
    let on_sequence = |(oid, table, position): Placed<'_>| {
        let name = default_sequence(&table.columns[position])?;
        let (sequence, _) = objects().find(|(_, object)| object.name() == name)?;
        Some(row! { classid: PG_ATTRDEF, objid: oid, refclassid: PG_CLASS, refobjid: sequence, deptype: "n" })
    };
    let owned = sequences(objects()).filter(|(_, table, _)| !table.is_sequence);
    (owned.map(|it| on_column(PG_CLASS, it)))
        .chain(defaults(context).map(|it| on_column(PG_ATTRDEF, it)))
        .chain(defaults(context).filter_map(on_sequence))
        .collect()
}

fn sequences<'a>(objects: impl Iterator<Item = (u32, &'a Object)>) -> impl Iterator<Item = Placed<'a>> {
    objects.filter_map(|(oid, object)| {
        if let Object::Sequence(table, position) = object { Some((oid, &**table, *position)) } else { None }
    })
}

/// Returns a column's number, which counts from 1 and passes over a hidden column.
fn number(table: &Table, position: usize) -> usize {
    columns(table).take_while(|(it, _)| *it <= position).count()
}

fn numbers(table: &Table, positions: &[usize]) -> Datum {
    positions.iter().map(|&position| number(table, position)).collect()
}

fn collation(ty: Type) -> u32 {
    if ty.info().ty.is_string() { DEFAULT_COLLATION } else { 0 }
}

fn storage(ty: Type) -> &'static str {
    match ty {
        Type::Numeric => "m",
        _ if ty.size() < 0 => "x",
        _ => "p",
    }
}

fn class(context: &Context, oid: u32, object: &Object) -> Named {
    let (kind, method, width, table) = match object {
        Object::Table(table) => ("r", HEAP, columns(table).count(), Some(table)),
        Object::Index(table, _) => {
            ("i", BTREE, object.key().map_or(0, |(_, key)| key.columns.len()), Some(table))
        }
        Object::Sequence(..) => ("S", 0, SEQUENCE_COLUMNS.len(), None),
        Object::System(table) => ("r", HEAP, table.headings.len(), None),
    };
    let rows = table
        .and_then(|table| context.reader.row_count(table).ok())
        .map_or(-1.0, |rows| f64::from(rows as f32));
    row! {
        oid: oid, relname: object.name(), relnamespace: SCHEMAS[usize::from(!matches!(object, Object::System(_)))].0,
        relowner: OWNER, relam: method, relfilenode: oid, reltuples: rows, relpersistence: "p", relkind: kind, relnatts: width,
        relhasindex: matches!(object, Object::Table(table) if indexes(table).next().is_some()), relispopulated: true,
        relreplident: if kind == "r" { "d" } else { "n" },
    }
}

fn attributes(context: &Context, oid: u32, object: &Object) -> Vec<Named> {
    let of_column = |column: &Column, is_of_table: bool| {
        let has_default = is_of_table && default_of(column, &context.settings).is_some();
        (column.name.clone(), stored::type_of(column), is_of_table && !column.nullable, has_default)
    };
    let plain = |name: &str, ty| (name.to_owned(), (ty, UNMODIFIED), true, false);
    let described: Vec<_> = match (object, object.key()) {
        (_, Some((table, key))) => {
            key.columns.iter().map(|&position| of_column(&table.columns[position], false)).collect()
        }
        (Object::Table(table), _) => columns(table).map(|(_, column)| of_column(column, true)).collect(),
        (Object::System(table), _) => {
            table.headings.iter().map(|heading| plain(&heading.name, heading.ty)).collect()
        }
        _ => SEQUENCE_COLUMNS.map(|(name, ty)| plain(name, ty)).to_vec(),
    };
    let attribute = |((name, (ty, modifier), is_required, has_default), number): (
        (String, (Type, i32), bool, bool),
        i32,
    )| {
        row! {
            attrelid: oid, attname: name, atttypid: ty.oid(), attlen: i32::from(ty.size()), attnum: number, atttypmod: modifier,
            attndims: i32::from(ty.is_array()), attbyval: (1..=8).contains(&ty.size()), attalign: "i", attstorage: storage(ty),
            attnotnull: is_required, atthasdef: has_default, attislocal: true, attcollation: collation(ty), attstattarget: -1,
        }
    };
    described.into_iter().zip(1..).map(attribute).collect()
}

fn index(oid: u32, object: &Object) -> Option<Named> {
    let (table, key) = object.key()?;
    let each = |value: &dyn Fn(usize) -> u32| (0..key.columns.len()).map(value).collect::<Datum>();
    // The bits of an option are for descending order and for NULL first.
    let options = each(&|number| if key.descending.get(number) == Some(&true) { 3 } else { 0 });
    Some(row! {
        indexrelid: oid, indrelid: oid_of(table), indnatts: key.columns.len(), indnkeyatts: key.columns.len(),
        indisunique: key.is_unique, indisprimary: key.is_primary, indimmediate: true, indisvalid: true, indisready: true,
        indislive: true, indkey: numbers(table, key.columns), indoption: options, indclass: each(&|_| 0),
        indcollation: each(&|number| collation(stored::type_of(&table.columns[key.columns[number]]).0)),
    })
}

fn type_row(ty: Type) -> Named {
    let (name, input) = match ty {
        Type::Array(element) => (format!("_{}", element.info().name), Datum::Named(750, "array_in".into())),
        _ => (ty.info().name.into(), blank(Type::RegProc)),
    };
    row! {
        oid: ty.oid(), typname: name, typnamespace: CATALOG_OID, typowner: OWNER, typlen: i32::from(ty.size()),
        typbyval: (1..=8).contains(&ty.size()), typtype: if matches!(ty.category(), 'P' | 'X') { "p" } else { "b" },
        typcategory: ty.category().to_string(), typispreferred: ty.is_preferred(), typisdefined: true, typdelim: ",",
        typelem: ty.element().map_or(0, Type::oid), typarray: ty.array().map_or(0, Type::oid), typinput: input,
        typalign: "i", typstorage: storage(ty), typtypmod: -1, typcollation: collation(ty),
    }
}
