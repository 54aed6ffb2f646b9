//! Dead letters, stored whole.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgArguments;
use sqlx::query::QueryAs;
use sqlx::{FromRow, Postgres, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Tx, column, storable};
use crate::fault::Result;
use crate::message::{Reason, Refusal, RunName};
use crate::rules::Span;

/// A dead letter to store.
#[derive(Debug)]
pub struct NewLetter<'a> {
    pub refusal: &'a Refusal,
    pub origin: Option<&'a RunName>,
    pub routing_key: &'a str,
    pub admitted: bool,
    pub queue: Option<&'a str>,
    pub fingerprint: Uuid,
    /// It may have been stored already.
    pub is_repeat: bool,
    pub properties: Vec<u8>,
    pub body: &'a [u8],
}

/// A dead letter without its message.
#[derive(Clone, Debug, Serialize, FromRow)]
pub struct LetterRow {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub reason: String,
    pub detail: String,
    pub routing_key: String,
    pub flow_id: Option<String>,
    pub run_id: Option<String>,
    /// The only queue that a replay goes to.
    pub queue: Option<String>,
    /// Of the body, in bytes.
    pub size: i32,
}

/// A dead letter with its message.
#[derive(Debug, FromRow)]
pub struct StoredLetter {
    #[sqlx(flatten)]
    pub row: LetterRow,
    pub admitted: bool,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

/// Dead letters that have one cause.
#[derive(Debug, Serialize, FromRow)]
pub struct LetterGroup {
    pub reason: String,
    pub cause: String,
    pub count: i64,
    pub first_at: DateTime<Utc>,
    pub last_at: DateTime<Utc>,
    pub last_id: i64,
}

/// Which dead letters are meant. Each field that is set narrows them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default)]
pub struct LetterFilter {
    /// The letters with these ids
    #[arg(value_name = "ID")]
    pub ids: Vec<i64>,
    /// Those with this reason
    #[arg(long)]
    pub reason: Option<Reason>,
    /// Those with this cause, as the summary words it
    #[arg(long)]
    pub cause: Option<String>,
    /// Those of this flow
    #[arg(long)]
    pub flow: Option<String>,
    /// Those of this run
    #[arg(long)]
    pub run: Option<String>,
    /// Those no older than this, such as 2h
    #[arg(long, value_name = "AGE")]
    pub since: Option<Span>,
    /// Those with ids up to this one, which leaves out any that came after someone looked
    #[arg(long, value_name = "ID")]
    pub through: Option<i64>,
}

macro_rules! row_columns {
    () => {
        " id, at, reason, detail, routing_key, flow_id, run_id, queue, octet_length(body) AS size "
    };
}

macro_rules! matching {
    () => {
        " FROM dead_letters WHERE (cardinality($1::bigint[]) = 0 OR id = ANY($1)) AND ($2::text IS NULL OR reason = $2)
            AND ($3::text IS NULL OR cause = $3) AND ($4::text IS NULL OR flow_id = $4)
            AND ($5::text IS NULL OR run_id = $5) AND ($6::float8 IS NULL OR at >= now() - make_interval(secs => $6))
            AND ($7::bigint IS NULL OR id <= $7) "
    };
}

impl LetterFilter {
    fn select<T>(&self, sql: &'static str) -> QueryAs<'_, Postgres, T, PgArguments>
    where
        T: for<'r> FromRow<'r, sqlx::postgres::PgRow>,
    {
        query_as(sql)
            .bind(&self.ids)
            .bind(self.reason.map(Reason::as_str))
            .bind(&self.cause)
            .bind(&self.flow)
            .bind(&self.run)
            .bind(self.since.map(Span::as_seconds))
            .bind(self.through)
    }
}

impl Tx {
    /// Stores letters. Each one that may be a repeat is dropped if a stored twin accounts for it,
    /// so a redelivery adds no row, while a message that was really sent twice has two.
    /// An old `ambiguous` twin is an earlier sending of the same command, and accounts for nothing.
    pub async fn store_letters(&mut self, mut letters: Vec<NewLetter<'_>>) -> Result<()> {
        let repeats: Vec<_> =
            letters.iter().filter(|l| l.is_repeat).map(|l| l.fingerprint).collect();
        if !repeats.is_empty() {
            let twins = "SELECT fingerprint, count(*) FROM dead_letters WHERE fingerprint = ANY($1)
                AND (reason <> 'ambiguous' OR at > now() - interval '10 minutes') GROUP BY 1";
            let twins: Vec<(Uuid, i64)> =
                query_as(twins).bind(repeats).fetch_all(self.sql()).await?;
            let mut twins: HashMap<_, _> = twins.into_iter().collect();
            letters.retain(|letter| {
                let left = twins.entry(letter.fingerprint).or_default();
                *left -= i64::from(letter.is_repeat);
                !letter.is_repeat || *left < 0
            });
        }
        if letters.is_empty() {
            return Ok(());
        }
        let insert = "INSERT INTO dead_letters
                (reason, cause, detail, routing_key, flow_id, run_id, admitted, queue, fingerprint, properties, body)
            SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[],
                $7::bool[], $8::text[], $9::uuid[], $10::bytea[], $11::bytea[])
            ON CONFLICT DO NOTHING";
        query(insert)
            .bind(column(&letters, |letter| letter.refusal.reason.as_str()))
            .bind(column(&letters, |letter| storable(&letter.refusal.cause)))
            .bind(column(&letters, |letter| storable(&letter.refusal.to_string())))
            .bind(column(&letters, |letter| storable(letter.routing_key)))
            .bind(column(&letters, |letter| letter.origin.map(|run| run.flow_id.as_str())))
            .bind(column(&letters, |letter| letter.origin.map(|run| run.run_id.as_str())))
            .bind(column(&letters, |letter| letter.admitted))
            .bind(column(&letters, |letter| letter.queue.map(storable)))
            .bind(column(&letters, |letter| letter.fingerprint))
            .bind(column(&letters, |letter| letter.properties.as_slice()))
            .bind(column(&letters, |letter| letter.body))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Newest first.
    pub async fn list_letters(
        &mut self,
        filter: &LetterFilter,
        limit: i64,
    ) -> Result<Vec<LetterRow>> {
        let select = concat!("SELECT", row_columns!(), matching!(), "ORDER BY id DESC LIMIT $8");
        Ok(filter.select(select).bind(limit).fetch_all(self.sql()).await?)
    }

    /// The largest groups first.
    pub async fn letter_groups(&mut self, filter: &LetterFilter) -> Result<Vec<LetterGroup>> {
        let select = concat!(
            "SELECT reason, cause, count(*), min(at) AS first_at, max(at) AS last_at, max(id) AS last_id",
            matching!(),
            "GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"
        );
        Ok(filter.select(select).fetch_all(self.sql()).await?)
    }

    /// The id and stored size of each match, oldest first.
    pub async fn letter_sizes(&mut self, filter: &LetterFilter) -> Result<Vec<(i64, i32)>> {
        let select = concat!(
            "SELECT id, octet_length(body) + octet_length(properties)",
            matching!(),
            "ORDER BY id"
        );
        Ok(filter.select(select).fetch_all(self.sql()).await?)
    }

    /// With `lock`, whoever else wants one of them waits, and then finds it gone or still there.
    pub async fn load_letters(&mut self, ids: &[i64], lock: bool) -> Result<Vec<StoredLetter>> {
        macro_rules! select {
            ($tail:literal) => {
                concat!(
                    "SELECT",
                    row_columns!(),
                    ", admitted, properties, body FROM dead_letters WHERE id = ANY($1) ORDER BY id",
                    $tail
                )
            };
        }
        let select = if lock { select!(" FOR UPDATE") } else { select!("") };
        Ok(query_as(select).bind(ids).fetch_all(self.sql()).await?)
    }

    pub async fn delete_letters(&mut self, ids: &[i64]) -> Result<()> {
        query("DELETE FROM dead_letters WHERE id = ANY($1)").bind(ids).execute(self.sql()).await?;
        Ok(())
    }

    /// How many letters each run has.
    pub async fn count_letters(&mut self, runs: &[&RunName]) -> Result<Vec<i64>> {
        let count = "SELECT (SELECT count(*) FROM dead_letters WHERE flow_id = run.flow_id AND run_id = run.run_id)
            FROM unnest($1::text[], $2::text[]) AS run (flow_id, run_id)";
        let count = query_scalar(count)
            .bind(column(runs, |run| &run.flow_id))
            .bind(column(runs, |run| &run.run_id));
        Ok(count.fetch_all(self.sql()).await?)
    }

    /// Gives letters that a replay refused again their new reasons.
    pub async fn reword_letters(&mut self, letters: &[(i64, &Refusal)]) -> Result<()> {
        let update = "UPDATE dead_letters SET reason = new.reason, cause = new.cause, detail = new.detail
            FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[]) AS new (id, reason, cause, detail)
            WHERE dead_letters.id = new.id";
        query(update)
            .bind(column(letters, |(id, _)| id))
            .bind(column(letters, |(_, refusal)| refusal.reason.as_str()))
            .bind(column(letters, |(_, refusal)| storable(&refusal.cause)))
            .bind(column(letters, |(_, refusal)| storable(&refusal.to_string())))
            .execute(self.sql())
            .await?;
        Ok(())
    }
}
