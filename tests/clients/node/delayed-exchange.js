// An x-delayed-message exchange holds each reminder for its own x-delay, so they arrive in due order.

import assert from "node:assert/strict";
import { assertNotEarly, connect, consume } from "./broker.js";

const EXCHANGE = "node.reminders";
const DUE = "node.reminders.due";

const connection = await connect();
const channel = await connection.createConfirmChannel();
await channel.assertExchange(EXCHANGE, "x-delayed-message", { arguments: { "x-delayed-type": "direct" } });
await channel.assertQueue(DUE);
await channel.bindQueue(DUE, EXCHANGE, "remind");
const next = await consume(channel, DUE);

const reminders = [2000, 500].map((delay) => {
  const sentAt = performance.now();
  channel.publish(EXCHANGE, "remind", Buffer.from(`wait ${delay}`), { persistent: true, headers: { "x-delay": delay } });
  return { delay, sentAt };
});
await channel.waitForConfirms();

for (const { delay, sentAt } of reminders.sort((a, b) => a.delay - b.delay)) {
  const { message, arrivedAt } = await next();
  assert.equal(message.content.toString(), `wait ${delay}`);
  assert.equal(message.fields.exchange, EXCHANGE);
  // The header comes back negated, so that a republished message is not held again.
  assert.equal(message.properties.headers?.["x-delay"], -delay);
  const waited = assertNotEarly(sentAt, arrivedAt, delay);
  channel.ack(message);
  console.log(`amqplib: reminder after ${waited} ms, with a delay of ${delay} ms`);
}

await channel.deleteQueue(DUE);
await channel.deleteExchange(EXCHANGE);
await connection.close();
