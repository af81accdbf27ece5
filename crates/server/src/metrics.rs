//! A node's metrics, in Prometheus's text format.

use std::sync::atomic::Ordering;

use dolmen_backup::control;
use dolmen_proto::NodeCommits;
use dolmen_raft::Tls;
use dolmen_store::{Reader, Store};
use prometheus::core::Metric;
use prometheus::{Gauge, GaugeVec, IntCounter, Opts, Registry, TextEncoder};

use crate::watch::Condition;

pub(crate) async fn page(store: &Store, tls: Option<&Tls>) -> anyhow::Result<String> {
    let registry = Registry::new_custom(Some("dolmen".into()), None)?;
    for (name, help, value) in gauges(store, tls).await {
        let gauge = Gauge::new(name, help)?;
        gauge.set(value);
        registry.register(Box::new(gauge))?;
    }
    let counters = store.counters();
    for (name, help, count) in [
        ("commits_total", "Commits through this node that took effect.", &counters.commits),
        ("failed_commits_total", "Commits that were refused.", &counters.failed_commits),
        ("unknown_commits_total", "Commits whose outcome is unknown.", &counters.unknown_commits),
        ("deadlocks_total", "Transactions that ended in a deadlock.", &counters.deadlocks),
        ("slow_transactions_total", "Transactions that were logged as slow.", &counters.slow_transactions),
    ] {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(count.load(Ordering::Relaxed));
        registry.register(Box::new(counter))?;
    }
    registry.register(Box::new(counters.commit_seconds.clone()))?;
    // A node that has just started can have old counts, which would look like a mass delete.
    if store.health().is_ok() {
        registry.register(Box::new(table_rows(&store.peek())?))?;
    }
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}

async fn gauges(store: &Store, tls: Option<&Tls>) -> Vec<(&'static str, &'static str, f64)> {
    let (replica, reports) = (store.replica(), store.reports().await);
    let (progress, voters, reader) = (replica.progress(), replica.voters(), store.peek());
    let leads = replica.leadership().is_some_and(|leadership| leadership.node == replica.id());
    let reachable = voters.iter().filter(|voter| reports.get(voter).is_some_and(Result::is_ok)).count();
    let condition =
        reports.get(&replica.id()).into_iter().flatten().find_map(Condition::of).unwrap_or_default();
    let backup = control::status(store, &reader, &reports);
    vec![
        ("ready", "Whether the node can serve.", store.health().is_ok().into()),
        ("leader", "Whether the node leads.", leads.into()),
        ("term", "The Raft term.", progress.term as f64),
        ("voters", "How many nodes vote.", voters.len() as f64),
        ("reachable_voters", "How many of them answer this node.", reachable as f64),
        ("committed_revision", "The last revision known to be committed.", progress.committed as f64),
        ("applied_revision", "The last revision applied.", progress.applied as f64),
        ("replicas_differ", "Whether another node has other rows.", condition.disputed_at.is_some().into()),
        (
            "clock_skew_seconds",
            "How far its clock is ahead, if it is not believed.",
            (condition.skew_ms / 1000) as f64,
        ),
        ("disk_free_bytes", "The room on the data directory's disk.", condition.free_bytes as f64),
        ("disk_low", "Whether that is less than the reserve.", condition.is_disk_low.into()),
        ("disk_full", "Whether writes that add data are refused.", store.is_disk_full().into()),
        (
            "certificate_expiry_timestamp_seconds",
            "When its certificate expires. It is infinite without TLS.",
            tls.map_or(f64::INFINITY, |tls| tls.current().expiry.as_secs_f64()),
        ),
        ("history_bytes", "The size of history, before compression.", reader.history_bytes() as f64),
        (
            "backup_configured",
            "Whether there is a continuous backup.",
            control::url(store, &reader).is_some().into(),
        ),
        (
            "backup_healthy",
            "Whether it keeps up, and nothing about it fails.",
            (backup.state == control::RUNNING).into(),
        ),
        (
            "backup_lag_seconds",
            "All that was acknowledged this long ago can be restored. It is infinite if that is not known.",
            backup.lag_seconds.unwrap_or(f64::INFINITY),
        ),
    ]
}

/// Returns the counts that the console draws its charts from.
pub(crate) fn commits(store: &Store) -> NodeCommits {
    let counters = store.counters();
    let [succeeded, refused, unknown] =
        [&counters.commits, &counters.failed_commits, &counters.unknown_commits]
            .map(|it| it.load(Ordering::Relaxed));
    let times = counters.commit_seconds.metric();
    let buckets = times.get_histogram().get_bucket().iter();
    let (bounds, within) = buckets.map(|bucket| (bucket.upper_bound(), bucket.cumulative_count())).unzip();
    NodeCommits { counted_ms: store.now_ms(), succeeded, failed: refused + unknown, bounds, within }
}

fn table_rows(reader: &Reader) -> anyhow::Result<GaugeVec> {
    let rows = GaugeVec::new(Opts::new("table_rows", "How many rows a table has."), &["schema", "table"])?;
    for table in reader.tables() {
        rows.with_label_values(&[&table.schema, &table.name]).set(reader.row_count(&table)? as f64);
    }
    Ok(rows)
}
