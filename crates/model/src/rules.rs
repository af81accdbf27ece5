//! Retention rules: whether a segment is loaded, dropped or broadcast.
//!
//! A segment takes the first rule that matches among its datasource's rules, and failing that among those of
//! [`DEFAULT_DATA_SOURCE`]. Loading errs towards keeping data: a load rule matches a segment that it merely
//! overlaps, but a drop rule only one that it contains.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Instant, Interval, Period, Result};

/// The name under which the rules for every datasource are stored.
pub const DEFAULT_DATA_SOURCE: &str = "_default";

/// The default rules that Druid stores when there are none: keep two copies of everything.
pub const DEFAULT_PAYLOAD: &[u8] =
    br#"[{"tieredReplicants":{"_default_tier":2},"useDefaultTierForNull":true,"type":"loadForever"}]"#;

/// A datasource's rules, in order. Lists are equal when they mean the same, however their JSON is written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules(pub Vec<Rule>);

/// One rule, with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What happens to a segment that matches.
    pub action: Action,
    /// Which segments match.
    pub window: Window,
}

/// What a rule does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Keeps the segment in use.
    Load {
        /// How many copies each tier of Historicals holds.
        tiered_replicants: BTreeMap<String, u32>,
    },
    /// Marks the segment unused.
    Drop,
    /// Puts the segment on every server.
    Broadcast,
}

/// The time that a rule is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// All of time.
    Forever,
    /// A fixed interval.
    Interval(Interval),
    /// The most recent period.
    Recent {
        /// How far back from now it starts.
        period: Period,
        /// Whether it goes on after now.
        include_future: bool,
    },
    /// Everything before the most recent period.
    Before(Period),
}

impl Rules {
    /// Reads a JSON array of rules. Like Druid, it ignores fields that it does not know.
    pub fn parse(payload: &[u8]) -> Result<Rules> {
        const WHAT: &str = "retention rules";
        let rules: Vec<Value> =
            serde_json::from_slice(payload).map_err(|cause| Error::payload(WHAT, cause))?;
        let parsed = rules.iter().enumerate().map(|(index, json)| {
            parse_rule(json).map_err(|cause| Error::payload(WHAT, format!("rule at index {index}: {cause}")))
        });
        parsed.collect::<Result<_>>().map(Rules)
    }

    /// Returns the index of the first rule that matches a segment's interval.
    pub fn first_match(&self, segment: Interval, now: Instant) -> Option<usize> {
        self.0.iter().position(|rule| rule.matches(segment, now))
    }
}

impl Rule {
    /// Returns whether the rule applies to a segment with this interval.
    pub fn matches(&self, segment: Interval, now: Instant) -> bool {
        let drops = self.action == Action::Drop;
        let applies =
            |window: Interval| if drops { window.contains(segment) } else { window.overlaps(segment) };
        match self.window {
            Window::Forever => true,
            Window::Interval(window) => applies(window),
            Window::Recent { period, include_future } => applies(Interval {
                start: now.minus(period),
                end: if include_future { Instant::MAX } else { now },
            }),
            Window::Before(period) => segment.end <= now.minus(period),
        }
    }
}

fn parse_rule(json: &Value) -> Result<Rule, String> {
    let kind: String = required(json, "type")?;
    let window = match kind.as_str() {
        "loadForever" | "dropForever" | "broadcastForever" => Window::Forever,
        "loadByInterval" | "dropByInterval" | "broadcastByInterval" => {
            Window::Interval(required(json, "interval")?)
        }
        "loadByPeriod" | "dropByPeriod" | "broadcastByPeriod" => Window::Recent {
            period: parse_period(json)?,
            include_future: optional(json, "includeFuture")?.unwrap_or(true),
        },
        "dropBeforeByPeriod" => Window::Before(parse_period(json)?),
        _ => return Err(format!("unknown type {kind:?}")),
    };
    let action = if kind.starts_with("load") {
        let use_default_tier = optional(json, "useDefaultTierForNull")?.unwrap_or(true);
        let default = use_default_tier.then(|| ("_default_tier".to_owned(), 2));
        let tiers: BTreeMap<String, u32> =
            optional(json, "tieredReplicants")?.unwrap_or_else(|| default.into_iter().collect());
        if let Some((tier, count)) = tiers.iter().find(|&(_, &count)| i32::try_from(count).is_err()) {
            return Err(format!("tieredReplicants: {count} copies in tier {tier:?} are too many"));
        }
        Action::Load { tiered_replicants: tiers }
    } else if kind.starts_with("drop") {
        Action::Drop
    } else {
        Action::Broadcast
    };
    Ok(Rule { action, window })
}

fn parse_period(json: &Value) -> Result<Period, String> {
    let period: Period = required(json, "period")?;
    if period.is_negative() { Err(format!("period {period} is negative")) } else { Ok(period) }
}

fn optional<T: DeserializeOwned>(json: &Value, name: &str) -> Result<Option<T>, String> {
    serde::Deserialize::deserialize(&json[name]).map_err(|cause| format!("{name}: {cause}"))
}

fn required<T: DeserializeOwned>(json: &Value, name: &str) -> Result<T, String> {
    optional(json, name)?.ok_or_else(|| format!("{name} is missing"))
}
