//! Counts rows by their text in some columns, from an index alone where one has those.

use super::entries::Run;
use crate::layers::Pages;
use crate::{Direction, Query, Reader, Result};

impl Reader {
    /// Visits what the rows of a query have in some columns, with the number of rows that have it. The same can come
    /// more than once. NULL is shown as empty text.
    pub fn tally<const N: usize>(
        &self,
        query: &Query,
        columns: [&str; N],
        mut visit: impl FnMut([&str; N], u64),
    ) -> Result<()> {
        let table = self.current(&query.table)?;
        let positions = columns.iter().map(|column| table.position(column)).collect::<Result<Vec<_>>>()?;
        let query = query.clone().only(positions.as_slice().into());
        let plan = self.plan(&[query.clone().distinct()], &table)?;
        let has_runs = plan.is_distinct && !plan.parts.iter().any(|part| part.is_one_key);
        let Some(index) = table.index(plan.index).filter(|_| has_runs) else {
            for row in self.scan(&query)? {
                let row = row?;
                visit(columns.map(|column| row.optional_text(column).unwrap_or_default()), 1);
            }
            return Ok(());
        };
        let (deciding, layers) = (&index.columns[..plan.deciding], self.layers(table.id));
        for part in &plan.parts {
            let mut pages = Pages::new(part.range.clone(), Direction::Ascending);
            while let Some(page) = pages.next(&layers)? {
                let (mut rest, mut run) = (&page[..], Run::default());
                while let Some((first, _)) = rest.first() {
                    run.start(first, deciding)?;
                    let count = rest.iter().take_while(|(entry, _)| entry.starts_with(run.prefix)).count();
                    if run.passes(part) {
                        let mut texts = [""; N];
                        for (text, &position) in texts.iter_mut().zip(&positions) {
                            *text = run.text(position)?;
                        }
                        visit(texts, count as u64);
                    }
                    rest = &rest[count..];
                }
            }
        }
        Ok(())
    }
}
