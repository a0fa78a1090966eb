// What both programs share: the connection, a consumer that notes arrival times, and the check for earliness.

import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import amqp from "amqplib";

/** How long a program may wait for its messages. */
const PATIENCE_MS = 15_000;

/**
 * Connects to the broker that AMQP_URL names.
 * @returns {Promise<amqp.ChannelModel>}
 */
export function connect() {
  const url = process.env.AMQP_URL;
  assert(url, "AMQP_URL is not set. Use the form amqp://USER:PASSWORD@HOST:PORT/%2F");
  return amqp.connect(url);
}

/**
 * Starts a consumer, and returns a function that waits for its next message.
 * @param {amqp.Channel} channel
 * @param {string} queue
 * @returns {Promise<() => Promise<{message: amqp.ConsumeMessage, arrivedAt: number}>>}
 */
export async function consume(channel, queue) {
  const arrivals = new EventEmitter();
  const inbox = on(arrivals, "message", { signal: AbortSignal.timeout(PATIENCE_MS) });
  await channel.consume(queue, (message) => arrivals.emit("message", message, performance.now()));
  return async () => {
    const [message, arrivedAt] = (await inbox.next()).value;
    assert(message, `the broker cancelled the consumer of ${queue}`);
    return { message, arrivedAt };
  };
}

/**
 * @param {number} sentAt a reading of performance.now()
 * @param {number} arrivedAt a later one
 * @param {number} dueMs
 * @returns {number} the whole milliseconds between the two
 */
export function assertNotEarly(sentAt, arrivedAt, dueMs) {
  const waited = Math.floor(arrivedAt - sentAt);
  assert(waited >= dueMs, `arrived after ${waited} ms, due at ${dueMs} ms`);
  return waited;
}
