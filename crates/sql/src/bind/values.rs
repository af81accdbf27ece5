//! Binds expressions.

use std::sync::Arc;

use pg_query::protobuf::a_const::Val;
use pg_query::protobuf::{
    AConst, AIndirection, BoolExprType, BoolTestType, CaseExpr, ColumnRef, JsonValueType, MinMaxOp,
    NullTestType, SqlValueFunction, SubLink, SubLinkType, TypeCast,
};
use pg_query::{Node, NodeEnum};

use super::{Binder, Relation};
use crate::error::Result;
use crate::expr::{Expr, Kind, Mode, Quantified, Subquery};
use crate::tree::{self, kind, required};
use crate::types::cast::Coercion;
use crate::types::{Datum, Type, UNMODIFIED, interval, numeric, text};

const PARAMETERS_MAX: usize = u16::MAX as usize;

fn constant(constant: &AConst) -> Result<Expr> {
    Ok(match &constant.val {
        None => Expr::constant(Datum::Null, Type::Unknown),
        Some(Val::Sval(text)) => Expr::constant(&text.sval, Type::Unknown),
        Some(Val::Boolval(value)) => Expr::constant(value.boolval, Type::Bool),
        Some(Val::Ival(number)) => Expr::constant(number.ival, Type::Int4),
        Some(Val::Fval(number)) => {
            let whole = |ty| Some(Expr::constant(text::integer(ty, &number.fval).ok()?, ty));
            match whole(Type::Int4).or_else(|| whole(Type::Int8)) {
                Some(whole) => whole,
                None => Expr::constant(numeric::parse(&number.fval)?, Type::Numeric),
            }
        }
        Some(Val::Bsval(_)) => unsupported!("a bit string"),
    })
}

impl Binder<'_> {
    pub(super) fn value(&mut self, node: &Node) -> Result<Expr> {
        match kind(node)? {
            NodeEnum::AConst(value) => constant(value),
            NodeEnum::ColumnRef(column) => self.column_reference(column),
            NodeEnum::ParamRef(parameter) => self.parameter(parameter.number),
            NodeEnum::AExpr(operation) => self.operation(operation),
            NodeEnum::FuncCall(call) => self.function_call(call),
            NodeEnum::TypeCast(cast) => self.type_cast(cast),
            NodeEnum::CaseExpr(case) => self.case(case),
            NodeEnum::SubLink(link) => self.subquery(link),
            NodeEnum::AIndirection(path) => self.indirection(path),
            NodeEnum::AArrayExpr(array) => self.array(&array.elements, None),
            NodeEnum::SqlvalueFunction(call) => self.value_function(call),
            NodeEnum::BoolExpr(logic) => {
                let (kind, name) = match logic.boolop() {
                    BoolExprType::AndExpr => (Kind::And, "AND"),
                    BoolExprType::OrExpr => (Kind::Or, "OR"),
                    _ => (Kind::Not, "NOT"),
                };
                Ok(Expr::test(
                    kind,
                    logic.args.iter().map(|it| self.condition(it, name)).collect::<Result<_>>()?,
                ))
            }
            NodeEnum::NullTest(test) => {
                let is_negated = test.nulltesttype() == NullTestType::IsNotNull;
                let is_null = |value| Expr::test(Kind::IsNull, vec![value]).negated_if(is_negated);
                Ok(Expr::test(Kind::And, self.row(required(&test.arg)?)?.into_iter().map(is_null).collect()))
            }
            NodeEnum::BooleanTest(test) => {
                use BoolTestType::{IsFalse, IsNotFalse, IsNotTrue, IsTrue, IsUnknown};
                let wanted = match test.booltesttype() {
                    IsTrue | IsNotTrue => Some(true),
                    IsFalse | IsNotFalse => Some(false),
                    _ => None,
                };
                let sides =
                    vec![self.condition(required(&test.arg)?, "IS")?, Expr::constant(wanted, Type::Bool)];
                Ok(Expr::test(Kind::IsDistinct, sides)
                    .negated_if(matches!(test.booltesttype(), IsTrue | IsFalse | IsUnknown)))
            }
            NodeEnum::CoalesceExpr(call) => {
                let (operands, ty, modifier) =
                    self.values(&call.args).and_then(|it| self.unify("COALESCE", it))?;
                Ok(Expr { kind: Kind::Coalesce, operands, ty, modifier })
            }
            NodeEnum::MinMaxExpr(call) => {
                let (values, ..) =
                    self.values(&call.args).and_then(|it| self.unify("GREATEST or LEAST", it))?;
                let values = values.into_iter().map(|value| self.key(value)).collect::<Result<_>>()?;
                self.call(if call.op() == MinMaxOp::IsGreatest { "greatest" } else { "least" }, values)
            }
            NodeEnum::CollateClause(clause) => match tree::builtin_name(&clause.collname)? {
                "C" | "POSIX" | "default" | "ucs_basic" => self.value(required(&clause.arg)?),
                other => unsupported!("the collation {other}"),
            },
            NodeEnum::JsonIsPredicate(test)
                if test.item_type() == JsonValueType::JsTypeAny && !test.unique_keys =>
            {
                let value = self.value(required(&test.expr)?)?;
                let text = match value.ty {
                    Type::Bytea => {
                        self.call("convert_from", vec![value, Expr::constant("UTF8", Type::Name)])?
                    }
                    Type::Json | Type::Jsonb => {
                        self.cast(value, Type::Text, UNMODIFIED, Coercion::Explicit)?
                    }
                    _ => value,
                };
                self.call("is json", vec![text])
            }
            NodeEnum::RowExpr(_) => unsupported!("a row as a value"),
            NodeEnum::SetToDefault(_) => fail!(SYNTAX_ERROR, "DEFAULT is not allowed in this context"),
            other => unsupported!("{}", tree::describe(other)),
        }
    }

    pub(super) fn values(&mut self, nodes: &[Node]) -> Result<Vec<Expr>> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    /// Binds the values of `(a, b)`, or any other as a row of one.
    pub(super) fn row(&mut self, node: &Node) -> Result<Vec<Expr>> {
        match kind(node)? {
            NodeEnum::RowExpr(row) if !row.args.is_empty() => self.values(&row.args),
            _ => Ok(vec![self.value(node)?]),
        }
    }

    pub(super) fn condition(&mut self, node: &Node, construct: &str) -> Result<Expr> {
        self.value(node).and_then(|value| self.boolean(value, construct))
    }

    fn column_reference(&mut self, column: &ColumnRef) -> Result<Expr> {
        match tree::words(&column.fields)[..] {
            ref names if names.len() < column.fields.len() => unsupported!("a whole row as a value"),
            [name] => match self.column(name)? {
                Some(value) => Ok(value),
                None if self.star(Some(name)).is_ok() => unsupported!("a whole row as a value"),
                None if ["ctid", "xmin", "xmax", "tableoid"].contains(&name) => {
                    unsupported!("the system column {name}")
                }
                None => fail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
            },
            [.., alias, name] => self.qualified_column(alias, name),
            [] => fail!(SYNTAX_ERROR, "a column has no name"),
        }
    }

    fn parameter(&mut self, number: i32) -> Result<Expr> {
        let count = usize::try_from(number).unwrap_or(0);
        if !self.may_add_parameters || !(1..=PARAMETERS_MAX).contains(&count) {
            fail!(UNDEFINED_PARAMETER, "there is no parameter ${number}");
        }
        self.parameters.resize(count.max(self.parameters.len()), Type::Unknown);
        Ok(Expr::new(Kind::Parameter(count - 1), Vec::new(), self.parameters[count - 1]))
    }

    fn type_cast(&mut self, cast: &TypeCast) -> Result<Expr> {
        let (name, node) = (tree::present(&cast.type_name)?, required(&cast.arg)?);
        // In `INTERVAL '7' DAY`, the modifier has one bit, which stands for the unit.
        if let (Some("interval"), [fields]) = (tree::words(&name.names).pop(), &name.typmods[..])
            && let Some(amount) = tree::literal(node).and_then(|text| text.trim().parse::<i32>().ok())
            && let Some(field) = tree::literal(fields).and_then(|bits| bits.parse().ok())
            && let Some(unit) = unit_of_field(field)
        {
            let value = interval::Interval::parse(&format!("{amount} {unit}"))?;
            return Ok(Expr { modifier: field << 16 | 0xffff, ..Expr::constant(value, Type::Interval) });
        }
        let (ty, modifier) = tree::type_named(name)?;
        let value = match (kind(node)?, ty) {
            (NodeEnum::AArrayExpr(array), Type::Array(&element)) => {
                self.array(&array.elements, Some(element))?
            }
            _ => self.value(node)?,
        };
        self.cast(value, ty, modifier, Coercion::Explicit)
    }

    fn array(&mut self, nodes: &[Node], element: Option<Type>) -> Result<Expr> {
        let values = self.values(nodes)?;
        let (values, ty) = match element {
            Some(ty) => (
                values
                    .into_iter()
                    .map(|it| self.cast(it, ty, UNMODIFIED, Coercion::Explicit))
                    .collect::<Result<_>>()?,
                ty,
            ),
            None if values.is_empty() => {
                fail!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
            }
            None => self.unify("ARRAY", values).map(|(values, ty, _)| (values, ty))?,
        };
        Ok(Expr::new(Kind::Array, values, ty.array()?))
    }

    fn case(&mut self, case: &CaseExpr) -> Result<Expr> {
        let mut tests = case
            .arg
            .iter()
            .map(|it| self.value(it).and_then(|it| self.settled(it)))
            .collect::<Result<Vec<_>>>()?;
        // PostgreSQL looks at the last result first, which decides between types that are as good.
        let mut results = vec![Expr::constant(Datum::Null, Type::Unknown)];
        for branch in &case.args {
            let branch = node!(CaseWhen, branch);
            let test = required(&branch.expr)?;
            tests.push(if case.arg.is_some() {
                self.value(test)?
            } else {
                self.condition(test, "CASE/WHEN")?
            });
            results.push(self.value(required(&branch.result)?)?);
        }
        if let Some(otherwise) = &case.defresult {
            results[0] = self.value(otherwise)?;
        }
        let (mut results, ty, modifier) = self.unify("CASE", results)?;
        let otherwise = results.remove(0);
        let (kind, mut operands) = (if case.arg.is_some() { Kind::Switch } else { Kind::Case }, Vec::new());
        if case.arg.is_some() {
            tests = self.all_comparable(tests, "=")?;
            operands.push(tests.remove(0));
        }
        operands.extend(tests.into_iter().zip(results).flat_map(<[Expr; 2]>::from).chain([otherwise]));
        Ok(Expr { kind, operands, ty, modifier })
    }

    fn indirection(&mut self, path: &AIndirection) -> Result<Expr> {
        let mut value = self.value(required(&path.arg)?)?;
        for step in &path.indirection {
            let position = |number: i32| Expr::constant(number, Type::Int4);
            value = match (kind(step)?, value.ty) {
                (NodeEnum::String(field), Type::Expanded(&element)) if ["x", "n"].contains(&&*field.sval) => {
                    let (number, ty) = if field.sval == "x" { (1, element) } else { (2, Type::Int4) };
                    self.call("[]", vec![Expr { ty: ty.array()?, ..value }, position(number)])?
                }
                (NodeEnum::AIndices(indices), ty) if ty.element().is_some() || ty == Type::Name => {
                    let mut bound = |node: &Option<Box<Node>>, default| match node {
                        Some(node) => self
                            .value(node)
                            .and_then(|it| self.cast(it, Type::Int4, UNMODIFIED, Coercion::Assignment)),
                        None => Ok(position(default)),
                    };
                    let (first, last) = (bound(&indices.lidx, i32::MIN)?, bound(&indices.uidx, i32::MAX)?);
                    if indices.is_slice {
                        self.call("[:]", vec![value, first, last])?
                    } else {
                        self.call("[]", vec![value, last])?
                    }
                }
                (NodeEnum::AIndices(indices), Type::Jsonb) if !indices.is_slice => {
                    let step = self.value(required(&indices.uidx)?)?;
                    let step = self.cast(step, Type::Text, UNMODIFIED, Coercion::Assignment)?;
                    self.call("jsonb_extract_path", vec![value, step])?
                }
                (NodeEnum::AIndices(_), ty) => fail!(DATATYPE_MISMATCH, "cannot subscript type {ty}"),
                _ => unsupported!("selecting a field of a value"),
            };
        }
        Ok(value)
    }

    fn value_function(&mut self, call: &SqlValueFunction) -> Result<Expr> {
        let ty = match tree::value_function(call.op()).as_str() {
            "current_date" => Type::Date,
            "current_timestamp" => Type::TimestampTz,
            "localtimestamp" => Type::Timestamp,
            "current_role" | "current_user" | "session_user" | "user" => {
                return self.call("current_user", Vec::new());
            }
            "current_catalog" => return self.call("current_database", Vec::new()),
            "current_schema" => return self.call("current_schema", Vec::new()),
            other => unsupported!("{other}"),
        };
        let now = self.call("now", Vec::new())?;
        self.cast(now, ty, call.typmod.min(6), Coercion::Explicit)
    }

    fn subquery(&mut self, link: &SubLink) -> Result<Expr> {
        let mut compared = link.testexpr.as_deref().map_or(Ok(Vec::new()), |node| self.row(node))?;
        let select = node!(SelectStmt, required(&link.subselect)?);
        let (relation, arguments) = self.nested(|binder| binder.query(select))?;
        let mut columns = relation.columns();
        let Relation { mut plan, headings } = relation;
        let kind = link.sub_link_type();
        if kind != SubLinkType::ExistsSublink && headings.len() != compared.len().max(1) {
            fail!(
                SYNTAX_ERROR,
                "subquery has {} columns, where {} are needed",
                headings.len(),
                compared.len().max(1)
            );
        }
        let operator = if link.oper_name.is_empty() { "=" } else { tree::builtin_name(&link.oper_name)? };
        let (mut modifier, mut is_negated) = (UNMODIFIED, false);
        let (mode, ty) = match (kind, operator) {
            (SubLinkType::ExistsSublink, _) => (Mode::Exists, Type::Bool),
            (SubLinkType::ArraySublink, _) => (Mode::Array, headings[0].ty.array()?),
            (SubLinkType::ExprSublink, _) => {
                modifier = headings[0].modifier;
                (Mode::Scalar, headings[0].ty)
            }
            (SubLinkType::AnySublink, "=") | (SubLinkType::AllSublink, "<>") => {
                for (value, column) in compared.iter_mut().zip(&mut columns) {
                    let pair = self.all_comparable(vec![value.clone(), column.clone()], operator)?;
                    [*value, *column] = [pair[0].clone(), pair[1].clone()];
                }
                (plan, is_negated) = (plan.project(columns), operator == "<>");
                (Mode::In, Type::Bool)
            }
            _ if compared.len() == 1 => {
                let (value, test) = self.quantified_test(operator, compared.remove(0), headings[0].ty)?;
                compared.push(value);
                (Mode::Quantified(Quantified { test, is_all: kind == SubLinkType::AllSublink }), Type::Bool)
            }
            _ => unsupported!("comparing a row with {operator} ANY or ALL"),
        };
        let subquery = Subquery { plan: Arc::new(plan), mode, slot: self.slot(), width: compared.len() };
        compared.extend(arguments);
        Ok(Expr { kind: Kind::Subquery(subquery), operands: compared, ty, modifier }.negated_if(is_negated))
    }
}

fn unit_of_field(bit: i32) -> Option<&'static str> {
    let units = [(4, "year"), (2, "month"), (8, "day"), (1024, "hour"), (2048, "minute"), (4096, "second")];
    units.into_iter().find(|(known, _)| *known == bit).map(|(_, unit)| unit)
}
