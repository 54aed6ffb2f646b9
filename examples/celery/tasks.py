"""A Celery app behind a plain lane. The task knows nothing of flowgate.

The app publishes to the exchange `tasks`. Only the queue's binding has moved, from that exchange to
the lane's output.
"""

import os
from typing import Any

from celery import Celery
from kombu import Exchange, Queue

NS = os.environ.get("FLOWGATE_NAMESPACE", "flowgate")

app = Celery(broker=os.environ["FLOWGATE_AMQP_URL"])
filtered = Exchange(f"{NS}.out.tasks", type="topic", no_declare=True)
queue = Queue(os.environ.get("TASK_QUEUE", "tasks"), filtered, routing_key="task.#")
exchange = os.environ.get("TASK_EXCHANGE", "tasks")
app.conf.update(
    task_queues=[queue],
    task_default_queue=queue.name,
    task_routes={"*": {"exchange": exchange, "routing_key": "task.note"}},
    broker_transport_options={"confirm_publish": True},
    worker_enable_remote_control=False,
)


@app.task(bind=True, default_retry_delay=0)
def note(self: Any, path: str, text: str, failures: int) -> None:
    """Appends a line to a file at each try, and asks to be retried `failures` times."""
    with open(path, "a", encoding="utf-8") as file:
        print(text, self.request.retries, file=file)
    if self.request.retries < failures:
        raise self.retry()
