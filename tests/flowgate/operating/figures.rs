//! The statistics, and the lists that their figures lead to.

use serde_json::{Value, json};

use crate::rig::*;

fn duplicates(table: &Value) -> i64 {
    table.as_array().unwrap().iter().map(|row| row["duplicates"].as_i64().unwrap()).sum()
}

#[tokio::test]
async fn each_table_is_whole_and_adds_up_over_exactly_the_period() {
    let gate = Rig::start().await;
    let records = (0..25).map(|n| record("r", "a", json!({"flow_id": format!("flow-{n}")})));
    let commands =
        (0..12).map(|n| command(&format!("agent-{}", n % 4), &format!("type-{}", n % 3)));
    let messages = Vec::from_iter(records.chain(commands));
    // Once just outside the 24 hours, once just inside, and once now.
    gate.pass([messages.clone(), messages.clone()].concat()).await;
    for age in ["4 minutes", "23 hours 58 minutes"] {
        gate.sql(&format!(
            "CREATE TEMP TABLE moved AS TABLE tallies; UPDATE moved SET bucket = bucket - interval '{age}';
             DELETE FROM tallies; INSERT INTO tallies TABLE moved; UPDATE audit_groups SET at = at - interval '{age}'"
        ))
        .await;
        gate.pass(messages.clone()).await;
    }

    let stats = gate.json("stats --since 24h").await.remove(0);
    assert_eq!(stats["duplicates"], 2 * 37);
    let tables = ["by_lane", "by_flow", "by_command_type", "by_agent", "per_hour", "per_day"];
    assert_eq!(tables.map(|table| duplicates(&stats[table])), [74, 50, 24, 24, 74, 74]);
    assert_eq!(gate.json("stats --since 25h").await[0]["duplicates"], 3 * 37);
    assert_eq!(
        gate.json("audit --since 24h --counted --outcome duplicate --limit 0").await.len(),
        74
    );

    let overview = gate.worker().get("/?since=24h").await.1;
    assert!(overview.contains("20 more, with 40 duplicates"), "{overview}");
    for (words, rows) in [
        ("id=\"duplicates\" href=\"", 74),
        ("id=\"open-runs\" href=\"", 25),
        ("class=\"rest\" href=\"", 25),
    ] {
        let link =
            overview.split_once(words).unwrap().1.split('"').next().unwrap().replace("&amp;", "&");
        assert_eq!(gate.worker().get(&link).await.1.matches("<tr>").count(), rows + 1, "{link}");
    }
}
