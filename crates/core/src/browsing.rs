//! Looking at the ready messages of a queue, and removing or expiring chosen ones.

use std::fmt;
use std::str::FromStr;

use duemq_state::{Backlog, BacklogScan, DeathReason, Moment, Position, QueueId, Queued, Record, Source, without_bcc};
use duemq_store::{Cold, StoreError};

use crate::access::Caller;
use crate::core::Core;
use crate::dead_letter::{self, Death};
use crate::error::{Error, Refusal, Result, refusal};
pub use crate::search::Search;
use crate::{expiry, queues};

/// Names a message to a client. It has the queue's id, so it finds nothing in a later queue of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageRef {
    pub queue: QueueId,
    pub position: Position,
}

impl MessageRef {
    /// Browsing after this one starts here.
    pub fn before(self) -> Option<Self> {
        Some(Self { position: self.position.before()?, ..self })
    }
}

impl fmt::Display for MessageRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.queue.0, self.position.0)
    }
}

impl FromStr for MessageRef {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('-').and_then(|(queue, at)| queue.parse().ok().zip(at.parse().ok()));
        numbers
            .map(|(queue, position)| Self { queue: QueueId(queue), position: Position(position) })
            .ok_or_else(|| refusal!(Invalid, "'{}' is not the position of a message", text.escape_debug()))
    }
}

/// Tells the messages that a queue had at one moment from those that came later.
pub struct Cutoff(Vec<Position>);

impl Cutoff {
    pub fn of(backlog: &Backlog) -> Self {
        Self(backlog.levels().map(|level| level.position(level.tail)).collect())
    }

    pub fn includes(&self, MessageRef { position, .. }: MessageRef) -> bool {
        self.0.iter().any(|tail| tail.priority() == position.priority() && position.sequence() < tail.sequence())
    }

    /// Where to browse on from after a message. It leaves out the rest of a priority that has only later ones.
    pub fn after(&self, message: MessageRef) -> MessageRef {
        let position = if self.includes(message) { message.position } else { message.position.last_of_priority() };
        MessageRef { position, ..message }
    }
}

/// Ready messages in the order of delivery, as they were at one moment. Read it on a thread that may wait for the disk.
pub struct Browse {
    queue: QueueId,
    scan: Option<BacklogScan>,
}

impl Browse {
    /// Once it has ended: where to go on from, unless it has reached the end of the queue.
    pub fn rest(&self) -> Option<MessageRef> {
        MessageRef { queue: self.queue, position: self.scan.as_ref()?.rest()? }.before()
    }
}

impl Iterator for Browse {
    type Item = Result<(MessageRef, Queued), StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        let shown = |it: Queued| {
            (MessageRef { queue: self.queue, position: it.position }, Queued { stored: without_bcc(it.stored), ..it })
        };
        Some(self.scan.as_mut()?.next()?.map(shown))
    }
}

/// Starts just after a message, and changes nothing. It gives about `most` messages, or more, before it may end early.
pub fn browse(
    core: &mut Core,
    caller: &Caller,
    queue: &[u8],
    after: Option<MessageRef>,
    most: usize,
) -> Result<Browse> {
    let queue = queues::readable(core, caller, queue)?;
    queues::catch_up(core, queue);
    let is_this_queue = after.is_none_or(|after| after.queue == queue);
    Ok(Browse { queue, scan: is_this_queue.then(|| core.state.scan_backlog(queue, after.map(|it| it.position), most)) })
}

/// The message, if it is ready in this queue, and how it would leave from there.
pub(crate) fn pick(core: &mut Core, queue: QueueId, wanted: MessageRef) -> Result<Option<(Queued, Source)>, Cold> {
    queues::catch_up(core, queue);
    if wanted.queue == queue { core.state.read_backlog(queue).pick(wanted.position) } else { Ok(None) }
}

/// Removes one ready message from anywhere in its queue. Returns whether it was there.
pub fn discard(core: &mut Core, caller: &Caller, queue: &[u8], message: MessageRef) -> Result<bool, Error> {
    let id = queues::readable(core, caller, queue)?;
    Ok(pick(core, id, message)?.map(|(_, from)| core.append(Record::discard(from))).is_some())
}

/// Ends the TTL of one ready message now. Returns whether it was there, and had one.
pub fn expire(core: &mut Core, caller: &Caller, queue: &[u8], message: MessageRef) -> Result<bool, Error> {
    let queue = queues::readable(core, caller, queue)?;
    let Some((queued, from)) = pick(core, queue, message)?.filter(|(it, _)| it.deadline != Moment::NEVER) else {
        return Ok(false);
    };
    dead_letter::remove(core, Death { queue, from, reason: DeathReason::Expired }, |_| Ok(queued.stored))?;
    expiry::count(core, queue);
    Ok(true)
}

/// Removes the messages that browsing shows, and gives their number.
pub fn discard_all(core: &mut Core, caller: &Caller, queue: &[u8]) -> Result<u64> {
    let queue = queues::readable(core, caller, queue)?;
    queues::catch_up(core, queue);
    let count = core.state.backlog(queue).counts().ready.messages;
    core.append(Record::DiscardReady { queue });
    Ok(count)
}
