//! `dolmen compaction plan`.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use bytes::Bytes;
use dolmen_compaction::preview;
use dolmen_druid::input::system_time;
use dolmen_model::{Instant, Interval, Segment, SegmentParser};
use dolmen_planner::{Context, Input, Spec};
use dolmen_proto::{PlanCompactionRequest, PlanDetail, PlanOutline, PlannedJob, Template, Tier};
use futures::TryStreamExt;
use indicatif::DecimalBytes;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::consent::Consent;
use crate::output::{self, Format, count, waiting};
use crate::{Session, files, segment_file, when};

/// No payload that Druid writes is shorter.
const PAYLOAD_BYTES_MIN: u64 = 200;

#[derive(clap::Args)]
pub struct Preview {
    /// The supervisor spec.
    #[arg(long, value_name = "FILE")]
    spec: PathBuf,
    /// A JSON array of segment payloads. With this, no cluster is needed [default: the cluster's].
    #[arg(long, value_name = "FILE")]
    segments: Option<PathBuf>,
    /// The time to plan for, such as 2030-01-01 or 'in 30d' [default: now].
    #[arg(long, value_name = "TIME", value_parser = when::time)]
    now: Option<Instant>,
    /// A template for compactCatalog rules, in place of any stored one of that id.
    #[arg(long, value_name = "ID=FILE")]
    template: Vec<String>,
}

impl Preview {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let detail = if session.output == Format::Json { PlanDetail::Tasks } else { PlanDetail::Jobs };
        let request = PlanCompactionRequest {
            spec: files::json(&self.spec)?,
            now: self.now.map(|now| now.to_string()).unwrap_or_default(),
            templates: self.template.iter().map(|it| read_template(it)).collect::<anyhow::Result<_>>()?,
            detail: detail.into(),
            ..Default::default()
        };
        let Some(path) = &self.segments else {
            let (outline, jobs) = in_cluster(session, request).await?;
            return print(session.output, &outline, jobs.into_iter());
        };
        let templates = request.templates.into_iter().map(|it| (it.id, it.payload.into())).collect();
        let named = || self.spec.display().to_string();
        let spec =
            Spec::parse(&request.spec, &Context { templates, ..Context::default() }).with_context(named)?;
        let Listed { segments, held_back, warnings } = &Listed::read(path)?;
        let input = Input { segments, held_back, ..Input::default() };
        let plan = dolmen_planner::plan(&spec, input, self.now.unwrap_or_else(system_time));
        let has_segments =
            !held_back.is_empty() || segments.iter().any(|it| it.data_source() == spec.data_source());
        let outline = preview::outline(&spec, &plan, has_segments, warnings.clone()).with_context(named)?;
        print(session.output, &outline, plan.jobs.iter().map(|job| preview::describe_job(job, detail)))
    }
}

/// Shows what submitting a spec would start, and returns whether that is to go ahead.
pub async fn confirm(session: &Session, spec: Bytes, consent: &Consent) -> anyhow::Result<bool> {
    let (outline, jobs) = in_cluster(session, PlanCompactionRequest { spec, ..Default::default() }).await?;
    warn(&outline);
    if session.output == Format::Table {
        print_tiers(&outline.tiers)?;
    }
    let destructive = jobs.iter().filter(|job| !job.destroys.is_empty()).count();
    let deed = format!(
        "give {} {}, of which {destructive} would destroy detail for good",
        outline.datasource,
        count(jobs.len(), "job")
    );
    consent.confirm(session, &outline, &deed)
}

fn read_template(argument: &str) -> anyhow::Result<Template> {
    let (id, file) =
        argument.split_once('=').with_context(|| format!("--template {argument} is not ID=FILE"))?;
    Ok(Template { id: id.into(), payload: files::json(Path::new(file))?, ..Template::default() })
}

async fn in_cluster(
    session: &Session,
    request: PlanCompactionRequest,
) -> anyhow::Result<(PlanOutline, Vec<PlannedJob>)> {
    let pages = session.client()?.stream(session.with_consistency(request));
    let mut pages: Vec<_> = waiting(pages.try_collect()).await?;
    let outline =
        pages.first_mut().and_then(|page| page.outline.take()).context("the node did not answer")?;
    Ok((outline, pages.into_iter().flat_map(|page| page.jobs).collect()))
}

/// The segments in a file.
#[derive(Default)]
struct Listed {
    segments: Vec<Segment>,
    /// The intervals of those that cannot be read.
    held_back: Vec<Interval>,
    warnings: Vec<String>,
}

impl Listed {
    fn read(path: &Path) -> anyhow::Result<Listed> {
        let (mut listed, mut parser) = (Listed::default(), SegmentParser::default());
        // Pages that stay unused cost nothing, while growing would leave old copies in memory.
        let most = std::fs::metadata(path).map_or(0, |file| file.len() / PAYLOAD_BYTES_MIN);
        _ = listed.segments.try_reserve(most as usize);
        segment_file::for_each(path, |entry| {
            match parser.parse(entry.payload.get().as_bytes()) {
                Ok(segment) => listed.segments.push(segment),
                Err(cause) => {
                    let payload: Value = serde_json::from_str(entry.payload.get())?;
                    let Ok(interval) = serde_json::from_value(payload["interval"].clone()) else {
                        return Err(cause.into());
                    };
                    listed.warnings.push(format!("a segment holds back {interval}: {cause}"));
                    listed.held_back.push(interval);
                }
            }
            Ok(())
        })?;
        Ok(listed)
    }
}

/// Is written as a list, one item at a time. The ids of all jobs' segments would take more memory than the plan does.
struct OneByOne<I>(RefCell<I>);

impl<I: Iterator<Item: Serialize>> Serialize for OneByOne<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// Returns an item's fields for people: its `bytes` again as a `size`, and its `interval` without the ends of eternity.
pub fn sized(item: impl Serialize) -> Value {
    let mut fields = json!(item);
    fields["size"] = DecimalBytes(fields["bytes"].as_u64().unwrap_or_default()).to_string().into();
    let interval = fields["interval"].as_str().unwrap_or_default().to_owned();
    fields["interval"] = [Instant::MIN, Instant::MAX]
        .iter()
        .fold(interval, |text, end| text.replace(&end.to_string(), "…"))
        .into();
    fields
}

fn warn(outline: &PlanOutline) {
    outline.warnings.iter().for_each(|warning| eprintln!("warning: {}", output::printable(warning)));
}

pub fn print_tiers(tiers: &[Tier]) -> anyhow::Result<()> {
    output::line("Tiers:")?;
    output::table(tiers.iter().map(sized), &["interval", "granularity", "rules", "jobs", "size"])
}

fn print(
    format: Format,
    outline: &PlanOutline,
    jobs: impl Iterator<Item = PlannedJob>,
) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Report<'a, J> {
        jobs: J,
        #[serde(flatten)]
        outline: &'a PlanOutline,
    }

    warn(outline);
    if format == Format::Json {
        return output::json(&Report { jobs: OneByOne(RefCell::new(jobs)), outline });
    }
    let jobs = Vec::from_iter(jobs);
    let line = |job: &PlannedJob| {
        let mut fields = sized(job);
        fields["segments"] = job.segment_count.into();
        fields
    };
    print_tiers(&outline.tiers)?;
    output::line("")?;
    output::line("Jobs:")?;
    output::table(jobs.iter().map(line), &["interval", "segments", "size", "destroys", "reason"])?;
    if !outline.skipped.is_empty() {
        output::line("")?;
        output::line("Skipped:")?;
        output::table(&outline.skipped, &[])?;
    }
    let destructive = jobs.iter().filter(|job| !job.destroys.is_empty()).count();
    if destructive > 0 {
        output::line("")?;
        output::line(&format!("{} would destroy detail for good.", count(destructive, "job")))?;
    }
    Ok(())
}
