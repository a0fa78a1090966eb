//! A lapin connection with one channel in confirm mode, and the few calls that the scenarios need.

use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, Consumer, ErrorKind, ExchangeKind, PublisherConfirm};

use crate::PATIENCE;
use crate::process::Broker;

/// Whether a queue or an exchange is declared durable.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Durable,
    Transient,
}

pub struct Client {
    pub connection: Connection,
    pub channel: Channel,
}

impl Client {
    pub async fn connect(broker: &Broker) -> Self {
        let url = format!("amqp://guest:guest@{}/%2f", broker.address);
        let connection = patiently(Connection::connect(&url, Default::default())).await.unwrap();
        let channel = patiently(connection.create_channel()).await.unwrap();
        patiently(channel.confirm_select(Default::default())).await.unwrap();
        Self { connection, channel }
    }

    pub async fn queue(&self, name: &str, lifetime: Lifetime, arguments: FieldTable) {
        let options = QueueDeclareOptions { durable: lifetime == Lifetime::Durable, ..Default::default() };
        patiently(self.channel.queue_declare(name.into(), options, arguments)).await.unwrap();
    }

    pub async fn plain_queue(&self, name: &str) {
        self.queue(name, Lifetime::Durable, table([])).await;
    }

    /// Declares the durable queues `name` and `target`. The first dead-letters into the second.
    pub async fn queue_forwarding_to(&self, name: &str, target: &str, mut arguments: FieldTable) {
        arguments.insert("x-dead-letter-exchange".into(), text(""));
        arguments.insert("x-dead-letter-routing-key".into(), text(target));
        self.plain_queue(target).await;
        self.queue(name, Lifetime::Durable, arguments).await;
    }

    pub async fn exchange(&self, name: &str, kind: &str, lifetime: Lifetime, arguments: FieldTable) {
        let options = ExchangeDeclareOptions { durable: lifetime == Lifetime::Durable, ..Default::default() };
        let kind = ExchangeKind::Custom(kind.into());
        patiently(self.channel.exchange_declare(name.into(), kind, options, arguments)).await.unwrap();
    }

    /// Declares a direct `x-delayed-message` exchange, and a durable queue bound to it by the queue's name.
    pub async fn delayed_exchange_to(&self, name: &str, queue: &str, lifetime: Lifetime) {
        self.exchange(name, "x-delayed-message", lifetime, table([("x-delayed-type", text("direct"))])).await;
        self.plain_queue(queue).await;
        self.bind(queue, name, queue).await;
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) {
        let bound = self.channel.queue_bind(queue.into(), exchange.into(), key.into(), Default::default(), table([]));
        patiently(bound).await.unwrap();
    }

    /// Publishes without waiting for the confirm.
    pub async fn send(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) -> PublisherConfirm {
        let sent =
            self.channel.basic_publish(exchange.into(), key.into(), Default::default(), body.as_bytes(), properties);
        patiently(sent).await.unwrap()
    }

    /// Publishes and waits for the confirm. Returns the time just before the publish.
    pub async fn publish(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) -> Instant {
        let sent_at = Instant::now();
        let confirm = self.send(exchange, key, body, properties).await;
        assert_eq!(patiently(confirm).await.unwrap(), Confirmation::Ack(None));
        sent_at
    }

    /// Starts a consumer that must acknowledge what it takes.
    pub async fn consume(&self, queue: &str) -> Inbox {
        let consumer = self.channel.basic_consume(queue.into(), "".into(), Default::default(), table([]));
        Inbox(patiently(consumer).await.unwrap())
    }

    /// Takes a ready message and leaves it unacknowledged.
    pub async fn get(&self, queue: &str) -> Option<Delivery> {
        let got = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: false });
        patiently(got).await.unwrap().map(|message| message.delivery)
    }

    /// Takes and acknowledges every ready message. Returns the bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(delivery) = self.get(queue).await {
            acknowledge(&delivery).await;
            bodies.push(body(&delivery).to_owned());
        }
        bodies
    }

    /// Probes with a binding, which does not renew an `x-expires` lease.
    pub async fn has_queue(&self, name: &str) -> bool {
        let channel = patiently(self.connection.create_channel()).await.unwrap();
        let probe = channel.queue_bind(name.into(), "amq.direct".into(), "probe".into(), Default::default(), table([]));
        is_found(patiently(probe).await)
    }

    pub async fn has_exchange(&self, name: &str) -> bool {
        let channel = patiently(self.connection.create_channel()).await.unwrap();
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        is_found(patiently(channel.exchange_declare(name.into(), ExchangeKind::Direct, passive, table([]))).await)
    }
}

pub struct Inbox(pub Consumer);

impl Inbox {
    /// Waits for the next message and acknowledges it.
    pub async fn take(&mut self) -> Delivery {
        let delivery = patiently(self.0.next()).await.expect("the consumer was cancelled").unwrap();
        acknowledge(&delivery).await;
        delivery
    }
}

pub async fn acknowledge(delivery: &Delivery) {
    patiently(delivery.ack(Default::default())).await.unwrap();
}

pub async fn patiently<T>(step: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, step).await.expect("gave up waiting for the broker")
}

fn is_found(probe: lapin::Result<()>) -> bool {
    probe.map_err(|error| assert_eq!(reply_code(&error), Some(404), "{error}")).is_ok()
}

/// The code with which the broker closed the channel or the connection.
pub fn reply_code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        ErrorKind::ProtocolError(closed) => Some(closed.get_id()),
        _ => None,
    }
}

pub fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}

pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub fn number(value: i64) -> AMQPValue {
    AMQPValue::LongLongInt(value)
}

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

pub fn with_headers<const N: usize>(fields: [(&str, AMQPValue); N]) -> BasicProperties {
    persistent().with_headers(table(fields))
}

pub fn body(delivery: &Delivery) -> &str {
    str::from_utf8(&delivery.data).unwrap()
}

pub fn header<'a>(delivery: &'a Delivery, name: &str) -> &'a AMQPValue {
    let headers = delivery.properties.headers().as_ref();
    headers.and_then(|headers| headers.inner().get(name)).unwrap_or_else(|| panic!("no {name} in {headers:?}"))
}

/// `start` must be taken before the action that starts the broker's clock.
#[track_caller]
pub fn assert_not_early(start: Instant, due_ms: i64) {
    let waited = start.elapsed();
    assert!(waited >= Duration::from_millis(due_ms.unsigned_abs()), "happened after {waited:?}, due at {due_ms} ms");
}
