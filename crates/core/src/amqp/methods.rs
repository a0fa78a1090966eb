//! The methods of an open channel, each mapped to its operation.

use duemq_wire::{Method, Table};
use smallvec::SmallVec;

use super::channel::Mode;
use super::reply_to::REPLY_QUEUE;
use crate::broker::{BindingRequest, Broker, Caller, ExchangeRequest, QueueRequest, Resource, Verdict};
use crate::ids::{ChannelId, QueueId};
use crate::refusal::{Result, refusal, refuse};

/// A count in a reply has 32 bits.
pub(super) fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// RabbitMQ takes line breaks out of a name that is declared, bound or deleted, as one read from a file may have.
fn one_line(name: &[u8]) -> SmallVec<[u8; 64]> {
    name.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n')).collect()
}

impl Broker {
    pub(super) fn channel_method(&mut self, caller: &Caller, id: ChannelId, method: Method) -> Result<()> {
        let requeue_or_reject = |requeue, verdict| if requeue { verdict } else { Verdict::Reject };
        match method {
            Method::ChannelClose { .. } => self.close_channel(id),
            Method::ChannelFlow { active: true } => self.say(id, Method::ChannelFlowOk { active: true }),
            Method::ChannelFlow { active: false } => {
                refuse!(NotImplemented, "active=false; cancel the consumers instead")
            }
            Method::ChannelOpen => refuse!(ChannelError, "second 'channel.open' seen"),
            Method::AccessRequest { .. } => self.say(id, Method::AccessRequestOk { ticket: 1 }),
            Method::BasicPublish { .. } => refuse!(NotImplemented, "immediate=true; use a TTL of 0 instead"),
            Method::BasicQos { prefetch_size: 0, prefetch_count, global } => {
                self.set_prefetch(id, prefetch_count, global)
            }
            Method::BasicQos { prefetch_size, .. } => refuse!(NotImplemented, "prefetch_size!=0 ({prefetch_size})"),
            Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, no_wait, arguments, .. } => {
                let tag = self.new_consumer_tag(id, consumer_tag)?;
                match queue {
                    REPLY_QUEUE => self.start_replies(id, &tag, no_ack)?,
                    _ => {
                        self.consume(caller, id, &self.queue_name(id, queue)?, &tag, (no_ack, exclusive), arguments)?
                    }
                }
                self.conclude(id, no_wait, Method::BasicConsumeOk { consumer_tag: &tag });
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                self.cancel(id, consumer_tag);
                self.conclude(id, no_wait, Method::BasicCancelOk { consumer_tag });
            }
            Method::BasicCancelOk { .. } => {}
            Method::BasicGet { queue, no_ack } => self.basic_get(caller, id, &self.queue_name(id, queue)?, no_ack)?,
            Method::BasicReject { delivery_tag, requeue } => {
                self.settle_tags(id, delivery_tag, false, requeue_or_reject(requeue, Verdict::Fail))?;
            }
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                self.settle_tags(id, delivery_tag, multiple, requeue_or_reject(requeue, Verdict::Return))?;
            }
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                refuse!(NotImplemented, "requeue=false")
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                self.recover(id);
                self.conclude(id, matches!(method, Method::BasicRecoverAsync { .. }), Method::BasicRecoverOk);
            }
            Method::ConfirmSelect { no_wait } => {
                match &mut self.sessions.channel(id).mode {
                    Mode::Transaction(_) => refuse!(PreconditionFailed, "cannot switch from tx to confirm mode"),
                    Mode::Confirm { .. } => {}
                    mode @ Mode::Plain => *mode = Mode::Confirm { published: 0, answered: 0 },
                }
                self.conclude(id, no_wait, Method::ConfirmSelectOk);
            }
            Method::TxSelect | Method::TxCommit | Method::TxRollback => self.transaction_method(caller, id, method)?,
            _ if method.ids().0 == 40 => self.exchange_method(caller, id, method)?,
            _ => self.queue_method(caller, id, method)?,
        }
        Ok(())
    }

    /// Sends a reply, unless the client wants none, once every durable definition so far is on disk.
    fn conclude(&mut self, id: ChannelId, no_wait: bool, reply: Method) {
        if !no_wait {
            self.say_after(id, self.upkeep.definitions_in, reply);
        }
    }

    /// An empty name stands for the queue that the channel declared last.
    fn queue_name(&self, id: ChannelId, name: &[u8]) -> Result<SmallVec<[u8; 64]>> {
        let last = || self.sessions.connections[&id.connection].channels[&id.number].last_queue.as_deref();
        let name = if name.is_empty() { last() } else { Some(name) };
        name.map(Into::into).ok_or_else(|| refusal!(NotFound, "no previously declared queue"))
    }

    fn exchange_method(&mut self, caller: &Caller, id: ChannelId, method: Method) -> Result<()> {
        let (no_wait, reply) = match method {
            Method::ExchangeDeclare { exchange: exchange @ [_, ..], passive: true, no_wait, .. } => {
                self.find_exchange(caller, &one_line(exchange))?;
                (no_wait, Method::ExchangeDeclareOk)
            }
            // This also refuses a passive declare of the default exchange.
            Method::ExchangeDeclare {
                exchange: name,
                kind: type_name,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
                ..
            } => {
                self.declare_exchange(
                    caller,
                    ExchangeRequest { name: &one_line(name), type_name, durable, auto_delete, internal, arguments },
                )?;
                (no_wait, Method::ExchangeDeclareOk)
            }
            Method::ExchangeDelete { exchange, if_unused, no_wait } => {
                self.delete_exchange(caller, &one_line(exchange), if_unused)?;
                (no_wait, Method::ExchangeDeleteOk)
            }
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => {
                self.bind(
                    caller,
                    BindingRequest {
                        source: &one_line(source),
                        destination: Resource::Exchange(&one_line(destination)),
                        routing_key,
                        arguments,
                    },
                )?;
                (no_wait, Method::ExchangeBindOk)
            }
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
                self.unbind(
                    caller,
                    BindingRequest {
                        source: &one_line(source),
                        destination: Resource::Exchange(&one_line(destination)),
                        routing_key,
                        arguments,
                    },
                )?;
                (no_wait, Method::ExchangeUnbindOk)
            }
            other => refuse!(CommandInvalid, "a client cannot send {}", other.name()),
        };
        self.conclude(id, no_wait, reply);
        Ok(())
    }

    fn queue_method(&mut self, caller: &Caller, id: ChannelId, method: Method) -> Result<()> {
        let (no_wait, reply) = match method {
            Method::QueueDeclare { queue, no_wait, .. } if self.is_reply_address(caller, queue) => {
                (no_wait, Method::QueueDeclareOk { queue, message_count: 0, consumer_count: 1 })
            }
            Method::QueueDeclare { queue, passive: true, no_wait, .. } => {
                let queue = self.find_queue(caller, &self.queue_name(id, &one_line(queue))?)?;
                self.use_queue(queue);
                self.declared(id, queue, no_wait);
                return Ok(());
            }
            Method::QueueDeclare { queue: name, durable, exclusive, auto_delete, no_wait, arguments, .. } => {
                let (queue, _) = self.declare_queue(
                    caller,
                    QueueRequest { name: &one_line(name), durable, exclusive, auto_delete, arguments },
                )?;
                self.declared(id, queue, no_wait);
                return Ok(());
            }
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments } => {
                self.bind(
                    caller,
                    queue_binding(
                        queue,
                        &self.queue_name(id, &one_line(queue))?,
                        &one_line(exchange),
                        routing_key,
                        arguments,
                    ),
                )?;
                (no_wait, Method::QueueBindOk)
            }
            Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
                self.unbind(
                    caller,
                    queue_binding(
                        queue,
                        &self.queue_name(id, &one_line(queue))?,
                        &one_line(exchange),
                        routing_key,
                        arguments,
                    ),
                )?;
                (false, Method::QueueUnbindOk)
            }
            Method::QueuePurge { queue, no_wait } => {
                let count = self.purge_queue(caller, &self.queue_name(id, queue)?)?;
                (no_wait, Method::QueuePurgeOk { message_count: saturated(count) })
            }
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
                let count = self.delete_queue(caller, &self.queue_name(id, &one_line(queue))?, if_unused, if_empty)?;
                (no_wait, Method::QueueDeleteOk { message_count: saturated(count.unwrap_or(0)) })
            }
            other => refuse!(CommandInvalid, "a client cannot send {} on a channel", other.name()),
        };
        self.conclude(id, no_wait, reply);
        Ok(())
    }

    fn declared(&mut self, id: ChannelId, queue: QueueId, no_wait: bool) {
        let queue = self.state.queue(queue);
        let definition = queue.definition.clone();
        let (message_count, consumer_count) =
            (saturated(queue.backlog.counts().ready.messages), queue.audience.len() as u32);
        self.sessions.channel(id).last_queue = Some(definition.name.as_bytes().into());
        self.conclude(
            id,
            no_wait,
            Method::QueueDeclareOk { queue: definition.name.as_bytes(), message_count, consumer_count },
        );
    }
}

/// If both the queue's name and the key were left empty, the key is the name too.
fn queue_binding<'a>(
    sent_name: &[u8],
    name: &'a [u8],
    source: &'a [u8],
    key: &'a [u8],
    arguments: Table<'a>,
) -> BindingRequest<'a> {
    let routing_key = if sent_name.is_empty() && key.is_empty() { name } else { key };
    BindingRequest { source, destination: Resource::Queue(name), routing_key, arguments }
}
