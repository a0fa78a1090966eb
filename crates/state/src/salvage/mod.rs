//! What is left in a data folder that may be damaged.
//!
//! Recovery applies records to counters and cursors, which works only if nothing is missing. Here the checkpoint
//! stays as it is, and the log is noted beside it message by message, so a gap affects only what was in it.

mod definitions;
mod ledger;
mod replay;

use std::collections::BTreeMap;

use bytes::Bytes;
use duemq_store::{Damage, Entry, Folder, LaneId, Salvage, Scan, StoreError, stop};

use self::ledger::{Ledger, Part};
use crate::backlog::annotations::annotated;
use crate::backlog::{Attempts, DeathReason, DeliveryState};
use crate::catalog::Catalog;
use crate::definition::DEFAULT_EXCHANGE;
use crate::format::upgrade_state;
use crate::ids::{ExchangeId, QueueId};
use crate::message::Message;
use crate::record::{Record, Target};
use crate::state::Contents;
use crate::time::{Moment, StoredClock};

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
pub struct Saved {
    /// A held one has no hash of its id.
    pub target: Target,
    pub message: Bytes,
    /// If it was delivered and is not settled.
    pub state: Option<(DeliveryState, Attempts)>,
    pub may_have_been_delivered: bool,
    pub is_doubtful: bool,
}

pub struct Remains {
    /// The definitions follow the log. The messages in it are those of the checkpoint.
    contents: Contents,
    salvage: Salvage,
    /// By the id of a queue or an exchange.
    ledgers: BTreeMap<u64, BTreeMap<Part, Ledger>>,
    /// What the log adds to the history.
    history: Vec<Record>,
    /// The highest id when the latest gap in the log was met.
    last_id_at_gap: Option<u64>,
    homeless: u64,
    dropped_definitions: u64,
}

impl Remains {
    /// Reads the whole folder and changes nothing.
    pub fn read(folder: &dyn Folder) -> Result<Self, StoreError> {
        let mut salvage = Salvage::read(folder, upgrade_state)?;
        let log = std::mem::take(&mut salvage.log);
        let contents = Contents::restore(&salvage.objects, &mut salvage.lanes)?;
        let ledgers = ledger::of_checkpoint(&contents.messages);
        let mut remains = Self {
            contents,
            salvage,
            ledgers,
            history: Vec::new(),
            last_id_at_gap: None,
            homeless: 0,
            dropped_definitions: 0,
        };
        log.into_iter().try_for_each(|piece| remains.replay(piece))?;
        Ok(remains)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.contents.catalog
    }

    pub fn last_id(&self) -> u64 {
        self.contents.globals.last_id
    }

    pub fn clock(&self) -> StoredClock {
        self.contents.globals.clock
    }

    /// The key of the hashes in the history.
    pub fn secret(&self) -> Option<[u8; 16]> {
        self.contents.globals.secret
    }

    /// Gives the records that make what is left of the history, each id's events in their order.
    pub fn visit_history(&self, save: &mut dyn FnMut(Record) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let periods = &self.contents.messages.history.periods;
        for (left, period) in (0..periods.all.len()).rev().zip(&periods.all) {
            let mut entries =
                Scan::whole(&self.salvage.lanes, period.lane).map(|it| it.unwrap_or_else(stop)).peekable();
            while let Some(prefix) = entries.peek().map(|entry| entry.key.major) {
                let events = Vec::from_iter(std::iter::from_fn(|| entries.next_if(|entry| entry.key.major == prefix)));
                events.into_iter().rev().try_for_each(|it| save(Record::Event { prefix, event: it.value }))?;
            }
            if left > 0 || !periods.is_open {
                save(Record::ClosePeriod)?;
            }
        }
        self.history.iter().try_for_each(|record| match record {
            Record::Event { prefix, event } => save(Record::Event { prefix: *prefix, event: event.clone() }),
            _ => save(Record::ClosePeriod),
        })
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
    pub fn owners(&self) -> impl Iterator<Item = u64> {
        let lasts =
            |id: &u64| self.catalog().queues().get(&QueueId(*id)).is_some_and(|it| it.definition.survives_restart());
        let ids = || self.ledgers.keys().copied();
        ids().filter(lasts).chain(ids().filter(|id| self.catalog().exchanges().contains_key(&ExchangeId(*id))))
    }

    fn empty_holding(&self, id: u64) -> Holding {
        let (vhost, name, is_exchange) = match self.catalog().queues().get(&QueueId(id)) {
            Some(queue) => (queue.definition.vhost, &queue.definition.name, false),
            None => {
                let exchange = &self.catalog().exchanges()[&ExchangeId(id)].definition;
                (exchange.vhost, &exchange.name, true)
            }
        };
        let name = if name.is_empty() { DEFAULT_EXCHANGE } else { name }.to_owned();
        Holding {
            vhost: self.catalog().vhosts()[&vhost].definition.name.clone(),
            name,
            is_exchange,
            ..Holding::default()
        }
    }

    /// Shows the messages of a queue or an exchange in their order, and gives the number of those that are lost.
    pub fn visit(&self, owner: u64, save: &mut dyn FnMut(Saved) -> Result<(), StoreError>) -> Result<u64, StoreError> {
        let (mut lost, secret) = (0, &self.contents.secret);
        for (part, ledger) in &self.ledgers[&owner] {
            let mut offer = |number, target, message: Bytes, tombstone_is_lost: bool| {
                let id = matches!(target, Target::Held { .. }).then(|| Message::decode(&message).schedule).flatten();
                let id = id.map(|schedule| secret.hash(schedule.id.as_bytes()));
                let is_cancelled =
                    matches!(target, Target::Held { timer, .. } if ledger.cancellations.cover(secret, timer, &message));
                if is_cancelled || id.is_some_and(|id| ledger.is_superseded(number, id)) {
                    return Ok(());
                }
                let is_doubtful = tombstone_is_lost || ledger.is_doubtful(number, target, id.is_some());
                let may_have_been_delivered = number < ledger.offered || self.last_id_at_gap.is_some();
                let state = ledger.unsettled.get(&number).copied();
                let message = annotated(message, ledger.annotations.get(&number));
                save(Saved { target, message, state, may_have_been_delivered, is_doubtful })
            };
            let mut found = 0;
            for (lane, number, target, entry) in self.stored(owner, *part, ledger) {
                if ledger.still_has_stored(number) {
                    found += 1;
                    offer(number, target, entry.value, self.salvage.is_in_doubt(lane, entry.key))?;
                }
            }
            lost += ledger.stored.saturating_sub(found) + ledger.given_up;
            for (number, (target, message)) in &ledger.logged {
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
        ledger: &'a Ledger,
    ) -> Box<dyn Iterator<Item = (LaneId, u64, Target, Entry)> + 'a> {
        // The lanes have only blocks that were verified a moment ago.
        let scan = |lane| Scan::whole(&self.salvage.lanes, lane).map(|entry| entry.unwrap_or_else(stop));
        let entries = move |lane| scan(lane).filter(|it| !it.is_tombstone()).map(move |it| (lane, it));
        let (queue, exchange) = (QueueId(owner), ExchangeId(owner));
        let backlog = self.contents.messages.backlogs.get(&queue);
        match part {
            Part::Level(priority) => {
                let expired_below = backlog.map(|it| it.expired_below(&self.salvage.lanes)).unwrap_or_default();
                let level = backlog.and_then(|backlog| backlog.levels.get(backlog.find_level(priority).ok()?));
                Box::new(level.into_iter().flat_map(move |level| {
                    entries(level.lane).filter_map(move |(lane, entry)| {
                        let is_alive = match entry.key.major {
                            number if number < level.counters.cursor => ledger.unsettled.contains_key(&number),
                            _ => level.counters.is_alive(entry.head(), expired_below),
                        };
                        let deadline = Some(Moment(entry.deadline)).filter(|deadline| *deadline != Moment::NEVER);
                        let target = Target::Queue { queue, priority, deadline, copies: false };
                        is_alive.then_some((lane, entry.key.major, target, entry))
                    })
                }))
            }
            Part::DeadLetters => {
                let pending = backlog.and_then(|backlog| backlog.dead_letters.as_deref());
                Box::new(pending.into_iter().flat_map(move |it| entries(it.lane)).map(move |(lane, entry)| {
                    (lane, entry.key.major, Target::DeadLetters { queue, reason: DeathReason::of(entry.key) }, entry)
                }))
            }
            Part::Held => Box::new(self.contents.messages.held.get(&exchange).into_iter().flat_map(move |held| {
                held.tracks().flat_map(move |(track, lane)| {
                    entries(lane).map(move |(lane, entry)| {
                        let target = Target::Held { exchange, timer: track.timer(entry.key), id: None };
                        (lane, entry.key.minor, target, entry)
                    })
                })
            })),
        }
    }
}
