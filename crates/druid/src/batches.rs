//! Changes many rows that were read without locks, a batch at a time.

use dolmen_store::{Row, Transaction};

use crate::{Error, Result};

/// How many rows are locked in one trip to the leader.
pub const BATCH_ROWS: usize = 1000;

/// Splits rows into batches, none of which is empty.
pub fn of<E: Into<Error>>(
    mut rows: impl Iterator<Item = Result<Row, E>>,
) -> impl Iterator<Item = Result<Vec<Row>>> {
    std::iter::from_fn(move || {
        let batch = rows.by_ref().take(BATCH_ROWS).collect::<Result<Vec<Row>, E>>();
        batch.map(|rows| (!rows.is_empty()).then_some(rows)).map_err(Into::into).transpose()
    })
}

/// Locks rows of one table, and returns those that still exist, as they are now.
pub async fn relock(transaction: &mut Transaction, rows: Vec<Row>) -> Result<Vec<Row>> {
    let Some(table) = rows.first().map(|row| row.table().clone()) else { return Ok(rows) };
    transaction.lock_rows(&table, rows.iter().map(Row::primary_key)).await?;
    let mut current = Vec::with_capacity(rows.len());
    for row in rows {
        current.extend(transaction.get_for_update(&table, &row.primary_key()).await?);
    }
    Ok(current)
}

/// Deletes those of some rows that are still there once they are locked, and counts them.
pub async fn delete_all(
    transaction: &mut Transaction,
    rows: impl Iterator<Item = dolmen_store::Result<Row>>,
) -> Result<u64> {
    let mut count = 0;
    for batch in of(rows) {
        for row in relock(transaction, batch?).await? {
            transaction.delete(&row).await?;
            count += 1;
        }
    }
    Ok(count)
}
