//! Starts nodes, signals them, and runs commands against them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use dolmen_client::proto::*;
use dolmen_client::{Client, Options};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const SECRET: &str = "the-secret-of-the-test-cluster";
pub const TOKEN: &str = "the-token-of-the-test-admin";

/// How long something that must happen is waited for. It is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn sample(name: &str) -> String {
    format!("{}/../../samples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A hundred ports that no other test uses, below those that the kernel hands out.
pub struct Ports {
    pub base: u16,
    _lock: File,
}

impl Ports {
    pub fn reserve() -> Ports {
        let free = (21_000..32_000).step_by(100).find_map(|base| {
            let lock = File::create(std::env::temp_dir().join(format!("dolmen-test-ports-{base}"))).ok()?;
            lock.try_lock().ok()?;
            let is_free =
                (base..base + 100).all(|port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok());
            is_free.then_some(Ports { base, _lock: lock })
        });
        free.expect("a free block of ports")
    }

    pub fn address(&self, offset: u64) -> String {
        format!("127.0.0.1:{}", u64::from(self.base) + offset)
    }
}

/// Returns the binary, without the variables of whoever runs the tests.
pub fn dolmen() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dolmen"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("DOLMEN_")) {
        command.env_remove(name);
    }
    command
}

/// A process that ends with the test.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn terminate(mut self) -> ExitStatus {
        // Waiting would close its standard input, at which a node exits abruptly.
        let _input = self.0.stdin.take();
        self.signal(Signal::TERM);
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Three nodes, numbered from 1.
pub struct Cluster {
    processes: [Option<Process>; 3],
    flags: Vec<String>,
    pub ports: Ports,
    pub directory: TempDir,
}

impl Cluster {
    /// Starts three empty nodes.
    pub fn empty(flags: &[&str]) -> Cluster {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        let directory = tempfile::tempdir().unwrap();
        let mut cluster =
            Cluster { processes: Default::default(), flags, ports: Ports::reserve(), directory };
        (1..=3).for_each(|id| cluster.start(id));
        cluster
    }

    pub fn new() -> Cluster {
        Cluster::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Cluster {
        let cluster = Cluster::empty(flags);
        cluster.ok(&["cluster", "init", "--new"]);
        cluster
    }

    pub fn data_dir(&self, id: u64) -> PathBuf {
        self.directory.path().join(format!("node-{id}"))
    }

    /// Returns the command that runs a node's ports on a directory.
    pub fn serve(&self, id: u64, data_dir: &Path) -> Command {
        let mut command = dolmen();
        command.arg("serve").arg("--data-dir").arg(data_dir).env("DOLMEN_CLUSTER_SECRET", SECRET);
        for (flag, offset) in
            [("--listen", 0), ("--http-listen", 20), ("--peer-listen", 40), ("--sql-listen", 60)]
        {
            command.args([flag, &self.ports.address(offset + id)]);
        }
        command.args(&self.flags);
        command
    }

    pub fn start(&mut self, id: u64) {
        let log = self.directory.path().join(format!("node-{id}.log"));
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = self.serve(id, &self.data_dir(id));
        let child = command.arg("--exit-with-stdin").stdin(Stdio::piped()).stderr(log).spawn().unwrap();
        self.processes[id as usize - 1] = Some(Process(child));
    }

    pub fn take(&mut self, id: u64) -> Process {
        self.processes[id as usize - 1].take().expect("a running node")
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self, id: u64) {
        drop(self.take(id));
    }

    pub fn signal(&self, id: u64, signal: Signal) {
        self.processes[id as usize - 1].as_ref().unwrap().signal(signal);
    }

    pub fn endpoint(&self, id: u64) -> String {
        self.ports.address(id)
    }

    /// Returns a client that tries these nodes, in this order.
    pub fn client_of(&self, ids: &[u64]) -> Client {
        self.client_with(ids, PATIENCE)
    }

    pub fn client_with(&self, ids: &[u64], patience: Duration) -> Client {
        let options = Options { patience, authority: None };
        Client::with_options(ids.iter().map(|&id| self.endpoint(id)), TOKEN, options).unwrap()
    }

    pub fn client(&self) -> Client {
        self.client_of(&[1, 2, 3])
    }

    pub async fn status(&self) -> GetClusterStatusResponse {
        self.client().read(GetClusterStatusRequest::default()).await.unwrap()
    }

    /// Returns the leader, and then the other two.
    pub async fn roles(&self) -> [u64; 3] {
        let leader = eventually(async || self.status().await.leader).await;
        [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
    }

    /// Waits until all three nodes are at one revision, and checks that their states are the same.
    pub async fn assert_identical(&self) {
        let nodes = eventually(async || {
            let nodes = self.status().await.nodes;
            nodes.iter().all(|node| node.revision > 0 && node.revision == nodes[0].revision).then_some(nodes)
        });
        let hashes: Vec<String> = nodes.await.into_iter().map(|node| node.state_hash).collect();
        assert_eq!(hashes, vec![hashes[0].clone(); 3]);
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = dolmen();
        command.args(arguments).current_dir(self.directory.path());
        command.env("DOLMEN_ENDPOINTS", [1, 2, 3].map(|id| self.endpoint(id)).join(","));
        command.envs([
            ("DOLMEN_TOKEN", TOKEN),
            ("DOLMEN_CLUSTER_SECRET", SECRET),
            ("DOLMEN_PATIENCE", "60s"),
        ]);
        command
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn ok(&self, arguments: &[&str]) -> String {
        succeeded(self.command(arguments).output().unwrap())
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["-o", "json"]].concat())).unwrap()
    }

    /// Runs a command that must be refused for a cause.
    #[track_caller]
    pub fn refuses(&self, arguments: &[&str], cause: &str) {
        assert_refused(&mut self.command(arguments), cause);
    }

    /// Writes a file that commands can name.
    pub fn file(&self, name: &str, content: impl ToString) {
        std::fs::write(self.directory.path().join(name), content.to_string()).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for id in (1..=3).filter(|_| std::thread::panicking()) {
            let log = std::fs::read_to_string(self.directory.path().join(format!("node-{id}.log")));
            eprintln!("node {id}:\n{}", log.unwrap_or_default());
        }
    }
}

#[track_caller]
pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_refused(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && complaint.contains(cause), "{}: {complaint}", output.status);
}

/// Repeats a test until it gives something.
pub async fn eventually<T>(mut test: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = test().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn set(name: &str, payload: impl Into<bytes::Bytes>) -> SetConfigRequest {
    let write = ConfigWrite { name: name.into(), payload: payload.into(), expected: None };
    SetConfigRequest { writes: vec![write], skip_audit: true, ..Default::default() }
}

pub fn get(name: &str) -> GetConfigRequest {
    GetConfigRequest { name: name.into(), ..Default::default() }
}

/// Returns the payload of a segment of `orders` that covers a day of January 2020.
pub fn segment(day: u32, partition: u32) -> Value {
    json!({
        "dataSource": "orders",
        "interval": format!("2020-01-{day:02}T00:00:00.000Z/2020-01-{:02}T00:00:00.000Z", day + 1),
        "version": "2020-02-01T00:00:00.000Z",
        "loadSpec": {"type": "local", "path": format!("/deep/{day}/{partition}")},
        "shardSpec": {"type": "numbered", "partitionNum": partition, "partitions": 0},
        "size": 1000,
    })
}
