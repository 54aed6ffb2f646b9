"""Sends a run with a repeat in it, and prints what comes out until the run completes."""

import json
import os
import uuid

import pika

NS = os.environ.get("FLOWGATE_NAMESPACE", "flowgate")


def main() -> None:
    connection = pika.BlockingConnection(pika.URLParameters(os.environ["FLOWGATE_AMQP_URL"]))
    channel = connection.channel()
    channel.confirm_delivery()

    # A real consumer's queue is durable, and bound before anything is published.
    queue = channel.queue_declare("", exclusive=True).method.queue or ""
    channel.queue_bind(queue, f"{NS}.out", "flow.#")

    run = {"flow_id": "python-example", "run_id": str(uuid.uuid4())}

    def publish(routing_key: str, **fields: object) -> None:
        persistent = pika.BasicProperties(content_type="application/json", delivery_mode=2)
        channel.basic_publish(f"{NS}.in", routing_key, json.dumps(run | fields), persistent)

    for seq in (1, 1, 2):
        publish("flow.record", seq=seq, price=5 * seq)
    publish("flow.expect", expected={"records": 2})

    for delivery, _, body in channel.consume(queue, auto_ack=True):
        if delivery and body:
            print(delivery.routing_key, body.decode())
            if delivery.routing_key == "flow.completed":
                break
    publish("flow.finished")
    connection.close()


if __name__ == "__main__":
    main()
