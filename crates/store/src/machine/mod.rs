//! Applies the log.
//!
//! Nothing here reads a clock, a random source or the order of a hash map. A command either does not
//! hold, which every replica finds alike and which is an [`Outcome`], or meets a storage error, which
//! stops this node before it can differ from the others.

mod commit;
mod rows;
mod stages;
#[cfg(test)]
mod tests;
mod upkeep;

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use dolmen_raft::{Committed, Machine, blocking, codec};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::command::{self, Command, Outcome};
use crate::layers::Pending;
use crate::read::View;
use crate::state::{self, State};
use crate::{Batch, Engine, Space, key};

/// Applying commands of more bytes than this may take a millisecond.
const BYTES_INLINE_MAX: usize = 128 << 10;

/// The state's hash is noted at every revision that is a multiple of this.
const MILESTONE_INTERVAL: u64 = 1024;

/// The tables, as Raft's state machine.
pub struct TableMachine {
    engine: Arc<dyn Engine>,
    views: watch::Sender<Arc<View>>,
    milestone: Mutex<Option<(u64, u128)>>,
}

impl TableMachine {
    /// Reads the state that an engine holds.
    pub fn open(engine: Arc<dyn Engine>) -> io::Result<TableMachine> {
        let views = watch::Sender::new(Arc::new(View::load(engine.snapshot())?));
        Ok(TableMachine { engine, views, milestone: Mutex::default() })
    }

    /// Follows the newest state.
    pub(crate) fn views(&self) -> watch::Receiver<Arc<View>> {
        self.views.subscribe()
    }

    /// Returns the last round revision that was applied, and the state's hash then.
    pub(crate) fn milestone(&self) -> Option<(u64, u128)> {
        *self.milestone.lock()
    }

    fn apply_all(&self, entries: &[Committed], position: Bytes) -> io::Result<Vec<Bytes>> {
        let view = self.views.borrow().clone();
        let mut applier = Applier {
            store: Pending { snapshot: view.snapshot.as_ref(), batch: Batch::default() },
            state: view.state.clone(),
            catalog: view.catalog.clone(),
        };
        let mut replies = Vec::with_capacity(entries.len());
        for entry in entries {
            applier.state.revision = entry.index;
            replies.push(match &entry.command {
                Some(command) => codec::encode(&applier.apply(command)?),
                None => Bytes::new(),
            });
            if entry.index.is_multiple_of(MILESTONE_INTERVAL) {
                let hash = state::hash(&applier.store, &applier.catalog)?;
                *self.milestone.lock() = Some((entry.index, hash));
            }
        }
        let Applier { store: Pending { mut batch, .. }, mut state, catalog } = applier;
        state.position = Some(position);
        // The position is in the same batch as the effects, so a crash cannot part them.
        batch.set(Space::Meta, Bytes::from_static(key::STATE), Some(codec::encode(&state)));
        self.engine.write(&batch)?;
        self.views.send_replace(Arc::new(View { snapshot: self.engine.snapshot(), state, catalog }));
        Ok(replies)
    }
}

impl Machine for TableMachine {
    fn position(&self) -> io::Result<Option<Bytes>> {
        Ok(self.views.borrow().state.position.clone())
    }

    fn apply(&self, entries: &[Committed], position: Bytes) -> io::Result<Vec<Bytes>> {
        let bytes: usize = entries.iter().filter_map(|entry| entry.command.as_ref()).map(Bytes::len).sum();
        blocking::run_if(bytes > BYTES_INLINE_MAX, || self.apply_all(entries, position))
    }

    fn checkpoint(&self, directory: &Path) -> io::Result<Option<Bytes>> {
        Ok(State::load(self.engine.checkpoint(directory)?.as_ref())?.position)
    }

    fn install(&self, directory: &Path) -> io::Result<()> {
        self.engine.install(directory)?;
        self.views.send_replace(Arc::new(View::load(self.engine.snapshot())?));
        Ok(())
    }
}

/// The state while a batch of entries is applied.
struct Applier<'a> {
    store: Pending<'a>,
    state: State,
    catalog: Arc<Catalog>,
}

impl Applier<'_> {
    fn apply(&mut self, entry: &[u8]) -> io::Result<Outcome> {
        let (time_ms, command) = command::unstamp(entry)?;
        match command {
            Command::Commit(commit) => return self.commit(commit, time_ms),
            Command::Piece(piece) => return self.add_piece(piece),
            Command::OpenStage { owner } => self.open_stage(owner),
            Command::Discard { stage, pieces } => blocking::run(|| self.discard(stage, pieces))?,
            Command::Fold { keys } => blocking::run(|| self.fold(keys))?,
            Command::Backfill { table, index, rows } => blocking::run(|| self.backfill(table, index, rows))?,
            Command::Trim { before_ms, changes } => blocking::run(|| self.trim(before_ms, changes))?,
        }
        Ok(Outcome::Applied(self.state.revision))
    }

    fn put(&mut self, space: Space, key: Bytes, value: Bytes) {
        self.store.batch.set(space, key, Some(value));
    }

    fn delete(&mut self, space: Space, key: Bytes) {
        self.store.batch.set(space, key, None);
    }
}
