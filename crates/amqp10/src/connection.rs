//! A connection's state, and its closing.

use std::sync::Arc;

use duemq_core::consuming::Receipt;
use duemq_core::{Caller, IdMap, Moment, Refusal, VhostId, connections};
use duemq_fields::TableBuf;
use duemq_session::{Context, Ending, LookAhead, Protocol};
use duemq_store::BatchIndex;
use duemq_wire10::{Close, HEARTBEAT, write_frame};

use crate::deferred::Deferred;
use crate::fault::{Fault, Scope};
use crate::link::Place;
use crate::management::{self, ReplyTo};
use crate::publishing::{self, Scratch};
use crate::session::{self, Session};
use crate::{deliveries, frames, handshake};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    AwaitingSaslHeader,
    AwaitingInit,
    /// The client has named its mechanism, and was asked for its response.
    AwaitingResponse,
    Authenticating,
    AwaitingAmqpHeader,
    AwaitingOpen,
    Running,
    /// The broker has sent `close`.
    AwaitingClose,
    /// All input is ignored.
    Deaf,
}

#[derive(Default)]
pub struct Connection {
    pub client_properties: TableBuf,
    pub container_id: Box<[u8]>,
    pub mechanism: &'static str,
    /// The largest frame that the client may send.
    pub frame_max: u32,
    /// The highest number of a session.
    pub channel_max: u16,
    /// In seconds. A client that is silent for twice as long is dropped.
    pub heartbeat: u16,
    /// The largest frame that the client takes.
    pub(crate) client_frame_max: u32,
    pub(crate) wants_heartbeats: bool,
    pub(crate) phase: Phase,
    /// Once it has logged in. `None` is the operator.
    pub(crate) user: Option<Arc<str>>,
    /// While it is open in the core.
    pub(crate) caller: Option<Caller>,
    pub(crate) sessions: IdMap<u16, Box<Session>>,
    /// Sessions with publishes that are not settled yet.
    pub(crate) unconfirmed: Vec<u16>,
    pub(crate) scratch: Scratch,
    pub(crate) deferred: Deferred,
    pub(crate) look_ahead: LookAhead,
    /// What came up while the core was handing over its notices, and so could not be acted on at once.
    pub(crate) faults: Vec<(Place, Fault)>,
    pub(crate) unsendable: Vec<Receipt>,
    /// The request whose new token is being checked.
    pub(crate) renewal: Option<ReplyTo>,
}

impl Connection {
    /// `None` before the login and after the close.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// `None` unless the connection is open.
    pub fn vhost(&self) -> Option<VhostId> {
        self.caller.as_ref().map(|caller| caller.vhost)
    }

    pub fn sessions(&self) -> impl ExactSizeIterator<Item = &Session> {
        self.sessions.values().map(|session| &**session)
    }

    /// Ends the link, its session or the connection.
    pub(crate) fn fail(&mut self, context: &mut Context, place: Place, fault: &Fault) {
        match fault.scope {
            Scope::Link => session::fail_link(self, context, place, fault),
            Scope::Session => session::fail(self, context, place.channel, fault),
            Scope::Connection if context.transport().is_ending() => {}
            Scope::Connection => {
                tracing::info!(connection = context.transport().name(), "closing a connection: {fault}");
                match self.phase {
                    Phase::Running => {}
                    // A close can only follow an open.
                    Phase::AwaitingOpen => handshake::send_open(self, context),
                    _ => return self.end(context, Ending::Drop),
                }
                self.end(context, Ending::AwaitAnswer);
                let close = Close { error: fault.error() };
                context.writer.answer(BatchIndex::default(), |out| write_frame(out, 0, close));
            }
        }
    }

    /// Gives back all that the connection holds, and starts the time for closing.
    pub(crate) fn end(&mut self, context: &mut Context, ending: Ending) {
        self.phase = if ending == Ending::AwaitAnswer { Phase::AwaitingClose } else { Phase::Deaf };
        self.release(context);
        context.end(ending);
    }
}

impl Protocol for Connection {
    fn receive(&mut self, context: &mut Context, input: &[u8]) -> usize {
        self.take_notices(context);
        frames::receive(self, context, input)
    }

    #[inline]
    fn take_notices(&mut self, context: &mut Context) {
        deliveries::take(self, context);
        while let Some((place, fault)) = self.faults.pop() {
            self.fail(context, place, &fault);
        }
    }

    fn logged_in(&mut self, context: &mut Context, outcome: Result<Option<Arc<str>>, &str>) {
        handshake::logged_in(self, context, outcome);
    }

    fn secret_updated(&mut self, context: &mut Context, outcome: Result<Caller, Refusal>) {
        match outcome {
            Ok(caller) => {
                self.caller = Some(caller);
                management::confirm_renewal(self, context);
            }
            Err(refusal) => self.fail(context, Place::default(), &Fault::of(Scope::Connection, refusal)),
        }
    }

    fn send_heartbeat(&mut self, context: &mut Context) {
        if self.wants_heartbeats {
            context.writer.answer(BatchIndex::default(), |out| out.extend_from_slice(&HEARTBEAT));
        }
    }

    /// The protocol has no word for it.
    fn set_blocked(&mut self, _: &mut Context, _: bool) {}

    fn follow_disk(&mut self, context: &mut Context) {
        self.sessions.values_mut().for_each(|session| publishing::review_credit(session, context));
        // Its next transfer can now be deferred, or those that were can be published.
        if context.is_disk_full() {
            context.stop_throttling();
        } else if !self.deferred.is_empty() {
            context.ask_for_turn();
        }
    }

    /// As in RabbitMQ, the consumer timeout is not for this protocol.
    fn check_timeouts(&mut self, _: &mut Context) -> Option<Moment> {
        None
    }

    fn close(&mut self, context: &mut Context, reason: &Refusal) {
        self.fail(context, Place::default(), &Fault::of(Scope::Connection, reason.clone()));
    }

    fn release(&mut self, context: &mut Context) {
        self.user = None;
        if self.caller.take().is_some() {
            let id = context.transport().id;
            connections::stop_consuming(context.core, id);
            for number in self.sessions.keys().copied().collect::<Vec<_>>() {
                session::remove(self, context, number);
            }
            self.faults.clear();
            self.deferred.clear(context);
            connections::close(context.core, id);
        }
    }
}
