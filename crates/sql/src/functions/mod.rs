//! Functions, operators and aggregates, and the choice among those of one name.
//!
//! Each is registered with its signature as text: `name(parameter,parameter) result`. A last parameter
//! that ends in `...` repeats. A function that returns rows names its columns, as `key:text,value:json`.

mod aggregates;
mod arrays;
mod bytes;
mod json;
mod math;
mod patterns;
mod regex;
mod strings;
mod system;
mod time;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

pub use self::aggregates::{Fold, Folding, Ranking};
pub use self::regex::Regex;
use crate::error::Result;
use crate::expr::Expr;
use crate::run::Context;
use crate::types::{Datum, Row, Type, cast};

pub struct Function {
    pub name: String,
    pub parameters: Vec<Type>,
    is_variadic: bool,
    /// The result, or each column of it, with any name that it has.
    pub results: Vec<(Option<String>, Type)>,
    pub body: Body,
    /// Whether it is called with NULL arguments. Otherwise those make it NULL, or are passed over.
    pub takes_nulls: bool,
    pub is_volatile: bool,
    pub is_cheap: bool,
    /// Whether it looks at the catalog, and so needs a barrier.
    pub reads_state: bool,
    /// Whether it only stands for an overload that PostgreSQL has, so that a call is refused by name.
    is_missing: bool,
}

impl PartialEq for Function {
    fn eq(&self, other: &Function) -> bool {
        std::ptr::eq(self, other)
    }
}

pub type Set = Box<dyn Iterator<Item = Result<Row>> + Send>;

pub enum Body {
    Scalar(fn(&Call<'_>) -> Result<Datum>),
    Set(fn(&Call<'_>) -> Result<Set>),
    Aggregate(Fold),
    Window(Ranking),
}

/// A call's arguments. Indexing gives their values.
pub struct Call<'a> {
    pub values: &'a [Cow<'a, Datum>],
    pub arguments: &'a [Expr],
    pub context: &'a Context,
}

impl std::ops::Index<usize> for Call<'_> {
    type Output = Datum;

    fn index(&self, position: usize) -> &Datum {
        &self.values[position]
    }
}

impl Call<'_> {
    /// Returns an argument that not every signature has.
    fn get(&self, position: usize) -> Option<&Datum> {
        self.values.get(position).map(|value| &**value)
    }

    fn ty(&self, position: usize) -> Type {
        self.arguments[position].ty
    }

    /// Returns an argument of any type as text.
    fn shown(&self, position: usize) -> Cow<'_, str> {
        crate::types::text::format(&self[position], self.ty(position), &self.context.style)
    }
}

fn done(value: impl Into<Datum>) -> Result<Datum> {
    Ok(value.into())
}

/// Returns values as rows of one column.
fn column_of(values: Vec<Datum>) -> Result<Set> {
    Ok(Box::new(values.into_iter().map(|value| Ok(vec![value]))))
}

#[derive(Default)]
struct Registry(Vec<Function>);

/// Functions that have just been registered.
struct Added<'a>(&'a mut [Function]);

impl Registry {
    /// Registers one body under each of some signatures, which are separated by semicolons.
    fn add(&mut self, signatures: &str, body: impl Fn() -> Body) -> Added<'_> {
        let first = self.0.len();
        let named = |name: &str| Type::named(name).expect("a signature has known types");
        for signature in signatures.split(';').map(str::trim) {
            let (name, rest) = signature.split_once('(').expect("a signature has parameters");
            let (parameters, results) = rest.split_once(") ").expect("a signature has a result");
            let result = |text: &str| match text.split_once(':') {
                Some((name, ty)) => (Some(name.into()), named(ty)),
                None => (None, named(text)),
            };
            self.0.push(Function {
                name: name.into(),
                parameters: parameters.trim_end_matches("...").split_terminator(',').map(named).collect(),
                is_variadic: parameters.ends_with("..."),
                results: results.split(',').map(result).collect(),
                body: body(),
                takes_nulls: false,
                is_volatile: false,
                is_cheap: false,
                reads_state: false,
                is_missing: false,
            });
        }
        Added(&mut self.0[first..])
    }

    fn scalar(&mut self, signatures: &str, body: fn(&Call<'_>) -> Result<Datum>) -> Added<'_> {
        self.add(signatures, || Body::Scalar(body))
    }

    fn set(&mut self, signatures: &str, body: fn(&Call<'_>) -> Result<Set>) -> Added<'_> {
        self.add(signatures, || Body::Set(body))
    }
}

impl Added<'_> {
    fn mark(self, mark: fn(&mut Function)) -> Self {
        self.0.iter_mut().for_each(mark);
        self
    }

    fn taking_nulls(self) -> Self {
        self.mark(|function| function.takes_nulls = true)
    }

    fn volatile(self) -> Self {
        self.mark(|function| function.is_volatile = true)
    }

    fn cheap(self) -> Self {
        self.mark(|function| function.is_cheap = true)
    }

    fn reading_state(self) -> Self {
        self.mark(|function| function.reads_state = true)
    }
}

/// Returns signatures once for each of some types, with the type in the place of `T`.
fn for_each(types: &[&str], signatures: &str) -> String {
    types.iter().map(|ty| signatures.replace('T', ty)).collect::<Vec<_>>().join(";")
}

const MISSING_OVERLOADS: &str = "btrim(bytea,bytea) bytea; ltrim(bytea,bytea) bytea; rtrim(bytea,bytea) bytea; \
    overlay(bytea,bytea,int4) bytea; overlay(bytea,bytea,int4,int4) bytea; reverse(bytea) bytea; \
    like_escape(bytea,bytea) bytea; string_agg(bytea,bytea) bytea; substring(text,text,text) text; \
    regexp_replace(text,text,text,int4) text; date_trunc(text,interval) interval; \
    timezone(interval,timestamp) timestamptz; timezone(interval,timestamptz) timestamp";

static FUNCTIONS: LazyLock<HashMap<String, Vec<Function>>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    let groups = [
        aggregates::register,
        arrays::register,
        bytes::register,
        json::register,
        math::register,
        patterns::register,
        strings::register,
        system::register,
        time::register,
    ];
    groups.into_iter().for_each(|register| register(&mut registry));
    registry.scalar(MISSING_OVERLOADS, |_| Ok(Datum::Null)).mark(|function| function.is_missing = true);
    let mut functions: HashMap<String, Vec<Function>> = HashMap::new();
    registry
        .0
        .into_iter()
        .for_each(|function| functions.entry(function.name.clone()).or_default().push(function));
    functions
});

pub fn named(name: &str) -> &'static [Function] {
    FUNCTIONS.get(name).map_or(&[], Vec::as_slice)
}

/// Returns whether PostgreSQL has a function, an operator, a type, a parameter or a catalog relation of this name.
pub fn exists_in_postgresql(name: &str) -> bool {
    include_str!("postgresql.txt").split_ascii_whitespace().any(|known| known == name)
}

impl Function {
    pub fn parameter(&self, position: usize) -> Type {
        self.parameters[position.min(self.parameters.len() - 1)]
    }

    fn accepts(&self, types: &[Type]) -> bool {
        let count = self.parameters.len();
        (types.len() == count || (self.is_variadic && types.len() > count))
            && types.iter().enumerate().all(|(position, &ty)| match self.parameter(position) {
                Type::Any | Type::AnyElement => true,
                Type::AnyArray => ty.element().is_some() || ty == Type::Unknown,
                Type::AnyNonArray => ty.element().is_none(),
                parameter => cast::is_implicit(ty, parameter),
            })
    }
}

/// Chooses among the functions of one name, by the steps that PostgreSQL's manual gives.
pub fn resolve(name: &str, types: &[Type]) -> Result<&'static Function> {
    let is_operator = !name.starts_with(|first: char| first.is_alphabetic() || first == '_');
    let described = || match types {
        [left, right] if is_operator => format!("operator {left} {name} {right}"),
        _ if is_operator => format!("operator {name} {}", types[0]),
        _ => format!("function {name}({})", types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ")),
    };
    let mut candidates: Vec<&Function> = named(name).iter().filter(|it| it.accepts(types)).collect();
    if candidates.is_empty() {
        let has_same_count = |function: &Function| function.parameters.len() == types.len();
        let is_partial =
            name == "to_char" || name == "generate_series" || !named(name).iter().any(has_same_count);
        if is_partial && exists_in_postgresql(name) {
            unsupported!("the {}", described());
        }
        fail!(UNDEFINED_FUNCTION, "{} does not exist", described());
    }
    let known: Vec<Type> = types.iter().copied().filter(|&ty| ty != Type::Unknown).collect();
    let sole_known = known.first().copied().filter(|&first| known.iter().all(|&ty| ty == first));
    let is_all = |function: &&Function| function.parameters.iter().all(|&ty| Some(ty) == sole_known);
    if let Some(function) = candidates.iter().copied().find(is_all).filter(|_| is_operator) {
        return Ok(function);
    }
    let count = |function: &Function, test: fn(Type, Type) -> bool| {
        types.iter().enumerate().filter(|&(position, &ty)| test(ty, function.parameter(position))).count()
    };
    keep_best(&mut candidates, |it| count(it, |ty, wanted| ty == wanted));
    keep_best(&mut candidates, |it| {
        count(it, |ty, wanted| ty == wanted || (wanted.is_preferred() && wanted.category() == ty.category()))
    });
    for position in (0..types.len()).filter(|&position| types[position] == Type::Unknown) {
        keep_best(&mut candidates, |it| it.parameter(position).category() == 'S');
        let category = candidates[0].parameter(position).category();
        if candidates.iter().all(|it| it.parameter(position).category() == category) {
            keep_best(&mut candidates, |it| it.parameter(position).is_preferred());
        }
    }
    if let Some(ty) = sole_known {
        keep_best(&mut candidates, |it| it.accepts(&vec![ty; types.len()]));
    }
    match candidates[..] {
        [function] if function.is_missing => unsupported!("the {}", described()),
        [function] => Ok(function),
        _ => fail!(AMBIGUOUS_FUNCTION, "{} is not unique", described()),
    }
}

fn keep_best<S: Ord>(candidates: &mut Vec<&Function>, score: impl Fn(&Function) -> S) {
    let best = candidates.iter().map(|function| score(function)).max();
    candidates.retain(|function| Some(score(function)) == best);
}

#[cfg(test)]
mod manual;
