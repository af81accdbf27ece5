//! `dolmen dev`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use dolmen_client::{Client, Options};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;

use crate::support::{PATIENCE, Ports, Process, assert_refused, dolmen, eventually, get, set};

fn start(directory: &Path, ports: &Ports) -> Process {
    let mut command = dolmen();
    command.args(["dev", "--base-port", &ports.base.to_string(), "--dir"]).arg(directory);
    Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

async fn description(directory: &Path) -> Value {
    serde_json::from_slice(&eventually(async || std::fs::read(directory.join("cluster.json")).ok()).await)
        .unwrap()
}

fn pid(cluster: &Value, node: usize) -> Pid {
    Pid::from_raw(cluster["nodes"][node]["pid"].as_i64().unwrap() as i32).unwrap()
}

fn client(cluster: &Value, node: usize) -> Client {
    let (endpoint, token) = (cluster["nodes"][node]["grpc"].as_str(), cluster["token"].as_str().unwrap());
    Client::with_options(endpoint, token, Options { patience: PATIENCE, authority: None }).unwrap()
}

#[tokio::test]
async fn it_restarts_dead_nodes_stops_them_all_and_reopens_its_data() {
    let (directory, ports) = (tempfile::tempdir().unwrap(), Ports::reserve());
    let directory = directory.path();
    let dev = start(directory, &ports);
    let first = description(directory).await;
    assert_eq!(directory.join("cluster.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(first["nodes"][0]["grpc"], format!("http://{}", ports.address(0)));
    assert_refused(dolmen().args(["dev", "--dir"]).arg(directory), "in use");
    client(&first, 0).write(set("value", "kept")).await.unwrap();

    kill_process(pid(&first, 0), Signal::KILL).unwrap();
    let second = eventually(async || Some(description(directory).await).filter(|it| *it != first)).await;
    assert_eq!([0, 1, 2].map(|node| pid(&first, node) == pid(&second, node)), [false, true, true]);
    assert_eq!(client(&second, 0).read(get("value")).await.unwrap().payload, "kept");

    kill_process(pid(&second, 1), Signal::STOP).unwrap();
    assert!(dev.terminate().success());
    assert!((0..3).all(|node| test_kill_process(pid(&second, node)).is_err()));

    let elsewhere = Ports::reserve();
    let dev = start(directory, &elsewhere);
    let third = description(directory).await;
    assert_eq!(client(&third, 2).read(get("value")).await.unwrap().payload, "kept");
    assert!(dev.terminate().success());
}
