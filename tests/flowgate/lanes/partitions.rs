//! Workers that share a lane's partitions.

use std::collections::HashMap;

use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::*;

fn partitioned(count: u32) -> String {
    format!(
        r#"{{ orders = {{ kind = "plain", partitions = {count}, partition_by = "header:subject" }} }}"#
    )
}

/// Forty subjects take turns. The body is the message's number.
fn numbered_orders(numbers: std::ops::Range<u32>) -> impl Iterator<Item = Message> {
    numbers.map(|n| {
        identified("order", &n.to_string(), n.to_string())
            .with_headers(json!({"subject": format!("s{}", n % 40)}))
    })
}

/// Reads `count` messages, and returns the numbers that came under each subject.
async fn by_subject(gate: &Rig, count: u32) -> HashMap<String, Vec<u32>> {
    let mut subjects: HashMap<_, Vec<_>> = HashMap::new();
    for _ in 0..count {
        let message = gate.next_within(PATIENCE).await.expect("another order");
        subjects
            .entry(message.header("subject").unwrap())
            .or_default()
            .push(message.json().as_u64().unwrap() as u32);
    }
    subjects
}

#[tokio::test]
async fn workers_share_partitions_evenly_and_hand_them_over_in_order() {
    let gate = Rig::with(&[("LANES", &partitioned(8))]).await;
    gate.bind_sink_to("orders").await;
    let (mut sent, is_over) = (0, std::cell::Cell::new(false));
    let publish = async {
        while !is_over.get() {
            gate.send_to("orders", numbered_orders(sent..sent + 40)).await;
            sent += 40;
            pause(40).await;
        }
    };
    tokio::join!(publish, async {
        gate.until_shared("orders", &[8]).await;
        let others = [(); 3].map(|()| gate.spawn(&[]));
        gate.until_shared("orders", &[2, 2, 2, 2]).await;
        gate.until_shared("", &[2, 2, 3, 3]).await;
        others[0].terminate().await;
        gate.until_shared("orders", &[2, 3, 3]).await;
        tokio::join!(others[1].terminate(), others[2].terminate());
        gate.until_shared("orders", &[8]).await;
        is_over.set(true);
    });
    for numbers in by_subject(&gate, sent).await.values() {
        assert_eq!(*numbers, Vec::from_iter((numbers[0] % 40..sent).step_by(40)));
    }
    assert_eq!(gate.count("audit").await, i64::from(sent));
    let lanes = gate.json("lanes").await;
    assert_has(&lanes[9], json!({"lane": "orders", "partition": 7}));
    assert!(lanes.iter().all(|lane| lane["owner"].is_string()));
}

#[tokio::test]
async fn a_change_of_partitions_strands_nothing_and_leaves_nothing_behind() {
    let gate = Rig::bare(&[]);
    let mut sent = 0;
    for count in [1, 4, 2] {
        let worker = gate.spawn(&[("LANES", &partitioned(count))]);
        worker.ready().await;
        gate.bind_sink_to("orders").await;
        worker.terminate().await;
        gate.send_to("orders", numbered_orders(sent..sent + 200)).await;
        sent += 200;
    }
    let _worker = gate.spawn(&[("LANES", &partitioned(2))]);
    let mut numbers: Vec<_> = by_subject(&gate, sent).await.into_values().flatten().collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..sent));
    let wanted = ["0", "1"].map(|partition| gate.name(&format!("lane.orders.{partition}")));
    until("the old partitions to go", async || {
        let mut queues = gate.queues_named("lane.").await;
        queues.sort();
        queues == wanted && gate.count("lanes").await == 4
    })
    .await;
    gate.cli("doctor").await.expect(0);
}

#[tokio::test]
async fn a_deleted_partition_is_reported_and_made_again() {
    let gate = Rig::with(&[("LANES", &partitioned(2))]).await;
    gate.bind_sink_to("orders").await;
    gate.until_shared("orders", &[2]).await;
    gate.amqp.delete(&gate.name("lane.orders.1")).await;
    until("the report", async || gate.cli("doctor").await.out.contains("was found deleted")).await;
    let mut sent = 0;
    until("both partitions to be used", async || {
        gate.send_to("orders", numbered_orders(sent..sent + 40)).await;
        by_subject(&gate, 40).await;
        sent += 40;
        gate.count("lanes WHERE name LIKE 'orders%' AND written > 0").await == 2
    })
    .await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn sixty_four_partitions_stay_within_the_stated_budget() {
    let gate = Rig::with(&[("LANES", r#"{ orders = { kind = "plain", partitions = 64 } }"#)]).await;
    gate.bind_sink_to("orders").await;
    gate.until_shared("orders", &[64]).await;
    gate.stop_workers().await;
    let orders =
        (0..3000).map(|n| identified(&format!("order.{n}"), &n.to_string(), vec![b'x'; 100 << 10]));
    gate.send_to("orders", orders).await;
    let worker = gate.add_worker().await;
    for _ in 0..3000 {
        gate.next_within(PATIENCE).await.expect("another order");
    }
    println!("peak: {} MiB", worker.peak_mib());
    assert!(worker.peak_mib() < 384, "{} MiB", worker.peak_mib());

    let listed = manage(&shared("MANAGEMENT_URL"), Method::GET, "connections", json!({})).await;
    let is_ours =
        |one: &&Value| one["client_properties"]["connection_name"].to_string().contains(&gate.ns);
    let connections =
        serde_json::from_str::<Vec<Value>>(&listed).unwrap().iter().filter(is_ours).count();
    assert!((2 * 64..=2 * 64 + 9 + 8).contains(&connections), "{connections}");
}
