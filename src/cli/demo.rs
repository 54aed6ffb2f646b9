//! `demo`: a real run through two real workers, one of which is killed.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::HumanCount;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::Exit;
use super::output::{Output, progress};
use super::serve::stop_signal;
use super::tail::Listener;
use crate::broker::{Broker, Version};
use crate::config::{Config, Sources};
use crate::ledger::{Ledger, Share, Window};
use crate::message::{Kind, Lane};
use crate::ops::publish::Publisher;
use crate::ops::{LetterFilter, Ops};

const FLOW: &str = "catalog";
const RUN: &str = "nightly";
const AGENTS: u32 = 5;
/// Long enough for the broker to notice any dead worker.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Demo {
    /// Distinct records in the run
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    records: u32,
}

/// What was read from the consumer's queue.
#[derive(Default)]
struct Received {
    /// How often each `seq` came.
    records: HashMap<u64, u32>,
    commands: u32,
    skipped: u32,
    completed: Vec<Value>,
    /// Records that came after `flow.completed`.
    stragglers: u32,
    cleaned: Option<Value>,
}

impl Demo {
    /// Works in a namespace of its own with default rules, and removes it afterwards.
    pub async fn run(self, sources: &Sources) -> Result<Exit> {
        let given = sources.load()?;
        let mut values = vec![
            ("namespace", format!("flowgate_demo_{:08x}", fastrand::u32(..))),
            ("amqp_url", given.amqp_url.into()),
            ("redis_url", given.redis_url.into()),
            ("database_url", given.database_url.into()),
            ("listen", "127.0.0.1:0".to_owned()),
            ("log", "error".to_owned()),
        ];
        values.extend(given.ca_file.map(|path| ("ca_file", path.display().to_string())));
        let sources = Sources {
            file: None,
            values: values.into_iter().map(|(k, v)| (k.to_owned(), v)).collect(),
        };
        let config = sources.load()?;
        let (ledger, broker) =
            (Ledger::new(&config, Share::TERMINAL)?, Broker::new(Arc::new(config.clone())));
        broker.connect("demo").await?.close().await;
        ledger.migrate().await?;
        let shown = stop_signal()?.run_until_cancelled(self.show(&sources, config, &broker)).await;
        Ops::connect(&sources).await?.remove_everything().await?;
        shown.context("interrupted")?
    }

    async fn show(&self, sources: &Sources, config: Config, broker: &Broker) -> Result<Exit> {
        let out = Output { json: false };
        let link = broker.connect("demo").await?;
        let version = link.version();
        let mut listener = Listener::start(link, &Lane::FLOWS, &["#".to_owned()]).await?;
        let publisher = Publisher::connect(config).await?;
        let copies = self.publish(&publisher).await?;
        out.line("Went in")?;
        out.fields([
            (
                "  records",
                format!(
                    "{}, of which {} are repeats",
                    HumanCount(copies),
                    HumanCount(copies - u64::from(self.records))
                ),
            ),
            (
                "  commands",
                format!("{}: each of {AGENTS} agents is asked to restart three times", AGENTS * 3),
            ),
            ("  bad messages", "1".to_owned()),
        ])?;

        // The first worker takes the flows lane, so it is the one whose death matters.
        let (mut victim, mut survivor) = (Some(worker(sources)?), None);
        let (mut received, bar, started) = (
            Received::default(),
            progress("forwarding", Some(self.records.into())),
            Instant::now(),
        );
        while received.completed.is_empty() {
            received.take(&mut listener).await?;
            bar.set_position(received.records.len() as u64);
            if survivor.is_none() && !received.records.is_empty() {
                survivor = Some(worker(sources)?);
            }
            if let Some(mut victim) =
                victim.take_if(|_| received.records.len() >= self.records as usize / 2)
            {
                victim.kill().await?;
                let half = HumanCount(received.records.len() as u64);
                bar.suspend(|| {
                    out.line(format_args!(
                        "\nKilled the worker that was sending them with SIGKILL, {half} records in."
                    ))
                })?;
            }
        }
        let took = started.elapsed();
        drop(bar);
        // The cleanup waits for the backlog, so whatever was going to come has come by its event.
        publisher
            .send_one(Kind::Finished.routing_key(), &json!({ "flow_id": FLOW, "run_id": RUN }))
            .await?;
        while received.cleaned.is_none() {
            received.take(&mut listener).await?;
        }
        self.report(out, &received, took, &version, &Ops::connect(sources).await?).await
    }

    /// Returns how many records were sent, repeats included.
    async fn publish(&self, publisher: &Publisher) -> Result<u64> {
        let record = |seq: u32| {
            let body = json!({
                "flow_id": FLOW, "run_id": RUN, "seq": seq, "record_id": format!("sku-{seq:06}"),
                "name": format!("Oak shelf, model {seq}"), "price_cents": 1999 + seq % 80 * 100, "stock": seq % 37,
            });
            (body.to_string().into_bytes(), None)
        };
        // A producer that retries: every fourth record is followed by one that it sent a while ago.
        let order = (1..=self.records)
            .flat_map(|seq| [Some(seq), (seq % 4 == 0).then(|| seq - seq.min(64) / 2)]);
        let records: Vec<_> = order.flatten().map(record).collect();
        for chunk in records.chunks(2000) {
            publisher.send(Kind::Record.routing_key(), chunk).await?;
        }
        for agent in (0..AGENTS * 3).map(|turn| turn % AGENTS) {
            publisher
                .send_one(
                    Kind::Request.routing_key(),
                    &json!({ "agent_id": format!("kiosk-{agent}"), "command_type": "restart" }),
                )
                .await?;
        }
        publisher
            .send_one(
                Kind::Record.routing_key(),
                &json!({ "flow_id": FLOW, "run_id": RUN, "record_id": 12.5 }),
            )
            .await?;
        let total =
            json!({ "flow_id": FLOW, "run_id": RUN, "expected": { "records": self.records } });
        publisher.send_one(Kind::Expect.routing_key(), &total).await?;
        Ok(records.len() as u64)
    }

    async fn report(
        &self,
        out: Output,
        received: &Received,
        took: Duration,
        broker: &Version,
        ops: &Ops,
    ) -> Result<Exit> {
        let lost =
            (1..=u64::from(self.records)).filter(|seq| !received.records.contains_key(seq)).count();
        let total: u32 = received.records.values().sum();
        let repeated = total as usize - received.records.len();
        let order =
            if received.stragglers == 0 { "after every record" } else { "ahead of some records" };
        let letters = ops.letters(&LetterFilter::default(), Window::default()).await?.rows;
        out.line(format_args!("\nCame out, in {:.1} s", took.as_secs_f64()))?;
        out.fields([
            (
                "  records",
                format!("{}: {lost} lost, {repeated} repeated", HumanCount(total.into())),
            ),
            (
                "  commands",
                format!("{}, and {} command.skipped events", received.commands, received.skipped),
            ),
            ("  flow.completed", format!("{}, {order}", received.completed.len())),
            ("  dead letters", letters.len().to_string()),
        ])?;
        for event in received.completed.iter().chain(&received.cleaned) {
            out.line(format_args!("\n{event}"))?;
        }
        out.section("Dead letters", &letters)?;
        let is_whole = lost == 0 && received.commands >= AGENTS && letters.len() == 1;
        let is_exact = repeated == 0
            && received.stragglers == 0
            && received.completed.len() == 1
            && (received.commands, received.skipped) == (AGENTS, 2 * AGENTS);
        if !broker.keeps_receipts() {
            out.line(format_args!(
                "\nOn {broker} a kill can repeat messages. \"No repeats\" needs 4.0 or later."
            ))?;
        }
        ensure!(
            is_whole && (is_exact || !broker.keeps_receipts()),
            "the counts are not what they should be"
        );
        Ok(Exit::Done)
    }
}

impl Received {
    async fn take(&mut self, listener: &mut Listener) -> Result<()> {
        for message in tokio::time::timeout(SILENCE, listener.next())
            .await
            .context("nothing came out for a minute")??
        {
            let body: Value = serde_json::from_slice(&message.body)?;
            match message.routing_key.as_str() {
                "flow.record" => {
                    *self
                        .records
                        .entry(body["seq"].as_u64().context("a record lost its seq")?)
                        .or_default() += 1;
                    self.stragglers += u32::from(!self.completed.is_empty());
                }
                "command.request" => self.commands += 1,
                "command.skipped" => self.skipped += 1,
                "flow.completed" => self.completed.push(body),
                "flow.cleaned" => self.cleaned = Some(body),
                _ => {}
            }
        }
        Ok(())
    }
}

fn worker(sources: &Sources) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FLOWGATE_"))
    {
        command.env_remove(name);
    }
    command.envs(
        sources
            .values
            .iter()
            .map(|(key, value)| (format!("FLOWGATE_{}", key.to_uppercase()), value)),
    );
    Ok(command.arg("run").stdin(Stdio::null()).kill_on_drop(true).spawn()?)
}
