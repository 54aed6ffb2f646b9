//! A Celery app and a real Celery worker, with a plain lane between them.

use std::process::Stdio;

use serde_json::json;
use tokio::process::Command;

use crate::rig::*;

#[tokio::test]
async fn a_task_that_is_sent_twice_runs_once_and_can_still_retry() {
    let (gate, results) = (Rig::bare(&[]), tempfile::NamedTempFile::new().unwrap());
    let program = client_program("python");
    let python = || {
        let mut command = Command::new(&program);
        command.arg("-B").current_dir("examples/celery").stdout(Stdio::null()).kill_on_drop(true);
        command.env("FLOWGATE_AMQP_URL", &gate.env["AMQP_URL"]).env("FLOWGATE_NAMESPACE", &gate.ns);
        command.env("TASK_EXCHANGE", gate.name("theirs")).env("TASK_QUEUE", gate.name("other"));
        command
    };
    gate.amqp
        .declare_exchange(&gate.name("theirs"), lapin::ExchangeKind::Topic, false)
        .await
        .unwrap();
    let settings = std::fs::read_to_string("examples/celery/flowgate.toml").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        settings.replace(r#"exchange = "tasks""#, &format!("exchange = {:?}", gate.name("theirs"))),
    )
    .unwrap();
    let worker = gate.spawn(&[("CONFIG", file.path().to_str().unwrap())]);
    worker.ready().await;
    let celery = "-m celery --app tasks worker --pool solo --without-mingle --without-gossip --without-heartbeat";
    let _celery = python().args(celery.split(' ')).stderr(Stdio::null()).spawn().unwrap();
    until("the Celery worker", async || gate.amqp.has_consumer(&gate.name("other")).await).await;

    let send = |(id, failures)| {
        format!("note.apply_async({}, task_id={id:?})", json!([results.path(), id, failures]))
    };
    let sends = [("a", 0), ("a", 0), ("b", 2), ("b", 2), ("c", 0)].map(send).join("; ");
    assert!(
        python()
            .args(["-c", &format!("from tasks import note; {sends}")])
            .status()
            .await
            .unwrap()
            .success()
    );
    let lines = || {
        let mut lines =
            Vec::from_iter(std::fs::read_to_string(&results).unwrap().lines().map(String::from));
        lines.sort();
        lines
    };
    until("the last try", async || {
        ["b 2", "c 0"].iter().all(|line| lines().contains(&line.to_string()))
    })
    .await;
    assert_eq!(lines(), ["a 0", "b 0", "b 1", "b 2", "c 0"]);
    assert_eq!(gate.count("audit WHERE outcome = 'duplicate'").await, 2);
}
