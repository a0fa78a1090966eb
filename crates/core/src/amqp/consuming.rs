//! The consuming side of a channel: deliveries, their tags, prefetch and the consumer timeout.

use duemq_wire::{Method, Table, Value, write_content};

use super::Sessions;
use super::channel::{Channel, Mode};
use super::methods::saturated;
use crate::broker::{Broker, Caller, Subscription, Taken, Verdict, Waiting};
use crate::ids::{ChannelId, ConnectionId, ConsumerId, QueueId};
use crate::message::Message;
use crate::refusal::{Result, refusal, refuse, shown};
use crate::state::Position;
use crate::time::{Moment, Span};

#[derive(Clone, Copy)]
pub(super) struct Unacknowledged {
    pub queue: QueueId,
    pub position: Position,
    /// `None` after a `basic.get`.
    consumer: Option<ConsumerId>,
    delivered_at: Moment,
}

impl Channel {
    #[inline]
    fn is_full(&self) -> bool {
        self.global_prefetch > 0 && self.in_flight >= self.global_prefetch.into()
    }

    #[inline]
    pub(super) fn next_tag(&mut self) -> u64 {
        self.traffic.delivered += 1;
        self.last_tag += 1;
        self.last_tag
    }
}

impl Sessions {
    /// If the consumer can take a message, says whether it acknowledges. If not, notes what it waits for.
    #[inline]
    pub fn admit_delivery(&mut self, id: ConsumerId) -> Option<bool> {
        let consumer = self.consumers.get_mut(&id).expect("an audience has only live consumers");
        if consumer.is_full() {
            consumer.waiting = Waiting::OwnPrefetch;
            return None;
        }
        let connection = self.connections.get_mut(&consumer.channel.connection).expect("the connection exists");
        let stalled = if connection.output.is_congested(self.output_bytes) {
            &mut connection.stalled
        } else {
            match connection.channel(consumer.channel.number) {
                channel if channel.is_full() => &mut channel.stalled,
                _ => return Some(!consumer.no_ack),
            }
        };
        consumer.waiting = Waiting::Session;
        // A client that never reads could otherwise fill this list with consumers that it has cancelled.
        if stalled.len() == stalled.capacity() {
            stalled.retain(|own| self.consumers.contains_key(own));
        }
        stalled.push(id);
        None
    }
}

impl Broker {
    pub(super) fn new_consumer_tag(&mut self, id: ChannelId, wanted: &[u8]) -> Result<Vec<u8>> {
        let channel = self.sessions.channel(id);
        if channel.consumers.contains_key(wanted)
            || channel.reply_consumer.as_ref().is_some_and(|it| *it.tag == *wanted)
        {
            refuse!(NotAllowed, "attempt to reuse consumer tag '{}'", shown(wanted));
        }
        Ok(if wanted.is_empty() { self.generate_name("amq.ctag-").into_bytes() } else { wanted.to_vec() })
    }

    pub(super) fn consume(
        &mut self,
        caller: &Caller,
        channel: ChannelId,
        queue: &[u8],
        tag: &[u8],
        (no_ack, exclusive): (bool, bool),
        arguments: Table,
    ) -> Result<()> {
        let prefetch = self.sessions.channel(channel).consumer_prefetch;
        let consumer =
            self.subscribe(caller, Subscription { queue, channel, tag, no_ack, exclusive, prefetch, arguments })?;
        self.sessions.channel(channel).consumers.insert(tag.into(), consumer);
        Ok(())
    }

    pub(super) fn cancel(&mut self, id: ChannelId, tag: &[u8]) {
        // What was published before the cancel is still this consumer's.
        if let Some(consumer) = self.sessions.channel(id).consumers.get(tag).copied() {
            self.catch_up(self.sessions.consumers[&consumer].queue);
        }
        let channel = self.sessions.channel(id);
        if let Some(consumer) = channel.consumers.remove(tag) {
            channel.stalled.retain(|own| *own != consumer);
            self.unsubscribe(consumer);
        } else if channel.reply_consumer.as_ref().is_some_and(|it| *it.tag == *tag) {
            self.stop_replies(id);
        }
    }

    /// Ends a consumer whose queue is going.
    pub(crate) fn dismiss_consumer(&mut self, id: ConsumerId) {
        let Some(consumer) = self.sessions.consumers.remove(&id) else { return };
        let connection = self.sessions.connection(consumer.channel.connection);
        connection.channel(consumer.channel.number).consumers.remove(&consumer.tag);
        if connection.understands("consumer_cancel_notify") && !connection.is_closing() {
            self.say(consumer.channel, Method::BasicCancel { consumer_tag: &consumer.tag, no_wait: true });
        }
    }

    pub(super) fn set_prefetch(&mut self, id: ChannelId, count: u16, global: bool) {
        let channel = self.sessions.channel(id);
        *if global { &mut channel.global_prefetch } else { &mut channel.consumer_prefetch } = count;
        self.say(id, Method::BasicQosOk);
        // Celery raises its prefetch for each task that waits for its ETA. From kombu 5.7 on it does so without
        // `global` on a broker of version 4, and takes it to reach the running consumers. Else the worker starves.
        let product = self.sessions.connection(id.connection).client_properties.as_table().get("product");
        if !global && product == Some(Value::Text(b"py-amqp")) {
            let consumers: Vec<_> = self.sessions.channel(id).consumers().collect();
            consumers.into_iter().for_each(|consumer| self.stretch_prefetch(consumer, count));
        }
        self.resume_stalled(id);
    }

    fn resume_stalled(&mut self, id: ChannelId) {
        let stalled = std::mem::take(&mut self.sessions.channel(id).stalled);
        self.resume_rivals(stalled);
    }

    #[inline]
    pub(crate) fn deliver(&mut self, id: ConsumerId, taken: Taken) {
        let Taken { queue, position, stored, redelivered, after, timeout } = taken;
        let Sessions { consumers, connections, touched, .. } = &mut self.sessions;
        let consumer = consumers.get_mut(&id).expect("the consumer exists");
        let ChannelId { connection: connection_id, number } = consumer.channel;
        let connection = connections.get_mut(&connection_id).expect("the connection exists");
        let channel = connection.channel(number);
        let delivery_tag = channel.next_tag();
        consumer.last_served = self.statistics.delivered.total();
        if !consumer.no_ack {
            consumer.unacknowledged += 1;
            channel.in_flight += 1;
            channel.unacknowledged.push(
                delivery_tag,
                Unacknowledged { queue, position, consumer: Some(id), delivered_at: self.clock.now() },
            );
        }
        self.store.journal.demand(after);
        let (Message { exchange, routing_key, properties, body, .. }, frame_max) =
            (Message::decode(&stored), connection.frame_max);
        let out = connection.buffer(after, touched);
        Method::BasicDeliver { consumer_tag: &consumer.tag, delivery_tag, redelivered, exchange, routing_key }
            .write_frame(number, out);
        write_content(out, number, properties, body, frame_max);
        if let Some(timeout) = consumer.timeout.or(timeout).filter(|_| !consumer.no_ack) {
            self.watch_timeout(connection_id, timeout);
        }
    }

    pub(super) fn basic_get(&mut self, caller: &Caller, id: ChannelId, queue: &[u8], no_ack: bool) -> Result<()> {
        let Some((Taken { queue, position, stored, redelivered, after, timeout }, left)) =
            self.get(caller, queue, !no_ack)?
        else {
            self.say(id, Method::BasicGetEmpty);
            return Ok(());
        };
        let channel = self.sessions.channel(id);
        let delivery_tag = channel.next_tag();
        if !no_ack {
            channel
                .unacknowledged
                .push(delivery_tag, Unacknowledged { queue, position, consumer: None, delivered_at: self.clock.now() });
            timeout.into_iter().for_each(|timeout| self.watch_timeout(id.connection, timeout));
        }
        let Message { exchange, routing_key, properties, body, .. } = Message::decode(&stored);
        self.answer(id.connection, after, |out, frame_max| {
            let message_count = saturated(left);
            Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count }
                .write_frame(id.number, out);
            write_content(out, id.number, properties, body, frame_max);
        });
        Ok(())
    }

    /// `basic.ack`, `basic.nack` or `basic.reject`. With `multiple`, tag 0 stands for everything.
    #[inline]
    pub(super) fn settle_tags(&mut self, id: ChannelId, tag: u64, multiple: bool, verdict: Verdict) -> Result<()> {
        let unknown = || refusal!(PreconditionFailed, "unknown delivery tag {tag}");
        if !multiple {
            return self.settle_tag(id, tag, verdict).then_some(()).ok_or_else(unknown);
        }
        let channel = self.sessions.channel(id);
        let last = if tag == 0 {
            channel.last_tag
        } else {
            channel.unacknowledged.get_mut(tag).map(|_| tag).ok_or_else(unknown)?
        };
        while let Some(first) = self.sessions.channel(id).unacknowledged.first_key().filter(|first| *first <= last) {
            self.settle_tag(id, first, verdict);
        }
        Ok(())
    }

    /// Returns whether the tag is known.
    #[inline]
    fn settle_tag(&mut self, id: ChannelId, tag: u64, verdict: Verdict) -> bool {
        let channel = self.sessions.channel(id);
        let Some(delivery) = channel.unacknowledged.remove(tag) else { return false };
        match &mut channel.mode {
            Mode::Transaction(transaction) => transaction.keep_verdict(tag, delivery, verdict),
            _ => self.conclude_delivery(id, delivery, verdict),
        }
        true
    }

    /// Requeues everything that is unacknowledged, at once also in a transaction.
    pub(super) fn recover(&mut self, id: ChannelId) {
        let all = std::mem::take(&mut self.sessions.channel(id).unacknowledged);
        all.iter().for_each(|(_, delivery)| self.conclude_delivery(id, *delivery, Verdict::Return));
    }

    #[inline]
    pub(super) fn conclude_delivery(&mut self, id: ChannelId, delivery: Unacknowledged, verdict: Verdict) {
        self.settle(delivery.queue, delivery.position, verdict);
        let channel = self.sessions.channel(id);
        channel.traffic.acknowledged += u64::from(verdict == Verdict::Acknowledge);
        let Some(consumer_id) = delivery.consumer else { return };
        channel.in_flight -= 1;
        if !channel.stalled.is_empty() {
            self.resume_stalled(id);
        }
        if let Some(consumer) = self.sessions.consumers.get_mut(&consumer_id) {
            consumer.unacknowledged -= 1;
            match consumer.waiting {
                Waiting::OwnPrefetch => self.resume_consumer(consumer_id, Waiting::OwnPrefetch),
                // It was outranked, and has now finished.
                Waiting::Activation if consumer.unacknowledged == 0 => self.choose_single_consumer(delivery.queue),
                _ => {}
            }
        }
    }

    #[inline]
    pub(super) fn watch_timeout(&mut self, id: ConnectionId, timeout: Span) {
        let (at, liveness) = (self.clock.now().after(timeout), &mut self.sessions.connection(id).liveness);
        if liveness.next_timeout.is_none_or(|next| at < next) {
            liveness.next_timeout = Some(at);
            self.set_wake(id);
        }
    }

    /// After a change of policy, deliveries that are already out may have another timeout.
    pub(crate) fn recheck_consumer_timeouts(&mut self) {
        let consuming =
            self.connections().filter(|it| it.channels().any(|(_, channel)| channel.unacknowledged_count() > 0));
        consuming.map(|it| it.id).collect::<Vec<_>>().into_iter().for_each(|id| self.watch_timeout(id, Span::ZERO));
    }

    /// Closes the channels that have kept a delivery for too long.
    pub(super) fn check_consumer_timeouts(&mut self, id: ConnectionId) {
        let timeout_of = |delivery: &Unacknowledged| {
            let own = delivery.consumer.and_then(|consumer| self.consumer(consumer)?.timeout);
            let timeout = own.or_else(|| self.state.queues.get(&delivery.queue)?.settings.consumer_timeout)?;
            Some((delivery.delivered_at.after(timeout), timeout))
        };
        let earliest = self.sessions.connections[&id].channels().filter_map(|(number, channel)| {
            Some((number, channel.unacknowledged.iter().filter_map(|(_, delivery)| timeout_of(delivery)).min()?))
        });
        let (overdue, running): (Vec<_>, Vec<_>) = earliest.partition(|(_, (at, _))| *at <= self.clock.now());
        self.sessions.connection(id).liveness.next_timeout = running.into_iter().map(|(_, (at, _))| at).min();
        self.set_wake(id);
        for (number, (_, Span(timeout))) in overdue {
            let refusal = refusal!(
                PreconditionFailed,
                "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout} ms"
            );
            self.fail_channel(ChannelId { connection: id, number }, &refusal, (0, 0));
        }
    }
}
