//! The command line: parse, call `ops`, render.

mod cleanup;
mod consent;
mod demo;
mod dlq;
mod filters;
mod lanes;
mod outbox;
mod output;
mod publish;
mod removing;
mod reports;
mod runs;
mod serve;
mod tail;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use self::consent::Consent;
use self::filters::{AuditFlags, Paging};
use self::output::{Output, printable};
use crate::config::{Config, Sources, Unset};
use crate::ledger::Share;
use crate::ops::Error::{self, BadRequest, NotFound};
use crate::ops::Ops;
use crate::rules::Span;

/// Drops duplicate RabbitMQ messages and reports each run's completion once, even when it is killed.
#[derive(Parser)]
#[command(name = "flowgate", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, one value a line
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 failed; 2 bad arguments or settings; 3 not found; \
    4 not all went through (a replay was refused, a run did not complete, a cleanup met errors).";

/// Flags override FLOWGATE_* variables, which override the file.
#[derive(Args)]
#[command(next_help_heading = "Settings")]
struct Settings {
    /// A TOML file of settings [env: FLOWGATE_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// [env: FLOWGATE_AMQP_URL]
    #[arg(long, global = true, value_name = "URL")]
    amqp_url: Option<String>,
    /// [env: FLOWGATE_REDIS_URL]
    #[arg(long, global = true, value_name = "URL")]
    redis_url: Option<String>,
    /// [env: FLOWGATE_DATABASE_URL]
    #[arg(long, global = true, value_name = "URL")]
    database_url: Option<String>,
    /// Prefix of queues and keys, and the schema's name [env: FLOWGATE_NAMESPACE]
    #[arg(long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// Any other setting, such as commands.window=10m
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a worker, with its dashboard
    Run {
        /// The HTTP address [env: FLOWGATE_LISTEN] [default: 127.0.0.1:8477]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<String>,
        /// How records and pages go out [env: FLOWGATE_DELIVERY] [default: exact]
        #[arg(long, value_parser = ["exact", "direct"])]
        delivery: Option<String>,
    },
    /// Send a run through two workers, kill one, and count what comes out
    Demo(demo::Demo),
    /// Create or upgrade the schema
    Migrate {
        /// After restoring the database: trust nothing that Redis or the broker says of the time before
        #[arg(long)]
        after_restore: bool,
    },
    /// Check the servers and the topology, and say how to mend what is wrong
    Doctor,
    /// Publish a file of JSON objects as a run, or as commands
    Publish(publish::Publish),
    /// Print messages as they come out
    Tail(tail::Tail),
    /// Show how many duplicates were dropped, and whose
    Stats {
        /// How far back to look
        #[arg(long, default_value = "24h", value_name = "AGE")]
        since: Span,
    },
    /// Show what became of a record, page, command, run or agent, and why
    Audit {
        #[command(flatten)]
        filter: AuditFlags,
        #[command(flatten)]
        paging: Paging,
    },
    /// Follow runs, and see what blocks them
    #[command(subcommand)]
    Runs(runs::Runs),
    /// Look at forwarded commands
    #[command(subcommand)]
    Commands(reports::Commands),
    /// Inspect, replay and discard dead letters
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    /// Show what waits to be sent and which routing keys are refused; resend or drop
    Outbox(outbox::Outbox),
    /// Show each lane and partition, with its owner, backlog and rate
    Lanes(lanes::Lanes),
    /// Close a run or a flow now and delete its keys and rows, or expire what is old
    Cleanup(cleanup::Cleanup),
    /// List cleanups, and what each pending one waits for
    Cleanups(Paging),
    /// Let a flow's or a plain lane's messages, or one id, be forwarded again, once
    Forget(removing::Forget),
    /// Remove a record, command or agent id from everything that flowgate stores
    Erase(removing::Erase),
    /// Remove the namespace from all three servers; it refuses while workers run
    Destroy(Consent),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// How a command ended, if not with an error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    Partly = 4,
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let exit = run(Cli::parse()).unwrap_or_else(|error| {
        if error
            .downcast_ref()
            .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return Exit::Done;
        }
        let _ = writeln!(io::stderr(), "flowgate: {}", printable(&format!("{error:#}")));
        match error.downcast_ref() {
            Some(NotFound(_)) => Exit::NotFound,
            Some(BadRequest(_)) => Exit::Usage,
            _ if error.is::<Unset>() => Exit::Usage,
            _ => Exit::Failed,
        }
    });
    ExitCode::from(exit as u8)
}

fn run(cli: Cli) -> Result<Exit> {
    let sources = cli.sources()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(dispatch(cli.command, sources, Output { json: cli.json }));
    // A thread that waits on standard input or on a dead server must not hold up the exit.
    runtime.shutdown_background();
    exit
}

async fn dispatch(command: Command, sources: Sources, out: Output) -> Result<Exit> {
    let config = sources.load().map_err(Error::of_settings)?;
    let ops = Ops::connect(&sources);
    match command {
        Command::Run { .. } => serve::run(config).await,
        Command::Demo(demo) => demo.run(&sources).await,
        Command::Migrate { after_restore } => serve::migrate(&config, after_restore, out).await,
        Command::Doctor => reports::doctor(&Ops::new(config, Share::TERMINAL)?, out).await,
        Command::Publish(publish) => {
            let config = knowing_lane(publish.lane.as_deref(), config, &sources).await?;
            publish.run(config, out).await
        }
        Command::Tail(tail) => {
            let config = knowing_lane(tail.lane.as_deref(), config, &sources).await?;
            tail.run(config, out).await
        }
        Command::Lanes(lanes) => lanes.run(&ops.await?, out).await,
        Command::Stats { since } => reports::stats(&ops.await?, since, out).await,
        Command::Audit { filter, paging } => out.page(
            &ops.await?.audit(&filter.into(), paging.into()).await?,
            "Nothing in the audit trail matches.",
        ),
        Command::Cleanups(paging) => {
            out.page(&ops.await?.cleanups(paging.into()).await?, "No cleanups yet.")
        }
        Command::Forget(forget) => forget.run(&ops.await?, out).await,
        Command::Erase(erase) => erase.run(&ops.await?, out).await,
        Command::Destroy(consent) => {
            removing::destroy(&Ops::connect_to_any(&sources).await?, consent, out).await
        }
        Command::Runs(runs) => runs.run(&ops.await?, out).await,
        Command::Commands(commands) => commands.run(&ops.await?, out).await,
        Command::Dlq(dlq) => dlq.run(&ops.await?, out).await,
        Command::Outbox(outbox) => outbox.run(&ops.await?, out).await,
        Command::Cleanup(cleanup) => cleanup.run(&ops.await?, out).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "flowgate", &mut script);
            Ok(io::stdout().write_all(&script).map(|()| Exit::Done)?)
        }
    }
}

/// Settings that have this lane. If the given ones do not, the workers' stored ones may.
async fn knowing_lane(lane: Option<&str>, given: Config, sources: &Sources) -> Result<Config> {
    if lane.is_none_or(|lane| given.lanes.contains_key(lane)) || given.database_url.all().is_empty()
    {
        return Ok(given);
    }
    Ok(Ops::connect_to_any(sources).await?.config().clone())
}

impl Cli {
    fn sources(&self) -> Result<Sources> {
        let (settings, mut sources) = (&self.settings, Sources::from_env());
        sources.file = settings.config.clone().or(sources.file);
        for pair in &settings.set {
            let (key, value) =
                pair.split_once('=').ok_or(BadRequest("--set takes KEY=VALUE".to_owned()))?;
            sources.set(key, value);
        }
        let mut flags = vec![
            ("amqp_url", &settings.amqp_url),
            ("redis_url", &settings.redis_url),
            ("database_url", &settings.database_url),
            ("namespace", &settings.namespace),
        ];
        if let Command::Run { listen, delivery } = &self.command {
            flags.extend([("listen", listen), ("delivery", delivery)]);
        }
        sources.values.extend(
            flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?))),
        );
        Ok(sources)
    }
}
