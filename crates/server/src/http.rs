//! Health checks, which are open, and metrics, which need a token.

use std::fmt::Write;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum_server::tls_rustls::RustlsConfig;
use dolmen_backup::control;
use tokio::net::TcpListener;

use crate::grpc::{Failure, bearer_token};
use crate::node::Node;

type Page = Result<String, (StatusCode, String)>;

pub(crate) async fn serve(node: Arc<Node>, listener: TcpListener) -> io::Result<()> {
    let tls = node.config.tls.clone();
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    let service = routes.with_state(node).into_make_service();
    let listener = listener.into_std()?;
    match tls {
        Some(tls) => {
            let config = RustlsConfig::from_pem(tls.certificate, tls.key).await?;
            axum_server::from_tcp_rustls(listener, config)?.serve(service).await
        }
        None => axum_server::from_tcp(listener)?.serve(service).await,
    }
}

fn refusal(failure: Failure) -> (StatusCode, String) {
    let is_about_token = matches!(failure, Failure::Unauthenticated(_));
    (
        if is_about_token { StatusCode::UNAUTHORIZED } else { StatusCode::SERVICE_UNAVAILABLE },
        format!("{failure}\n"),
    )
}

async fn ready(State(node): State<Arc<Node>>) -> Page {
    node.readiness().map_err(refusal)?;
    Ok("ready\n".into())
}

async fn metrics(State(node): State<Arc<Node>>, headers: HeaderMap) -> Page {
    node.authenticate(bearer_token(&headers)).await.map_err(refusal)?;
    let store = node.store().map_err(refusal)?;
    let (replica, counters) = (store.replica(), store.counters());
    let progress = replica.progress();
    let leads = replica.leadership().is_some_and(|leadership| leadership.node == replica.id());
    let metrics = [
        ("ready", "Whether the node can serve.", u64::from(store.health().is_ok())),
        ("leader", "Whether the node leads.", u64::from(leads)),
        ("term", "The Raft term.", progress.term),
        ("committed_revision", "The last revision known to be committed.", progress.committed),
        ("applied_revision", "The last revision applied.", progress.applied),
        (
            "commits_total",
            "Commits through this node that took effect.",
            counters.commits.load(Ordering::Relaxed),
        ),
        (
            "failed_commits_total",
            "Commits that were refused.",
            counters.failed_commits.load(Ordering::Relaxed),
        ),
        (
            "unknown_commits_total",
            "Commits whose outcome is unknown.",
            counters.unknown_commits.load(Ordering::Relaxed),
        ),
        (
            "deadlocks_total",
            "Transactions that ended in a deadlock.",
            counters.deadlocks.load(Ordering::Relaxed),
        ),
    ];
    let reader = store.peek();
    let backup = control::status(store, &reader, &store.reports().await);
    let history_bytes = reader.history_bytes();
    let recovery = [
        ("history_bytes", "The size of history, before compression.", history_bytes as f64),
        (
            "backup_configured",
            "Whether there is a continuous backup.",
            control::url(store, &reader).is_some().into(),
        ),
        (
            "backup_healthy",
            "Whether it keeps up, and nothing about it fails.",
            (backup.state == control::RUNNING).into(),
        ),
        (
            "backup_lag_seconds",
            "All that was acknowledged this long ago can be restored. It is infinite if that is not known.",
            backup.lag_seconds.unwrap_or(f64::INFINITY),
        ),
    ];
    let metrics = metrics.map(|(name, help, value)| (name, help, value as f64)).into_iter().chain(recovery);
    Ok(metrics.fold(String::new(), |mut page, (name, help, value)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let value = if value.is_finite() { value.to_string() } else { "+Inf".into() };
        _ = writeln!(page, "# HELP dolmen_{name} {help}\n# TYPE dolmen_{name} {kind}\ndolmen_{name} {value}");
        page
    }))
}
