//! What an operator can ask or do. The command line and the dashboard both call these.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use flowgate::{config::Sources, ops::Ops};
//!
//! let ops = Ops::connect(&Sources::from_env()).await?;
//! let cleaned = ops.cleanup("catalog", Some("monday"), false).await?;
//! println!("{} keys deleted", cleaned.keys_deleted);
//! # Ok(()) }
//! ```

mod cleanup;
mod destroy;
pub(crate) mod doctor;
mod lanes;
mod letters;
mod outbox;
pub(crate) mod publish;
mod reader;
mod replay;
mod runs;
mod stats;
mod words;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use destroy::Destroyed;
pub use lanes::{Backlog, LaneView};
pub use letters::{Letter, Selection};
pub use outbox::LaneOutbox;
pub use replay::{Edit, Fate};
pub use runs::RunView;
pub use stats::Stats;
pub(crate) use words::counted;

use crate::backend::Backend;
use crate::config::{Config, Sources};
use crate::fault::{self, Fault};
pub use crate::housekeeping::expiry::Expired;
pub use crate::ledger::audit::{AuditFilter, AuditRow, Original};
pub use crate::ledger::cleanups::Cleanup;
pub use crate::ledger::commands::{CommandFilter, CommandRow};
pub use crate::ledger::letters::{LetterFilter, LetterGroup, LetterRow};
pub use crate::ledger::outbox::Settlement;
pub use crate::ledger::parked::ParkedKey;
pub use crate::ledger::runs::{RunFilter, RunState};
pub use crate::ledger::stats::{Bucket, Holding, Outstanding, Source};
use crate::ledger::{Ledger, SchemaState, Tx};
use crate::retry::Backoff;

/// An operator's queries get connections of their own, so they cannot starve a worker's.
const CONNECTIONS: u32 = 4;
/// How long a change keeps trying while a lock or a full queue is in its way.
const PATIENCE: Duration = Duration::from_secs(30);

/// The thing that was asked for does not exist.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

/// The request makes no sense as it stands.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);

/// One namespace, as an operator sees it.
pub struct Ops {
    backend: Backend,
    /// The workers have sweeps, whose connections they do not store.
    workers_sweep: bool,
}

impl Ops {
    /// Connects to PostgreSQL, and to the other servers when they are needed.
    ///
    /// The rules and retentions that `sources` leave unset are those of the running workers.
    pub async fn connect(sources: &Sources) -> Result<Self> {
        let ledger = Ledger::new(&sources.load()?, 1)?;
        ledger.schema_state().await?.check()?;
        let mut rules = ledger.read().await?.stored_rules().await?;
        let patterns =
            rules.pointer_mut("/cleanup/patterns").and_then(|patterns| patterns.as_array_mut());
        let workers_sweep = patterns.is_some_and(|patterns| !std::mem::take(patterns).is_empty());
        Ok(Self { workers_sweep, ..Self::new(sources.load_with(rules)?)? })
    }

    /// The same for a namespace whose schema may be missing or out of date.
    pub(crate) async fn connect_to_any(sources: &Sources) -> Result<Self> {
        match Ledger::new(&sources.load()?, 1)?.schema_state().await? {
            SchemaState::Current => Self::connect(sources).await,
            _ => Self::new(sources.load()?),
        }
    }

    pub(crate) fn new(config: Config) -> Result<Self> {
        Ok(Self { backend: Backend::new(config, CONNECTIONS)?, workers_sweep: false })
    }

    pub fn config(&self) -> &Config {
        &self.backend.config
    }

    /// Newest first, with the original of each duplicate.
    pub async fn audit(&self, filter: &AuditFilter, limit: i64) -> Result<Vec<AuditRow>> {
        Ok(self.read().await?.history(filter, limit).await?)
    }

    /// Newest first.
    pub async fn commands(&self, filter: &CommandFilter, limit: i64) -> Result<Vec<CommandRow>> {
        Ok(self.read().await?.list_commands(filter, limit).await?)
    }

    async fn read(&self) -> fault::Result<Tx> {
        self.backend.ledger.read().await
    }
}

/// Tries a transaction again while it only meets contention.
async fn persist<T, F: Future<Output = fault::Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let (mut backoff, started) = (Backoff::default(), Instant::now());
    loop {
        match attempt().await {
            Err(Fault::Busy(_) | Fault::Raced) if started.elapsed() < PATIENCE => {
                backoff.pause().await
            }
            result => return Ok(result?),
        }
    }
}

pub(crate) fn check_routing_key(key: &str) -> Result<(), BadRequest> {
    if key.len() > usize::from(u8::MAX) || key.contains('\0') {
        return Err(BadRequest("a routing key has at most 255 bytes, and no NUL".to_owned()));
    }
    Ok(())
}
