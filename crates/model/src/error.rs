//! The one error type of the model.

use std::fmt::Display;

use crate::Interval;

/// The result of a function of the model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an input was refused. The same input always gets the same error, so a retry never helps.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A single value is malformed.
    #[error("invalid {what} {value:?}: {cause}")]
    Value {
        /// What the value should have been, such as `interval`.
        what: &'static str,
        /// The value, shortened if it is long.
        value: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A JSON document is malformed.
    #[error("invalid {what}: {cause}")]
    Payload {
        /// What the document should have been, such as `segment payload`.
        what: &'static str,
        /// What is wrong with it, and where.
        cause: String,
    },
    /// The answer would take too many buckets to work out.
    #[error("granularity {granularity} needs more than {limit} buckets to cover {interval}")]
    TooManyBuckets {
        /// The granularity.
        granularity: String,
        /// The time that would have to be stepped through.
        interval: Interval,
        /// The most buckets allowed.
        limit: usize,
    },
    /// The existing segments leave no id to allocate.
    #[error("cannot allocate a segment in {interval}: {cause}")]
    Allocation {
        /// The interval that was asked for.
        interval: Interval,
        /// What stands in the way.
        cause: String,
    },
    /// An appended segment cannot be carried over to a replace's version.
    #[error("cannot upgrade segment {id}: {cause}")]
    Upgrade {
        /// The id of the appended or pending segment.
        id: String,
        /// What stands in the way.
        cause: String,
    },
}

impl Error {
    pub(crate) fn value(what: &'static str, value: &str, cause: impl Display) -> Error {
        const SHOWN_CHARS_MAX: usize = 300;
        let mut shown: String = value.chars().take(SHOWN_CHARS_MAX).collect();
        if shown.len() < value.len() {
            shown.push_str("...");
        }
        Error::Value { what, value: shown, cause: cause.to_string() }
    }

    pub(crate) fn payload(what: &'static str, cause: impl Display) -> Error {
        Error::Payload { what, cause: cause.to_string() }
    }
}
