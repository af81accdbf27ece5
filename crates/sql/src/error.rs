//! Errors and notices, with PostgreSQL's SQLSTATEs.

use std::fmt;

use dolmen_store::Error as StoreError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// SQLSTATEs, under PostgreSQL's names for them.
pub(crate) mod code {
    pub const SUCCESSFUL_COMPLETION: &str = "00000";
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const TRANSACTION_RESOLUTION_UNKNOWN: &str = "08007";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub const CARDINALITY_VIOLATION: &str = "21000";
    pub const STRING_DATA_RIGHT_TRUNCATION: &str = "22001";
    pub const NUMERIC_VALUE_OUT_OF_RANGE: &str = "22003";
    pub const NULL_VALUE_NOT_ALLOWED: &str = "22004";
    pub const INVALID_DATETIME_FORMAT: &str = "22007";
    pub const DATETIME_FIELD_OVERFLOW: &str = "22008";
    pub const INVALID_TIME_ZONE_DISPLACEMENT_VALUE: &str = "22009";
    pub const SUBSTRING_ERROR: &str = "22011";
    pub const DIVISION_BY_ZERO: &str = "22012";
    pub const INVALID_REGULAR_EXPRESSION: &str = "2201B";
    pub const INVALID_ARGUMENT_FOR_LOGARITHM: &str = "2201E";
    pub const INVALID_ARGUMENT_FOR_POWER_FUNCTION: &str = "2201F";
    pub const INVALID_ROW_COUNT_IN_LIMIT_CLAUSE: &str = "2201W";
    pub const INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE: &str = "2201X";
    pub const CHARACTER_NOT_IN_REPERTOIRE: &str = "22021";
    pub const INVALID_PARAMETER_VALUE: &str = "22023";
    pub const INVALID_ESCAPE_SEQUENCE: &str = "22025";
    pub const ARRAY_SUBSCRIPT_ERROR: &str = "2202E";
    pub const INVALID_TEXT_REPRESENTATION: &str = "22P02";
    pub const INVALID_BINARY_REPRESENTATION: &str = "22P03";
    pub const BAD_COPY_FILE_FORMAT: &str = "22P04";
    pub const UNTRANSLATABLE_CHARACTER: &str = "22P05";
    pub const NOT_NULL_VIOLATION: &str = "23502";
    pub const UNIQUE_VIOLATION: &str = "23505";
    pub const ACTIVE_SQL_TRANSACTION: &str = "25001";
    pub const READ_ONLY_SQL_TRANSACTION: &str = "25006";
    pub const NO_ACTIVE_SQL_TRANSACTION: &str = "25P01";
    pub const IN_FAILED_SQL_TRANSACTION: &str = "25P02";
    pub const IDLE_IN_TRANSACTION_SESSION_TIMEOUT: &str = "25P03";
    pub const INVALID_SQL_STATEMENT_NAME: &str = "26000";
    pub const INVALID_AUTHORIZATION_SPECIFICATION: &str = "28000";
    pub const INVALID_PASSWORD: &str = "28P01";
    pub const DEPENDENT_OBJECTS_STILL_EXIST: &str = "2BP01";
    pub const INVALID_CURSOR_NAME: &str = "34000";
    pub const INVALID_CATALOG_NAME: &str = "3D000";
    pub const INVALID_SCHEMA_NAME: &str = "3F000";
    pub const SERIALIZATION_FAILURE: &str = "40001";
    pub const DEADLOCK_DETECTED: &str = "40P01";
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub const SYNTAX_ERROR: &str = "42601";
    pub const INVALID_NAME: &str = "42602";
    pub const DUPLICATE_COLUMN: &str = "42701";
    pub const AMBIGUOUS_COLUMN: &str = "42702";
    pub const UNDEFINED_COLUMN: &str = "42703";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const DUPLICATE_ALIAS: &str = "42712";
    pub const AMBIGUOUS_FUNCTION: &str = "42725";
    pub const GROUPING_ERROR: &str = "42803";
    pub const DATATYPE_MISMATCH: &str = "42804";
    pub const WRONG_OBJECT_TYPE: &str = "42809";
    pub const CANNOT_COERCE: &str = "42846";
    pub const UNDEFINED_FUNCTION: &str = "42883";
    pub const UNDEFINED_TABLE: &str = "42P01";
    pub const UNDEFINED_PARAMETER: &str = "42P02";
    pub const DUPLICATE_CURSOR: &str = "42P03";
    pub const DUPLICATE_PREPARED_STATEMENT: &str = "42P05";
    pub const DUPLICATE_SCHEMA: &str = "42P06";
    pub const DUPLICATE_TABLE: &str = "42P07";
    pub const INVALID_COLUMN_REFERENCE: &str = "42P10";
    pub const INVALID_TABLE_DEFINITION: &str = "42P16";
    pub const INDETERMINATE_DATATYPE: &str = "42P18";
    pub const INVALID_RECURSION: &str = "42P19";
    pub const WINDOWING_ERROR: &str = "42P20";
    pub const INSUFFICIENT_RESOURCES: &str = "53000";
    pub const DISK_FULL: &str = "53100";
    pub const OUT_OF_MEMORY: &str = "53200";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
    pub const STATEMENT_TOO_COMPLEX: &str = "54001";
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: &str = "55000";
    pub const CANT_CHANGE_RUNTIME_PARAM: &str = "55P02";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub const QUERY_CANCELED: &str = "57014";
    pub const ADMIN_SHUTDOWN: &str = "57P01";
    pub const INTERNAL_ERROR: &str = "XX000";
    /// Never sent. A query that was run inline has turned out to be long.
    pub const OUT_OF_FUEL: &str = "XX0F0";
}

/// Returns an error with a SQLSTATE from [`code`] and a formatted message.
macro_rules! error {
    ($code:ident, $($message:tt)*) => {
        $crate::error::Error::new($crate::error::code::$code, format!($($message)*))
    };
}

/// Returns from the function with such an error.
macro_rules! fail {
    ($($error:tt)*) => {
        return Err(error!($($error)*))
    };
}

/// Refuses a construct by name.
macro_rules! unsupported {
    ($($construct:tt)*) => {
        fail!(FEATURE_NOT_SUPPORTED, "{} is not supported", format!($($construct)*))
    };
}

/// An error or a notice.
#[derive(Debug)]
pub(crate) struct Error(Box<Report>);

#[derive(Debug)]
pub(crate) struct Report {
    pub code: &'static str,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Where it happened, such as a line of COPY.
    pub place: Option<String>,
    /// Whether the session ends with it.
    pub is_fatal: bool,
    /// The store's error, if that is the cause.
    pub cause: Option<StoreError>,
}

/// A message quotes its input, which may be a whole payload.
const MESSAGE_BYTES_MAX: usize = 2000;

impl Error {
    pub fn new(code: &'static str, mut message: String) -> Error {
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        let (detail, hint, place) = (None, None, None);
        Error(Box::new(Report { code, message, detail, hint, place, is_fatal: false, cause: None }))
    }

    pub fn with_detail(mut self, detail: impl fmt::Display) -> Error {
        self.0.detail = Some(detail.to_string());
        self
    }

    pub fn with_hint(mut self, hint: &str) -> Error {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn at(mut self, place: String) -> Error {
        self.0.place = Some(place);
        self
    }

    pub fn fatal(mut self) -> Error {
        self.0.is_fatal = true;
        self
    }
}

impl std::ops::Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

/// Druid runs a transaction again only after classes 08 and 53, so all that a retry can mend is in those.
impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Error {
        let mut error = match &cause {
            StoreError::OutcomeUnknown(_) => error!(TRANSACTION_RESOLUTION_UNKNOWN, "{cause}").fatal(),
            StoreError::Unavailable(_) | StoreError::Storage(_) => {
                error!(CONNECTION_FAILURE, "{cause}").fatal()
            }
            StoreError::Conflict | StoreError::LocksLost | StoreError::TableReplaced => {
                error!(CONNECTION_FAILURE, "{cause}")
            }
            StoreError::DiskFull => error!(DISK_FULL, "{cause}"),
            StoreError::Ended => error!(ADMIN_SHUTDOWN, "{cause}").fatal(),
            StoreError::Overloaded(_) => error!(INSUFFICIENT_RESOURCES, "{cause}"),
            // Druid compares this whole message, so it may have no detail and no hint.
            StoreError::ConcurrentUpdate => error!(SERIALIZATION_FAILURE, "{cause}"),
            StoreError::Deadlock => error!(DEADLOCK_DETECTED, "{cause}"),
            StoreError::LockTimeout => error!(LOCK_NOT_AVAILABLE, "{cause}"),
            StoreError::DuplicateKey { index, key, .. } => {
                error!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{index}\"")
                    .with_detail(format!("Key {key} already exists."))
            }
            StoreError::NoSuchTable(name) => error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"),
            StoreError::AlreadyExists(what) if what.starts_with("column") => {
                error!(DUPLICATE_COLUMN, "{cause}")
            }
            StoreError::AlreadyExists(_) => error!(DUPLICATE_TABLE, "{cause}"),
            StoreError::NoSuchColumn { .. } => error!(UNDEFINED_COLUMN, "{cause}"),
            StoreError::TooLarge { .. } => error!(PROGRAM_LIMIT_EXCEEDED, "{cause}"),
            StoreError::Invalid(_) | StoreError::Trimmed(_) => error!(FEATURE_NOT_SUPPORTED, "{cause}"),
        };
        error.0.cause = Some(cause);
        error
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        error!(CONNECTION_FAILURE, "the connection failed: {error}").fatal()
    }
}

impl From<jiff::Error> for Error {
    fn from(_: jiff::Error) -> Error {
        error!(DATETIME_FIELD_OVERFLOW, "date/time value out of range")
    }
}
