//! The table of all connections, and the calls that the owner of the sockets makes.

use duemq_core::{ConnectionId, Core, DiskState, IdMap, Moment, Refusal, Span, connections, durability};
use duemq_store::{BatchIndex, ReadId};
use duemq_token::Verdict;

use crate::context::Context;
use crate::hub::{Event, Hub, SessionCounts};
use crate::login::{self, Login};
use crate::protocol::Protocol;
use crate::transport::{Ending, Pause, Stage, Transport};
use crate::visitor::Visitor;
use crate::watch;

/// How long a client that has the answer to its close is given to close the socket.
const LINGER: Span = Span::SECOND;
/// So many connections keep a large buffer for as long as they fill it in every second.
const MOST_OVERSIZED: usize = 16;
/// A checkpoint makes room for publishers as it gets on, and does not say when.
const THROTTLE_REVIEW: Span = Span(2);
/// The connections' timers that one turn acts on.
const TURN_WAKES: usize = 512;
/// Input is light if it is smaller than this, and causes less work than that.
pub const LIGHT_BYTES: usize = 16 << 10;
const LIGHT_WORK: u64 = 512;

#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// The rest is to be passed in again, ahead of what comes later.
    pub consumed: usize,
    /// If so, read nothing until [`Event::Resume`].
    pub paused: bool,
    /// Whether the connection brings little to do.
    pub is_light: bool,
}

pub struct Session<P> {
    pub transport: Transport,
    pub protocol: P,
}

#[derive(Default)]
pub struct Sessions<P> {
    all: IdMap<ConnectionId, Box<Session<P>>>,
    hub: Hub,
    last_id: u64,
    /// The batch up to which gates were opened.
    committed: BatchIndex,
    next_shrink: Moment,
}

impl<P: Protocol> Sessions<P> {
    /// Every connection, also those in their handshake or on their way out.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Session<P>> {
        self.all.values().map(|session| &**session)
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Session<P>> {
        self.all.get(&id).map(|session| &**session)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn counts(&self) -> &SessionCounts {
        &self.hub.counts
    }

    /// Forgets all connections without a word to the core, which has forgotten them too. Ids are not used again.
    pub fn clear(&mut self) {
        let mut counts = SessionCounts { channels: 0, publishers: 0, ..self.hub.counts };
        counts.links.open = 0;
        (counts.connections_closed, counts.channels_closed) = (counts.connections_opened, counts.channels_opened);
        *self = Self { last_id: self.last_id, hub: Hub { counts, ..Hub::default() }, ..Self::default() };
    }

    /// Acts for one connection, if it still exists, and then brings the core and the timers up to date with it.
    #[inline]
    fn with<T>(&mut self, core: &mut Core, id: ConnectionId, act: impl FnOnce(&mut P, &mut Context) -> T) -> Option<T> {
        let Session { transport, protocol } = &mut **self.all.get_mut(&id)?;
        let result = act(protocol, &mut Context::new(core, transport, &mut self.hub));
        if transport.stage == Stage::Ending(Ending::Drop) {
            self.disconnect(core, id);
            self.hub.events.push_back(Event::Close(id));
        } else {
            connections::set_unsent(core, id, transport.output.len() + transport.withheld_bytes);
            let next = transport.next_wake();
            self.hub.timers.set(id, &mut transport.wake, next);
        }
        Some(result)
    }

    pub fn is_full(&self, core: &Core) -> bool {
        self.all.len() >= core.config().limits.max_connections
    }

    /// Takes on a new socket, unless the broker is stopping or has all the connections that it may have.
    pub fn connect(&mut self, core: &mut Core, visitor: Visitor) -> Option<ConnectionId> {
        let (limits, clock) = (core.config().limits, core.clock());
        if core.is_stopping() || self.is_full(core) {
            let (peer, most) = (visitor.endpoints.peer, limits.max_connections);
            tracing::warn!(%peer, "refused a connection: the limit is {most}, or the broker is stopping");
            return None;
        }
        self.last_id += 1;
        self.hub.counts.connections_opened += 1;
        let (id, handshake_ends) = (ConnectionId(self.last_id), clock.now().after(Span(limits.handshake_timeout_ms)));
        let transport = Transport::new(id, visitor, clock.epoch_ms(), handshake_ends);
        self.all.insert(id, Box::new(Session { transport, protocol: P::default() }));
        self.with(core, id, |_, _| id)
    }

    /// To be called when the socket is closed or has failed.
    pub fn disconnect(&mut self, core: &mut Core, id: ConnectionId) {
        let Some(mut session) = self.all.remove(&id) else { return };
        if self.hub.throttled.len() > 2 * self.all.len() {
            self.forget_unthrottled();
        }
        session.protocol.release(&mut Context::new(core, &mut session.transport, &mut self.hub));
        self.hub.timers.set(id, &mut session.transport.wake, Moment::NEVER);
        self.hub.counts.connections_closed += 1;
    }

    /// Closes a connection politely.
    pub fn close(&mut self, core: &mut Core, id: ConnectionId, reason: &Refusal) {
        self.with(core, id, |protocol, context| protocol.close(context, reason));
    }

    /// Handles what is whole in what a client sent.
    pub fn receive(&mut self, core: &mut Core, id: ConnectionId, input: &[u8]) -> Received {
        connections::begin_read(core);
        let received = self.with(core, id, |protocol, context| {
            context.writer.transport.silent_ticks = 0;
            let (consumed, transport) = (receive_and_weigh(protocol, context, input), &mut *context.writer.transport);
            transport.bytes_received += consumed as u64;
            transport.reads += 1;
            Received { consumed, paused: transport.pause.is_some(), is_light: transport.is_light }
        });
        received.unwrap_or(Received { consumed: input.len(), paused: false, is_light: false })
    }

    /// To be called after [`Self::receive`], with the time set again. Returns whether the connection is now paused
    /// until [`Event::Resume`], because its messages would fall due faster than the broker can act on them.
    pub fn pace(&mut self, core: &mut Core, id: ConnectionId) -> bool {
        let Some(until) = connections::end_read(core) else { return false };
        let paced = self.with(core, id, |_, context| {
            let transport = &mut *context.writer.transport;
            let may_pause = !transport.is_ending() && matches!(transport.pause, None | Some(Pause::Turn));
            transport.pause = if may_pause { Some(Pause::Paced(until)) } else { transport.pause };
            may_pause
        });
        paced == Some(true)
    }

    /// The answer to an [`Event::Login`].
    pub fn logged_in(&mut self, core: &mut Core, login: &Login, verdict: Verdict) {
        let (outcome, user) = (login.outcome(core, verdict), login.user.as_ref().map(|user| &*user.name));
        self.with(core, login.connection, |protocol, context| login::finish(protocol, context, outcome, user));
    }

    /// Lets those go on who waited for this read.
    pub fn finish_read(&mut self, core: &mut Core, read: ReadId) {
        for id in self.hub.reading.wake(read) {
            self.with(core, id, |_, context| watch::end_pause(context, Pause::Read));
        }
    }

    /// Acts on the timers that are due, and ends the pauses that are over.
    pub fn advance(&mut self, core: &mut Core) {
        let now = core.clock().now();
        for _ in 0..TURN_WAKES {
            let Some((_, id)) = self.hub.timers.due(now).next() else { break };
            self.with(core, id, watch::wake);
        }
        for id in std::mem::take(&mut self.hub.yielded) {
            self.with(core, id, |_, context| watch::end_pause(context, Pause::Turn));
        }
        if self.has_disk_changed(core) {
            self.hub.is_disk_full = !self.hub.is_disk_full;
            for id in self.all.keys().copied().collect::<Vec<_>>() {
                self.with(core, id, P::follow_disk);
            }
            self.forget_unthrottled();
        }
        if !self.hub.throttled.is_empty() {
            self.review_throttled(core);
        }
        if now >= self.next_shrink {
            self.next_shrink = now.after(Span::SECOND);
            self.hub.oversized.retain(|id| {
                let Some(transport) = self.all.get_mut(id).map(|it| &mut it.transport) else { return false };
                transport.listed.oversized = transport.output.was_busy();
                if !transport.listed.oversized {
                    transport.output.shrink();
                }
                transport.listed.oversized
            });
        }
    }

    fn has_disk_changed(&self, core: &Core) -> bool {
        self.hub.is_disk_full != (core.disk_state() != DiskState::Roomy)
    }

    fn forget_unthrottled(&mut self) {
        self.hub.throttled.retain(|id| self.all.get(id).is_some_and(|it| it.transport.is_throttled()));
    }

    fn review_throttled(&mut self, core: &mut Core) {
        if core.may_publish() {
            while let Some(id) = self.hub.throttled.pop_front() {
                self.with(core, id, watch::unthrottle);
            }
        } else if self.hub.allowance.is_due_for_review(core) {
            for id in std::mem::take(&mut self.hub.throttled) {
                match self.all.get(&id).is_some_and(|it| it.transport.is_light) {
                    true => _ = self.with(core, id, watch::unthrottle),
                    false => self.hub.throttled.push_back(id),
                }
            }
        } else if core.disk_state() != DiskState::Roomy {
            // Those who were told are at the front.
            for at in (0..self.hub.throttled.len()).rev() {
                if self.with(core, self.hub.throttled[at], watch::block) == Some(true) {
                    break;
                }
            }
        }
    }

    /// When [`Self::advance`] or [`Self::poll_event`] next has something to do, unless something comes in.
    pub fn next_moment(&self, core: &Core) -> Moment {
        let Hub { events, touched, yielded, decided, throttled, timers, .. } = &self.hub;
        let may_unthrottle = !throttled.is_empty() && core.may_publish();
        let is_quiet = events.is_empty() && touched.is_empty() && yielded.is_empty() && decided.is_empty();
        if may_unthrottle || !is_quiet || self.has_disk_changed(core) {
            return Moment::default();
        }
        let follows_checkpoint =
            !throttled.is_empty() && core.is_checkpointing() && core.disk_state() == DiskState::Roomy;
        timers.next().min(if follows_checkpoint { core.clock().now().after(THROTTLE_REVIEW) } else { Moment::NEVER })
    }

    pub fn poll_event(&mut self, core: &mut Core) -> Option<Event> {
        let committed = durability::committed(core);
        if std::mem::replace(&mut self.committed, committed) != committed {
            for id in self.hub.gated.drain(..) {
                let Some(listed) = self.all.get_mut(&id).map(|it| &mut it.transport.listed) else { continue };
                listed.gated = false;
                self.hub.touched.extend((!std::mem::replace(&mut listed.touched, true)).then_some(id));
            }
        }
        loop {
            if let Some(id) = self.hub.touched.pop_front() {
                if self.has_sendable_output(id) {
                    return Some(Event::Output(id));
                }
            } else if let Some(id) = connections::poll_notified(core) {
                self.with(core, id, P::take_notices);
            } else if let Some((id, outcome)) = self.hub.decided.pop_front() {
                self.with(core, id, |protocol, context| login::finish(protocol, context, outcome, None));
            } else {
                return self.hub.events.pop_front();
            }
        }
    }

    fn has_sendable_output(&mut self, id: ConnectionId) -> bool {
        let Some(transport) = self.all.get_mut(&id).map(|it| &mut it.transport) else { return false };
        transport.listed.touched = false;
        if transport.output.open_gates(self.committed) && !std::mem::replace(&mut transport.listed.gated, true) {
            self.hub.gated.push(id);
        }
        transport.output.sendable().next().is_some()
    }

    /// The bytes that may be written to a connection's socket now, in pieces of which none is empty.
    pub fn output(&self, id: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.all.get(&id).into_iter().flat_map(|session| session.transport.output.sendable())
    }

    /// Says how much of [`Self::output`] was written.
    pub fn sent(&mut self, core: &mut Core, id: ConnectionId, count: usize) {
        self.with(core, id, |_, context| note_sent(context, count));
    }
}

/// Notes whether the connection is light, and what it has used of the allowance of those that are.
#[inline]
fn receive_and_weigh(protocol: &mut impl Protocol, context: &mut Context, input: &[u8]) -> usize {
    let unwritten = |core: &Core| core.state().store().lanes.unwritten_bytes();
    // A last frame or a commit brings all that is pending.
    let is_small = input.len() as u64 + context.transport().pending_bytes < LIGHT_BYTES as u64;
    let (work, bytes) = (context.core.work(), unwritten(context.core));
    context.writer.transport.is_light &= is_small;
    let consumed = protocol.receive(context, input);
    let Context { core, writer, .. } = context;
    if writer.transport.is_light && !core.may_publish() {
        writer.hub.allowance.spend(core.clock().now(), unwritten(core) - bytes);
    }
    if consumed > 0 {
        writer.transport.is_light = is_small && core.work() - work < LIGHT_WORK;
    }
    consumed
}

fn note_sent(context: &mut Context, count: usize) {
    let (now, transport, hub) = (context.now(), &mut *context.writer.transport, &mut *context.writer.hub);
    transport.output.advance(count);
    transport.bytes_sent += count as u64;
    transport.writes += 1;
    transport.has_sent = true;
    if transport.output.is_oversized() && !transport.listed.oversized {
        transport.listed.oversized = hub.oversized.len() < MOST_OVERSIZED;
        if transport.listed.oversized { hub.oversized.push(transport.id) } else { transport.output.shrink() }
    }
    match transport.stage {
        // It is not read from, so that it reads is the only sign of life.
        _ if transport.pause == Some(Pause::Answers) => {
            transport.silent_ticks = 0;
            if !transport.output.has_too_many_answers(connections::output_limit(context.core)) {
                context.writer.resume();
            }
        }
        _ if transport.output.len() > 0 => {}
        // A client that sees the end of the stream before it has handled the answer takes that for a failure.
        Stage::Ending(Ending::Linger) if !context.core.is_stopping() => transport.next_tick = now.after(LINGER),
        Stage::Ending(Ending::Linger | Ending::Flush) => context.end(Ending::Drop),
        _ => {}
    }
}
