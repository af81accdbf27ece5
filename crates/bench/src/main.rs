//! Measures durable writes, linearizable follower reads and failovers on three nodes of Dolmen and of etcd.
//!
//! Both clusters run with their default settings on one disk, and are driven by one gRPC library. Rounds
//! alternate between them, and the one that is not being measured is idle.

mod dolmen;
mod etcd;
mod failover;
mod load;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use tabwriter::TabWriter;

use self::load::{Cluster, Role, Sample, Work};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// The dolmen binary.
    #[arg(long)]
    dolmen: PathBuf,
    /// The etcd binary.
    #[arg(long)]
    etcd: PathBuf,
    /// A directory on the disk to measure. The clusters' data goes into a new one inside it.
    #[arg(long)]
    dir: PathBuf,
    /// The first of the 200 ports to use.
    #[arg(long, default_value_t = 17400)]
    base_port: u16,
    /// How often each case is measured.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one measurement lasts.
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// The numbers of clients to measure with.
    #[arg(long, value_delimiter = ',', default_value = "1,64")]
    clients: Vec<usize>,
    /// The size of a value.
    #[arg(long, default_value_t = 1024)]
    value_bytes: usize,
    /// Only the cases whose name contains this.
    #[arg(long, default_value = "")]
    only: String,
}

const CASES: [(&str, Work, Role); 3] = [
    ("write to the leader", Work::Write, Role::Leader),
    ("write to a follower", Work::Write, Role::Follower),
    ("read from a follower", Work::Read, Role::Follower),
];

fn median<T>(samples: &[T], figure: fn(&T) -> f64) -> (f64, f64, f64) {
    let mut figures: Vec<f64> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    (figures[figures.len() / 2], figures[0], figures[figures.len() - 1])
}

fn describe(samples: &[Sample]) -> String {
    let (rate, low, high) = median(samples, |sample| sample.per_second);
    let (p50, p99) = (median(samples, |sample| sample.p50_ms).0, median(samples, |sample| sample.p99_ms).0);
    format!("{rate:.0} ({low:.0}-{high:.0})\t{p50:.2}\t{p99:.2}")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    if CASES.iter().any(|(name, ..)| name.contains(&arguments.only)) {
        throughput(&arguments).await?;
    }
    if "failover".contains(&arguments.only) {
        failovers(&arguments).await?;
    }
    Ok(())
}

/// Each trial has a new cluster, and the other system does not run meanwhile.
async fn failovers(arguments: &Arguments) -> anyhow::Result<()> {
    let describe = |trials: &[failover::Trial]| {
        let (wait, low, high) = median(trials, |trial| trial.wait_ms);
        format!("{wait:.0} ({low:.0}-{high:.0})\t{}", trials.iter().map(|trial| trial.errors).sum::<usize>())
    };
    let mut table = TabWriter::new(std::io::stdout());
    writeln!(table, "The leader is\tDolmen's longest wait, ms (range)\tErrors\tetcd's\tErrors")?;
    for (name, harm) in failover::HARMS {
        eprintln!("Measuring a failover from a leader that is {name}.");
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..arguments.rounds {
            let directory = tempfile::tempdir_in(&arguments.dir)?;
            let dolmen =
                dolmen::Dolmen::start(&arguments.dolmen, directory.path(), arguments.base_port).await?;
            ours.push(failover::measure(dolmen, harm).await?);
            let etcd =
                etcd::Etcd::start(&arguments.etcd, directory.path(), arguments.base_port + 100).await?;
            theirs.push(failover::measure(etcd, harm).await?);
        }
        writeln!(table, "{name}\t{}\t{}", describe(&ours), describe(&theirs))?;
    }
    Ok(table.flush()?)
}

async fn throughput(arguments: &Arguments) -> anyhow::Result<()> {
    let directory = tempfile::tempdir_in(&arguments.dir)?;
    let dolmen = dolmen::Dolmen::start(&arguments.dolmen, directory.path(), arguments.base_port).await?;
    let etcd = etcd::Etcd::start(&arguments.etcd, directory.path(), arguments.base_port + 100).await?;
    load::fill(&dolmen, arguments.value_bytes).await?;
    load::fill(&etcd, arguments.value_bytes).await?;

    let mut table = TabWriter::new(std::io::stdout());
    writeln!(
        table,
        "Work\tClients\tDolmen /s (range)\tp50 ms\tp99 ms\tetcd /s (range)\tp50 ms\tp99 ms\tRatio"
    )?;
    for (name, work, role) in CASES.into_iter().filter(|(name, ..)| name.contains(&arguments.only)) {
        for &clients in &arguments.clients {
            eprintln!("Measuring a {name}, from {clients}.");
            let duration = Duration::from_secs_f64(arguments.seconds);
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..arguments.rounds {
                ours.push(
                    load::measure(
                        dolmen.connect(role, clients).await?,
                        work,
                        arguments.value_bytes,
                        duration,
                    )
                    .await?,
                );
                theirs.push(
                    load::measure(etcd.connect(role, clients).await?, work, arguments.value_bytes, duration)
                        .await?,
                );
            }
            let [our_rate, their_rate] = [&ours, &theirs].map(|it| median(it, |sample| sample.per_second).0);
            writeln!(
                table,
                "{name}\t{clients}\t{}\t{}\t{:.2}x",
                describe(&ours),
                describe(&theirs),
                our_rate / their_rate
            )?;
        }
    }
    Ok(table.flush()?)
}
