//! Looking at the ready messages of a queue, and removing chosen ones.

use std::fmt;
use std::str::FromStr;

use super::{Broker, Caller};
use crate::ids::QueueId;
use crate::message::{Size, without_bcc};
use crate::record::{Record, Source};
use crate::refusal::{Refusal, Result, refusal};
use crate::state::{Position, Queued};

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
            .ok_or_else(|| refusal!(PreconditionFailed, "'{}' is not the position of a message", text.escape_debug()))
    }
}

impl Broker {
    /// Shows ready messages in the order of delivery, from just after one, and changes nothing.
    /// `visit` says whether to go on.
    pub fn browse(
        &mut self,
        caller: &Caller,
        queue: &[u8],
        after: Option<MessageRef>,
        mut visit: impl FnMut(MessageRef, Queued) -> bool,
    ) -> Result<()> {
        let queue = self.readable_queue(caller, queue)?;
        if after.is_some_and(|after| after.queue != queue) {
            return Ok(());
        }
        self.catch_up(queue);
        self.state.queue(queue).backlog.browse(after.map(|after| after.position), |queued| {
            visit(
                MessageRef { queue, position: queued.position },
                Queued { stored: without_bcc(queued.stored), ..queued },
            )
        });
        Ok(())
    }

    /// The message, if it is ready in this queue, and how it would leave from there.
    pub(super) fn pick(&mut self, queue: QueueId, wanted: MessageRef) -> Option<(Queued, Source)> {
        let position = (wanted.queue == queue).then_some(wanted.position)?;
        let backlog = &mut self.state.queue(queue).backlog;
        let queued = backlog.ready_at(position)?;
        let size = Size::of(&queued.stored);
        let is_next = backlog.next(false, true).is_some_and(|next| next.position == position);
        let from = if is_next || queued.attempts.is_some() {
            queued.source(queue, size)
        } else {
            Source::Picked { queue, position, size }
        };
        Some((queued, from))
    }

    /// Removes one ready message from anywhere in its queue. Returns whether it was there.
    pub fn discard(&mut self, caller: &Caller, queue: &[u8], message: MessageRef) -> Result<bool> {
        let id = self.readable_queue(caller, queue)?;
        self.catch_up(id);
        Ok(self.pick(id, message).map(|(_, from)| self.commit(Record::discard(from))).is_some())
    }
}
