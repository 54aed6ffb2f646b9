//! `run` and `migrate`.

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::output::Output;
use crate::broker::Broker;
use crate::config::Config;
use crate::ledger::{Ledger, SchemaState, Share};
use crate::telemetry::{self, Traces};

pub async fn run(config: Config) -> Result<Exit> {
    let stop = stop_signal()?;
    telemetry::init_logs(&config.log);
    crate::backend::choose_crypto_provider();
    let _traces = Traces::start(config.otlp_endpoint.all().first())?;
    crate::run(config, stop.cancelled()).await?;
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
    let ledger = Ledger::new(config, Share::TERMINAL)?;
    let changed = ledger.schema_state().await? == SchemaState::Older;
    if changed {
        ledger.migrate().await?;
    }
    ledger.schema_state().await?.check()?;
    if after_restore {
        let mut tx = ledger.write().await?;
        tx.namespace().start_over_after_restore().await?;
        let lanes = tx.lanes().list().await?;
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
