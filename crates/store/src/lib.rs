//! Replicated tables: indexes, transactions, locks and the change table.
//!
//! [`Store`] is the way in. [`Store::read`] gives a [`Reader`] over one snapshot. [`Store::begin`] gives
//! an interactive [`Transaction`], and [`Store::transact`] runs a function in one exactly once.
//!
//! A transaction runs on the node that was asked. It takes row locks from the leader, keeps its writes
//! to itself, and commits them as one log entry of row changes, each with the version that it expects
//! to replace. Locks make writers wait; the versions keep them safe when locks are lost with a leader.
//!
//! | Module | Job |
//! |---|---|
//! | `value`, `schema`, `key`, `record` | What a row is, and its bytes |
//! | `engine`, `layers` | The ordered key-value store underneath, and writes laid over it |
//! | `command`, `machine`, `state`, `catalog` | What the log carries, and what applying it does |
//! | `read` | Snapshots, queries, cursors and the change feed |
//! | `transaction` | Locking, writing, schema changes and commit, on any node |
//! | `replay` | A state outside any cluster, for a restore |
//! | `leader` | Locks, serials and upkeep, on the leader |
//! | `activity`, `counters`, `agreement` | Open transactions, their figures, and whether replicas are the same |

mod activity;
pub mod agreement;
mod catalog;
mod command;
mod counters;
mod datasources;
mod engine;
mod environment;
mod error;
mod key;
mod layers;
mod leader;
mod machine;
mod node;
mod protocol;
mod raw_cell;
mod read;
mod record;
pub mod replay;
mod request;
mod schema;
mod spans;
mod state;
mod store;
mod system;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod transaction;
mod users;
mod value;

pub use activity::OpenTransaction;
pub use command::Actor;
pub use counters::Counters;
pub use engine::rocks::{Files, RocksEngine};
pub use engine::{Batch, Direction, Engine, KeyRange, Page, Snapshot, Space, Walk};
pub use environment::{Clock, Environment, Retention, SystemClock};
pub use error::{Error, Result};
pub use leader::rates::Usage;
pub use machine::TableMachine;
pub use protocol::NodeReport;
pub use read::changes::{Changes, CommitInfo, Event, FeedPosition, RowChange};
pub use read::{Access, Cursor, Field, Lent, Query, Reader, Row, StoredPayload, Sweep, SweptRow, Visit};
pub use request::{DEADLINE_HORIZON, Receipt, Request};
pub use schema::{Column, Declared, Index, Sequence, Table, TableSpec, Type};
pub use state::Counts;
pub use store::{Consistency, Store};
pub use system::{FEATURE_LEVEL, SYSTEM_SCHEMA};
pub use transaction::{Isolation, SPANS, Transaction, Values};
pub use users::{Role, User};
pub use value::{PAYLOAD_BYTES_MAX, Value};
