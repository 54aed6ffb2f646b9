//! The checker can fail, and tells its findings apart.

use std::time::Duration;

use crate::rig::checker::{Findings, Load};
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

const SILENCE: Duration = Duration::from_secs(2);

#[tokio::test]
async fn it_catches_the_repeats_of_direct_delivery() {
    let gate = Rig::idle(&[("DELIVERY", "direct")]).await;
    let published = gate.preload(Load::default(), 2000).await;
    let database = Proxy::to(&gate.env["DATABASE_URL"]).await;
    database.arm(Trap { after: &[b"INSERT INTO slots", b"COMMIT\0"], arrives: false });
    let victim = gate.spawn(&[("DATABASE_URL", &database.url)]);
    database.sprung().await;
    victim.kill();
    gate.add_worker().await;
    let findings = gate.check(&published, PATIENCE).await;
    assert!(findings.repeated > 0);
    assert_eq!(findings, Findings { repeated: findings.repeated, ..Findings::default() });
}

#[tokio::test]
async fn it_tells_a_stall_from_a_loss() {
    let gate = Rig::idle(&[]).await;
    let published = gate.preload(Load::default(), 1000).await;
    assert_eq!(
        gate.check(&published, SILENCE).await,
        Findings { stalled: 810, missing_events: 1, ..Findings::default() }
    );
    for queue in ["flows", "commands"] {
        gate.amqp
            .channel()
            .await
            .queue_purge(gate.name(queue).into(), Default::default())
            .await
            .unwrap();
    }
    assert_eq!(
        gate.check(&published, SILENCE).await,
        Findings { lost: 810, missing_events: 1, ..Findings::default() }
    );
}
