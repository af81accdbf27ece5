//! `dolmen pending`.

use clap::{ArgGroup, Subcommand};
use dolmen_proto::*;

use super::Datasource;
use crate::consent::{Consent, DELETE};
use crate::output::count;
use crate::{Session, Verb};

#[derive(Subcommand)]
pub enum Pending {
    /// Allocate the next segment id in an interval, or show the one that the same request got before.
    Allocate {
        /// The datasource.
        datasource: String,
        /// The time that the segment covers: START/END, a day, a month, or an age such as 7d.
        #[arg(value_parser = crate::when::interval)]
        interval: String,
        /// The series of requests that this one belongs to.
        #[arg(long, value_name = "NAME")]
        sequence: String,
        /// The id that the series got last.
        #[arg(long, value_name = "ID")]
        previous: Option<String>,
        /// Tell requests apart by their interval instead of --previous, as streaming tasks do.
        #[arg(long, conflicts_with = "previous")]
        skip_lineage_check: bool,
        /// The version to use if the interval has no segments [default: that of an append lock].
        #[arg(long, value_name = "VERSION")]
        lock_version: Option<String>,
        /// The group of tasks that will publish the segment.
        #[arg(long, value_name = "ID")]
        allocator: Option<String>,
    },
    /// List pending segments.
    List {
        #[command(flatten)]
        datasource: Datasource,
        /// Only those that overlap this interval: START/END, a day, a month, or an age such as 7d.
        #[arg(short, long, value_parser = crate::when::interval)]
        interval: Option<String>,
        /// Only those with this allocator id.
        #[arg(long, value_name = "ID")]
        allocator: Option<String>,
    },
    /// Delete pending segments.
    #[command(group(ArgGroup::new("which").required(true).multiple(true)))]
    Delete {
        /// The datasource.
        datasource: String,
        /// Those with this allocator id.
        #[arg(long, value_name = "ID", group = "which")]
        allocator: Option<String>,
        /// Those older than this age, such as 7d, or than this time.
        #[arg(long = "older-than", visible_alias = "before", value_name = "TIME", group = "which", value_parser = crate::when::time_field)]
        before: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the appended segments that replacing tasks are to carry over.
    Upgrades {
        /// Only this task's.
        task: Option<String>,
    },
    /// Forget what a replacing task that has ended was to carry over.
    DeleteUpgrades {
        /// The task.
        task: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Verb for Pending {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let request_id = None;
        match self {
            Pending::Allocate {
                datasource,
                interval,
                sequence,
                previous,
                skip_lineage_check,
                lock_version,
                allocator,
            } => {
                let allocations = vec![Allocation {
                    sequence_name: sequence,
                    previous_id: previous.unwrap_or_default(),
                    lock_version: lock_version.unwrap_or_default(),
                    allocator_id: allocator.unwrap_or_default(),
                    shard: None,
                }];
                let request = AllocateSegmentsRequest {
                    datasource,
                    interval,
                    skip_lineage_check,
                    allocations,
                    request_id,
                };
                session.show(&session.send(request).await?.segments.first())
            }
            Pending::List { datasource, interval, allocator } => {
                let request = ListPendingSegmentsRequest {
                    datasource: datasource.name(),
                    interval: interval.unwrap_or_default(),
                    allocator_id: allocator.unwrap_or_default(),
                    ..Default::default()
                };
                session.list(request, &["id", "sequence_name", "allocator_id", "created_date"]).await
            }
            Pending::Delete { datasource, allocator, before, consent } => {
                let (allocator_id, created_before) =
                    (allocator.unwrap_or_default(), before.unwrap_or_default());
                let request =
                    DeletePendingSegmentsRequest { datasource, allocator_id, created_before, request_id };
                consent.remove(session, request, DELETE, |it| count(it.count, "pending segment")).await
            }
            Pending::Upgrades { task } => {
                session
                    .list(
                        ListUpgradeSegmentsRequest {
                            task_id: task.unwrap_or_default(),
                            ..Default::default()
                        },
                        &[],
                    )
                    .await
            }
            Pending::DeleteUpgrades { task, consent } => {
                let request = DeleteUpgradeSegmentsRequest { task_id: task, request_id };
                consent.remove(session, request, DELETE, |it| count(it.count, "row")).await
            }
        }
    }
}
