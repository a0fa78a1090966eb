//! Why an operation was not done.

use duemq_wire::{FieldError, ReplyCode, Value, WireError};

/// An AMQP reply code, and a text that names the cause.
///
/// Nothing has changed when an operation returns one, except in a commit that a full queue has refused in part.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} - {text}", code.name())]
pub struct Refusal {
    pub code: ReplyCode,
    pub text: String,
}

impl From<WireError> for Refusal {
    fn from(error: WireError) -> Self {
        Self { code: error.reply_code(), text: error.to_string() }
    }
}

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        WireError::from(error).into()
    }
}

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

/// `refusal!(NotFound, "no queue {name}")`
macro_rules! refusal {
    ($code:ident, $($text:tt)*) => {
        $crate::Refusal { code: duemq_wire::ReplyCode::$code, text: format!($($text)*) }
    };
}

/// Returns a [`refusal!`].
macro_rules! refuse {
    ($($arguments:tt)*) => {
        return Err($crate::refusal::refusal!($($arguments)*))
    };
}

pub(crate) use {refusal, refuse};

/// A client's bytes as they go into a text: escaped where they are not printable.
pub(crate) fn shown(bytes: &[u8]) -> Value<'_> {
    Value::Text(bytes)
}

/// A client's value for a text, cut so that what follows it still fits in a reply.
pub(crate) fn quoted(value: Value) -> String {
    let text = value.to_string();
    let end = text.floor_char_boundary(64);
    format!("'{}{}'", &text[..end], if end < text.len() { "..." } else { "" })
}
