//! A broker with one client, for scenarios.

use std::time::Duration;

use duemq_core::{ClockReading, Config, Counts, Limits};
use duemq_sim::{Client, Disk, Letter, Node, Reply, START};
use duemq_wire::{Method, Table, TableBuf, Value};

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

pub fn text(text: &str) -> Value<'_> {
    Value::Text(text.as_bytes())
}

pub fn millis(duration: Duration) -> Value<'static> {
    Value::I64(duration.as_millis() as i64)
}

pub fn date(rfc3339: &str) -> u64 {
    duemq_calendar::parse_rfc3339(rfc3339).unwrap() as u64
}

pub fn declaration<'a>(queue: &'a str, durable: bool, arguments: Table<'a>) -> Method<'a> {
    let (queue, passive, exclusive, auto_delete, no_wait) = (queue.as_bytes(), false, false, false, true);
    Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments }
}

pub fn subscription(queue: &str, no_ack: bool) -> Method<'_> {
    let (no_local, exclusive, no_wait, arguments) = (false, false, true, Table::EMPTY);
    Method::BasicConsume { queue: queue.as_bytes(), consumer_tag: b"", no_local, no_ack, exclusive, no_wait, arguments }
}

pub struct Stage {
    pub node: Node,
    pub client: Client,
}

/// Each has the durable queue `q`.
impl Stage {
    pub fn new() -> Self {
        Self::of(Node::new(Node::small_config()))
    }

    pub fn leading() -> Self {
        Self::of(Node::leading(Node::small_config()))
    }

    pub fn at(rfc3339: &str) -> Self {
        let time = ClockReading { system: Duration::from_millis(date(rfc3339)), ..START };
        Self::of(Node::open(Disk::new(0), Node::small_config(), time).unwrap())
    }

    pub fn limited(limits: Limits) -> Self {
        Self::of(Node::new(Config { limits, ..Node::small_config() }))
    }

    pub fn of(mut node: Node) -> Self {
        let mut stage = Self { client: Client::connect(&mut node), node };
        stage.declare("q", &[]);
        stage
    }
}

impl Stage {
    pub fn restart(self, change: impl FnOnce(&mut ClockReading)) -> Self {
        Self::of(self.node.restart(change))
    }

    pub fn replies(&mut self) -> Vec<Reply> {
        self.node.settle();
        self.client.read(&mut self.node)
    }

    pub fn call(&mut self, method: Method) -> Vec<Reply> {
        self.client.send(&mut self.node, method);
        self.replies()
    }

    pub fn declare(&mut self, queue: &str, arguments: &[(&str, Value)]) {
        let arguments = arguments.iter().fold(TableBuf::default(), |all, (name, value)| all.with(name, *value));
        self.client.send(&mut self.node, declaration(queue, true, arguments.as_table()));
        self.node.demand_sync();
        assert!(self.replies().is_empty());
    }

    pub fn bind_to_fanout(&mut self, queue: &str) {
        let (queue, exchange, arguments) = (queue.as_bytes(), b"amq.fanout", Table::EMPTY);
        self.call(Method::QueueBind { queue, exchange, routing_key: b"", no_wait: false, arguments });
    }

    /// It is on disk afterwards.
    pub fn publish(&mut self, letter: &Letter) -> Vec<Reply> {
        self.client.publish(&mut self.node, letter);
        self.node.demand_sync();
        self.replies()
    }

    pub fn pass(&mut self, duration: Duration) {
        self.node.jump(duration);
        self.node.broker.advance();
        self.node.demand_sync();
        self.node.settle();
    }

    pub fn counts(&self, queue: &str) -> Counts {
        self.node.queue_id(queue).map_or_else(Counts::default, |id| self.node.core().state().backlog(id).counts())
    }

    pub fn ready(&self, queue: &str) -> u64 {
        self.counts(queue).ready.messages
    }

    /// Takes every message from a queue, and gives the bodies.
    pub fn take_all(&mut self, queue: &str) -> Vec<String> {
        let get = Method::BasicGet { queue: queue.as_bytes(), no_ack: true };
        (0..self.ready(queue)).map(|_| String::from_utf8(self.call(get).remove(0).body).unwrap()).collect()
    }

    /// Nothing reaches `q` until a microsecond before this much time has passed, and then these bodies do.
    #[track_caller]
    pub fn expect_after(&mut self, duration: Duration, bodies: &[&str]) {
        self.pass(duration - Duration::from_micros(1));
        assert_eq!(self.ready("q"), 0, "a message is early");
        self.pass(Duration::from_micros(1));
        assert_eq!(self.take_all("q"), bodies);
    }

    #[track_caller]
    pub fn expect_at(&mut self, rfc3339: &str, bodies: &[&str]) {
        self.expect_after(Duration::from_millis(date(rfc3339)) - self.node.time.system, bodies);
    }
}

#[track_caller]
pub fn assert_refused(replies: &[Reply], code: u16, words: &str) {
    let (real_code, text) = replies.iter().find_map(Reply::refusal).expect("the broker refuses");
    assert!(real_code == code && text.contains(words), "{real_code} {text}");
}
