//! Credentials on every port, and TLS.

use std::io::{Read, Write};

use dolmen_client::proto::METHOD_PATHS;
use dolmen_client::{Client, Code};
use dolmen_raft::{GrpcTransport, Hello, Identity, Lane, Transport};
use futures::StreamExt;
use tonic::codegen::http::uri::PathAndQuery;

use crate::support::{Cluster, SECRET, TOKEN, assert_refused, dolmen, get, succeeded};

fn http_get(address: &str, path: &str, token: &str) -> String {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[tokio::test]
async fn every_port_asks_for_its_own_credential() {
    let cluster = Cluster::new();
    let cluster_id = cluster
        .client_of(&[1])
        .read(dolmen_client::proto::GetClusterStatusRequest::default())
        .await
        .unwrap()
        .cluster_id;
    let channel = tonic::transport::Channel::from_shared(format!("http://{}", cluster.endpoint(1))).unwrap();
    let mut grpc = tonic::client::Grpc::new(channel.connect().await.unwrap());
    for path in METHOD_PATHS {
        grpc.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let answer = grpc.unary(tonic::Request::new(()), PathAndQuery::from_static(path), codec).await;
        assert_eq!(answer.unwrap_err().code(), Code::Unauthenticated, "{path}");
    }
    let with_secret = Client::new([cluster.endpoint(1)], SECRET).unwrap();
    assert_eq!(with_secret.read(get("any")).await.unwrap_err().status().code(), Code::Unauthenticated);

    let identity = Identity { cluster: cluster_id, node: 2, members: Default::default() };
    for (secret, is_accepted) in [(SECRET, true), (TOKEN, false)] {
        let hello = Hello::new(&identity, 1, Lane::Calls);
        let transport = GrpcTransport::new(secret.into(), None);
        let connecting =
            transport.connect(&cluster.ports.address(41), hello, futures::stream::empty().boxed());
        assert_eq!(connecting.await.is_ok(), is_accepted);
    }

    let http = cluster.ports.address(21);
    assert!(http_get(&http, "/readyz", "").contains(" 200 "));
    assert!(http_get(&http, "/metrics", SECRET).contains(" 401 "));
    assert!(http_get(&http, "/metrics", TOKEN).contains("dolmen_failed_commits_total 0"));
}

#[test]
fn listening_beyond_loopback_without_tls_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    for flag in ["--listen", "--http-listen", "--sql-listen", "--peer-listen"] {
        let mut serve = dolmen();
        serve.args(["serve", "--cluster-secret", SECRET, flag, "0.0.0.0:1", "--data-dir"]);
        assert_refused(serve.arg(directory.path().join("data")), "--allow-plaintext");
    }
    assert!(!directory.path().join("data").exists());
}

#[test]
fn a_cluster_runs_over_tls() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    for name in ["ours", "theirs"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        std::fs::write(path(name), made.cert.pem()).unwrap();
        std::fs::write(path(&format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    }
    let cluster = Cluster::empty(&[
        "--tls-cert",
        &path("ours"),
        "--tls-key",
        &path("ours.key"),
        "--tls-ca",
        &path("ours"),
    ]);
    let run = |arguments: &[&str]| {
        succeeded(cluster.command(arguments).env("DOLMEN_TLS_CA", path("ours")).output().unwrap())
    };
    run(&["cluster", "init", "--new"]);
    assert_eq!(run(&["cluster", "status"]).matches("follower").count(), 2);
    cluster.refuses(&["cluster", "status", "--patience", "0s", "--tls-ca", &path("theirs")], "certificate");
    cluster.refuses(&["cluster", "status", "--patience", "0s"], "no answer");
    // A frozen node accepts the connection, and never finishes the handshake.
    cluster.signal(1, rustix::process::Signal::STOP);
    assert!(run(&["cluster", "status"]).contains("unreachable"));
}
