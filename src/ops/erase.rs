//! Removes a record, command or agent id from everything that flowgate stores.

use serde::Serialize;
use uuid::Uuid;

use super::replay::lane_for;
use super::{BadRequest, Error, LetterFilter, Ops, Result, commit_unless, persist};
use crate::admission::Reading;
use crate::broker::Envelope;
use crate::config::Config;
use crate::fault;
use crate::ledger::audit::{About, Entry as AuditEntry, Happening};
use crate::ledger::erase::{Store, StoredEntries};
use crate::ledger::lanes::WorkerId;
use crate::message::{Key, Kind, Lane, Message, Origin, PlainId, SlotKey, Space};
use crate::outbox::Entry;

/// Parked messages that are read at a time. The other stores have many in a row, so those are read one by one.
const PARKED_AT_ONCE: usize = 16;

/// What was erased, or on a dry run would be.
#[derive(Debug, Default, Serialize)]
pub struct Erased {
    pub audit_rows: i64,
    pub commands: i64,
    /// Rows of the two rules, and of plain lanes.
    pub remembered: i64,
    pub dead_letters: i64,
    /// Parked messages, and copies of those that were settled by receipt.
    pub other_messages: i64,
    /// Messages that are being sent now. They are left alone.
    pub in_outbox: i64,
    /// Letters that have the id in their text and are not that record's, command's or agent's. They are left alone.
    pub mentioned_in_letters: Vec<i64>,
}

impl Ops {
    /// A copy that comes later is a new message, though its run does not count it twice.
    pub async fn erase(&self, id: &str, dry_run: bool) -> Result<Erased> {
        if id.is_empty() {
            return Err(BadRequest("the id is empty".to_owned()));
        }
        let mut erased = Erased::default();
        self.erase_letters(id, dry_run, &mut erased).await?;
        let stored = self.read().await?.erasure().stored_entries().await?;
        for alike in stored.chunk_by(|a, b| a.store == b.store) {
            for rows in
                alike.chunks(if alike[0].store == Store::Parked { PARKED_AT_ONCE } else { 1 })
            {
                let count = persist(|| self.erase_entries(id, rows, dry_run)).await?;
                *(if rows[0].store == Store::Outbox {
                    &mut erased.in_outbox
                } else {
                    &mut erased.other_messages
                }) += count;
            }
        }
        erased.audit_rows = self.erase_audit(id, dry_run).await?;
        let (keys, mut in_redis) = self.keys_of(id);
        let rows = || async {
            let mut tx = self.write().await?;
            let found =
                (tx.erasure().erase_commands(id).await?, tx.erasure().erase_keys(&keys).await?);
            for lane in tx.added_lanes().list().await? {
                tx.forgetting().renew_lane_token(&lane.name).await?;
            }
            tx.audit()
                .add(&[AuditEntry {
                    what: Happening::Erased,
                    about: &About::default(),
                    detail: None,
                }])
                .await?;
            // Each lane's receipt queue holds its last few messages, and a new term has a new queue.
            let lanes = tx.lanes().list().await?;
            tx.lanes().ask_for(&Vec::from_iter(&lanes), WorkerId(Uuid::new_v4())).await?;
            commit_unless(dry_run, tx).await.map(|()| found)
        };
        let slot_keys;
        (erased.commands, (erased.remembered, slot_keys)) = persist(rows).await?;
        in_redis.extend(slot_keys);
        // The keys are hashes, which new tokens have voided. If Redis is away, they expire by themselves.
        let _ = self.backend.cache.forget(&[in_redis], dry_run).await;
        Ok(erased)
    }

    /// In PostgreSQL, and for the plain lanes in Redis.
    fn keys_of(&self, id: &str) -> (Vec<Key>, Vec<SlotKey>) {
        let of_record = Key::all_for(Kind::Record, id);
        let mut keys: Vec<_> = of_record.iter().map(Key::newest_version).collect();
        keys.extend(of_record);
        keys.extend([Kind::Job, Kind::Plain].map(|kind| Key::new(kind, Space::Id, id.as_bytes())));
        let lanes = self.config().lanes.keys();
        (keys, lanes.map(|lane| PlainId::named(lane, id.to_owned()).slot_key).collect())
    }

    async fn erase_audit(&self, id: &str, dry_run: bool) -> Result<i64> {
        if dry_run {
            return Ok(self.read().await?.erasure().count_audit(id).await?);
        }
        let chunk = || async {
            let mut tx = self.write().await?;
            let done = tx.erasure().erase_audit(id).await?;
            tx.commit().await.map(|()| done)
        };
        let mut rows = 0;
        loop {
            let (deleted, has_more) = persist(chunk).await?;
            rows += deleted;
            if !has_more {
                return Ok(rows);
            }
        }
    }

    async fn erase_letters(&self, id: &str, dry_run: bool, erased: &mut Erased) -> Result<()> {
        let quoted = serde_json::to_vec(id).map_err(Error::failed)?;
        for chunk in &self.select(&LetterFilter::default(), true).await?.chunks {
            let mut ids = Vec::new();
            for letter in self.read().await?.letters().load(chunk).await? {
                let lane = lane_for(self.config(), &letter.row, &letter.row.routing_key);
                if is_about(id, &letter.envelope, &lane, self.config()) {
                    ids.push(letter.row.id);
                } else if memchr::memmem::find(&letter.envelope.readable_body(), &quoted).is_some()
                {
                    erased.mentioned_in_letters.push(letter.row.id);
                }
            }
            let delete = || async {
                let mut tx = self.write().await?;
                tx.letters().delete(&ids).await?;
                commit_unless(dry_run, tx).await
            };
            persist(delete).await?;
            erased.dead_letters += ids.len() as i64;
        }
        Ok(())
    }

    /// Returns how many of the rows' messages are about the id.
    async fn erase_entries(
        &self,
        id: &str,
        rows: &[StoredEntries],
        dry_run: bool,
    ) -> fault::Result<i64> {
        let (mut tx, mut count) = (self.write().await?, 0);
        for (row, bytes) in rows.iter().zip(tx.erasure().load_entries(rows).await?) {
            let (lane, mut kept) = (self.config().lane(row.lane.clone().into()), Vec::new());
            let entries = Entry::decode_all(&bytes)?;
            let before = entries.len();
            for (entry, encoded) in entries {
                if !is_about(id, &entry.message.into_envelope(), &lane, self.config()) {
                    kept.push(encoded);
                }
            }
            count += (before - kept.len()) as i64;
            match row.store {
                Store::Parked if kept.is_empty() => tx.parked().delete(&[row.id]).await?,
                Store::Receipted if kept.len() < before => {
                    tx.erasure().rewrite_receipted(row.id, &kept).await?
                }
                _ => {}
            }
        }
        commit_unless(dry_run, tx).await.map(|()| count)
    }
}

/// Whether a message is that record's, job's, command's or agent's, or has that id in a plain lane.
fn is_about(id: &str, envelope: &Envelope, lane: &Lane, config: &Config) -> bool {
    let judged_as = match Reading::of(envelope, lane, None, config) {
        Reading::Message(Message::Plain(plain)) => {
            return plain.is_some_and(|plain| plain.subject == id);
        }
        Reading::Message(Message::Flow(message)) if message.kind != Kind::Expect => {
            Some(message.item.subject)
        }
        Reading::Message(Message::Request(request)) => request.id,
        _ => None,
    };
    let Origin { subject, agent_id, .. } = Origin::of(&envelope.readable_body());
    let is_page = Kind::of(&envelope.routing_key) == Some(Kind::Page);
    !is_page && [judged_as, subject, agent_id].iter().any(|found| found.as_deref() == Some(id))
}
