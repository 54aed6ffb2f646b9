//! The checker can fail, and tells its findings apart.

use std::time::Duration;

use super::{BROKER, WHILE_SENDING, kill_worker_at};
use crate::rig::checker::Findings;
use crate::rig::*;

const SILENCE: Duration = Duration::from_secs(2);

#[tokio::test]
async fn it_catches_the_repeats_of_direct_delivery() {
    let gate = Rig::idle(&[("DELIVERY", "direct")]).await;
    let published = gate.preload(Load::default(), 2000).await;
    while gate.amqp.depth(&gate.name("sink")).await < 100 {
        kill_worker_at(&gate, BROKER, WHILE_SENDING).await;
    }
    gate.add_worker().await;
    let findings = gate.check(&published, PATIENCE).await;
    assert!(findings.repeated > 0);
    assert_eq!(findings, Findings { repeated: findings.repeated, ..Findings::default() });
}

#[tokio::test]
async fn it_catches_disorder_and_wrong_counts() {
    let gate = Rig::start().await;
    let mut published = Published::new(Load { run_size: 160, ..Load::default() });
    let mut messages = [published.step(), published.step()].concat();
    messages.swap(0, 1);
    messages.insert(2, messages[0].clone());
    gate.send_all(messages).await;
    // The extra repeat is in the event and in the audit trail.
    let wanted = Findings { out_of_order: 1, miscounted: 2, ..Findings::default() };
    assert_eq!(gate.check(&published, PATIENCE).await, wanted);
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
        gate.amqp.purge(&gate.name(queue)).await;
    }
    assert_eq!(
        gate.check(&published, SILENCE).await,
        Findings { lost: 810, missing_events: 1, ..Findings::default() }
    );
}
