//! Why a frame was not handled.

use std::fmt;

use duemq_core::{Refusal, RefusalKind, Wait};
use duemq_sections::{DecodeError, Symbol, Text};
use duemq_wire10::Error;

/// With this much text, an error fits in the smallest frame.
const MOST_TEXT_BYTES: usize = 400;

/// What a fault ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Link,
    Session,
    Connection,
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub scope: Scope,
    pub condition: &'static str,
    pub text: String,
}

impl Fault {
    /// The text may quote a client's value of any length.
    fn short_text(&self) -> &str {
        &self.text[..self.text.floor_char_boundary(MOST_TEXT_BYTES)]
    }

    pub fn error(&self) -> Option<Error<'_>> {
        Some(Error {
            condition: Symbol(self.condition.as_bytes()),
            description: Some(Text(self.short_text().as_bytes())),
            info: None,
        })
    }

    pub fn of(scope: Scope, fault: impl Into<Self>) -> Self {
        Self { scope, ..fault.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} - {}", self.condition, self.short_text())
    }
}

/// As in RabbitMQ, a missing permission ends the session.
impl From<Refusal> for Fault {
    fn from(Refusal { kind, text }: Refusal) -> Self {
        let (scope, condition) = match kind {
            RefusalKind::NotFound => (Scope::Link, "amqp:not-found"),
            RefusalKind::Forbidden => (Scope::Session, "amqp:unauthorized-access"),
            RefusalKind::Locked => (Scope::Link, "amqp:resource-locked"),
            RefusalKind::Invalid => (Scope::Link, "amqp:precondition-failed"),
            RefusalKind::Malformed => (Scope::Link, "amqp:decode-error"),
            RefusalKind::Exhausted => (Scope::Link, "amqp:resource-limit-exceeded"),
            RefusalKind::Forced => (Scope::Connection, "amqp:connection:forced"),
            RefusalKind::Expired => (Scope::Connection, "amqp:unauthorized-access"),
        };
        Self { scope, condition, text }
    }
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        Self { scope: Scope::Connection, condition: "amqp:decode-error", text: error.to_string() }
    }
}

pub(crate) enum Halt {
    Failed(Box<Fault>),
    /// The frame is passed in again afterwards.
    Wait(Wait),
    /// Likewise, once messages are welcome again.
    Throttle,
}

impl<T: Into<Fault>> From<T> for Halt {
    #[cold]
    fn from(fault: T) -> Self {
        Self::Failed(Box::new(fault.into()))
    }
}

impl Halt {
    pub fn of(error: duemq_core::Error) -> Self {
        match error {
            duemq_core::Error::Refused(refusal) => refusal.into(),
            duemq_core::Error::Wait(wait) => Self::Wait(wait),
        }
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Halt>;

/// `fault!(Link, "not-found", "no queue {name}")`
macro_rules! fault {
    ($scope:ident, $condition:literal, $($text:tt)*) => {
        $crate::fault::Fault {
            scope: $crate::fault::Scope::$scope,
            condition: concat!("amqp:", $condition),
            text: format!($($text)*),
        }
    };
}

/// Returns a [`fault!`].
macro_rules! fail {
    ($($arguments:tt)*) => {
        return Err($crate::fault::fault!($($arguments)*).into())
    };
}

pub(crate) use {fail, fault};
