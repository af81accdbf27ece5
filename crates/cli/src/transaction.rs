//! `dolmen transaction`.

use clap::Subcommand;
use dolmen_proto::{EndTransactionRequest, ListTransactionsRequest};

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
    },
}

impl Verb for Transaction {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Transaction::List => {
                let open = session.preview(ListTransactionsRequest {}).await?.transactions;
                output::list(session.output, futures::stream::iter(open.into_iter().map(Ok)), &[]).await
            }
            Transaction::End { id } => {
                let sentence = format!("Transaction {id} is ended.");
                session.conclude(&session.client()?.repeat(EndTransactionRequest { id }).await?, &sentence)
            }
        }
    }
}
