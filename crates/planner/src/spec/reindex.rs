//! Reads a `reindexCascade`, in the form that Druid released and in the one that was proposed before it.

use dolmen_model::{Granularity, Instant};
use serde_json::{Map, Value, json};

use super::{Context, check_count, filter, period, plain, target_state};
use crate::node::{Node, Result};
use crate::target::Engine;
use crate::tiers::Layout;
use crate::tiers::reindex::{GRANULARITIES, PARTITIONING, Rule, Rules};

/// A list of rules.
struct Kind {
    name: &'static str,
    is_released: bool,
    is_additive: bool,
    required: &'static [&'static str],
    optional: &'static [&'static str],
}

const fn released(
    name: &'static str,
    required: &'static [&'static str],
    optional: &'static [&'static str],
) -> Kind {
    Kind { name, is_released: true, is_additive: false, required, optional }
}

const fn proposed(name: &'static str, required: &'static [&'static str]) -> Kind {
    Kind { is_released: false, ..released(name, required, &[]) }
}

const KINDS: [Kind; 11] = [
    released(PARTITIONING, &["segmentGranularity", "partitionsSpec"], &["virtualColumns"]),
    Kind { is_additive: true, ..released("deletionRules", &["deleteWhere"], &["virtualColumns"]) },
    released("indexSpecRules", &["indexSpec"], &[]),
    released(
        "dataSchemaRules",
        &[],
        &["dimensionsSpec", "metricsSpec", "queryGranularity", "rollup", "projections"],
    ),
    Kind {
        is_additive: true,
        optional: &["virtualColumns"],
        ..proposed("reindexingFilterRules", &["filter"])
    },
    Kind { is_additive: true, ..proposed("reindexingProjectionRules", &["projections"]) },
    proposed("reindexingGranularityRules", &["granularityConfig"]),
    proposed("reindexingTuningConfigRules", &["tuningConfig"]),
    proposed("reindexingMetricsRules", &["metricsSpec"]),
    proposed("reindexingDimensionsRules", &["dimensionsSpec"]),
    proposed("reindexingIOConfigRules", &["ioConfig"]),
];

const DEFAULTS: [(&str, &str); 3] = [
    ("defaultSegmentGranularity", "segmentGranularity"),
    ("defaultPartitionsSpec", "partitionsSpec"),
    ("defaultPartitioningVirtualColumns", "virtualColumns"),
];

pub(super) fn parse(spec: &Node, context: &Context) -> Result<Layout> {
    let own = ["type", "ruleProvider", "skipOffsetFromLatest", "skipOffsetFromNow", "skipIntervals"];
    spec.allow_only(&[&plain::COMMON[..], &own, &DEFAULTS.map(|(name, _)| name)].concat())?;
    let providers = parse_provider(&spec.field("ruleProvider"))?;
    let all: Vec<&Rule> = providers.iter().flatten().collect();
    check_count(&spec.field("ruleProvider"), all.len())?;

    let is_of_release = |rule: &Rule| KINDS.iter().any(|kind| kind.name == rule.kind && kind.is_released);
    let is_released = is_of_release(all[0]) || DEFAULTS.iter().any(|(name, _)| !spec.field(name).is_absent());
    if let Some(rule) = all.iter().find(|rule| is_of_release(rule) != is_released) {
        let cause =
            "rules that have a period cannot be mixed with those that have olderThan, or with defaults"
                .into();
        return Err(crate::SpecError::Invalid { path: rule.path.clone(), cause });
    }
    let partitions = spec.field("tuningConfig").field("partitionsSpec");
    if is_released && !partitions.is_absent() {
        return Err(partitions.invalid("this belongs in partitioningRules or defaultPartitionsSpec"));
    }
    let base: Value = plain::COMMON.iter().map(|&name| (name, spec.json[name].clone())).collect();
    let engine = context.engine.unwrap_or(if is_released { Engine::Msq } else { Engine::Native });
    plain::target(&spec.with(&base), engine)?;
    let default = is_released.then(|| parse_default(spec)).transpose()?;
    let rules = Rules { providers, default, base, engine };
    check_combinations(&rules)?;
    Ok(Layout::Reindex(Box::new(rules)))
}

/// Builds the target that holds from each rule's age on, so that none fails only when data gets that old.
fn check_combinations(rules: &Rules) -> Result<()> {
    let now = Instant::from_millis(0);
    rules.default.iter().try_for_each(|default| rules.target(&[default]).map(drop))?;
    for rule in rules.providers.iter().flatten() {
        let mut applying = rules.applying(now.minus(rule.age), now);
        if !applying.iter().any(|rule| rule.kind == PARTITIONING) {
            applying.extend(&rules.default);
        }
        rules.target(&applying)?;
    }
    Ok(())
}

/// Returns the rules of each inline provider, in order.
fn parse_provider(provider: &Node) -> Result<Vec<Vec<Rule>>> {
    match provider.kind()?.as_str() {
        "composing" => {
            provider.allow_only(&["type", "providers"])?;
            Ok(provider.field("providers").items(parse_provider)?.concat())
        }
        "inline" => {
            provider.allow_only(&[&["type"][..], &KINDS.map(|kind| kind.name)].concat())?;
            let list = |kind: &Kind| {
                provider.field(kind.name).if_present(|list| list.items(|rule| parse_rule(rule, kind)))
            };
            let lists = KINDS.iter().map(list).collect::<Result<Vec<_>>>()?;
            Ok(vec![lists.into_iter().flatten().flatten().collect()])
        }
        other => Err(provider.unsupported(other, "inline or composing")),
    }
}

fn parse_rule(rule: &Node, kind: &Kind) -> Result<Rule> {
    let age_name = if kind.is_released { "olderThan" } else { "period" };
    rule.allow_only(&[&["id", "description", age_name], kind.required, kind.optional].concat())?;
    let (id, age) = (rule.field("id").required()?, period(&rule.field(age_name))?);
    if !kind.is_released && Instant::from_millis(0).minus(age).millis() == 0 {
        return Err(rule.field(age_name).invalid("the period must be longer than zero"));
    }
    kind.required.iter().try_for_each(|name| rule.field(name).required::<Value>().map(drop))?;
    let mut settings = Map::new();
    for &name in kind.required.iter().chain(kind.optional) {
        let key = match name {
            "deleteWhere" => "filter",
            "virtualColumns" if kind.is_additive => "filterColumns",
            _ => name,
        };
        rule.field(name).if_present(|node| read_setting(node, key, &mut settings))?;
    }
    if kind.required.is_empty() && settings.is_empty() {
        return Err(rule.invalid(format!("give at least one of {}", kind.optional.join(", "))));
    }
    Ok(Rule { id, age, kind: kind.name, is_additive: kind.is_additive, path: rule.path().into(), settings })
}

fn parse_default(spec: &Node) -> Result<Rule> {
    DEFAULTS[..2].iter().try_for_each(|(name, _)| spec.field(name).required::<Value>().map(drop))?;
    let mut settings = Map::new();
    for (name, key) in DEFAULTS {
        spec.field(name).if_present(|node| read_setting(node, key, &mut settings))?;
    }
    let (id, path) = ("default".into(), format!("{}.default*", spec.path()));
    Ok(Rule { id, age: Default::default(), kind: PARTITIONING, is_additive: false, path, settings })
}

/// Checks one of a rule's values where it stands, so that an error has its path.
fn read_setting(node: &Node, key: &str, settings: &mut Map<String, Value>) -> Result<()> {
    match key {
        "granularityConfig" => {
            target_state::check("granularitySpec", node)?;
            settings.extend(crate::node::without_nulls(node.json).as_object().cloned().unwrap_or_default());
            return Ok(());
        }
        "segmentGranularity" => {
            let given: Granularity = node.required()?;
            if !GRANULARITIES.iter().any(|name| json!(given) == *name) {
                return Err(node.invalid(format!("expected one of {}", GRANULARITIES.join(", "))));
            }
        }
        "queryGranularity" => _ = node.required::<Granularity>()?,
        "rollup" => _ = node.required::<bool>()?,
        "filter" => filter::check(node)?,
        "virtualColumns" | "filterColumns" => _ = node.items(Node::kind)?,
        "tuningConfig" => plain::check_tuning(node)?,
        "ioConfig" => plain::check_io(node)?,
        _ => target_state::check(key, node)?,
    }
    settings.insert(key.into(), node.json.clone());
    Ok(())
}
