//! Who owns each lane, and how far its owner has got.

use std::time::Duration;

use serde_json::Value;
use sqlx::{query_file, query_file_as, query_file_scalar};
use uuid::Uuid;

use super::stores::{LaneStore, WorkerStore};
use super::{Write, column};
use crate::fault::{Fault, Result};
use crate::message::{Lane, LaneKind, LaneName};

/// A worker reports every second, so this allows for two missed reports.
pub const WORKER_SILENCE: Duration = Duration::from_secs(3);
/// How long a request for a lane stands, and how long a lane that was let go waits for its heir.
const HEIR_PATIENCE: Duration = Duration::from_secs(1);

/// One process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkerId(pub Uuid);

/// One worker's spell of owning a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(pub i64);

/// What an owner's transactions present.
#[derive(Clone, Debug)]
pub struct Ownership {
    pub lane: LaneName,
    pub term: Term,
}

/// Why an owner's receipts prove nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Refused,
    SlowConfirm,
    ClosedByBroker,
    OldBroker,
}

impl Trouble {
    const ALL: [Self; 4] =
        [Self::Refused, Self::SlowConfirm, Self::ClosedByBroker, Self::OldBroker];

    fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::SlowConfirm => "slow_confirm",
            Self::ClosedByBroker => "closed_by_broker",
            Self::OldBroker => "old_broker",
        }
    }

    pub(super) fn read(word: Option<String>) -> Option<Self> {
        Self::ALL.into_iter().find(|trouble| Some(trouble.as_str()) == word.as_deref())
    }

    pub fn sentence(self) -> &'static str {
        match self {
            Self::Refused => "a queue has refused messages",
            Self::SlowConfirm => "the broker kept a confirm waiting",
            Self::ClosedByBroker => "the broker closed the connection",
            Self::OldBroker => "the broker is older than RabbitMQ 4.0",
        }
    }
}

/// What an owner keeps on record for its successor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// Every batch up to this position is confirmed or parked.
    pub sent: i64,
    pub trouble: Option<Trouble>,
    pub witnesses: Vec<String>,
}

/// A lane's row.
#[derive(Clone, Debug)]
pub struct LaneState {
    pub name: LaneName,
    pub kind: LaneKind,
    pub term: Term,
    pub owner: Option<WorkerId>,
    pub is_owner_alive: bool,
    /// A worker that has just asked for the lane.
    pub heir: Option<WorkerId>,
    /// The receipt queue, unless the last term ended cleanly.
    pub receipts: Option<String>,
    /// The position of the newest batch.
    pub written: i64,
    pub checkpoint: Checkpoint,
    /// It is a partition that a change of the settings has cut off from new messages.
    pub is_retired: bool,
    /// It is retired, and all that it had has been sent.
    pub is_drained: bool,
}

impl LaneState {
    pub fn lane(&self) -> Lane {
        Lane { name: self.name.clone(), kind: self.kind }
    }
}

/// A worker that has reported lately and has no problem.
#[derive(Debug)]
pub struct AbleWorker {
    pub id: WorkerId,
    /// Those that its settings add.
    pub lanes: Vec<String>,
}

/// A worker that has reported lately.
#[derive(Debug)]
pub struct LiveWorker {
    pub host: String,
    /// What keeps it from being ready.
    pub problems: Vec<String>,
    /// Its settings that decide outcomes.
    pub rules: Value,
    pub seconds_up: f64,
}

impl<Access> LaneStore<'_, Access> {
    pub async fn list(self) -> Result<Vec<LaneState>> {
        self.tx.lanes().states(None).await
    }

    pub async fn for_flows(self) -> Result<Vec<LaneName>> {
        let names = query_file_scalar!("src/ledger/sql/lanes/of_flows.sql")
            .fetch_all(self.tx.sql())
            .await?;
        Ok(names.into_iter().map(LaneName::from).collect())
    }

    async fn states(self, only: Option<&str>) -> Result<Vec<LaneState>> {
        let select = query_file!(
            "src/ledger/sql/lanes/states.sql",
            WORKER_SILENCE as _,
            HEIR_PATIENCE as _,
            only
        );
        let rows = select.fetch_all(self.tx.sql()).await?;
        let states = rows.into_iter().map(|row| LaneState {
            name: row.name.into(),
            kind: row.kind,
            is_retired: row.is_retired,
            is_drained: row.is_drained,
            term: Term(row.term),
            owner: row.owner.map(WorkerId),
            is_owner_alive: row.is_owner_alive,
            heir: row.heir.map(WorkerId),
            receipts: row.receipts,
            written: row.written,
            checkpoint: Checkpoint {
                sent: row.sent,
                trouble: Trouble::read(row.trouble),
                witnesses: row.witnesses,
            },
        });
        Ok(states.collect())
    }

    /// The lane, unless a new term has begun since this one.
    pub async fn get(self, of: &Ownership) -> Result<Option<LaneState>> {
        Ok(self
            .tx
            .lanes()
            .states(Some(of.lane.as_str()))
            .await?
            .pop()
            .filter(|lane| lane.term == of.term))
    }
}

impl LaneStore<'_, Write> {
    /// The same, once every transaction that has passed its check of ownership has ended.
    pub async fn lock(self, of: &Ownership) -> Result<Option<LaneState>> {
        query_file!("src/ledger/sql/lanes/lock.sql", of.lane.as_str())
            .fetch_optional(self.tx.sql())
            .await?;
        self.tx.lanes().get(of).await
    }

    /// Begins a term in a lane that this transaction has locked.
    pub async fn take(self, new: &Ownership, by: WorkerId, receipts: &str) -> Result<()> {
        query_file!("src/ledger/sql/lanes/take.sql", new.lane.as_str(), by.0, new.term.0, receipts)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    /// Stores a checkpoint, and deletes the batches that it covers.
    pub async fn save_checkpoint(self, of: &Ownership, checkpoint: &Checkpoint) -> Result<()> {
        let save = query_file_scalar!(
            "src/ledger/sql/lanes/save.sql",
            of.lane.as_str(),
            of.term.0,
            checkpoint.sent,
            checkpoint.trouble.map(Trouble::as_str),
            &checkpoint.witnesses,
        );
        if save.fetch_one(self.tx.sql()).await? { Ok(()) } else { Err(Fault::LaneLost) }
    }

    /// Ends a term. It is clean if the checkpoint covers everything that was published.
    pub async fn leave(self, of: &Ownership, is_clean: bool) -> Result<()> {
        query_file!("src/ledger/sql/lanes/leave.sql", of.lane.as_str(), of.term.0, is_clean)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    /// Asks the lanes' owners to let go of them.
    pub async fn ask_for(self, lanes: &[&LaneState], heir: WorkerId) -> Result<()> {
        let (names, terms) =
            (column(lanes, |lane| lane.name.as_str()), column(lanes, |lane| lane.term.0));
        query_file!(
            "src/ledger/sql/lanes/ask.sql",
            names as Vec<&str>,
            &terms,
            heir.0,
            HEIR_PATIENCE as _
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }
}

impl<Access> WorkerStore<'_, Access> {
    /// In the order of their ids.
    pub async fn able(self) -> Result<Vec<AbleWorker>> {
        let select = query_file!("src/ledger/sql/workers/able.sql", WORKER_SILENCE as _);
        let rows = select.fetch_all(self.tx.sql()).await?.into_iter();
        Ok(rows.map(|row| AbleWorker { id: WorkerId(row.id), lanes: row.lanes }).collect())
    }

    pub async fn live(self) -> Result<Vec<LiveWorker>> {
        let select =
            query_file_as!(LiveWorker, "src/ledger/sql/workers/alive.sql", WORKER_SILENCE as _);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }
}

impl WorkerStore<'_, Write> {
    pub async fn report(
        self,
        id: WorkerId,
        host: &str,
        problems: &[String],
        rules: &Value,
    ) -> Result<()> {
        query_file!("src/ledger/sql/workers/report.sql", id.0, host, problems, rules)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    pub async fn remove(self, id: WorkerId) -> Result<()> {
        query_file!("src/ledger/sql/workers/remove.sql", id.0).execute(self.tx.sql()).await?;
        Ok(())
    }
}
