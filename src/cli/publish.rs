//! `publish`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use serde_json::json;

use super::Exit;
use super::output::{Output, progress, spinner};
use crate::config::Config;
use crate::message::{Kind, LaneKind, RunName};
use crate::ops::Error::BadRequest;
use crate::ops::publish::{Numbering, Publisher};
use crate::ops::{check_routing_key, counted};

#[derive(Args)]
pub struct Publish {
    /// JSON Lines or a JSON array; standard input if absent or -
    file: Option<PathBuf>,
    /// What each object is
    #[arg(long = "as", value_enum, default_value_t = As::Records)]
    kind: As,
    /// The flow that the records or pages belong to
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    flow: Option<String>,
    /// The run; sending a file again under the same run is safe [default: a new one]
    #[arg(long, requires = "flow", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// Send flow.finished afterwards, so that the run is cleaned up once it completes
    #[arg(long, requires = "flow")]
    finish: bool,
    /// Add no flow_id, run_id or seq, and declare no total
    #[arg(long, conflicts_with = "flow")]
    as_is: bool,
    /// A longer routing key, such as flow.record.orders
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
    /// A lane that the settings add. A plain one gets each object as it is, under --routing-key
    #[arg(long)]
    pub lane: Option<String>,
    /// The run is meant to have nothing in it
    #[arg(long)]
    allow_empty: bool,
    /// Read and check the input, and send nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum As {
    Records,
    Pages,
    Commands,
}

impl Publish {
    pub async fn run(self, config: Config, out: Output) -> Result<Exit> {
        let kind = self.kind(&config)?;
        let run = self.run_name(kind)?;
        let numbering = Numbering::new(kind, run.clone(), config.clone().into());
        let (input, total) = self.open(&numbering)?;
        let (verb, count) = match total {
            Some(total) if self.dry_run => ("Would publish", total),
            None if self.dry_run => ("Would publish", self.unless_empty(numbering.check(input)?)?),
            _ => ("Published", self.send(config, kind, input, numbering, total).await?),
        };
        let result = json!({ "count": count, "flow_id": self.flow, "run_id": run.as_ref().map(|run| &run.run_id) });
        let place = run
            .map(|run| format!(" as run {} of flow {}", run.run_id, run.flow_id))
            .unwrap_or_default();
        out.result(&result, format_args!("{verb} {}{place}.", counted(count, kind.as_str())))
    }

    /// What each object is, checked against the lane and the routing key.
    fn kind(&self, config: &Config) -> Result<Kind> {
        let lane = self.lane.as_deref().map(|name| config.added_lane(name)).transpose()?;
        let kind = match (lane.map(|lane| lane.kind), self.kind) {
            (Some(_), As::Commands) => {
                bail!(BadRequest("commands have a lane of their own: leave out --lane".to_owned()))
            }
            (Some(LaneKind::Plain), _) if self.flow.is_some() || self.routing_key.is_none() => {
                bail!(BadRequest("a plain lane needs --routing-key, and has no --flow".to_owned()))
            }
            (Some(LaneKind::Plain), _) => Kind::Plain,
            (_, As::Records) => Kind::Record,
            (_, As::Pages) => Kind::Page,
            (_, As::Commands) => Kind::Request,
        };
        if let Some(key) = &self.routing_key {
            check_routing_key(key)?;
            if kind != Kind::Plain && Kind::of(key) != Some(kind) {
                bail!(BadRequest(format!(
                    "--routing-key must be {0} or {0}.MORE",
                    kind.routing_key()
                )));
            }
            check_routing_key(&self.key_for(Kind::Finished, kind))?;
        }
        Ok(kind)
    }

    /// In an added lane, a run's total and its end share the suffix of its records, and so their partition.
    fn key_for(&self, kind: Kind, objects: Kind) -> String {
        let key = self.routing_key.as_deref().filter(|_| self.lane.is_some());
        let suffix = key.and_then(|key| key.strip_prefix(objects.routing_key()));
        [kind.routing_key(), suffix.unwrap_or_default()].concat()
    }

    /// An empty run completes at once, which tells consumers that the source has nothing.
    fn unless_empty(&self, count: u64) -> Result<u64> {
        if count == 0 && !self.allow_empty {
            bail!(BadRequest(
                "the input is empty, so nothing was sent: if that is meant, pass --allow-empty"
                    .to_owned()
            ));
        }
        Ok(count)
    }

    fn run_name(&self, kind: Kind) -> Result<Option<RunName>> {
        let new_run =
            || format!("{}-{:04x}", chrono::Utc::now().format("%Y%m%dT%H%M%S"), fastrand::u16(..));
        match (&self.flow, kind) {
            (Some(_), Kind::Request) => {
                bail!(BadRequest("commands belong to no flow: leave out --flow".to_owned()))
            }
            (Some(flow), _) => {
                Ok(Some(RunName::new(flow, self.run.clone().unwrap_or_else(new_run))))
            }
            (None, Kind::Request | Kind::Plain) => Ok(None),
            (None, _) if self.as_is => Ok(None),
            (None, _) => bail!(BadRequest(
                "name the flow with --flow, or use --as-is if each object names its own".to_owned()
            )),
        }
    }

    /// A regular file is checked whole first, so that a bad line sends nothing. That gives its count.
    fn open(&self, numbering: &Numbering) -> Result<(Box<dyn BufRead + Send>, Option<u64>)> {
        let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok((Box::new(BufReader::with_capacity(1 << 16, io::stdin())), None));
        };
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (is_regular, mut total) = (file.metadata()?.is_file(), None);
        let mut input = BufReader::with_capacity(1 << 16, file);
        if is_regular {
            let _spinner = spinner("checking");
            let count = numbering.clone().check(&mut input);
            let count = count.with_context(|| format!("nothing was sent: {}", path.display()))?;
            total = Some(self.unless_empty(count)?);
            input.rewind()?;
        }
        Ok((Box::new(input), total))
    }

    async fn send(
        &self,
        config: Config,
        kind: Kind,
        input: Box<dyn BufRead + Send>,
        numbering: Numbering,
        total: Option<u64>,
    ) -> Result<u64> {
        let mut publisher = Publisher::connect(config.clone()).await?;
        if let Some(lane) = &self.lane {
            publisher = publisher.into_lane(lane, config.added_lane(lane)?, self.flow.as_deref());
        }
        let (run, bar) = (numbering.run.clone(), progress("publishing", total));
        let routing_key = self.routing_key.as_deref().unwrap_or(kind.routing_key());
        let sent =
            publisher.stream(input, numbering, routing_key, |sent| bar.inc(sent as u64)).await;
        let Some(RunName { flow_id, run_id }) = run else { return self.unless_empty(sent?) };
        let count = sent.with_context(|| {
            format!("the run is unfinished; send the whole input again with --run {run_id}")
        })?;
        self.unless_empty(count)?;
        let expected = json!({ format!("{}s", kind.as_str()): count });
        publisher
            .send_one(
                &self.key_for(Kind::Expect, kind),
                &json!({ "flow_id": flow_id, "run_id": run_id, "expected": expected }),
            )
            .await?;
        if self.finish {
            publisher
                .send_one(
                    &self.key_for(Kind::Finished, kind),
                    &json!({ "flow_id": flow_id, "run_id": run_id }),
                )
                .await?;
        }
        publisher.close().await;
        Ok(count)
    }
}
