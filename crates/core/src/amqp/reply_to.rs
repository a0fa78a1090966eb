//! Direct reply-to: replies go straight to the requester's channel, with no queue and at most once.

use duemq_store::BatchIndex;
use duemq_wire::{Method, Properties, write_content};

use super::Sessions;
use super::output::Output;
use crate::broker::{Broker, Caller};
use crate::ids::{ChannelId, Name, VhostId};
use crate::message::{Editor, Message};
use crate::refusal::{Result, refuse};

pub(super) const REPLY_QUEUE: &[u8] = b"amq.rabbitmq.reply-to";
/// A requester with this much unread gets no more replies.
const MOST_UNREAD_BYTES: usize = 32 << 20;
/// Once all connections together have this much unread, a requester gets no more than a consumer would.
const MOST_UNREAD_TOTAL: usize = 256 << 20;

pub(super) struct ReplyConsumer {
    pub tag: Box<[u8]>,
    address: Name,
}

impl Sessions {
    /// The channel that waits for replies at this address.
    pub fn requester(&self, vhost: VhostId, address: &[u8]) -> Option<ChannelId> {
        self.requesters
            .get(address)
            .copied()
            .filter(|channel| self.connections[&channel.connection].caller.vhost == vhost)
    }
}

impl Broker {
    pub(super) fn is_reply_address(&self, caller: &Caller, name: &[u8]) -> bool {
        name == REPLY_QUEUE || self.sessions.requester(caller.vhost, name).is_some()
    }

    pub(super) fn start_replies(&mut self, id: ChannelId, tag: &[u8], no_ack: bool) -> Result<()> {
        if !no_ack {
            refuse!(PreconditionFailed, "reply consumer cannot acknowledge");
        }
        if self.sessions.channel(id).reply_consumer.is_some() {
            refuse!(PreconditionFailed, "reply consumer already set");
        }
        let address: Name = self.generate_name("amq.rabbitmq.reply-to.").into_bytes().into();
        self.sessions.requesters.insert(address.clone(), id);
        self.sessions.channel(id).reply_consumer = Some(Box::new(ReplyConsumer { tag: tag.into(), address }));
        Ok(())
    }

    pub(super) fn stop_replies(&mut self, id: ChannelId) {
        if let Some(consumer) = self.sessions.channel(id).reply_consumer.take() {
            self.sessions.requesters.remove(&consumer.address);
        }
    }

    /// The raw properties of a request, with the channel's own address to reply to.
    pub(super) fn address_request(&mut self, id: ChannelId, properties: Properties) -> Result<Vec<u8>> {
        let Some(consumer) = &self.sessions.channel(id).reply_consumer else {
            refuse!(
                PreconditionFailed,
                "fast reply consumer does not exist; consume from amq.rabbitmq.reply-to on this channel first"
            );
        };
        let mut raw = Vec::new();
        Properties { reply_to: Some(&consumer.address), ..properties }.write(&mut raw);
        Ok(raw)
    }

    /// For a message that the current operation takes from a timer or a queue. A leader waits for that to be
    /// committed, since a successor may have confirmed its cancel.
    pub(crate) fn reply_from_store(&mut self, id: ChannelId, message: &Message) {
        let after = self.vouch_for(BatchIndex::default());
        self.reply_after(id, after, message);
    }

    pub(crate) fn reply_directly(&mut self, id: ChannelId, message: &Message) {
        self.reply_after(id, BatchIndex::default(), message);
    }

    fn reply_after(&mut self, id: ChannelId, after: BatchIndex, message: &Message) {
        let Sessions { connections, touched, output_bytes, .. } = &mut self.sessions;
        let has_room = |output: &Output| {
            output.len() < MOST_UNREAD_BYTES
                && (*output_bytes < MOST_UNREAD_TOTAL || !output.is_congested(*output_bytes))
        };
        let Some(connection) = connections.get_mut(&id.connection).filter(|it| has_room(&it.output)) else {
            return;
        };
        let channel = connection.channel(id.number);
        let Some(tag) = channel.reply_consumer.as_ref().map(|consumer| consumer.tag.clone()) else { return };
        let (delivery_tag, frame_max) = (channel.next_tag(), connection.frame_max);
        let mut editor = Editor::default();
        let Message { exchange, routing_key, properties, body, .. } = message.without_bcc(&mut editor);
        let out = connection.buffer(after, touched);
        Method::BasicDeliver { consumer_tag: &tag, delivery_tag, redelivered: false, exchange, routing_key }
            .write_frame(id.number, out);
        write_content(out, id.number, properties, body, frame_max);
        self.statistics.delivered.consumed[0] += 1;
    }
}
