//! The parameters of `SET` and `SHOW`.

use std::collections::BTreeMap;
use std::time::Duration;

use dolmen_store::Isolation;
use jiff::tz::TimeZone;

use crate::catalog::PUBLIC;
use crate::error::Result;
use crate::types::{Style, text, time};

/// `pg_dump` refuses a server that is newer than itself, so this is the oldest release in wide use.
pub const VERSION: &str = concat!("14.0 (Dolmen ", env!("CARGO_PKG_VERSION"), ")");

pub struct Parameter {
    pub name: &'static str,
    pub default: &'static str,
    values: Values,
}

enum Values {
    Fixed,
    /// Any text. Where nothing else reads such a parameter, it tunes something that Dolmen does not have.
    Any,
    /// PostgreSQL has other values, which are not supported.
    OneOf(&'static [&'static str]),
    Flag,
    Milliseconds,
}

const ISOLATION: &str = "transaction_isolation";
const READ_ONLY: &str = "transaction_read_only";
const LEVELS: Values = Values::OneOf(&["read committed", "repeatable read", "read uncommitted"]);

/// The parameters whose changes the client is told of.
pub const REPORTED: [&str; 11] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "server_encoding",
    "server_version",
    "standard_conforming_strings",
    "TimeZone",
];

const fn parameter(name: &'static str, default: &'static str, values: Values) -> Parameter {
    Parameter { name, default, values }
}

pub static PARAMETERS: &[Parameter] = &[
    parameter(ISOLATION, "read committed", LEVELS),
    parameter(READ_ONLY, "off", Values::Flag),
    parameter("application_name", "", Values::Any),
    parameter("bytea_output", "hex", Values::OneOf(&["hex", "escape"])),
    parameter("check_function_bodies", "on", Values::Flag),
    parameter("client_encoding", "UTF8", Values::OneOf(&["UTF8", "UTF-8", "UNICODE", "SQL_ASCII"])),
    parameter(
        "client_min_messages",
        "notice",
        Values::OneOf(&["debug1", "log", "notice", "warning", "error"]),
    ),
    parameter(
        "DateStyle",
        "ISO, MDY",
        Values::OneOf(&["ISO, MDY", "ISO", "ISO,MDY", "ISO, DMY", "ISO, YMD"]),
    ),
    parameter("default_table_access_method", "heap", Values::OneOf(&["heap"])),
    parameter("default_tablespace", "", Values::OneOf(&["", "pg_default"])),
    parameter("default_transaction_isolation", "read committed", LEVELS),
    parameter("default_transaction_read_only", "off", Values::Flag),
    parameter("default_with_oids", "off", Values::OneOf(&["off", "false"])),
    parameter("enable_seqscan", "on", Values::Flag),
    parameter("escape_string_warning", "on", Values::Flag),
    parameter("extra_float_digits", "1", Values::OneOf(&["1", "2", "3"])),
    parameter("idle_in_transaction_session_timeout", "10min", Values::Milliseconds),
    parameter("in_hot_standby", "off", Values::Fixed),
    parameter("integer_datetimes", "on", Values::Fixed),
    parameter("IntervalStyle", "postgres", Values::OneOf(&["postgres"])),
    parameter("is_superuser", "off", Values::Fixed),
    parameter("jit", "off", Values::Flag),
    parameter("lc_collate", "C", Values::Fixed),
    parameter("lc_ctype", "C", Values::Fixed),
    parameter("lock_timeout", "1min", Values::Milliseconds),
    parameter("maintenance_work_mem", "64MB", Values::Any),
    parameter("max_connections", "4096", Values::Fixed),
    parameter("max_identifier_length", "63", Values::Fixed),
    parameter("max_index_keys", "32", Values::Fixed),
    parameter("password_encryption", "scram-sha-256", Values::OneOf(&["scram-sha-256"])),
    parameter("row_security", "on", Values::Flag),
    parameter("search_path", "\"$user\", public", Values::Any),
    parameter("server_encoding", "UTF8", Values::Fixed),
    parameter("server_version", VERSION, Values::Fixed),
    parameter("server_version_num", "140000", Values::Fixed),
    parameter("standard_conforming_strings", "on", Values::OneOf(&["on"])),
    parameter("statement_timeout", "0", Values::Milliseconds),
    parameter("synchronize_seqscans", "on", Values::Flag),
    // Whatever this says, a commit waits for a majority's disks.
    parameter("synchronous_commit", "on", Values::Any),
    parameter("TimeZone", "UTC", Values::Any),
    parameter("transaction_deferrable", "off", Values::Flag),
    parameter("transaction_timeout", "0", Values::OneOf(&["0"])),
    parameter("work_mem", "4MB", Values::Any),
    parameter("xmloption", "content", Values::Any),
];

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];

fn milliseconds(text: &str) -> Option<u64> {
    let (number, unit) = text
        .trim()
        .split_at(text.trim().find(|it: char| it.is_ascii_alphabetic()).unwrap_or(text.trim().len()));
    let factor = if unit.is_empty() { 1 } else { UNITS.iter().find(|(name, _)| *name == unit)?.1 };
    let total = (number.trim().parse::<f64>().ok()? * factor as f64).round();
    (0.0..=f64::from(i32::MAX)).contains(&total).then_some(total as u64)
}

/// Returns a parameter, or `None` for a name with a dot, which anyone may make up.
fn find(name: &str) -> Result<Option<&'static Parameter>> {
    match PARAMETERS.iter().find(|parameter| parameter.name.eq_ignore_ascii_case(name)) {
        None if crate::functions::exists_in_postgresql(&name.to_ascii_lowercase()) => {
            unsupported!("the parameter {name}")
        }
        None if !name.contains('.') => {
            fail!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
        }
        found => Ok(found),
    }
}

/// Returns a parameter's name as `SHOW` heads it.
pub fn heading(name: &str) -> Result<String> {
    Ok(find(name)?.map_or(name, |parameter| parameter.name).into())
}

#[derive(Clone)]
pub struct Settings {
    changed: BTreeMap<String, String>,
    zone: TimeZone,
    // These are read for every statement.
    searches_public: bool,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Settings {
        let (statement_timeout, lock_timeout, idle_timeout) = Default::default();
        let changed = BTreeMap::new();
        Settings {
            changed,
            zone: TimeZone::UTC,
            searches_public: true,
            statement_timeout,
            lock_timeout,
            idle_timeout,
        }
        .derived()
    }
}

impl Settings {
    pub fn get(&self, name: &str) -> Result<String> {
        let parameter = find(name)?;
        let name = parameter.map_or(name, |parameter| parameter.name);
        match self.changed.get(name).map(String::as_str).or(parameter.map(|parameter| parameter.default)) {
            _ if [ISOLATION, READ_ONLY].contains(&name) => Ok(self.of_transaction(name).into()),
            Some(value) => Ok(value.into()),
            None => fail!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\""),
        }
    }

    fn of_transaction(&self, name: &str) -> &str {
        let (default, fallback) = match name {
            ISOLATION => ("default_transaction_isolation", "read committed"),
            _ => ("default_transaction_read_only", "off"),
        };
        self.changed.get(name).or(self.changed.get(default)).map_or(fallback, String::as_str)
    }

    /// Returns these settings with one changed. Without a value, it goes back to what `initial` has.
    pub fn with(&self, name: &str, value: Option<&str>, initial: &Settings) -> Result<Settings> {
        let (parameter, mut settings) = (find(name)?, self.clone());
        let name = parameter.map_or(name, |parameter| parameter.name);
        let Some(value) =
            value.or(initial.changed.get(name).map(String::as_str)).or(parameter.map(|it| it.default))
        else {
            settings.changed.insert(name.into(), String::new());
            return Ok(settings);
        };
        let invalid =
            || error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{value}\"");
        let mut value = match parameter.map_or(&Values::Any, |parameter| &parameter.values) {
            Values::Fixed => fail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed"),
            Values::Any => value.into(),
            Values::Flag => (if text::boolean(value).ok_or_else(invalid)? { "on" } else { "off" }).into(),
            Values::OneOf(known) => {
                match known.iter().find(|known| known.eq_ignore_ascii_case(value.trim_matches('\''))) {
                    Some(&"UTF-8" | &"UNICODE" | &"ISO" | &"ISO,MDY") => known[0].into(),
                    Some(known) => known.to_string(),
                    None => unsupported!("the value \"{value}\" for {name}"),
                }
            }
            Values::Milliseconds => match milliseconds(value).ok_or_else(invalid)? {
                0 => "0".into(),
                total => UNITS
                    .iter()
                    .find(|(_, size)| total % size == 0)
                    .map_or(String::new(), |(unit, size)| format!("{}{unit}", total / size)),
            },
        };
        if name == "TimeZone" {
            // A bare number is hours ahead, which is the other way round from a zone's name.
            let hours = value.parse::<i8>().ok().map(|hours| format!("GMT{:+}", -i32::from(hours)));
            settings.zone = time::zone(hours.as_ref().unwrap_or(&value))?;
            value = settings
                .zone
                .iana_name()
                .filter(|name| name.eq_ignore_ascii_case(&value))
                .map_or(value, Into::into);
        }
        // A new default is for later transactions.
        if let Some(current) =
            name.strip_prefix("default_").filter(|name| [ISOLATION, READ_ONLY].contains(name))
        {
            settings.changed.insert(current.into(), self.of_transaction(current).into());
        }
        settings.changed.insert(name.into(), value);
        Ok(settings.derived())
    }

    /// Returns these settings without what holds for one transaction only.
    pub fn between_transactions(mut self) -> Settings {
        self.changed.retain(|name, _| !name.starts_with("transaction_"));
        self
    }

    fn derived(self) -> Settings {
        let duration =
            |name| milliseconds(&self.get(name).ok()?).filter(|&total| total > 0).map(Duration::from_millis);
        let path = self.get("search_path").unwrap_or_default();
        Settings {
            searches_public: path
                .split(',')
                .any(|schema| schema.trim().trim_matches('"').eq_ignore_ascii_case(PUBLIC)),
            statement_timeout: duration("statement_timeout"),
            lock_timeout: duration("lock_timeout"),
            idle_timeout: duration("idle_in_transaction_session_timeout"),
            ..self
        }
    }

    pub fn searches_public(&self) -> bool {
        self.searches_public
    }

    pub fn style(&self, now: i64) -> Style {
        Style {
            zone: self.zone.clone(),
            now,
            escapes_bytea: self.changed.get("bytea_output").is_some_and(|it| it == "escape"),
        }
    }

    pub fn isolation(&self) -> Isolation {
        if self.of_transaction(ISOLATION) == "repeatable read" {
            Isolation::RepeatableRead
        } else {
            Isolation::ReadCommitted
        }
    }

    pub fn check_writable(&self, what: &str) -> Result<()> {
        if self.of_transaction(READ_ONLY) == "on" {
            fail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {what} in a read-only transaction");
        }
        Ok(())
    }
}
