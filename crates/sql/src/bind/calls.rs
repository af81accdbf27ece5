//! Binds calls of functions. Those that need a step of their own in the plan are collected.

use pg_query::protobuf::{FuncCall, SortBy, SortByDir, SortByNulls, WindowDef};
use pg_query::{Node, NodeEnum};

use super::coerce::common_type;
use super::{Binder, position_in};
use crate::error::Result;
use crate::expr::{Expr, Kind};
use crate::functions::{self, Body, Function};
use crate::plan::{FrameEnd, Invocation, SortKey, Window};
use crate::tree::{self, kind, required};
use crate::types::cast::Coercion;
use crate::types::{Type, UNMODIFIED};

/// The bits of a window's frame options, as the parser sets them.
const FRAME_ROWS: i32 = 0x4;
const FRAME_FROM_START: i32 = 0x20;
const FRAME_TO_END: i32 = 0x100;
const FRAME_TO_CURRENT: i32 = 0x400;
const FRAME_SYNTAX: i32 = 0x1 | 0x2 | 0x10;

/// The calls in the query that is being bound. Where a list is absent, no such call is allowed.
#[derive(Default)]
pub(super) struct Collected {
    pub aggregates: Option<Vec<Invocation>>,
    pub windows: Option<Vec<Window>>,
    pub sets: Option<Vec<Invocation>>,
    pub named_windows: Vec<WindowDef>,
}

impl Binder<'_> {
    /// Calls a scalar function or an operator.
    pub(super) fn call(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let (function, arguments, types) = self.resolve(name, arguments)?;
        Ok(Expr::new(Kind::Call(function), arguments, types[0]))
    }

    /// Chooses a function, and returns it with its arguments cast and the types of its results.
    pub(super) fn resolve(
        &mut self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<(&'static Function, Vec<Expr>, Vec<Type>)> {
        let types: Vec<Type> = arguments.iter().map(|argument| argument.ty).collect();
        let function = functions::resolve(name, &types)?;
        self.reads_state |= function.reads_state;
        let has_array = function.parameters.contains(&Type::AnyArray);
        let elements =
            types.iter().enumerate().filter_map(|(position, ty)| match function.parameter(position) {
                Type::AnyArray => ty.element(),
                Type::AnyElement => Some(*ty),
                Type::AnyNonArray if has_array => Some(*ty),
                _ => None,
            });
        let element = common_type(name, elements)
            .map_err(|_| error!(UNDEFINED_FUNCTION, "{name} does not exist for these types"))?;
        let concrete = |ty: Type, given: Type| match ty {
            Type::AnyArray if given.element() == Some(element) => Ok(given),
            Type::AnyArray => element.array(),
            Type::AnyElement => Ok(element),
            Type::AnyNonArray if has_array => Ok(element),
            Type::Any | Type::AnyNonArray => Ok(if given == Type::Unknown { Type::Text } else { given }),
            _ => Ok(ty),
        };
        let cast = arguments.into_iter().enumerate().map(|(position, argument)| {
            concrete(function.parameter(position), argument.ty).and_then(|ty| self.implicit(argument, ty))
        });
        let arguments = cast.collect::<Result<_>>()?;
        Ok((
            function,
            arguments,
            function.results.iter().map(|&(_, ty)| concrete(ty, Type::Unknown)).collect::<Result<_>>()?,
        ))
    }

    pub(super) fn arguments(&mut self, name: &str, call: &FuncCall) -> Result<Vec<Expr>> {
        if call.func_variadic || call.agg_within_group {
            unsupported!("{}", if call.func_variadic { "VARIADIC" } else { "WITHIN GROUP" });
        }
        let takes_rows = name.contains("json");
        call.args
            .iter()
            .map(|node| if takes_rows { self.value_or_row(node) } else { self.value(node) })
            .collect()
    }

    /// Binds a value or, if it is a table's name, that table's row as a JSON object.
    fn value_or_row(&mut self, node: &Node) -> Result<Expr> {
        if let NodeEnum::ColumnRef(column) = kind(node)?
            && let [alias] = tree::words(&column.fields)[..]
            && (column.fields.len() == 2 || self.column(alias)?.is_none())
            && let Ok(fields) = self.star(Some(alias))
        {
            let members =
                fields.into_iter().flat_map(|(name, value)| [Expr::constant(name, Type::Text), value]);
            return self.call("{}", members.collect());
        }
        self.value(node)
    }

    pub(super) fn function_call(&mut self, call: &FuncCall) -> Result<Expr> {
        let name = tree::builtin_name(&call.funcname)?;
        let overloads = functions::named(name);
        let is_aggregate =
            call.over.is_none() && overloads.iter().any(|it| matches!(it.body, Body::Aggregate(_)));
        // The arguments of an aggregate may not have any collected call, and those of a window only aggregates.
        let aggregates = if is_aggregate { self.collected.aggregates.take() } else { None };
        let windows = if is_aggregate || call.over.is_some() { self.collected.windows.take() } else { None };
        let mut arguments = self.arguments(name, call)?;
        let filter = call.agg_filter.as_deref().map(|node| self.condition(node, "FILTER")).transpose()?;
        let order = self.sort_keys(&call.agg_order)?;
        let window = call.over.as_deref().map(|window| self.window(window)).transpose()?;
        self.collected.aggregates = self.collected.aggregates.take().or(aggregates);
        self.collected.windows = self.collected.windows.take().or(windows);

        match (name, &arguments[..], Type::named(name)) {
            ("pg_typeof", [value], _) => {
                self.settled(value.clone())?;
                return self.implicit(Expr::constant(value.ty.oid(), Type::Oid), Type::RegType);
            }
            ("count", [], _) if !call.agg_star => {
                fail!(WRONG_OBJECT_TYPE, "count(*) must be used to call a parameterless aggregate function")
            }
            (_, [_], Some(ty)) if overloads.is_empty() => {
                return self.cast(arguments.remove(0), ty, UNMODIFIED, Coercion::Explicit);
            }
            _ => {}
        }
        let (function, arguments, types) = self.resolve(name, arguments)?;
        if call.agg_distinct {
            arguments.iter().try_for_each(|argument| self.key(argument.clone()).map(drop))?;
            if order.iter().any(|key| !arguments.contains(&key.value)) {
                fail!(
                    INVALID_COLUMN_REFERENCE,
                    "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
                );
            }
        }
        let call = Invocation { function, arguments, is_distinct: call.agg_distinct, filter, order };
        self.place(call, window, &types)
    }

    fn place(
        &mut self,
        call: Invocation,
        window: Option<(Vec<Expr>, Vec<SortKey>, FrameEnd)>,
        types: &[Type],
    ) -> Result<Expr> {
        let (name, mut ty) = (&call.function.name, types[0]);
        let is_plain = !call.is_distinct && call.order.is_empty();
        let inputs = || call.arguments.iter().chain(&call.filter);
        let kind = match (&call.function.body, window) {
            (Body::Scalar(_), None) if is_plain && call.filter.is_none() => {
                return Ok(Expr::new(Kind::Call(call.function), call.arguments, ty));
            }
            (Body::Set(_), None) if is_plain && call.filter.is_none() => {
                if inputs().any(|value| value.any(&|kind| matches!(kind, Kind::SetOutput(_)))) {
                    unsupported!("a set-returning function inside another");
                }
                match types {
                    [_] => {}
                    [element, _] if name == "_pg_expandarray" => ty = Type::Expanded(&element.info().ty),
                    _ => unsupported!("{name} outside FROM"),
                }
                let Some(sets) = &mut self.collected.sets else {
                    unsupported!("a set-returning function in this place")
                };
                let position = position_in(sets, call);
                let first: usize = sets[..position].iter().map(|call| call.function.results.len()).sum();
                let column =
                    |number: usize| Expr::new(Kind::SetOutput(first + number), Vec::new(), types[number]);
                return Ok(if types.len() == 1 {
                    column(0)
                } else {
                    Expr::new(Kind::Array, vec![column(0), column(1)], ty)
                });
            }
            (Body::Aggregate(_), None) => {
                if inputs().any(Expr::reads_arguments) && !inputs().any(|value| value.reads_column(|_| true))
                {
                    unsupported!("an aggregate of an outer query's columns");
                }
                let aggregates = self.collected.aggregates.as_mut();
                Kind::Aggregate(position_in(
                    aggregates
                        .ok_or_else(|| error!(GROUPING_ERROR, "aggregate functions are not allowed here"))?,
                    call,
                ))
            }
            (Body::Aggregate(_) | Body::Window(_), Some((partition, order, end))) => {
                if !is_plain {
                    unsupported!("DISTINCT or ORDER BY in a window function's arguments");
                }
                self.count_step()?;
                let windows = self.collected.windows.as_mut();
                let windows = windows
                    .ok_or_else(|| error!(WINDOWING_ERROR, "window functions are not allowed here"))?;
                Kind::Window(position_in(windows, Window { call, partition, order, end }))
            }
            (Body::Window(_), None) => {
                fail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause")
            }
            _ => fail!(WRONG_OBJECT_TYPE, "{name} is not an aggregate or a window function"),
        };
        Ok(Expr::new(kind, Vec::new(), ty))
    }

    fn window(&mut self, window: &WindowDef) -> Result<(Vec<Expr>, Vec<SortKey>, FrameEnd)> {
        let named = |name: &str| match self.collected.named_windows.iter().find(|window| window.name == name)
        {
            Some(window) if window.refname.is_empty() => Ok(window.clone()),
            Some(_) => unsupported!("a named window that builds on another"),
            None => fail!(UNDEFINED_OBJECT, "window \"{name}\" does not exist"),
        };
        let mut window = if window.name.is_empty() { window.clone() } else { named(&window.name)? };
        if !window.refname.is_empty() {
            let base = named(&window.refname)?;
            window.partition_clause = base.partition_clause;
            window.order_clause.extend(base.order_clause);
        }
        let end = match (window.frame_options & !FRAME_SYNTAX) ^ FRAME_FROM_START {
            FRAME_TO_CURRENT => FrameEnd::LastPeer,
            rest if rest == FRAME_TO_CURRENT | FRAME_ROWS => FrameEnd::Row,
            rest if rest & !FRAME_ROWS == FRAME_TO_END => FrameEnd::Partition,
            _ => unsupported!("a window frame other than from the start to the current row or to the end"),
        };
        let partition =
            window.partition_clause.iter().map(|node| self.value(node).and_then(|it| self.key(it)));
        Ok((partition.collect::<Result<_>>()?, self.sort_keys(&window.order_clause)?, end))
    }

    fn sort_keys(&mut self, nodes: &[Node]) -> Result<Vec<SortKey>> {
        let mut keys = Vec::new();
        for node in nodes {
            let order = node!(SortBy, node);
            let value = self.value(required(&order.node)?)?;
            keys.push(self.sort_key(order, value)?);
        }
        Ok(keys)
    }

    pub(super) fn sort_key(&mut self, order: &SortBy, value: Expr) -> Result<SortKey> {
        if !order.use_op.is_empty() {
            unsupported!("ORDER BY with USING");
        }
        let is_descending = order.sortby_dir() == SortByDir::SortbyDesc;
        let nulls_first = match order.sortby_nulls() {
            SortByNulls::SortbyNullsFirst => true,
            SortByNulls::SortbyNullsLast => false,
            _ => is_descending,
        };
        Ok(SortKey { value: self.key(value)?, is_descending, nulls_first })
    }
}
