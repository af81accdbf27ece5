//! `dolmen doctor`, `dolmen prune` and `dolmen segment relocate`.

use anyhow::ensure;
use clap::Args;
use dolmen_model::Instant;
use dolmen_proto::{
    DiagnoseRequest, DiagnoseResponse, PruneRequest, PruneResponse, RelocateSegmentsRequest,
    RelocateSegmentsResponse,
};
use serde_json::json;

use crate::consent::{Consent, Previewed};
use crate::druid::Datasource;
use crate::output::{self, Format, count};
use crate::session::Reason;
use crate::{Session, when};

#[derive(Args)]
#[command(after_help = "It exits with 1 if a problem is left. Warnings do not count.")]
#[command(mut_arg("yes", |it| it.requires("fix")))]
pub struct Doctor {
    #[command(flatten)]
    datasource: Datasource,
    /// Only this check.
    #[arg(long, value_delimiter = ',', value_parser = dolmen_repair::doctor::CHECKS)]
    check: Vec<String>,
    /// Mend what has one safe remedy.
    #[arg(long)]
    fix: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    session: Session,
}

impl Doctor {
    pub async fn run(self) -> anyhow::Result<()> {
        let (datasource, audit, session) = (self.datasource.name(), self.reason.info(), &self.session);
        let request = DiagnoseRequest { datasource, checks: self.check, audit, ..Default::default() };
        let response = if self.fix {
            self.consent.run(session, request).await?
        } else {
            examine(session, request).await?
        };
        ensure!(response.problems == 0, "the tables have {}", count(response.problems, "problem"));
        Ok(())
    }
}

async fn examine(session: &Session, request: DiagnoseRequest) -> anyhow::Result<DiagnoseResponse> {
    let response = session.ask(request).await?;
    if session.output == Format::Table {
        DiagnoseRequest::print(&response)?;
    }
    let sentence = match response.counts.values().sum::<u64>() {
        0 => "Nothing is wrong.".into(),
        all => {
            format!("{}, of which `dolmen doctor --fix` mends {}.", count(all, "finding"), response.fixable)
        }
    };
    session.conclude(&response, &sentence)?;
    Ok(response)
}

impl Previewed for DiagnoseRequest {
    fn apply(&mut self, _: Option<&DiagnoseResponse>) {
        self.apply = true;
    }

    fn print(response: &DiagnoseResponse) -> anyhow::Result<()> {
        for finding in &response.findings {
            output::line(&format!("{} {}: {}", finding.severity, finding.check, finding.subject))?;
            let fix = if finding.fix.is_empty() { String::new() } else { format!(" (fix: {})", finding.fix) };
            output::line(&format!("  {}{fix}", finding.detail))?;
        }
        for (check, &all) in &response.counts {
            let rest =
                all - response.findings.iter().filter(|finding| finding.check == *check).count() as u64;
            if rest > 0 {
                output::line(&format!("{check}: {rest} more"))?;
            }
        }
        Ok(())
    }

    fn extent(response: &DiagnoseResponse) -> Option<String> {
        (response.fixable > 0).then(|| count(response.fixable, "item"))
    }
}

#[derive(Args)]
pub struct Prune {
    /// Finished tasks with their locks and logs, audit rows, supervisors' earlier versions, or pending segments
    /// that no running task can publish.
    #[arg(value_parser = ["tasks", "audit", "supervisors", "pending"])]
    kind: String,
    /// Only rows older than this age, such as 30d, or than this time.
    #[arg(long, visible_alias = "before", value_name = "AGE", value_parser = when::time)]
    older_than: Instant,
    #[command(flatten)]
    datasource: Datasource,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    session: Session,
}

impl Prune {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = PruneRequest {
            kind: self.kind,
            before: self.older_than.to_string(),
            datasource: self.datasource.name(),
            audit: self.reason.info(),
            ..Default::default()
        };
        self.consent.run(&self.session, request).await.map(drop)
    }
}

impl Previewed for PruneRequest {
    fn apply(&mut self, _: Option<&PruneResponse>) {
        self.apply = true;
    }

    fn print(response: &PruneResponse) -> anyhow::Result<()> {
        if !response.deleted.is_empty() {
            output::table(
                response.deleted.iter().map(|(table, rows)| json!({"table": table, "deleted": rows})),
                &[],
            )?;
        }
        output::line(&format!("Old enough, and spared as live: {}.", count(response.spared, "row")))
    }

    fn extent(response: &PruneResponse) -> Option<String> {
        Some(response.deleted.values().sum::<u64>()).filter(|&rows| rows > 0).map(|rows| count(rows, "row"))
    }
}

#[derive(Args)]
pub struct Relocate {
    /// Where the files were, as a URL or a local path that ends with a whole directory name.
    #[arg(long, value_name = "PREFIX")]
    from: String,
    /// Where they are.
    #[arg(long, value_name = "PREFIX")]
    to: String,
    #[command(flatten)]
    datasource: Datasource,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reason: Reason,
}

impl Relocate {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let (datasource, audit) = (self.datasource.name(), self.reason.info());
        let request =
            RelocateSegmentsRequest { from: self.from, to: self.to, datasource, audit, ..Default::default() };
        self.consent.run(session, request).await.map(drop)
    }
}

impl Previewed for RelocateSegmentsRequest {
    fn apply(&mut self, _: Option<&RelocateSegmentsResponse>) {
        self.apply = true;
    }

    fn print(response: &RelocateSegmentsResponse) -> anyhow::Result<()> {
        let RelocateSegmentsResponse { moved, elsewhere, unreadable, examples, .. } = response;
        examples.iter().try_for_each(|it| output::line(&format!("{} -> {}", it.from, it.to)))?;
        output::line(&format!(
            "Segments under the prefix: {moved}. Elsewhere: {elsewhere}. Unreadable: {unreadable}."
        ))
    }

    fn extent(response: &RelocateSegmentsResponse) -> Option<String> {
        (response.moved > 0).then(|| count(response.moved, "segment"))
    }
}
