//! Reads Druid's tables from a running database, in one read-only transaction, on a thread of its own.

mod address;
mod mysql;
mod postgres;
mod tls;

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use dolmen_model::layout::{SqlType, TableLayout};

use self::address::{Address, Kind};
use crate::error::Cause;
use crate::input::Progress;
use crate::names::{self, Names, Qualified, Role};
use crate::{Error, Item, Row, Value, columns, value};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const ITEMS_QUEUED: usize = 16;

/// An item, the end, or why there are no more.
type Next = Result<Option<Item>, Error>;

/// The fields of a row, as the server writes them in text.
type Fields<'a> = [Option<&'a [u8]>];

/// A connection inside a transaction that sees one snapshot.
trait Database: Sized {
    /// Lists each table's schema, name and estimated rows.
    const TABLES: &str;

    async fn connect(address: &Address) -> Result<Self, Cause>;

    /// Passes on each row of a query as it arrives.
    async fn query(&mut self, sql: &str, each: impl FnMut(&Fields) -> Result<(), Cause>)
    -> Result<(), Cause>;

    fn quote(identifier: &str) -> String;

    /// Keeps a table from being emptied or altered, which a snapshot does not hide, and describes its columns.
    async fn hold(&mut self, table: &Qualified) -> Result<Vec<Declared>, Cause>;

    /// Returns the last number that a table's `id` was given.
    async fn last_serial(&mut self, table: &Qualified) -> Result<i64, Cause>;

    /// Returns all rows of a small query. NULL is empty.
    async fn texts<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>, Cause> {
        let mut rows = Vec::new();
        let text = |field: Option<&[u8]>| String::from_utf8_lossy(field.unwrap_or_default()).into_owned();
        self.query(sql, |fields| {
            rows.push(std::array::from_fn(|position| text(fields[position])));
            Ok(())
        })
        .await?;
        Ok(rows)
    }

    fn name(table: &Qualified) -> String {
        Vec::from_iter(table.schema.iter().chain([&table.name]).map(|part| Self::quote(part))).join(".")
    }
}

/// A column as the source declares it.
struct Declared {
    name: String,
    /// The type that holds its values, if there is one.
    sql_type: Option<SqlType>,
    /// Whether its bytes come in BYTEA's text form.
    is_encoded: bool,
}

struct Reader {
    label: String,
    names: Names,
    progress: Progress,
    items: SyncSender<Next>,
}

/// Connects, and returns an estimate of the rows to come, with the items.
pub(crate) fn start(url: &str, names: Names, progress: Progress) -> Result<(u64, Receiver<Next>), Error> {
    let address = Address::parse(url).map_err(|cause| Error::whole("the source's URL", cause))?;
    let ((items, queued), (sizes, size)) = (sync_channel(ITEMS_QUEUED), sync_channel(1));
    let mut reader = Reader { label: address.label.clone(), names, progress, items };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::whole(&address.label, error.to_string()))?;
    std::thread::spawn(move || {
        let result = match address.kind {
            Kind::Postgres => runtime.block_on(reader.read::<postgres::Postgres>(&address, sizes)),
            Kind::Mysql => runtime.block_on(reader.read::<mysql::Mysql>(&address, sizes)),
        };
        _ = reader.items.send(result.map(|()| None).map_err(|cause| Error::whole(&address.label, cause)));
    });
    match size.recv() {
        Ok(size) => Ok((size, queued)),
        Err(_) => Err(queued.into_iter().find_map(Result::err).expect("the reader sends its error")),
    }
}

impl Reader {
    fn send(&self, item: Item) -> Result<(), Cause> {
        self.items.send(Ok(Some(item))).map_err(|_| "the import has ended".into())
    }

    async fn read<D: Database>(&mut self, address: &Address, sizes: SyncSender<u64>) -> Result<(), Cause> {
        let mut database = D::connect(address).await?;
        let (mut tables, mut notices, mut size) = (Vec::new(), Vec::new(), 0);
        for [schema, name, rows] in database.texts(D::TABLES).await? {
            let table = Qualified { schema: Some(schema), name };
            match self.names.resolve(&table)? {
                Role::Druid(layout) => {
                    size += rows.parse().unwrap_or(0);
                    tables.push((database.hold(&table).await?, layout, table));
                    continue;
                }
                Role::Foreign => {
                    let first =
                        database.texts::<1>(&format!("SELECT 1 FROM {} LIMIT 1", D::name(&table))).await;
                    let advice = |cause| format!("{cause}; pass --skip-table {} to leave it out", table.name);
                    if !first.map_err(advice)?.is_empty() {
                        return Err(names::foreign_rows(&table));
                    }
                }
                Role::Skipped => {}
            }
            notices.push(Item::Notice(names::left_out(&table)));
        }
        self.names.finish()?;
        _ = sizes.send(size);
        notices.into_iter().try_for_each(|notice| self.send(notice))?;
        for (declared, layout, table) in tables {
            self.read_table(&mut database, &table, layout, &declared).await?;
            if columns::has_serial(layout) {
                self.send(Item::Serial { layout, last_value: database.last_serial(&table).await? })?;
            }
        }
        Ok(())
    }

    async fn read_table<D: Database>(
        &self,
        database: &mut D,
        source: &Qualified,
        layout: &'static TableLayout,
        declared: &[Declared],
    ) -> Result<(), Cause> {
        let names = Vec::from_iter(declared.iter().map(|column| column.name.to_lowercase()));
        let own_type = |name: &str| {
            let column = names.iter().position(|own| own == name).map(|position| &declared[position]);
            column.and_then(|column| column.sql_type).unwrap_or_else(|| {
                _ = self.send(Item::Notice(columns::read_as_text(&source.name, name)));
                SqlType::Text
            })
        };
        let table = columns::bind(
            layout,
            &source.name,
            &format!("{} {}", self.label, source.name),
            &names,
            own_type,
        )?;
        self.send(Item::Table(table.clone()))?;
        let list = Vec::from_iter(declared.iter().map(|column| D::quote(&column.name))).join(", ");
        let mut line = 0;
        let each = |fields: &Fields| {
            line += 1;
            let values =
                fields.iter().zip(declared).zip(&table.columns).map(|((field, declared), column)| {
                    value::checked(
                        &table,
                        column,
                        field.map_or(Ok(Value::Null), |it| parse(declared, column.sql_type, it)),
                    )
                });
            let values = values.collect::<Result<_, _>>().map_err(|cause| format!("row {line}: {cause}"))?;
            self.progress.add(1);
            self.send(Item::Row(Row { line, values }))
        };
        database.query(&format!("SELECT {list} FROM {}", D::name(source)), each).await
    }
}

fn parse(declared: &Declared, sql_type: SqlType, field: &[u8]) -> Result<Value, Cause> {
    match (sql_type == SqlType::Bytea, declared.is_encoded) {
        (true, false) => value::check_size(field.len()).map(|()| Value::Bytes(field.into())),
        (false, true) => Err("it does not have the type that Druid gives it".into()),
        _ => value::parse(sql_type, field),
    }
}

/// Returns an error with its causes, each once.
fn explain(error: impl std::error::Error) -> Cause {
    let causes = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") },
    )
}
