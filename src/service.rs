//! A worker with its dashboard, for `flowgate run` and for programs that embed one.

use std::pin::pin;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Config;
use crate::ops::{Error, Result};
use crate::web::{self, Site};
use crate::worker::{self, Worker};

/// Runs a worker and its HTTP server until `stop` is ready, and then drains the worker.
///
/// It needs a multi-threaded Tokio runtime. It logs through `tracing`, and installs neither a
/// subscriber nor a signal handler. It waits for a server that is away, so it fails only on
/// settings or a schema that it cannot use.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use flowgate::config::Sources;
///
/// let mut sources = Sources::from_env();
/// sources.set("namespace", "embedded").set("listen", "127.0.0.1:0");
/// let stop = tokio::time::sleep(std::time::Duration::from_secs(1));
/// flowgate::run(sources.load()?, stop).await?;
/// # flowgate::ops::Ops::connect(&sources).await?.destroy(false).await?;
/// # Ok(()) }
/// ```
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<()> {
    config.amqp_url.required("FLOWGATE_AMQP_URL").map_err(Error::of_settings)?;
    config.redis_url.required("FLOWGATE_REDIS_URL").map_err(Error::of_settings)?;
    let worker = Arc::new(Worker::new(config.clone()).map_err(Error::of_settings)?);
    let cannot_listen =
        |error| Error::Failed(format!("cannot listen on {}: {error}", config.listen));
    let listener = TcpListener::bind(config.listen).await.map_err(cannot_listen)?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace = %config.namespace,
        listen = %listener.local_addr().map_err(cannot_listen)?,
        delivery = ?config.delivery,
        "starting"
    );
    let _web =
        AbortOnDropHandle::new(tokio::spawn(web::serve(listener, Site::new(worker.clone())?)));
    let stopping = CancellationToken::new();
    let mut work = pin!(worker::run(worker, stopping.clone()));
    let ended = tokio::select! {
        ended = &mut work => ended,
        () = stop => {
            stopping.cancel();
            work.await
        }
    };
    ended.map_err(Error::failed)?;
    tracing::info!("stopped");
    Ok(())
}
