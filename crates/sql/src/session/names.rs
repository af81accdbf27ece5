//! Prepared statements and portals by name, which the protocol and SQL share.

use std::sync::Arc;

use super::{Portal, Prepared, Session};
use crate::error::Result;

/// How many named statements a session may have, and how many cursors.
const NAMES_MAX: usize = 10_000;

fn check_room(name: &str, count: usize, what: &str) -> Result<()> {
    if !name.is_empty() && count >= NAMES_MAX {
        fail!(PROGRAM_LIMIT_EXCEEDED, "this session has {NAMES_MAX} {what}, which is the limit; close some");
    }
    Ok(())
}

impl Session {
    pub fn statement(&self, name: &str) -> Result<Arc<Prepared>> {
        self.statements
            .get(name)
            .cloned()
            .ok_or_else(|| error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"))
    }

    pub fn name_statement(&mut self, name: String, prepared: Arc<Prepared>) -> Result<()> {
        if !name.is_empty() && self.statements.contains_key(&name) {
            fail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        check_room(&name, self.statements.len(), "prepared statements")?;
        self.statements.insert(name, prepared);
        Ok(())
    }

    pub fn name_portal(&mut self, name: String, portal: Portal) -> Result<()> {
        if !name.is_empty() && self.portals.contains_key(&name) {
            fail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        check_room(&name, self.portals.len(), "cursors")?;
        self.portals.insert(name, portal);
        Ok(())
    }

    pub fn take_portal(&mut self, name: &str) -> Result<Portal> {
        self.portals
            .remove(name)
            .ok_or_else(|| error!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist"))
    }
}
