//! The schema's version, and the few facts that are stored once per namespace.

use serde_json::Value;
use sqlx::migrate::{Migrate, MigrateError, Migrator};
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, query_file, query_file_as, query_file_scalar,
};

use super::stores::NamespaceStore;
use super::{Ledger, Write};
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
#[derive(Debug)]
pub struct Durability {
    pub version: i32,
    pub fsync: bool,
    pub full_page_writes: bool,
    /// The name of a managed service whose storage makes commits durable without those two.
    pub own_storage: Option<String>,
    pub encoding: String,
    pub is_standby: bool,
    pub is_read_only: bool,
    pub standbys: i64,
    pub synchronous: bool,
}

static MIGRATOR: Migrator = sqlx::migrate!();
const MIGRATIONS_TABLE: &str = "_sqlx_migrations";

/// `Migrator::run` would take a session lock, which PgBouncer's transaction mode lacks. The caller holds a lock of its own.
async fn apply_migrations(connection: &mut PgConnection) -> Result<(), MigrateError> {
    connection.ensure_migrations_table(MIGRATIONS_TABLE).await?;
    let applied = connection.list_applied_migrations(MIGRATIONS_TABLE).await?;
    for migration in MIGRATOR.iter() {
        match applied.iter().find(|applied| applied.version == migration.version) {
            Some(applied) if applied.checksum == migration.checksum => {}
            Some(_) => return Err(MigrateError::VersionMismatch(migration.version)),
            None => drop(connection.apply(MIGRATIONS_TABLE, migration).await?),
        }
    }
    Ok(())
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
        let applied = tx
            .sql()
            .list_applied_migrations(MIGRATIONS_TABLE)
            .await
            .map_err(|error| Server::Postgres.away(error))?;
        let found = applied.iter().map(|migration| migration.version).max().unwrap_or(0);
        let known = MIGRATOR.iter().map(|migration| migration.version).max().unwrap_or(0);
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
        let exists = query_file_scalar!("src/ledger/sql/schema/has_namespace.sql", &**schema);
        if !exists.fetch_one(&mut *tx).await? {
            tx.execute(AssertSqlSafe(format!("CREATE SCHEMA \"{schema}\""))).await?;
        }
        apply_migrations(&mut tx).await.map_err(|error| Server::Postgres.away(error))?;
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
        // The other functions go with the tables whose rows they return.
        let functions =
            "DROP FUNCTION IF EXISTS audit_names, follow_audit_partitions, shrink_outbox,
            compactable_tables, truncate_table, slot_after, slot_stem";
        tx.sql().execute(functions).await?;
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
    table == MIGRATIONS_TABLE || MIGRATOR.iter().any(|migration| makes_it(migration.sql.as_str()))
}

impl<Access> NamespaceStore<'_, Access> {
    pub async fn stored_rules(self) -> Result<Value> {
        Ok(query_file!("src/ledger/sql/state/load.sql").fetch_one(self.tx.sql()).await?.rules)
    }

    /// Whether the queues have ever been declared.
    pub async fn was_declared(self) -> Result<bool> {
        Ok(query_file!("src/ledger/sql/state/load.sql").fetch_one(self.tx.sql()).await?.declared)
    }

    pub async fn durability(self) -> Result<Durability> {
        Ok(query_file_as!(Durability, "src/ledger/sql/schema/durability.sql")
            .fetch_one(self.tx.sql())
            .await?)
    }
}

impl NamespaceStore<'_, Write> {
    pub async fn store_rules(self, rules: Value) -> Result<()> {
        query_file!("src/ledger/sql/state/save_rules.sql", rules).execute(self.tx.sql()).await?;
        Ok(())
    }

    pub async fn mark_declared(self) -> Result<()> {
        query_file!("src/ledger/sql/state/mark_declared.sql").execute(self.tx.sql()).await?;
        Ok(())
    }

    /// After a restore, Redis may speak of commits that are gone, and new tokens void its marks.
    /// So may the holding queues of version 1, and a new horizon makes dead letters of those messages.
    pub async fn start_over_after_restore(self) -> Result<()> {
        query_file!("src/ledger/sql/state/after_restore.sql").execute(self.tx.sql()).await?;
        Ok(())
    }
}
