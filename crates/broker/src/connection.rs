//! A client's connection, in the protocol that its first bytes ask for.

use std::sync::Arc;

use duemq_amqp091::Channel;
use duemq_core::{Caller, Moment, Refusal, VhostId};
use duemq_session::{Context, Protocol};

#[allow(clippy::large_enum_variant, reason = "it lies in a box already, and a second would cost every read")]
pub enum Connection {
    /// Also one that has not said yet, or asks for a protocol that the broker lacks.
    Amqp091(duemq_amqp091::Connection),
    Amqp10(Box<duemq_amqp10::Connection>),
}

/// Evaluates the same expression for a connection in either protocol.
#[macro_export]
macro_rules! in_either {
    ($connection:expr, $own:ident => $expression:expr) => {
        match $connection {
            $crate::Connection::Amqp091($own) => $expression,
            $crate::Connection::Amqp10($own) => $expression,
        }
    };
}

impl Default for Connection {
    fn default() -> Self {
        Self::Amqp091(Default::default())
    }
}

impl Connection {
    /// `None` before the login and after the close.
    pub fn user(&self) -> Option<&str> {
        in_either!(self, own => own.user())
    }

    /// `None` unless the connection is open.
    pub fn vhost(&self) -> Option<VhostId> {
        in_either!(self, own => own.vhost())
    }

    /// Those of AMQP 0-9-1, with their numbers.
    pub fn channels(&self) -> impl Iterator<Item = (u16, &Channel)> {
        let own = if let Self::Amqp091(own) = self { Some(own) } else { None };
        own.into_iter().flat_map(|own| own.channels())
    }

    /// Those of AMQP 1.0.
    pub fn sessions(&self) -> impl Iterator<Item = &duemq_amqp10::Session> {
        let own = if let Self::Amqp10(own) = self { Some(own) } else { None };
        own.into_iter().flat_map(|own| own.sessions())
    }

    /// Its channels or its sessions.
    pub fn channel_count(&self) -> usize {
        match self {
            Self::Amqp091(own) => own.channels().len(),
            Self::Amqp10(own) => own.sessions().len(),
        }
    }
}

impl Protocol for Connection {
    #[inline]
    fn receive(&mut self, context: &mut Context, input: &[u8]) -> usize {
        if matches!(self, Self::Amqp091(own) if own.is_new()) && duemq_amqp10::is_greeting(input) {
            *self = Self::Amqp10(Box::default());
        }
        in_either!(self, own => own.receive(context, input))
    }

    #[inline]
    fn take_notices(&mut self, context: &mut Context) {
        in_either!(self, own => own.take_notices(context));
    }

    fn logged_in(&mut self, context: &mut Context, outcome: Result<Option<Arc<str>>, &str>) {
        in_either!(self, own => own.logged_in(context, outcome));
    }

    fn secret_updated(&mut self, context: &mut Context, outcome: Result<Caller, Refusal>) {
        in_either!(self, own => own.secret_updated(context, outcome));
    }

    fn send_heartbeat(&mut self, context: &mut Context) {
        in_either!(self, own => own.send_heartbeat(context));
    }

    fn set_blocked(&mut self, context: &mut Context, is_blocked: bool) {
        in_either!(self, own => own.set_blocked(context, is_blocked));
    }

    fn follow_disk(&mut self, context: &mut Context) {
        in_either!(self, own => own.follow_disk(context));
    }

    fn check_timeouts(&mut self, context: &mut Context) -> Option<Moment> {
        in_either!(self, own => own.check_timeouts(context))
    }

    fn close(&mut self, context: &mut Context, reason: &Refusal) {
        in_either!(self, own => own.close(context, reason));
    }

    fn release(&mut self, context: &mut Context) {
        in_either!(self, own => own.release(context));
    }
}
