//! A channel's state, and its opening and closing.

use std::collections::BTreeMap;

use duemq_core::consuming::{self, Receipt};
use duemq_core::{ConsumerId, IdMap, Moment, Window, durability};
use duemq_session::Context;
use duemq_wire::Method;

use crate::connection::{Cause, Connection};
use crate::consuming::{ReplyConsumer, stop_replies};
use crate::exception::{Exception, Result, exception, fail};
use crate::incoming::Incoming;
use crate::transaction::{self, Uncommitted};
use crate::{deliveries, publishing, settling};

#[derive(Default)]
pub(crate) enum Mode {
    #[default]
    Plain,
    /// Publishes are numbered from 1. Those up to `answered` have their confirm in the output.
    Confirm {
        published: u64,
        answered: u64,
    },
    Transaction(Box<Uncommitted>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChannelState {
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

#[derive(Clone, Copy)]
pub(crate) struct Unacknowledged {
    pub receipt: Receipt,
    pub delivered_at: Moment,
}

#[derive(Default)]
pub struct Channel {
    /// For each consumer that starts from now on. 0 means no limit.
    pub consumer_prefetch: u16,
    /// For all its consumers together.
    pub global_prefetch: u16,
    pub traffic: ChannelTraffic,
    pub(crate) mode: Mode,
    pub(crate) incoming: Option<Box<Incoming>>,
    is_closing: bool,
    pub(crate) last_tag: u64,
    pub(crate) unacknowledged: Window<Unacknowledged>,
    /// What "everything" stood for when a request to settle it began that had to wait.
    pub(crate) settling_up_to: Option<u64>,
    /// How many deliveries to consumers count against the global prefetch.
    pub(crate) in_flight: u32,
    pub(crate) consumers: BTreeMap<Box<[u8]>, ConsumerId>,
    pub(crate) tags: IdMap<ConsumerId, Box<[u8]>>,
    pub(crate) reply_consumer: Option<Box<ReplyConsumer>>,
    /// What an empty queue name stands for.
    pub(crate) last_queue: Option<Box<[u8]>>,
    /// Its share of its connection's pending bytes.
    pub(crate) pending_bytes: u64,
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
            Mode::Transaction(uncommitted) => Some(uncommitted.counts()),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn state(&self) -> ChannelState {
        match (self.is_closing, &self.incoming) {
            (true, _) => ChannelState::Closing,
            (false, Some(_)) => ChannelState::Receiving,
            (false, None) => ChannelState::Idle,
        }
    }

    #[inline]
    pub(crate) fn next_tag(&mut self) -> u64 {
        self.traffic.delivered += 1;
        self.last_tag += 1;
        self.last_tag
    }

    /// Gives its tag.
    pub(crate) fn forget_consumer(&mut self, id: ConsumerId) -> Option<Box<[u8]>> {
        self.tags.remove(&id).inspect(|tag| _ = self.consumers.remove(tag))
    }

    pub(crate) fn add_pending(&mut self, context: &mut Context, bytes: u64) -> Result {
        context.check_pending(bytes)?;
        let total = self.pending_bytes + bytes;
        context.set_pending(&mut self.pending_bytes, total);
        Ok(())
    }

    pub(crate) fn release_pending(&mut self, context: &mut Context, bytes: u64) {
        let rest = self.pending_bytes - bytes;
        context.set_pending(&mut self.pending_bytes, rest);
    }
}

pub(crate) fn open(connection: &mut Connection, context: &mut Context, number: u16) -> Result {
    let negotiated = connection.channel_max;
    if negotiated > 0 && connection.channels.len() >= negotiated.into() {
        fail!(NotAllowed, "number of channels opened has reached the negotiated channel_max ({negotiated})");
    }
    context.open_channel().map_err(|refusal| exception!(NotAllowed, "{refusal}"))?;
    connection.channels.insert(number, Box::default());
    connection.say(context, number, Method::ChannelOpenOk);
    Ok(())
}

/// At the client's wish. Once it has its answer, its acknowledgements are on disk.
pub(crate) fn close(connection: &mut Connection, context: &mut Context, number: u16) {
    let ChannelTraffic { published, delivered, .. } = connection.channel(number).traffic;
    remove(connection, context, number);
    let wait_for = if published + delivered > 0 { durability::sync_point } else { durability::of_definitions };
    let after = wait_for(context.core);
    connection.say_after(context, number, after, Method::ChannelCloseOk);
}

/// Closes the channel with an error. Its number stays taken until the client has answered.
pub(crate) fn fail(connection: &mut Connection, context: &mut Context, number: u16, why: &Exception, cause: Cause) {
    if connection.channels.get(&number).is_none_or(|channel| channel.is_closing) {
        return;
    }
    tracing::info!(connection = context.transport().name(), channel = number, "closing a channel: {why}");
    empty(connection, context, number);
    connection.channel(number).is_closing = true;
    let (reply_code, text, (class_id, method_id)) = (why.code.code(), why.reply_text(), cause);
    let close = Method::ChannelClose { reply_code, reply_text: text.as_bytes(), class_id, method_id };
    connection.say(context, number, close);
}

pub(crate) fn remove(connection: &mut Connection, context: &mut Context, number: u16) {
    empty(connection, context, number);
    connection.channels.remove(&number);
    context.close_channel();
}

/// Cancels its consumers, drops its transaction and requeues what it has not acknowledged.
fn empty(connection: &mut Connection, context: &mut Context, number: u16) {
    publishing::flush_confirms(connection, context);
    connection.channel(number).consumers().for_each(|consumer| consuming::unsubscribe(context.core, consumer));
    stop_replies(connection, context, number);
    deliveries::take(connection, context);
    if std::mem::take(&mut connection.channel(number).global_prefetch) > 0 {
        settling::share_prefetch(connection, context, number);
    }
    connection.to_close.retain(|(own, _)| *own != number);
    let mut channel = std::mem::take(connection.channel(number));
    transaction::roll_back(&mut channel, context);
    context.counts().publishers -= u64::from(channel.traffic.published > 0);
    consuming::abandon(context.core, channel.unacknowledged.iter().map(|(_, it)| it.receipt).collect());
}
