//! Exports spans by OTLP over HTTP. A thread of the library sends them in batches, and drops them
//! if the collector is slow, so no request waits for it.
//!
//! A trace starts at the span of a request or of a job. Other crates add spans for the database,
//! storage and upstreams at the `trace` level, which cost nothing without a collector.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{self, SdkTracerProvider, SpanData};
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{FilterExt, dynamic_filter_fn, filter_fn};
use tracing_subscriber::registry::LookupSpan;

use super::OUR_TARGETS;

/// The variables through which OpenTelemetry's own convention names a collector.
const ENDPOINT_VARIABLES: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
];
const PROTOCOL_VARIABLES: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
    "OTEL_EXPORTER_OTLP_PROTOCOL",
];
/// The spans that start a trace. Without this list, each poll of the database would start one too.
const ROOTS: [&str; 2] = ["request", "job"];
const ROUTE: &str = "http.route";
const TIME_FOR_LAST_SPANS: Duration = Duration::from_secs(2);

static IS_ON: AtomicBool = AtomicBool::new(false);

/// Dropping it sends the last spans.
pub struct Exporter(SdkTracerProvider);

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_ascii_lowercase();
    (!value.is_empty()).then_some(value)
}

impl Exporter {
    /// Returns `None` if neither `endpoint` nor OpenTelemetry's variables name a collector.
    pub(super) fn new(endpoint: Option<&str>) -> Result<Option<Self>, String> {
        let has_collector =
            endpoint.is_some() || ENDPOINT_VARIABLES.into_iter().find_map(variable).is_some();
        let is_disabled = variable("OTEL_SDK_DISABLED").as_deref() == Some("true")
            || variable("OTEL_TRACES_EXPORTER").as_deref() == Some("none");
        if !has_collector || is_disabled {
            return Ok(None);
        }
        // An empty endpoint leaves the choice to those variables.
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(endpoint.unwrap_or_default())
            .build()
            // The library's message quotes the address, with any token in it.
            .map_err(|_| "cannot export traces: the collector's address must be an HTTP URL")?;
        let provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_batch_exporter(Reporting {
                exporter,
                is_failing: AtomicBool::new(false),
            })
            .build();
        IS_ON.store(true, Ordering::Relaxed);
        Ok(Some(Self(provider)))
    }

    /// Takes spans and no log lines, because those hold users' names.
    pub(super) fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let is_our_span = filter_fn(|it| it.is_span() && it.target().starts_with(OUR_TARGETS));
        let is_in_trace = dynamic_filter_fn(|span, context| {
            ROOTS.contains(&span.name()) || context.lookup_current().is_some()
        });
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer(OUR_TARGETS))
            .with_context_activation(false)
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(is_our_span.and(is_in_trace))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        // A failure has been logged, and the process is ending.
        let _ = self.0.shutdown_with_timeout(TIME_FOR_LAST_SPANS);
    }
}

fn resource() -> Resource {
    let from_variables = Resource::builder_empty()
        .with_detector(Box::new(EnvResourceDetector::new()))
        .build();
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || from_variables.get(&Key::new("service.name")).is_some();
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let builder = Resource::builder().with_attribute(version);
    if is_named {
        builder.build()
    } else {
        builder.with_service_name(OUR_TARGETS).build()
    }
}

pub(super) fn warn_of_protocol() {
    let protocol = PROTOCOL_VARIABLES.into_iter().find_map(variable);
    if IS_ON.load(Ordering::Relaxed) && protocol.is_some_and(|name| name != "http/protobuf") {
        tracing::warn!(
            "traces are sent as http/protobuf, whatever OTEL_EXPORTER_OTLP_PROTOCOL says"
        );
    }
}

/// Logs when exports begin to fail, which the library would keep to itself.
#[derive(Debug)]
struct Reporting {
    exporter: SpanExporter,
    is_failing: AtomicBool,
}

impl trace::SpanExporter for Reporting {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        // The only other way to give a span its kind is a field, which each log line would show.
        for span in &mut batch {
            if span.attributes.iter().any(|it| it.key.as_str() == ROUTE) {
                span.span_kind = SpanKind::Server;
            }
        }
        let outcome = self.exporter.export(batch).await;
        let was_failing = self.is_failing.swap(outcome.is_err(), Ordering::Relaxed);
        // The library's message can quote the address, with any token in it.
        if outcome.is_err() && !was_failing {
            tracing::warn!(
                "the collector does not take traces; it must serve OTLP over HTTP, usually on \
                 port 4318"
            );
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Describes a request in its new span, and joins the span to the client's trace if there is one.
pub fn describe_request(span: &Span, headers: &HeaderMap, method: &'static str, route: &str) {
    if !IS_ON.load(Ordering::Relaxed) {
        return;
    }
    let propagator = TraceContextPropagator::new();
    let carried: HashMap<String, String> = propagator
        .fields()
        .filter_map(|name| Some((name.into(), headers.get(name)?.to_str().ok()?.into())))
        .collect();
    // This fails only for a span that has been entered or is not exported.
    let _ = span.set_parent(propagator.extract(&carried));
    span.set_attribute("http.request.method", method);
    span.set_attribute(ROUTE, route.to_owned());
    let name = format!("{method} {route}");
    span.context().span().update_name(name);
}

/// Notes the status of the reply in the current span, which must be the request's.
pub fn describe_reply(status: StatusCode) {
    if !IS_ON.load(Ordering::Relaxed) {
        return;
    }
    let span = Span::current();
    span.set_attribute("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.set_status(Status::error(""));
    }
}
