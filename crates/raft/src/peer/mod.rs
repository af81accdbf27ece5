//! Traffic between nodes.
//!
//! Everything travels over two-way streams of frames, which a [`Transport`](transport::Transport)
//! opens. `grpc` is the real one. On top of it, `link` multiplexes requests, `network` is what openraft
//! sends through, `listener` answers, and `snapshot` moves checkpoints.

pub mod grpc;
pub(crate) mod link;
pub(crate) mod listener;
pub(crate) mod messages;
pub(crate) mod network;
mod notices;
pub(crate) mod snapshot;
pub mod transport;
