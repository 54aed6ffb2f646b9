//! A real Symfony Messenger app, with a quorum queue behind a plain lane.

use std::process::Command;

use crate::rig::*;

#[tokio::test]
async fn messenger_handles_a_first_delivery_the_first_time_and_a_repeat_never() {
    let php = client_program("php");
    let gate = Rig::with(&[("LANES__ORDERS__KIND", "plain")]).await;
    gate.bind_sink_to("orders").await;
    let app = async |words: &str| {
        let mut command = Command::new(&php);
        command
            .arg("examples/php/messenger.php")
            .env("MESSENGER_TRANSPORT_DSN", &gate.env["AMQP_URL"])
            .env("EXCHANGE", gate.name("in.orders"))
            .env("QUEUE", gate.name("sink"));
        Ran::of(command, words.split(' '), "").await.expect(0).out
    };
    app("send a a b").await;
    assert_eq!(app("work 2").await, "handled a\nhandled b\n");

    // The same app does notice a redelivery.
    app("send c").await;
    gate.amqp.take_and_hand_back(&gate.name("sink")).await;
    assert!(app("work 1").await.starts_with("failed: Redelivered"));
}
