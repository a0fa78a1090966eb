//! Turns what the core has for a connection into transfers, and a receiver's flow into credit.

use bytes::Bytes;
use duemq_core::consuming::{self, Outcome, Receipt};
use duemq_core::{ConsumerId, Delivery, Message, Refusal, Sink, connections};
use duemq_sections::Outgoing;
use duemq_session::{Context, Writer};
use duemq_store::BatchIndex;
use duemq_wire10::Flow;

use crate::connection::Connection;
use crate::fault::{Fault, Result, Scope, fail, fault};
use crate::link::{Link, LinkRole, Place};
use crate::session::Session;
use crate::transfers::{LinkFlow, Sending, Transfers};

struct Framer<'a, 'b> {
    connection: &'a mut Connection,
    writer: &'a mut Writer<'b>,
}

#[inline]
pub(crate) fn take(connection: &mut Connection, context: &mut Context) {
    let id = context.transport().id;
    connections::drain(context.core, id, &mut Framer { connection, writer: &mut context.writer });
    if !connection.unsendable.is_empty() {
        consuming::abandon_as(context.core, std::mem::take(&mut connection.unsendable), Outcome::Fail);
    }
}

#[inline]
fn find(connection: &mut Connection, place: Place) -> Option<(&mut Link, &mut Transfers)> {
    let Session { links, transfers, .. } = &mut **connection.sessions.get_mut(&place.channel)?;
    Some((links.get_mut(&place.handle).filter(|link| link.is_attached())?, transfers))
}

pub(crate) fn too_large(size: usize, most: u64) -> Fault {
    fault!(Session, "link:message-size-exceeded", "message size {size} is larger than the link's maximum of {most}")
}

impl Framer<'_, '_> {
    /// `history` is whether it is redelivered, and how often it has failed.
    #[inline(always)]
    fn send(&mut self, place: Place, stored: &[u8], history: (bool, u32), receipt: Option<Receipt>, after: BatchIndex) {
        let Some((link, transfers)) = find(self.connection, place) else {
            return self.connection.unsendable.extend(receipt);
        };
        let message @ Message { exchange, routing_key, body, dead_lettered, .. } = Message::decode(stored);
        let (properties, (redelivered, failures)) = (message.parsed_properties(), history);
        let outgoing = Outgoing { exchange, routing_key, properties, body, dead_lettered, redelivered, failures };
        let (handle, max_message_size) = (place.handle, link.max_message_size);
        let sending = Sending { handle, receipt, after, is_answer: false, max_message_size };
        link.count_delivery();
        self.writer.counts().links.count_delivery(receipt.is_some(), redelivered);
        if let Some(size) = transfers.send(self.writer, sending, |out| outgoing.write(out)) {
            self.connection.unsendable.extend(receipt);
            self.connection.faults.push((place, too_large(size, max_message_size)));
        }
    }
}

impl Sink for Framer<'_, '_> {
    #[inline]
    fn deliver(&mut self, group: u32, delivery: Delivery, acknowledges: bool) {
        let Delivery { receipt, stored, redelivered, failures, after, .. } = delivery;
        self.send(Place::of(group), &stored, (redelivered, failures), acknowledges.then_some(receipt), after);
    }

    /// As in RabbitMQ, one that finds no credit is dropped.
    fn reply(&mut self, group: u32, stored: Bytes, after: BatchIndex) {
        if find(self.connection, Place::of(group)).is_some_and(|(link, _)| link.credit > 0) {
            self.send(Place::of(group), &stored, (false, 0), None, after);
        }
    }

    fn cancelled(&mut self, group: u32, _: ConsumerId) {
        self.queue_deleted(group);
    }

    fn queue_deleted(&mut self, group: u32) {
        self.connection.faults.push((Place::of(group), fault!(Link, "resource-deleted", "the queue is deleted")));
    }

    fn drained(&mut self, group: u32, available: u64) {
        let place = Place::of(group);
        if let Some((link, transfers)) = find(self.connection, place) {
            transfers.send_flow_in_turn(self.writer, flow_of(link, place.handle, available, true));
        }
    }

    fn revoked(&mut self, group: u32, reason: Refusal) {
        self.connection.faults.push((Place::of(group), reason.into()));
    }

    fn evicted(&mut self, reason: Refusal) {
        self.connection.faults.push((Place::default(), Fault::of(Scope::Connection, reason)));
    }

    fn timeouts_changed(&mut self) {}
}

/// The state of a link on which the broker sends. At the end of a drain, its credit is used up first.
fn flow_of(link: &mut Link, handle: u32, available: u64, drain: bool) -> LinkFlow {
    if drain {
        link.delivery_count = link.delivery_count.wrapping_add(std::mem::take(&mut link.credit));
    }
    let available = Some(available.try_into().unwrap_or(u32::MAX));
    LinkFlow { handle, delivery_count: link.delivery_count, credit: link.credit, available, drain }
}

/// All that the core had for the session must have been taken.
pub(crate) fn flow(session: &mut Session, context: &mut Context, flow: &Flow) -> Result {
    let Session { links, transfers, .. } = session;
    transfers.follow(&mut context.writer, flow)?;
    let Some(handle) = flow.handle else {
        if flow.echo {
            transfers.send_flow(&mut context.writer, None);
        }
        return Ok(());
    };
    let link = match links.get_mut(&handle) {
        None => fail!(Session, "session:unattached-handle", "no link has the handle {handle}"),
        Some(link) if !link.is_attached() => return Ok(()),
        Some(link) if link.role == LinkRole::Incoming => {
            if flow.echo {
                crate::publishing::grant_credit(transfers, context, handle, link);
            }
            return Ok(());
        }
        Some(link) => link,
    };
    if let Some(credit) = flow.link_credit {
        let on_the_way = link.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
        link.credit = credit.saturating_sub(on_the_way);
    }
    let consumer = link.consumer();
    consumer.inspect(|id| consuming::set_credit(context.core, *id, link.credit, flow.drain));
    // The core says when a consumer's drain is over, and that also answers an echo.
    if if flow.drain { consumer.is_none() } else { flow.echo } {
        let queue = link.queue.filter(|queue| context.core.queue(*queue).is_some());
        let available = queue.map_or(0, |queue| context.core.state().backlog(queue).counts().ready.messages);
        transfers.send_flow_in_turn(&mut context.writer, flow_of(link, handle, available, flow.drain));
    }
    Ok(())
}
