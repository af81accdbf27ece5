//! Reads a node's whole state back, so that damage is found while the other nodes' copies are still good.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use dolmen_raft::blocking;
use dolmen_store::{RocksEngine, Space};
use tokio::time::{Instant, sleep};

/// The first pass waits at most this long, so a node that is restarted daily still has one.
const FIRST_WAIT_MAX: Duration = Duration::from_secs(3600);

/// The pause after each page of 1 MiB.
const PAUSE: Duration = Duration::from_millis(20);

/// Runs until it finds damage, and then returns what that is.
pub(crate) async fn run(engine: Arc<RocksEngine>, interval: Duration) -> io::Result<String> {
    sleep(interval.min(FIRST_WAIT_MAX)).await;
    loop {
        let start = Instant::now();
        match pass(&engine).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Ok(format!("a file is damaged: {error}"));
            }
            passed => passed?,
        }
        tracing::info!(seconds = start.elapsed().as_secs(), "the state has been read back, and is sound");
        sleep(interval).await;
    }
}

async fn pass(engine: &RocksEngine) -> io::Result<()> {
    let files = blocking::run(|| engine.files())?;
    for space in Space::ALL {
        let mut next = Some(Vec::new());
        while let Some(start) = next {
            next = blocking::run(|| files.check_page(space, &start))?;
            sleep(PAUSE).await;
        }
    }
    Ok(())
}
