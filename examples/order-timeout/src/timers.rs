//! What the shop declares and publishes. The four mechanisms differ only in this file; each ends with a message in
//! the queue `orders.due`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Consumer, ExchangeKind};
use tokio::sync::RwLock;
use tokio::time::timeout;

use crate::orders::{CustomerId, OrderId};
use crate::settings::{Mechanism, Settings, Sweep};

pub const EXCHANGE: &str = "orders";
const DELAYED_EXCHANGE: &str = "orders.delayed";
const DUE_QUEUE: &str = "orders.due";
const PARKED_QUEUE: &str = "orders.parked";

/// Milliseconds until a timer comes again if the provider cannot be asked. After the last, it is parked.
const RETRY_STEPS: &str = "1000,15000,30000,180000,600000";

/// The routing key of a timer. Its body is the order id.
pub const TIMEOUT_KEY: &str = "timeout";
pub const SWEEP_KEY: &str = "sweep";

/// How many due messages the shop works on at once.
const PREFETCH: u16 = 64;
/// How long a customer is kept waiting for a broker that does not confirm.
const CONFIRM_PATIENCE: Duration = Duration::from_secs(5);
const PERSISTENT: u8 = 2;

pub struct Timers {
    settings: Settings,
    /// The channel of the latest session.
    channel: RwLock<Option<Channel>>,
}

/// One connection to the broker, and the messages that fall due while it lasts.
pub struct Session {
    pub connection: Connection,
    pub due: Consumer,
}

impl Timers {
    pub fn new(settings: Settings) -> Timers {
        Timers { settings, channel: RwLock::new(None) }
    }

    /// Connects and declares all that the shop needs. Safe to repeat, and from several shops at once.
    pub async fn connect(&self) -> Result<Session> {
        let connection = Connection::connect(&self.settings.amqp_url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        channel.basic_qos(PREFETCH, Default::default()).await?;
        self.declare(&channel).await?;
        let due = channel.basic_consume(DUE_QUEUE.into(), "".into(), Default::default(), table([])).await?;
        *self.channel.write().await = Some(channel);
        if self.settings.sweep == Sweep::Schedule {
            self.schedule_sweep().await?;
        }
        Ok(Session { connection, due })
    }

    async fn declare(&self, channel: &Channel) -> Result<()> {
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let queue =
            |name: String, arguments| channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments);
        let bind = |exchange: &str, key: &str| {
            channel.queue_bind(DUE_QUEUE.into(), exchange.into(), key.into(), Default::default(), table([]))
        };
        channel.exchange_declare(EXCHANGE.into(), ExchangeKind::Direct, durable, table([])).await?;
        queue(PARKED_QUEUE.into(), table([])).await?;
        let retries = table([
            ("x-delayed-retry-steps", text(RETRY_STEPS)),
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text(PARKED_QUEUE)),
        ]);
        queue(DUE_QUEUE.into(), retries).await?;
        bind(EXCHANGE, TIMEOUT_KEY).await?;
        bind(EXCHANGE, SWEEP_KEY).await?;

        let mut waiting =
            table([("x-dead-letter-exchange", text(EXCHANGE)), ("x-dead-letter-routing-key", text(TIMEOUT_KEY))]);
        match self.settings.mechanism {
            Mechanism::QueueTtl => {
                waiting.insert("x-message-ttl".into(), millis(self.settings.timeout).into());
                queue(self.waiting_queue(), waiting).await?;
            }
            Mechanism::MessageTtl => {
                queue(self.waiting_queue(), waiting).await?;
            }
            Mechanism::DelayedExchange => {
                let kind = ExchangeKind::Custom("x-delayed-message".into());
                let arguments = table([("x-delayed-type", text("direct"))]);
                channel.exchange_declare(DELAYED_EXCHANGE.into(), kind, durable, arguments).await?;
                bind(DELAYED_EXCHANGE, TIMEOUT_KEY).await?;
            }
            Mechanism::Schedule => {}
        }
        Ok(())
    }

    /// A queue cannot be declared again with another TTL, so a queue TTL is part of the name.
    fn waiting_queue(&self) -> String {
        match self.settings.mechanism {
            Mechanism::QueueTtl => format!("orders.waiting.{}ms", millis(self.settings.timeout)),
            _ => "orders.waiting".into(),
        }
    }

    /// Has the order's id delivered once the timeout has passed.
    pub async fn start(&self, id: &OrderId, customer: Option<&CustomerId>) -> Result<()> {
        let (body, delay) = (id.to_string(), millis(self.settings.timeout));
        match self.settings.mechanism {
            Mechanism::QueueTtl => self.publish("", &self.waiting_queue(), &body, BasicProperties::default()).await,
            Mechanism::MessageTtl => {
                let properties = BasicProperties::default().with_expiration(delay.to_string().into());
                self.publish("", &self.waiting_queue(), &body, properties).await
            }
            Mechanism::DelayedExchange => {
                self.publish(DELAYED_EXCHANGE, TIMEOUT_KEY, &body, headers([("x-delay", delay.into())])).await
            }
            Mechanism::Schedule => {
                let mut schedule = table([("x-schedule-id", schedule_id(id)), ("x-opt-delivery-delay", delay.into())]);
                if let Some(customer) = customer {
                    schedule.insert("x-schedule-group".into(), text(customer.as_str()));
                }
                self.publish(EXCHANGE, TIMEOUT_KEY, &body, BasicProperties::default().with_headers(schedule)).await
            }
        }
    }

    pub async fn cancel(&self, id: &OrderId) -> Result<()> {
        self.take_back("x-schedule-cancel", schedule_id(id)).await
    }

    pub async fn cancel_all_of(&self, customer: &CustomerId) -> Result<()> {
        self.take_back("x-schedule-cancel-group", text(customer.as_str())).await
    }

    /// Only schedules can be taken back. The other timers run out and find their orders ended.
    async fn take_back(&self, header: &str, name: AMQPValue) -> Result<()> {
        if self.settings.mechanism == Mechanism::Schedule {
            self.publish(EXCHANGE, TIMEOUT_KEY, "", headers([(header, name)])).await?;
        }
        Ok(())
    }

    /// The fixed id leaves one schedule however often this runs. It first fires at once, so that restarts, which
    /// replace it, cannot put the sweep off for ever.
    async fn schedule_sweep(&self) -> Result<()> {
        let schedule = headers([
            ("x-schedule-id", text("sweep")),
            ("x-schedule-every", millis(self.settings.sweep_every).into()),
            ("x-opt-delivery-delay", 1.into()),
        ]);
        self.publish(EXCHANGE, SWEEP_KEY, "", schedule).await
    }

    async fn publish(&self, exchange: &str, key: &str, body: &str, properties: BasicProperties) -> Result<()> {
        let channel = self.channel.read().await.clone().context("not connected to the broker")?;
        let properties = properties.with_delivery_mode(PERSISTENT);
        let confirm = async {
            channel
                .basic_publish(exchange.into(), key.into(), Default::default(), body.as_bytes(), properties)
                .await?
                .await
        };
        let answer = timeout(CONFIRM_PATIENCE, confirm).await.context("the broker did not confirm in time")??;
        ensure!(answer.is_ack(), "the broker refused the message");
        Ok(())
    }
}

/// The prefix keeps an order named `sweep` from replacing the sweep.
fn schedule_id(id: &OrderId) -> AMQPValue {
    text(&format!("order-{id}"))
}

fn headers<const N: usize>(fields: [(&str, AMQPValue); N]) -> BasicProperties {
    BasicProperties::default().with_headers(table(fields))
}

fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    BTreeMap::from(fields.map(|(name, value)| (name.into(), value))).into()
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
