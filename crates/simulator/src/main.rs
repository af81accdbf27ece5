//! Runs the real Raft and transaction code on a simulated network, clock and disk. A seed decides everything, so a run
//! that fails can be repeated exactly.

mod disk;
mod entropy;
mod network;
mod node;
mod schedule;
mod work;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::ensure;
use clap::Parser;
use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
struct Arguments {
    /// How many seeds to run, on all cores.
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value_t = 1)]
    first: u64,
    /// Run only this seed, and print a digest of what happened. RUST_LOG=info,openraft=off shows its faults.
    #[arg(long)]
    seed: Option<u64>,
    /// Where snapshots go. They are synced, so a file system in memory is quicker.
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let Arguments { seeds, first, seed, dir } = Arguments::parse();
    let Some(seed) = seed else { return run_many(first..first + seeds, &dir) };
    let directory = tempfile::Builder::new()
        .prefix(&format!("dolmen-simulator-{}", std::process::id()))
        .tempdir_in(dir)?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().parse_lossy(std::env::var("RUST_LOG").unwrap_or("off".into())));
    logger.without_time().with_writer(std::io::stderr).init();
    entropy::seed(seed);
    // A new thread has drawn no random numbers yet.
    let running = std::thread::spawn(move || schedule::run(directory.path()));
    let (writes, digest) = running.join().map_err(|_| anyhow::anyhow!("a node has panicked"))??;
    println!("{writes} writes, digest {digest:016x}");
    Ok(())
}

fn run_many(seeds: std::ops::Range<u64>, dir: &Path) -> anyhow::Result<()> {
    let (program, next, failed) =
        (std::env::current_exe()?, AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&seed| seed < seeds.end)
        {
            let output =
                Command::new(&program).args(["--seed", &seed.to_string(), "--dir"]).arg(dir).output();
            let output = output.expect("this program can be run");
            if !output.status.success() {
                eprintln!("--seed {seed}: {}", String::from_utf8_lossy(&output.stderr).trim());
                failed.lock().push(seed);
            }
        }
    };
    let cores = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let failed = failed.into_inner();
    ensure!(failed.is_empty(), "these seeds have failed: {failed:?}");
    println!("{} seeds have passed.", seeds.count());
    Ok(())
}
