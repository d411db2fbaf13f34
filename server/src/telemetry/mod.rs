//! Sets up where logs, traces and metrics go.
//!
//! Every crate emits them through the `tracing` and `metrics` macros, and knows nothing of their
//! destination. This module installs the global receivers at start: logs are written to standard
//! error, spans are sent to any collector (`traces`), and metrics wait for a scrape (`metrics`).
//!
//! None may leak anything. Libraries can quote URLs and headers that hold secrets, so only our own
//! crates' log lines and spans are kept. Anyone may read the metrics, so no label may hold a name
//! that a user chose, and no span does either.

mod metrics;
pub mod traces;

use std::io::IsTerminal;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::{LogFormat, Settings};
pub use metrics::Metrics;
use traces::Exporter;

/// The names of our own crates start with this.
const OUR_TARGETS: &str = "nunatak";

/// Starts to write log lines and, if there is a collector, to export spans. Keep the result until
/// the process ends.
pub fn start(settings: &Settings) -> Result<Option<Exporter>, String> {
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let output = match settings.log_format {
        LogFormat::Text => output.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => output
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    let logged = Targets::new().with_target(OUR_TARGETS, settings.log_level);
    let registry = tracing_subscriber::registry();
    let (exporter, problem) = match Exporter::new(settings.otlp_endpoint.as_deref()) {
        Ok(exporter) => (exporter, None),
        // OpenTelemetry's variables may have been set for another program.
        Err(problem) if settings.otlp_endpoint.is_none() => (None, Some(problem)),
        Err(problem) => return Err(problem),
    };
    match &exporter {
        // One filter for all is cheaper than one for each layer.
        None => registry.with(output).with(logged).init(),
        Some(exporter) => registry
            .with(output.with_filter(logged))
            .with(exporter.layer())
            .init(),
    }
    if let Some(problem) = problem {
        tracing::warn!("{problem}");
    }
    traces::warn_of_protocol();
    Ok(exporter)
}
