//! PostgreSQL behind PgBouncer in transaction mode.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::{Daemon, changed, does_the_main_job};
use crate::faults::workers::kill_at_random;
use crate::rig::*;

#[tokio::test]
async fn the_guarantee_holds_through_transaction_pooling() {
    let (servers, port) = (Servers::with(&["postgres"]).await, free_port());
    let direct = url::Url::parse(&servers.url("DATABASE")).unwrap();
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=flowgate password={}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\ndefault_pool_size = 10\nserver_round_robin = 1\n",
        direct.port().unwrap(),
        direct.password().unwrap(),
    );
    std::fs::write(servers.dir().join("pgbouncer.ini"), settings).unwrap();
    let mut pgbouncer = Command::new(program("pgbouncer", "pgbouncer"));
    pgbouncer
        .args((servers.dir().metadata().unwrap().uid() == 0).then_some("--user=nobody"))
        .arg("pgbouncer.ini");
    let _pgbouncer = Daemon::start(&mut pgbouncer, servers.dir(), port).await;

    let pooled =
        changed(direct.as_str(), |url| url.set_port(Some(port))) + "?statement-cache-capacity=0";
    let mut gate = Rig::bare(&[("DATABASE_URL", direct.as_str()), ("MIGRATE", "false")]);
    gate.env.insert("DATABASE_URL".to_owned(), pooled);
    gate.cli("migrate").await.expect(0);
    gate.add_worker().await;
    gate.bind_sink().await;
    does_the_main_job(&gate, "r").await;
    gate.cli("stats").await.expect(0);
    gate.worker().assert_no_warning();
    gate.stop_workers().await;
    let published = gate.under_load(Load::default(), kill_at_random(&gate, 6, 1)).await;
    // The checker's own queries need a session.
    gate.env.insert("DATABASE_URL".to_owned(), direct.into());
    gate.assert_exact(&published).await;
}
