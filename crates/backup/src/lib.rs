//! Continuous backup to object storage, and restore from it.
//!
//! An archive holds *bases*, which are checkpoints of the state, and the log entries that follow them. A
//! restore loads a base and applies entries exactly as a node would, so it can stop at any revision.
//!
//! | Module | Job |
//! |---|---|
//! | `location`, `seal`, `archive` | Where an archive is, how each object is protected, and reading and writing them |
//! | `layout` | What the objects are, and which revisions they can restore |
//! | `base`, `ship`, `retention` | Writing bases and the log, and deleting what has expired |
//! | `service`, `control` | The leader's loops, and the calls that start, stop and describe them |
//! | `restore`, `verify` | Reading an archive back |

mod archive;
mod base;
pub mod control;
mod error;
mod layout;
mod location;
mod restore;
mod retention;
mod seal;
mod service;
mod ship;
mod verify;

pub use archive::Archive;
pub use error::{Error, Result};
pub use layout::{BaseName, Span};
pub use restore::{Point, Progress, restore};
pub use seal::Key;
pub use service::run;
pub use verify::{Verified, verify};
