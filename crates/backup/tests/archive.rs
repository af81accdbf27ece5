//! Backs up a cluster in this process to a directory, and reads that back.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dolmen_backup::{Archive, Key, Point, Progress, Result, control, restore, verify};
use dolmen_proto::{CreateBackupRequest, StartBackupRequest};
use dolmen_raft::DataDirectory;
use dolmen_store::replay::Replay;
use dolmen_store::testing::{TestCluster, begin, commit};
use dolmen_store::{Column, Consistency, Engine, Query, Reader, RocksEngine, Store, Table, TableSpec, Type};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

type Model = BTreeMap<i64, Vec<u8>>;

struct Backed {
    cluster: TestCluster,
    directory: TempDir,
    key: Option<Key>,
}

fn spec() -> TableSpec {
    let columns = vec![Column::new("id", Type::BigInt), Column::new("payload", Type::Bytes)];
    TableSpec::new("public", "items", columns, &["id"])
}

impl Backed {
    async fn start(nodes: u64, key: Option<Key>, retention_seconds: u32) -> Backed {
        let backed =
            Backed { cluster: TestCluster::start(nodes).await, directory: TempDir::new().unwrap(), key };
        for store in &backed.cluster.stores {
            tokio::spawn(dolmen_backup::run(store.clone(), backed.key.clone()));
        }
        let store = backed.cluster.leader().await;
        let mut transaction = begin(store).await;
        transaction.create_table(spec()).await.unwrap();
        let request = StartBackupRequest { url: backed.url(), retention_seconds, ..Default::default() };
        control::start(store, &mut transaction, backed.key.as_ref(), &request).await.unwrap();
        commit(transaction).await;
        backed.catch_up().await;
        backed
    }

    fn url(&self) -> String {
        format!("file://{}", self.directory.path().display())
    }

    async fn put(&self, id: i64) -> u64 {
        let store = self.cluster.leader().await;
        let mut transaction = begin(store).await;
        transaction
            .upsert(&items(&store.peek()), vec![("id", id.into()), ("payload", vec![1].into())])
            .await
            .unwrap();
        commit(transaction).await
    }

    async fn take_base(&self) {
        control::create(self.cluster.leader().await, self.key.as_ref(), &CreateBackupRequest::default())
            .await
            .unwrap();
    }

    async fn catch_up(&self) {
        let store: &Store = self.cluster.leader().await;
        let reader = store.read(Consistency::Linearizable).await.unwrap();
        for _ in 0..3000 {
            if control::status(store, &reader, &store.reports().await).restorable_revision
                >= reader.revision()
            {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("the backup never caught up");
    }

    /// Returns a copy of the archive, which no node writes to.
    fn copy(&self) -> TempDir {
        let copy = TempDir::new().unwrap();
        for name in files(self.directory.path()) {
            fs::create_dir_all(copy.path().join(&name).parent().unwrap()).unwrap();
            fs::copy(self.directory.path().join(&name), copy.path().join(&name)).unwrap();
        }
        copy
    }
}

/// Returns the names of an archive's objects. One that is being written has a `#`.
fn files(root: &Path) -> Vec<PathBuf> {
    let entries =
        ["", "bases", "pieces", "log"].into_iter().flat_map(|it| fs::read_dir(root.join(it)).unwrap());
    let paths = entries
        .map(|entry| entry.unwrap().path())
        .filter(|it| it.is_file() && !it.to_string_lossy().contains('#'));
    paths.map(|path| path.strip_prefix(root).unwrap().into()).collect()
}

fn items(reader: &Reader) -> Arc<Table> {
    reader.table("public", "items").unwrap()
}

async fn restored(url: &str, key: Option<&Key>, point: Point) -> Result<Model> {
    let root = TempDir::new().unwrap();
    let directory = DataDirectory::open(&root.path().join("node")).unwrap();
    restore(&Archive::open(url, key).await?, point, None, &directory, &Progress::default()).await?;
    RocksEngine::open(&directory.state_path())?.checkpoint(&root.path().join("copy"))?;
    let reader = Replay::start(&root.path().join("copy"), &root.path().join("state"))?.reader();
    let rows = reader.scan(&Query::new(&items(&reader)))?.map(Result::unwrap);
    Ok(rows.map(|row| (row.integer("id").unwrap(), row.bytes("payload").unwrap().into())).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn any_revision_and_any_instant_restores_to_the_model() {
    let mut random = StdRng::seed_from_u64(6);
    let backed = Backed::start(3, None, 0).await;
    let (mut model, mut states, mut instants) = (Model::new(), BTreeMap::new(), BTreeMap::new());
    for round in 0..150 {
        let store = backed.cluster.leader().await;
        let mut transaction = begin(store).await;
        let mut changed = model.clone();
        for _ in 0..random.random_range(1..5) {
            let (table, id) = (items(&transaction.latest()), random.random_range(0..30));
            match random.random_range(0..100) {
                0 => {
                    transaction.truncate(&table).await.unwrap();
                    changed.clear();
                }
                1 => {
                    transaction.drop_table(&table).await.unwrap();
                    transaction.create_table(spec()).await.unwrap();
                    changed.clear();
                }
                2..30 if changed.remove(&id).is_some() => {
                    let row = transaction.get_for_update(&table, &[id.into()]).await.unwrap().unwrap();
                    transaction.delete(&row).await.unwrap();
                }
                kind => {
                    // A long payload is staged over several revisions.
                    let payload = vec![random.random::<u8>(); if kind > 96 { 2_500_000 } else { kind }];
                    transaction
                        .upsert(&table, vec![("id", id.into()), ("payload", payload.clone().into())])
                        .await
                        .unwrap();
                    changed.insert(id, payload);
                }
            }
        }
        if random.random_bool(0.9) {
            let revision = commit(transaction).await;
            model = changed;
            states.insert(revision, model.clone());
            instants.insert(store.peek().time_ms(), revision);
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
        match round % 50 {
            20 => backed.take_base().await,
            45 => {
                backed.cluster.isolate(store);
                backed.cluster.leader().await;
                backed.cluster.heal();
                while store.read(Consistency::Linearizable).await.is_err() {}
            }
            _ => {}
        }
    }
    backed.catch_up().await;

    let at = |revision| states.range(..=revision).next_back().unwrap().1;
    let revisions = *states.keys().next().unwrap()..=*states.keys().last().unwrap();
    let times = *instants.keys().next().unwrap()..=*instants.keys().last().unwrap();
    for _ in 0..20 {
        let (revision, time) = (random.random_range(revisions.clone()), random.random_range(times.clone()));
        assert!(
            restored(&backed.url(), None, Point::Revision(revision)).await.unwrap() == *at(revision),
            "{revision}"
        );
        let expected = at(*instants.range(..=time).next_back().unwrap().1);
        assert!(restored(&backed.url(), None, Point::Time(time)).await.unwrap() == *expected, "{time}");
    }
    assert!(restored(&backed.url(), None, Point::Latest).await.unwrap() == model);
    for (point, cause) in
        [(Point::Time(0), "reaches back only to"), (Point::Revision(1 << 40), "the archive ends at")]
    {
        assert!(restored(&backed.url(), None, point).await.unwrap_err().to_string().contains(cause));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_flipped_cut_or_lost_is_named_and_never_restored_from() {
    let mut random = StdRng::seed_from_u64(6);
    for key in [None, Some(Key::new(&"k".repeat(32)).unwrap())] {
        let backed = Backed::start(1, key.clone(), 0).await;
        for id in 0..3 {
            backed.put(id).await;
            backed.catch_up().await;
        }
        let copy = backed.copy();
        let url = format!("file://{}", copy.path().display());
        let whole = restored(&url, key.as_ref(), Point::Latest).await.unwrap();
        assert_eq!(whole.len(), 3);
        for name in files(copy.path()) {
            let (path, name) = (copy.path().join(&name), name.to_str().unwrap());
            let good = fs::read(&path).unwrap();
            let mut flipped = good.clone();
            flipped[random.random_range(0..good.len())] ^= 1 << random.random_range(0..8);
            for harmed in [Some(&flipped[..]), Some(&good[..good.len() / 2]), None] {
                harmed.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
                let scratch = TempDir::new().unwrap();
                let verifying = async {
                    verify(&Archive::open(&url, key.as_ref()).await?, scratch.path(), &Progress::default())
                        .await
                };
                let complaint = verifying.await.err().unwrap_or_else(|| panic!("{name} passes")).to_string();
                let expected = if harmed.is_some() { name } else { name.split('/').next().unwrap() };
                assert!(complaint.contains(expected), "{name}: {complaint}");
                assert!(restored(&url, key.as_ref(), Point::Latest).await.is_err(), "{name}");
            }
            fs::write(&path, good).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_keeps_the_whole_period_and_deletes_what_is_older() {
    const HOUR_MS: i64 = 3_600_000;
    let backed = Backed::start(1, None, 10 * 3600).await;
    let archive = Archive::open(&backed.url(), None).await.unwrap();
    let mut revisions = Vec::new();
    for step in 1..=4 {
        revisions.push(backed.put(step).await);
        backed.catch_up().await;
        backed.cluster.shift_clocks(7 * step * HOUR_MS);
        // The bases of hours 0 and 7 have expired by hour 28. That of hour 14 is needed for hour 18.
        let oldest = if step > 2 { revisions[step as usize - 3] } else { 0 };
        let is_renewed = |bases: &[dolmen_backup::BaseName]| {
            bases[0].revision >= oldest && bases.last().unwrap().revision >= *revisions.last().unwrap()
        };
        while !is_renewed(&archive.spans().await.unwrap()[0].bases) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    assert!(restored(&backed.url(), None, Point::Revision(revisions[0])).await.is_err());
    for (count, &revision) in (1..).zip(&revisions).skip(1) {
        assert_eq!(restored(&backed.url(), None, Point::Revision(revision)).await.unwrap().len(), count);
    }
}
