//! Clients that publish, cancel, commit and consume through any node, and a ledger that holds the cluster to its promises.
//!
//! Every message reaches two queues. `work` is consumed all along. `audit` is read only at the end, so a message
//! that was queued twice cannot pass for a redelivery.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use futures_lite::StreamExt;
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ExchangeKind, PublisherConfirm};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::eventually;
use crate::nodes::{AMQP, Nodes};

/// A client tries another node after this long without an answer.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_WAIT_MS: u64 = 2500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// No answer came, so it may arrive or not.
    Unknown,
    Confirmed,
    Cancelled,
}

#[derive(Debug)]
struct Sent {
    at: Instant,
    due: Instant,
    fate: Fate,
    arrivals: u32,
    /// Those without `redelivered`.
    first_arrivals: u32,
    audited: u32,
    early_by: Duration,
    /// The first message of its transaction, or else itself.
    with: usize,
}

type Ledger = Arc<Mutex<Vec<Sent>>>;

pub struct Traffic {
    ledger: Ledger,
    publishers: JoinSet<()>,
    consumers: JoinSet<()>,
    addresses: Vec<SocketAddr>,
}

pub async fn connect(address: SocketAddr) -> anyhow::Result<(Connection, Channel)> {
    let connect = async {
        let connection = Connection::connect(&format!("amqp://{address}/%2f?heartbeat=2"), Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok((connection, channel))
    };
    timeout(CLIENT_PATIENCE, connect).await?
}

fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    fields.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

fn number(value: u64) -> AMQPValue {
    AMQPValue::LongLongInt(value as i64)
}

async fn declare(address: SocketAddr) -> anyhow::Result<()> {
    let (_connection, channel) = connect(address).await?;
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare("both".into(), ExchangeKind::Fanout, durable, table([])).await?;
    let forward = table([("x-dead-letter-exchange", AMQPValue::LongString("both".into()))]);
    channel.queue_declare("wait".into(), QueueDeclareOptions::durable(), forward).await?;
    channel.queue_declare("probes".into(), QueueDeclareOptions::durable(), table([])).await?;
    for queue in ["work", "audit"] {
        channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), table([])).await?;
        channel.queue_bind(queue.into(), "both".into(), "".into(), Default::default(), table([])).await?;
    }
    Ok(())
}

/// Plain, with a TTL, with a date or, as most are, with a delay and a schedule id.
async fn publish(channel: &Channel, ledger: &Ledger, kind: u64) -> anyhow::Result<(usize, PublisherConfirm)> {
    let (at, epoch_ms) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64);
    let (id, wait) = {
        let mut ledger = ledger.lock().unwrap();
        let wait = if kind == 0 { 0 } else { ledger.len() as u64 * 7919 % LONGEST_WAIT_MS };
        let (due, fate) = (at + Duration::from_millis(wait), Fate::Unknown);
        let id = ledger.len();
        ledger.push(Sent {
            at,
            due,
            fate,
            arrivals: 0,
            first_arrivals: 0,
            audited: 0,
            early_by: Duration::ZERO,
            with: id,
        });
        (id, wait)
    };
    let plain = BasicProperties::default();
    let (exchange, properties) = match kind {
        0 => ("both", plain),
        1 => ("", plain.with_expiration(wait.to_string().into())),
        2 => ("both", plain.with_headers(table([("x-opt-delivery-time", number(epoch_ms + wait + 1))]))),
        _ => {
            let headers = [("x-opt-delivery-delay", number(wait)), ("x-schedule-id", number(id as u64))];
            ("both", plain.with_headers(table(headers)))
        }
    };
    let body = id.to_string();
    Ok((
        id,
        channel.basic_publish(exchange.into(), "wait".into(), Default::default(), body.as_bytes(), properties).await?,
    ))
}

async fn publish_and_cancel(channel: &Channel, ledger: &Ledger) -> anyhow::Result<()> {
    let set_fate = |id: usize, fate| ledger.lock().unwrap()[id].fate = fate;
    let (mut sent, mut last) = (Vec::new(), 0);
    for kind in 0..6 {
        sent.push(publish(channel, ledger, kind).await?);
    }
    for (id, confirm) in sent {
        anyhow::ensure!(confirm.await? == Confirmation::Ack(None));
        set_fate(id, Fate::Confirmed);
        last = id;
    }
    set_fate(last, Fate::Unknown);
    let cancel = BasicProperties::default().with_headers(table([("x-schedule-cancel", number(last as u64))]));
    let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
    match channel.basic_publish("both".into(), "wait".into(), mandatory, b"", cancel).await?.await? {
        Confirmation::Ack(None) => set_fate(last, Fate::Cancelled),
        Confirmation::Ack(Some(_)) => set_fate(last, Fate::Confirmed),
        other => anyhow::bail!("a cancel got {other:?}"),
    }
    Ok(())
}

async fn commit(channel: &Channel, ledger: &Ledger) -> anyhow::Result<()> {
    let mut ids = Vec::new();
    for kind in 0..4 {
        ids.push(publish(channel, ledger, kind).await?.0);
    }
    ids.iter().for_each(|id| ledger.lock().unwrap()[*id].with = ids[0]);
    channel.tx_commit().await?;
    ids.iter().for_each(|id| ledger.lock().unwrap()[*id].fate = Fate::Confirmed);
    Ok(())
}

/// What a new client of this node would do, outside the ledger.
pub async fn confirm_one(address: SocketAddr) -> anyhow::Result<()> {
    let (_connection, channel) = connect(address).await?;
    let sent = channel.basic_publish("".into(), "probes".into(), Default::default(), b"", Default::default()).await?;
    anyhow::ensure!(timeout(CLIENT_PATIENCE, sent).await?? == Confirmation::Ack(None));
    Ok(())
}

async fn keep_publishing(address: SocketAddr, ledger: &Ledger) -> anyhow::Result<()> {
    let (connection, channel) = connect(address).await?;
    let transactional = timeout(CLIENT_PATIENCE, connection.create_channel()).await??;
    timeout(CLIENT_PATIENCE, transactional.tx_select()).await??;
    loop {
        timeout(CLIENT_PATIENCE, commit(&transactional, ledger)).await??;
        timeout(CLIENT_PATIENCE, publish_and_cancel(&channel, ledger)).await??;
        sleep(Duration::from_millis(40)).await;
    }
}

async fn keep_consuming(address: SocketAddr, queue: &str, ledger: &Ledger) -> anyhow::Result<()> {
    let (_connection, channel) = connect(address).await?;
    channel.basic_qos(200, Default::default()).await?;
    let mut deliveries = channel.basic_consume(queue.into(), "".into(), Default::default(), table([])).await?;
    loop {
        let delivery = timeout(CLIENT_PATIENCE, deliveries.next()).await?.context("the consumer has ended")??;
        {
            let sent = &mut ledger.lock().unwrap()[str::from_utf8(&delivery.data)?.parse::<usize>()?];
            sent.early_by = sent.early_by.max(sent.due.saturating_duration_since(Instant::now()));
            sent.arrivals += 1;
            sent.first_arrivals += u32::from(!delivery.redelivered);
        }
        delivery.ack(Default::default()).await?;
    }
}

/// Reads the queue without settling anything, so that it can start again after a hiccup.
async fn read_audit(address: SocketAddr) -> anyhow::Result<Vec<usize>> {
    let (_connection, channel) = connect(address).await?;
    let count = channel.queue_declare("audit".into(), QueueDeclareOptions::durable(), table([])).await?.message_count();
    let mut deliveries = channel.basic_consume("audit".into(), "".into(), Default::default(), table([])).await?;
    let mut ids = Vec::new();
    for _ in 0..count {
        let delivery = timeout(CLIENT_PATIENCE, deliveries.next()).await?.context("the consumer has ended")??;
        ids.push(str::from_utf8(&delivery.data)?.parse()?);
    }
    Ok(ids)
}

impl Traffic {
    /// One publisher and one consumer start at each machine, and move on to the next after any error.
    pub async fn start(nodes: &Nodes, machines: &[u8]) -> Self {
        let addresses: Vec<_> = machines.iter().map(|machine| nodes.address(*machine, AMQP)).collect();
        eventually("the queues are declared", async || declare(addresses[0]).await.ok()).await;
        let (ledger, publishers, consumers) = Default::default();
        let mut traffic = Self { ledger, publishers, consumers, addresses };
        for (first, publishes) in (0..machines.len()).flat_map(|first| [(first, true), (first, false)]) {
            let (ledger, addresses) = (traffic.ledger.clone(), traffic.addresses.clone());
            let clients = if publishes { &mut traffic.publishers } else { &mut traffic.consumers };
            clients.spawn(async move {
                for address in addresses.into_iter().cycle().skip(first) {
                    _ = match publishes {
                        true => keep_publishing(address, &ledger).await,
                        false => keep_consuming(address, "work", &ledger).await,
                    };
                    sleep(Duration::from_millis(50)).await;
                }
            });
        }
        traffic.flows().await;
        traffic
    }

    /// Whether a message that was sent after this moment has been confirmed.
    pub fn has_confirm_since(&self, moment: Instant) -> bool {
        let ledger = self.ledger.lock().unwrap();
        ledger.iter().rev().take_while(|sent| sent.at > moment).any(|sent| sent.fate == Fate::Confirmed)
    }

    pub async fn flows(&self) {
        let start = Instant::now();
        eventually("messages are confirmed", async || self.has_confirm_since(start).then_some(())).await;
    }

    /// Ends the traffic, and checks every message.
    pub async fn check(mut self) {
        self.flows().await;
        let has_cancelled = async || self.ledger.lock().unwrap().iter().find(|it| it.fate == Fate::Cancelled).map(drop);
        eventually("a message is cancelled", has_cancelled).await;
        self.publishers.shutdown().await;
        sleep(Duration::from_millis(LONGEST_WAIT_MS)).await;
        let all_came = async || {
            let ledger = self.ledger.lock().unwrap();
            let is_awaited = |sent: &&Sent| sent.fate == Fate::Confirmed || ledger[sent.with].arrivals > 0;
            ledger.iter().filter(is_awaited).all(|sent| sent.arrivals > 0).then_some(())
        };
        eventually("every confirmed message has arrived", all_came).await;
        let audit = eventually("the audit queue is read", async || read_audit(self.addresses[0]).await.ok()).await;

        let mut ledger = self.ledger.lock().unwrap();
        audit.into_iter().for_each(|id| ledger[id].audited += 1);
        for (id, sent) in ledger.iter().enumerate() {
            assert!(sent.early_by.is_zero(), "message {id} came early: {sent:?}");
            assert!(sent.audited <= 1 && sent.first_arrivals <= 1, "message {id} was queued twice: {sent:?}");
            assert!(sent.fate != Fate::Confirmed || sent.audited == 1, "message {id} was lost: {sent:?}");
            assert_eq!(sent.audited, ledger[sent.with].audited, "the transaction of message {id} was split: {sent:?}");
            let arrivals = sent.arrivals + sent.audited;
            assert!(sent.fate != Fate::Cancelled || arrivals == 0, "message {id} came despite its cancel: {sent:?}");
        }
        let [confirmed, cancelled, unknown] = [Fate::Confirmed, Fate::Cancelled, Fate::Unknown]
            .map(|fate| ledger.iter().filter(|sent| sent.fate == fate).count());
        println!("{confirmed} confirmed, {cancelled} cancelled, {unknown} without an answer");
        assert!(confirmed > 0);
    }
}
