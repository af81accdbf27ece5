//! Health checks and the console's files, which are open; its calls, metrics and the Iceberg catalog, which need a token.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use dolmen_store::Role;

use crate::grpc::{Failure, Services, bearer_token};
use crate::metrics;
use crate::node::Node;
use crate::port::Port;

type Page = Result<String, (StatusCode, String)>;

pub(crate) async fn serve(node: Arc<Node>, services: Services, port: Port) -> io::Result<()> {
    let calls = Router::new().nest_service("/api", post(call).with_state((node.clone(), services)));
    #[cfg(feature = "iceberg")]
    let calls =
        calls.nest_service("/iceberg", axum::routing::any(crate::catalog::answer).with_state(node.clone()));
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(node);
    axum::serve(port, routes.merge(dolmen_console::files()).merge(dolmen_console::for_any_node(calls))).await
}

/// The service checks the token again, and the role. This check keeps a stranger's request from being read.
async fn call(State((node, services)): State<(Arc<Node>, Services)>, request: Request) -> Response {
    match node.authenticate(bearer_token(request.headers()), Role::ReadOnly).await {
        Ok(_) => dolmen_console::call(services, request).await,
        Err(failure) => dolmen_console::refusal(&failure.status()),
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
    node.authenticate(bearer_token(&headers), Role::ReadOnly).await.map_err(refusal)?;
    let page = metrics::page(node.store().map_err(refusal)?, node.config.tls.as_ref()).await;
    page.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")))
}
