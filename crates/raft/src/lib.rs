//! Replication: openraft, its log on RocksDB, and gRPC between peers.
//!
//! This crate knows nothing of tables. It orders opaque commands, hands them to a [`Machine`] on every
//! node, and offers the layer above five things through [`Replica`]:
//!
//! - [`Replica::propose`] appends a command under one named [`Leadership`] and returns the machine's
//!   reply once a majority has fsynced the command and this node has applied it.
//! - [`Replica::barrier`] returns once this node has applied everything that was acknowledged before the
//!   call. It trusts no clock.
//! - [`Replica::call`] sends a request to the layer above on another node.
//! - [`Replica::leadership`] tells who leads.
//! - [`Replica::take_step`] changes the members or the leader.
//!
//! Nothing here retries a command or removes duplicates. [`Undelivered`] says whether a failed command
//! may still take effect, and the layer above decides what to do.

mod barrier;
pub mod blocking;
pub mod codec;
mod directory;
pub mod files;
mod log;
mod machine;
mod membership;
pub mod panics;
mod pause;
mod peer;
mod proposals;
mod replica;
mod settings;
mod silence;
mod snapshots;
mod tls;
mod types;
mod upkeep;

pub use directory::{DataDirectory, DirectoryError, Identity, Origin, Retired, Storage};
pub use log::{Change, Disk, Log};
pub use machine::{Committed, Machine, StateMachine, seed_position};
pub use membership::{Obstacle, Step};
pub use peer::grpc::{GrpcTransport, PeerEndpoint, server_builder};
pub use peer::transport::{Frames, Hello, Lane, Listener, Refusal, Transport};
pub use replica::{Application, PATIENCE, Progress, Replica, Unavailable, Undelivered};
pub use settings::Settings;
pub use snapshots::Checkpoint;
pub use tls::{Keys, Tls, TlsFiles};
pub use types::{COMMAND_BYTES_MAX, Command, Entry, Leadership, LogId, Members, NodeId, Types, Vote};
