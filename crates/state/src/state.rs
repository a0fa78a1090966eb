//! The state as a whole: appending a record, applying one, and looking at the result.

use bytes::Bytes;
use duemq_store::{BatchIndex, Census, Cold, Entry, Key, Lanes, Object, Scan, Store, StoreError};

use crate::backlog::{Backlog, BacklogReader, BacklogScan, ForecastPart, Position};
use crate::catalog::{Catalog, Change};
use crate::definition::Definition;
use crate::format::{self, Globals, Image, Stored};
use crate::forwarding::{self, Forwarding};
use crate::held::{Held, HeldReader, Member, Secret, Timer, TimerClock, Track};
use crate::history::{Event, HistoryReader, Periods, Subject};
use crate::ids::{ExchangeId, QueueId};
use crate::message::{LEAST_LONE_BYTES, Size};
use crate::messages::Messages;
use crate::record::{Record, Source, Target};
use crate::time::{Moment, StoredClock};

/// What a checkpoint holds beside the lanes.
#[derive(Default)]
pub(crate) struct Contents {
    pub globals: Globals,
    /// The one in the globals, or zeros.
    pub secret: Secret,
    pub catalog: Catalog,
    pub messages: Messages,
    /// The changes of definitions since the last checkpoint.
    pub changes: Vec<Change>,
}

impl Contents {
    pub fn restore(objects: &[Object], lanes: &mut Lanes) -> Result<Self, StoreError> {
        let mut contents = Self::default();
        for object in objects {
            match Image::of(object)? {
                Image::Globals(globals) => {
                    (contents.globals, contents.secret) = (globals, Secret(globals.secret.unwrap_or_default()));
                }
                Image::Definition { definition, .. } => contents.define(definition),
                image => contents.messages.restore(image),
            }
        }
        contents.changes.clear();
        contents.messages.list_unmarked();
        contents.messages.adopt_lanes(lanes)?;
        Ok(contents)
    }

    pub fn define(&mut self, definition: Definition) {
        let id = match &definition {
            Definition::Vhost(it) => it.id.0,
            Definition::Exchange(it) => it.id.0,
            Definition::Queue(it) => {
                self.messages.backlogs.entry(it.id).or_default();
                it.id.0
            }
            _ => 0,
        };
        self.globals.last_id = self.globals.last_id.max(id);
        self.catalog.define(definition, &mut self.changes);
    }

    pub fn remove(&mut self, lanes: &mut Lanes, definition: Definition) {
        match &definition {
            Definition::Queue(it) => self.messages.delete_queue(lanes, it.id),
            Definition::Exchange(it) => self.messages.delete_exchange(lanes, it.id),
            _ => {}
        }
        self.catalog.remove(definition, &mut self.changes);
    }

    pub fn set_secret(&mut self, secret: [u8; 16]) {
        (self.globals.secret, self.secret) = (Some(secret), Secret(secret));
    }

    /// A floor has passed this moment, so no later start or leader may go back before it.
    #[inline]
    fn reach(&mut self, moment: u64) {
        self.globals.clock.latest = self.globals.clock.latest.max(Moment(moment));
    }

    /// Gives the bytes that a recovery must read although the log does not hold them.
    #[inline(always)]
    fn apply(&mut self, lanes: &mut Lanes, record: Record) -> usize {
        let messages = &mut self.messages;
        match record {
            Record::Move { from, message, to } => return self.move_message(lanes, from, message, &to),
            Record::Forward { .. } => unreachable!("it is made into a move first"),
            Record::Take { queue, position, size, deadline } => {
                messages.change_backlog(queue).take(lanes, position, size, deadline);
            }
            Record::SetState { queue, position, state, attempts } => {
                messages.change_backlog(queue).set_state(position, state, attempts);
            }
            Record::Annotate { queue, position, annotations } => {
                messages.change_annotated(queue, |it| it.annotations.set(position, &annotations));
            }
            Record::Offer { queue, below } => messages.change_backlog(queue).offer(below),
            Record::Suspect { queue } => messages.change_backlog(queue).suspect(),
            Record::PurgeQueue { queue } => messages.change_annotated(queue, |it| it.purge(lanes)),
            Record::DiscardReady { queue } => messages.change_annotated(queue, |it| it.discard_ready(lanes)),
            Record::PauseQueue { queue, is_paused } => self.catalog.pause_queue(queue, is_paused, &mut self.changes),
            Record::PurgeExchange { exchange } => messages.change_held(lanes, exchange).0.purge(lanes),
            Record::BeginCancellation { exchange, cancellation, count } => {
                messages.change_held(lanes, exchange).0.begin_cancellation(cancellation, count);
            }
            Record::EndCancellation { exchange, id } => messages.change_held(lanes, exchange).0.end_cancellation(&id),
            Record::Event { prefix, event } => messages.history.add(lanes, prefix, event),
            Record::DueEvent { kind, at, due, routing_key } => {
                messages
                    .history
                    .add_due(lanes, Event { kind, at, due, user: None, routing_key: routing_key.as_deref() });
            }
            Record::ClosePeriod => messages.history.close_period(),
            Record::ForgetPeriod => messages.history.forget_period(lanes),
            Record::PassExpiry { queue, key } => {
                messages.change_backlog(queue).pass_expiry(lanes, key);
                self.reach(key.major);
            }
            Record::PassTimer { exchange, timer } => {
                let lane = messages.change_held(lanes, exchange).0.lane(timer.track());
                lanes.trim(lane, timer.key.next());
                if timer.clock == TimerClock::Steady {
                    self.reach(timer.key.major);
                }
            }
            Record::Define { definition } => self.define(definition),
            Record::Remove { definition } => self.remove(lanes, definition),
            Record::SkipIds { last } => self.globals.last_id = self.globals.last_id.max(last),
            Record::Clock { clock } => {
                messages.mark_arrivals(clock.latest);
                self.globals.clock = clock;
            }
            Record::Secret { secret } => self.set_secret(secret),
        }
        0
    }

    #[inline(always)]
    fn move_message(&mut self, lanes: &mut Lanes, from: Source, message: Option<Bytes>, to: &[Target]) -> usize {
        match from {
            Source::Expired { deadline, .. } => self.reach(deadline.0),
            Source::Due { timer, .. } if timer.clock == TimerClock::Steady => self.reach(timer.key.major),
            _ => {}
        }
        let fired = self.messages.leave(lanes, &self.secret, from);
        let unlogged = fired.as_ref().filter(|_| message.is_none()).map_or(0, Bytes::len);
        let Some((last, others)) = to.split_last() else { return unlogged };
        let message = message.or(fired).expect("a move to somewhere has a message");
        let size = Size::of(&message);
        for target in to {
            if let Target::Held { timer, .. } = target {
                self.globals.next_serial = timer.key.minor + 1;
            }
        }
        others.iter().for_each(|target| self.messages.enter(lanes, &self.secret, *target, message.clone(), size));
        self.messages.enter(lanes, &self.secret, *last, message, size);
        unlogged
    }
}

/// How far a replica has got with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replication {
    Applied,
    /// A message that the log does not repeat has to be read first.
    Waiting(Cold),
}

/// For a thread that may wait for the disk.
pub type GroupScan = Box<dyn Iterator<Item = Result<(Timer, Bytes), StoreError>> + Send>;

pub struct State {
    pub(crate) contents: Contents,
    pub(crate) store: Store,
    pub(crate) forwarding: Forwarding,
    /// How many of the changes of definitions were handed out.
    pub(crate) changes_told: usize,
    /// A batch that is durable and not yet wholly applied, and the offset of its next record.
    pub(crate) incoming: Option<(Bytes, usize)>,
}

impl State {
    /// Logs a record and applies it. It is durable once its batch is committed.
    #[inline(always)]
    pub fn append(&mut self, record: Record) {
        match &record {
            Record::Move { from, message: Some(message), to } if message.len() >= LEAST_LONE_BYTES => {
                self.forwarding.log(&self.contents, &mut self.store, *from, message, to);
            }
            _ => record.put(self.store.journal.records()),
        }
        let unlogged = self.contents.apply(&mut self.store.lanes, record);
        self.store.journal.add_unlogged(unlogged);
    }

    /// Appends the record of an event in the history.
    #[inline]
    pub fn append_event(&mut self, subject: Subject, event: Event) {
        let record = self.contents.messages.history.record(subject, event);
        self.append(record);
    }

    /// Takes a batch that is durable already. Go on with [`Self::apply_batch`] until it is applied.
    pub fn receive_batch(&mut self, index: BatchIndex, records: Bytes) -> Result<(), StoreError> {
        assert!(self.incoming.is_none(), "one batch is applied at a time");
        self.store.journal.follow(index, records.len())?;
        self.incoming = Some((records, 0));
        Ok(())
    }

    pub fn apply_batch(&mut self) -> Result<Replication, StoreError> {
        self.apply_incoming(true)
    }

    /// With `share`, a message that stays keeps its whole batch in memory until the next checkpoint.
    pub(crate) fn apply_incoming(&mut self, share: bool) -> Result<Replication, StoreError> {
        let Some((batch, mut offset)) = self.incoming.take() else { return Ok(Replication::Applied) };
        while offset < batch.len() {
            let (mut record, next) = format::record_at(&batch, offset, share)?;
            if let Err(cold) = self.prepare(&mut record) {
                self.incoming = Some((batch, offset));
                return Ok(Replication::Waiting(cold));
            }
            let unlogged = self.contents.apply(&mut self.store.lanes, record);
            self.store.journal.add_unlogged(unlogged);
            offset = next;
        }
        Ok(Replication::Applied)
    }

    /// Makes a record from a batch ready to be applied.
    #[inline]
    fn prepare(&mut self, record: &mut Record) -> Result<(), Cold> {
        let Self { contents: Contents { messages, .. }, store, .. } = self;
        match record {
            Record::Event { event, .. } => messages.history.detach(event),
            Record::Move { from: from @ Source::Due { .. }, .. } => {
                _ = forwarding::read(messages, &mut store.lanes, *from)?
            }
            Record::Forward { from, wrapping, to } => {
                let stored = forwarding::read(messages, &mut store.lanes, *from)?;
                store.journal.add_unlogged(stored.len());
                *record = Record::Move { from: *from, message: Some(wrapping.around(&stored)), to: std::mem::take(to) };
            }
            _ => {}
        }
        Ok(())
    }

    /// The next change of a definition, for whoever keeps something that is derived from them.
    pub fn poll_change(&mut self) -> Option<Change> {
        self.contents.changes.get(self.changes_told).cloned().inspect(|_| self.changes_told += 1)
    }

    #[inline]
    pub fn catalog(&self) -> &Catalog {
        &self.contents.catalog
    }

    /// The highest id of a vhost, exchange or queue so far.
    pub fn last_id(&self) -> u64 {
        self.contents.globals.last_id
    }

    /// Above the serial number of every timer that an exchange has had.
    #[inline]
    pub fn next_serial(&self) -> u64 {
        self.contents.globals.next_serial
    }

    #[inline]
    pub fn clock(&self) -> StoredClock {
        self.contents.globals.clock
    }

    /// Whether a message has entered a queue since the last clock record, which gives it its time of arrival.
    pub fn has_new_arrivals(&self) -> bool {
        !self.contents.messages.unmarked_queues.is_empty()
    }

    pub fn has_secret(&self) -> bool {
        self.contents.globals.secret.is_some()
    }

    /// A hash that clients can neither predict nor make collide.
    #[inline]
    pub fn secret_hash(&self, bytes: &[u8]) -> Key {
        self.contents.secret.hash(bytes)
    }

    #[inline]
    pub fn secret(&self) -> &Secret {
        &self.contents.secret
    }

    /// The messages of a queue that is known to exist.
    #[inline]
    pub fn backlog(&self, queue: QueueId) -> &Backlog {
        &self.contents.messages.backlogs[&queue]
    }

    /// The memory that consumers' annotations take in all queues.
    pub fn annotation_bytes(&self) -> usize {
        self.contents.messages.annotation_bytes
    }

    #[inline]
    pub fn read_backlog(&mut self, queue: QueueId) -> BacklogReader<'_> {
        let backlog = self.contents.messages.backlogs.get_mut(&queue).expect("the queue exists");
        BacklogReader { queue, backlog, lanes: &mut self.store.lanes }
    }

    /// The ready messages after a position: `most` of them, or a few less.
    pub fn scan_backlog(&self, queue: QueueId, after: Option<Position>, most: usize) -> BacklogScan {
        BacklogScan::new(self.backlog(queue), &self.store.lanes, after, most)
    }

    /// The deadlines of one priority from a position on. It looks at `most` of the messages that are in memory.
    pub fn scan_deadlines(&self, queue: QueueId, from: Position, most: usize) -> ForecastPart {
        ForecastPart::new(self.backlog(queue), &self.store.lanes, from, most)
    }

    /// `None` if the exchange has never held a message.
    #[inline]
    pub fn held(&self, exchange: ExchangeId) -> Option<&Held> {
        self.contents.messages.held.get(&exchange).map(|held| &**held)
    }

    #[inline]
    pub fn held_count(&self, exchange: ExchangeId) -> u64 {
        self.held(exchange).map_or(0, Held::count)
    }

    /// The exchanges that hold messages.
    pub fn holders(&self) -> impl Iterator<Item = ExchangeId> {
        self.contents.messages.held.iter().filter(|(_, held)| held.count() > 0).map(|(id, _)| *id)
    }

    #[inline]
    pub fn read_held(&mut self, exchange: ExchangeId) -> Option<HeldReader<'_>> {
        let Contents { messages, secret, .. } = &mut self.contents;
        Some(HeldReader { held: messages.held.get_mut(&exchange)?, lanes: &mut self.store.lanes, secret })
    }

    /// Drops the counts of selections that nobody has asked about since the last call.
    pub fn drop_idle_surveys(&mut self) {
        self.contents.messages.held.values_mut().for_each(|held| held.drop_idle_surveys());
    }

    pub fn periods(&self) -> &Periods {
        &self.contents.messages.history.periods
    }

    /// What each period of the history takes in run files.
    pub fn period_bytes(&self) -> impl Iterator<Item = u64> {
        self.contents.messages.history.lanes().map(|lane| self.store.lanes.file_bytes(lane))
    }

    #[inline]
    pub fn read_history(&mut self) -> HistoryReader<'_> {
        HistoryReader { history: &mut self.contents.messages.history, lanes: &mut self.store.lanes }
    }

    /// The timers and routing keys of a group from a serial number on, with those that a cancellation covers.
    pub fn scan_group(&self, exchange: ExchangeId, group: Key, serial: u64) -> Option<GroupScan> {
        let (held, lanes) = (self.held(exchange)?, &self.store.lanes);
        let (scan, is_pending) =
            (Scan::of_prefix(lanes, held.groups?, Key::new(group.major, serial)), held.is_pending(lanes));
        let timer_of = move |entry: Entry| {
            let member = (!entry.is_tombstone()).then(|| Member::of(&entry))?;
            let is_member = member.hash == group.minor && is_pending(member.timer);
            is_member.then(|| (member.timer, entry.value.slice_ref(member.routing_key)))
        };
        Some(Box::new(scan.filter_map(move |entry| entry.map(timer_of).transpose())))
    }

    /// The timers and tombstones of one track from a key on. It copies `most` of those that are in memory.
    pub fn scan_timers(&self, exchange: ExchangeId, track: Track, from: Key, most: usize) -> Option<Scan> {
        let held = self.held(exchange).filter(|held| held.has_any(track))?;
        Some(Scan::new(&self.store.lanes, held.lane(track), from, 0, most, |_| true))
    }

    /// Starts counting the running timers of one clock between each pair of neighbouring `bounds`.
    pub fn count_timers(
        &self,
        exchange: ExchangeId,
        clock: TimerClock,
        bounds: impl Iterator<Item = Key>,
    ) -> Option<Census> {
        let held = self.held(exchange).filter(|held| held.has_any(clock.running()) && held.count() > 0)?;
        Some(Census::new(&self.store.lanes, held.lane(clock.running()), bounds))
    }
}
