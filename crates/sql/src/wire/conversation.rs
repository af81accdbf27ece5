//! The simple and the extended query protocol.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, NoData, ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::drain::{Drain, Moment};
use super::parameters::{self, is_binary};
use super::socket::{Socket, violation};
use crate::copy::Loader;
use crate::error::Result;
use crate::plan::Heading;
use crate::session::{Block, Outcome, Portal, REPORTED, Results, Session, Settings, Shared};
use crate::types::{Datum, Row, Type, binary, text};

/// Rows are written once this many bytes of them have gathered.
const FLUSH_BYTES: usize = 128 << 10;

/// How often a session that waits for its client looks around.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// A transaction whose client has been silent for this long is ended if another waits for its locks.
const IN_THE_WAY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Conversation<'a> {
    socket: &'a mut Socket,
    session: Session,
    drain: Drain<'a>,
    watch: Interval,
    /// The settings that the client was last told of.
    reported: Option<Arc<Settings>>,
    /// After an error in the extended protocol, messages are passed over until a Sync.
    is_skipping: bool,
    /// How many of the next statements have had their locks taken with an earlier one's.
    locked_ahead: usize,
}

impl<'a> Conversation<'a> {
    pub fn new(
        socket: &'a mut Socket,
        shared: Arc<Shared>,
        stopping: &'a CancellationToken,
    ) -> Conversation<'a> {
        let mut watch = tokio::time::interval(WATCH_INTERVAL);
        watch.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Conversation {
            socket,
            session: Session::new(shared),
            drain: Drain::new(stopping),
            watch,
            reported: None,
            is_skipping: false,
            locked_ahead: 0,
        }
    }

    /// Returns when the client leaves, or with an error that ends the session.
    pub async fn run(mut self) -> Result<()> {
        self.ready();
        loop {
            let kind = self.wait_for_message().await?;
            if matches!(kind, b'Q' | b'B') {
                self.drain.check(&self.session, Moment::Statement)?;
            }
            let handled = match self.socket.decode() {
                Ok(None | Some(Frontend::Terminate(_))) => return Ok(()),
                Err(error) if error.is_fatal => return Err(error),
                _ if self.is_skipping && kind != b'S' => continue,
                Ok(Some(message)) => self.handle(message).await,
                Err(error) => Err(error),
            };
            self.send_notices();
            match handled {
                Ok(()) => {}
                Err(error) if error.is_fatal => return Err(error),
                Err(error) => {
                    self.session.abort();
                    self.socket.report("ERROR", &error);
                    self.is_skipping = true;
                }
            }
            if matches!(kind, b'S' | b'Q') {
                (self.is_skipping, self.locked_ahead) = (false, 0);
                self.ready();
            }
        }
    }

    /// Waits until a message has arrived whole, or is known to be too long, and returns its type.
    async fn wait_for_message(&mut self) -> Result<u8> {
        loop {
            match self.socket.whole_message() {
                Some(kind) if self.socket.output.len() < FLUSH_BYTES => return Ok(kind),
                Some(_) => self.wait_for_client(false).await?,
                None => self.wait_for_client(true).await?,
            }
        }
    }

    /// Writes what has been sent and, if asked, reads more. Meanwhile it watches for a reason to end the session.
    async fn wait_for_client(&mut self, reads: bool) -> Result<()> {
        let (since, is_between_messages) = (Instant::now(), reads && self.socket.input.is_empty());
        loop {
            let exchange = async {
                self.socket.flush().await?;
                if reads { self.socket.fill().await } else { Ok(()) }
            };
            tokio::select! {
                biased;
                exchanged = exchange => {
                    self.session.has_new_input |= reads;
                    if is_between_messages {
                        self.session.shared.forget_cancel();
                    }
                    return exchanged;
                }
                _ = self.watch.tick() => Box::pin(self.check_silence(since.elapsed())).await?,
            }
        }
    }

    async fn check_silence(&mut self, silence: Duration) -> Result<()> {
        self.session.check_welcome()?;
        if let Err(cut_off @ dolmen_raft::Unavailable::NoMajority) = self.session.shared.store.health()
            && silence >= WATCH_INTERVAL
        {
            return Err(dolmen_store::Error::from(cut_off).into());
        }
        if !self.session.is_in_transaction() {
            return self.drain.check(&self.session, Moment::Silence(silence));
        }
        let is_over = self.session.shared.settings().idle_timeout.is_some_and(|timeout| silence >= timeout);
        if is_over || (silence >= IN_THE_WAY_TIMEOUT && self.session.is_in_the_way().await) {
            let error = error!(
                IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                "terminating connection due to idle-in-transaction timeout"
            )
            .fatal();
            return Err(if is_over {
                error
            } else {
                error.with_detail("Another transaction was waiting for its locks.")
            });
        }
        Ok(())
    }

    fn send_notices(&mut self) {
        self.session
            .shared
            .take_notices()
            .iter()
            .for_each(|(severity, notice)| self.socket.report(severity, notice));
    }

    fn ready(&mut self) {
        let settings = self.session.shared.settings();
        if !self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, &settings)) {
            for (name, value) in REPORTED.map(|name| (name, settings.get(name).unwrap_or_default())) {
                if self
                    .reported
                    .as_ref()
                    .is_none_or(|reported| reported.get(name).unwrap_or_default() != value)
                {
                    self.socket.send(ParameterStatus::new(name.into(), value));
                }
            }
            self.reported = Some(settings);
        }
        self.socket.send(ReadyForQuery::new(match self.session.block {
            Block::Implicit => TransactionStatus::Idle,
            Block::Open => TransactionStatus::Transaction,
            Block::Failed => TransactionStatus::Error,
        }));
    }

    async fn handle(&mut self, message: Frontend) -> Result<()> {
        match message {
            Frontend::Query(query) => self.query(query.query).await?,
            Frontend::Parse(parse) => self.parse(parse).await?,
            Frontend::Bind(bind) => self.bind(bind).await?,
            Frontend::Describe(describe) if describe.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = self.session.statement(&describe.name.unwrap_or_default())?;
                let (parameters, headings) = Box::pin(self.session.describe(&prepared)).await?;
                self.socket.send(ParameterDescription::new(parameters.into_iter().map(Type::oid).collect()));
                self.describe_rows(headings.as_deref(), &[]);
            }
            Frontend::Describe(describe) => {
                let name = describe.name.unwrap_or_default();
                let portal = self.session.take_portal(&name)?;
                self.describe_rows(portal.headings.as_deref(), &portal.formats);
                self.session.portals.insert(name, portal);
            }
            Frontend::Execute(execute) => {
                let (name, is_last) =
                    (execute.name.unwrap_or_default(), self.socket.input.first() == Some(&b'S'));
                let mut portal = self.session.take_portal(&name)?;
                let rows_max =
                    u64::try_from(execute.max_rows).ok().filter(|&rows| rows > 0).unwrap_or(u64::MAX);
                if self.locked_ahead > 0 {
                    self.locked_ahead -= 1;
                } else if let Some(write) = self.session.write_to_lock_ahead(&portal) {
                    let writes = parameters::with_waiting(write, self.socket, &self.session);
                    self.locked_ahead = writes.len() - 1;
                    Box::pin(self.session.lock_ahead(writes)).await?;
                }
                let tag = self.execute(&mut portal, rows_max, is_last).await?;
                self.complete(tag);
                self.session.portals.insert(name, portal);
            }
            Frontend::Close(close) => {
                match (close.target_type, close.name.unwrap_or_default()) {
                    (TARGET_TYPE_BYTE_STATEMENT, name) => drop(self.session.statements.remove(&name)),
                    (_, name) => drop(self.session.portals.remove(&name)),
                }
                self.socket.send(CloseComplete::new());
            }
            Frontend::Sync(_) => self.session.finish_implicit().await?,
            // Output is written whenever input runs out. Data can still come after a COPY has failed.
            Frontend::Flush(_) | Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_) => {}
            _ => return Err(violation("unexpected message")),
        }
        Ok(())
    }

    async fn query(&mut self, text: String) -> Result<()> {
        let statements = self.session.parse(text, None)?;
        for (number, prepared) in (1..).zip(statements.iter()) {
            let mut portal = self.session.bind(prepared, |_| Ok(Vec::new()), Vec::new()).await?;
            if portal.headings.is_some() {
                self.describe_rows(portal.headings.as_deref(), &[]);
            }
            let tag = self.execute(&mut portal, u64::MAX, number == statements.len()).await?;
            if number == statements.len() {
                self.session.finish_implicit().await?;
            }
            self.complete(tag);
        }
        Ok(())
    }

    async fn parse(&mut self, parse: Parse) -> Result<()> {
        let declared = |&oid: &u32| match Type::with_oid(oid) {
            Some(ty) if ty.category() != 'P' => Ok(ty),
            None if oid == 0 => Ok(Type::Unknown),
            _ => unsupported!("a parameter of the type with oid {oid}"),
        };
        let statements = self
            .session
            .parse(parse.query, Some(parse.type_oids.iter().map(declared).collect::<Result<_>>()?))?;
        let [prepared] = &statements[..] else {
            fail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement")
        };
        self.session.tentative_plan(prepared).await?;
        self.session.name_statement(parse.name.unwrap_or_default(), prepared.clone())?;
        self.socket.send(ParseComplete::new());
        Ok(())
    }

    async fn bind(&mut self, bind: Bind) -> Result<()> {
        let prepared = self.session.statement(bind.statement_name.as_deref().unwrap_or_default())?;
        let shared = self.session.shared.clone();
        let parameters = |types: &[Type]| parameters::read(&bind, types, &shared);
        let formats = bind.result_column_format_codes.clone();
        let portal = self.session.bind(&prepared, parameters, formats).await?;
        self.session.name_portal(bind.portal_name.unwrap_or_default(), portal)?;
        self.socket.send(BindComplete::new());
        Ok(())
    }

    fn describe_rows(&mut self, headings: Option<&[Heading]>, formats: &[i16]) {
        let field = |(position, it): (usize, &Heading)| {
            FieldDescription::new(
                it.name.clone(),
                0,
                0,
                it.ty.oid(),
                it.ty.size(),
                it.modifier,
                is_binary(formats, position).into(),
            )
        };
        match headings {
            Some(headings) => {
                self.socket.send(RowDescription::new(headings.iter().enumerate().map(field).collect()))
            }
            None => self.socket.send(NoData::new()),
        }
    }

    fn complete(&mut self, tag: Option<String>) {
        self.send_notices();
        tag.into_iter().for_each(|tag| self.socket.send(CommandComplete::new(tag)));
    }

    /// Runs a portal and sends its rows. Returns its tag, unless it is empty or has been suspended.
    async fn execute(&mut self, portal: &mut Portal, rows_max: u64, is_last: bool) -> Result<Option<String>> {
        if portal.is_probe() {
            self.drain.check(&self.session, Moment::Probe)?;
        }
        let outcome = self.session.execute(portal, is_last).await?;
        let (_, style) = self.session.shared.settings_and_style();
        Ok(match outcome {
            Outcome::Done(tag) => Some(tag),
            Outcome::Empty => {
                self.socket.send(EmptyQueryResponse::new());
                None
            }
            Outcome::Rows(mut results) => {
                let (headings, formats) = (portal.headings.as_deref().unwrap_or_default(), &portal.formats);
                let write = |row: &Row, out: &mut BytesMut| {
                    out.put_i16(row.len() as i16);
                    for (position, (value, heading)) in row.iter().zip(headings).enumerate() {
                        binary::write_sized(value, out, |out| match is_binary(formats, position) {
                            true => binary::write(value, heading.ty, out),
                            false => text::write(value, heading.ty, &style, out),
                        });
                    }
                };
                let (count, has_more) = self.send_rows(&mut results, rows_max, b'D', write).await?;
                if has_more {
                    self.socket.send(PortalSuspended::new());
                }
                let tag = (!has_more).then(|| results.tag(count));
                portal.suspend(results);
                tag
            }
            Outcome::CopyOut(mut results, headings, format) => {
                let names = || headings.iter().map(|heading| heading.name.as_str());
                self.socket.send(CopyOutResponse::new(0, headings.len() as i16, vec![0; headings.len()]));
                if format.has_header {
                    Socket::send_with(&mut self.socket.output, b'd', |out| {
                        format.write(names().map(|name| (name, Some(name))), true, out)
                    });
                }
                let write = |row: &Row, out: &mut BytesMut| {
                    let texts = row
                        .iter()
                        .zip(&headings)
                        .map(|(value, it)| value.non_null().map(|value| text::format(value, it.ty, &style)));
                    format.write(names().zip(texts), false, out);
                };
                let (count, _) = self.send_rows(&mut results, u64::MAX, b'd', write).await?;
                self.socket.send(CopyDone::new());
                Some(format!("COPY {count}"))
            }
            Outcome::CopyIn(loader) => Some(format!("COPY {}", Box::pin(self.copy_in(*loader)).await?)),
        })
    }

    /// Returns how many rows it has sent, and whether there may be more.
    async fn send_rows(
        &mut self,
        results: &mut Results,
        rows_max: u64,
        kind: u8,
        write: impl Fn(&Row, &mut BytesMut),
    ) -> Result<(u64, bool)> {
        let mut count = 0;
        loop {
            let output = &mut self.socket.output;
            let has_more = results.fetch(|row| {
                for value in row.iter_mut().filter(|value| matches!(value, Datum::Stored(_))) {
                    *value = std::mem::take(value).loaded()?;
                }
                let weight = row.iter().map(Datum::weight).sum();
                text::check_size(weight)?;
                dolmen_raft::blocking::run_if(weight > 8 * FLUSH_BYTES, || {
                    Socket::send_with(output, kind, |out| write(row, out))
                });
                count += 1;
                Ok(count < rows_max && output.len() < FLUSH_BYTES)
            })?;
            if !has_more || count == rows_max {
                return Ok((count, has_more));
            }
            self.wait_for_client(false).await?;
            self.session.shared.check_interrupt()?;
            tokio::task::yield_now().await;
        }
    }

    async fn copy_in(&mut self, mut loader: Loader) -> Result<usize> {
        self.socket.send(CopyInResponse::new(0, loader.columns.len() as i16, vec![0; loader.columns.len()]));
        let mut data = Vec::new();
        loop {
            self.wait_for_message().await?;
            match self.socket.decode()? {
                Some(Frontend::CopyData(piece)) => data.extend_from_slice(&piece.data),
                Some(Frontend::CopyDone(_)) => {
                    self.session.load(&mut loader, Some(&data)).await?;
                    return self.session.load(&mut loader, None).await.and(Ok(loader.count));
                }
                Some(Frontend::CopyFail(fail)) => {
                    fail!(QUERY_CANCELED, "COPY from stdin failed: {}", fail.message)
                }
                Some(Frontend::Flush(_) | Frontend::Sync(_)) => {}
                _ => return Err(violation("unexpected message during COPY from stdin")),
            }
            if data.len() >= FLUSH_BYTES {
                self.session.load(&mut loader, Some(&std::mem::take(&mut data))).await?;
            }
        }
    }
}
