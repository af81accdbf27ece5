//! What a node is started with.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use dolmen_backup::Key;
use dolmen_raft::{Settings, Tls};
pub use dolmen_store::Retention;

const CREDENTIAL_LENGTH_MIN: usize = 16;

/// A node's configuration.
pub struct Config {
    /// Where it keeps its data.
    pub data_dir: PathBuf,
    /// Where it serves gRPC.
    pub listen: SocketAddr,
    /// Where it serves the console, health checks and metrics.
    pub http_listen: SocketAddr,
    /// Where it serves the PostgreSQL protocol.
    pub sql_listen: SocketAddr,
    /// Where Druid reaches that, as `host:port`.
    pub sql_advertise: String,
    /// Where it serves other nodes.
    pub peer_listen: SocketAddr,
    /// Where other nodes reach it, as `host:port`.
    pub advertise: String,
    /// What nodes prove themselves to each other with.
    pub cluster_secret: String,
    /// The cluster that the data directory must belong to, if it is not empty.
    pub cluster_id: Option<String>,
    /// TLS for all ports.
    pub tls: Option<Tls>,
    /// Whether it may listen beyond loopback without TLS.
    pub allow_plaintext: bool,
    /// Raft's tuning.
    pub raft: Settings,
    /// How much history is kept.
    pub history: Retention,
    /// The bytes of memory that it keeps within.
    pub memory: usize,
    /// What backups are encrypted with.
    pub backup_key: Option<Key>,
    /// The places in which Iceberg tables may be. New tables go into the first.
    pub warehouses: Vec<String>,
    /// Where it stands, or nothing.
    pub zone: String,
    /// The bytes of room below which its disk is low, unless that follows from the disk's size.
    pub disk_reserve: Option<u64>,
    /// A transaction that locks or writes, and lasts this long, is logged.
    pub slow_transaction: Duration,
    /// The time between two readings of the whole state.
    pub scrub_interval: Duration,
}

impl Config {
    /// Returns the memory for RocksDB's cache and write buffers, and as much again is for SQL's sorts, joins and
    /// groups. The rest is for the log, locks, compaction plans, connections, code and the allocator's slack.
    pub(crate) fn memory_share(&self) -> usize {
        self.memory / 16 * 5
    }

    /// Returns where browsers reach it, if they know it by the name that its peers do.
    pub(crate) fn http_url(&self) -> String {
        let host = self.advertise.rsplit_once(':').map_or("", |(host, _)| host);
        format!("{}://{host}:{}", if self.tls.is_some() { "https" } else { "http" }, self.http_listen.port())
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        check_credential("the cluster secret", &self.cluster_secret)?;
        let exposed = [self.listen, self.http_listen, self.sql_listen, self.peer_listen]
            .into_iter()
            .find(|it| !it.ip().is_loopback());
        if let Some(address) = exposed.filter(|_| self.tls.is_none() && !self.allow_plaintext) {
            bail!(
                "{address} is not a loopback address, and without TLS tokens and data would cross the network in the \
                 clear; pass --tls-cert, --tls-key and --tls-ca, or --allow-plaintext if the network is trusted"
            );
        }
        self.raft
            .addresses
            .values()
            .chain([&self.advertise])
            .try_for_each(|address| check_peer_address(address))
    }
}

/// Checks that other nodes could connect to an address.
pub(crate) fn check_peer_address(address: &str) -> anyhow::Result<()> {
    let is_reachable = address.rsplit_once(':').is_some_and(|(host, port)| {
        !["", "0.0.0.0", "[::]"].contains(&host)
            && !host.contains('/')
            && port.parse::<u16>().is_ok_and(|it| it > 0)
    });
    ensure!(
        is_reachable,
        "other nodes cannot reach {address:?}; give --advertise and --peer-address as HOST:PORT"
    );
    Ok(())
}

/// Checks that a secret or a token is long enough, and can travel in a header.
pub fn check_credential(what: &str, credential: &str) -> anyhow::Result<()> {
    ensure!(
        credential.len() >= CREDENTIAL_LENGTH_MIN && credential.bytes().all(|byte| byte.is_ascii_graphic()),
        "{what} must have at least {CREDENTIAL_LENGTH_MIN} ASCII characters and no spaces; `openssl rand -hex 24` makes one"
    );
    Ok(())
}
