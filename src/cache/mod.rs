//! Redis: the `SET NX` filter, and sweeps of an application's own keys. All of redis-rs.
//!
//! Redis only saves PostgreSQL work. Each slot has a key. It holds `?` while a worker may be admitting
//! the slot's first message, and a [`Mark`] once that has committed.

mod connection;
mod glob;
mod mark;
mod scan;
mod sentinel;
mod sweep;
mod sweep_plan;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use redis::{Pipeline, Value};
use tokio::sync::Mutex;
use uuid::Uuid;

pub use mark::Mark;
pub use sweep::{Swept, Target, sweep};

use self::connection::Connection;
use self::scan::Scan;
use crate::config::Config;
use crate::fault::{Fault, Result, Server};
use crate::message::SlotKey;
use crate::telemetry;

/// A batch waits no longer than this for an answer that it can do without.
const FILTER_TIMEOUT: Duration = Duration::from_millis(500);
/// After a failure, batches leave Redis alone for this long.
const REST: Duration = Duration::from_secs(3);
/// Cleanup and `doctor` have more patience.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(3);

impl From<redis::RedisError> for Fault {
    fn from(error: redis::RedisError) -> Self {
        Server::Redis.away(error)
    }
}

/// flowgate's own keys in Redis.
pub struct Cache {
    config: Arc<Config>,
    prefix: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    failed_at: Option<Instant>,
}

impl Cache {
    pub fn new(config: Arc<Config>) -> Self {
        Self { prefix: format!("{}:seen:", config.namespace), config, state: Mutex::default() }
    }

    fn key(&self, slot: SlotKey) -> String {
        [&self.prefix, &*slot.0.simple().encode_lower(&mut [0; 32])].concat()
    }

    /// Passes slots through `SET NX GET`, and returns the mark of each that has one.
    pub async fn screen(&self, slots: &[SlotKey]) -> Vec<Option<Mark>> {
        let replies = self.filter(slots.iter().map(|&slot| (slot, None))).await;
        let mark = |reply| match reply {
            Value::BulkString(bytes) => Mark::decode(&bytes),
            _ => None,
        };
        replies.into_iter().map(mark).collect()
    }

    pub async fn mark(&self, marks: &[(SlotKey, Mark)]) {
        self.filter(marks.iter().map(|&(slot, mark)| (slot, Some(mark)))).await;
    }

    /// No replies if Redis is away.
    async fn filter(
        &self,
        slots: impl ExactSizeIterator<Item = (SlotKey, Option<Mark>)>,
    ) -> Vec<Value> {
        if slots.len() == 0 || self.is_resting().await {
            return Vec::new();
        }
        let ttl = self.config.redis_ttl.0.as_millis().to_string();
        let mut pipeline = Pipeline::with_capacity(slots.len());
        for (slot, mark) in slots {
            pipeline.cmd("SET").arg(self.key(slot));
            match mark {
                None => pipeline.arg(&["?", "NX", "GET", "PX", &ttl]),
                // `XX`, so that a key which a cleanup has just deleted stays deleted.
                Some(mark) => pipeline.arg(mark.encode()).arg(&["XX", "KEEPTTL"]),
            };
        }
        self.call(FILTER_TIMEOUT, pipeline).await.unwrap_or_default()
    }

    async fn is_resting(&self) -> bool {
        self.state.lock().await.failed_at.is_some_and(|at| at.elapsed() < REST)
    }

    /// Deletes the slots' keys, or on a dry run counts them. Returns a count for each group.
    pub async fn forget(&self, groups: &[Vec<SlotKey>], dry_run: bool) -> Result<Vec<i64>> {
        if groups.is_empty() {
            return Ok(Vec::new());
        } else if self.is_resting().await {
            return Err(Server::Redis.away("it is not answering"));
        }
        let keys: Vec<Vec<_>> =
            groups.iter().map(|slots| slots.iter().map(|&slot| self.key(slot)).collect()).collect();
        Ok(totals(&keys, self.call(PATIENT_TIMEOUT, unlink(&keys, dry_run)).await?))
    }

    /// Deletes every key of the namespace, or on a dry run counts them.
    pub async fn forget_all(&self, dry_run: bool) -> Result<i64> {
        let open = Connection::open(&self.config.redis_url, None, self.config.ca_pem.as_deref());
        let mut connection = Server::Redis.within(PATIENT_TIMEOUT, open).await?;
        let (mut scan, mut count) = (Scan::new(&mut connection, self.prefix.as_bytes()).await?, 0);
        while let Some(keys) = scan.next(&mut connection).await? {
            let groups = [keys];
            let replies = Server::Redis
                .within(PATIENT_TIMEOUT, connection.pipeline(unlink(&groups, dry_run)))
                .await?;
            count += totals(&groups, replies)[0];
        }
        Ok(count)
    }

    /// Checks that the filter's command works, with a key that expires at once.
    pub async fn probe(&self) -> Result<()> {
        let mut pipeline = Pipeline::new();
        pipeline
            .cmd("SET")
            .arg(self.key(SlotKey(Uuid::nil())))
            .arg(&["?", "NX", "GET", "PXAT", "1"]);
        self.call(PATIENT_TIMEOUT, pipeline).await.map(drop)
    }

    async fn call(&self, limit: Duration, pipeline: Pipeline) -> Result<Vec<Value>> {
        let call = async {
            let known = self.state.lock().await.connection.clone();
            let mut connection = match known {
                Some(connection) => connection,
                // Boxed, since its type is nested too deep for the compiler to see through.
                None => {
                    Connection::open(&self.config.redis_url, None, self.config.ca_pem.as_deref())
                        .boxed()
                        .await?
                }
            };
            Ok::<_, Fault>((connection.pipeline(pipeline).await?, connection))
        };
        let result = Server::Redis.within(limit, call).await;
        telemetry::server_health(Server::Redis, result.as_ref().err());
        // Any error drops the connection: after a failover the old primary answers READONLY for good.
        let mut state = self.state.lock().await;
        *state = State {
            connection: result.as_ref().ok().map(|(_, connection)| connection.clone()),
            failed_at: result.is_err().then(Instant::now),
        };
        result.map(|(replies, _)| replies)
    }
}

/// Keys in one `UNLINK`: few enough not to stall Redis.
const UNLINK_KEYS: usize = 500;

/// Commands that delete groups of keys or, on a dry run, count them.
fn unlink<K: redis::ToRedisArgs>(groups: &[Vec<K>], dry_run: bool) -> Pipeline {
    let mut pipeline = Pipeline::new();
    for keys in groups.iter().flat_map(|keys| keys.chunks(UNLINK_KEYS)) {
        pipeline.cmd(if dry_run { "EXISTS" } else { "UNLINK" }).arg(keys);
    }
    pipeline
}

/// Each group's count, from the replies to [`unlink`].
fn totals<K>(groups: &[Vec<K>], replies: Vec<Value>) -> Vec<i64> {
    let mut counts =
        replies.into_iter().map(|reply| if let Value::Int(count) = reply { count } else { 0 });
    groups.iter().map(|keys| counts.by_ref().take(keys.len().div_ceil(UNLINK_KEYS)).sum()).collect()
}
