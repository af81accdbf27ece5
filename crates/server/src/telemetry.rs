//! A node's log, and the traces that it sends to an OpenTelemetry collector.

use std::io::{IsTerminal, stderr};

use anyhow::ensure;
use dolmen_store::SPANS;
use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::HeaderExtractor;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tonic::codegen::http::HeaderMap;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};
use url::Url;

const LOG_FILTER: &str = "info,openraft=off,opentelemetry=warn";

/// Sends the last traces when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Starts the process's log. With a collector, it also sends traces there, under the name `instance`.
    pub fn start(is_json: bool, collector: Option<&Url>, instance: &str) -> anyhow::Result<Telemetry> {
        let filter = EnvFilter::try_from_env("DOLMEN_LOG").unwrap_or_else(|_| EnvFilter::new(LOG_FILTER));
        let log = fmt::layer().with_writer(stderr);
        let log = match is_json {
            true => log.json().flatten_event(true).boxed(),
            false => log.with_ansi(stderr().is_terminal()).boxed(),
        };
        let provider = collector.map(|url| provider(url, instance)).transpose()?;
        let traces = provider.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("dolmen"));
            let layer = layer.with_location(false).with_threads(false).with_tracked_inactivity(false);
            layer.with_target(false)
        });
        let traces = traces.with_filter(Targets::from_iter(collector.map(|_| (SPANS, Level::INFO))));
        // A span that no layer wants costs next to nothing.
        let log = log.with_filter(filter.add_directive(format!("{SPANS}=off").parse()?));
        tracing_subscriber::registry().with(log).with(traces).init();
        Ok(Telemetry(provider))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        _ = self.0.as_ref().map(SdkTracerProvider::shutdown);
    }
}

fn provider(collector: &Url, instance: &str) -> anyhow::Result<SdkTracerProvider> {
    let is_plain =
        collector.username().is_empty() && collector.password().is_none() && collector.query().is_none();
    ensure!(
        ["http", "https"].contains(&collector.scheme()) && is_plain,
        "--otlp-endpoint must be like http://HOST:4318; credentials go into OTEL_EXPORTER_OTLP_HEADERS"
    );
    #[expect(deprecated, reason = "all ports use ring, which needs no more to build than a C compiler")]
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    let base = collector.as_str().trim_end_matches('/').trim_end_matches("/v1/traces");
    let exporter = SpanExporter::builder().with_http().with_endpoint(format!("{base}/v1/traces")).build()?;
    let instance = KeyValue::new("service.instance.id", instance.to_owned());
    let resource = Resource::builder().with_service_name("dolmen").with_attribute(instance).build();
    Ok(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build())
}

/// Returns the span of a gRPC call, which continues the caller's trace.
pub(crate) fn span_of_call(path: &str, headers: &HeaderMap) -> Span {
    let span = tracing::info_span!(target: SPANS, "call", otel.name = &path[1..], otel.kind = "server");
    if !span.is_disabled() {
        _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(headers)));
    }
    span
}
