//! One seeded run: steps, disk work in a random order, faults and crashes, and at the end a drain.
//!
//! The model is kept as it stood when each batch was closed. After a crash the broker says which batch it has
//! recovered. That must cover all that clients were told, and the broker must then agree with that model.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use duemq_core::{Config, ConnectionId, Statistics};
use duemq_store::BatchIndex;
use duemq_wire::Method;
use fastrand::Rng;

use crate::client::Client;
use crate::comparison::{Awaited, Promises, compare_contents, compare_counts, follow_jitter, follow_retries};
use crate::disk::{Disk, Syncs};
use crate::faults::{move_any_work, recover};
use crate::interpreter::{self, Interpreter, LINKED};
use crate::link_client::LinkClient;
use crate::model::*;
use crate::node::{Node, START};
use crate::replicas::Replicas;
use crate::requests;
use crate::totals::Totals;
use crate::workload::Workload;

mod drain;
mod restart;

/// A fault that the broker cannot survive. It shows that the checks can fail.
#[derive(Clone, Copy, Debug)]
pub enum Sabotage {
    Ignore(Syncs),
    /// At a crash, the newest batch loses all its records, or the later ones, and still looks whole.
    DropRecords,
    SplitRecords,
    /// The broker is told of twice the delivery rates that the model has.
    DoubleRates,
    /// It is not told the last date of a repeat.
    ExtendRepeats,
    /// It is told that delays with jitter are a millisecond shorter.
    ShortenJittered,
}

impl Sabotage {
    fn misstate(self, request: &mut Request) {
        match (self, request) {
            (Self::DoubleRates, Request::DeclareQueue(_, Settings { bounds: Bounds { rate: Some(rate), .. }, .. })) => {
                *rate *= 2;
            }
            (Self::ExtendRepeats, Request::Send { publishes, .. }) => {
                publishes.iter_mut().for_each(|publish| publish.until = None);
            }
            (Self::ShortenJittered, Request::Send { publishes, .. }) => {
                for publish in publishes {
                    if let Publish { when: When::After(delay @ 2..), jitter: Some(_), .. } = publish {
                        *delay -= 1;
                    }
                }
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub sabotage: Option<Sabotage>,
    /// Prints each step.
    pub trace: bool,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub message: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { seed, message } = self;
        write!(f, "seed {seed} failed: {message}\nSee its steps with: cargo run -p duemq-sim -- {seed}")
    }
}

/// Runs one seed, and adds what it did to `totals`.
pub fn simulate(seed: u64, options: Options, totals: &mut Totals) -> Result<(), Failure> {
    catch_unwind(AssertUnwindSafe(|| Simulation::new(seed, options, totals).run())).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Failure { seed, message: text.unwrap_or("a panic").to_owned() }
    })
}

struct Simulation<'t> {
    rng: Rng,
    options: Options,
    totals: &'t mut Totals,
    workload: Workload,
    /// The one that serves clients.
    node: Node,
    replicas: Replicas,
    /// Out of 8, how many reads have to wait.
    misses: u8,
    model: Model,
    /// The model at the close of each batch that a recovery could end with.
    history: BTreeMap<BatchIndex, Model>,
    clients: Vec<(Client, Awaited)>,
    /// Connections that wait for their last answers.
    leaving: Vec<(Client, Awaited)>,
    /// Whether a client speaks AMQP 1.0, and those of the connections that do.
    has_links: bool,
    interpreters: BTreeMap<ConnectionId, Interpreter>,
    promises: Promises,
    /// A node keeps them from its earlier terms as the leader.
    statistics_at_start: Statistics,
}

fn config(rng: &mut Rng) -> Config {
    let mut config = Node::small_config();
    // No client sends heartbeats, and one of AMQP 1.0 cannot turn them down.
    config.limits.heartbeat = 0;
    let sizes = &mut config.sizes;
    sizes.log_step = 4096 * rng.u64(1..4);
    sizes.leaf = 64 << rng.u8(..6);
    sizes.cache = 256 << rng.u8(..12);
    sizes.manifest = 64 << rng.u8(..8);
    sizes.filters = 256 << rng.u8(..8);
    sizes.fan_in = rng.usize(2..5);
    sizes.small_extent = 256 << rng.u8(..6);
    sizes.large_extent = sizes.small_extent << rng.u8(1..6);
    sizes.delay_seconds = rng.u64(1..5);
    config
}

impl<'t> Simulation<'t> {
    fn new(seed: u64, options: Options, totals: &'t mut Totals) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = Disk::new(rng.u64(..));
        let (config, is_cluster) = (config(&mut rng), options.sabotage.is_none() && rng.bool());
        let open = if is_cluster { Node::open_replica } else { Node::open };
        let (mut node, crashes) = recover(open, &disk, &config, START, &mut rng);
        totals.add_crashes_in_recovery(crashes);
        if is_cluster {
            node.promote(None, 1);
        }
        let (replicas, misses) = (Replicas::new(&config, rng.fork()), rng.u8(1..=8));
        if let Some(Sabotage::Ignore(syncs)) = options.sabotage {
            disk.ignore(syncs);
        }
        let (model, workload) = (Model::new(node.epoch_ms()), Workload::new(rng.fork()));
        let history = BTreeMap::from([(BatchIndex::default(), model.clone())]);
        let (clients, leaving, promises, statistics_at_start) = Default::default();
        Self {
            rng,
            options,
            totals,
            workload,
            node,
            replicas,
            misses,
            model,
            history,
            clients,
            leaving,
            has_links: seed % 2 == 1,
            interpreters: BTreeMap::new(),
            promises,
            statistics_at_start,
        }
    }

    fn run(mut self) {
        self.clients = (0..CLIENTS).map(|client| self.connect(client)).collect();
        let (crash_odds, checkpoint_odds) = (4 << self.rng.u8(..5), 2 << self.rng.u8(..4));
        let disk_speed = self.rng.u32(2..8);
        for _ in 0..self.rng.u32(200..800) {
            self.workload.received = std::array::from_fn(|client| self.clients[client].1.last_tag);
            if let Some(step) = self.workload.next(&self.model) {
                self.take(&if self.has_links { interpreter::adapt(step) } else { step });
            }
            if self.rng.u32(..checkpoint_odds) == 0 {
                self.node.core_mut().request_checkpoint();
            }
            if self.rng.u8(..16) == 0 {
                self.node.disk.fill_after(self.rng.bool().then(|| self.rng.u32(..10)));
            }
            (0..self.rng.u32(..disk_speed)).for_each(|_| self.work());
            self.replicas.play(self.node.committed(), self.totals);
            if self.rng.u32(..crash_odds) == 0 && !self.restart() {
                self.totals.cut_short += 1;
                return;
            }
        }
        self.drain();
        self.count_traffic();
    }

    fn trace(&self, event: std::fmt::Arguments) {
        if self.options.trace {
            println!("{:>4} at {}: {event}", self.model.step, self.model.now);
        }
    }

    fn connect(&mut self, client: usize) -> (Client, Awaited) {
        if self.has_links && client == LINKED {
            let (connection, interpreter) = Interpreter::connect(&mut self.node);
            self.interpreters.insert(connection.0, interpreter);
            return (connection, Awaited::default());
        }
        let connection = Client::connect(&mut self.node);
        // After a restart, ids are used again.
        self.interpreters.remove(&connection.0);
        let mode = if client == TRANSACTOR { Method::TxSelect } else { Method::ConfirmSelect { no_wait: true } };
        connection.send(&mut self.node, mode);
        connection.read(&mut self.node);
        (connection, Awaited::default())
    }

    /// Takes a step in both the model and the broker, unless its outcome is not promised. Says whether it did.
    fn take(&mut self, step: &Step) -> bool {
        let shift = match *step {
            Step::Wait { micros } => micros as i64,
            Step::SetClockBy { ms } => ms * 1000,
            _ => 0,
        };
        let next =
            self.model.after(step, Duration::from_micros((self.node.time.system.as_micros() as i64 + shift) as u64));
        if next.outcome.is_undecided {
            return false;
        }
        if !self.node.core().may_publish() {
            self.flush();
        }
        self.finish_reads();
        self.model = next;
        self.set_misses(self.model.outcome.races_with_reads);
        self.totals.shared_deliveries += self.model.outcome.shared_deliveries;
        self.totals.paced_deliveries += self.model.outcome.paced_deliveries;
        self.totals.ends_by_date += self.model.outcome.ends_by_date;
        self.trace(format_args!("{step:?}"));
        self.totals.steps += 1;
        for expected in std::mem::take(&mut self.model.outcome.expected) {
            self.clients[expected.client].1.push(expected);
        }
        match *step {
            Step::Request(client, ref request) => self.request(client, request),
            Step::Order(order) => requests::give_order(&mut self.node, order),
            Step::Wait { micros } => {
                self.node.jump(Duration::from_micros(micros));
                self.replicas.jump(Duration::from_micros(micros));
            }
            Step::SetClockBy { .. } => self.node.step_clock(shift),
        }
        let is_thorough = self.rng.u8(..8) == 0;
        self.catch_up(is_thorough);
        // If a crash hid a step back, broker time would go on from a moment that only the broker knows.
        if shift < 0 {
            self.flush();
        }
        true
    }

    fn request(&mut self, client: usize, request: &Request) {
        let mut told = request.clone();
        self.options.sabotage.inspect(|sabotage| sabotage.misstate(&mut told));
        let (connection, mut frames) = (self.clients[client].0, requests::frames(client, &told));
        if let Some(interpreter) = self.interpreters.get_mut(&connection.0) {
            frames = interpreter.translate(&frames);
        }
        let (first, second) = frames.split_at(if self.rng.bool() { self.rng.usize(..=frames.len()) } else { 0 });
        if matches!(request, Request::Reconnect { politely: false }) {
            connection.vanish(&mut self.node);
        } else {
            connection.write(&mut self.node, first);
            connection.write(&mut self.node, second);
            // If a merge replaced what a commit has read, its dead letters could be put off and lose their order.
            while client == TRANSACTOR && self.node.finish_read() {}
            self.finish_reads();
        }
        if let Request::Reconnect { politely } = *request {
            let new = self.connect(client);
            let old = std::mem::replace(&mut self.clients[client], new);
            self.leaving.extend(politely.then_some(old));
        }
    }

    /// Gives the broker turns until nothing moves, and compares.
    fn catch_up(&mut self, is_thorough: bool) {
        for turn in 0.. {
            assert!(turn < 100_000, "the broker does not come to rest");
            let before = self.node.core().work();
            self.node.turn();
            if self.node.is_reading() {
                (0..self.rng.u8(..4)).for_each(|_| _ = self.finish_read());
            } else if turn > 0 && self.node.core().work() == before {
                break;
            }
        }
        self.totals.jittered += follow_jitter(&self.node, &mut self.model);
        follow_retries(&mut self.node, &mut self.model);
        compare_counts(&self.node, &self.model);
        if is_thorough {
            compare_contents(&mut self.node, &self.model, 3 << self.rng.u8(..5));
        }
        self.listen();
    }

    fn set_misses(&self, races_with_reads: bool) {
        self.node.disk.set_misses(if races_with_reads { 0 } else { self.misses });
    }

    /// A batch, a checkpoint or a merge may overtake it. Says whether there was one.
    fn finish_read(&mut self) -> bool {
        if self.node.is_reading() && self.rng.u8(..4) == 0 {
            move_any_work(&mut self.node, &mut self.rng, self.totals);
        }
        self.node.finish_read()
    }

    fn finish_reads(&mut self) {
        while self.finish_read() {}
    }

    fn listen(&mut self) {
        for (connection, awaited) in self.clients.iter_mut().chain(&mut self.leaving) {
            let Some(interpreter) = self.interpreters.get_mut(&connection.0) else {
                connection.read(&mut self.node).iter().for_each(|reply| awaited.check(reply, &mut self.promises));
                continue;
            };
            for heard in LinkClient(*connection).read(&mut self.node) {
                self.totals.link_deliveries += u64::from(interpreter.check(&heard, awaited, &mut self.promises));
            }
        }
        // One that waits too long for the disk is dropped.
        let sessions = self.node.broker.sessions();
        let done =
            self.leaving.extract_if(.., |(it, awaited)| awaited.first().is_none() || sessions.get(it.0).is_none());
        Vec::from_iter(done).into_iter().for_each(|(it, _)| it.vanish(&mut self.node));
    }

    fn start_work(&mut self) {
        if let Some((index, records)) = self.node.start_work() {
            self.replicas.append(index, records, self.node.core().state());
            self.trace(format_args!("closed batch {}", index.0));
            self.history = self.history.split_off(&self.node.committed());
            self.history.insert(index, self.model.clone());
        }
    }

    /// Moves any one piece of disk work on.
    fn work(&mut self) {
        self.start_work();
        move_any_work(&mut self.node, &mut self.rng, self.totals);
        self.listen();
    }

    /// Does the disk work that the broker asks for. Then no client may be left waiting.
    fn flush(&mut self) {
        self.node.disk.fill_after(None);
        self.start_work();
        while self.node.work_count() > 0 {
            self.work();
            self.start_work();
        }
        for (_, awaited) in self.clients.iter().chain(&self.leaving) {
            assert!(awaited.first().is_none(), "a client never got {:?}", awaited.first());
        }
    }

    fn count_traffic(&mut self) {
        self.totals.take_finished(&mut self.node);
        let (statistics, before) = (self.node.core().statistics(), &self.statistics_at_start);
        self.totals.deliveries += statistics.delivered.total() - before.delivered.total();
        self.totals.dead_letters +=
            statistics.dead_lettered.iter().sum::<u64>() - before.dead_lettered.iter().sum::<u64>();
        self.totals.releases += statistics.released - before.released;
    }
}
