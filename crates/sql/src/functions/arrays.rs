//! Functions of arrays, and others that take any one type.

use super::{Call, Registry, column_of, done};
use crate::types::{Datum, text};

/// Returns the subscript of an array's first element. In the catalog's vectors it is 0.
fn first(c: &Call<'_>) -> i64 {
    c.ty(0).is_array().into()
}

/// Returns an array's length, if it has the dimension that the second argument names.
fn length(c: &Call<'_>) -> Option<i64> {
    Some(c[0].array().len() as i64).filter(|&length| length > 0 && c[1].int() == 1)
}

fn elements(array: &Datum) -> &[Datum] {
    array.non_null().map_or(&[], Datum::array)
}

fn has(array: &Datum, element: &Datum) -> bool {
    !element.is_null() && array.array().contains(element)
}

pub(super) fn register(r: &mut Registry) {
    r.scalar("nullif(anyelement,anyelement) anyelement", |c| done((c[0] != c[1]).then(|| c[0].clone())))
        .taking_nulls()
        .cheap();
    r.scalar("greatest(anyelement...) anyelement", |c| {
        done(c.values.iter().filter_map(|it| it.non_null()).max().cloned())
    })
    .taking_nulls();
    r.scalar("least(anyelement...) anyelement", |c| {
        done(c.values.iter().filter_map(|it| it.non_null()).min().cloned())
    })
    .taking_nulls();
    r.scalar("num_nulls(any...) int4", |c| done(c.values.iter().filter(|it| it.is_null()).count()))
        .taking_nulls();
    r.scalar("num_nonnulls(any...) int4", |c| done(c.values.iter().filter(|it| !it.is_null()).count()))
        .taking_nulls();

    r.scalar("[](name,int4) char", |c| {
        let at = usize::try_from(c[1].int()).ok().filter(|&at| at <= text::NAME_BYTES_MAX);
        done(at.map(|at| c[0].text().get(at..=at).unwrap_or_default()))
    });
    r.scalar("[](anyarray,int4) anyelement", |c| {
        done(c[0].array().get((c[1].int() - first(c)) as usize).cloned())
    });
    r.scalar("[:](anyarray,int4,int4) anyarray", |c| {
        let numbered = (first(c)..).zip(c[0].array());
        Ok(numbered
            .filter(|(number, _)| (c[1].int()..=c[2].int()).contains(number))
            .map(|(_, it)| it.clone())
            .collect())
    });
    r.scalar("cardinality(anyarray) int4", |c| done(c[0].array().len()));
    r.scalar("array_length(anyarray,int4) int4", |c| done(length(c)));
    r.scalar("array_lower(anyarray,int4) int4", |c| done(length(c).map(|_| first(c))));
    r.scalar("array_upper(anyarray,int4) int4", |c| done(length(c).map(|length| first(c) + length - 1)));
    r.scalar("||(anyarray,anyarray) anyarray; array_cat(anyarray,anyarray) anyarray", |c| {
        done(
            c[0].non_null()
                .or(c[1].non_null())
                .map(|_| Datum::Array([elements(&c[0]), elements(&c[1])].concat())),
        )
    })
    .taking_nulls();
    r.scalar("||(anyarray,anynonarray) anyarray; array_append(anyarray,anyelement) anyarray", |c| {
        Ok(elements(&c[0]).iter().chain([&c[1]]).cloned().collect())
    })
    .taking_nulls();
    r.scalar("||(anynonarray,anyarray) anyarray; array_prepend(anyelement,anyarray) anyarray", |c| {
        Ok([&c[0]].into_iter().chain(elements(&c[1])).cloned().collect())
    })
    .taking_nulls();
    r.scalar("array_remove(anyarray,anyelement) anyarray", |c| {
        done(
            c[0].non_null()
                .map(|array| array.array().iter().filter(|&it| *it != c[1]).cloned().collect::<Datum>()),
        )
    })
    .taking_nulls();
    r.scalar("array_position(anyarray,anyelement) int4", |c| {
        done(elements(&c[0]).iter().position(|element| *element == c[1]).map(|at| at as i64 + first(c)))
    })
    .taking_nulls();
    r.scalar("@>(anyarray,anyarray) bool", |c| done(c[1].array().iter().all(|element| has(&c[0], element))));
    r.scalar("<@(anyarray,anyarray) bool", |c| done(c[0].array().iter().all(|element| has(&c[1], element))));
    r.scalar("&&(anyarray,anyarray) bool", |c| done(c[0].array().iter().any(|element| has(&c[1], element))));
    r.scalar("array_to_string(anyarray,text) text; array_to_string(anyarray,text,text) text", |c| {
        let shown = |element| text::format(element, c.ty(0).element().unwrap_or(c.ty(0)), &c.context.style);
        let parts = c[0].array().iter().filter_map(|it| it.non_null().or(c.get(2)).map(shown));
        done(parts.collect::<Vec<_>>().join(c[1].text()))
    });
    r.set("unnest(anyarray) anyelement", |c| column_of(c[0].array().to_vec()));
    r.set("generate_subscripts(anyarray,int4) int4", |c| {
        column_of((first(c)..first(c) + length(c).unwrap_or(0)).map(Datum::Int).collect())
    });
    r.set("_pg_expandarray(anyarray) x:anyelement,n:int4", |c| {
        Ok(Box::new(
            c[0].array().to_vec().into_iter().zip(1..).map(|(element, n)| Ok(vec![element, Datum::Int(n)])),
        ))
    });
}
