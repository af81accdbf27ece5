//! Decides, by name, which of Druid's tables a table in the source is.

use std::fmt;

use dolmen_model::layout::{TABLES, TableLayout};

use crate::error::Cause;

/// What the operator says about the tables in a source. Names are compared in any case, and each may
/// start with a schema and a dot.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Names for the tables that Druid's configuration renamed.
    pub tables: Vec<(&'static TableLayout, String)>,
    /// The base to read when the source holds several. The tables of other bases are left out.
    pub base: Option<String>,
    /// Tables to leave out.
    pub skip: Vec<String>,
}

/// The name of a table, a sequence or a base, with its schema. An export has no schemas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Qualified {
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
}

impl Qualified {
    fn is_called(&self, wanted: &str) -> bool {
        let wanted = wanted.to_lowercase();
        wanted == self.name.to_lowercase() || wanted == self.to_string().to_lowercase()
    }
}

impl fmt::Display for Qualified {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(formatter, "{schema}.{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

/// What becomes of a table.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// It is read.
    Druid(&'static TableLayout),
    /// The operator chose to leave it out.
    Skipped,
    /// It is not Druid's, which is an error if it has rows.
    Foreign,
}

/// The operator's choices, and the tables found so far.
pub(crate) struct Names {
    options: Options,
    base: Option<Qualified>,
    found: Vec<(&'static TableLayout, Qualified)>,
}

impl Names {
    pub(crate) fn new(options: Options) -> Names {
        Names { options, base: None, found: Vec::new() }
    }

    /// Gives a table its role. It is called once for each table.
    pub(crate) fn resolve(&mut self, table: &Qualified) -> Result<Role, Cause> {
        let role = self.role_of(table)?;
        if let Role::Druid(layout) = role {
            if let Some((_, other)) = self.found.iter().find(|(found, _)| *found == layout) {
                return Err(format!(
                    "both {other} and {table} would be Druid's {} table; pass --skip-table for one of them",
                    layout.suffix
                ));
            }
            self.found.push((layout, table.clone()));
        }
        Ok(role)
    }

    fn role_of(&mut self, table: &Qualified) -> Result<Role, Cause> {
        if self.options.skip.iter().any(|name| table.is_called(name)) {
            return Ok(Role::Skipped);
        }
        if let Some((layout, _)) = self.options.tables.iter().find(|(_, name)| table.is_called(name)) {
            return Ok(Role::Druid(layout));
        }
        let Some((base, layout)) = split(table) else { return Ok(Role::Foreign) };
        if self.options.base.as_ref().is_some_and(|wanted| !base.is_called(wanted)) {
            return Ok(Role::Skipped);
        }
        if self.options.tables.iter().any(|(renamed, _)| *renamed == layout) {
            return Ok(Role::Foreign);
        }
        let first = self.base.get_or_insert_with(|| base.clone());
        if *first != base {
            return Err(format!(
                "the source holds the tables of more than one Druid; pass --base {first} or --base {base}, \
                 or --skip-table for a table that only looks like Druid's, as {table} may"
            ));
        }
        Ok(Role::Druid(layout))
    }

    /// Checks, once every table is known, that there was something to read and no option missed its mark.
    pub(crate) fn finish(&self) -> Result<(), Cause> {
        for (layout, name) in &self.options.tables {
            if !self.found.iter().any(|(found, _)| found == layout) {
                return Err(format!("--table {}={name} names no table of the source", layout.suffix));
            }
        }
        match &self.options.base {
            Some(base) if self.base.is_none() => Err(format!("no table of the source has the base {base}")),
            None if self.found.is_empty() => Err("the source holds none of Druid's tables, such as \
                 druid_segments; if they were renamed, pass --table SUFFIX=NAME"
                .to_owned()),
            _ => Ok(()),
        }
    }
}

/// Splits `<base>_<suffix>`.
fn split(table: &Qualified) -> Option<(Qualified, &'static TableLayout)> {
    let name = table.name.to_lowercase();
    TABLES.into_iter().find_map(|layout| {
        let base = name.strip_suffix(layout.suffix)?.strip_suffix('_')?;
        Some((Qualified { schema: table.schema.clone(), name: base.to_owned() }, layout))
    })
}

/// The error for rows in a [`Role::Foreign`] table.
pub(crate) fn foreign_rows(table: &Qualified) -> Cause {
    let name = &table.name;
    format!(
        "table {name} has rows and is not one of Druid's; pass --skip-table {name} to leave it out, or \
         --table SUFFIX={name} if Druid's configuration renamed it"
    )
}

/// The notice for a table that is not read.
pub(crate) fn left_out(table: &Qualified) -> String {
    format!("table {table} is left out")
}
