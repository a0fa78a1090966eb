//! A link's state, and what it holds in the core.

use duemq_core::{ConsumerId, QueueId, connections, consuming, queues};
use duemq_sections::Address;
use duemq_session::Context;

/// Names a link within its connection.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub channel: u16,
    pub handle: u32,
}

impl Place {
    /// Its number in the core. The low half is the channel, as in AMQP 0-9-1.
    #[inline]
    pub fn group(self) -> u32 {
        self.handle << 16 | u32::from(self.channel)
    }

    #[inline]
    pub fn of(group: u32) -> Self {
        Self { channel: group as u16, handle: group >> 16 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRole {
    /// The client sends.
    Incoming,
    Outgoing,
}

/// What is at the broker's end of a link.
pub(crate) enum Node {
    /// An exchange and a routing key.
    Address(Address<'static>),
    /// Each message says where it goes.
    Relay,
    /// Takes the requests of a management pair.
    Requests,
    Consumer(ConsumerId),
    /// With the name that direct replies are routed by.
    DirectReplies(Box<[u8]>),
    /// Gives the responses of a management pair.
    Responses,
    /// The broker has detached it, and waits for the client's answer.
    Detached,
}

/// A message whose frames are still coming.
#[derive(Default)]
pub(crate) struct Partial {
    pub delivery_id: u32,
    pub is_settled: bool,
    pub bytes: Vec<u8>,
    /// Its share of its connection's pending bytes.
    pub pending_bytes: u64,
}

pub struct Link {
    pub role: LinkRole,
    /// Cut at 255 bytes.
    pub name: Box<[u8]>,
    /// Empty for the anonymous relay.
    pub address: Box<[u8]>,
    pub(crate) snd_settle_mode: u8,
    /// 0 means no limit.
    pub max_message_size: u64,
    pub delivery_count: u32,
    pub credit: u32,
    /// The queue at its address.
    pub queue: Option<QueueId>,
    /// Whether that queue goes with the link.
    pub(crate) is_dynamic: bool,
    pub(crate) node: Node,
    pub(crate) partial: Option<Box<Partial>>,
    /// The number of the first of its messages that was deferred. Earlier ones are of a former link with its handle.
    pub(crate) first_deferred: Option<u64>,
}

impl Node {
    /// Where a publisher's messages go, unless each says so itself.
    #[inline]
    pub fn address(&self) -> Option<&Address<'static>> {
        if let Self::Address(address) = self { Some(address) } else { None }
    }
}

impl Link {
    pub fn is_attached(&self) -> bool {
        !matches!(self.node, Node::Detached)
    }

    pub(crate) fn is_publisher(&self) -> bool {
        matches!(self.node, Node::Address(_) | Node::Relay)
    }

    pub fn consumer(&self) -> Option<ConsumerId> {
        if let Node::Consumer(id) = self.node { Some(id) } else { None }
    }

    pub fn settle_mode_name(&self) -> &'static str {
        match self.snd_settle_mode {
            duemq_wire10::UNSETTLED => "unsettled",
            duemq_wire10::SETTLED => "settled",
            _ => "mixed",
        }
    }

    /// Uses a credit for a delivery.
    #[inline]
    pub(crate) fn count_delivery(&mut self) {
        (self.delivery_count, self.credit) = (self.delivery_count.wrapping_add(1), self.credit.saturating_sub(1));
    }

    /// Gives back all that it has in the core, but for its unsettled deliveries.
    pub(crate) fn release(&mut self, context: &mut Context, place: Place) {
        let connection = context.transport().id;
        match std::mem::replace(&mut self.node, Node::Detached) {
            Node::Consumer(id) => consuming::unsubscribe(context.core, id),
            Node::DirectReplies(name) => connections::stop_replies(context.core, &name),
            Node::Address(_) | Node::Relay => {
                context.counts().publishers -= 1;
                if let Some(queue) = self.queue {
                    connections::unwatch(context.core, queue, connection, place.group());
                }
            }
            Node::Requests | Node::Responses | Node::Detached => {}
        }
        if let Some(mut partial) = self.partial.take() {
            context.set_pending(&mut partial.pending_bytes, 0);
        }
        if let Some(queue) = self.queue.take().filter(|_| self.is_dynamic) {
            queues::delete_temporary(context.core, queue);
        }
    }
}
