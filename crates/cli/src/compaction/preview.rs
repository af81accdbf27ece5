//! `dolmen compaction plan`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context as _;
use dolmen_compaction::settings::Settings;
use dolmen_model::{Instant, Interval, Segment, SegmentParser};
use dolmen_planner::{Context, Input, Job, Plan, SkipReason, Spec};
use dolmen_proto::{
    GetCompactionSettingsRequest, ListIndexingStatesRequest, ListSegmentsRequest, ListTemplatesRequest,
};
use futures::TryStreamExt;
use indicatif::DecimalBytes;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::output::{self, Format};
use crate::{Session, files, segment_file};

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
    /// The time to plan for [default: now].
    #[arg(long, value_name = "TIME")]
    now: Option<Instant>,
    /// A template for compactCatalog rules, in place of any stored one of that id.
    #[arg(long, value_name = "ID=FILE")]
    template: Vec<String>,
}

/// A datasource as the planner needs it.
#[derive(Default)]
struct Data {
    segments: Vec<Segment>,
    held_back: Vec<Interval>,
    indexing_states: BTreeMap<String, Vec<u8>>,
}

impl Preview {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let json = files::json(&self.spec)?;
        let mut context =
            if self.segments.is_some() { Context::default() } else { stored_context(session).await? };
        for template in &self.template {
            let (id, file) =
                template.split_once('=').with_context(|| format!("--template {template} is not ID=FILE"))?;
            context.templates.insert(id.into(), files::json(Path::new(file))?.into());
        }
        let spec = Spec::parse(&json, &context).with_context(|| self.spec.display().to_string())?;
        let data = match &self.segments {
            Some(path) => Data::in_file(path)?,
            None => Data::in_cluster(session, spec.data_source()).await?,
        };
        if data.held_back.is_empty() && data.segments.iter().all(|it| it.data_source() != spec.data_source())
        {
            eprintln!("warning: datasource {} has no used segments", output::printable(spec.data_source()));
        }
        let now = self.now.unwrap_or(Instant::from_millis(
            SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64,
        ));
        let Data { segments, held_back, indexing_states } = &data;
        let plan =
            dolmen_planner::plan(&spec, Input { segments, indexing_states, held_back, suspect: &[] }, now);
        if let Some(SkipReason::Invalid(cause)) = plan.skipped.first().map(|skipped| &skipped.reason) {
            anyhow::bail!("{}: {cause}", self.spec.display());
        }
        print(session.output, &plan)
    }
}

async fn stored_context(session: &Session) -> anyhow::Result<Context> {
    let settings = session.read(GetCompactionSettingsRequest::default()).await?.settings;
    let Settings { engine, policy, .. } = serde_json::from_slice(&settings)?;
    let templates = session.stream(ListTemplatesRequest::default())?.map_ok(|it| (it.id, it.payload.into()));
    Ok(Context { templates: templates.try_collect().await?, engine, policy })
}

impl Data {
    fn in_file(path: &Path) -> anyhow::Result<Data> {
        let (mut data, mut parser) = (Data::default(), SegmentParser::default());
        // Pages that stay unused cost nothing, while growing would leave old copies in memory.
        let most = std::fs::metadata(path).map_or(0, |file| file.len() / PAYLOAD_BYTES_MIN);
        _ = data.segments.try_reserve(most as usize);
        segment_file::for_each(path, |entry| {
            match parser.parse(entry.payload.get().as_bytes()) {
                Ok(segment) => data.segments.push(segment),
                Err(cause) => {
                    let payload: Value = serde_json::from_str(entry.payload.get())?;
                    let Ok(interval) = serde_json::from_value(payload["interval"].clone()) else {
                        return Err(cause.into());
                    };
                    eprintln!(
                        "warning: a segment holds back {interval}: {}",
                        output::printable(&cause.to_string())
                    );
                    data.held_back.push(interval);
                }
            }
            Ok(())
        })?;
        Ok(data)
    }

    async fn in_cluster(session: &Session, datasource: &str) -> anyhow::Result<Data> {
        let (mut data, mut parser) = (Data::default(), SegmentParser::default());
        let mut rows =
            session.stream(ListSegmentsRequest { datasource: datasource.into(), ..Default::default() })?;
        while let Some(row) = rows.try_next().await? {
            match parser.parse(&row.payload).ok().filter(|segment| segment.id() == row.id) {
                Some(segment) => data.segments.push(segment),
                None => {
                    eprintln!(
                        "warning: segment {} cannot be read, and holds back its interval",
                        output::printable(&row.id)
                    );
                    data.held_back.push(row.interval.parse().unwrap_or(Interval::ETERNITY));
                }
            }
        }
        let states = session
            .stream(ListIndexingStatesRequest { datasource: datasource.into(), ..Default::default() })?;
        data.indexing_states =
            states.map_ok(|state| (state.fingerprint, state.payload.into())).try_collect().await?;
        Ok(data)
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(serialize_with = "one_by_one")]
    jobs: &'a [Job<'a>],
    tiers: Vec<Value>,
    skipped: Vec<Value>,
}

/// The ids of all jobs' segments would take more memory than the plan does.
fn one_by_one<S: Serializer>(jobs: &[Job], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Shown<'a> {
        interval: Interval,
        tier: usize,
        bytes: u64,
        reason: String,
        destroys: &'a [&'a str],
        slots: u32,
        segments: Vec<String>,
        task: &'a Value,
    }

    serializer.collect_seq(jobs.iter().map(|job @ &Job { interval, tier, bytes, slots, .. }| {
        let (reason, segments) = (job.reason.to_string(), job.segment_ids());
        Shown { interval, tier, bytes, reason, destroys: &job.destroys, slots, segments, task: &job.task }
    }))
}

fn print(format: Format, plan: &Plan) -> anyhow::Result<()> {
    let tiers = Vec::from_iter(plan.tiers.iter().enumerate().map(|(index, tier)| {
        let jobs = Vec::from_iter(plan.jobs.iter().filter(|job| job.tier == index));
        let bytes = jobs.iter().map(|job| job.bytes).fold(0, u64::saturating_add);
        json!({
            "interval": tier.range,
            "granularity": tier.granularity().map(ToString::to_string),
            "rules": tier.rules,
            "fingerprint": tier.fingerprint(),
            "jobs": jobs.len(),
            "bytes": bytes,
            "size": DecimalBytes(bytes).to_string(),
        })
    }));
    let skipped = Vec::from_iter(
        plan.skipped.iter().map(|it| json!({"interval": it.interval, "reason": it.reason.to_string()})),
    );
    if format == Format::Json {
        return output::json(&Report { jobs: &plan.jobs, tiers, skipped });
    }
    let jobs = plan.jobs.iter().map(|job| {
        let (size, reason) = (DecimalBytes(job.bytes).to_string(), job.reason.to_string());
        json!({"interval": job.interval, "segments": job.segments.len(), "size": size, "destroys": job.destroys.join(", "), "reason": reason})
    });
    output::line("Tiers:")?;
    output::table(tiers, &["interval", "granularity", "rules", "jobs", "size"])?;
    output::line("")?;
    output::line("Jobs:")?;
    output::table(jobs, &[])?;
    if !skipped.is_empty() {
        output::line("")?;
        output::line("Skipped:")?;
        output::table(skipped, &[])?;
    }
    let destructive = plan.jobs.iter().filter(|job| !job.destroys.is_empty()).count();
    if destructive > 0 {
        output::line("")?;
        output::line(&format!("{} would destroy detail for good.", output::count(destructive, "job")))?;
    }
    Ok(())
}
