//! Reads a queue's messages without waiting for the disk. It moves only cursors that are never stored.

use bytes::{Buf, Bytes};
use duemq_store::{Cold, Entry, Key, Lanes};

use super::annotations::annotated;
use super::{Backlog, DeliveryState, Due, Level, Position, Queued, WHOLE_MESSAGE};
use crate::ids::QueueId;
use crate::message::Size;
use crate::record::Source;
use crate::time::Moment;

pub struct BacklogReader<'a> {
    pub(crate) queue: QueueId,
    pub(crate) backlog: &'a mut Backlog,
    pub(crate) lanes: &'a mut Lanes,
}

/// The level whose turn it is: the highest priority with a message that will do, or else the `lowest`.
#[inline]
fn next_level(levels: &mut [Level], lowest: bool, fresh: bool) -> Option<&mut Level> {
    let mut ready =
        levels.iter_mut().filter(|level| if fresh { level.has_ready() } else { !level.requeued.is_empty() });
    if lowest { ready.next_back() } else { ready.next() }
}

impl BacklogReader<'_> {
    #[inline]
    pub fn backlog(&self) -> &Backlog {
        self.backlog
    }

    /// The next message in line: from the highest priority that has one, or else from the `lowest`.
    /// Without `fresh`, only a requeued one will do.
    #[inline]
    pub fn next(&mut self, lowest: bool, fresh: bool) -> Result<Option<Queued>, Cold> {
        let expired_below = self.backlog.expired_below(self.lanes);
        let Some(level) = next_level(&mut self.backlog.levels, lowest, fresh) else { return Ok(None) };
        match level.requeued.first() {
            Some(&sequence) => {
                let queued = level.requeued_at(self.lanes, sequence);
                if queued.is_err() {
                    // The outcome is of no interest yet.
                    level.requeued.iter().take(32).for_each(|next| _ = level.requeued_at(self.lanes, *next));
                }
                queued.map(|queued| Some(self.with_annotations(queued)))
            }
            None => level.first(self.lanes, expired_below).map(Some),
        }
    }

    /// The bytes of a message that is known to be here.
    pub fn stored(&mut self, position: Position) -> Result<Bytes, Cold> {
        let entry = self.lanes.get(self.backlog.level(position.priority()).lane, position.key())?;
        Ok(self.annotated(position, entry))
    }

    /// The same for one that expires now, so that they are not worth a place in the cache.
    pub fn expiring(&mut self, position: Position) -> Result<Bytes, Cold> {
        let entry = self.lanes.get_once(self.backlog.level(position.priority()).lane, position.key())?;
        Ok(self.annotated(position, entry))
    }

    fn annotated(&self, position: Position, entry: Option<Entry>) -> Bytes {
        annotated(entry.expect("the lane has every message").value, self.backlog.annotations.get(position))
    }

    fn with_annotations(&self, queued: Queued) -> Queued {
        Queued { stored: annotated(queued.stored, self.backlog.annotations.get(queued.position)), ..queued }
    }

    /// The message at a position, if it is ready, and how it would leave from there.
    pub fn pick(&mut self, position: Position) -> Result<Option<(Queued, Source)>, Cold> {
        let (queue, expired_below) = (self.queue, self.backlog.expired_below(self.lanes));
        let Ok(at) = self.backlog.find_level(position.priority()) else { return Ok(None) };
        let level = &mut self.backlog.levels[at];
        if position.sequence() < level.counters.cursor {
            let is_ready = level.requeued.contains(&position.sequence());
            let queued = is_ready.then(|| level.requeued_at(self.lanes, position.sequence())).transpose()?;
            return Ok(queued.map(|queued| (self.with_annotations(queued), Source::Unsettled { queue, position })));
        }
        let entry = self.lanes.get(level.lane, position.key())?;
        let Some(entry) = entry.filter(|entry| level.counters.is_alive(entry.head(), expired_below)) else {
            return Ok(None);
        };
        let size = Size::of(&entry.value);
        let from = match level.peek(self.lanes, expired_below)? {
            Some(head) if head.key == entry.key => Source::Head { queue, position, size },
            _ => Source::Picked { queue, position, size },
        };
        Ok(Some((level.counters.queued(entry), from)))
    }

    /// What is to be done at the earliest deadline, if that is no later than `until`. Without one, only its time.
    pub fn next_due(&mut self, until: Option<Moment>) -> Result<Due, Cold> {
        let (queue, expired_below) = (self.queue, self.backlog.expired_below(self.lanes));
        let mut head_key = Key::new(Moment::NEVER.0, 0);
        for level in self.backlog.levels.iter_mut().filter(|level| level.counters.any_deadline) {
            if let Some(head) = level.peek(self.lanes, expired_below)? {
                head_key = head_key.min(level.counters.position(head.key.major).expiry_key(Moment(head.deadline)));
            }
        }
        let timer = self.backlog.expiries.map(|lane| self.lanes.peek(lane, expired_below, 0)).transpose()?.flatten();
        let timer_key = timer.map(|timer| timer.key).filter(|key| *key < head_key);
        let key = timer_key.unwrap_or(head_key);
        let (at, position) = (Moment(key.major), Position(key.minor));
        match self.backlog.alarms.first().filter(|(alarm, _)| *alarm <= at) {
            Some(&(alarm, _)) if Some(alarm) > until => Ok(Due::Later(alarm)),
            Some(&(alarm, position)) => Ok(self.at_alarm(alarm, position)),
            None if Some(at) > until || at == Moment::NEVER => Ok(Due::Later(at)),
            None if timer_key.is_some() => self.at_timer(key),
            None => {
                let head = self.backlog.level_mut(position.priority()).first(self.lanes, expired_below)?;
                Ok(Due::Expire { at, from: head.source(queue), position, stored: Some(head.stored) })
            }
        }
    }

    fn at_alarm(&self, at: Moment, position: Position) -> Due {
        let (queue, unsettled) = (self.queue, self.backlog.unsettled(position));
        match unsettled.state {
            DeliveryState::DeadLettering { reason, .. } => Due::DeadLetter { position, reason },
            _ if unsettled.deadline == at => {
                Due::Expire { at, from: Source::Unsettled { queue, position }, position, stored: None }
            }
            _ => Due::EndBackOff { position, attempts: unsettled.attempts },
        }
    }

    fn at_timer(&mut self, key: Key) -> Result<Due, Cold> {
        let (queue, at, position) = (self.queue, Moment(key.major), Position(key.minor));
        let Level { counters, lane, .. } = self.backlog.level(position.priority());
        if position.sequence() < counters.cursor
            || (counters.any_picked && self.lanes.get(*lane, position.key())?.is_none())
        {
            return Ok(Due::Stale { key });
        }
        let timer = self.lanes.get_next(self.backlog.expiries.expect("it has a timer"), key)?;
        let Entry { deadline: flag, mut value, .. } = timer.expect("it has a timer");
        let size = match flag {
            WHOLE_MESSAGE => Size::of(&value),
            _ => Size { body: value.get_u32_le(), stored: value.get_u32_le() },
        };
        let from = Source::Expired { queue, position, size, deadline: at };
        Ok(Due::Expire { at, from, position, stored: Some(value).filter(|copy| !copy.is_empty()) })
    }

    /// The first pending dead letter. There must be one.
    pub fn first_dead_letter(&mut self) -> Result<Entry, Cold> {
        let pending = self.backlog.dead_letters.as_mut().expect("it has dead letters");
        loop {
            pending.head = pending.head.max(self.lanes.floor(pending.lane));
            let entry = self.lanes.seek(pending.lane, pending.head, 0)?.expect("the lane has every dead letter");
            if !entry.is_tombstone() {
                return Ok(entry);
            }
            pending.head = entry.key.next();
        }
    }

    /// The first pending dead letter or tombstone at or after a key.
    pub fn dead_letter_from(&mut self, key: Key) -> Result<Option<Entry>, Cold> {
        self.backlog.dead_letters.as_ref().map_or(Ok(None), |pending| self.lanes.find(pending.lane, key))
    }
}
