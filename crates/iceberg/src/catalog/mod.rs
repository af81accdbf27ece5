//! The REST catalog.
//!
//! A table or a view is a row that points at its current metadata file. A commit reads that row, writes the next
//! file, and changes the row in one transaction. The `iceberg` crate reads clocks and makes random ids, which is
//! why it runs before the log and only the pointer goes through it.

mod commit;
mod create;
mod error;
mod namespaces;
mod purge;
mod reads;
mod responses;
mod routes;
mod rows;
mod writes;
mod writing;

use axum::body::Body;
use axum::http::{Request, Response};
use dolmen_store::{Reader, Role, Store, User};

pub use self::error::Refusal;
use self::routes::Route;
pub use self::rows::list_tables;
pub(crate) use self::rows::{Ident, Kind, Namespace, pointer};
use crate::Files;

/// A call by a user whose token has been checked.
struct Call<'a> {
    store: &'a Store,
    files: &'a Files,
    user: &'a User,
}

impl Call<'_> {
    /// Checks the user's role in a state that is newer than the one that let them in.
    fn check(&self, reader: &Reader, needed: Role) -> Result<(), Refusal> {
        match reader.role_of(self.user) {
            None => Err(Refusal::new(401, "NotAuthorizedException", "the token is not valid")),
            Some(role) if role < needed => {
                let cause = format!(
                    "this needs the role {}, and user {} is {}",
                    needed.name(),
                    self.user.name,
                    role.name()
                );
                Err(Refusal::new(403, "ForbiddenException", cause))
            }
            Some(_) => Ok(()),
        }
    }
}

/// Answers a request whose path starts with `/v1/`.
pub async fn answer(
    store: &Store,
    files: &Files,
    user: &User,
    request: Request<Body>,
) -> Result<Response<Body>, Refusal> {
    let (call, (head, body)) = (Call { store, files, user }, request.into_parts());
    match routes::find(&head.method, head.uri.path())? {
        Route::Read(read) => reads::answer(&call, read, &head).await,
        Route::Write(write) => writes::answer(&call, write, &head, body).await,
    }
}
