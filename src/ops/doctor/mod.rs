//! Checks a deployment, and says how to mend what is wrong.

mod lanes;
mod policies;
mod settings;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{LetterFilter, Ops};
use crate::broker::Names;
use crate::broker::management::Management;
use crate::message::{Lane, Reason};

const OLDEST_POSTGRES: i32 = 14;

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warn,
    Fail,
}

/// The result of one check.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Default)]
struct Report(Vec<Finding>);

impl Report {
    fn add(&mut self, check: &'static str, level: Level, detail: impl ToString, fix: &str) {
        self.0.push(Finding {
            check,
            level,
            detail: detail.to_string(),
            fix: (level != Level::Ok).then(|| fix.to_owned()),
        });
    }

    /// `Ok` holds what is well, and `Err` what is not.
    fn judge(
        &mut self,
        check: &'static str,
        level: Level,
        found: Result<String, String>,
        fix: &'static str,
    ) {
        match found {
            Ok(detail) => self.add(check, Level::Ok, detail, fix),
            Err(detail) => self.add(check, level, detail, fix),
        }
    }
}

fn either(
    is_well: bool,
    well: impl Into<String>,
    unwell: impl Into<String>,
) -> Result<String, String> {
    if is_well { Ok(well.into()) } else { Err(unwell.into()) }
}

impl Ops {
    /// Changes nothing, and works with any of the servers away.
    pub(crate) async fn doctor(&self) -> Vec<Finding> {
        let (config, mut report) = (self.config(), Report::default());
        if let Err(error) = self.check_postgres(&mut report).await {
            let fix = "check FLOWGATE_DATABASE_URL, and that the server is up";
            report.add(
                "postgres",
                Level::Fail,
                format_args!("{}: {error:#}", config.database_url),
                fix,
            );
        }
        let redis = self
            .backend
            .cache
            .probe()
            .await
            .map(|()| format!("{} takes SET NX GET", config.redis_url));
        let fix = "check FLOWGATE_REDIS_URL, and use Redis 7 or Valkey; workers go on without it, more slowly";
        report.judge(
            "redis",
            Level::Fail,
            redis.map_err(|fault| format!("{}: {fault}", config.redis_url)),
            fix,
        );
        if let Err(error) = self.check_broker(&mut report).await {
            let fix = "check FLOWGATE_AMQP_URL, and that the broker is up";
            report.add(
                "rabbitmq",
                Level::Fail,
                format_args!("{}: {error:#}", config.amqp_url),
                fix,
            );
        }
        if let Err(error) = self.check_management(&mut report).await {
            let detail = format!("the broker's policies and bindings were not checked: {error:#}");
            report.add(
                "management API",
                Level::Warn,
                detail,
                "set FLOWGATE_MANAGEMENT_URL, for a user with the monitoring tag",
            );
        }
        report.0
    }

    async fn check_postgres(&self, report: &mut Report) -> Result<()> {
        let server = self.read().await?.namespace().durability().await?;
        let found = format!(
            "{} is version {}, encoded in {}",
            self.config().database_url,
            server.version / 10_000,
            server.encoding
        );
        let is_usable = server.version / 10_000 >= OLDEST_POSTGRES
            && server.encoding == "UTF8"
            && !server.is_standby;
        report.judge(
            "postgres",
            Level::Fail,
            either(is_usable, &found, &found),
            "use the primary of PostgreSQL 14 or later, with a UTF8 database",
        );
        if server.is_read_only {
            let fix = "turn off default_transaction_read_only; workers then go on by themselves";
            report.add("postgres", Level::Fail, "the database is read-only", fix);
        }
        let durable = either(
            server.fsync && server.full_page_writes,
            "commits are flushed to disk",
            "fsync or full_page_writes is off, so a crash can repeat messages",
        );
        match (server.own_storage, durable) {
            (Some(service), Err(_)) => {
                let detail =
                    format!("fsync or full_page_writes is off, as {service} has it by design");
                report.add(
                    "durability",
                    Level::Warn,
                    detail,
                    "nothing, if you trust its storage to keep every commit",
                );
            }
            (_, durable) => report.judge(
                "durability",
                Level::Fail,
                durable,
                "turn on fsync and full_page_writes",
            ),
        }
        if server.standbys > 0 {
            let standby = either(
                server.synchronous,
                "a standby is synchronous",
                "no standby is synchronous, so a failover can lose or repeat messages",
            );
            report.judge("replication", Level::Warn, standby, "set synchronous_standby_names");
        }
        let schema = self.backend.ledger.schema_state().await?.check();
        let is_current = schema.is_ok();
        let schema = schema.map(|()| "up to date".to_owned()).map_err(|error| error.to_string());
        report.judge(
            "schema",
            Level::Fail,
            schema,
            "start a worker or run `flowgate migrate`, with the newest flowgate in use",
        );
        if is_current {
            self.check_delivery(report).await?;
            self.check_history(report).await?;
        }
        Ok(())
    }

    async fn check_history(&self, report: &mut Report) -> Result<()> {
        for lost in self.read().await?.audit().lost_queues().await? {
            let detail = format!(
                "{} was found deleted at {}",
                lost.name.unwrap_or_default(),
                lost.at.format("%F %T UTC")
            );
            report.add("lost queue", Level::Warn, detail, "resend what was published just before; see \"A deleted queue\" in docs/operations.md");
        }
        let unroutable =
            LetterFilter { reason: Some(Reason::Unroutable), ..LetterFilter::default() };
        for group in self.letter_groups(&unroutable).await? {
            let detail = format!(
                "{}: {}",
                super::counted(group.count.unsigned_abs(), "dead letter"),
                group.cause
            );
            report.add(
                "consumers",
                Level::Warn,
                detail,
                "bind a queue, then `flowgate dlq replay --reason unroutable`",
            );
        }
        Ok(())
    }

    async fn check_delivery(&self, report: &mut Report) -> Result<()> {
        let workers = self.read().await?.workers().live().await?;
        let consuming = either(
            !workers.is_empty(),
            format!("{} consuming", super::counted(workers.len() as u64, "worker")),
            "no worker is consuming",
        );
        report.judge("workers", Level::Warn, consuming, "start one with `flowgate run`");
        for worker in workers.iter().filter(|worker| !worker.problems.is_empty()) {
            let detail = format_args!("{}: {}", worker.host, worker.problems.join("; "));
            report.add("workers", Level::Fail, detail, "mend the cause; it tries again by itself");
        }
        settings::check(&workers, report);
        for partitions in self.outbox().await?.chunk_by(|a, b| a.lane.whole() == b.lane.whole()) {
            let blocked =
                partitions.iter().filter_map(|one| Some((&one.lane, one.blocked.as_ref()?)));
            let blocked: Vec<_> =
                blocked.map(|(lane, why)| format!("lane {lane} is blocked: {why}")).collect();
            let well = format!("lane {} is not blocked", partitions[0].lane.whole());
            let fix = "see `flowgate outbox`, and \"Blocked delivery\" in docs/operations.md";
            report.judge(
                "delivery",
                Level::Fail,
                either(blocked.is_empty(), well, blocked.join("; ")),
                fix,
            );
        }
        // If the broker is away, its own check says so.
        lanes::check(&self.lanes().await.unwrap_or_default(), report);
        Ok(())
    }

    async fn check_broker(&self, report: &mut Report) -> Result<()> {
        let queues = self.backlog().await?;
        report.add("rabbitmq", Level::Ok, format_args!("{} answers", self.config().amqp_url), "");
        let version = self.backend.inspector.get().await?.version();
        let (level, detail) = match (version.is_supported(), version.keeps_receipts()) {
            (false, _) => (Level::Fail, format!("{version} is older than 3.10")),
            (true, false) => (
                Level::Warn,
                format!("on {version} a killed worker can repeat messages, though it loses none"),
            ),
            (true, true) => (Level::Ok, version.to_string()),
        };
        report.add("broker version", level, detail, "upgrade to RabbitMQ 4.0 or later");
        let mut absent = self.input_queues().await;
        absent.retain(|queue| queues.iter().all(|found| found.queue != queue.name()));
        let absent: Vec<_> =
            absent.iter().map(|queue| self.backend.broker.names.of_queue(queue)).collect();
        let topology = either(
            absent.is_empty(),
            "every queue exists",
            format!("missing: {}", absent.join(", ")),
        );
        report.judge("topology", Level::Fail, topology, "start a worker, which declares them");
        Ok(())
    }

    async fn check_management(&self, report: &mut Report) -> Result<()> {
        let management = Management::new(self.config())?.context("it has no URL")?;
        let names = &self.backend.broker.names;
        let inputs = management.input_queues(&self.input_queues().await).await?;
        policies::check(&inputs, names, management.vhost(), report);
        let stored = async { self.read().await?.lanes().list().await };
        let lanes = stored.await.unwrap_or_default().into_iter().map(|state| state.lane());
        let outputs: BTreeSet<_> =
            lanes.chain([Lane::FLOWS]).map(|lane| names.of(&Names::output(&lane))).collect();
        for output in outputs {
            let bound = management.consumers(&output).await?;
            let consumers = either(
                !bound.is_empty(),
                format!("bound to {output}: {}", bound.join(", ")),
                format!("nothing is bound to {output}"),
            );
            let fix = "bind your queue to it; until then, what comes out is stored as dead letters";
            report.judge("consumers", Level::Warn, consumers, fix);
        }
        Ok(())
    }
}
