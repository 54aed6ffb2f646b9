//! PostgreSQL, which is the truth. All of sqlx.
//!
//! A [`Tx`] gives a small store for each job. `stores.rs` lists them.
//!
//! Locks are taken in one order, each level sorted: dead letters being replayed, the commands
//! lock, slots, revisions, memory, cleanup requests, runs with their ancestors, tallies, lanes.
//!
//! Every statement runs inside a transaction that sets its own schema and limits. Nothing lives
//! in the session, so PgBouncer's transaction mode works.

pub mod added_lanes;
pub mod audit;
mod audit_expiry;
pub mod broker_queues;
pub mod changes;
pub mod cleanups;
mod clock;
pub mod commands;
pub mod compaction;
pub mod erase;
pub mod expiry;
pub mod figures;
mod filter;
pub mod forget;
pub mod history;
pub mod lanes;
pub mod letter_lists;
pub mod letters;
pub mod outbox;
mod packing;
pub mod parked;
pub mod purge;
pub mod run_lists;
pub mod runs;
mod schema;
mod stores;
mod stretches;
pub mod tallies;
mod tx;
pub mod unacknowledged;
pub mod upgrade;
pub mod waiting_events;
mod whereabouts;
mod window;

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgPool};

pub use clock::Clock;
pub use schema::SchemaState;
pub use tx::{Read, Tx, Write};
pub use window::{Listed, Window};

use crate::config::Config;
use crate::fault::{Fault, Result, Server};

/// A frozen worker's transaction is ended after 10 s. Whoever waits for it waits a little longer.
/// A commit that is not durable could send messages that are then admitted again.
/// Plans are cached from when tables were empty, so the planner is kept to the indexes.
const WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '15s';
    SET LOCAL statement_timeout = '25s'; SET LOCAL synchronous_commit = on; SET LOCAL enable_seqscan = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off";
/// Planning a small batch's statements anew would cost as much as running them.
const PLAN_ONCE: &str = "SET LOCAL plan_cache_mode = force_generic_plan";
/// The figures on one page are of one moment. An operator's filters are optional, so each query is
/// planned for the ones that it has.
const READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL plan_cache_mode = force_custom_plan";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that has been idle this long is tried before use: the server may have restarted.
const STALE_AFTER: Duration = Duration::from_millis(500);

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        let Some((code, text)) =
            error.as_database_error().and_then(|e| Some((e.code()?, e.message())))
        else {
            return Server::Postgres.away(error);
        };
        match code.as_bytes() {
            // Deadlock or serialization failure, lock timeout, statement timeout.
            [b'4', b'0', ..] | b"55P03" | b"57014" => Self::Busy(format!("PostgreSQL: {text}")),
            // Bad data, a broken constraint, a size limit.
            [b'2', b'2' | b'3', ..] | [b'5', b'4', ..] => Self::Refused(text.to_owned()),
            b"42P01" => Server::Postgres
                .away(format_args!("{text}: check the namespace, or run `flowgate migrate`")),
            _ => Server::Postgres.away(text),
        }
    }
}

/// How much of PostgreSQL one part of flowgate may take. No part can use up another's share.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    connections: u32,
    read_timeout: Duration,
}

impl Share {
    /// The built-in lanes' four intakes and two senders, the roster, and the chores. Added lanes take turns with those.
    pub const WORKER: Self = Self { connections: 12, read_timeout: Duration::from_secs(25) };
    pub const PAGES: Self = Self { connections: 4, read_timeout: Duration::from_secs(10) };
    /// For `/metrics`, and for the banners on the pages.
    pub const VITALS: Self = Self { connections: 2, read_timeout: Duration::from_secs(2) };
    pub const TERMINAL: Self = Self { connections: 4, read_timeout: Duration::from_secs(120) };
}

/// A pool of connections to one namespace's schema. It connects when first used.
#[derive(Clone)]
pub struct Ledger {
    pool: PgPool,
    schema: Arc<str>,
    begin_write: Arc<str>,
    begin_batch: Arc<str>,
    begin_read: Arc<str>,
}

impl Ledger {
    pub fn new(config: &Config, share: Share) -> anyhow::Result<Self> {
        let url = config.database_url.required("FLOWGATE_DATABASE_URL")?;
        let mut options =
            PgConnectOptions::from_url(url)?.extra_float_digits(None).disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("flowgate");
        }
        let has_own_roots = std::env::var_os("PGSSLROOTCERT").is_some()
            || url
                .query_pairs()
                .any(|(name, _)| matches!(&*name, "sslrootcert" | "ssl-root-cert" | "ssl-ca"));
        if let Some(pem) = config.ca_pem.as_ref().filter(|_| !has_own_roots) {
            options = options.ssl_root_cert_from_pem(pem.clone().into_bytes());
        }
        let pool = PgPoolOptions::new()
            .max_connections(share.connections)
            .acquire_timeout(CONNECT_TIMEOUT)
            .idle_timeout(Duration::from_secs(60))
            .test_before_acquire(false)
            .before_acquire(|connection, usage| {
                Box::pin(async move {
                    if usage.idle_for > STALE_AFTER {
                        connection.ping().await?;
                    }
                    Ok(true)
                })
            })
            // A connection would otherwise keep buffers as large as its largest batch.
            .after_release(|connection, _| {
                connection.shrink_buffers();
                Box::pin(async { Ok(true) })
            })
            .connect_lazy_with(options);
        let begin = |settings: &str| {
            let schema = &config.namespace;
            format!(
                "{settings}; SET LOCAL jit = off; SET LOCAL search_path = \"{schema}\";
                SELECT now(), pg_postmaster_start_time() || ' ' || coalesce(to_regclass('runs')::oid, 0)"
            )
        };
        Ok(Self {
            pool,
            schema: config.namespace.to_string().into(),
            begin_write: begin(WRITE).into(),
            begin_batch: begin(&format!("{WRITE}; {PLAN_ONCE}")).into(),
            begin_read: begin(&format!(
                "{READ}; SET LOCAL statement_timeout = {}",
                share.read_timeout.as_millis()
            ))
            .into(),
        })
    }

    pub async fn write(&self) -> Result<Tx> {
        self.begin(&self.begin_write).await
    }

    /// For what a lane does with every batch.
    pub async fn write_batch(&self) -> Result<Tx> {
        self.begin(&self.begin_batch).await
    }

    pub async fn read(&self) -> Result<Tx<Read>> {
        self.begin(&self.begin_read).await
    }

    async fn begin<Access>(&self, statement: &Arc<str>) -> Result<Tx<Access>> {
        let connection = self.pool.acquire().await.map_err(|error| match error {
            sqlx::Error::PoolTimedOut => {
                Server::Postgres.away(format_args!("no connection in {CONNECT_TIMEOUT:?}"))
            }
            error => error.into(),
        })?;
        Server::Postgres.within(CONNECT_TIMEOUT, Tx::begin(connection, statement.clone())).await
    }
}

/// One field of every row, as an array for `unnest`.
fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

/// The same without the nulls at its end, which `unnest` puts back beside a longer array.
/// A field that no row has then costs nothing.
fn sparse_column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> Option<T>) -> Vec<Option<T>> {
    let last = rows.iter().rposition(|row| field(row).is_some());
    column(&rows[..last.map_or(0, |last| last + 1)], field)
}

/// Text that PostgreSQL can store.
fn storable(text: &str) -> String {
    text.replace('\0', "\\0")
}
