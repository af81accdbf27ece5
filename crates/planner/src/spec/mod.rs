//! Reads a compaction supervisor spec.
//!
//! Druid ignores fields that it does not know, so there a misspelt one silently changes what is compacted.
//! Here it is refused.

mod aggregator;
mod cascade;
mod engine;
mod filter;
pub(crate) mod plain;
mod reindex;
pub(crate) mod target_state;

use std::collections::BTreeMap;

use dolmen_model::{Instant, Interval, Period, validate_data_source};

pub use self::cascade::check_template;
use crate::node::{self, Node, Result};
use crate::tiers::{Layout, Offset};
use crate::{Engine, Policy, SkipReason, Tier};

/// The most rules in a cascade. Each costs a pass over the datasource's chunks.
const RULES_MAX: usize = 100;

/// What a spec is read with.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// The stored templates, by id.
    pub templates: BTreeMap<String, Vec<u8>>,
    /// The engine of a spec that names none. Without this, it is the one that Druid would take.
    pub engine: Option<Engine>,
    /// Which jobs are worth running, and which come first.
    pub policy: Policy,
}

/// A valid compaction supervisor spec.
#[derive(Clone, Debug)]
pub struct Spec {
    data_source: String,
    suspended: bool,
    layout: Layout,
    offset: Option<Offset>,
    templates: Vec<String>,
    pub(crate) skip_intervals: Vec<Interval>,
    pub(crate) policy: Policy,
}

impl Spec {
    /// Reads an `autocompact` supervisor spec, or the bare config that such a spec wraps.
    pub fn parse(json: &[u8], context: &Context) -> Result<Spec> {
        let json = node::parse(json)?;
        let root = Node::root(&json);
        if root.field("type").json != "autocompact" {
            return match root.field("spec").is_absent() {
                true => parse_config(&root, context),
                false => Err(root.unsupported(&root.kind()?, "autocompact")),
            };
        }
        root.allow_only(&["type", "id", "spec", "suspended"])?;
        let suspended = root.field("suspended").optional()?.unwrap_or(false);
        let spec = Spec { suspended, ..parse_config(&root.field("spec"), context)? };
        if root.field("id").optional::<String>()?.is_some_and(|id| id != spec.id()) {
            return Err(root.field("id").invalid(format!("this supervisor's id must be {:?}", spec.id())));
        }
        Ok(spec)
    }

    /// Returns the supervisor's id. It follows from the datasource, so each has one supervisor at most.
    pub fn id(&self) -> String {
        format!("autocompact__{}", self.data_source)
    }

    /// Returns the name of the datasource to compact.
    pub fn data_source(&self) -> &str {
        &self.data_source
    }

    /// Returns whether the supervisor is suspended, and so plans no jobs.
    pub fn suspended(&self) -> bool {
        self.suspended
    }

    /// Returns the same spec, suspended or not.
    pub fn with_suspended(self, suspended: bool) -> Spec {
        Spec { suspended, ..self }
    }

    /// Returns the ids of the stored templates that it uses.
    pub fn templates(&self) -> &[String] {
        &self.templates
    }

    /// Returns the tiers at a time, newest first. `latest` is the [`end_of_data`](crate::end_of_data).
    pub fn tiers(&self, now: Instant, latest: Option<Instant>) -> Result<Vec<Tier>, SkipReason> {
        self.layout.tiers(self.offset, now, latest)
    }
}

fn parse_config(config: &Node, context: &Context) -> Result<Spec> {
    let is_plain = config.field("type").is_absent() && config.json.is_object();
    let kind = if is_plain { "inline".to_owned() } else { config.kind()? };
    let (mut templates, mut offset) = (Vec::new(), parse_offset(config)?);
    let layout = match kind.as_str() {
        "inline" => {
            offset = offset.or(Some(Offset::FromLatest("P1D".parse().expect("this is a period"))));
            plain::parse(config, context)?
        }
        "compactCascade" => cascade::parse(config, context, &mut templates)?,
        "reindexCascade" => reindex::parse(config, context)?,
        other => return Err(config.unsupported(other, "inline, compactCascade or reindexCascade")),
    };
    Ok(Spec {
        data_source: data_source(config)?,
        suspended: false,
        layout,
        offset,
        templates,
        skip_intervals: config
            .field("skipIntervals")
            .if_present(|it| it.items(Node::required))?
            .unwrap_or_default(),
        policy: context.policy.clone(),
    })
}

fn data_source(config: &Node) -> Result<String> {
    let name: String = config.field("dataSource").required()?;
    validate_data_source(&name).map_err(|cause| config.field("dataSource").invalid(cause))?;
    Ok(name)
}

fn parse_offset(config: &Node) -> Result<Option<Offset>> {
    let [latest, now] = ["skipOffsetFromLatest", "skipOffsetFromNow"].map(|name| config.field(name));
    match (latest.if_present(period)?, now.if_present(period)?) {
        (Some(_), Some(_)) => Err(now.invalid("give either this or skipOffsetFromLatest, not both")),
        (latest, now) => Ok(latest.map(Offset::FromLatest).or(now.map(Offset::FromNow))),
    }
}

fn period(node: &Node) -> Result<Period> {
    let period: Period = node.required()?;
    if period.is_negative() { Err(node.invalid(format!("{period} is negative"))) } else { Ok(period) }
}

fn check_count(rules: &Node, count: usize) -> Result<()> {
    match count {
        1..=RULES_MAX => Ok(()),
        _ => Err(rules.invalid(format!("expected 1 to {RULES_MAX} rules, found {count}"))),
    }
}
