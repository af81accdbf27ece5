//! Aggregates, and functions that only windows have.

use bigdecimal::BigDecimal;

use super::{Added, Body, Call, Registry, done, for_each};
use crate::error::Result;
use crate::types::json::{self, Tree};
use crate::types::{Datum, Type, numeric, text};

/// An aggregate's state.
#[derive(Clone, Default)]
pub struct Folding {
    /// How many rows it has taken.
    pub count: i64,
    pub value: Datum,
    /// About how much memory the value takes, if that grows with the rows.
    pub weight: usize,
}

#[derive(Clone, Copy)]
pub struct Fold {
    pub step: fn(&mut Folding, &Call<'_>) -> Result<()>,
    pub finish: fn(Folding) -> Result<Datum>,
}

#[derive(Clone, Copy)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
    /// The value of a row before or after, by this sign.
    Neighbour(i64),
    First,
    Last,
}

fn value(state: Folding) -> Result<Datum> {
    Ok(state.value)
}

fn keep_if(state: &mut Folding, c: &Call<'_>, is_better: fn(&Datum, &Datum) -> bool) -> Result<()> {
    if state.value.is_null() || is_better(&c[0], &state.value) {
        state.value = c[0].clone();
    }
    Ok(())
}

fn sum(state: &mut Folding, c: &Call<'_>) -> Result<()> {
    state.value = match (&state.value, &c[0]) {
        (Datum::Null, first) => first.clone(),
        (Datum::Int(sum), Datum::Int(next)) => match sum.checked_add(*next) {
            Some(sum) => sum.into(),
            None => (BigDecimal::from(*sum) + next).into(),
        },
        (Datum::Numeric(sum), Datum::Int(next)) => (&**sum + next).into(),
        (Datum::Numeric(sum), next) => {
            numeric::scaled_like(&**sum + next.numeric(), sum, next.numeric())?.into()
        }
        (Datum::Float(sum), next) => numeric::fit_float(c.ty(0), sum + next.float(), &[*sum, next.float()])?,
        (sum, next) => sum.interval().plus(next.interval())?.into(),
    };
    Ok(())
}

fn as_numeric(sum: Datum) -> Datum {
    if let Datum::Int(sum) = sum { BigDecimal::from(sum).into() } else { sum }
}

fn average(state: Folding) -> Result<Datum> {
    match as_numeric(state.value) {
        Datum::Numeric(sum) => done(numeric::divide(&sum, &state.count.into())?),
        Datum::Float(sum) => done(sum / state.count as f64),
        Datum::Interval(sum) => done(sum.scaled(|part| part / state.count as f64)?),
        _ => Ok(Datum::Null),
    }
}

fn append(state: &mut Folding, separator: &str, part: &str) -> Result<()> {
    state.weight += separator.len() + part.len();
    text::check_size(state.weight)?;
    match &mut state.value {
        Datum::Text(text) => text.extend([separator, part]),
        empty => *empty = part.into(),
    }
    Ok(())
}

fn append_json(state: &mut Folding, c: &Call<'_>) -> Result<()> {
    let last = c.values.len() - 1;
    let value = json::from_value(&c[last], c.ty(last), &c.context.style);
    let is_row = matches!(&c.arguments[0].kind, crate::expr::Kind::Call(function) if function.name == "{}");
    match last {
        0 => append(state, if is_row || matches!(c.ty(0), Type::Array(_)) { ", \n " } else { ", " }, &value),
        _ => append(state, ", ", &format!("{} : {value}", super::json::key(c, 0)?)),
    }
}

fn enclosed(state: Folding, open: &str, close: &str) -> Option<String> {
    state.value.non_null().map(|parts| [open, parts.text(), close].concat())
}

fn as_jsonb(json: Option<String>) -> Result<Datum> {
    done(json.as_deref().map(Tree::parse).transpose()?)
}

impl Registry {
    fn aggregate(
        &mut self,
        signatures: &str,
        step: fn(&mut Folding, &Call<'_>) -> Result<()>,
        finish: fn(Folding) -> Result<Datum>,
    ) -> Added<'_> {
        self.add(signatures, || Body::Aggregate(Fold { step, finish }))
    }
}

pub(super) fn register(r: &mut Registry) {
    r.aggregate("count() int8; count(any) int8", |_, _| Ok(()), |state| done(state.count));
    r.aggregate("sum(int2) int8; sum(int4) int8", sum, value);
    r.aggregate("sum(int8) numeric", sum, |state| Ok(as_numeric(state.value)));
    r.aggregate(&for_each(&["numeric", "float4", "float8", "interval"], "sum(T) T"), sum, value);
    r.aggregate(&for_each(&["int2", "int4", "int8", "numeric"], "avg(T) numeric"), sum, average);
    r.aggregate("avg(float8) float8; avg(interval) interval", sum, average);
    let ordered = "int2 int4 int8 numeric float4 float8 oid text bpchar bytea date timestamp timestamptz interval anyarray";
    let ordered: Vec<&str> = ordered.split(' ').collect();
    let (least, greatest) = (for_each(&ordered, "min(T) T"), for_each(&ordered, "max(T) T"));
    r.aggregate(
        &(least + "; bool_and(bool) bool; every(bool) bool"),
        |state, c| keep_if(state, c, Datum::le),
        value,
    );
    r.aggregate(&(greatest + "; bool_or(bool) bool"), |state, c| keep_if(state, c, Datum::ge), value);
    r.aggregate("any_value(anyelement) anyelement", |state, c| keep_if(state, c, |_, _| false), value);
    r.aggregate(
        "string_agg(text,text) text",
        |state, c| append(state, c[1].non_null().map_or("", Datum::text), c[0].text()),
        value,
    );
    let collect = |state: &mut Folding, c: &Call<'_>| {
        state.weight += c[0].weight();
        match &mut state.value {
            Datum::Array(elements) => elements.push(c[0].clone()),
            empty => *empty = Datum::Array(vec![c[0].clone()]),
        }
        Ok(())
    };
    r.aggregate("array_agg(anyelement) anyarray", collect, value).taking_nulls();
    r.aggregate("json_agg(any) json", append_json, |state| done(enclosed(state, "[", "]"))).taking_nulls();
    r.aggregate("jsonb_agg(any) jsonb", append_json, |state| as_jsonb(enclosed(state, "[", "]")))
        .taking_nulls();
    r.aggregate("json_object_agg(any,any) json", append_json, |state| done(enclosed(state, "{ ", " }")))
        .taking_nulls();
    r.aggregate("jsonb_object_agg(any,any) jsonb", append_json, |state| as_jsonb(enclosed(state, "{", "}")))
        .taking_nulls();

    let neighbours =
        "T(anyelement) anyelement; T(anyelement,int4) anyelement; T(anyelement,int4,anyelement) anyelement";
    let rankings = [
        ("row_number() int8", Ranking::RowNumber),
        ("rank() int8", Ranking::Rank),
        ("dense_rank() int8", Ranking::DenseRank),
        (&for_each(&["lag"], neighbours), Ranking::Neighbour(-1)),
        (&for_each(&["lead"], neighbours), Ranking::Neighbour(1)),
        ("first_value(anyelement) anyelement", Ranking::First),
        ("last_value(anyelement) anyelement", Ranking::Last),
    ];
    for (signatures, ranking) in rankings {
        r.add(signatures, || Body::Window(ranking));
    }
}
