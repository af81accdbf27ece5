//! Groups and windows.

use std::borrow::Cow;
use std::collections::HashMap;

use super::memory::Held;
use super::sort::compare;
use super::{Frame, Rows};
use crate::error::Result;
use crate::expr::Expr;
use crate::functions::{Body, Call, Folding, Ranking};
use crate::plan::{FrameEnd, Invocation, Window};
use crate::types::{Datum, Row};

/// One aggregate of one group. With `DISTINCT` or `ORDER BY`, its inputs wait until all are there.
#[derive(Default)]
struct Accumulator {
    state: Folding,
    waiting: Vec<(Row, Row)>,
}

impl<'a> Frame<'a> {
    pub(super) fn group(&self, rows: Rows<'a>, keys: &[Expr], calls: &'a [Invocation]) -> Result<Rows<'a>> {
        let mut held = self.context.memory.hold();
        let start = || Vec::from_iter(calls.iter().map(|_| Accumulator::default()));
        let mut positions: HashMap<Row, usize> = HashMap::new();
        let mut groups: Vec<Vec<Accumulator>> = Vec::new();
        // Without keys there is one group, even of no rows.
        if keys.is_empty() {
            positions.insert(Vec::new(), 0);
            groups.push(start());
        }
        for row in rows {
            let row = row?;
            let key = self.eval_all(keys, &row)?;
            let position = positions.get(&key).copied().unwrap_or(groups.len());
            if position == groups.len() {
                held.add_row(&key).and_then(|()| held.add(size_of::<Accumulator>() * (calls.len() + 1)))?;
                positions.insert(key, position);
                groups.push(start());
            }
            for (accumulator, call) in groups[position].iter_mut().zip(calls) {
                self.accumulate(accumulator, call, &row, &mut held)?;
            }
        }
        let mut keys = vec![Vec::new(); groups.len()];
        positions.into_iter().for_each(|(key, position)| keys[position] = key);
        let frame = self.clone();
        Ok(Box::new(keys.into_iter().zip(groups).map(move |(mut row, accumulators)| {
            for (accumulator, call) in accumulators.into_iter().zip(calls) {
                row.push(frame.finish(accumulator, call, &mut held)?);
            }
            Ok(row)
        })))
    }

    fn accumulate(
        &self,
        accumulator: &mut Accumulator,
        call: &Invocation,
        row: &[Datum],
        held: &mut Held<'_>,
    ) -> Result<()> {
        if !self.holds(&call.filter, row)? {
            return Ok(());
        }
        if !call.is_distinct && call.order.is_empty() {
            let values =
                call.arguments.iter().map(|argument| self.eval(argument, row)).collect::<Result<Vec<_>>>()?;
            return self.fold(&mut accumulator.state, call, &values, held);
        }
        let input = (
            self.eval_all(call.order.iter().map(|key| &key.value), row)?,
            self.eval_all(&call.arguments, row)?,
        );
        // Rows often come in runs of one value, which need not all be kept.
        if !call.is_distinct || accumulator.waiting.last() != Some(&input) {
            held.add_row(&input.0).and_then(|()| held.add_row(&input.1))?;
            accumulator.waiting.push(input);
        }
        Ok(())
    }

    fn fold(
        &self,
        state: &mut Folding,
        call: &Invocation,
        values: &[Cow<'_, Datum>],
        held: &mut Held<'_>,
    ) -> Result<()> {
        if let Body::Aggregate(fold) = call.function.body
            && (call.function.takes_nulls || !values.first().is_some_and(|value| value.is_null()))
        {
            let weight = state.weight;
            (fold.step)(state, &Call { values, arguments: &call.arguments, context: self.context })?;
            state.count += 1;
            if state.weight > weight {
                held.add(state.weight - weight)?;
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        Accumulator { mut state, mut waiting }: Accumulator,
        call: &Invocation,
        held: &mut Held<'_>,
    ) -> Result<Datum> {
        waiting.sort_by(|a, b| {
            compare(&call.order, &a.0, &b.0)
                .then_with(|| if call.is_distinct { a.1.cmp(&b.1) } else { std::cmp::Ordering::Equal })
        });
        waiting.dedup_by(|a, b| call.is_distinct && a == b);
        for (_, values) in waiting {
            self.fold(&mut state, call, &Vec::from_iter(values.into_iter().map(Cow::Owned)), held)?;
        }
        if let Body::Aggregate(fold) = call.function.body { (fold.finish)(state) } else { Ok(Datum::Null) }
    }

    pub(super) fn window(&self, rows: Rows<'a>, window: &'a Window) -> Result<Rows<'a>> {
        let mut held = self.context.memory.hold();
        let mut keyed = Vec::new();
        for row in held.collect(rows)? {
            let order = self.eval_all(window.order.iter().map(|key| &key.value), &row)?;
            keyed.push((self.eval_all(&window.partition, &row)?, order, row));
        }
        keyed.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| compare(&window.order, &a.1, &b.1)));
        for partition in keyed.chunk_by_mut(|a, b| a.0 == b.0) {
            let values = self.window_values(partition, window, &mut held)?;
            partition.iter_mut().zip(values).for_each(|((.., row), value)| row.push(value));
        }
        Ok(Box::new(keyed.into_iter().map(move |(.., row)| {
            let _ = &held;
            Ok(row)
        })))
    }

    /// Returns a window's value for each row of a partition, which is given with its keys.
    fn window_values(
        &self,
        partition: &[(Row, Row, Row)],
        window: &Window,
        held: &mut Held<'_>,
    ) -> Result<Row> {
        let call = &window.call;
        let argument = |number: usize, position: usize| {
            call.arguments.get(number).map(|it| self.pass(it, &partition[position].2)).transpose()
        };
        let (mut values, mut accumulator, mut folded) = (Vec::new(), Accumulator::default(), 0);
        for (number, peers) in partition.chunk_by(|a, b| a.1 == b.1).enumerate() {
            let first = values.len();
            for position in first..first + peers.len() {
                self.context.step()?;
                let end = match window.end {
                    FrameEnd::Row => position + 1,
                    FrameEnd::LastPeer => first + peers.len(),
                    FrameEnd::Partition => partition.len(),
                };
                let value: Datum = match call.function.body {
                    Body::Window(Ranking::RowNumber) => (position + 1).into(),
                    Body::Window(Ranking::Rank) => (first + 1).into(),
                    Body::Window(Ranking::DenseRank) => (number + 1).into(),
                    Body::Window(Ranking::First) => argument(0, 0)?.into(),
                    Body::Window(Ranking::Last) => argument(0, end - 1)?.into(),
                    Body::Window(Ranking::Neighbour(sign)) => {
                        match argument(1, position)?.unwrap_or(Datum::Int(1)) {
                            Datum::Null => Datum::Null,
                            distance => match usize::try_from(position as i64 + sign * distance.int()) {
                                Ok(other) if other < partition.len() => argument(0, other)?.into(),
                                _ => argument(2, position)?.into(),
                            },
                        }
                    }
                    _ => {
                        for (.., row) in &partition[std::mem::replace(&mut folded, end)..end] {
                            self.accumulate(&mut accumulator, call, row, held)?;
                        }
                        self.finish(
                            Accumulator { state: accumulator.state.clone(), waiting: Vec::new() },
                            call,
                            held,
                        )?
                    }
                };
                held.add(value.weight())?;
                values.push(value);
            }
        }
        Ok(values)
    }
}
