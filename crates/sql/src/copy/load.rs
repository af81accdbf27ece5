//! Inserts the records of `COPY FROM`.

use std::sync::Arc;

use dolmen_store::{Field, Table, Transaction};
use pg_query::protobuf::CopyStmt;

use super::Format;
use super::records::{self, Records};
use crate::catalog;
use crate::error::Result;
use crate::run::modify::{BATCH_BYTES, BATCH_ROWS, fill_serials, insert_all};
use crate::run::{Formula, compute};
use crate::session::Shared;
use crate::tree;
use crate::types::{Datum, Row, Style, cast, stored, text};

pub struct Loader {
    table: Arc<Table>,
    pub columns: Vec<usize>,
    format: Format,
    session: Arc<Shared>,
    style: Style,
    /// A row with each constant default.
    defaults: Row,
    computed: (Vec<usize>, Formula),
    serials: Vec<usize>,
    records: Records,
    batch: Vec<Row>,
    batch_bytes: usize,
    pub count: usize,
}

impl Loader {
    pub async fn new(
        copy: &CopyStmt,
        format: Format,
        session: &Arc<Shared>,
        transaction: &mut Transaction,
    ) -> Result<Loader> {
        let reader = transaction.reader().await?;
        let table = catalog::writable(&reader, &session.settings(), tree::present(&copy.relation)?)?;
        let named = tree::words(&copy.attlist)
            .into_iter()
            .map(|name| catalog::position(&table, name))
            .collect::<Result<Vec<_>>>()?;
        let columns = catalog::given_columns(&table, named)?;
        let omitted = || table.columns.iter().enumerate().filter(|(position, _)| !columns.contains(position));
        let serials = omitted().filter(|(_, column)| column.serial).map(|(position, _)| position).collect();
        let (mut positions, mut nodes) = (Vec::new(), Vec::new());
        for (position, column, text) in
            omitted().filter_map(|(position, it)| Some((position, it, it.default_expression.as_ref()?)))
        {
            positions.push(position);
            nodes.push((tree::parse_expression(text)?, stored::type_of(column)));
        }
        let values: Vec<_> = nodes.iter().map(|(node, (ty, modifier))| (node, *ty, *modifier)).collect();
        let computed = (positions, Formula::new(session, session.store.peek(), &values, None)?);
        let defaults = table
            .columns
            .iter()
            .map(|it| stored::from_stored(Field::Value(it.default.clone()), it))
            .collect::<Result<_>>()?;
        let (_, style) = session.settings_and_style();
        let (records, batch, batch_bytes, count) = Default::default();
        Ok(Loader {
            table,
            columns,
            format,
            session: session.clone(),
            style,
            defaults,
            computed,
            serials,
            records,
            batch,
            batch_bytes,
            count,
        })
    }

    /// Takes more data or, given none, its end.
    pub async fn load(&mut self, transaction: &mut Transaction, data: Option<&[u8]>) -> Result<()> {
        self.records.push(data.unwrap_or_default())?;
        while let Some(record) = self.records.next(&self.format, data.is_none())? {
            if self.records.count > 1 || !self.format.has_header {
                let row = compute(true, || self.row(&record));
                self.batch.push(row.map_err(|error| {
                    error.at(format!("COPY {}, line {}", self.table.name, self.records.count))
                })?);
                self.batch_bytes += record.len();
            }
            if self.batch.len() >= BATCH_ROWS || self.batch_bytes >= BATCH_BYTES {
                self.flush(transaction).await?;
            }
        }
        if data.is_none() { self.flush(transaction).await } else { Ok(()) }
    }

    async fn flush(&mut self, transaction: &mut Transaction) -> Result<()> {
        let mut rows = std::mem::take(&mut self.batch);
        (self.count, self.batch_bytes) = (self.count + rows.len(), 0);
        fill_serials(&self.session, transaction, &self.table, &self.serials, &mut rows).await?;
        insert_all(transaction, &self.table, rows)
            .await
            .map_err(|error| error.at(format!("COPY {}", self.table.name)))
    }

    fn row(&self, record: &[u8]) -> Result<Row> {
        let fields = records::fields(record, &self.format)?;
        match self.columns.get(fields.len()) {
            Some(&missing) => fail!(
                BAD_COPY_FILE_FORMAT,
                "missing data for column \"{}\"",
                self.table.columns[missing].name
            ),
            None if fields.len() > self.columns.len() => {
                fail!(BAD_COPY_FILE_FORMAT, "extra data after last expected column")
            }
            None => {}
        }
        let mut row = self.defaults.clone();
        for (&position, (bytes, is_literal)) in self.columns.iter().zip(fields) {
            let (column, format) = (&self.table.columns[position], &self.format);
            let may_be_null = if is_literal {
                format.force_null.has(&column.name)
            } else {
                !format.force_not_null.has(&column.name)
            };
            let (ty, modifier) = stored::type_of(column);
            row[position] = match may_be_null && *bytes == *format.null.as_bytes() {
                true => Datum::Null,
                false => {
                    cast::modify(text::parse(ty, text::utf8(&bytes)?, &self.style)?, ty, modifier, false)?
                }
            };
        }
        let (positions, formula) = &self.computed;
        positions.iter().zip(formula.eval(Vec::new())?).for_each(|(&position, value)| row[position] = value);
        Ok(row)
    }
}
