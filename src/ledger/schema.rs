//! The schema's version, and the few facts that are stored once per namespace.

use serde_json::Value;
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, Connection, Executor, query, query_as, query_file_scalar, query_scalar};

use super::{Ledger, Tx};
use crate::fault::{Result, Server};

/// How the stored schema compares with this program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaState {
    Older,
    Current,
    Newer { found: i64, known: i64 },
}

impl SchemaState {
    /// Says what to do about a schema that is not this program's.
    pub fn check(self) -> anyhow::Result<()> {
        match self {
            Self::Current => Ok(()),
            Self::Older => anyhow::bail!(
                "the namespace's schema is missing or out of date: check the namespace, or run `flowgate migrate`"
            ),
            Self::Newer { found, known } => anyhow::bail!(
                "the database has schema version {found}, newer than the {known} that this flowgate knows: upgrade flowgate"
            ),
        }
    }
}

/// The server's settings that the guarantee rests on.
#[derive(Debug, sqlx::FromRow)]
pub struct Durability {
    pub version: i32,
    pub fsync: bool,
    pub full_page_writes: bool,
    pub encoding: String,
    pub is_standby: bool,
    pub is_read_only: bool,
    pub standbys: i64,
    pub synchronous: bool,
}

fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!();
    // Its own lock is a session lock, which PgBouncer's transaction mode lacks.
    migrator.set_locking(false);
    migrator
}

impl Ledger {
    /// A schema of that name counts only if flowgate made its tables.
    pub async fn has_schema(&self) -> Result<bool> {
        let exists = query_file_scalar!("src/ledger/sql/schema/exists.sql", &*self.schema);
        Ok(exists.fetch_one(self.read().await?.sql()).await?)
    }

    pub async fn schema_state(&self) -> Result<SchemaState> {
        if !self.has_schema().await? {
            return Ok(SchemaState::Older);
        }
        let mut tx = self.read().await?;
        let found = query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations")
            .fetch_one(tx.sql())
            .await?;
        let known = migrator().iter().map(|migration| migration.version).max().unwrap_or(0);
        Ok(match found {
            _ if found < known => SchemaState::Older,
            _ if found > known => SchemaState::Newer { found, known },
            _ => SchemaState::Current,
        })
    }

    /// Brings the schema up to date in one transaction. Any number of workers may try at once.
    pub async fn migrate(&self) -> Result<()> {
        let schema = &self.schema;
        let mut connection = self.pool.acquire().await?.detach();
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = \"{schema}\";
            SET LOCAL idle_in_transaction_session_timeout = '10s';
            SELECT pg_advisory_xact_lock(hashtextextended('{schema} migrate', 0))"
        );
        let mut tx = connection.begin_with(AssertSqlSafe(begin)).await?;
        // `IF NOT EXISTS` would demand the right to create a schema even when it is there.
        let exists = query_scalar("SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)")
            .bind(&**schema);
        if !exists.fetch_one(&mut *tx).await.map(|exists: bool| exists)? {
            tx.execute(AssertSqlSafe(format!("CREATE SCHEMA \"{schema}\""))).await?;
        }
        migrator()
            .run_direct(None, &mut *tx, false)
            .await
            .map_err(|error| Server::Postgres.away(error))?;
        Ok(tx.commit().await?)
    }

    /// Drops flowgate's tables and views, and then the schema unless something else is in it.
    pub async fn destroy(&self) -> Result<()> {
        if !self.has_schema().await? {
            return Ok(());
        }
        let mut tx = self.write().await?;
        let tables = query_file_scalar!("src/ledger/sql/schema/tables.sql", &*self.schema);
        let mut tables = tables.fetch_all(tx.sql()).await?;
        let count = tables.len();
        tables.retain(|table| is_own_table(table));
        let names: Vec<_> = tables.iter().map(|table| format!("\"{table}\"")).collect();
        tx.sql().execute(AssertSqlSafe(format!("DROP TABLE {} CASCADE", names.join(", ")))).await?;
        if tables.len() == count && *self.schema != *"public" {
            tx.sql()
                .execute(AssertSqlSafe(format!("DROP SCHEMA \"{}\" CASCADE", self.schema)))
                .await?;
        }
        tx.commit().await
    }
}

/// Whether a migration has made a table of this name.
fn is_own_table(table: &str) -> bool {
    let makes_it = |sql: &str| {
        sql.contains(&format!("CREATE TABLE {table} "))
            || sql.contains(&format!("RENAME TO {table};"))
    };
    table == "_sqlx_migrations"
        || migrator().iter().any(|migration| makes_it(migration.sql.as_str()))
}

impl Tx {
    pub async fn store_rules(&mut self, rules: Value) -> Result<()> {
        query("UPDATE state SET rules = $1").bind(rules).execute(self.sql()).await?;
        Ok(())
    }

    pub async fn stored_rules(&mut self) -> Result<Value> {
        Ok(query_scalar("SELECT rules FROM state").fetch_one(self.sql()).await?)
    }

    /// Whether the queues have ever been declared.
    pub async fn was_declared(&mut self) -> Result<bool> {
        Ok(query_scalar("SELECT declared FROM state").fetch_one(self.sql()).await?)
    }

    pub async fn mark_declared(&mut self) -> Result<()> {
        query("UPDATE state SET declared = true WHERE NOT declared").execute(self.sql()).await?;
        Ok(())
    }

    /// After a restore, Redis may speak of commits that are gone, and new tokens void its marks.
    /// So may the holding queues of version 1, and a new horizon makes dead letters of those messages.
    pub async fn start_over_after_restore(&mut self) -> Result<()> {
        let statements = "UPDATE runs SET token = gen_random_uuid() WHERE closed_at IS NULL;
            UPDATE added_lanes SET token = gen_random_uuid();
            DELETE FROM unacknowledged; UPDATE holding_queues SET horizon = now()";
        self.sql().execute(statements).await?;
        Ok(())
    }

    pub async fn durability(&mut self) -> Result<Durability> {
        let settings = "SELECT current_setting('server_version_num')::int AS version,
                current_setting('fsync')::bool AS fsync,
                current_setting('full_page_writes')::bool AS full_page_writes,
                current_setting('server_encoding') AS encoding,
                pg_is_in_recovery() AS is_standby,
                current_setting('default_transaction_read_only')::bool AS is_read_only,
                (SELECT count(*) FROM pg_stat_replication) AS standbys,
                current_setting('synchronous_standby_names') <> '' AS synchronous";
        Ok(query_as(settings).fetch_one(self.sql()).await?)
    }
}
