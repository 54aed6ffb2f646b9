//! Claims under the two rules. A twin on another worker waits on the row until this
//! transaction ends, so there are no leases.

use std::collections::HashSet;

use sqlx::postgres::PgArguments;
use sqlx::query::QueryScalar;
use sqlx::{Postgres, query, query_scalar};
use uuid::Uuid;

use super::{Tx, column};
use crate::fault::Result;
use crate::message::{FlowMessage, Key};
use crate::rules::FlowSettings;
use crate::rules::claims::Recall;

impl Tx {
    /// Claims each slot for the first message that names it. Returns the winners' digests.
    pub async fn claim_slots(&mut self, mut messages: Vec<&FlowMessage>) -> Result<HashSet<Uuid>> {
        if messages.is_empty() {
            return Ok(HashSet::new());
        }
        messages.sort_by_key(|message| (message.run, &message.item.slot));
        let claim = "WITH won AS (
                INSERT INTO slots (run, item, slot) SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::bytea[])
                ON CONFLICT DO NOTHING RETURNING item
            ) SELECT ARRAY(TABLE won)";
        self.claim(query_scalar(claim), &messages).await
    }

    /// For messages whose slot was taken: returns the digests of those that it has not had.
    pub async fn claim_revisions(
        &mut self,
        mut messages: Vec<&FlowMessage>,
    ) -> Result<HashSet<Uuid>> {
        if messages.is_empty() {
            return Ok(HashSet::new());
        }
        messages.sort_unstable_by_key(|message| (message.run, message.item.digest));
        let revisions = column(&messages, |message| Key::revision(message.item.digest));
        let claim = "WITH won AS (
                INSERT INTO slots (run, item, slot)
                SELECT run, item, revision
                FROM unnest($1::bytea[], $2::uuid[], $3::uuid[], $4::bytea[]) AS new (revision, run, item, slot)
                WHERE item IS DISTINCT FROM (SELECT item FROM slots WHERE run = new.run AND slot = new.slot)
                ON CONFLICT DO NOTHING RETURNING item
            ) SELECT ARRAY(TABLE won)";
        self.claim(query_scalar(claim).bind(column(&revisions, Key::as_bytes)), &messages).await
    }

    /// Binds the runs, digests and slots after whatever the statement has already.
    async fn claim(
        &mut self,
        claim: QueryScalar<'_, Postgres, Vec<Uuid>, PgArguments>,
        messages: &[&FlowMessage],
    ) -> Result<HashSet<Uuid>> {
        let claim = claim
            .bind(column(messages, |message| message.run))
            .bind(column(messages, |message| message.item.digest))
            .bind(column(messages, |message| message.item.slot.as_bytes()));
        Ok(claim.fetch_one(self.sql()).await?.into_iter().collect())
    }

    /// Has rule 2 forget the records that these reports say have failed, until one says `ok`.
    pub async fn note_reports(
        &mut self,
        reports: &[&FlowMessage],
        settings: &FlowSettings,
    ) -> Result<()> {
        if reports.is_empty() {
            return Ok(());
        }
        let note = "WITH reports AS (
                SELECT item, max(memory) AS memory, bool_and(failed) AS failed
                FROM unnest($1::uuid[], $2::float8[], $3::bool[]) AS report (item, memory, failed) GROUP BY item
            ), mended AS (
                DELETE FROM failures WHERE item IN (SELECT item FROM reports WHERE NOT failed)
            ) INSERT INTO failures SELECT item, now() + make_interval(secs => memory) FROM reports WHERE failed
            ON CONFLICT DO NOTHING";
        query(note)
            .bind(column(reports, |report| report.item.reports_on))
            .bind(column(reports, |report| settings.memory(&report.name.flow_id).as_seconds()))
            .bind(column(reports, |report| report.item.failed))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Remembers each message that differs from the memory of its id, or every one if `regardless`.
    /// Returns the public ids of those remembered. The ids must be distinct and sorted.
    pub async fn remember(
        &mut self,
        recalls: &[Recall<'_>],
        settings: &FlowSettings,
        regardless: bool,
    ) -> Result<HashSet<Uuid>> {
        if recalls.is_empty() {
            return Ok(HashSet::new());
        }
        let upsert = "WITH changed AS (
                INSERT INTO memory AS known (flow, id, content, item, at, expires_at)
                SELECT flow, id, content, item, now(), now() + make_interval(secs => memory)
                FROM unnest($1::uuid[], $2::bytea[], $3::uuid[], $4::uuid[], $5::float8[])
                    AS new (flow, id, content, item, memory)
                ON CONFLICT (flow, id) DO UPDATE
                SET content = excluded.content, item = excluded.item, at = now(), expires_at = excluded.expires_at
                WHERE $6 OR known.content <> excluded.content
                    OR least(known.expires_at, known.at + (excluded.expires_at - now())) <= now()
                    OR (SELECT true FROM failures WHERE item = known.item)
                RETURNING item
            ) SELECT ARRAY(TABLE changed)";
        let changed: Vec<Uuid> = query_scalar(upsert)
            .bind(column(recalls, |recall| recall.flow))
            .bind(column(recalls, |recall| recall.id.as_bytes()))
            .bind(column(recalls, |recall| recall.message.item.content))
            .bind(column(recalls, |recall| recall.message.public_id()))
            .bind(column(recalls, |recall| {
                settings.memory(&recall.message.name.flow_id).as_seconds()
            }))
            .bind(regardless)
            .fetch_one(self.sql())
            .await?;
        Ok(changed.into_iter().collect())
    }
}
