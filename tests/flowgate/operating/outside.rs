//! Passwords, and servers that are not quite the usual.

use crate::rig::*;

#[tokio::test]
async fn no_part_of_a_password_is_shown_however_it_is_written() {
    let gate = Rig::start().await;
    for (name, url) in [
        ("AMQP_URL", "amqp://localhost:4711/hunter@127.0.0.1"),
        ("AMQP_URL", "amqp://me:4711/hunter@127.0.0.1:x"),
        ("REDIS_URL", "redis://localhost:4711?hunter@127.0.0.1"),
        ("DATABASE_URL", "postgres://me:4711@localhost#hunter@127.0.0.1/app"),
    ] {
        for command in ["run", "doctor"] {
            let ran = Ran::of(gate.command(&[(name, url)]), [command], "")
                .await
                .expect(2)
                .says("percent-encode");
            assert!(
                !format!("{ran:?}").contains("hunter") && !format!("{ran:?}").contains("4711"),
                "{ran:?}"
            );
        }
    }
    let management = gate.worker().url("/?password=hunter").await;
    let ran =
        Ran::of(gate.command(&[("MANAGEMENT_URL", &management)]), ["doctor"], "").await.says("404");
    assert!(!format!("{ran:?}").contains("hunter"), "{ran:?}");
}

#[tokio::test]
async fn fsync_off_fails_unless_a_managed_service_has_it_so_by_design() {
    let servers = Servers::new();
    servers.configure("postgres", "fsync = off");
    servers.start(&["postgres"]).await;
    let gate = Rig::with(&[("DATABASE_URL", &servers.url("DATABASE"))]).await;
    gate.cli("doctor").await.expect(1).says("turn on fsync");
    gate.sql("CREATE FUNCTION public.aurora_version() RETURNS text RETURN '16.1'").await;
    gate.cli("doctor").await.expect(0).says("Aurora");
}
