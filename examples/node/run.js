// Asks an agent twice for the same thing, and prints the command and the skip that come out.

import { randomUUID } from "node:crypto";
import amqp from "amqplib";

const ns = process.env.FLOWGATE_NAMESPACE ?? "flowgate";
const url = process.env.FLOWGATE_AMQP_URL;
if (!url) throw new Error("Set FLOWGATE_AMQP_URL");

const connection = await amqp.connect(url);
const channel = await connection.createConfirmChannel();

// A real consumer's queue is durable, and bound before anything is published.
const { queue } = await channel.assertQueue("", { exclusive: true });
await channel.bindQueue(queue, `${ns}.out`, "command.#");

/**
 * @param {string} routingKey
 * @param {object} body
 * @returns {Promise<void>}
 */
async function publish(routingKey, body) {
  const options = { contentType: "application/json", persistent: true };
  channel.publish(`${ns}.in`, routingKey, Buffer.from(JSON.stringify(body)), options);
  await channel.waitForConfirms();
}

// With an id of its own, a request is safe to send again after any failure.
const first = randomUUID();
for (const id of [first, randomUUID()]) {
  await publish("command.request", { command_id: id, agent_id: "kiosk-7", command_type: "restart" });
}

await channel.consume(queue, async (message) => {
  if (!message) return;
  console.log(message.fields.routingKey, message.content.toString());
  channel.ack(message);
  if (message.fields.routingKey === "command.skipped") {
    // The agent's report lets the next restart through.
    await publish("command.status", { command_id: first, status: "completed" });
    await connection.close();
  }
});
