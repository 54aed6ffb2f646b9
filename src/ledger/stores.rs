//! The ledger's parts, one for each job: `tx.letters().list(..)`.
//!
//! A store borrows a transaction for one call. Its reads work in any transaction. Its writes and
//! locks are in an `impl` of their own, and exist only on a transaction that may write.

use super::Tx;

macro_rules! stores {
    ($($(#[$doc:meta])* $name:ident: $store:ident,)*) => {$(
        $(#[$doc])*
        pub struct $store<'t, Access> {
            pub(super) tx: &'t mut Tx<Access>,
        }

        impl<Access> Tx<Access> {
            $(#[$doc])*
            pub fn $name(&mut self) -> $store<'_, Access> {
                $store { tx: self }
            }
        }
    )*};
}

stores! {
    /// The lanes that the settings add.
    added_lanes: AddedLaneStore,
    /// The audit trail.
    audit: AuditStore,
    /// The receipt and witness queues that workers have declared.
    broker_queues: BrokerQueueStore,
    /// Replays and discards that go on in the background.
    changes: ChangeStore,
    /// Cleanup requests.
    cleanups: CleanupStore,
    /// Forwarded commands.
    commands: CommandStore,
    /// Rids small tables of their dead rows.
    compaction: CompactionStore,
    /// Removes an id from every table.
    erasure: ErasureStore,
    /// What has outlived its retention.
    expiry: ExpiryStore,
    /// The rows that the two rules read and change.
    filter: FilterStore,
    /// Makes the rules forget what they have seen.
    forgetting: ForgettingStore,
    /// Who owns each lane, and how far it has got.
    lanes: LaneStore,
    /// Dead letters.
    letters: LetterStore,
    /// The few facts that are stored once per namespace.
    namespace: NamespaceStore,
    /// Batches that the broker has not confirmed.
    outbox: OutboxStore,
    /// Messages that a consumer's queue refused.
    parked: ParkedStore,
    /// Deletes the rows of closed runs.
    purge: PurgeStore,
    /// Runs.
    runs: RunStore,
    /// Running totals, and the figures that come from them.
    statistics: StatisticsStore,
    /// How far the workers have got through each input queue.
    ticks: TickStore,
    /// Batches that the broker may deliver again.
    unacknowledged: UnacknowledgedStore,
    /// What version 1 left to be sent.
    upgrade: UpgradeStore,
    /// Events that wait for other lanes.
    waiting_events: WaitingEventStore,
    /// Where messages that were put in an outbox have ended up.
    whereabouts: WhereaboutsStore,
    /// The workers that are alive.
    workers: WorkerStore,
}
