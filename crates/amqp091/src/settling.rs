//! Settling deliveries by their tags, and the consumer timeout.

use duemq_core::consuming::{self, Outcome, Receipt};
use duemq_core::{Moment, Span, Wait};
use duemq_session::Context;

use crate::channel::{self, Channel, Mode, Unacknowledged};
use crate::connection::{Connection, NO_CAUSE};
use crate::deliveries;
use crate::exception::{Result, exception, fail};

/// Which deliveries of a channel a method is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tags {
    One(u64),
    UpTo(u64),
    All,
    /// All, and at once also in a transaction.
    Recover,
}

impl Tags {
    #[inline]
    pub fn new(tag: u64, multiple: bool) -> Self {
        match (tag, multiple) {
            (_, false) => Self::One(tag),
            (0, true) => Self::All,
            (_, true) => Self::UpTo(tag),
        }
    }
}

/// If it has to wait, it goes on where it was when it is called again.
#[inline]
pub(crate) fn settle(
    connection: &mut Connection,
    context: &mut Context,
    number: u16,
    tags: Tags,
    outcome: Outcome,
) -> Result {
    let channel = connection.channel(number);
    let result = settle_tags(channel, context, tags, outcome);
    if channel.global_prefetch > 0 {
        share_prefetch(connection, context, number);
    }
    result
}

#[inline]
fn settle_tags(channel: &mut Channel, context: &mut Context, tags: Tags, outcome: Outcome) -> Result {
    let last = match tags {
        Tags::One(tag) | Tags::UpTo(tag) if channel.unacknowledged.get(tag).is_none() => {
            fail!(PreconditionFailed, "unknown delivery tag {tag}")
        }
        Tags::One(tag) => return settle_one(channel, context, tag, outcome, false),
        Tags::UpTo(tag) => tag,
        Tags::All | Tags::Recover => *channel.settling_up_to.get_or_insert(channel.last_tag),
    };
    while let Some(first) = channel.unacknowledged.first_key().filter(|first| *first <= last) {
        if context.is_turn_over() {
            return Err(Wait::Turn.into());
        }
        settle_one(channel, context, first, outcome, tags == Tags::Recover)?;
    }
    channel.settling_up_to = None;
    Ok(())
}

#[inline]
fn settle_one(channel: &mut Channel, context: &mut Context, tag: u64, outcome: Outcome, at_once: bool) -> Result {
    let delivery = *channel.unacknowledged.get(tag).expect("the tag is known");
    match &mut channel.mode {
        Mode::Transaction(uncommitted) if !at_once => {
            uncommitted.keep_outcome(tag, delivery, outcome);
            context.core.charge(1);
        }
        _ => {
            consuming::settle(context.core, delivery.receipt, outcome)?;
            count_settled(channel, delivery.receipt, outcome);
        }
    }
    channel.unacknowledged.remove(tag);
    Ok(())
}

#[inline]
pub(crate) fn count_settled(channel: &mut Channel, receipt: Receipt, outcome: Outcome) {
    channel.traffic.acknowledged += u64::from(outcome == Outcome::Acknowledge);
    channel.in_flight -= u32::from(receipt.consumer.is_some());
}

/// Tells the core the channel's global prefetch, and how much of it is in use.
pub(crate) fn share_prefetch(connection: &mut Connection, context: &mut Context, number: u16) {
    deliveries::take(connection, context);
    let (id, channel) = (context.transport().id, connection.channel(number));
    consuming::set_shared_prefetch(context.core, id, number.into(), channel.global_prefetch.into(), channel.in_flight);
}

/// Closes the channels that have kept a delivery for too long, and says when the next one may have.
pub(crate) fn check_timeouts(connection: &mut Connection, context: &mut Context) -> Option<Moment> {
    deliveries::take(connection, context);
    let timeout_of = |(_, delivery): (u64, &Unacknowledged)| {
        consuming::timeout_of(context.core, delivery.receipt).map(|it| (delivery.delivered_at.after(it), it))
    };
    let earliest = connection
        .channels()
        .filter_map(|(number, channel)| Some((number, channel.unacknowledged.iter().filter_map(timeout_of).min()?)));
    let (overdue, running): (Vec<_>, Vec<_>) = earliest.partition(|(_, (at, _))| *at <= context.now());
    for (number, (_, Span(timeout))) in overdue {
        let why = exception!(
            PreconditionFailed,
            "delivery acknowledgement on channel {number} timed out. Timeout value used: {timeout} ms"
        );
        channel::fail(connection, context, number, &why, NO_CAUSE);
    }
    running.into_iter().map(|(_, (at, _))| at).min()
}
