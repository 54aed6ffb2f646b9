//! Publishes a file as a run's records or pages, or as commands.

use std::io::BufRead;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};
use uuid::Uuid;

use super::{persist, reader};
use crate::broker::{Broker, Confirm, Names, Outgoing, Outlet};
use crate::config::{Config, LaneSettings, PartitionBy};
use crate::fault::Fault;
use crate::message::json::{self, Object};
use crate::message::{self, Kind, MAX_BODY, Message, Received, RunName};

/// The most messages that are confirmed together.
const CHUNK_MESSAGES: usize = 1000;
const CHUNKS_IN_FLIGHT: usize = 3;

/// How the objects of a file become messages.
#[derive(Clone, Debug)]
pub struct Numbering {
    kind: Kind,
    config: Arc<Config>,
    /// Stamped on each message with its `seq`. `None` sends them as they are.
    pub run: Option<RunName>,
    pub count: u64,
}

impl Numbering {
    pub fn new(kind: Kind, run: Option<RunName>, config: Arc<Config>) -> Self {
        Self { kind, config, run, count: 0 }
    }

    /// Reads a whole input and sends nothing.
    pub fn check(mut self, input: impl BufRead) -> Result<u64> {
        reader::for_each(input, |object| self.body(object).map(drop))?;
        Ok(self.count)
    }

    /// Adds fields at the front of the object's own text, so that nothing in it is rewritten.
    /// A command with no id gets a `message_id`, which makes sending it again safe.
    fn body(&mut self, text: &str) -> Result<(Vec<u8>, Option<String>)> {
        self.count += 1;
        let text = if json::is_empty_list(text) { "{}" } else { text };
        let object = Object::parse(text)?;
        let mut fields = Vec::new();
        if let Some(RunName { flow_id, run_id }) = &self.run {
            let seq = self.count.to_string();
            for (name, value) in [("flow_id", flow_id), ("run_id", run_id), ("seq", &seq)] {
                match object.has(name) {
                    false if name == "seq" => fields.push(format!("\"seq\":{seq}")),
                    false => fields.push(format!("\"{name}\":{}", json!(value))),
                    true if object.id(name)?.as_ref() == Some(value) => {}
                    true => bail!(
                        "it has its own {name}, which is not {value:?}: remove that, or send the file with --as-is"
                    ),
                }
            }
            fields.extend(
                (self.kind == Kind::Page && !object.has("page")).then(|| format!("\"page\":{seq}")),
            );
        }
        let comma = if fields.is_empty() || object.is_empty() { "" } else { "," };
        let body = ["{", &fields.join(","), comma, &text[1..]].concat().into_bytes();
        let id = match message::parse(&Received::new(self.kind, &body), &*self.config)? {
            Message::Request(request) if request.id.is_none() => Some(Uuid::now_v7().to_string()),
            _ => None,
        };
        Ok((body, id))
    }
}

/// A producer.
pub struct Publisher {
    outlet: Outlet,
    /// After the namespace.
    exchange: String,
    /// A header that decides the partition, and its value.
    partition: Option<(String, String)>,
}

impl Publisher {
    /// Declares the input queues, so that what is sent before any worker has run is kept.
    pub async fn connect(config: Config) -> Result<Self> {
        let outlet = Outlet::new(Broker::new(Arc::new(config)), "publish");
        outlet.link().get().await?.declare_inputs().await?;
        Ok(Self { outlet, exchange: Names::INPUT.to_owned(), partition: None })
    }

    /// Sends to an added lane, which a worker must have declared. If that is partitioned by a
    /// header, the header is given the flow's id, so that a flow stays in one partition.
    pub fn into_lane(mut self, lane: &str, settings: &LaneSettings, flow_id: Option<&str>) -> Self {
        self.exchange = Names::input(&lane.to_owned().into());
        if let (PartitionBy::Header(name), Some(flow_id)) = (&settings.partition_by, flow_id) {
            self.partition = Some((name.clone(), flow_id.to_owned()));
        }
        self
    }

    /// Sends every object of `input`, and returns their count once the broker has confirmed them.
    pub async fn stream(
        &self,
        input: impl BufRead + Send + 'static,
        mut numbering: Numbering,
        routing_key: &str,
        progress: impl Fn(usize),
    ) -> Result<u64> {
        // Commands and plain messages are judged in order, which a retry beside another chunk could upset.
        let in_flight = if matches!(numbering.kind, Kind::Request | Kind::Plain) {
            1
        } else {
            CHUNKS_IN_FLIGHT
        };
        let (sender, mut bodies) = mpsc::channel(CHUNK_MESSAGES);
        let budget = Arc::new(Semaphore::new(2 * MAX_BODY));
        let reading = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Handle::current();
            let read = reader::for_each(input, |object| {
                let body = numbering.body(object)?;
                let room =
                    runtime.block_on(budget.clone().acquire_many_owned(body.0.len() as u32))?;
                sender.blocking_send((body, room)).map_err(|_| anyhow!("stopped"))
            });
            read.map(|()| numbering.count)
        });
        // A chunk is whatever has been read, so a slow producer on a pipe is not kept waiting.
        let chunks = stream::poll_fn(|cx| bodies.poll_recv(cx)).ready_chunks(CHUNK_MESSAGES);
        let sends = chunks.map(|chunk| async move {
            let (chunk, _room): (Vec<_>, Vec<_>) = chunk.into_iter().unzip();
            self.send(routing_key, &chunk).await.map(|()| chunk.len())
        });
        sends.buffered(in_flight).map_ok(progress).try_collect::<()>().await?;
        reading.await?.context("stopped at a bad line, having sent those before it")
    }

    pub async fn send_one(&self, routing_key: &str, body: &serde_json::Value) -> Result<()> {
        self.send(routing_key, &[(body.to_string().into_bytes(), None)]).await
    }

    pub async fn send(&self, routing_key: &str, chunk: &[(Vec<u8>, Option<String>)]) -> Result<()> {
        let messages = || {
            let mut messages = Vec::with_capacity(chunk.len());
            for (body, id) in chunk {
                let mut message = Outgoing::json(routing_key, body.as_slice());
                if let Some(id) = id {
                    message = message.with_message_id(id);
                }
                if let Some((header, value)) = &self.partition {
                    message = message.with_header(header, value);
                }
                messages.push((self.exchange.as_str(), message));
            }
            messages
        };
        let send = || async {
            match self.outlet.send(messages()).await? {
                Confirm::Taken => Ok(()),
                Confirm::Refused => {
                    Err(Fault::Busy("the input queue is full or has no leader".to_owned()))
                }
            }
        };
        Ok(persist(send).await?)
    }

    pub async fn close(self) {
        self.outlet.link().close().await;
    }
}
