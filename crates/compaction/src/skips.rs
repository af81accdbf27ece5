//! The intervals that the leader's last plan skipped. Nothing is decided from these rows. They spare whoever asks
//! about progress the planning of a whole datasource.

use std::collections::BTreeMap;

use dolmen_druid::Result;
use dolmen_model::Interval;
use dolmen_store::{Query, Reader, Transaction};

use crate::jobs::interval_of;
use crate::tables::{self, SKIPS, Tables};

/// The reason for each interval.
pub(crate) type Skips = BTreeMap<Interval, String>;

/// Replaces the skips in a part of a datasource's time.
pub(crate) async fn replace(
    transaction: &mut Transaction,
    tables: &Tables,
    datasource: &str,
    part: Interval,
    mut skips: Skips,
) -> Result<()> {
    let stored = tables::starting_in(Query::new(&tables.skips), datasource, part);
    for row in transaction.reader().await?.scan(&stored)? {
        let row = row?;
        match skips.remove(&interval_of(&row)?) {
            Some(reason) if reason == row.text("reason")? => {}
            Some(reason) => transaction.update(&row, vec![("reason", reason.into())]).await?,
            None => transaction.delete(&row).await?,
        }
    }
    for (Interval { start, end }, reason) in skips {
        let row = vec![
            ("datasource", datasource.into()),
            ("start_ms", start.millis().into()),
            ("end_ms", end.millis().into()),
            ("reason", reason.into()),
        ];
        transaction.upsert(&tables.skips, row).await?;
    }
    Ok(())
}

pub(crate) fn of(reader: &Reader, datasource: &str) -> Result<Skips> {
    let rows = tables::rows(reader, SKIPS, |query| query.equals("datasource", datasource))?;
    rows.map(|row| row.and_then(|row| Ok((interval_of(&row)?, row.text("reason")?.into())))).collect()
}
