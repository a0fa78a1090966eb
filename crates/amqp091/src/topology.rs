//! Declaring, binding and deleting exchanges and queues.

use duemq_core::bindings::{self, BindingRequest};
use duemq_core::exchanges::{self, ExchangeRequest};
use duemq_core::queues::{self, DeleteOnly, QueueRequest};
use duemq_core::{Caller, Core, QueueId, Resource, connections};
use duemq_session::Context;
use duemq_wire::Method;
use smallvec::SmallVec;

use crate::channel::Channel;
use crate::connection::Connection;
use crate::exception::{Result, exception, fail};
use crate::methods::conclude;
use crate::{REPLY_QUEUE, saturated};

type Name = SmallVec<[u8; 64]>;

/// RabbitMQ takes line breaks out of a name that is declared, bound or deleted, as one read from a file may have.
fn one_line(name: &[u8]) -> Name {
    name.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n')).collect()
}

/// An empty name stands for the queue that the channel declared last.
pub(crate) fn queue_name(channel: &Channel, name: &[u8]) -> Result<Name> {
    let name = if name.is_empty() { channel.last_queue.as_deref() } else { Some(name) };
    name.map(Into::into).ok_or_else(|| exception!(NotFound, "no previously declared queue").into())
}

/// Gives whether the client wants no reply, and the reply.
pub(crate) fn exchange_method(core: &mut Core, caller: &Caller, method: Method) -> Result<(bool, Method<'static>)> {
    Ok(match method {
        Method::ExchangeDeclare { exchange: exchange @ [_, ..], passive: true, no_wait, .. } => {
            core.access(caller).find_exchange(&one_line(exchange))?;
            (no_wait, Method::ExchangeDeclareOk)
        }
        // This also refuses a passive declare of the default exchange.
        Method::ExchangeDeclare {
            exchange,
            kind: type_name,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
            ..
        } => {
            let name = &one_line(exchange);
            exchanges::declare(
                core,
                caller,
                ExchangeRequest { name, type_name, durable, auto_delete, internal, arguments },
            )?;
            (no_wait, Method::ExchangeDeclareOk)
        }
        Method::ExchangeDelete { exchange, if_unused, no_wait } => {
            exchanges::delete(core, caller, &one_line(exchange), if_unused)?;
            (no_wait, Method::ExchangeDeleteOk)
        }
        Method::ExchangeBind { destination, source, routing_key, no_wait, arguments }
        | Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
            let (source, destination) = (&one_line(source), &one_line(destination));
            let request =
                BindingRequest { source, destination: Resource::Exchange(destination), routing_key, arguments };
            match method {
                Method::ExchangeBind { .. } => {
                    bindings::bind(core, caller, request).map(|_| (no_wait, Method::ExchangeBindOk))?
                }
                _ => bindings::unbind(core, caller, request).map(|_| (no_wait, Method::ExchangeUnbindOk))?,
            }
        }
        other => fail!(CommandInvalid, "a client cannot send {}", other.name()),
    })
}

pub(crate) fn queue_method(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    number: u16,
    method: Method,
) -> Result {
    let (core, channel) = (&mut *context.core, connection.channel(number));
    let (no_wait, reply) = match method {
        Method::QueueDeclare { queue, no_wait, .. }
            if queue == REPLY_QUEUE || connections::is_reply_address(core, caller, queue) =>
        {
            (no_wait, Method::QueueDeclareOk { queue, message_count: 0, consumer_count: 1 })
        }
        Method::QueueDeclare { queue, passive: true, no_wait, .. } => {
            let queue = queues::find(core, caller, &queue_name(channel, &one_line(queue))?)?;
            queues::touch(core, queue);
            declared(connection, context, number, queue, no_wait);
            return Ok(());
        }
        Method::QueueDeclare { queue, durable, exclusive, auto_delete, no_wait, arguments, .. } => {
            let request = QueueRequest { name: &one_line(queue), durable, exclusive, auto_delete, arguments };
            let (queue, _) = queues::declare(core, caller, request)?;
            declared(connection, context, number, queue, no_wait);
            return Ok(());
        }
        Method::QueueBind { queue, exchange, routing_key, arguments, .. }
        | Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
            let (name, source) = (&queue_name(channel, &one_line(queue))?, &one_line(exchange));
            // If both the queue's name and the key were left empty, the key is the name too.
            let routing_key = if queue.is_empty() && routing_key.is_empty() { name } else { routing_key };
            let request = BindingRequest { source, destination: Resource::Queue(name), routing_key, arguments };
            match method {
                Method::QueueBind { no_wait, .. } => {
                    bindings::bind(core, caller, request).map(|_| (no_wait, Method::QueueBindOk))?
                }
                _ => bindings::unbind(core, caller, request).map(|_| (false, Method::QueueUnbindOk))?,
            }
        }
        Method::QueuePurge { queue, no_wait } => {
            let count = queues::purge(core, caller, &queue_name(channel, queue)?)?;
            (no_wait, Method::QueuePurgeOk { message_count: saturated(count) })
        }
        Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
            let name = queue_name(channel, &one_line(queue))?;
            let count = queues::delete(core, caller, &name, DeleteOnly { if_unused, if_empty })?;
            (no_wait, Method::QueueDeleteOk { message_count: saturated(count.unwrap_or(0)) })
        }
        other => fail!(CommandInvalid, "a client cannot send {} on a channel", other.name()),
    };
    conclude(connection, context, number, no_wait, reply);
    Ok(())
}

fn declared(connection: &mut Connection, context: &mut Context, number: u16, id: QueueId, no_wait: bool) {
    let live = context.core.queue(id).expect("the queue exists");
    let (definition, consumer_count) = (live.definition.clone(), live.consumers.len() as u32);
    let message_count = saturated(context.core.state().backlog(id).counts().ready.messages);
    let queue = definition.name.as_bytes();
    connection.channel(number).last_queue = Some(queue.into());
    conclude(connection, context, number, no_wait, Method::QueueDeclareOk { queue, message_count, consumer_count });
}
