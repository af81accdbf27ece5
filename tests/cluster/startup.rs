//! What a node refuses to start on, and what it refuses to do while it is empty.

use std::process::Stdio;

use dolmen_client::Code;

use crate::support::{
    Cluster, Ports, Process, SECRET, assert_refused, dolmen, eventually, get, set, succeeded,
};

#[tokio::test]
async fn a_directory_that_is_in_use_foreign_or_newer_is_refused_and_left_as_it_was() {
    let mut cluster = Cluster::new();
    cluster.client().write(set("value", "kept")).await.unwrap();
    assert_refused(&mut cluster.serve(9, &cluster.data_dir(1)), "in use by another process");

    let mut other = Cluster::new();
    other.kill(1);
    cluster.kill(1);
    assert_refused(&mut cluster.serve(1, &other.data_dir(1)), "another cluster");
    let moved = format!("1={}", cluster.ports.address(41));
    let mut claimed = cluster.serve(1, &other.data_dir(1));
    assert_refused(claimed.args(["--peer-address", &moved, "--cluster-id", "ours"]), "another cluster");

    let marker = cluster.data_dir(1).join("FORMAT");
    let format = std::fs::read_to_string(&marker).unwrap();
    std::fs::write(&marker, format.replace('1', "2")).unwrap();
    assert_refused(&mut cluster.serve(1, &cluster.data_dir(1)), "newer");
    std::fs::remove_file(&marker).unwrap();
    assert_refused(&mut cluster.serve(1, &cluster.data_dir(1)), "FORMAT");
    std::fs::write(&marker, format).unwrap();

    cluster.start(1);
    other.start(1);
    assert_eq!(cluster.client_of(&[1]).read(get("value")).await.unwrap().payload, "kept");
    cluster.assert_identical().await;
    other.assert_identical().await;
}

#[tokio::test]
async fn a_wiped_node_serves_nothing_and_cannot_be_made_a_member_again() {
    let mut cluster = Cluster::new();
    cluster.client().write(set("value", "kept")).await.unwrap();
    cluster.kill(2);
    std::fs::remove_dir_all(cluster.data_dir(2)).unwrap();
    cluster.start(2);
    cluster.refuses(&["cluster", "init", "--new"], "only of empty nodes");

    let refusal = cluster.client_with(&[2], Default::default()).read(get("value")).await.unwrap_err();
    assert_eq!(refusal.status().code(), Code::Unavailable);
    assert!(refusal.to_string().contains("empty"), "{refusal}");
    assert_eq!(cluster.client_of(&[2, 1]).read(get("value")).await.unwrap().payload, "kept");
}

#[test]
fn init_must_be_told_its_purpose_and_never_replaces_a_cluster() {
    let cluster = Cluster::empty(&[]);
    assert_eq!(cluster.command(&["cluster", "init"]).output().unwrap().status.code(), Some(2));
    cluster
        .refuses(&["cluster", "init", "--new", "--cluster-secret", "a-secret-of-another-cluster"], "secret");
    cluster.ok(&["cluster", "init", "--new"]);
    cluster.refuses(&["cluster", "init", "--new", "--token", "the-token-of-someone-else"], "already exists");
    assert!(cluster.json(&["cluster", "status"])["leader"].is_u64());
}

#[tokio::test]
async fn a_node_takes_its_options_from_a_file_under_variables_and_flags() {
    let (directory, ports) = (tempfile::tempdir().unwrap(), Ports::reserve());
    let path = directory.path().join("dolmen.toml");
    let lines = [
        format!("data-dir = {:?}", directory.path().join("data")),
        format!("cluster_secret = {SECRET:?}"),
        format!("listen = {:?}", ports.address(0)),
        format!("http-listen = {:?}", ports.address(1)),
        format!("sql-listen = {:?}", ports.address(5)),
        format!("peer-listen = {:?}", ports.address(2)),
    ];
    std::fs::write(&path, format!("\u{feff}{}", lines.join("\r\n"))).unwrap();
    let mut serve = dolmen();
    serve
        .arg("serve")
        .arg("--config")
        .arg(&path)
        .env("DOLMEN_LISTEN", ports.address(3))
        .stderr(Stdio::null());
    let node = Process(serve.args(["--peer-listen", &ports.address(4)]).spawn().unwrap());
    let mut init = dolmen();
    init.args(["cluster", "init", "--new", "--patience", "60s", "--cluster-secret", SECRET]);
    assert!(
        succeeded(init.args(["--endpoints", &ports.address(3)]).output().unwrap()).contains("DOLMEN_TOKEN=")
    );
    let is_open = |offset| std::net::TcpStream::connect(ports.address(offset)).is_ok();
    eventually(async || is_open(1).then_some(())).await;
    assert_eq!([0, 2, 4].map(is_open), [false, false, true]);
    assert!(node.terminate().success());

    std::fs::write(&path, "data-directory = 'data'").unwrap();
    assert_refused(serve.stderr(Stdio::piped()), "there is no option data-directory");
}
