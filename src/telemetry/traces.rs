//! An OTLP span for each message that carries a sampled `traceparent`.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::Admitted;
use crate::message::Kind;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Exports spans from a thread of its own, and flushes them when dropped.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// `collector` is the base URL of an OTLP/HTTP receiver.
    pub fn start(collector: &url::Url) -> anyhow::Result<Self> {
        let endpoint = format!(
            "{}/v1/traces",
            collector.as_str().trim_end_matches('/').trim_end_matches("/v1/traces")
        );
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(
                SpanExporter::builder().with_http().with_endpoint(endpoint).build()?,
            )
            .with_resource(Resource::builder().with_service_name("flowgate").build())
            .build();
        TRACER.get_or_init(|| provider.tracer("flowgate"));
        Ok(Self(provider))
    }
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
            KeyValue::new("flowgate.outcome", message.decision.outcome()),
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
