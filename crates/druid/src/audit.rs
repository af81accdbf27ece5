//! The audit trail.

use dolmen_model::layout::AUDIT;
use dolmen_model::{Instant, Interval};
use dolmen_proto::{
    AddAuditEntryRequest, AddAuditEntryResponse, AuditEntry, AuditInfo, ListAuditEntriesRequest,
};
use dolmen_store::{Direction, Query, Reader, Row, Transaction};
use serde_json::json;

use crate::tables::{self, matching};
use crate::{Listing, Result, input};

/// A larger payload is recorded by its size. The change table has it whole.
const PAYLOAD_BYTES_MAX: usize = 1 << 20;

/// What an audit row is about.
pub struct Subject<'a> {
    /// What kind of thing was changed.
    pub r#type: &'a str,
    /// Which one.
    pub key: &'a str,
}

/// Adds an audit row to the transaction that it describes.
pub async fn record(
    transaction: &mut Transaction,
    info: &Option<AuditInfo>,
    subject: Subject<'_>,
    payload: &[u8],
) -> Result<()> {
    let table = tables::open(transaction, &AUDIT).await?;
    let user = transaction.actor().user.clone();
    let author = info.as_ref().and_then(|info| input::given(&info.author)).unwrap_or(&user);
    let comment = info.as_ref().map_or("", |info| &info.comment);
    let payload = match str::from_utf8(payload) {
        Ok(text) if text.len() <= PAYLOAD_BYTES_MAX => text.to_owned(),
        _ => format!("{} bytes, too long or not text, and so not recorded here", payload.len()),
    };
    let now = input::now(transaction).to_string();
    let entry = json!({
        "key": subject.key,
        "type": subject.r#type,
        "auditInfo": {"author": author, "identity": user, "comment": comment, "ip": ""},
        "request": null,
        "payload": payload,
        "auditTime": now,
    });
    let row = vec![
        ("audit_key", subject.key.into()),
        ("type", subject.r#type.into()),
        ("author", author.into()),
        ("comment", comment.into()),
        ("created_date", now.into()),
        ("payload", entry.to_string().into_bytes().into()),
    ];
    transaction.insert(&table, row).await?;
    Ok(())
}

/// Records something that was done elsewhere.
pub async fn add(
    transaction: &mut Transaction,
    request: &AddAuditEntryRequest,
) -> Result<AddAuditEntryResponse> {
    let subject = Subject {
        r#type: input::required("type", &request.r#type)?,
        key: input::required("key", &request.key)?,
    };
    record(transaction, &request.audit, subject, request.payload.as_bytes()).await?;
    Ok(Default::default())
}

/// Lists entries.
pub fn list(reader: &Reader, request: &ListAuditEntriesRequest) -> Result<Listing<AuditEntry>> {
    let interval = input::parsed(&request.interval)?.unwrap_or(Interval::ETERNITY);
    let direction = if request.last > 0 { Direction::Descending } else { Direction::Ascending };
    let narrow = |query| {
        let query = matching(matching(query, "type", &request.r#type), "audit_key", &request.key);
        created_in(query, interval).ordered_by("created_date", direction)
    };
    Ok(Box::new(tables::list(reader, &AUDIT, narrow, entry)?.take(input::limit(request.last))))
}

/// Narrows a query by `created_date`, whose years all have four digits and so compare as text.
pub fn created_in(query: Query, interval: Interval) -> Query {
    let text = |instant: Instant| match instant.compares_as_text() {
        true => instant.to_string(),
        false if instant.millis() < 0 => String::new(),
        false => ":".into(),
    };
    query.at_least("created_date", text(interval.start)).below("created_date", text(interval.end))
}

fn entry(row: Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        id: row.integer("id")?,
        r#type: row.text("type")?.into(),
        key: row.text("audit_key")?.into(),
        author: row.text("author")?.into(),
        comment: row.text("comment")?.into(),
        created_date: row.text("created_date")?.into(),
        payload: row.bytes("payload")?,
    })
}
