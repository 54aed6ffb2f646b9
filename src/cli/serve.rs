//! `run` and `migrate`.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::output::Output;
use crate::config::Config;
use crate::ledger::{Ledger, SchemaState};
use crate::ops::Ops;
use crate::telemetry::{self, Traces};
use crate::web;
use crate::worker::{self, Gate};

pub async fn run(config: Config) -> Result<Exit> {
    config.amqp_url.required("FLOWGATE_AMQP_URL")?;
    config.redis_url.required("FLOWGATE_REDIS_URL")?;
    let stop = stop_signal()?;
    telemetry::init_logs(&config.log);
    let gate = Arc::new(Gate::new(config.clone(), worker::CONNECTIONS)?);
    let _traces = config.otlp_endpoint.all().first().map(Traces::start).transpose()?;
    let listener = TcpListener::bind(config.listen)
        .await
        .with_context(|| format!("cannot listen on {}", config.listen))?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace = %config.namespace,
        listen = %listener.local_addr()?,
        delivery = ?config.delivery,
        "starting"
    );
    tokio::spawn(web::serve(listener, gate.clone(), Ops::new(config)?));
    worker::run(gate, stop).await?;
    tracing::info!("stopped");
    Ok(Exit::Done)
}

/// Cancelled by SIGTERM or SIGINT.
pub fn stop_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

pub async fn migrate(config: &Config, after_restore: bool, out: Output) -> Result<Exit> {
    let ledger = Ledger::new(config, 2)?;
    let changed = ledger.schema_state().await? == SchemaState::Older;
    if changed {
        ledger.migrate().await?;
    }
    worker::check_schema(ledger.schema_state().await?)?;
    if after_restore {
        let mut tx = ledger.write().await?;
        tx.distrust_the_past().await?;
        tx.commit().await?;
    }
    let result = serde_json::json!({ "schema": config.namespace, "migrated": changed });
    out.result(&result, format_args!("Schema {} is up to date.", config.namespace))
}
