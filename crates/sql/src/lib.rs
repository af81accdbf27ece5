//! SQL over the store's transactions, served by PostgreSQL's wire protocol.
//!
//! A statement is parsed by PostgreSQL's own parser, bound into a plan, and run by pulling rows through
//! that plan. What is not supported is refused with `0A000` and its name.
//!
//! | Module | Job |
//! |---|---|
//! | `wire` | Connections, authentication and messages |
//! | `session` | Settings, transaction blocks, prepared statements and portals |
//! | `tree`, `bind`, `planner` | From text to a `plan` of `expr`essions |
//! | `run` | Evaluating expressions, pulling rows, and writing them |
//! | `ddl`, `copy` | The statements that have no plan |
//! | `export` | The tables as a script that PostgreSQL loads |
//! | `query` | One read-only query, for gRPC |
//! | `catalog` | Tables by name, and `pg_catalog` as relations |
//! | `types`, `functions` | Values, and what can be done with them |

#[macro_use]
mod error;
#[macro_use]
mod tree;

mod bind;
mod catalog;
mod copy;
mod ddl;
mod export;
mod expr;
mod functions;
mod plan;
mod planner;
mod query;
mod run;
mod session;
mod types;
mod wire;

pub use self::export::export;
pub use self::query::query;
pub use self::wire::{Host, Server, scram_verifier};
