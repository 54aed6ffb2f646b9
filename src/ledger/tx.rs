//! A transaction, and whether it may write.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Postgres, Row};
use uuid::Uuid;

use crate::fault::{Result, Server};
use crate::message::{RunToken, digest};

/// Marks a transaction that sees one moment, and can neither lock nor change anything.
pub enum Read {}

/// Marks a transaction that can also lock and change rows.
pub enum Write {}

/// A transaction. Dropping it at any point, even in the middle of `BEGIN`, rolls it back.
pub struct Tx<Access = Write> {
    connection: Option<PoolConnection<Postgres>>,
    now: DateTime<Utc>,
    /// A hash of when the server started, and of which table `runs` is.
    incarnation: u128,
    access: PhantomData<fn() -> Access>,
}

impl<Access> Tx<Access> {
    /// `statement` begins it, and selects the time and what tells this database from a restored one.
    pub(super) async fn begin(
        connection: PoolConnection<Postgres>,
        statement: Arc<str>,
    ) -> Result<Self> {
        let mut tx = Self {
            connection: Some(connection),
            now: DateTime::UNIX_EPOCH,
            incarnation: 0,
            access: PhantomData,
        };
        let row = tx.sql().fetch_one(AssertSqlSafe(statement)).await?;
        tx.now = row.try_get(0)?;
        tx.incarnation = digest(&[row.try_get::<&str, _>(1)?.as_bytes()]).as_u128();
        Ok(tx)
    }

    pub(super) fn sql(&mut self) -> &mut PgConnection {
        self.connection.as_mut().expect("only commit and drop take the connection")
    }

    /// When it began, by PostgreSQL's clock.
    pub fn now(&self) -> DateTime<Utc> {
        self.now
    }

    /// The token that a run's marks in Redis carry. A restore or a failover may keep the run's row and
    /// lose its later slots. It also restarts the server or remakes the table, which changes this.
    pub fn mark_token(&self, stored: RunToken) -> RunToken {
        RunToken(Uuid::from_u128(stored.0.as_u128() ^ self.incarnation))
    }

    /// If this fails, the transaction may have committed all the same.
    pub async fn commit(mut self) -> Result<()> {
        self.sql().execute("COMMIT").await.map_err(|error| Server::Postgres.away(error))?;
        self.connection = None;
        Ok(())
    }

    /// Keeps the transaction from counting as idle.
    pub async fn keep_alive(&mut self) -> Result<()> {
        Ok(self.sql().execute("SELECT").await.map(drop)?)
    }
}

impl<Access> Drop for Tx<Access> {
    fn drop(&mut self) {
        let (Some(mut connection), Ok(runtime)) =
            (self.connection.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        runtime.spawn(async move {
            // A connection that is stuck or gone must not hold a place in the pool. Nor must one that
            // is read-only: it may lead to a demoted server, or keep a setting that has been undone.
            let rollback = connection.fetch_one("ROLLBACK; SHOW transaction_read_only");
            let answer = tokio::time::timeout(Duration::from_secs(1), rollback).await;
            if !matches!(answer, Ok(Ok(row)) if matches!(row.try_get(0), Ok("off"))) {
                drop(connection.detach());
            }
        });
    }
}
