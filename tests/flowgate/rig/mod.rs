//! A namespace with a producer, a consumer's queue and any number of workers.

pub mod browser;
pub mod checker;
mod client;
mod lanes;
mod load;
mod management;
mod message;
pub mod process;
pub mod proxy;
mod servers;

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};

pub use client::{Amqp, Reader, table};
pub use lanes::identified;
pub use load::{Load, Published};
pub use management::manage;
pub use message::*;
pub use process::{Ran, Worker, http};
pub use servers::{Servers, client_program, free_port, program};

/// Variables by their name after `FLOWGATE_`.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub ns: String,
    pub env: BTreeMap<String, String>,
    pub amqp: Amqp,
    pub workers: Mutex<Vec<Worker>>,
    reader: tokio::sync::Mutex<Option<Reader>>,
}

/// Polls until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        pause(25).await;
    }
}

pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    eventually(what, async || is_so().await.then_some(())).await;
}

pub async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub fn shared(name: &str) -> String {
    std::env::var(format!("FLOWGATE_{name}")).unwrap_or_else(|_| {
        // Written past the harness's capture, so that it is one line and not one for each test.
        let advice = b"\nThese tests need servers: run `make test`, or set FLOWGATE_{AMQP,MANAGEMENT,REDIS,DATABASE}_URL.\n";
        let mut stderr = std::io::stderr().lock();
        std::io::Write::write_all(&mut stderr, advice).unwrap();
        std::process::exit(1)
    })
}

impl Rig {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(settings: Settings<'_>) -> Self {
        let rig = Self::bare(settings);
        rig.add_worker().await;
        rig.bind_sink().await;
        rig
    }

    /// Everything is declared, and no worker is running.
    pub async fn idle(settings: Settings<'_>) -> Self {
        let rig = Self::with(settings).await;
        rig.stop_workers().await;
        rig
    }

    /// Nothing exists yet.
    pub fn bare(settings: Settings<'_>) -> Self {
        let ns = format!("test_{:012x}", fastrand::u64(..1 << 48));
        let mut env = BTreeMap::from_iter(
            settings.iter().map(|(key, value)| (key.to_string(), value.to_string())),
        );
        for name in ["AMQP_URL", "REDIS_URL", "DATABASE_URL"] {
            env.entry(name.to_owned()).or_insert_with(|| shared(name));
        }
        env.insert("NAMESPACE".to_owned(), ns.clone());
        env.entry("LISTEN".to_owned()).or_insert("127.0.0.1:0".to_owned());
        Self {
            amqp: Amqp::new(&env["AMQP_URL"]),
            ns,
            env,
            workers: Mutex::default(),
            reader: Default::default(),
        }
    }

    pub fn name(&self, local: &str) -> String {
        format!("{}.{local}", self.ns)
    }

    /// The consumer's queue, which gets everything.
    pub async fn bind_sink(&self) {
        self.amqp
            .queue(
                &self.name("sink"),
                table(json!({"x-queue-type": "quorum"})),
                &self.name("out"),
                "#",
            )
            .await;
    }

    /// A second consumer's queue, of the other type. The checker reads it too.
    pub async fn bind_classic(&self) {
        self.amqp.queue(&self.name("classic"), table(json!({})), &self.name("out"), "#").await;
    }

    /// A consumer's queue that refuses messages once it holds this many.
    pub async fn bind_limited(&self, queue: &str, pattern: &str, limit: u32) {
        let arguments = table(json!({"x-max-length": limit, "x-overflow": "reject-publish"}));
        self.amqp.queue(&self.name(queue), arguments, &self.name("out"), pattern).await;
    }

    pub async fn delete_sink(&self) {
        self.reader.lock().await.take();
        self.amqp.delete(&self.name("sink")).await;
    }

    /// Starts a worker that is the caller's to keep, without waiting for it.
    pub fn spawn(&self, settings: Settings<'_>) -> Worker {
        Worker::spawn(self.command(settings))
    }

    pub async fn add_worker(&self) -> Worker {
        let worker = self.spawn(&[]);
        self.workers.lock().unwrap().push(worker.clone());
        worker.ready().await;
        worker
    }

    pub fn worker(&self) -> Worker {
        self.workers.lock().unwrap()[0].clone()
    }

    pub async fn stop_workers(&self) {
        let workers = std::mem::take(&mut *self.workers.lock().unwrap());
        futures_util::future::join_all(workers.iter().map(Worker::terminate)).await;
    }

    /// Kills every worker, and starts as many new ones without waiting for them.
    pub fn replace_workers_by_kill(&self) {
        let mut workers = self.workers.lock().unwrap();
        workers.iter().for_each(Worker::kill);
        workers.fill_with(|| self.spawn(&[]));
    }

    pub fn command(&self, settings: Settings<'_>) -> std::process::Command {
        self.command_for(env!("CARGO_BIN_EXE_flowgate"), settings)
    }

    pub fn command_for(&self, binary: &str, settings: Settings<'_>) -> std::process::Command {
        let mut command = process::without_own_settings(binary);
        let env = self
            .env
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .chain(settings.iter().copied());
        command.envs(env.map(|(key, value)| (format!("FLOWGATE_{key}"), value)));
        command
    }

    /// Runs the command line. The words are split at spaces.
    pub async fn cli(&self, words: &str) -> Ran {
        self.cli_with(words, "").await
    }

    pub async fn cli_with(&self, words: &str, input: &str) -> Ran {
        Ran::of(self.command(&[]), words.split(' '), input).await
    }

    /// The JSON Lines of a command that must succeed.
    pub async fn json(&self, words: &str) -> Vec<Value> {
        self.cli(&format!("{words} --json")).await.expect(0).lines()
    }

    pub async fn send(&self, message: Message) {
        self.send_all([message]).await;
    }

    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) {
        self.amqp.publish(&self.name("in"), &Vec::from_iter(messages)).await;
    }

    /// The next message to come out, or `None` after a silence.
    pub async fn next_within(&self, silence: Duration) -> Option<Message> {
        let mut reader = self.reader.lock().await;
        if reader.is_none() {
            *reader = Some(self.amqp.read(&self.name("sink")).await);
        }
        reader.as_mut().unwrap().next(silence).await
    }

    /// What comes out, up to and including the next message with this routing key.
    pub async fn through(&self, key: &str) -> Vec<Message> {
        let mut seen = Vec::<Message>::new();
        while seen.last().is_none_or(|last| last.key != key) {
            let next = self.next_within(PATIENCE).await;
            seen.push(next.unwrap_or_else(|| {
                panic!("no {key} came, after {:?}", keys(&seen[seen.len().saturating_sub(9)..]))
            }));
        }
        seen
    }

    /// The body of the next event with this routing key.
    pub async fn event(&self, key: &str) -> Value {
        self.through(key).await.pop().unwrap().json()
    }

    /// Everything that comes of what has been sent. One worker takes each queue in order, so that
    /// is whatever comes out before a marker sent behind it.
    pub async fn output(&self) -> Vec<Message> {
        let id = fastrand::u64(..).to_string();
        let marker = json!({"flow_id": "marker", "run_id": id, "agent_id": "marker", "command_id": id, "force": true});
        self.send_all(
            [expect("", json!({"records": 0})), command("", "marker")]
                .map(|message| message.and(marker.clone())),
        )
        .await;
        let (mut seen, mut markers) = (Vec::new(), HashSet::new());
        while markers.len() < 2 {
            let next = self.next_within(PATIENCE).await.expect("the worker has stopped forwarding");
            if !next.is_marker() {
                seen.push(next);
            } else if String::from_utf8_lossy(&next.body).contains(&id) {
                markers.insert(next.key.starts_with("flow."));
            }
        }
        seen
    }

    /// Before RabbitMQ 4.0 a kill may repeat a message, under the same id.
    pub async fn less_repeats_of_an_old_broker(&self, mut messages: Vec<Message>) -> Vec<Message> {
        if self.amqp.is_older_than_4().await {
            let mut ids = HashSet::new();
            messages.retain(|message| ids.insert(message.id()));
        }
        messages
    }

    /// Sends messages, and returns what comes of them.
    pub async fn pass(&self, messages: impl IntoIterator<Item = Message>) -> Vec<Message> {
        self.send_all(messages).await;
        self.output().await
    }

    /// Waits until there are this many dead letters, and returns them oldest first.
    pub async fn letters(&self, count: i64) -> Vec<Value> {
        until("dead letters", async || self.count("dead_letters").await >= count).await;
        let letters = self.json("dlq export").await;
        assert_eq!(letters.len() as i64, count, "{:?}", letters.first());
        letters
    }

    pub async fn database(&self) -> sqlx::PgConnection {
        let options: PgConnectOptions = self.env["DATABASE_URL"].parse().unwrap();
        // PgBouncer refuses that parameter.
        let mut database = options.extra_float_digits(None).connect().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("SET search_path = {}", self.ns)))
            .execute(&mut database)
            .await
            .unwrap();
        database
    }

    pub async fn sql(&self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.database().await).await.unwrap();
    }

    /// The rows of a query that selects one text.
    pub async fn texts(&self, query: &str) -> Vec<String> {
        sqlx::query_scalar(AssertSqlSafe(query))
            .fetch_all(&mut self.database().await)
            .await
            .unwrap()
    }

    pub async fn count(&self, rows: &str) -> i64 {
        self.texts(&format!("SELECT count(*)::text FROM {rows}")).await[0].parse().unwrap()
    }

    /// `outcome reason` for each audit row that a condition picks, oldest first.
    pub async fn audited(&self, condition: &str) -> Vec<String> {
        self.texts(&format!(
            "SELECT outcome || ' ' || reason FROM audit WHERE {condition} ORDER BY id"
        ))
        .await
    }

    pub fn redis<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        redis(&self.env["REDIS_URL"], words)
    }

    pub fn redis_keys(&self) -> Vec<String> {
        self.redis(&["KEYS", &format!("{}:*", self.ns)])
    }

    async fn remove(env: BTreeMap<String, String>) -> anyhow::Result<()> {
        let ns = &env["NAMESPACE"];
        let channel = Amqp::new(&env["AMQP_URL"]).try_channel().await?;
        let names = "flows commands cleanup dead hold.flows hold.commands hold.returns sink other classic \
            in out tick tick.flows tick.commands return onward notes send.flows send.commands return.flows return.commands theirs";
        for name in names.split(' ') {
            channel.queue_delete(format!("{ns}.{name}").into(), Default::default()).await?;
            channel.exchange_delete(format!("{ns}.{name}").into(), Default::default()).await?;
        }
        let mut database = sqlx::PgConnection::connect(&env["DATABASE_URL"]).await?;
        let listed = sqlx::query_scalar(AssertSqlSafe(format!(
            "SELECT name FROM {ns}.broker_queues
             UNION SELECT concat('{ns}.', start, own) FROM {ns}.lanes, unnest(ARRAY[name, split_part(name, '.', 1)]) AS own,
                unnest('{{lane.,send.,tick.,in.,out.,onward.}}'::text[]) AS start
             WHERE name NOT IN ('flows', 'commands')"
        )));
        let listed: Vec<String> = listed.fetch_all(&mut database).await.unwrap_or_default();
        for name in listed {
            channel.queue_delete(name.as_str().into(), Default::default()).await?;
            channel.exchange_delete(name.into(), Default::default()).await?;
        }
        sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {ns} CASCADE")))
            .execute(&mut database)
            .await?;
        Ok(())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.workers.get_mut().unwrap().drain(..).for_each(|worker| worker.kill());
        let remove = Self::remove(self.env.clone());
        // A server that the test broke is removed whole, so a failure here leaves nothing behind.
        let limited = async { tokio::time::timeout(Duration::from_secs(15), remove).await };
        let _ =
            std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(limited)).join();
    }
}

pub fn redis<T: redis::FromRedisValue>(url: &str, words: &[&str]) -> T {
    try_redis(url, words).unwrap()
}

pub fn try_redis<T: redis::FromRedisValue>(url: &str, words: &[&str]) -> redis::RedisResult<T> {
    redis::cmd(words[0]).arg(&words[1..]).query(&mut redis::Client::open(url)?.get_connection()?)
}

/// Asserts that `found` has every field of `wanted`, at any depth.
#[track_caller]
pub fn assert_has(found: &Value, wanted: Value) {
    fn has(found: &Value, wanted: &Value) -> bool {
        wanted.as_object().map_or(found == wanted, |fields| {
            fields.iter().all(|(name, value)| has(&found[name], value))
        })
    }
    assert!(has(found, &wanted), "{found}\nlacks {wanted}");
}
