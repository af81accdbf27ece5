//! Lets users into the Iceberg REST catalog.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, Response};
use dolmen_iceberg::catalog::{self, Refusal};
use dolmen_store::Role;

use crate::grpc::{Failure, bearer_token};
use crate::node::Node;

/// Answers a request whose path has lost its `/iceberg`.
pub(crate) async fn answer(State(node): State<Arc<Node>>, request: Request<Body>) -> Response<Body> {
    let has_key = request.headers().contains_key("idempotency-key");
    admit_and_answer(&node, request).await.unwrap_or_else(|refusal| {
        if refusal.is_storage_error {
            node.report_storage_error(refusal.message().into());
        }
        let refusal = if has_key { refusal.for_retry() } else { refusal };
        refusal.into_response()
    })
}

async fn admit_and_answer(node: &Node, request: Request<Body>) -> Result<Response<Body>, Refusal> {
    let (head, body) = request.into_parts();
    let refuse = |failure: Failure| match failure {
        Failure::Unauthenticated(_) => Refusal::new(401, "NotAuthorizedException", failure),
        _ => Refusal::unavailable(failure),
    };
    let (_ticket, body) = node.admission.admit(tonic::body::Body::new(body)).map_err(refuse)?;
    let user = node.authenticate(bearer_token(&head.headers), Role::ReadOnly).await.map_err(refuse)?;
    let request = Request::from_parts(head, Body::new(body));
    catalog::answer(node.store().map_err(refuse)?, &node.warehouses, &user, request).await
}
