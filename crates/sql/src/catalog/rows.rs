//! The rows of the catalog's tables. A column that is not named here is false, zero, empty or NULL.

use dolmen_store::{Column, Table};

use super::objects::{OWNER, oid_of};
use super::{DATABASE, Object, SCHEMAS, SystemTable, columns, default_of, indexes};
use crate::run::Context;
use crate::session::PARAMETERS;
use crate::types::{Datum, Row, TYPES, Type, UNMODIFIED, stored};

const HEAP: u32 = 2;
const BTREE: u32 = 403;
const DEFAULT_COLLATION: u32 = 100;
const UTF8: u32 = 6;
const PG_CLASS: u32 = 1259;
const DATABASE_OWNER: u32 = 6171;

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
    let [catalog, public, _] = SCHEMAS.map(|(oid, _)| oid);
    match name {
        "pg_class" => objects.map(|(oid, object)| class(context, oid, object)).collect(),
        "pg_attribute" => objects.flat_map(|(oid, object)| attributes(context, oid, object)).collect(),
        "pg_index" => objects.filter_map(|(oid, object)| index(oid, object)).collect(),
        "pg_constraint" => objects
            .filter_map(|(oid, object)| Some((oid, object.key().filter(|(_, key)| key.is_constraint)?)))
            .map(|(oid, (table, key))| row! {
                oid: oid, conname: key.name, connamespace: public, contype: if key.is_primary { "p" } else { "u" },
                conenforced: true, convalidated: true, conrelid: oid_of(table), conindid: oid, conislocal: true,
                connoinherit: true, conkey: numbers(table, key.columns), confupdtype: " ", confdeltype: " ", confmatchtype: " ",
            })
            .collect(),
        "pg_attrdef" => {
            let tables = objects.filter_map(|(oid, object)| if let Object::Table(table) = object { Some((oid, table)) } else { None });
            let defaults = tables.flat_map(|(oid, table)| {
                columns(table).zip(1..).filter_map(move |((_, column), number)| Some((oid, number, default_of(column, &context.settings)?)))
            });
            (16_384..).zip(defaults).map(|(oid, (table, number, text))| row! { oid: oid, adrelid: table, adnum: number, adbin: text }).collect()
        }
        "pg_sequence" => sequences(objects)
            .map(|(oid, table, position)| {
                let ty = stored::type_of(&table.columns[position]).0;
                let most = i64::MAX >> (64 - 8 * ty.size());
                row! { seqrelid: oid, seqtypid: ty.oid(), seqstart: 1, seqincrement: 1, seqmax: most, seqmin: 1, seqcache: 1 }
            })
            .collect(),
        "pg_depend" => sequences(objects)
            .filter(|(_, table, _)| !table.is_sequence)
            .map(|(oid, table, position)| row! {
                classid: PG_CLASS, objid: oid, refclassid: PG_CLASS, refobjid: oid_of(table), refobjsubid: number(table, position), deptype: "a",
            })
            .collect(),
        "pg_type" => TYPES.iter().flat_map(|info| [Some(info.ty), info.ty.array().ok()]).flatten().map(|ty| type_row(ty, catalog)).collect(),
        "pg_namespace" => SCHEMAS.map(|(oid, name)| row! { oid: oid, nspname: name, nspowner: if oid == public { DATABASE_OWNER } else { OWNER } }).into(),
        "pg_description" => vec![row! { objoid: public, classoid: 2615, description: "standard public schema" }],
        "pg_am" => vec![row! { oid: HEAP, amname: "heap", amtype: "t" }, row! { oid: BTREE, amname: "btree", amtype: "i" }],
        "pg_collation" => [(DEFAULT_COLLATION, "default", "d"), (950, "C", "c"), (951, "POSIX", "c")]
            .map(|(oid, name, provider)| row! {
                oid: oid, collname: name, collnamespace: catalog, collowner: OWNER, collprovider: provider, collisdeterministic: true, collencoding: -1,
            })
            .into(),
        "pg_tablespace" => vec![row! { oid: 1663, spcname: "pg_default", spcowner: OWNER }],
        "pg_database" => vec![row! {
            oid: 16_383, datname: DATABASE, datdba: OWNER, encoding: UTF8, datlocprovider: "c", datallowconn: true,
            datconnlimit: -1, dattablespace: 1663, datcollate: "C", datctype: "C",
        }],
        "pg_roles" => {
            let users = context.roles().map(|(oid, name)| (oid, name, true)).chain([(DATABASE_OWNER, "pg_database_owner", false)]);
            users.map(|(oid, name, may_log_in)| row! { oid: oid, rolname: name, rolinherit: true, rolcanlogin: may_log_in, rolconnlimit: -1 }).collect()
        }
        "pg_settings" => PARAMETERS
            .iter()
            .map(|parameter| row! { name: parameter.name, setting: context.settings.get(parameter.name).ok(), boot_val: parameter.default, reset_val: parameter.default })
            .collect(),
        _ => Vec::new(),
    }
}

fn sequences<'a>(
    objects: impl Iterator<Item = (u32, &'a Object)>,
) -> impl Iterator<Item = (u32, &'a Table, usize)> {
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
        Object::Sequence(..) => ("S", 0, 3, None),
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
        _ => vec![
            plain("last_value", Type::Int8),
            plain("log_cnt", Type::Int8),
            plain("is_called", Type::Bool),
        ],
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

fn type_row(ty: Type, namespace: u32) -> Named {
    let (name, input) = match ty {
        Type::Array(element) => (format!("_{}", element.info().name), Datum::Named(750, "array_in".into())),
        _ => (ty.info().name.into(), blank(Type::RegProc)),
    };
    row! {
        oid: ty.oid(), typname: name, typnamespace: namespace, typowner: OWNER, typlen: i32::from(ty.size()),
        typbyval: (1..=8).contains(&ty.size()), typtype: if matches!(ty.category(), 'P' | 'X') { "p" } else { "b" },
        typcategory: ty.category().to_string(), typispreferred: ty.is_preferred(), typisdefined: true, typdelim: ",",
        typelem: ty.element().map_or(0, Type::oid), typarray: ty.array().map_or(0, Type::oid), typinput: input,
        typalign: "i", typstorage: storage(ty), typtypmod: -1, typcollation: collation(ty),
    }
}
