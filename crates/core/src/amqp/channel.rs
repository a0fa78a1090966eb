//! A channel's state, and its opening and closing.

use std::collections::BTreeMap;

use duemq_wire::Method;

use super::connection::reply_text;
use super::consuming::Unacknowledged;
use super::publishing::Incoming;
use super::reply_to::ReplyConsumer;
use super::transaction::Transaction;
use crate::broker::{Broker, Verdict};
use crate::ids::{ChannelId, ConsumerId};
use crate::refusal::{Refusal, Result, refuse};
use crate::window::Window;

#[derive(Default)]
pub(super) enum Mode {
    #[default]
    Plain,
    /// Publishes are numbered from 1. Those up to `answered` have their confirm in the output.
    Confirm {
        published: u64,
        answered: u64,
    },
    Transaction(Box<Transaction>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChannelState {
    Idle,
    /// Between a `basic.publish` and the end of its content.
    Receiving,
    /// The broker has sent `channel.close`.
    Closing,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ChannelTraffic {
    pub published: u64,
    pub delivered: u64,
    pub acknowledged: u64,
}

#[derive(Default)]
pub struct Channel {
    /// For each consumer that starts from now on. 0 means no limit.
    pub consumer_prefetch: u16,
    /// For all its consumers together.
    pub global_prefetch: u16,
    pub traffic: ChannelTraffic,
    pub(super) mode: Mode,
    pub(super) incoming: Option<Box<Incoming>>,
    pub(super) is_closing: bool,
    pub(super) last_tag: u64,
    pub(super) unacknowledged: Window<Unacknowledged>,
    /// How many deliveries to consumers count against the global prefetch.
    pub(super) in_flight: u32,
    pub(super) consumers: BTreeMap<Box<[u8]>, ConsumerId>,
    /// Consumers that wait for the global prefetch.
    pub(super) stalled: Vec<ConsumerId>,
    pub(super) reply_consumer: Option<Box<ReplyConsumer>>,
    /// What an empty queue name stands for.
    pub(super) last_queue: Option<Box<[u8]>>,
    /// Its share of its connection's pending bytes.
    pub(super) pending_bytes: u64,
}

impl Channel {
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = ConsumerId> {
        self.consumers.values().copied()
    }

    pub fn unacknowledged_count(&self) -> usize {
        self.unacknowledged.len()
    }

    pub fn confirms(&self) -> bool {
        matches!(self.mode, Mode::Confirm { .. })
    }

    /// The publishes and the acknowledgements in its open transaction, if it is transactional.
    pub fn uncommitted(&self) -> Option<(usize, usize)> {
        match &self.mode {
            Mode::Transaction(transaction) => Some(transaction.counts()),
            _ => None,
        }
    }

    pub(super) fn has_uncommitted_publishes(&self) -> bool {
        self.uncommitted().is_some_and(|(publishes, _)| publishes > 0)
    }

    #[inline]
    pub(super) fn state(&self) -> ChannelState {
        match (self.is_closing, &self.incoming) {
            (true, _) => ChannelState::Closing,
            (false, Some(_)) => ChannelState::Receiving,
            (false, None) => ChannelState::Idle,
        }
    }
}

impl Broker {
    pub(super) fn open_channel(&mut self, id: ChannelId) -> Result<()> {
        if self.sessions.channel_count >= self.config.limits.max_channels {
            refuse!(NotAllowed, "the broker has reached its limit of {} channels", self.config.limits.max_channels);
        }
        let connection = self.sessions.connection(id.connection);
        if connection.channel_max > 0 && connection.channels.len() >= connection.channel_max.into() {
            refuse!(
                NotAllowed,
                "number of channels opened has reached the negotiated channel_max ({})",
                connection.channel_max
            );
        }
        connection.channels.insert(id.number, Box::default());
        self.sessions.channel_count += 1;
        self.statistics.channels_opened += 1;
        self.say(id, Method::ChannelOpenOk);
        Ok(())
    }

    /// At the client's wish. Once it has its answer, its acknowledgements are on disk.
    pub(super) fn close_channel(&mut self, id: ChannelId) {
        let traffic = self.sessions.channel(id).traffic;
        self.remove_channel(id);
        let has_changed_anything = traffic.published + traffic.delivered > 0;
        let after = if has_changed_anything { self.store.journal.latest() } else { self.upkeep.definitions_in };
        self.say_after(id, after, Method::ChannelCloseOk);
    }

    /// Closes the channel with an error. Its number stays taken until the client has answered.
    pub(crate) fn fail_channel(&mut self, id: ChannelId, refusal: &Refusal, (class_id, method_id): (u16, u16)) {
        let connection = self.sessions.connection(id.connection);
        if connection.channels.get(&id.number).is_none_or(|channel| channel.is_closing) {
            return;
        }
        tracing::info!(connection = connection.name(), channel = id.number, "closing a channel: {refusal}");
        self.empty_channel(id);
        self.sessions.channel(id).is_closing = true;
        let text = reply_text(refusal);
        self.say(
            id,
            Method::ChannelClose { reply_code: refusal.code.code(), reply_text: text.as_bytes(), class_id, method_id },
        );
    }

    pub(super) fn remove_channel(&mut self, id: ChannelId) {
        self.empty_channel(id);
        self.sessions.connection(id.connection).channels.remove(&id.number);
        self.sessions.channel_count -= 1;
        self.statistics.channels_closed += 1;
    }

    pub(super) fn cancel_consumers(&mut self, id: ChannelId) {
        self.stop_replies(id);
        while let Some((_, consumer)) = self.sessions.channel(id).consumers.pop_first() {
            self.unsubscribe(consumer);
        }
    }

    /// Cancels its consumers, drops its transaction and requeues what it has not acknowledged.
    fn empty_channel(&mut self, id: ChannelId) {
        self.flush_confirms(id.connection);
        self.cancel_consumers(id);
        self.roll_back(id);
        self.set_pending(id, 0);
        let channel = std::mem::take(self.sessions.channel(id));
        self.statistics.publishers -= u64::from(channel.traffic.published > 0);
        channel.unacknowledged.iter().for_each(|(_, it)| self.settle(it.queue, it.position, Verdict::Fail));
    }
}
