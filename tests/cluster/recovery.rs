//! Restoring and rebuilding a cluster of `dolmen serve` nodes.

use std::fs;

use dolmen_client::Client;

use crate::support::{Cluster, TOKEN, assert_refused, eventually, get, set, succeeded};

#[tokio::test]
async fn a_backup_is_restored_on_one_node_and_reaches_the_others() {
    let old = Cluster::new();
    let archive = old.directory.path().join("archive");
    let archive = archive.to_str().unwrap();
    old.client().write(set("value", "kept")).await.unwrap();
    old.ok(&["backup", "create", archive]);

    let mut new = Cluster::empty(&[]);
    new.refuses(&["cluster", "init", "--restored"], "no node holds a restored state");
    new.kill(2);
    new.ok(&["restore", archive, "--data-dir", "node-2"]);
    new.refuses(&["restore", archive, "--data-dir", "node-2"], "already holds data");
    new.start(2);
    new.refuses(&["cluster", "init", "--new"], "pass --restored");
    assert_refused(
        new.command(&["config", "get", "value", "--endpoints", &new.endpoint(2)])
            .env("DOLMEN_PATIENCE", "0s"),
        "holds a restored state",
    );

    let output =
        new.command(&["cluster", "init", "--restored", "-o", "json"]).env_remove("DOLMEN_TOKEN").output();
    let made: serde_json::Value = serde_json::from_str(&succeeded(output.unwrap())).unwrap();
    new.refuses(&["config", "get", "value"], "the token is not valid");
    new.kill(2);
    let others = Client::new([new.endpoint(1), new.endpoint(3)], made["token"].as_str().unwrap()).unwrap();
    assert_eq!(eventually(async || others.read(get("value")).await.ok()).await.payload, "kept");
}

#[tokio::test]
async fn a_cluster_is_rebuilt_from_its_last_node() {
    let mut cluster = Cluster::new();
    let old_id = cluster.status().await.cluster_id;
    cluster.refuses(&["cluster", "rebuild", "--yes"], "hears from a majority");
    let [leader, survivor, other] = cluster.roles().await;
    cluster.kill(other);
    // The survivor may never learn that this was committed.
    cluster.client_of(&[leader]).write(set("value", "kept")).await.unwrap();
    cluster.kill(leader);
    for lost in [leader, other] {
        fs::remove_dir_all(cluster.data_dir(lost)).unwrap();
        cluster.start(lost);
    }
    cluster.kill(survivor);
    cluster.start(survivor);
    let outlook = cluster.ok(&["cluster", "rebuild", "--dry-run"]);
    assert!(outlook.contains("may be lost") && !outlook.contains("1970-"), "{outlook}");
    cluster.refuses(&["cluster", "rebuild"], "pass --yes");
    assert!(cluster.ok(&["cluster", "rebuild", "--yes"]).contains(TOKEN));

    assert_ne!(cluster.status().await.cluster_id, old_id);
    assert!(cluster.data_dir(survivor).join(format!("retired-{old_id}-{survivor}/state")).exists());
    cluster.assert_identical().await;
    cluster.kill(survivor);
    assert_eq!(cluster.client().read(get("value")).await.unwrap().payload, "kept");
    cluster.start(survivor);
    cluster.client().write(set("value", "newer")).await.unwrap();
    cluster.assert_identical().await;
}
