//! What every spec comes down to: a state that segments should be in, and how to get them there.

use dolmen_model::Granularity;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::state::{State, fingerprint};

/// What runs a `compact` task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// Druid's native batch ingestion.
    #[default]
    #[serde(alias = "NATIVE")]
    Native,
    /// The multi-stage query engine.
    #[serde(alias = "MSQ")]
    Msq,
}

#[derive(Debug)]
pub(crate) struct Target {
    /// The state as the spec has it. Tasks pass it on to Druid unchanged.
    pub json: Value,
    /// The state in the form that can be compared.
    pub state: State,
    /// The state in the form that Druid hashes, and that hash.
    pub requested: String,
    pub fingerprint: String,
    /// Whether the filter is made of deletion rules.
    pub deletes: bool,

    pub engine: Engine,
    /// A query that is run in the place of a `compact` task.
    pub sql: Option<Value>,
    /// The task's tuning and context, as far as the spec gives them.
    pub tuning: Map<String, Value>,
    pub context: Map<String, Value>,
    /// Whether tasks write tombstones. If absent, they do where they would otherwise never finish.
    pub drops_existing: Option<bool>,
    /// The most that one job may read. A larger one is skipped, not split.
    pub input_bytes_max: u64,
    /// The priority of the task's locks.
    pub priority: u32,
}

impl Target {
    /// Returns a target with Druid's default limit, and its default priority, which yields to ingestion.
    pub fn new(data_source: &str, json: Value, state: State, engine: Engine) -> Target {
        let requested = fingerprint::requested(&json, &state).to_string();
        Target {
            fingerprint: fingerprint::of(data_source, &requested),
            requested,
            json,
            state,
            deletes: false,
            engine,
            sql: None,
            tuning: Map::new(),
            context: Map::new(),
            drops_existing: None,
            input_bytes_max: 100_000_000_000_000,
            priority: 25,
        }
    }

    pub fn granularity(&self) -> Option<&Granularity> {
        self.state.segment_granularity.as_ref()
    }
}
