//! Does for a broker what the engine does, with no thread, socket or real clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use duemq_broker::{Broker, Endpoints, Event, Verdict};
use duemq_core::{
    Caller, ClockReading, Config, ConnectionId, Core, Error, Pattern, Permission, QueueId, Refusal, User,
    VhostDefinition, Wait, admin, durability,
};
use duemq_store::{Backup, Batch, BatchIndex, Done, Job, Read, Sizes, StoreError};

use crate::disk::Disk;

/// The first of January 2030, in UTC.
pub const START: ClockReading =
    ClockReading { steady: Duration::from_secs(1000), system: Duration::from_secs(1_893_456_000) };
/// The salt of the log's checksums, and the secret behind hashes.
const RANDOM: [u8; 20] = [7; 20];
pub(crate) const SALT: u32 = u32::from_le_bytes([RANDOM[0]; 4]);
const SECRET: [u8; 16] = [RANDOM[0]; 16];
const MOST_TURNS: usize = 100_000;

/// Disk work on its way out or back.
enum Work {
    Write(Batch),
    Written(Batch),
    Run(Job),
    Ran(Done),
}

impl Work {
    fn is_batch(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Written(_))
    }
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

/// Disk work that has come back.
#[derive(Default)]
pub(crate) struct Finished {
    pub checkpoints: u64,
    pub merges: u64,
    pub reads: u64,
}

pub struct Node {
    pub broker: Broker,
    pub disk: Disk,
    pub time: ClockReading,
    pub(crate) finished: Finished,
    /// The records of every committed batch, if they are to be kept.
    pub batches: Option<Vec<Bytes>>,
    pub(crate) sockets: BTreeMap<ConnectionId, Socket>,
    work: Vec<Work>,
    reads: Vec<Read>,
}

impl Node {
    /// The default settings, with files so small that a few messages fill them.
    pub fn small_config() -> Config {
        let sizes = Sizes {
            memtable: 256 << 10,
            log: 256 << 10,
            log_step: 8 << 10,
            leaf: 512,
            manifest: 512,
            fan_in: 3,
            small_extent: 8 << 10,
            large_extent: 1 << 20,
            delay_seconds: 1,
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
        let mut node = Self::around(Core::open(Arc::new(disk.clone()), config, RANDOM, || time)?, disk, time);
        node.admit_guest();
        Ok(node)
    }

    /// A node of a cluster, at its folder's checkpoint.
    pub(crate) fn open_replica(disk: Disk, config: Config, time: ClockReading) -> Result<Self, StoreError> {
        let (core, checkpoint) = Core::open_replica(Arc::new(disk.clone()), config, SALT, time)?;
        check_position(&checkpoint);
        Ok(Self::around(core, disk, time))
    }

    /// The leader of a new cluster, whose majority takes every batch.
    pub fn leading(config: Config) -> Self {
        let mut node = Self::open_replica(Disk::new(0), config, START).expect("a new disk has no fault");
        node.promote(None, 1);
        node
    }

    fn around(core: Core, disk: Disk, time: ClockReading) -> Self {
        let (finished, batches, sockets, work, reads) = Default::default();
        Self { broker: Broker::new(core), disk, time, finished, batches, sockets, work, reads }
    }

    fn admit_guest(&mut self) {
        let core = self.core_mut();
        if core.is_new() {
            let vhost = admin::set_vhost(core, VhostDefinition { name: "/".into(), ..VhostDefinition::default() });
            let (name, tags) = ("guest".to_owned(), vec!["administrator".into()]);
            admin::set_user(core, User { name: name.clone(), tags, ..User::default() });
            let all = || Pattern::try_from(".*".to_owned()).expect("the pattern is valid");
            let permission = Permission { vhost, user: name, configure: all(), write: all(), read: all() };
            admin::set_permission(core, permission).expect("the vhost and the user exist");
        }
    }

    /// See [`Core::promote`].
    pub(crate) fn promote(&mut self, origin_micros: Option<i64>, in_flight: usize) {
        self.broker.core_mut().promote(origin_micros, SECRET, in_flight, self.time);
        self.admit_guest();
    }

    /// Goes on as a replica in the same process. Reads that are out come back later, to a core that never asked.
    pub(crate) fn reload(&mut self) {
        self.disk.fill_after(None);
        self.work.retain(|work| !work.is_batch());
        self.core().state().store().abandon_merge();
        while !self.work.is_empty() {
            self.move_work(0).expect("the disk has no fault");
        }
        self.sockets.clear();
        check_position(&self.broker.reload(Arc::new(self.disk.clone()), self.time).expect("the folder is intact"));
    }

    pub fn core(&self) -> &Core {
        self.broker.core()
    }

    pub fn core_mut(&mut self) -> &mut Core {
        self.broker.core_mut()
    }

    pub(crate) fn committed(&self) -> BatchIndex {
        durability::committed(self.core())
    }

    /// Asks for all records so far to be written.
    pub fn demand_sync(&mut self) {
        durability::sync_point(self.core_mut());
    }

    /// Makes all records so far durable, without a turn.
    pub fn write_batch(&mut self) {
        self.demand_sync();
        self.start_work();
        while !self.work.is_empty() {
            self.move_work(0).expect("the disk has no fault");
        }
    }

    /// The committed batches end here in the cluster's log, which has nothing but batches.
    pub(crate) fn note_position(&mut self) {
        let position = self.committed().0.to_le_bytes().into();
        self.core_mut().set_cluster_position(position);
    }

    /// Cuts the power, and starts again when `change` has moved the clocks.
    pub fn restart(self, change: impl FnOnce(&mut ClockReading)) -> Self {
        let mut time = self.time;
        change(&mut time);
        self.disk.cut_power();
        let mut node = Self::open(self.disk.clone(), self.core().config().clone(), time).expect("the folder is intact");
        node.batches = self.batches;
        node.settle();
        node
    }

    /// The operator, in the vhost `/`.
    pub fn caller(&self) -> Caller {
        Caller::new(self.core().catalog().vhost_named("/").expect("the vhost stays").definition.id, None)
    }

    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.core().catalog().vhost_named("/")?.queues.get(name.as_bytes()).copied()
    }

    /// Calls an operation for the operator until it no longer has to wait.
    pub fn operate<T>(
        &mut self,
        mut operation: impl FnMut(&mut Core, &Caller) -> Result<T, Error>,
    ) -> Result<T, Refusal> {
        for _ in 0..MOST_TURNS {
            let caller = self.caller();
            match operation(self.core_mut(), &caller) {
                Ok(outcome) => return Ok(outcome),
                Err(Error::Refused(refusal)) => return Err(refusal),
                // It may wait for a sweep, and that for a read.
                Err(Error::Wait(Wait::Turn)) if self.finish_read() => {}
                Err(Error::Wait(Wait::Turn)) => self.turn(),
                Err(Error::Wait(Wait::Read(_))) => assert!(self.finish_read(), "an operation waits for no read"),
            }
        }
        panic!("an operation waits forever");
    }

    pub fn epoch_ms(&self) -> u64 {
        self.time.system.as_millis() as u64
    }

    /// Moves both clocks, and lets the broker do nothing meanwhile.
    pub fn jump(&mut self, duration: Duration) {
        self.time = ClockReading { steady: self.time.steady + duration, system: self.time.system + duration };
        self.broker.core_mut().set_time(self.time);
    }

    /// Moves the system clock alone.
    pub fn step_clock(&mut self, micros: i64) {
        self.time.system = Duration::from_micros((self.time.system.as_micros() as i64 + micros) as u64);
        self.broker.core_mut().set_time(self.time);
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
        self.try_to_settle().expect("the disk has no fault");
    }

    /// Like [`Self::settle`], up to the first fault of the disk.
    pub fn try_to_settle(&mut self) -> Result<(), StoreError> {
        for _ in 0..MOST_TURNS {
            self.turn();
            self.start_work();
            if !self.finish_read() && self.work.is_empty() && !self.broker.idle_for().is_zero() {
                return Ok(());
            }
            while !self.work.is_empty() {
                self.move_work(0)?;
            }
        }
        panic!("the broker does not come to rest");
    }

    /// Whether any read is out.
    pub(crate) fn is_reading(&mut self) -> bool {
        self.reads.extend(std::iter::from_fn(|| self.broker.core_mut().poll_read()).map(|pending| pending.read));
        !self.reads.is_empty()
    }

    /// Finishes any one of the reads that are out. Says whether there was one.
    pub fn finish_read(&mut self) -> bool {
        let Some(at) = self.is_reading().then(|| self.disk.choose_read(self.reads.len())).flatten() else {
            return false;
        };
        if let Some(loaded) = self.reads.swap_remove(at).run().expect("the runs are intact") {
            self.finished.reads += 1;
            self.broker.finish_read(loaded);
            self.pass_on_events();
        }
        true
    }

    /// One turn, without disk work.
    pub fn turn(&mut self) {
        self.broker.advance();
        self.pass_on_events();
    }

    /// Takes the batch and the jobs that the broker has, and gives a copy of that batch.
    pub(crate) fn start_work(&mut self) -> Option<(BatchIndex, Bytes)> {
        let core = self.broker.core_mut();
        let batch = core.poll_batch();
        let copy = batch.as_ref().map(|batch| (batch.index(), Bytes::copy_from_slice(&batch.records())));
        self.work.extend(batch.map(Work::Write));
        self.work.extend(std::iter::from_fn(|| core.poll_job()).map(Work::Run));
        copy
    }

    pub(crate) fn work_count(&self) -> usize {
        self.work.len()
    }

    /// Does one piece of work or hands its result back. What fails stays to be done.
    pub(crate) fn move_work(&mut self, at: usize) -> Result<(), StoreError> {
        // Batches keep their order.
        let at = self.work.iter().position(Work::is_batch).filter(|_| self.work[at].is_batch()).unwrap_or(at);
        match self.work.remove(at) {
            Work::Write(batch) => {
                let result = self.core().log().map_or(Ok(()), |log| log.write(&batch));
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
            Work::Written(batch) => {
                if let Some(batches) = &mut self.batches {
                    batches.push(Bytes::copy_from_slice(&batch.records()));
                }
                self.core_mut().committed(batch, Duration::ZERO);
                if self.core().log().is_none() {
                    self.note_position();
                }
            }
            Work::Ran(done) => match self.core_mut().finish_job(done) {
                Some(_) => self.finished.checkpoints += 1,
                None => self.finished.merges += 1,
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
        let output = Vec::from_iter(self.broker.output(id)).concat();
        if let Some(socket) = self.sockets.get_mut(&id).filter(|socket| !socket.is_deaf && !output.is_empty()) {
            socket.output.extend_from_slice(&output);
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
                Event::Login(login) => self.broker.logged_in(&login, Verdict::RightPassword),
            }
        }
    }
}

fn check_position(checkpoint: &Backup) {
    let position = checkpoint.cluster_position().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    assert_eq!(position + 1, checkpoint.next_batch().0, "a checkpoint has the position of another batch");
}
