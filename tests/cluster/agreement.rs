//! A replica whose rows are not those of the others.

use dolmen_store::{Batch, Direction, Engine, KeyRange, RocksEngine, Space};

use crate::support::{Cluster, assert_refused, eventually, get, set};

/// Changes the hash that a stopped node has for its first table, as applying another row would have.
fn falsify(state: &std::path::Path) {
    let engine = RocksEngine::open(state).unwrap();
    let summaries = KeyRange { start: "t".into(), end: "u".into() };
    let page = engine.snapshot().scan(Space::Meta, &summaries, Direction::Ascending, 1).unwrap();
    let (key, mut summary) = (page.pairs[0].0.clone(), page.pairs[0].1.to_vec());
    let middle = summary.len() / 2;
    summary[middle] ^= 1;
    let mut batch = Batch::default();
    batch.points[Space::Meta as usize].insert(key, Some(summary.into()));
    engine.write(&batch).unwrap();
    engine.checkpoint(&state.with_file_name("flushed")).unwrap();
}

#[tokio::test]
async fn a_node_that_differs_stops_says_so_and_is_rebuilt_from_its_peers() {
    let mut cluster = Cluster::with_flags(&["--snapshot-entries", "1"]);
    cluster.client().write(set("value", "kept")).await.unwrap();
    let written = cluster.status().await.revision;
    eventually(async || (cluster.status().await.nodes[2].snapshot_revision >= written).then_some(())).await;
    cluster.kill(3);
    falsify(&cluster.data_dir(3).join("state"));

    assert_refused(&mut cluster.serve(3, &cluster.data_dir(3)), "its rows differed");
    assert_refused(&mut cluster.serve(3, &cluster.data_dir(3)), "stays down");
    assert_eq!(cluster.client().read(get("value")).await.unwrap().payload, "kept");

    std::fs::remove_dir_all(cluster.data_dir(3)).unwrap();
    cluster.start(3);
    cluster.ok(&["cluster", "replace", "3", &cluster.endpoint(3), "--yes"]);
    cluster.assert_identical().await;
}
