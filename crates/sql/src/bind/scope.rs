//! Which columns are in reach, and how a subquery comes by those of the queries around it.

use dolmen_store::Table;

use super::{Binder, position_in};
use crate::catalog;
use crate::error::Result;
use crate::expr::{Expr, Kind};
use crate::plan::Heading;
use crate::types::stored;

#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    pub value: Expr,
    /// Whether `*` leaves it out.
    pub is_hidden: bool,
}

/// A table or a subquery of `FROM`.
#[derive(Clone)]
pub(super) struct Source {
    pub alias: String,
    pub fields: Vec<Field>,
    /// The positions of a table's primary key, which decides all its other columns.
    pub key: Vec<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Scope {
    pub sources: Vec<Source>,
    /// What a name without a table can mean.
    pub fields: Vec<Field>,
    /// How many values a row has.
    pub width: usize,
}

#[derive(Default)]
pub(super) struct Frame {
    scope: Scope,
    /// What the frame below passes to this one.
    arguments: Vec<Expr>,
}

impl Scope {
    pub fn of(alias: &str, headings: &[Heading]) -> Scope {
        let field = |(position, it): (usize, &Heading)| Field {
            name: it.name.clone(),
            value: it.column(position),
            is_hidden: false,
        };
        Scope::of_fields(alias, headings.iter().enumerate().map(field).collect(), headings.len())
    }

    pub fn of_fields(alias: &str, fields: Vec<Field>, width: usize) -> Scope {
        Scope {
            sources: vec![Source { alias: alias.into(), fields: fields.clone(), key: Vec::new() }],
            fields,
            width,
        }
    }

    /// Describes the rows of a scan.
    pub fn of_table(table: &Table, alias: &str) -> Scope {
        let fields = catalog::columns(table).map(|(position, column)| {
            let (ty, modifier) = stored::type_of(column);
            let value = Expr { kind: Kind::Column(position), operands: Vec::new(), ty, modifier };
            Field { name: column.name.clone(), value, is_hidden: false }
        });
        let mut scope = Scope::of_fields(alias, fields.collect(), table.columns.len() + 1);
        scope.sources[0].key = table.primary_key.clone();
        scope
    }

    /// Gives the first columns other names.
    pub fn renamed(mut self, names: &[&str]) -> Result<Scope> {
        if names.len() > self.fields.iter().filter(|field| !field.is_hidden).count() {
            fail!(
                INVALID_COLUMN_REFERENCE,
                "table \"{}\" has fewer columns than are named",
                self.sources[0].alias
            );
        }
        for fields in [&mut self.fields, &mut self.sources[0].fields] {
            fields.iter_mut().zip(names).for_each(|(field, &name)| field.name = name.into());
        }
        Ok(self)
    }

    /// Returns the scope of this one's rows with another's after them.
    pub fn joined(mut self, mut other: Scope) -> Result<Scope> {
        let is_taken = |source: &&Source| !source.alias.is_empty() && self.source(&source.alias).is_some();
        if let Some(source) = other.sources.iter().find(is_taken) {
            fail!(DUPLICATE_ALIAS, "table name \"{}\" specified more than once", source.alias);
        }
        let offset = self.width;
        other.sources.iter_mut().flat_map(|source| &mut source.key).for_each(|position| *position += offset);
        for field in other.sources.iter_mut().flat_map(|source| &mut source.fields).chain(&mut other.fields) {
            field.value = field.value.clone().with_columns_moved(|position| position + offset);
        }
        self.sources.extend(other.sources);
        self.fields.extend(other.fields);
        self.width += other.width;
        Ok(self)
    }

    pub fn source(&self, alias: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.alias == alias)
    }
}

pub(super) fn field_named<'a>(fields: &'a [Field], name: &str) -> Result<Option<&'a Field>> {
    let mut found = fields.iter().filter(|field| field.name == name);
    match (found.next(), found.next()) {
        (_, Some(_)) => fail!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous"),
        (field, None) => Ok(field),
    }
}

impl Binder<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        &mut self.frames.last_mut().expect("the statement has a frame").scope
    }

    /// Binds something with a scope in the place of the current one, and gives that scope back.
    pub(super) fn within<T>(
        &mut self,
        scope: &mut Scope,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        std::mem::swap(self.scope(), scope);
        let bound = bind(self);
        std::mem::swap(self.scope(), scope);
        bound
    }

    /// Binds something that can read the current scope's columns, and returns what it must be passed.
    pub(super) fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<Expr>)> {
        self.frames.push(Frame::default());
        let bound = bind(self);
        let arguments = self.frames.pop().map(|frame| frame.arguments).unwrap_or_default();
        Ok((bound?, arguments))
    }

    /// Passes a value of one frame through each later one.
    fn passed_down(&mut self, level: usize, mut value: Expr) -> Expr {
        for frame in &mut self.frames[level + 1..] {
            let position = position_in(&mut frame.arguments, value.clone());
            value = value.replaced_by(Kind::Argument(position));
        }
        value
    }

    pub(super) fn column(&mut self, name: &str) -> Result<Option<Expr>> {
        for level in (0..self.frames.len()).rev() {
            if let Some(field) = field_named(&self.frames[level].scope.fields, name)? {
                return Ok(Some(self.passed_down(level, field.value.clone())));
            }
        }
        Ok(None)
    }

    fn source(&self, alias: &str) -> Result<(usize, &Source)> {
        let found = self
            .frames
            .iter()
            .enumerate()
            .rev()
            .find_map(|(level, it)| Some((level, it.scope.source(alias)?)));
        found.ok_or_else(|| error!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{alias}\""))
    }

    pub(super) fn qualified_column(&mut self, alias: &str, name: &str) -> Result<Expr> {
        let (level, source) = self.source(alias)?;
        match field_named(&source.fields, name)? {
            Some(field) => Ok(self.passed_down(level, field.value.clone())),
            None => fail!(UNDEFINED_COLUMN, "column {alias}.{name} does not exist"),
        }
    }

    /// Returns what `*` or `alias.*` stands for.
    pub(super) fn star(&mut self, alias: Option<&str>) -> Result<Vec<(String, Expr)>> {
        let (level, fields) = match alias {
            Some(alias) => self.source(alias).map(|(level, source)| (level, source.fields.clone()))?,
            None if self.scope().sources.is_empty() => {
                fail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid")
            }
            None => (self.frames.len() - 1, self.scope().fields.clone()),
        };
        let shown = fields.into_iter().filter(|field| !field.is_hidden);
        Ok(shown.map(|field| (field.name, self.passed_down(level, field.value))).collect())
    }
}
