//! Reads a `compactCascade` and its templates.

use std::sync::Arc;

use super::{Context, check_count, data_source, engine, period, target_state};
use crate::node::{self, Node, Result};
use crate::sql;
use crate::target::{Engine, Target};
use crate::tiers::Layout;
use crate::tiers::cascade::Rule;

/// Reads a cascade, and adds the ids of the stored templates that it uses to `used`.
pub(super) fn parse(spec: &Node, context: &Context, used: &mut Vec<String>) -> Result<Layout> {
    spec.allow_only(&["type", "dataSource", "rules"])?;
    let (data_source, engine) = (data_source(spec)?, context.engine.unwrap_or_default());
    let rules = spec.field("rules").items(|rule| {
        rule.allow_only(&["period", "template"])?;
        let (period, template) = (period(&rule.field("period"))?, rule.field("template"));
        if template.kind()? != "compactCatalog" {
            return Ok(Rule { period, target: Arc::new(parse_template(&data_source, &template, engine)?) });
        }
        template.allow_only(&["type", "templateId"])?;
        let place = template.field("templateId");
        let id: String = place.required()?;
        let stored = context
            .templates
            .get(&id)
            .ok_or_else(|| place.invalid(format!("there is no template {id:?}")))?;
        let target =
            node::parse(stored).and_then(|json| parse_template(&data_source, &Node::root(&json), engine));
        let target = target.map_err(|cause| place.invalid(format!("in template {id:?}: {cause}")))?;
        used.push(id);
        Ok(Rule { period, target: Arc::new(target) })
    })?;
    check_count(&spec.field("rules"), rules.len())?;
    Ok(Layout::Cascade(rules))
}

/// Checks a template that is to be stored, and returns its type.
pub fn check_template(json: &[u8], context: &Context) -> Result<String> {
    let json = node::parse(json)?;
    parse_template("", &Node::root(&json), context.engine.unwrap_or_default())?;
    Node::root(&json).kind()
}

fn parse_template(data_source: &str, template: &Node, engine: Engine) -> Result<Target> {
    let is_sql = match template.kind()?.as_str() {
        "compactInline" => false,
        "compactMsq" => true,
        other => {
            return Err(
                template.unsupported(other, "compactInline, compactMsq or, in a rule, compactCatalog")
            );
        }
    };
    template
        .allow_only(&["type", "targetState", "stateMatcher", "sqlTemplate"][..3 + usize::from(is_sql)])?;
    let (current, older) = (template.field("targetState"), template.field("stateMatcher"));
    let state = match (current.is_absent(), older.is_absent()) {
        (_, true) => current,
        (true, false) => older,
        (false, false) => {
            return Err(older.invalid("this is an older name of targetState, so give only one of them"));
        }
    };
    let mut target = target_state::parse(data_source, &state, if is_sql { Engine::Msq } else { engine })?;
    if !is_sql {
        return engine::check(&target, &state, &state, &state).and(Ok(target));
    }
    let query = template.field("sqlTemplate");
    sql::check(&query, data_source)?;
    engine::check_msq_tasks(&query.field("context"))?;
    target.context = query.field("context").optional()?.unwrap_or_default();
    target.sql = Some(query.json.clone());
    Ok(target)
}
