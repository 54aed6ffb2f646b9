//! `run` and `migrate`.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::output::Output;
use crate::broker::Broker;
use crate::config::Config;
use crate::ledger::{Ledger, SchemaState};
use crate::ops::Ops;
use crate::telemetry::{self, Traces};
use crate::web;
use crate::worker::{self, Worker};

pub async fn run(config: Config) -> Result<Exit> {
    config.amqp_url.required("FLOWGATE_AMQP_URL")?;
    config.redis_url.required("FLOWGATE_REDIS_URL")?;
    let stop = stop_signal()?;
    telemetry::init_logs(&config.log);
    let worker = Arc::new(Worker::new(config.clone())?);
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
    tokio::spawn(web::serve(listener, worker.clone(), Ops::new(config)?));
    worker::run(worker, stop).await?;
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
    ledger.schema_state().await?.check()?;
    if after_restore {
        let mut tx = ledger.write().await?;
        tx.start_over_after_restore().await?;
        let lanes = tx.lanes().await?;
        tx.commit().await?;
        // Receipt queues that the restored database does not know of are still bound to these.
        if !config.amqp_url.all().is_empty() {
            let link = Broker::new(Arc::new(config.clone())).connect("migrate").await?;
            for lane in lanes {
                link.delete_sending(&lane.name).await?;
            }
            link.close().await;
        }
    }
    let result = serde_json::json!({ "schema": config.namespace, "migrated": changed });
    out.result(&result, format_args!("Schema {} is up to date.", config.namespace))
}
