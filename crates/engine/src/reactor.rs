//! The broker's thread. Each turn takes in mail and input, advances the broker, and starts its output and disk work.

mod inline;
mod replication;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use duemq_auth::{PasswordHash, Passwords};
use duemq_core::{Broker, Event, Login, Role};
use duemq_store::{Backup, BatchIndex, DiskFolder, LogWriter, Reserve};
use mio::{Events, Poll, Token, Waker};
use tokio::sync::oneshot;

use self::inline::Inline;
use self::replication::Replication;
use super::clock;
use super::handle::{Handle, Mail, Reply};
use super::sockets::Sockets;
use super::workers::Workers;

const WAKER: Token = Token(usize::MAX);
/// A turn reads this much at most, from this many connections, before timers get theirs.
const TURN_BYTES: usize = 256 << 10;
const TURN_READS: usize = 128;
/// Likewise for requests from other threads.
const TURN_MAIL_TIME: Duration = Duration::from_micros(500);
const SPACE_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Reactor {
    broker: Broker,
    poll: Poll,
    sockets: Sockets,
    workers: Workers,
    mailbox: mpsc::Receiver<Mail>,
    has_more_mail: bool,
    handle: Handle,
    folder: Arc<DiskFolder>,
    pub reserve: Arc<Reserve>,
    passwords: Arc<Passwords>,
    runtime: tokio::runtime::Handle,
    replies: VecDeque<(BatchIndex, Reply)>,
    /// Those who wait for a backup, and the one whose checkpoint is under way.
    backups: (VecDeque<oneshot::Sender<Backup>>, Option<oneshot::Sender<Backup>>),
    replication: Replication,
    inline: Inline,
    /// `None` after a job, which changes it a lot.
    space_read_at: Option<Instant>,
}

impl Reactor {
    pub fn new(
        broker: Broker,
        log: LogWriter,
        folder: Arc<DiskFolder>,
        passwords: Arc<Passwords>,
    ) -> std::io::Result<(Self, Handle)> {
        let poll = Poll::new()?;
        let (sender, mailbox) = mpsc::channel();
        let handle = Handle { mailbox: sender, waker: Arc::new(Waker::new(poll.registry(), WAKER)?) };
        let reserve = Arc::new(Reserve::open(folder.clone())?);
        let reactor = Self {
            broker,
            poll,
            sockets: Sockets::default(),
            workers: Workers::start(log, &reserve, &handle)?,
            mailbox,
            has_more_mail: false,
            handle: handle.clone(),
            folder,
            reserve,
            passwords,
            runtime: tokio::runtime::Handle::current(),
            replies: VecDeque::new(),
            backups: Default::default(),
            replication: Replication::default(),
            inline: Inline::default(),
            space_read_at: None,
        };
        Ok((reactor, handle))
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        let mut events = Events::with_capacity(1024);
        while !(self.broker.has_stopped() && self.broker.connections().len() == 0) {
            self.broker.set_time(clock::read());
            // While a batch is out, the thread that writes it may need this core.
            let is_busy = self.has_input() || (self.inline.expects_input() && !self.broker.is_writing());
            let timeout = if is_busy { Duration::ZERO } else { self.broker.idle_for() };
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            if !events.is_empty() {
                self.inline.got_input();
            }
            self.broker.set_time(clock::read());
            events.iter().for_each(|event| self.sockets.on_ready(&mut self.broker, event));
            self.take_mail()?;
            self.measure_space()?;
            self.start_disk_work(false)?;
            self.pass_on_events();
            self.read_sockets();
            self.broker.advance();
            self.start_disk_work(true)?;
            self.pass_on_events();
        }
        Ok(())
    }

    fn measure_space(&mut self) -> std::io::Result<()> {
        if self.space_read_at.is_none_or(|at| at.elapsed() >= SPACE_INTERVAL) {
            self.space_read_at = Some(Instant::now());
            self.broker.set_space(self.folder.space()?);
            self.broker.set_reserve(self.reserve.level());
        }
        Ok(())
    }

    fn has_input(&self) -> bool {
        self.has_more_mail || self.sockets.waiting() > 0
    }

    fn take_mail(&mut self) -> anyhow::Result<()> {
        let start = Instant::now();
        self.has_more_mail = false;
        while !self.has_more_mail
            && let Ok(mail) = self.mailbox.try_recv()
        {
            // A request's delay must not start before the request was made.
            self.broker.set_time(clock::read());
            self.open(mail)?;
            self.has_more_mail = start.elapsed() >= TURN_MAIL_TIME;
        }
        Ok(())
    }

    fn open(&mut self, mail: Mail) -> anyhow::Result<()> {
        match mail {
            Mail::Inspect(work) => work(&self.broker),
            Mail::Order(order) => self.obey(order)?,
            // Even a read may decide something, such as an expiry.
            Mail::Read(_) | Mail::Write(_) | Mail::Socket(..) if self.broker.role() == Role::Replica => {}
            Mail::Read(work) => work(&mut self.broker),
            Mail::Write(work) => {
                let reply = work(&mut self.broker);
                let latest = self.broker.sync_point();
                self.replies.push_back((self.broker.vouch_for(latest), reply));
            }
            Mail::Backup(sender) => self.backups.0.push_back(sender),
            Mail::Socket(socket, endpoints) => {
                self.sockets.attach(&mut self.broker, self.poll.registry(), socket, endpoints)
            }
            Mail::Committed(batch, took) => {
                self.inline.last_sync_time = took;
                self.broker.committed(batch, took);
            }
            Mail::Finished(job, done) => {
                self.replication.jobs_out -= 1;
                if let Some(backup) = self.broker.finished(done).inspect(|backup| self.replication.report(backup))
                    && let Some(sender) = self.backups.1.take()
                {
                    let _ = sender.send(backup);
                }
                self.workers.dispose(job);
                self.space_read_at = None;
            }
        }
        Ok(())
    }

    fn read_sockets(&mut self) {
        let mut bytes = 0;
        for _ in 0..self.sockets.waiting().min(TURN_READS) {
            bytes += self.sockets.read_next(&mut self.broker);
            if bytes >= TURN_BYTES {
                break;
            }
        }
    }

    fn start_disk_work(&mut self, may_block: bool) -> anyhow::Result<()> {
        if !self.backups.0.is_empty() && !self.broker.is_checkpointing() {
            self.backups.1 = self.backups.0.pop_front();
            self.broker.request_checkpoint();
        }
        if let Some(mut batch) = self.broker.poll_batch().and_then(|batch| self.replication.propose(batch)) {
            let inline = may_block && !self.has_input() && self.inline.suits(batch.records().len());
            match if inline { self.workers.write_now(&mut batch)? } else { None } {
                Some(took) => self.open(Mail::Committed(batch, took))?,
                None => self.workers.write_later(batch),
            }
        }
        while let Some(job) = self.broker.poll_job() {
            self.replication.jobs_out += 1;
            self.workers.run(job);
        }
        self.answer_applier();
        Ok(())
    }

    fn pass_on_events(&mut self) {
        while let Some(event) = self.broker.poll_event() {
            match event {
                Event::Output(id) => self.sockets.write(&mut self.broker, id),
                Event::Resume(id) => self.sockets.resume(id),
                Event::Close(id) => self.sockets.close(id),
                Event::Login(login) => self.check_password(login),
            }
        }
        let committed = self.broker.last_committed();
        while let Some((_, reply)) = self.replies.pop_front_if(|(batch, _)| *batch <= committed) {
            reply();
        }
    }

    fn check_password(&mut self, login: Box<Login>) {
        let hash = login.user.as_ref().map(|user| PasswordHash::stored(&user.password_hash, &user.hashing_algorithm));
        if self.passwords.is_known_to_match(&login.name, hash.as_ref(), &login.password, login.peer.ip()) {
            return self.broker.logged_in(&login, true);
        }
        let (passwords, handle) = (self.passwords.clone(), self.handle.clone());
        self.runtime.spawn(async move {
            let matches = passwords.check(&login.name, hash.as_ref(), &login.password, login.peer.ip()).await;
            handle.post(Mail::Read(Box::new(move |broker| broker.logged_in(&login, matches))));
        });
    }
}
