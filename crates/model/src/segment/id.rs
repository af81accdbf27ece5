//! Segment ids, and the datasource names that they start with.

use std::fmt::{self, Write};

use crate::{Error, Instant, Interval, Result};

/// The parts of a segment id.
///
/// It prints as `datasource_start_end_version`, followed by `_partition` unless that is 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    /// The name of the datasource.
    pub data_source: String,
    /// The time that the segment covers.
    pub interval: Interval,
    /// The version.
    pub version: String,
    /// The partition number.
    pub partition: u32,
}

impl SegmentId {
    /// Splits an id into its parts. The datasource is needed because its name may contain `_`.
    ///
    /// A version may contain `_` too. As in Druid, a positive number at the end is taken as the partition.
    pub fn parse(data_source: &str, id: &str) -> Result<SegmentId> {
        let invalid = |cause: &str| Error::value("segment id", id, cause);
        let Some(rest) = id.strip_prefix(data_source).and_then(|rest| rest.strip_prefix('_')) else {
            return Err(invalid(&format!("it does not belong to datasource {data_source:?}")));
        };
        let mut parts = rest.splitn(3, '_');
        let (Some(start), Some(end), Some(tail)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(invalid("expected datasource_start_end_version"));
        };
        let time = |text: &str| {
            let exact = text.parse::<Instant>().ok().filter(|instant| instant.to_string() == text);
            exact.ok_or_else(|| invalid(&format!("{text:?} is not a time such as 2024-01-31T00:00:00.000Z")))
        };
        let interval =
            Interval::new(time(start)?, time(end)?).map_err(|_| invalid("it ends before it starts"))?;
        let numbered = tail.rsplit_once('_').and_then(|(version, number)| {
            let partition = number.parse::<i32>().ok().filter(|&n| n > 0 && n.to_string() == number)?;
            Some((version, partition.unsigned_abs()))
        });
        let (version, partition) = numbered.unwrap_or((tail, 0));
        if version.is_empty() {
            return Err(invalid("its version is empty"));
        }
        Ok(SegmentId {
            data_source: data_source.to_owned(),
            interval,
            version: version.to_owned(),
            partition,
        })
    }
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format(&self.data_source, self.interval, &self.version, self.partition))
    }
}

pub(super) fn format(data_source: &str, interval: Interval, version: &str, partition: u32) -> String {
    let Interval { start, end } = interval;
    let mut id = String::with_capacity(data_source.len() + version.len() + 64);
    _ = match partition {
        0 => write!(id, "{data_source}_{start}_{end}_{version}"),
        _ => write!(id, "{data_source}_{start}_{end}_{version}_{partition}"),
    };
    id
}

/// Refuses a datasource name that Druid would refuse. The name becomes part of file and ZooKeeper paths.
pub fn validate_data_source(name: &str) -> Result<()> {
    let is_unsafe = |c: char| {
        matches!(c, '/' | '\0'..='\u{1e}' | '\u{80}'..='\u{9e}' | '\u{e000}'..='\u{f8fe}')
            || matches!(c, '\u{fff1}'..='\u{fffe}' | '\u{10000}'..)
    };
    let cause = if name.is_empty() {
        "it is empty".to_owned()
    } else if name.starts_with('.') {
        "it starts with a dot".to_owned()
    } else if let Some(c) = name.chars().find(|&c| is_unsafe(c)) {
        format!("it contains {c:?}")
    } else {
        return Ok(());
    };
    Err(Error::value("datasource name", name, cause))
}
