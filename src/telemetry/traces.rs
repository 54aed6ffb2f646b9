//! An OTLP span for each message that carries a sampled `traceparent`.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::Admitted;
use crate::message::Kind;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Exports spans from a thread of its own, and flushes them when dropped.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// `collector` is the base URL of an OTLP/HTTP receiver. Without it, the `OTEL_*` variables may name one.
    pub fn start(collector: Option<&url::Url>) -> anyhow::Result<Option<Self>> {
        let is_named = collector.is_some() || exporter_variable("ENDPOINT").is_some();
        let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true")
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"));
        if !is_named || is_off {
            return Ok(None);
        }
        let mut exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
        if let Some(collector) = collector {
            let base = collector.as_str().trim_end_matches('/').trim_end_matches("/v1/traces");
            exporter = exporter.with_endpoint(format!("{base}/v1/traces"));
        } else if exporter_variable("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
            tracing::warn!(
                "no traces are sent: flowgate speaks OTLP over HTTP, and the variables ask for gRPC"
            );
            return Ok(None);
        }
        let mut resource = Resource::builder();
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        if variable("OTEL_SERVICE_NAME").is_none() && !attributes.contains("service.name=") {
            resource = resource.with_service_name("flowgate");
        }
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.build()?)
            .with_resource(resource.build())
            .build();
        TRACER.get_or_init(|| provider.tracer("flowgate"));
        Ok(Some(Self(provider)))
    }
}

/// In lower case. An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.to_lowercase())
}

fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Drop for Traces {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(Duration::from_secs(2));
    }
}

pub fn record(message: &Admitted<'_>, started: SystemTime) {
    let (Some(tracer), Some(traceparent)) = (TRACER.get(), message.traceparent) else { return };
    let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    if parent.span().span_context().is_sampled() {
        let attributes = [
            KeyValue::new("messaging.system", "rabbitmq"),
            KeyValue::new("flowgate.outcome", message.decision.outcome().as_str()),
            KeyValue::new("flowgate.reason", message.decision.reason()),
        ];
        let span = tracer
            .span_builder(format!("admit {}", Kind::word(message.kind)))
            .with_kind(SpanKind::Consumer);
        span.with_start_time(started)
            .with_attributes(attributes)
            .start_with_context(tracer, &parent)
            .end();
    }
}
