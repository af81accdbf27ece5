//! What a statement does, as a tree of steps that each pull rows from those below.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use dolmen_store::Table;

use crate::catalog::SystemTable;
use crate::expr::{Comparison, Expr, Slot};
use crate::functions::Function;
use crate::types::{Type, UNMODIFIED};

pub enum Plan {
    Values(Vec<Vec<Expr>>),
    Scan(Scan),
    System(&'static SystemTable, Slot),
    /// The one row of a sequence, by its counter.
    Sequence(i64),
    Shared(Arc<Shared>),
    /// Repeats `step` on the rows that it last gave, which it reads as [`Plan::Working`].
    Recursive {
        seed: Box<Plan>,
        step: Box<Plan>,
        is_distinct: bool,
    },
    Working,
    Filter(Box<Plan>, Vec<Expr>),
    Project(Box<Plan>, Vec<Expr>),
    Join(Box<Join>),
    /// Gives each group's keys, and then its aggregates.
    Group {
        input: Box<Plan>,
        keys: Vec<Expr>,
        aggregates: Vec<Invocation>,
    },
    /// Adds a column.
    Window(Box<Plan>, Window),
    /// Repeats each row beside those of set-returning functions, and then their number.
    Expand(Box<Plan>, Vec<Invocation>),
    Sort(Box<Plan>, Vec<SortKey>),
    /// Keeps the first row with each key.
    Distinct(Box<Plan>, Vec<Expr>),
    Limit(Box<Plan>, Limit),
    Append(Vec<Plan>),
    /// Keeps the rows that the other has, or those that it lacks. Each of its rows matches only once.
    Match {
        input: Box<Plan>,
        other: Box<Plan>,
        keeps_matches: bool,
    },
}

impl Plan {
    /// Returns one row without columns.
    pub fn unit() -> Plan {
        Plan::Values(vec![Vec::new()])
    }

    pub fn project(self, values: Vec<Expr>) -> Plan {
        Plan::Project(Box::new(self), values)
    }

    /// Returns whether this reads at most one table, and does little for each row. Such a plan is
    /// started without leaving the thread that serves the network.
    pub fn is_light(&self) -> bool {
        let cheap = |values: &[Expr]| values.iter().all(Expr::is_cheap);
        match self {
            Plan::Values(rows) => rows.len() <= 100 && rows.iter().all(|row| cheap(row)),
            Plan::Scan(scan) => {
                cheap(&scan.conditions) && scan.conditions.iter().map(Expr::size).sum::<usize>() < 1000
            }
            Plan::Filter(input, values) | Plan::Project(input, values) | Plan::Distinct(input, values) => {
                cheap(values) && input.is_light()
            }
            Plan::Sort(input, keys) => keys.iter().all(|key| key.value.is_cheap()) && input.is_light(),
            Plan::Limit(input, limit) => {
                limit.count.is_cheap() && limit.offset.is_cheap() && input.is_light()
            }
            _ => false,
        }
    }
}

/// Reads a table. A row has each column, hidden ones too, and then its version.
pub struct Scan {
    pub table: Arc<Table>,
    pub slot: Slot,
    /// Each row is tested against all of these.
    pub conditions: Vec<Expr>,
    /// What follows from the conditions, in a form that the store can choose an index by.
    pub bounds: Vec<Bound>,
    pub choices: Vec<Choice>,
}

/// Compares a column with a value that is the same for every row.
#[derive(Clone)]
pub struct Bound {
    pub column: usize,
    pub comparison: Comparison,
    pub value: Expr,
}

/// Says that a row is one of several things.
#[derive(Clone)]
pub enum Choice {
    /// The column has one of the values of this `IN` or `= ANY`.
    Values(usize, Expr),
    /// The row meets all bounds of some branch.
    Branches(Vec<Vec<Bound>>),
}

impl Choice {
    pub fn reads_arguments(&self) -> bool {
        match self {
            Choice::Values(_, membership) => membership.reads_arguments(),
            Choice::Branches(branches) => {
                branches.iter().flatten().any(|bound| bound.value.reads_arguments())
            }
        }
    }
}

/// A query of `WITH`.
pub struct Shared {
    pub slot: Slot,
    /// Absent if the rows come from a write, which has been done before they are read.
    pub plan: Option<Plan>,
    pub uses: AtomicUsize,
}

/// A row has the left row's columns, and then the right row's.
pub struct Join {
    pub left: Plan,
    pub right: Plan,
    pub widths: [usize; 2],
    /// Whether rows of each side that match nothing are kept.
    pub keeps: [bool; 2],
    /// Pairs that must be equal, each over its own side's row.
    pub keys: Vec<(Expr, Expr)>,
    pub conditions: Vec<Expr>,
    /// If there are any, the right side is run again for each left row, with these as its arguments.
    pub arguments: Vec<Expr>,
}

/// A call of an aggregate, a window function or a set-returning function.
#[derive(Clone, PartialEq)]
pub struct Invocation {
    pub function: &'static Function,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<SortKey>,
}

impl Invocation {
    /// Returns everything that is evaluated for a row.
    pub fn inputs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.filter).chain(self.order.iter().map(|key| &key.value))
    }
}

#[derive(Clone, PartialEq)]
pub struct Window {
    pub call: Invocation,
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub end: FrameEnd,
}

/// Where a window's frame ends. It begins with the partition.
#[derive(Clone, Copy, PartialEq)]
pub enum FrameEnd {
    Row,
    LastPeer,
    Partition,
}

#[derive(Clone, PartialEq)]
pub struct SortKey {
    pub value: Expr,
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// Either may be NULL.
pub struct Limit {
    pub count: Expr,
    pub offset: Expr,
}

/// Writes or locks rows of one table.
pub struct Modify {
    pub table: Arc<Table>,
    /// For an insert, it gives the new rows. Otherwise each of its rows has a scanned row in it.
    pub source: Plan,
    pub action: Action,
    pub returning: Option<Vec<Expr>>,
}

impl Modify {
    pub fn is_light(&self) -> bool {
        let update = match &self.action {
            Action::Insert(insert) => insert
                .on_conflict
                .as_ref()
                .and_then(|it| it.update.as_ref())
                .map(|(sets, test)| (sets, test.as_ref())),
            Action::Change(_, Change::Update(sets)) => Some((sets, None)),
            Action::Change(_, Change::Lock { limit, .. })
                if !limit.count.is_cheap() || !limit.offset.is_cheap() =>
            {
                return false;
            }
            Action::Change(..) => None,
        };
        let updates =
            update.into_iter().flat_map(|(sets, test)| sets.iter().map(|(_, value)| value).chain(test));
        self.source.is_light() && updates.chain(self.returning.iter().flatten()).all(Expr::is_cheap)
    }
}

pub enum Action {
    Insert(Insert),
    Change(Target, Change),
}

pub struct Insert {
    /// The columns that take their counters' next numbers.
    pub serials: Vec<usize>,
    pub on_conflict: Option<OnConflict>,
}

pub struct OnConflict {
    /// The columns of each key that counts.
    pub keys: Vec<Vec<usize>>,
    /// What to set, and when. Both see the stored row as it is scanned, and then the new one.
    pub update: Option<(Assignments, Option<Expr>)>,
}

pub type Assignments = Vec<(usize, Expr)>;

/// The source's rows begin with the table's.
pub struct Target {
    /// What a row that has changed must still meet once it is locked.
    pub condition: Option<Expr>,
    /// Whether the source can give one row of the table several times.
    pub is_joined: bool,
}

pub enum Change {
    Update(Assignments),
    Delete,
    Lock { limit: Limit, wait: Wait },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Block,
    Fail,
    Skip,
}

/// A column of a result.
#[derive(Clone, PartialEq)]
pub struct Heading {
    pub name: String,
    pub ty: Type,
    pub modifier: i32,
}

impl Heading {
    pub fn new(name: &str, ty: Type) -> Heading {
        Heading { name: name.into(), ty, modifier: UNMODIFIED }
    }
}

#[expect(clippy::large_enum_variant, reason = "a statement has one, behind an Arc")]
pub enum Body {
    Query(Plan),
    Modify(Modify),
}

/// A statement that is ready to run.
pub struct Statement {
    pub body: Body,
    /// The writes in `WITH`, which run first.
    pub prelude: Vec<(Slot, Modify)>,
    pub headings: Option<Vec<Heading>>,
    pub parameters: Vec<Type>,
    pub slots: usize,
    /// Whether it reads any table or the catalog, and so needs a barrier.
    pub reads_state: bool,
    pub is_light: bool,
}

impl Statement {
    pub fn writes(&self) -> bool {
        !self.prelude.is_empty() || matches!(self.body, Body::Modify(_))
    }
}
