//! Does for a broker what the engine does, with no thread, socket or real clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use duemq_core::{
    Broker, Caller, ClockReading, Config, ConnectionId, Endpoints, Event, Pattern, Permission, User, VhostDefinition,
};
use duemq_store::{Batch, BatchIndex, Done, Job, LogWriter, Sizes, StoreError};

use crate::disk::Disk;

/// The first of January 2030, in UTC.
pub const START: ClockReading =
    ClockReading { steady: Duration::from_secs(1000), system: Duration::from_secs(1_893_456_000) };
/// The salt of the log's checksums, and the secret behind hashes.
pub(crate) const RANDOM: [u8; 20] = [7; 20];

/// Disk work on its way out or back.
enum Work {
    Write(Batch),
    Written(Batch),
    Run(Job),
    Ran(Done),
}

/// A socket with buffers of any size.
#[derive(Default)]
pub(crate) struct Socket {
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    pub is_paused: bool,
    /// The client takes no output.
    pub is_deaf: bool,
}

pub struct Node {
    pub broker: Broker,
    pub disk: Disk,
    pub time: ClockReading,
    /// Jobs that were finished.
    pub checkpoints: u64,
    pub merges: u64,
    pub(crate) sockets: BTreeMap<ConnectionId, Socket>,
    log: LogWriter,
    work: Vec<Work>,
}

impl Node {
    /// The default settings, with files so small that a few messages fill them.
    pub fn small_config() -> Config {
        let sizes = Sizes {
            memtable: 256 << 10,
            log: 256 << 10,
            log_step: 8 << 10,
            leaf: 512,
            fan_in: 3,
            small_extent: 8 << 10,
            large_extent: 1 << 20,
            patience_seconds: 1,
            ..Sizes::default()
        };
        Config { sizes, ..Config::default() }
    }

    /// A broker on a new disk.
    pub fn new(config: Config) -> Self {
        Self::open(Disk::new(0), config, START).expect("a new disk has no fault")
    }

    /// A new folder gets the vhost `/` and the user `guest`, who has any password.
    pub fn open(disk: Disk, config: Config, time: ClockReading) -> Result<Self, StoreError> {
        let (broker, log) = Broker::open(Arc::new(disk.clone()), config, RANDOM, || time)?;
        Ok(Self::around(broker, log, disk, time))
    }

    /// The leader of a new cluster. Its own log stands for the majority.
    pub fn leading(config: Config) -> Self {
        let disk = Disk::new(0);
        let (mut broker, log, _) =
            Broker::open_replica(Arc::new(disk.clone()), config, 7, START).expect("a new disk has no fault");
        broker.promote(None, [7; 16], START);
        Self::around(broker, log, disk, START)
    }

    fn around(mut broker: Broker, log: LogWriter, disk: Disk, time: ClockReading) -> Self {
        if broker.is_new() {
            let vhost = broker.set_vhost(VhostDefinition { name: "/".into(), ..VhostDefinition::default() });
            let (name, (password_hash, hashing_algorithm)) = ("guest".to_owned(), Default::default());
            let tags = vec!["administrator".into()];
            broker.set_user(User { name: name.clone(), password_hash, hashing_algorithm, tags });
            let all = || Pattern::try_from(".*".to_owned()).expect("the pattern is valid");
            let permission = Permission { vhost, user: name, configure: all(), write: all(), read: all() };
            broker.set_permission(permission).expect("the vhost and the user exist");
        }
        Self { broker, disk, time, checkpoints: 0, merges: 0, sockets: BTreeMap::new(), log, work: Vec::new() }
    }

    /// Cuts the power, and starts again when `change` has moved the clocks.
    pub fn restart(self, change: impl FnOnce(&mut ClockReading)) -> Self {
        let mut time = self.time;
        change(&mut time);
        self.disk.cut_power();
        let mut node = Self::open(self.disk, self.broker.config().clone(), time).expect("the folder is intact");
        node.settle();
        node
    }

    /// The operator, in the vhost `/`.
    pub fn caller(&self) -> Caller {
        Caller::new(self.broker.state().vhost_ids["/"], None)
    }

    pub fn epoch_ms(&self) -> u64 {
        self.time.system.as_millis() as u64
    }

    /// Moves both clocks, and lets the broker do nothing meanwhile.
    pub fn jump(&mut self, duration: Duration) {
        self.time = ClockReading { steady: self.time.steady + duration, system: self.time.system + duration };
        self.broker.set_time(self.time);
    }

    /// Moves the system clock alone.
    pub fn step_clock(&mut self, micros: i64) {
        self.time.system = Duration::from_micros((self.time.system.as_micros() as i64 + micros) as u64);
        self.broker.set_time(self.time);
    }

    /// Lets time pass, and wakes the broker only when it asks for that.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.time.steady + duration;
        self.settle();
        while self.time.steady < end {
            self.jump(self.broker.idle_for().min(end - self.time.steady));
            self.settle();
        }
    }

    /// Takes turns and does all disk work, until the broker is idle.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            self.turn();
            self.start_work();
            if self.work.is_empty() && !self.broker.idle_for().is_zero() {
                return;
            }
            while !self.work.is_empty() {
                self.move_work(0).expect("the disk has no fault");
            }
        }
        panic!("the broker does not come to rest");
    }

    /// One turn, without disk work.
    pub fn turn(&mut self) {
        self.broker.advance();
        self.pass_on_events();
    }

    /// Takes the disk work that the broker has, and gives the index of a batch that it closed.
    pub(crate) fn start_work(&mut self) -> Option<BatchIndex> {
        let batch = self.broker.poll_batch();
        let index = batch.as_ref().map(Batch::index);
        self.work.extend(batch.map(Work::Write));
        self.work.extend(std::iter::from_fn(|| self.broker.poll_job()).map(Work::Run));
        index
    }

    pub(crate) fn work_count(&self) -> usize {
        self.work.len()
    }

    /// Does one piece of work or hands its result back. What fails stays to be done.
    pub(crate) fn move_work(&mut self, at: usize) -> Result<(), StoreError> {
        match self.work.remove(at) {
            Work::Write(mut batch) => {
                let result = self.log.write(&mut batch);
                self.work.insert(at, if result.is_ok() { Work::Written(batch) } else { Work::Write(batch) });
                return result;
            }
            Work::Run(job) => match job.run() {
                Ok(done) => self.work.insert(at, Work::Ran(done)),
                Err(error) => {
                    self.work.insert(at, Work::Run(job));
                    return Err(error);
                }
            },
            Work::Written(batch) => self.broker.committed(batch, Duration::ZERO),
            Work::Ran(done) => match self.broker.finished(done) {
                Some(_) => self.checkpoints += 1,
                None => self.merges += 1,
            },
        }
        self.pass_on_events();
        Ok(())
    }

    pub(crate) fn accept(&mut self) -> Option<ConnectionId> {
        let address = ([127, 0, 0, 1], 5672).into();
        let id = self.broker.connect(Endpoints { peer: address, local: address, tls: false })?;
        self.sockets.insert(id, Socket::default());
        Some(id)
    }

    pub(crate) fn socket(&mut self, id: ConnectionId) -> &mut Socket {
        self.sockets.entry(id).or_default()
    }

    pub(crate) fn read_socket(&mut self, id: ConnectionId) {
        if let Some(socket) = self.sockets.get_mut(&id).filter(|socket| !socket.is_paused) {
            let received = self.broker.receive(id, &socket.input);
            socket.input.drain(..received.consumed);
            socket.is_paused = received.paused;
        }
    }

    pub(crate) fn write_socket(&mut self, id: ConnectionId) {
        let output = self.broker.output(id);
        if let Some(socket) = self.sockets.get_mut(&id).filter(|socket| !socket.is_deaf && !output.is_empty()) {
            socket.output.extend_from_slice(output);
            self.broker.sent(id, output.len());
        }
    }

    pub(crate) fn pass_on_events(&mut self) {
        while let Some(event) = self.broker.poll_event() {
            match event {
                Event::Output(id) => self.write_socket(id),
                Event::Resume(id) => {
                    self.socket(id).is_paused = false;
                    self.read_socket(id);
                }
                Event::Close(_) => {}
                Event::Login(login) => self.broker.logged_in(&login, true),
            }
        }
    }
}
