//! `dolmen transaction`.

use anyhow::Context;
use clap::Subcommand;
use dolmen_proto::{EndTransactionRequest, ListTransactionsRequest};

use crate::consent::Consent;
use crate::output;
use crate::{Session, Verb};

#[derive(Subcommand)]
pub enum Transaction {
    /// List open transactions, the oldest first. BLOCKS is how many others wait for one's locks.
    List,
    /// Roll a transaction back, free its locks, and close its SQL session.
    End {
        /// Its id, from the list.
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb for Transaction {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Transaction::List => {
                let open = session.ask(ListTransactionsRequest {}).await?.transactions;
                output::list(session.output, futures::stream::iter(open.into_iter().map(Ok)), &[]).await
            }
            Transaction::End { id, consent } => {
                if consent.wants_preview() {
                    let open = session.ask(ListTransactionsRequest {}).await?.transactions;
                    let found = open.iter().find(|it| it.id == id);
                    let it = found.context(
                        "no such transaction is open; `dolmen transaction list` shows those that are",
                    )?;
                    let deed = format!("roll back what {} has done in the last {:.0} s", it.user, it.seconds);
                    if !consent.confirm(session, it, &deed)? {
                        return Ok(());
                    }
                }
                let sentence = format!("Transaction {id} is ended.");
                session.conclude(&session.client()?.repeat(EndTransactionRequest { id }).await?, &sentence)
            }
        }
    }
}
