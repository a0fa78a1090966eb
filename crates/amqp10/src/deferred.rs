//! Messages that were on their way when the disk filled.
//!
//! They wait in memory and without an outcome, so that the frames behind them can be read: the connection's receivers
//! may be those who make room.

use std::collections::VecDeque;

use duemq_core::Caller;
use duemq_sections::{Address, Sections};
use duemq_session::Context;

use crate::connection::Connection;
use crate::fault::Halt;
use crate::link::{Link, Place};
use crate::publishing::{self, Received};

/// About what a message takes beside its bytes, with the longest address.
const ENTRY_BYTES: u64 = 700;

struct Message {
    number: u64,
    place: Place,
    /// Its link's, which may be gone before there is room.
    address: Option<Address<'static>>,
    delivery_id: u32,
    is_settled: bool,
    bytes: Box<[u8]>,
}

#[derive(Default)]
pub(crate) struct Deferred {
    messages: VecDeque<Message>,
    last_number: u64,
    /// Their share of their connection's pending bytes.
    pending_bytes: u64,
}

impl Deferred {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// For a message whose sections are checked.
    #[cold]
    pub fn add(&mut self, context: &mut Context, place: Place, link: &mut Link, message: Received) {
        let Received { delivery_id, is_settled, bytes } = message;
        self.last_number += 1;
        let (number, address) = (self.last_number, link.node.address().cloned());
        link.first_deferred.get_or_insert(number);
        self.messages.push_back(Message { number, place, address, delivery_id, is_settled, bytes: bytes.into() });
        let total = self.pending_bytes + ENTRY_BYTES + bytes.len() as u64;
        context.set_pending(&mut self.pending_bytes, total);
    }

    fn remove_first(&mut self, context: &mut Context) -> Message {
        let first = self.messages.pop_front().expect("a message is deferred");
        let total = self.pending_bytes - ENTRY_BYTES - first.bytes.len() as u64;
        context.set_pending(&mut self.pending_bytes, total);
        if self.is_empty() {
            self.messages.shrink_to_fit();
        }
        first
    }

    pub fn clear(&mut self, context: &mut Context) {
        self.messages = VecDeque::new();
        context.set_pending(&mut self.pending_bytes, 0);
    }
}

/// Publishes them in their order, until none is left or the connection has to pause.
#[cold]
pub(crate) fn publish(connection: &mut Connection, context: &mut Context) {
    while !connection.deferred.is_empty()
        && context.may_go_on()
        && let Some(caller) = connection.caller.clone()
    {
        match context.may_publish() {
            true => publish_first(connection, context, &caller),
            false => context.throttle(),
        }
    }
}

fn publish_first(connection: &mut Connection, context: &mut Context, caller: &Caller) {
    let Connection { deferred, scratch, sessions, unconfirmed, .. } = connection;
    let Message { address, is_settled, bytes, .. } = &deferred.messages[0];
    let sections = Sections::parse(bytes).expect("it was checked");
    let outcome = publishing::publish(address.as_ref(), scratch, context, caller, &sections, *is_settled);
    if let Err(Halt::Wait(wait)) = outcome {
        return context.wait(wait);
    }
    let Message { number, place, address, delivery_id, is_settled, .. } = deferred.remove_first(context);
    let is_own = |link: &Link| link.is_attached() && link.first_deferred.is_some_and(|first| first <= number);
    match sessions.get_mut(&place.channel).filter(|session| session.links.get(&place.handle).is_some_and(is_own)) {
        Some(session) => {
            unconfirmed.extend(session.accepted.is_none().then_some(place.channel));
            let id = (!is_settled).then_some(delivery_id);
            if let Err(Halt::Failed(fault)) = publishing::answer(session, context, id, address.is_none(), outcome) {
                connection.fail(context, place, &fault);
            }
        }
        None => {
            if let Err(Halt::Failed(fault)) = outcome {
                tracing::info!(connection = context.transport().name(), "dropping a detached link's message: {fault}");
            }
        }
    }
}
