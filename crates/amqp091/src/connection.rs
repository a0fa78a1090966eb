//! A connection's state, what it says, and its closing.

use std::sync::Arc;

use duemq_core::{Caller, IdMap, Moment, Refusal, VhostId, connections};
use duemq_session::{Context, Ending, LookAhead, Protocol};
use duemq_store::BatchIndex;
use duemq_wire::{HEARTBEAT, Method, TableBuf, Value};

use crate::channel::{self, Channel};
use crate::exception::Exception;
use crate::{deliveries, frames, handshake, settling};

/// The class and method that caused an exception.
pub(crate) type Cause = (u16, u16);
pub(crate) const NO_CAUSE: Cause = (0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    AwaitingHeader,
    AwaitingStartOk,
    Authenticating,
    AwaitingTuneOk,
    AwaitingOpen,
    Running,
    /// The broker has sent `connection.close`.
    AwaitingCloseOk,
    /// All input is ignored.
    Deaf,
}

pub struct Connection {
    pub client_properties: TableBuf,
    pub mechanism: &'static str,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat: u16,
    pub(crate) phase: Phase,
    /// Whether it takes and sends messages of AMQP 1.0 as they are stored, as a shovel within the broker may.
    pub(crate) keeps_envelopes: bool,
    /// Once it has logged in. `None` is the operator.
    pub(crate) user: Option<Arc<str>>,
    /// While it is open in the core.
    pub(crate) caller: Option<Caller>,
    pub(crate) channels: IdMap<u16, Box<Channel>>,
    /// Channels with publishes that are not confirmed yet.
    pub(crate) unconfirmed: Vec<u16>,
    pub(crate) look_ahead: LookAhead,
    /// What the core wants closed: a channel, or with 0 the connection.
    pub(crate) to_close: Vec<(u16, Refusal)>,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            client_properties: TableBuf::default(),
            mechanism: "",
            frame_max: 0,
            channel_max: 0,
            heartbeat: 0,
            phase: Phase::AwaitingHeader,
            keeps_envelopes: false,
            user: None,
            caller: None,
            channels: IdMap::default(),
            unconfirmed: Vec::new(),
            look_ahead: LookAhead::default(),
            to_close: Vec::new(),
        }
    }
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

    /// Whether it has not even sent a protocol header.
    #[inline]
    pub fn is_new(&self) -> bool {
        self.phase == Phase::AwaitingHeader
    }

    pub fn channels(&self) -> impl ExactSizeIterator<Item = (u16, &Channel)> {
        self.channels.iter().map(|(number, channel)| (*number, &**channel))
    }

    #[inline]
    pub(crate) fn channel(&mut self, number: u16) -> &mut Channel {
        self.channels.get_mut(&number).expect("the channel is open")
    }

    pub(crate) fn understands(&self, capability: &str) -> bool {
        let capabilities = self.client_properties.as_table().get("capabilities");
        matches!(capabilities, Some(Value::Table(all)) if all.get(capability) == Some(Value::Bool(true)))
    }

    /// Sends a method once `after` is committed, behind all that the core has for the client so far.
    pub(crate) fn say_after(&mut self, context: &mut Context, number: u16, after: BatchIndex, method: Method) {
        deliveries::take(self, context);
        context.writer.answer(after, |out| method.write_frame(number, out));
    }

    pub(crate) fn say(&mut self, context: &mut Context, number: u16, method: Method) {
        self.say_after(context, number, BatchIndex::default(), method);
    }

    pub(crate) fn fail(&mut self, context: &mut Context, exception: &Exception, (class_id, method_id): Cause) {
        if context.transport().is_ending() {
            return;
        }
        if self.phase == Phase::AwaitingHeader {
            return context.end(Ending::Drop);
        }
        tracing::info!(connection = context.transport().name(), "closing a connection: {exception}");
        self.end(context, Ending::AwaitAnswer);
        let (reply_code, text) = (exception.code.code(), exception.reply_text());
        self.say(context, 0, Method::ConnectionClose { reply_code, reply_text: text.as_bytes(), class_id, method_id });
    }

    /// Gives back all that the connection holds, and starts the time for closing.
    pub(crate) fn end(&mut self, context: &mut Context, ending: Ending) {
        self.phase = if ending == Ending::AwaitAnswer { Phase::AwaitingCloseOk } else { Phase::Deaf };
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
        while let Some((number, reason)) = self.to_close.pop() {
            match number {
                0 => self.close(context, &reason),
                _ => channel::fail(self, context, number, &reason.into(), NO_CAUSE),
            }
        }
    }

    fn logged_in(&mut self, context: &mut Context, outcome: Result<Option<Arc<str>>, &str>) {
        handshake::logged_in(self, context, outcome);
    }

    fn secret_updated(&mut self, context: &mut Context, outcome: Result<Caller, Refusal>) {
        handshake::secret_updated(self, context, outcome);
    }

    fn send_heartbeat(&mut self, context: &mut Context) {
        context.writer.answer(BatchIndex::default(), |out| out.extend_from_slice(&HEARTBEAT));
    }

    fn set_blocked(&mut self, context: &mut Context, is_blocked: bool) {
        if self.understands("connection.blocked") {
            let blocked = Method::ConnectionBlocked { reason: b"low on disk" };
            self.say(context, 0, if is_blocked { blocked } else { Method::ConnectionUnblocked });
        }
    }

    fn check_timeouts(&mut self, context: &mut Context) -> Option<Moment> {
        settling::check_timeouts(self, context)
    }

    fn close(&mut self, context: &mut Context, reason: &Refusal) {
        self.fail(context, &reason.clone().into(), NO_CAUSE);
    }

    fn release(&mut self, context: &mut Context) {
        self.user = None;
        if self.caller.take().is_some() {
            let id = context.transport().id;
            connections::stop_consuming(context.core, id);
            for number in self.channels.keys().copied().collect::<Vec<_>>() {
                channel::remove(self, context, number);
            }
            connections::close(context.core, id);
        }
    }
}
