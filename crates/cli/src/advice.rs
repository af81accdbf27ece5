//! What to do next, after an error that a node has given. Nodes say what is wrong, and know nothing of commands.

use dolmen_client::{Code, Error};

/// What an error about something that does not exist starts with, and the command that lists those.
const LISTS: [(&str, &str); 15] = [
    ("datasource", "segment datasources"),
    ("segment", "segment list --all --datasource NAME"),
    ("a compaction supervisor", "compaction list"),
    ("template", "compaction template list"),
    ("a live supervisor", "supervisor list"),
    ("a row of offsets", "offsets list"),
    ("an ingestion", "iceberg ingestion list"),
    ("task", "task list --finished"),
    ("lock", "lock list"),
    ("config", "config list"),
    ("table", "table list"),
    ("user", "user list"),
    ("open transaction", "transaction list"),
    ("a commit", "history"),
    ("path store", "path store list"),
];

pub fn after(error: &Error) -> Option<String> {
    let Error::NotHappened(status) = error else { return None };
    Some(match status.code() {
        Code::NotFound => {
            let (_, command) = LISTS.iter().find(|(noun, _)| status.message().starts_with(&format!("{noun} ")))?;
            format!("`dolmen {command}` lists those that do.")
        }
        Code::Unauthenticated if status.message().contains("token") => {
            "Check DOLMEN_TOKEN. An admin can make a new one with `dolmen user rotate NAME`.".into()
        }
        Code::PermissionDenied => "An admin can change that with `dolmen user set-role`.".into(),
        Code::Unavailable if status.message().starts_with("no answer") => "Check DOLMEN_ENDPOINTS.".into(),
        Code::Unavailable if status.message().contains("majority") => {
            "`dolmen cluster status --local` shows which nodes answer. If a majority is gone for good, see `dolmen cluster rebuild --help`.".into()
        }
        _ => return None,
    })
}
