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
use crate::message::{Kind, RunName};
use crate::ops::publish::{Numbering, Publisher};
use crate::ops::{BadRequest, counted};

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
        let kind = match self.kind {
            As::Records => Kind::Record,
            As::Pages => Kind::Page,
            As::Commands => Kind::Request,
        };
        if self
            .routing_key
            .as_ref()
            .is_some_and(|key| Kind::of(key) != Some(kind) || key.len() > 255)
        {
            bail!(BadRequest(format!(
                "--routing-key must be {0} or {0}.MORE, in 255 bytes",
                kind.routing_key()
            )));
        }
        let run = self.run_name()?;
        let numbering = Numbering::new(kind, run.clone(), config.clone().into());
        let (input, total) = self.open(&numbering)?;
        let (verb, count) = match total {
            Some(total) if self.dry_run => ("Would publish", total),
            None if self.dry_run => ("Would publish", numbering.check(input)?),
            _ => ("Published", self.send(config, kind, input, numbering, total).await?),
        };
        let result = json!({ "count": count, "flow_id": self.flow, "run_id": run.as_ref().map(|run| &run.run_id) });
        let place = run
            .map(|run| format!(" as run {} of flow {}", run.run_id, run.flow_id))
            .unwrap_or_default();
        out.result(&result, format_args!("{verb} {}{place}.", counted(count, kind.as_str())))
    }

    fn run_name(&self) -> Result<Option<RunName>> {
        let new_run =
            || format!("{}-{:04x}", chrono::Utc::now().format("%Y%m%dT%H%M%S"), fastrand::u16(..));
        match (&self.flow, self.kind) {
            (Some(_), As::Commands) => {
                bail!(BadRequest("commands belong to no flow: leave out --flow".to_owned()))
            }
            (Some(flow), _) => {
                Ok(Some(RunName::new(flow, self.run.clone().unwrap_or_else(new_run))))
            }
            (None, kind) if kind == As::Commands || self.as_is => Ok(None),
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
            total = Some(count.with_context(|| format!("nothing was sent: {}", path.display()))?);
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
        let publisher = Publisher::connect(config).await?;
        let (run, bar) = (numbering.run.clone(), progress("publishing", total));
        let routing_key = self.routing_key.as_deref().unwrap_or(kind.routing_key());
        let sent =
            publisher.stream(input, numbering, routing_key, |sent| bar.inc(sent as u64)).await;
        let Some(RunName { flow_id, run_id }) = run else { return sent };
        let count = sent.with_context(|| {
            format!("the run is unfinished; send the whole input again with --run {run_id}")
        })?;
        let expected = json!({ format!("{}s", kind.as_str()): count });
        publisher
            .send_one(
                Kind::Expect,
                &json!({ "flow_id": flow_id, "run_id": run_id, "expected": expected }),
            )
            .await?;
        if self.finish {
            publisher
                .send_one(Kind::Finished, &json!({ "flow_id": flow_id, "run_id": run_id }))
                .await?;
        }
        publisher.close().await;
        Ok(count)
    }
}
