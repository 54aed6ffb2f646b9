//! Lets messages that would be dropped as duplicates pass again, once.

use serde::{Deserialize, Serialize};

use super::{BadRequest, NotFound, Ops, Result, commit_unless, persist};
use crate::ledger::audit::{About, Entry, Happening};
use crate::ledger::forget::Forgot;
use crate::ledger::purge::SlotPager;
use crate::message::{FlowKey, Key, Kind, LaneKind, PlainId, RunName, Space};
use crate::rules::filter::SlotName;

/// What to forget: a flow or a plain lane, and perhaps just one id of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Forget {
    pub flow: Option<String>,
    pub lane: Option<String>,
    /// As the audit trail shows it.
    pub id: Option<String>,
}

/// What was forgotten, or on a dry run would be.
#[derive(Debug, Default, Serialize)]
pub struct Forgotten {
    /// Ids that rule 2, or a plain lane, remembered.
    pub ids: i64,
    /// Contents that rule 1 held in runs that are not closed.
    pub slots: i64,
}

impl Ops {
    /// The next copy of each message is forwarded again. Open runs stay open, and count none twice.
    pub async fn forget(&self, what: &Forget, dry_run: bool) -> Result<Forgotten> {
        let id = what.id.as_deref();
        let forgotten = match (&what.flow, &what.lane) {
            _ if id == Some("") => return Err(BadRequest("the id is empty".to_owned())),
            (Some(flow_id), None) => self.forget_in_flow(flow_id, id, dry_run).await?,
            (None, Some(lane)) => self.forget_in_lane(lane, id, dry_run).await?,
            _ => return Err(BadRequest("name either a flow or a lane".to_owned())),
        };
        if forgotten.ids + forgotten.slots == 0 {
            return Err(NotFound(format!("nothing is remembered of {what}")));
        }
        let about = About {
            subject: id.map(Into::into),
            flow_id: what.flow.as_deref().map(Into::into),
            lane: what.lane.as_deref().map(Into::into),
            ..About::default()
        };
        let record = || async {
            let mut tx = self.write().await?;
            tx.audit()
                .add(&[Entry { what: Happening::Forgotten, about: &about, detail: None }])
                .await?;
            commit_unless(dry_run, tx).await
        };
        persist(record).await?;
        Ok(forgotten)
    }

    async fn forget_in_lane(
        &self,
        lane: &str,
        id: Option<&str>,
        dry_run: bool,
    ) -> Result<Forgotten> {
        let lanes = self.read().await?.added_lanes().list().await?;
        if !lanes.iter().any(|added| added.name == lane && added.settings.kind == LaneKind::Plain) {
            return Err(BadRequest(format!(
                "{lane} is not a plain lane; records are forgotten by their flow"
            )));
        }
        let keys = id.map(|id| vec![PlainId::named(lane, id.to_owned()).key]);
        let ids =
            self.forget_ids(PlainId::lane_key(lane), Some(lane), keys.as_deref(), dry_run).await?;
        Ok(Forgotten { ids, slots: 0 })
    }

    /// Rule 2's memory goes first. A copy that comes in between is then still forwarded only once.
    async fn forget_in_flow(
        &self,
        flow_id: &str,
        id: Option<&str>,
        dry_run: bool,
    ) -> Result<Forgotten> {
        let keys = id.map(keys_of_item);
        let ids =
            self.forget_ids(RunName::flow_key(flow_id), None, keys.as_deref(), dry_run).await?;
        let (runs, mut slots) =
            (self.read().await?.forgetting().runs_with_slots(flow_id).await?, 0);
        if let Some((id, keys)) = id.zip(keys) {
            let audited = self.read().await?.forgetting().audited_slots(flow_id, id, &runs).await?;
            slots += self.forget_slots(&audited, dry_run).await?;
            for runs in runs.chunks((self.chunk_size() as usize / keys.len()).max(1)) {
                let in_each =
                    runs.iter().flat_map(|&run| keys.iter().map(move |key| (run, key.clone())));
                let names: Vec<_> = in_each.filter(|name| !audited.contains(name)).collect();
                slots += self.forget_slots(&names, dry_run).await?;
            }
        } else {
            let mut pager = SlotPager::new(runs);
            while let Some(names) = pager.next(&mut self.read().await?, self.chunk_size()).await? {
                slots += self.forget_slots(&names, dry_run).await?;
            }
        }
        Ok(Forgotten { ids, slots })
    }

    async fn forget_ids(
        &self,
        owner: FlowKey,
        lane: Option<&str>,
        only: Option<&[Key]>,
        dry_run: bool,
    ) -> Result<i64> {
        let (mut ids, mut after) = (0, Some(Vec::new()));
        while let Some(start) = &after {
            let chunk = || async {
                let mut tx = self.write().await?;
                let forgot =
                    tx.forgetting().forget_ids(owner, only, start, self.chunk_size()).await?;
                if let Some(lane) = lane {
                    tx.forgetting().renew_lane_token(lane).await?;
                }
                commit_unless(dry_run, tx).await.map(|()| forgot)
            };
            let Forgot { rows, go_on_after } = persist(chunk).await?;
            ids += rows;
            after = go_on_after.filter(|_| only.is_none());
        }
        Ok(ids)
    }

    async fn forget_slots(&self, names: &[SlotName], dry_run: bool) -> Result<i64> {
        let chunk = || async {
            let mut tx = self.write().await?;
            let slots = tx.forgetting().forget_slots(names).await?;
            commit_unless(dry_run, tx).await.map(|()| slots)
        };
        persist(chunk).await
    }
}

impl std::fmt::Display for Forget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(id) = &self.id {
            write!(f, "{id:?} in ")?;
        }
        match &self.flow {
            Some(flow_id) => write!(f, "flow {flow_id}"),
            None => write!(f, "lane {}", self.lane.as_deref().unwrap_or_default()),
        }
    }
}

/// Every key that a record or page with this id may have in the memory or in a run's slots.
fn keys_of_item(id: &str) -> Vec<Key> {
    let mut keys = Vec::new();
    for kind in [Kind::Record, Kind::Page] {
        let of_id = Key::all_for(kind, id);
        keys.extend(of_id.iter().map(Key::newest_version));
        keys.extend(of_id);
        keys.extend(id.strip_prefix('#').map(|seq| Key::new(kind, Space::Seq, seq.as_bytes())));
    }
    keys
}
