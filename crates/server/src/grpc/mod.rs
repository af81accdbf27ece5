//! The gRPC port: which function answers each method.

/// Serves writes. An `async fn` that borrows its arguments can be passed on only with its future boxed.
macro_rules! writes {
    ($router:ident: $($function:path),* $(,)?) => {
        $($router.write(|transaction, request| $function(transaction, request).boxed());)*
    };
}

mod admission;
mod backup;
mod cluster;
mod compaction;
mod export;
mod failure;
mod feed;
#[cfg(feature = "iceberg")]
mod iceberg;
mod import;
mod members;
mod paths;
mod router;
mod tables;
mod transactions;
mod users;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use dolmen_druid::input::system_time;
use dolmen_druid::{audit, catalog, config, offsets, pending, rules, segments, supervisors, tasks};
use dolmen_raft::blocking;
use dolmen_repair::{self as repair, doctor, history};
use dolmen_store::Role;
use futures::FutureExt;
use futures::future::BoxFuture;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

pub(crate) use self::admission::{Admission, CALLS_MAX};
pub(crate) use self::failure::Failure;
use self::router::Router;
pub(crate) use self::router::bearer_token;
use crate::node::Node;

const HEALTH_INTERVAL: Duration = Duration::from_millis(200);

fn router() -> Router {
    let mut router = Router::new();
    #[cfg(feature = "iceberg")]
    iceberg::add_to(&mut router);
    paths::add_to(&mut router);
    compaction::add_to(&mut router);

    router.open_to(Role::ReadOnly);
    router.read(segments::get).list(segments::list).list(segments::list_datasources);
    router.read(|reader, request| blocking::run(|| segments::timeline(reader, request)));
    router.list(segments::list_schemas).list(segments::list_indexing_states);
    router.list(pending::list).list(pending::list_upgrades).list(offsets::list);
    router.list(rules::list).list(rules::history);
    router.read(|reader, request| rules::find_match(reader, request, system_time()));
    router.read(config::get).list(config::list).list(audit::list).list(catalog::list);
    router.read(tasks::get).list(tasks::list).list(tasks::list_locks).list(tasks::list_logs);
    router.list(supervisors::list).list(supervisors::history);
    router.list(tables::list_tables).list(tables::list_rows).stream(feed::watch).stream(export::export);
    router.list(history::list_commits).list(history::list_changes);
    router.list(repair::files::list).list(repair::files::list_claims);
    router.unary(cluster::status).unary(transactions::list).unary(users::own).unary(tables::query);

    router.open_to(Role::ReadWrite);
    writes!(router: segments::publish, segments::append, segments::replace, segments::put_indexing_state);
    writes!(router: segments::mark_used, segments::mark_unused, segments::delete);
    writes!(router: pending::allocate, pending::delete, pending::delete_upgrades);
    writes!(router: offsets::swap, offsets::reset, offsets::delete);
    writes!(router: rules::set, config::set, audit::add, supervisors::put, supervisors::terminate);
    writes!(router: tasks::insert, tasks::update, tasks::add_lock, tasks::delete_lock, tasks::add_log);
    writes!(router: catalog::create, catalog::update, catalog::delete);
    router.long_write("doctor", |transaction, request| doctor::diagnose(transaction, request).boxed());
    router.long_write("prune", |transaction, request| repair::prune(transaction, request).boxed());
    router.long_write("relocate", |transaction, request| repair::relocate(transaction, request).boxed());

    router.open_to(Role::Admin);
    writes!(router: dolmen_druid::tables::set_names, backup::stop, members::prefer_zone);
    writes!(router: users::add, users::change, users::remove);
    router.list(users::list).unary(transactions::end).unary(backup::start).unary(backup::create);
    router.upload(import::import).upload(import::compare);
    router.long_write(repair::UNDO_INTERFACE, |transaction, request| {
        repair::undo(transaction, request).boxed()
    });
    router
        .unary(members::admit)
        .unary(members::promote)
        .unary(members::remove)
        .unary(members::transfer_leader);

    router.setup(cluster::describe).setup(cluster::retire).setup(cluster::enrol).setup(cluster::found);
    router
}

type Answer = BoxFuture<'static, Result<http::Response<Body>, Infallible>>;

/// All that the gRPC port serves.
pub(crate) type Services = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Infallible>;

/// Returns Dolmen's services, with gRPC's standard health and reflection beside them.
pub(crate) async fn services(node: Arc<Node>) -> anyhow::Result<Services> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("", ServingStatus::NotServing).await;
    tokio::spawn(report_health(node.clone(), reporter));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(dolmen_proto::DESCRIPTORS)
    };
    let standard = Routes::new(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .prepare();
    let router = Arc::new(router());
    Ok(Services::new(tower::service_fn(move |request: http::Request<Body>| {
        match router.handler(request.uri().path()) {
            Some(handler) => handler(node.clone(), request),
            None => standard.clone().oneshot(request).boxed(),
        }
    })))
}

async fn report_health(node: Arc<Node>, reporter: HealthReporter) {
    let mut was_serving = false;
    loop {
        let is_serving = node.readiness().is_ok();
        if std::mem::replace(&mut was_serving, is_serving) != is_serving {
            reporter
                .set_service_status(
                    "",
                    if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing },
                )
                .await;
        }
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
}

#[cfg(all(test, feature = "iceberg"))]
mod tests {
    #[test]
    fn every_method_has_a_handler() {
        let router = super::router();
        for path in dolmen_proto::METHOD_PATHS {
            assert!(router.handler(path).is_some(), "{path}");
        }
    }
}
