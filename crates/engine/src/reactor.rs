//! The broker's thread. Each turn takes in mail and input, advances the broker, and starts its output and disk work.

mod inline;
mod replication;
mod tasks;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use duemq_auth::{Logins, PasswordHash, Verdict};
use duemq_broker::{Broker, Event, Login};
use duemq_core::{Core, Role, durability};
use duemq_store::{Backup, Batch, DiskFolder, Reserve};
use mio::{Events, Poll, Token, Waker};
use tokio::sync::oneshot;

use self::inline::{Inline, InlineWrite};
use self::replication::Replication;
use self::tasks::Tasks;
use crate::clock;
use crate::handle::{Handle, Mail};
use crate::lines::Line;
use crate::readers::Readers;
use crate::sockets::Sockets;
use crate::workers::{Room, Volume, Workers};

const WAKER: Token = Token(usize::MAX);
/// From each line, a turn reads this much at most, from this many connections and for this much work.
const TURN_BYTES: usize = 256 << 10;
const TURN_READS: usize = 128;
const TURN_WORK: u64 = 8000;
/// Likewise for requests from other threads.
const TURN_MAIL_TIME: Duration = Duration::from_micros(500);

pub(super) struct Reactor {
    broker: Broker,
    poll: Poll,
    events: Events,
    sockets: Sockets,
    workers: Workers,
    readers: Readers,
    mailbox: mpsc::Receiver<Mail>,
    has_more_mail: bool,
    is_relieved: bool,
    handle: Handle,
    pub volume: Volume,
    logins: Arc<Logins>,
    runtime: tokio::runtime::Handle,
    tasks: Tasks,
    /// Those who wait for a backup, and the one whose checkpoint is under way.
    backups: (VecDeque<oneshot::Sender<Backup>>, Option<oneshot::Sender<Backup>>),
    replication: Replication,
    inline: Inline,
}

impl Reactor {
    pub fn new(core: Core, folder: Arc<DiskFolder>, logins: Arc<Logins>) -> std::io::Result<(Self, Handle)> {
        let poll = Poll::new()?;
        let (sender, mailbox) = mpsc::channel();
        let handle = Handle { mailbox: sender, waker: Arc::new(Waker::new(poll.registry(), WAKER)?) };
        let volume = Volume { reserve: Arc::new(Reserve::open(folder.clone(), &core.config().sizes)?), folder };
        handle.post(Mail::Room(volume.room()?));
        let reactor = Self {
            workers: Workers::start(core.log(), &volume, &handle)?,
            readers: Readers::start(&handle)?,
            broker: Broker::new(core),
            poll,
            events: Events::with_capacity(1024),
            sockets: Sockets::default(),
            mailbox,
            has_more_mail: false,
            is_relieved: false,
            handle: handle.clone(),
            volume,
            logins,
            runtime: tokio::runtime::Handle::current(),
            tasks: Tasks::default(),
            backups: Default::default(),
            replication: Replication::default(),
            inline: Inline::default(),
        };
        Ok((reactor, handle))
    }

    /// Runs until the broker has stopped or a stand-in is relieved, or until there is a batch that the caller had
    /// best write itself.
    pub fn run(&mut self) -> anyhow::Result<Option<InlineWrite>> {
        loop {
            self.pass_on_events();
            self.start_reads_and_jobs();
            if self.broker.has_stopped() {
                return Ok(None);
            }
            self.wait_for_input()?;
            self.take_mail()?;
            if std::mem::take(&mut self.is_relieved) {
                // The next turn must not sleep, since a batch may be waiting.
                self.has_more_mail = true;
                return Ok(None);
            }
            self.poll_batch().into_iter().for_each(|batch| self.workers.write_later(batch));
            self.pass_on_events();
            self.read_sockets();
            self.broker.advance();
            let Some(batch) = self.poll_batch() else { continue };
            match self.broker.core().log().filter(|_| !self.has_input() && self.inline.suits(batch.size())) {
                Some(log) => {
                    let (reserve, handle) = (self.volume.reserve.clone(), self.handle.clone());
                    return Ok(Some(InlineWrite { batch, log, reserve, handle }));
                }
                None => self.workers.write_later(batch),
            }
        }
    }

    fn set_time(&mut self) {
        self.broker.core_mut().set_time(clock::read());
    }

    fn has_input(&self) -> bool {
        self.has_more_mail || self.tasks.has_ready() || !self.sockets.to_read.is_empty()
    }

    fn wait_for_input(&mut self) -> std::io::Result<()> {
        self.set_time();
        // While a batch is out, the thread that writes it may need this core.
        let is_writing = self.broker.core().state().store().journal.is_writing();
        let is_busy = self.has_input() || (self.inline.expects_input() && !is_writing);
        let timeout = if is_busy { Duration::ZERO } else { self.broker.idle_for() };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            polled => polled?,
        }
        if !self.events.is_empty() {
            self.inline.got_input();
        }
        self.set_time();
        self.events.iter().for_each(|event| self.sockets.on_ready(&mut self.broker, event));
        Ok(())
    }

    fn take_mail(&mut self) -> anyhow::Result<()> {
        self.tasks.go_on(&mut self.broker);
        let start = Instant::now();
        self.has_more_mail = false;
        while !self.has_more_mail
            && let Ok(mail) = self.mailbox.try_recv()
        {
            // A request's delay must not start before the request was made.
            self.set_time();
            self.open(mail)?;
            self.has_more_mail = start.elapsed() >= TURN_MAIL_TIME;
        }
        Ok(())
    }

    fn open(&mut self, mail: Mail) -> anyhow::Result<()> {
        let is_replica = self.broker.core().role() == Role::Replica;
        match mail {
            Mail::Query { on_replica: false, .. } | Mail::Task(_) | Mail::Socket(..) if is_replica => {}
            Mail::Query { answer, .. } => answer(&self.broker),
            Mail::Task(task) => self.tasks.attempt(&mut self.broker, task),
            Mail::Order(order) => self.obey(order)?,
            Mail::Backup(sender) => self.backups.0.push_back(sender),
            Mail::Socket(socket, visitor) => {
                self.sockets.attach(&mut self.broker, self.poll.registry(), socket, visitor)
            }
            Mail::Login(login, verdict) => self.broker.logged_in(&login, verdict),
            Mail::Committed(batch, took) => self.committed(batch, took),
            Mail::Relief(batch, took) => {
                self.committed(batch, took);
                self.is_relieved = true;
            }
            Mail::Finished(job, done) => {
                self.replication.jobs_out -= 1;
                if let Some(backup) = self.broker.core_mut().finish_job(done).inspect(|it| self.replication.report(it))
                    && let Some(sender) = self.backups.1.take()
                {
                    let _ = sender.send(backup);
                }
                self.workers.dispose(job);
            }
            Mail::Loaded(loaded) => {
                self.replication.reads_out -= 1;
                let read = self.broker.finish_read(loaded);
                self.tasks.finish_read(read);
                self.go_on_applying(read)?;
            }
            Mail::Room(Room { space, reserve }) => {
                self.broker.core_mut().set_space(space);
                self.broker.core_mut().set_reserve(reserve);
            }
        }
        Ok(())
    }

    fn committed(&mut self, batch: Batch, took: Duration) {
        self.inline.last_sync_time = took;
        self.broker.core_mut().committed(batch, took);
    }

    fn read_sockets(&mut self) {
        let had_room = self.broker.core().may_publish();
        self.sockets.to_read.order().into_iter().for_each(|line| self.read_line(line));
        if had_room && !self.broker.core().may_publish() {
            self.sockets.to_read.swap_order();
        }
    }

    fn read_line(&mut self, line: Line) {
        let (mut bytes, most_work) = (0, self.broker.core().work() + TURN_WORK);
        let most_bytes = if self.broker.core().is_behind() { TURN_BYTES / 4 } else { TURN_BYTES };
        for _ in 0..self.sockets.to_read.len(line).min(TURN_READS) {
            bytes += self.sockets.read_next(&mut self.broker, line);
            if bytes >= most_bytes || self.broker.core().work() >= most_work {
                break;
            }
        }
    }

    /// Gives a batch for this node's own log.
    fn poll_batch(&mut self) -> Option<Batch> {
        let core = self.broker.core_mut();
        if !self.backups.0.is_empty() && !core.is_checkpointing() {
            self.backups.1 = self.backups.0.pop_front();
            core.request_checkpoint();
        }
        core.poll_batch().and_then(|batch| self.replication.propose(batch))
    }

    fn start_reads_and_jobs(&mut self) {
        while let Some(pending) = self.broker.core_mut().poll_read() {
            self.replication.reads_out += usize::from(pending.read.is_awaited());
            self.readers.start_read(pending);
        }
        while let Some(job) = self.broker.core_mut().poll_job() {
            self.replication.jobs_out += 1;
            self.workers.run(job);
        }
        self.answer_applier();
    }

    fn pass_on_events(&mut self) {
        while let Some(event) = self.broker.poll_event() {
            match event {
                Event::Output(id) => self.sockets.write(&mut self.broker, id),
                Event::Resume(id) => self.sockets.resume(id),
                Event::Close(id) => self.sockets.close(id),
                Event::Login(login) => self.check_login(login),
            }
        }
        self.tasks.reply_up_to(durability::committed(self.broker.core()));
    }

    fn check_login(&mut self, login: Box<Login>) {
        let hash = login.user.as_ref().map(|user| PasswordHash::stored(&user.password_hash, &user.hashing_algorithm));
        if self.logins.passwords.is_known_to_match(&login.name, hash.as_ref(), &login.secret, login.peer.ip()) {
            return self.broker.logged_in(&login, Verdict::RightPassword);
        }
        let (logins, handle) = (self.logins.clone(), self.handle.clone());
        self.runtime.spawn(async move {
            let verdict = logins.check(&login.name, hash.as_ref(), &login.secret, login.peer.ip()).await;
            handle.post(Mail::Login(login, verdict));
        });
    }
}
