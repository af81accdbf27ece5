//! `dolmen config`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Subcommand;
use dolmen_proto::config_write::Expected;
use dolmen_proto::*;

use crate::output::{self, Format};
use crate::session::Reason;
use crate::{Session, Verb, files};

#[derive(Subcommand)]
pub enum Config {
    /// List all values.
    List,
    /// Print one value. Into a file or a pipe, these are its exact bytes.
    Get {
        /// Its name, such as coordinator.config.
        name: String,
    },
    /// Set a value to the exact bytes of a file.
    Set {
        /// Its name.
        name: String,
        /// The file, or - for standard input.
        file: PathBuf,
        /// Only if the stored value is exactly this file's bytes.
        #[arg(long, value_name = "FILE", conflicts_with = "expect_absent")]
        expect: Option<PathBuf>,
        /// Only if no value is stored.
        #[arg(long)]
        expect_absent: bool,
        /// Write no audit row, for a value that is secret or changes all the time.
        #[arg(long)]
        skip_audit: bool,
        #[command(flatten)]
        reason: Reason,
    },
}

impl Verb for Config {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Config::List => session.list(ListConfigRequest::default(), &[]).await,
            Config::Get { name } => {
                let value = session.read(GetConfigRequest { name, ..Default::default() }).await?;
                match session.output {
                    Format::Json => output::json(&value),
                    Format::Table if io::stdout().is_terminal() => {
                        String::from_utf8_lossy(&value.payload).lines().try_for_each(output::line)
                    }
                    Format::Table => {
                        Ok(io::stdout().write_all(&value.payload).and_then(|()| io::stdout().flush())?)
                    }
                }
            }
            Config::Set { name, file, expect, expect_absent, skip_audit, reason } => {
                let expected = expect.as_deref().map(files::read).transpose()?.map(Expected::ExpectedPayload);
                let expected = expected.or(expect_absent.then_some(Expected::ExpectedAbsent(true)));
                let writes = vec![ConfigWrite { name, payload: files::read(&file)?, expected }];
                let request = SetConfigRequest { writes, skip_audit, audit: reason.info(), request_id: None };
                session.write(request, |_| "The value is set.".into()).await
            }
        }
    }
}
