//! Checks a `targetState`.
//!
//! Aggregators and filters come from Druid's extensions too, so only their outline is checked.

use dolmen_model::Granularity;
use serde_json::Value;

use crate::node::{Node, Result};
use crate::state::{Partitions, State};
use crate::target::Target;

const COMPRESSIONS: &[&str] = &["lz4", "lzf", "zstd", "uncompressed", "none"];

pub(crate) fn parse(state: &Node) -> Result<Target> {
    type Check = fn(&Node) -> Result<()>;
    let checks: [(&str, Check); 7] = [
        ("granularitySpec", check_granularities),
        ("partitionsSpec", check_partitions),
        ("indexSpec", check_index_spec),
        ("dimensionsSpec", check_dimensions),
        ("metricsSpec", |metrics| check_each(metrics, check_aggregator)),
        ("transformSpec", check_transform),
        ("projections", |projections| check_each(projections, check_projection)),
    ];
    state.allow_only(&checks.map(|(name, _)| name))?;
    for (name, check) in checks {
        state.field(name).if_present(check)?;
    }
    Ok(Target::new(state.json.clone(), State::read(state)?))
}

fn check_each(list: &Node, check: fn(&Node) -> Result<()>) -> Result<()> {
    list.if_present(|list| list.items(check)).map(drop)
}

fn check_choice(node: &Node, choices: &[&str]) -> Result<()> {
    match node.optional::<String>()? {
        Some(given) if !choices.iter().any(|choice| choice.eq_ignore_ascii_case(&given)) => {
            Err(node.invalid(format!("expected one of {}, found {given:?}", choices.join(", "))))
        }
        _ => Ok(()),
    }
}

fn check_granularities(spec: &Node) -> Result<()> {
    spec.allow_only(&["segmentGranularity", "queryGranularity", "rollup"])?;
    let node = spec.field("segmentGranularity");
    match node.optional::<Granularity>()? {
        Some(all) if all == Granularity::ALL => {
            Err(node.invalid("a segment of granularity ALL would hide the data of every other interval"))
        }
        Some(none) if none == Granularity::NONE => {
            Err(node.invalid("NONE would write a segment per millisecond"))
        }
        _ => Ok(()),
    }
}

fn check_partitions(spec: &Node) -> Result<()> {
    spec.allow_only(Partitions::fields_of(spec)?)
}

fn check_index_spec(spec: &Node) -> Result<()> {
    const CODECS: [&str; 5] = [
        "dimensionCompression",
        "metricCompression",
        "complexMetricCompression",
        "jsonCompression",
        "metadataCompression",
    ];
    const TYPED: [&str; 3] = ["bitmap", "stringDictionaryEncoding", "segmentLoader"];
    const OTHERS: [&str; 3] = ["longEncoding", "autoColumnFormatSpec", "stringColumnFormatSpec"];
    spec.allow_only(&[&CODECS[..], &TYPED, &OTHERS].concat())?;
    for name in CODECS {
        check_choice(&spec.field(name), COMPRESSIONS)?;
    }
    for name in TYPED {
        spec.field(name).if_present(Node::kind)?;
    }
    check_choice(&spec.field("bitmap").field("type"), &["roaring", "concise"])?;
    check_choice(&spec.field("stringDictionaryEncoding").field("type"), &["utf8", "frontCoded"])?;
    check_choice(&spec.field("longEncoding"), &["longs", "auto"])
}

fn check_dimensions(spec: &Node) -> Result<()> {
    spec.allow_only(&["dimensions"])?;
    check_each(&spec.field("dimensions"), check_dimension)
}

fn check_dimension(dimension: &Node) -> Result<()> {
    if dimension.json.is_string() {
        return Ok(());
    }
    if matches!(
        dimension.field("type").optional::<String>()?.as_deref(),
        None | Some("string" | "long" | "float" | "double")
    ) {
        dimension.allow_only(&[
            "type",
            "name",
            "multiValueHandling",
            "createBitmapIndex",
            "columnFormatSpec",
        ])?;
    }
    dimension.field("name").required::<String>()?;
    dimension.field("createBitmapIndex").optional::<bool>()?;
    check_choice(&dimension.field("multiValueHandling"), &["SORTED_ARRAY", "SORTED_SET", "ARRAY"])
}

fn check_aggregator(aggregator: &Node) -> Result<()> {
    if aggregator.kind()? == "filtered" {
        aggregator.field("filter").kind()?;
        return check_aggregator(&aggregator.field("aggregator"));
    }
    aggregator.field("name").required::<String>().map(drop)
}

fn check_transform(spec: &Node) -> Result<()> {
    spec.allow_only(&["filter", "virtualColumns"])?;
    spec.field("filter").if_present(Node::kind)?;
    let virtual_columns = spec.field("virtualColumns");
    match virtual_columns.optional::<Vec<Value>>()? {
        Some(columns) if !columns.is_empty() => {
            Err(virtual_columns.invalid("Druid's native compaction engine cannot filter on virtual columns"))
        }
        _ => Ok(()),
    }
}

fn check_projection(projection: &Node) -> Result<()> {
    projection.allow_only(&[
        "type",
        "name",
        "filter",
        "virtualColumns",
        "groupingColumns",
        "aggregators",
        "ordering",
    ])?;
    projection.field("name").required::<String>()?;
    projection.field("filter").if_present(Node::kind)?;
    check_each(&projection.field("groupingColumns"), check_dimension)?;
    check_each(&projection.field("aggregators"), check_aggregator)
}
