//! The tasks that are running, whose rows pruning and the doctor must spare.

use std::collections::{BTreeMap, BTreeSet};

use dolmen_druid::{Result, tables};
use dolmen_model::layout::TASKS;
use dolmen_store::{Reader, Row};

pub(crate) struct Running {
    /// When the oldest of each datasource was created.
    pub oldest: BTreeMap<String, String>,
    pub ids: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl Running {
    pub fn read(reader: &Reader) -> Result<Running> {
        let mut running = Running { oldest: BTreeMap::new(), ids: BTreeSet::new(), groups: BTreeSet::new() };
        for row in tables::list(reader, &TASKS, |query| query.equals("active", true), Ok)? {
            let row = row?;
            let created = row.text("created_date")?.to_owned();
            let oldest = running.oldest.entry(row.text("datasource")?.into()).or_insert(created.clone());
            *oldest = created.min(oldest.clone());
            running.ids.insert(row.text("id")?.into());
            running.groups.extend(row.optional_text("group_id").map(Into::into));
        }
        Ok(running)
    }

    /// A task can publish what was allocated after it was created, and what an earlier replica of it was given.
    pub fn may_publish(&self, pending: &Row) -> Result<bool> {
        let is_recent =
            self.oldest.get(pending.text("datasource")?).zip(pending.optional_text("created_date"));
        let is_owned = |owner: &str| {
            let from = self
                .ids
                .range::<str, _>((std::ops::Bound::Included(owner), std::ops::Bound::Unbounded))
                .next();
            self.groups.contains(owner) || from.is_some_and(|id| id.starts_with(owner))
        };
        // A streaming task's id and its sequences' names both start with the name of its group of replicas.
        let replicas = pending.text("sequence_name")?.rsplit_once('_').map(|(group, _)| group);
        Ok(is_recent.is_some_and(|(oldest, created)| created >= oldest.as_str())
            || pending.optional_text("task_allocator_id").or(replicas).is_some_and(is_owned))
    }
}
