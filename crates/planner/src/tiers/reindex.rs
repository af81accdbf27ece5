//! Cuts time into the tiers of a `reindexCascade`.
//!
//! A rule's age is when it starts to apply, and it applies to a range only if all of that range is old
//! enough. The rules of a range are merged into one plain config, which is then read like any other.

use std::cmp::Reverse;
use std::sync::Arc;

use dolmen_model::{Granularity, Instant, Interval, Period};
use serde_json::{Map, Value, json};

use crate::node::{Node, Result};
use crate::spec::plain;
use crate::target::{Engine, Target};
use crate::{SkipReason, SpecError, Tier, deletions};

/// The granularities of the released form, the finest first.
pub(crate) const GRANULARITIES: [&str; 7] =
    ["MINUTE", "FIFTEEN_MINUTE", "HOUR", "DAY", "MONTH", "QUARTER", "YEAR"];

pub(crate) const PARTITIONING: &str = "partitioningRules";

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub id: String,
    pub age: Period,
    /// The name of the list that it is in.
    pub kind: &'static str,
    /// Whether it adds to the others of its kind. Otherwise the oldest that applies stands alone.
    pub is_additive: bool,
    pub path: String,
    /// What it sets, under the names that `config` reads. No value is null.
    pub settings: Map<String, Value>,
}

impl Rule {
    fn granularity(&self) -> Granularity {
        Granularity::try_from(self.settings["segmentGranularity"].clone()).expect("the rule has been checked")
    }

    fn coarseness(&self) -> Option<usize> {
        GRANULARITIES
            .iter()
            .position(|name| name.parse().is_ok_and(|it: Granularity| it == self.granularity()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    /// Each provider's rules. For each kind, the first provider that has an answer gives it.
    pub providers: Vec<Vec<Rule>>,
    /// In the released form, the partitioning of a range that has no rule for it.
    pub default: Option<Rule>,
    /// The spec's own settings, as a plain config.
    pub base: Value,
    pub engine: Engine,
}

impl Rules {
    /// Returns, of the rules that pass a test, those of each kind's first provider.
    fn provided(&self, test: impl Fn(&Rule) -> bool) -> Vec<&Rule> {
        let mut found: Vec<&Rule> = Vec::new();
        for rules in &self.providers {
            let taken: Vec<&str> = found.iter().map(|rule| rule.kind).collect();
            found.extend(rules.iter().filter(|rule| !taken.contains(&rule.kind) && test(rule)));
        }
        found
    }

    /// Returns the rules for a range that ends at `end`.
    pub fn applying(&self, end: Instant, now: Instant) -> Vec<&Rule> {
        let all = self.provided(|rule| end <= now.minus(rule.age));
        let oldest = |kind| all.iter().filter(|it| it.kind == kind).min_by_key(|it| now.minus(it.age));
        let counts =
            |rule: &&Rule| rule.is_additive || oldest(rule.kind).is_some_and(|it| it.path == rule.path);
        all.iter().copied().filter(counts).collect()
    }

    /// Returns the tiers, newest first.
    pub fn tiers(&self, now: Instant) -> Result<Vec<Tier>, SkipReason> {
        let ranges = match &self.default {
            Some(default) => self.aligned_ranges(default, now)?,
            None => self.unaligned_ranges(now)?.into_iter().map(|range| (range, None)).collect(),
        };
        let mut tiers = Vec::new();
        for (range, partitioning) in ranges.into_iter().rev() {
            let mut rules = self.applying(range.end, now);
            if rules.is_empty() {
                continue;
            }
            rules.retain(|rule| rule.kind != PARTITIONING);
            rules.splice(..0, partitioning);
            let target = Arc::new(self.target(&rules).map_err(SkipReason::Invalid)?);
            tiers.push(Tier { range, rules: rules.iter().map(|rule| rule.id.clone()).collect(), target });
        }
        Ok(tiers)
    }

    /// Partitioning rules give the ranges, and the other rules split them. Each boundary is floored, so a
    /// rule starts late and never early.
    fn aligned_ranges<'a>(
        &'a self,
        default: &'a Rule,
        now: Instant,
    ) -> Result<Vec<(Interval, Option<&'a Rule>)>, SkipReason> {
        let (mut partitioning, others): (Vec<_>, Vec<_>) =
            self.provided(|_| true).into_iter().partition(|rule| rule.kind == PARTITIONING);
        partitioning.sort_by_key(|rule| now.minus(rule.age));
        let mut ends = Vec::new();
        for rule in partitioning {
            ends.push((rule.granularity().floor(now.minus(rule.age))?, rule));
        }
        let mut thresholds: Vec<Instant> = others.iter().map(|rule| now.minus(rule.age)).collect();
        thresholds.sort_unstable();
        if let Some(&newest) = thresholds.last() {
            let end = default.granularity().floor(newest)?;
            ends.extend(ends.last().is_none_or(|(last, _)| end > *last).then_some((end, default)));
        }
        for pair in ends.windows(2) {
            let [(older_end, older), (end, newer)] = [pair[0], pair[1]];
            if newer.coarseness() > older.coarseness() || end < older_end {
                let (fine, coarse) = (older.granularity(), newer.granularity());
                let cause = format!(
                    "it would give newer data {coarse} segments, while rule {:?} gives older data {fine}",
                    older.id
                );
                return Err(SkipReason::Invalid(SpecError::Invalid { path: newer.path.clone(), cause }));
            }
        }
        let (mut ranges, mut start) = (Vec::new(), Instant::MIN);
        for (end, rule) in ends {
            for &threshold in thresholds.iter().filter(|&&it| it < end).chain([&end]) {
                let cut = rule.granularity().floor(threshold)?;
                if cut > start {
                    ranges
                        .push((Interval { start: std::mem::replace(&mut start, cut), end: cut }, Some(rule)));
                }
            }
        }
        Ok(ranges)
    }

    /// Each distinct age ends a range. Ages are ordered by how long they are from now on, which at the
    /// end of a month can differ from their order into the past.
    fn unaligned_ranges(&self, now: Instant) -> Result<Vec<Interval>, SkipReason> {
        let mut rules = self.provided(|_| true);
        rules.sort_by_key(|rule| Reverse(now.plus(rule.age)));
        let (mut ranges, mut start) = (Vec::new(), Instant::MIN);
        for rule in rules {
            let end = now.minus(rule.age);
            if end < start {
                return Err(SkipReason::Inverted { rule: rule.id.clone(), start, end });
            }
            ranges.extend((start < end).then_some(Interval { start, end }));
            start = end;
        }
        Ok(ranges)
    }

    /// Merges rules into a target. An error names the rule that gave the field at fault.
    pub fn target(&self, rules: &[&Rule]) -> Result<Target> {
        let config = self.config(rules);
        let mut target = plain::target(&Node::root(&config), self.engine).map_err(|error| {
            error.moved(|path| {
                let steps = || path.split(['.', '[']);
                let given = |name| rules.iter().find(|rule| rule.settings.contains_key(name));
                steps().rev().find_map(given).or(rules.first()).map(|rule| rule.path.clone())
            })
        })?;
        for rule in rules {
            let clause = rule.settings.get("filter");
            if let Some(column) = clause.and_then(|it| deletions::unrepeatable_column(it, &config, false)) {
                let cause = format!(
                    "another rule drops, aggregates or coarsens {column:?}, after which this one would delete rows that it does not mean"
                );
                return Err(SpecError::Invalid { path: rule.path.clone(), cause });
            }
        }
        target.deletes = config["transformSpec"]["filter"].is_object();
        target.drops_existing = config["ioConfig"]["dropExisting"].as_bool();
        Ok(target)
    }

    fn config(&self, rules: &[&Rule]) -> Value {
        let all = |name: &'static str| rules.iter().filter_map(move |rule| rule.settings.get(name));
        let joined = |name| all(name).flat_map(|list| list.as_array().into_iter().flatten().cloned());
        let unless_empty = |list: Vec<Value>| if list.is_empty() { Value::Null } else { list.into() };

        let mut config = self.base.clone();
        for name in ["metricsSpec", "dimensionsSpec", "ioConfig", "tuningConfig"] {
            all(name).for_each(|value| config[name] = value.clone());
        }
        for name in ["partitionsSpec", "indexSpec"] {
            all(name).for_each(|value| config["tuningConfig"][name] = value.clone());
        }
        for name in ["segmentGranularity", "queryGranularity", "rollup"] {
            if let Some(value) = all(name).next() {
                config["granularitySpec"][name] = value.clone();
            }
        }
        config["projections"] = unless_empty(joined("projections").collect());
        let filter = deletions::keeping_all_but(all("filter").cloned().collect());
        let columns = unless_empty(joined("filterColumns").chain(joined("virtualColumns")).collect());
        if !filter.is_null() || !columns.is_null() {
            config["transformSpec"] = json!({"filter": filter, "virtualColumns": columns});
        }
        config
    }
}
