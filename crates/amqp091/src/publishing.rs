//! The publishing side of a channel: publishes, returns and confirms.

use duemq_core::publishing::{self, Publication, Published};
use duemq_core::{Caller, durability};
use duemq_session::Context;
use duemq_wire::{Frame, Method, Properties, ReplyCode, write_content};

use crate::channel::{Channel, Mode};
use crate::connection::Connection;
use crate::exception::{Halt, Result, fail};
use crate::incoming::{Incoming, whole_content};
use crate::{REPLY_QUEUE, deliveries};

/// A `basic.publish`, with what follows it in the input. Gives the number of those bytes that it has used.
#[inline(always)]
pub(crate) fn begin(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    number: u16,
    without_content: Publication,
    after: &[u8],
) -> Result<usize> {
    if !context.may_publish() {
        return Err(Halt::Throttle);
    }
    // Nearly always the content follows at once, and then it is used where it lies.
    let Some((properties, body, length)) = whole_content(after, number, connection.frame_max) else {
        let channel = connection.channel(number);
        channel.add_pending(context, without_content.memory())?;
        channel.incoming = Some(Box::new(Incoming::new(without_content)));
        return Ok(0);
    };
    accept(connection, context, caller, number, Publication { properties, body, ..without_content }).map(|()| length)
}

pub(crate) fn add_content(connection: &mut Connection, context: &mut Context, caller: &Caller, frame: Frame) -> Result {
    let (number, channel) = (frame.channel, connection.channel(frame.channel));
    let mut incoming = channel.incoming.take().expect("the channel is receiving");
    let before = incoming.memory();
    let Some(stored) = incoming.add(context, frame)? else {
        channel.add_pending(context, incoming.memory() - before)?;
        channel.incoming = Some(incoming);
        return Ok(());
    };
    channel.release_pending(context, before);
    context.core.set_gathered(Some(stored.clone()));
    let result = match context.may_publish() {
        true => accept(connection, context, caller, number, incoming.publication(&stored)),
        false => Err(Halt::Throttle),
    };
    context.core.set_gathered(None);
    if let Err(Halt::Wait(_) | Halt::Throttle) = result {
        connection.channel(number).add_pending(context, incoming.memory())?;
        connection.channel(number).incoming = Some(incoming);
    }
    result
}

/// A publication has arrived whole.
#[inline]
fn accept(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    number: u16,
    publication: Publication,
) -> Result {
    let properties = Properties::parse(publication.properties)?;
    if properties.envelope.is_some() {
        check_envelope(connection, &properties, publication.body)?;
    }
    let channel = connection.channel(number);
    if properties.reply_to == Some(REPLY_QUEUE) {
        let addressed = address_request(channel, properties)?;
        return accept(connection, context, caller, number, Publication { properties: &addressed, ..publication });
    }
    let outcome = match &mut channel.mode {
        Mode::Transaction(uncommitted) => {
            uncommitted.publications.add(context.core, caller, publication)?;
            channel.add_pending(context, publication.memory())?;
            Published::Accepted
        }
        _ => publishing::publish_parsed(context.core, caller, publication, properties)?,
    };
    context.counts().publishers += u64::from(channel.traffic.published == 0);
    channel.traffic.published += 1;
    let confirms = channel.confirms();
    if outcome == Published::Unroutable {
        send_back(connection, context, number, publication);
    }
    if confirms {
        confirm(connection, context, number, outcome);
    }
    Ok(())
}

#[cold]
fn check_envelope(connection: &Connection, properties: &Properties, body: &[u8]) -> Result {
    if !connection.keeps_envelopes {
        fail!(FrameError, "the property flags name a fifteenth property, which class basic does not have");
    } else if !duemq_sections::is_sound(properties, body) {
        fail!(PreconditionFailed, "the envelope and the body are not a message of AMQP 1.0 from its user_id");
    }
    Ok(())
}

/// The raw properties of a request, with the channel's own address to reply to.
fn address_request(channel: &Channel, properties: Properties) -> Result<Vec<u8>> {
    let Some(consumer) = &channel.reply_consumer else {
        fail!(
            PreconditionFailed,
            "fast reply consumer does not exist; consume from amq.rabbitmq.reply-to on this channel first"
        );
    };
    let mut raw = Vec::new();
    Properties { reply_to: Some(&consumer.address), ..properties }.write(&mut raw);
    Ok(raw)
}

/// Returns an unroutable publication, if it is mandatory.
pub(crate) fn send_back(connection: &mut Connection, context: &mut Context, number: u16, publication: Publication) {
    let Publication { exchange, routing_key, properties, body, mandatory } = publication;
    if mandatory {
        deliveries::take(connection, context);
        let (reply_code, reply_text) = (ReplyCode::NoRoute.code(), ReplyCode::NoRoute.name().as_bytes());
        // A cancel that comes back says that another one won, which has to be on disk first.
        context.writer.answer(durability::of_publishes(context.core), |out| {
            Method::BasicReturn { reply_code, reply_text, exchange, routing_key }.write_frame(number, out);
            write_content(out, number, properties, body, connection.frame_max);
        });
    }
}

/// Acknowledgements are gathered, to be sent as one for each read from the connection.
#[inline]
fn confirm(connection: &mut Connection, context: &mut Context, number: u16, outcome: Published) {
    if outcome == Published::Rejected {
        flush_confirms(connection, context);
    }
    let Mode::Confirm { published, answered } = &mut connection.channel(number).mode else { return };
    *published += 1;
    context.counts().published_for_confirm += 1;
    if outcome == Published::Rejected {
        *answered = *published;
        let nack = Method::BasicNack { delivery_tag: *published, multiple: false, requeue: false };
        connection.say(context, number, nack);
    } else if *published == *answered + 1 {
        connection.unconfirmed.push(number);
    }
}

pub(crate) fn flush_confirms(connection: &mut Connection, context: &mut Context) {
    while let Some(number) = connection.unconfirmed.pop() {
        if let Mode::Confirm { published, answered } = &mut connection.channel(number).mode {
            let count = *published - std::mem::replace(answered, *published);
            let ack = Method::BasicAck { delivery_tag: *published, multiple: count > 1 };
            context.counts().confirmed += count;
            let after = durability::of_publishes(context.core);
            connection.say_after(context, number, after, ack);
        }
    }
}
