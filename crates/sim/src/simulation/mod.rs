//! One seeded run: steps, disk work in a random order, faults and crashes, and at the end a drain.
//!
//! The model is kept as it stood when each batch was closed. After a crash the broker says which batch it has
//! recovered. That must cover all that clients were told, and the broker must then agree with that model.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use duemq_core::Config;
use duemq_store::BatchIndex;
use duemq_wire::Method;
use fastrand::Rng;

use crate::client::Client;
use crate::comparison::{Awaited, Promises, compare_contents, compare_counts, follow_retries};
use crate::disk::{Disk, Syncs};
use crate::model::*;
use crate::node::{Node, START};
use crate::workload::Workload;
use crate::{forgery, requests};

mod drain;

/// A fault that the broker cannot survive. It shows that the checks can fail.
#[derive(Clone, Copy, Debug)]
pub enum Sabotage {
    Ignore(Syncs),
    /// At a crash, the newest batch loses all its records, or the later ones, and still looks whole.
    DropRecords,
    SplitRecords,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub sabotage: Option<Sabotage>,
    /// Prints each step.
    pub trace: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub steps: u64,
    pub crashes: u64,
    /// Those of the crashes that interrupted a recovery.
    pub crashes_in_recovery: u64,
    pub writes_without_room: u64,
    pub checkpoints: u64,
    pub merges: u64,
    pub deliveries: u64,
    pub dead_letters: u64,
    pub releases: u64,
    /// Runs that ended early, at a restart whose outcome is not promised.
    pub cut_short: u64,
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
    node: Node,
    model: Model,
    /// The model at the close of each batch that a recovery could end with.
    history: BTreeMap<BatchIndex, Model>,
    clients: Vec<(Client, Awaited)>,
    /// Connections that wait for their last answers.
    leaving: Vec<(Client, Awaited)>,
    promises: Promises,
}

fn config(rng: &mut Rng) -> Config {
    let mut config = Node::small_config();
    let sizes = &mut config.sizes;
    sizes.log_step = 4096 * rng.u64(1..4);
    sizes.leaf = 64 << rng.u8(..6);
    sizes.fan_in = rng.usize(2..5);
    sizes.small_extent = 256 << rng.u8(..6);
    sizes.large_extent = sizes.small_extent << rng.u8(1..6);
    sizes.patience_seconds = rng.u64(1..5);
    config
}

impl<'t> Simulation<'t> {
    fn new(seed: u64, options: Options, totals: &'t mut Totals) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = Disk::new(rng.u64(..));
        let node = recover(&disk, config(&mut rng), START, &mut rng, totals);
        if let Some(Sabotage::Ignore(syncs)) = options.sabotage {
            disk.ignore(syncs);
        }
        let (model, workload) = (Model::new(node.epoch_ms()), Workload::new(rng.fork()));
        let history = BTreeMap::from([(BatchIndex::default(), model.clone())]);
        let (clients, leaving, promises) = Default::default();
        Self { rng, options, totals, workload, node, model, history, clients, leaving, promises }
    }

    fn run(mut self) {
        self.clients = (0..CLIENTS).map(|client| self.connect(client)).collect();
        let (crash_odds, checkpoint_odds) = (4 << self.rng.u8(..5), 2 << self.rng.u8(..4));
        let disk_speed = self.rng.u32(2..8);
        for _ in 0..self.rng.u32(200..800) {
            self.workload.received = std::array::from_fn(|client| self.clients[client].1.last_tag);
            if let Some(step) = self.workload.next(&self.model) {
                self.take(&step);
            }
            if self.rng.u32(..checkpoint_odds) == 0 {
                self.node.broker.request_checkpoint();
            }
            if self.rng.u8(..16) == 0 {
                self.node.disk.fill_after(self.rng.bool().then(|| self.rng.u32(..10)));
            }
            (0..self.rng.u32(..disk_speed)).for_each(|_| self.work());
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
        let connection = Client::connect(&mut self.node);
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
        let next = self.model.after(step, (self.node.time.system.as_micros() as i64 + shift) as u64 / 1000);
        if next.outcome.is_undecided {
            return false;
        }
        if !self.node.broker.may_publish() {
            self.flush();
        }
        self.model = next;
        self.trace(format_args!("{step:?}"));
        self.totals.steps += 1;
        for expected in std::mem::take(&mut self.model.outcome.expected) {
            self.clients[expected.client].1.push(expected);
        }
        match *step {
            Step::Request(client, ref request) => self.request(client, request),
            Step::Order(order) => requests::give_order(&mut self.node, order),
            Step::Wait { micros } => self.node.jump(Duration::from_micros(micros)),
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
        let (connection, frames) = (self.clients[client].0, requests::frames(client, request));
        let (first, second) = frames.split_at(if self.rng.bool() { self.rng.usize(..=frames.len()) } else { 0 });
        if matches!(request, Request::Reconnect { politely: false }) {
            connection.vanish(&mut self.node);
        } else {
            connection.write(&mut self.node, first);
            connection.write(&mut self.node, second);
        }
        if let Request::Reconnect { politely } = *request {
            let new = self.connect(client);
            let old = std::mem::replace(&mut self.clients[client], new);
            self.leaving.extend(politely.then_some(old));
        }
    }

    /// Gives the broker turns until nothing moves, and compares.
    fn catch_up(&mut self, is_thorough: bool) {
        let moves =
            |node: &Node| node.broker.statistics().routed + node.broker.statistics().dead_lettered.iter().sum::<u64>();
        for turn in 0.. {
            let before = moves(&self.node);
            self.node.turn();
            if turn > 0 && moves(&self.node) == before {
                break;
            }
        }
        follow_retries(&mut self.node, &mut self.model);
        compare_counts(&self.node, &self.model);
        if is_thorough {
            compare_contents(&mut self.node, &self.model, 3 << self.rng.u8(..5));
        }
        self.listen();
    }

    fn listen(&mut self) {
        for (connection, awaited) in self.clients.iter_mut().chain(&mut self.leaving) {
            connection.read(&mut self.node).iter().for_each(|reply| awaited.check(reply, &mut self.promises));
        }
        // One that waits too long for the disk is dropped.
        self.leaving.retain(|(it, awaited)| awaited.first().is_some() && self.node.broker.connection(it.0).is_some());
    }

    fn start_work(&mut self) {
        if let Some(index) = self.node.start_work() {
            self.trace(format_args!("closed batch {}", index.0));
            self.history = self.history.split_off(&self.node.broker.last_committed());
            self.history.insert(index, self.model.clone());
        }
    }

    /// Moves any one piece of disk work on.
    fn work(&mut self) {
        self.start_work();
        if let Some(at) = self.rng.choice(0..self.node.work_count())
            && let Err(error) = self.node.move_work(at)
        {
            self.trace(format_args!("{error}"));
            assert!(error.is_disk_full(), "{error}");
            self.totals.writes_without_room += 1;
        }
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

    /// Ends the process in one of several ways, and starts it again. Says whether the run can go on.
    fn restart(&mut self) -> bool {
        let stops = self.rng.u8(..10) == 0
            && (0..CLIENTS).all(|client| self.take(&Step::Request(client, Request::Reconnect { politely: false })));
        let is_clean = stops && self.rng.bool();
        if stops {
            self.clients.drain(..).chain(self.leaving.drain(..)).for_each(|(it, _)| it.vanish(&mut self.node));
            self.node.broker.stop();
        }
        if is_clean {
            self.flush();
            assert!(self.node.broker.has_stopped(), "the broker does not stop");
        } else {
            self.crash();
        }
        let (committed, mut time) = (self.node.broker.last_committed(), self.node.time);
        time.system += self.downtime(is_clean);
        time.steady = Duration::from_micros(self.rng.u64(..1 << 40));
        self.count_traffic();
        let config = self.node.broker.config().clone();
        self.node = recover(&self.node.disk, config, time, &mut self.rng, self.totals);

        let recovered = self.node.broker.last_committed();
        assert!(recovered >= committed, "{committed:?} was committed, and the log ends with {recovered:?}");
        self.history.retain(|index, _| *index == recovered);
        let durable = &self.history[&recovered];
        self.trace(format_args!("recovered batch {}, closed at step {}", recovered.0, durable.step));
        assert!(durable.step >= self.promises.step, "a client was told of step {}, which is lost", self.promises.step);
        self.model = self.model.after_restart(durable, is_clean, &self.promises.seen, self.node.epoch_ms());
        if self.model.outcome.is_undecided {
            return false;
        }
        self.leaving.clear();
        self.clients = (0..CLIENTS).map(|client| self.connect(client)).collect();
        self.catch_up(true);
        true
    }

    /// If possible, one after which the outcome is promised, whichever batch the broker recovers.
    fn downtime(&mut self, is_clean: bool) -> Duration {
        let longest = Duration::from_micros(self.rng.u64(..1000) << self.rng.u8(..16));
        let is_decided = |downtime: &Duration| {
            let date = (self.node.time.system + *downtime).as_millis() as u64;
            let mut candidates = self.history.range(self.node.broker.last_committed()..);
            candidates
                .all(|(_, it)| !self.model.after_restart(it, is_clean, &self.promises.seen, date).outcome.is_undecided)
        };
        [longest, longest / 8].into_iter().find(is_decided).unwrap_or_default()
    }

    /// Each piece of work that is out gets some way. Then the power is cut, or only the process ends.
    fn crash(&mut self) {
        self.totals.crashes += 1;
        self.start_work();
        for at in (0..self.node.work_count()).rev() {
            let most = if self.rng.bool() { 3 } else { 14 };
            self.node.disk.fail_after(Some(self.rng.u32(..most)));
            if let Err(error) = self.node.move_work(at) {
                assert!(self.node.disk.has_failed() || error.is_disk_full(), "{error}");
            }
        }
        self.listen();
        if self.rng.u8(..4) > 0 {
            self.node.disk.cut_power();
        }
        match self.options.sabotage {
            Some(Sabotage::DropRecords) => forgery::edit_last_batch(&self.node.disk, Vec::clear),
            Some(Sabotage::SplitRecords) => {
                forgery::edit_last_batch(&self.node.disk, |all| all.truncate(self.rng.usize(1..=all.len())));
            }
            _ => {}
        }
    }

    fn count_traffic(&mut self) {
        let statistics = self.node.broker.statistics();
        self.totals.checkpoints += self.node.checkpoints;
        self.totals.merges += self.node.merges;
        self.totals.deliveries += statistics.delivered.total();
        self.totals.dead_letters += statistics.dead_lettered.iter().sum::<u64>();
        self.totals.releases += statistics.released;
    }
}

/// Opens the folder, perhaps after crashes in the attempt.
fn recover(disk: &Disk, config: Config, time: duemq_core::ClockReading, rng: &mut Rng, totals: &mut Totals) -> Node {
    disk.fill_after(None);
    loop {
        disk.fail_after((rng.u8(..4) == 0).then(|| rng.u32(..12)));
        match Node::open(disk.clone(), config.clone(), time) {
            Ok(node) => {
                disk.fail_after(None);
                return node;
            }
            Err(error) => assert!(disk.has_failed(), "the folder does not open: {error}"),
        }
        totals.crashes += 1;
        totals.crashes_in_recovery += 1;
        if rng.bool() {
            disk.cut_power();
        }
    }
}
