//! The queues, the exchange and the bindings of one run, under names that no other run has.
//!
//! A publisher picks a *target* by the number at the end of its routing key: a queue, a binding of the topic
//! exchange, or a key to be hashed. With a TTL, messages enter a waiting queue that dead-letters into the one that is consumed.

use anyhow::{Result, ensure};
use duemq_wire::{Method, Table, TableBuf, Value};

use crate::client::Connection;
use crate::monitor::Monitor;
use crate::shape::{HashType, Routing, Shape, Timing};

/// The digits of a target's number.
pub const TARGET_DIGITS: usize = 6;

/// Requests sent before their answers are read: few enough for the answers to fit in the socket's buffer.
const PIPELINE: u32 = 100;

const HASHED_KEYS: u32 = 10_000;

const PREFIX_DIGITS: usize = 10;

pub struct Topology {
    /// The start of every name.
    pub prefix: String,
    routing: Routing,
    timing: Timing,
    queues: u32,
    priorities: u8,
}

impl Topology {
    pub fn new(shape: &Shape) -> Self {
        let prefix = shape.reuse.clone().unwrap_or_else(random_prefix);
        Self {
            prefix,
            routing: shape.routing,
            timing: shape.timing,
            queues: shape.queues,
            priorities: shape.priorities,
        }
    }

    fn has_waiting_queues(&self) -> bool {
        matches!(self.timing, Timing::QueueTtl(_) | Timing::MessageTtl(_) | Timing::DueTtls(_))
    }

    /// The exchange to publish to. It is the default exchange where that will do.
    pub fn exchange(&self) -> &str {
        if self.routing == Routing::Direct && !self.timing.is_delay() { "" } else { &self.prefix }
    }

    /// Where a message with this routing key goes in AMQP 1.0. Neither needs an escape.
    pub fn address(&self, key: &str) -> String {
        match self.exchange() {
            "" => format!("/queues/{key}"),
            exchange => format!("/exchanges/{exchange}/{key}"),
        }
    }

    pub fn targets(&self) -> u32 {
        match self.routing {
            Routing::Topic { bindings, .. } => bindings,
            Routing::Hash(_) => HASHED_KEYS,
            Routing::Direct | Routing::Fanout => self.queues,
        }
    }

    fn bindings(&self) -> u32 {
        if let Routing::Hash(_) = self.routing { self.queues } else { self.targets() }
    }

    /// A queue that consumers read.
    pub fn queue(&self, number: u32) -> String {
        format!("{}-q{number:0TARGET_DIGITS$}", self.prefix)
    }

    /// The queue that a target's messages enter first.
    fn entry_queue(&self, target: u32) -> String {
        let number = target % self.queues;
        if self.has_waiting_queues() {
            format!("{}-w{number:0TARGET_DIGITS$}", self.prefix)
        } else {
            self.queue(number)
        }
    }

    /// A routing key up to its target's number.
    pub fn key_stem(&self) -> String {
        match self.routing {
            Routing::Topic { words, .. } => "k.".repeat(words as usize - 1),
            _ => format!("{}-{}", self.prefix, if self.has_waiting_queues() { 'w' } else { 'q' }),
        }
    }

    pub fn routing_key(&self, target: u32) -> String {
        format!("{}{target:0TARGET_DIGITS$}", self.key_stem())
    }

    /// In a topic pattern, every second word is a wildcard and only the last word decides. Hashed queues weigh alike.
    fn binding_key(&self, target: u32) -> String {
        let stem = match self.routing {
            Routing::Hash(_) => return "1".into(),
            Routing::Topic { words, .. } => (1..words).map(|word| if word % 2 == 0 { "*." } else { "k." }).collect(),
            _ => self.key_stem(),
        };
        format!("{stem}{target:0TARGET_DIGITS$}")
    }

    pub fn declare(&self, connection: &mut Connection, monitor: &mut Monitor) -> Result<()> {
        if !self.exchange().is_empty() {
            self.declare_exchange(connection)?;
        }
        pipeline(connection, self.queues, monitor, "declaring queues", |connection, number| {
            if self.has_waiting_queues() {
                connection.send(declare_queue(&self.queue(number), self.queue_arguments().as_table()));
            }
            self.send_entry_queue(connection, number);
            1 + usize::from(self.has_waiting_queues())
        })?;
        pipeline(connection, self.bindings(), monitor, "binding", |connection, target| {
            self.send_binding(connection, target)
        })
    }

    /// Sends the declaration and the binding of a target's queue again, and returns how many answers will come.
    pub fn redeclare(&self, connection: &mut Connection, target: u32) -> usize {
        self.send_entry_queue(connection, target);
        1 + self.send_binding(connection, target)
    }

    fn declare_exchange(&self, connection: &mut Connection) -> Result<()> {
        let mut kind: &[u8] = match self.routing {
            Routing::Direct => b"direct",
            Routing::Fanout => b"fanout",
            Routing::Topic { .. } => b"topic",
            Routing::Hash(HashType::Consistent) => b"x-consistent-hash",
            Routing::Hash(HashType::Modulus) => b"x-modulus-hash",
        };
        let mut arguments = TableBuf::default();
        if self.timing.is_delay() {
            arguments.push("x-delayed-type", Value::Text(kind));
            kind = b"x-delayed-message";
        }
        connection.call(Method::ExchangeDeclare {
            exchange: self.exchange().as_bytes(),
            kind,
            passive: false,
            durable: true,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: arguments.as_table(),
        })
    }

    fn queue_arguments(&self) -> TableBuf {
        match self.priorities {
            0 => TableBuf::default(),
            most => TableBuf::default().with("x-max-priority", Value::I32(most.into())),
        }
    }

    fn send_entry_queue(&self, connection: &mut Connection, target: u32) {
        let mut arguments = self.queue_arguments();
        if self.has_waiting_queues() {
            arguments.push("x-dead-letter-exchange", Value::Text(b""));
            arguments.push("x-dead-letter-routing-key", Value::Text(self.queue(target % self.queues).as_bytes()));
        }
        if let Timing::QueueTtl(ms) = self.timing {
            arguments.push("x-message-ttl", Value::I64(ms as i64));
        }
        connection.send(declare_queue(&self.entry_queue(target), arguments.as_table()));
    }

    fn send_binding(&self, connection: &mut Connection, target: u32) -> usize {
        if self.exchange().is_empty() {
            return 0;
        }
        connection.send(Method::QueueBind {
            queue: self.entry_queue(target).as_bytes(),
            exchange: self.exchange().as_bytes(),
            routing_key: self.binding_key(target).as_bytes(),
            no_wait: false,
            arguments: Table::EMPTY,
        });
        1
    }

    pub fn purge(&self, connection: &mut Connection) -> Result<u64> {
        (0..self.queues).try_fold(0, |purged, number| {
            connection.send(Method::QueuePurge { queue: self.queue(number).as_bytes(), no_wait: false });
            connection.await_method(|method| match method {
                Method::QueuePurgeOk { message_count } => Some(purged + u64::from(message_count)),
                _ => None,
            })
        })
    }

    /// Deletes everything, the exchange first so that nothing held falls due without a route.
    pub fn delete(&self, connection: &mut Connection, monitor: &mut Monitor) -> Result<()> {
        if !self.exchange().is_empty() {
            let exchange = self.exchange().as_bytes();
            connection.call(Method::ExchangeDelete { exchange, if_unused: false, no_wait: false })?;
        }
        pipeline(connection, self.queues, monitor, "deleting queues", |connection, number| {
            connection.send(delete_queue(&self.entry_queue(number)));
            if self.has_waiting_queues() {
                connection.send(delete_queue(&self.queue(number)));
            }
            1 + usize::from(self.has_waiting_queues())
        })
    }
}

fn random_prefix() -> String {
    format!("perf-{:0PREFIX_DIGITS$x}", fastrand::u64(..1 << (4 * PREFIX_DIGITS)))
}

/// Reads a prefix as `--keep` prints it.
pub fn parse_prefix(text: &str) -> Result<String> {
    let prefix = text.trim_end_matches('*');
    let valid = prefix.strip_prefix("perf-").is_some_and(|digits| digits.len() == PREFIX_DIGITS);
    ensure!(valid, "expected the name that --keep printed, such as perf-0123456789");
    Ok(prefix.to_owned())
}

pub fn declare_queue<'a>(name: &'a str, arguments: Table<'a>) -> Method<'a> {
    Method::QueueDeclare {
        queue: name.as_bytes(),
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments,
    }
}

pub fn delete_queue(name: &str) -> Method<'_> {
    Method::QueueDelete { queue: name.as_bytes(), if_unused: false, if_empty: false, no_wait: false }
}

/// Calls `send` for each number below `count`, and waits for as many answers as it says will come.
fn pipeline(
    connection: &mut Connection,
    count: u32,
    monitor: &mut Monitor,
    activity: &str,
    send: impl Fn(&mut Connection, u32) -> usize,
) -> Result<()> {
    for first in (0..count).step_by(PIPELINE as usize) {
        monitor.tick(|| format!("{activity}: {first} of {count}"))?;
        let answers = (first..count.min(first + PIPELINE)).map(|number| send(connection, number)).sum();
        connection.await_replies(answers)?;
    }
    Ok(())
}

/// The queues or targets that fall to one of several clients. If there are too few, clients share them.
#[derive(Clone, Copy)]
pub struct Share {
    first: u32,
    step: u32,
    pub count: u32,
}

impl Share {
    pub fn new(client: u32, clients: u32, total: u32) -> Self {
        let first = client % total;
        Self { first, step: clients, count: (total - first).div_ceil(clients) }
    }

    /// Goes round the share for ever.
    #[inline]
    pub fn nth(&self, turn: u64) -> u32 {
        if self.count == 1 { self.first } else { self.first + (turn % u64::from(self.count)) as u32 * self.step }
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        (0..self.count).map(move |turn| self.nth(turn.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(clients: u32, total: u32) -> Vec<Vec<u32>> {
        (0..clients).map(|client| Share::new(client, clients, total).iter().collect()).collect()
    }

    #[test]
    fn every_queue_and_every_client_has_a_share() {
        assert_eq!(shares(2, 5), [vec![0, 2, 4], vec![1, 3]]);
        assert_eq!(shares(3, 2), [[0], [1], [0]]);
    }
}
