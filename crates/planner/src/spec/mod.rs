//! Reads a compaction supervisor spec.
//!
//! Druid ignores fields that it does not know, so there a misspelt one silently changes what is compacted.
//! Here it is refused.

pub(crate) mod target_state;

use std::sync::Arc;

use dolmen_model::{Period, validate_data_source};
use serde_json::Value;

use crate::SpecError;
use crate::cascade::Rule;
use crate::node::{Node, Result};
use crate::target::Target;

/// The most rules in a cascade. Each costs a pass over the datasource's chunks.
const RULES_MAX: usize = 100;

/// A valid compaction supervisor spec.
#[derive(Clone, Debug)]
pub struct Spec {
    data_source: String,
    suspended: bool,
    /// Newest first, and never empty.
    pub(crate) rules: Vec<Rule>,
}

impl Spec {
    /// Reads an `autocompact` supervisor spec, or the bare `compactCascade` that such a spec wraps.
    pub fn parse(json: &[u8]) -> Result<Spec> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let json: Value =
            serde_json::from_slice(json).map_err(|cause| SpecError::Syntax(cause.to_string()))?;
        let root = Node::root(&json);
        if root.field("type").json != "autocompact" {
            return match root.field("spec").is_absent() {
                true => parse_cascade(&root),
                false => Err(root.unsupported(&root.kind()?, "autocompact")),
            };
        }
        root.allow_only(&["type", "id", "spec", "suspended"])?;
        let suspended = root.field("suspended").optional()?.unwrap_or(false);
        let spec = Spec { suspended, ..parse_cascade(&root.field("spec"))? };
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
}

fn parse_cascade(spec: &Node) -> Result<Spec> {
    // To Druid, a spec without a type is a plain compaction config, of type `inline`.
    let is_plain = spec.field("type").is_absent() && spec.field("rules").is_absent() && spec.json.is_object();
    let kind = if is_plain { "inline".to_owned() } else { spec.kind()? };
    if kind != "compactCascade" {
        return Err(spec.unsupported(&kind, "compactCascade"));
    }
    spec.allow_only(&["type", "dataSource", "rules"])?;
    let data_source: String = spec.field("dataSource").required()?;
    validate_data_source(&data_source).map_err(|cause| spec.field("dataSource").invalid(cause))?;

    let rules = spec.field("rules").items(parse_rule)?;
    if !(1..=RULES_MAX).contains(&rules.len()) {
        return Err(spec
            .field("rules")
            .invalid(format!("expected 1 to {RULES_MAX} rules, found {}", rules.len())));
    }
    Ok(Spec { data_source, suspended: false, rules })
}

fn parse_rule(rule: &Node) -> Result<Rule> {
    rule.allow_only(&["period", "template"])?;
    let period: Period = rule.field("period").required()?;
    if period.is_negative() {
        return Err(rule.field("period").invalid(format!("{period} is negative")));
    }
    Ok(Rule { period, target: Arc::new(parse_template(&rule.field("template"))?) })
}

fn parse_template(template: &Node) -> Result<Target> {
    let kind = template.kind()?;
    if kind != "compactInline" {
        return Err(template.unsupported(&kind, "compactInline"));
    }
    template.allow_only(&["type", "targetState", "stateMatcher"])?;
    let (current, older) = (template.field("targetState"), template.field("stateMatcher"));
    match (current.is_absent(), older.is_absent()) {
        (_, true) => target_state::parse(&current),
        (true, false) => target_state::parse(&older),
        (false, false) => {
            Err(older.invalid("this is an older name of targetState, so give only one of them"))
        }
    }
}
