//! The methods of an open channel, each mapped to its operation.

use duemq_core::consuming::{Outcome, Subscription};
use duemq_core::{Caller, durability};
use duemq_session::Context;
use duemq_wire::Method;

use crate::channel::{self, Mode};
use crate::connection::Connection;
use crate::exception::{Result, fail};
use crate::settling::{Tags, settle};
use crate::topology::{self, queue_name};
use crate::{consuming, transaction};

/// Sends a reply, unless the client wants none, once every durable definition so far is on disk.
pub(crate) fn conclude(connection: &mut Connection, context: &mut Context, number: u16, no_wait: bool, reply: Method) {
    if !no_wait {
        let after = durability::of_definitions(context.core);
        connection.say_after(context, number, after, reply);
    }
}

pub(crate) fn handle(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    number: u16,
    method: Method,
) -> Result {
    let requeue_or_reject = |requeue, outcome| if requeue { outcome } else { Outcome::Reject };
    match method {
        Method::ChannelClose { .. } => channel::close(connection, context, number),
        Method::ChannelFlow { active: true } => connection.say(context, number, Method::ChannelFlowOk { active: true }),
        Method::ChannelFlow { active: false } => fail!(NotImplemented, "active=false; cancel the consumers instead"),
        Method::ChannelOpen => fail!(ChannelError, "second 'channel.open' seen"),
        Method::AccessRequest { .. } => connection.say(context, number, Method::AccessRequestOk { ticket: 1 }),
        Method::BasicPublish { .. } => fail!(NotImplemented, "immediate=true; use a TTL of 0 instead"),
        Method::BasicQos { prefetch_size: 0, prefetch_count, global } => {
            consuming::set_prefetch(connection, context, number, prefetch_count, global)
        }
        Method::BasicQos { prefetch_size, .. } => fail!(NotImplemented, "prefetch_size!=0 ({prefetch_size})"),
        Method::BasicConsume { queue, consumer_tag: tag, no_ack, exclusive, no_wait, arguments, .. } => {
            let channel = connection.channel(number);
            let (queue, group, prefetch) = (&queue_name(channel, queue)?, number.into(), channel.consumer_prefetch);
            let request = Subscription { queue, group, tag, acknowledges: !no_ack, exclusive, prefetch, arguments };
            let consumer_tag = &consuming::consume(connection, context, caller, request)?;
            conclude(connection, context, number, no_wait, Method::BasicConsumeOk { consumer_tag });
        }
        Method::BasicCancel { consumer_tag, no_wait } => {
            consuming::cancel(connection, context, number, consumer_tag);
            conclude(connection, context, number, no_wait, Method::BasicCancelOk { consumer_tag });
        }
        Method::BasicCancelOk { .. } => {}
        Method::BasicGet { queue, no_ack } => {
            let queue = queue_name(connection.channel(number), queue)?;
            consuming::get(connection, context, caller, number, &queue, !no_ack)?
        }
        Method::BasicReject { delivery_tag, requeue } => {
            settle(connection, context, number, Tags::One(delivery_tag), requeue_or_reject(requeue, Outcome::Fail))?
        }
        Method::BasicNack { delivery_tag, multiple, requeue } => {
            let (tags, outcome) = (Tags::new(delivery_tag, multiple), requeue_or_reject(requeue, Outcome::Return));
            settle(connection, context, number, tags, outcome)?
        }
        Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
            fail!(NotImplemented, "requeue=false")
        }
        Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
            settle(connection, context, number, Tags::Recover, Outcome::Return)?;
            let no_wait = matches!(method, Method::BasicRecoverAsync { .. });
            conclude(connection, context, number, no_wait, Method::BasicRecoverOk);
        }
        Method::ConfirmSelect { no_wait } => {
            match &mut connection.channel(number).mode {
                Mode::Transaction(_) => fail!(PreconditionFailed, "cannot switch from tx to confirm mode"),
                Mode::Confirm { .. } => {}
                mode @ Mode::Plain => *mode = Mode::Confirm { published: 0, answered: 0 },
            }
            conclude(connection, context, number, no_wait, Method::ConfirmSelectOk);
        }
        Method::TxSelect | Method::TxCommit | Method::TxRollback => {
            transaction::handle(connection, context, caller, number, method)?
        }
        _ if method.ids().0 == 40 => {
            let (no_wait, reply) = topology::exchange_method(context.core, caller, method)?;
            conclude(connection, context, number, no_wait, reply);
        }
        _ => topology::queue_method(connection, context, caller, number, method)?,
    }
    Ok(())
}
