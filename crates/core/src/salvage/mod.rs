//! What is left in a data folder that may be damaged.
//!
//! Recovery applies records to counters and cursors, which works only if nothing is missing. Here the checkpoint
//! stays as it is, and the log is noted beside it message by message, so a gap affects only what was in it.

mod definitions;
mod replay;
mod shelf;

use std::collections::BTreeMap;

use bytes::Bytes;
use duemq_store::{Damage, Entry, Folder, Key, Lane, Salvage, StoreError};

use self::shelf::{Part, Shelf};
use crate::definition::DEFAULT_EXCHANGE;
use crate::ids::{ExchangeId, QueueId};
use crate::message::Message;
use crate::record::Target;
use crate::state::{Attempts, Dying, Level, Standing, State, Timer, TimerClock};
use crate::time::Moment;

/// What a folder holds and what it has lost.
#[derive(Debug, Default)]
pub struct Findings {
    pub damage: Vec<Damage>,
    /// The last batch of the log is incomplete. A crash does that to a batch that was never confirmed.
    pub has_torn_batch: bool,
    /// Part of the log is gone, and with it whatever changes it held.
    pub has_log_gap: bool,
    /// Messages that the log put into queues or exchanges whose declaration is lost.
    pub homeless: u64,
    /// Definitions that refer to one that is lost.
    pub dropped_definitions: u64,
    /// Each durable queue and each exchange that has messages, or had them.
    pub holdings: Vec<Holding>,
}

impl Findings {
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.holdings.iter().all(|holding| holding.lost == 0)
    }
}

#[derive(Debug, Default)]
pub struct Holding {
    pub vhost: String,
    pub name: String,
    pub is_exchange: bool,
    /// The doubtful ones included.
    pub readable: u64,
    /// Exact, unless some are doubtful or the log has a gap. Then it may be more.
    pub lost: u64,
    /// Readable, but the record of a cancel or a deletion may be lost.
    pub doubtful: u64,
}

/// A message that can be saved.
pub(crate) struct Saved {
    /// A held one has no hash of its id.
    pub target: Target,
    pub message: Bytes,
    /// If it was delivered and is not settled.
    pub standing: Option<(Standing, Attempts)>,
    pub may_have_been_delivered: bool,
    pub is_doubtful: bool,
}

pub struct Remains {
    /// The definitions follow the log. The messages in it are those of the checkpoint.
    pub(crate) state: State,
    salvage: Salvage,
    /// By the id of a queue or an exchange.
    shelves: BTreeMap<u64, BTreeMap<Part, Shelf>>,
    /// The highest id when the latest gap in the log was met.
    last_id_at_gap: Option<u64>,
    homeless: u64,
    dropped_definitions: u64,
}

impl Remains {
    /// Reads the whole folder and changes nothing.
    pub fn read(folder: &dyn Folder) -> Result<Self, StoreError> {
        let mut salvage = Salvage::read(folder)?;
        let log = std::mem::take(&mut salvage.log);
        let mut state = State::at_checkpoint(&salvage.state, &|number| salvage.lane(number))?;
        let shelves = shelf::of_checkpoint(&mut state);
        let mut remains = Self { state, salvage, shelves, last_id_at_gap: None, homeless: 0, dropped_definitions: 0 };
        log.into_iter().try_for_each(|piece| remains.replay(piece))?;
        Ok(remains)
    }

    /// Counts every message.
    pub fn findings(&self) -> Findings {
        let mut holdings: Vec<Holding> = Vec::new();
        for id in self.owners() {
            let mut holding = self.empty_holding(id);
            let counted = self.visit(id, &mut |saved| {
                holding.readable += 1;
                holding.doubtful += u64::from(saved.is_doubtful);
                Ok(())
            });
            holding.lost = counted.expect("counting cannot fail");
            holdings.extend((holding.readable + holding.lost > 0).then_some(holding));
        }
        holdings.sort_by(|a, b| (&a.vhost, a.is_exchange, &a.name).cmp(&(&b.vhost, b.is_exchange, &b.name)));
        Findings {
            damage: self.salvage.damage.clone(),
            has_torn_batch: self.salvage.has_torn_batch,
            has_log_gap: self.last_id_at_gap.is_some(),
            homeless: self.homeless,
            dropped_definitions: self.dropped_definitions,
            holdings,
        }
    }

    /// The ids of the queues that outlast a restart, then those of the exchanges.
    pub(crate) fn owners(&self) -> impl Iterator<Item = u64> {
        let lasts = |id: &u64| self.state.queues.get(&QueueId(*id)).is_some_and(|it| it.definition.survives_restart());
        let ids = || self.shelves.keys().copied();
        ids().filter(lasts).chain(ids().filter(|id| self.state.exchanges.contains_key(&ExchangeId(*id))))
    }

    fn empty_holding(&self, id: u64) -> Holding {
        let (vhost, name, is_exchange) = match self.state.queues.get(&QueueId(id)) {
            Some(queue) => (queue.definition.vhost, &queue.definition.name, false),
            None => {
                let exchange = &self.state.exchanges[&ExchangeId(id)].definition;
                (exchange.vhost, &exchange.name, true)
            }
        };
        let name = if name.is_empty() { DEFAULT_EXCHANGE } else { name }.to_owned();
        Holding { vhost: self.state.vhosts[&vhost].definition.name.clone(), name, is_exchange, ..Holding::default() }
    }

    /// Shows the messages of a queue or an exchange in their order, and gives the number of those that are lost.
    pub(crate) fn visit(
        &self,
        owner: u64,
        save: &mut dyn FnMut(Saved) -> Result<(), StoreError>,
    ) -> Result<u64, StoreError> {
        let mut lost = 0;
        for (part, shelf) in &self.shelves[&owner] {
            let mut offer = |number, target, message: Bytes, marker_is_lost: bool| {
                let id = matches!(target, Target::Held { .. }).then(|| Message::decode(&message).schedule).flatten();
                let id = id.map(|schedule| self.state.secret_hash(schedule.id.as_bytes()));
                if id.is_some_and(|id| shelf.is_superseded(number, id)) {
                    return Ok(());
                }
                let is_doubtful = marker_is_lost || shelf.is_doubtful(number, target, id.is_some());
                let may_have_been_delivered = number < shelf.offered || self.last_id_at_gap.is_some();
                let standing = shelf.standings.get(&number).copied();
                save(Saved { target, message, standing, may_have_been_delivered, is_doubtful })
            };
            let mut found = 0;
            for (lane, number, target, entry) in self.stored(owner, *part, shelf) {
                if shelf.still_has_stored(number) {
                    found += 1;
                    offer(number, target, entry.value, self.salvage.is_in_doubt(lane, entry.key))?;
                }
            }
            lost += shelf.stored.saturating_sub(found);
            for (number, (target, message)) in &shelf.logged {
                match message {
                    Some(message) => offer(*number, *target, message.clone(), false)?,
                    None => lost += 1,
                }
            }
        }
        Ok(lost)
    }

    /// What was alive at the checkpoint and can be read.
    fn stored<'a>(
        &'a self,
        owner: u64,
        part: Part,
        shelf: &'a Shelf,
    ) -> Box<dyn Iterator<Item = (&'a Lane, u64, Target, Entry)> + 'a> {
        let entries = |lane: &'a Lane| lane.scan(Key::MIN, 0).filter(|it| !it.is_marker()).map(move |it| (lane, it));
        let (queue, exchange) = (QueueId(owner), ExchangeId(owner));
        let backlog = self.state.queues.get(&queue).map(|queue| &queue.backlog);
        match part {
            Part::Level(priority) => {
                let level = backlog.and_then(|backlog| Some((backlog.level_of(priority)?, backlog.expired_below())));
                Box::new(level.into_iter().flat_map(move |(level, expired_below)| {
                    entries(&level.lane).filter_map(move |(lane, entry)| {
                        let is_alive = match entry.key.major {
                            number if number < level.marks.cursor => shelf.standings.contains_key(&number),
                            _ => Level::is_alive(priority, &entry, expired_below),
                        };
                        let deadline = Some(Moment(entry.deadline)).filter(|deadline| *deadline != Moment::NEVER);
                        is_alive.then_some((lane, entry.key.major, Target::Queue { queue, priority, deadline }, entry))
                    })
                }))
            }
            Part::Dying => {
                let dying = backlog.and_then(|backlog| backlog.dying.as_deref());
                Box::new(dying.into_iter().flat_map(move |dying| entries(&dying.lane)).map(move |(lane, entry)| {
                    (lane, entry.key.major, Target::Dying { queue, reason: Dying::reason(&entry) }, entry)
                }))
            }
            Part::Held => {
                let held = self.state.exchanges[&exchange].held.as_deref();
                Box::new(held.into_iter().flat_map(move |held| {
                    TimerClock::BOTH.into_iter().flat_map(move |clock| {
                        entries(held.timers(clock)).map(move |(lane, entry)| {
                            let target = Target::Held { exchange, timer: Timer { clock, key: entry.key }, id: None };
                            (lane, entry.key.minor, target, entry)
                        })
                    })
                }))
            }
        }
    }
}
