//! Writes the tables as a script for psql, laid out like a plain `pg_dump`, so that an import reads it too.
//!
//! The script is one transaction. One that is cut short loads nothing.

use std::fmt::Write;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use dolmen_druid::{Error, Listing, Result};
use dolmen_store::{Query, Reader, Row, Store, Table};

use crate::catalog::{self, PUBLIC};
use crate::copy::Format;
use crate::session::Settings;
use crate::types::stored;
use crate::types::text::{self, quote_identifier, quote_literal};

const PART_BYTES: usize = 256 << 10;

const START: &str = "--\n-- PostgreSQL database dump\n--\n\nSET client_encoding = 'UTF8';\n\
                     SET standard_conforming_strings = on;\nSET statement_timeout = 0;\nBEGIN;\n\n";
const END: &str = "\nCOMMIT;\n\n--\n-- PostgreSQL database dump complete\n--\n";

/// Returns the script in parts, each of which is read when it is asked for.
pub async fn export(store: &Store, reader: Reader) -> Result<Listing<Bytes>> {
    let mut tables = reader.tables();
    tables.retain(|table| table.schema == PUBLIC);
    let (mut start, mut end) = (String::from(START), String::new());
    for table in &tables {
        for (_, column) in catalog::columns(table) {
            let Some(sequence) = &column.sequence else { continue };
            let name = quote_identifier(&sequence.name);
            _ = writeln!(start, "CREATE SEQUENCE {name};");
            if !table.is_sequence {
                let (table, column) = (quote_identifier(&table.name), quote_identifier(&column.name));
                _ = writeln!(end, "ALTER SEQUENCE {name} OWNED BY {table}.{column};");
            }
            let (value, is_called) = store.serial(sequence.counter).await?;
            _ = writeln!(end, "SELECT pg_catalog.setval({}, {value}, {is_called});", quote_literal(&name));
        }
    }
    tables.retain(|table| !table.is_sequence);
    start.extend(tables.iter().map(|table| definition(table)));
    end.extend(tables.iter().map(|table| keys(table)));
    let rows = tables.into_iter().flat_map(move |table| copy(&reader, table));
    Ok(Box::new(once(start).chain(rows).chain(once(end + END))))
}

fn once(text: String) -> impl Iterator<Item = Result<Bytes>> {
    std::iter::once(Ok(text.into()))
}

fn definition(table: &Table) -> String {
    let columns = catalog::columns(table).map(|(_, column)| {
        let (ty, modifier) = stored::type_of(column);
        let default = catalog::default_of(column, &Settings::default());
        let default = default.map(|default| format!(" DEFAULT {default}")).unwrap_or_default();
        let constraint = if column.nullable { "" } else { " NOT NULL" };
        format!("    {} {}{default}{constraint}", quote_identifier(&column.name), ty.describe(modifier))
    });
    format!(
        "\nCREATE TABLE {} (\n{}\n);\n",
        quote_identifier(&table.name),
        Vec::from_iter(columns).join(",\n")
    )
}

fn keys(table: &Table) -> String {
    let statement = |key: catalog::Key| {
        let (name, columns, table) =
            (quote_identifier(key.name), key.column_list(table), quote_identifier(&table.name));
        let kind = if key.is_primary {
            "PRIMARY KEY"
        } else if key.is_unique {
            "UNIQUE"
        } else {
            ""
        };
        match key.is_constraint {
            true => format!("ALTER TABLE {table} ADD CONSTRAINT {name} {kind} ({columns});\n"),
            false => format!("CREATE {kind} INDEX {name} ON {table} ({columns});\n"),
        }
    };
    catalog::indexes(table).map(statement).collect()
}

fn copy(reader: &Reader, table: Arc<Table>) -> Listing<Bytes> {
    let mut rows = match reader.scan(&Query::new(&table).with_payloads()) {
        Ok(rows) => rows,
        Err(error) => return Box::new(std::iter::once(Err(error.into()))),
    };
    let columns = Vec::from_iter(catalog::columns(&table).map(|(_, column)| quote_identifier(&column.name)));
    let start = format!("\nCOPY {} ({}) FROM stdin;\n", quote_identifier(&table.name), columns.join(", "));
    let format = Format::of(&Default::default()).expect("COPY needs no options");
    let mut next_part = move || {
        let mut part = BytesMut::new();
        while part.len() < PART_BYTES
            && let Some(row) = rows.next()
        {
            write_row(row?, &format, &mut part)
                .map_err(|error| Error::stored(&table.name, &error.message))?;
        }
        Ok((!part.is_empty()).then(|| part.freeze()))
    };
    Box::new(
        once(start).chain(std::iter::from_fn(move || next_part().transpose())).chain(once("\\.\n\n".into())),
    )
}

fn write_row(row: Row, format: &Format, out: &mut BytesMut) -> crate::error::Result<()> {
    let table = row.table().clone();
    let mut values = Vec::with_capacity(table.columns.len());
    for (field, column) in row.into_fields().zip(&table.columns).filter(|(_, column)| !column.is_hidden) {
        values.push((stored::from_stored(field, column)?.loaded()?, stored::type_of(column).0));
    }
    let fields = values
        .iter()
        .map(|(value, ty)| ("", value.non_null().map(|value| text::format(value, *ty, &stored::STORED))));
    format.write(fields, false, out);
    Ok(())
}
