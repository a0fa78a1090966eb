//! A session's state, its beginning and its end, and the end of its links.

use duemq_core::consuming::{self, Outcome};
use duemq_core::{IdMap, durability};
use duemq_session::Context;
use duemq_store::BatchIndex;
use duemq_wire10::{Begin, Detach, End};

use crate::connection::Connection;
use crate::fault::{Fault, Result, Scope, fail};
use crate::link::{Link, Place};
use crate::transfers::{Transfers, Windows};
use crate::{deliveries, publishing};

/// The highest handle of a link.
pub const HANDLE_MAX: u32 = 4095;

pub struct Session {
    pub(crate) links: IdMap<u32, Link>,
    pub(crate) transfers: Transfers,
    /// The first and the last of the client's deliveries that are accepted, and not yet settled.
    pub(crate) accepted: Option<(u32, u32)>,
    /// The broker has sent `end`.
    pub(crate) is_ending: bool,
}

impl Session {
    pub fn number(&self) -> u16 {
        self.transfers.channel
    }

    /// With their handles.
    pub fn links(&self) -> impl Iterator<Item = (u32, &Link)> {
        self.links.iter().filter(|(_, link)| link.is_attached()).map(|(handle, link)| (*handle, link))
    }

    pub fn windows(&self) -> Windows {
        self.transfers.windows
    }

    /// Deliveries to the client.
    pub fn unsettled_count(&self) -> usize {
        self.transfers.unsettled.len()
    }

    pub(crate) fn place(&self, handle: u32) -> Place {
        Place { channel: self.number(), handle }
    }

    /// At the client's wish, or as its answer. Once it has the broker's, its outcomes are on disk.
    pub(crate) fn detach(&mut self, context: &mut Context, Detach { handle, closed, .. }: Detach) -> Result {
        if self.links.get(&handle).is_some_and(Link::is_attached) {
            self.release_link(context, handle);
            let after = durability::sync_point(context.core);
            self.transfers.say(&mut context.writer, after, Detach { handle, closed, error: None });
        }
        context.counts().links.open -= usize::from(self.links.remove(&handle).is_some());
        Ok(())
    }

    /// What it has not settled is requeued, and does not count as failed.
    fn release_link(&mut self, context: &mut Context, handle: u32) {
        publishing::confirm(self, context);
        let place = self.place(handle);
        let Some(link) = self.links.get_mut(&handle) else { return };
        let has_unsettled =
            link.consumer().is_some_and(|id| context.core.consumer(id).is_none_or(|it| it.unacknowledged > 0));
        link.release(context, place);
        let receipts = self.transfers.take_back(context, Some(handle), has_unsettled);
        consuming::abandon_as(context.core, receipts, Outcome::Return);
    }

    /// Releases all its links. What they have not settled is requeued as failed.
    fn empty(&mut self, context: &mut Context) {
        publishing::confirm(self, context);
        for (handle, mut link) in std::mem::take(&mut self.links) {
            link.release(context, self.place(handle));
            context.counts().links.open -= 1;
        }
        let receipts = self.transfers.take_back(context, None, true);
        consuming::abandon(context.core, receipts);
    }
}

pub(crate) fn begin(connection: &mut Connection, context: &mut Context, number: u16, begin: Begin) -> Result {
    let most = connection.channel_max;
    if number > most {
        fail!(Connection, "connection:framing-error", "channel number {number} exceeds the channel-max of {most}");
    }
    if let Err(refusal) = context.open_channel() {
        return Err(Fault::of(Scope::Connection, refusal).into());
    }
    let transfers = Transfers::new(number, connection.client_frame_max, &begin);
    let Windows { next_outgoing_id, incoming_window, .. } = transfers.windows;
    let (remote_channel, handle_max) = (Some(number), Some(HANDLE_MAX.min(begin.handle_max.unwrap_or(u32::MAX))));
    let answer = Begin { remote_channel, next_outgoing_id, incoming_window, outgoing_window: u32::MAX, handle_max };
    transfers.say(&mut context.writer, BatchIndex::default(), answer);
    let session = Session { links: IdMap::default(), transfers, accepted: None, is_ending: false };
    connection.sessions.insert(number, Box::new(session));
    Ok(())
}

/// At the client's wish, or as its answer. Once it has the broker's, its outcomes are on disk.
pub(crate) fn end(connection: &mut Connection, context: &mut Context, number: u16) {
    if let Some(session) = remove(connection, context, number).filter(|session| !session.is_ending) {
        let after = durability::sync_point(context.core);
        session.transfers.say(&mut context.writer, after, End::default());
    }
}

pub(crate) fn remove(connection: &mut Connection, context: &mut Context, number: u16) -> Option<Box<Session>> {
    deliveries::take(connection, context);
    let mut session = connection.sessions.remove(&number)?;
    session.empty(context);
    context.close_channel();
    Some(session)
}

/// Ends the session with an error. Its number stays taken until the client has answered.
pub(crate) fn fail(connection: &mut Connection, context: &mut Context, number: u16, why: &Fault) {
    deliveries::take(connection, context);
    let Some(session) = connection.sessions.get_mut(&number).filter(|session| !session.is_ending) else { return };
    tracing::info!(connection = context.transport().name(), channel = number, "ending a session: {why}");
    session.empty(context);
    session.is_ending = true;
    session.transfers.say(&mut context.writer, BatchIndex::default(), End { error: why.error() });
}

/// Detaches the link with an error. Its handle stays taken until the client has answered.
pub(crate) fn fail_link(connection: &mut Connection, context: &mut Context, place: Place, why: &Fault) {
    deliveries::take(connection, context);
    let Some(session) = connection.sessions.get_mut(&place.channel) else { return };
    if session.links.get(&place.handle).is_some_and(Link::is_attached) {
        session.release_link(context, place.handle);
        refuse_link(session, context, place.handle, why);
    }
}

pub(crate) fn refuse_link(session: &Session, context: &mut Context, handle: u32, why: &Fault) {
    let channel = session.number();
    tracing::info!(connection = context.transport().name(), channel, handle, "detaching a link: {why}");
    let detach = Detach { handle, closed: true, error: why.error() };
    session.transfers.say(&mut context.writer, BatchIndex::default(), detach);
}
