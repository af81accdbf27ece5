//! `dolmen user`.

use clap::Subcommand;
use clap::builder::PossibleValuesParser;
use dolmen_proto::{
    AddUserRequest, ChangeUserRequest, GetOwnUserRequest, ListUsersRequest, RemoveUserRequest,
};
use serde_json::json;

use crate::cluster::random_credential;
use crate::consent::Consent;
use crate::{Session, Verb};

#[derive(Subcommand)]
pub enum User {
    /// Show whose token this is, and their role.
    Whoami,
    /// List users and their roles.
    List,
    /// Add a user, and print their token, which is also their SQL password.
    Add {
        /// The name that SQL signs in with, and that history records.
        name: String,
        /// What they may do.
        #[arg(long, value_parser = roles())]
        role: String,
    },
    /// Change what a user may do, in their open sessions too.
    SetRole {
        /// The user's name.
        name: String,
        /// The new role.
        #[arg(value_parser = roles())]
        role: String,
    },
    /// Replace a user's token and SQL password with a new token, and print it.
    Rotate {
        /// The user's name.
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a user, and end their SQL sessions.
    #[command(alias = "delete")]
    Remove {
        /// The user's name.
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

fn roles() -> PossibleValuesParser {
    PossibleValuesParser::new(["read-only", "read-write", "admin"])
}

impl Verb for User {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let token = random_credential();
        let show_token = |name: &str| {
            let sentence =
                format!("The token and SQL password of {name}, which cannot be shown again: {token}");
            session.conclude(&json!({"name": name, "token": token}), &sentence)
        };
        match self {
            User::Whoami => session.show(&session.read(GetOwnUserRequest::default()).await?.user),
            User::List => session.list(ListUsersRequest::default(), &[]).await,
            User::Add { name, role } => {
                session
                    .send(AddUserRequest { name: name.clone(), role, token: token.clone(), request_id: None })
                    .await?;
                show_token(&name)
            }
            User::Rotate { name, consent } => {
                let request =
                    ChangeUserRequest { name: name.clone(), token: token.clone(), ..Default::default() };
                let deed =
                    format!("end the sessions of {name}, and lock them out until they have the new token");
                if !consent.rehearse(session, &request, |_| deed).await? {
                    return Ok(());
                }
                // An admin who replaces their own token has no other way to learn it.
                let sent = session.send(request).await;
                let is_in_doubt = |error: &anyhow::Error| {
                    matches!(error.downcast_ref(), Some(dolmen_client::Error::MayHaveHappened { .. }))
                };
                if sent.as_ref().err().is_none_or(is_in_doubt) {
                    show_token(&name)?;
                }
                sent.map(drop)
            }
            User::SetRole { name, role } => {
                let sentence = format!("User {name} is now {role}.");
                session.write(ChangeUserRequest { name, role, ..Default::default() }, |_| sentence).await
            }
            User::Remove { name, consent } => {
                let request = RemoveUserRequest { name: name.clone(), request_id: None };
                consent.remove(session, request, ["remove", "Removed"], |_| format!("user {name}")).await
            }
        }
    }
}
