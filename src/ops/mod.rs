//! What an operator can ask or do. The command line and the dashboard both call these.
//!
//! ```no_run
//! # async fn example() -> flowgate::ops::Result<()> {
//! use flowgate::{config::Sources, ops::Ops};
//!
//! let ops = Ops::connect(&Sources::from_env()).await?;
//! let cleaned = ops.cleanup("catalog", Some("monday"), false).await?;
//! println!("{} keys deleted", cleaned.keys_deleted);
//! # Ok(()) }
//! ```

mod changes;
mod cleanup;
mod cleanups;
mod destroy;
pub(crate) mod doctor;
mod erase;
mod error;
mod fate;
mod follow;
mod forget;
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

pub use destroy::Destroyed;
pub use erase::Erased;
pub use error::{Error, Result};
pub use fate::Fate;
pub use forget::{Forget, Forgotten};
pub use lanes::{Backlog, LaneView};
pub use letters::{Letter, Selection};
pub use outbox::LaneOutbox;
pub use replay::{Edit, Replay};
pub use runs::{RunLetters, RunView};
pub use stats::Stats;
pub(crate) use words::counted;

use self::Error::{BadRequest, NotFound};
use crate::backend::Backend;
use crate::config::{Config, Sources};
use crate::fault::{self, Fault};
pub use crate::housekeeping::expiry::Expired;
pub use crate::ledger::changes::FateGroup;
pub use crate::ledger::cleanups::{Cleanup, Trigger};
pub use crate::ledger::commands::{CommandFilter, CommandRow};
pub use crate::ledger::figures::{Bucket, Holding, Outstanding, Source};
pub use crate::ledger::history::{AuditFilter, AuditRow, Original};
pub use crate::ledger::letter_lists::{LetterFilter, LetterGroup, LetterRow};
pub use crate::ledger::outbox::Settlement;
pub use crate::ledger::parked::ParkedKey;
pub use crate::ledger::run_lists::{Gap, RunFilter};
pub use crate::ledger::tallies::Dimension;
use crate::ledger::{Ledger, Read, SchemaState, Share, Tx};
pub use crate::ledger::{Listed, Window};
use crate::retry::Backoff;
use crate::rules::Span;
pub use crate::rules::{Outcome, RunState};

/// How long a change keeps trying while a lock or a full queue is in its way.
const PATIENCE: Duration = Duration::from_secs(30);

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
        let ledger = open_ledger(sources)?;
        ledger.schema_state().await?.check().map_err(Error::failed)?;
        let mut rules = ledger.read().await?.namespace().stored_rules().await?;
        let patterns =
            rules.pointer_mut("/cleanup/patterns").and_then(|patterns| patterns.as_array_mut());
        let workers_sweep = patterns.is_some_and(|patterns| !std::mem::take(patterns).is_empty());
        let config = sources.load_with(rules).map_err(Error::of_settings)?;
        Ok(Self { workers_sweep, ..Self::new(config, Share::TERMINAL)? })
    }

    /// The same for a namespace whose schema may be missing or out of date.
    pub(crate) async fn connect_to_any(sources: &Sources) -> Result<Self> {
        match open_ledger(sources)?.schema_state().await? {
            SchemaState::Current => Self::connect(sources).await,
            _ => Self::new(sources.load().map_err(Error::of_settings)?, Share::TERMINAL),
        }
    }

    pub(crate) fn new(config: Config, share: Share) -> Result<Self> {
        Ok(Self {
            backend: Backend::new(config, share).map_err(Error::of_settings)?,
            workers_sweep: false,
        })
    }

    pub fn config(&self) -> &Config {
        &self.backend.config
    }

    /// Newest first, with the original of each duplicate.
    pub async fn audit(&self, filter: &AuditFilter, window: Window) -> Result<Listed<AuditRow>> {
        Ok(self.read().await?.audit().list(filter, window).await?)
    }

    /// Newest first.
    pub async fn commands(
        &self,
        filter: &CommandFilter,
        window: Window,
    ) -> Result<Listed<CommandRow>> {
        Ok(self.read().await?.commands().list(filter, window).await?)
    }

    async fn read(&self) -> fault::Result<Tx<Read>> {
        self.backend.ledger.read().await
    }

    async fn write(&self) -> fault::Result<Tx> {
        self.backend.ledger.write().await
    }

    /// Rows that one transaction changes.
    fn chunk_size(&self) -> i64 {
        self.config().cleanup.batch_size.get().into()
    }
}

fn open_ledger(sources: &Sources) -> Result<Ledger> {
    sources
        .load()
        .and_then(|config| Ledger::new(&config, Share::TERMINAL))
        .map_err(Error::of_settings)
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

pub(crate) fn check_routing_key(key: &str) -> Result<()> {
    if key.len() > usize::from(u8::MAX) || key.contains('\0') {
        return Err(BadRequest("a routing key has at most 255 bytes, and no NUL".to_owned()));
    }
    Ok(())
}

/// A dry run does the same work, and rolls it back.
async fn commit_unless(dry_run: bool, tx: Tx) -> fault::Result<()> {
    if dry_run { Ok(()) } else { tx.commit().await }
}
