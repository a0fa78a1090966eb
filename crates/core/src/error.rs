//! Why an operation was not done.

use duemq_fields::{FieldError, Value};
use duemq_pattern::PatternError;
use duemq_store::{Cold, ReadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    NotFound,
    /// The user lacks a permission, or nobody may do this.
    Forbidden,
    /// Another connection has it to itself.
    Locked,
    /// A value is wrong, or does not agree with what exists.
    Invalid,
    /// Bytes cannot be decoded.
    Malformed,
    /// The broker has all that it may have of something.
    Exhausted,
    /// The broker or an operator ends the connection.
    Forced,
    /// The token that the connection logged in with has run out.
    Expired,
}

/// With a text that names the cause. Nothing has changed when an operation returns one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub text: String,
}

/// What an operation has to wait for before it is called again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Until [`crate::Core::finish_read`] gives this.
    Read(ReadId),
    /// Until the broker has had a turn.
    Turn,
}

#[derive(Clone, Debug)]
pub enum Error {
    Refused(Refusal),
    Wait(Wait),
}

pub(crate) type Result<T, E = Refusal> = std::result::Result<T, E>;

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        Self { kind: RefusalKind::Malformed, text: error.to_string() }
    }
}

impl From<PatternError> for Refusal {
    fn from(error: PatternError) -> Self {
        Self { kind: RefusalKind::Invalid, text: error.to_string() }
    }
}

impl From<Cold> for Wait {
    fn from(Cold(read): Cold) -> Self {
        Self::Read(read)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Wait> for Error {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Cold> for Error {
    fn from(cold: Cold) -> Self {
        Self::Wait(cold.into())
    }
}

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(Refusal { kind: RefusalKind::NotFound, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// `refusal!(NotFound, "no queue {name}")`
macro_rules! refusal {
    ($kind:ident, $($text:tt)*) => {
        $crate::Refusal { kind: $crate::RefusalKind::$kind, text: format!($($text)*) }
    };
}

/// Returns a [`refusal!`].
macro_rules! refuse {
    ($($arguments:tt)*) => {
        return Err($crate::error::refusal!($($arguments)*).into())
    };
}

pub(crate) use {refusal, refuse};

/// A client's bytes as they go into a text: escaped where they are not printable.
pub fn shown(bytes: &[u8]) -> Value<'_> {
    Value::Text(bytes)
}

/// A client's value for a text, cut so that what follows it still fits in a reply.
pub(crate) fn quoted(value: Value) -> String {
    let text = value.to_string();
    let end = text.floor_char_boundary(64);
    format!("'{}{}'", &text[..end], if end < text.len() { "..." } else { "" })
}
