//! `dolmen segment`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{ArgGroup, Args, Subcommand};
use dolmen_proto::*;
use serde::Serialize;

use super::offsets::Swap;
use super::{Datasource, Limit, warn_if_unknown};
use crate::consent::{Consent, DELETE};
use crate::output::{self, Format, count};
use crate::segment_file::{self, Entry};
use crate::session::Reason;
use crate::{Session, Verb, files};

#[derive(Subcommand)]
pub enum Segment {
    /// List segments: the used ones of all datasources, unless narrowed.
    List(List),
    /// Show one segment.
    Get {
        /// Its id.
        id: String,
    },
    /// List the datasources that have segments.
    Datasources {
        /// Count each one's used and unused segments.
        #[arg(long)]
        count: bool,
    },
    /// Count a datasource's segments along time.
    Timeline {
        /// The datasource.
        datasource: String,
        /// The time to cover: START/END, a day, a month, or an age such as 7d [default: that of all its segments].
        #[arg(short, long, value_parser = crate::when::interval)]
        interval: Option<String>,
        /// About how many lines to cut that into.
        #[arg(long, value_name = "N", default_value_t = 30)]
        buckets: u32,
    },
    /// Publish segments whose ids are new, and move offsets on in the same transaction.
    Publish {
        #[command(flatten)]
        segments: Segments,
        #[command(flatten)]
        offsets: Swap,
    },
    /// Publish allocated segments, beside any replace that is running.
    Append {
        #[command(flatten)]
        segments: Segments,
        #[command(flatten)]
        offsets: Swap,
        /// The allocator id that they were allocated with.
        #[arg(long, value_name = "ID")]
        allocator: Option<String>,
        /// A replace lock that is in force.
        #[arg(long, value_name = "TASK,INTERVAL,VERSION", value_parser = replace_lock)]
        replace_lock: Vec<ReplaceLock>,
    },
    /// Publish a new version, and carry over to it what was appended meanwhile.
    Replace {
        #[command(flatten)]
        segments: Segments,
        /// The task that holds the replace locks.
        #[arg(long, value_name = "ID")]
        task: String,
    },
    /// Mark segments as used. Those that would be overshadowed are left alone, unless one id is given.
    MarkUsed(Selection),
    /// Mark segments as unused. Druid then stops serving them.
    MarkUnused(Selection),
    /// Delete the rows of unused segments. Their files stay in deep storage.
    Delete(Selection),
    /// Rewrite where segments' files are said to be, after deep storage has moved. It moves no file.
    Relocate(crate::repair::Relocate),
    /// List the schemas that were published with segments.
    Schemas(Datasource),
    /// List compaction states.
    States(Datasource),
    /// Store a compaction state.
    PutState {
        /// The datasource.
        datasource: String,
        /// What segments will name the state by.
        fingerprint: String,
        /// Druid's CompactionState JSON.
        file: PathBuf,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("state")))]
pub struct List {
    #[command(flatten)]
    datasource: Datasource,
    /// Only those that overlap this interval: START/END, a day, a month, or an age such as 7d.
    #[arg(short, long, value_parser = crate::when::interval)]
    interval: Option<String>,
    /// Only those that lie wholly inside the interval.
    #[arg(long, requires = "interval")]
    contained: bool,
    /// List unused segments instead.
    #[arg(long, group = "state")]
    unused: bool,
    /// List only the used segments that answer queries.
    #[arg(long, group = "state")]
    visible: bool,
    /// List used and unused segments.
    #[arg(long, group = "state")]
    all: bool,
    /// Only those with this version.
    #[arg(long = "version", value_name = "VERSION")]
    versions: Vec<String>,
    /// Only those last marked at or before this time.
    #[arg(long, value_name = "TIME", value_parser = crate::when::time_field)]
    updated_before: Option<String>,
    /// Only those that a replace carried over from this segment.
    #[arg(long, value_name = "ID")]
    upgraded_from: Option<String>,
    /// Leave payloads out of the JSON, which is much faster.
    #[arg(long)]
    no_payloads: bool,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Args)]
pub struct Segments {
    /// Druid's DataSegment JSON: one, an array, one to a line, or the output of `segment list -o json`.
    file: PathBuf,
    /// The SchemaPayload JSON of all these segments, for a Druid with centralized schemas.
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
}

impl Segments {
    fn read(self) -> anyhow::Result<Vec<NewSegment>> {
        let schema = files::optional_json(self.schema)?;
        let mut segments = Vec::new();
        let unused = segment_file::for_each(&self.file, |Entry { id, num_rows, payload, .. }| {
            let payload = payload.get().to_owned().into();
            segments.push(NewSegment { id, num_rows, payload, schema: schema.clone() });
            Ok(())
        })?;
        anyhow::ensure!(
            unused == 0,
            "the file lists {}, which publishing would make used",
            count(unused, "unused segment")
        );
        Ok(segments)
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)))]
pub struct Selection {
    /// The segments' ids.
    #[arg(group = "which")]
    ids: Vec<String>,
    /// The datasource.
    #[arg(short, long)]
    datasource: Option<String>,
    /// The datasource's segments that lie wholly inside this interval: START/END, a day, a month, or an age such as 7d.
    #[arg(short, long, group = "which", requires = "datasource", value_parser = crate::when::interval)]
    interval: Option<String>,
    /// All of the datasource's segments.
    #[arg(long, group = "which", requires = "datasource")]
    all: bool,
    /// Only those with this version.
    #[arg(long = "version", value_name = "VERSION")]
    versions: Vec<String>,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    consent: Consent,
}

impl Selection {
    /// Makes a write of the selected segments.
    async fn change<R: WriteRequest<Response: Serialize>>(
        self,
        session: &Session,
        request: impl FnOnce(Option<SegmentSelection>, Option<AuditInfo>) -> R,
        verb: [&str; 2],
        object: impl Fn(&R::Response) -> String,
    ) -> anyhow::Result<()> {
        let Selection { ids, datasource, interval, all, versions, reason, consent } = self;
        let places = [("of", &datasource), ("in", &interval)].into_iter();
        let place: String =
            places.filter_map(|(word, it)| Some(format!(" {word} {}", it.as_ref()?))).collect();
        let (datasource, interval) = (datasource.unwrap_or_default(), interval.unwrap_or_default());
        warn_if_unknown(session, &datasource).await?;
        let request =
            request(Some(SegmentSelection { datasource, ids, interval, all, versions }), reason.info());
        consent.remove(session, request, verb, |response| object(response) + &place).await
    }
}

fn replace_lock(text: &str) -> anyhow::Result<ReplaceLock> {
    let parts = text.rsplit_once(',').and_then(|(rest, version)| Some((rest.rsplit_once(',')?, version)));
    let ((task_id, interval), version) = parts.context("expected TASK,INTERVAL,VERSION")?;
    Ok(ReplaceLock { task_id: task_id.into(), interval: interval.into(), version: version.into() })
}

fn published(inserted: &[String]) -> String {
    format!("Published {}.", count(inserted.len(), "new segment"))
}

impl List {
    fn into_request(self, format: Format) -> ListSegmentsRequest {
        let state = match (self.unused, self.visible, self.all) {
            (true, ..) => SegmentState::Unused,
            (_, true, _) => SegmentState::Visible,
            (.., true) => SegmentState::Any,
            _ => SegmentState::Used,
        };
        ListSegmentsRequest {
            datasource: self.datasource.name(),
            state: state.into(),
            interval: self.interval.unwrap_or_default(),
            contained: self.contained,
            versions: self.versions,
            updated_before: self.updated_before.unwrap_or_default(),
            upgraded_from_segment_id: self.upgraded_from.unwrap_or_default(),
            omit_payloads: self.no_payloads || format == Format::Table,
            limit: self.limit.count(),
            ..Default::default()
        }
    }
}

impl Verb for Segment {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let request_id = None;
        match self {
            Segment::List(list) => {
                let request = list.into_request(session.output);
                warn_if_unknown(session, &request.datasource).await?;
                session.list(request, &["id", "used", "created_date"]).await
            }
            Segment::Get { id } => {
                session.show(&session.read(GetSegmentRequest { id, ..Default::default() }).await?.segment)
            }
            Segment::Relocate(relocate) => relocate.run(session).await,
            Segment::Datasources { count } => {
                let columns: &[&str] =
                    if count { &["name", "used", "unused"] } else { &["name", "has_used_segments"] };
                session.list(ListDatasourcesRequest { count, ..Default::default() }, columns).await
            }
            Segment::Timeline { datasource, interval, buckets } => {
                let interval = interval.unwrap_or_default();
                let request = GetTimelineRequest { datasource, interval, buckets, ..Default::default() };
                let timeline = session.read(request).await?;
                match session.output {
                    Format::Json => output::json(&timeline),
                    Format::Table => output::table(&timeline.buckets, &[]),
                }
            }
            Segment::Publish { segments, offsets } => {
                let request = PublishSegmentsRequest {
                    segments: segments.read()?,
                    offsets: offsets.read()?,
                    request_id,
                };
                session.write(request, |it| published(&it.inserted)).await
            }
            Segment::Append { segments, offsets, allocator, replace_lock: replace_locks } => {
                let (segments, offsets, allocator_id) =
                    (segments.read()?, offsets.read()?, allocator.unwrap_or_default());
                let request =
                    AppendSegmentsRequest { segments, offsets, allocator_id, replace_locks, request_id };
                session.write(request, |it| published(&it.inserted)).await
            }
            Segment::Replace { segments, task } => {
                let request =
                    ReplaceSegmentsRequest { segments: segments.read()?, task_id: task, request_id };
                session.write(request, |it| published(&it.inserted)).await
            }
            Segment::MarkUsed(it) => {
                let request = |selection, audit| MarkSegmentsUsedRequest { selection, audit, request_id };
                it.change(session, request, ["mark as used", "Marked as used"], |it| {
                    count(it.count, "segment")
                })
                .await
            }
            Segment::MarkUnused(it) => {
                let request = |selection, audit| MarkSegmentsUnusedRequest { selection, audit, request_id };
                it.change(session, request, ["mark as unused", "Marked as unused"], |it| {
                    count(it.count, "segment")
                })
                .await
            }
            Segment::Delete(it) => {
                let request = |selection, audit| DeleteSegmentsRequest { selection, audit, request_id };
                it.change(session, request, DELETE, |it| count(it.count, "unused segment")).await
            }
            Segment::Schemas(datasource) => {
                session
                    .list(
                        ListSegmentSchemasRequest { datasource: datasource.name(), ..Default::default() },
                        &[],
                    )
                    .await
            }
            Segment::States(datasource) => {
                session
                    .list(
                        ListIndexingStatesRequest { datasource: datasource.name(), ..Default::default() },
                        &[],
                    )
                    .await
            }
            Segment::PutState { datasource, fingerprint, file } => {
                let request = PutIndexingStateRequest {
                    fingerprint,
                    datasource,
                    payload: files::json(&file)?,
                    request_id,
                };
                session.write(request, |_| "The state is stored.".into()).await
            }
        }
    }
}
