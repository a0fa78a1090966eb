//! One step of a run: connect the publishers and consumers, and drive them from one event loop until all is done.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::{Events, Poll, Token};

use super::batch::{Cargo, Framing};
use super::consumer::{Consumer, subscribe};
use super::feed::Feed;
use super::ledger::Ledger;
use super::links::{self, LinkConsumer, LinkPublisher};
use super::progress::Mark;
use super::publisher::Publisher;
use super::pulse::{self, Pulse};
use crate::client::{Broker, Connection};
use crate::monitor::{CpuTimes, Monitor, TICK};
use crate::results::abbreviate;
use crate::shape::{Limit, Shape, Timing};
use crate::topology::{Share, Topology};

/// How long consumers keep listening after the last message, in case a repeat follows it.
const LINGER: Duration = Duration::from_millis(100);

/// Who takes part in a step.
#[derive(Clone, Copy, PartialEq)]
pub enum Roles {
    Publish(Cargo),
    Consume,
    Both,
}

pub struct Step<'a> {
    pub broker: &'a Broker,
    pub shape: &'a Shape,
    pub topology: &'a Topology,
    pub roles: Roles,
}

pub struct Outcome {
    pub start_ns: u64,
    pub confirmed: u64,
    pub last_confirm_ns: u64,
    /// Where the first and the last tenth of the confirms begin and end.
    pub tenths: [(Mark, Mark); 2],
    pub cpu_before: CpuTimes,
    pub cpu_after: CpuTimes,
    pub pulse: Option<Pulse>,
}

enum Role {
    Publisher(Publisher),
    Consumer(Consumer),
    LinkPublisher(LinkPublisher),
    LinkConsumer(LinkConsumer),
    Pulse(Pulse),
}

struct Client {
    connection: Connection,
    role: Role,
}

impl Step<'_> {
    /// Returns once all is confirmed and, if there are consumers, all has arrived or the rest has to count as lost.
    pub fn run(&self, ledger: &mut Ledger, monitor: &mut Monitor) -> Result<Outcome> {
        let stalled = self.connect_stalled(monitor)?;
        let mut clients = self.connect(ledger, monitor)?;
        let poll = Poll::new()?;
        for (index, client) in clients.iter_mut().enumerate() {
            client.connection.register(poll.registry(), Token(index))?;
        }
        let frame_max = clients.iter().map(|client| client.connection.frame_max).min().unwrap_or_default();
        let framing = if self.broker.uses_links { Framing::Transfers } else { Framing::Content { frame_max } };
        let cpu_before = monitor.cpu_times();
        let feed = match self.roles {
            Roles::Publish(cargo) => Feed::new(self.shape, self.topology, cargo, framing, ledger),
            Roles::Both => Feed::new(self.shape, self.topology, Cargo::Messages, framing, ledger),
            Roles::Consume => {
                let nothing = Shape { limit: Limit::count(0), size: 0, size_spread: 0, ..self.shape.clone() };
                Feed::new(&nothing, self.topology, Cargo::Messages, framing, ledger)
            }
        };
        let mut pump =
            Pump { step: self, poll, events: Events::with_capacity(1_024), clients, feed, stalled, turns: 0 };
        pump.run(ledger, monitor)?;

        let mut outcome = Outcome {
            start_ns: pump.feed.quota.start_ns,
            confirmed: pump.feed.progress.latest.count,
            last_confirm_ns: pump.feed.progress.latest.at_ns,
            tenths: pump.feed.progress.tenths(),
            cpu_before,
            cpu_after: monitor.cpu_times(),
            pulse: None,
        };
        // The pulse is last in the list, and goes first because nobody sends its heartbeats any more.
        for client in pump.clients.into_iter().rev() {
            if let Role::Pulse(mut pulse) = client.role {
                pulse.hear(ledger.now_ns());
                outcome.pulse = Some(pulse);
            }
            client.connection.close()?;
        }
        Ok(outcome)
    }

    fn consumes(&self) -> bool {
        matches!(self.roles, Roles::Consume | Roles::Both)
    }

    fn open(&self, heartbeat_seconds: u16, monitor: &mut Monitor) -> Result<Connection> {
        monitor.tick(|| "connecting".to_owned())?;
        Connection::open(self.broker, heartbeat_seconds, self.shape.timeout)
    }

    fn open_for_load(&self, monitor: &mut Monitor) -> Result<Connection> {
        monitor.tick(|| "connecting".to_owned())?;
        let connection = Connection::open_for_load(self.broker, self.shape.timeout)?;
        if self.broker.uses_links {
            links::check_shape(self.shape, connection.frame_max)?;
        }
        Ok(connection)
    }

    fn connect(&self, ledger: &Ledger, monitor: &mut Monitor) -> Result<Vec<Client>> {
        let shape = self.shape;
        let consumers = if self.consumes() { shape.consumers() } else { 0 };
        let publishers = if self.roles == Roles::Consume { 0 } else { shape.publishers() };
        let mut clients = Vec::new();
        for number in 0..consumers {
            let mut connection = self.open_for_load(monitor)?;
            let queues = Share::new(number, consumers, shape.queues);
            if self.broker.uses_links {
                let consumer = LinkConsumer::start(&mut connection, shape, self.topology, queues)?;
                clients.push(Client { connection, role: Role::LinkConsumer(consumer) });
                continue;
            }
            let consumer = Consumer::start(&mut connection, shape, self.topology, queues)?;
            // Draining starts with the clock. Otherwise the consumers are in place before the first publish.
            if self.roles == Roles::Both && !shape.get {
                connection.await_replies(queues.count as usize)?;
            }
            clients.push(Client { connection, role: Role::Consumer(consumer) });
        }
        for number in 0..publishers {
            let mut connection = self.open_for_load(monitor)?;
            let targets = Share::new(number, publishers, self.topology.targets());
            let role = match self.broker.uses_links {
                true => Role::LinkPublisher(LinkPublisher::start(&mut connection, shape, self.topology, targets)?),
                false => Role::Publisher(Publisher::start(&mut connection, shape, targets)?),
            };
            clients.push(Client { connection, role });
        }
        if matches!(shape.timing, Timing::Storm(_)) {
            let connection = self.open(pulse::INTERVAL_SECONDS, monitor)?;
            clients.push(Client { connection, role: Role::Pulse(Pulse::new(ledger.now_ns())) });
        }
        Ok(clients)
    }

    /// Consumers that never read. What the broker gave them must reach the others once they hang up.
    fn connect_stalled(&self, monitor: &mut Monitor) -> Result<Vec<Connection>> {
        let count = if self.roles == Roles::Both { self.shape.stalled_consumers } else { 0 };
        let connect = |number| {
            let mut connection = self.open(0, monitor)?;
            let queues = Share::new(number, count, self.shape.queues);
            subscribe(&mut connection, self.topology, queues);
            connection.await_replies(queues.count as usize)?;
            Ok(connection)
        };
        (0..count).map(connect).collect()
    }
}

/// The event loop of a step.
struct Pump<'a> {
    step: &'a Step<'a>,
    poll: Poll,
    events: Events,
    clients: Vec<Client>,
    feed: Feed,
    stalled: Vec<Connection>,
    turns: usize,
}

impl Pump<'_> {
    fn run(&mut self, ledger: &mut Ledger, monitor: &mut Monitor) -> Result<()> {
        let timeout_ns = self.step.shape.timeout.as_nanos() as u64;
        let mut wait = Duration::ZERO;
        let (mut next_tick_ns, mut end_ns) = (0, None);
        let (mut progress, mut progress_ns) = (0, ledger.now_ns());
        loop {
            let busy = self.turn(wait, ledger)?;
            let now_ns = ledger.now_ns();
            if monitor.is_dismissed() {
                self.feed.quota.end(now_ns);
            }
            let (quota, confirmed) = (&self.feed.quota, self.feed.progress.latest.count);
            let (spent, unconfirmed) = (quota.is_spent(now_ns), quota.issued - confirmed);
            if spent {
                self.stalled.clear();
            }
            if spent && unconfirmed == 0 && !self.step.consumes() {
                return Ok(());
            }
            if spent && unconfirmed == 0 && ledger.missing() == 0 {
                let end_ns = *end_ns.get_or_insert(now_ns + LINGER.as_nanos() as u64);
                if now_ns >= end_ns {
                    return Ok(());
                }
            }
            if progress != quota.issued + confirmed + ledger.arrived {
                (progress, progress_ns) = (quota.issued + confirmed + ledger.arrived, now_ns);
            }
            if now_ns > progress_ns + timeout_ns && end_ns.is_none() {
                ensure!(unconfirmed == 0, "{unconfirmed} publishes were not confirmed within --timeout");
                ensure!(spent, "the broker took no publish within --timeout");
                if now_ns > ledger.last_due_ns.saturating_add(timeout_ns) {
                    return Ok(());
                }
            }
            wait = match quota.next_ns().saturating_sub(now_ns) {
                _ if busy => Duration::ZERO,
                // With nothing to pace, a publisher that could not write waits for the broker.
                0 if self.step.shape.rate == 0 => TICK,
                _ if spent => TICK,
                nanos => Duration::from_nanos(nanos).clamp(Duration::from_millis(1), TICK),
            };
            if now_ns >= next_tick_ns {
                next_tick_ns = now_ns + TICK.as_nanos() as u64;
                monitor.tick(|| self.status(ledger, now_ns))?;
                let now = Instant::now();
                self.clients.iter_mut().try_for_each(|client| client.connection.beat(now).map(drop))?;
            }
        }
    }

    /// Gives each client one read and one write. Returns whether there is more to do without waiting.
    fn turn(&mut self, wait: Duration, ledger: &mut Ledger) -> Result<bool> {
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            other => other?,
        }
        for event in &self.events {
            self.clients[event.token().0].connection.note(event);
        }
        // Under a rate limit the first publisher takes all that is allowed, so each must be first in its turn.
        self.turns += 1;
        let first = if self.step.shape.rate == 0 { 0 } else { self.turns % self.clients.len() };
        let (back, front) = self.clients.split_at_mut(first);
        let mut busy = false;
        for Client { connection, role } in front.iter_mut().chain(back) {
            match role {
                Role::Publisher(publisher) => {
                    busy |= publisher.turn(connection, &mut self.feed, ledger, self.step.topology)?;
                }
                Role::Consumer(consumer) => consumer.turn(connection, ledger)?,
                Role::LinkPublisher(publisher) => busy |= publisher.turn(connection, &mut self.feed, ledger)?,
                Role::LinkConsumer(consumer) => consumer.turn(connection, ledger)?,
                Role::Pulse(pulse) => {
                    if connection.is_readable() && connection.read_heartbeats()? {
                        pulse.hear(ledger.now_ns());
                    }
                }
            }
            busy |= connection.is_readable();
        }
        Ok(busy)
    }

    fn status(&self, ledger: &Ledger, now_ns: u64) -> String {
        let seconds = (now_ns - self.feed.quota.start_ns) as f64 / 1e9;
        let (confirmed, arrived) =
            (abbreviate(self.feed.progress.latest.count as f64), abbreviate(ledger.arrived as f64));
        format!("{seconds:.0} s, {confirmed} confirmed, {arrived} arrived")
    }
}
