//! Logs on standard error, and traces over OTLP.

use std::{io, time::Duration};

use anyhow::{anyhow, bail};
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::{Level, warn};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt};

const PROGRAM: &str = env!("CARGO_CRATE_NAME");
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Sends the last spans as it is dropped.
#[must_use]
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Install rustls's crypto provider before calling this.
    pub fn start(verbosity: u32, format: LogFormat) -> anyhow::Result<Self> {
        let lines = fmt::layer().with_writer(io::stderr).with_target(false);
        let logs = match format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines
                .json()
                .flatten_event(true)
                .with_current_span(false)
                .boxed(),
        };
        let provider = tracer_provider()?;
        let traces = provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer(PROGRAM))
                .with_location(false)
                .with_threads(false)
                .with_filter(Targets::new().with_target(PROGRAM, Level::INFO))
        });
        let subscriber = tracing_subscriber::registry()
            .with(logs.with_filter(log_filter(verbosity)))
            .with(traces);
        tracing::subscriber::set_global_default(subscriber)?;
        Ok(Self(provider))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.0
            && let Err(error) = provider.shutdown_with_timeout(FLUSH_DEADLINE)
        {
            warn!("cannot send the last traces: {error}");
        }
    }
}

/// Other libraries log only warnings and errors, since their debug output can hold keys.
fn log_filter(verbosity: u32) -> Targets {
    let (ours, kubernetes) = match verbosity {
        0..4 => (Level::INFO, Level::WARN),
        4..6 => (Level::DEBUG, Level::WARN),
        6.. => (Level::TRACE, Level::DEBUG),
    };
    Targets::new()
        .with_default(Level::WARN)
        .with_target(PROGRAM, ours)
        .with_target("kube_client::client::builder", kubernetes)
}

fn tracer_provider() -> anyhow::Result<Option<SdkTracerProvider>> {
    let is = |name, value: &str| variable(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
    if exporter_setting("ENDPOINT").is_none()
        || is("OTEL_SDK_DISABLED", "true")
        || is("OTEL_TRACES_EXPORTER", "none")
    {
        return Ok(None);
    }
    if let Some((name, protocol)) = exporter_setting("PROTOCOL")
        && !protocol.eq_ignore_ascii_case("http/protobuf")
    {
        bail!("{name} is {protocol:?}, but traces are sent only as http/protobuf (port 4318)");
    }
    if let Some((name, endpoint)) = exporter_setting("ENDPOINT")
        && !url::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
    {
        bail!("{name} is not an http or https URL, such as http://collector:4318");
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()
        .map_err(|error| anyhow!("the OTEL_EXPORTER_OTLP_ variables: {error}"))?;
    let provider = SdkTracerProvider::builder()
        .with_resource(resource())
        .with_batch_exporter(Reporting(exporter));
    Ok(Some(provider.build()))
}

fn resource() -> Resource {
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let resource = Resource::builder().with_attribute(version);
    let named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|list| list.contains("service.name"));
    if named {
        resource.build()
    } else {
        resource.with_service_name(PROGRAM).build()
    }
}

/// The name and value of the variable that decides: the one for traces, else the general one.
fn exporter_setting(suffix: &str) -> Option<(String, String)> {
    ["TRACES_", ""].into_iter().find_map(|signal| {
        let name = format!("OTEL_EXPORTER_OTLP_{signal}{suffix}");
        variable(&name).map(|value| (name, value))
    })
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Logs failed exports, which the SDK drops in silence.
#[derive(Debug)]
struct Reporting(opentelemetry_otlp::SpanExporter);

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.0.export(batch).await;
        outcome.inspect_err(|error| warn!("cannot send traces: {error}"))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
