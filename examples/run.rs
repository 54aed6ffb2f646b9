//! Sends a run with the crate's own message types, and prints its completion.

use flowgate::message::event::Event;
use flowgate::message::input::{Expected, InRun, Record};
use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Connection};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let ns = std::env::var("FLOWGATE_NAMESPACE").unwrap_or_else(|_| "flowgate".to_owned());
    let connection =
        Connection::connect(&std::env::var("FLOWGATE_AMQP_URL")?, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;

    // A real consumer's queue is durable, and bound before anything is published.
    let queue = channel
        .queue_declare("".into(), QueueDeclareOptions::exclusive(), Default::default())
        .await?;
    let (queue, output) = (queue.name().clone(), format!("{ns}.out").into());
    channel
        .queue_bind(queue.clone(), output, "flow.#".into(), Default::default(), Default::default())
        .await?;

    let mut run = InRun::new("rust-example", uuid::Uuid::new_v4().to_string().as_str());
    run.expected = Some(Expected { records: Some(2), ..Expected::default() });
    for seq in [1, 1, 2] {
        let fields = [("price".to_owned(), (5 * seq).into())].into_iter().collect();
        let body = serde_json::to_vec(&Record {
            run: run.clone(),
            record_id: None,
            seq: Some(seq.into()),
            fields,
        })?;
        let (input, persistent) =
            (format!("{ns}.in").into(), BasicProperties::default().with_delivery_mode(2));
        let confirm = channel
            .basic_publish(input, "flow.record".into(), Default::default(), &body, persistent)
            .await?;
        anyhow::ensure!(confirm.await?.is_ack(), "the broker refused a record");
    }

    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut deliveries =
        channel.basic_consume(queue, "".into(), options, Default::default()).await?;
    while let Some(delivery) = deliveries.next().await.transpose()? {
        if let Ok(Event::FlowCompleted(completed)) = serde_json::from_slice(&delivery.data) {
            println!("flow.completed {:?}", completed.progress.records);
            break;
        }
    }
    Ok(connection.close(200, "done".into()).await?)
}
