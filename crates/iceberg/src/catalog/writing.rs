//! A write in progress: its request, its reply, and the files that its attempts leave.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::error::{Refusal, Result};
use super::routes::Write;
use super::{Call, purge};
use crate::metadata::Document;
use crate::{Files, guarded};

/// What a write is answered with. It is stored with the commit, for a retry.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Empty,
    Json(Value),
    /// The metadata file at a location.
    Document(String),
    Refused(Refusal),
}

/// A write, over all its attempts.
pub(super) struct Writing<'a> {
    pub call: &'a Call<'a>,
    pub write: Write,
    pub has_key: bool,
    body: Bytes,
    effects: Mutex<Effects>,
}

/// What the attempts have done to files, and what is to be done if the last one commits.
#[derive(Default)]
struct Effects {
    /// Tells the reply of the last attempt from that of an earlier request.
    attempt: Uuid,
    /// Metadata files that earlier attempts wrote.
    abandoned: Vec<Arc<Document>>,
    written: Vec<Arc<Document>>,
    /// Metadata files that their tables no longer list, and ask to have deleted.
    expired: Vec<String>,
    /// The metadata of a table that is dropped.
    dropped: Option<String>,
}

impl<'a> Writing<'a> {
    pub fn new(call: &'a Call<'a>, write: Write, body: Bytes, has_key: bool) -> Writing<'a> {
        Writing { call, write, has_key, body, effects: Mutex::default() }
    }

    pub fn files(&self) -> &Files {
        self.call.files
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let parse =
            || serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&self.body));
        guarded(self.body.len(), parse)
            .map_err(Refusal::bad)?
            .map_err(|cause| Refusal::bad(format!("Malformed request: {cause}")))
    }

    /// Writes a metadata file, which is deleted again if this attempt surely does not commit.
    pub async fn save(&self, document: Document) -> Result<String> {
        let document = self.files().save(document).await?;
        Ok(self.effects.lock().written.push_mut(document).location.clone())
    }

    pub fn expire(&self, locations: impl Iterator<Item = String>) {
        self.effects.lock().expired.extend(locations);
    }

    /// Notes the metadata file of a table that is dropped, from which a purge finds its files.
    pub fn drop_table(&self, location: &str) {
        self.effects.lock().dropped = Some(location.into());
    }

    pub fn attempt(&self) -> Uuid {
        self.effects.lock().attempt
    }

    pub fn start_attempt(&self) {
        let mut effects = self.effects.lock();
        let Effects { mut abandoned, written, .. } = std::mem::take(&mut *effects);
        abandoned.extend(written);
        (effects.abandoned, effects.attempt) = (abandoned, Uuid::now_v7());
    }

    /// Deletes the files that nothing points at, and returns those that were written and are in use.
    pub async fn tidy(self, reply: &Result<(Reply, bool)>, purges: bool) -> Vec<Arc<Document>> {
        let (store, files) = (self.call.store, self.call.files);
        let Effects { mut abandoned, mut written, expired, dropped, .. } = self.effects.into_inner();
        let mut unwanted = Vec::new();
        match reply {
            Err(refusal) if refusal.is_unknown() => return Vec::new(),
            Ok((_, true)) => {
                unwanted = expired;
                if let Some(location) = dropped.filter(|_| purges) {
                    purge::run(store, files, &location).await;
                }
            }
            _ => abandoned.append(&mut written),
        }
        purge::delete_all(files, abandoned.iter().map(|it| it.location.clone()).chain(unwanted).collect())
            .await;
        written
    }
}
