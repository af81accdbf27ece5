//! The console: pages for a browser, and the gRPC services as JSON for those pages to call.
//!
//! The pages are the plain JavaScript modules in `web/`, served as they are. They hold no privilege of their own:
//! each call carries the user's token, and goes through the very handler that the command line reaches.

mod calls;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

pub use self::calls::{call, refusal};

/// Scripts and styles come from the node alone, and no text can be turned into markup. Calls may go to other nodes.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src http: https:; \
    form-action 'none'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Lists files of `web/` that have one media type, each with its path and its text.
macro_rules! web {
    ($type:expr; $($name:literal),*) => {
        [$((concat!("/console/", $name), $type, include_str!(concat!("../web/", $name)))),*]
    };
}

/// Returns the routes of the console's files.
pub fn files() -> Router {
    let files = [
        &[("/", "text/html; charset=utf-8", include_str!("../web/index.html"))][..],
        &web!("text/css; charset=utf-8"; "console.css"),
        &web!("image/svg+xml"; "icon.svg"),
        &web!(SCRIPT; "main.js", "api.js", "status.js", "dom.js", "format.js", "parts.js"),
        &web!(SCRIPT; "chart.js", "timeline.js", "diff.js", "undo.js", "editor.js"),
        &web!(SCRIPT; "pages/cluster.js", "pages/datasources.js", "pages/compaction.js", "pages/history.js"),
        &web!(SCRIPT; "pages/rules.js", "pages/tasks.js", "pages/iceberg.js", "pages/storage.js", "pages/sql.js"),
    ];
    files.concat().into_iter().fold(Router::new(), |routes, (path, media_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get((headers, text)))
    })
}

/// Opens routes to a page that another node served, so that it outlives that node.
///
/// Every origin is let in. That gives a foreign page nothing, since no cookie stands for the token.
pub fn for_any_node(routes: Router) -> Router {
    routes.route_layer(middleware::from_fn(async |request: Request, next: Next| -> Response {
        let headers = [
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization"),
            (header::ACCESS_CONTROL_MAX_AGE, "600"),
        ];
        match *request.method() {
            Method::OPTIONS => (headers, StatusCode::NO_CONTENT).into_response(),
            _ => (headers, next.run(request).await).into_response(),
        }
    }))
}
