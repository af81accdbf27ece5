//! Operators and functions of `json` and `jsonb`.

use std::collections::BTreeMap;

use super::{Call, Registry, Set, column_of, done, for_each};
use crate::error::Result;
use crate::types::json::{self, Level, Tree};
use crate::types::{Datum, Type};

const BOTH: &[&str] = &["json", "jsonb"];

/// Returns a part of the first argument as a value of that one's type.
fn typed(c: &Call<'_>, part: &str) -> Result<Datum> {
    Ok(if c.ty(0) == Type::Jsonb { Datum::Jsonb(part.into()) } else { part.into() })
}

fn untyped(_: &Call<'_>, part: &str) -> Result<Datum> {
    json::to_text(part)
}

type Wrap = fn(&Call<'_>, &str) -> Result<Datum>;

/// Follows keys and indexes. In a path, text that is a number can be either.
fn follow<'a>(
    c: &Call<'_>,
    steps: impl IntoIterator<Item = &'a Datum>,
    is_path: bool,
    wrap: Wrap,
) -> Result<Datum> {
    let mut part = c[0].text();
    for step in steps {
        let index = match step {
            Datum::Int(index) => Some(*index),
            Datum::Text(text) if is_path => text.parse().ok(),
            _ => None,
        };
        let next = match (Level::of(part)?, step) {
            (Level::Object(members), Datum::Text(key)) => {
                members.into_iter().rfind(|it| it.0 == *key).map(|it| it.1)
            }
            (Level::Array(elements), _) => {
                index.and_then(|it| json::position(it, elements.len())).map(|at| elements[at])
            }
            (Level::Object(_), _) => None,
            // A jsonb scalar is kept as an array of one, which shows through to an index.
            (_, Datum::Int(0 | -1)) if c.ty(0) == Type::Jsonb => Some(part),
            _ => None,
        };
        let Some(next) = next else { return Ok(Datum::Null) };
        part = next;
    }
    wrap(c, part)
}

fn elements<'a>(c: &'a Call<'_>) -> Result<Vec<&'a str>> {
    match Level::of(c[0].text())? {
        Level::Array(elements) => Ok(elements),
        _ => fail!(INVALID_PARAMETER_VALUE, "the JSON value is not an array"),
    }
}

fn members<'a>(c: &'a Call<'_>) -> Result<Vec<(String, &'a str)>> {
    match Level::of(c[0].text())? {
        Level::Object(members) => Ok(members),
        _ => fail!(INVALID_PARAMETER_VALUE, "the JSON value is not an object"),
    }
}

fn each(c: &Call<'_>, wrap: Wrap) -> Result<Set> {
    let rows: Vec<_> =
        members(c)?.into_iter().map(|(key, part)| Ok(vec![key.into(), wrap(c, part)?])).collect();
    Ok(Box::new(rows.into_iter()))
}

fn value(c: &Call<'_>, position: usize) -> String {
    json::from_value(&c[position], c.ty(position), &c.context.style)
}

/// Returns an argument as a key of an object, in its quotes.
pub(super) fn key(c: &Call<'_>, position: usize) -> Result<String> {
    if c[position].is_null() {
        fail!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key");
    }
    let key = value(c, position);
    Ok(if key.starts_with('"') { key } else { json::quote(&key) })
}

fn object(c: &Call<'_>, colon: &str, comma: &str) -> Result<String> {
    if !c.values.len().is_multiple_of(2) {
        fail!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
    }
    let members =
        (0..c.values.len()).step_by(2).map(|at| Ok([&key(c, at)?, colon, &value(c, at + 1)].concat()));
    Ok(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(comma)))
}

fn array(c: &Call<'_>) -> String {
    format!("[{}]", (0..c.values.len()).map(|position| value(c, position)).collect::<Vec<_>>().join(", "))
}

fn tree(c: &Call<'_>, position: usize) -> Result<Tree> {
    Tree::parse(c[position].text())
}

fn contains(whole: &Tree, part: &Tree, is_top: bool) -> bool {
    match (whole, part) {
        (Tree::Object(whole), Tree::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| contains(whole, part, false)))
        }
        (Tree::Array(whole), Tree::Array(part)) => {
            part.iter().all(|part| whole.iter().any(|it| contains(it, part, false)))
        }
        (Tree::Array(whole), scalar) if is_top && !matches!(scalar, Tree::Object(_)) => {
            whole.contains(scalar)
        }
        _ => whole == part,
    }
}

fn has_key(tree: &Tree, key: &Datum) -> bool {
    match tree {
        Tree::Object(members) => members.contains_key(&json::key(key.text())),
        other => contains(other, &Tree::String(key.text().into()), true),
    }
}

fn keys<'a>(c: &'a Call<'_>) -> impl Iterator<Item = &'a Datum> {
    c[1].array().iter().filter_map(Datum::non_null)
}

fn container(c: &Call<'_>) -> Result<Tree> {
    match tree(c, 0)? {
        container @ (Tree::Array(_) | Tree::Object(_)) => Ok(container),
        _ => fail!(INVALID_PARAMETER_VALUE, "cannot change a part of a scalar"),
    }
}

fn without_keys<'a>(c: &Call<'_>, keys: impl IntoIterator<Item = &'a Datum>) -> Result<Datum> {
    let mut tree = container(c)?;
    for key in keys.into_iter().map(Datum::text) {
        match &mut tree {
            Tree::Object(members) => _ = members.remove(&json::key(key)),
            Tree::Array(elements) => {
                elements.retain(|element| !matches!(element, Tree::String(it) if it == key))
            }
            _ => {}
        }
    }
    done(tree)
}

/// Sets what a path leads to or, without a new value, removes it.
fn edit(tree: &mut Tree, path: &[Datum], new: Option<Tree>, may_add: bool) -> Result<()> {
    let Some((step, rest)) = path.split_first() else { return Ok(()) };
    let step =
        step.non_null().ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "a path element is null"))?.text();
    match tree {
        Tree::Object(members) => edit_member(members, json::key(step), rest, new, may_add),
        Tree::Array(elements) => {
            let index = step.parse().map_err(|_| {
                error!(INVALID_TEXT_REPRESENTATION, "path element is not an integer: \"{step}\"")
            })?;
            match (json::position(index, elements.len()), new) {
                (Some(at), new) if !rest.is_empty() => return edit(&mut elements[at], rest, new, may_add),
                (Some(at), Some(new)) => elements[at] = new,
                (Some(at), None) => _ = elements.remove(at),
                (None, Some(new)) if rest.is_empty() && may_add => {
                    elements.insert(if index < 0 { 0 } else { elements.len() }, new)
                }
                (None, _) => {}
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn edit_member(
    members: &mut BTreeMap<json::Key, Tree>,
    key: json::Key,
    rest: &[Datum],
    new: Option<Tree>,
    may_add: bool,
) -> Result<()> {
    match (members.get_mut(&key), new) {
        (Some(member), new) if !rest.is_empty() => return edit(member, rest, new, may_add),
        (Some(member), Some(new)) => *member = new,
        (Some(_), None) => _ = members.remove(&key),
        (None, Some(new)) if rest.is_empty() && may_add => _ = members.insert(key, new),
        (None, _) => {}
    }
    Ok(())
}

fn edited(c: &Call<'_>, path: &[Datum]) -> Result<Datum> {
    let mut edited = container(c)?;
    let new = c.get(2).map(|_| tree(c, 2)).transpose()?;
    let may_add = c.get(3).is_none_or(Datum::is_true);
    if c[0].text() != "[]" || (may_add && new.is_some()) {
        edit(&mut edited, path, new, may_add)?;
    }
    done(edited)
}

fn strip_nulls(tree: &mut Tree) {
    match tree {
        Tree::Object(members) => {
            members.retain(|_, member| *member != Tree::Null);
            members.values_mut().for_each(strip_nulls);
        }
        Tree::Array(elements) => elements.iter_mut().for_each(strip_nulls),
        _ => {}
    }
}

pub(super) fn register(r: &mut Registry) {
    register_reading(r);
    register_building(r);
    register_jsonb(r);
}

fn register_reading(r: &mut Registry) {
    let both = |signatures| for_each(BOTH, signatures);
    r.scalar(&both("->(T,text) T; ->(T,int4) T"), |c| follow(c, [&c[1]], false, typed));
    r.scalar(&both("->>(T,text) text; ->>(T,int4) text"), |c| follow(c, [&c[1]], false, untyped));
    r.scalar(&both("#>(T,text[]) T"), |c| follow(c, c[1].array(), true, typed));
    r.scalar(&both("#>>(T,text[]) text"), |c| follow(c, c[1].array(), true, untyped));
    r.scalar(&both("T_extract_path(T,text...) T"), |c| {
        follow(c, c.values[1..].iter().map(|it| &**it), true, typed)
    });
    r.scalar(&both("T_extract_path_text(T,text...) text"), |c| {
        follow(c, c.values[1..].iter().map(|it| &**it), true, untyped)
    });
    r.scalar(&both("T_array_length(T) int4"), |c| done(elements(c)?.len()));
    r.scalar(&both("T_typeof(T) text"), |c| {
        done(match c[0].text().trim_ascii_start().as_bytes()[0] {
            b'{' => "object",
            b'[' => "array",
            b'"' => "string",
            b't' | b'f' => "boolean",
            b'n' => "null",
            _ => "number",
        })
    });
    r.set(&both("T_array_elements(T) value:T"), |c| {
        column_of(elements(c)?.into_iter().map(|it| typed(c, it)).collect::<Result<_>>()?)
    });
    r.set(&both("T_array_elements_text(T) value:text"), |c| {
        column_of(elements(c)?.into_iter().map(json::to_text).collect::<Result<_>>()?)
    });
    r.set(&both("T_object_keys(T) text"), |c| {
        column_of(members(c)?.into_iter().map(|(key, _)| key.into()).collect())
    });
    r.set(&both("T_each(T) key:text,value:T"), |c| each(c, typed));
    r.set(&both("T_each_text(T) key:text,value:text"), |c| each(c, untyped));
}

fn register_building(r: &mut Registry) {
    let variadic = |name: &str, ty: &str| format!("{name}() {ty}; {name}(any...) {ty}");
    r.scalar("to_json(any) json; row_to_json(json) json; array_to_json(anyarray) json", |c| {
        done(value(c, 0))
    });
    r.scalar("to_jsonb(any) jsonb", |c| done(Tree::parse(&value(c, 0))?));
    r.scalar(&variadic("json_build_object", "json"), |c| done(object(c, " : ", ", ")?)).taking_nulls();
    r.scalar(&variadic("jsonb_build_object", "jsonb"), |c| done(Tree::parse(&object(c, ":", ",")?)?))
        .taking_nulls();
    r.scalar(&variadic("json_build_array", "json"), |c| done(array(c))).taking_nulls();
    r.scalar(&variadic("jsonb_build_array", "jsonb"), |c| done(Tree::parse(&array(c))?)).taking_nulls();
    // What the binder makes of a whole row that is given to a JSON function.
    r.scalar("{}(any...) json", |c| done(object(c, ":", ",")?)).taking_nulls();
    r.scalar("is json(text) bool", |c| done(json::check(c[0].text()).is_ok()));
}

fn register_jsonb(r: &mut Registry) {
    r.scalar("@>(jsonb,jsonb) bool", |c| done(contains(&tree(c, 0)?, &tree(c, 1)?, true)));
    r.scalar("<@(jsonb,jsonb) bool", |c| done(contains(&tree(c, 1)?, &tree(c, 0)?, true)));
    r.scalar("?(jsonb,text) bool; jsonb_exists(jsonb,text) bool", |c| done(has_key(&tree(c, 0)?, &c[1])));
    r.scalar("?|(jsonb,text[]) bool", |c| {
        tree(c, 0).map(|tree| keys(c).any(|key| has_key(&tree, key)).into())
    });
    r.scalar("?&(jsonb,text[]) bool", |c| {
        tree(c, 0).map(|tree| keys(c).all(|key| has_key(&tree, key)).into())
    });
    r.scalar("||(jsonb,jsonb) jsonb", |c| {
        let listed = |tree| if let Tree::Array(elements) = tree { elements } else { vec![tree] };
        done(match (tree(c, 0)?, tree(c, 1)?) {
            (Tree::Object(first), Tree::Object(second)) => {
                Tree::Object(first.into_iter().chain(second).collect())
            }
            (first, second) => Tree::Array([listed(first), listed(second)].concat()),
        })
    });
    r.scalar("-(jsonb,text) jsonb", |c| without_keys(c, [&c[1]]));
    r.scalar("-(jsonb,text[]) jsonb", |c| without_keys(c, keys(c)));
    r.scalar("-(jsonb,int4) jsonb", |c| {
        elements(c).and_then(|_| edited(c, &[c[1].int().to_string().into()]))
    });
    r.scalar("#-(jsonb,text[]) jsonb", |c| edited(c, c[1].array()));
    r.scalar("jsonb_set(jsonb,text[],jsonb) jsonb; jsonb_set(jsonb,text[],jsonb,bool) jsonb", |c| {
        edited(c, c[1].array())
    });
    r.scalar("jsonb_strip_nulls(jsonb) jsonb", |c| {
        let mut tree = tree(c, 0)?;
        strip_nulls(&mut tree);
        done(tree)
    });
    r.scalar("jsonb_pretty(jsonb) text", |c| {
        let mut text = String::new();
        tree(c, 0)?.write(&mut text, Some(0));
        done(text)
    });
}
