//! Preloads a backlog, times a worker through it, and checks what came out.

use std::collections::HashSet;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use lapin::options::QueueDeclareOptions;
use serde_json::json;

use crate::rig::{Message, PATIENCE, Rig, Settings, Worker, pause, record};
use crate::{Bench, baselines, cpu, median};

/// What goes in, and what must come out.
pub struct Traffic {
    /// After the namespace.
    pub exchange: &'static str,
    pub messages: Vec<Message>,
    /// Records or commands that pass.
    pub forwarded: u32,
    /// Events that flowgate adds.
    pub events: u32,
}

/// Who works the backlog off.
#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Baseline(&'static str),
    Flowgate(Settings<'a>),
}

pub const TEXTBOOK: Contender<'_> = Contender::Baseline("textbook");
pub const EXACT: Contender<'_> = Contender::Flowgate(&[]);
pub const DIRECT: Contender<'_> = Contender::Flowgate(&[("DELIVERY", "direct")]);

/// One timed drain.
pub struct Drained {
    pub per_second: f64,
    pub peak_mib: u64,
    /// Processor time for each message, of the broker, PostgreSQL, Redis and the workers.
    pub micros: [f64; 4],
}

/// A product record of about this size. Ids are scrambled, so that no index is only appended to.
pub fn product(run: &str, n: u32, bytes: usize) -> Message {
    let id = format!("sku-{:08x}", n.wrapping_mul(2_654_435_761));
    let mut product = record(run, &id, json!({"seq": n + 1, "text": ""}));
    if bytes > 250 {
        product = product.and(json!({"name": format!("Shelf {n}"), "price": {"amount": n % 9000, "currency": "EUR"}, "tags": ["home", "oak"], "in_stock": true}));
    }
    let mut rng = fastrand::Rng::with_seed(n.into());
    if bytes > 2000 {
        let mut offer = || json!({"seller": words(&mut rng, 16), "cents": rng.u32(..90_000), "stock": rng.u8(..), "note": words(&mut rng, 40)});
        product = product.and(json!({"offers": Vec::from_iter((0..bytes / 120).map(|_| offer()))}));
    }
    let text = words(&mut rng, bytes - product.body.len());
    product.and(json!({"text": text}))
}

/// Text of this length, which compresses about as well as a product's description does.
fn words(rng: &mut fastrand::Rng, length: usize) -> String {
    const WORDS: &str = "solid oak oiled shelf with two drawers and a brass handle for the hall or kitchen made in \
        small batches from seasoned timber each piece differs slightly height width depth cm kg white black natural";
    let (all, mut text) = (Vec::from_iter(WORDS.split(' ')), String::new());
    while text.len() < length {
        text += &if rng.u8(..5) == 0 {
            rng.u16(..).to_string()
        } else {
            all[rng.usize(..all.len())].to_owned()
        };
        text.push(' ');
    }
    text[..length].to_owned()
}

impl Traffic {
    /// One run. Each duplicate repeats a record chosen at random from all those before it.
    pub fn records(run: &str, count: u32, bytes: usize, duplicate_percent: u32) -> Self {
        let (mut rng, mut forwarded) = (fastrand::Rng::with_seed(1), 0);
        let messages = Vec::from_iter((0..count).map(|n| {
            let is_new = forwarded * 100 <= n * (100 - duplicate_percent);
            forwarded += u32::from(is_new);
            product(run, if is_new { forwarded - 1 } else { rng.u32(..forwarded) }, bytes)
        }));
        Self { exchange: "in", messages, forwarded, events: 0 }
    }

    pub fn headline() -> Self {
        Self::records("nightly", 100_000, 460, 20)
    }
}

struct Baseline(Child);

impl Drop for Baseline {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Waits until the consumer's queue holds this many.
pub async fn fills(rig: &Rig, wanted: u32) {
    let (channel, passive) =
        (rig.amqp.channel().await, QueueDeclareOptions { passive: true, ..Default::default() });
    let (mut depth, mut moved) = (0, Instant::now());
    while depth < wanted {
        pause(20).await;
        let now = channel
            .queue_declare(rig.name("sink").into(), passive, Default::default())
            .await
            .unwrap()
            .message_count();
        (depth, moved) = (now, if now > depth { Instant::now() } else { moved });
        assert!(moved.elapsed() < PATIENCE, "stuck at {depth} of {wanted}");
    }
}

/// From the worker's start until the last message is in the consumer's queue.
pub async fn drain(
    bench: &Bench,
    rig: &Rig,
    traffic: &Traffic,
    contender: Contender<'_>,
) -> Drained {
    rig.amqp.publish(&rig.name(traffic.exchange), &traffic.messages).await;
    rig.sql("CHECKPOINT").await;
    if matches!(contender, Contender::Baseline(_)) {
        rig.sql(baselines::TABLES).await;
    }
    pause(1000).await;
    let (before, started) = (bench.cpu_seconds(&[]), Instant::now());
    let (baseline, worker, wanted) = match contender {
        Contender::Baseline(name) => {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command
                .args(["--baseline", name])
                .envs(rig.env.iter().map(|(key, value)| (format!("FLOWGATE_{key}"), value)));
            (Some(Baseline(command.spawn().unwrap())), None, traffic.forwarded)
        }
        Contender::Flowgate(settings) => {
            (None, Some(rig.spawn(settings)), traffic.forwarded + traffic.events)
        }
    };
    fills(rig, wanted).await;
    let per_second = traffic.messages.len() as f64 / started.elapsed().as_secs_f64();
    let ids = worker.iter().map(Worker::id).chain(baseline.iter().map(|baseline| baseline.0.id()));
    let after = bench.cpu_seconds(&Vec::from_iter(ids));
    let micros = cpu::micros_each(before, after, traffic.messages.len() as f64);
    let peak_mib = worker.iter().map(Worker::peak_mib).max().unwrap_or(0);

    let (mut bodies, mut count) = (HashSet::new(), 0);
    while let Some(message) =
        rig.next_within(if count < wanted { PATIENCE } else { Duration::from_millis(200) }).await
    {
        bodies.insert(blake3::hash(&message.body));
        count += 1;
    }
    assert_eq!((count, bodies.len() as u32), (wanted, wanted), "messages, and distinct ones");
    // A reader that stayed would take from the next round's count.
    rig.delete_sink().await;
    rig.bind_sink().await;
    Drained { per_second, peak_mib, micros }
}

/// A line of a table: its name, its namespace's settings, and who drains it.
pub type Entry<'a> = (&'a str, Settings<'a>, Contender<'a>);

impl Bench {
    /// Interleaves the entries' rounds, and prints each one's median beside the first's.
    pub async fn compare(&self, traffic: &Traffic, entries: &[Entry<'_>]) {
        let mut results = Vec::from_iter(entries.iter().map(|_| Vec::new()));
        for round in 0..self.rounds {
            // Each round starts with another, so that none always meets the broker's periodic work.
            for index in (0..entries.len()).map(|turn| (round + turn) % entries.len()) {
                let (_, settings, contender) = entries[index];
                results[index]
                    .push(drain(self, &self.rig(settings).await, traffic, contender).await);
            }
        }
        report(entries.iter().map(|entry| entry.0).zip(results));
    }
}

pub fn report<'a>(results: impl IntoIterator<Item = (&'a str, Vec<Drained>)>) {
    let mut first = None;
    for (name, rounds) in results {
        let rates = Vec::from_iter(rounds.iter().map(|round| round.per_second.round()));
        let (rate, peak) =
            (median(rates.clone()), rounds.iter().map(|round| round.peak_mib).max().unwrap());
        let memory = if peak > 0 { format!("{peak} MiB") } else { String::new() };
        let [broker, postgres, redis, worker] =
            [0, 1, 2, 3].map(|i| median(rounds.iter().map(|round| round.micros[i]).collect()));
        println!(
            "  {name:<32} {rate:>6}/s {:>5.2}x {memory:>8}  µs: broker {broker:.1}, postgres {postgres:.1}, redis {redis:.1}, worker {worker:.1}  {rates:?}",
            rate / *first.get_or_insert(rate)
        );
    }
}
