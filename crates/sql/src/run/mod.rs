//! Runs plans. Reading is synchronous and lazy; only locking and writing wait for the leader.
//!
//! A light plan starts on the thread that serves the network, with fuel for a few thousand rows. Any other,
//! and one whose fuel runs out, runs after that thread's other tasks have been moved away.

mod ahead;
mod eval;
pub mod explain;
mod group;
mod join;
mod memory;
pub mod modify;
mod rows;
mod scan;
mod sort;
mod sweep;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use dolmen_raft::{blocking, panics};
use dolmen_store::{Reader, Table};
use parking_lot::Mutex;
use pg_query::Node;

pub use self::ahead::ReadAhead;
use self::eval::KeySet;
use self::memory::Memory;
pub use self::memory::limit_memory;
pub use self::scan::scanned;
use crate::bind::Binder;
use crate::catalog::Objects;
use crate::error::{Result, code};
use crate::expr::Slot;
use crate::functions::Regex;
use crate::plan::{Body, Plan, Statement};
use crate::session::{Settings, Shared};
use crate::types::{Datum, Row, Style, Type, time};

/// How many rows a light plan reads inline.
const FUEL: u64 = 4096;

const STEPS_BETWEEN_CHECKS: u64 = 1024;
const REGEXES_MAX: usize = 32;

type Rows<'a> = Box<dyn Iterator<Item = Result<Row>> + Send + 'a>;

/// What one run of a statement sees and keeps.
pub struct Context {
    pub session: Arc<Shared>,
    pub settings: Arc<Settings>,
    pub style: Style,
    pub started: i64,
    pub reader: Reader,
    pub parameters: Arc<[Datum]>,
    slots: Vec<Cache>,
    memory: Memory,
    steps: AtomicU64,
    /// The step at which the fuel runs out.
    last_step: AtomicU64,
    /// Rows that nobody has asked for yet are read outside any statement, and must not use up its cancel request.
    is_ahead: AtomicBool,
    regexes: Mutex<HashMap<(String, String), Arc<Regex>>>,
    objects: OnceLock<Objects>,
}

/// What is kept for one slot of a plan. Each use has one of these fields.
#[derive(Default)]
struct Cache {
    value: OnceLock<Datum>,
    keys: OnceLock<KeySet>,
    rows: OnceLock<Vec<Row>>,
    lookup: OnceLock<HashMap<Row, Vec<Row>>>,
    keys_read: AtomicU64,
}

/// What a plan or an expression is given by the query around it.
#[derive(Clone)]
pub struct Frame<'a> {
    context: &'a Context,
    arguments: Option<Arc<[Datum]>>,
    working: Option<Arc<Vec<Row>>>,
}

impl Context {
    pub fn new(session: &Arc<Shared>, reader: Reader, slots: usize, parameters: Arc<[Datum]>) -> Context {
        let (settings, style) = session.settings_and_style();
        Context {
            session: session.clone(),
            settings,
            style,
            started: time::now(),
            reader,
            parameters,
            slots: std::iter::repeat_with(Cache::default).take(slots).collect(),
            memory: Memory::default(),
            steps: AtomicU64::new(0),
            last_step: AtomicU64::new(u64::MAX),
            is_ahead: AtomicBool::new(false),
            regexes: Mutex::default(),
            objects: OnceLock::new(),
        }
    }

    pub fn frame(&self) -> Frame<'_> {
        Frame { context: self, arguments: None, working: None }
    }

    /// Returns the tables, indexes and sequences, with their oids.
    pub fn objects(&self) -> &Objects {
        self.objects.get_or_init(|| Objects::of(&self.reader))
    }

    pub fn regex(&self, pattern: &str, flags: &str) -> Result<Arc<Regex>> {
        let (mut regexes, key) = (self.regexes.lock(), (pattern.to_owned(), flags.to_owned()));
        if let Some(regex) = regexes.get(&key) {
            return Ok(regex.clone());
        }
        if regexes.len() >= REGEXES_MAX {
            regexes.clear();
        }
        Ok(regexes.entry(key).or_insert(Arc::new(Regex::new(pattern, flags)?)).clone())
    }

    /// Counts a step of work. It fails if the statement has been cancelled, or its fuel has run out.
    pub fn step(&self) -> Result<()> {
        let step = self.steps.fetch_add(1, Ordering::Relaxed) + 1;
        if step.is_multiple_of(STEPS_BETWEEN_CHECKS) {
            if !self.is_ahead.load(Ordering::Relaxed) {
                self.session.check_interrupt()?;
            }
            if step >= self.last_step.load(Ordering::Relaxed) {
                fail!(OUT_OF_FUEL, "");
            }
        }
        Ok(())
    }

    fn refuel(&self, is_light: bool) {
        let last_step = if is_light { self.steps.load(Ordering::Relaxed) + FUEL } else { u64::MAX };
        self.last_step.store(last_step, Ordering::Relaxed);
    }

    /// Waits for something from inside a plan that is not light.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::runtime::Handle::current().block_on(self.session.interruptible(work))
    }

    fn slot(&self, slot: Slot) -> &Cache {
        &self.slots[slot]
    }
}

fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// Binds or evaluates something, inline if it is light. A bug in that fails only its statement.
pub fn compute<T>(is_light: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    blocking::run_if(!is_light, || panics::contain(work)).unwrap_or_else(|| {
        fail!(INTERNAL_ERROR, "the statement met a bug in Dolmen; the node's log has more")
    })
}

struct Source {
    statement: Arc<Statement>,
    context: Arc<Context>,
    /// Which write in `WITH` the rows are for, unless they are the statement's own.
    prelude: Option<usize>,
}

enum Opened<'a> {
    NotYet,
    Rows(Rows<'a>),
    Sweep(sweep::Sweep<'a>),
}

impl Source {
    fn open(&self) -> Result<Opened<'_>> {
        let frame = self.context.frame();
        let plan = match (self.prelude, &self.statement.body) {
            (Some(position), _) => &self.statement.prelude[position].1.source,
            (None, Body::Modify(modify)) => &modify.source,
            (None, Body::Query(plan)) => plan,
        };
        if self.statement.writes() {
            return frame.open(plan).map(Opened::Rows);
        }
        frame
            .sweep(plan)?
            .map_or_else(|| frame.open_to_send(plan).map(Opened::Rows), |it| Ok(Opened::Sweep(it)))
    }
}

self_cell::self_cell!(
    struct Running {
        owner: Source,
        #[not_covariant]
        dependent: Opened,
    }
);

/// A plan that is being read, a few rows at a time. It lets go of its snapshot at its end.
pub struct Cursor {
    running: Option<Running>,
    has_given_rows: bool,
}

impl Cursor {
    pub fn of_query(statement: Arc<Statement>, context: Arc<Context>) -> Cursor {
        Cursor::new(statement, context, None)
    }

    /// Reads a statement's own plan, or that of one of the writes before it.
    fn new(statement: Arc<Statement>, context: Arc<Context>, prelude: Option<usize>) -> Cursor {
        Cursor {
            running: Some(Running::new(Source { statement, context, prelude }, |_| Opened::NotYet)),
            has_given_rows: false,
        }
    }

    /// Gives rows to `take` until that returns false. Returns whether there may be more.
    pub fn fetch(&mut self, mut take: impl FnMut(&mut Row) -> Result<bool>) -> Result<bool> {
        let Some(running) = &mut self.running else { return Ok(false) };
        let has_given_rows = &mut self.has_given_rows;
        let has_more = running.with_dependent_mut(|source, opened| {
            let mut pull = |is_light| {
                source.context.refuel(is_light);
                compute(is_light, || {
                    // Until the first row, a sort may have dropped what it had read. After it, no step has.
                    if !*has_given_rows {
                        *opened = source.open()?;
                    }
                    let mut take = |row: &mut Row| {
                        *has_given_rows = true;
                        take(row)
                    };
                    match opened {
                        Opened::NotYet => unreachable!("it is open from before its first row"),
                        Opened::Sweep(sweep) => sweep.fetch(take),
                        Opened::Rows(rows) => {
                            for row in rows {
                                if !take(&mut row?)? {
                                    return Ok(true);
                                }
                            }
                            Ok(false)
                        }
                    }
                })
            };
            match pull(source.statement.is_light) {
                Err(error) if error.code == code::OUT_OF_FUEL => pull(false),
                result => result,
            }
        });
        if !matches!(has_more, Ok(true)) {
            self.running = None;
        }
        has_more
    }

    fn check_interrupt(&self) -> Result<()> {
        self.running.as_ref().map_or(Ok(()), |it| it.borrow_owner().context.session.check_interrupt())
    }

    fn is_sweeping(&self) -> bool {
        let running = self.running.as_ref();
        running.is_some_and(|it| it.with_dependent(|_, opened| matches!(opened, Opened::Sweep(_))))
    }

    /// Gives `take` some rows of a sweep before they are asked for. It stops before a row that fails, which a later
    /// fetch meets again.
    fn sweep_ahead(&mut self, take: impl FnMut(&mut Row) -> Result<bool>) {
        let Some(running) = &mut self.running else { return };
        let has_more = running.with_dependent_mut(|Source { context, .. }, opened| {
            let Opened::Sweep(sweep) = opened else { return Ok(true) };
            context.refuel(true);
            context.is_ahead.store(true, Ordering::Relaxed);
            let has_more = compute(true, || sweep.fetch(take));
            context.is_ahead.store(false, Ordering::Relaxed);
            has_more
        });
        if matches!(has_more, Ok(false)) {
            self.running = None;
        }
    }
}

/// Expressions that are assigned to types, and evaluated for one row after another.
pub struct Formula {
    statement: Statement,
    context: Context,
}

impl Formula {
    pub fn new(
        session: &Arc<Shared>,
        reader: Reader,
        values: &[(&Node, Type, i32)],
        row: Option<&Table>,
    ) -> Result<Formula> {
        let statement =
            compute(true, || Binder::new(&reader, &session.settings(), None).assignments(values, row))?;
        Ok(Formula { context: Context::new(session, reader, statement.slots, Arc::default()), statement })
    }

    pub fn eval(&self, row: Row) -> Result<Row> {
        let Body::Query(Plan::Values(values)) = &self.statement.body else {
            unreachable!("a formula is one row")
        };
        compute(self.statement.is_light, || self.context.frame().eval_all(&values[0], &row))
    }
}
