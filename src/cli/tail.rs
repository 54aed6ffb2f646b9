//! `tail`.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::Exit;
use super::output::{Output, note, printable, printable_json};
use super::serve::stop_signal;
use crate::broker::{Acks, Broker, Envelope, Inbox, Link, Names};
use crate::config::Config;
use crate::ledger::{Ledger, SchemaState, Share, Window};
use crate::message::{Lane, Reason};
use crate::ops::LetterFilter;
use crate::rules::Span;

#[derive(Args)]
pub struct Tail {
    /// Routing key patterns, such as 'flow.completed' or 'command.#'
    #[arg(default_value = "#")]
    patterns: Vec<String>,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<usize>,
    /// Listen to this lane's output, which for a plain lane is not NS.out
    #[arg(long)]
    pub lane: Option<String>,
    /// Start even though a consumer seems to be missing
    #[arg(long)]
    force: bool,
}

/// A temporary queue on a lane's output.
pub struct Listener {
    inbox: Inbox,
    acks: Acks,
    queue: String,
    output: String,
    patterns: Vec<String>,
}

impl Listener {
    pub async fn start(link: Link, lane: &Lane, patterns: &[String]) -> Result<Self> {
        link.declare_inputs().await?;
        link.declare_output(lane).await?;
        let output = Names::output(lane);
        let queue = link.declare_listener(&output, patterns).await?;
        let (inbox, acks) = link.subscribe(&queue, 64).await?;
        Ok(Self { inbox, acks, queue, output, patterns: patterns.to_vec() })
    }

    /// Unbinds the queue before it vanishes.
    pub async fn stop(self) -> Result<()> {
        let link = self.acks.link();
        link.read_on();
        link.unbind_listener(&self.queue, &self.output, &self.patterns).await?;
        link.close().await;
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Vec<Envelope>> {
        let (batch, _) = self.inbox.next_batch(32).await?;
        if let Some(last) = batch.last() {
            self.acks.ack(last.tag).await?;
        }
        Ok(batch.into_iter().map(|delivery| delivery.envelope).collect())
    }
}

impl Tail {
    pub async fn run(self, config: Config, out: Output) -> Result<Exit> {
        ensure!(
            self.force || !is_consumer_missing(&config).await?,
            "messages are being stored as unroutable, so a consumer's queue is missing. A tail would count as \
             that queue, and they would no longer be stored. Read them with `flowgate dlq export`, or pass --force"
        );
        let lane = match &self.lane {
            Some(name) => Lane { name: name.clone().into(), kind: config.added_lane(name)?.kind },
            None => Lane::FLOWS,
        };
        let (broker, stop) = (Broker::new(Arc::new(config)), stop_signal()?);
        let mut listener =
            Listener::start(broker.connect("tail").await?, &lane, &self.patterns).await?;
        note(format_args!(
            "Listening on {}. What is printed here counts as delivered.",
            broker.names.of(&Names::output(&lane))
        ));
        let printed = stop.run_until_cancelled(self.print(&mut listener, out)).await;
        let stopped = listener.stop().await;
        printed.transpose().and(stopped).map(|()| Exit::Done)
    }

    async fn print(&self, listener: &mut Listener, out: Output) -> Result<()> {
        let mut left = self.count.unwrap_or(usize::MAX);
        while left > 0 {
            let batch = listener.next().await?;
            let mut stdout = BufWriter::new(io::stdout().lock());
            for message in batch.iter().take(left) {
                writeln!(stdout, "{}", line(message, out.json))?;
            }
            stdout.flush()?;
            left = left.saturating_sub(batch.len());
        }
        Ok(())
    }
}

async fn is_consumer_missing(config: &Config) -> Result<bool> {
    if config.database_url.all().is_empty() {
        return Ok(false);
    }
    let ledger = Ledger::new(config, Share::TERMINAL)?;
    let recent = LetterFilter {
        reason: Some(Reason::Unroutable),
        since: Some(Span::hours(1)),
        ..LetterFilter::default()
    };
    Ok(ledger.schema_state().await? == SchemaState::Current
        && !ledger.read().await?.letters().list(&recent, Window::first(1)).await?.rows.is_empty())
}

/// The body is printed as it is, since parsing it would round its numbers.
fn line(message: &Envelope, as_json: bool) -> String {
    let body = message.readable_body();
    let text = String::from_utf8_lossy(&body);
    let text = text.trim_start_matches('\u{feff}');
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let body = if is_json { text.to_owned() } else { json!(text).to_string() };
    match as_json {
        true => printable_json(&format!(
            r#"{{"routing_key":{},"id":{},"body":{body}}}"#,
            json!(message.routing_key),
            json!(message.public_id())
        )),
        false => format!("{}  {}", printable(&message.routing_key), printable_json(&body)),
    }
}
