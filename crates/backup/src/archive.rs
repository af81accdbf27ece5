//! Reads and writes an archive's objects.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use dolmen_raft::{blocking, codec};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::layout::{self, BASES, BaseName, HEAD, Head, LOG, Manifest, PIECES, Run, RunName, Span};
use crate::seal::{MARKER, SPARE_MARKER, Seal};
use crate::{Error, Key, Result, location};

/// Sealing or opening an object of more bytes than this may take a millisecond.
const BYTES_INLINE_MAX: usize = 256 << 10;

/// One cluster's backup.
#[derive(Clone)]
pub struct Archive {
    objects: Arc<dyn ObjectStore>,
    seal: Arc<Seal>,
}

async fn fetch(objects: &dyn ObjectStore, name: &str) -> Result<Bytes> {
    match async { objects.get(&name.into()).await?.bytes().await }.await {
        Err(object_store::Error::NotFound { .. }) => Err(Error::Missing(name.into())),
        fetched => Ok(fetched?),
    }
}

/// Writes an object, unless there is one of that name.
async fn create(objects: &dyn ObjectStore, name: &str, body: Bytes) -> Result<()> {
    match objects.put_opts(&name.into(), body.into(), PutMode::Create.into()).await {
        Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

impl Archive {
    /// Opens an archive. It writes nothing.
    pub async fn open(url: &str, key: Option<&Key>) -> Result<Archive> {
        let objects = blocking::run(|| location::open(url, false))?;
        let marker = match fetch(&objects, MARKER).await {
            Err(Error::Missing(name)) => {
                return Err(match fetch(&objects, SPARE_MARKER).await {
                    Ok(_) => Error::Missing(name),
                    Err(_) => Error::Refused(format!("there is no backup at {url}: it has no file {MARKER}")),
                });
            }
            marker => marker?,
        };
        let archive = Archive { seal: Arc::new(Seal::of_marker(&marker, key)?), objects };
        archive.check_is_marker(SPARE_MARKER).await.and(Ok(archive))
    }

    /// Opens an archive that a cluster may write to.
    pub(crate) async fn open_own(url: &str, cluster: &str, key: Option<&Key>) -> Result<Archive> {
        let archive = Archive::open(url, key).await?;
        if archive.cluster() != cluster {
            let owner = archive.cluster();
            return Err(Error::Refused(format!(
                "{url} holds the backup of another cluster, {owner}; choose another place"
            )));
        }
        if key.is_some() && !archive.is_encrypted() {
            return Err(Error::Refused(format!(
                "this node has a backup key, and the backup at {url} is not encrypted; choose another place"
            )));
        }
        Ok(archive)
    }

    /// Makes a place a cluster's archive, unless it is one. Of two clusters that try at once, one fails.
    pub(crate) async fn claim(url: &str, cluster: &str, key: Option<&Key>) -> Result<Archive> {
        let objects = blocking::run(|| location::open(url, true))?;
        if let Err(Error::Missing(_)) = fetch(&objects, MARKER).await {
            for folder in [BASES, PIECES, LOG] {
                if objects.list(Some(&folder.into())).try_next().await?.is_some() {
                    return Err(Error::Refused(format!(
                        "{url} has files in {folder}/ and no file {MARKER}; choose an empty place"
                    )));
                }
            }
            create(&objects, MARKER, Seal::new(cluster, key).marker().into()).await?;
        }
        if let Err(Error::Missing(_)) = fetch(&objects, SPARE_MARKER).await {
            create(&objects, SPARE_MARKER, fetch(&objects, MARKER).await?).await?;
        }
        Archive::open_own(url, cluster, key).await
    }

    /// Checks that the place has not been emptied, or given to another cluster, since it was opened.
    pub(crate) async fn check_marker(&self) -> Result<()> {
        self.check_is_marker(MARKER).await?;
        self.check_is_marker(SPARE_MARKER).await
    }

    async fn check_is_marker(&self, name: &str) -> Result<()> {
        if fetch(&self.objects, name).await? == self.seal.marker() {
            Ok(())
        } else {
            Err(Error::Damaged(name.into()))
        }
    }

    /// Returns the id of the cluster that wrote it.
    pub fn cluster(&self) -> &str {
        &self.seal.cluster
    }

    /// Returns whether it is encrypted.
    pub fn is_encrypted(&self) -> bool {
        self.seal.is_encrypted()
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Bytes> {
        let object = fetch(&self.objects, name).await?;
        blocking::run_if(object.len() > BYTES_INLINE_MAX, || self.seal.open(name, object))
    }

    pub(crate) async fn put(&self, name: &str, body: Vec<u8>) -> Result<()> {
        let object = blocking::run_if(body.len() > BYTES_INLINE_MAX, || self.seal.close(name, body));
        self.objects.put(&name.into(), object).await?;
        Ok(())
    }

    pub(crate) async fn load<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        codec::decode(&self.get(name).await?).map_err(|_| Error::Damaged(name.into()))
    }

    pub(crate) async fn save(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.put(name, codec::encode(value).into()).await
    }

    pub(crate) async fn manifest(&self, base: BaseName) -> Result<Manifest> {
        self.load(&base.to_string()).await
    }

    pub(crate) async fn head(&self) -> Result<Head> {
        self.load(HEAD).await
    }

    pub(crate) async fn run(&self, name: RunName) -> Result<Run> {
        let name = name.to_string();
        let encoded = lz4_flex::block::decompress_size_prepended(&self.get(&name).await?).ok();
        encoded.and_then(|encoded| codec::decode(&encoded).ok()).ok_or(Error::Damaged(name))
    }

    pub(crate) async fn save_run(&self, name: RunName, run: &Run) -> Result<()> {
        let body = blocking::run(|| lz4_flex::block::compress_prepend_size(&codec::encode(run)));
        self.put(&name.to_string(), body).await
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        Ok(self.objects.list(Some(&folder.into())).try_collect().await?)
    }

    /// Returns the names of the pieces that are there.
    pub(crate) async fn pieces(&self) -> Result<HashSet<String>> {
        Ok(self.list(PIECES).await?.into_iter().map(|it| String::from(it.location)).collect())
    }

    /// Returns the bases, oldest first.
    pub(crate) async fn bases(&self) -> Result<Vec<BaseName>> {
        let objects = self.list(BASES).await?;
        let mut bases = Vec::from_iter(objects.iter().filter_map(|it| BaseName::parse(it.location.as_ref())));
        bases.sort();
        Ok(bases)
    }

    /// Returns, sorted, the runs that reach a revision or go past it.
    pub(crate) async fn runs_from(&self, revision: u64) -> Result<Vec<RunName>> {
        let offset = Path::from(format!("{LOG}/{revision:020}"));
        let objects = self.objects.list_with_offset(Some(&LOG.into()), &offset);
        let names = objects.try_filter_map(async |it| Ok(RunName::parse(it.location.as_ref())));
        let mut runs: Vec<RunName> = names.try_collect().await?;
        runs.sort();
        Ok(runs)
    }

    /// Returns what can be restored, oldest first, going by the objects' names.
    pub async fn spans(&self) -> Result<Vec<Span>> {
        let head = self.head().await.ok();
        Ok(layout::spans(&self.bases().await?, &self.runs_from(0).await?, head.as_ref()))
    }

    /// Returns the size of a base, with the pieces that it shares with others.
    pub async fn bytes_of(&self, base: BaseName) -> Result<u64> {
        Ok(self.manifest(base).await?.bytes())
    }

    pub(crate) async fn delete(&self, names: Vec<String>) -> Result<()> {
        let paths = futures::stream::iter(names).map(|name| Ok(name.into()));
        let mut deleted = self.objects.delete_stream(paths.boxed());
        while let Some(result) = deleted.next().await {
            if !matches!(result, Err(object_store::Error::NotFound { .. })) {
                result?;
            }
        }
        Ok(())
    }
}
