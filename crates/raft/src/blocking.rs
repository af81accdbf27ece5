//! The one place where blocking calls meet tokio.
//!
//! Point reads and small writes to a memtable run inline, because handing them to another thread costs
//! more than they do. Whatever can take a millisecond or more goes through [`run`].

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs slow work on this thread after moving the thread's other tasks, heartbeats among them, elsewhere.
pub fn run<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Like [`run`] if `slow`, and inline otherwise.
pub fn run_if<T>(slow: bool, work: impl FnOnce() -> T) -> T {
    if slow { run(work) } else { work() }
}

/// Runs a future that computes for long between its waits, each stretch as [`run`] would.
pub async fn run_async<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| run(|| work.as_mut().poll(context))).await
}
