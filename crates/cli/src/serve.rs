//! `dolmen serve`.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{ArgAction, Args, ValueEnum};
use dolmen_raft::{NodeId, Settings, Tls, TlsFiles};
use dolmen_server::{Config, Ending, Retention, Telemetry};
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use crate::backup::KeyFile;
use crate::files;

#[derive(Args)]
pub struct Serve {
    /// A TOML file with any of these options, as `data-dir = "/var/lib/dolmen"`. Flags and variables override it.
    #[arg(long, env = "DOLMEN_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where to keep the data. Required.
    #[arg(long, env = "DOLMEN_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to serve gRPC.
    #[arg(long, env = "DOLMEN_LISTEN", default_value = "127.0.0.1:7460", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Where to serve the console, the Iceberg catalog, /healthz, /readyz and /metrics.
    #[arg(long, env = "DOLMEN_HTTP_LISTEN", default_value = "127.0.0.1:7480", value_name = "IP:PORT")]
    http_listen: SocketAddr,
    /// Where to serve the PostgreSQL protocol.
    #[arg(long, env = "DOLMEN_SQL_LISTEN", default_value = "127.0.0.1:7520", value_name = "IP:PORT")]
    sql_listen: SocketAddr,
    /// Where Druid reaches this node [default: the host of --advertise, with the port of --sql-listen].
    #[arg(long, env = "DOLMEN_SQL_ADVERTISE", value_name = "HOST:PORT")]
    sql_advertise: Option<String>,
    /// Where to serve the other nodes.
    #[arg(long, env = "DOLMEN_PEER_LISTEN", default_value = "127.0.0.1:7500", value_name = "IP:PORT")]
    peer_listen: SocketAddr,
    /// Where the other nodes reach this one [default: --peer-listen].
    #[arg(long, env = "DOLMEN_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Where a node is now, if it has moved since the cluster was made. Give it to every node.
    #[arg(long, env = "DOLMEN_PEER_ADDRESS", value_name = "ID=HOST:PORT", value_delimiter = ',', value_parser = peer_address)]
    peer_address: Vec<(NodeId, String)>,
    #[command(flatten)]
    secret: Secret,
    /// Refuse to start on the data of any other cluster.
    #[arg(long, env = "DOLMEN_CLUSTER_ID", value_name = "ID")]
    cluster_id: Option<String>,
    /// This node's PEM certificate, for all ports and for calling its peers. The TLS files are read again when they change.
    #[arg(long, env = "DOLMEN_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key.
    #[arg(long, env = "DOLMEN_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The PEM certificate of the authority that signed the other nodes' certificates.
    #[arg(long, env = "DOLMEN_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Listen beyond loopback without TLS. Tokens and data then cross the network in the clear.
    #[arg(long, env = "DOLMEN_ALLOW_PLAINTEXT", action = ArgAction::SetTrue, value_parser = clap::builder::BoolishValueParser::new())]
    allow_plaintext: bool,
    /// How far history, undo and the change feed reach back.
    #[arg(long, env = "DOLMEN_HISTORY", default_value = "7d", value_parser = crate::when::duration)]
    history: Duration,
    /// While history is larger than this, before compression, all but its last day may be trimmed.
    #[arg(long, env = "DOLMEN_HISTORY_MIB", default_value_t = 8192, value_name = "N")]
    history_mib: u32,
    /// The memory to keep within, from 512. Caches, write buffers and the room for SQL's sorts are sized by it.
    #[arg(long, env = "DOLMEN_MEMORY_MIB", default_value_t = 1024, value_name = "N", value_parser = clap::value_parser!(u32).range(512..))]
    memory_mib: u32,
    /// A directory or a bucket's URL in which Iceberg tables may be. New tables go into the first.
    #[arg(long, env = "DOLMEN_ICEBERG_WAREHOUSE", value_name = "URL", value_delimiter = ',')]
    iceberg_warehouse: Vec<String>,
    #[command(flatten)]
    backup_key: KeyFile,
    /// The time between heartbeats, from 10ms to 200ms. An election starts after about eight are missed.
    #[arg(long, env = "DOLMEN_HEARTBEAT", default_value = "50ms", value_parser = crate::when::duration)]
    heartbeat: Duration,
    /// Take a snapshot, and purge the log up to the one before, after this many entries or 256 MiB.
    #[arg(long, env = "DOLMEN_SNAPSHOT_ENTRIES", default_value_t = Settings::default().snapshot_entries, value_name = "N")]
    snapshot_entries: u64,
    /// Where this node stands, such as a rack or an availability zone. See `dolmen cluster prefer-zone`.
    #[arg(long, env = "DOLMEN_ZONE", value_name = "NAME")]
    zone: Option<String>,
    /// The disk is low below this much room [default: 2048, or a fifth of the disk if that is less].
    #[arg(long, env = "DOLMEN_DISK_RESERVE_MIB", value_name = "N")]
    disk_reserve_mib: Option<u32>,
    /// Log each transaction that takes locks and lasts this long.
    #[arg(long, env = "DOLMEN_SLOW_TRANSACTION", default_value = "1s", value_parser = crate::when::duration)]
    slow_transaction: Duration,
    /// Read all data back this often, to find damage. The first time is within an hour of the start.
    #[arg(long, env = "DOLMEN_SCRUB_INTERVAL", default_value = "1d", value_parser = crate::when::duration)]
    scrub_interval: Duration,
    /// Send traces to this OpenTelemetry collector, over HTTP, such as http://localhost:4318.
    #[arg(long, env = "DOLMEN_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<Url>,
    /// How to write the log, which goes to standard error.
    #[arg(long, env = "DOLMEN_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Exit when standard input closes, so that the node does not outlive the program that started it.
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    /// One object a line.
    Json,
}

/// The secret that nodes share.
#[derive(Args)]
pub struct Secret {
    /// A file with the secret that all nodes share, of at least 16 characters.
    #[arg(long, env = "DOLMEN_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// The secret itself. Other users of this machine can see arguments, so prefer the variable or the file.
    #[arg(
        long,
        env = "DOLMEN_CLUSTER_SECRET",
        hide_env_values = true,
        hide_default_value = true,
        value_name = "SECRET"
    )]
    cluster_secret: Option<String>,
}

impl Secret {
    pub fn read(self) -> anyhow::Result<String> {
        match (self.cluster_secret, self.cluster_secret_file) {
            (Some(secret), _) => Ok(secret),
            (None, Some(path)) => files::text(&path),
            (None, None) => bail!(
                "the cluster secret is required; pass --cluster-secret-file or set DOLMEN_CLUSTER_SECRET"
            ),
        }
    }
}

fn peer_address(text: &str) -> Result<(NodeId, String), &'static str> {
    let parsed =
        text.split_once('=').and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim().into())));
    parsed.ok_or("expected ID=HOST:PORT")
}

/// Makes a TOML file's values the defaults of `serve`, so that they are checked like any flag.
pub fn with_defaults_from(path: &Path, command: clap::Command) -> anyhow::Result<clap::Command> {
    let text = files::text(path)?;
    // The error's own text quotes the line, which may hold the secret.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        anyhow::anyhow!("{}:{line}: {}", path.display(), error.message())
    })?;
    let mut serve = command.find_subcommand("serve").expect("there is such a command").clone();
    for (key, value) in table {
        let id = key.replace('-', "_");
        let is_known = id != "config" && serve.get_arguments().any(|argument| argument.get_id() == &id);
        ensure!(is_known, "{}: there is no option {key}; `dolmen serve --help` lists them", path.display());
        let values = value.as_array().cloned().unwrap_or_else(|| vec![value]);
        let texts =
            values.iter().map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        serve = serve.mut_arg(id, |argument| argument.default_values(texts));
    }
    Ok(command.mut_subcommand("serve", |_| serve))
}

/// Returns a future that ends at SIGTERM or SIGINT. They are caught from this call on.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        let advertise = self.advertise.clone().unwrap_or_else(|| self.peer_listen.to_string());
        let is_json = matches!(self.log_format, LogFormat::Json);
        let _telemetry = Telemetry::start(is_json, self.otlp_endpoint.as_ref(), &advertise)?;
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            // A panic means that an invariant is broken. The node stops, and the others carry on.
            if !dolmen_raft::panics::is_contained() {
                std::process::abort();
            }
        }));
        if self.exit_with_stdin {
            std::thread::spawn(|| {
                _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                // As abrupt as the parent's own end, and as safe: all that was acknowledged is on disk.
                crate::exit(1);
            });
        }
        let stop = stop_signal()?;
        if dolmen_server::serve(self.into_config(advertise)?, stop).await? == Ending::Retired {
            // Only a new process is sure to have closed every file of the old cluster.
            let error =
                std::process::Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
            return Err(error).context("the node has left its cluster; start it again");
        }
        Ok(())
    }

    fn into_config(self, advertise: String) -> anyhow::Result<Config> {
        ensure!((10..=200).contains(&self.heartbeat.as_millis()), "--heartbeat must be from 10ms to 200ms");
        ensure!(self.scrub_interval.as_secs() >= 1, "--scrub-interval must be at least 1s");
        let host = advertise.rsplit_once(':').map_or("", |(host, _)| host);
        let tls = match (self.tls_cert, self.tls_key, self.tls_ca) {
            (Some(certificate), Some(key), Some(authority)) => {
                Some(Tls::open(TlsFiles { certificate, key, authority, host: host.into() })?)
            }
            (None, None, None) => None,
            _ => bail!("TLS needs all of --tls-cert, --tls-key and --tls-ca"),
        };
        let is_literal = self.data_dir.as_ref().is_none_or(|path| !path.starts_with("~"));
        ensure!(
            is_literal,
            "the data directory starts with ~, which only a shell expands; write the whole path"
        );
        Ok(Config {
            memory: (self.memory_mib as usize) << 20,
            warehouses: self.iceberg_warehouse,
            sql_listen: self.sql_listen,
            sql_advertise: self.sql_advertise.unwrap_or_else(|| format!("{host}:{}", self.sql_listen.port())),
            data_dir: self
                .data_dir
                .context("a data directory is required; pass --data-dir or set DOLMEN_DATA_DIR")?,
            listen: self.listen,
            http_listen: self.http_listen,
            peer_listen: self.peer_listen,
            advertise,
            cluster_secret: self.secret.read()?,
            cluster_id: self.cluster_id,
            tls,
            allow_plaintext: self.allow_plaintext,
            raft: Settings {
                heartbeat: self.heartbeat,
                snapshot_entries: self.snapshot_entries,
                addresses: self.peer_address.into_iter().collect(),
                ..Settings::default()
            },
            history: Retention { age: self.history, bytes: u64::from(self.history_mib) << 20 },
            backup_key: self.backup_key.read()?,
            zone: self.zone.unwrap_or_default(),
            disk_reserve: self.disk_reserve_mib.map(|mib| u64::from(mib) << 20),
            slow_transaction: self.slow_transaction,
            scrub_interval: self.scrub_interval,
        })
    }
}
