//! Turns what the core has for a connection into frames.

use bytes::Bytes;
use duemq_core::{ConsumerId, Delivery, Message, Moment, Refusal, Sink, connections};
use duemq_sections::BasicMessage;
use duemq_session::{Context, Writer};
use duemq_store::{BatchIndex, Rope};
use duemq_wire::{Method, Properties, write_content, write_content_with};

use crate::channel::{Channel, Unacknowledged};
use crate::connection::{Connection, Phase};

/// A smaller body lies beside others, and would keep them all in memory until a slow client has read it.
const LEAST_SHARED_BYTES: usize = 12 << 10;
/// While clients keep up, that costs little.
const LEAST_BRIEFLY_SHARED_BYTES: usize = 2 << 10;

struct Framer<'a, 'b> {
    connection: &'a mut Connection,
    writer: &'a mut Writer<'b>,
    now: Moment,
    least_shared_bytes: usize,
}

#[inline]
pub(crate) fn take(connection: &mut Connection, context: &mut Context) {
    let (id, now) = (context.transport().id, context.now());
    let least_shared_bytes =
        if connections::have_little_unsent(context.core) { LEAST_BRIEFLY_SHARED_BYTES } else { LEAST_SHARED_BYTES };
    connections::drain(
        context.core,
        id,
        &mut Framer { connection, writer: &mut context.writer, now, least_shared_bytes },
    );
}

/// Remembers a delivery that the client has to settle.
#[inline]
pub(crate) fn await_settling(channel: &mut Channel, writer: &mut Writer, delivery: &Delivery, now: Moment) {
    channel.in_flight += u32::from(delivery.receipt.consumer.is_some());
    channel.unacknowledged.push(channel.last_tag, Unacknowledged { receipt: delivery.receipt, delivered_at: now });
    if let Some(timeout) = delivery.timeout {
        writer.check_timeouts_by(now.after(timeout));
    }
}

/// The content frames of a stored message, which is converted if it was published over AMQP 1.0.
#[inline]
pub(crate) fn write_message(out: &mut Vec<u8>, number: u16, properties: &[u8], body: &[u8], frame_max: u32) {
    if Properties::have_envelope(properties) {
        let converted = BasicMessage::of(properties, body);
        return write_content(out, number, &converted.properties, &converted.body, frame_max);
    }
    write_content(out, number, properties, body, frame_max);
}

impl Sink for Framer<'_, '_> {
    #[inline]
    fn deliver(&mut self, group: u32, delivery: Delivery, acknowledges: bool) {
        let (number, frame_max) = (group as u16, self.connection.frame_max);
        let (keeps_envelopes, channel) = (self.connection.keeps_envelopes, self.connection.channel(number));
        let (delivery_tag, redelivered) = (channel.next_tag(), delivery.redelivered);
        if acknowledges {
            await_settling(channel, self.writer, &delivery, self.now);
        }
        let consumer_tag = &channel.tags[&delivery.receipt.consumer.expect("it is for a consumer")];
        let Message { exchange, routing_key, properties, body, .. } = Message::decode(&delivery.stored);
        let out = self.writer.rope(delivery.after);
        Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
            .write_frame(number, out.end());
        if !keeps_envelopes && Properties::have_envelope(properties) {
            return write_message(out.end(), number, properties, body, frame_max);
        }
        let append = |out: &mut Rope, payload: &[u8]| match payload.len() < self.least_shared_bytes {
            true => out.end().extend_from_slice(payload),
            false => out.share(delivery.stored.slice_ref(payload)),
        };
        write_content_with(out, Rope::end, append, number, properties, body, frame_max);
    }

    fn reply(&mut self, group: u32, stored: Bytes, after: BatchIndex) {
        let (number, frame_max) = (group as u16, self.connection.frame_max);
        let channel = self.connection.channel(number);
        let delivery_tag = channel.next_tag();
        let consumer_tag = &channel.reply_consumer.as_ref().expect("it has an address").tag;
        let Message { exchange, routing_key, properties, body, .. } = Message::decode(&stored);
        let out = self.writer.buffer(after);
        Method::BasicDeliver { consumer_tag, delivery_tag, redelivered: false, exchange, routing_key }
            .write_frame(number, out);
        write_message(out, number, properties, body, frame_max);
    }

    fn cancelled(&mut self, group: u32, consumer: ConsumerId) {
        let tag = self.connection.channel(group as u16).forget_consumer(consumer);
        let is_told = self.connection.phase == Phase::Running && self.connection.understands("consumer_cancel_notify");
        if let Some(consumer_tag) = tag.as_deref().filter(|_| is_told) {
            let cancel = Method::BasicCancel { consumer_tag, no_wait: true };
            self.writer.answer(BatchIndex::default(), |out| cancel.write_frame(group as u16, out));
        }
    }

    fn revoked(&mut self, group: u32, reason: Refusal) {
        self.connection.to_close.push((group as u16, reason));
    }

    fn evicted(&mut self, reason: Refusal) {
        self.connection.to_close.push((0, reason));
    }

    fn timeouts_changed(&mut self) {
        self.writer.check_timeouts_by(self.now);
    }
}
