//! Slots that share a row.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn each_slot_of_a_stretch_is_compared_forgotten_listed_and_cleaned_by_itself() {
    let gate = Rig::idle(&[("CLEANUP__BATCH_SIZE", "50")]).await;
    let all = || numbered("r", (1..=600).filter(|seq| seq % 250 > 0));
    gate.send_all(all()).await;
    gate.add_worker().await;
    assert_eq!(gate.pass([expect("r", json!({"records": 601}))]).await.len(), 598);
    assert!(gate.count("slots").await < 100);
    assert_has(
        &gate.json("runs show f r").await[0]["missing"],
        json!({"seq_gaps": [[250, 250], [500, 500], [601, 601]]}),
    );

    // Without Redis's marks, each is looked up.
    let without_marks = async |messages: Vec<Message>| {
        gate.sql("UPDATE runs SET token = gen_random_uuid()").await;
        field(&gate.pass(messages).await, "seq")
    };
    let changed = numbered("r", [70]).remove(0).and(json!({"changed": true}));
    assert_eq!(
        without_marks([all(), vec![changed], numbered("r", [250])].concat()).await,
        [70, 250]
    );
    assert_eq!(gate.count("audit WHERE reason = 'same_slot'").await, 598);
    gate.json("forget --flow f --id #300 --yes").await;
    assert_eq!(without_marks([all(), all()].concat()).await, [300]);

    let would = gate.json("cleanup f --run r --dry-run").await.remove(0);
    let did = gate.json("cleanup f --run r --yes").await.remove(0);
    for figures in [would, did] {
        assert_has(&figures, json!({"database_entries_deleted": 600, "redis_keys_deleted": 599}));
    }
    assert_eq!((gate.count("slots").await, gate.redis_keys().len()), (0, 0));
}

async fn lock_run(gate: &Rig, run: &str) -> sqlx::PgConnection {
    let mut rival = gate.database().await;
    sqlx::raw_sql("BEGIN").execute(&mut rival).await.unwrap();
    let lock = sqlx::query("SELECT FROM runs WHERE run_id = $1 FOR UPDATE").bind(run);
    lock.execute(&mut rival).await.unwrap();
    rival
}

#[tokio::test]
async fn two_lanes_that_fill_overlapping_stretches_at_once_count_each_slot_once() {
    for (seqs, count) in [(30..=60, 60), (30..=30, 40)] {
        let gate = Rig::with(&[("LANES__BACKFILL__KIND", "flows")]).await;
        let total = |run| expect(run, json!({"records": 100}));
        gate.pass([total("r"), total("ahead")]).await;
        let (ahead, run) = (lock_run(&gate, "ahead").await, lock_run(&gate, "r").await);
        // The records gather into one batch while each lane has two batches in hand.
        let sent = 40 + seqs.clone().count() as i64;
        for (first, second) in [
            (vec![total("ahead")], vec![total("ahead")]),
            (vec![total("ahead")], vec![total("ahead")]),
            (numbered("r", 1..=40), numbered("r", seqs)),
        ] {
            tokio::join!(gate.send_all(first), gate.send_to("backfill", second));
            pause(200).await;
        }
        drop(ahead);
        let writers = "pg_locks WHERE relation = 'slots'::regclass AND mode = 'RowExclusiveLock'";
        until("both to write their slots", async || gate.count(writers).await == 2).await;
        drop(run);

        until("all", async || gate.count("audit WHERE kind = 'record'").await == sent).await;
        assert_has(
            &gate.json("runs show f r").await[0]["records"],
            json!({"seen": count, "forwarded": count, "duplicates": sent - count}),
        );
    }
}
