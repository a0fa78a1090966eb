//! `kill -9` in mid-stream, a second down, and a restart: no confirmed message is lost or copied.
//!
//! The stream lasts longer than a message waits, and the wait is longer than the downtime. So some messages have moved
//! before the crash, some fall due while the broker is down, and some are still waiting after the restart.
//! A kill leaves the page cache alone, so this says nothing about syncs.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use futures_lite::future::poll_once;
use lapin::message::Delivery;
use lapin::{BasicProperties, PublisherConfirm};

use crate::client::{Client, Lifetime, assert_not_early, body, number, patiently, persistent, table, with_headers};
use crate::process::Broker;

const STREAM_TIME: Duration = Duration::from_secs(2);
const DOWNTIME: Duration = Duration::from_secs(1);
const WAIT_MS: i64 = 1500;
const BURST: usize = 50;
const BURST_EVERY: Duration = Duration::from_millis(10);
const WINDOW: usize = 500;
const TARGET: &str = "target";

/// The way that messages take to `TARGET`.
struct Path {
    exchange: &'static str,
    key: &'static str,
    properties: BasicProperties,
    wait_ms: i64,
}

impl Path {
    fn plain() -> Self {
        Self { exchange: "", key: TARGET, properties: persistent(), wait_ms: 0 }
    }
}

/// What the publisher knows. A message's body is its index in `sent_at`.
#[derive(Default)]
struct Stream {
    sent_at: Vec<Instant>,
    confirms: Vec<PublisherConfirm>,
    confirmed: BTreeSet<usize>,
}

impl Stream {
    /// Publishes for `STREAM_TIME`, and returns with the last burst still on its way.
    async fn publish(client: &Client, path: &Path) -> Self {
        let mut stream = Self::default();
        let end = Instant::now() + STREAM_TIME;
        while Instant::now() < end || stream.confirmed.is_empty() {
            tokio::time::sleep(BURST_EVERY).await;
            while stream.confirmed.len() + WINDOW < stream.sent_at.len() {
                let oldest = stream.confirmed.len();
                assert!(patiently(&mut stream.confirms[oldest]).await.unwrap().is_ack());
                stream.confirmed.insert(oldest);
            }
            for _ in 0..BURST {
                let body = stream.sent_at.len().to_string();
                stream.sent_at.push(Instant::now());
                stream.confirms.push(client.send(path.exchange, path.key, &body, path.properties.clone()).await);
            }
        }
        stream
    }

    /// Notes the confirms that left the broker before it died.
    async fn collect_last_confirms(&mut self) {
        for (index, confirm) in self.confirms.iter_mut().enumerate().skip(self.confirmed.len()) {
            if matches!(poll_once(confirm).await, Some(Ok(confirmation)) if confirmation.is_ack()) {
                self.confirmed.insert(index);
            }
        }
    }

    fn assert_none_lost(&self, arrived: &BTreeSet<usize>) {
        let lost: Vec<_> = self.confirmed.difference(arrived).collect();
        assert!(lost.is_empty(), "lost {} of {}, from {} on", lost.len(), self.confirmed.len(), lost[0]);
    }
}

fn index(delivery: &Delivery) -> usize {
    body(delivery).parse().unwrap()
}

/// Streams along `path`, crashes and restarts the broker, and returns all that reaches `TARGET` afterwards.
async fn crash_in_mid_stream(broker: Broker, client: &Client, path: &Path) -> (Stream, Vec<Delivery>) {
    let mut stream = Stream::publish(client, path).await;
    let broker = broker.kill().restart_after(DOWNTIME);
    stream.collect_last_confirms().await;

    let client = Client::connect(&broker).await;
    let mut inbox = client.consume(TARGET).await;
    // The marker waits as long as every other message, so it arrives last.
    client.publish(path.exchange, path.key, "marker", path.properties.clone()).await;
    let mut deliveries = Vec::new();
    loop {
        let delivery = inbox.take().await;
        if body(&delivery) == "marker" {
            return (stream, deliveries);
        }
        assert_not_early(stream.sent_at[index(&delivery)], path.wait_ms);
        deliveries.push(delivery);
    }
}

async fn assert_each_arrives_once_and_in_order(broker: Broker, client: &Client, path: Path) {
    let (stream, deliveries) = crash_in_mid_stream(broker, client, &path).await;
    let arrived: Vec<usize> = deliveries.iter().map(index).collect();
    let distinct: BTreeSet<usize> = arrived.iter().copied().collect();
    stream.assert_none_lost(&distinct);
    assert_eq!(arrived.len() - distinct.len(), 0, "some messages were copied");
    assert_eq!(arrived.windows(2).find(|pair| pair[0] > pair[1]), None, "two messages changed places");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_queue_loses_and_copies_nothing() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.plain_queue(TARGET).await;
    assert_each_arrives_once_and_in_order(broker, &client, Path::plain()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_ttl_into_a_dead_letter_queue_loses_and_copies_nothing() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.queue_forwarding_to("waiting", TARGET, table([("x-message-ttl", number(WAIT_MS))])).await;
    let path = Path { key: "waiting", wait_ms: WAIT_MS, ..Path::plain() };
    assert_each_arrives_once_and_in_order(broker, &client, path).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_ttl_into_a_dead_letter_queue_loses_and_copies_nothing() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.queue_forwarding_to("waiting", TARGET, table([])).await;
    let properties = persistent().with_expiration(WAIT_MS.to_string().into());
    let path = Path { exchange: "", key: "waiting", properties, wait_ms: WAIT_MS };
    assert_each_arrives_once_and_in_order(broker, &client, path).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delayed_exchange_loses_and_copies_nothing() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.delayed_exchange_to("later", TARGET, Lifetime::Durable).await;
    let properties = with_headers([("x-delay", number(WAIT_MS))]);
    let path = Path { exchange: "later", key: TARGET, properties, wait_ms: WAIT_MS };
    assert_each_arrives_once_and_in_order(broker, &client, path).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_at_work_misses_nothing_and_every_repeat_is_marked_redelivered() {
    let broker = Broker::start();
    let (publisher, consumer) = (Client::connect(&broker).await, Client::connect(&broker).await);
    publisher.plain_queue(TARGET).await;
    let mut inbox = consumer.consume(TARGET).await;
    let before_the_crash = tokio::spawn(async move {
        let mut seen = BTreeSet::new();
        while let Some(Ok(delivery)) = inbox.0.next().await {
            seen.insert(index(&delivery));
            // The broker may be dead by now.
            let _ = delivery.ack(Default::default()).await;
        }
        seen
    });

    let (stream, deliveries) = crash_in_mid_stream(broker, &publisher, &Path::plain()).await;

    let mut seen = patiently(before_the_crash).await.unwrap();
    assert!(!seen.is_empty(), "the consumer got nothing before the crash");
    for delivery in &deliveries {
        let is_first = seen.insert(index(delivery));
        assert!(is_first || delivery.redelivered, "message {} came again unmarked", index(delivery));
    }
    stream.assert_none_lost(&seen);
}
