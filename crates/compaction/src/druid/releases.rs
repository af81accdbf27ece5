//! Fits a task to the release of Druid that will run it.

use serde_json::Value;

/// Refuses what a release would silently leave out, and rewrites what it would refuse.
pub(super) fn fit(task: &mut Value, release: u32) -> Result<(), String> {
    let is_filled = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
    let needs = [
        (task["compactionRunner"]["type"] == "msq", 31, "the msq engine; set engine to native"),
        (is_filled(&task["projections"]), 32, "projections"),
        (is_filled(&task["transformSpec"]["virtualColumns"]), 37, "virtual columns"),
        (task["ioConfig"]["inputSpec"]["type"] == "minor", 37, "minor compaction"),
    ];
    if let Some((_, first, what)) = needs.into_iter().find(|&(is_used, first, _)| is_used && release < first)
    {
        return Err(format!(
            "this is Druid {release}, and only from Druid {first} on does compaction have {what}"
        ));
    }
    // Before Druid 28 a filter is never unknown, and there is no `istrue`.
    if let Some(removed) =
        task.pointer_mut("/transformSpec/filter/field").filter(|it| release < 28 && it["type"] == "istrue")
    {
        *removed = removed["field"].take();
    }
    Ok(())
}
