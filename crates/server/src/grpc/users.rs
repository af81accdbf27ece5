//! Adding, changing and removing users.

use dolmen_druid::{Error, Listing, Result};
use dolmen_proto::{
    AddUserRequest, AddUserResponse, ChangeUserRequest, ChangeUserResponse, GetOwnUserRequest,
    GetOwnUserResponse, ListUsersRequest, RemoveUserRequest, RemoveUserResponse,
};
use dolmen_store::{Reader, Role, Transaction, User};

use super::Failure;
use super::router::Call;
use crate::check_credential;

/// PostgreSQL's clients cut longer names short.
const NAME_BYTES_MAX: usize = 63;

/// Every node keeps all users in memory.
const USERS_MAX: usize = 1000;

/// Who history names for what the cluster does by itself.
pub(super) const CLUSTER_USER: &str = "dolmen";

fn describe(user: &User) -> dolmen_proto::User {
    dolmen_proto::User { name: user.name.clone(), role: user.role.name().into() }
}

pub(super) async fn own(call: Call, mut request: GetOwnUserRequest) -> Result<GetOwnUserResponse, Failure> {
    let reader = call.reader(&mut request).await?;
    Ok(GetOwnUserResponse { user: Some(describe(&call.user(&reader)?)), revision: reader.revision() })
}

pub(super) fn list(reader: &Reader, _: &ListUsersRequest) -> Result<Listing<dolmen_proto::User>> {
    let mut users = Vec::from_iter(reader.users().map(describe));
    users.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Box::new(users.into_iter().map(Ok)))
}

pub(super) async fn add(transaction: &mut Transaction, request: &AddUserRequest) -> Result<AddUserResponse> {
    let AddUserRequest { name, role, token, .. } = request;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.@-".contains(&byte));
    if !is_plain || !(1..=NAME_BYTES_MAX).contains(&name.len()) || name == CLUSTER_USER {
        return Err(Error::Invalid(format!(
            "a user's name has 1 to {NAME_BYTES_MAX} ASCII letters, digits and `_.@-`, and is not {CLUSTER_USER}"
        )));
    }
    let reader = transaction.lock_users().await?;
    if reader.user(name).is_some() {
        return Err(Error::AlreadyExists(format!("user {name}")));
    }
    if reader.users().count() >= USERS_MAX {
        return Err(Error::Refused(format!("the cluster has {USERS_MAX} users, which is its limit")));
    }
    put(transaction, name, role_named(role)?, token, token).await?;
    Ok(Default::default())
}

pub(super) async fn change(
    transaction: &mut Transaction,
    request: &ChangeUserRequest,
) -> Result<ChangeUserResponse> {
    let ChangeUserRequest { name, role, token, .. } = request;
    let reader = transaction.lock_users().await?;
    let role = if role.is_empty() { find(&reader, name)?.role } else { role_named(role)? };
    set_role(transaction, &reader, name, Some(role)).await?;
    if !token.is_empty() {
        put(transaction, name, role, token, token).await?;
    }
    Ok(Default::default())
}

pub(super) async fn remove(
    transaction: &mut Transaction,
    request: &RemoveUserRequest,
) -> Result<RemoveUserResponse> {
    let reader = transaction.lock_users().await?;
    set_role(transaction, &reader, &request.name, None).await?;
    Ok(Default::default())
}

/// Adds a user, or replaces the one of that name.
pub(super) async fn put(
    transaction: &mut Transaction,
    name: &str,
    role: Role,
    token: &str,
    password: &str,
) -> Result<()> {
    check_credential("a token", token).map_err(|error| Error::Invalid(error.to_string()))?;
    match transaction.put_user(name, role, token, &dolmen_sql::scram_verifier(password)).await {
        // The store's error quotes the token's hash.
        Err(dolmen_store::Error::DuplicateKey { .. }) => {
            Err(Error::Refused("another user has that token".into()))
        }
        put => Ok(put?),
    }
}

async fn set_role(
    transaction: &mut Transaction,
    reader: &Reader,
    name: &str,
    role: Option<Role>,
) -> Result<()> {
    find(reader, name)?;
    if role != Some(Role::Admin) && !reader.users().any(|user| user.role == Role::Admin && user.name != name)
    {
        return Err(Error::Refused(format!("{name} is the last admin; add another first")));
    }
    transaction.set_role(name, role).await?;
    Ok(())
}

fn find<'a>(reader: &'a Reader, name: &str) -> Result<&'a User> {
    reader.user(name).ok_or_else(|| Error::NotFound(format!("user {name}")))
}

fn role_named(name: &str) -> Result<Role> {
    Role::named(name)
        .ok_or_else(|| Error::Invalid(format!("the role is read-only, read-write or admin, not {name:?}")))
}
