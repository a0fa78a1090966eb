//! Consumers, direct replies, `basic.get` and `basic.qos`.

use duemq_core::consuming::{self, Subscription};
use duemq_core::{Caller, Message, connections, shown};
use duemq_session::Context;
use duemq_wire::{Method, Value};

use crate::connection::Connection;
use crate::deliveries::write_message;
use crate::exception::{Result, fail};
use crate::{REPLY_QUEUE, deliveries, saturated, settling};

pub(crate) struct ReplyConsumer {
    pub tag: Box<[u8]>,
    pub address: Box<[u8]>,
}

/// Gives the consumer's tag, which the broker chooses if the request has none.
pub(crate) fn consume(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    request: Subscription,
) -> Result<Box<[u8]>> {
    // One whose queue is gone has left its tag free.
    deliveries::take(connection, context);
    let channel = connection.channel(request.group as u16);
    let is_for_replies = channel.reply_consumer.as_ref().is_some_and(|it| *it.tag == *request.tag);
    if is_for_replies || channel.consumers.contains_key(request.tag) {
        fail!(NotAllowed, "attempt to reuse consumer tag '{}'", shown(request.tag));
    }
    let tag: Box<[u8]> = match request.tag {
        [] => context.core.generate_name("amq.ctag-").into_bytes().into(),
        tag => tag.into(),
    };
    if request.queue != REPLY_QUEUE {
        let consumer = consuming::subscribe(context.core, caller, Subscription { tag: &tag, ..request })?;
        channel.consumers.insert(tag.clone(), consumer);
        channel.tags.insert(consumer, tag.clone());
    } else if request.acknowledges {
        fail!(PreconditionFailed, "reply consumer cannot acknowledge");
    } else if channel.reply_consumer.is_some() {
        fail!(PreconditionFailed, "reply consumer already set");
    } else {
        let id = context.transport().id;
        let address = connections::start_replies(context.core, id, request.group)[..].into();
        channel.reply_consumer = Some(Box::new(ReplyConsumer { tag: tag.clone(), address }));
    }
    Ok(tag)
}

pub(crate) fn cancel(connection: &mut Connection, context: &mut Context, number: u16, tag: &[u8]) {
    let channel = connection.channel(number);
    if let Some(consumer) = channel.consumers.get(tag).copied() {
        consuming::cancel(context.core, consumer);
        deliveries::take(connection, context);
        connection.channel(number).forget_consumer(consumer);
    } else if channel.reply_consumer.as_ref().is_some_and(|it| *it.tag == *tag) {
        stop_replies(connection, context, number);
    }
}

pub(crate) fn stop_replies(connection: &mut Connection, context: &mut Context, number: u16) {
    deliveries::take(connection, context);
    if let Some(consumer) = connection.channel(number).reply_consumer.take() {
        connections::stop_replies(context.core, &consumer.address);
    }
}

pub(crate) fn set_prefetch(connection: &mut Connection, context: &mut Context, number: u16, count: u16, global: bool) {
    connection.say(context, number, Method::BasicQosOk);
    if global {
        connection.channel(number).global_prefetch = count;
        return settling::share_prefetch(connection, context, number);
    }
    connection.channel(number).consumer_prefetch = count;
    // Celery raises its prefetch for each task that waits for its ETA. From kombu 5.7 on it does so without
    // `global` on a broker of version 4, and takes it to reach the running consumers. Else the worker starves.
    if connection.client_properties.as_table().get("product") == Some(Value::Text(b"py-amqp")) {
        connection.channel(number).consumers().for_each(|id| consuming::stretch_prefetch(context.core, id, count));
    }
}

pub(crate) fn get(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    number: u16,
    queue: &[u8],
    acknowledges: bool,
) -> Result {
    let Some((delivery, left)) = consuming::get(context.core, caller, queue, acknowledges)? else {
        connection.say(context, number, Method::BasicGetEmpty);
        return Ok(());
    };
    deliveries::take(connection, context);
    let (frame_max, now, channel) = (connection.frame_max, context.now(), connection.channel(number));
    let (delivery_tag, redelivered, message_count) = (channel.next_tag(), delivery.redelivered, saturated(left));
    if acknowledges {
        deliveries::await_settling(channel, &mut context.writer, &delivery, now);
    }
    let Message { exchange, routing_key, properties, body, .. } = Message::decode(&delivery.stored);
    context.writer.answer(delivery.after, |out| {
        Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count }.write_frame(number, out);
        write_message(out, number, properties, body, frame_max);
    });
    Ok(())
}
