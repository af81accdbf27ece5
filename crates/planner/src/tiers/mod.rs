//! Cuts time into ranges, each with one target. No later step knows what kind of spec a tier came from.

pub(crate) mod cascade;
pub(crate) mod reindex;

use std::sync::Arc;

use dolmen_model::{Granularity, Instant, Interval, Period};

use crate::SkipReason;
use crate::target::Target;

/// A range of time with one target state. The tiers of a plan never overlap.
#[derive(Clone, Debug)]
pub struct Tier {
    /// The time that the tier covers. It is empty if the neighbouring tiers meet.
    pub range: Interval,
    /// The names of the rules that make up its target.
    pub rules: Vec<String>,
    pub(crate) target: Arc<Target>,
}

impl Tier {
    /// Returns the segment granularity that the tier aims for. Without one, segments keep their intervals.
    pub fn granularity(&self) -> Option<&Granularity> {
        self.target.granularity()
    }

    /// Returns the fingerprint of the target state, which jobs stamp on what they write.
    pub fn fingerprint(&self) -> &str {
        &self.target.fingerprint
    }

    /// Returns the JSON of that state, as Druid's indexing states table has it.
    pub fn state(&self) -> &str {
        &self.target.requested
    }
}

/// How a spec lays out its tiers.
#[derive(Clone, Debug)]
pub(crate) enum Layout {
    Plain(Arc<Target>),
    Cascade(Vec<cascade::Rule>),
    Reindex(Box<reindex::Rules>),
}

/// The newest data, which is left alone.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Offset {
    FromNow(Period),
    FromLatest(Period),
}

impl Layout {
    /// Returns the tiers, newest first. `latest` is where the visible data ends.
    pub fn tiers(
        &self,
        offset: Option<Offset>,
        now: Instant,
        mut latest: Option<Instant>,
    ) -> Result<Vec<Tier>, SkipReason> {
        latest = latest.filter(|&end| end != Instant::MAX);
        let mut tiers = match self {
            Layout::Plain(target) => {
                // A plain config counts from the end of the last bucket.
                if let (Some(granularity), Some(end)) = (target.granularity(), &mut latest) {
                    *end = granularity.ceil(*end)?;
                }
                vec![Tier { range: Interval::ETERNITY, rules: Vec::new(), target: target.clone() }]
            }
            Layout::Cascade(rules) => cascade::tiers(rules, now)?,
            Layout::Reindex(rules) => rules.tiers(now)?,
        };
        let cut = match (offset, latest) {
            (Some(Offset::FromNow(period)), _) => now.minus(period),
            (Some(Offset::FromLatest(period)), Some(end)) => end.minus(period),
            _ => return Ok(tiers),
        };
        for tier in tiers.iter_mut().filter(|tier| tier.range.end > cut) {
            let end = tier.granularity().map_or(Ok(cut), |granularity| granularity.floor(cut))?;
            tier.range.end = end.max(tier.range.start);
        }
        tiers.retain(|tier| !tier.range.is_empty());
        Ok(tiers)
    }
}

/// Returns the ranges whose target differs between two layouts of one spec.
pub fn moved_between(before: &[Tier], after: &[Tier]) -> Vec<Interval> {
    let target = |tiers: &[Tier], range| {
        let tier = tiers.iter().find(|tier| tier.range.contains(range))?;
        Some((tier.rules.clone(), tier.target.fingerprint.clone()))
    };
    let ranges = Interval::pieces(before.iter().chain(after).map(|tier| tier.range));
    ranges.filter(|&range| target(before, range) != target(after, range)).collect()
}
