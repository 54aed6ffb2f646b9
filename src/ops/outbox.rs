//! What waits in each lane's outbox, and what an operator can do about it.

use std::time::SystemTime;

use serde::Serialize;

use super::{NotFound, Ops, ParkedKey, Result, Settlement, commit_unless, counted, persist};
use crate::admission::{self, Input};
use crate::fault;
use crate::ledger::Tx;
use crate::ledger::lanes::Trouble;
use crate::ledger::outbox::OutboxFigures;
use crate::message::{LaneName, Reason, Refusal};
use crate::outbox::{Entry, is_parking_full};
use crate::rules::Span;

/// A message that has waited longer than this counts as blocked.
const BLOCKED_AFTER_SECONDS: f64 = 5.0;

/// One lane's outbox.
#[derive(Debug, Serialize)]
pub struct LaneOutbox {
    pub lane: LaneName,
    /// The host and process id of the worker that owns it.
    pub owner: Option<String>,
    /// Messages that the broker has not confirmed, parked ones included.
    pub waiting: i64,
    pub parked: i64,
    /// How long the oldest of them has waited.
    pub oldest_seconds: f64,
    /// Why delivery is blocked, if it is.
    pub blocked: Option<String>,
    /// Why a kill could repeat messages now, if it could.
    pub receipts_distrusted: Option<&'static str>,
    /// The key that has waited longest comes first.
    pub refused: Vec<ParkedKey>,
    /// The takeovers of the last day that counted messages as sent by their receipts, newest first.
    pub settled_by_receipt: Vec<Settlement>,
}

impl Ops {
    pub async fn outbox(&self) -> Result<Vec<LaneOutbox>> {
        let mut tx = self.read().await?;
        let workers = tx.workers().live().await?;
        let has_workers = workers.iter().any(|worker| worker.seconds_up > BLOCKED_AFTER_SECONDS);
        let (mut settlements, mut lanes) = (tx.outbox().settlements().await?, Vec::new());
        for figures in tx.outbox().figures().await? {
            let refused = if figures.parked > 0 {
                tx.parked().keys(&figures.lane).await?
            } else {
                Vec::new()
            };
            lanes.push(LaneOutbox {
                blocked: why_blocked(&figures, &refused, has_workers),
                settled_by_receipt: settlements.remove(figures.lane.as_str()).unwrap_or_default(),
                receipts_distrusted: figures.trouble.map(Trouble::sentence),
                waiting: figures.waiting(),
                parked: figures.parked,
                oldest_seconds: figures.oldest_seconds,
                owner: figures.owner,
                lane: figures.lane,
                refused,
            });
        }
        Ok(lanes)
    }

    /// Sends again what takeovers counted as sent by receipt, and returns how many messages that is.
    pub async fn resend(
        &self,
        lane: Option<&str>,
        since: Option<Span>,
        dry_run: bool,
    ) -> Result<i64> {
        let mut messages = 0;
        for lane in self.lanes_named(lane).await? {
            let resend = || async {
                let mut tx = self.write().await?;
                let count =
                    tx.outbox().resend_receipted(&lane, None, since.map(|since| since.0)).await?;
                commit_unless(dry_run, tx).await.map(|()| count)
            };
            messages += persist(resend).await?;
        }
        Ok(messages)
    }

    /// Makes dead letters of the messages that are parked under a key now, and returns their count.
    pub async fn drop_parked(&self, lane: Option<&str>, key: &str, dry_run: bool) -> Result<i64> {
        let mut dropped = 0;
        for lane in self.lanes_named(lane).await? {
            let keys = self.read().await?.parked().keys(&lane).await?;
            let mut left: i64 =
                keys.iter().filter(|parked| parked.key == key).map(|parked| parked.messages).sum();
            if dry_run {
                dropped += std::mem::take(&mut left);
            }
            while left > 0 {
                let count =
                    persist(|| async { self.drop_chunk(self.write().await?, &lane, key).await })
                        .await?;
                dropped += count;
                left = if count == 0 { 0 } else { left - count };
            }
        }
        if dropped == 0 {
            return Err(NotFound(format!("nothing is parked under {key:?}")));
        }
        Ok(dropped)
    }

    /// All lanes, or one with all of its partitions, or one partition.
    async fn lanes_named(&self, name: Option<&str>) -> Result<Vec<LaneName>> {
        let mut lanes: Vec<_> =
            self.read().await?.lanes().list().await?.into_iter().map(|lane| lane.name).collect();
        lanes.retain(|lane| name.is_none_or(|name| name == lane.as_str() || name == lane.whole()));
        if lanes.is_empty() {
            return Err(NotFound(format!("there is no lane {}", name.unwrap_or_default())));
        }
        Ok(lanes)
    }

    async fn drop_chunk(&self, mut tx: Tx, lane: &LaneName, key: &str) -> fault::Result<i64> {
        let mut letters = Vec::new();
        for row in tx.parked().take(lane, Some(key)).await? {
            let refusal = Refusal::new(Reason::Dropped, "an operator dropped it from the outbox");
            letters.push(Input::undelivered(
                Entry::decode_first(&row.message)?.0,
                refusal,
                lane,
                self.config(),
            ));
        }
        let judged = admission::judge(&self.backend, &mut tx, &letters).await?;
        judged.commit(&self.backend, tx, None, SystemTime::now()).await?;
        Ok(letters.len() as i64)
    }
}

fn why_blocked(lane: &OutboxFigures, parked: &[ParkedKey], has_workers: bool) -> Option<String> {
    let is_unattended = lane.seconds_unattended > BLOCKED_AFTER_SECONDS;
    let has_waited = lane.oldest_seconds > BLOCKED_AFTER_SECONDS;
    let mut causes = Vec::new();
    if is_unattended && (has_waited || has_workers && lane.is_served) {
        causes.push(match &lane.owner {
            Some(owner) => {
                format!("its owner, {owner}, has been silent for {:.0} s", lane.seconds_unattended)
            }
            None => "no worker owns the lane".to_owned(),
        });
    }
    if !has_waited {
        return causes.pop();
    }
    let mut refused = parked.iter().filter(|key| !key.waits_for_run);
    if let Some(first) = refused.next() {
        let more = match refused.count() as u64 {
            0 => String::new(),
            others => format!(" and {}", counted(others, "other key")),
        };
        causes.push(format!("a consumer's queue refuses {:?}{more}", first.key));
    }
    if is_parking_full(lane.parked, lane.parked_bytes) {
        causes.push("the lane admits nothing until fewer are parked".to_owned());
    }
    if lane.waiting_events > 0 {
        causes.push("events wait for other lanes to send their runs' messages".to_owned());
    }
    if !is_unattended {
        causes.extend(lane.owner_problems.iter().cloned());
    }
    if causes.is_empty() {
        causes.push("the broker is slow to confirm".to_owned());
    }
    let waiting = counted(lane.waiting().unsigned_abs(), "message");
    Some(format!(
        "{waiting} unsent, the oldest for {:.0} s: {}",
        lane.oldest_seconds,
        causes.join("; ")
    ))
}
