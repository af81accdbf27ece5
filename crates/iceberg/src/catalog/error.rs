//! Errors as the REST API gives them. Java's client goes by their types, and its tests by their words.

use axum::body::Body;
use axum::http::{Response, header};
use dolmen_store::Error as StoreError;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(super) type Result<T, E = Refusal> = std::result::Result<T, E>;

const UNKNOWN: &str = "CommitStateUnknownException";

/// Why a call failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub(super) code: u16,
    pub(super) r#type: String,
    pub(super) message: String,
    /// Whether the node's own disk has failed, at which the node must stop.
    #[serde(skip)]
    pub is_storage_error: bool,
}

impl Refusal {
    /// Returns an error with a status code, and the name of the exception that stands for it.
    pub fn new(code: u16, r#type: &str, message: impl ToString) -> Refusal {
        Refusal { code, r#type: r#type.into(), message: message.to_string(), is_storage_error: false }
    }

    /// Says that nothing was done, and that another node or a later call may succeed.
    pub fn unavailable(cause: impl ToString) -> Refusal {
        Refusal::new(503, "ServiceUnavailableException", cause)
    }

    /// Says that a write may have happened. Clients take a 409, and older ones a 503, as leave to delete its files.
    pub(super) fn unknown(cause: impl ToString) -> Refusal {
        Refusal::new(500, UNKNOWN, cause)
    }

    /// Returns the error for a call with an `Idempotency-Key`, which is never told that nothing was done. An earlier
    /// call with that key may have committed, and a node that is unavailable cannot tell.
    pub fn for_retry(self) -> Refusal {
        if self.code == 503 { Refusal { code: 500, r#type: UNKNOWN.into(), ..self } } else { self }
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.r#type == UNKNOWN
    }

    pub(super) fn bad(cause: impl ToString) -> Refusal {
        Refusal::new(400, "BadRequestException", cause)
    }

    pub(super) fn exists(message: String) -> Refusal {
        Refusal::new(409, "AlreadyExistsException", message)
    }

    pub(super) fn conflict(message: String) -> Refusal {
        Refusal::new(409, "CommitFailedException", message)
    }

    /// Returns what is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns the answer to send.
    pub fn into_response(self) -> Response<Body> {
        let mut response =
            Response::builder().status(self.code).header(header::CONTENT_TYPE, "application/json");
        if self.code == 503 {
            response = response.header(header::RETRY_AFTER, 1);
        }
        response.body(json!({"error": self}).to_string().into()).expect("the status and headers are valid")
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Refusal {
        match error {
            StoreError::OutcomeUnknown(_) => Refusal::unknown(error),
            StoreError::Invalid(_) | StoreError::TooLarge { .. } => Refusal::bad(error),
            StoreError::Storage(_) => Refusal { is_storage_error: true, ..Refusal::unavailable(error) },
            _ => Refusal::unavailable(error),
        }
    }
}

impl From<dolmen_objects::Error> for Refusal {
    fn from(error: dolmen_objects::Error) -> Refusal {
        match error {
            dolmen_objects::Error::Refused(_) => Refusal::bad(error),
            dolmen_objects::Error::NotFound(location) => Refusal::new(
                404,
                "NotFoundException",
                format!("Failed to open input stream for file: {location}"),
            ),
            dolmen_objects::Error::Failed(_) => {
                Refusal::new(500, "ServiceFailureException", format!("the warehouse failed: {error}"))
            }
        }
    }
}

impl From<iceberg::Error> for Refusal {
    fn from(error: iceberg::Error) -> Refusal {
        Refusal::new(400, "IllegalArgumentException", error.message())
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Refusal {
        Refusal::bad(error)
    }
}
