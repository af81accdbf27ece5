//! `dolmen history` and `dolmen undo`.

use clap::{ArgGroup, Args};
use dolmen_objects::Root;
use dolmen_proto::{
    Change, Commit, HistoryFilter, ListChangesRequest, ListCommitsRequest, TableChanges, UndoRequest,
    UndoResponse,
};
use futures::TryStreamExt;
use serde_json::{Map, Value, json};

use crate::Session;
use crate::consent::{Consent, Previewed};
use crate::druid::Datasource;
use crate::output::{self, Format, count};
use crate::session::Reason;
use crate::storage::{self, revived};
use crate::when::{self, When};

/// How much a table shows, unless it is told where to start.
const NEWEST_SHOWN: u64 = 50;

/// How many rows or segments a preview names for people.
const NAMED_MAX: usize = 20;

#[derive(Args)]
#[command(
    after_help = "WHEN is a revision, a time such as '2027-01-31 10:00' (in UTC unless it has an offset), or an age such as 30m."
)]
pub struct History {
    /// Only changes at this point or later.
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// Only changes at this point or earlier.
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
    /// Only the changes of the commit with this revision.
    #[arg(long, conflicts_with_all = ["since", "until"])]
    revision: Option<u64>,
    /// Only changes to this table.
    #[arg(long, value_delimiter = ',')]
    table: Vec<String>,
    #[command(flatten)]
    datasource: Datasource,
    /// Only changes by this user.
    #[arg(long)]
    user: Option<String>,
    /// Only changes that delete rows or drop tables.
    #[arg(long)]
    deletes: bool,
    /// List each changed row. JSON has it whole, before and after.
    #[arg(long)]
    rows: bool,
    /// The most to list, the newest first [default: all, or 50 in a table without --since].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    session: Session,
}

impl History {
    pub async fn run(self) -> anyhow::Result<()> {
        let (session, only) = (&self.session, self.revision.map(When::Revision));
        let is_cut = self.limit.is_none() && session.output == Format::Table && self.since.or(only).is_none();
        let limit = if is_cut { NEWEST_SHOWN } else { self.limit.unwrap_or(0) };
        let filter = Some(HistoryFilter {
            since: when::field(self.since.or(only)),
            until: when::field(self.until.or(only)),
            tables: self.table,
            datasource: self.datasource.name(),
            user: self.user.unwrap_or_default(),
            deletes: self.deletes,
        });
        let commits = ListCommitsRequest { filter: filter.clone(), limit, ..Default::default() };
        let changes = ListChangesRequest { filter, limit, ..Default::default() };
        let mut shown = 0;
        let mut counted = |line| {
            shown += 1;
            line
        };
        match (self.rows, session.output) {
            (false, Format::Json) => session.list(commits, &[]).await?,
            (true, Format::Json) => session.list(changes, &[]).await?,
            (false, table) => {
                output::list(table, session.stream(commits)?.map_ok(|it| counted(commit_line(it))), &[])
                    .await?
            }
            (true, table) => {
                output::list(table, session.stream(changes)?.map_ok(|it| counted(change_line(it))), &[])
                    .await?
            }
        }
        if is_cut && shown == NEWEST_SHOWN {
            eprintln!("These are the newest {NEWEST_SHOWN}. --since or --limit lists more.");
        }
        Ok(())
    }
}

fn commit_line(commit: Commit) -> Value {
    let describe = |it: TableChanges| {
        let counts = [(it.inserted, "inserted"), (it.updated, "updated"), (it.deleted, "deleted")];
        let counts =
            counts.into_iter().filter(|(rows, _)| *rows > 0).map(|(rows, verb)| format!("{rows} {verb}"));
        let parts = Some(it.definition).filter(|it| !it.is_empty()).into_iter().chain(counts);
        format!("{}: {}", it.table, Vec::from_iter(parts).join(", "))
    };
    let Commit { revision, time, user, interface, tables, mut datasources, is_sampled } = commit;
    if datasources.len() > 3 || is_sampled {
        datasources.truncate(3);
        datasources.push("…".into());
    }
    let changes = Vec::from_iter(tables.into_iter().map(describe));
    json!({"revision": revision, "time": time, "user": user, "interface": interface, "datasources": datasources, "changes": changes})
}

fn change_line(change: Change) -> Value {
    let Change { revision, time, user, table, kind, key, before, after, .. } = change;
    let mut changed = Map::new();
    if let (Some(before), Some(after)) = (before, after) {
        let differing =
            after.values.into_iter().filter(|(column, value)| before.values.get(column) != Some(value));
        changed.extend(differing.map(|(column, value)| (column, json!(value))));
    }
    let set = (!changed.is_empty()).then_some(changed);
    json!({"revision": revision, "time": time, "user": user, "table": table, "kind": kind, "key": key, "set": set})
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)))]
#[command(
    after_help = "WHEN is a revision, a time such as '2027-01-31 10:00' (in UTC unless it has an offset), or an age such as 30m."
)]
pub struct Undo {
    /// Undo all that the commit with this revision changed. `dolmen history` shows revisions.
    #[arg(group = "what", value_name = "REVISION", value_parser = revision)]
    commit: Option<u64>,
    /// The same, as an option.
    #[arg(long, group = "what", value_parser = revision)]
    revision: Option<u64>,
    /// Undo changes at this point or later, except for those that --include lists.
    #[arg(long, group = "what", value_name = "WHEN")]
    since: Option<When>,
    #[command(flatten)]
    datasource: Datasource,
    /// Only changes to this table.
    #[arg(long, value_delimiter = ',')]
    table: Vec<String>,
    /// Also undo these, which a running Druid goes on changing.
    #[arg(long, value_delimiter = ',', value_name = "WHAT", value_parser = ["new-segments", "offsets", "tasks", "locks", "pending", "imports", "users"])]
    include: Vec<String>,
    /// Put back even the rows that have been changed again.
    #[arg(long)]
    overwrite: bool,
    /// Look here for the files of segments that come back. Local ones are looked for anyway.
    #[arg(long, env = "DOLMEN_STORAGE", value_name = "URL", value_parser = storage::absolute)]
    storage: Vec<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    session: Session,
}

fn revision(text: &str) -> Result<u64, &'static str> {
    text.parse()
        .ok()
        .filter(|&revision| revision > 0)
        .ok_or("expected a commit's revision; a time or an age goes after --since")
}

impl Undo {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = UndoRequest {
            since: when::field(self.since),
            commit: self.commit.or(self.revision).unwrap_or(0),
            datasource: self.datasource.name(),
            tables: self.table,
            include: self.include,
            overwrite: self.overwrite,
            audit: self.reason.info(),
            ..Default::default()
        };
        let storages = self.storage.iter().map(|url| Root::open(url)).collect::<Result<Vec<_>, _>>()?;
        let look =
            async |response: &mut UndoResponse| revived::look_for(&mut response.revived, &storages).await;
        self.consent.run_noting(&self.session, request, look).await.map(drop)
    }
}

impl Previewed for UndoRequest {
    fn apply(&mut self, preview: Option<&UndoResponse>) {
        (self.apply, self.previewed) = (true, preview.map_or(0, |preview| preview.revision));
    }

    fn print(response: &UndoResponse) -> anyhow::Result<()> {
        if !response.tables.is_empty() {
            output::table(&response.tables, &[])?;
        }
        if response.oldest_revision > 0 {
            output::line(&format!(
                "This reaches back to revision {}, of {}.",
                response.oldest_revision, response.oldest_time
            ))?;
        }
        let changed_again = response.tables.iter().map(|table| table.changed_again).sum();
        print_some(
            "Changed again since, and so reverted only with --overwrite:",
            &response.changed_again,
            changed_again,
        )?;
        print_revived(response)?;
        response.warnings.iter().try_for_each(|warning| output::line(&format!("Warning: {warning}.")))
    }

    fn extent(response: &UndoResponse) -> Option<String> {
        let rows: u64 =
            response.tables.iter().map(|table| table.restored + table.reverted + table.removed).sum();
        match response.tables.iter().filter(|table| table.recreated).count() {
            0 => (rows > 0).then(|| count(rows, "row")),
            tables => Some(format!("{} and {}", count(rows, "row"), count(tables, "table"))),
        }
    }
}

fn print_revived(response: &UndoResponse) -> anyhow::Result<()> {
    let ids = |state: &str| {
        Vec::from_iter(response.revived.iter().filter(|it| it.state == state).map(|it| it.id.clone()))
    };
    let (present, missing) = (ids(revived::PRESENT), ids(revived::MISSING));
    let unchecked = response.revived_count - (present.len() + missing.len()) as u64;
    if response.revived_count > 0 {
        let (total, present, missing) =
            (count(response.revived_count, "revived segment"), present.len(), missing.len());
        let advice =
            if unchecked > 0 { " Pass --storage URL, or run `dolmen storage check` afterwards." } else { "" };
        output::line(&format!(
            "Files of {total}: {present} present, {missing} missing, {unchecked} not checked.{advice}"
        ))?;
    }
    print_some("Their files are missing:", &missing, missing.len() as u64)?;
    let heading = "Deleted while unused, as by a kill, so that their files may be gone:";
    print_some(heading, &response.killed_segments, if unchecked > 0 { response.killed_count } else { 0 })
}

fn print_some(heading: &str, names: &[String], total: u64) -> anyhow::Result<()> {
    if total == 0 {
        return Ok(());
    }
    output::line(heading)?;
    names.iter().take(NAMED_MAX).try_for_each(|name| output::line(&format!("  {name}")))?;
    match total.saturating_sub(NAMED_MAX as u64) {
        0 => Ok(()),
        rest => output::line(&format!("  and {rest} more; -o json lists them")),
    }
}
