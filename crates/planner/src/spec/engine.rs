//! Refuses a target that its engine cannot reach, which Druid would find only when a task has failed.

use serde_json::Value;

use crate::node::{Node, Result};
use crate::state::Partitions;
use crate::target::{Engine, Target};

/// The nodes are the places in the spec of the state, of its `partitionsSpec`, and of the task's context.
pub(super) fn check(target: &Target, state: &Node, tuning: &Node, context: &Node) -> Result<()> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let given = &target.json;
    let virtual_columns = list(&given["transformSpec"]["virtualColumns"]);
    let place = state.field("transformSpec").field("virtualColumns");
    for (position, name) in virtual_columns.iter().map(|column| &column["name"]).enumerate() {
        if virtual_columns[..position].iter().any(|earlier| earlier["name"] == *name) {
            return Err(place.invalid(format!("two virtual columns are named {name}")));
        }
    }
    if target.engine == Engine::Native {
        let cause = "Druid's native compaction engine cannot use virtual columns; set engine to msq";
        return if virtual_columns.is_empty() { Ok(()) } else { Err(place.invalid(cause)) };
    }

    let unfit = |node: Node, cause: &str| Err(node.invalid(format!("the msq engine {cause}")));
    let is_string = |column: &String| {
        let dimension =
            list(&given["dimensionsSpec"]["dimensions"]).into_iter().find(|it| it["name"] == *column);
        dimension.is_none_or(|it| it["type"].is_null() || it["type"] == "string")
    };
    match &target.state.partitions {
        Some(Partitions::Hashed { .. }) => {
            return unfit(tuning.field("partitionsSpec"), "takes only dynamic and range partitions");
        }
        Some(Partitions::Dynamic { max_total_rows, .. }) if *max_total_rows < i64::MAX => {
            return unfit(tuning.field("partitionsSpec"), "has no maxTotalRows");
        }
        Some(Partitions::Range { columns, .. }) if !columns.iter().all(is_string) => {
            return unfit(tuning.field("partitionsSpec"), "partitions only by string columns");
        }
        _ => {}
    }
    check_msq_tasks(context)?;
    let metrics = list(&given["metricsSpec"]);
    if given["granularitySpec"].is_object() && metrics.is_empty() == (target.state.rollup == Some(true)) {
        let node = if metrics.is_empty() {
            state.field("granularitySpec").field("rollup")
        } else {
            state.field("metricsSpec")
        };
        return unfit(node, "needs rollup to be true exactly when there are metrics");
    }
    match metrics.iter().find(|metric| metric["fieldName"] != metric["name"]) {
        Some(metric) => {
            let cause = format!(
                "needs each aggregator to read the column that it writes, which {} does not",
                metric["name"]
            );
            unfit(state.field("metricsSpec"), &cause)
        }
        None => Ok(()),
    }
}

/// Refuses a context that leaves no task for a worker beside the controller.
pub(super) fn check_msq_tasks(context: &Node) -> Result<()> {
    let tasks = context.field("maxNumTasks");
    if crate::task::count(tasks.json).is_some_and(|count| count < 2) {
        return Err(tasks.invalid("the msq engine needs at least 2 tasks"));
    }
    Ok(())
}
