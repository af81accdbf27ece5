//! Shows what a command would do, and asks before it does that.
//!
//! Where Dolmen itself works out what to change, or the change cannot be undone, a script must pass `--yes`. A command
//! that is told exactly what to remove asks only on a terminal.

use std::io::{self, IsTerminal};

use anyhow::{bail, ensure};
use clap::Args;
use dolmen_proto::{RequestId, WriteRequest};
use serde::Serialize;

use crate::Session;
use crate::output::{self, Format};

/// Verbs for [`Consent::remove`].
pub const DELETE: [&str; 2] = ["delete", "Deleted"];
pub const TERMINATE: [&str; 2] = ["terminate", "Terminated"];

#[derive(Args)]
pub struct Consent {
    /// Do it without asking.
    #[arg(short, long)]
    yes: bool,
    /// Only show what it would do.
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
}

/// A write that changes nothing until it is told to.
pub trait Previewed: WriteRequest<Response: Serialize> {
    /// Makes the request change things. It is given the preview that was agreed to, if there was one.
    fn apply(&mut self, preview: Option<&Self::Response>);

    /// Prints the details for people.
    fn print(response: &Self::Response) -> anyhow::Result<()>;

    /// Returns what is changed, such as "3 rows", unless that is nothing.
    fn extent(response: &Self::Response) -> Option<String>;
}

impl Consent {
    /// Fails unless the answer is yes.
    pub fn ask(&self, question: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        eprint!("{} [y/N] ", output::printable(question));
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            eprintln!();
            bail!("nothing was changed; pass --yes to go ahead without the question");
        }
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
        Ok(())
    }

    /// Returns whether a command that a script may run unasked is to be previewed.
    pub fn wants_preview(&self) -> bool {
        self.dry_run || !self.yes && io::stdin().is_terminal()
    }

    /// Says what a command would do, such as "delete 3 rows", and returns whether it is to go ahead.
    pub fn confirm(&self, session: &Session, preview: &impl Serialize, deed: &str) -> anyhow::Result<bool> {
        let sentence = format!("This would {deed}.");
        if self.dry_run {
            session.conclude(preview, &sentence)?;
        } else {
            self.ask(&format!("{sentence} Go ahead?"))?;
        }
        Ok(!self.dry_run)
    }

    /// If a preview is wanted, confirms a write by what a dry run of it answers. Returns whether it is to go ahead.
    pub async fn rehearse<R: WriteRequest<Response: Serialize>>(
        &self,
        session: &Session,
        request: &R,
        deed: impl FnOnce(&R::Response) -> String,
    ) -> anyhow::Result<bool> {
        // A write that is sent again may have happened, and its dry run would then tell of a second one.
        if !self.wants_preview() || session.request_id.is_some() && !self.dry_run {
            return Ok(true);
        }
        let mut rehearsal = request.clone();
        *rehearsal.request_id() = Some(RequestId { dry_run: true, ..RequestId::default() });
        let preview = session.ask(rehearsal).await?;
        self.confirm(session, &preview, &deed(&preview))
    }

    /// Rehearses and makes a write that takes something away. Its verb is given before and after, as in [`DELETE`].
    pub async fn remove<R: WriteRequest<Response: Serialize>>(
        &self,
        session: &Session,
        request: R,
        [verb, done]: [&str; 2],
        object: impl Fn(&R::Response) -> String,
    ) -> anyhow::Result<()> {
        if self.rehearse(session, &request, |preview| format!("{verb} {}", object(preview))).await? {
            session.write(request, |response| format!("{done} {}.", object(response))).await?;
        }
        Ok(())
    }

    /// Previews a write, asks, makes it, and prints and returns the last response.
    pub async fn run<R: Previewed>(&self, session: &Session, request: R) -> anyhow::Result<R::Response> {
        self.run_noting(session, request, async |_| ()).await
    }

    /// Like [`Consent::run`], with what only this machine can find out added to each response.
    pub async fn run_noting<R: Previewed>(
        &self,
        session: &Session,
        mut request: R,
        note: impl AsyncFn(&mut R::Response),
    ) -> anyhow::Result<R::Response> {
        let is_for_people = session.output == Format::Table;
        let mut preview = None;
        if !self.yes {
            let response = preview.insert(session.ask(request.clone()).await?);
            note(response).await;
            if is_for_people {
                R::print(response)?;
            }
            let extent = R::extent(response);
            let Some(extent) = extent.as_ref().filter(|_| !self.dry_run) else {
                let sentence = extent
                    .map_or("There is nothing to change.".into(), |it| format!("This would change {it}."));
                session.conclude(response, &sentence)?;
                return Ok(preview.expect("it was just set"));
            };
            if !is_for_people {
                eprintln!("{}", serde_json::to_string(response)?);
            }
            self.ask(&format!("Change {extent}?"))?;
        }
        request.apply(preview.as_ref());
        let mut response = session.send(request).await?;
        note(&mut response).await;
        if is_for_people && preview.is_none_or(|shown| R::extent(&shown) != R::extent(&response)) {
            R::print(&response)?;
        }
        let revision = serde_json::to_value(&response)?["revision"].take();
        let done = |extent| {
            format!("Changed {extent} at revision {revision}. `dolmen undo {revision}` takes that back.")
        };
        session.conclude(&response, &R::extent(&response).map_or("Nothing was changed.".into(), done))?;
        Ok(response)
    }
}
