// Order timeouts over AMQP 1.0, with rhea. Each order starts a timer under its id, and a payment cancels that. The
// worker that closes an unpaid order fails once, and has the timeout come back a moment later.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import rhea from "rhea";

const TIMEOUT_MS = 1500;
const RETRY_MS = 500;
const signal = AbortSignal.timeout(15_000);

assert(process.env.AMQP_URL, "AMQP_URL is not set. Use the form amqp://USER:PASSWORD@HOST:PORT/%2F");
const url = new URL(process.env.AMQP_URL);
const [username, password] = [url.username, url.password].map(decodeURIComponent);
const connection = rhea.connect({ host: url.hostname, port: Number(url.port), username, password, reconnect: false });

// The queue lasts as long as this link.
const source = { address: "", dynamic: true, capabilities: ["temporary-queue"] };
const receiver = connection.open_receiver({ source, autoaccept: false });
const timeouts = on(receiver, "message", { signal });
await once(receiver, "receiver_open", { signal });
const timers = connection.open_sender(receiver.source.address);
await once(timers, "sendable", { signal });

/**
 * Whether the broker accepted it. A cancel that finds nothing is released.
 * @param {Record<string, unknown>} message_annotations
 * @returns {Promise<boolean>}
 */
async function send(message_annotations) {
  const delivery = timers.send({ body: "close the order", durable: true, message_annotations });
  await once(timers, "settled", { signal });
  return rhea.message.is_accepted(delivery.remote_state?.described());
}

const startedAt = Date.now();
for (const order of ["order-1", "order-2"]) {
  assert(await send({ "x-schedule-id": order, "x-opt-delivery-delay": TIMEOUT_MS }));
}
assert(await send({ "x-schedule-cancel": "order-1" }), "the payment came too late");

const [first] = (await timeouts.next()).value;
assert.equal(first.message.message_annotations["x-scheduled"].id, "order-2");
assert(Date.now() >= startedAt + TIMEOUT_MS, "the timeout came early");
const retryAt = new Date(Date.now() + RETRY_MS);
const retry = { "x-opt-delivery-time": retryAt, "x-opt-error": "the database is busy" };
first.delivery.modified({ delivery_failed: true, message_annotations: retry });

const [second] = (await timeouts.next()).value;
assert(Date.now() >= retryAt.getTime(), "the retry came early");
assert.equal(second.message.body, "close the order");
assert.equal(second.message.delivery_count, 1);
assert.equal(second.message.message_annotations["x-opt-error"], "the database is busy");
second.delivery.accept();

assert(!(await send({ "x-schedule-cancel": "order-2" })), "a payment after the timeout must learn that");
console.log("rhea: one order was paid, and the other closed at the second attempt");
connection.close();
