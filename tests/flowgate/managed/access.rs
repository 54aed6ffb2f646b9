//! The least permissions that docs/deployment.md lists, passwords from files, a vhost and several URLs.

use reqwest::Method;
use serde_json::json;

use super::{changed, does_the_main_job};
use crate::docs::blocks;
use crate::rig::*;

const PASSWORD: &str = "p@ss/w:rd,%41";

#[tokio::test]
async fn the_documented_permissions_are_enough() {
    let servers = Servers::with(&["rabbitmq", "redis", "postgres"]).await;
    let amqp = servers.url("AMQP") + "/tenant%2Fa";
    let gate = Rig::bare(&[
        ("AMQP_URL", &amqp),
        ("REDIS_URL", &servers.url("REDIS")),
        ("DATABASE_URL", &servers.url("DATABASE")),
    ]);
    let documented = |language: &str, with: &str| {
        let block = blocks("docs/deployment.md", language)
            .into_iter()
            .find(|block| block.contains(with))
            .unwrap();
        block
            .replace("flowgate_worker", "worker")
            .replace("flowgate", &gate.ns)
            .replace("SECRET", PASSWORD)
    };
    manage(&servers.url("MANAGEMENT"), Method::PUT, "vhosts/tenant%2Fa", json!({})).await;
    manage(
        &servers.url("MANAGEMENT"),
        Method::PUT,
        "permissions/tenant%2Fa/guest",
        json!({"configure": ".*", "write": ".*", "read": ".*"}),
    )
    .await;
    manage(
        &servers.url("MANAGEMENT"),
        Method::PUT,
        "users/worker",
        json!({"password": PASSWORD, "tags": ""}),
    )
    .await;
    let permissions = documented("sh", "set_permissions");
    let patterns = Vec::from_iter(permissions.split('\'').skip(1).step_by(2));
    manage(
        &servers.url("MANAGEMENT"),
        Method::PUT,
        "permissions/tenant%2Fa/worker",
        json!({"configure": patterns[0], "write": patterns[1], "read": patterns[2]}),
    )
    .await;
    gate.redis::<()>(&Vec::from_iter(documented("text", "ACL SETUSER").split_whitespace()));
    gate.cli("migrate").await.expect(0);
    gate.sql(&documented("sql", "GRANT")).await;

    let file = servers.dir().join("secret").display().to_string();
    std::fs::write(&file, format!("{PASSWORD}\n")).unwrap();
    let [amqp, redis, database] = ["AMQP_URL", "REDIS_URL", "DATABASE_URL"].map(|name| {
        changed(&gate.env[name], |url| url.set_username("worker").and(url.set_password(None)))
    });
    // This one hangs up on whoever calls.
    let dead = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let nodes = format!(
        "{0},{amqp},{0}",
        changed(&amqp, |url| url.set_port(Some(dead.local_addr().unwrap().port())))
    );
    tokio::spawn(async move { while dead.accept().await.is_ok() {} });
    let settings = [
        ("AMQP_URL", &*nodes),
        ("REDIS_URL", &redis),
        ("DATABASE_URL", &database),
        ("MIGRATE", "false"),
        ("AMQP_PASSWORD_FILE", &file),
        ("REDIS_PASSWORD_FILE", &file),
        ("DATABASE_PASSWORD_FILE", &file),
    ];
    let worker = gate.spawn(&settings);
    worker.ready().await;
    gate.bind_sink().await;
    does_the_main_job(&gate, "r").await;
    for words in ["doctor", "cleanup --expired", "cleanup f --dry-run", "stats", "audit"] {
        Ran::of(gate.command(&settings), words.split(' '), "").await.expect(0);
    }
    // The first expiry opens a partition of the audit trail, and the second drops the one before.
    for _ in 0..2 {
        gate.sql("UPDATE audit_partitions SET opens_at = opens_at - interval '31 days'").await;
        Ran::of(gate.command(&settings), ["cleanup", "--expired"], "").await.expect(0);
    }
    assert_eq!(gate.count("audit").await, 0);
    does_the_main_job(&gate, "s").await;
    worker.assert_no_warning();
}

#[tokio::test]
async fn a_worker_refuses_a_schema_that_is_not_its_own() {
    let gate = Rig::bare(&[]);
    gate.cli("run --set migrate=false").await.expect(1).says("run `flowgate migrate`");
    gate.cli("migrate").await.expect(0);
    gate.sql("INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) VALUES (999, 'future', true, '', 0)").await;
    for words in ["run", "migrate", "stats"] {
        gate.cli(words).await.expect(1).says("schema version 999").says("upgrade flowgate");
    }
}
