//! Retention rules as an undo will leave them.

use std::collections::BTreeMap;

use dolmen_druid::segments::interval_of;
use dolmen_druid::{Result, tables};
use dolmen_model::layout::RULES;
use dolmen_model::rules::{Action, DEFAULT_DATA_SOURCE};
use dolmen_model::{Instant, Interval, Rules};
use dolmen_store::{Reader, Row, Value};

pub(super) struct Outlook {
    rules: BTreeMap<Vec<Value>, Row>,
    /// How many segments are put back in use, by datasource and interval.
    revived: BTreeMap<String, BTreeMap<Interval, u64>>,
}

impl Outlook {
    pub fn new(reader: &Reader) -> Result<Outlook> {
        let rules = tables::list(reader, &RULES, |query| query, |row| Ok((row.primary_key(), row)))?;
        Ok(Outlook { rules: rules.collect::<Result<_>>()?, revived: BTreeMap::new() })
    }

    fn versions<'a>(&'a self, datasource: &'a str) -> impl Iterator<Item = &'a Row> {
        self.rules.values().filter(move |row| row.optional_text("datasource") == Some(datasource))
    }

    /// Returns whether a row has the first default rules. Druid stops polling rules if it finds none.
    pub fn is_first_default(&self, key: &[Value]) -> bool {
        self.versions(DEFAULT_DATA_SOURCE)
            .min_by_key(|row| row.optional_text("version"))
            .is_some_and(|row| row.primary_key() == key)
    }

    pub fn set_rules(&mut self, key: &[Value], row: Option<&Row>) {
        match row {
            Some(row) => self.rules.insert(key.into(), row.clone()),
            None => self.rules.remove(key),
        };
    }

    pub fn revive(&mut self, segment: &Row) {
        if let (Ok(datasource), Ok(interval)) = (segment.text("datasource"), interval_of(segment)) {
            *self.revived.entry(datasource.into()).or_default().entry(interval).or_default() += 1;
        }
    }

    fn current(&self, datasource: &str) -> Rules {
        let newest = self.versions(datasource).max_by_key(|row| row.optional_text("version"));
        newest.and_then(|row| Rules::parse(&row.bytes("payload").ok()?).ok()).unwrap_or_default()
    }

    /// Warns of each rule that would drop revived segments again.
    pub fn warnings(&self, now: Instant) -> Vec<String> {
        let mut warnings = Vec::new();
        for (datasource, intervals) in &self.revived {
            let owners = [datasource, DEFAULT_DATA_SOURCE].map(|owner| (owner, self.current(owner)));
            let mut dropped: BTreeMap<(&str, usize), u64> = BTreeMap::new();
            for (&interval, count) in intervals {
                let found = owners
                    .iter()
                    .find_map(|(owner, rules)| Some((*owner, rules, rules.first_match(interval, now)?)));
                if let Some((owner, _, index)) =
                    found.filter(|(_, rules, index)| rules.0[*index].action == Action::Drop)
                {
                    *dropped.entry((owner, index + 1)).or_default() += count;
                }
            }
            warnings.extend(dropped.into_iter().map(|((owner, number), count)| {
                format!("rule {number} of {owner} would drop {count} of the revived segments of {datasource} again; change it first")
            }));
        }
        warnings
    }
}
