//! The thread that writes the log, with one fsync for everything that has queued up.

use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::disk::{Change, Disk};
use super::tail::Tail;

/// With this many changes queued, the Raft core waits for the disk.
const QUEUE_LENGTH: usize = 4096;

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) struct Writer {
    // Declared first, so that it is dropped, and the thread ends, before the thread is joined.
    queue: mpsc::Sender<(Change, Callback)>,
    /// The storage error at which it has stopped.
    failure: Arc<OnceLock<String>>,
    _thread: JoinOnDrop,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            thread.join().expect("the log writer does not panic");
        }
    }
}

impl Writer {
    pub fn in_thread(disk: Arc<dyn Disk>, tail: Arc<Mutex<Tail>>) -> io::Result<Writer> {
        let (queue, mut queued) = mpsc::channel(QUEUE_LENGTH);
        let failure = Arc::<OnceLock<String>>::default();
        let noted = failure.clone();
        let thread = thread::Builder::new().name("log-writer".into()).spawn(move || {
            let mut batch = Vec::new();
            while queued.blocking_recv_many(&mut batch, QUEUE_LENGTH) > 0 {
                if let Err(error) = write_batch(disk.as_ref(), &tail, &mut batch) {
                    _ = noted.set(error.to_string());
                    return;
                }
            }
        })?;
        Ok(Writer { queue, failure, _thread: JoinOnDrop(Some(thread)) })
    }

    pub fn in_task(
        disk: Arc<dyn Disk>,
        tail: Arc<Mutex<Tail>>,
        sync_time: impl Fn() -> Duration + Send + 'static,
    ) -> Writer {
        let (queue, mut queued) = mpsc::channel(QUEUE_LENGTH);
        let failure = Arc::<OnceLock<String>>::default();
        let noted = failure.clone();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, QUEUE_LENGTH).await > 0 {
                tokio::time::sleep(sync_time()).await;
                if let Err(error) = write_batch(disk.as_ref(), &tail, &mut batch) {
                    _ = noted.set(error.to_string());
                    return;
                }
            }
        });
        Writer { queue, failure, _thread: JoinOnDrop(None) }
    }

    /// Queues a change. `done` is called when it, and every change before it, is durable.
    pub async fn write(
        &self,
        change: Change,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        self.queue.send((change, Box::new(done))).await.map_err(|_| self.stopped())
    }

    /// Returns when a change, and every change before it, is durable.
    pub async fn write_and_wait(&self, change: Change) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.write(change, move |result| drop(sender.send(result))).await?;
        receiver.await.map_err(|_| self.stopped())?
    }

    fn stopped(&self) -> io::Error {
        io::Error::other(self.failure.get().map_or("the log writer has stopped", String::as_str))
    }
}

/// After an error the disk must never be written again, as the kernel may report success for pages that it has dropped.
fn write_batch(disk: &dyn Disk, tail: &Mutex<Tail>, batch: &mut Vec<(Change, Callback)>) -> io::Result<()> {
    let (changes, callbacks): (Vec<Change>, Vec<Callback>) = batch.drain(..).unzip();
    if let Err(error) = disk.write(&changes) {
        tracing::error!(%error, "cannot write the Raft log");
        callbacks.into_iter().for_each(|done| done(Err(io::Error::other(error.to_string()))));
        return Err(error);
    }
    tail.lock().mark_written(changes.iter().map(Change::entries_appended).sum());
    callbacks.into_iter().for_each(|done| done(Ok(())));
    Ok(())
}
