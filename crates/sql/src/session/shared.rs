//! What of a session its running statements, and other connections, can reach.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dolmen_store::{Role, Store, User};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Settings;
use crate::error::{Error, Result};
use crate::types::{Style, time};

/// A statement that raises more notices than this has the rest dropped.
const NOTICES_MAX: usize = 1000;

pub struct Shared {
    pub store: Store,
    pub user: User,
    pub process_id: i32,
    /// Unlike the setting, no statement can change this.
    is_read_only: bool,
    state: Mutex<State>,
    is_cancelled: AtomicBool,
    cancelled: Notify,
}

struct State {
    /// What the connection began with, which `RESET` goes back to.
    initial: Arc<Settings>,
    current: Arc<Settings>,
    after_commit: Arc<Settings>,
    after_rollback: Arc<Settings>,
    transaction_started: Option<i64>,
    deadline: Option<Instant>,
    notices: Vec<(&'static str, Error)>,
    /// The last number taken from each counter and, under `None`, from any.
    serials: HashMap<Option<i64>, i64>,
}

impl Shared {
    pub fn new(store: Store, user: User, process_id: i32, settings: Settings) -> Shared {
        let [initial, current, after_commit, after_rollback] =
            std::array::repeat(Arc::new(settings.between_transactions()));
        let (transaction_started, deadline, notices, serials) = Default::default();
        let state = State {
            initial,
            current,
            after_commit,
            after_rollback,
            transaction_started,
            deadline,
            notices,
            serials,
        };
        Shared {
            store,
            user,
            process_id,
            is_read_only: false,
            state: Mutex::new(state),
            is_cancelled: AtomicBool::new(false),
            cancelled: Notify::new(),
        }
    }

    pub fn read_only(self) -> Shared {
        Shared { is_read_only: true, ..self }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.state.lock().current.clone()
    }

    /// Returns the role that the user has now. A session ends when its user is removed, or is given a new token.
    pub fn role(&self) -> Result<Role> {
        self.store.peek().role_of(&self.user).ok_or_else(|| {
            error!(
                INVALID_AUTHORIZATION_SPECIFICATION,
                "user \"{}\" has been removed, or has a new token", self.user.name
            )
            .fatal()
        })
    }

    /// Checks that the user may write, or lock out those who do.
    pub fn check_writer(&self, what: &str) -> Result<()> {
        if self.is_read_only {
            fail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {what} in a read-only query");
        }
        if self.role()? < Role::ReadWrite {
            fail!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied for {what}, as user \"{}\" is read-only",
                self.user.name
            );
        }
        Ok(())
    }

    /// Checks that both the user and the transaction may write.
    pub fn check_writable(&self, what: &str) -> Result<()> {
        self.check_writer(what)?;
        self.settings().check_writable(what)
    }

    pub fn settings_and_style(&self) -> (Arc<Settings>, Style) {
        let mut state = self.state.lock();
        let now = *state.transaction_started.get_or_insert_with(time::now);
        (state.current.clone(), state.current.style(now))
    }

    pub fn set(&self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let mut state = self.state.lock();
        state.current = Arc::new(state.current.with(name, value, &state.initial)?);
        if !is_local && !name.starts_with("transaction_") {
            state.after_commit =
                Arc::new(state.after_commit.with(name, value, &state.initial)?.between_transactions());
        }
        Ok(())
    }

    pub fn reset_all(&self) {
        let mut state = self.state.lock();
        (state.current, state.after_commit) = (state.initial.clone(), state.initial.clone());
    }

    pub fn end_transaction(&self, is_committed: bool) {
        let mut state = self.state.lock();
        let kept = if is_committed { state.after_commit.clone() } else { state.after_rollback.clone() };
        [state.current, state.after_commit, state.after_rollback] = std::array::repeat(kept);
        state.transaction_started = None;
    }

    pub fn notify(&self, severity: &'static str, notice: Error) {
        let mut state = self.state.lock();
        let least = state.current.get("client_min_messages").unwrap_or_default();
        if state.notices.len() < NOTICES_MAX
            && least != "error"
            && (least != "warning" || severity == "WARNING")
        {
            state.notices.push((severity, notice));
        }
    }

    pub fn take_notices(&self) -> Vec<(&'static str, Error)> {
        std::mem::take(&mut self.state.lock().notices)
    }

    pub fn remember_serial(&self, counter: i64, number: i64) {
        self.state.lock().serials.extend([(Some(counter), number), (None, number)]);
    }

    pub fn last_serial(&self, counter: Option<i64>) -> Result<i64> {
        let number = self.state.lock().serials.get(&counter).copied();
        number.ok_or_else(|| {
            error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "the sequence's value is not yet defined in this session"
            )
        })
    }

    /// Starts the time that a statement is allowed.
    pub fn start_statement(&self) {
        let mut state = self.state.lock();
        state.deadline = state.current.statement_timeout.map(|timeout| Instant::now() + timeout);
        state.transaction_started.get_or_insert_with(time::now);
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
        self.cancelled.notify_waiters();
    }

    /// Forgets a request to cancel that came when nothing was running.
    pub fn forget_cancel(&self) {
        self.is_cancelled.store(false, Ordering::SeqCst);
    }

    pub fn check_interrupt(&self) -> Result<()> {
        if self.is_cancelled.swap(false, Ordering::SeqCst) {
            fail!(QUERY_CANCELED, "canceling statement due to user request");
        }
        if self.state.lock().deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            fail!(QUERY_CANCELED, "canceling statement due to statement timeout");
        }
        Ok(())
    }

    /// Waits for work, unless the statement is cancelled or times out first.
    pub async fn interruptible<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let interrupted = async {
            loop {
                let cancelled = self.cancelled.notified();
                self.check_interrupt()?;
                let deadline = self.state.lock().deadline;
                match deadline {
                    Some(deadline) => _ = tokio::time::timeout_at(deadline, cancelled).await,
                    None => cancelled.await,
                }
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            result = interrupted => result,
        }
    }
}
