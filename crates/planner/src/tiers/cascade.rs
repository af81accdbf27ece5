//! Cuts time into the tiers of a `compactCascade`.
//!
//! Rules are listed newest first, and a rule's period says how far back it reaches. The first rule also
//! covers the future. The last covers all that is left, so its period is not used.
//!
//! The boundary between two rules is now, less the newer one's period. If both rules have a segment
//! granularity, it is moved down to the start of one of the older rule's buckets, and then up to the start of
//! one of the newer rule's. So the older tier takes a bucket only when all of it is old enough.
//!
//! # When boundaries invert
//!
//! Moving up can carry a boundary past the previous one. With `P1D` DAY, `P2D` WEEK and then MONTH, on
//! Thursday June 3 the days reach back to May 31, but the weeks only to June 7. Two rules then claim the same
//! data, and coarsening cannot be undone, so the planner does not pick one. It plans no jobs and says why,
//! with [`SkipReason::Inverted`]. That ends by itself within a bucket, unless the periods are out of order.
//! It never happens if each rule's period exceeds the previous one by at least one of that rule's own
//! buckets.

use std::sync::Arc;

use dolmen_model::{Instant, Interval, Period};

use crate::target::Target;
use crate::{SkipReason, Tier};

/// One rule of a cascade.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub period: Period,
    pub target: Arc<Target>,
}

/// Returns a tier for each rule, in the same order.
pub(crate) fn tiers(rules: &[Rule], now: Instant) -> Result<Vec<Tier>, SkipReason> {
    let mut tiers = Vec::with_capacity(rules.len());
    let mut end = Instant::MAX;
    for (index, rule) in rules.iter().enumerate() {
        let start = match rules.get(index + 1) {
            Some(older) => boundary(rule, older, now)?,
            None => Instant::MIN,
        };
        let name = format!("rules[{index}]");
        if start > end {
            return Err(SkipReason::Inverted { rule: name, start, end });
        }
        tiers.push(Tier {
            range: Interval { start, end },
            rules: vec![name],
            target: Arc::clone(&rule.target),
        });
        end = start;
    }
    Ok(tiers)
}

fn boundary(newer: &Rule, older: &Rule, now: Instant) -> dolmen_model::Result<Instant> {
    let reach = now.minus(newer.period);
    match (newer.target.granularity(), older.target.granularity()) {
        (Some(newer), Some(older)) => newer.ceil(older.floor(reach)?),
        _ => Ok(reach),
    }
}
