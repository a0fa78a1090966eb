// An order waits in a queue with a TTL. When the time is up, it is dead-lettered to the code that cancels it.

import assert from "node:assert/strict";
import { assertNotEarly, connect, consume } from "./broker.js";

const TTL_MS = 1000;
const WAITING = "node.orders.waiting";
const TIMEOUTS = "node.orders.timeouts";
const TO_CANCEL = "node.orders.to-cancel";

const connection = await connect();
const channel = await connection.createConfirmChannel();
await channel.assertExchange(TIMEOUTS, "direct");
await channel.assertQueue(TO_CANCEL);
await channel.bindQueue(TO_CANCEL, TIMEOUTS, "unpaid");
await channel.assertQueue(WAITING, {
  messageTtl: TTL_MS,
  deadLetterExchange: TIMEOUTS,
  deadLetterRoutingKey: "unpaid",
});
const next = await consume(channel, TO_CANCEL);

const sentAt = performance.now();
channel.sendToQueue(WAITING, Buffer.from("cancel order 42"), { persistent: true, messageId: "order-42" });
await channel.waitForConfirms();

const { message, arrivedAt } = await next();
assert.equal(message.content.toString(), "cancel order 42");
assert.equal(message.properties.messageId, "order-42");
assert.equal(message.fields.routingKey, "unpaid");
assert.deepEqual(
  message.properties.headers?.["x-death"]?.map(({ time, ...death }) => ({ ...death, time: time["!"] })),
  [{ reason: "expired", queue: WAITING, exchange: "", "routing-keys": [WAITING], count: 1, time: "timestamp" }],
);
const waited = assertNotEarly(sentAt, arrivedAt, TTL_MS);
channel.ack(message);
console.log(`amqplib: dead letter after ${waited} ms, with a TTL of ${TTL_MS} ms`);

await channel.deleteQueue(WAITING);
await channel.deleteQueue(TO_CANCEL);
await channel.deleteExchange(TIMEOUTS);
await connection.close();
