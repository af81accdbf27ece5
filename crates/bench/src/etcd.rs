//! etcd, without authentication. Only the fields of its messages that are used here are declared.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use prost::Message;
use rustix::process::Pid;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use crate::dolmen::Running;
use crate::load::{Client, Cluster, Role};

const NODES: u16 = 3;

/// Nothing compacts etcd's history, just as Dolmen keeps its own, so it gets the most room that it allows.
const QUOTA_BYTES: u64 = 8 << 30;

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = 2)]
    pairs: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "bytes", tag = 5)]
    value: Bytes,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

pub struct Etcd {
    endpoints: Vec<String>,
    processes: Vec<Running>,
}

impl Etcd {
    pub async fn start(program: &Path, directory: &Path, base_port: u16) -> anyhow::Result<Etcd> {
        let url = |port: u16| format!("http://127.0.0.1:{}", base_port + port);
        let members: Vec<String> = (0..NODES).map(|node| format!("etcd{node}={}", url(10 + node))).collect();
        let mut processes = Vec::new();
        for node in 0..NODES {
            let name = format!("etcd{node}");
            let mut command = Command::new(program);
            command
                .args(["--name", &name, "--initial-cluster", &members.join(","), "--data-dir"])
                .arg(directory.join(&name));
            command.args(["--listen-client-urls", &url(node), "--advertise-client-urls", &url(node)]);
            command.args([
                "--listen-peer-urls",
                &url(10 + node),
                "--initial-advertise-peer-urls",
                &url(10 + node),
            ]);
            command.args(["--quota-backend-bytes", &QUOTA_BYTES.to_string(), "--log-level", "error"]);
            command.stderr(File::create(directory.join(format!("{name}.log")))?);
            processes.push(Running(command.spawn().context("cannot run etcd")?));
        }
        let etcd = Etcd { endpoints: (0..NODES).map(url).collect(), processes };
        for _ in 0..100 {
            if let Ok(Ok(_)) =
                tokio::time::timeout(Duration::from_secs(1), etcd.connect(Role::Leader, 1)).await
            {
                return Ok(etcd);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        bail!("etcd did not start")
    }

    /// Returns the position of a node that has a role now.
    async fn find(&self, role: Role) -> anyhow::Result<usize> {
        for (position, url) in self.endpoints.iter().enumerate() {
            let channel = Channel::from_shared(url.clone())?.connect_lazy();
            let status: StatusResponse = call(&channel, "/etcdserverpb.Maintenance/Status", ()).await?;
            if status.header.is_some_and(|header| header.member_id == status.leader) == (role == Role::Leader)
            {
                return Ok(position);
            }
        }
        bail!("etcd has no leader")
    }
}

async fn call<T: Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    request: impl Message + 'static,
) -> anyhow::Result<T> {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await?;
    Ok(grpc
        .unary(tonic::Request::new(request), PathAndQuery::from_static(path), ProstCodec::default())
        .await?
        .into_inner())
}

/// A leader that is told to stop after its peers waits seven seconds for one to take over.
impl Drop for Etcd {
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(|process| _ = process.0.kill());
    }
}

impl Cluster for Etcd {
    type Client = Channel;

    /// etcd drops a write that was on its way to the old leader, and takes seven seconds to say so.
    const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(50);

    async fn leader(&self) -> anyhow::Result<Pid> {
        Ok(Pid::from_child(&self.processes[self.find(Role::Leader).await?].0))
    }

    async fn connect(&self, role: Role, clients: usize) -> anyhow::Result<Vec<Channel>> {
        let endpoint = Channel::from_shared(self.endpoints[self.find(role).await?].clone())?;
        Ok((0..clients).map(|_| endpoint.connect_lazy()).collect())
    }
}

impl Client for Channel {
    async fn put(&self, key: String, value: Bytes) -> anyhow::Result<()> {
        call(self, "/etcdserverpb.KV/Put", PutRequest { key, value }).await
    }

    async fn get(&self, key: String) -> anyhow::Result<Bytes> {
        // A string encodes as a message with it as field 1, which here is the key. The read is linearizable.
        let mut response: RangeResponse = call(self, "/etcdserverpb.KV/Range", key).await?;
        Ok(response.pairs.pop().context("a key is missing")?.value)
    }
}
