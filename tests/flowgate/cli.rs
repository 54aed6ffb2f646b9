//! The command line: publishing, tailing, reports and settings.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::rig::*;

fn file(text: &str) -> (tempfile::NamedTempFile, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

#[tokio::test]
async fn publish_numbers_a_file_and_declares_its_total() {
    let gate = Rig::start().await;
    let (_file, path) = file(
        "\u{feff}{\"record_id\": 1, \"n\": 1.10}\r\n\r\n{}\r\n{\"n\": 1.10, \"record_id\": 1}",
    );
    gate.cli(&format!("publish {path} --flow f --run r --routing-key flow.record.eu"))
        .await
        .expect(0)
        .says("Published 3 records");
    let out = gate.output().await;
    assert_eq!(keys(&out), ["flow.record.eu", "flow.record.eu", "flow.completed"]);
    assert_eq!(out[0].body, br#"{"flow_id":"f","run_id":"r","seq":1,"record_id": 1, "n": 1.10}"#);
    gate.json(&format!("publish {path} --flow f --run r --routing-key flow.record.eu --finish"))
        .await;
    assert_eq!(keys(&gate.through("flow.cleaned").await), ["flow.cleaned"]);
}

#[tokio::test]
async fn publish_takes_arrays_pages_commands_and_standard_input_before_any_worker_has_run() {
    let gate = Rig::bare(&[]);
    gate.cli_with("publish --flow f --as pages", "[\n{\"items\": [1]},\n{\"page\": \"next\"}\n]")
        .await
        .expect(0);
    gate.cli_with(
        "publish - --as commands",
        &"{\"agent_id\": 1, \"command_type\": \"x\"}\n".repeat(2),
    )
    .await
    .expect(0);
    gate.cli_with("publish --flow empty", "").await.expect(2).says("--allow-empty");
    gate.cli_with("publish --flow empty --allow-empty", "").await.expect(0).says("0 records");
    gate.cli_with("publish --as-is", r#"{"flow_id": "own", "seq": 9}"#).await.expect(0);
    gate.bind_sink().await;
    gate.add_worker().await;
    let mut out = gate.output().await;
    out.sort_by_key(|message| message.key.clone());
    assert_eq!(
        keys(&out),
        [
            "command.request",
            "command.skipped",
            "flow.completed",
            "flow.completed",
            "flow.page",
            "flow.page",
            "flow.record"
        ]
    );
    assert_eq!(field(&out[4..6], "page"), [json!(1), json!("next")]);
}

#[tokio::test]
async fn publish_names_the_bad_line_and_sends_nothing_of_a_bad_file() {
    let gate = Rig::start().await;
    let huge = format!("{{}}\n{{\"a\": \"{}\"}}", "x".repeat(9 << 20));
    for (text, error) in [
        ("{}\n\n{\"a\": }\n", "line 3: not valid JSON"),
        ("[{},\n 7]", "line 2: the body is not a JSON object"),
        ("{}\n{\"record_id\": 1.5}", "line 2: record_id must be"),
        ("{\"seq\": 7}", "line 1: it has its own seq"),
        (&huge, "line 2: the value is larger than 8 MiB"),
    ] {
        let (_file, path) = file(text);
        gate.cli(&format!("publish --flow f {path}"))
            .await
            .expect(1)
            .says(error)
            .says("nothing was sent");
    }
    assert!(gate.output().await.is_empty());
    gate.cli_with("publish --flow f --run r", "{}\n{}\noops")
        .await
        .expect(1)
        .says("line 3")
        .says("again with --run r");
    assert_eq!(keys(&gate.output().await), ["flow.record"; 2]);
}

#[tokio::test]
async fn tail_prints_what_comes_out_and_is_quiet_on_a_closed_pipe() {
    let gate = Rig::start().await;
    let mut tail = gate
        .command(&[])
        .args(["tail", "flow.record", "--json"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut notes = BufReader::new(tail.stderr.take().unwrap()).lines();
    assert!(notes.next().unwrap().unwrap().starts_with("Listening"));
    gate.pass([page("r", 1), Message::raw("flow.record", "{\"flow_id\":\n\"f\",\"n\":1.10}")])
        .await;
    let line = BufReader::new(tail.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(
        line.starts_with(r#"{"routing_key":"flow.record""#)
            && line.ends_with(r#""body":{"flow_id": "f","n":1.10}}"#),
        "{line}"
    );
    gate.send_all(numbered("r", [1])).await;
    assert!(tail.wait().unwrap().success() && notes.next().is_none());
}

#[tokio::test]
async fn audit_says_what_a_duplicate_repeats_and_by_which_rule() {
    let gate = Rig::start().await;
    let named = command("kiosk", "restart").and(json!({"command_id": "c"}));
    gate.pass([
        record("monday", "a", json!({})),
        record("tuesday", "a", json!({})),
        record("tuesday", "a", json!({})),
    ])
    .await;
    gate.pass([named.clone(), command("kiosk", "restart"), named]).await;
    let rows = gate.json("audit --record a --flow f").await;
    assert_has(&rows[0], json!({"reason": "same_slot", "duplicate_of": {"id": rows[1]["id"]}}));
    assert_has(
        &rows[1],
        json!({"reason": "unchanged", "duplicate_of": {"run_id": "monday", "at": rows[2]["at"]}}),
    );
    let rows = gate.json("audit --agent kiosk").await;
    assert_has(&rows[0], json!({"reason": "command_id", "duplicate_of": {"id": rows[2]["id"]}}));
    assert_has(&rows[1], json!({"reason": "window", "duplicate_of": {"subject": "c"}}));
    for (words, rows) in [
        ("--flow f", 3),
        ("--run tuesday", 2),
        ("--flow f --run monday", 1),
        ("--command c", 2),
        ("--limit 1", 1),
    ] {
        assert_eq!(gate.json(&format!("audit {words}")).await.len(), rows, "{words}");
    }
    gate.cli("audit --id a").await.expect(0).says("rule 2: unchanged").says("in run monday");
    gate.cli("commands show c").await.expect(0).says("already forwarded");
}

#[tokio::test]
async fn stats_count_duplicates_by_time_and_source() {
    let gate = Rig::start().await;
    gate.send_all(
        numbered("r", [1, 2, 2, 2]).into_iter().chain([0; 4].map(|_| command("kiosk", "restart"))),
    )
    .await;
    until("the batch", async || gate.count("audit").await == 8).await;
    let stats = gate.json("stats").await.remove(0);
    assert_has(
        &stats,
        json!({"forwarded": 3, "duplicates": 5, "commands_admitted": 0.25, "open_runs": 1}),
    );
    for (list, name, duplicates) in
        [("by_flow", "f", 2), ("by_command_type", "restart", 3), ("by_agent", "kiosk", 3)]
    {
        assert_has(&stats[list][0], json!({"name": name, "duplicates": duplicates}));
        assert!(stats[list][0]["mean_seconds_between_duplicates"].is_number());
    }
    for list in ["per_hour", "per_day"] {
        assert_eq!(
            stats[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["duplicates"].as_i64().unwrap())
                .sum::<i64>(),
            5
        );
    }
    assert_has(&stats["keys_held"][0], json!({"flow_id": "f", "keys": 2}));
    gate.cli("stats").await.expect(0).says("25.0%");
    assert_eq!(
        [
            gate.json("runs list --state open").await.len(),
            gate.json("runs list --state completed").await.len()
        ],
        [1, 0]
    );
}

#[tokio::test]
async fn doctor_says_how_to_mend_what_is_wrong_and_prints_no_password() {
    let gate = Rig::bare(&[]);
    gate.cli("doctor").await.expect(1).says("flowgate migrate").says("start a worker");
    gate.cli("dlq list").await.expect(1).says("flowgate migrate");
    gate.add_worker().await;
    gate.cli("doctor").await.expect(0).says("1 worker consuming");
    let wrong = ["AMQP_URL", "REDIS_URL", "DATABASE_URL"].map(|name| {
        let mut url = url::Url::parse(&gate.env[name]).unwrap();
        url.set_username("nobody").and(url.set_password(Some("hunter2"))).unwrap();
        (name, url)
    });
    let wrong = wrong.each_ref().map(|(name, url)| (*name, url.as_str()));
    let ran = Ran::of(gate.command(&wrong), ["doctor", "--json"], "").await.expect(1);
    assert_eq!(
        ran.lines()
            .iter()
            .filter(|finding| finding["level"] == "fail" && finding["fix"].is_string())
            .count(),
        3
    );
    let worker = gate.spawn(&wrong);
    worker.unready("PostgreSQL").await;
    assert!(!(ran.out + &ran.err + &worker.log()).contains("hunter2"));
}

#[tokio::test]
async fn flags_override_variables_which_override_the_file() {
    let mut gate = Rig::bare(&[]);
    let ns = gate.env.remove("NAMESPACE").unwrap();
    let (_right, right) = file(&format!("\u{feff}# Ours\r\nnamespace = '{ns}'\r\n"));
    let (_wrong, wrong) = file("namespace = 'not valid'");
    let (_weak, weak) = file("namespace = 'weak'");
    for (settings, words) in [
        (&[("CONFIG", &*right), ("PORT", "tcp://set-by-kubernetes")][..], vec!["migrate"]),
        (&[("CONFIG", &*wrong)], vec!["migrate", "--config", &right]),
        (&[("CONFIG", &*weak), ("NAMESPACE", &ns)], vec!["migrate"]),
        (&[("NAMESPACE", "weak")], vec!["migrate", "--namespace", &ns]),
    ] {
        Ran::of(gate.command(settings), words, "").await.expect(0).says(&ns);
    }
    gate.env.insert("NAMESPACE".to_owned(), ns);
}

#[tokio::test]
async fn a_bad_setting_stops_start_up_and_is_named() {
    let gate = Rig::bare(&[]);
    for (text, error) in [
        ("[commands]\nwindw = '5m'", "commands.windw"),
        ("[commands]\nwindow = 'soon'", "commands.window"),
        ("[commands]\nwindow = 300", "commands.window"),
        ("[flows.per_flow.a]\nid = ['sku']", "is not a JSON pointer"),
        ("[cleanup]\nbatch_size = 0", "cleanup.batch_size"),
        ("[cleanup]\npatterns = ['flow:{flow_id}*']", "needs a separator"),
        ("[cleanup]\npatterns = ['flow:*']", "lacks {flow_id}"),
        ("delivery = 'fast'", "delivery"),
        ("\nmanagement_url = \"http://u:hunter2@host", "line 2"),
        ("management_url = 'http://u:hunter2/x@host'", "management_url"),
    ] {
        let (_file, path) = file(text);
        let ran = gate.cli(&format!("run --config {path}")).await.expect(2).says(error);
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    }
    for (variable, value, error) in [
        ("COMMANDS__WINDOW", "5", "commands.window"),
        ("COMMANDS_WINDOW", "5m", "commands_window"),
        ("LOG", "warning", "bad setting log"),
        ("CLEANUP__CONNECTIONS", "[{url = redis://:hunter2@host}]", "not an inline TOML"),
        ("CLEANUP__CONNECTIONS", "redis://:hunter2@host", "cleanup.connections"),
    ] {
        let ran =
            Ran::of(gate.command(&[(variable, value)]), ["run"], "").await.expect(2).says(error);
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    }
    Ran::of(gate.command(&[("AMQP_URL", "")]), ["run"], "")
        .await
        .expect(2)
        .says("FLOWGATE_AMQP_URL");
    gate.cli("completions bash").await.expect(0).says("dlq");
}
