//! Dead letters, stored whole.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgArguments;
use sqlx::query::QueryAs;
use sqlx::{FromRow, Postgres, query, query_as, query_file, query_scalar};

use super::{Tx, column, storable};
use crate::fault::Result;
use crate::message::{Fingerprint, Reason, Refusal, RunName};
use crate::rules::Span;

/// A dead letter to store.
#[derive(Debug)]
pub struct NewLetter<'a> {
    pub refusal: &'a Refusal,
    /// The flow id and run id.
    pub origin: Option<(&'a str, &'a str)>,
    pub lane: Option<&'a str>,
    pub routing_key: &'a str,
    pub admitted: bool,
    pub queue: Option<&'a str>,
    pub fingerprint: Fingerprint,
    /// It may have been stored already.
    pub in_doubt: bool,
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
    /// The plain lane that it came through.
    pub lane: Option<String>,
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
        " id, at, reason, detail, routing_key, flow_id, run_id, lane, queue, octet_length(body) AS size "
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
    /// Stores letters. Each one that is in doubt is dropped if a stored twin accounts for it, so a
    /// redelivery adds no row, while a message that was really sent twice has two.
    pub async fn store_letters(&mut self, mut letters: Vec<NewLetter<'_>>) -> Result<()> {
        let in_doubt = letters.iter().filter(|letter| letter.in_doubt);
        let in_doubt: Vec<_> = in_doubt.map(|letter| letter.fingerprint.0).collect();
        if !in_doubt.is_empty() {
            let twins = query_file!("src/ledger/sql/letters/twins.sql", &in_doubt);
            let twins = twins.fetch_all(self.sql()).await?.into_iter();
            let mut twins: HashMap<_, _> = twins.map(|row| (row.fingerprint, row.count)).collect();
            letters.retain(|letter| {
                let left = twins.entry(letter.fingerprint.0).or_default();
                *left -= i64::from(letter.in_doubt);
                !letter.in_doubt || *left < 0
            });
        }
        if letters.is_empty() {
            return Ok(());
        }
        query_file!(
            "src/ledger/sql/letters/add.sql",
            column(&letters, |letter| letter.refusal.reason.as_str()) as Vec<&str>,
            &column(&letters, |letter| storable(&letter.refusal.cause)),
            &column(&letters, |letter| storable(&letter.refusal.to_string())),
            &column(&letters, |letter| storable(letter.routing_key)),
            column(&letters, |letter| letter.origin.map(|(flow_id, _)| flow_id))
                as Vec<Option<&str>>,
            column(&letters, |letter| letter.origin.map(|(_, run_id)| run_id)) as Vec<Option<&str>>,
            &column(&letters, |letter| letter.admitted),
            column(&letters, |letter| letter.queue.map(storable)) as Vec<Option<String>>,
            &column(&letters, |letter| letter.fingerprint.0),
            column(&letters, |letter| letter.properties.as_slice()) as Vec<&[u8]>,
            column(&letters, |letter| letter.body) as Vec<&[u8]>,
            column(&letters, |letter| letter.lane) as Vec<Option<&str>>,
        )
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
