//! Replication: openraft, its log on RocksDB, and gRPC between peers.
