//! Holds back appends that only say what is committed, while their follower has no use for that.
//!
//! Such a notice follows every write, and would wake each follower just as the writer's next request
//! arrives. Held for a moment, it travels with the next entries. A follower that serves reads waits for
//! these notices, so it gets them at once.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use openraft::raft::AppendEntriesRequest;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::types::Types;

const HOLD_MAX: Duration = Duration::from_millis(2);

/// A follower counts as serving reads for this long after it has asked for a read index.
const READING_FOR: Duration = Duration::from_millis(200);

type Appends = BoxStream<'static, AppendEntriesRequest<Types>>;

/// Returns the same requests in the same order. `last_read` is when the follower last asked.
pub(super) fn hold(requests: Appends, last_read: watch::Receiver<Option<Instant>>) -> Appends {
    let groups = stream::unfold((requests.fuse(), last_read), async |(mut requests, mut last_read)| {
        let request = requests.next().await?;
        let is_reading = last_read.borrow_and_update().is_some_and(|at| at.elapsed() < READING_FOR);
        let mut next = None;
        if request.entries.is_empty() && !is_reading {
            tokio::select! {
                biased;
                request = requests.next() => next = request,
                _ = last_read.changed() => {}
                () = tokio::time::sleep(HOLD_MAX) => {}
            }
        }
        Some((stream::iter([Some(request), next].into_iter().flatten()), (requests, last_read)))
    });
    groups.flatten().boxed()
}
