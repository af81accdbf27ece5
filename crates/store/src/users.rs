//! Users, who are replicated like any other rows.

use sha2::{Digest, Sha256};

use crate::system::USERS;
use crate::{Error, Reader, Result, Transaction};

const VERIFIER_BYTES_MAX: usize = 512;

/// What a user may do. Each role may do all that a lesser one may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Read tables, their history and the cluster's status.
    ReadOnly,
    /// Also change tables.
    ReadWrite,
    /// Also manage the cluster, its users and its backup, and undo.
    Admin,
}

impl Role {
    /// Returns the name that is stored and shown.
    pub fn name(self) -> &'static str {
        match self {
            Role::ReadOnly => "read-only",
            Role::ReadWrite => "read-write",
            Role::Admin => "admin",
        }
    }

    /// Returns the role of a name.
    pub fn named(name: &str) -> Option<Role> {
        [Role::ReadOnly, Role::ReadWrite, Role::Admin].into_iter().find(|role| role.name() == name)
    }
}

/// Someone who may use the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The name that history records.
    pub name: String,
    /// What they may do.
    pub role: Role,
    /// What checks their SQL password, in the form that PostgreSQL stores.
    pub scram_verifier: String,
    pub(crate) token_hash: String,
}

/// Tokens are long and random, so one round of a fast hash protects them.
fn token_hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

impl Reader {
    /// Returns the user who has a token.
    pub fn user_with_token(&self, token: &str) -> Option<&User> {
        self.catalog().users_by_token.get(&token_hash(token))
    }

    /// Returns the role that a user who signed in earlier has now, unless they have since lost their token.
    pub fn role_of(&self, user: &User) -> Option<Role> {
        self.catalog()
            .users_by_token
            .get(&user.token_hash)
            .filter(|now| now.name == user.name)
            .map(|now| now.role)
    }

    /// Returns the user of a name.
    pub fn user(&self, name: &str) -> Option<&User> {
        self.users().find(|user| user.name == name)
    }

    /// Returns every user, in an order that stays the same.
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.catalog().users_by_token.values()
    }
}

impl Transaction {
    /// Adds a user, or replaces the one of that name. Only a hash of the token is stored.
    pub async fn put_user(
        &mut self,
        name: &str,
        role: Role,
        token: &str,
        scram_verifier: &str,
    ) -> Result<()> {
        let (name, role) = (name.into(), role.name().into());
        let secrets = [("token_sha256", token_hash(token).into()), ("scram_verifier", scram_verifier.into())];
        self.upsert(&USERS, [[("name", name), ("role", role)], secrets].concat()).await
    }

    /// Changes a user's role, or removes the user.
    pub async fn set_role(&mut self, name: &str, role: Option<Role>) -> Result<()> {
        let Some(row) = self.get_for_update(&USERS, &[name.into()]).await? else { return Ok(()) };
        match role {
            Some(role) => self.update(&row, vec![("role", role.name().into())]).await,
            None => self.delete(&row).await,
        }
    }

    /// Waits until no other transaction changes users, and returns a reader of them as they then are.
    pub async fn lock_users(&mut self) -> Result<Reader> {
        self.lock_table(&USERS).await?;
        Ok(self.latest())
    }

    /// Changes what checks a user's SQL password, and returns whether there is such a user.
    pub async fn set_scram_verifier(&mut self, name: &str, verifier: &str) -> Result<bool> {
        Error::check_size(verifier.len(), VERIFIER_BYTES_MAX, || "the password's verifier".into())?;
        let Some(row) = self.get_for_update(&USERS, &[name.into()]).await? else { return Ok(false) };
        self.update(&row, vec![("scram_verifier", verifier.into())]).await?;
        Ok(true)
    }
}
