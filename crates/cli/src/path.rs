//! `dolmen path`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use dolmen_model::Instant;
use dolmen_proto::{
    CreatePathStoreRequest, DeletePathsRequest, DestroyPathStoreRequest, GetPathRequest,
    ListPathChildrenRequest, ListPathStoresRequest, MovePathsRequest, PathEntry, PrunePathsRequest,
    PutPathListingRequest, PutPathsRequest, SetPathCapacityRequest, WalkPathsRequest,
};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::consent::Consent;
use crate::output::{self, Format, count};
use crate::{Session, Verb, files, when};

const COLUMNS: [&str; 5] = ["path", "is_directory", "is_deleted", "length", "modified_ms"];

#[derive(Args)]
pub struct Store {
    /// The path store. `dolmen storage scan` fills the default one.
    #[arg(long, env = "DOLMEN_PATH_STORE", default_value = dolmen_paths::INDEX)]
    store: String,
}

#[derive(Args)]
pub struct Capacity {
    /// Paths that may be read in a second, or 0 for any number.
    #[arg(long, value_name = "N")]
    read_capacity: Option<u32>,
    /// Paths that may be written in a second, or 0 for any number.
    #[arg(long, value_name = "N")]
    write_capacity: Option<u32>,
}

#[derive(Subcommand)]
pub enum Stores {
    /// Make a store, unless it is there.
    Create {
        /// Its name.
        name: String,
        #[command(flatten)]
        capacity: Capacity,
    },
    /// List stores, with their diagnostics.
    List {
        /// Only this one.
        name: Option<String>,
    },
    /// Change a store's rate limits.
    SetCapacity {
        /// Its name.
        name: String,
        #[command(flatten)]
        capacity: Capacity,
    },
    /// Remove a store and its paths. No file is touched.
    Destroy {
        /// Its name.
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum Path {
    /// Make, describe, limit and destroy stores.
    #[command(subcommand)]
    Store(Stores),
    /// Show what is known of a path, and whether a directory is empty.
    Get {
        /// A URL such as s3://bucket/a/b.
        path: String,
        #[command(flatten)]
        store: Store,
    },
    /// List a directory's children, with tombstones.
    List {
        /// The directory.
        path: String,
        /// List every live path below it instead.
        #[arg(short, long)]
        recursive: bool,
        #[command(flatten)]
        store: Store,
    },
    /// Write paths, and make their ancestors.
    Put {
        /// Files, or directories if they end in a slash.
        #[arg(required_unless_present_any = ["file", "listing_of"])]
        paths: Vec<String>,
        /// A JSON array of entries instead, as `list -o json` prints.
        #[arg(long, conflicts_with = "paths")]
        file: Option<PathBuf>,
        /// The files' bytes.
        #[arg(long, default_value_t = 0)]
        length: u64,
        /// When the files were written.
        #[arg(long, default_value = "now", value_name = "WHEN", value_parser = when::time)]
        modified: Instant,
        /// They are the children of this directory.
        #[arg(long, value_name = "DIRECTORY")]
        listing_of: Option<String>,
        /// They are all its children, and any others are deleted.
        #[arg(long, requires = "listing_of")]
        authoritative: bool,
        #[command(flatten)]
        store: Store,
    },
    /// Replace paths with tombstones. No file is touched.
    Delete(Removal),
    /// Erase paths, and leave no tombstones.
    Forget(Removal),
    /// Move a path and all below it, at once.
    Move {
        /// Where it is.
        from: String,
        /// Where it goes.
        to: String,
        #[command(flatten)]
        store: Store,
    },
    /// Erase old files and tombstones from a store.
    Prune {
        /// A time, or an age such as 30d.
        #[arg(long, value_name = "WHEN", value_parser = when::time)]
        older_than: Instant,
        /// Spare live files.
        #[arg(long)]
        tombstones: bool,
        /// Only below this directory.
        under: Option<String>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        store: Store,
    },
}

#[derive(Args)]
pub struct Removal {
    /// The paths.
    #[arg(required = true)]
    paths: Vec<String>,
    /// Also all that is below them.
    #[arg(short, long)]
    recursive: bool,
    #[command(flatten)]
    store: Store,
    #[command(flatten)]
    consent: Consent,
}

impl Removal {
    async fn run(self, session: &Session, forget: bool) -> anyhow::Result<()> {
        let request = DeletePathsRequest {
            store: self.store.store,
            paths: self.paths,
            subtree: self.recursive,
            forget,
            request_id: None,
        };
        let verb = if forget { ["forget", "Forgot"] } else { ["mark as deleted", "Marked as deleted"] };
        self.consent.remove(session, request, verb, |it| count(it.count, "path")).await
    }
}

impl Verb for Stores {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Stores::Create { name, capacity } => {
                let [read_capacity, write_capacity] =
                    [capacity.read_capacity, capacity.write_capacity].map(Option::unwrap_or_default);
                let request =
                    CreatePathStoreRequest { store: name, read_capacity, write_capacity, request_id: None };
                session
                    .write(request, |it| {
                        if it.is_new {
                            "Made the store."
                        } else {
                            "The store is there already, and stays as it is."
                        }
                        .into()
                    })
                    .await
            }
            Stores::List { name } => {
                session
                    .list(
                        ListPathStoresRequest { store: name.unwrap_or_default(), ..Default::default() },
                        &[],
                    )
                    .await
            }
            Stores::SetCapacity { name, capacity: Capacity { read_capacity, write_capacity } } => {
                let request =
                    SetPathCapacityRequest { store: name, read_capacity, write_capacity, request_id: None };
                session.write(request, |_| "Set the capacities.".into()).await
            }
            Stores::Destroy { name, consent } => {
                let stores: Vec<_> = session.stream(ListPathStoresRequest::default())?.try_collect().await?;
                let size = count(stores.iter().find(|it| it.name == name).map_or(0, |it| it.size), "path");
                if !consent.confirm(
                    session,
                    &json!({"store": name}),
                    &format!("destroy {name}, with {size}"),
                )? {
                    return Ok(());
                }
                let request = DestroyPathStoreRequest { store: name, request_id: None };
                session
                    .write(request, |it| format!("The store is gone, with {}.", count(it.count, "path")))
                    .await
            }
        }
    }
}

impl Verb for Path {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Path::Store(verb) => verb.run(session).await,
            Path::Get { path, store: Store { store } } => {
                let found = session
                    .read(GetPathRequest {
                        store,
                        path: path.clone(),
                        want_empty_flag: true,
                        ..Default::default()
                    })
                    .await?;
                let mut entry = json!(found.entry.with_context(|| format!("nothing is known of {path}"))?);
                entry["is_empty"] = json!(found.is_empty);
                session.show(&entry)
            }
            Path::List { path, recursive: true, store: Store { store } } => {
                session.list(WalkPathsRequest { store, path, ..Default::default() }, &COLUMNS).await
            }
            Path::List { path, recursive: false, store: Store { store } } => {
                children(session, store, path).await
            }
            Path::Put {
                paths,
                file,
                length,
                modified,
                listing_of,
                authoritative,
                store: Store { store },
            } => {
                let named = |path: String| PathEntry {
                    is_directory: path.ends_with('/'),
                    path,
                    length,
                    modified_ms: modified.millis(),
                    ..Default::default()
                };
                let entries =
                    file.map_or(Ok(paths.into_iter().map(named).collect()), |file| read_entries(&file))?;
                let done = format!("Put {}.", count(entries.len(), "path"));
                match listing_of {
                    Some(path) => {
                        let request = PutPathListingRequest {
                            store,
                            path,
                            children: entries,
                            is_authoritative: authoritative,
                            request_id: None,
                        };
                        session.write(request, |_| done).await
                    }
                    None => {
                        session
                            .write(PutPathsRequest { store, entries, ..Default::default() }, |_| done)
                            .await
                    }
                }
            }
            Path::Delete(removal) => removal.run(session, false).await,
            Path::Forget(removal) => removal.run(session, true).await,
            Path::Move { from, to, store: Store { store } } => {
                session
                    .write(MovePathsRequest { store, from, to, ..Default::default() }, |it| {
                        format!("Moved {}.", count(it.count, "path"))
                    })
                    .await
            }
            Path::Prune { older_than, tombstones, under, consent, store: Store { store } } => {
                let (before_ms, under) = (older_than.millis(), under.unwrap_or_default());
                let request = PrunePathsRequest {
                    store,
                    before_ms,
                    tombstones_only: tombstones,
                    under,
                    request_id: None,
                };
                consent.remove(session, request, ["erase", "Erased"], |it| count(it.count, "path")).await
            }
        }
    }
}

async fn children(session: &Session, store: String, path: String) -> anyhow::Result<()> {
    let (client, request) = (
        session.client()?,
        session.with_consistency(ListPathChildrenRequest {
            store,
            path,
            page_size: 10_000,
            ..Default::default()
        }),
    );
    let first = client.read(request.clone()).await?;
    anyhow::ensure!(first.is_known, "nothing is known of {}", request.path);
    if session.output == Format::Table && first.is_authoritative {
        eprintln!("This listing is authoritative.");
    }
    let (client, request) = (&client, &request);
    let next = |page_token: String| async move {
        if page_token.is_empty() {
            return Ok(None);
        }
        let page = client.read(ListPathChildrenRequest { page_token, ..request.clone() }).await?;
        Ok::<_, dolmen_client::Error>(Some((page.children, page.next_page_token)))
    };
    let pages = futures::StreamExt::chain(
        futures::stream::iter([Ok(first.children)]),
        futures::stream::try_unfold(first.next_page_token, next),
    );
    let entries = pages.map_ok(|page| futures::stream::iter(page.into_iter().map(Ok))).try_flatten();
    output::list(session.output, std::pin::pin!(entries), &COLUMNS).await
}

/// An entry in a file. A field that is misspelt must not turn a directory into a file.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    path: String,
    is_directory: bool,
    is_deleted: bool,
    length: u64,
    modified_ms: i64,
    block_size: u64,
    etag: String,
    version_id: String,
    #[serde(rename = "is_authoritative")]
    _is_authoritative: Value,
    #[serde(rename = "updated_ms")]
    _updated_ms: Value,
}

fn read_entries(file: &std::path::Path) -> anyhow::Result<Vec<PathEntry>> {
    let written: Vec<Written> = serde_json::from_slice(&files::json(file)?)
        .with_context(|| format!("{} is not an array of entries", file.display()))?;
    let entry = |Written {
                     path,
                     is_directory,
                     is_deleted,
                     length,
                     modified_ms,
                     block_size,
                     etag,
                     version_id,
                     ..
                 }| PathEntry {
        path,
        is_directory,
        is_deleted,
        length,
        modified_ms,
        block_size,
        etag,
        version_id,
        ..Default::default()
    };
    Ok(written.into_iter().map(entry).collect())
}
