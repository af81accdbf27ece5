//! Functions of the session, of sequences and of the catalog.

use std::time::Duration;

use bigdecimal::{BigDecimal, RoundingMode, Signed};
use futures::FutureExt;

use super::{Call, Registry, Set, column_of, done, for_each};
use crate::catalog::{self, CATALOG, DATABASE, Found, Object, PUBLIC};
use crate::error::Result;
use crate::session::VERSION;
use crate::tree;
use crate::types::text::quote_identifier;
use crate::types::{Datum, Type, UNMODIFIED, numeric};

/// Functions that describe a kind of object of which Dolmen has none, and so find nothing for any oid.
const ABSENT_OBJECTS: &str = "pg_get_triggerdef(oid) text; pg_get_triggerdef(oid,bool) text; pg_get_ruledef(oid) text; \
    pg_get_ruledef(oid,bool) text; pg_get_viewdef(oid) text; pg_get_viewdef(oid,bool) text; pg_get_partkeydef(oid) text; \
    pg_get_partition_constraintdef(oid) text; pg_get_statisticsobjdef(oid) text; pg_get_statisticsobjdef_columns(oid) text; \
    pg_get_functiondef(oid) text; pg_get_function_result(oid) text; pg_get_function_arguments(oid) text; \
    pg_get_function_identity_arguments(oid) text; pg_function_is_visible(oid) bool; obj_description(oid) text; \
    obj_description(oid,name) text; col_description(oid,int4) text; shobj_description(oid,name) text";

fn counter(c: &Call<'_>) -> Result<i64> {
    match c.context.objects().get(&c[0]) {
        Some(Object::Sequence(table, position))
            if let Some(sequence) = &table.columns[*position].sequence =>
        {
            Ok(sequence.counter)
        }
        _ => fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", c.shown(0)),
    }
}

fn next_value(c: &Call<'_>) -> Result<Datum> {
    let (counter, session) = (counter(c)?, &c.context.session);
    session.check_writable("nextval()")?;
    let number = c.context.wait(async { Ok(session.store.take_serials(counter, 1).await?) })?;
    session.remember_serial(counter, number);
    done(number)
}

fn set_value(c: &Call<'_>) -> Result<Datum> {
    let (counter, session, is_called) =
        (counter(c)?, &c.context.session, c.get(2).is_none_or(Datum::is_true));
    session.check_writable("setval()")?;
    if c[1].int() < 1 {
        fail!(
            NUMERIC_VALUE_OUT_OF_RANGE,
            "setval: value {} is out of bounds for sequence \"{}\"",
            c[1].int(),
            c.shown(0)
        );
    }
    c.context.wait(async { Ok(session.store.set_serial(counter, c[1].int(), is_called).await?) })?;
    if is_called {
        session.remember_serial(counter, c[1].int());
    }
    Ok(c[1].clone())
}

fn index_definition(c: &Call<'_>) -> Result<Datum> {
    let Some((table, key)) = c.context.objects().get(&c[0]).and_then(Object::key) else {
        return Ok(Datum::Null);
    };
    if let Some(number) = c.get(1).map(Datum::int).filter(|&number| number != 0) {
        return done(
            key.columns
                .get((number - 1) as usize)
                .map_or(String::new(), |&it| quote_identifier(&table.columns[it].name)),
        );
    }
    let is_short = c.get(2).is_some_and(Datum::is_true) && c.context.settings.searches_public();
    let (unique, schema) =
        (if key.is_unique { "UNIQUE " } else { "" }, if is_short { "" } else { "public." });
    let [index, name] = [key.name, &table.name].map(quote_identifier);
    done(format!("CREATE {unique}INDEX {index} ON {schema}{name} USING btree ({})", key.column_list(table)))
}

/// Returns the bytes of a relation, of its indexes, or of both.
fn size(c: &Call<'_>, object: &Object, [counts_own, counts_indexes]: [bool; 2]) -> Result<i64> {
    let (table, parts) = match object {
        Object::Table(table) => {
            let indexes = table.indexes.iter().filter(|_| counts_indexes).map(|index| Some(&*index.name));
            (table, counts_own.then_some(None).into_iter().chain(indexes).collect())
        }
        Object::Index(table, _) if counts_own => (table, vec![Some(object.name())]),
        _ => return Ok(0),
    };
    parts.into_iter().map(|part| Ok(c.context.reader.size(table, part)? as i64)).sum()
}

fn relation_size(c: &Call<'_>, parts: [bool; 2]) -> Result<Datum> {
    done(c.context.objects().get(&c[0]).map(|object| size(c, object, parts)).transpose()?)
}

fn database_size(c: &Call<'_>) -> Result<Datum> {
    if c[0].text() != DATABASE {
        fail!(INVALID_CATALOG_NAME, "database \"{}\" does not exist", c[0].text());
    }
    done(c.context.objects().0.values().map(|object| size(c, object, [true, false])).sum::<Result<i64>>()?)
}

fn size_pretty(c: &Call<'_>) -> Result<Datum> {
    let mut size = numeric::parse(&c.shown(0))?;
    if size.abs() < 10 * 1024 {
        return done(format!("{} bytes", c.shown(0)));
    }
    // It is counted in halves of each unit, and rounded once.
    size = numeric::divide_down(&size, &512.into(), 0)?;
    let mut units = ["kB", "MB", "GB", "TB", "PB"].into_iter().peekable();
    while let Some(unit) = units.next() {
        if size.abs() < 20 * 1024 - 1 || units.peek().is_none() {
            return done(format!(
                "{} {unit}",
                ((&size + size.signum()) / BigDecimal::from(2))
                    .with_scale_round(0, RoundingMode::Down)
                    .to_plain_string()
            ));
        }
        size = numeric::divide_down(&size, &1024.into(), 0)?;
    }
    Ok(Datum::Null)
}

fn options(c: &Call<'_>) -> Result<Set> {
    let pair = |option: &Datum| match option.text().split_once('=') {
        Some((name, value)) => Ok(vec![name.into(), value.into()]),
        None => Ok(vec![option.clone(), Datum::Null]),
    };
    Ok(Box::new(Vec::from_iter(c[0].array().iter().filter_map(Datum::non_null).map(pair)).into_iter()))
}

pub(super) fn register(r: &mut Registry) {
    register_session(r);
    register_catalog(r);
    r.scalar("nextval(regclass) int8", next_value).volatile().reading_state();
    r.scalar("setval(regclass,int8) int8; setval(regclass,int8,bool) int8", set_value)
        .volatile()
        .reading_state();
    r.scalar("currval(regclass) int8", |c| done(c.context.session.last_serial(Some(counter(c)?))?))
        .volatile()
        .reading_state();
    r.scalar("lastval() int8", |c| done(c.context.session.last_serial(None)?)).volatile();
    r.scalar("pg_sequence_last_value(regclass) int8", |c| {
        let (last, is_called) =
            c.context.wait(async { Ok(c.context.session.store.serial(counter(c)?).await?) })?;
        done(is_called.then_some(last))
    })
    .reading_state();
    r.scalar("pg_relation_size(regclass) int8; pg_table_size(regclass) int8", |c| {
        relation_size(c, [true, false])
    })
    .reading_state();
    r.scalar("pg_indexes_size(regclass) int8", |c| relation_size(c, [false, true])).reading_state();
    r.scalar("pg_total_relation_size(regclass) int8", |c| relation_size(c, [true, true])).reading_state();
    r.scalar("pg_database_size(name) int8", database_size).reading_state();
    r.scalar("pg_size_pretty(int8) text; pg_size_pretty(numeric) text", size_pretty);
}

fn register_session(r: &mut Registry) {
    r.scalar("version() text", |_| done(format!("PostgreSQL {VERSION} on {}", std::env::consts::ARCH)));
    r.scalar("current_database() name", |_| done(DATABASE));
    r.scalar("current_user() name", |c| done(&c.context.session.user.name));
    r.scalar("current_schema() name", |c| done(c.context.settings.searches_public().then_some(PUBLIC)));
    r.scalar("current_schemas(bool) name[]", |c| {
        let schemas =
            [c[0].is_true().then_some(CATALOG), c.context.settings.searches_public().then_some(PUBLIC)];
        Ok(schemas.into_iter().flatten().collect())
    });
    r.scalar("pg_backend_pid() int4", |c| done(c.context.session.process_id));
    r.scalar("pg_is_in_recovery() bool", |_| done(false));
    r.scalar("getdatabaseencoding() name; pg_client_encoding() name", |_| done("UTF8"));
    r.scalar("pg_encoding_to_char(int4) name", |c| {
        if c[0].int() == 6 { done("UTF8") } else { unsupported!("any encoding but UTF8") }
    });
    r.scalar("current_setting(text) text; current_setting(text,bool) text", |c| {
        match c.context.session.settings().get(c[0].text()) {
            Err(_) if c.get(1).is_some_and(Datum::is_true) => Ok(Datum::Null),
            value => done(value?),
        }
    });
    r.scalar("set_config(text,text,bool) text", |c| {
        let name = c[0].text();
        if name.eq_ignore_ascii_case("transaction_isolation")
            && c.context.session.settings().get(name)? != c[1].text()
        {
            fail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        c.context.session.set(name, Some(c[1].text()), c[2].is_true())?;
        done(c.context.session.settings().get(c[0].text())?)
    })
    .volatile();
    r.scalar("pg_sleep(float8) void", |c| {
        let duration = Duration::try_from_secs_f64(c[0].float().clamp(0.0, 1e9)).unwrap_or_default();
        c.context.wait(tokio::time::sleep(duration).map(Ok)).and(done(""))
    })
    .volatile();
}

fn register_catalog(r: &mut Registry) {
    r.scalar(ABSENT_OBJECTS, |_| Ok(Datum::Null));
    r.scalar("format_type(oid,int4) text", |c| {
        let ty = c[0].non_null().map(|oid| (oid.int(), Type::with_oid(oid.int() as u32)));
        done(ty.map(|(oid, ty)| match (ty, c[1].non_null()) {
            (Some(ty), Some(modifier)) => ty.describe(modifier.int().max(UNMODIFIED.into()) as i32),
            (Some(ty), None) => ty.to_string(),
            (None, _) => (if oid == 0 { "-" } else { "???" }).into(),
        }))
    })
    .taking_nulls();
    // The catalog keeps expressions as SQL already.
    r.scalar("pg_get_expr(pg_node_tree,oid) text; pg_get_expr(pg_node_tree,oid,bool) text", |c| {
        Ok(c[0].clone())
    });
    r.scalar("pg_get_indexdef(oid) text; pg_get_indexdef(oid,int4,bool) text", index_definition)
        .reading_state();
    r.scalar("pg_get_constraintdef(oid) text; pg_get_constraintdef(oid,bool) text", |c| {
        let key = c.context.objects().get(&c[0]).and_then(Object::key).filter(|(_, key)| key.is_constraint);
        done(key.map(|(table, key)| {
            format!("{} ({})", if key.is_primary { "PRIMARY KEY" } else { "UNIQUE" }, key.column_list(table))
        }))
    })
    .reading_state();
    r.scalar("pg_get_userbyid(oid) name", |c| {
        let mut roles = c.context.roles().chain([(catalog::DATABASE_OWNER, "pg_database_owner")]);
        done(
            roles
                .find(|(oid, _)| i64::from(*oid) == c[0].int())
                .map_or(format!("unknown (OID={})", c[0].int()), |it| it.1.into()),
        )
    });
    r.scalar("pg_get_serial_sequence(text,text) text", |c| {
        let Found::Table(table) =
            catalog::find(&c.context.reader, &c.context.settings, &tree::relation_named(c[0].text())?)?
        else {
            return Ok(Datum::Null);
        };
        let sequence = table.columns[catalog::position(&table, c[1].text())?].sequence.as_ref();
        done(sequence.map(|sequence| format!("{PUBLIC}.{}", quote_identifier(&sequence.name))))
    })
    .reading_state();
    r.scalar("pg_table_is_visible(oid) bool", |c| {
        done(c.context.objects().get(&c[0]).map(|it| it.is_visible(&c.context.settings)))
    })
    .reading_state();
    r.scalar("pg_type_is_visible(oid) bool", |c| done(Type::with_oid(c[0].int() as u32).map(|_| true)));
    r.scalar("to_regclass(text) regclass", |c| {
        done(catalog::reference(c.context, &c[0], Type::RegClass).ok())
    })
    .reading_state();
    r.scalar("to_regtype(text) regtype", |c| done(catalog::reference(c.context, &c[0], Type::RegType).ok()));
    r.scalar("pg_relation_is_publishable(regclass) bool", |c| {
        done(c.context.objects().get(&c[0]).map(|it| matches!(it, Object::Table(_))))
    });
    r.set("pg_partition_ancestors(regclass) relid:regclass", |_| column_of(Vec::new()));
    r.set("pg_options_to_table(text[]) option_name:text,option_value:text", options);
    // A user's role holds for every table, so no object has privileges of its own.
    r.scalar("acldefault(char,oid) aclitem[]", |_| Ok(Datum::Array(Vec::new())));
    let privileges = "has_T_privilege(any,text) bool; has_T_privilege(any,any,text) bool";
    r.scalar("pg_has_role(any,text) bool; pg_has_role(any,any,text) bool", |_| done(true));
    r.scalar(&for_each(&["table", "schema", "database", "sequence"], privileges), has_privilege);
}

/// Takes a user, unless it is the session's own; any object; and privileges, of which one is enough.
fn has_privilege(c: &Call<'_>) -> Result<Datum> {
    let reads = |it: &str| ["select", "usage", "connect"].contains(&it.trim().to_lowercase().as_str());
    let named = c.get(2).and_then(|_| c.context.reader.user(&c.shown(0)));
    let role = named.map_or_else(|| c.context.session.role(), |user| Ok(user.role))?;
    done(role >= dolmen_store::Role::ReadWrite || c[c.values.len() - 1].text().split(',').any(reads))
}
