//! The `dolmen` binary: a node, a local cluster, and the commands that call one.
//!
//! Commands translate their arguments to a request, call the client, and print the answer.

mod advice;
mod backup;
mod certs;
mod cluster;
mod compaction;
mod consent;
mod dev;
mod druid;
mod druid_config;
mod export;
mod files;
mod help;
mod history;
#[cfg(feature = "iceberg")]
mod iceberg;
mod import;
mod output;
mod path;
mod repair;
mod restore;
mod segment_file;
mod serve;
mod session;
mod sql;
mod storage;
mod table;
mod transaction;
mod user;
mod when;

use std::ffi::c_long;
use std::io::{self, Write};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::session::{Connection, Session};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The allocator gives freed memory back after a few times this. With its default of a second, bulk work leaves a node much larger.
const PURGE_DELAY_MS: c_long = 50;

/// The exit code of a write that may have happened. Clap uses 2 for a command line that it cannot parse.
const OUTCOME_UNKNOWN: u8 = 3;

/// Room for the most deeply nested input that is accepted. Pages that are not touched cost nothing.
const STACK_BYTES: usize = 16 << 20;

/// A replicated metadata store for Apache Druid.
#[derive(Parser)]
#[command(name = "dolmen", version)]
#[command(after_help = "`dolmen dev` starts a cluster to try. Each command's --help has examples.\n\n\
        Exit codes: 0 it happened; 1 it did not; 2 the command line is wrong; 3 it may have happened.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, for trying things out.
    Dev(dev::Dev),
    /// Run one node.
    Serve(Box<serve::Serve>),
    /// Make the certificates and the secret that a cluster's nodes need.
    Certs(certs::Certs),
    /// Make a cluster, look at one, or change its nodes.
    Cluster(Connection<cluster::Cluster>),
    /// Who may use the cluster, and in which role.
    User(Connection<user::User>),
    /// See who holds locks, and end their transactions.
    Transaction(Connection<transaction::Transaction>),
    /// Load a live PostgreSQL or MySQL database, a pg_dump file or an export-metadata folder.
    Import(import::Import),
    /// Write the tables as a script that PostgreSQL loads.
    Export(export::Export),
    /// Find what was changed, by whom and when.
    History(history::History),
    /// Put rows back as they were.
    Undo(history::Undo),
    /// Back up continuously, and list and verify archives.
    Backup(Connection<backup::Backup>),
    /// Fill one node of a new cluster from a backup, or from a node that survived.
    Restore(restore::Restore),
    /// Find rows that trouble Druid, and mend them.
    Doctor(repair::Doctor),
    /// Delete old rows that nothing live depends on.
    Prune(repair::Prune),
    /// Print the properties that connect Druid to this cluster safely.
    DruidConfig(druid_config::DruidConfig),
    /// Publish, list, mark and delete segments.
    Segment(Connection<druid::segment::Segment>),
    /// Allocate segment ids, and manage those that are not published yet.
    Pending(Connection<druid::pending::Pending>),
    /// How far each stream has been ingested.
    Offsets(Connection<druid::offsets::Offsets>),
    /// Retention rules.
    #[command(alias = "rules")]
    Rule(Connection<druid::rule::Rule>),
    /// Druid's dynamic configuration.
    Config(Connection<druid::config::Config>),
    /// Druid's tasks.
    Task(Connection<druid::task::Task>),
    /// The locks that tasks hold.
    Lock(Connection<druid::task::Lock>),
    /// Druid's own supervisors.
    Supervisor(Connection<druid::supervisor::Supervisor>),
    /// The audit trail.
    Audit(Connection<druid::audit::Audit>),
    /// Table definitions of Druid's catalog extension.
    Catalog(Connection<druid::catalog::Catalog>),
    /// Age datasources through tiers, by cascading compaction.
    Compaction(Connection<compaction::Compaction>),
    /// Iceberg tables, and their ingestion into Druid.
    #[cfg(feature = "iceberg")]
    Iceberg(Connection<iceberg::Iceberg>),
    /// Check deep storage against the segments, and see what it holds.
    Storage(Connection<storage::Storage>),
    /// A consistent index of files and directories.
    Path(Connection<path::Path>),
    /// Any table's rows, and changes as they are committed.
    Table(Connection<table::Table>),
    /// Run a query.
    Sql(sql::Sql),
    /// Print a script with which a shell completes commands.
    Completions(help::Completions),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Command::Dev(dev) => dev.run().await,
            Command::Serve(serve) => serve.run().await,
            Command::Import(import) => interruptible(import.run()).await,
            Command::Export(it) => interruptible(it.run()).await,
            Command::History(it) => it.run().await,
            Command::Undo(it) => it.run().await,
            Command::Backup(it) => interruptible(it.run()).await,
            Command::Restore(it) => it.run().await,
            Command::Doctor(it) => it.run().await,
            Command::Prune(it) => it.run().await,
            Command::DruidConfig(config) => config.run().await,
            Command::Certs(it) => it.run(),
            Command::Cluster(it) => it.run().await,
            Command::User(it) => it.run().await,
            Command::Transaction(it) => it.run().await,
            Command::Segment(it) => it.run().await,
            Command::Pending(it) => it.run().await,
            Command::Offsets(it) => it.run().await,
            Command::Rule(it) => it.run().await,
            Command::Config(it) => it.run().await,
            Command::Task(it) => it.run().await,
            Command::Lock(it) => it.run().await,
            Command::Supervisor(it) => it.run().await,
            Command::Audit(it) => it.run().await,
            Command::Catalog(it) => it.run().await,
            Command::Compaction(it) => it.run().await,
            #[cfg(feature = "iceberg")]
            Command::Iceberg(it) => it.run().await,
            Command::Storage(it) => it.run().await,
            Command::Path(it) => it.run().await,
            Command::Table(it) => it.run().await,
            Command::Sql(it) => it.run().await,
            Command::Completions(it) => it.run(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the command was interrupted, and may have taken effect; it is safe to run again")]
struct Interrupted;

/// Runs long work that asks no questions. At Ctrl-C it is dropped, and so are its temporary files.
async fn interruptible(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::select! {
        () = serve::stop_signal()? => Err(Interrupted.into()),
        result = work => result,
    }
}

/// The verbs of one noun.
trait Verb: Subcommand {
    async fn run(self, session: &Session) -> anyhow::Result<()>;
}

fn command_line() -> clap::Command {
    help::with_examples(Arguments::command(), "")
}

fn run() -> anyhow::Result<()> {
    let mut command = Arguments::from_arg_matches(&command_line().get_matches())?.command;
    if let Command::Serve(serve) = &command
        && let Some(path) = &serve.config
    {
        let matches = serve::with_defaults_from(path, command_line())?.get_matches();
        command = Arguments::from_arg_matches(&matches)?.command;
    }
    // The other cores are left to the log's writer, RocksDB and long queries. Fewer workers also wake
    // each other less.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.max_blocking_threads(dolmen_server::BLOCKING_THREADS_MAX);
    let runtime = runtime.enable_all().worker_threads(workers).thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(command.run());
    // Dropping the runtime would wait for threads that read a file or a pipe.
    std::mem::forget(runtime);
    result
}

/// Ends the process at once. An ordinary exit would destroy RocksDB's globals under threads that use them.
fn exit(code: u8) -> ! {
    _ = io::stdout().flush();
    signal_hook::low_level::exit(code.into())
}

fn main() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    let (code, error) = match run() {
        Ok(()) => (0, None),
        Err(error) if output::is_closed_pipe(&error) => (0, None),
        Err(error) => match error.downcast_ref() {
            Some(dolmen_client::Error::MayHaveHappened { .. }) => (OUTCOME_UNKNOWN, Some(error)),
            _ if error.is::<Interrupted>() => (OUTCOME_UNKNOWN, Some(error)),
            _ => (1, Some(error)),
        },
    };
    if let Some(error) = error {
        _ = writeln!(io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
        if let Some(advice) = error.downcast_ref().and_then(advice::after) {
            _ = writeln!(io::stderr(), "{advice}");
        }
    }
    exit(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_well_defined() {
        Arguments::command().debug_assert();
    }
}
