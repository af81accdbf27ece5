//! Checks a `targetState`.

use dolmen_model::Granularity;

use super::{aggregator, filter};
use crate::node::{Node, Result};
use crate::state::{Partitions, State};
use crate::target::{Engine, Target};

const COMPRESSIONS: &[&str] = &["lz4", "lzf", "zstd", "uncompressed", "none"];

type Check = fn(&Node) -> Result<()>;

const CHECKS: [(&str, Check); 7] = [
    ("granularitySpec", check_granularities),
    ("partitionsSpec", check_partitions),
    ("indexSpec", check_index_spec),
    ("dimensionsSpec", check_dimensions),
    ("metricsSpec", |metrics| check_each(metrics, aggregator::check)),
    ("transformSpec", check_transform),
    ("projections", |projections| check_each(projections, check_projection)),
];

pub(crate) fn parse(data_source: &str, state: &Node, engine: Engine) -> Result<Target> {
    let names = CHECKS.map(|(name, _)| name);
    state.allow_only(&names)?;
    check_fields(state, &names)?;
    Ok(Target::new(data_source, state.json.clone(), State::read(state)?, engine))
}

/// Checks a value as the part of a state that has this name.
pub(super) fn check(name: &str, value: &Node) -> Result<()> {
    CHECKS.iter().filter(|(known, _)| *known == name).try_for_each(|(_, check)| check(value))
}

/// Checks those of an object's fields that are present.
pub(super) fn check_fields(object: &Node, names: &[&str]) -> Result<()> {
    names.iter().try_for_each(|name| object.field(name).if_present(|value| check(name, value)).map(drop))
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
    spec.field("queryGranularity").optional::<Granularity>()?;
    spec.field("rollup").optional::<bool>()?;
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
    spec.allow_only(Partitions::fields_of(spec)?)?;
    Partitions::read(spec).map(drop)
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

fn check_transform(spec: &Node) -> Result<()> {
    spec.allow_only(&["filter", "virtualColumns"])?;
    spec.field("filter").if_present(filter::check)?;
    check_each(&spec.field("virtualColumns"), |column| column.kind().map(drop))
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
    projection.field("filter").if_present(filter::check)?;
    check_each(&projection.field("groupingColumns"), check_dimension)?;
    check_each(&projection.field("aggregators"), aggregator::check)
}
