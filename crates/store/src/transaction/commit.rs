//! Sends a transaction's writes to the log: as one entry, or as pieces and a final entry.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use dolmen_raft::{COMMAND_BYTES_MAX, codec};
use tracing::{Instrument, field, info_span};

use super::{SPANS, Transaction};
use crate::command::{Command, Commit, Condition, Outcome, Piece, RowWrite, Staged, Writes};
use crate::protocol::{Answer, Ask};
use crate::record::{self, RawCells};
use crate::state::StageStatus;
use crate::system::{self, TABLES};
use crate::{Error, Receipt, Request, Result, key, request};

/// Writes are moved from memory to the stage once they have more bytes than this.
const PIECE_BYTES: usize = 1 << 20;

/// An entry has room for its command and the leader's time.
const COMMIT_BYTES_MAX: usize = COMMAND_BYTES_MAX - size_of::<i64>();

impl Transaction {
    /// Commits. `reply` is stored with the request's id, for a retry to be answered with.
    ///
    /// The commit is held through a change of leader and sent again. Every error but
    /// [`Error::OutcomeUnknown`] means that it did not happen.
    pub async fn commit(mut self, request: &Request, reply: Bytes) -> Result<Receipt> {
        self.check_alive()?;
        if !self.has_writes() || request.is_dry_run {
            return Ok(Receipt { revision: self.view.state.revision, reply });
        }
        let start = tokio::time::Instant::now();
        let span = info_span!(target: SPANS, parent: &self.span, "commit", revision = field::Empty, otel.status_code = field::Empty);
        let committed = self.try_commit(request, reply).instrument(span.clone()).await;
        let counters = &self.node.counters;
        counters.commit_seconds.observe(start.elapsed().as_secs_f64());
        let (counter, status) = match &committed {
            Ok(receipt) => {
                span.record("revision", receipt.revision as i64);
                (&counters.commits, "ok")
            }
            Err(Error::OutcomeUnknown(_)) => (&counters.unknown_commits, "error"),
            // It is tried again.
            Err(error) if self.is_speculative && error.is_race() => return committed,
            Err(_) => (&counters.failed_commits, "error"),
        };
        counter.fetch_add(1, Ordering::Relaxed);
        span.record("otel.status_code", status);
        committed
    }

    async fn try_commit(&mut self, request: &Request, reply: Bytes) -> Result<Receipt> {
        self.make_room().await?;
        let reads = self.tables.values().flat_map(|used| &used.reads);
        let reads = reads.map(|(key, &version)| Condition::Row { key: key.clone(), version });
        // The second is later only after clocks have gone back, and must not then lock writers out.
        let tag = request.tag(self.id, self.now_ms().max(self.view.state.forgotten_deadline_ms));
        let command = codec::encode(&Command::Commit(Commit {
            request: tag,
            actor: self.actor().clone(),
            reply: reply.clone(),
            stage: self.stage,
            writes: self.writes(|_| true)?,
            conditions: reads.chain(self.conditions.iter().cloned()).collect(),
            builds: self.builds.clone(),
        }));
        Error::check_size(command.len(), COMMIT_BYTES_MAX, || "the commit, with its reply,".into())?;

        self.needs_release = true;
        let mut is_in_doubt = false;
        let refusal = loop {
            let ask = |leadership| Ask::Propose {
                claim: Some(self.claim(leadership, &[])),
                command: command.clone(),
            };
            let asked = self.node.ask_leader(ask).await;
            is_in_doubt |= asked.is_in_doubt;
            match asked.answer {
                Ok((_, Answer::Applied(outcome))) => {
                    self.needs_release = false;
                    return match codec::decode(&outcome)
                        .map_err(|error| Error::OutcomeUnknown(error.to_string()))?
                    {
                        Outcome::Applied(revision) => Ok(Receipt { revision, reply }),
                        Outcome::Repeated(remembered) => request.repeat(remembered),
                        Outcome::Conflict => Err(Error::Conflict),
                        Outcome::TooLate => Err(request::too_late()),
                    };
                }
                Ok((_, Answer::Forgotten)) => self.granted_by = None,
                Ok((_, refusal)) => break self.refusal(refusal),
                Err(unavailable) if is_in_doubt => {
                    return Err(Error::OutcomeUnknown(unavailable.to_string()));
                }
                Err(unavailable) => return Err(unavailable.into()),
            }
        };
        if !is_in_doubt {
            return Err(refusal);
        }
        // This attempt did not get its locks, but an earlier one may have committed.
        let unknown = |error: Error| Error::OutcomeUnknown(error.to_string());
        let view = self.node.barrier().await.map_err(unknown)?;
        let earlier =
            view.state.recall(view.snapshot.as_ref(), tag.id).map_err(|error| unknown(error.into()))?;
        earlier.map_or(Err(refusal), |remembered| request.repeat(remembered))
    }

    /// Returns the writes in memory to the rows that `include` picks.
    fn writes(&self, include: impl Fn(&[u8]) -> bool) -> Result<Writes> {
        let mut writes = Writes::default();
        for (key, &replaces) in self.replaced.iter().filter(|(key, _)| include(key)) {
            let cells = self.own.keys[key].as_ref().map(record::split).transpose()?.map(|(_, cells)| cells);
            if let Some(cells) = cells.as_ref().filter(|_| !self.own.payloads.is_empty()) {
                for payload in RawCells::decode(cells)?.payloads() {
                    let bytes = self.own.payloads.get(&payload.token);
                    writes.chunks.extend(bytes.into_iter().flat_map(|bytes| payload.chunks(key, bytes)));
                }
            }
            writes.rows.push(RowWrite { key: key.clone(), replaces, cells });
        }
        Ok(writes)
    }

    /// Moves the writes in memory to the stage, if they have outgrown one entry.
    pub(super) async fn make_room(&mut self) -> Result<()> {
        if self.bytes_in_memory <= PIECE_BYTES {
            return Ok(());
        }
        self.stop_speculating().await?;
        // If this future is dropped, it is unknown which pieces the stage has.
        self.failure = Some(Error::Conflict);
        let staged = self.stage_writes().await;
        self.failure = None;
        self.fail_on(staged)
    }

    async fn stage_writes(&mut self) -> Result<()> {
        let mut stage = match self.stage {
            Some(stage) => stage,
            None => Staged { id: self.append(Command::OpenStage { owner: self.id }).await?, pieces: 0 },
        };
        // The catalog is read into memory when a commit is applied, so its rows stay for the final entry.
        let stays = |key: &[u8]| system::is_catalog(key::table_of(key));
        let definitions = self.writes(|key| key::table_of(key) == TABLES.id)?.rows;
        let definitions: Vec<Bytes> = definitions.into_iter().filter_map(|row| row.cells).collect();
        let mut revision = stage.id;
        for writes in split(self.writes(|key| !stays(key))?) {
            let piece = Piece { after: stage, definitions: definitions.clone(), writes };
            revision = self.append(Command::Piece(piece)).await?;
            stage.pieces += 1;
        }
        self.stage = Some(stage);
        self.view = self.node.view_at(revision).await?;
        if self.view.state.stages.get(&stage.id).is_none_or(|stage| stage.status != StageStatus::Open) {
            return Err(Error::LocksLost);
        }
        let own = Arc::make_mut(&mut self.own);
        own.stage = Some((stage.id, self.view.snapshot.clone()));
        own.keys.retain(|key, _| stays(key));
        own.payloads.clear();
        self.replaced.retain(|key, _| stays(key));
        self.bytes_in_memory = 0;
        self.verify_if_deposed()
    }

    /// Appends a command that nobody else can see the effect of, and returns its revision.
    async fn append(&self, command: Command) -> Result<u64> {
        let command = codec::encode(&command);
        Error::check_size(command.len(), COMMIT_BYTES_MAX, || "a piece of the transaction".into())?;
        let asked = self.node.ask_leader(|_| Ask::Propose { claim: None, command: command.clone() }).await;
        match asked.answer? {
            (_, Answer::Applied(outcome)) if let Outcome::Applied(revision) = codec::decode(&outcome)? => {
                Ok(revision)
            }
            _ => Err(Error::LocksLost),
        }
    }
}

/// Splits writes into pieces. The rows stay together, in the last, so that unique keys hold after each.
fn split(writes: Writes) -> Vec<Writes> {
    let mut pieces = Vec::new();
    let mut chunks = Vec::new();
    let mut bytes = 0;
    for (key, chunk) in writes.chunks {
        if bytes >= PIECE_BYTES {
            pieces.push(Writes { rows: Vec::new(), chunks: std::mem::take(&mut chunks) });
            bytes = 0;
        }
        bytes += key.len() + chunk.len();
        chunks.push((key, chunk));
    }
    pieces.push(Writes { rows: writes.rows, chunks });
    pieces
}
