//! SQL templates and stored ones.

use dolmen_planner::{Context, Spec, name_task};
use serde_json::{Value, json};

use crate::support::*;

const BOUNDS: &str = "__time >= TIMESTAMP '${startTimestamp}' AND __time < TIMESTAMP '${endTimestamp}'";

fn template(query: &str) -> Value {
    let state = json!({"granularitySpec": {"segmentGranularity": "DAY"}});
    json!({"type": "compactMsq", "targetState": state, "sqlTemplate": {"query": query, "context": {"maxNumTasks": 3}}})
}

fn spec(data_source: &str, template: Value, context: &Context) -> Result<Spec, String> {
    let spec = json!({"type": "compactCascade", "dataSource": data_source, "rules": [{"period": "PT0S", "template": template}]});
    Spec::parse(spec.to_string().as_bytes(), context).map_err(|error| error.to_string())
}

#[test]
fn a_datasources_name_stays_one_name() {
    let query = format!(
        r#"REPLACE INTO ${{dataSource}} OVERWRITE WHERE {BOUNDS} SELECT *, '${{dataSource}}' FROM "${{dataSource}}""#
    );
    let name = r#"a"; DROP 'b"#;
    let segments = [segment(interval("2027-05-03T10/PT1H"), "1", json!({"dataSource": name}))];
    let mut job =
        plan_at(&spec(name, template(&query), &Context::default()).unwrap(), &segments, NOW).jobs.remove(0);
    assert_eq!(
        job.task["query"],
        r#"REPLACE INTO "a""; DROP 'b" OVERWRITE WHERE __time >= TIMESTAMP '2027-05-03 00:00:00.000' AND __time < TIMESTAMP '2027-05-04 00:00:00.000' SELECT *, 'a"; DROP ''b' FROM "a""; DROP 'b""#
    );
    assert_eq!((job.slots, &job.task["context"]["storeCompactionState"]), (3, &json!(true)));
    assert_eq!(name_task(&mut job.task, "job_1"), "query-job_1");
}

#[test]
fn a_query_that_could_replace_other_data_is_refused() {
    for (query, cause) in [
        (format!("REPLACE INTO other OVERWRITE WHERE {BOUNDS} SELECT 1"), "REPLACE INTO"),
        (
            format!("SET sqlTimeZone = 'Asia/Tokyo'; REPLACE INTO orders OVERWRITE WHERE {BOUNDS} SELECT 1"),
            "REPLACE INTO",
        ),
        (
            format!("REPLACE INTO orders OVERWRITE WHERE {} SELECT 1", BOUNDS.replace("AND", "OR")),
            "OVERWRITE WHERE",
        ),
        (
            format!("REPLACE INTO orders OVERWRITE WHERE {} SELECT 1", BOUNDS.replace("< ", "<= ")),
            "OVERWRITE WHERE",
        ),
        ("REPLACE INTO x OVERWRITE ALL SELECT * FROM x".into(), "OVERWRITE WHERE"),
        (format!("-- OVERWRITE WHERE {BOUNDS}\nINSERT INTO x SELECT * FROM x"), "OVERWRITE WHERE"),
        (format!("REPLACE INTO x OVERWRITE WHERE {BOUNDS} SELECT '${{startDate}}'"), "${startDate}"),
    ] {
        let error = spec("orders", template(&query), &Context::default()).unwrap_err();
        assert!(error.contains("$.rules[0].template.sqlTemplate.query") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_stored_template_plans_as_it_would_in_the_rule() {
    let inline =
        json!({"type": "compactInline", "targetState": {"granularitySpec": {"segmentGranularity": "MONTH"}}});
    let reference = json!({"type": "compactCatalog", "templateId": "monthly"});
    assert!(spec("orders", reference.clone(), &Context::default()).unwrap_err().contains("templateId"));

    let context =
        Context { templates: [("monthly".into(), inline.to_string().into())].into(), ..Context::default() };
    let segments = fresh("DAY", "2027-05-03/P2D");
    let [stored, written] = [reference, inline].map(|template| spec("orders", template, &context).unwrap());
    assert_eq!(stored.templates(), ["monthly"]);
    assert_eq!(plan_at(&stored, &segments, NOW).jobs[0].task, plan_at(&written, &segments, NOW).jobs[0].task);
}
